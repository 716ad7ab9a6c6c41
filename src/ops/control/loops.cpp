// Loop, Scan and SequenceMap.
#include "control/gradients.hpp"
#include "support/planning.hpp"

namespace ferrule::ops {
namespace {

/// Returns the number of the node's inputs that are not captures.
int64_t own_inputs(Node node) { return node.input_count() - node.info().capture_count; }

/// A contiguous view of host memory.
frl_view view_of(void* data, DType dtype, const Ints& dims) {
  return {.struct_size = sizeof(frl_view),
          .data = data,
          .element_count = product(dims),
          .rank = std::ssize(dims),
          .dims = dims.data(),
          .dtype = static_cast<int32_t>(dtype),
          .device_type = kDLCPU};
}

BodyLayout loop_layout(Node node) { return {2, 1, std::max<int64_t>(own_inputs(node) - 2, 0)}; }

/// The iteration number and the condition are scalars, unless the body declares them as vectors.
Ints counter_dims(Node node, int64_t input) {
  const Values inputs = node.attr<Graph>("body").inputs();
  return input < std::ssize(inputs) && inputs[input].type().shape.size() == 1 ? Ints{1} : Ints{};
}

bool is_true(Value value) {
  const auto elements = value.elements();
  return elements && *elements == Shape{1};
}

/// The number of iterations, where the condition cannot cut them short.
Dim trip_count(const Infer& infer) {
  const auto limit = infer.has_input(0) ? infer.elements(0) : std::nullopt;
  if (!limit || limit->size() != 1) return {};
  const auto body = infer.attr<Graph>("body");
  const Value next = body.outputs()[0];
  const bool endless =
      !infer.has_input(1) || (is_true(infer.node().input(1)) && (next == body.inputs()[1] || is_true(next)));
  return endless ? max(limit->front(), 0) : Dim();
}

void infer_loop(Infer& infer) {
  const Node node = infer.node();
  const BodyLayout layout = loop_layout(node);
  require(own_inputs(node) >= 2 || node.info().capture_count == 0, "M and cond must come before the captures");
  for (const int64_t input : {0, 1}) {
    if (!infer.has_input(input)) continue;
    require(!conflict(product(infer.type(input).shape), 1), input == 0 ? "M" : "cond",
            " must have one element, but is ", infer.type(input));
  }
  std::vector<Type> inputs{{DType::int64, to_shape(counter_dims(node, 0))},
                           {DType::boolean, to_shape(counter_dims(node, 1))}};
  for (int64_t i = 0; i < layout.carried; ++i) inputs.push_back(infer.type(layout.first_input + i));
  std::vector<Type> types = infer_iterations(infer, layout, inputs);
  for (int64_t i = 0; i < std::ssize(types); ++i) {
    if (i >= layout.carried && types[i].ranked) types[i].shape.insert(types[i].shape.begin(), trip_count(infer));
    infer.set_type(i, types[i]);
  }
}

auto prepare_loop(Prepare& prepare) {
  const Node node = prepare.node();
  // With a trip count and no cond it is a plain for loop, which ignores the body's condition.
  const bool conditional = prepare.has_input(1) || !prepare.has_input(0);
  return [iterator = std::make_unique<Iterator>(prepare, loop_layout(node)), conditional,
          number_dims = counter_dims(node, 0), cond_dims = counter_dims(node, 1)](Call& call) {
    const int64_t limit = call.input(0) ? call.in<int64_t>(0)[0] : INT64_MAX;
    int64_t number = 0;
    bool cond = !call.input(1) || call.in<uint8_t>(1)[0] != 0;
    const frl_view number_view = view_of(&number, DType::int64, number_dims);
    const frl_view cond_view = view_of(&cond, DType::boolean, cond_dims);

    iterator->run(call, [&](Iterations& iterations) {
      iterations.set_input(0, &number_view);
      iterations.set_input(1, &cond_view);
      for (; number < limit && (cond || !conditional); ++number) {
        iterations.step();
        const View next = iterations.result(0);
        require(next.dtype() == DType::boolean && next.kind() == Kind::dense && next.size() == 1,
                "the body's first output must be one bool");
        cond = *next.data<uint8_t>() != 0;
      }
    });
  };
}

Values loop_gradient(Gradient& g) {
  const BodyLayout layout = loop_layout(g.node());
  return iteration_gradient(g, layout, {}, std::vector<Traversal>(g.output_count() - layout.carried));
}

/// A Scan's attributes, checked, with an entry for each scanned input or stacked output.
struct ScanOptions {
  explicit ScanOptions(Node node) : scanned(node.attr<int64_t>("num_scan_inputs")) {
    require(0 < scanned && scanned <= own_inputs(node), "num_scan_inputs is ", scanned, ", but there are ",
            own_inputs(node), " inputs");
    states = own_inputs(node) - scanned;
    const int64_t stacked = std::max<int64_t>(node.output_count() - states, 0);
    const auto list = [&](const char* name, int64_t count) {
      Ints values = node.attr_or(name, Ints(count));
      require(std::ssize(values) == count, name, " must have ", count, " entries, but is ", values);
      return values;
    };
    const auto traversals = [&](const char* axes_name, const char* directions_name, int64_t count) {
      const Ints axes = list(axes_name, count), directions = list(directions_name, count);
      std::vector<Traversal> ways(count);
      for (int64_t i = 0; i < count; ++i) ways[i] = {axes[i], directions[i] != 0};
      return ways;
    };
    inputs = traversals("scan_input_axes", "scan_input_directions", scanned);
    outputs = traversals("scan_output_axes", "scan_output_directions", stacked);
  }

