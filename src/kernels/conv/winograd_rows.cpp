// Winograd's method along one axis, for channels that are last. It gets four outputs from about half of the plain
// multiplications.
//
// A long kernel is cut into pieces of four taps. Tiles are four pixels apart too, so the transformed input that one
// piece needs for a tile is what the piece before it needs for the next tile. Each pixel is thus transformed once, and
// the pieces are summed before the one transform back. With a dilation of d, every d-th pixel makes a line of its own.
#include <array>
#include <cmath>

#include "conv/bands.hpp"
#include "conv/methods.hpp"

#ifndef FERRULE_WINOGRAD_ROWS_PLAN
#define FERRULE_WINOGRAD_ROWS_PLAN
namespace ferrule::kernels {
namespace {

constexpr int kTileOutputs = 4, kMostPoints = 8;

/// Toom and Cook's matrices for `points - 3` taps. The last point is infinity.
struct Transforms {
  explicit constexpr Transforms(int points) {
    constexpr double kPlaces[] = {0, 1, -1, 0.5, -2, 2, -0.5};  // Reciprocals keep the rounding small.
    const int last = points - 1;
    for (int i = 0; i < points; ++i) {
      // The product of (x - place) over the other finite places, and its value at this one.
      double at_place = input[i][0] = 1;
      for (int j = 0; j < last; ++j) {
        if (j == i) continue;
        for (int k = last; k >= 0; --k) input[i][k] = (k > 0 ? input[i][k - 1] : 0) - kPlaces[j] * input[i][k];
        if (i < last) at_place *= kPlaces[i] - kPlaces[j];
      }
      double power = 1;
      for (int k = 0; k < kMostPoints && i < last; ++k, power *= kPlaces[i]) {
        output[i][k] = power;
        taps[i][k] = power / at_place;
      }
    }
    output[last][kTileOutputs - 1] = taps[last][points - kTileOutputs] = 1;
  }

  // Each is by the point first.
  double input[kMostPoints][kMostPoints] = {}, taps[kMostPoints][kMostPoints] = {};
  double output[kMostPoints][kMostPoints] = {};
};

/// Tile number `t` starts at pixel `t / dilation * 4 * dilation + t % dilation`. A thread's scratch holds a block of
/// transformed input, [point][tile][channel], one panel of products, [tile][point][column], and the tiles' energies.
struct RowPlan {
  explicit RowPlan(const ConvShape& shape)
      : x(shape.window[0]), inputs(shape.input_channels), outputs(shape.output_channels) {}

  int64_t first_pixel(int64_t tile) const { return tile / x.dilation * kTileOutputs * x.dilation + tile % x.dilation; }

  WindowAxis x;
  int64_t inputs, outputs;
  int64_t piece_taps = x.kernel <= 5 ? x.kernel : kTileOutputs, pieces = ceil_div(x.kernel, piece_taps);
  int64_t points = piece_taps + kTileOutputs - 1;
  int64_t tiles = ceil_div(x.output, kTileOutputs* x.dilation) * x.dilation;
  /// A block needs about this many tiles to pay for reading all the weights.
  static constexpr int64_t kBlockTiles = 60;
  /// With a dilation, a block is a multiple of that dilation, so that its outputs are contiguous.
  int64_t block = round_up(even_piece(tiles, kBlockTiles), x.dilation == 1 ? kTileRows : x.dilation);
  int64_t extra_tiles = (pieces - 1) * x.dilation;
  int64_t tile_stride = round_up(inputs, kMaxLanes);
  int64_t point_stride = ((block + extra_tiles) * tile_stride / kMaxLanes | 1) * kMaxLanes;
  int64_t product_stride = points * panel_width() + kMaxLanes;
  int64_t products_at = points * point_stride, energies_at = products_at + block * product_stride;
  int64_t scratch_floats = energies_at + round_up((block + extra_tiles + 2) * kMostPoints, kMaxLanes);
};

}  // namespace
}  // namespace ferrule::kernels
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "conv/winograd_rows.cpp"
#include <hwy/foreach_target.h>

