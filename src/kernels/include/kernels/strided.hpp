#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <vector>

#include "kernels/parallel.hpp"

// Plans for walking over arrays. A constructor allocates, and throws std::invalid_argument for a bad request. Running
// a plan allocates nothing and is thread-safe.
namespace ferrule::kernels {

/// The strides, in elements, of a row-major array.
std::vector<int64_t> contiguous_strides(std::span<const int64_t> shape);

/// Visits an index space in row-major order as runs along the innermost axis, tracking an offset for each operand.
/// Adjacent axes are merged wherever every operand allows it, so the runs are as long as they can be.
class LoopNest {
 public:
  static constexpr size_t kMaxRank = 64;
  static constexpr size_t kMaxOperands = 16;

  /// The positions `[start, start + count)` of the index space. Operand `i` begins at `offsets[i]`.
  struct Run {
    int64_t start;
    int64_t count;
    const int64_t* offsets;
  };

  LoopNest() = default;

  /// `strides[i]` holds operand i's stride along each axis of `shape`.
  LoopNest(std::span<const int64_t> shape, std::span<const std::vector<int64_t>> strides);

  int64_t size() const { return size_; }

  /// The length of a whole run.
  int64_t inner_size() const { return inner_.size; }

  /// The operand's step within a run. It is the same for all runs, so a loop can be picked for it ahead of time.
  int64_t inner_stride(size_t operand) const { return inner_.strides[operand]; }

  /// Calls `body(run)` for runs that cover the positions `[begin, end)`, in order.
  template <class Body>
  void for_each_run(int64_t begin, int64_t end, Body body) const {
    if (begin >= end) return;
    if (outer_.empty() && begin == 0) return body(Run{0, end, kOrigin.data()});
    walk(begin, end, [](void* self, const Run& run) { (*static_cast<Body*>(self))(run); }, &body);
  }

  /// Calls `body(run)` for runs that cover everything. `grain` counts positions; threads may share one long run.
  template <class Body>
  void for_each_run(const Parallel& parallel, int64_t grain, Body body) const {
    parallel(size_, grain, [&](int64_t begin, int64_t end, int32_t) { for_each_run(begin, end, body); });
  }

 private:
  using Offsets = std::array<int64_t, kMaxOperands>;
  static constexpr Offsets kOrigin{};

  struct Axis {
    int64_t size;
    Offsets strides;
  };

  void walk(int64_t begin, int64_t end, void (*visit)(void* body, const Run& run), void* body) const;

  std::vector<Axis> outer_;  // Innermost first.
  Axis inner_{};
  size_t operands_ = 0;
  int64_t size_ = 0;
};

/// The loop nest of contiguous operands that are broadcast to `shape` by NumPy's rule. Each inner stride is 0 or 1,
/// and a run's `start` is its offset in a contiguous output.
class Broadcast : public LoopNest {
 public:
  using Shape = std::span<const int64_t>;

  Broadcast() = default;
  Broadcast(Shape shape, std::span<const Shape> operands);
  Broadcast(Shape shape, std::initializer_list<Shape> operands) : Broadcast(shape, std::span(operands)) {}
};

namespace detail {

/// A 2-D piece of a strided copy. Steps are in bytes.
struct CopyTile {
  struct Axis {
    int64_t size;
    int64_t from_step;
    int64_t to_step;
  };
  Axis rows;
  Axis columns;
  int64_t element_size;
};

using CopyTileLoop = void (*)(const std::byte* from, std::byte* to, const CopyTile& tile);

}  // namespace detail

/// Copies `from[index . from_strides]` to `to[index . to_strides]` for every index of `shape`. Strides count elements
/// and may be zero or negative; where a destination stride is zero, the last index wins. Other destinations must
/// differ from each other and from the source. No alignment is needed.
class StridedCopy {
 public:
  StridedCopy() = default;
  StridedCopy(size_t element_size, std::span<const int64_t> shape, std::span<const int64_t> from_strides,
              std::span<const int64_t> to_strides);

  /// Both pointers address the element whose index is all zeros.
  void operator()(const void* from, void* to, const Parallel& parallel = {}) const;

 private:
  LoopNest tiles_;
  detail::CopyTile plane_{};  // The two innermost axes, which are cut into tiles.
  detail::CopyTileLoop loop_ = nullptr;
  int64_t tile_rows_ = 0;
  int64_t tile_columns_ = 0;
  int64_t grain_ = 1;
  int64_t from_offset_ = 0;
};

/// Writes `count` copies of the `element_size` bytes at `value`, which must lie outside the destination.
void fill(void* to, int64_t count, const void* value, size_t element_size, const Parallel& parallel = {});

}  // namespace ferrule::kernels
