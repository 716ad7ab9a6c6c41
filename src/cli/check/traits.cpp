/// Whether an op has the traits that it declares.
#include <cstring>

#include "check/trial.hpp"

namespace ferrule::cli {
namespace {

frl_run_options seeded(uint64_t seed) { return {.seed = seed, .flags = FRL_RUN_SEEDED}; }

/// Lets the host reuse the memory of `input` for `result`, and returns whether the kernel really got the same buffer.
bool run_aliased(const Trial& trial, size_t input, size_t result, const std::string& when) {
  // The host never overwrites a graph input, so the node is given a copy, which the host may overwrite.
  const Sketch sketch = trial.sketch();
  sketch.editor.set_input(sketch.node, input, apply(kCopyOp, {sketch.node.input(input)}));
  const Program program = trial.compile(sketch, sketch.finish(sketch.results()), trial.compile_options());

  struct Watch {
    int64_t input;
    int64_t output;
    bool shared = false;
  } watch{static_cast<int64_t>(input), static_cast<int64_t>(trial.output_index(result))};
  const auto trace = [](void* data, const frl_trace_event* event) -> frl_error* {
    Watch& watch = *static_cast<Watch*>(data);
    const frl_call& call = *event->call;
    if (watch.input >= call.input_count || watch.output >= call.output_count) return nullptr;
    const frl_view* source = call.inputs[watch.input];
    const frl_view* target = call.outputs[watch.output];
    watch.shared |= source != nullptr && target != nullptr && source->data == target->data;
    return nullptr;
  };
  trial.expect_as_before(when, program.run(trial.inputs(), {.trace = trace, .trace_data = &watch}));
  return watch.shared;
}

bool can_share(const Array& input, const Array& output) {
  return is_plain(input) && is_plain(output) && kNumbersAndBool.contains(input.dtype()) && input.size() > 0 &&
         input.dtype() == output.dtype() && dims_of(input) == dims_of(output);
}

}  // namespace

void check_pure(const Trial& trial) {
  const Program program = trial.program();
  const Arrays others = trial.other_inputs();
  trial.expect_equal("on a second run", program.run(trial.inputs(), seeded(~trial.args().seed)), trial.outputs());
  trial.expect_equal("after a call on other inputs", program.run(others), trial.program().run(others));
  trial.expect_equal("on a later call", program.run(trial.inputs()), trial.outputs());
}

void check_random(const Trial& trial) {
  constexpr uint64_t kSeeds = 16;
  const Program program = trial.program();
  const auto equal = [&](const Array& a, const Array& b) { return !difference(trial.context(), a, b); };
  bool varies = false;
  for (uint64_t step = 1; step <= kSeeds && !varies; ++step) {
    varies = !std::ranges::equal(program.run(trial.inputs(), seeded(trial.args().seed + step)), trial.outputs(), equal);
  }
  trial.expect_equal("with the same seed again", program.run(trial.inputs()), trial.outputs());
  if (!varies) throw NotChecked("every seed gives the same result");
}

void check_commutative(const Trial& trial) {
  Case swapped = trial.source();
  std::swap(swapped.inputs[0], swapped.inputs[1]);
  trial.expect_as_before("with the inputs swapped", trial.on(std::move(swapped)).outputs());
}

void check_view(const Trial& trial) {
  const Array& input = trial.inputs()[0];
  const Array& output = trial.outputs()[0];
  if (input.byte_size() != output.byte_size() ||
      (input.size() > 0 && std::memcmp(input.data(), output.data(), input.byte_size()) != 0)) {
    throw Finding(concat(trial.output_label(0), " is not the bytes of ", trial.input_label(0)));
  }
}

void check_state(const Trial& trial) {
  const Program program = trial.program();
  const Arrays inputs[] = {trial.inputs(), trial.other_inputs(), trial.inputs()};
  const auto call = [&](const State& state, int step) { return program.run(inputs[step], {.state = state.get()}); };

  const State state = program.op().create_state();
  const Arrays expected[] = {call(state, 0), call(state, 1), call(state, 2)};
  trial.expect_equal("with a new state", expected[0], trial.outputs());
  state.reset();
  trial.expect_equal("after a reset", call(state, 0), expected[0]);
  const State clone = state.clone();
  for (const int step : {1, 2}) trial.expect_equal("in a clone of the state", call(clone, step), expected[step]);
  for (const int step : {1, 2}) trial.expect_equal("after its clone has gone on", call(state, step), expected[step]);
}

Aliases mutated_inputs(const Trial& trial) {
  const frl_op_desc& op = trial.op();
  Aliases aliases;
  for (size_t result = 0; op.output_count > 0 && result < trial.outputs().size(); ++result) {
    const size_t index = trial.output_index(result);
    const size_t port = std::min<size_t>(index, op.output_count - 1);
    const size_t input = op.outputs[port]->mutated_input + (index - port);
    if ((op.outputs[port]->flags & FRL_PORT_MUTATES) != 0 && input < trial.inputs().size() &&
        can_share(trial.inputs()[input], trial.outputs()[result])) {
      aliases.emplace_back(input, result);
    }
  }
  return aliases;
}

Aliases in_place_inputs(const Trial& trial) {
  uint64_t allowed = 0;
  for (const frl_kernel_desc* kernel : std::span(trial.op().kernels, trial.op().kernel_count)) {
    allowed |= kernel->in_place;
  }
  Aliases aliases;
  if (trial.outputs().empty() || trial.output_index(0) != 0) return aliases;
  for (size_t input = 0; input < std::min<size_t>(trial.inputs().size(), 64); ++input) {
    if ((allowed & FRL_BIT(input)) != 0 && can_share(trial.inputs()[input], trial.outputs()[0])) {
      aliases.emplace_back(input, 0);
    }
  }
  return aliases;
}

void check_mutation(const Trial& trial) {
  for (const auto& [input, result] : mutated_inputs(trial)) {
    if (!run_aliased(trial, input, result, concat("when ", trial.input_label(input), " is changed where it lies"))) {
      throw NotChecked(concat("the host gave the kernel a copy of ", trial.input_label(input)));
    }
  }
}

void check_in_place(const Trial& trial) {
  bool shared = false;
  for (const auto& [input, result] : in_place_inputs(trial)) {
    shared |= run_aliased(trial, input, result, concat("in the memory of ", trial.input_label(input)));
  }
  if (!shared) throw NotChecked("no kernel that works in place takes these inputs");
}

}  // namespace ferrule::cli
