// Both operands are widened to 16 bits, less their zero points, with adjacent values of k side by side. One pairwise
// multiply-add then advances every 32-bit sum by two steps of k.
#include <algorithm>
#include <cstring>

#include "kernels/quantized.hpp"
#include "unsigned_bytes.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "integer_gemm.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "lanes-inl.hpp"

#ifndef FERRULE_INTEGER_GEMM_SHARED
#define FERRULE_INTEGER_GEMM_SHARED
namespace ferrule::kernels {

struct detail::IntegerGemmLoops {
  int64_t panel_width;
  /// Writes one row of the left operand, padded to an even length.
  void (*pack_row)(const UnsignedBytes& left, int64_t row, int64_t k, int16_t* packed);
  /// Writes a panel of the right operand as [pairs, panel_width, 2].
  void (*pack_panel)(const UnsignedBytes& right, int64_t column, int64_t n, int64_t k, int16_t* packed);
  void (*multiply)(const int16_t* left, const int16_t* panel, int64_t pairs, int64_t rows, int64_t columns,
                   int32_t* out, int64_t stride);
};

}  // namespace ferrule::kernels
#endif

HWY_BEFORE_NAMESPACE();
namespace ferrule::kernels::HWY_NAMESPACE {
namespace {

constexpr hn::ScalableTag<int16_t> kShorts;
constexpr hn::Rebind<uint8_t, hn::ScalableTag<int16_t>> kBytes;
using Shorts = hn::Vec<hn::ScalableTag<int16_t>>;

constexpr int64_t kPanelWidth = 2 * kLanes;

template <class Access>
HWY_INLINE Shorts widen(Access access, const uint8_t* from, uint8_t flip) {
  return hn::PromoteTo(kShorts, hn::Xor(access.load(kBytes, from), hn::Set(kBytes, flip)));
}

void pack_row(const UnsignedBytes& left, int64_t row, int64_t k, int16_t* packed) {
  const Shorts zero_point = hn::Set(kShorts, left.zero_point(row));
  for_each_vector<2 * kLanes>(k, [&, from = left.data + row * k, flip = left.flip](int64_t i, auto access) HWY_ATTR {
    access.store(hn::Sub(widen(access, from + i, flip), zero_point), kShorts, packed + i);
  });
  if (k % 2 != 0) packed[k] = 0;
}

void pack_panel(const UnsignedBytes& right, int64_t column, int64_t n, int64_t k, int16_t* packed) {
  const uint8_t* from = right.data + column;
  const uint8_t flip = right.flip;
  for_each_vector<kPanelWidth>(std::min(kPanelWidth, n - column), [&](int64_t, auto access) HWY_ATTR {
    const Shorts zero_point =
        right.per_channel ? widen(access, right.zero_points + column, flip) : hn::Set(kShorts, right.zero_point(0));
    for (int64_t i = 0; i < k; i += 2) {
      const Shorts even = hn::Sub(widen(access, from + i * n, flip), zero_point);
      const Shorts odd = i + 1 < k ? hn::Sub(widen(access, from + (i + 1) * n, flip), zero_point) : hn::Zero(kShorts);
      hn::StoreInterleaved2(even, odd, kShorts, packed + i * kPanelWidth);
    }
  });
}

/// The loops over the tile are unrolled so that the sums stay in registers.
template <int kRows, int kVectors>
HWY_NOINLINE void multiply_tile(const int16_t* left, const int16_t* panel, int64_t pairs, int64_t columns, int32_t* out,
                                int64_t stride) {
  Ints sums[kRows * kVectors];
#pragma GCC unroll 16
  for (Ints& sum : sums) sum = hn::Zero(kInts);
#pragma GCC unroll 2
  for (int64_t i = 0; i < pairs; ++i, panel += 2 * kPanelWidth) {
#pragma GCC unroll 16
    for (int n = 0; n < kRows * kVectors; ++n) {
      int32_t pair;
      std::memcpy(&pair, left + 2 * (n / kVectors * pairs + i), sizeof pair);
      const Shorts factor = hn::BitCast(kShorts, hn::Set(kInts, pair));
      sums[n] = hn::Add(sums[n],
                        hn::WidenMulPairwiseAdd(kInts, factor, hn::LoadU(kShorts, panel + n % kVectors * kPanelWidth)));
    }
  }
  const int64_t last = columns - (kVectors - 1) * kLanes;
#pragma GCC unroll 16
  for (int n = 0; n < kRows * kVectors; ++n) {
    int32_t* to = out + n / kVectors * stride + n % kVectors * kLanes;
    n % kVectors < kVectors - 1 || HWY_LIKELY(last == kLanes) ? hn::StoreU(sums[n], kInts, to)
                                                              : hn::StoreN(sums[n], kInts, to, last);
  }
}

template <int kVectors>
constexpr decltype(&multiply_tile<1, 1>) kTiles[] = {multiply_tile<1, kVectors>, multiply_tile<2, kVectors>,
                                                     multiply_tile<3, kVectors>, multiply_tile<4, kVectors>,
                                                     multiply_tile<5, kVectors>};

void multiply(const int16_t* left, const int16_t* panel, int64_t pairs, int64_t rows, int64_t columns, int32_t* out,
              int64_t stride) {
  constexpr int64_t kTallest = std::size(kTiles<1>);
  const auto* tiles = columns > kLanes ? kTiles<2> : kTiles<1>;
  for (int64_t row = 0; row < rows; row += kTallest) {
    tiles[std::min(kTallest, rows - row) - 1](left + 2 * row * pairs, panel, pairs, columns, out + row * stride,
                                              stride);
  }
}

}  // namespace

const detail::IntegerGemmLoops* find_integer_gemm_loops() {
  static constexpr detail::IntegerGemmLoops kLoops{kPanelWidth, pack_row, pack_panel, multiply};
  return &kLoops;
}

}  // namespace ferrule::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::kernels {
namespace {

constexpr int64_t kRawRows = 60, kBlockRows = 15, kBlockColumns = 256;
constexpr int64_t kGrainProducts = 256 << 10;  // The least work that is worth another thread.
constexpr int64_t kGrainPackedBytes = 64 << 10;

int64_t pairs_in(int64_t k) { return (k + 1) / 2; }

}  // namespace

