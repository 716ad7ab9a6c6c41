// Winograd's F(4x4, 3x3) gets a 4x4 tile of output from 36 multiplications per pair of channels, in place of 144.
// Weights and 6x6 input tiles are transformed, each of the 36 points is a matrix product over the channels, and the
// products are transformed back. Vectors run across channels, so small images fill them as well as large ones do.
#include "conv/bands.hpp"
#include "conv/methods.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "conv/winograd.cpp"
#include <hwy/foreach_target.h>

#include "conv/winograd.hpp"
#include "gemm/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::kernels::HWY_NAMESPACE {
namespace {

// The three one-dimensional transforms, for the interpolation points 0, 1, -1, 2, -2 and infinity.

HWY_INLINE void transform_weights(const float* from, int64_t from_step, float* to, int64_t to_step) {
  const Vector a = hn::Load(kFloats, from), b = hn::Load(kFloats, from + from_step);
  const Vector c = hn::Load(kFloats, from + 2 * from_step);
  const auto scaled = [](Vector v, float factor) HWY_ATTR { return hn::Mul(v, hn::Set(kFloats, factor)); };
  const Vector ones = hn::Add(a, c), twos = hn::Add(a, scaled(c, 4)), odd = hn::Add(b, b);
  const Vector points[] = {scaled(a, 0.25f),
                           scaled(hn::Add(ones, b), -1.0f / 6),
                           scaled(hn::Sub(ones, b), -1.0f / 6),
                           scaled(hn::Add(twos, odd), 1.0f / 24),
                           scaled(hn::Sub(twos, odd), 1.0f / 24),
                           c};
  FERRULE_UNROLL for (int i = 0; i < 6; ++i) hn::Store(points[i], kFloats, to + i * to_step);
}

HWY_INLINE void transform_input(const Vector (&v)[6], float* to, int64_t to_step) {
  const Vector two = hn::Set(kFloats, 2), four = hn::Set(kFloats, 4);
  const Vector even1 = hn::NegMulAdd(four, v[2], v[4]), odd1 = hn::NegMulAdd(four, v[1], v[3]);
  const Vector even2 = hn::Sub(v[4], v[2]), odd2 = hn::Sub(v[3], v[1]);
  const Vector points[] = {hn::MulAdd(four, hn::Sub(v[0], v[2]), even2),
                           hn::Add(even1, odd1),
                           hn::Sub(even1, odd1),
                           hn::MulAdd(two, odd2, even2),
                           hn::NegMulAdd(two, odd2, even2),
                           hn::NegMulAdd(four, odd2, hn::Sub(v[5], v[3]))};
  FERRULE_UNROLL for (int i = 0; i < 6; ++i) hn::Store(points[i], kFloats, to + i * to_step);
}

HWY_INLINE void transform_input(const float* from, int64_t from_step, float* to, int64_t to_step) {
  Vector v[6];
  FERRULE_UNROLL for (int i = 0; i < 6; ++i) v[i] = hn::LoadU(kFloats, from + i * from_step);
  transform_input(v, to, to_step);
}

HWY_INLINE void transform_output(const Vector (&v)[6], Vector (&out)[4]) {
  const Vector even1 = hn::Add(v[1], v[2]), odd1 = hn::Sub(v[1], v[2]);
  const Vector even2 = hn::Add(v[3], v[4]), odd2 = hn::Sub(v[3], v[4]);
  out[0] = hn::Add(hn::Add(v[0], even1), even2);
  out[1] = hn::MulAdd(hn::Set(kFloats, 2), odd2, odd1);
  out[2] = hn::MulAdd(hn::Set(kFloats, 4), even2, even1);
  out[3] = hn::MulAdd(hn::Set(kFloats, 8), odd2, hn::Add(odd1, v[5]));
}

/// Transforms `length` columns of six rows from the corner (`top`, `left`) into `strip`, for a vector of channels.
void transform_plane_columns(const WinogradPlan& p, const float* input, int64_t channels, int64_t top, int64_t left,
                             int64_t length, float* strip) {
  const int64_t pitch = length * kLanes;
  for (int64_t row = 0; row < 6; ++row) {
    const bool in_image = top + row >= 0 && top + row < p.y.input;
    const Span valid = in_image ? inside(left, 1, length, p.x.input) : Span{0, 0};
    float* line = strip + row * pitch;
    for (int64_t x = 0; x < valid.begin; ++x) hn::Store(hn::Zero(kFloats), kFloats, line + x * kLanes);
    for (int64_t x = valid.end; x < length; ++x) hn::Store(hn::Zero(kFloats), kFloats, line + x * kLanes);
    if (valid.size() == 0) continue;
    transpose_lines(input + (top + row) * p.x.input + left + valid.begin, p.input_channel, channels, valid.size(),
                    line + valid.begin * kLanes, kLanes);
  }
  for (int64_t x = 0; x < length; ++x) transform_input(strip + x * kLanes, pitch, strip + x * kLanes, pitch);
}

/// Does what `transform_plane_columns` does, for the channels-last layout.
void transform_pixel_columns(const WinogradPlan& p, const float* input, int64_t channels, int64_t top, int64_t left,
                             int64_t length, float* strip) {
  const int64_t pitch = length * kLanes, step = p.input_pixel, row_step = p.x.input * step;
  const Span rows = inside(top, 1, 6, p.y.input), columns = inside(left, 1, length, p.x.input);
  for (int64_t x = 0, offset = top * row_step + left * step; x < length; ++x, offset += step) {
    const bool in_image = x >= columns.begin && x < columns.end;
    if (in_image && rows.size() == 6 && channels == kLanes) {
      transform_input(input + offset, row_step, strip + x * kLanes, pitch);
      continue;
    }
    Vector v[6];
    FERRULE_UNROLL for (int i = 0; i < 6; ++i) {
      const bool present = in_image && i >= rows.begin && i < rows.end;
      v[i] = present ? load_up_to(kFloats, input + (offset + i * row_step), channels) : hn::Zero(kFloats);
    }
    transform_input(v, strip + x * kLanes, pitch);
  }
}

/// Transforms a run of tiles from one row of tiles, for `channels` channels (a vector's worth at most).
void transform_run(const WinogradPlan& p, const float* input, int64_t channels, int64_t tile, int64_t count,
                   int64_t first_in_block, float* strip, float* to) {
  const int64_t top = tile / p.tiles_across * 4 - p.y.pad_begin, left = tile % p.tiles_across * 4 - p.x.pad_begin;
  const int64_t length = 4 * count + 2, pitch = length * kLanes;
  // Neighbouring tiles overlap, and share the transform of those columns.
  (p.input_pixel > 0 ? transform_pixel_columns : transform_plane_columns)(p, input, channels, top, left, length, strip);
  const int64_t point_stride = p.input_point_stride;
  for (int64_t i = 0; i < count; ++i) {
    float* points = to + p.input_offset(first_in_block + i, 0);
    for (int64_t row = 0; row < 6; ++row) {
      transform_input(strip + row * pitch + 4 * i * kLanes, kLanes, points + 6 * row * point_stride, point_stride);
    }
  }
}

/// Calls `store(b, block b)` for each 128-bit block of `value`.
template <int kFirst = 0, class V, class Store>
HWY_INLINE void for_each_block(V value, Store store) {
  if constexpr (hn::MaxLanes(hn::DFromV<V>{}) == 4) {
    store(kFirst, value);
  } else {
    constexpr hn::Half<hn::DFromV<V>> kHalf;
    for_each_block<kFirst>(hn::LowerHalf(kHalf, value), store);
    for_each_block<kFirst + hn::MaxLanes(kHalf) / 4>(hn::UpperHalf(kHalf, value), store);
  }
}

/// Transforms the products of one tile back, for a vector of channels, and calls `emit(row, its four pixels)`.
template <class Emit>
HWY_INLINE void transform_tile(const float* products, Vector bias, Emit emit) {
  Vector columns[6][4];
  FERRULE_UNROLL for (int x = 0; x < 6; ++x) {
    Vector points[6];
    FERRULE_UNROLL for (int y = 0; y < 6; ++y) points[y] = hn::Load(kFloats, products + (6 * y + x) * kWidth);
    transform_output(points, columns[x]);
  }
  FERRULE_UNROLL for (int y = 0; y < 4; ++y) {
    // The second point contributes to all four outputs with a factor of 1, so adding the bias to it adds it to each.
    const Vector points[] = {columns[0][y], hn::Add(columns[1][y], bias), columns[2][y], columns[3][y], columns[4][y],
                             columns[5][y]};
    Vector pixels[4];
    transform_output(points, pixels);
    emit(y, pixels);
  }
}

/// Where one tile's outputs go, for some channels at which the arrays point.
struct TileOutput {
  const float *bias, *residual;
  float* output;
  Clamp clamp;
  int64_t rows, columns, channels;

