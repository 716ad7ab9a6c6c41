#include "runtime/state/cached_op.hpp"

#include "graph/parameters.hpp"
#include "runtime/plan/selection.hpp"
#include "runtime/state/state.hpp"

namespace frl {
namespace {

/// Whether two contiguous arrays share any memory.
bool overlap(const Array& a, const Array& b) {
  const auto first = reinterpret_cast<uintptr_t>(a.view().data);
  const auto second = reinterpret_cast<uintptr_t>(b.view().data);
  return first < second + b.byte_size() && second < first + a.byte_size() &&
         a.view().device_type == b.view().device_type;
}

bool overlaps_any(const Array& array, std::span<frl_array* const> others) {
  return std::ranges::any_of(others, [&](const frl_array* other) {
    return other != nullptr && from_handle<Array>(other)->ready() && overlap(array, *from_handle<Array>(other));
  });
}

int64_t limit(int64_t requested, int64_t otherwise, const char* name) {
  if (requested < 0) invalid(name, " is negative");
  return requested != 0 ? requested : otherwise;
}

}  // namespace

Ref<CachedOp> CachedOp::compile(const Graph& graph, const frl_compile_options* raw) {
  const frl_compile_options options = read_options(raw, "the compile options");
  check_flags(options.flags, FRL_COMPILE_NO_CPU_FALLBACK | FRL_COMPILE_NO_REPLAY, "the compile options");
  Context& context = Context::of(*graph.environment);
  const int64_t threads = thread_count(options.threads, context.threads());
  const std::shared_ptr<Device> device = context.device(options.device);

  const DeviceEntry* entry = device ? &device->entry() : nullptr;
  const auto remarks = std::make_shared<Remarks>();
  const auto add_remark = [&](const Node& node) { remarks->add(node, kind_of(entry)); };
  auto op = make_ref<CachedOp>(lower_for(graph, options.optimize, entry, add_remark), device, threads);
  op->program_.remarks = remarks;
  op->program_.max_plans = limit(options.max_plans, op->program_.max_plans, "max_plans");
  op->program_.max_frames = limit(options.max_frames, op->program_.max_frames, "max_frames");
  op->program_.cpu_fallback = (options.flags & FRL_COMPILE_NO_CPU_FALLBACK) == 0;
  op->program_.replay = (options.flags & FRL_COMPILE_NO_REPLAY) == 0;
  op->holds_ = op->graph().hold_plugins("a cached op with the outputs " + listed(op->graph().output_names));
  return op;
}

CachedOp::CachedOp(const GraphPtr& graph, std::shared_ptr<Device> device, int64_t threads)
    : program_(Context::of(*graph->environment), std::move(device), threads), graph_(graph) {
  if (!graph->has_parameters()) {
    executable_.emplace(program_, Segment(graph), Executable::Inputs::as_declared);
    return;
  }
  require_ops(*graph);
  parameters_ = std::make_unique<ParameterSet>(program_, graph);
  graph_ = parameters_->public_graph();
}

ParameterSet& CachedOp::require_parameters() const {
  if (!parameters_) fail(FRL_ERROR_NOT_FOUND, "the cached op has no parameters; name them when compiling");
  return *parameters_;
}

GraphPtr CachedOp::export_to(const Graph& model, State* state) const {
  const ParameterSet& parameters = require_parameters();
  const auto snapshot = parameters.snapshot();
  const State::Claim claim(state);
  if (state != nullptr) state->check_owner(*this);
  return with_values(model, [&](const std::string& name) -> Ref<Array> {
    const auto index = parameters.find(name);
    if (!index) return nullptr;
    const Ref<Array>* live = state != nullptr ? state->parameter(name) : nullptr;
    return live != nullptr ? program_.context->copy((*live)->view(), nullptr) : snapshot->values[*index];
  });
}

frl_cached_op_info CachedOp::info() const {
  return {.graph = to_handle<frl_graph>(&graph()),
          .device = program_.device_name(),
          .threads = program_.threads,
          .plan_count = executable_ ? executable_->plan_count() : parameters_->snapshot()->executable->plan_count(),
          .plans_made = program_.plans_made,
          .parameter_names = parameters_ ? parameters_->names().data() : nullptr,
          .parameter_count = parameters_ ? std::ssize(parameters_->names()) : 0};
}

void CachedOp::run(const frl_run_options* options, std::span<frl_array* const> inputs, std::span<frl_array*> outputs) {
  Run run{read_options(options, "the run options")};
  check_flags(run.options.flags, FRL_RUN_SEEDED | FRL_RUN_ON_STREAM | FRL_RUN_CHECK_TASKS, "the run options");
  auto* state = optional_object<State>(run.options.state, "state");
  const State::Claim claim(state);
  if (state != nullptr) {
    state->check_owner(*this);
    run.states = &state->op_states();
  }
  if (executable_) [[likely]] {
    run_on(*executable_, run, state, inputs, outputs);
  } else {
    run_with_parameters(run, state, inputs, outputs);
  }
}

void CachedOp::run_with_parameters(Run& run, State* state, std::span<frl_array* const> inputs,
                                   std::span<frl_array*> outputs) {
  const Ref<State> fresh = state == nullptr && !parameters_->updated().empty() ? make_ref<State>(*this) : nullptr;
  run_on(*parameters_->snapshot()->executable, run, fresh ? fresh.get() : state, inputs, outputs);
}

void CachedOp::run_on(Executable& executable, Run& run, State* state, std::span<frl_array* const> inputs,
                      std::span<frl_array*> outputs) {
  const std::span<const Ref<Array>> updated = state != nullptr ? state->parameters() : std::span<const Ref<Array>>();
  const Lease frame = executable.lease(std::ssize(inputs), std::ssize(outputs), std::ssize(updated));
  for (size_t i = 0; i < updated.size(); ++i) {
    frame->inputs[inputs.size() + i] = frame->outputs[outputs.size() + i].target = &updated[i]->view();
  }
  if (!program_.device || (run.options.flags & FRL_RUN_ON_STREAM) != 0) [[likely]] {
    run_in(*frame, run, state, inputs, outputs);
  } else {
    // Nothing may still be queued on return, even after an error: the caller is free to reuse its arrays.
    run.options.stream = frame->own_stream();
    run_then([&] { run_in(*frame, run, state, inputs, outputs); },
             [&] { program_.device->synchronize(run.options.stream); });
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i] == nullptr) outputs[i] = to_handle<frl_array>(frame->outputs[i].result.leak());
  }
}

