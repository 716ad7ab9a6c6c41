#include "movement/transpose.hpp"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "movement/transpose.cpp"
#include <hwy/foreach_target.h>

#include "gemm/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::kernels::HWY_NAMESPACE {
namespace {

using detail::CopyTile;

constexpr int64_t kWordSize = sizeof(uint32_t);

template <class T>
const T* elements(const std::byte* bytes) {
  return reinterpret_cast<const T*>(bytes);
}
template <class T>
T* elements(std::byte* bytes) {
  return reinterpret_cast<T*>(bytes);
}

// In all these loops, a partial last step is replaced by a full one that overlaps the step before it.

void transpose_words(const std::byte* from, std::byte* to, const CopyTile& tile) {
  const hn::FixedTag<uint32_t, 4> d;
  const auto [rows, columns, size] = tile;
  if (rows.size < 4 || columns.size < 4) return detail::element_loop(size)(from, to, tile);
  const uintptr_t places =
      reinterpret_cast<uintptr_t>(from) | reinterpret_cast<uintptr_t>(to) | columns.from_step | rows.to_step;
  if (kLanes > 4 && columns.size >= kLanes && places % kWordSize == 0) {
    for (int64_t j = 0; j < columns.size; j += kLanes) {
      const int64_t column = std::min(j, columns.size - kLanes);
      transpose_lines(elements<float>(from + column * columns.from_step), columns.from_step / kWordSize, kLanes,
                      rows.size, elements<float>(to) + column, rows.to_step / kWordSize);
    }
    return;
  }
  for (int64_t i = 0; i < rows.size; i += 4) {
    const int64_t row = std::min(i, rows.size - 4);
    for (int64_t j = 0; j < columns.size; j += 4) {
      const int64_t column = std::min(j, columns.size - 4);
      const std::byte* source = from + row * kWordSize + column * columns.from_step;
      std::byte* target = to + row * rows.to_step + column * kWordSize;
      const auto v0 = hn::LoadU(d, elements<uint32_t>(source));
      const auto v1 = hn::LoadU(d, elements<uint32_t>(source + columns.from_step));
      const auto v2 = hn::LoadU(d, elements<uint32_t>(source + 2 * columns.from_step));
      const auto v3 = hn::LoadU(d, elements<uint32_t>(source + 3 * columns.from_step));
      const auto low02 = hn::InterleaveLower(d, v0, v2), high02 = hn::InterleaveUpper(d, v0, v2);
      const auto low13 = hn::InterleaveLower(d, v1, v3), high13 = hn::InterleaveUpper(d, v1, v3);
      hn::StoreU(hn::InterleaveLower(d, low02, low13), d, elements<uint32_t>(target));
      hn::StoreU(hn::InterleaveUpper(d, low02, low13), d, elements<uint32_t>(target + rows.to_step));
      hn::StoreU(hn::InterleaveLower(d, high02, high13), d, elements<uint32_t>(target + 2 * rows.to_step));
      hn::StoreU(hn::InterleaveUpper(d, high02, high13), d, elements<uint32_t>(target + 3 * rows.to_step));
    }
  }
}

/// Transposes bytes in 16x16 blocks, each of which takes four rounds of interleaving.
void transpose_bytes(const std::byte* from, std::byte* to, const CopyTile& tile) {
  constexpr int64_t kSide = 16;
  const hn::FixedTag<uint8_t, kSide> d;
  const auto [rows, columns, size] = tile;
  if (rows.size < kSide || columns.size < kSide) return detail::element_loop(size)(from, to, tile);
  for (int64_t i = 0; i < rows.size; i += kSide) {
    const int64_t row = std::min(i, rows.size - kSide);
    for (int64_t j = 0; j < columns.size; j += kSide) {
      const int64_t column = std::min(j, columns.size - kSide);
      hn::Vec<decltype(d)> rounds[5][kSide];
#pragma GCC unroll 16
      for (int k = 0; k < kSide; ++k)
        rounds[0][k] = hn::LoadU(d, elements<uint8_t>(from + row + (column + k) * columns.from_step));
#pragma GCC unroll 32
      for (int n = 0; n < 4 * kSide / 2; ++n) {
        const int round = n / (kSide / 2), k = n % (kSide / 2);
        rounds[round + 1][2 * k] = hn::InterleaveLower(d, rounds[round][k], rounds[round][k + kSide / 2]);
        rounds[round + 1][2 * k + 1] = hn::InterleaveUpper(d, rounds[round][k], rounds[round][k + kSide / 2]);
      }
#pragma GCC unroll 16
      for (int k = 0; k < kSide; ++k)
        hn::StoreU(rounds[4][k], d, elements<uint8_t>(to + (row + k) * rows.to_step + column));
    }
  }
}

/// Transposes a tile of two or three columns whose destination is contiguous.
template <class T>
void interleave(const std::byte* from, std::byte* to, const CopyTile& tile) {
  const hn::CappedTag<T, 16> d;  // The width is capped because many rows are shorter than a full vector of bytes.
  const int64_t lanes = hn::Lanes(d);
  const auto [rows, columns, size] = tile;
  if (rows.size < lanes) return detail::element_loop(size)(from, to, tile);
  for (int64_t i = 0; i < rows.size; i += lanes) {
    const int64_t row = std::min(i, rows.size - lanes);
    const auto column = [&](int64_t j) HWY_ATTR {
      return hn::LoadU(d, elements<T>(from + row * sizeof(T) + j * tile.columns.from_step));
    };
    T* target = elements<T>(to + row * rows.to_step);
    if (columns.size == 2) {
      hn::StoreInterleaved2(column(0), column(1), d, target);
    } else {
      hn::StoreInterleaved3(column(0), column(1), column(2), d, target);
    }
  }
}

/// Transposes a tile of two or three rows whose source is contiguous.
template <class T>
void deinterleave(const std::byte* from, std::byte* to, const CopyTile& tile) {
  const hn::CappedTag<T, 16> d;  // The width is capped because many rows are shorter than a full vector of bytes.
  const int64_t lanes = hn::Lanes(d);
  const auto [rows, columns, size] = tile;
  if (columns.size < lanes) return detail::element_loop(size)(from, to, tile);
  for (int64_t j = 0; j < columns.size; j += lanes) {
    const int64_t column = std::min(j, columns.size - lanes);
    const T* source = elements<T>(from + column * columns.from_step);
    std::byte* target = to + column * sizeof(T);
    hn::Vec<decltype(d)> v0, v1, v2;
    if (rows.size == 2) {
      hn::LoadInterleaved2(d, source, v0, v1);
    } else {
      hn::LoadInterleaved3(d, source, v0, v1, v2);
      hn::StoreU(v2, d, elements<T>(target + 2 * rows.to_step));
    }
    hn::StoreU(v0, d, elements<T>(target));
    hn::StoreU(v1, d, elements<T>(target + rows.to_step));
  }
}

}  // namespace

detail::CopyTileLoop find_transpose_loop(const CopyTile& plane) {
  const auto& [rows, columns, size] = plane;
  if (rows.size >= 4 && columns.size >= 4) return size == 1 ? transpose_bytes : transpose_words;
  if (columns.size < 4 && rows.to_step == columns.size * size)
    return size == 1 ? interleave<uint8_t> : interleave<uint32_t>;
  if (rows.size < 4 && columns.from_step == rows.size * size)
    return size == 1 ? deinterleave<uint8_t> : deinterleave<uint32_t>;
  return nullptr;
}

}  // namespace ferrule::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::kernels {

HWY_EXPORT(find_transpose_loop);

detail::CopyTileLoop detail::transpose_loop(const CopyTile& plane) {
  return HWY_DYNAMIC_DISPATCH(find_transpose_loop)(plane);
}

}  // namespace ferrule::kernels
#endif
