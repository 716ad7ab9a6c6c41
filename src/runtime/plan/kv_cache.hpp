/// Tied inputs that grow from call to call, and how a plan comes to serve all of their lengths.
#pragma once

#include "core/array.hpp"
#include "graph/type.hpp"

namespace frl {

/// The first positions along one axis of a host array that has room for more. Those never change, so a run may append
/// in place, and still leave the cache as it was if it fails.
class Cache {
 public:
  /// Holds a copy of `contents`.
  Cache(std::shared_ptr<Memory> memory, const View& contents, int64_t axis, int64_t capacity);

  /// It may have strides.
  const Array& contents() const { return *contents_; }
  int64_t axis() const { return axis_; }
  int64_t length() const { return contents_->view().dims[axis_]; }

  /// The contents and what follows them, up to `length`. Null if there is no such room.
  Ref<Array> extended(int64_t axis, int64_t length) const;
  /// The same cache with other contents, which are copied unless they came from `extended`.
  Cache with(const View& contents) const;
  /// A cache in memory of its own.
  Cache clone() const { return {memory_, contents_->view(), axis_, capacity()}; }

 private:
  int64_t capacity() const { return room_->view().dims[axis_]; }
  bool has_room_for(const View& contents) const;
  Ref<Array> first(int64_t length) const;

  std::shared_ptr<Memory> memory_;
  int64_t axis_;
  Ref<Array> room_, contents_;
};

/// The inputs of a call with caches, in terms of their length.
struct Growth {
  /// In `types`, stands for a size that is `excess` above the length.
  static Dim above_length(int64_t excess) { return -1 - excess; }
  static bool grows(Dim dim) { return dim < 0; }
  static int64_t excess_of(Dim dim) { return -1 - dim; }

  int64_t length = 0;  // Of the shortest cache.
  std::vector<Type> types;
  /// By input. One that has been extended is null, since its room is taken.
  std::vector<const Cache*> caches;
};

/// The sizes that a plan for all lengths takes for numbers, although they are expressions in the length. A slice of a
/// table of positions has such a size: it is 1 until the length reaches the table's end.
struct SteadySizes {
  bool hold_at(int64_t length) const {
    return std::ranges::all_of(
        numbers, [&](const auto& size) { return table->evaluate(size.first, length_symbol, length) == size.second; });
  }

  std::shared_ptr<const DimTable> table;
  Dim length_symbol = FRL_DIM_UNKNOWN;
  std::map<Dim, int64_t> numbers;
};

}  // namespace frl
