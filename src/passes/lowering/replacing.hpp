/// What the lowering passes ask before they put an internal op in the place of others.
#pragma once

#include <ferrule/plugin.hpp>

namespace ferrule::passes {

/// Only the CPU has kernels for the internal ops.
inline bool targets_cpu(const Pass& pass) { return pass.device().empty() || pass.device() == "cpu"; }

/// False if a plugin has overridden the node's op, or attached a CPU kernel to it, which fusing would bypass.
inline bool is_replaceable(Node node) {
  const frl_node_info info = node.info();
  if (info.op == nullptr || (info.flags & FRL_NODE_OVERRIDDEN) != 0) return false;
  return std::ranges::none_of(std::span(info.op->kernels, info.op->kernel_count), [&](const frl_kernel_desc* kernel) {
    return std::string_view(kernel->device) == "cpu" && std::string_view(kernel->plugin) != info.op->plugin;
  });
}

inline bool is_replaceable(Node node, std::string_view op) { return node.is(op) && is_replaceable(node); }

inline bool is_dense_float32(Value value) {
  const Type type = value.type();
  return type.dtype == DType::float32 && type.kind == Kind::dense && type.ranked;
}

/// Whether it is a dense array of uint8 or int8 whose rank is known.
inline bool is_bytes(Value value) {
  if (!value || (value.dtype() != DType::uint8 && value.dtype() != DType::int8)) return false;
  const Type type = value.type();
  return type.kind == Kind::dense && type.ranked;
}

/// Whether the node turns bytes into floats on every call, as those of a model in the QDQ form do.
inline bool dequantizes_activations(Node node) {
  return node.is("DequantizeLinear") && is_bytes(node.input()) && !node.input().constant();
}

inline Value transpose(Value x, const Ints& order) { return apply("Transpose", {x}, {{"perm", order}}); }

/// The order of a Transpose node's axes.
inline Ints order_of(Node node) {
  Ints reversed(node.input().rank());
  for (int64_t axis = std::ssize(reversed); int64_t& source : reversed) source = --axis;
  return node.attr_or("perm", reversed);
}

/// Whether the node is the Transpose of a constant matrix.
inline bool transposes_weights(Node node) {
  return is_replaceable(node, "Transpose") && node.input().constant() && order_of(node) == Ints{1, 0};
}

inline bool widens_halves(Node node) {
  return is_replaceable(node, "Cast") && node.input().dtype() == DType::float16 && is_dense_float32(node.output());
}

/// Whether it is one of the built-in matrix products.
inline bool is_product(Node node) {
  const std::string op = node.op();
  return (op == "MatMul" || op == "Gemm" || op == "ferrule.internal::FusedMatMul" ||
          op == "ferrule.internal::FusedGemm") &&
         is_replaceable(node);
}

/// The order of one transposition that does `first` and then `second`.
inline Ints compose(const Ints& first, Ints second) {
  for (int64_t& axis : second) axis = first[normalize_axis(axis, std::ssize(first))];
  return second;
}

/// The node's given attributes, with these added or replaced.
inline Attrs attrs_with(Node node, const Attrs& changes) {
  Attrs attrs = node.attrs().given();
  std::erase_if(attrs, [&](const Attr& attr) { return std::ranges::count(changes, attr.name(), &Attr::name) > 0; });
  attrs.insert(attrs.end(), changes.begin(), changes.end());
  return attrs;
}

/// The elements of a float32 constant that has `count` of them or just one, repeated to `count`.
std::optional<Floats> numbers_of(Value value, int64_t count);

/// `x * scale + shift`, for each channel.
struct Affine {
  Floats scale, shift;
};

/// What a BatchNormalization does, if that depends only on constants.
std::optional<Affine> affine_of(Node norm, int64_t channels);

/// Removes the pure nodes that nothing needs any more. Later passes count the users of a value, and come before the
/// next clean-up.
void remove_unused_nodes(const Pass& pass);

/// Replaces float32 nodes, each listed before those that it uses, by one node of `op` that has them as its "body". Only
/// the first may be used outside. `Editor::outline` would do, but it checks the whole graph, which a tree has no need
/// of.
void fuse_tree(const Pass& pass, const std::vector<Node>& nodes, const char* op);

}  // namespace ferrule::passes
