// The op ConvChain, which runs a sequence of convolutions and their epilogues as one kernel.
#include "conv/window.hpp"
#include "kernels/conv_chain.hpp"
#include "support/epilogue.hpp"
#include "support/subgraph_op.hpp"

namespace ferrule::ops {
namespace {

using kernels::ConvChain;

/// The body of a node, with the sizes that its inputs give it.
class ChainBody {
 public:
  struct Stage {
    Node conv, epilogue;  ///< `epilogue` is empty if the convolution has none.
  };

  /// Leaves `stages` empty unless the body is a chain that the kernel can run.
  explicit ChainBody(Node node) {
    std::vector<Type> types;
    for (const Value input : node.inputs()) {
      if (!input.type().ranked || !known(input.shape())) return;
      types.push_back(input.type());
    }
    graph = node.attr<Graph>("body").infer(types);
    if (!std::ranges::all_of(graph.nodes(), [&](Node inner) { return add(inner); }) || graph.outputs()[0] != last_)
      stages.clear();
  }

  /// The place of one of the body's inputs among the node's, or -1.
  int64_t position(Value value) const {
    const Values inputs = graph.inputs();
    return value.is_input() ? std::ranges::find(inputs, value) - inputs.begin() : -1;
  }

  Graph graph;
  std::vector<Stage> stages;
  std::vector<kernels::ConvShape> shapes;

 private:
  bool add(Node node) {
    const Values inputs = node.inputs();
    const auto is_outer = [](Value input) { return !input || !input.producer(); };
    if (inputs.empty() || (last_ ? inputs[0] != last_ : !inputs[0].is_input()) ||
        !std::all_of(inputs.begin() + 1, inputs.end(), is_outer))
      return false;
    last_ = node.output();
    if (node.is(kEpilogueOp)) {
      if (stages.empty() || stages.back().epilogue || last_.shape() != inputs[0].shape()) return false;
      stages.back().epilogue = node;
      return FusedNode::can_run(node);
    }
    if (!node.is("ferrule.internal::FusedConv") || !node.attr<bool>("channels_last") || node.attr<bool>("transposed") ||
        last_.rank() != 4 || !inputs[1].constant() || (node.input(2) && !node.input(2).constant()) ||
        product(inputs[0].shape()) == 0 || product(last_.shape()) == 0) {
      return false;
    }
    stages.push_back({node});
    shapes.push_back(conv_sizes(node, channels_first(to_ints(inputs[0].shape())), to_ints(inputs[1].shape())));
    shapes.back().channels_last = true;
    return true;
  }

  Value last_;
};

/// Whether some intermediate image is large enough for the chain to pay. If not, the convolutions run one by one.
bool gains_by_chaining(Node node) {
  const ChainBody body(node);
  constexpr int64_t kLeastRows = 24;  // With fewer rows, threads do better to split the channels than the rows.
  constexpr int64_t kLeastFloats = 96 * 1024;  // A smaller image stays in the L2 cache without chaining.
  const auto has_large_output = [](const kernels::ConvShape& shape) {
    return shape.window[0].output >= kLeastRows &&
           WindowSizes(shape.window).output * shape.output_channels >= kLeastFloats;
  };
  return !body.stages.empty() && std::any_of(body.shapes.begin(), body.shapes.end() - 1, has_large_output) &&
         ConvChain(body.shapes).can_run();
}

EpiloguePlan plan_epilogue(const ChainBody& body, const ChainBody::Stage& stage) {
  if (!stage.epilogue) return {};
  Ints views;
  for (const Value input : stage.epilogue.inputs()) views.push_back(body.position(input));
  return {
      FusedNode(stage.epilogue, views),
      {.bias_axis = stage.conv.input(2) ? std::nullopt : std::optional<int64_t>(-1), .residual = true, .clamp = true}};
}

auto prepare_chain(Prepare& prepare) {
  const ChainBody body(prepare.node());
  ConvChain chain(body.shapes);
  prepare.scratch(chain.scratch_size(prepare.threads()));

  std::array<kernels::ConvArrays, ConvChain::kMaxStages> constants;
  std::vector<EpiloguePlan> plans;
  double products = 0;
  for (int64_t i = 0; const ChainBody::Stage& stage : body.stages) {
    const Array weights = stage.conv.input(1).constant();
    const kernels::Conv& conv = chain.stage(i);
    constants[i] = {.weights = prepare.pack<float>({}, i, conv.packed_size() / sizeof(float),
                                                   [&](float* packed) { conv.pack(weights.data<float>(), packed); }),
                    .bias = stage.conv.input(2) ? stage.conv.input(2).constant().data<float>() : nullptr};
    plans.push_back(plan_epilogue(body, stage));
    products += static_cast<double>(weights.size() * body.shapes[i].batch) * WindowSizes(body.shapes[i].window).output;
    ++i;
  }
  prepare.multiply_adds(products);
  return [constants, plans, graph = body.graph, chain = std::move(chain),
          image = body.position(body.stages[0].conv.input())](Call& call) {
    auto arrays = constants;
    std::array<std::optional<EpilogueRun>, ConvChain::kMaxStages> epilogues;
    for (size_t i = 0; i < plans.size(); ++i) {
      const EpilogueRun& epilogue = epilogues[i].emplace(plans[i], call.get()->inputs, nullptr);
      if (epilogue.bias != nullptr) arrays[i].bias = epilogue.bias;
      arrays[i].residual = epilogue.residual;
      arrays[i].clamp = epilogue.clamp;
      arrays[i].finisher = epilogue.finisher();
    }
    arrays[0].input = call.in<float>(image).data();
    arrays[plans.size() - 1].output = call.out<float>().data();
    chain.run({arrays.data(), plans.size()}, call.scratch(), parallel(call));
    for (auto& epilogue : epilogues) {
      if (epilogue) epilogue->check_tiles();
    }
  };
}

void add_chain_example(Editor& graph, uint64_t seed) {
  const GraphBuilder body(graph.context()), activation(graph.context());
  activation.add_output(tanh(activation.add_input("x", Type(DType::float32))), "y");
  const auto conv = [&](Value input, const Ints& dims, Attrs attrs) {
    attrs.emplace_back("channels_last", 1);
    return body.op("ferrule.internal::FusedConv", {input, Sample::random(dims, -0.3, 0.3).add_to(body, seed)}, attrs);
  };
  const Value expanded = conv(body.add_input("x", Type(DType::float32)), {100, 2, 1, 1}, {});
  const Value activated =
      body.add_node({.op = kEpilogueOp, .attrs = {{"body", activation.finish()}}, .capture_count = 1}, {expanded})
          .output();
  body.add_output(conv(conv(activated, {100, 1, 3, 3}, {{"group", 100}, {"pads", {1, 1, 1, 1}}}), {2, 100, 1, 1}, {}),
                  "y");
  graph.add_node({.op = "ferrule.internal::ConvChain", .attrs = {{"body", body.finish()}}, .capture_count = 1},
                 {Sample::random({1, 33, 31, 2}).add_to(graph, seed)});
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  subgraph_op(plugin, "ConvChain")
      .doc("Runs a subgraph that is a chain of convolutions with their epilogues on a few rows at a time.")
      .kernel(prepare_chain, {.accepts = gains_by_chaining})
      .example(add_chain_example);
}

}  // namespace ferrule::ops
