// A recurrent layer as one Scan for each direction, which gives it gradients of any order.
#include "control/subgraphs.hpp"
#include "recurrent/options.hpp"
#include "shape/movement.hpp"

namespace ferrule::ops::recurrent {
namespace {

Value times(Value rows, Value matrix) { return apply("MatMul", {rows, matrix}); }
Value with_axes(Value x, const Ints& axes) { return apply("Unsqueeze", {x, Editor(x).ints(axes)}); }
Values equal_parts(Value x, int64_t count) {
  return Editor(x).op("Split", {x}, {{"axis", -1}, {"num_outputs", count}}, count);
}

/// One step of one direction. `x` is the input's contribution to the gates, with the biases that can be added early.
struct Step {
  Value activate(int64_t role, Value sums) const {
    const Editor editor(sums);
    if (!std::isinf(options.clip)) {
      sums = editor.op("Clip", {sums, editor.scalar(-options.clip, sums), editor.scalar(options.clip, sums)});
    }
    return activations[role](sums);
  }

  Value gru(Value x, Value hidden) const {
    const Values from_input = equal_parts(x, 3);
    const Value product = times(hidden, weights);
    const Values from_hidden = equal_parts(bias ? product + bias : product, options.reset_first ? 2 : 3);
    const Value update = activate(0, from_input[0] + from_hidden[0]);
    const Value reset = activate(0, from_input[1] + from_hidden[1]);
    const Value recalled = options.reset_first ? times(reset * hidden, reset_weights) : reset * from_hidden[2];
    return (1 - update) * activate(1, from_input[2] + recalled) + update * hidden;
  }

  Values lstm(Value x, Value hidden, Value memory) const {
    const Values sums = equal_parts(x + times(hidden, weights), 4);
    const Values looks = peepholes ? equal_parts(peepholes, 3) : Values(3);
    const auto open = [&](int64_t gate) {
      return activate(0, peepholes ? sums[gate] + looks[gate] * memory : sums[gate]);
    };
    const Value input = open(0);
    memory = (options.couple_gates ? 1 - input : open(2)) * memory + input * activate(1, sums[3]);
    return {open(1) * activations[2](memory), memory};
  }

  Values operator()(Value x, Value hidden, Value memory) const {
    if (options.cell == Cell::kLstm) return lstm(x, hidden, memory);
    return {options.cell == Cell::kGru ? gru(x, hidden) : activate(0, x + times(hidden, weights)), Value()};
  }

  const Options& options;
  const Activation* activations;
  Value weights, reset_weights, bias, peepholes;
};

/// Returns the last hidden state, the last cell state, and every step's hidden state. `active` is a [steps, batch, 1]
/// mask, or empty.
Values scan_direction(const Decomposition& d, const Options& options, int64_t direction, Value x, Value active) {
  const auto part = [&](Input input, int64_t axis = 0) {
    return d.input(input) ? d.op("Gather", {d.input(input), d.integer(direction)}, {{"axis", axis}}) : Value();
  };
  const Value hidden_size = extent_of(d.input(kR), 2);
  const auto initial = [&](Input input) {
    return d.input(input) ? part(input, options.batch_first) : zeros(join({extent_of(x, 1), hidden_size}), x);
  };

  Value projected = times(x, d.op("Transpose", {part(kW)}));
  Value bias;
  if (d.input(kBias)) {
    const Values halves = equal_parts(part(kBias), 2);
    if (options.cell == Cell::kGru && !options.reset_first) bias = halves[1];
    projected = projected + (bias ? halves[0] : halves[0] + halves[1]);
  }
  Values weights{d.op("Transpose", {part(kR)}), Value()};
  if (options.reset_first) weights = d.op("Split", {weights[0], hidden_size * d.ints({2, 1})}, {{"axis", 1}}, 2);

  const Traversal way{.reversed = options.reverse || direction == 1};
  const ScanInputs inputs{{initial(kInitialHidden), options.cell == Cell::kLstm ? initial(kInitialCell) : Value()},
                          {projected, active},
                          {weights[0], weights[1], bias, part(kPeepholes)}};
  return add_scan(d, inputs, {way, way}, {way}, [&](const Editor& body, const ScanInputs& given) {
    const auto& [states, items, captures] = given;
    const Step step{options,    &options.activations[direction * options.roles], captures[0], captures[1], captures[2],
                    captures[3]};
    Values next = step(items[0], states[0], states[1]);
    next.push_back(active ? items[1] * next[0] : next[0]);
    for (const int i : {0, 1}) {
      if (active && next[i]) next[i] = body.op("Where", {items[1], next[i], states[i]});
    }
    return next;
  });
}

}  // namespace

Values decompose_layer(Decomposition& d, Cell cell) {
  if (kHalves.contains(d.input().dtype())) return via_float32(d);
  const Options options(d.node(), cell);
  const Value x = options.batch_first ? d.op("Transpose", {d.input()}, {{"perm", {1, 0, 2}}}) : d.input();
  Value active;
  if (const Value lengths = d.input(kLengths)) {
    active = with_axes(iota(extent_of(x, 0)), {1, 2}) < with_axes(cast(lengths, DType::int64), {1});
  }

  std::vector<Values> sweeps(options.directions);
  for (int64_t i = 0; i < options.directions; ++i) sweeps[i] = scan_direction(d, options, i, x, active);
  const auto stacked = [&](int64_t index, int64_t axis) {
    Values parts;
    for (const Values& sweep : sweeps) parts.push_back(with_axes(sweep[index], {axis}));
    return join(parts, axis);
  };
  const Value y = stacked(2, 1);
  return {options.batch_first ? d.op("Transpose", {y}, {{"perm", {2, 0, 1, 3}}}) : y, stacked(0, options.batch_first),
          cell == Cell::kLstm ? stacked(1, options.batch_first) : Value()};
}

}  // namespace ferrule::ops::recurrent
