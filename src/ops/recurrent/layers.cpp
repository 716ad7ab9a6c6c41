// RNN, GRU and LSTM. One GEMM computes the input's contribution to the gates for all steps, so that each step only has
// to multiply the hidden state.
#include "kernels/cells.hpp"
#include "recurrent/options.hpp"
#include "recurrent/weights.hpp"

namespace ferrule::ops::recurrent {
namespace {

void infer_layer(const Infer& infer, Cell cell) {
  const Options options(infer.node(), cell);
  const Shape x = infer.shape(kX);
  require(x.size() == 3 && infer.rank(kR) == 3, "X and R must have rank 3, but are ", x, " and ", infer.shape(kR));
  const Dim steps = x[options.batch_first ? 1 : 0];
  const Dim batch = x[options.batch_first ? 0 : 1];
  const auto declared = infer.attr_or<int64_t>("hidden_size", 1);
  require(declared > 0, "hidden_size must be positive, not ", declared);
  const Dim hidden = infer.has_attr("hidden_size") ? declared : infer.shape(kR)[2];
  const Dim directions = options.directions;
  const Dim width = hidden * options.gates;
  const Shape state = options.batch_first ? Shape{batch, directions, hidden} : Shape{directions, batch, hidden};

  const auto expect = [&](Input input, const char* name, const Shape& wanted) {
    if (!infer.has_input(input)) return;
    const Shape given = infer.shape(input);
    require(std::ranges::equal(given, wanted, [](Dim a, Dim b) { return !conflict(a, b); }), name,
            " must have the shape ", wanted, ", not ", given);
  };
  expect(kW, "W", {directions, width, x[2]});
  expect(kR, "R", {directions, width, hidden});
  expect(kBias, "B", {directions, width * 2});
  expect(kLengths, "sequence_lens", {batch});
  expect(kInitialHidden, "initial_h", state);
  expect(kInitialCell, "initial_c", state);
  expect(kPeepholes, "P", {directions, hidden * 3});

  infer.set_shape(
      kY, options.batch_first ? Shape{batch, steps, directions, hidden} : Shape{steps, directions, batch, hidden});
  infer.set_shape(kFinalHidden, state);
  infer.set_shape(kFinalCell, state);
}

template <class T>
class Layer : Options {
 public:
  Layer(const Prepare& prepare, Cell kind) : Options(prepare.node(), kind) {
    const Ints x = prepare.dims(kX);
    steps_ = x[batch_first ? 1 : 0];
    batch_ = x[batch_first ? 0 : 1];
    inputs_ = x[2];
    hidden_ = prepare.dims(kR)[2];
    width_ = gates * hidden_;
    fused_ = plain && std::same_as<T, float>;

    from_input_ = {0, width_, inputs_};
    from_hidden_ = {from_input_.end(), reset_first ? 2 * hidden_ : width_, hidden_};
    from_reset_ = {from_hidden_.end(), width_ - from_hidden_.outputs(), hidden_};
    const int64_t weights = directions * from_reset_.end();
    const Array w = prepare.constant(kW);
    const Array r = prepare.constant(kR);
    if (w && r) {
      packed_ = prepare.pack<T>({kW, kR}, 0, weights, [&](T* block) { pack(w.data<T>(), r.data<T>(), block); });
    }
    work_offset_ = w && r ? 0 : weights;
    prepare.scratch<T>((((Dim(steps_) + 1) * width_ + 2 * hidden_) * batch_ + work_offset_).value());
  }

  void operator()(Call& call) const {
    for (const int32_t length : call.in<int32_t>(kLengths)) {
      require(0 <= length && length <= steps_, "sequence length ", length, " is out of range for ", steps_, " steps");
    }
    const T* weights = packed_;
    if (weights == nullptr) {
      pack(call.in<T>(kW).data(), call.in<T>(kR).data(), call.scratch<T>());
      weights = call.scratch<T>();
    }
    for (int64_t direction = 0; direction < directions; ++direction) {
      sweep(call, direction, weights + direction * from_reset_.end());
    }
  }

 private:
  /// What one direction works with. Each of the rows belongs to one sample.
  struct Sweep {
    const T *weights, *bias, *peepholes;
    const Activation* activations;
    Rows<T> gates, hidden, cell;
    kernels::Parallel parallel;
  };

  void pack(const T* w, const T* r, T* block) const {
    for (int64_t direction = 0; direction < directions; ++direction, block += from_reset_.end()) {
      from_input_.pack(w + direction * width_ * inputs_, block);
      from_hidden_.pack(r + direction * width_ * hidden_, block);
      from_reset_.pack(r + (direction * width_ + from_hidden_.outputs()) * hidden_, block);
    }
  }

  /// One direction's part of an initial or final state.
  Rows<T> state_rows(View view, int64_t direction) const {
    if (!view) return {};
    if (batch_first) return {view.data<T>() + direction * hidden_, directions * hidden_};
    return {view.data<T>() + direction * batch_ * hidden_, hidden_};
  }

