// Ops that make an array from a description of it.
#include <cmath>

#include "shape/movement.hpp"

namespace ferrule::ops {
namespace {

using kernels::BFloat16;
using kernels::Float16;

Array fill_value(Node node) {
  auto value = node.attr<Array>("value");
  require(value.kind() == Kind::dense && value.size() == 1 && value.dtype() != DType::string,
          "value must be one number, not ", value.type());
  return value;
}

void infer_constant_of_shape(Infer& infer) {
  const Array value = infer.has_attr("value") ? fill_value(infer.node()) : Array();
  const DType dtype = value ? value.dtype() : DType::float32;
  const std::optional<Shape> shape = shape_input(infer, 0);
  infer.set_type(0, shape ? Type(dtype, *shape) : Type(dtype));
  if (!shape || !(kIndices | DType::boolean).contains(dtype) || !can_have_elements(*shape)) return;
  const Dim element = value.to_vector<int64_t>()[0];
  if (element.known()) infer.set_elements(0, Shape(product(*shape).value(), element));
}

auto prepare_constant_of_shape(Prepare& prepare) {
  const DType dtype = prepare.output_dtype();
  const int64_t bits = bits_of(dtype), size = bytes_of(dtype);
  std::array<uint8_t, 8> pattern{};
  if (prepare.has_attr("value")) std::memcpy(pattern.data(), fill_value(prepare.node()).data(), size);
  if (bits < 8) {
    const unsigned mask = (1U << bits) - 1;
    pattern[0] = (pattern[0] & mask) * (0xff / mask);
  }
  const int64_t count = product(prepare.output_dims());
  return
      [pattern, size, count = bytes_of(dtype, count) / size, spare_bits = (8 - count % 8 * bits % 8) % 8](Call& call) {
        auto* bytes = call.output().data<uint8_t>();
        kernels::fill(bytes, count, pattern.data(), size, parallel(call));
        if (spare_bits != 0) bytes[count - 1] &= 0xff >> spare_bits;
      };
}

constexpr DTypes kRangeDTypes = kFloats | kIndices | DType::int16;

/// The length of a range of numbers. Integers are exact, however far apart.
int64_t range_length(const Array& start, const Array& limit, const Array& delta) {
  return dispatch<int64_t, float, int32_t, double, int16_t, Float16, BFloat16>(start.dtype(), [&]<class T> {
    using Wide = std::conditional_t<std::integral<T>, int64_t, double>;
    const Wide from = *start.data<T>(), to = *limit.data<T>(), step = *delta.data<T>();
    require(step != 0, "delta is 0");
    if (step > 0 ? from >= to : from <= to) return int64_t{0};
    const auto checked = [&](auto length) {
      require(length < int64_t{1} << 62, "the range from ", from, " to ", to, " by ", step, " has no length that fits");
      return static_cast<int64_t>(length);
    };
    if constexpr (std::integral<T>) {
      const uint64_t distance = static_cast<uint64_t>(std::max(from, to)) - std::min(from, to);
      return checked((distance - 1) / (step > 0 ? step : -static_cast<uint64_t>(step)) + 1);
    } else {
      return checked(std::ceil((to - from) / step));
    }
  });
}

/// Infers an integer Range whose bounds inference knows, perhaps as symbols. Returns false if it cannot.
bool infer_symbolic_range(const Infer& infer) {
  Shape bounds;
  for (int64_t input = 0; input < 3; ++input) {
    const std::optional<Shape> elements = infer.elements(input);
    if (!elements) return false;
    bounds.push_back(elements->front());
  }
  const auto is_vast = [](Dim dim) { return dim.known() && (dim.value() > INT32_MAX || dim.value() < INT32_MIN); };
  const Dim start = bounds[0], limit = bounds[1], delta = bounds[2];
  if (!delta.known() || delta == 0 || std::ranges::any_of(bounds, is_vast)) return false;

  const Dim length = max(ceil_div(delta.value() > 0 ? limit - start : start - limit, std::abs(delta.value())), 0);
  infer.set_shape(0, {length});
  if (can_have_elements({length})) {
    Shape elements(length.value());
    for (int64_t i = 0; Dim& element : elements) element = start + delta * i++;
    infer.set_elements(0, elements);
  }
  return true;
}

void infer_range(Infer& infer) {
  for (int64_t input = 0; input < 3; ++input) {
    const Shape shape = infer.shape(input);
    require(!conflict(product(shape), 1), "start, limit and delta must each be one number, not ", shape);
  }
  if (infer_symbolic_range(infer)) return;
  const Array start = infer.require_array(0), limit = infer.require_array(1), delta = infer.require_array(2);
  infer.set_shape(0, {start && limit && delta ? range_length(start, limit, delta) : Dim()});
}

template <class T>
void fill_range(const Call& call) {
  using Wide = std::conditional_t<std::integral<T>, uint64_t, double>;
  const auto start = static_cast<Wide>(call.in<T>(0)[0]), delta = static_cast<Wide>(call.in<T>(2)[0]);
  for (int64_t i = 0; T& element : call.out<T>()) element = static_cast<T>(start + static_cast<Wide>(i++) * delta);
}

Values range_gradient(Gradient& g) {
  const Value grad = g.output_grad();
  const auto total = [&](Value terms, int64_t input) {
    return reshape(g.op("ReduceSum", {terms}), shape_of(g.input(input)));
  };
  return {g.wants(0) ? total(grad, 0) : Value(), Value(),
          g.wants(2) ? total(grad * g.op("CastLike", {iota(g.op("Size", {grad})), grad}), 2) : Value()};
}

Value eye_like(Decomposition& d) {
  const Value x = d.input();
  require(x.rank() == 2, "the input must be a matrix, not ", x.shape());
  const DType dtype = d.attr_or("dtype", x.dtype());
  require(kNumbersAndBool.contains(dtype), "cannot make a matrix of ", dtype);
  const Value k = d.integer(d.attr<int64_t>("k"));
  const Value ones = d.op("Expand", {d.scalar(1, dtype), shape_of(x)});
  return d.op("Trilu", {d.op("Trilu", {ones, k}), k}, {{"upper", 0}});
}

Value one_hot(Decomposition& d) {
  require(!conflict(product(d.input(1).shape()), 1), "depth must be one number, not ", d.input(1).shape());
  require(!shapes_conflict(d.input(2).shape(), {2}), "values must be a pair, not ", d.input(2).shape());
  const int64_t rank = d.input().rank() + 1;
  const int64_t axis = normalize_axis(d.attr<int64_t>("axis"), rank);
  const Value depth = reshape(cast(d.input(1), DType::int64), d.ints({}));
  const Value indices = d.op("Unsqueeze", {cast(d.input(), DType::int64), d.ints({axis})});

  Ints other_axes = counting(rank);
  std::erase(other_axes, axis);
  const Value classes = d.op("Unsqueeze", {iota(depth), d.ints(other_axes)});
  const Value hot = equal(d.op("Where", {indices < 0, indices + depth, indices}), classes);
  return d.op("Gather", {reshape(d.input(2), d.ints({2})), cast(hot, DType::int32)});
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.op("ConstantOfShape")
      .doc("Fills an array of the given shape with one value.")
      .input("input", DType::int64)
      .output("output", kWholeBytes | kPacked)
      .optional_attr<Array>("value", "One element, which also gives the dtype. By default a float32 zero.")
      .pure()
      .infer(infer_constant_of_shape)
      .kernel(prepare_constant_of_shape)
      .gradient(no_gradient)
      .example({Sample::ints({2, 3})})
      .example([](Editor& graph, uint64_t) {
        graph.op("ConstantOfShape", {graph.ints({4})}, {{"value", Array::from(graph.context(), {1}, Ints{7})}});
      });

  plugin.op("Range")
      .doc("Counts from `start` up to `limit` in steps of `delta`.")
      .input("start", same(kRangeDTypes))
      .input("limit", same(kRangeDTypes))
      .input("delta", same(kRangeDTypes))
      .output("output", same(kRangeDTypes))
      .attr("stash_type", 1, "The least precision to compute in. Float64 is used, whatever it says.")
      .pure()
      .infer(infer_range)
      .kernel<int64_t, float, int32_t, double, int16_t, Float16, BFloat16>(
          []<class T>(Call& call) { fill_range<T>(call); })
      .gradient(range_gradient)
      .example({Sample::scalar(1), Sample::scalar(3.25), Sample::scalar(0.5)})
      .example({Sample::scalar(10, DType::int64), Sample::scalar(3, DType::int64), Sample::scalar(-3, DType::int64)});

  plugin.op("EyeLike")
      .doc("Makes a matrix of the input's shape, with ones on its `k`-th diagonal and zeros elsewhere.")
      .input("input")
      .output("output")
      .optional_attr<int64_t>("dtype", "By default the input's.")
      .attr("k", 0)
      .pure()
      .decompose(eye_like)
      .example({Sample::random({3, 4})}, {{"k", 1}})
      .example({Sample::random({3, 2})}, {{"dtype", DType::int32}});

  plugin.op("OneHot")
      .doc("Adds an axis of `depth` classes, which holds `values[1]` at each index and `values[0]` elsewhere.")
      .input("indices", kNumbers)
      .input("depth", kNumbers)
      .input("values", kMoved)
      .output("output", kMoved)
      .attr("axis", -1)
      .pure()
      .decompose(one_hot)
      .example({Sample::ints({0, -1, 7}), Sample::scalar(4, DType::int64), Sample::of({2}, {0.5, 3})})
      .example({Sample::random({2, 3}, DType::int32), Sample::scalar(3, DType::int64), Sample::of({2}, {0, 1})},
               {{"axis", 1}});
}

}  // namespace ferrule::ops
