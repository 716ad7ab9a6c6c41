#include "shape/movement.hpp"

#include <numeric>

#include "support/room.hpp"

namespace ferrule::ops {
namespace {

constexpr int64_t kLowestNumber = -(int64_t{1} << 62);

/// Whether the window's elements lie one after another, in order.
bool is_one_run(const Layout& window) {
  int64_t expected = 1;
  for (size_t axis = window.dims.size(); axis-- > 0; expected *= window.dims[axis]) {
    if (window.dims[axis] != 1 && window.strides[axis] != expected) return false;
  }
  return true;
}

/// The elements that inference knows, or else those of `contents()`.
template <class Contents>
std::optional<Shape> read_dims(Value value, Contents contents) {
  if (std::optional<Shape> elements = value.elements()) {
    for (Dim& dim : *elements) {
      if (dim.known()) dim = std::max(dim.value(), kLowestNumber);
    }
    return elements;
  }
  const Array array = contents();
  if (!array) return std::nullopt;
  Ints numbers = array.to_vector<int64_t>();
  for (int64_t& number : numbers) number = std::max(number, kLowestNumber);
  return to_shape(numbers);
}

/// Runs a node again on the positions of its elements instead of their values. The elements of all its data inputs are
/// numbered consecutively from 1, so that 0, which ops pad with, stands for a zero or an empty string.
struct Traced {
  struct Source {
    int64_t input;
    Value first, end;
  };

  explicit Traced(const Rule& rule) : count(rule.integer(1)) {
    Values inputs = rule.inputs();
    for (int64_t i = 0; i < std::ssize(inputs); ++i) {
      Value& input = inputs[i];
      if (!input || input.dtype() != rule.node().output().dtype()) continue;
      const Value first = std::exchange(count, count + rule.op("Size", {input}));
      sources.push_back({i, first, count});
      input = reshape(rule.op("Range", {first, count, rule.integer(1)}), shape_of(input));
    }
    outputs = rule.add_node(NodeDesc::like(rule.node()), inputs).outputs();
  }

