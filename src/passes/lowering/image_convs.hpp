/// What the passes that choose how 2-D convolutions run have in common.
#pragma once

#include "lowering/replacing.hpp"

namespace ferrule::passes {

inline constexpr const char* kFusedConv = "ferrule.internal::FusedConv";

inline bool is_image(Value value) {
  const Type type = value ? value.type() : Type();
  return type.kind == Kind::dense && type.ranked && type.shape.size() == 4;
}

/// Whether it is a float32 convolution of images.
inline bool is_image_conv(Node node) {
  return (is_replaceable(node, "Conv") || node.is(kFusedConv)) && is_image(node.input(0)) && is_image(node.input(1)) &&
         is_image(node.output()) && is_dense_float32(node.output());
}

/// An example graph for the checker.
inline void add_two_convs(Editor& graph, uint64_t seed) {
  const auto conv = [&](Value x) {
    return apply("Conv", {x, Sample::random({16, 16, 3, 3}, -0.2, 0.2).add_to(graph, seed)}, {{"pads", {1, 1, 1, 1}}});
  };
  const Value pooled =
      apply("MaxPool", {conv(graph.add_input("x", {DType::float32, {1, 16, 16, 18}}))}, {{"kernel_shape", {2, 2}}});
  graph.add_output(conv(pooled) + pooled, "y");
}

}  // namespace ferrule::passes