  template <class D>
  HWY_INLINE void store(D d, hn::Vec<D> values, int64_t offset, int64_t count) const {
    if (residual) values = hn::Add(values, load_up_to(d, residual + offset, count));
    store_up_to(d, clamped(values, clamp), output + offset, count);
  }

  HWY_INLINE Vector bias_at(int64_t channel, int64_t count) const {
    return bias ? load_up_to(kFloats, bias + channel, count) : hn::Zero(kFloats);
  }
};

/// Writes one tile in the channels-last layout.
/// With `kWhole`, it must be a full tile whose channels fill whole vectors.
template <bool kWhole>
HWY_NOINLINE void finish_pixels(const WinogradPlan& p, const float* products, const TileOutput out) {
  const int64_t pixel_step = p.output_pixel, row_step = p.x.output * pixel_step;
  for (int64_t channel = 0; channel < out.channels; channel += kLanes) {
    const int64_t count = kWhole ? kLanes : out.channels - channel;
    transform_tile(products + channel, out.bias_at(channel, count),
                   [&](int y, const Vector(&pixels)[4]) FERRULE_INLINE_LAMBDA {
                     FERRULE_UNROLL for (int x = 0; x < 4; ++x) {
                       if (kWhole || (y < out.rows && x < out.columns))
                         out.store(kFloats, pixels[x], y * row_step + x * pixel_step + channel, count);
                     }
                   });
  }
}

HWY_NOINLINE void finish_planes(const WinogradPlan& p, const float* products, const TileOutput out) {
  for (int64_t channel = 0; channel < out.channels; channel += kLanes) {
    Vector rows[4][4];
    transform_tile(products + channel, out.bias_at(channel, out.channels - channel),
                   [&](int y, const Vector(&pixels)[4]) FERRULE_INLINE_LAMBDA {
                     FERRULE_UNROLL for (int x = 0; x < 4; ++x) rows[y][x] = pixels[x];
                     transpose_blocks(rows[y]);
                   });
    for (int64_t y = 0; y < out.rows; ++y) {
      FERRULE_UNROLL for (int i = 0; i < 4; ++i) {
        for_each_block(rows[y][i], [&](int block, auto pixels) FERRULE_INLINE_LAMBDA {
          const int64_t own = channel + 4 * block + i;
          if (own < out.channels)
            out.store(hn::DFromV<decltype(pixels)>(), pixels, own * p.output_channel + y * p.x.output, out.columns);
        });
      }
    }
  }
}

/// Transforms one panel of products back, for the tiles that are not `skipped`.
void finish_tiles(const WinogradPlan& p, const ConvArrays& a, const float* products, Span tiles, TileSet skipped,
                  Span channels) {
  int64_t top = tiles.begin / p.tiles_across * 4, left = tiles.begin % p.tiles_across * 4;
  for (int64_t tile = 0; tile < tiles.size(); ++tile, products += p.product_tile_stride) {
    const int64_t offset =
        (top * p.x.output + left) * std::max<int64_t>(p.output_pixel, 1) + channels.begin * p.output_channel;
    const TileOutput out{.bias = a.bias ? a.bias + channels.begin : nullptr,
                         .residual = a.residual ? a.residual + offset : nullptr,
                         .output = a.output + offset,
                         .clamp = a.clamp,
                         .rows = std::min<int64_t>(4, p.y.output - top),
                         .columns = std::min<int64_t>(4, p.x.output - left),
                         .channels = channels.size()};
    const bool whole = out.rows == 4 && out.columns == 4 && out.channels % kLanes == 0;
    if ((skipped >> tile & 1) == 0) {
      const auto write = p.output_pixel == 0 ? finish_planes : whole ? finish_pixels<true> : finish_pixels<false>;
      write(p, products, out);
    }
    left += 4;
    if (left >= p.x.output) {
      left = 0;
      top += 4;
    }
  }
}

// Row `y` of the weights' transform is `kScales[y] * (w0 + kMiddle[y] * w1 + kLast[y] * w2)`.
// The last row is just `w2`.
constexpr float kScales[] = {0.25f, -1.0f / 6, -1.0f / 6, 1.0f / 24, 1.0f / 24, 1};
constexpr float kMiddle[] = {0, 1, -1, 2, -2, 0}, kLast[] = {0, 1, 1, 4, 4, 0};

/// Computes row `y` of one transformed filter, without the factors in `kScales`. The nine taps are `step` floats apart.
/// `mixed` is true for rows 1 to 4, which combine all three rows of taps.
HWY_INLINE void transform_taps(const float* taps, int64_t step, int y, bool mixed, Vector (&points)[6]) {
  Vector w[3];
  FERRULE_UNROLL for (int x = 0; x < 3; ++x) {
    const float* from = taps + x * step;
    w[x] = hn::Load(kFloats, !mixed && y == 5 ? from + 6 * step : from);
    if (!mixed) continue;
    w[x] = hn::MulAdd(splat(kLast[y]), hn::Load(kFloats, from + 6 * step),
                      hn::MulAdd(splat(kMiddle[y]), hn::Load(kFloats, from + 3 * step), w[x]));
  }
  const Vector ones = hn::Add(w[0], w[2]), twos = hn::MulAdd(splat(4), w[2], w[0]);
  points[0] = w[0], points[5] = w[2];
  points[1] = hn::Add(ones, w[1]), points[2] = hn::Sub(ones, w[1]);
  points[3] = hn::MulAdd(splat(2), w[1], twos), points[4] = hn::NegMulAdd(splat(2), w[1], twos);
}

/// Adds some input channels to row `y` of the points of one group of tiles, for one vector of output channels.
/// Each channel also prefetches at `ahead`, which then advances by `ahead_step`.
template <bool kMixed>
HWY_NOINLINE void multiply_group(const WinogradPlan& p, const float* taps, const float* input, Span inputs, int y,
                                 float* products, uintptr_t ahead, int64_t ahead_step) {
  constexpr int kSums = 6 * kGroupTiles;
  const auto product = [=, stride = p.product_tile_stride](int n) {
    return products + (6 * y + n / kGroupTiles) * kWidth + n % kGroupTiles * stride;
  };
  Vector sums[kSums];
  FERRULE_UNROLL for (int n = 0; n < kSums; ++n) sums[n] = inputs.begin > 0 ? hn::Load(kFloats, product(n)) : splat(0);
  for (int64_t first = inputs.begin; first < inputs.end; first += kLanes) {
    const float* values = input + (first * 6 + y * kLanes) * kSums;
    for (const float* const end = values + std::min(kLanes, inputs.end - first); values != end;
         ++values, taps += 9 * kLanes) {
      prefetch_to_second_level(ahead);
      prefetch_to_second_level(ahead + ahead_step / 2);
      ahead += ahead_step;
      Vector points[6];
      transform_taps(taps, kLanes, y, kMixed, points);
      FERRULE_UNROLL for (int n = 0; n < kSums; ++n) {
        sums[n] = hn::MulAdd(splat(values[n * kLanes]), points[n / kGroupTiles], sums[n]);
      }
    }
  }
  if (inputs.end == p.inputs) {
    FERRULE_UNROLL for (int n = 0; n < kSums; ++n) sums[n] =
        hn::Mul(sums[n], splat(kScales[y] * kScales[n / kGroupTiles]));
  }
  FERRULE_UNROLL for (int n = 0; n < kSums; ++n) hn::Store(sums[n], kFloats, product(n));
}

/// The products of all points for one vector of output channels, whose weights are packed as taps.
[[maybe_unused]] void multiply_in_registers(const WinogradPlan& p, const float* taps, int64_t tiles, const float* input,
                                            float* products) {
  constexpr int64_t kChunk = 48;  // Input channels whose taps stay in the first-level cache.
  // All passes over a chunk share the fetching of the next.
  const int64_t ahead_step = ceil_div(9 * kLanes * sizeof(float), 6 * ceil_div(tiles, kGroupTiles));
  for (int64_t first = 0; first < p.inputs; first += kChunk) {
    const Span inputs{first, std::min(first + kChunk, p.inputs)};
    auto ahead = reinterpret_cast<uintptr_t>(taps + inputs.end * 9 * kLanes);
    for (int64_t tile = 0; tile < tiles; tile += kGroupTiles) {
      for (int y = 0; y < 6; ++y, ahead += kChunk * ahead_step) {
        const auto multiply = y > 0 && y < 5 ? multiply_group<true> : multiply_group<false>;
        multiply(p, taps + first * 9 * kLanes, input + p.input_offset(tile, 0), inputs, y,
                 products + tile * p.product_tile_stride, ahead, ahead_step);
      }
    }
  }
}

/// The products of all points for one panel, from weights that are packed as taps, and go on until `end`.
[[maybe_unused]] void multiply_from_taps(const WinogradPlan& p, const float* taps, const float* end, int64_t tiles,
                                         int64_t columns, const float* input, float* products) {
  constexpr int64_t kChunk = 1024 / kWidth, kPointStride = (kChunk + 1) * kWidth;
  HWY_ALIGN float points[6 * kPointStride];
  for (int64_t first = 0; first < p.inputs; first += kChunk) {
    const int64_t count = std::min(kChunk, p.inputs - first);
    // The 36 products share the fetching of the next chunk, a quarter of a panel each.
    const float* next = taps + count * 9 * kWidth;
    const bool more = next + count * 9 * kWidth <= end;
    for (int y = 0; y < 6; ++y) {
      const bool mixed = y > 0 && y < 5;
      for (int64_t i = 0; i < count; ++i) {
        FERRULE_UNROLL for (int lane = 0; lane < kWidth; lane += kLanes) {
          Vector row[6];
          transform_taps(taps + i * 9 * kWidth + lane, kWidth, y, mixed, row);
          FERRULE_UNROLL for (int x = 0; x < 6; ++x)
              hn::Store(row[x], kFloats, points + x * kPointStride + i * kWidth + lane);
        }
      }
      for (int x = 0; x < 6; ++x) {
        float* sums = products + (6 * y + x) * kWidth;
        kernels::multiply_panel({.rows = tiles,
                                 .columns = columns,
                                 .depth = count,
                                 .a = {input + (6 * y + x) * p.input_point_stride + first, p.input_tile_stride},
                                 .b = {.data = points + x * kPointStride,
                                       .stride = kWidth,
                                       .next = more ? next + (6 * y + x) * count * kWidth / 4 : nullptr,
                                       .next_divisor = 4},
                                 .c = sums,
                                 .c_stride = p.product_tile_stride,
                                 .epilogue = {.alpha = kScales[y] * kScales[x],
                                              .residual = first > 0 ? sums : nullptr,
                                              .residual_stride = p.product_tile_stride}});
      }
    }
    taps = next;
  }
}

}  // namespace

