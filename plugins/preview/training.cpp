// The optimisers of ai.onnx.preview.training, and its op Gradient.
#include <ferrule/cpp/optimize.hpp>
#include <ferrule/plugin.hpp>

namespace ferrule::preview {
namespace {

constexpr const char* kTraining = "ai.onnx.preview.training";

/// One tensor's step. The rate and the count of steps so far have the tensor's dtype, and the gradient is regularised.
struct Update {
  Value rate, count, x, gradient;
  Values states;
};

/// Gives the new tensor, and then its new states.
using Optimizer = Values (*)(const Decomposition&, const Update&);

Values adagrad(const Decomposition& d, const Update& u) {
  const Value squares = u.states[0] + u.gradient * u.gradient, rate = u.rate / (1 + u.count * d.attr("decay_factor"));
  return {u.x - rate * u.gradient / (sqrt(squares) + d.attr("epsilon")), squares};
}

Values momentum(const Decomposition& d, const Update& u) {
  const auto mode = d.attr<std::string>("mode");
  require(mode == "standard" || mode == "nesterov", "mode must be standard or nesterov, not \"", mode, "\"");
  const Value weight = d.op("Where", {u.count > 0, d.scalar(d.attr<double>("beta"), u.x), d.scalar(1, u.x)});
  const Value velocity = u.states[0] * d.attr("alpha") + weight * u.gradient;
  return {u.x - u.rate * (mode == "standard" ? velocity : u.gradient + velocity * d.attr("alpha")), velocity};
}

Values adam(const Decomposition& d, const Update& u) {
  const auto alpha = d.attr<double>("alpha"), beta = d.attr<double>("beta");
  const Value mean = alpha * u.states[0] + (1 - alpha) * u.gradient;
  const Value squares = beta * u.states[1] + (1 - beta) * u.gradient * u.gradient;
  const Value unbiased = u.rate * sqrt(1 - pow(beta, u.count)) / (1 - pow(alpha, u.count));
  const Value rate = d.op("Where", {u.count > 0, unbiased, u.rate});
  const Value x = u.x - rate * mean / (sqrt(squares) + d.attr("epsilon"));
  return {x * (1 - d.attr<double>("norm_coefficient_post")), mean, squares};
}

/// After R and T come all tensors, then all gradients, and then all states of each kind. The outputs lack the
/// gradients.
Values update_each(const Decomposition& d, int64_t state_count, Optimizer optimizer) {
  const int64_t given = d.input_count() - 2, tensors = given / (2 + state_count);
  require(given == tensors * (2 + state_count) && d.output_count() == tensors * (1 + state_count), "each tensor needs ",
          2 + state_count, " inputs and ", 1 + state_count, " outputs, but there are ", given, " and ",
          d.output_count());
  Values outputs(d.output_count());
  for (int64_t i = 0; i < tensors; ++i) {
    const auto input = [&](int64_t kind) { return d.input(2 + kind * tensors + i); };
    const Value x = input(0);
    Update update{cast(d.input(0), x.dtype()), cast(d.input(1), x.dtype()), x,
                  x * d.attr("norm_coefficient") + input(1)};
    for (int64_t state = 0; state < state_count; ++state) update.states.push_back(input(2 + state));
    for (int64_t kind = 0; const Value result : optimizer(d, update)) outputs[kind++ * tensors + i] = result;
  }
  return outputs;
}

OpBuilder& optimizer_op(Plugin& plugin, const char* name, int64_t state_count, Optimizer optimizer,
                        const Attrs& example = {}) {
  constexpr DTypes kReals = dtypes_of<float, double>;
  std::vector inputs{Sample::scalar(0.1), Sample::scalar(2, DType::int64)};
  inputs.resize(4 + state_count, Sample::random({2, 3}, 0.5, 2));
  return plugin.op(kTraining, name)
      .pure()
      .flags(FRL_OP_YIELDS)
      .input("R", kReals)
      .input("T", DType::int64)
      .variadic_input("inputs", kReals)
      .variadic_output("outputs", kReals)
      .attr("norm_coefficient", 0.0F)
      .decompose([=](Decomposition& d) { return update_each(d, state_count, optimizer); })
      .example(inputs, example, 1 + state_count);
}

/// Gradient's attributes name the part of the surrounding graph to differentiate, so only a pass can expand it.
void expand_gradient(const Editor& editor, Node node) {
  const auto xs = node.attr<Strings>("xs");
  Strings names = xs;
  for (const std::string& name : node.attr_or("zs", Strings())) names.push_back(name);
  require(std::ssize(names) == node.input_count() && node.output_count() <= std::ssize(xs), "node \"", node.name(),
          "\" (Gradient) must have an input for each of xs and zs, and at most an output for each of xs");

  const GraphBuilder part(editor.context(), editor.finish());
  Values inputs;
  for (const std::string& name : names) inputs.push_back(part.value(name));
  part.cut(inputs, {part.value(node.attr<std::string>("y"))});
  part.set_outputs({part.op("ReduceSum", {part.outputs()[0]}, {{"keepdims", 0}})});
  const Graph function = part.finish();
  const Values results = editor.add_graph(grad(function, function.output_names()[0], xs), node.inputs());
  editor.replace(node, {results.begin() + 1, results.end()});
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  optimizer_op(plugin, "Adagrad", 1, adagrad)
      .doc("One step of Adagrad for each tensor.")
      .attr("decay_factor", 0.0F)
      .attr("epsilon", 1e-6F);

  optimizer_op(plugin, "Momentum", 1, momentum, {{"alpha", 0.9}, {"beta", 0.5}, {"mode", "nesterov"}})
      .doc("One step of gradient descent with momentum for each tensor.")
      .required_attr<double>("alpha")
      .required_attr<double>("beta")
      .required_attr<std::string>("mode", "standard or nesterov.");

  optimizer_op(plugin, "Adam", 2, adam)
      .doc("One step of Adam for each tensor.")
      .attr("alpha", 0.9F)
      .attr("beta", 0.999F)
      .attr("epsilon", 1e-6F)
      .attr("norm_coefficient_post", 0.0F);

  // Gradient has no schema, since nothing could run it. This pass runs first, or clean-up might remove its values.
  plugin.pass("expand_gradients")
      .doc("Replaces each ai.onnx.preview.training::Gradient by the nodes that compute it.")
      .stage(FRL_STAGE_CLEAN_UP, INT32_MIN)
      .run([](Pass& pass) {
        for (const Node node : pass.nodes()) {
          if (node.info().op == nullptr && node.op() == concat(kTraining, "::Gradient")) expand_gradient(pass, node);
        }
      });
}

}  // namespace ferrule::preview
