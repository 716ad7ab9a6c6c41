// Moves the cheap float32 ops that follow a convolution or a matrix product into its weights or its kernel's epilogue.
#include <algorithm>
#include <cmath>

#include "lowering/chain.hpp"

namespace ferrule::passes {
namespace {

bool is_float32(Node node, std::string_view op) {
  return is_replaceable(node, op) && is_dense_float32(node.input(0)) && is_dense_float32(node.input(1)) &&
         is_dense_float32(node.output());
}

std::optional<Affine> next_affine(const Chain& chain, int64_t channels) {
  const auto per_channel = [&](std::string_view op) {
    const Value operand = chain.operand_of(op);
    return runs_along(operand, chain.value(), 1) ? numbers_of(operand, channels) : std::nullopt;
  };
  if (const auto terms = per_channel("Add")) return Affine{Floats(channels, 1), *terms};
  if (const auto factors = per_channel("Mul")) return Affine{*factors, Floats(channels)};

  const Node norm = chain.next("BatchNormalization");
  return norm ? affine_of(norm, channels) : std::nullopt;
}

Value scaled_weights(const Pass& pass, const Array& weights, const Floats& scale) {
  const Array copy = weights.copy(pass.context());
  const std::span<float> elements = copy.span<float>();
  const size_t depth = elements.size() / scale.size();
  for (size_t channel = 0; channel < scale.size(); ++channel) {
    for (float& element : elements.subspan(channel * depth, depth)) element *= scale[channel];
  }
  return pass.constant(copy);
}

void fold_into(const Pass& pass, Node conv) {
  const Array weights = conv.input(1).constant();
  if (!weights || weights.size() == 0) return;
  const int64_t channels = weights.dim(0);
  const Floats ones(channels, 1);
  auto bias = conv.input(2) ? numbers_of(conv.input(2), channels) : Floats(channels);
  if (!bias) return;

  Chain chain(conv);
  Floats scale = ones;
  while (const auto next = next_affine(chain, channels)) {
    // An infinite factor would turn a sum of terms of both signs into NaN.
    if (!std::ranges::all_of(next->scale, [](double factor) { return std::isfinite(factor); })) break;
    for (int64_t i = 0; i < channels; ++i) {
      scale[i] *= next->scale[i];
      (*bias)[i] = (*bias)[i] * next->scale[i] + next->shift[i];
    }
    chain.absorb();
  }
  if (!chain.has_grown()) return;
  const Value w = scale == ones ? conv.input(1) : scaled_weights(pass, weights, scale);
  const Value b = pass.constant(Array::from_numbers(pass.context(), DType::float32, {channels}, *bias));
  chain.replace(pass, "Conv", {conv.input(0), w, b}, conv.attrs().given());
}

void fuse_conv(const Pass& pass, Node conv) {
  Chain chain(conv);
  Value residual = chain.operand_of("Add");
  if (residual && is_dense_float32(residual) && residual.shape() == chain.value().shape()) {
    chain.absorb();
  } else {
    residual = {};
  }
  const Attrs attrs = attrs_with(conv, absorb_clamp(chain));
  if (!chain.has_grown()) return;
  chain.replace(pass, "ferrule.internal::FusedConv", {conv.input(0), conv.input(1), conv.input(2), residual}, attrs);
}

void fuse_matmul(const Pass& pass, Node matmul) {
  if (matmul.input(1).rank() < 2) return;
  Chain chain(matmul);
  const Value y = chain.value();
  Value bias = chain.operand_of("Add");
  if (runs_along(bias, y, y.rank() - 1) && bias.rank() > 0 && bias.shape().back() == y.shape().back()) {
    chain.absorb();
    bias = as_vector(bias);
  } else {
    bias = {};
  }
  const Attrs attrs = attrs_with(matmul, absorb_clamp(chain));
  if (chain.has_grown())
    chain.replace(pass, "ferrule.internal::FusedMatMul", {matmul.input(0), matmul.input(1), bias}, attrs);
}

void fuse_gemm(const Pass& pass, Node gemm) {
  Chain chain(gemm);
  const Attrs attrs = attrs_with(gemm, absorb_clamp(chain));
  if (chain.has_grown()) chain.replace(pass, "ferrule.internal::FusedGemm", gemm.inputs(), attrs);
}

/// Calls `rewrite` on each float32 node of `op`.
void rewrite_each(const Pass& pass, const char* op, void (*rewrite)(const Pass&, Node)) {
  for (const Node node : pass.nodes()) {
    if (!node.is_removed() && is_float32(node, op)) rewrite(pass, node);
  }
}

Value example_conv(const Editor& graph, Value x, uint64_t& seed) {
  return apply("Conv", {x, Sample::random({2, 2, 3, 3}).add_to(graph, seed)}, {{"pads", {1, 1, 1, 1}}});
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.pass("fold_into_conv")
      .doc("Folds BatchNormalization, and Add or Mul by a constant per channel, into the constant weights of a Conv.")
      .stage(FRL_STAGE_LOWERING, 10)
      .run([](Pass& pass) { rewrite_each(pass, "Conv", fold_into); })
      .example([](Editor& graph, uint64_t seed) {
        Values inputs{example_conv(graph, graph.add_input("x", {DType::float32, {1, 2, 4, 4}}), seed)};
        for (int i = 0; i < 4; ++i) inputs.push_back(Sample::random({2}, 0.5, 2).add_to(graph, seed));
        graph.add_output(
            graph.op("BatchNormalization", inputs, {}, 1)[0] * Sample::random({2, 1, 1}).add_to(graph, seed), "y");
      });

  plugin.pass("fuse_epilogues")
      .doc("Fuses a Conv with a residual Add, a MatMul with a bias, and either or a Gemm with a Relu or Clip.")
      .stage(FRL_STAGE_LOWERING, 20)
      .run([](Pass& pass) {
        if (!targets_cpu(pass)) return;
        rewrite_each(pass, "Conv", fuse_conv);
        rewrite_each(pass, "MatMul", fuse_matmul);
        rewrite_each(pass, "Gemm", fuse_gemm);
      })
      .example([](Editor& graph, uint64_t seed) {
        const Value x = graph.add_input("x", {DType::float32, {1, 2, 4, 4}});
        const Value block = apply("Relu", {example_conv(graph, x, seed) + x});
        const Value product = apply("MatMul", {block, Sample::random({4, 3}).add_to(graph, seed)});
        graph.add_output(product + Sample::random({3}).add_to(graph, seed), "y");
      });
}

}  // namespace ferrule::passes
