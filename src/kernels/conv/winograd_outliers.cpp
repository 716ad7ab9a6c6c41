// Winograd's method mixes all 6x6 inputs of a tile into each of its 4x4 outputs, and relies on those outside an
// output's window to cancel. NaN and infinities never do, and a value that dwarfs the window leaves its rounding error
// behind. This file finds such tiles, and computes them by direct convolution.
#include <bit>
#include <cmath>
#include <numeric>

#include "conv/winograd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "conv/winograd_outliers.cpp"
#include <hwy/foreach_target.h>

#include "gemm/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::kernels::HWY_NAMESPACE {

/// Writes the energy of `count` neighbouring pixels, which is the sum of the squares of their channels. It may write a
/// vector more.
void measure_pixels(const WinogradPlan& p, const float* first, int64_t count, float* energies) {
  if (p.input_pixel == 0) {
    return for_each_vector(count, [&](int64_t x, auto access) FERRULE_INLINE_LAMBDA {
      Vector sum = splat(0);
      for (int64_t channel = 0; channel < p.inputs; ++channel) {
        const Vector value = access.load(kFloats, first + channel * p.input_channel + x);
        sum = hn::MulAdd(value, value, sum);
      }
      hn::StoreU(sum, kFloats, energies + x);
    });
  }
  for (int64_t x = 0; x < count; x += 4) {
    const float* pixels[4];
    FERRULE_UNROLL for (int i = 0; i < 4; ++i) pixels[i] = first + std::min(x + i, count - 1) * p.input_pixel;
    Vector sums[] = {splat(0), splat(0), splat(0), splat(0)};
    for_each_vector(p.inputs, [&](int64_t channel, auto access) FERRULE_INLINE_LAMBDA {
      FERRULE_UNROLL for (int i = 0; i < 4; ++i) {
        const Vector value = access.load(kFloats, pixels[i] + channel);
        sums[i] = hn::MulAdd(value, value, sums[i]);
      }
    });
    total_each(sums, energies + x);
  }
}

}  // namespace ferrule::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::kernels {
namespace {

HWY_EXPORT(measure_pixels);

/// The largest allowed ratio of a tile's energy to that of the weakest of its four middle pixels, one of which is in
/// every window. Within this ratio, the error stays below 1e-3 of the size of a window's outputs.
constexpr float kMostEnergyRatio = 36 * 48 * 48;

/// The input pixels under `count` neighbouring tiles along one axis, as far as they lie in the image.
Span pixels_under(const WindowAxis& axis, int64_t tile, int64_t count) {
  return {std::max<int64_t>(axis.source(4 * tile, 0), 0), std::min(axis.source(4 * (tile + count), 2), axis.input)};
}

/// Whether the tile in row `down` and column `across` must be computed directly. `energy(y, x)` gives a pixel's energy.
template <class Energy>
bool has_outlier(const WinogradPlan& p, int64_t down, int64_t across, Energy energy) {
  const Span rows = pixels_under(p.y, down, 1), columns = pixels_under(p.x, across, 1);
  float by_column[6] = {};
  for (int64_t y = rows.begin; y < rows.end; ++y) {
    for (int64_t x = columns.begin; x < columns.end; ++x) by_column[x - columns.begin] += energy(y, x);
  }
  const float total = std::reduce(std::begin(by_column), std::end(by_column));

  // Every window holds one of the tile's middle four pixels, or the nearest to it in the image.
  const auto middle = [](const WindowAxis& axis, int64_t tile, int64_t side) {
    return std::clamp<int64_t>(axis.source(4 * tile, 2 + side), 0, axis.input - 1);
  };
  float weakest = total;
  for (int i = 0; i < 4; ++i) weakest = std::min(weakest, energy(middle(p.y, down, i / 2), middle(p.x, across, i % 2)));
  return !std::isfinite(total) || total > kMostEnergyRatio * weakest;
}

/// Collects the output pixels of a few tiles, and computes them by im2col and GEMM, with one column for each pixel.
class OutputPixels {
 public:
  static constexpr int64_t kMost = 4 * kMaxLanes;

  explicit OutputPixels(const WinogradPlan& plan) : p_(plan) {}

  bool has_room_for_tile() const { return count_ + 16 <= kMost; }