#include "gemm/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::kernels::HWY_NAMESPACE {
namespace {

/// The sum of `term(i)` times `factor(i)`, without the work for factors of 0.
template <int kCount, class Factor, class Term>
HWY_INLINE Vector combine(Vector sum, Factor factor, Term term) {
  FERRULE_UNROLL for (int i = 0; i < kCount; ++i) {
    if (factor(i) != 0) sum = hn::MulAdd(term(i), splat(static_cast<float>(factor(i))), sum);
  }
  return sum;
}

/// Also writes the energy of each of a tile's pixels, which is the sum of the squares of its channels.
template <int kPoints>
void transform_tiles(const RowPlan& p, const float* image, Span tiles, float* scratch) {
  static constexpr Transforms kMatrices(kPoints);
  const int64_t inputs = p.inputs, point_stride = p.point_stride, step = p.x.dilation * inputs;
  for (int64_t tile = 0; tile < tiles.size(); ++tile) {
    const int64_t first = p.first_pixel(tiles.begin + tile) - p.x.pad_begin;
    const bool is_inside = first >= 0 && first + (kPoints - 1) * p.x.dilation < p.x.input;
    const Span present = is_inside ? Span{0, kPoints} : inside(first, p.x.dilation, kPoints, p.x.input);
    Vector energies[kMostPoints / 4][4];
    FERRULE_UNROLL for (int i = 0; i < kMostPoints; ++i) energies[i / 4][i % 4] = splat(0);
    for_each_vector(inputs, [&](int64_t channel, auto access) FERRULE_INLINE_LAMBDA {
      Vector v[kPoints];
      FERRULE_UNROLL for (int i = 0; i < kPoints; ++i) {
        const bool is_present = is_inside || (i >= present.begin && i < present.end);
        v[i] = is_present ? access.load(kFloats, image + (first * inputs + i * step + channel)) : splat(0);
        energies[i / 4][i % 4] = hn::MulAdd(v[i], v[i], energies[i / 4][i % 4]);
      }
      FERRULE_UNROLL for (int point = 0; point < kPoints; ++point) {
        const auto factor = [point](int i) { return kMatrices.input[point][i]; };
        hn::Store(combine<kPoints>(splat(0), factor, [&](int i) FERRULE_INLINE_LAMBDA { return v[i]; }), kFloats,
                  scratch + point * point_stride + tile * p.tile_stride + channel);
      }
    });
    total_each(energies[0], scratch + p.energies_at + tile * kMostPoints);
    total_each(energies[1], scratch + p.energies_at + tile * kMostPoints + 4);
  }
}

template <int kPoints>
void finish_tiles(const RowPlan& p, const ConvArrays& arrays, Span tiles, Span filters, const float* products) {
  static constexpr Transforms kMatrices(kPoints);
  const ConvArrays a = arrays;  // Stores cannot alias a copy.
  const int64_t step = p.x.dilation * p.outputs;
  for (int64_t tile = tiles.begin; tile < tiles.end; ++tile, products += p.product_stride) {
    const int64_t first = p.first_pixel(tile), offset = first * p.outputs + filters.begin;
    const int64_t count = first + 3 * p.x.dilation < p.x.output ? 4 : inside(first, p.x.dilation, 4, p.x.output).end;
    for_each_vector(filters.size(), [&](int64_t column, auto access) FERRULE_INLINE_LAMBDA {
      const Vector bias = a.bias ? access.load(kFloats, a.bias + filters.begin + column) : splat(0);
      Vector points[kPoints];
      FERRULE_UNROLL for (int i = 0; i < kPoints; ++i) points[i] = hn::Load(kFloats, products + i * kWidth + column);
      FERRULE_UNROLL for (int pixel = 0; pixel < kTileOutputs; ++pixel) {
        if (pixel >= count) break;
        const int64_t at = offset + pixel * step + column;
        Vector sum = combine<kPoints>(
            bias, [pixel](int i) { return kMatrices.output[i][pixel]; },
            [&](int i) FERRULE_INLINE_LAMBDA { return points[i]; });
        if (a.residual) sum = hn::Add(sum, access.load(kFloats, a.residual + at));
        access.store(clamped(sum, a.clamp), kFloats, a.output + at);
      }
    });
  }
}

void transform_row_input(const RowPlan& p, const float* image, Span tiles, float* scratch) {
  (p.points == 6   ? transform_tiles<6>
   : p.points == 7 ? transform_tiles<7>
                   : transform_tiles<8>)(p, image, tiles, scratch);
}

void finish_row_tiles(const RowPlan& p, const ConvArrays& a, Span tiles, Span filters, const float* products) {
  (p.points == 6 ? finish_tiles<6> : p.points == 7 ? finish_tiles<7> : finish_tiles<8>)(p, a, tiles, filters, products);
}

}  // namespace
}  // namespace ferrule::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::kernels {
namespace {

HWY_EXPORT(transform_row_input);
HWY_EXPORT(finish_row_tiles);

class WinogradRows final : public Conv {
 public:
  explicit WinogradRows(const ConvShape& shape) : batch_(shape.batch), plan_(shape) {}

  std::string_view method() const override { return "winograd along rows"; }
  size_t packed_size() const override { return packed_b_size(plan_.points * depth_, plan_.outputs); }
  size_t scratch_size(int32_t threads) const override { return threads * plan_.scratch_floats * sizeof(float); }

