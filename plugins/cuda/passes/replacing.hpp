/// What the lowering passes share.
#pragma once

#include <cmath>

#include "ops/declaring.hpp"

namespace ferrule::cuda {

/// The key in a graph's metadata that the pass `tf32` sets.
constexpr const char* kTf32Key = "ferrule.cuda.tf32";

/// Declares a pass that runs by default when compiling for CUDA, and otherwise only if it is asked for by name.
inline PassBuilder& lowering(Plugin& plugin, const char* name, int32_t order, void (*run)(Pass&)) {
  return plugin.pass(name).stage(FRL_STAGE_LOWERING, order).run([run](Pass& pass) {
    if (pass.device() == "cuda" || pass.device().empty()) run(pass);
  });
}

/// Whether the node's types are known, and no other plugin has given its op a CUDA kernel, which fusing would bypass.
inline bool is_ours(Node node) {
  const frl_op_desc* op = node ? node.info().op : nullptr;
  const auto is_foreign = [](const frl_kernel_desc* kernel) {
    return kernel->device == std::string_view("cuda") && kernel->plugin != std::string_view("cuda");
  };
  const auto is_ranked = [](Value value) { return !value || value.type().ranked; };
  return op != nullptr && std::ranges::none_of(std::span(op->kernels, op->kernel_count), is_foreign) &&
         has_plain_values(node) && std::ranges::all_of(node.inputs(), is_ranked) && is_ranked(node.output());
}

inline bool is_ours(Node node, std::string_view op) { return node.is(op) && is_ours(node); }

/// A step `x * factor` or `x / divisor` with a constant, that leaves the shape of `x` as it is.
struct Scaling {
  static std::optional<Scaling> of(const Pass& pass, Node node);

  Value x;
  double factor;
};

inline std::optional<Scaling> Scaling::of(const Pass& pass, Node node) {
  if (!is_ours(node, "Mul") && !is_ours(node, "Div")) return std::nullopt;
  const bool is_first = node.is("Mul") && node.input(0).constant();
  const Value x = node.input(is_first ? 1 : 0);
  const Array array = node.input(is_first ? 0 : 1).constant();
  if (!array || array.size() != 1 || array.rank() > x.rank() || !kFloats.contains(array.dtype())) return std::nullopt;
  const double number = array.cast(pass.context(), DType::float64).to_vector<double>()[0];
  const double factor = node.is("Mul") ? number : 1 / number;
  return std::isnormal(static_cast<float>(factor)) ? std::optional(Scaling{x, factor}) : std::nullopt;
}

/// Removes the node if nothing uses it, so that later passes count only real users.
inline void remove_if_unused(const Pass& pass, Node node) {
  if (!node.is_removed() && !node.output().is_used()) pass.remove(node);
}

}  // namespace ferrule::cuda
