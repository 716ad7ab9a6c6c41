// Reading and writing by arrays of indices. Each way of addressing has a gather and a scatter, which are one another's
// gradients.
#include "index/addressing.hpp"
#include "support/layouts.hpp"

namespace ferrule::ops {
namespace {

const KernelOptions kUpdatesInPlace{.dtypes = kWholeBytes, .in_place = FRL_BIT(0)};

/// One way of addressing. `compact_shape` checks the inputs and returns the shape of a gather's output or a scatter's
/// updates. `addressing` builds the loop.
struct Scheme {
  Shape (*compact_shape)(const Infer&);
  Addressing (*addressing)(Node);
};

Ints input_dims(Node node, int64_t input) { return to_ints(node.input(input).shape()); }

Shape slices_shape(const Infer& infer) {
  Shape shape = infer.shape();
  const Shape indices = infer.shape(1);
  shape.insert(shape.erase(shape.begin() + axis_of(infer.node())), indices.begin(), indices.end());
  return shape;
}

Shape elements_shape(const Infer& infer) {
  const Shape data = infer.shape();
  Shape indices = infer.shape(1);
  require(data.size() == indices.size(), "ranks differ: data ", data, " and indices ", indices);
  const int64_t axis = axis_of(infer.node());
  for (int64_t i = 0; i < std::ssize(data); ++i) {
    require(i == axis || may_be_valid_size(data[i] - indices[i]), "the indices ", indices, " reach beyond the data ",
            data, " on axis ", i);
  }
  return indices;
}

int64_t batch_dims(Node node) { return node.attr_or<int64_t>("batch_dims", 0); }

Shape coordinates_shape(const Infer& infer) {
  const Shape data = infer.shape();
  Shape shape = infer.shape(1);
  const int64_t batch = batch_dims(infer.node());
  require(!shape.empty(), "the indices need a last axis that holds coordinates");
  require(0 <= batch && batch < std::ssize(shape) && batch <= std::ssize(data) &&
              !shapes_conflict({data.begin(), data.begin() + batch}, {shape.begin(), shape.begin() + batch}),
          "the data ", data, " and the indices ", shape, " do not share ", batch, " batch axes");
  const int64_t depth = shape.back().value();
  require(depth <= std::ssize(data) - batch, "the indices ", shape, " have too many coordinates for the data ", data);
  shape.pop_back();
  shape.insert(shape.end(), data.begin() + batch + depth, data.end());
  return shape;
}

constexpr Scheme kSlices{slices_shape,
                         [](Node n) { return Addressing::slices(input_dims(n, 0), input_dims(n, 1), axis_of(n)); }};
constexpr Scheme kElements{elements_shape,
                           [](Node n) { return Addressing::elements(input_dims(n, 0), input_dims(n, 1), axis_of(n)); }};
constexpr Scheme kCoordinates{coordinates_shape, [](Node n) {
                                return Addressing::coordinates(input_dims(n, 0), input_dims(n, 1), batch_dims(n));
                              }};

/// Whether the rank of the compact side is known, which for coordinates depends on how many there are.
bool is_ranked(const Infer& infer, const Scheme& scheme) {
  return &scheme != &kCoordinates || infer.rank(1) == 0 || infer.shape(1).back().known();
}

void infer_gather(const Infer& infer, const Scheme& scheme) {
  if (!is_ranked(infer, scheme)) return;
  const Shape shape = scheme.compact_shape(infer);
  infer.set_shape(0, shape);

  const std::optional<Shape> data = infer.elements(0), indices = infer.elements(1);
  if (!data || !indices || !known(*indices) || !can_have_elements(shape) || product(shape) == 0) return;
  const Addressing addressing = scheme.addressing(infer.node());
  Ints offsets(addressing.block_count());
  addressing.locate(to_ints(*indices).data(), 0, std::ssize(offsets), offsets.data());
  Shape elements;
  for (const int64_t offset : offsets)
    std::copy_n(data->begin() + offset, addressing.block_size(), std::back_inserter(elements));
  infer.set_elements(0, elements);
}

OpBuilder& gather_op(OpBuilder& op, const Scheme& scheme) {
  return op.input("data", kMoved)
      .input("indices", kIndices)
      .output("output", kMoved)
      .pure()
      .infer([&scheme](Infer& infer) { infer_gather(infer, scheme); })
      .kernel([&scheme](Prepare& prepare) { prepare_gather(prepare, scheme.addressing(prepare.node())); }, kBytewise)
      .decompose(by_position);
}

Reduction reduction_of(Node node) {
  constexpr std::string_view kNames[] = {"none", "add", "mul", "max", "min"};
  // IndexAdd has no such attribute.
  const auto name = node.attr_or<std::string>("reduction", "add");
  const auto* found = std::ranges::find(kNames, name);
  require(found != std::end(kNames), "reduction must be none, add, mul, max or min, not \"", name, "\"");
  return static_cast<Reduction>(found - kNames);
}

void infer_scatter(const Infer& infer, const Scheme& scheme) {
  require(reduction_of(infer.node()) == Reduction::none || kNumbersAndBool.contains(infer.dtype()), "cannot reduce ",
          infer.dtype(), " elements");
  if (is_ranked(infer, scheme)) {
    const Shape expected = scheme.compact_shape(infer);
    require(!shapes_conflict(infer.shape(2), expected), "the updates are ", infer.shape(2), ", but the indices name ",
            expected);
  }
  infer.set_shape(0, infer.shape());
}

/// The gradients of a scatter's data and updates. `reader` is the gather that has the same addressing.
Values scatter_gradient(const Gradient& g, const char* reader) {
  const Value data = g.input(0), indices = g.input(1), updates = g.input(2), grad = g.output_grad();
  const Attrs place = g.has_attr("axis") ? Attrs{g.attr("axis")} : Attrs{};
  const auto gather = [&](Value from) { return g.op(reader, {from, indices}, place); };
  const auto scatter = [&](Value into, Value values, const char* reduction) {
    Attrs attrs = place;
    attrs.emplace_back("reduction", reduction);
    return g.op(g.node().op(), {into, indices, values}, attrs);
  };
  const auto wanted = [&](auto of_data, auto of_updates) {
    return Values{g.wants(0) ? of_data() : Value(), Value(), g.wants(2) ? of_updates() : Value()};
  };
  const auto number = [&](Value mask) { return g.op("CastLike", {mask, data}); };

  switch (reduction_of(g.node())) {
    case Reduction::none:
      return wanted([&] { return scatter(grad, zeros_like(updates), "none"); }, [&] { return gather(grad); });
    case Reduction::add: return wanted([&] { return grad; }, [&] { return gather(grad); });
    case Reduction::mul:
      return wanted([&] { return scatter(grad, updates, "mul"); },
                    [&] {
                      // The product of the other factors, with zeros counted apart so that none is divided by.
                      const Value zero = number(equal(updates, 0)), factors = updates + zero;
                      const Value other_zeros = gather(scatter(zeros_like(data), zero, "add")) - zero;
                      return gather(grad * scatter(data, factors, "mul")) / factors * equal(other_zeros, 0);
                    });
    default: {
      // Elements that tie for the maximum or minimum share its gradient evenly.
      const Value data_won = number(equal(data, g.output())), update_won = number(equal(updates, gather(g.output())));
      const Value share = grad / scatter(data_won, update_won, "add");
      return wanted([&] { return share * data_won; }, [&] { return gather(share) * update_won; });
    }
  }
}

OpBuilder& scatter_op(OpBuilder& op, const Scheme& scheme, const char* reader) {
  return op.input("data", kMoved)
      .input("indices", kIndices)
      .input("updates", kMoved)
      .output("output", kMoved)
      .pure()
      .infer([&scheme](Infer& infer) { infer_scatter(infer, scheme); })
      .kernel([&scheme](Prepare& p) { prepare_scatter(p, scheme.addressing(p.node()), reduction_of(p.node())); },
              kUpdatesInPlace)
      .decompose(by_position)
      .gradient([reader](Gradient& g) { return scatter_gradient(g, reader); });
}

/// Each term is divided before it is added, so no sum overflows. The remainders of integers are summed apart.
Value scatter_mean(const Decomposition& d, const char* writer, const char* reader) {
  const DType dtype = d.input().dtype();
  require(kNumbers.contains(dtype), "cannot take the mean of ", dtype, " elements");
  const bool is_float = kFloats.contains(dtype), is_wide = bits_of(dtype) == 64;
  const DType wide = is_wide ? dtype : is_float ? DType::float32 : DType::int64;
  const Value data = cast(d.input(0), wide), indices = d.input(1), updates = cast(d.input(2), wide);
  const auto sum = [&](Value into, Value terms) {
    return d.op(writer, {into, indices, terms}, d.attrs().given_with({{"reduction", "add"}}));
  };
  const auto ones_like = [&](Value x) { return d.op("Expand", {d.scalar(1, wide), d.op("Shape", {x})}); };
  const Value counts = sum(ones_like(data), ones_like(updates));
  const Value update_counts = d.op(reader, {counts, indices}, d.has_attr("axis") ? Attrs{d.attr("axis")} : Attrs{});
  if (is_float) return cast(sum(data / counts, updates / update_counts), dtype);

  // Div rounds towards zero, and so leaves remainders of either sign.
  const auto remainder = [](Value x, Value count) { return x - x / count * count; };
  const Value rest = sum(remainder(data, counts), remainder(updates, update_counts));
  return cast(sum(data / counts, updates / update_counts) + (rest - d.op("Mod", {rest, counts})) / counts, dtype);
}

OpBuilder& later_scatter_op(Plugin& plugin, const char* name, const char* reader) {
  return later_form(plugin, name)
      .input("data", kMoved)
      .input("indices", kIndices)
      .input("updates", kMoved)
      .output("output", kMoved)
      .attr("reduction", "none", "Also mean, in which the element of the data counts once. Integers are rounded down.")
      .decompose([name, reader](Decomposition& d) {
        const bool is_mean = d.attr<std::string>("reduction") == "mean";
        return is_mean ? scatter_mean(d, name, reader) : d.op(name, d.inputs(), d.attrs().given());
      });
}

bool is_circular(Node node) {
  const auto mode = node.attr<std::string>("mode");
  require(mode == "linear" || mode == "circular", "mode must be linear or circular, not \"", mode, "\"");
  return mode == "circular";
}

void infer_tensor_scatter(Infer& infer) {
  is_circular(infer.node());
  const int64_t axis = axis_of(infer.node());
  require(axis != 0, "the sequence axis cannot be the batch axis, 0");
  const Shape cache = infer.shape(), update = infer.shape(1);
  Shape expected = cache;
  expected[axis] = Dim();
  require(!shapes_conflict(update, expected) && may_be_valid_size(cache[axis] - update[axis]), "the update ", update,
          " does not fit along axis ", axis, " of the cache ", cache);
  if (infer.has_input(2)) {
    require(!shapes_conflict(infer.shape(2), {cache[0]}), "write_indices is ", infer.shape(2), " for a batch of ",
            cache[0]);
  }
  infer.set_shape(0, cache);
}

auto prepare_tensor_scatter(Prepare& prepare) {
  const int64_t axis = axis_of(prepare.node());
  const Layout cache(prepare.dims());
  return [start = copy_unless_in_place(prepare), circular = is_circular(prepare.node()), batch = cache.dims[0],
          heads = product(std::span(cache.dims).subspan(1, axis - 1)), capacity = cache.dims[axis],
          length = prepare.dims(1)[axis], step = bytes_of(prepare.dtype(), cache.strides[axis])](Call& call) {
    start(call);
    if (length == 0) return;
    const std::byte* from = call.input(1).data<std::byte>();
    auto* to = call.output().data<std::byte>();
    for (int64_t row = 0; row < batch; ++row) {
      int64_t at = call.input(2) ? call.in<int64_t>(2)[row] : 0;
      require(at >= 0 && (circular || at <= capacity - length), "cannot write ", length, " steps at ", at,
              " in a cache of ", capacity);
      at %= capacity;
      const int64_t before_wrap = std::min(length, capacity - at);
      for (int64_t head = 0; head < heads; ++head, from += length * step, to += capacity * step) {
        std::memcpy(to + at * step, from, before_wrap * step);
        if (before_wrap < length) std::memcpy(to, from + before_wrap * step, (length - before_wrap) * step);
      }
    }
  };
}

Sample index_array(Ints dims, Floats values) { return Sample::of(std::move(dims), std::move(values), DType::int64); }

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  constexpr const char* kReductionDoc = "How an update meets what is there: none, add, mul, max or min.";