void winograd_pack(const WinogradPlan& p, const float* weights, float* packed) {
  if (p.from_taps) {
    const int64_t depth = p.inputs * 9, width = p.in_registers ? kLanes : kWidth;
    for (int64_t first = 0; first < p.outputs; first += width) {
      kernels::pack_panel({weights + first * depth, 1, depth}, depth, std::min(width, p.outputs - first),
                          packed + first * depth, width);
    }
    return;
  }
  // Sixteen input channels at a time, so that each point gets a run of whole cache lines.
  constexpr int64_t kBatch = 16;
  HWY_ALIGN float taps[kBatch * 9 * kWidth], half_done[6 * 3 * kLanes];
  for (int64_t first = 0; first < p.outputs; first += kWidth) {
    const int64_t stride = kernels::panel_stride(p.outputs - first), point_stride = p.inputs * stride;
    for (int64_t input = 0; input < p.inputs; input += kBatch) {
      const int64_t count = std::min(kBatch, p.inputs - input);
      kernels::pack_panel({weights + (first * p.inputs + input) * 9, 1, p.inputs * 9}, count * 9,
                          std::min(kWidth, p.outputs - first), taps, kWidth);
      for (int64_t i = 0; i < count; ++i) {
        for (int64_t lane = 0; lane < stride; lane += kLanes) {
          for (int64_t x = 0; x < 3; ++x) {
            transform_weights(taps + (i * 9 + x) * kWidth + lane, 3 * kWidth, half_done + x * kLanes, 3 * kLanes);
          }
          float* to = packed + first * kPoints * p.inputs + (input + i) * stride + lane;
          for (int64_t y = 0; y < 6; ++y) {
            transform_weights(half_done + 3 * y * kLanes, kLanes, to + 6 * y * point_stride, point_stride);
          }
        }
      }
    }
  }
}

