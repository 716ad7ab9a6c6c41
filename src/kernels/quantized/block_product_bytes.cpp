// A panel of the weights is unpacked to bytes, one column per lane, and then multiplied by all rows. Products are
// summed as integers over a segment, which is a block or a part of one, and scaled as floats once for each segment.
#include "quantized/block_product_bytes.hpp"

#include <bit>
#include <cmath>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "quantized/block_product_bytes.cpp"
#include <hwy/foreach_target.h>

#include "quantized/block_rounding-inl.hpp"
#include "quantized/bytes-inl.hpp"

#ifndef FERRULE_BLOCK_PRODUCT_BYTES_SHARED
#define FERRULE_BLOCK_PRODUCT_BYTES_SHARED
namespace ferrule::kernels {
namespace {

/// A longer segment could overflow the 16-bit sums. `kShortestSegment` is the smallest block size.
constexpr int64_t kLongestSegment = 32, kShortestSegment = 16;

/// A rounded row stores, for each segment, its bytes, their scale, and their sum as a float. In each group of eight
/// bytes the even-numbered ones come first, to match the low nibbles of a word of codes.
struct Segments {
  explicit Segments(const BlockMatrix& b) : length(std::min(b.block, kLongestSegment)), count(ceil_div(b.k, length)) {}

  int64_t length, count;
  int64_t words = length / 4, floats = words + 2;  ///< These are the sizes of one segment of a rounded row.
};

}  // namespace
}  // namespace ferrule::kernels
#endif

HWY_BEFORE_NAMESPACE();
namespace ferrule::kernels::HWY_NAMESPACE {
namespace {

/// A few segments of a few columns, unpacked. The panel is sized to stay in the L1 cache.
struct UnpackedPanel {
  static constexpr int64_t kDepth = 384;