  Rows<T> output_rows(View y, int64_t direction, int64_t step) const {
    if (!y) return {};
    if (batch_first) return {y.data<T>() + (step * directions + direction) * hidden_, steps_ * directions * hidden_};
    return {y.data<T>() + (step * directions + direction) * batch_ * hidden_, hidden_};
  }

  /// A state that is left out is zero.
  void copy_state(Rows<const T> from, Rows<T> to) const {
    for (int64_t sample = 0; to.data != nullptr && sample < batch_; ++sample) {
      from.data != nullptr ? std::copy_n(from[sample], hidden_, to[sample]) : std::fill_n(to[sample], hidden_, T{});
    }
  }

  void sweep(const Call& call, int64_t direction, const T* weights) const {
    const auto part = [&](Input input, int64_t offset) {
      return call.input(input) ? call.in<T>(input).data() + offset : nullptr;
    };
    T* const projected = call.scratch<T>() + work_offset_;
    T* const gate_sums = projected + steps_ * batch_ * width_;
    T* const states = gate_sums + batch_ * width_;
    const Sweep s{.weights = weights,
                  .bias = part(kBias, (2 * direction + 1) * width_),
                  .peepholes = part(kPeepholes, 3 * direction * hidden_),
                  .activations = &activations[direction * roles],
                  .gates = {gate_sums, width_},
                  .hidden = {states, hidden_},
                  .cell = {states + batch_ * hidden_, hidden_},
                  .parallel = parallel(call)};
    from_input_.apply(weights, steps_ * batch_, {call.in<T>(kX).data(), inputs_}, part(kBias, 2 * direction * width_),
                      {}, {projected, width_}, s.parallel);
    copy_state(state_rows(call.input(kInitialHidden), direction), s.hidden);
    if (cell == Cell::kLstm) copy_state(state_rows(call.input(kInitialCell), direction), s.cell);

    const auto lengths = call.in<int32_t>(kLengths);
    for (int64_t done = 0; done < steps_; ++done) {
      if (done % 256 == 255) call.check_cancelled();
      const int64_t step = reverse || direction == 1 ? steps_ - 1 - done : done;
      const Rows<const T> x = batch_first ? Rows<const T>{projected + step * width_, steps_ * width_}
                                          : Rows<const T>{projected + step * batch_ * width_, width_};
      multiply(s, x);
      const Rows<T> y = output_rows(call.output(kY), direction, step);
      for (int64_t sample = 0; sample < batch_; ++sample) {
        const bool active = lengths.empty() || step < lengths[sample];
        if (active) update(s, x[sample], sample);
        if (y.data == nullptr) continue;
        active ? std::copy_n(s.hidden[sample], hidden_, y[sample]) : std::fill_n(y[sample], hidden_, T{});
      }
    }
    copy_state(s.hidden, state_rows(call.output(kFinalHidden), direction));
    copy_state(s.cell, state_rows(call.output(kFinalCell), direction));
  }

  /// Adds the hidden state's contribution to each gate to the input's, `x`. A GRU with `linear_before_reset` keeps the
  /// two separate.
  void multiply(const Sweep& s, Rows<const T> x) const {
    const bool apart = cell == Cell::kGru && !reset_first;
    from_hidden_.apply(s.weights, batch_, s.hidden, s.bias, apart ? Rows<const T>() : x, s.gates, s.parallel);
    if (!reset_first) return;
    for (int64_t sample = 0; sample < batch_; ++sample) {
      T* const reset = s.gates[sample] + hidden_;
      activate(s.activations[0], s.gates[sample], 2 * hidden_);
      std::transform(reset, reset + hidden_, s.hidden[sample], reset, std::multiplies());
    }
    const int64_t candidate = 2 * hidden_;
    from_reset_.apply(s.weights, batch_, s.gates.from_column(hidden_), s.bias ? s.bias + candidate : nullptr,
                      x.from_column(candidate), s.gates.from_column(candidate), s.parallel);
  }

  void activate(const Activation& activation, T* sums, int64_t count) const {
    if (!std::isinf(clip)) {
      std::transform(sums, sums + count, sums,
                     [&](T sum) { return static_cast<T>(std::clamp<double>(sum, -clip, clip)); });
    }
    activation(sums, count);
  }

  void update(const Sweep& s, const T* x, int64_t sample) const {
    T* const sums = s.gates[sample];
    T* const hidden = s.hidden[sample];
    if constexpr (std::same_as<T, float>) {
      if (fused_ && cell == Cell::kLstm) return cells_.lstm(sums, s.cell[sample], hidden, hidden_);
      if (fused_ && cell == Cell::kGru) return cells_.gru(x, sums, hidden, hidden_);
    }
    if (cell == Cell::kLstm) return update_lstm(s, sums, s.cell[sample], hidden);
    if (cell == Cell::kGru) return update_gru(s, x, sums, hidden);
    activate(s.activations[0], sums, hidden_);
    std::copy_n(sums, hidden_, hidden);
  }

  void update_gru(const Sweep& s, const T* x, T* sums, T* hidden) const {
    const int64_t n = hidden_;
    T* const candidate = sums + 2 * n;
    if (!reset_first) {
      std::transform(sums, candidate, x, sums, std::plus());
      activate(s.activations[0], sums, 2 * n);
      for (int64_t i = 0; i < n; ++i) candidate[i] = x[2 * n + i] + sums[n + i] * candidate[i];
    }
    activate(s.activations[1], candidate, n);
    for (int64_t i = 0; i < n; ++i) hidden[i] = (1 - sums[i]) * candidate[i] + sums[i] * hidden[i];
  }