void winograd_input(const WinogradPlan& p, const float* input, Span tiles, float* scratch) {
  for (int64_t channel = 0; channel < p.inputs; channel += kLanes) {
    for (int64_t tile = tiles.begin, count = 0; tile < tiles.end; tile += count) {
      count = std::min(tiles.end - tile, p.tiles_across - tile % p.tiles_across);
      transform_run(p, input + channel * p.input_channel, std::min(kLanes, p.inputs - channel), tile, count,
                    tile - tiles.begin, p.workspace(scratch), scratch + p.input_offset(0, channel));
    }
    // The unused tiles of the last group are multiplied too. They are zeroed, because stray denormals would be slow.
    for (int64_t tile = tiles.size(); p.in_registers && tile % kGroupTiles != 0; ++tile) {
      float* points = scratch + p.input_offset(tile, channel);
      for (int64_t i = 0; i < kPoints; ++i) hn::Store(hn::Zero(kFloats), kFloats, points + i * p.input_point_stride);
    }
  }
}

void winograd_output(const WinogradPlan& p, const ConvArrays& a, Span tiles, TileSet skipped, Span channels,
                     float* scratch) {
  float* products = p.workspace(scratch);
  for (int64_t first = channels.begin; first < channels.end; first += kWidth) {
    const int64_t count = std::min(kWidth, channels.end - first);
    const int64_t stride = round_up(count, kLanes), panel_size = p.inputs * stride;
    if constexpr (kRegisters >= 32) {
      for (int64_t lane = 0; p.from_taps && lane < count; lane += kLanes) {
        multiply_in_registers(p, a.weights + (first + lane) * 9 * p.inputs, tiles.size(), scratch, products + lane);
      }
    } else if (p.from_taps) {
      multiply_from_taps(p, a.weights + first * 9 * p.inputs, a.weights + p.packed_floats, tiles.size(), stride,
                         scratch, products);
    }
    for (int64_t point = 0; point < kPoints && !p.from_taps; ++point) {
      const float* panel = a.weights + first * kPoints * p.inputs + point * panel_size;
      const bool last = point + 1 == kPoints && first + count == channels.end;
      kernels::multiply_panel({.rows = tiles.size(),
                               .columns = stride,
                               .depth = p.inputs,
                               .a = {scratch + point * p.input_point_stride, p.input_tile_stride},
                               .b = {panel, stride, last ? nullptr : panel + panel_size},
                               .c = products + point * kWidth,
                               .c_stride = p.product_tile_stride});
    }
    finish_tiles(p, a, products, tiles, skipped, {first, first + count});
  }
}

}  // namespace ferrule::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::kernels {
namespace {

HWY_EXPORT(winograd_pack);
HWY_EXPORT(winograd_input);
HWY_EXPORT(winograd_output);

class Winograd final : public Conv {
 public:
  explicit Winograd(const ConvShape& shape) : batch_(shape.batch), groups_(shape.groups), plan_(shape) {}

