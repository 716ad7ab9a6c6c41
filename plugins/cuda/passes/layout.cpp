// The tensor cores convolve images whose channels are last. Each such Conv is put between two transpositions, and the
// second then sinks through the nodes after it until it meets the first of the next Conv.
#include "ops/elementwise.hpp"
#include "passes/replacing.hpp"

namespace ferrule::cuda {
namespace {

/// The image with its channels last, if `value` is only its transposition.
Value turned_source(Value value) {
  const Node node = value ? value.producer() : Node();
  return is_ours(node, "Transpose") && order_of(node) == to_channels_first() ? node.input() : Value();
}

/// Any value that broadcasts against images, in the form that does against their transpositions.
Value turned(const Pass& pass, Value value) {
  if (const Value source = turned_source(value)) return source;
  if (!value || value.rank() == 0) return value;
  const Array array = value.constant();
  if (!array || array.rank() == 4) return transposed(value, to_channels_last());
  Ints dims = dims_of(array);
  dims.insert(dims.begin(), 4 - dims.size(), 1);
  if (dims[2] * dims[3] > 1)
    return transposed(pass.constant(Array::create(pass.context(), array.dtype(), dims, array.data())),
                      to_channels_last());
  return pass.constant(Array::create(pass.context(), array.dtype(), permuted(dims, to_channels_last()), array.data()));
}

/// A node like `node`, with these attributes in the place of its own of the same names.
Value rebuilt(const Pass& pass, Node node, const Values& inputs, Attrs attrs = {}) {
  for (const Attr& attr : node.attrs().given()) {
    if (std::ranges::count(attrs, attr.name(), &Attr::name) == 0) attrs.push_back(attr);
  }
  return pass.add_node({.op = node.op(), .attrs = attrs, .name = node.name(), .version = node.info().version}, inputs)
      .output();
}

/// An image [batch, height, width, channels] is a volume with one channel, whose last axis is not pooled.
Value pool_turned(const Pass& pass, Node node, Value image) {
  Attrs attrs;
  for (const char* name : {"kernel_shape", "strides", "dilations"}) {
    const Ints given = node.attr_or(name, Ints{1, 1});
    attrs.emplace_back(name, Ints{given[0], given[1], 1});
  }
  if (const Ints pads = node.attr_or("pads", Ints()); pads.size() == 4)
    attrs.emplace_back("pads", Ints{pads[0], pads[1], 0, pads[2], pads[3], 0});
  const Value axis = pass.ints({1});
  return pass.op("Squeeze", {rebuilt(pass, node, {pass.op("Unsqueeze", {image, axis})}, attrs), axis});
}

/// What stands for the node's output, computed with the channels last, or false if it does not gain by that.
Value with_channels_last(const Pass& pass, Node node) {
  Values inputs = node.inputs();
  const auto turn_all = [&] {
    std::ranges::transform(inputs, inputs.begin(), [&](Value input) { return turned(pass, input); });
  };
  const auto back = [](Value image) { return transposed(image, to_channels_first()); };
  const auto moved = [](const Ints& axes) { return permuted(to_channels_first(), axes); };

  if (node.is("ferrule.cuda::Conv")) {
    const DType dtype = inputs[0].dtype();
    const bool gains = kHalves.contains(dtype) || (dtype == DType::float32 && node.attr<bool>("tf32"));
    if (!gains || inputs[0].rank() != 4 || node.attr<bool>("channels_last")) return {};
    return back(rebuilt(pass, node,
                        {turned(pass, inputs[0]), turned(pass, inputs[1]), node.input(2), turned(pass, node.input(3))},
                        {{"channels_last", 1}}));
  }
  const auto is_free = [](Value input) {
    return !input || turned_source(input) || input.constant() || input.rank() == 0;
  };
  if (std::ranges::none_of(inputs, [](Value input) { return turned_source(input) != Value(); })) return {};
  if ((has_expression(node) || node.is("Concat")) && node.output().rank() == 4 &&
      std::ranges::all_of(inputs, is_free)) {
    turn_all();
    return back(rebuilt(pass, node, inputs,
                        node.is("Concat") ? Attrs{{"axis", moved({node.attr<int64_t>("axis")})[0]}} : Attrs()));
  }

  const Value image = inputs[0] = turned_source(inputs[0]);
  if (!image) return {};
  if (node.is("MaxPool") || node.is("AveragePool")) return back(pool_turned(pass, node, image));
  if (node.is("Resize"))
    return back(rebuilt(pass, node, inputs, {{"axes", moved(node.attr_or("axes", Ints{0, 1, 2, 3}))}}));
  if (node.is("BatchNormalization") && !node.attr<bool>("training_mode")) {
    inputs[0] = pass.op("Flatten", {image}, {{"axis", 3}});
    return back(pass.op("Reshape", {rebuilt(pass, node, inputs), pass.op("Shape", {image})}, {{"allowzero", 1}}));
  }
  if ((node.is("ReduceMean") || node.is("ReduceMax") || node.is("ReduceSum")) && node.input(1) &&
      node.input(1).constant()) {
    const Ints axes = moved(node.input(1).constant().to_vector<int64_t>());
    if (!std::ranges::is_permutation(axes, Ints{1, 2})) return {};
    const Value reduced = rebuilt(pass, node, {image, pass.ints(axes)});
    return node.attr<bool>("keepdims") ? back(reduced) : reduced;
  }
  return {};
}

void move_channels_last(Pass& pass) {
  for (const Node node : pass.nodes()) {
    const Value replacement =
        node.output_count() == 1 && node.is(node.op()) && is_ours(node) ? with_channels_last(pass, node) : Value();
    if (!replacement) continue;
    pass.replace(node, {replacement});
    pass.count_match();
  }
  for (const Node node : pass.nodes()) {
    if (node.is("Transpose")) remove_if_unused(pass, node);
  }
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  lowering(plugin, "cuda_channels_last", 30, move_channels_last)
      .doc("Runs convolutions on the tensor cores, and the nodes between them, with the channels as the last axis.")
      .example([](Editor& graph, uint64_t seed) {
        const Value x = graph.add_input("x", {DType::float16, {1, 8, 5, 6}});
        const Value y = graph.op("ferrule.cuda::Conv",
                                 {x, Sample::random({8, 8, 1, 1}, -1, 1, DType::float16).add_to(graph, seed)});
        graph.add_output(graph.op("MaxPool", {tanh(y)}, {{"kernel_shape", {2, 2}}}), "y");
      });
}

}  // namespace ferrule::cuda