HWY_EXPORT(find_integer_gemm_loops);

IntegerGemm::IntegerGemm(int64_t m, int64_t n, int64_t k)
    : m_(m), n_(n), k_(k), loops_(HWY_DYNAMIC_DISPATCH(find_integer_gemm_loops)()) {}

int64_t IntegerGemm::panels() const { return hwy::DivCeil(n_, loops_->panel_width); }
size_t IntegerGemm::panel_bytes() const { return pairs_in(k_) * loops_->panel_width * 2 * sizeof(int16_t); }
size_t IntegerGemm::packed_left_bytes() const { return m_ * pairs_in(k_) * 2 * sizeof(int16_t); }
size_t IntegerGemm::packed_right_bytes() const { return panels() * panel_bytes(); }

/// The most even groups of panels that fit a block, and the second-level cache.
int64_t IntegerGemm::group_size() const {
  const int64_t most = std::clamp<int64_t>((128 << 10) / (panel_bytes() + 1), 1, kBlockColumns / loops_->panel_width);
  return panels() <= most ? panels() : hwy::DivCeil(panels(), hwy::DivCeil(panels(), most));
}

size_t IntegerGemm::scratch_bytes(bool left_packed, bool right_packed, int32_t threads) const {
  return (right_packed ? 0 : threads * group_size() * panel_bytes()) + (left_packed ? 0 : packed_left_bytes());
}

