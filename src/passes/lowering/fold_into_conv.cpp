// Moves a scale and a shift for each channel into the weights and the bias of the convolution before them.
#include <algorithm>
#include <cmath>

#include "lowering/replacing.hpp"

namespace ferrule::passes {
namespace {

/// `x * scale + shift`, for each channel.
struct Affine {
  Floats scale, shift;
};

/// Returns a BatchNormalization as a scale and a shift, or nothing if it is in training mode or they are not constant.
std::optional<Affine> affine_of(Node norm, int64_t channels) {
  if (norm.attr<bool>("training_mode") || norm.output(1) || norm.output(2)) return std::nullopt;
  auto scale = numbers_of(norm.input(1), channels), shift = numbers_of(norm.input(2), channels);
  const auto mean = numbers_of(norm.input(3), channels), variance = numbers_of(norm.input(4), channels);
  if (!scale || !shift || !mean || !variance) return std::nullopt;
  for (int64_t i = 0; i < channels; ++i) {
    (*scale)[i] /= std::sqrt((*variance)[i] + norm.attr<double>("epsilon"));
    (*shift)[i] -= (*mean)[i] * (*scale)[i];
  }
  return Affine{*scale, *shift};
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

  Chain chain = chain_from(conv);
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
  chain.replace(pass, chain.add(pass, "Conv", {conv.input(0), w, b}, conv.attrs().given()));
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.pass("fold_into_conv")
      .doc("Folds BatchNormalization, and Add or Mul by a constant per channel, into the constant weights of a Conv.")
      .stage(FRL_STAGE_LOWERING, FRL_ORDER_FOLD_INTO_WEIGHTS)
      .run([](Pass& pass) {
        for (const Node node : pass.nodes()) {
          if (!node.is_removed() && is_replaceable(node, "Conv") && is_dense_float32(node.output()))
            fold_into(pass, node);
        }
      })
      .example([](Editor& graph, uint64_t seed) {
        const Value x = graph.add_input("x", {DType::float32, {1, 2, 4, 4}});
        Values inputs{apply("Conv", {x, Sample::random({2, 2, 3, 3}).add_to(graph, seed)})};
        for (int i = 0; i < 4; ++i) inputs.push_back(Sample::random({2}, 0.5, 2).add_to(graph, seed));
        graph.add_output(
            graph.op("BatchNormalization", inputs, {}, 1)[0] * Sample::random({2, 1, 1}).add_to(graph, seed), "y");
      });
}

}  // namespace ferrule::passes
