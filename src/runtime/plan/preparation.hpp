/// The host's object behind the `frl_prepare` that a kernel's `prepare` receives.
#pragma once

#include "runtime/plan/plan.hpp"

namespace frl {

class Preparation : public frl_prepare, public TaggedAs<Tag::prepare> {
 public:
  Preparation(Program& program, Plan& plan, const Node& node, const frl_kernel_desc& kernel, bool on_device);

  /// Calls the kernel's `prepare`, and stores the resulting function and data in `step`.
  void fill(Step& step);

  /// Returns packed weights, which live as long as the plan. They are packed only if no other plan holds them already.
  const void* pack(const frl_pack_desc& desc);
  Executable& subgraph(const Graph& graph);

 private:
  Program& program_;
  Plan& plan_;
  const Node& node_;
  const frl_kernel_desc& kernel_;
  bool on_device_;
};

}  // namespace frl