void IntegerGemm::pack_left(const QuantizedArray& left, void* packed, const Parallel& parallel) const {
  if (k_ == 0) return;
  parallel(m_, 1 + kGrainPackedBytes / k_, [&](int64_t begin, int64_t end, int32_t) {
    for (int64_t row = begin; row < end; ++row) {
      loops_->pack_row(UnsignedBytes(left), row, k_, static_cast<int16_t*>(packed) + row * 2 * pairs_in(k_));
    }
  });
}

void IntegerGemm::pack_right(const QuantizedArray& right, void* packed, const Parallel& parallel) const {
  if (k_ == 0) return;
  parallel(panels(), 1 + kGrainPackedBytes / panel_bytes(), [&](int64_t begin, int64_t end, int32_t) {
    for (int64_t panel = begin; panel < end; ++panel) {
      int16_t* to = static_cast<int16_t*>(packed) + panel * 2 * pairs_in(k_) * loops_->panel_width;
      loops_->pack_panel(UnsignedBytes(right), panel * loops_->panel_width, n_, k_, to);
    }
  });
}

void IntegerGemm::operator()(const Operand& left, const Operand& right, const IntegerOutput& out, void* scratch,
                             const Parallel& parallel) const {
  if (m_ == 0 || n_ == 0) return;
  const int64_t pairs = pairs_in(k_), width = loops_->panel_width, panel_size = 2 * pairs * width;

  // Scratch holds a group of panels for each worker, then the whole left operand.
  auto* own_panels = static_cast<int16_t*>(scratch);
  const int64_t own_size = right.packed != nullptr ? 0 : group_size() * panel_size;
  const auto* rows = static_cast<const int16_t*>(left.packed);
  if (rows == nullptr) {
    pack_left(left.array, own_panels + parallel.threads * own_size, parallel);
    rows = own_panels + parallel.threads * own_size;
  }

  // A task is a block of the output. One that is requantised is wide, so that its bytes are written in long runs.
  const bool raw = out.scales == nullptr;
  const int64_t block_rows = raw ? kRawRows : kBlockRows, block_columns = raw ? width : group_size() * width;
  const int64_t down = hwy::DivCeil(m_, block_rows), work = std::min(m_, block_rows) * block_columns * k_;
  const auto requantize = quantize_loops(out.type).requantize;
  const auto task = [&](int64_t begin, int64_t end, int32_t worker) {
    alignas(64) int32_t sums[kBlockRows * kBlockColumns];
    int16_t* own = own_panels + worker * own_size;
    for (int64_t i = begin; i < end; ++i) {
      const int64_t row = i % down * block_rows, column = i / down * block_columns;
      const int64_t count = std::min(block_rows, m_ - row), columns = std::min(block_columns, n_ - column);
      const IntegerOutput block = out.from(row * n_ + column, row);
      const int16_t* group = right.packed ? static_cast<const int16_t*>(right.packed) + 2 * pairs * column : own;
      for (int64_t j = 0; j < columns; j += width) {
        if (group == own && k_ > 0 && (i == begin || row == 0)) {
          loops_->pack_panel(UnsignedBytes(right.array), column + j, n_, k_, own + 2 * pairs * j);
        }
        // In `sums` there is room for whole vectors.
        const int64_t wanted = std::min(width, raw ? columns - j : hwy::DivCeil(columns - j, width / 2) * (width / 2));
        loops_->multiply(rows + 2 * row * pairs, group + 2 * pairs * j, pairs, count, wanted,
                         raw ? static_cast<int32_t*>(block.data) : sums + j, raw ? n_ : block_columns);
      }
      if (!raw) requantize(sums, block_columns, count, columns, block, n_);
    }
  };
  // Each run of tasks packs its panels again, so a thread should get them in one run.
  const int64_t tasks = hwy::DivCeil(n_, block_columns) * down;
  const int64_t run = right.packed != nullptr ? 1 : std::min(down, hwy::DivCeil(tasks, parallel.threads));
  parallel(tasks, std::max(run, 1 + kGrainProducts / (work + 1)), task);
}

}  // namespace ferrule::kernels
#endif
