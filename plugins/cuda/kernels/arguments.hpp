/// The structs that kernels take. Both the host's compiler and NVRTC read this file, so it includes nothing.
/// Every field and every kernel argument is eight bytes wide, so that both compilers agree on the layout.
#pragma once

namespace ferrule::cuda {

using i64 = long long;
using u64 = unsigned long long;

constexpr int kMaxAxes = 12;

/// Returns `index % size` and divides `index` by `size`, which peels the innermost coordinate off a flat index.
inline i64 take(i64& index, i64 size) {
  const auto rest = static_cast<i64>(static_cast<u64>(index) / static_cast<u64>(size));
  const i64 coordinate = index - rest * size;
  index = rest;
  return coordinate;
}

/// Maps the row-major index of an element of one array to an offset into another. Axes are listed innermost first.
struct Walk {
  i64 offset(i64 index) const {
    i64 sum = 0;
    for (int axis = 0; axis < rank - 1; ++axis) sum += take(index, sizes[axis]) * strides[axis];
    return sum + index * strides[rank - 1];
  }

  i64 rank;  // At least 1.
  i64 sizes[kMaxAxes];
  i64 strides[kMaxAxes];
};

/// A kernel reports bad data by storing a code in host memory, which is checked when the stream is next synchronised.
struct Fault {
  void raise() const { *word = code; }

  volatile i64* word;
  i64 code;
};

/// One spatial axis of a convolution or a pool.
struct WindowAxis {
  i64 input, output, kernel, stride, dilation, before, after;
};

/// Three axes, outermost first. An op with fewer has leading ones of size 1.
struct Window {
  WindowAxis axes[3];
};

/// Where the elements of an array [batch, channel, three spatial axes] are.
struct ImageStrides {
  i64 batch, channel, spatial[3];
};

/// Where the elements of an array [batch, head, row, column] are.
struct HeadStrides {
  i64 batch, head, row, column;
};

/// Finds the element of `data` that each element of a gather's output, or of a scatter's updates, stands for.
struct Addressing {
  Walk data;     // The offset in `data` along the axes that are not indexed.
  Walk indices;  // The offset of the element's first index in `indices`.
  Walk picked;   // The size and stride of each indexed axis.
};

/// The axes of a Pad, innermost first. Negative pads have already been applied as crops.
struct Padding {
  i64 rank;
  struct {
    i64 output, kept, before, stride;
  } axes[kMaxAxes];
};

/// One input position that a resized position draws on.
struct Tap {
  i64 offset;
  double weight;
};

/// The axes that a Resize changes. Position `p` of one has `width` taps, from number `first + p * width`.
struct Resizing {
  i64 count;
  struct {
    i64 inner, output, first, width;
  } axes[kMaxAxes];
};

/// Where the scale or the bias of a normalisation is, for a row and for a position in it.
struct RowParameter {
  Walk rows, columns;
};

}  // namespace ferrule::cuda
