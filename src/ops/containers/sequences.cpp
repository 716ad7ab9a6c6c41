// Sequences and optionals. Their items are shared, never copied, from one container to the next.
#include "containers/collector.hpp"
#include "containers/types.hpp"
#include "support/room.hpp"

namespace ferrule::ops {
namespace {

constexpr Accepts kItem = same(kAnyDType);
constexpr Accepts kSequence = kItem.as(Kind::sequence);
constexpr Kinds kPlain = Kind::dense | Kind::sequence;
constexpr Kinds kPlainOrOptional = kPlain | Kind::optional | Kind::optional_sequence;

void give_sequence(const Call& call, DType dtype, const std::vector<Array>& items) {
  call.set_output(0, Array::compose(call.context(), Type(dtype, Kind::sequence), items));
}

void check_position(const Infer& infer, int64_t input) {
  if (!infer.has_input(input)) return;
  require(!conflict(product(infer.type(input).shape), 1), "the position must have one element, but is ",
          infer.type(input));
}

/// Returns the position that input `input` gives, made non-negative. If that input is omitted, it is `choices - 1`.
int64_t position(const Call& call, int64_t input, int64_t choices) {
  const int64_t length = call.input().part_count();
  const int64_t given = call.input(input) ? call.input(input).to_vector<int64_t>()[0] : choices - 1;
  require(-length <= given && given < choices, "position ", given, " is out of range for a sequence of ", length);
  return given < 0 ? given + length : given;
}

void infer_construct(Infer& infer) {
  Type type = infer.type(0);
  for (int64_t input = 1; input < infer.input_count(); ++input) type = either(type, infer.type(input));
  infer.set_type(0, across_items(type, Kind::sequence));
}

void construct(Call& call) {
  std::vector<Array> items(call.input_count());
  for (size_t i = 0; i < items.size(); ++i) items[i] = Array::from_view(call.context(), call.input(i));
  give_sequence(call, call.input().dtype(), items);
}

void insert(Call& call) {
  std::vector<Array> items = call.input().parts();
  const int64_t at = position(call, 2, std::ssize(items) + 1);
  items.insert(items.begin() + at, Array::from_view(call.context(), call.input(1)));
  give_sequence(call, call.input().dtype(), items);
}

void erase(Call& call) {
  std::vector<Array> items = call.input().parts();
  items.erase(items.begin() + position(call, 1, std::ssize(items)));
  give_sequence(call, call.input().dtype(), items);
}

void infer_split(Infer& infer) {
  Type type = infer.type();
  const int64_t axis = normalize_axis(infer.attr<int64_t>("axis"), infer.rank());
  const bool sized = infer.has_input(1);
  require(!sized || infer.rank(1) <= 1, "split must be a scalar or a vector");
  type.shape[axis] = sized ? Dim() : 1;
  if (!sized && !infer.attr<bool>("keepdims")) type.shape.erase(type.shape.begin() + axis);
  infer.set_type(0, across_items(type, Kind::sequence));
}

Ints piece_sizes(const Context& context, View split, int64_t total) {
  Ints sizes = split ? split.to_vector<int64_t>() : Ints{1};
  if (split && split.rank() == 1) {
    int64_t rest = total;
    const bool fit = std::ranges::all_of(sizes, [&](int64_t size) { return size >= 0 && (rest -= size) >= 0; });
    require(fit && rest == 0, "the sizes ", sizes, " do not split an axis of ", total);
    return sizes;
  }
  const int64_t size = sizes[0];
  require(size > 0, "split must be positive, not ", size);
  // Even an empty item takes about this much memory.
  require_room<std::array<frl_view, 4>>(context, static_cast<double>(total) / size);
  sizes.assign(total / size, size);
  if (total % size != 0) sizes.push_back(total % size);
  return sizes;
}

auto prepare_split(Prepare& prepare) {
  const int64_t axis = normalize_axis(prepare.attr<int64_t>("axis"), prepare.node().input().rank());
  return [axis, keep = prepare.has_input(1) || prepare.attr<bool>("keepdims")](Call& call) {
    const View x = call.input();
    const Context context = call.context();
    Ints dims = dims_of(x);
    if (!keep) dims.erase(dims.begin() + axis);
    std::vector<Array> items;
    int64_t first = 0;
    for (const int64_t size : piece_sizes(context, call.input(1), x.dim(axis))) {
      if (keep) dims[axis] = size;
      items.push_back(cut(context, x, axis, std::exchange(first, first + size), size, dims));
    }
    give_sequence(call, x.dtype(), items);
  };
}

void infer_join(Infer& infer) {
  Type type = across_items(infer.type(), Kind::dense);
  if (type.ranked) {
    const bool stack = infer.attr<bool>("new_axis");
    const int64_t axis = normalize_axis(infer.attr<int64_t>("axis"), std::ssize(type.shape) + stack);
    if (stack) type.shape.emplace(type.shape.begin() + axis);
    type.shape[axis] = Dim();
  }
  infer.set_type(0, type);
}

auto prepare_join(Prepare& prepare) {
  return [given = prepare.attr<int64_t>("axis"), stack = prepare.attr<bool>("new_axis")](Call& call) {
    std::vector<frl_view> items;
    for (const Array& item : call.input().parts()) items.push_back(item.raw());
    require(!items.empty(), "an empty sequence cannot be concatenated");
    const int64_t axis = normalize_axis(given, items[0].rank + stack);

    Ints dims;
    for (const frl_view& item : items) {
      Ints own = dims_of(&item);
      require(item.rank == items[0].rank, "ranks differ: ", dims_of(items.data()), " and ", own);
      if (stack) own.insert(own.begin() + axis, 1);
      // As in Concat, an item of no length may have any other sizes.
      if (!dims.empty() && own[axis] == 0) continue;
      if (!dims.empty() && dims[axis] > 0) {
        dims[axis] = own[axis] = (Dim(own[axis]) + dims[axis]).value();
        require(own == dims, "shapes differ: ", dims_of(items.data()), " and ", dims_of(&item));
      }
      dims = std::move(own);
    }
    const int64_t size = product(dims);
    const int64_t outer = size == 0 ? 0 : product(std::span(dims).first(axis));
    Collector joined(call.context(), call.input().dtype(), size);
    for (int64_t block = 0; block < outer; ++block) {
      for (const frl_view& item : items) {
        joined.append(&item, block * (item.element_count / outer), item.element_count / outer);
      }
    }
    call.set_output(0, joined.finish(dims));
  };
}

constexpr Kind optional_of(Kind kind) { return kind == Kind::sequence ? Kind::optional_sequence : Kind::optional; }

void infer_optional(Infer& infer) {
  require(infer.has_input(0) || infer.has_attr("type"), "either the input or the attribute type must be given");
  Type type = infer.has_input(0) ? infer.type() : infer.attr<Array>("type").type();
  if (!infer.has_input(0)) type = Type(type.dtype, held_kind(type.kind));
  type.kind = optional_of(type.kind);
  infer.set_type(0, type);
}

auto prepare_optional(Prepare& prepare) {
  const Type type = prepare.node().output().type();
  return [type = Type(type.dtype, type.kind)](Call& call) {
    std::vector<Array> held;
    if (call.input()) held.push_back(Array::from_view(call.context(), call.input()));
    call.set_output(0, Array::compose(call.context(), type, held));
  };
}

bool has_element(View x) { return x && (held_kind(x.kind()) == x.kind() || x.part_count() > 0); }

void get_element(Call& call) {
  const View x = call.input();
  require(has_element(x), "the optional is empty");
  call.set_output(0, held_kind(x.kind()) == x.kind() ? Array::from_view(call.context(), x) : x.part(0));
}

/// An example of `op` whose first input is a container of `kind` with some random matrices.
ExampleGenerator on_container(const char* op, Kind kind, const std::vector<Sample>& others = {},
                              const Attrs& attrs = {}) {
  return [=](Editor& editor, uint64_t seed) {
    std::vector<Array> items(kind == Kind::sequence ? 3 : 1);
    for (Array& item : items) item = Sample::random({2, 3}).make(editor.context(), seed);
    Values inputs{editor.constant(Array::compose(editor.context(), Type(DType::float32, kind), items))};
    for (const Sample& sample : others) inputs.push_back(sample.add_to(editor, seed));
    editor.op(op, inputs, attrs);
  };
}

void register_sequences(Plugin& plugin) {
  const KernelOptions on_sequences{.kinds = kPlain};
  const Sample matrix = Sample::random({2, 3});
  const Sample penultimate = Sample::scalar(-2, DType::int64);

  plugin.op("SequenceEmpty")
      .doc("Makes a sequence with no items.")
      .output("output", kAnySequence)
      .attr("dtype", DType::float32)
      .pure()
      .infer([](Infer& infer) {
        const auto dtype = infer.attr<DType>("dtype");
        require(dtype != DType::unknown, "dtype must name a dtype");
        infer.set_type(0, Type(dtype, Kind::sequence));
      })
      .kernel([](Prepare& prepare) {
        return [dtype = prepare.attr<DType>("dtype")](Call& call) { give_sequence(call, dtype, {}); };
      })
      .example({}, {{"dtype", DType::int32}});

  plugin.op("SequenceConstruct")
      .doc("Makes a sequence of its inputs.")
      .variadic_input("inputs", kItem)
      .output("output_sequence", kSequence)
      .pure()
      .partial_types()
      .infer(infer_construct)
      .kernel(construct)
      .example({matrix, Sample::random({4})});

  plugin.op("SequenceLength")
      .doc("Counts the items of a sequence.")
      .input("input_sequence", kSequence)
      .output("length", DType::int64)
      .pure()
      .partial_types()
      .infer([](Infer& infer) { infer.set_shape(0, {}); })
      .kernel([](Call& call) { call.out<int64_t>()[0] = call.input().part_count(); }, on_sequences)
      .example(on_container("SequenceLength", Kind::sequence));

  plugin.op("SequenceAt")
      .doc("Takes one item of a sequence; a negative position counts from the end.")
      .input("input_sequence", kSequence)
      .input("position", kIndices)
      .output("tensor", kItem)
      .pure()
      .partial_types()
      .infer([](Infer& infer) {
        check_position(infer, 1);
        infer.set_type(0, across_items(infer.type(), Kind::dense));
      })
      .kernel([](Call& call) { call.set_output(0, call.input().part(position(call, 1, call.input().part_count()))); },
              on_sequences)
      .example(on_container("SequenceAt", Kind::sequence, {penultimate}));

  plugin.op("SequenceInsert")
      .doc("Gives a sequence with one more item, before a position or else at the end.")
      .input("input_sequence", kSequence)
      .input("tensor", kItem)
      .optional_input("position", kIndices)
      .output("output_sequence", kSequence)
      .pure()
      .partial_types()
      .infer([](Infer& infer) {
        check_position(infer, 2);
        infer.set_type(0, across_items(either(across_items(infer.type(), Kind::dense), infer.type(1)), Kind::sequence));
      })
      .kernel(insert, on_sequences)
      .example(on_container("SequenceInsert", Kind::sequence, {matrix}))
      .example(on_container("SequenceInsert", Kind::sequence, {Sample::random({4}), penultimate}));

  plugin.op("SequenceErase")
      .doc("Gives a sequence without the item at a position, or else without the last.")
      .input("input_sequence", kSequence)
      .optional_input("position", kIndices)
      .output("output_sequence", kSequence)
      .pure()
      .partial_types()
      .infer([](Infer& infer) {
        check_position(infer, 1);
        infer.set_type(0, across_items(infer.type(), Kind::sequence));
      })
      .kernel(erase, on_sequences)
      .example(on_container("SequenceErase", Kind::sequence, {penultimate}));

  plugin.op("SplitToSequence")
      .doc("Cuts an array along an axis into pieces of one size, of listed sizes, or else of size 1.")
      .input("input", kItem)
      .optional_input("split", kIndices)
      .output("output_sequence", kSequence)
      .attr("axis", 0)
      .attr("keepdims", 1, "Whether the pieces keep the axis, when split is left out.")
      .pure()
      .infer(infer_split)
      .kernel(prepare_split)
      .example({matrix}, {{"axis", 1}, {"keepdims", 0}})
      .example({Sample::random({5, 2}), Sample::ints({1, 4})});

  plugin.op("ConcatFromSequence")
      .doc("Joins the items of a sequence along one of their axes, or along a new one.")
      .input("input_sequence", kSequence)
      .output("concat_result", kItem)
      .required_attr<int64_t>("axis")
      .attr("new_axis", 0)
      .pure()
      .partial_types()
      .infer(infer_join)
      .kernel(prepare_join, on_sequences)
      .example(on_container("ConcatFromSequence", Kind::sequence, {}, {{"axis", 1}}))
      .example(on_container("ConcatFromSequence", Kind::sequence, {}, {{"axis", -1}, {"new_axis", 1}}));
}

void register_optionals(Plugin& plugin) {
  plugin.op("Optional")
      .doc("Makes an optional that holds its input, or an empty one.")
      .optional_input("input", kItem.as(kPlain))
      .output("output", kItem.as(Kind::optional | Kind::optional_sequence))
      .optional_attr<Array>("type", "Without an input: any value with the dtype and kind that it would have had.")
      .pure()
      .partial_types()
      .infer(infer_optional)
      .kernel(prepare_optional, {.kinds = kPlain})
      .example({Sample::random({2, 3})});

  plugin.op("OptionalHasElement")
      .doc("Tells whether its input is given, and is anything but an empty optional.")
      .optional_input("input", kItem.as(kPlainOrOptional))
      .output("output", DType::boolean)
      .pure()
      .partial_types()
      .infer([](Infer& infer) { infer.set_shape(0, {}); })
      .kernel([](Call& call) { call.out<bool>()[0] = has_element(call.input()); }, {.kinds = kPlainOrOptional})
      .example(on_container("OptionalHasElement", Kind::optional));

  plugin.op("OptionalGetElement")
      .doc("Gives what an optional holds. An array or a sequence passes through.")
      .input("input", kItem.as(kPlainOrOptional))
      .output("output", kItem.as(kPlain))
      .pure()
      .partial_types()
      .infer([](Infer& infer) {
        Type type = infer.type();
        type.kind = held_kind(type.kind);
        infer.set_type(0, type);
      })
      .kernel(get_element, {.kinds = kPlainOrOptional})
      .example(on_container("OptionalGetElement", Kind::optional));
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  register_sequences(plugin);
  register_optionals(plugin);
}

}  // namespace ferrule::ops