  BodyLayout layout() const { return {.carried = states}; }

  int64_t scanned;
  int64_t states = 0;
  std::vector<Traversal> inputs, outputs;
};

void infer_scan(Infer& infer) {
  const ScanOptions scan(infer.node());
  std::vector<Type> inputs(scan.states + scan.scanned);
  for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = infer.type(i);
  Dim length;
  for (int64_t i = 0; i < scan.scanned; ++i) {
    Type& type = inputs[scan.states + i];
    if (!type.ranked) continue;
    const auto dim = type.shape.begin() + normalize_axis(scan.inputs[i].axis, std::ssize(type.shape));
    require(!conflict(length, *dim), "the scanned inputs differ in length: ", length, " and ", *dim);
    if (!length.known()) length = *dim;
    type.shape.erase(dim);
  }
  std::vector<Type> types = infer_iterations(infer, scan.layout(), inputs);
  for (int64_t i = 0; i < std::ssize(types); ++i) {
    Shape& shape = types[i].shape;
    if (i >= scan.states && types[i].ranked) {
      shape.insert(shape.begin() + normalize_axis(scan.outputs[i - scan.states].axis, std::ssize(shape) + 1), length);
    }
    infer.set_type(i, types[i]);
  }
}

/// Gives the items of a scanned input. Contiguous items of a whole-byte dtype are viewed in place, without a copy.
class Slicer {
 public:
  /// The slicer's scratch memory starts at the offset `scratch_size`, which it increases by the amount that it needs.
  Slicer(const Prepare& prepare, int64_t input, Traversal way, int64_t& scratch_size)
      : input_(input),
        dims_(prepare.dims(input)),
        way_{normalize_axis(way.axis, std::ssize(dims_)), way.reversed},
        whole_bytes_(kWholeBytes.contains(prepare.dtype(input))),
        offset_(scratch_size) {
    in_one_piece_ = product(std::span(dims_).first(way_.axis)) == 1;
    dims_.erase(dims_.begin() + way_.axis);
    if (whole_bytes_ && !in_one_piece_) scratch_size += aligned_bytes(bytes_of(prepare.dtype(input), product(dims_)));
  }

  int64_t length(const Call& call) const { return call.input(input_).dim(way_.axis); }

