/// Cutting and joining dense arrays of any dtype, for the ops whose sizes are only known as they run.
#pragma once

#include "support/op.hpp"

namespace ferrule::ops {

inline Ints dims_of(View view) { return {view.dims().begin(), view.dims().end()}; }

/// Builds an array from runs of the elements of others.
class Collector {
 public:
  /// `expected` elements fit without growing.
  Collector(Context context, DType dtype, int64_t expected = 0);

  void append(View from, int64_t first, int64_t count);
  /// Hands over the elements, which must fill `dims`.
  Array finish(const Ints& dims);

 private:
  /// Makes room for `bytes` in all, and returns their start.
  uint8_t* reserve(int64_t bytes);

  Context context_;
  DType dtype_;
  int64_t bits_;
  int64_t count_ = 0;
  Array buffer_;  // This is an `Array` so that the context's allocator and memory limit apply.
  uint8_t* data_ = nullptr;
  int64_t capacity_ = 0;
  Ints offsets_{0};  // Only strings use these offsets.
};

/// The indices `[first, first + count)` along `axis`, under the shape `dims`.
Array cut(const Context& context, View x, int64_t axis, int64_t first, int64_t count, const Ints& dims);

}  // namespace ferrule::ops