void CachedOp::run_in(Frame& frame, Run& run, State* state, std::span<frl_array* const> inputs,
                      std::span<frl_array*> outputs) {
  for (size_t i = 0; i < outputs.size(); ++i) bind_output(frame, i, outputs);
  const bool grows = state != nullptr && state->can_grow(inputs);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Array& array = input_array(i, inputs[i], state);
    const bool usable = (grows && inputs[i] == nullptr) || (array.ready() && !overlaps_any(array, outputs));
    frame.inputs[i] = usable ? &array.view() : stage(frame, array.view(), run.options.stream);
  }
  if (grows) state->set_growth(frame);

  frame.run(run);

  if (state != nullptr) state->store_tied_outputs(frame);
  if (frame.staged.empty()) [[likely]]
    return;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Array* array = from_handle<Array>(outputs[i]);
    if (array != nullptr && !array->ready()) frame.transfer(*frame.outputs[i].target, array->view());
  }
}

const Array& CachedOp::input_array(size_t index, frl_array* given, const State* state) const {
  if (given != nullptr) [[likely]]
    return object<Array>(given, "an input");
  const Array* tied = state != nullptr ? state->tied_input(index) : nullptr;
  if (tied == nullptr) invalid("input ", quote(graph().inputs[index]->name), " is NULL");
  return *tied;
}

void CachedOp::bind_output(Frame& frame, size_t index, std::span<frl_array* const> outputs) const {
  Output& output = frame.outputs[index];
  output.on_device = program_.device != nullptr;
  output.for_caller = !output.on_device;
  const Array* array = optional_object<Array>(outputs[index], "an output");
  if (array == nullptr) return;
  const auto refuse = [&](const char* reason) {
    invalid("the array given for output ", quote(graph().output_names[index]), reason);
  };
  if (array->read_only()) refuse(" is read-only");
  if (array->ready()) [[likely]] {
    if (overlaps_any(*array, outputs.first(index))) refuse(" overlaps that of another output");
    output.target = &array->view();
  } else {
    const View& view = array->view();
    if (!on_host(view)) refuse(" is on a device, and not contiguous");
    output.target =
        &frame.staged.emplace_back(Array::allocate(program_.memory(false), view.dtype, dims_of(view)))->view();
  }
}

/// A contiguous copy that lasts for the call.
const View* CachedOp::stage(Frame& frame, const View& view, void* stream) const {
  frame.check_reachable(view, "an input");
  const View& copy =
      frame.staged.emplace_back(Array::allocate(program_.memory(!on_host(view)), view.dtype, dims_of(view)))->view();
  transfer(view, copy, program_.device.get(), stream);
  return &copy;
}

}  // namespace frl
