/// Choosing a node's kernel.
#pragma once

#include <set>

#include "graph/transforms.hpp"

namespace frl {

/// In these, a null `device` is the CPU.
inline const char* kind_of(const DeviceEntry* device) { return device != nullptr ? device->desc.name : "cpu"; }

/// Runs every pass, and decomposes what the device has no kernel for.
GraphPtr lower_for(const Graph& graph, const frl_optimize_options* options, const DeviceEntry* device,
                   const std::function<void(const Node&)>& on_decomposing);

bool has_typed_inputs(const Node& node);

/// Whether the kernel is declared for the node's dtype and kinds, whatever its `accepts` says.
bool takes_types(const frl_kernel_desc& kernel, const Node& node);

/// Such as "float32[2,3], int64[]".
std::string describe_inputs(const Node& node);

/// The first kernel on the device that accepts the node, or null. The dtypes of its inputs must be known.
const frl_kernel_desc* find_kernel(const Node& node, const DeviceEntry* device);

/// False if the CPU has a kernel for the node, and its decomposition, `parts`, only leads to another node of the same
/// op that the device lacks. Such a one is written for the dtypes that the CPU lacks, and would here never end.
bool gains_by_decomposing(const Node& node, const Graph& parts, const DeviceEntry* device);

/// By a node's id: whether it is arithmetic on a few numbers that leads to one of the `shapes`, which the host needs.
/// `nodes` are in running order.
std::vector<bool> find_shape_arithmetic(std::span<const Node* const> nodes, std::set<const Value*> shapes);

/// Whether the node needs no kernel, because its output is its input under another shape.
bool is_view(const Node& node);

[[noreturn]] void fail_for_lack_of_kernel(const Node& node, std::string_view device);

}  // namespace frl