  void update_lstm(const Sweep& s, T* sums, T* memory, T* hidden) const {
    const int64_t n = hidden_;
    const auto open = [&](int64_t index) {
      T* const gate = sums + index * n;
      for (int64_t i = 0; s.peepholes != nullptr && i < n; ++i) gate[i] += s.peepholes[index * n + i] * memory[i];
      activate(s.activations[0], gate, n);
      return gate;
    };
    const T* input = open(0);
    const T* forget = open(2);
    T* const candidate = sums + 3 * n;
    activate(s.activations[1], candidate, n);
    for (int64_t i = 0; i < n; ++i) {
      memory[i] = (couple_gates ? 1 - input[i] : forget[i]) * memory[i] + input[i] * candidate[i];
    }
    const T* output = open(1);
    std::copy_n(memory, n, hidden);
    s.activations[2](hidden, n);
    std::transform(hidden, hidden + n, output, hidden, std::multiplies());
  }

  int64_t steps_, batch_, inputs_, hidden_, width_;
  bool fused_;
  /// `from_reset_` holds the rows of R that can only be applied after the reset gate, if there are any.
  PackedMatrix<T> from_input_, from_hidden_, from_reset_;
  const T* packed_ = nullptr;
  int64_t work_offset_;  // Weights that are not constant are packed on each call, at the start of the scratch.
  kernels::Cells cells_ = kernels::recurrent_cells();
};

OpBuilder& layer(Plugin& plugin, const char* name, Cell cell) {
  const Accepts t = same(kFloats);
  const int64_t width = 3 * static_cast<int64_t>(cell);
  const int64_t outputs = cell == Cell::kLstm ? 3 : 2;
  const auto random = [](Ints dims) { return Sample::random(std::move(dims), -1, 1); };
  return plugin.op(name)
      .input("X", t)
      .input("W", t)
      .input("R", t)
      .optional_input("B", t)
      .optional_input("sequence_lens", DType::int32)
      .optional_input("initial_h", t)
      .optional_output("Y", t)
      .optional_output("Y_h", t)
      .optional_attr<Floats>("activation_alpha")
      .optional_attr<Floats>("activation_beta")
      .optional_attr<Strings>("activations")
      .optional_attr<double>("clip", "Bounds the sums that enter the gates.")
      .attr("direction", "forward")
      .optional_attr<int64_t>("hidden_size")
      .attr("layout", 0, "Whether the batch is the first axis.")
      .pure()
      .infer([cell](Infer& infer) { infer_layer(infer, cell); })
      .kernel<float, double>([cell]<class T>(Prepare& prepare) { return Layer<T>(prepare, cell); })
      .decompose([cell](Decomposition& d) { return decompose_layer(d, cell); })
      .example({random({4, 2, 5}), random({1, width, 5}), random({1, width, 3})}, {{"hidden_size", 3}}, outputs)
      .example({random({2, 4, 5}), random({2, width, 5}), random({2, width, 3}), random({2, 2 * width}),
                Sample::of({2}, {4, 2}, DType::int32), random({2, 2, 3})},
               {{"hidden_size", 3}, {"direction", "bidirectional"}, {"layout", 1}, {"clip", 1.5}}, outputs);
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  layer(plugin, "RNN", Cell::kRnn).doc("Runs a simple recurrent layer over a batch of sequences.");

  layer(plugin, "GRU", Cell::kGru)
      .doc("Runs a layer of gated recurrent units over a batch of sequences.")
      .attr("linear_before_reset", 0, "Whether the reset gate acts after the state is multiplied by R.")
      .example(
          {Sample::random({3, 2, 2}), Sample::random({1, 6, 2}), Sample::random({1, 6, 2}), Sample::random({1, 12})},
          {{"linear_before_reset", 1},
           {"direction", "reverse"},
           {"activations", Strings{"Sigmoid", "ScaledTanh"}},
           {"activation_alpha", Floats{0.5}}},
          2);

  const Sample gates = Sample::random({1, 8, 2}, -1, 1), state = Sample::random({1, 2, 2});
  const std::vector<Sample> with_peepholes{Sample::random({3, 2, 2}),    gates, gates, {}, {}, state, state,
                                           Sample::random({1, 6}, -1, 1)};
  layer(plugin, "LSTM", Cell::kLstm)
      .doc("Runs a long short-term memory layer over a batch of sequences.")
      .optional_input("initial_c", same(kFloats))
      .optional_input("P", same(kFloats))
      .optional_output("Y_c", same(kFloats))
      .attr("input_forget", 0, "Whether the forget gate is one minus the input gate.")
      .example(with_peepholes, {}, 3)
      .example(with_peepholes, {{"input_forget", 1}, {"activations", Strings{"HardSigmoid", "Elu", "Softsign"}}}, 3);
}

}  // namespace ferrule::ops::recurrent
