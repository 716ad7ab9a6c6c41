/// KV caches, which are tied inputs that grow from call to call, and what one plan needs to serve all of their lengths.
#pragma once

#include "core/array.hpp"
#include "graph/type.hpp"

namespace frl {

/// A host array with spare capacity along one axis. The positions that are already filled never change, so a run can
/// append in place and still leave the cache intact if it fails.
class Cache {
 public:
  /// Holds a copy of `contents`.
  Cache(std::shared_ptr<Memory> memory, const View& contents, int64_t axis, int64_t capacity);

  /// The filled positions, as a view of the storage that may have strides.
  const Array& contents() const { return *contents_; }
  int64_t axis() const { return axis_; }
  int64_t length() const { return contents_->view().dims[axis_]; }

  /// A view of the first `length` positions, for a kernel to append to. Null for another axis, or beyond the capacity.
  Ref<Array> extended(int64_t axis, int64_t length) const;
  /// Returns a cache that holds `contents`. They are copied unless they came from `extended`.
  Cache with(const View& contents) const;
  /// Returns a copy that shares no memory with this cache.
  Cache clone() const { return {memory_, contents_->view(), axis_, capacity()}; }

 private:
  int64_t capacity() const { return storage_->view().dims[axis_]; }
  bool has_room_for(const View& contents) const;
  Ref<Array> prefix(int64_t length) const;

  std::shared_ptr<Memory> memory_;
  int64_t axis_;
  Ref<Array> storage_, contents_;
};

/// The input types of a call with KV caches, with each growing dim written as the cache length plus a constant.
struct Growth {
  /// Encodes the dim `length + excess` for `types`, as a negative number.
  static Dim above_length(int64_t excess) { return -1 - excess; }
  static bool grows(Dim dim) { return dim < 0; }
  static int64_t excess_of(Dim dim) { return -1 - dim; }

  int64_t length = 0;  // Of the shortest cache.
  std::vector<Type> types;
  /// The cache behind each input, or null.
  /// An entry is cleared once a kernel extends it, so that only one appends to it.
  std::vector<const Cache*> caches;
};

/// Dims that depend on the cache length, but that a plan treats as constants for as long as their values hold. For
/// example, a slice of a position table has size 1 until the length reaches the end of the table.
struct SteadySizes {
  bool hold_at(int64_t length) const {
    return std::ranges::all_of(
        numbers, [&](const auto& size) { return table->evaluate(size.first, length_symbol, length) == size.second; });
  }

  std::shared_ptr<const DimTable> table;
  Dim length_symbol = FRL_DIM_UNKNOWN;
  std::map<Dim, int64_t> numbers;  // The value that the plan assumes for each expression.
};

}  // namespace frl