  gather_op(plugin.op("Gather"), kSlices)
      .doc("Takes the slices at `indices` along an axis, which the indices' shape then replaces.")
      .layout(
          [](const LayoutQuery& query) {
            return query.node().input(1).type().shape.size() == 1 ? LayoutOffer{1, 1} : LayoutOffer();
          },
          with_moved_axis)
      .precision(Precision::as_inputs)
      .attr("axis", 0)
      .quantized(on_bytes)
      .gradient([](Gradient& g) {
        return g.op("ferrule::IndexAdd", {zeros_like(g.input()), g.input(1), g.output_grad()}, {g.attr("axis")});
      })
      .example({Sample::random({4, 3}), index_array({2, 2}, {0, -1, 2, 0})})
      .example({Sample::random({2, 4, 3}), Sample::scalar(2, DType::int32)}, {{"axis", 1}});

  scatter_op(plugin.op("ferrule", "IndexAdd"), kSlices, "Gather")
      .doc("Adds `updates` to the slices that Gather would take, as often as each is named.")
      .attr("axis", 0)
      .example({Sample::random({2, 4}), Sample::ints({3, 0, -1}), Sample::random({2, 3})}, {{"axis", 1}});

  gather_op(plugin.op("GatherElements"), kElements)
      .doc("Takes one element for each index: the one at the index's own position, moved to that index along `axis`.")
      .attr("axis", 0)
      .gradient([](Gradient& g) {
        return g.op("ScatterElements", {zeros_like(g.input()), g.input(1), g.output_grad()},
                    {g.attr("axis"), {"reduction", "add"}});
      })
      .example({Sample::random({3, 3}), index_array({2, 2}, {2, -1, 0, 1})}, {{"axis", 1}});

