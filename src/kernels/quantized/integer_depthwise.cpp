// A depthwise convolution has no sum over channels, so the dot-product instructions sum over the window's rows instead.
// For each output row, the input rows under it are staged (copied) as one word per pixel and channel, which holds the
// bytes of two or four rows. One instruction then handles that many taps of one column of the window.
#include <cstring>

#include "quantized/integer_results.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "quantized/integer_depthwise.cpp"
#include <hwy/foreach_target.h>

#include "quantized/bytes-inl.hpp"

#ifndef FERRULE_INTEGER_DEPTHWISE_SHARED
#define FERRULE_INTEGER_DEPTHWISE_SHARED
namespace ferrule::kernels {
namespace {

/// Neighbouring pixels that share the loads of their weights.
constexpr int64_t kTilePixels = 7;
/// A row is processed in pieces of at most `kPiecePixels` pixels. Within that limit, a piece stages about `kPieceWords`
/// words, so that they stay in the L1 cache.
constexpr int64_t kPiecePixels = 8 * kTilePixels, kPieceWords = 4 << 10;

/// Packed weights are [layer][column of the window][channel], after the filters' totals. Staged words are
/// [layer][pixel][channel]. A layer is the rows of the window that share a word.
struct DepthwisePlan {
  DepthwisePlan(const ConvShape& shape, const IntegerConvOptions& options)
      : y(shape.window.size() == 2 ? shape.window[0] : WindowAxis()),
        x(shape.window.back()),
        channels(shape.groups),
        depth(options.unit != IntegerUnit::kPairs && options.symmetric_weights ? 4 : 2) {}

  /// The input pixels under `count` neighbouring outputs.
  int64_t span(int64_t count) const { return (count - 1) * x.stride + x.extent(); }

  WindowAxis y, x;
  int64_t channels;
  int64_t depth;  ///< The rows in a layer.
  int64_t layers = ceil_div(y.kernel, depth);
  int64_t tap_stride = round_up(channels, kMaxLanes);
  int64_t piece = round_up(
      even_piece(x.output, std::clamp(kPieceWords / (layers * x.stride * channels), kTilePixels, kPiecePixels)),
      kTilePixels);
  /// Whole tiles and whole vectors are read and written, which may reach past the last pixel.
  int64_t layer_size = round_up(span(piece) * channels, kMaxLanes) + 2 * kBlockVectors * kMaxLanes;
};

}  // namespace
}  // namespace ferrule::kernels
#endif

HWY_BEFORE_NAMESPACE();
namespace ferrule::kernels::HWY_NAMESPACE {
namespace {

/// Stages `count` pixels from the column `left`, for the rows of one layer. A row in the padding is null.
template <class Unit>
HWY_INLINE void stage_layer(const DepthwisePlan& p, const uint8_t* const (&lines)[Unit::kDepth], int64_t left,
                            int64_t count, uint8_t zero_point, int32_t* to) {
  const Bytes padding = hn::Set(kBytes, zero_point);
  const Ints padding_words = hn::Set(kInts, zero_point * (Unit::kDepth == 2 ? 0x00010001U : 0x01010101U));
  const Span present = inside(left, 1, count, p.x.input);
  const int64_t begin = present.begin * p.channels, end = present.end * p.channels, offset = left * p.channels;
  // Whole vectors are stored in ascending order, so anything that spills past one part is overwritten by the next.
  for (int64_t i = 0; i < begin; i += kLanes) hn::StoreU(padding_words, kInts, to + i);
  for_each_vector<kByteLanes>(end - begin, [&, to](int64_t i, auto access) FERRULE_INLINE_LAMBDA {
    Bytes rows[4];
    FERRULE_UNROLL for (int k = 0; k < 4; ++k) {
      const uint8_t* line = lines[k * Unit::kDepth / 4];
      const bool is_high_half = Unit::kDepth == 2 && k % 2 == 1;
      rows[k] = is_high_half ? hn::Zero(kBytes) : line ? access.load(kBytes, line + (offset + begin + i)) : padding;
    }
    Ints words[4];
    interleave_rows(rows, words);
    FERRULE_UNROLL for (int k = 0; k < 4; ++k) hn::StoreU(words[k], kInts, to + begin + i + k * kLanes);
  });
  for (int64_t i = end; i < count * p.channels; i += kLanes) hn::StoreU(padding_words, kInts, to + i);
}

/// The sums of one tile of pixels, for `kVectors` vectors of channels. All pointers are at the first of those.
template <class Unit, int kVectors>
HWY_INLINE void filter_tile(const DepthwisePlan& p, const int32_t* staged, const int32_t* weights,
                            const int32_t* initial, int32_t* to) {
  const int64_t pixel_step = p.x.stride * p.channels, tap_step = p.x.dilation * p.channels;
  Ints sums[kTilePixels * kVectors];
  FERRULE_UNROLL for (int n = 0; n < kTilePixels * kVectors; ++n) {
    sums[n] = hn::Load(kInts, initial + n % kVectors * kLanes);
  }
  for (int64_t layer = 0; layer < p.layers; ++layer, staged += p.layer_size) {
    for (int64_t tap = 0; tap < p.x.kernel; ++tap, weights += p.tap_stride) {
      FERRULE_UNROLL for (int n = 0; n < kTilePixels * kVectors; ++n) {
        const Ints inputs =
            hn::LoadU(kInts, staged + tap * tap_step + n / kVectors * pixel_step + n % kVectors * kLanes);
        sums[n] = Unit::add_products(sums[n], inputs, hn::Load(kInts, weights + n % kVectors * kLanes));
      }
    }
  }
  FERRULE_UNROLL for (int n = 0; n < kTilePixels * kVectors; ++n) {
    hn::Store(sums[n], kInts, to + (n / kVectors * kBlockVectors + n % kVectors) * kLanes);
  }
}

template <class Unit>
void filter_piece_as(const DepthwisePlan& plan, const ResultWriter& writer, int64_t row, Span columns,
                     int32_t* staged) {
  const DepthwisePlan p = plan;  // The compiler knows that stores cannot alias a local copy.
  const IntegerArrays& a = writer.arrays;
  const int64_t line_size = p.x.input * p.channels;
  const uint8_t* image = a.input + row / p.y.output * p.y.input * line_size;
  for (int64_t layer = 0; layer < p.layers; ++layer) {
    const uint8_t* lines[Unit::kDepth];
    for (int64_t k = 0; k < Unit::kDepth; ++k) {
      const int64_t tap = layer * Unit::kDepth + k, source = p.y.source(row % p.y.output, tap);
      lines[k] = tap < p.y.kernel && source >= 0 && source < p.y.input ? image + source * line_size : nullptr;
    }
    stage_layer<Unit>(p, lines, p.x.source(columns.begin, 0), p.span(columns.size()), a.input_quantization.zero_point,
                      staged + layer * p.layer_size);
  }

  constexpr int kVectors = kRegisters >= 32 ? 2 : 1;
  const int32_t* weights = FilterTotals(static_cast<const int32_t*>(a.weights), p.channels).end;
  HWY_ALIGN int32_t sums[kPiecePixels * kByteLanes];
  for (int64_t first = 0; first < p.channels; first += kByteLanes) {
    const int64_t end = std::min(first + kByteLanes, p.channels);
    for (int64_t pixel = 0; pixel < columns.size(); pixel += kTilePixels) {
      const auto filter = [&]<int kCount>(int64_t channel) FERRULE_INLINE_LAMBDA {
        filter_tile<Unit, kCount>(p, staged + pixel * p.x.stride * p.channels + channel, weights + channel,
                                  writer.initial + channel, sums + pixel * kByteLanes + (channel - first));
      };
      int64_t channel = first;
      for (; channel + (kVectors - 1) * kLanes < end; channel += kVectors * kLanes) {
        filter.template operator()<kVectors>(channel);
      }
      if (kVectors > 1 && channel < end) filter.template operator()<1>(channel);
    }
    writer.write(sums, {row * p.x.output + columns.begin, row * p.x.output + columns.end}, {first, end});
  }
}

}  // namespace

/// Computes some columns of one row of output. Rows are counted through the whole batch.
void filter_piece(const DepthwisePlan& plan, const ResultWriter& writer, int64_t row, Span columns, int32_t* staged) {
  (plan.depth == 2 ? filter_piece_as<Pairs> : filter_piece_as<Quads>)(plan, writer, row, columns, staged);
}

}  // namespace ferrule::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::kernels {
namespace {

HWY_EXPORT(filter_piece);

class IntegerDepthwise final : public IntegerConv {
 public:
  IntegerDepthwise(const ConvShape& shape, const IntegerConvOptions& options)
      : plan_(shape, options), rows_(shape.batch * plan_.y.output) {}

