// Recurrent layers, and operators on batches of sequences that differ in length.
#include "operators/rules.hpp"

namespace ferrule::mxnet {
namespace {

/// How ONNX runs one of MXNet's modes.
struct Cell {
  const char* op;
  Ints gate_order;  ///< For each of ONNX's gates, the index of that gate in MXNet.
  Attrs attrs;
};

Cell cell_for(const std::string& mode, int64_t directions) {
  if (mode == "lstm") return {"LSTM", {0, 3, 1, 2}};
  if (mode == "gru") return {"GRU", {1, 0, 2}, {{"linear_before_reset", 1}}};
  return {"RNN", {0}, {{"activations", Strings(directions, mode == "rnn_relu" ? "Relu" : "Tanh")}}};
}

/// All parameters are in one vector: the input and state weights of each layer and direction, and then their biases.
Values recurrent(const Op& op) {
  const int64_t hidden = op.integer("state_size"), layers = op.integer("num_layers"),
                directions = 1 + op.flag("bidirectional");
  require(hidden > 0 && layers > 0, "state_size and num_layers must be positive");
  Cell cell = cell_for(op.text("mode"), directions);
  cell.attrs.emplace_back("hidden_size", hidden);
  cell.attrs.emplace_back("direction", directions == 2 ? "bidirectional" : "forward");
  const int64_t gates = std::ssize(cell.gate_order), states = gates == 4 ? 2 : 1;

  const Value parameters = op.in(1);
  const int64_t total = size_of(parameters, 0), rows = directions * gates * hidden;
  const Dim other_columns = Dim(layers) * (hidden + 2) + Dim(layers - 1) * directions * hidden;
  const int64_t input_width = total / rows - other_columns.value();
  require(total % rows == 0 && input_width > 0, total, " parameters do not fit ", layers, " layers of size ", hidden);
  int64_t next_weight = 0, next_bias = total - 2 * layers * rows;
  const auto take_gates = [&](int64_t& offset, int64_t width) {
    const int64_t begin = std::exchange(offset, offset + gates * hidden * width);
    const Value stacked = reshape(slice(parameters, 0, begin, offset), {gates, -1});
    return reshape(apply("Gather", {stacked, op.ints(cell.gate_order)}), {1, -1, width});
  };

  Value x = op.in();
  const Value lengths = op.flag("use_sequence_length") ? cast(op.in(2 + states), DType::int32) : Value();
  std::vector<Values> final_states(states);
  for (int64_t layer = 0; layer < layers; ++layer) {
    if (layer > 0 && op.number("p", 0) > 0) x = op.emit("Dropout", {x, op.scalar(op.number("p"), DType::float32)});
    Values w, r, b;
    for (int64_t direction = 0; direction < directions; ++direction) {
      w.push_back(take_gates(next_weight, layer == 0 ? input_width : directions * hidden));
      r.push_back(take_gates(next_weight, hidden));
      b.insert(b.end(), {take_gates(next_bias, 1), take_gates(next_bias, 1)});
    }
    Values inputs{x, concatenate(w, 0), concatenate(r, 0), reshape(concatenate(b, 0), {directions, -1}), lengths};
    for (int64_t state = 0; state < states; ++state) {
      const Value initial = slice(op.in(2 + state), 0, layer * directions, (layer + 1) * directions);
      inputs.push_back(fill(initial, join_sizes(op, {directions, extent(x, 1), hidden})));
    }
    const Values outputs = op.emit(cell.op, inputs, cell.attrs, 1 + states);
    x = reshape(transpose(outputs[0], {0, 2, 1, 3}), {0, 0, directions * hidden});
    for (int64_t state = 0; state < states; ++state) final_states[state].push_back(outputs[1 + state]);
  }
  Values results{x};
  for (int64_t state = 0; op.flag("state_outputs") && state < states; ++state)
    results.push_back(concatenate(final_states[state], 0));
  return results;
}

// Time is the node's axis, 0 or 1, and the batch is the other of the two.

Value sequence_lengths(const Op& op) { return cast(op.in(1), DType::int64); }

Value sequence_mask(const Op& op) {
  const Value x = op.in();
  if (!op.flag("use_sequence_length")) return x;
  const int64_t time = op.integer("axis", 0);
  return where(along(positions(x, time), x, time) < along(sequence_lengths(op), x, 1 - time), x, op.number("value", 0));
}

Value sequence_last(const Op& op) {
  const int64_t time = op.integer("axis", 0);
  if (!op.flag("use_sequence_length")) return pick(op.in(), time, -1);
  return op.emit("GatherND", {move_axis(op.in(), time, 1), unsqueeze(sequence_lengths(op) - 1, {1})},
                 {{"batch_dims", 1}});
}

Value sequence_reverse(const Op& op) {
  const Value x = op.in();
  return op.emit("ReverseSequence",
                 {x, op.flag("use_sequence_length") ? sequence_lengths(op) : fill(extent(x, 0), extent(x, 1))});
}

Dims sequence_needs(const Use& use) { return use.input == 0 ? use.output : Ints{kOpen}; }

}  // namespace

void add_sequences(Rules& rules) {
  rules
      .add("RNN",
           "state_size num_layers bidirectional p state_outputs use_sequence_length lstm_state_clip_nan "
           "mode=lstm|gru|rnn_relu|rnn_tanh",
           recurrent)
      .with([](const Use& use) {
        const size_t last_state = use.settings.text("mode", "") == "lstm" ? 3 : 2;
        return Dims(Ints(use.input == 1 || use.input > last_state ? 1 : 3, kOpen));
      });
  rules.add("SequenceMask", "use_sequence_length value axis=0|1", sequence_mask).with(sequence_needs);
  rules.add("SequenceReverse", "use_sequence_length axis=0", sequence_reverse).with(sequence_needs);
  rules.add("SequenceLast", "use_sequence_length axis=0|1", sequence_last).with(ranks({0, 1}));
}

}  // namespace ferrule::mxnet