  scatter_op(plugin.op("ScatterElements"), kElements, "GatherElements")
      .doc("Writes `updates` to the elements that GatherElements would take.")
      .attr("axis", 0)
      .attr("reduction", "none", kReductionDoc)
      .example({Sample::random({3, 3}), index_array({2, 2}, {2, -1, 0, 1}), Sample::random({2, 2})})
      .example({Sample::random({1, 4}), index_array({1, 3}, {1, 1, 3}), Sample::of({1, 3}, {0, 1.5, -2})},
               {{"axis", 1}, {"reduction", "mul"}})
      .example({Sample::of({3}, {1, 5, 0}), Sample::ints({0, 0, 1}), Sample::of({3}, {2, 3, 4})},
               {{"reduction", "max"}});

  gather_op(plugin.op("GatherND"), kCoordinates)
      .doc("Takes the elements or slices whose coordinates lie along the last axis of `indices`.")
      .attr("batch_dims", 0, "How many leading axes the data and the indices share.")
      .gradient(gradient_by_position)
      .example({Sample::random({3, 2, 2}), index_array({2, 2}, {2, -1, 0, 1})})
      .example({Sample::random({2, 3, 2}), index_array({2, 1}, {2, 0})}, {{"batch_dims", 1}});

  scatter_op(plugin.op("ScatterND"), kCoordinates, "GatherND")
      .doc("Writes `updates` to the elements or slices that GatherND would take.")
      .attr("reduction", "none", kReductionDoc)
      .example({Sample::random({3, 2, 2}), index_array({2, 2}, {2, -1, 0, 1}), Sample::random({2, 2})})
      .example({Sample::random({3, 2}), index_array({3, 1}, {1, 1, 0}), Sample::random({3, 2})},
               {{"reduction", "add"}});

