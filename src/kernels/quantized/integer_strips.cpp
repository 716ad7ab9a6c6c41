#include "quantized/integer_strips.hpp"

#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "quantized/integer_strips.cpp"
#include <hwy/foreach_target.h>

#include "quantized/bytes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::kernels::HWY_NAMESPACE {
namespace {

/// One word for each of a block's filters, from `count` rows of a matrix. The other elements of the words are zero.
template <class Unit>
HWY_INLINE void load_words(const IntegerWeights& weights, const uint8_t* from, int64_t count, int64_t filters,
                           const int32_t* zero_points, Ints (&words)[4]) {
  // Quads hold signed bytes. Pairs are first zero-extended from unsigned bytes, so they are 128 more than `as_signed`.
  constexpr bool kPairs = Unit::kDepth == 2;
  const Bytes flip = hn::Set(kBytes, (weights.type == ByteType::kInt8) == kPairs ? 0x80 : 0);
  Bytes rows[4];
  FERRULE_UNROLL for (int i = 0; i < 4; ++i) {
    const int row = kPairs ? i / 2 : i;
    const bool present = row < count && (!kPairs || i % 2 == 0);
    rows[i] =
        present ? hn::Xor(load_up_to(kBytes, from + row * weights.channel_stride, filters), flip) : hn::Zero(kBytes);
  }
  interleave_rows(rows, words);
  FERRULE_UNROLL for (int j = 0; j < (kPairs ? 4 : 0); ++j) {
    const Ints one = hn::Add(hn::LoadU(kInts, zero_points + j * kLanes), hn::Set(kInts, 128));
    const Ints both = count > 1 ? hn::Or(one, hn::ShiftLeft<16>(one)) : one;
    words[j] = hn::BitCast(kInts, hn::Sub(hn::BitCast(kShorts, words[j]), hn::BitCast(kShorts, both)));
  }
}

template <class Unit>
void pack_matrix_as(const StripLayout& layout, const IntegerWeights& weights, int32_t* packed) {
  const FilterTotals totals(packed, layout.filters);
  const int64_t depth = layout.channels, strip_size = layout.strip_size();
  const Ints ones = hn::Set(kInts, Unit::kDepth == 2 ? 0x00010001 : 0x01010101);
  for (int64_t filter = 0; filter < layout.filters; filter += kByteLanes) {
    const int64_t strips = std::min(kBlockVectors, layout.strips - filter / kLanes);
    int32_t* to = packed + layout.strip_offset(0, filter / kLanes);
    Ints sums[4] = {hn::Zero(kInts), hn::Zero(kInts), hn::Zero(kInts), hn::Zero(kInts)};
    for (int64_t word = 0; word < layout.run_words; ++word, to += kLanes) {
      const int64_t row = std::min(word * Unit::kDepth, depth - 1);
      Ints words[4];
      load_words<Unit>(weights, weights.data + row * weights.channel_stride + filter, depth - word * Unit::kDepth,
                       layout.filters - filter, totals.zero_points + filter, words);
      FERRULE_UNROLL for (int j = 0; j < 4; ++j) {
        sums[j] = Unit::add_small_products(sums[j], ones, words[j]);
        if (j < strips) hn::Store(words[j], kInts, to + j * strip_size);
      }
    }
    const Ints zero_points_left = hn::Set(kInts, Unit::kDepth == 2 ? 0 : static_cast<int32_t>(depth));
    FERRULE_UNROLL for (int j = 0; j < 4; ++j) {
      const Ints excess = hn::Mul(zero_points_left, hn::Load(kInts, totals.zero_points + filter + j * kLanes));
      hn::Store(hn::Sub(sums[j], excess), kInts, totals.sums + filter + j * kLanes);
    }
  }
}

}  // namespace

/// The fast path for a row-major matrix, which a product may have to pack on every call.
void pack_matrix(const StripLayout& layout, const IntegerWeights& weights, int32_t* packed) {
  (layout.unit == IntegerUnit::kPairs ? pack_matrix_as<Pairs> : pack_matrix_as<Quads>)(layout, weights, packed);
}

void subtract_products(int32_t* sums, int64_t rows, const int32_t* row_sums, const int32_t* zero_points) {
  for (int64_t i = 0; i < rows; ++i) {
    const Ints row_sum = hn::Set(kInts, row_sums[i]);
    FERRULE_UNROLL for (int j = 0; j < kBlockVectors; ++j, sums += kLanes) {
      const Ints excess = hn::Mul(row_sum, hn::LoadU(kInts, zero_points + j * kLanes));
      hn::Store(hn::Sub(hn::Load(kInts, sums), excess), kInts, sums);
    }
  }
}

