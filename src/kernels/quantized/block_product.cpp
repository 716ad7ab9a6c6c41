// Matrix products with block-quantised weights. Each 32-bit lane holds adjacent codes (quantised weights) from one
// block, and masking extracts one code per lane. The few rows of `a` are rearranged to match that order, so the weights
// never need to be. Zero points are applied through each lane's sum of `a`.
#include "kernels/block_product.hpp"

#include <bit>
#include <cmath>
#include <cstring>

#include "quantized/block_product_bytes.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "quantized/block_product.cpp"
#include <hwy/foreach_target.h>

#include "gemm/vector-inl.hpp"
#include "quantized/block_rounding-inl.hpp"

#ifndef FERRULE_BLOCK_PRODUCT_SHARED
#define FERRULE_BLOCK_PRODUCT_SHARED
namespace ferrule::kernels {
namespace {

struct BlockPlan : BlockProduct {
  int64_t blocks = b.blocks();
  /// These count the 32-bit words in one block and in one column.
  int64_t block_words = b.block * b.bits / 32, words = blocks * block_words;
  bool rounds = may_round && b.bits == 4;
  /// With many rows, it pays to unpack the codes into panels of bytes or floats first.
  bool by_panels = m > kFewRows;

  // The number of floats in a rearranged row of `a` for each word of codes. They hold the matching elements, or their
  // rounded bytes and a scale, and then the sum of those elements times minus the middle code.
  int64_t word_floats = (rounds ? 3 : 32 / b.bits) + 1;
  int64_t row_floats = round_up(words, kMaxLanes) * word_floats;
  float middle = static_cast<float>(1 << (b.bits - 1));

  const uint8_t* codes(int64_t column, int64_t word) const { return b.codes + 4 * (column * words + word); }
};

}  // namespace
}  // namespace ferrule::kernels
#endif

HWY_BEFORE_NAMESPACE();
namespace ferrule::kernels::HWY_NAMESPACE {
namespace {

constexpr hn::ScalableTag<uint8_t> kCodes;
constexpr hn::ScalableTag<int8_t> kBytes;
constexpr hn::ScalableTag<int16_t> kShorts;
constexpr hn::ScalableTag<uint32_t> kWords;
using Words = hn::Vec<hn::ScalableTag<uint32_t>>;

HWY_INLINE Words load_words(Whole, const uint8_t* from) { return hn::BitCast(kWords, hn::LoadU(kCodes, from)); }
HWY_INLINE Words load_words(Partial part, const uint8_t* from) {
  return hn::BitCast(kWords, hn::LoadN(kCodes, from, 4 * part.count));
}

HWY_INLINE Vector to_floats(Words words) { return hn::ConvertTo(kFloats, hn::BitCast(kInts, words)); }

/// Rearranges a row of `a` into one vector for each position of a code in its word. The kernel masks codes without
/// shifting them down within their half-word, so each element is divided by the power of two that this leaves.
void arrange_floats(const BlockPlan& p, const float* a, float* row) {
  const int64_t places = 32 / p.b.bits;
  std::fill_n(row, p.row_floats, 0.0f);
  for (int64_t place = 0; place < places; ++place) {
    const float factor = 1.0f / static_cast<float>(1 << place * p.b.bits % 16);
    for (int64_t word = 0, i = place; i < p.b.k; ++word, i += places) {
      float* lane = row + word / kLanes * kLanes * p.word_floats + word % kLanes;
      lane[place * kLanes] = a[i] * factor;
      lane[places * kLanes] -= a[i] * p.middle;
    }
  }
}

/// In each lane, the sum of one word's codes times their bytes. The bytes that meet the low nibbles come first.
HWY_INLINE Vector sum_nibbles(Words words, const float* arranged) {
  const auto pairs = [](Words nibbles, const float* bytes) FERRULE_INLINE_LAMBDA {
    const auto codes = hn::And(hn::BitCast(kCodes, nibbles), hn::Set(kCodes, 15));
    const auto factors = hn::Load(kBytes, reinterpret_cast<const int8_t*>(bytes));
    return hn::SatWidenMulPairwiseAdd(kShorts, codes, factors);  // The products are too small to saturate.
  };
  const auto fours = hn::Add(pairs(words, arranged), pairs(hn::ShiftRight<4>(words), arranged + kLanes));
  return hn::ConvertTo(kFloats, hn::WidenMulPairwiseAdd(kInts, fours, hn::Set(kShorts, 1)));
}

void arrange_bytes(const BlockPlan& p, const float* a, float* row) {
  const hn::Rebind<int8_t, FloatTag> narrow;
  const int64_t run = std::min(p.b.block, 8 * kLanes);
  BlockScale scale;
  for (int64_t first = 0; first < 8 * p.words; first += 8 * kLanes, row += 4 * kLanes) {
    HWY_ALIGN int8_t bytes[8 * kLanes] = {};
    hn::Store(splat(0), kFloats, row + 2 * kLanes);
    for (int64_t at = first; at < std::min(first + 8 * kLanes, p.b.k); at += run) {
      if ((at & (p.b.block - 1)) == 0) scale = block_scale(a + at, std::min(p.b.block, p.b.k - at));
      const Vector inverse = splat(scale.inverse);
      for_each_vector(std::min(run, p.b.k - at), [&](int64_t i, auto access) HWY_ATTR {
        const Ints rounded = hn::NearestInt(hn::Mul(access.load(kFloats, a + at + i), inverse));
        hn::StoreU(hn::DemoteTo(narrow, rounded), narrow, bytes + (at - first) + i);
      });
      std::fill_n(row + 2 * kLanes + (at - first) / 8, run / 8, scale.step);
    }
    hn::Vec<decltype(kBytes)> even, odd;
    hn::LoadInterleaved2(kBytes, bytes, even, odd);
    hn::Store(even, kBytes, reinterpret_cast<int8_t*>(row));
    hn::Store(odd, kBytes, reinterpret_cast<int8_t*>(row + kLanes));
    const Vector middles = sum_nibbles(hn::Set(kWords, 0x88888888), row);
    hn::Store(hn::Neg(hn::Mul(middles, hn::Load(kFloats, row + 2 * kLanes))), kFloats, row + 3 * kLanes);
  }
}

void arrange_row(const BlockPlan& p, const float* a, float* row) {
  (p.rounds ? arrange_bytes : arrange_floats)(p, a, row);
}

// In each lane, `times` returns the dot product of one word's codes, minus the middle code, with their elements of `a`.

template <int kBits>
struct InFloats {
  static constexpr int64_t kPlaces = 32 / kBits, kWordFloats = kPlaces + 1;