  later_scatter_op(plugin, "ScatterElements", "GatherElements")
      .doc("ScatterElements as in opset 29, which can take means.")
      .attr("axis", 0)
      .example({Sample::random({3}), Sample::ints({0, 0, 1}), Sample::random({3})}, {{"reduction", "mean"}});

  later_scatter_op(plugin, "ScatterND", "GatherND")
      .doc("ScatterND as in opset 29, which can take means.")
      .example({Sample::random({3, 2}), index_array({3, 1}, {1, 1, 0}), Sample::random({3, 2})},
               {{"reduction", "mean"}});

  plugin.op("TensorScatter")
      .doc("Writes new steps into a cache of fixed size, at a position of its own for each sequence in the batch.")
      .input("past_cache", kMoved)
      .input("update", kMoved)
      .optional_input("write_indices", DType::int64)
      .output("present_cache", kMoved)
      .attr("axis", -2, "The sequence axis.")
      .attr("mode", "linear", "linear, or circular to wrap round the end of the cache.")
      .pure()
      .infer(infer_tensor_scatter)
      .kernel(prepare_tensor_scatter, kUpdatesInPlace)
      .decompose(by_position)
      .gradient(gradient_by_position)
      .example({Sample::random({2, 2, 4, 3}), Sample::random({2, 2, 1, 3}), Sample::ints({3, 1})})
      .example({Sample::random({2, 4, 2}), Sample::random({2, 2, 2}), Sample::ints({3, 5})}, {{"mode", "circular"}});
}

}  // namespace ferrule::ops