  std::string_view method() const override { return plan_.from_taps ? "winograd from taps" : "winograd"; }
  size_t packed_size() const override { return groups_ * plan_.packed_floats * sizeof(float); }
  size_t scratch_size(int32_t threads) const override { return threads * plan_.scratch_floats * sizeof(float); }

  void pack(const float* weights, float* packed) const override {
    for (int64_t group = 0; group < groups_; ++group) {
      HWY_DYNAMIC_DISPATCH(winograd_pack)(plan_, weights + group * plan_.outputs * plan_.inputs * 9,
                                          packed + group * plan_.packed_floats);
    }
  }

  void run(const ConvArrays& arrays, void* scratch, const Parallel& parallel) const override {
    const WinogradPlan& p = plan_;
    const int64_t blocks = ceil_div(p.tiles, p.block), units = batch_ * groups_ * blocks;
    const int64_t parts = parts_for(units, parallel.threads);
    const int64_t grain = grain_for(p.block * kPoints * p.inputs * p.outputs / parts);
    parallel(units * parts, grain, [&](int64_t begin, int64_t end, int32_t worker) {
      float* own = static_cast<float*>(scratch) + worker * p.scratch_floats;
      TileSet outliers = 0;
      for (int64_t i = begin; i < end; ++i) {
        const ConvArrays a = of_image(arrays, i / parts / blocks);
        const int64_t first = i / parts % blocks * p.block;
        const Span tiles{first, std::min(p.tiles, first + p.block)};
        if (i == begin || i % parts == 0) {
          outliers = find_outlier_tiles(p, a.input, tiles, p.workspace(own));
          HWY_DYNAMIC_DISPATCH(winograd_input)(p, a.input, tiles, own);
        }
        const Span channels = share(p.outputs, p.width, i % parts, parts);
        HWY_DYNAMIC_DISPATCH(winograd_output)(p, a, tiles, outliers, channels, own);
        if (outliers != 0) convolve_tiles_directly(p, a, first, outliers, channels);
        if (a.finisher != nullptr) finish_block(a, tiles, channels);
      }
    });
  }