void widen_span(const uint8_t* from, int64_t count, int16_t* to) {
  const hn::Rebind<uint8_t, hn::DFromV<Shorts>> bytes;
  for_each_vector<2 * kLanes>(count, [=](int64_t i, auto access) FERRULE_INLINE_LAMBDA {
    access.store(hn::PromoteTo(kShorts, access.load(bytes, from + i)), kShorts, to + i);
  });
}

}  // namespace ferrule::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::kernels {
namespace {

HWY_EXPORT(pack_matrix);
HWY_EXPORT(subtract_products);
HWY_EXPORT(widen_span);

/// Writes `element(channel, tap)` for each weight of the filter in one lane of a zeroed strip. Returns their sum.
template <class Element, class Read>
uint32_t pack_filter(const StripLayout& layout, int32_t* lane, Read element) {
  constexpr uint64_t kPerWord = 4 / sizeof(Element);
  const int64_t channels = layout.channels, word_stride = layout.lanes * kPerWord;
  uint32_t sum = 0;
  for (int64_t tap = 0; tap < layout.runs * layout.taps_per_run; ++tap) {
    auto* run = reinterpret_cast<Element*>(lane + tap / layout.taps_per_run * layout.run_words * layout.lanes);
    uint64_t position = tap % layout.taps_per_run * channels;
    for (int64_t channel = 0; channel < channels; ++channel, ++position) {
      const int32_t value = element(channel, tap);
      run[position / kPerWord * word_stride + position % kPerWord] = static_cast<Element>(value);
      sum += value;
    }
  }
  return sum;
}

void pack_filters(const StripLayout& layout, const IntegerWeights& weights, int32_t* packed) {
  const FilterTotals totals(packed, layout.groups * layout.filters);
  const auto depth = static_cast<uint32_t>(layout.runs * layout.taps_per_run * layout.channels);
  const int32_t flip = weights.type == ByteType::kInt8 ? 0x80 : 0;
  for (int64_t filter = 0; filter < layout.groups * layout.filters; ++filter) {
    const int64_t own = filter % layout.filters;
    int32_t* lane = packed + layout.strip_offset(filter / layout.filters, own / layout.lanes) + own % layout.lanes;
    if (own % layout.lanes == 0) std::fill_n(lane, layout.strip_size(), 0);
    const auto less = [&](int32_t zero_point) {
      return [=, from = weights.data + filter * weights.filter_stride, stride = weights.channel_stride](
                 int64_t channel, int64_t tap) { return (from[channel * stride + tap] ^ flip) - 128 - zero_point; };
    };
    const int32_t zero_point = totals.zero_points[filter];
    totals.sums[filter] = layout.element_size == 2 ? pack_filter<int16_t>(layout, lane, less(zero_point))
                                                   : pack_filter<int8_t>(layout, lane, less(0)) - depth * zero_point;
  }
}

/// Returns how many words of a run each AMX instruction takes. It aims for the fewest steps, but accepts one more step
/// if that divides the run evenly and so avoids padding.
int64_t words_per_tile(int64_t words) {
  const int64_t fewest_steps = ceil_div(words, kAmxWords);
  return words % fewest_steps != 0 && words % (fewest_steps + 1) == 0 ? words / (fewest_steps + 1)
                                                                      : ceil_div(words, fewest_steps);
}

}  // namespace

StripLayout::StripLayout(const ConvShape& shape, const IntegerConvOptions& options)
    : unit(options.unit),
      sums_rows(!options.symmetric_weights && unit != IntegerUnit::kPairs),
      groups(shape.groups),
      channels(shape.group_inputs()),
      filters(shape.group_outputs()) {
  const WindowAxis& last = shape.window.back();
  taps_per_run = shape.window.size() > 1 && groups == 1 && last.dilation == 1 ? last.kernel : 1;
  runs = volume(shape.window, &WindowAxis::kernel) / taps_per_run;
  run_words = std::max<int64_t>(ceil_div(taps_per_run * channels * element_size, 4), 1);

  // An AMX instruction takes about as long as VNNI needs for two words, whatever its depth, so short runs use VNNI.
  constexpr int64_t kFewestTileWords = 4;
  if (unit == IntegerUnit::kTiles && run_words < kFewestTileWords) unit = IntegerUnit::kQuads;
  tile_words = unit == IntegerUnit::kTiles ? words_per_tile(run_words) : 1;
  run_words = round_up(run_words, tile_words);
}

void StripLayout::pack(const IntegerWeights& weights, void* packed) const {
  auto* words = static_cast<int32_t*>(packed);
  start_packing(weights, groups * filters, packed);
  const bool is_matrix = weights.filter_stride == 1 && groups == 1 && runs * taps_per_run == 1 && channels > 0;
  is_matrix ? HWY_DYNAMIC_DISPATCH(pack_matrix)(*this, weights, words) : pack_filters(*this, weights, words);
  if (!sums_rows) return;
  std::fill_n(words + ones_offset(), strip_size(), 0);
  pack_filter<int8_t>(*this, words + ones_offset(), [](int64_t, int64_t) { return 1; });
}

void subtract_row_sums(int32_t* sums, int64_t rows, const int32_t* row_sums, const int32_t* zero_points) {
  HWY_DYNAMIC_DISPATCH(subtract_products)(sums, rows, row_sums, zero_points);
}

void widen_bytes(const uint8_t* from, int64_t count, int16_t* to) { HWY_DYNAMIC_DISPATCH(widen_span)(from, count, to); }

}  // namespace ferrule::kernels
#endif
