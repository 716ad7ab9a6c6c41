/// Running passes in order, and verifying what each leaves.
#pragma once

#include "graph/transforms.hpp"

namespace frl {

class PassManager {
 public:
  /// Checks the options, so that a misspelt pass fails before any has run. `device` is null unless compiling.
  PassManager(const Graph& graph, const frl_optimize_options* options, const char* device);

  /// The clean-up passes, the requested ones, and clean-up again.
  void optimize();
  /// What only a cached op needs: decomposition of the nodes that have no kernel, and the lowering passes.
  void lower(const Target& target);

  const GraphPtr& graph() const { return graph_; }

 private:
  struct Request {
    const PassEntry* pass;
    Attrs options;
  };

  void add_request(const frl_pass_request& request);
  /// Of the lowering passes, it runs those whose FRL_PASS_BEFORE_DECOMPOSING equals `timing`.
  void run_stage(int32_t stage, uint64_t timing = 0);
  void clean_up_if_changed(const GraphPtr& before);
  void run(const Request& request);
  GraphPtr apply(const Request& request, const Graph& graph, int64_t depth, PassLog& log);

  std::shared_ptr<const Registry> registry_;
  frl_optimize_options options_;
  const char* device_;
  std::vector<Request> requested_;
  std::vector<Request> defaults_;
  GraphPtr graph_;
  /// An editor on the main graph that no pass has changed yet, so that the next needs no copy of its own.
  std::unique_ptr<Editor> untouched_;
  GraphPtr untouched_base_;
};

}  // namespace frl
