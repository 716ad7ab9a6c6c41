#include "weights.hpp"

#include <cmath>

namespace ferrule::quantize {
namespace {

/// Clamps `x` and rounds it to the nearest integer. Adding 1.5 * 2^23 leaves a float no bits for the fraction.
float nearest_code(float x, float low, float high) {
  constexpr float kShift = 0x1.8p23F;
  return std::clamp(x, low, high) + kShift - kShift;
}

/// The usual choice gives the weight of the largest magnitude the code -8. This tries codes near that, fits the scale
/// to each set of codes by least squares, and keeps the best.
float best_block_scale(std::span<const float> block) {
  const float peak = *std::ranges::max_element(block, {}, [](float x) { return std::abs(x); });
  if (!std::isnormal(peak / 16)) return 1;
  double best_scale = peak / -8, best_fit = 0;
  for (const float peak_code : {-8.0F, -7.0F, -7.5F, -8.5F, -9.0F}) {
    double products = 0, squares = 0;
    for (const float x : block) {
      const double code = nearest_code(x * (peak_code / peak), -8, 7);
      products += code * x;
      squares += code * code;
    }
    if (const double fit = products * products / squares; fit > best_fit)
      best_fit = fit, best_scale = products / squares;
  }
  return static_cast<float>(best_scale);
}

}  // namespace

Array float_constant(Value value) {
  if (!value || value.dtype() != DType::float32 || value.type().kind != Kind::dense) return {};
  if (Array array = value.constant()) return array;
  const Array narrow = value.producer().is("Cast") ? value.producer().input().constant() : Array();
  return narrow ? narrow.cast(value.context(), DType::float32) : Array();
}

bool is_weights(Value value) {
  const Array array = float_constant(value);
  return array && array.size() > 0 &&
         std::ranges::all_of(array.span<const float>(), [](float x) { return std::isfinite(x); });
}

RoundedWeights round_channels(const Context& context, const Array& weights, int64_t axis, int limit,
                              const Floats& least_scales) {
  const std::span elements = weights.span<const float>();
  const int64_t channels = weights.dim(axis), run = weights.stride(axis);
  const auto for_each_element = [&](auto visit) {
    for (int64_t index = 0; index < std::ssize(elements);) {
      for (int64_t channel = 0; channel < channels; ++channel) {
        for (const int64_t end = index + run; index < end; ++index) visit(index, channel);
      }
    }
  };

  const auto bound = static_cast<float>(limit);
  std::vector<float> scales(channels);
  for_each_element(
      [&](int64_t i, int64_t channel) { scales[channel] = std::max(scales[channel], std::abs(elements[i])); });
  for (int64_t channel = 0; channel < channels; ++channel) {
    const float scale = std::max<float>(scales[channel] / bound, least_scales.empty() ? 0 : least_scales[channel]);
    scales[channel] = std::isnormal(scale) ? scale : 1;
  }

  const Array codes = Array::create(context, DType::int8, {weights.dims().begin(), weights.dims().end()});
  auto* const out = codes.data<int8_t>();
  for_each_element([&](int64_t i, int64_t channel) {
    out[i] = static_cast<int8_t>(nearest_code(elements[i] / scales[channel], -bound, bound));
  });
  return {codes, Array::from(context, {channels}, scales)};
}

RoundedWeights round_blocks(const Context& context, const Array& weights, int64_t block) {
  const std::span elements = weights.span<const float>();
  const int64_t rows = weights.dim(0), columns = weights.dim(1), blocks = (rows + block - 1) / block;
  std::vector<uint8_t> nibbles(bytes_of(DType::int4, weights.size()));
  std::vector<float> scales, own;
  for (int64_t first = 0; first < rows; first += block) {
    own.resize(std::min(block, rows - first));
    for (int64_t column = 0; column < columns; ++column) {
      const auto position = [&](int64_t i) { return (first + i) * columns + column; };
      for (int64_t i = 0; i < std::ssize(own); ++i) own[i] = elements[position(i)];
      const float scale = scales.emplace_back(best_block_scale(own));
      for (int64_t i = 0; i < std::ssize(own); ++i) {
        const int code = static_cast<int>(nearest_code(own[i] / scale, -8, 7)) & 15;
        nibbles[position(i) / 2] |= code << (position(i) % 2 * 4);
      }
    }
  }
  return {Array::create(context, DType::int4, {rows, columns}, nibbles.data()),
          Array::from(context, {blocks, columns}, scales)};
}

}  // namespace ferrule::quantize