  /// As [panel][point][piece][input channel][column].
  void pack(const float* weights, float* packed) const override {
    const RowPlan& p = plan_;
    const Transforms matrices(static_cast<int>(p.points));
    const int64_t width = panel_width(), taps = p.x.kernel;
    std::vector<float> panel((p.inputs * taps + 1) * width);
    for (int64_t first = 0; first < p.outputs; first += width) {
      const int64_t stride = panel_stride(p.outputs - first), columns = std::min(width, p.outputs - first);
      for (int64_t i = 0; i < columns * p.inputs * taps; ++i)
        panel[i % (p.inputs * taps) * width + i / (p.inputs * taps)] = weights[first * p.inputs * taps + i];
      for (int64_t row = 0; row < p.points * depth_; ++row, packed += stride) {
        const int64_t first_tap = row % depth_ / p.inputs * p.piece_taps;
        double sums[4 * kMaxLanes] = {};
        for (int64_t tap = first_tap; tap < std::min(first_tap + p.piece_taps, taps); ++tap) {
          const float* from = &panel[(row % p.inputs * taps + tap) * width];
          for (int64_t j = 0; j < columns; ++j) sums[j] += matrices.taps[row / depth_][tap - first_tap] * from[j];
        }
        std::transform(sums, sums + stride, packed, [](double sum) { return static_cast<float>(sum); });
      }
    }
  }

  void run(const ConvArrays& arrays, void* scratch, const Parallel& parallel) const override {
    const RowPlan& p = plan_;
    const int64_t blocks = ceil_div(p.tiles, p.block), parts = parts_for(batch_ * blocks, parallel.threads);
    const int64_t grain = grain_for(p.block * p.points * depth_ * p.outputs / parts);
    parallel(batch_ * blocks * parts, grain, [&](int64_t begin, int64_t end, int32_t worker) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t image = i / parts / blocks, first = i / parts % blocks * p.block;
        ConvArrays a = arrays;
        a.input += image * p.x.input * p.inputs;
        a.output += image * p.x.output * p.outputs;
        if (a.residual) a.residual += image * p.x.output * p.outputs;
        const Span filters = share(p.outputs, panel_width(), i % parts, parts);
        if (filters.size() == 0) continue;
        compute(a, {first, std::min(first + p.block, p.tiles)}, filters,
                static_cast<float*>(scratch) + worker * p.scratch_floats);
      }
    });
  }

 private:
  void compute(const ConvArrays& a, Span tiles, Span filters, float* scratch) const {
    const RowPlan& p = plan_;
    const Span pixels{kTileOutputs * tiles.begin, std::min(kTileOutputs * tiles.end, p.x.output)};
    HWY_DYNAMIC_DISPATCH(transform_row_input)(p, a.input, {tiles.begin, tiles.end + p.extra_tiles}, scratch);
    if (has_outlier(tiles, scratch + p.energies_at)) {
      convolve_directly(a, pixels, filters);
    } else {
      for (int64_t first = filters.begin; first < filters.end; first += panel_width())
        multiply(a, tiles, {first, std::min(first + panel_width(), filters.end)}, scratch);
    }
    finish(a.finisher, {a.output + pixels.begin * p.outputs + filters.begin, pixels.size(), filters.size(), p.outputs});
  }

  void multiply(const ConvArrays& a, Span tiles, Span filters, float* scratch) const {
    const RowPlan& p = plan_;
    const int64_t stride = panel_stride(p.outputs - filters.begin);
    const float* weights = a.weights + filters.begin * p.points * depth_;
    // The pieces of neighbouring tiles may be neighbours in memory, and then make one deep product.
    const int64_t depth = p.x.dilation == 1 && p.tile_stride == p.inputs && depth_ <= kPassDepth ? depth_ : p.inputs;
    for (int64_t point = 0; point < p.points; ++point) {
      float* sums = scratch + p.products_at + point * panel_width();
      for (int64_t piece = 0; piece * p.inputs < depth_; piece += depth / p.inputs, weights += depth * stride) {
        multiply_panel({.rows = tiles.size(),
                        .columns = stride,
                        .depth = depth,
                        .a = {scratch + point * p.point_stride + piece * p.x.dilation * p.tile_stride, p.tile_stride},
                        .b = {weights, stride, weights + depth * stride},
                        .c = sums,
                        .c_stride = p.product_stride,
                        .epilogue = {.residual = piece > 0 ? sums : nullptr, .residual_stride = p.product_stride}});
      }
    }
    HWY_DYNAMIC_DISPATCH(finish_row_tiles)(p, a, tiles, filters, scratch + p.products_at);
  }

  /// Whether a value outside some output's window, but in its tile, is so large that it would not cancel.
  bool has_outlier(Span tiles, const float* energies) const {
    constexpr float kMostEnergyRatio = 100 * 100;
    const RowPlan& p = plan_;
    const int64_t count = (p.pieces - 1) * kTileOutputs + p.points;
    for (int64_t tile = 0; tile < tiles.size(); ++tile) {
      // Each of the four windows holds the tile's pixel 2 or its pixel 3, which settles nearly every tile at once.
      const float* first = energies + tile * kMostPoints;
      float bound = 0;
      for (int64_t piece = 0; piece < p.pieces; ++piece) {
        const float* e = first + piece * p.x.dilation * kMostPoints;
        bound += ((e[0] + e[1]) + (e[2] + e[3])) + ((e[4] + e[5]) + (e[6] + e[7]));
      }
      if (std::isfinite(bound) && bound <= kMostEnergyRatio * std::min(first[2], first[3])) continue;

      float total = 0, windows[kTileOutputs] = {};
      for (int64_t i = 0; i < count; ++i) {
        const int64_t piece = std::min(i / kTileOutputs, p.pieces - 1);
        const float energy = energies[(tile + piece * p.x.dilation) * kMostPoints + i - piece * kTileOutputs];
        total += energy;
        for (int j = 0; j < kTileOutputs; ++j) windows[j] += i >= j && i < j + p.x.kernel ? energy : 0;
      }
      if (std::isfinite(total) && total <= kMostEnergyRatio * std::ranges::min(windows)) continue;
      // The last tiles have outputs beyond the end, whose windows may hold nothing.
      const Span own = inside(p.first_pixel(tiles.begin + tile), p.x.dilation, kTileOutputs, p.x.output);
      const auto is_dwarfed = [&](float window) { return !(total <= kMostEnergyRatio * window) || std::isinf(total); };
      if (std::any_of(windows, windows + own.end, is_dwarfed)) return true;
    }
    return false;
  }

  /// Convolves with one GEMM for each tap.
  /// An empty GEMM before them adds the bias and residual, and one after them clamps.
  void convolve_directly(const ConvArrays& a, Span pixels, Span filters) const {
    const RowPlan& p = plan_;
    const auto add = [&](Span rows, int64_t depth, const float* input, int64_t tap, Epilogue epilogue) {
      const int64_t offset = rows.begin * p.outputs + filters.begin, filter_size = p.inputs * p.x.kernel;
      if (epilogue.residual) epilogue.residual += offset;
      epilogue.residual_stride = p.outputs;
      gemm({.m = rows.size(),
            .n = filters.size(),
            .k = depth,
            .a = {input, depth},
            .b = {a.plain_weights + filters.begin * filter_size + tap, p.x.kernel, filter_size},
            .c = a.output + offset,
            .c_stride = p.outputs,
            .epilogue = epilogue});
    };
    add(pixels, 0, a.input, 0, {.column_bias = a.bias ? a.bias + filters.begin : nullptr, .residual = a.residual});
    for (int64_t tap = 0; tap < p.x.kernel; ++tap) {
      const Span valid = inside(p.x.source(pixels.begin, tap), 1, pixels.size(), p.x.input);
      const Span rows{pixels.begin + valid.begin, pixels.begin + valid.end};
      if (rows.size() > 0)
        add(rows, p.inputs, a.input + p.x.source(rows.begin, tap) * p.inputs, tap, {.residual = a.output});
    }
    add(pixels, 0, a.input, 0, {.residual = a.output, .clamp = a.clamp});
  }

  int64_t batch_;
  RowPlan plan_;
  int64_t depth_ = plan_.pieces * plan_.inputs;
};

}  // namespace