 private:
  void finish_block(const ConvArrays& a, Span tiles, Span channels) const {
    const WinogradPlan& p = plan_;
    float* const output = a.output + channels.begin * p.output_channel;
    for (int64_t tile = tiles.begin, count = 0; tile < tiles.end; tile += count) {
      count = std::min(tiles.end - tile, p.tiles_across - tile % p.tiles_across);
      const int64_t top = tile / p.tiles_across * 4, left = tile % p.tiles_across * 4;
      const int64_t rows = std::min<int64_t>(4, p.y.output - top), width = std::min(4 * count, p.x.output - left);
      // Whole rows of pixels follow each other with no gap.
      const int64_t runs = width == p.x.output ? 1 : rows, length = rows * width / runs;
      for (int64_t pixel = top * p.x.output + left, run = 0; run < runs; ++run, pixel += p.x.output) {
        finish(a.finisher, p.output_pixel > 0
                               ? ResultBlock{output + pixel * p.output_pixel, length, channels.size(), p.output_pixel}
                               : ResultBlock{output + pixel, channels.size(), length, p.output_channel});
      }
    }
  }

  /// The arrays of one group of one batch item.
  ConvArrays of_image(ConvArrays a, int64_t image) const {
    const WinogradPlan& p = plan_;
    const int64_t group = image % groups_, first = image - group;
    const int64_t offset = p.outputs * (first * p.y.output * p.x.output + group * p.output_channel);
    a.input += p.inputs * (first * p.y.input * p.x.input + group * p.input_channel);
    a.weights += group * p.packed_floats;
    a.plain_weights += group * p.outputs * p.inputs * 9;
    if (a.bias) a.bias += group * p.outputs;
    if (a.residual) a.residual += offset;
    a.output += offset;
    return a;
  }

