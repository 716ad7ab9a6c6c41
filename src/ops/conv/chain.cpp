// A subgraph of convolutions and activations, each of the last one's result, as one kernel.
#include <atomic>

#include "conv/window.hpp"
#include "kernels/conv_chain.hpp"
#include "support/epilogue.hpp"
#include "support/subgraph_op.hpp"

namespace ferrule::ops {
namespace {

using kernels::ConvChain;

bool is_conv_stage(Node node) { return node.is("ferrule.internal::FusedConv"); }

/// The body's convolutions, with the sizes that this node's inputs give them. None if the body is no such chain.
std::vector<kernels::ConvShape> chain_shapes(Node node) {
  std::vector<Type> types;
  for (const Value input : node.inputs()) {
    if (!input.type().ranked || !known(input.shape())) return {};
    types.push_back(input.type());
  }
  const Graph body = node.attr<Graph>("body").infer(types);
  std::vector<kernels::ConvShape> shapes;
  Value last;
  for (const Node conv : body.nodes()) {
    const bool follows = last ? conv.input(0) == last : conv.input(0).is_input();
    if (last && follows && conv.input_count() == 1 && conv.output().dtype() == DType::float32 && Tile::of(conv)) {
      last = conv.output();
      continue;
    }
    if (!is_conv_stage(conv) || !conv.attr<bool>("channels_last") || !follows || !conv.input(1).constant() ||
        (conv.input(2) && !conv.input(2).constant()) || (conv.input(3) && !conv.input(3).is_input()) ||
        product(conv.input(0).shape()) == 0 || product(conv.output().shape()) == 0) {
      return {};
    }
    shapes.push_back(conv_sizes(conv, channels_first(to_ints(conv.input(0).shape())), to_ints(conv.input(1).shape())));
    shapes.back().channels_last = true;
    last = conv.output();
  }
  return body.outputs()[0] == last ? shapes : decltype(shapes)();
}

/// Small images stay in the cache anyway, and threads do better to share out their channels than their rows.
bool gains_by_bands(Node node) {
  const auto shapes = chain_shapes(node);
  const auto has_large_output = [](const kernels::ConvShape& shape) {
    return shape.window[0].output >= 24 && WindowSizes(shape.window).output * shape.output_channels >= 96 * 1024;
  };
  if (shapes.empty()) return false;
  // The last convolution's output lies between two nodes only if an activation follows.
  const bool ends_in_conv = is_conv_stage(node.attr<Graph>("body").nodes().back());
  return std::any_of(shapes.begin(), shapes.end() - (ends_in_conv ? 1 : 0), has_large_output) &&
         ConvChain(shapes).can_run();
}

/// The activations after each stage, and the first error that one of them has given in a call.
struct ActivationRun {
  static void apply(void* state, size_t stage, float* row, int64_t count) {
    auto& run = *static_cast<ActivationRun*>(state);
    const void* const inputs[] = {row};
    for (const Tile& tile : run.tiles[stage]) {
      frl_error *error = guard([&] { tile(inputs, row, count); }), *none = nullptr;
      if (error != nullptr && !run.error.compare_exchange_strong(none, error)) api().error_release(error);
    }
  }

  const std::vector<std::vector<Tile>>& tiles;
  std::atomic<frl_error*> error = nullptr;
};

auto prepare_chain(Prepare& prepare) {
  const auto body = prepare.attr<Graph>("body");
  const auto shapes = chain_shapes(prepare.node());
  ConvChain chain(shapes);
  prepare.scratch(chain.scratch_size(prepare.threads()));

  std::array<kernels::ConvArrays, ConvChain::kMaxStages> stages;
  Ints residuals;  // Which input each is. One beyond the last is left out.
  const auto position = [inputs = body.inputs()](Value value) {
    return std::ranges::find(inputs, value) - inputs.begin();
  };
  double products = 0;
  std::vector<std::vector<Tile>> tiles(shapes.size());
  for (int64_t i = 0; const Node node : body.nodes()) {
    if (!is_conv_stage(node)) {
      tiles[i - 1].push_back(Tile::of(node));
      continue;
    }
    const Array weights = node.input(1).constant();
    const kernels::Conv& conv = chain.stage(i);
    stages[i] = {.weights = prepare.pack<float>({}, i, conv.packed_size() / sizeof(float),
                                                [&](float* packed) { conv.pack(weights.data<float>(), packed); }),
                 .bias = node.input(2) ? node.input(2).constant().data<float>() : nullptr,
                 .clamp = clamp_of(node)};
    residuals.push_back(position(node.input(3)));
    products += static_cast<double>(weights.size() * shapes[i].batch) * WindowSizes(shapes[i].window).output;
    ++i;
  }
  prepare.multiply_adds(products);
  // The tiles need the nodes of the body.
  return [=, body = body, tiles = std::move(tiles), chain = std::move(chain),
          image = position(body.nodes()[0].input())](Call& call) {
    auto arrays = stages;
    for (size_t i = 0; i < residuals.size(); ++i) arrays[i].residual = call.in<float>(residuals[i]).data();
    arrays[0].input = call.in<float>(image).data();
    arrays[residuals.size() - 1].output = call.out<float>().data();
    ActivationRun activations{tiles};
    chain.run({arrays.data(), residuals.size()}, {&activations, ActivationRun::apply}, call.scratch(), parallel(call));
    check(activations.error);
  };
}

void add_chain_example(Editor& graph, uint64_t seed) {
  const GraphBuilder body(graph.context());
  const Value x = body.add_input("x", Type(DType::float32));
  const auto conv = [&](Value input, const Ints& dims, Value residual, Attrs attrs) {
    attrs.emplace_back("channels_last", 1);
    return body.op("ferrule.internal::FusedConv",
                   {input, Sample::random(dims, -0.3, 0.3).add_to(body, seed), {}, residual}, attrs);
  };
  const Value filtered =
      conv(tanh(conv(x, {100, 2, 1, 1}, {}, {})), {100, 1, 3, 3}, {}, {{"group", 100}, {"pads", {1, 1, 1, 1}}});
  body.add_output(conv(filtered, {2, 100, 1, 1}, x, {}), "y");
  graph.add_node({.op = "ferrule.internal::ConvChain", .attrs = {{"body", body.finish()}}, .capture_count = 1},
                 {Sample::random({1, 33, 31, 2}).add_to(graph, seed)});
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  subgraph_op(plugin, "ConvChain")
      .doc("Runs a subgraph that is a chain of convolutions and activations on a few rows at a time.")
      .kernel(prepare_chain, {.accepts = gains_by_bands})
      .example(add_chain_example);
}

}  // namespace ferrule::ops