  static HWY_INLINE Vector times(Words words, const float* arranged) {
    const Words halves[] = {words, hn::ShiftRight<16>(words)};
    Vector sum = hn::Load(kFloats, arranged + kPlaces * kLanes);
    FERRULE_UNROLL for (int place = 0; place < kPlaces; ++place) {
      const Words code =
          hn::And(halves[place * kBits / 16], hn::Set(kWords, ((1U << kBits) - 1) << place * kBits % 16));
      sum = hn::MulAdd(to_floats(code), hn::Load(kFloats, arranged + place * kLanes), sum);
    }
    return sum;
  }
};

struct InBytes {
  static constexpr int64_t kWordFloats = 4;

  static HWY_INLINE Vector times(Words words, const float* arranged) {
    return hn::MulAdd(sum_nibbles(words, arranged), hn::Load(kFloats, arranged + 2 * kLanes),
                      hn::Load(kFloats, arranged + 3 * kLanes));
  }
};

template <class Access>
HWY_INLINE Vector load_zero_points(const BlockMatrix& b, Access access, int64_t index) {
  if (b.real_zero_points) return access.load(kFloats, b.real_zero_points + index);
  return to_floats(hn::PromoteTo(kWords, access.load(hn::Rebind<uint8_t, FloatTag>(), b.zero_points + index)));
}

/// Computes up to four columns of one result row: those in `wanted`, `gap` apart.
template <class Form, bool kZeroPoints>
void dot_four(const BlockPlan& p, const float* arranged, Span wanted, int64_t gap, float* c) {
  const int shift = std::countr_zero(static_cast<uint64_t>(p.block_words));
  const auto block_of_lane = hn::IndicesFromVec(kFloats, hn::ShiftRightSame(hn::Iota(kInts, 0), shift));
  int64_t columns[4];
  const uint8_t* codes[4];
  const float* scales[4];
  Vector sums[4];
  FERRULE_UNROLL for (int j = 0; j < 4; ++j) {
    columns[j] = std::min(wanted.begin + j * gap, wanted.end - 1);
    codes[j] = p.codes(columns[j], 0), scales[j] = p.b.scales + columns[j] * p.blocks, sums[j] = splat(0);
  }
  const auto add = [&](int64_t word, auto words, auto blocks) FERRULE_INLINE_LAMBDA {
    const int64_t block = word >> shift;
    FERRULE_UNROLL for (int j = 0; j < 4; ++j) {
      Vector products = Form::times(load_words(words, codes[j] + 4 * word), arranged);
      if constexpr (kZeroPoints) {
        const Vector zeros =
            hn::TableLookupLanes(load_zero_points(p.b, blocks, scales[j] - p.b.scales + block), block_of_lane);
        const Vector excess = hn::MulSub(zeros, splat(1 / p.middle), splat(1));
        products = hn::MulAdd(excess, hn::Load(kFloats, arranged + (Form::kWordFloats - 1) * kLanes), products);
      }
      sums[j] =
          hn::MulAdd(products, hn::TableLookupLanes(blocks.load(kFloats, scales[j] + block), block_of_lane), sums[j]);
    }
    arranged += Form::kWordFloats * kLanes;
  };
  // A full vector load of scales reads into the following columns, so the last columns must use partial loads.
  const int64_t whole = (p.b.n - 1 - columns[3]) * p.blocks >= kLanes ? p.words / kLanes * kLanes : 0;
  for (int64_t word = 0; word < whole; word += kLanes) add(word, Whole{}, Whole{});
  for (int64_t word = whole; HWY_UNLIKELY(word < p.words); word += kLanes) {
    add(word, Partial{std::min(kLanes, p.words - word)}, Partial{std::min(kLanes, p.blocks - (word >> shift))});
  }
  float totals[kLanes];
  total_each(sums, totals);
  FERRULE_UNROLL for (int j = 0; j < 4; ++j) c[columns[j]] = totals[j] + (p.bias ? p.bias[columns[j]] : 0);
}

template <class Form>
auto dot_for(const BlockMatrix& b) {
  return b.zero_points || b.real_zero_points ? dot_four<Form, true> : dot_four<Form, false>;
}

/// The columns are read as four streams, which memory delivers faster than one.
void multiply_arranged(const BlockPlan& p, const float* arranged, Span rows, Span columns) {
  const auto dot = p.rounds        ? dot_for<InBytes>(p.b)
                   : p.b.bits == 2 ? dot_for<InFloats<2>>(p.b)
                   : p.b.bits == 4 ? dot_for<InFloats<4>>(p.b)
                                   : dot_for<InFloats<8>>(p.b);
  const int64_t gap = ceil_div(columns.size(), 4);
  for (int64_t column = columns.begin; column < columns.begin + gap; ++column) {
    for (int64_t i = rows.begin; i < rows.end; ++i)
      dot(p, arranged + i * p.row_floats, {column, columns.end}, gap, p.c + i * p.b.n);
  }
}

/// Writes part of the matrix as a panel of floats. Lanes past `columns` repeat the last.
void expand_panel(const BlockPlan& p, Span depth, Span columns, float* panel) {
  const int64_t places = 32 / p.b.bits;
  const Words mask = hn::Set(kWords, (1U << p.b.bits) - 1);
  HWY_ALIGN uint32_t words[kWidth];
  HWY_ALIGN float scales[kWidth], zero_points[kWidth];
  for (int64_t k = depth.begin, word = k / places; k < depth.end; k += places, ++word) {
    const bool new_block = k == depth.begin || (k & (p.b.block - 1)) == 0;
    const int64_t block = new_block ? k / p.b.block : 0;
    for (int64_t j = 0; j < kWidth; ++j) {
      const int64_t column = std::min(columns.begin + j, columns.end - 1), index = column * p.blocks + block;
      std::memcpy(words + j, p.codes(column, word), 4);
      if (new_block) scales[j] = p.b.scales[index], zero_points[j] = p.b.zero_point(index);
    }
    for (int64_t j = 0; j < kWidth; j += kLanes) {
      const Vector scale = hn::Load(kFloats, scales + j), zero_point = hn::Load(kFloats, zero_points + j);
      Words rest = hn::Load(kWords, words + j);
      for (int64_t i = k; i < std::min(k + places, depth.end); ++i, rest = hn::ShiftRightSame(rest, p.b.bits)) {
        const Vector value = hn::Mul(hn::Sub(to_floats(hn::And(rest, mask)), zero_point), scale);
        hn::Store(value, kFloats, panel + (i - depth.begin) * kWidth + j);
      }
    }
  }
}

}  // namespace
}  // namespace ferrule::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::kernels {
namespace {

HWY_EXPORT(arrange_row);
HWY_EXPORT(multiply_arranged);
HWY_EXPORT(expand_panel);

}  // namespace

