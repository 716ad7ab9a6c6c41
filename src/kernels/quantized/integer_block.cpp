#include "quantized/integer_block.hpp"

#include <cstring>

#include "quantized/amx.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "quantized/integer_block.cpp"
#include <hwy/foreach_target.h>

#include "quantized/bytes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::kernels::HWY_NAMESPACE {
namespace {

/// One register tile. Each word also prefetches at `ahead`, which then advances by `ahead_step`.
template <class Unit, int kRows, int kVectors>
HWY_NOINLINE void multiply_tile(const IntegerBlock& block, int64_t row, int64_t strip, uintptr_t ahead,
                                int64_t ahead_step) {
  Ints sums[kRows * kVectors];
  FERRULE_UNROLL for (int n = 0; n < kRows * kVectors; ++n) {
    sums[n] = hn::LoadU(kInts, block.initial + (strip + n % kVectors) * kLanes);
  }
  const int64_t row_stride = block.row_stride, strip_size = block.runs * block.run_words * kLanes;
  const int32_t* weights = block.weights + strip * strip_size;
  for (int64_t run = 0; run < block.runs; ++run) {
    // Two bases and one stride address all six rows.
    const uint8_t* upper = block.input + row * row_stride + block.run_offsets[run];
    const uint8_t* lower = kRows > 3 ? upper + 3 * row_stride : upper;
    for (const uint8_t* const end = upper + 4 * block.run_words; upper != end; upper += 4, lower += 4) {
      prefetch_to_second_level(ahead += ahead_step);
      Ints filters[kVectors];
      FERRULE_UNROLL for (int j = 0; j < kVectors; ++j) filters[j] = hn::Load(kInts, weights + j * strip_size);
      weights += kLanes;
      FERRULE_UNROLL for (int i = 0; i < kRows; ++i) {
        int32_t word = 0;
        std::memcpy(&word, (i < 3 ? upper : lower) + i % 3 * row_stride, sizeof word);
        const Ints inputs = hn::Set(kInts, word);
        FERRULE_UNROLL for (int j = 0; j < kVectors; ++j) {
          sums[i * kVectors + j] = Unit::add_products(sums[i * kVectors + j], inputs, filters[j]);
        }
      }
    }
  }
  int32_t* to = block.sums + (row * kBlockVectors + strip) * kLanes;
  FERRULE_UNROLL for (int n = 0; n < kRows * kVectors; ++n) {
    hn::Store(sums[n], kInts, to + (n / kVectors * kBlockVectors + n % kVectors) * kLanes);
  }
}

template <class Unit, int kVectors>
HWY_INLINE void multiply_strips(const IntegerBlock& block, int64_t strip, uintptr_t& ahead, int64_t ahead_step) {
  for (int64_t row = 0; row < block.rows; ahead += ahead_step * block.runs * block.run_words) {
    // Seven or eight rows are split into two medium tiles, which is faster than a full tile and a very small one.
    const int64_t left = block.rows - row, rows = left == 6 || left > 8 ? 6 : std::min<int64_t>(left, 4);
    static constexpr std::array kByRows{multiply_tile<Unit, 1, kVectors>, multiply_tile<Unit, 2, kVectors>,
                                        multiply_tile<Unit, 3, kVectors>, multiply_tile<Unit, 4, kVectors>};
    (rows == 6 ? multiply_tile<Unit, 6, kVectors> : kByRows[rows - 1])(block, row, strip, ahead, ahead_step);
    row += rows;
  }
}

template <class Unit>
void multiply_block(const IntegerBlock& block) {
  constexpr int64_t kCacheLine = 64;
  const int64_t steps = ceil_div(block.rows, 6) * ceil_div(block.strips, kPanelVectors) * block.runs * block.run_words;
  const int64_t ahead_step = block.ahead_bytes > 0 ? std::min(kCacheLine, ceil_div(block.ahead_bytes, steps)) : 0;
  auto ahead = reinterpret_cast<uintptr_t>(block.ahead_bytes > 0 ? block.ahead : block.weights);
  for (int64_t strip = 0; strip < block.strips; strip += kPanelVectors) {
    switch (std::min<int64_t>(block.strips - strip, kPanelVectors)) {
      case 1: multiply_strips<Unit, 1>(block, strip, ahead, ahead_step); break;
      case 2: multiply_strips<Unit, 2>(block, strip, ahead, ahead_step); break;
      case 3: multiply_strips<Unit, std::min(3, kPanelVectors)>(block, strip, ahead, ahead_step); break;
      default: multiply_strips<Unit, kPanelVectors>(block, strip, ahead, ahead_step);
    }
  }
}

#if HWY_ARCH_X86_64 && HWY_TARGET <= HWY_AVX3
void multiply_block_on_tiles(const IntegerBlock& block) {
  constexpr int64_t kFewestRows = 3;  // With fewer rows, AMX is slower than the vector loop.
  block.rows < kFewestRows ? multiply_block<Quads>(block) : multiply_amx_block(block);
}
#endif

}  // namespace

MultiplyBlock block_loop(IntegerUnit unit) {
#if HWY_ARCH_X86_64 && HWY_TARGET <= HWY_AVX3
  if (unit == IntegerUnit::kTiles) return multiply_block_on_tiles;
#endif
  return unit == IntegerUnit::kPairs ? multiply_block<Pairs> : multiply_block<Quads>;
}

std::vector<IntegerUnit> integer_units() {
  using enum IntegerUnit;
#if HWY_ARCH_X86_64 && HWY_TARGET <= HWY_AVX3
  if (has_quads() && may_use_amx()) return {kTiles, kQuads, kPairs};
#endif
  if (has_quads()) return {kQuads, kPairs};
  if (HWY_TARGET != HWY_SSE2) return {kPairs};
  return {kPairs, kQuads};  // Highway emulates the dot product here.
}

}  // namespace ferrule::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::kernels {

HWY_EXPORT(block_loop);
HWY_EXPORT(integer_units);

MultiplyBlock find_block_loop(IntegerUnit unit) { return HWY_DYNAMIC_DISPATCH(block_loop)(unit); }

std::vector<IntegerUnit> supported_integer_units() { return HWY_DYNAMIC_DISPATCH(integer_units)(); }

}  // namespace ferrule::kernels
#endif
