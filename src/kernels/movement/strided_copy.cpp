#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <stdexcept>

#include "kernels/strided.hpp"
#include "movement/transpose.hpp"

namespace ferrule::kernels {
namespace {

using detail::CopyTile;
using detail::CopyTileLoop;
using Axis = CopyTile::Axis;

constexpr int64_t kGrainBytes = 64 << 10;  // A smaller copy does not repay handing it to another thread.
// This is small enough for a tile's source and destination to share the L1 cache.
constexpr int64_t kTileBytes = 8 << 10;
constexpr int64_t kTransposeSide = 64;
constexpr int64_t kLargestInlineElement = 63;

/// Calls `copy(from, to)` for each element. Very short rows are walked down the columns instead.
template <class Copy>
void for_each_element(const std::byte* from, std::byte* to, const CopyTile& tile, Copy copy) {
  const bool down = tile.columns.size < 8 && tile.rows.size > tile.columns.size;
  const Axis outer = down ? tile.columns : tile.rows;
  const Axis inner = down ? tile.rows : tile.columns;
  for (int64_t i = 0; i < outer.size; ++i) {
    const std::byte* source = from + i * outer.from_step;
    std::byte* target = to + i * outer.to_step;
#pragma GCC unroll 4
    for (int64_t j = 0; j < inner.size; ++j) copy(source + j * inner.from_step, target + j * inner.to_step);
  }
}

/// Copies elements of `kWidth` to `2 * kWidth - 1` bytes, each with one fixed-size move or two overlapping ones.
template <size_t kWidth>
void copy_small_elements(const std::byte* from, std::byte* to, const CopyTile& tile) {
  const size_t rest = tile.element_size - kWidth;
  if (rest == 0) {
    return for_each_element(from, to, tile, [](const std::byte* a, std::byte* b) { std::memcpy(b, a, kWidth); });
  }
  for_each_element(from, to, tile, [rest](const std::byte* a, std::byte* b) {
    std::memcpy(b, a, kWidth);
    std::memcpy(b + rest, a + rest, kWidth);
  });
}

void copy_large_elements(const std::byte* from, std::byte* to, const CopyTile& tile) {
  for_each_element(from, to, tile,
                   [size = tile.element_size](const std::byte* a, std::byte* b) { std::memcpy(b, a, size); });
}

void copy_rows(const std::byte* from, std::byte* to, const CopyTile& tile) {
  copy_large_elements(from, to, {{1, 0, 0}, tile.rows, tile.columns.size * tile.element_size});
}

void fill_rows(const std::byte* from, std::byte* to, const CopyTile& tile) {
  for (int64_t row = 0; row < tile.rows.size; ++row) {
    fill(to + row * tile.rows.to_step, tile.columns.size, from + row * tile.rows.from_step, tile.element_size);
  }
}

/// Fills memory with copies of `word`, which must consist of whole copies of the element.
void fill_words(std::byte* to, size_t bytes, uint64_t word) {
  const uint64_t words[] = {word, word, word, word};
  constexpr size_t kStep = sizeof words;
  for (; bytes >= kStep; bytes -= kStep, to += kStep) std::memcpy(to, words, kStep);
  if (bytes > 0) std::memcpy(to, words, bytes);
}

template <class T>
uint64_t repeated(const void* value) {
  T element;
  std::memcpy(&element, value, sizeof element);
  return element * (~uint64_t{0} / static_cast<T>(~T{0}));
}

/// Sorts the axes by descending destination stride, and merges neighbours that are contiguous on both sides.
std::vector<Axis> merged(std::vector<Axis> axes) {
  std::ranges::sort(axes, std::greater{}, [](const Axis& axis) { return std::abs(axis.to_step); });
  std::vector<Axis> result;
  for (Axis axis : axes) {
    if (!result.empty() && result.back().from_step == axis.size * axis.from_step &&
        result.back().to_step == axis.size * axis.to_step) {
      axis.size *= result.back().size;
      result.pop_back();
    }
    result.push_back(axis);
  }
  return result;
}

bool is_contiguous(const Axis& axis, int64_t element_size) {
  return axis.from_step == element_size && axis.to_step == element_size;
}

/// Removes from `axes` the two that the innermost loops should walk.
CopyTile take_plane(std::vector<Axis>& axes, int64_t element_size) {
  const auto take_last = [&] {
    if (axes.empty()) return Axis{1, element_size, element_size};
    const Axis last = axes.back();
    axes.pop_back();
    return last;
  };
  // A short contiguous run moves faster as one wide element than through a call to memcpy.
  if (axes.size() > 1 && is_contiguous(axes.back(), element_size) &&
      axes.back().size * element_size <= kLargestInlineElement) {
    element_size *= take_last().size;
  }
  const Axis columns = take_last();
  // Pair the destination's innermost axis with the source's, so that a tile uses whole cache lines on both sides.
  if (std::abs(columns.from_step) > element_size) {
    const auto dense = std::ranges::find(axes, element_size, &Axis::from_step);
    if (dense != axes.end()) std::rotate(dense, dense + 1, axes.end());
  }
  return {take_last(), columns, element_size};
}

bool is_transpose(const CopyTile& plane) {
  return plane.rows.size > 1 && plane.rows.from_step == plane.element_size &&
         std::abs(plane.columns.from_step) > plane.element_size;
}

CopyTileLoop choose_loop(const CopyTile& plane) {
  if (is_contiguous(plane.columns, plane.element_size)) return copy_rows;
  if (plane.columns.to_step == plane.element_size) {
    constexpr int64_t kLeastFillLength = 16;  // A shorter row does not pay for starting a fill.
    if (plane.columns.from_step == 0 && plane.columns.size >= kLeastFillLength) return fill_rows;
    if ((plane.element_size == 1 || plane.element_size == 4) && is_transpose(plane)) {
      if (const CopyTileLoop loop = detail::transpose_loop(plane)) return loop;
    }
  }
  return detail::element_loop(plane.element_size);
}

int64_t pieces(int64_t size, int64_t piece) { return (size + piece - 1) / piece; }

/// The operands of the loop nest over tiles.
enum TileOperand { kFrom, kTo, kRow, kColumn, kTileOperands };

}  // namespace

CopyTileLoop detail::element_loop(int64_t element_size) {
  static constexpr CopyTileLoop kByWidth[] = {copy_small_elements<1>, copy_small_elements<2>,  copy_small_elements<4>,
                                              copy_small_elements<8>, copy_small_elements<16>, copy_small_elements<32>};
  if (element_size > kLargestInlineElement) return copy_large_elements;
  return kByWidth[std::bit_width(static_cast<uint64_t>(element_size)) - 1];
}

StridedCopy::StridedCopy(size_t element_size, std::span<const int64_t> shape, std::span<const int64_t> from_strides,
                         std::span<const int64_t> to_strides) {
  if (element_size == 0) throw std::invalid_argument("a copy's elements need at least one byte");
  if (from_strides.size() != shape.size() || to_strides.size() != shape.size()) {
    throw std::invalid_argument("a copy needs one source and one destination stride per axis");
  }
  if (LoopNest(shape, {}).size() == 0) return;

  const auto bytes = static_cast<int64_t>(element_size);
  std::vector<Axis> axes;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == 1) continue;
    if (to_strides[i] == 0) {
      from_offset_ += (shape[i] - 1) * from_strides[i] * bytes;
    } else {
      axes.push_back({shape[i], from_strides[i] * bytes, to_strides[i] * bytes});
    }
  }
  axes = merged(std::move(axes));
  plane_ = take_plane(axes, bytes);
  loop_ = choose_loop(plane_);

  const auto& [rows, columns, size] = plane_;
  const int64_t capacity = pieces(loop_ == copy_rows ? kGrainBytes : kTileBytes, size);
  if (is_transpose(plane_)) {
    // Sides are multiples of 16, so that tiles begin on a vector's boundary.
    tile_columns_ = std::min(columns.size, std::max(kTransposeSide, capacity / rows.size / 16 * 16));
    tile_rows_ = std::min(rows.size, std::max<int64_t>(16, capacity / tile_columns_ / 16 * 16));
  } else {
    tile_columns_ = std::min(columns.size, capacity);
    tile_rows_ = std::min(rows.size, capacity / tile_columns_);
  }
  grain_ = pieces(kGrainBytes, tile_rows_ * tile_columns_ * size);

  std::vector<int64_t> counts;
  std::array<std::vector<int64_t>, kTileOperands> steps;
  const auto add_axis = [&](int64_t count, const std::array<int64_t, kTileOperands>& step) {
    counts.push_back(count);
    for (size_t i = 0; i < step.size(); ++i) steps[i].push_back(step[i]);
  };
  for (const Axis& axis : axes) add_axis(axis.size, {axis.from_step, axis.to_step, 0, 0});
  add_axis(pieces(rows.size, tile_rows_), {tile_rows_ * rows.from_step, tile_rows_ * rows.to_step, tile_rows_, 0});
  add_axis(pieces(columns.size, tile_columns_),
           {tile_columns_ * columns.from_step, tile_columns_ * columns.to_step, 0, tile_columns_});
  tiles_ = LoopNest(counts, steps);
}