size_t BlockProduct::scratch_size() const {
  const BlockPlan p{*this};
  return m * (!p.by_panels ? p.row_floats : p.rounds ? rounded_row_floats(b) : 0) * sizeof(float);
}

void BlockProduct::run(void* scratch, const Parallel& parallel) const {
  const BlockPlan p{*this};
  const Gemm product{.m = m,
                     .n = b.n,
                     .k = b.k,
                     .a = {a, b.k},
                     .c = c,
                     .c_stride = b.n,
                     .epilogue = {.column_bias = bias, .finisher = finisher}};
  auto* arranged = static_cast<float*>(scratch);
  if (p.by_panels && p.rounds) {
    const int64_t row_floats = rounded_row_floats(b);
    parallel(m, grain_for(16 * b.k), [&](int64_t begin, int64_t end, int32_t) {
      for (int64_t i = begin; i < end; ++i) round_row(b, a + i * b.k, arranged + i * row_floats);
    });
    return for_each_gemm_block(product, parallel,
                               [&](Span rows, Span columns) { multiply_rounded(*this, arranged, rows, columns); });
  }
  parallel(p.by_panels ? 0 : m, grain_for(16 * b.k), [&](int64_t begin, int64_t end, int32_t) {
    for (int64_t i = begin; i < end; ++i)
      HWY_DYNAMIC_DISPATCH(arrange_row)(p, a + i * b.k, arranged + i * p.row_floats);
  });
  for_each_gemm_block(product, parallel, [&](Span rows, Span columns) {
    if (!p.by_panels) return HWY_DYNAMIC_DISPATCH(multiply_arranged)(p, arranged, rows, columns);
    multiply_packing(product, rows, columns, [&](Span depth, Span panel, float* to) {
      HWY_DYNAMIC_DISPATCH(expand_panel)(p, depth, panel, to);
    });
  });
}

}  // namespace ferrule::kernels
#endif