  Value count;
  std::vector<Source> sources;
  Values outputs;
};

/// Calls `visit(target, source, element)` for each nonzero position. `source` numbers the data input that the position
/// falls in, and `element` is the index within it.
template <class Visit>
void for_each_pick(const Call& call, Visit visit) {
  const std::span ends(call.scratch<int64_t>(), call.input_count());
  ends[0] = 1;
  for (int64_t i = 1; i < call.input_count(); ++i) ends[i] = ends[i - 1] + call.input(i).size();
  int64_t target = 0;
  for (const int64_t position : call.in<int64_t>()) {
    require(0 <= position && position < ends.back(), "position ", position, " is out of range for ", ends.back() - 1,
            " elements");
    const int64_t source = std::ranges::upper_bound(ends, position) - ends.begin() - 1;
    if (source >= 0) visit(target, source, position - ends[source]);
    ++target;
  }
}

void pick_strings(const Call& call) {
  std::vector<std::vector<std::string_view>> sources;
  for (int64_t i = 1; i < call.input_count(); ++i) sources.push_back(call.input(i).strings());
  double bytes = 0;
  for_each_pick(call, [&](int64_t, int64_t source, int64_t at) { bytes += sources[source][at].size(); });
  require_room<char>(call.context(), bytes);
  Strings picked(call.input().size());
  for_each_pick(call, [&](int64_t target, int64_t source, int64_t at) { picked[target] = sources[source][at]; });
  const auto dims = call.input().dims();
  call.set_output(0, Array::from_strings(call.context(), {dims.begin(), dims.end()}, picked));
}

void pick_packed(const Call& call) {
  const int64_t bits = bits_of(call.output().dtype());
  auto* picked = call.output().data<uint8_t>();
  std::fill_n(picked, call.output().byte_size(), 0);
  for_each_pick(call, [&](int64_t target, int64_t source, int64_t at) {
    const unsigned code = call.input(source + 1).data<uint8_t>()[at * bits / 8] >> (at * bits % 8);
    picked[target * bits / 8] |= (code & ((1U << bits) - 1)) << (target * bits % 8);
  });
}

}  // namespace

inline namespace movement {

Layout::Layout(Ints whole) : dims(std::move(whole)), strides(dims.size()) {
  int64_t stride = 1;
  for (size_t axis = dims.size(); axis-- > 0;) {
    strides[axis] = stride;
    require(!__builtin_mul_overflow(stride, dims[axis], &stride), "the size ", dims, " overflows");
  }
}

Layout Layout::narrowed(int64_t axis, int64_t start, int64_t size, int64_t step) const {
  Layout window = *this;
  window.dims[axis] = size;
  // A start or step that selects no element may be arbitrarily large, so it is ignored to avoid overflow.
  if (size > 0) window.offset += start * strides[axis];
  if (size > 1) window.strides[axis] *= step;
  return window;
}

Copy::Copy(int64_t element_size, const Layout& from, const Layout& to) {
  if (std::ranges::count(from.dims, 0) > 0) return;
  from_offset_ = from.offset * element_size;
  to_offset_ = to.offset * element_size;
  const int64_t count = product(from.dims);
  if (count <= kGrainBytes / element_size && is_one_run(from) && is_one_run(to)) {
    short_run_ = count * element_size;
  } else {
    strided_ = kernels::StridedCopy(element_size, from.dims, from.strides, to.strides);
  }
}

Shape elements_in(const Shape& elements, const Layout& window) {
  static_assert(std::is_trivially_copyable_v<Dim>);
  Shape result(product(window.dims));
  Copy(sizeof(Dim), window, Layout(window.dims))(elements.data(), result.data());
  return result;
}

bool can_have_elements(const Shape& shape) { return known(shape) && product(shape).value() <= FRL_MAX_RANK; }

std::optional<Shape> dims_input(const Infer& infer, int64_t input) {
  return read_dims(infer.node().input(input), [&] { return infer.require_array(input); });
}

std::optional<Shape> dims_input(const Prepare& prepare, int64_t input) {
  return read_dims(prepare.node().input(input), [&] { return prepare.constant(input); });
}

std::optional<Shape> per_axis_input(const Infer& infer, int64_t input) {
  const Type type = infer.type(input);
  if (!type.ranked) return std::nullopt;
  require(type.shape.size() <= 1, "input ", input, " must be a vector, not ", type.shape);
  const Dim length = product(type.shape);
  if (!length.known()) return std::nullopt;
  require(length.value() <= FRL_MAX_RANK, "input ", input, " has ", length, " entries, but the highest rank is ",
          +FRL_MAX_RANK);
  return length == 0 ? Shape() : dims_input(infer, input).value_or(Shape(length.value()));
}

std::optional<Shape> shape_input(const Infer& infer, int64_t input) {
  std::optional<Shape> shape = per_axis_input(infer, input);
  if (shape) require(std::ranges::all_of(*shape, may_be_valid_size), "the sizes ", *shape, " must not be negative");
  return shape;
}

Ints normalize_axes(Ints axes, int64_t rank) {
  std::vector<bool> seen(rank);
  for (int64_t& axis : axes) {
    axis = normalize_axis(axis, rank);
    require(!seen[axis], "axis ", axis, " is given twice");
    seen[axis] = true;
  }
  return axes;
}

Ints counting(int64_t count) {
  Ints axes(count);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

bool shapes_conflict(const Shape& a, const Shape& b) {
  return !std::ranges::equal(a, b, [](Dim x, Dim y) { return !conflict(x, y); });
}

Values by_position(Decomposition& decomposition) {
  if (!(kPacked | DType::string).contains(decomposition.node().output().dtype())) return {};
  Traced traced(decomposition);
  Values inputs(1);
  for (const Traced::Source& source : traced.sources) inputs.push_back(decomposition.input(source.input));
  for (Value& output : traced.outputs) {
    inputs[0] = output;
    output = decomposition.op("ferrule.internal::Pick", inputs);
  }
  return traced.outputs;
}

Values gradient_by_position(Gradient& g) {
  require(g.output().dtype() != DType::unknown, "the gradient needs the output's dtype, which is not known");
  const Traced traced(g);
  const Value grad = g.output_grad();
  const Value sums = g.op("ferrule::IndexAdd", {zeros(flatten(traced.count), grad), traced.outputs[0], grad});
  Values grads(g.input_count());
  for (const auto& [input, first, end] : traced.sources) {
    if (!g.wants(input)) continue;
    grads[input] = reshape(g.op("Slice", {sums, flatten(first), flatten(end)}), shape_of(g.input(input)));
  }
  return grads;
}

}  // namespace movement

FERRULE_PLUGIN_PART(plugin) {
  constexpr Accepts kPicked = same(kPacked | DType::string);
  plugin.op("ferrule.internal", "Pick")
      .doc("Picks elements by their position in all the sources, counted from 1; 0 gives a zero or an empty string.")
      .input("positions", DType::int64)
      .variadic_input("sources", kPicked)
      .output("output", kPicked)
      .pure()
      .infer([](Infer& infer) { infer.set_shape(0, infer.shape()); })
      .kernel([](Prepare& prepare) {
        prepare.scratch<int64_t>(prepare.input_count());
        return prepare.dtype(1) == DType::string ? pick_strings : pick_packed;
      })
      .example({Sample::ints({5, 0, 1, 3}), Sample::random({3}, DType::int4), Sample::random({2}, DType::int4)})
      .example([](Editor& graph, uint64_t) {
        const Value words = graph.constant(Array::from_strings(graph.context(), {2}, {"brass", "ring"}));
        graph.op("ferrule.internal::Pick", {graph.ints({2, 0, 1}), words});
      });
}

}  // namespace ferrule::ops