void StridedCopy::operator()(const void* from, void* to, const Parallel& parallel) const {
  const std::byte* source = static_cast<const std::byte*>(from) + from_offset_;
  auto* target = static_cast<std::byte*>(to);
  if (tiles_.size() == 1) return loop_(source, target, plane_);
  tiles_.for_each_run(parallel, grain_, [&](const LoopNest::Run& run) {
    CopyTile tile = plane_;
    for (int64_t i = 0; i < run.count; ++i) {
      const auto at = [&](TileOperand operand) { return run.offsets[operand] + i * tiles_.inner_stride(operand); };
      tile.rows.size = std::min(tile_rows_, plane_.rows.size - at(kRow));
      tile.columns.size = std::min(tile_columns_, plane_.columns.size - at(kColumn));
      loop_(source + at(kFrom), target + at(kTo), tile);
    }
  });
}

void fill(void* to, int64_t count, const void* value, size_t element_size, const Parallel& parallel) {
  const auto size = static_cast<int64_t>(element_size);
  const int64_t grain = kGrainBytes >> std::min<int>(std::bit_width(element_size / 2), 16);
  parallel(count, grain, [=](int64_t begin, int64_t end, int32_t) {
    std::byte* first = static_cast<std::byte*>(to) + begin * size;
    const size_t bytes = (end - begin) * size;
    switch (size) {
      case 1: return fill_words(first, bytes, repeated<uint8_t>(value));
      case 2: return fill_words(first, bytes, repeated<uint16_t>(value));
      case 4: return fill_words(first, bytes, repeated<uint32_t>(value));
      case 8: return fill_words(first, bytes, repeated<uint64_t>(value));
      default:
        std::memcpy(first, value, size);
        for (size_t done = size; done < bytes; done *= 2)
          std::memcpy(first + done, first, std::min(done, bytes - done));
    }
  });
}

}  // namespace ferrule::kernels
