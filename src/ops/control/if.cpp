#include "control/gradients.hpp"

namespace ferrule::ops {
namespace {

/// Returns the condition if inference already knows it. Requiring its value would split the plan at every If.
std::optional<bool> known_condition(const Infer& infer) {
  if (const auto elements = infer.elements(0); elements && elements->size() == 1 && known(*elements)) {
    return elements->front() != 0;
  }
  return std::nullopt;
}

Graph branch(Node node, bool condition) { return node.attr<Graph>(condition ? "then_branch" : "else_branch"); }

/// A branch that cannot be inferred fails whenever it is taken, so any outputs come from the other.
std::vector<Type> infer_both(const Infer& infer) {
  std::vector<Type> types;
  try {
    types = infer.subgraph(branch(infer.node(), false));
  } catch (const Error& error) {
    if (error.code() == FRL_ERROR_OUT_OF_MEMORY) throw;
    return infer.subgraph(branch(infer.node(), true));
  }
  std::vector<Type> others;
  try {
    others = infer.subgraph(branch(infer.node(), true));
  } catch (const Error& error) {
    if (error.code() == FRL_ERROR_OUT_OF_MEMORY) throw;
    return types;
  }
  for (size_t i = 0; i < types.size(); ++i) {
    const bool typed = types[i].dtype != DType::unknown && others[i].dtype != DType::unknown;
    require(!typed || types[i].kind == others[i].kind, "types differ: ", others[i], " and ", types[i]);
    types[i] = either(others[i], types[i]);
  }
  return types;
}

void infer_if(Infer& infer) {
  const int64_t captures = infer.input_count() - 1;
  for (const bool condition : {true, false}) {
    const frl_graph_info info = branch(infer.node(), condition).info();
    require(info.input_count == captures && info.output_count == infer.output_count(), "each branch must have ",
            captures, " inputs and ", infer.output_count(), " outputs, not ", info.input_count, " and ",
            info.output_count);
  }
  const Type cond = infer.type(0);
  require(!conflict(product(cond.shape), 1), "cond must have one element, but is ", cond);

  const std::optional<bool> condition = known_condition(infer);
  const std::vector<Type> types = condition ? infer.subgraph(branch(infer.node(), *condition)) : infer_both(infer);
  for (size_t i = 0; i < types.size(); ++i) infer.set_type(i, types[i]);
}

auto prepare_if(Prepare& prepare) {
  frl_subgraph* const then_branch = prepare.subgraph(branch(prepare.node(), true));
  frl_subgraph* const else_branch = prepare.subgraph(branch(prepare.node(), false));
  return
      [=](Call& call) { call.forward(call.in<uint8_t>()[0] != 0 ? then_branch : else_branch, call.input_count() - 1); };
}

void example_if(Editor& editor, uint64_t seed, bool condition) {
  const auto applying = [&](const char* op) {
    const GraphBuilder body(editor.context());
    body.add_output(body.op(op, {body.add_input("x", Type(DType::float32))}), "y");
    return body.finish();
  };
  const Value cond = editor.scalar(condition, DType::boolean);
  editor.add_node(
      {.op = "If", .attrs = {{"then_branch", applying("Neg")}, {"else_branch", applying("Tanh")}}, .capture_count = 1},
      {cond, Sample::random({2, 3}).add_to(editor, seed)});
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.op("If")
      .doc("Runs one of two subgraphs, and gives its outputs.")
      .input("cond", DType::boolean)
      .variadic_output("outputs", kAnyValue)
      .required_attr<Graph>("then_branch")
      .required_attr<Graph>("else_branch")
      .pure()
      .partial_types()
      .infer(infer_if)
      .kernel(prepare_if, {.kinds = kAnyKind, .growing_inputs = ~uint64_t{1}})
      .gradient(if_gradient)
      .example([](Editor& editor, uint64_t seed) { example_if(editor, seed, true); })
      .example([](Editor& editor, uint64_t seed) { example_if(editor, seed, false); });
}

}  // namespace ferrule::ops
