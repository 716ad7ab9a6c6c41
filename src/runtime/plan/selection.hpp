/// Choosing a node's kernel.
#pragma once

#include <set>

#include "graph/transforms.hpp"

namespace frl {

/// In every function of this file, a null `device` means the CPU.
inline const char* kind_of(const DeviceEntry* device) { return device != nullptr ? device->desc.name : "cpu"; }

/// Runs every pass, and decomposes what the device has no kernel for.
GraphPtr lower_for(const Graph& graph, const frl_optimize_options* options, const DeviceEntry* device,
                   const std::function<void(const Node&)>& on_decomposing);

/// How many inputs a descriptor's bit mask, such as `frl_kernel_desc.in_place`, has bits for.
constexpr size_t kInputMaskBits = 64;

/// Whether the kernel, once prepared, can take any size for this input. The mask's last bit covers all later inputs.
inline bool takes_growing_input(const frl_kernel_desc& kernel, size_t index) {
  return contains(kernel.growing_inputs, std::min(index, kInputMaskBits - 1));
}

bool has_typed_inputs(const Node& node);

/// Whether the kernel is declared for the node's dtype and kinds, whatever its `accepts` says.
bool takes_types(const frl_kernel_desc& kernel, const Node& node);

/// Lists the types of the node's inputs, such as "float32[2,3], int64[]".
std::string describe_inputs(const Node& node);

/// The first kernel on the device that accepts the node, or null. The dtypes of its inputs must be known.
const frl_kernel_desc* find_kernel(const Node& node, const DeviceEntry* device);

/// Whether to use the decomposition `parts` instead of falling back to a CPU kernel. It is no use if it contains the
/// same op, still with no kernel on the device. One that only casts to float32 can do that, and would recurse forever.
bool gains_by_decomposing(const Node& node, const Graph& parts, const DeviceEntry* device);

/// Marks, by node id, the arithmetic on a few numbers that leads to one of the `shapes`. The host needs those values,
/// so these nodes should run on the CPU. `nodes` are in running order. The result is empty if there are no `shapes`.
std::vector<bool> find_shape_arithmetic(std::span<const Node* const> nodes, std::set<const Value*> shapes);

/// Whether the node needs no kernel, because its output is its input under another shape.
bool is_view(const Node& node);

[[noreturn]] void fail_for_lack_of_kernel(const Node& node, std::string_view device);

}  // namespace frl