  void add_tile(int64_t tile) {
    const int64_t top = tile / p_.tiles_across * 4, left = tile % p_.tiles_across * 4;
    for (int64_t y = top; y < std::min(top + 4, p_.y.output); ++y) {
      for (int64_t x = left; x < std::min(left + 4, p_.x.output); ++x, ++count_) {
        outputs_[count_] = (y * p_.x.output + x) * std::max<int64_t>(p_.output_pixel, 1);
        for (int64_t tap = 0; tap < 9; ++tap) {
          const int64_t row = p_.y.source(y, tap / 3), column = p_.x.source(x, tap % 3);
          const bool in_image = row >= 0 && row < p_.y.input && column >= 0 && column < p_.x.input;
          sources_[tap][count_] = in_image ? (row * p_.x.input + column) * std::max<int64_t>(p_.input_pixel, 1) : -1;
        }
      }
    }
  }

  void convolve(const ConvArrays& a, Span channels) const {
    constexpr int64_t kFilters = 128;
    alignas(64) float sums[kFilters * kMost];
    const int64_t depth = 9 * p_.inputs;
    for (int64_t first = channels.begin; first < channels.end; first += kFilters) {
      const Gemm product{.m = std::min(kFilters, channels.end - first),
                         .n = count_,
                         .k = depth,
                         .a = {a.plain_weights + first * depth, depth},
                         .c = sums,
                         .c_stride = kMost,
                         .epilogue = {.row_bias = a.bias ? a.bias + first : nullptr}};
      multiply_packing(product, {0, product.m}, {0, count_},
                       [&](Span taps, Span pixels, float* panel) { gather(a.input, taps, pixels, panel); });
      for (int64_t filter = 0; filter < product.m; ++filter) {
        for (int64_t i = 0; i < count_; ++i) {
          const int64_t at = outputs_[i] + (first + filter) * p_.output_channel;
          const float sum = sums[filter * kMost + i] + (a.residual ? a.residual[at] : 0);
          a.output[at] = std::min(std::max(sum, a.clamp.min), a.clamp.max);
        }
      }
    }
  }

 private:
  void gather(const float* input, Span taps, Span pixels, float* panel) const {
    for (int64_t k = taps.begin; k < taps.end; ++k, panel += p_.width) {
      const float* channel = input + k / 9 * p_.input_channel;
      const int64_t* sources = sources_[k % 9] + pixels.begin;
      for (int64_t i = 0; i < p_.width; ++i) panel[i] = i < pixels.size() && sources[i] >= 0 ? channel[sources[i]] : 0;
    }
  }

  const WinogradPlan& p_;
  int64_t count_ = 0;
  int64_t outputs_[kMost], sources_[9][kMost];  // Offsets within a channel. A source in the padding is -1.
};

}  // namespace

TileSet find_outlier_tiles(const WinogradPlan& p, const float* input, Span tiles, float* workspace) {
  TileSet outliers = 0;
  for (int64_t tile = tiles.begin, count = 0; tile < tiles.end; tile += count) {
    const int64_t down = tile / p.tiles_across, across = tile % p.tiles_across;
    count = std::min(tiles.end - tile, p.tiles_across - across);
    const Span rows = pixels_under(p.y, down, 1), columns = pixels_under(p.x, across, count);
    for (int64_t y = rows.begin; y < rows.end; ++y) {
      const float* first = input + (y * p.x.input + columns.begin) * std::max<int64_t>(p.input_pixel, 1);
      HWY_DYNAMIC_DISPATCH(measure_pixels)(p, first, columns.size(), workspace + (y - rows.begin) * columns.size());
    }
    const auto energy = [&](int64_t y, int64_t x) {
      return workspace[(y - rows.begin) * columns.size() + x - columns.begin];
    };
    for (int64_t i = 0; i < count; ++i) {
      if (has_outlier(p, down, across + i, energy)) outliers |= TileSet{1} << (tile + i - tiles.begin);
    }
  }
  return outliers;
}

void convolve_tiles_directly(const WinogradPlan& p, const ConvArrays& a, int64_t first_tile, TileSet chosen,
                             Span channels) {
  while (chosen != 0) {
    OutputPixels pixels(p);
    for (; chosen != 0 && pixels.has_room_for_tile(); chosen &= chosen - 1) {
      pixels.add_tile(first_tile + std::countr_zero(chosen));
    }
    pixels.convolve(a, channels);
  }
}

}  // namespace ferrule::kernels
#endif