bool winograd_pays_along_rows(const ConvShape& shape) {
  const WindowAxis& x = shape.window[0];
  // A block has at least as many tiles as the dilation, so this limit bounds the scratch memory.
  constexpr int64_t kMaxDilation = 64;
  if (shape.groups != 1 || x.stride != 1 || x.kernel < 3 || x.dilation > kMaxDilation || shape.input_channels == 0)
    return false;
  // Costs are in vector multiply-adds, as in `winograd_pays`.
  constexpr double kFetch = 14, kTransform = 100;
  const RowPlan p(shape);
  // Transformed weights take twice the memory, which large ones do not repay on a short signal.
  if (p.x.output < std::min(p.inputs, p.outputs)) return false;
  const double in_vectors = ceil_div(p.inputs, vector_lanes()), out_vectors = ceil_div(p.outputs, vector_lanes());
  const double products = p.points * p.pieces * p.inputs * out_vectors * std::max<double>(p.tiles, kFetch);
  const double transforms = kTransform * p.tiles * (in_vectors * (p.block + p.extra_tiles) / p.block + out_vectors);
  return products + transforms < kWinogradMargin * x.kernel * p.inputs * out_vectors * x.output;
}

std::unique_ptr<Conv> plan_winograd_rows(const ConvShape& shape) { return std::make_unique<WinogradRows>(shape); }

}  // namespace ferrule::kernels
#endif
