#include "runtime/plan/remarks.hpp"

#include "runtime/plan/selection.hpp"

namespace frl {

void Remarks::add(const Node& node, std::string_view device) {
  const auto& kernels = node.spec->op->kernels;
  const auto is_here = [&](const frl_kernel_desc* kernel) { return kernel->device == device; };
  const auto has_declined = [&](const frl_kernel_desc* kernel) {
    return is_here(kernel) && takes_types(*kernel, node);
  };
  if (std::ranges::none_of(kernels, is_here)) return;

  const std::string op = node.spec->qualified_op();
  const std::string reason = std::ranges::any_of(kernels, has_declined)
                                 ? concat("whose ", device, " kernel declined")
                                 : concat("which has no ", device, " kernel for");
  Remark remark{op, concat("decomposed from ", op, ", ", reason, " (", describe_inputs(node), ")")};
  const std::scoped_lock lock(mutex_);
  remarks_.try_emplace(node.spec->name.empty() ? std::string(node.output_name()) : node.spec->name, std::move(remark));
}

const char* Remarks::find(const NodeSpec& spec) const {
  const std::scoped_lock lock(mutex_);
  const auto found = remarks_.find(spec.name);
  // Another plan may run the op's own kernel after all.
  return found != remarks_.end() && found->second.op != spec.qualified_op() ? found->second.text.c_str() : "";
}

}  // namespace frl