  size_t packed_size() const override {
    const DepthwisePlan& p = plan_;
    return (FilterTotals<int32_t>::words(p.channels) + p.layers * p.x.kernel * p.tap_stride) * sizeof(int32_t);
  }

  void pack(const IntegerWeights& weights, void* packed) const override {
    const DepthwisePlan& p = plan_;
    std::memset(packed, 0, packed_size());
    const FilterTotals totals = start_packing(weights, p.channels, packed);
    const int64_t bits = 32 / p.depth;
    for (int64_t channel = 0; channel < p.channels; ++channel) {
      const uint8_t* taps = weights.data + channel * weights.filter_stride;
      for (int64_t i = 0; i < p.y.kernel; ++i) {
        for (int64_t j = 0; j < p.x.kernel; ++j) {
          const auto weight = static_cast<uint32_t>(as_signed(*taps++, weights.type) - totals.zero_points[channel]);
          totals.sums[channel] += weight;
          totals.end[(i / p.depth * p.x.kernel + j) * p.tap_stride + channel] |= (weight & ((1U << bits) - 1))
                                                                                 << (i % p.depth * bits);
        }
      }
    }
  }

  size_t scratch_size(int32_t threads) const override {
    return ResultWriter::scratch_size(plan_.channels) + threads * plan_.layers * plan_.layer_size * sizeof(int32_t);
  }

  void run(const IntegerArrays& arrays, void* scratch, const Parallel& parallel) const override {
    const DepthwisePlan& p = plan_;
    const ResultWriter writer(arrays, p.channels, p.depth == 2 ? IntegerUnit::kPairs : IntegerUnit::kQuads, scratch);
    auto* const workers =
        reinterpret_cast<int32_t*>(static_cast<char*>(scratch) + ResultWriter::scratch_size(p.channels));
    const int64_t pieces = ceil_div(p.x.output, p.piece);
    parallel(rows_ * pieces, grain_for(p.piece * p.channels * p.y.kernel * p.x.kernel / 2),
             [&](int64_t begin, int64_t end, int32_t worker) {
               for (int64_t i = begin; i < end; ++i) {
                 const int64_t column = i % pieces * p.piece;
                 HWY_DYNAMIC_DISPATCH(filter_piece)(p, writer, i / pieces,
                                                    {column, std::min(column + p.piece, p.x.output)},
                                                    workers + worker * p.layers * p.layer_size);
               }
             });
  }

 private:
  DepthwisePlan plan_;
  int64_t rows_;
};

}  // namespace

std::unique_ptr<IntegerConv> plan_integer_depthwise(const ConvShape& shape, const IntegerConvOptions& options) {
  return std::make_unique<IntegerDepthwise>(shape, options);
}

}  // namespace ferrule::kernels
#endif
