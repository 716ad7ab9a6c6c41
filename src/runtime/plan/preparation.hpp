/// What an `frl_prepare` really is.
#pragma once

#include "runtime/plan/plan.hpp"

namespace frl {

class Preparation : public frl_prepare, public TaggedAs<Tag::prepare> {
 public:
  Preparation(Program& program, Plan& plan, const Node& node, const frl_kernel_desc& kernel, bool on_device);

  /// Calls the kernel's `prepare`, and gives `step` what it is to run.
  void fill(Step& step);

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