  void feed(const Call& call, int64_t step, Iterations& iterations) const {
    const View x = call.input(input_);
    if (!whole_bytes_) {
      const Array item = cut(call.context(), x, way_.axis, way_.reversed ? length(call) - 1 - step : step, 1, dims_);
      return iterations.set_input(input_, item.raw(), item);
    }
    std::byte* item = call.scratch() + offset_;
    for_each_run(x, way_, step, [&](int64_t from, int64_t to, int64_t bytes) {
      if (in_one_piece_) {
        item = x.data<std::byte>() + from;
      } else {
        std::copy_n(x.data<std::byte>() + from, bytes, item + to);
      }
    });
    iterations.set_input(input_, view_of(item, x.dtype(), dims_), {});
  }

 private:
  int64_t input_;
  Ints dims_;  // This is the shape of one item.
  Traversal way_;
  bool whole_bytes_, in_one_piece_;
  int64_t offset_;
};

auto prepare_scan(Prepare& prepare) {
  const ScanOptions scan(prepare.node());
  std::vector<Slicer> slicers;
  slicers.reserve(scan.scanned);
  int64_t scratch_size = 0;
  for (int64_t i = 0; i < scan.scanned; ++i)
    slicers.emplace_back(prepare, scan.states + i, scan.inputs[i], scratch_size);
  prepare.scratch(scratch_size);
  return [slicers, iterator = std::make_unique<Iterator>(prepare, scan.layout(), scan.outputs)](Call& call) {
    iterator->run(call, [&](Iterations& iterations) {
      for (int64_t step = 0; step < slicers[0].length(call); ++step) {
        for (const Slicer& slicer : slicers) slicer.feed(call, step, iterations);
        iterations.step();
      }
    });
  };
}

Values scan_gradient(Gradient& g) {
  const ScanOptions scan(g.node());
  return iteration_gradient(g, scan.layout(), scan.inputs, scan.outputs);
}

void infer_map(Infer& infer) {
  std::vector<Type> inputs(own_inputs(infer.node()));
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Type type = infer.type(i);
    inputs[i] = type.kind == Kind::sequence ? across_items(type, Kind::dense) : type;
  }
  const std::vector<Type> items = infer_iterations(infer, {}, inputs);
  for (size_t i = 0; i < items.size(); ++i) infer.set_type(i, across_items(items[i], Kind::sequence));
}

auto prepare_map(Prepare& prepare) {
  std::vector<DType> dtypes;
  for (const Value output : prepare.node().outputs()) dtypes.push_back(output ? output.dtype() : DType::unknown);
  return [dtypes, own = own_inputs(prepare.node()), body = prepare.subgraph(prepare.attr<Graph>("body"))](Call& call) {
    const int64_t length = call.input().part_count();
    std::vector<View> inputs(call.get()->inputs, call.get()->inputs + call.input_count());
    std::vector<int64_t> mapped;
    for (int64_t i = 0; i < own; ++i) {
      if (inputs[i].kind() != Kind::sequence) continue;
      require(inputs[i].part_count() == length, "the sequences differ in length: ", length, " and ",
              inputs[i].part_count());
      mapped.push_back(i);
    }
    std::vector<frl_view> items(own);
    std::vector<std::vector<Array>> sequences(dtypes.size());
    for (int64_t position = 0; position < length; ++position) {
      call.check_cancelled();
      for (const int64_t i : mapped) inputs[i] = &(items[i] = call.input(i).part(position).raw());
      std::vector<Array> results(dtypes.size());
      call.run(body, inputs, results);
      for (size_t i = 0; i < results.size(); ++i) sequences[i].push_back(std::move(results[i]));
    }
    for (size_t i = 0; i < sequences.size(); ++i) {
      if (!call.output(i)) continue;
      const Type type(length > 0 ? sequences[i][0].dtype() : dtypes[i], Kind::sequence);
      call.set_output(i, Array::compose(call.context(), type, sequences[i]));
    }
  };
}

/// Makes `body` add two inputs, and give the sum as `count` outputs.
Graph summing(const GraphBuilder& body, int64_t count) {
  const Value total = body.add_input("total", Type(DType::float32));
  const Value sum = total + body.add_input("term", Type(DType::float32));
  for (int64_t i = 0; i < count; ++i) body.add_output(sum, concat("sum", i));
  return body.finish();
}

void example_loop(Editor& editor, uint64_t seed) {
  const GraphBuilder body(editor.context());
  body.add_input("number", {DType::int64, Shape()});
  body.add_output(body.add_input("cond", {DType::boolean, Shape()}), "next");
  const Sample vector = Sample::random({3});
  editor.add_node(
      {.op = "Loop", .attrs = {{"body", summing(body, 2)}}, .output_count = 2, .capture_count = 1},
      {editor.integer(4), editor.scalar(1, DType::boolean), vector.add_to(editor, seed), vector.add_to(editor, seed)});
}

void example_scan(Editor& editor, uint64_t seed) {
  editor.op(
      "Scan", {Sample::random({3}).add_to(editor, seed), Sample::random({3, 4}).add_to(editor, seed)},
      {{"body", summing(GraphBuilder(editor.context()), 2)}, {"num_scan_inputs", 1}, {"scan_input_axes", Ints{1}}}, 2);
}

void example_map(Editor& editor, uint64_t seed) {
  const Context context = editor.context();
  const Array sequence =
      Array::compose(context, Type(DType::float32, Kind::sequence),
                     {Sample::random({3}).make(context, seed), Sample::random({2, 3}).make(context, seed)});
  editor.op("SequenceMap", {editor.constant(sequence), Sample::random({3}).add_to(editor, seed)},
            {{"body", summing(GraphBuilder(context), 1)}});
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  constexpr uint32_t kAnyNumber = FRL_PORT_VARIADIC | FRL_PORT_OPTIONAL;

  plugin.op("Loop")
      .doc("Runs a subgraph up to M times while its condition holds, carrying some outputs over and stacking the rest.")
      .optional_input("M", DType::int64)
      .optional_input("cond", DType::boolean)
      .input("v_initial", kAnyValue, kAnyNumber)
      .variadic_output("v_final_and_scan_outputs", kAnyValue)
      .required_attr<Graph>("body")
      .pure()
      .partial_types()
      .infer(infer_loop)
      .kernel(prepare_loop, {.dtypes = kAnyDType, .kinds = kAnyKind})
      .gradient(loop_gradient)
      .example(example_loop);

  plugin.op("Scan")
      .doc("Runs a subgraph on each slice of its last inputs, carrying some outputs over and stacking the rest.")
      .variadic_input("initial_state_and_scan_inputs", kAnyDType)
      .variadic_output("final_state_and_scan_outputs", kAnyDType)
      .required_attr<Graph>("body")
      .required_attr<int64_t>("num_scan_inputs")
      .optional_attr<Ints>("scan_input_axes")
      .optional_attr<Ints>("scan_input_directions", "1 for each input that is read from its end.")
      .optional_attr<Ints>("scan_output_axes")
      .optional_attr<Ints>("scan_output_directions", "1 for each output that is stacked in reverse.")
      .pure()
      .partial_types()
      .infer(infer_scan)
      .kernel(prepare_scan, {.kinds = kAnyKind})
      .gradient(scan_gradient)
      .example(example_scan);

  plugin.op("SequenceMap")
      .doc("Runs a subgraph on the items at each position of some sequences; other inputs go to it whole.")
      .input("input_sequence", kAnySequence)
      .input("additional_inputs", {kAnyDType, Kind::dense | Kind::sequence}, kAnyNumber)
      .variadic_output("out_sequence", kAnySequence)
      .required_attr<Graph>("body")
      .pure()
      .partial_types()
      .infer(infer_map)
      .kernel(prepare_map, {.kinds = kAnyKind})
      .example(example_map);
}

}  // namespace ferrule::ops
