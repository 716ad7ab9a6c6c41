// A function of one byte, as a table.
#include "kernels/quantized.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "quantized/lookup.cpp"
#include <hwy/foreach_target.h>

#include "quantized/bytes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::kernels::HWY_NAMESPACE {
namespace {

template <class Find>
HWY_INLINE void map_bytes(const uint8_t* x, uint8_t* out, int64_t count, Find find) {
  for_each_vector<kByteLanes>(count, [=](int64_t i, auto access) FERRULE_INLINE_LAMBDA {
    access.store(find(access.load(kBytes, x + i)), kBytes, out + i);
  });
}

}  // namespace

void look_up_bytes(const ByteTable& table, const uint8_t* x, uint8_t* out, int64_t count) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  if (__builtin_cpu_supports("avx512vbmi") != 0) {  // VBMI can look up bytes in a table of two whole vectors.
    const auto pick = [](Bytes indices, Bytes low, Bytes high) FERRULE_INLINE_LAMBDA {
      asm("vpermi2b %2, %1, %0" : "+v"(indices.raw) : "v"(low.raw), "v"(high.raw));
      return indices;
    };
    const Bytes quarters[] = {hn::LoadU(kBytes, &table[0]), hn::LoadU(kBytes, &table[64]),
                              hn::LoadU(kBytes, &table[128]), hn::LoadU(kBytes, &table[192])};
    return map_bytes(x, out, count, [=](Bytes indices) FERRULE_INLINE_LAMBDA {
      const auto is_high = hn::RebindMask(kBytes, hn::IsNegative(hn::BitCast(kSignedBytes, indices)));
      return hn::IfThenElse(is_high, pick(indices, quarters[2], quarters[3]), pick(indices, quarters[0], quarters[1]));
    });
  }
#endif
  if constexpr (kByteLanes < 32) {
    for (int64_t i = 0; i < count; ++i) out[i] = table[x[i]];
  } else {
    // A shuffle looks up 16 entries, and gives zero for an index of 128 or more. The saturating add pushes every index
    // outside the current 16 entries into that range.
    map_bytes(x, out, count, [entries = table.data()](Bytes indices) FERRULE_INLINE_LAMBDA {
      Bytes found = hn::Zero(kBytes);
      FERRULE_UNROLL for (int first = 0; first < 256; first += 16) {
        const Bytes own = hn::SaturatedAdd(indices, hn::Set(kBytes, 128 - 16));
        found = hn::Or(found, hn::TableLookupBytesOr0(hn::LoadDup128(kBytes, entries + first), own));
        indices = hn::Sub(indices, hn::Set(kBytes, 16));
      }
      return found;
    });
  }
}

}  // namespace ferrule::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::kernels {

HWY_EXPORT(look_up_bytes);

void look_up(const ByteTable& table, const uint8_t* x, uint8_t* out, int64_t count) {
  HWY_DYNAMIC_DISPATCH(look_up_bytes)(table, x, out, count);
}

}  // namespace ferrule::kernels
#endif
