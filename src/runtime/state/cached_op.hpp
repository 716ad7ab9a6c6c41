/// The cached op: what stands between a caller's arrays and the main graph's executable.
#pragma once

#include "runtime/state/parameter_set.hpp"

namespace frl {

class State;

class CachedOp : public RefCounted<CachedOp, Tag::cached_op> {
 public:
  static Ref<CachedOp> compile(const Graph& graph, const frl_compile_options* options);

  /// For a graph that is to run as it is.
  CachedOp(const GraphPtr& graph, std::shared_ptr<Device> device, int64_t threads);

  void run(const frl_run_options* options, std::span<frl_array* const> inputs, std::span<frl_array*> outputs);

  const Graph& graph() const { return *graph_; }
  /// Null if there are none.
  ParameterSet* parameters() const { return parameters_.get(); }
  /// Fails if there are none.
  ParameterSet& require_parameters() const;
  /// `model` with the present values of the parameters. `state` may be null.
  GraphPtr export_to(const Graph& model, State* state) const;
  const Program& program() const { return program_; }
  frl_cached_op_info info() const;

 private:
  void run_on(Executable& executable, Run& run, State* state, std::span<frl_array* const> inputs,
              std::span<frl_array*> outputs);
  void run_with_parameters(Run& run, State* state, std::span<frl_array* const> inputs, std::span<frl_array*> outputs);
  void run_in(Frame& frame, Run& run, State* state, std::span<frl_array* const> inputs, std::span<frl_array*> outputs);
  const Array& input_array(size_t index, frl_array* given, const State* state) const;
  void bind_output(Frame& frame, size_t index, std::span<frl_array* const> outputs) const;
  const View* stage(Frame& frame, const View& view, void* stream) const;

  std::vector<std::shared_ptr<const void>> holds_;
  Program program_;
  GraphPtr graph_;
  // Exactly one of these is set. An op without parameters holds its executable directly, so its calls take no snapshot.
  std::unique_ptr<ParameterSet> parameters_;
  std::optional<Executable> executable_;
};

}  // namespace frl