  HWY_ALIGN int32_t codes[kDepth / 4][kWidth];
  HWY_ALIGN float scales[kDepth / kShortestSegment][kWidth], zero_points[kDepth / kShortestSegment][kWidth];
};

/// Lanes past `columns` repeat the last.
void unpack(const BlockMatrix& b, const Segments& s, Span segments, Span columns, UnpackedPanel& panel) {
  const int64_t blocks = b.blocks(), words = segments.size() * s.length / 8;
  for (int64_t j = 0; j < round_up(columns.size(), kLanes); ++j) {
    const int64_t column = std::min(columns.begin + j, columns.end - 1);
    const uint8_t* codes = b.codes + (column * blocks * b.block + segments.begin * s.length) / 2;
    for (int64_t word = 0; word < words; ++word) std::memcpy(&panel.codes[2 * word][j], codes + 4 * word, 4);
    for (int64_t i = 0; i < segments.size(); ++i) {
      const int64_t index = column * blocks + ((segments.begin + i) * s.length >> std::countr_zero<uint64_t>(b.block));
      panel.scales[i][j] = b.scales[index];
      panel.zero_points[i][j] = b.zero_point(index);
    }
  }
  const Ints nibbles = hn::Set(kInts, 0x0f0f0f0f);
  for (int64_t word = 0; word < words; ++word) {
    for (int64_t j = 0; j < columns.size(); j += kLanes) {
      const Ints both = hn::Load(kInts, &panel.codes[2 * word][j]);
      hn::Store(hn::And(both, nibbles), kInts, &panel.codes[2 * word][j]);
      hn::Store(hn::And(hn::ShiftRight<4>(both), nibbles), kInts, &panel.codes[2 * word + 1][j]);
    }
  }
}

struct QuadSums {
  static HWY_INLINE Ints add(Ints sums, Ints codes, Ints bytes) {
    return Quads::add_small_products(sums, codes, bytes);
  }
  static HWY_INLINE Ints total(Ints sums) { return sums; }
};

/// Without a dot-product instruction, each lane holds two 16-bit sums. The 4-bit codes are too small to saturate them.
struct ShortSums {
  static HWY_INLINE Ints add(Ints sums, Ints codes, Ints bytes) {
    const Shorts pairs =
        hn::SatWidenMulPairwiseAdd(kShorts, hn::BitCast(kBytes, codes), hn::BitCast(kSignedBytes, bytes));
    return hn::BitCast(kInts, hn::Add(hn::BitCast(kShorts, sums), pairs));
  }
  static HWY_INLINE Ints total(Ints sums) { return hn::SumsOf2(hn::BitCast(kShorts, sums)); }
};

/// A tile has fewer rows than in the float GEMM, because each product needs a temporary register before it is added.
constexpr int kRoundedRows = kRegisters >= 32 ? 6 : 5;

/// Adds a panel's products with one tile of rows to `totals`.
template <class Sums, int kVectors>
void multiply_tile(const Segments& s, int64_t segments, const float* const (&rows)[kRoundedRows],
                   const UnpackedPanel& panel, float (&totals)[kRoundedRows][kWidth]) {
  const int64_t words = s.words;
  for (int64_t segment = 0; segment < segments; ++segment) {
    const int64_t start = segment * s.floats;
    Ints sums[kRoundedRows * kVectors];
    FERRULE_UNROLL for (Ints& sum : sums) sum = hn::Zero(kInts);
    for (int64_t word = 0; word < words; ++word) {
      Ints codes[kVectors];
      FERRULE_UNROLL for (int j = 0; j < kVectors; ++j) codes[j] =
          hn::Load(kInts, &panel.codes[segment * words + word][j * kLanes]);
      FERRULE_UNROLL for (int i = 0; i < kRoundedRows; ++i) {
        int32_t bytes = 0;
        std::memcpy(&bytes, rows[i] + start + word, sizeof bytes);
        FERRULE_UNROLL for (int j = 0; j < kVectors; ++j) {
          sums[i * kVectors + j] = Sums::add(sums[i * kVectors + j], codes[j], hn::Set(kInts, bytes));
        }
      }
    }
    FERRULE_UNROLL for (int n = 0; n < kRoundedRows * kVectors; ++n) {
      const int i = n / kVectors, j = n % kVectors * kLanes;
      const Floats centred =
          hn::NegMulAdd(hn::Load(kFloats, &panel.zero_points[segment][j]), splat(rows[i][start + words + 1]),
                        hn::ConvertTo(kFloats, Sums::total(sums[n])));
      const Floats scale = hn::Mul(hn::Load(kFloats, &panel.scales[segment][j]), splat(rows[i][start + words]));
      hn::Store(hn::MulAdd(centred, scale, hn::Load(kFloats, &totals[i][j])), kFloats, &totals[i][j]);
    }
  }
}

template <class Sums>
auto tile_loop(int64_t columns) {
  static constexpr std::array kByVectors{multiply_tile<Sums, 1>, multiply_tile<Sums, 2>,
                                         multiply_tile<Sums, std::min(3, kPanelVectors)>,
                                         multiply_tile<Sums, kPanelVectors>};
  return kByVectors[(columns - 1) / kLanes];
}

}  // namespace

void round_segments(const BlockMatrix& b, const float* a, float* rounded) {
  const Segments s(b);
  const hn::Rebind<int8_t, FloatTag> narrow;
  const hn::FixedTag<uint8_t, 16> sixteen;
  alignas(16) static constexpr uint8_t kEvenFirst[] = {0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15};
  BlockScale scale;
  for (int64_t first = 0; first < b.k; first += s.length, rounded += s.floats) {
    if ((first & (b.block - 1)) == 0) scale = block_scale(a + first, std::min(b.block, b.k - first));
    const Floats inverse = splat(scale.inverse);
    alignas(64) int8_t bytes[kLongestSegment] = {};
    Ints sum = hn::Zero(kInts);
    for_each_vector(std::min(s.length, b.k - first), [&](int64_t i, auto access) FERRULE_INLINE_LAMBDA {
      const Ints values = hn::NearestInt(hn::Mul(access.load(kFloats, a + first + i), inverse));
      sum = hn::Add(sum, values);
      hn::StoreU(hn::DemoteTo(narrow, values), narrow, bytes + i);
    });
    for (int64_t i = 0; i < s.length; i += 16) {
      const auto plain = hn::Load(sixteen, reinterpret_cast<const uint8_t*>(bytes + i));
      hn::StoreU(hn::TableLookupBytes(plain, hn::Load(sixteen, kEvenFirst)), sixteen,
                 reinterpret_cast<uint8_t*>(rounded) + i);
    }
    rounded[s.words] = scale.step;
    rounded[s.words + 1] = static_cast<float>(hn::ReduceSum(kInts, sum));
  }
}

void multiply_segments(const BlockProduct& p, const float* rounded, Span rows, Span columns) {
  const Segments s(p.b);
  const int64_t step = even_piece(s.count, UnpackedPanel::kDepth / s.length), row_floats = s.count * s.floats;
  UnpackedPanel panel;
  for (int64_t column = columns.begin; column < columns.end; column += kWidth) {
    const int64_t count = std::min(kWidth, columns.end - column);
    const auto multiply = has_quads() ? tile_loop<QuadSums>(count) : tile_loop<ShortSums>(count);
    for (int64_t first = 0; first < s.count; first += step) {
      const int64_t segments = std::min(step, s.count - first);
      unpack(p.b, s, {first, first + segments}, {column, column + count}, panel);
      for (int64_t row = rows.begin; row < rows.end; row += kRoundedRows) {
        const float* lines[kRoundedRows];
        HWY_ALIGN float totals[kRoundedRows][kWidth];
        for (int64_t i = 0; i < kRoundedRows; ++i) {
          const int64_t own = std::min(row + i, rows.end - 1);
          lines[i] = rounded + own * row_floats + first * s.floats;
          const float* before = first > 0 ? p.c + own * p.b.n : p.bias;
          for (int64_t j = 0; j < count; j += kLanes) {
            hn::Store(before ? load_up_to(kFloats, before + column + j, count - j) : splat(0), kFloats, &totals[i][j]);
          }
        }
        multiply(s, segments, lines, panel, totals);
        for (int64_t i = 0; i < std::min<int64_t>(kRoundedRows, rows.end - row); ++i) {
          for (int64_t j = 0; j < count; j += kLanes) {
            store_up_to(kFloats, hn::Load(kFloats, &totals[i][j]), p.c + (row + i) * p.b.n + column + j, count - j);
          }
        }
      }
    }
  }
}

}  // namespace ferrule::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::kernels {

HWY_EXPORT(round_segments);
HWY_EXPORT(multiply_segments);

int64_t rounded_row_floats(const BlockMatrix& b) {
  const Segments segments(b);
  return segments.count * segments.floats;
}

void round_row(const BlockMatrix& b, const float* a, float* rounded) {
  HWY_DYNAMIC_DISPATCH(round_segments)(b, a, rounded);
}

void multiply_rounded(const BlockProduct& product, const float* rounded, Span rows, Span columns) {
  // A slab of rows stays in the L2 cache while it is multiplied by every panel.
  const int64_t step =
      even_piece(rows.size(), std::max(2 * slab_size() / rounded_row_floats(product.b), 16 * kTileRows));
  for (int64_t row = rows.begin; row < rows.end; row += step) {
    HWY_DYNAMIC_DISPATCH(multiply_segments)(product, rounded, {row, std::min(row + step, rows.end)}, columns);
  }
}

}  // namespace ferrule::kernels
#endif
