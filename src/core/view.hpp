/// Questions about views, and copying between them.
#pragma once

#include <ferrule/array.h>

#include <algorithm>

#include "core/shape.hpp"

namespace frl {

using View = frl_view;

/// A contiguous view with no elements yet, which borrows `dims`.
View make_view(DType dtype, Kind kind, Dims dims, DLDevice location = {kDLCPU, 0});

inline Dims dims_of(const View& view) { return {view.dims, static_cast<size_t>(view.rank)}; }
inline bool is_plain(const View& view) { return is_plain(view.dtype, view.kind); }
inline bool on_host(const View& view) { return view.device_type == kDLCPU; }
inline int64_t byte_size(const View& view) { return byte_size(view.dtype, view.element_count); }

inline bool same_type(const View& a, const View& b) {
  if (a.dtype != b.dtype || a.kind != b.kind || a.rank != b.rank) return false;
  // Ranks are so small that a loop beats the call to memcmp that std::equal becomes.
  for (int64_t axis = 0; axis < a.rank; ++axis) {
    if (a.dims[axis] != b.dims[axis]) return false;
  }
  return true;
}

/// Writes the strides of a contiguous array, in elements.
inline void write_strides(Dims dims, int64_t* strides) {
  for (int64_t axis = std::ssize(dims) - 1, step = 1; axis >= 0; step *= dims[axis--]) strides[axis] = step;
}

/// Describes the view's type, such as "float32[2,3]".
std::string describe(const View& view);

/// Copies the elements between two plain views of one type in host memory, whatever their strides and alignment.
void copy_elements(const View& from, const View& to);

}  // namespace frl
