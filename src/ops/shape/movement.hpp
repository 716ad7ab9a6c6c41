/// What the ops that move elements share: strided windows, integer arguments, and pieces of gradient rules.
#pragma once

#include <cstring>

#include "kernels/strided.hpp"
#include "support/op.hpp"

namespace ferrule::ops::inline movement {

/// The types that a data movement op accepts. Its kernels handle `kBytewise`, and `by_position` handles the rest.
constexpr Accepts kMoved = same(kAnyDType);
constexpr Accepts kIndex = same(kIndices, 2);
inline const KernelOptions kBytewise{.dtypes = kWholeBytes};

/// The least work that is worth another thread.
constexpr int64_t kGrainBytes = 64 << 10;

/// A strided window on a row-major array. Strides and the offset count elements.
struct Layout {
  /// The whole array.
  explicit Layout(Ints whole);

  /// Returns the window with only `size` elements along `axis`, beginning at `start` and `step` apart.
  Layout narrowed(int64_t axis, int64_t start, int64_t size, int64_t step = 1) const;

  Ints dims;
  Ints strides;
  int64_t offset = 0;
};

/// A prepared copy between two windows of equal dims.
class Copy {
 public:
  Copy(int64_t element_size, const Layout& from, const Layout& to);

  void operator()(const void* from, void* to, const kernels::Parallel& pool = {}) const {
    const std::byte* source = static_cast<const std::byte*>(from) + from_offset_;
    std::byte* target = static_cast<std::byte*>(to) + to_offset_;
    if (short_run_ > 0) {
      std::memcpy(target, source, short_run_);
    } else {
      strided_(source, target, pool);
    }
  }

 private:
  int64_t from_offset_ = 0;
  int64_t to_offset_ = 0;
  int64_t short_run_ = 0;  // The byte count if a single memcpy does the whole copy, and otherwise 0.
  kernels::StridedCopy strided_;
};

/// The runner of an op whose output is `window` of its first input.
inline auto copy_window(const Prepare& prepare, const Layout& window) {
  return [copy = Copy(bytes_of(prepare.dtype()), window, Layout(window.dims))](Call& call) {
    copy(call.input().data(), call.output().data(), parallel(call));
  };
}

/// For an op that updates part of its first input: copies that input to the output, unless they share memory.
inline auto copy_unless_in_place(const Prepare& prepare) {
  return [copy = copy_window(prepare, Layout({prepare.size()}))](Call& call) {
    if (call.input().data() != call.output().data()) copy(call);
  };
}

/// The symbolic elements of `window` of an array that has `elements`.
Shape elements_in(const Shape& elements, const Layout& window);

/// Whether an array of this shape is small enough for inference to know its elements.
bool can_have_elements(const Shape& shape);

/// Sets the shape of an op's output, and passes on the elements of the window of input 0 that `locate()` gives.
template <class Locate>
void infer_window(const Infer& infer, const Shape& shape, Locate locate) {
  infer.set_shape(0, shape);
  const auto elements = infer.elements(0);
  if (elements && can_have_elements(shape)) infer.set_elements(0, elements_in(*elements, locate()));
}

/// Returns the contents of an integer input that determines shapes, or nothing while they are unknown. Numbers below
/// -2^62 are clamped to it, because `Dim` would mistake some of them for symbols.
std::optional<Shape> dims_input(const Infer& infer, int64_t input);
std::optional<Shape> dims_input(const Prepare& prepare, int64_t input);

/// Like `dims_input`, but returns nothing unless every element is a number.
template <class Phase>
std::optional<Ints> ints_input(const Phase& phase, int64_t input) {
  const auto dims = dims_input(phase, input);
  return dims && known(*dims) ? std::optional(to_ints(*dims)) : std::nullopt;
}

/// Like `dims_input`, for a vector with one entry per axis. If only its length is known, the entries are unknown dims.
std::optional<Shape> per_axis_input(const Infer& infer, int64_t input);

/// Like `per_axis_input`, but fails on a negative size.
std::optional<Shape> shape_input(const Infer& infer, int64_t input);

/// Unwraps contents that inference has required, and that must therefore be known in `prepare`.
template <class T>
T planned(std::optional<T> contents) {
  if (!contents) fail("an input that determines the output's shape is not known when planning");
  return *std::move(contents);
}

/// Checks the axes, counts negative ones from the end, and refuses one that comes twice.
Ints normalize_axes(Ints axes, int64_t rank);

/// The attribute "axis", of the node's first input.
inline int64_t axis_of(Node node) { return normalize_axis(node.attr<int64_t>("axis"), node.input().rank()); }

/// Returns 0, 1, ..., `count - 1`.
Ints counting(int64_t count);

/// Whether `dim` is sure to be at least `bound`.
inline bool at_least(Dim dim, int64_t bound) { return max(dim, bound) == dim; }
inline bool may_be_valid_size(Dim dim) { return !dim.known() || dim.value() >= 0; }

/// Whether two shapes are sure to differ.
bool shapes_conflict(const Shape& a, const Shape& b);

// The helpers below add nodes to the graph.
inline Value shape_of(Value x) { return apply("Shape", {x}); }
/// The size of one axis, as a vector of one element.
inline Value extent_of(Value x, int64_t axis) { return apply("Gather", {shape_of(x), Editor(x).ints({axis})}); }
inline Value reshape(Value x, Value shape) { return apply("Reshape", {x, shape}, {{"allowzero", 1}}); }
inline Value flatten(Value x) { return apply("Reshape", {x, Editor(x).ints({-1})}); }
inline Value join(const Values& parts, int64_t axis = 0) { return apply("Concat", parts, {{"axis", axis}}); }
inline Value zeros(Value shape, Value like) { return apply("Expand", {Editor(like).scalar(0, like), shape}); }
inline Value zeros_like(Value x) { return zeros(shape_of(x), x); }
/// Adds a Range of 0, 1, ..., `count - 1`. `count` is an int64 with one element.
inline Value iota(Value count) { return apply("Range", {Editor(count).integer(0), count, Editor(count).integer(1)}); }

inline Values no_gradient(Gradient&) { return {}; }

/// The gradient of an op that only changes the shape.
inline Value reshape_back(Gradient& g) { return reshape(g.output_grad(), shape_of(g.input())); }

/// A decomposition that lets any movement op handle strings and packed dtypes. It runs the op on the elements'
/// positions, and then gathers the elements by the result. It declines other dtypes.
Values by_position(Decomposition& decomposition);

/// The gradient of any movement op. It traces positions as `by_position` does, and sends each element of the output's
/// gradient back to its source.
Values gradient_by_position(Gradient& gradient);

}  // namespace ferrule::ops::inline movement