  int64_t batch_, groups_;
  WinogradPlan plan_;
};

}  // namespace

bool winograd_pays(const ConvShape& shape) {
  const auto dense3 = [](const WindowAxis& axis) {
    const bool always_meets_image = axis.pad_begin < 3 && axis.source(axis.output - 1, 0) < axis.input;
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1 && always_meets_image;
  };
  if (shape.window.size() != 2 || !std::ranges::all_of(shape.window, dense3)) return false;

  // A cost model, in units of one vector multiply-add.
  constexpr double kFetch = 14;  // Reading a vector of transformed weights from memory, which overlaps the arithmetic.
  constexpr double kFromTaps = 4;     // Computing such a vector from its taps instead.
  constexpr double kTransform = 450;  // Transforming one tile, in or out, for a vector of channels.
  constexpr double kPatch = 4;        // Packing a vector of patches for the direct method.
  const WinogradPlan p(shape);
  const int64_t lanes = p.lanes;
  const double in_vectors = ceil_div(p.inputs, lanes), out_vectors = ceil_div(p.outputs, lanes);
  const double per_weight = p.from_taps ? p.tiles + kFromTaps : std::max<double>(p.tiles, kFetch);
  const double products = kPoints * p.inputs * out_vectors * per_weight;
  const double patches = 9.0 * p.inputs * ceil_div(p.y.output * p.x.output, lanes) * (p.outputs + kPatch);
  return products + kTransform * p.tiles * (in_vectors + out_vectors) < kWinogradMargin * patches;
}

std::unique_ptr<Conv> plan_winograd(const ConvShape& shape) { return std::make_unique<Winograd>(shape); }

}  // namespace ferrule::kernels
#endif
