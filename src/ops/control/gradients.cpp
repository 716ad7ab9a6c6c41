#include "control/gradients.hpp"

#include <ferrule/cpp/optimize.hpp>

#include "support/planning.hpp"

namespace ferrule::ops {
namespace {

Values slice_of(const Values& values, int64_t begin, int64_t end) {
  return {values.begin() + begin, values.begin() + end};
}
Values rest_of(const Values& values, int64_t begin) { return {values.begin() + begin, values.end()}; }

Values joined(std::initializer_list<Values> lists) {
  Values all;
  for (const Values& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

Value zero_grad(Value x) { return apply("Expand", {Editor(x).scalar(0, x), apply("Shape", {x})}); }

Values output_grads(const Gradient& g) {
  Values grads(g.output_count());
  for (int64_t i = 0; i < g.output_count(); ++i) grads[i] = g.output_grad(i);
  return grads;
}

/// Whether a second run of the node gives what the first did, and does nothing else.
bool is_repeatable(Node node) {
  if (node.is_pure()) return true;
  if (node.is("Dropout")) {
    const Value training = node.input(2);
    return !training || (training.constant() && training.elements() == Shape{0});
  }
  const auto has_repeatable_nodes = [](AttrView attr) {
    return attr.type() != FRL_ATTR_GRAPH || std::ranges::all_of(attr.as<Graph>().nodes(), is_repeatable);
  };
  return (node.is("If") || node.is("Loop") || node.is("Scan")) &&
         std::ranges::all_of(node.attrs(), has_repeatable_nodes);
}

/// Returns the node's inputs, with an empty `Value` in place of each one whose gradient is not needed.
Values wanted_inputs(const Gradient& g) {
  if (!is_repeatable(g.node())) {
    throw Error(FRL_ERROR_UNSUPPORTED, "a subgraph that is random or has effects cannot be run again for its gradient");
  }
  Values wanted = g.inputs();
  for (int64_t i = 0; i < g.input_count(); ++i) wanted[i] = g.wants(i) ? wanted[i] : Value();
  return wanted;
}

/// Adds the vector-Jacobian product of `graph` at `inputs`. `seeds` are the gradients of its outputs, and gradients are
/// computed for the inputs whose entries in `wanted` are not empty.
Values pull_back(const Editor& editor, const Graph& graph, const Values& inputs, const Values& seeds,
                 const Values& wanted) {
  const Values operands = joined({inputs, seeds});
  const Graph weighted_sum = make_graph(editor.context(), operands, [&](const Editor& inner, const Values& given) {
    const Values outputs = splice(inner, graph, given);
    Value total = inner.scalar(0, DType::float64);
    for (size_t i = 0; i < seeds.size(); ++i) {
      if (!seeds[i]) continue;
      const Value term = apply("ReduceSum", {outputs[i] * given[inputs.size() + i]}, {{"keepdims", 0}});
      total = total + cast(term, DType::float64);
    }
    return Values{total};
  });

  const Strings names = weighted_sum.input_names();
  Strings sources;
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (wanted[i]) sources.push_back(names[i]);
  }
  const PassRequest request{"gradient", {{"of", weighted_sum.output_names()[0]}, {"wrt", sources}}};
  const Graph backward = optimize(weighted_sum, {.passes = {request}, .default_passes = false});
  return laid_out(rest_of(splice(editor, backward, present(operands)), 1), wanted);
}

/// Runs the node again, and stacks what each iteration starts from: the counters and the carried values.
Values record_iterations(const Gradient& g, const BodyLayout& layout) {
  const int64_t count = layout.first_input + layout.carried;
  if (count == 0) return {};
  const auto body = g.attr<Graph>("body");
  NodeDesc recorder{.op = g.node().op(),
                    .attrs = attrs_without(g.node(), {"body", "scan_output_axes", "scan_output_directions"}),
                    .output_count = layout.carried + count,
                    .capture_count = g.node().info().capture_count};
  recorder.attrs.emplace_back(
      "body", make_graph(g.context(), body.inputs(), [&](const Editor& step, const Values& inputs) {
        const Values outputs = splice(step, body, inputs);
        return joined({slice_of(outputs, 0, layout.first_output + layout.carried), slice_of(inputs, 0, count)});
      }));
  return rest_of(g.add_node(recorder, g.inputs()).outputs(), layout.carried);
}

}  // namespace

Values if_gradient(Gradient& g) {
  const Values wanted = rest_of(wanted_inputs(g), 1);
  const int64_t captures = std::ssize(wanted);
  const Values operands = joined({rest_of(g.inputs(), 1), output_grads(g)});
  NodeDesc backward{
      .op = "If", .output_count = std::ssize(present(wanted)), .capture_count = std::ssize(present(operands))};
  for (const char* name : {"then_branch", "else_branch"}) {
    const auto differentiate = [&](const Editor& branch, const Values& inputs) {
      return pull_back(branch, g.attr<Graph>(name), slice_of(inputs, 0, captures), rest_of(inputs, captures), wanted);
    };
    backward.attrs.emplace_back(name, make_graph(g.context(), operands, differentiate));
  }
  const Node node = g.add_node(backward, joined({{g.input()}, present(operands)}));
  return joined({{Value()}, laid_out(node.outputs(), wanted)});
}

Values iteration_gradient(const Gradient& g, const BodyLayout& layout, const std::vector<Traversal>& reading,
                          const std::vector<Traversal>& stacking) {
  const Values inputs = g.inputs(), grads = output_grads(g);
  const int64_t first_scanned = layout.first_input + layout.carried,
                first_capture = first_scanned + std::ssize(reading);

  // For each input, the backward Scan carries the gradient of a loop-carried value, or the running sum for a capture.
  Values wanted = wanted_inputs(g), totals(inputs.size());
  for (int64_t i = layout.first_input; i < first_scanned; ++i) {
    if ((kIntegers | DType::boolean | DType::string).contains(inputs[i].dtype())) continue;
    const Value last = grads[i - layout.first_input];
    wanted[i] = totals[i] = last ? last : zero_grad(inputs[i]);
  }
  for (size_t i = first_capture; i < inputs.size(); ++i) totals[i] = wanted[i] ? zero_grad(inputs[i]) : Value();

  const auto step_back = [&](const Editor& step, const ScanInputs& given) {
    const Values seeds = joined({Values(layout.first_output), slice_of(given.states, layout.first_input, first_scanned),
                                 rest_of(given.scanned, first_capture)});
    const Values operands = joined({slice_of(given.scanned, 0, first_capture), given.captures});
    const Values terms = pull_back(step, g.attr<Graph>("body"), operands, seeds, wanted);
    Values next = given.states;
    for (int64_t i = 0; i < std::ssize(next); ++i) {
      if (next[i]) next[i] = i < first_scanned ? terms[i] : next[i] + terms[i];
    }
    return joined({next, slice_of(terms, first_scanned, first_capture)});
  };

  std::vector<Traversal> ways_back(first_scanned);
  ways_back.insert(ways_back.end(), reading.begin(), reading.end());
  ways_back.insert(ways_back.end(), stacking.begin(), stacking.end());
  for (Traversal& way : ways_back) way.reversed = !way.reversed;
  const Values scanned = joined(
      {record_iterations(g, layout), slice_of(inputs, first_scanned, first_capture), rest_of(grads, layout.carried)});
  const Values results = add_scan(g, {totals, scanned, rest_of(inputs, first_capture)}, ways_back,
                                  {ways_back.begin() + first_scanned, ways_back.begin() + first_capture}, step_back);
  return joined({slice_of(results, 0, first_scanned), rest_of(results, g.input_count()),
                 slice_of(results, first_capture, g.input_count())});
}

}  // namespace ferrule::ops
