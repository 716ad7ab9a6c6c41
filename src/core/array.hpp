/// The array: a view that owns what it points at.
#pragma once

#include <vector>

#include "core/memory.hpp"
#include "core/view.hpp"

namespace frl {

class Array : public RefCounted<Array, Tag::array> {
 public:
  /// A plain array whose elements are yet to be written.
  static Ref<Array> allocate(const std::shared_ptr<Memory>& memory, DType dtype, Dims dims);

  /// A plain array over elements that `owner` keeps alive. `code` keeps the owner's destructor loaded.
  static Ref<Array> wrap(const View& view, UserData owner, std::shared_ptr<const void> code = nullptr);

  /// An array of `parts`, which are trusted to fit: see `check_parts`.
  static Ref<Array> compose(DType dtype, Kind kind, Dims dims, std::span<frl_array* const> parts);

  /// A contiguous copy of a plain view in host memory, or a new array with the parts of any other.
  static Ref<Array> copy_of(const std::shared_ptr<Memory>& memory, const View& view);

  /// The same contents, read-only and ready for kernels. The elements are shared if they can be.
  Ref<Array> as_constant(const std::shared_ptr<Memory>& memory);

  ~Array();

  const View& view() const { return view_; }
  int64_t byte_size() const { return byte_size_; }
  bool read_only() const { return (view_.flags & FRL_VIEW_READ_ONLY) != 0; }
  /// Whether kernels can use the view as it is: contiguous, and aligned to its elements.
  bool ready() const { return ready_; }
  /// Whether only this array can reach the elements.
  bool owns_elements() const { return view_.data == buffer_.data(); }

  template <class T>
  std::span<const T> elements() const {
    return {static_cast<const T*>(view_.data), static_cast<size_t>(view_.element_count)};
  }

 private:
  Array(DType dtype, Kind kind, Dims dims, DLDevice location);

  std::vector<int64_t> dims_;
  View view_;
  int64_t byte_size_;
  bool ready_ = true;
  std::vector<int64_t> strides_;
  std::vector<frl_array*> parts_;  // Retained.
  Buffer buffer_;
  std::shared_ptr<const void> code_;  // Declared before `owner_`, so that it is destroyed after it.
  UserData owner_;
};

/// Checks that `parts` make an array of this type, down to their indices.
void check_parts(DType dtype, Kind kind, Dims dims, std::span<frl_array* const> parts);

}  // namespace frl
