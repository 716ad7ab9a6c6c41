#include "operators/op.hpp"

#include <numeric>

namespace ferrule::mxnet {

Value Op::maybe_sparse_in(size_t index) const {
  require(index < count(), "it has ", count(), " inputs, and needs at least ", index + 1);
  return inputs_[index];
}

Value Op::in(size_t index) const {
  const Value input = maybe_sparse_in(index);
  return input.type().kind == Kind::dense ? input : apply("ferrule::ToDense", {input});
}

Values Op::all_in() const {
  Values result{in()};
  while (result.size() < count()) result.push_back(in(result.size()));
  return result;
}

Value Op::emit(std::string op, const Values& inputs, Attrs attrs) const {
  return emit(std::move(op), inputs, std::move(attrs), 1)[0];
}

Values Op::emit(std::string op, const Values& inputs, Attrs attrs, int64_t output_count) const {
  require(0 < output_count && output_count <= kMaxOutputs, "it cannot have ", output_count, " outputs");
  return add_node({std::move(op), std::move(attrs), output_count, {}, node_.name}, inputs).outputs();
}

Value Op::no_scalar(Value x) const { return has_numpy_shapes() || rank_of(x) > 0 ? x : reshape(x, {1}); }

Values Op::defer(size_t used_outputs) const {
  return emit("mxnet::Deferred", inputs_, {{"op", node_.op}, {"attrs", pairs()}, {"numpy", numpy_}},
              std::max<int64_t>(used_outputs, integer("num_outputs", 1)));
}

int64_t rank_of(Value x) { return x.type().ranked ? x.rank() : throw Undecided(); }
DType element_type(Value x) { return x.dtype() != DType::unknown ? x.dtype() : throw Undecided(); }

int64_t size_of(Value x, int64_t axis) {
  axis = normalize_axis(axis, rank_of(x));
  const Dim dim = x.shape()[axis];
  return dim.known() ? dim.value() : throw Undecided();
}

Value extent(Value x, int64_t axis) {
  if (x.type().ranked) axis = normalize_axis(axis, x.rank());
  return extents(x, axis, axis == -1 ? kEnd : axis + 1);
}

Value extents(Value x, int64_t begin, int64_t end) {
  Attrs attrs{{"start", begin}};
  if (end != kEnd) attrs.emplace_back("end", end);
  return apply("Shape", {x}, attrs);
}

Value join_sizes(const Editor& editor, const std::vector<Sizes>& sizes) {
  Values parts;
  Ints pending;
  for (const Sizes& part : sizes) {
    const auto elements = part.value ? part.value.elements() : to_shape(part.numbers);
    if (elements && known(*elements)) {
      for (const Dim size : *elements) pending.push_back(size.value());
      continue;
    }
    if (!pending.empty()) parts.push_back(editor.ints(std::exchange(pending, {})));
    parts.push_back(part.value);
  }
  if (!pending.empty() || parts.empty()) parts.push_back(editor.ints(pending));
  return concatenate(parts, 0);
}

Value reshape(Value x, const std::vector<Sizes>& sizes) { return apply("Reshape", {x, join_sizes(Editor(x), sizes)}); }

Value transpose(Value x, const Ints& order) {
  return order == axes_from(0, std::ssize(order)) ? x : apply("Transpose", {x}, {{"perm", order}});
}

Value move_axis(Value x, int64_t from, int64_t to) {
  if (from == to) return x;
  Ints order = axes_from(0, rank_of(x));
  from = normalize_axis(from, rank_of(x));
  order.erase(order.begin() + from);
  order.insert(order.begin() + normalize_axis(to, rank_of(x)), from);
  return transpose(x, order);
}

Value swap_axes(Value x, int64_t a, int64_t b) {
  Ints order = axes_from(0, rank_of(x));
  std::swap(order[normalize_axis(a, rank_of(x))], order[normalize_axis(b, rank_of(x))]);
  return transpose(x, order);
}

Value unsqueeze(Value x, const Ints& axes) { return axes.empty() ? x : apply("Unsqueeze", {x, Editor(x).ints(axes)}); }
Value squeeze(Value x, const Ints& axes) { return axes.empty() ? x : apply("Squeeze", {x, Editor(x).ints(axes)}); }

Value slice(Value x, int64_t axis, Sizes begin, Sizes end) {
  const Editor editor(x);
  return apply("Slice",
               {x, join_sizes(editor, {std::move(begin)}), join_sizes(editor, {std::move(end)}), editor.ints({axis})});
}

Value pick(Value x, int64_t axis, int64_t index) {
  return apply("Gather", {x, Editor(x).integer(index)}, {{"axis", axis}});
}

Value concatenate(const Values& parts, int64_t axis) {
  return parts.size() == 1 ? parts[0] : apply("Concat", parts, {{"axis", axis}});
}

Value along(Value vector, Value x, int64_t axis) {
  if (axis >= 0) axis = normalize_axis(axis, rank_of(x)) - rank_of(x);
  require(axis >= -FRL_MAX_RANK, "axis ", axis, " is out of range");
  return unsqueeze(vector, axes_from(1, -axis));
}

Ints axes_from(int64_t begin, int64_t end) {
  Ints axes(std::max<int64_t>(end - begin, 0));
  std::iota(axes.begin(), axes.end(), begin);
  return axes;
}

Value positions(Value x, int64_t axis) {
  const Editor editor(x);
  return apply("Range", {editor.integer(0), squeeze(extent(x, axis), {0}), editor.integer(1)});
}

Value cast_like(Value x, Value like) {
  return like.dtype() != DType::unknown ? cast(x, like.dtype()) : apply("CastLike", {x, like});
}

Value as_float(Value x) { return kFloats.contains(element_type(x)) ? x : cast(x, DType::float32); }
Value is_nonzero(Value x) { return cast(x, DType::boolean); }
Value fill(Value scalar, Value shape) { return apply("Expand", {scalar, shape}); }
Value fill_like(Value x, double number) { return fill(Editor(x).scalar(number, x), extents(x)); }

Value floats(const Editor& editor, const Floats& numbers, DType dtype) {
  return editor.constant(Array::from_numbers(editor.context(), dtype, {std::ssize(numbers)}, numbers));
}

Value reduce(const char* op, Value x, const Ints& axes, bool keep_dims) {
  return axes.empty() ? x : apply(op, {x, Editor(x).ints(axes)}, {{"keepdims", keep_dims}});
}

}  // namespace ferrule::mxnet
