#include "runtime/execute/call.hpp"

#include "runtime/execute/executable.hpp"
#include "runtime/execute/philox.hpp"
#include "runtime/execute/profile.hpp"

namespace frl {
namespace {

double count_elements(const View* const* views, int64_t count) {
  double total = 0;
  for (const View* view : std::span(views, count))
    total += view != nullptr ? static_cast<double>(view->element_count) : 0;
  return total;
}

}  // namespace

void Call::run_with_services(Run& current) {
  frl_run_options& options = current.options;
  if (step->on_device) stream = options.stream;
  if (step->stateful_node != nullptr) {
    if (current.states == nullptr) {
      current.own_states = std::make_unique<OpStates>();
      current.states = current.own_states.get();
    }
    state = current.states->get(frame->plan().graph, *step->stateful_node);
  }
  if (step->kernel != nullptr && step->spec->has(FRL_OP_RANDOM)) {
    if ((options.flags & FRL_RUN_SEEDED) == 0) options.seed = frame->program.context->fresh_seed();
    options.flags |= FRL_RUN_SEEDED;
    random_stream = current.random_nodes++;
  }
  for (const SlotId slot : step->outputs) {
    if (step->makes_arrays && slot != kNoSlot) frame->unset_if_dynamic(slot);
  }

  const int64_t start = options.trace != nullptr ? steady_nanoseconds() : 0;
  check(run(data, this));

  for (int64_t i = 0; step->makes_arrays && i < output_count; ++i) {
    if (outputs[i] != nullptr && outputs[i]->rank == FRL_RANK_UNKNOWN) {
      fail(FRL_ERROR_PLUGIN, "inference left output ", i, " to the kernel, which did not allocate it");
    }
  }
  if (options.trace != nullptr && step->kernel != nullptr) trace(current, start);
}

void Call::trace(const Run& current, int64_t start) const {
  const Program& program = frame->program;
  if (step->on_device) program.device->synchronize(stream);
  const NodeSpec& spec = *step->spec;
  const frl_trace_event event{.struct_size = sizeof event,
                              .node_name = (spec.name.empty() ? step->output_name : spec.name).c_str(),
                              .domain = spec.domain.c_str(),
                              .op_name = spec.op_name.c_str(),
                              .plugin = step->kernel->plugin,
                              .device = step->on_device ? program.device_name() : "cpu",
                              .start_ns = start,
                              .duration_ns = steady_nanoseconds() - start,
                              .operations = step->operations,
                              .call = this,
                              .remark = program.remarks->find(spec)};
  check(current.options.trace(current.options.trace_data, &event));
}

const Slot& Call::output_slot(int64_t output) const {
  if (output < 0 || output >= output_count || outputs[output] == nullptr) invalid("the node has no output ", output);
  return frame->plan().slots[step->outputs[output]];
}

const Slot& Call::checked_slot(int64_t output, const View& view) const {
  const Slot& slot = output_slot(output);
  const Type& inferred = slot.type;
  const auto agrees = [](Dim expected, int64_t dim) { return expected == dim || expected == FRL_DIM_UNKNOWN; };
  const bool same_dtype =
      inferred.dtype == FRL_DTYPE_UNKNOWN || (inferred.dtype == view.dtype && inferred.kind == view.kind);
  const bool same_shape =
      !inferred.ranked || is_container(view.kind) || std::ranges::equal(inferred.dims, dims_of(view), agrees);
  if (!same_dtype || !same_shape) {
    fail(FRL_ERROR_PLUGIN, "inference says that output ", output, " is ", describe(inferred), ", but the kernel made ",
         describe(view));
  }
  return slot;
}

void Call::allocate(int64_t output, DType dtype, Dims dims) const {
  const Slot& slot = checked_slot(output, make_view(dtype, FRL_KIND_DENSE, dims));
  if (slot.home != Slot::Home::dynamic) return;
  frame->set_dynamic(step->outputs[output], Array::allocate(frame->program.memory(slot.on_device), dtype, dims));
}

void Call::extend(int64_t output, int64_t input, int64_t axis, int64_t length) const {
  if (input < 0 || input >= input_count || inputs[input] == nullptr) invalid("the node has no input ", input);
  const View& start = *inputs[input];
  if (!is_plain(start) || dtype_info(start.dtype).bits < 8 || !on_host(start) || axis < 0 || axis >= start.rank ||
      length < start.dims[axis]) {
    invalid(describe(start), " cannot be extended to ", length, " along axis ", axis);
  }
  const Slot& source = frame->plan().slots[step->inputs[input]];
  if (source.home == Slot::Home::growing && !output_slot(output).type.is_resolved()) {
    const Cache* cache = std::exchange(frame->growth->caches[source.index], nullptr);
    if (const Ref<Array> longer = cache != nullptr ? cache->extended(axis, length) : nullptr) {
      checked_slot(output, longer->view());
      return frame->set_dynamic(step->outputs[output], longer);
    }
  }
  int64_t dims[FRL_MAX_RANK], strides[FRL_MAX_RANK];
  std::ranges::copy(dims_of(start), dims);
  dims[axis] = length;
  allocate(output, start.dtype, {dims, static_cast<size_t>(start.rank)});
  write_strides(dims_of(*outputs[output]), strides);
  View front = start;
  front.data = outputs[output]->data;
  front.strides = strides;
  copy_elements(start, front);
}

void Call::set_output(int64_t output, Array& array) const {
  const View& view = array.view();
  const Slot& slot = checked_slot(output, view);
  frame->check_reachable(view, "the array");
  if (slot.home == Slot::Home::dynamic && array.ready() && (!is_plain(view) || on_host(view) != slot.on_device)) {
    return frame->set_dynamic(step->outputs[output], &array);
  }
  allocate(output, view.dtype, dims_of(view));
  frame->transfer(view, *outputs[output]);
}

/// A step may be cancelled midway only if its partial results are discarded with the run. An op's state and an updated
/// parameter outlast the run, so a step that writes either must finish.
bool Call::may_stop_halfway() const {
  const auto is_parameter = [&](SlotId slot) {
    return slot != kNoSlot && frame->plan().slots[slot].home == Slot::Home::input;
  };
  return step->stateful_node == nullptr && std::ranges::none_of(step->outputs, is_parameter);
}

/// How many items one task may get. The ranges are short enough that a cancellation is noticed within milliseconds, but
/// no shorter, since a task may repeat some work for each.
/// They never depend on a clock, because they can affect rounding.
int64_t Call::items_between_checks(int64_t count, int64_t grain) const {
  constexpr double kOperationsPerRange = 1 << 28;  // A few milliseconds of a vector kernel.
  // For a kernel that does not count its operations:
  constexpr double kOperationsPerElement = 1024;  // As in a fairly large product.
  constexpr double kMostGrainsPerRange = 256;     // A grain is some microseconds of work, or more.

  grain = std::clamp<int64_t>(grain, 1, count);
  const double grains = static_cast<double>(count) / static_cast<double>(grain);
  double per_range = grains;
  if (step->operations > 0) {
    per_range *= kOperationsPerRange / step->operations;
  } else {
    const double elements = 1 + count_elements(inputs, input_count) + count_elements(outputs, output_count);
    per_range = std::min(kMostGrainsPerRange, grains * kOperationsPerRange / (kOperationsPerElement * elements));
  }
  return per_range >= grains ? count : grain * std::max<int64_t>(static_cast<int64_t>(per_range), 1);
}

void Call::parallel_for(int64_t count, int64_t grain, frl_task_fn task, void* user_data) const {
  if (count == 0) return;
  ThreadPool& pool = frame->program.context->pool();
  Run& current = frame->current();
  if ((current.options.flags & FRL_RUN_CHECK_TASKS) != 0 && !current.in_tasks.exchange(true)) [[unlikely]]
    return check_tasks(count, grain, task, user_data);
  // A nested call, from inside a task, is never cancelled either, because the task could not pass the error on.
  if (!may_stop_halfway() || current.in_tasks.exchange(true, std::memory_order_relaxed)) {
    return pool.parallel_for(
        frame->program.threads,
        {.count = count, .grain = grain, .longest_range = count, .task = task, .user_data = user_data});
  }
  struct Watched {
    Stopper& stopper;
    frl_task_fn task;
    void* user_data;
  } watched{current.stopper, task, user_data};
  const frl_task_fn unless_stopped = [](void* raw, int64_t begin, int64_t end, int32_t worker) {
    const Watched& own = *static_cast<Watched*>(raw);
    if (!own.stopper.should_stop()) own.task(own.user_data, begin, end, worker);
  };
  pool.parallel_for(frame->program.threads, {.count = count,
                                             .grain = grain,
                                             .longest_range = items_between_checks(count, grain),
                                             .task = unless_stopped,
                                             .user_data = &watched});
  current.in_tasks.store(false, std::memory_order_relaxed);
  current.stopper.confirm_complete();
}

std::pair<uint64_t, uint64_t> Call::random_key() const {
  if (!step->spec->has(FRL_OP_RANDOM))
    fail(FRL_ERROR_PLUGIN, "the op draws random numbers without being declared random");
  return {frame->current().options.seed, random_stream};
}

void Call::random(int64_t first, std::span<uint32_t> words) const {
  const auto [seed, sequence] = random_key();
  if (first < 0) invalid("the position in the random stream is negative");
  fill_random(seed, sequence, first, words);
}

void Call::call_subgraph(Executable& subgraph, std::span<const View* const> views, frl_array** arrays,
                         int64_t count) const {
  const Lease inner = subgraph.lease(std::ssize(views), count);
  if (arrays == nullptr && count != output_count)
    invalid("the subgraph has ", counted(count, "output"), ", not ", output_count);
  inner->given.resize(views.size());
  for (size_t i = 0; i < views.size(); ++i) {
    inner->given[i] = read_struct(views[i], "an input of the subgraph");
    inner->inputs[i] = &inner->given[i];
    if (inner->given[i].strides == nullptr) continue;
    // A strided input is a KV cache with spare capacity. The subgraph needs a contiguous copy.
    if (!on_host(inner->given[i])) invalid("input ", i, " of the subgraph is not contiguous");
    inner->inputs[i] =
        &inner->staged.emplace_back(Array::copy_of(frame->program.memory(false), inner->given[i]))->view();
  }
  for (int64_t i = 0; i < count; ++i) {
    Output& output = inner->outputs[i];
    output.on_device = step->on_device;
    if (arrays == nullptr) {
      if (outputs[i] != nullptr && output_slot(i).home != Slot::Home::dynamic) output.target = outputs[i];
    } else if (const Array* array = optional_object<Array>(arrays[i], "an output")) {
      if (!array->ready() || array->read_only())
        invalid("output ", i, " of the subgraph must be contiguous and writable");
      output.target = &array->view();
    }
  }

  frame->current().stopper.check();
  inner->run(frame->current());

  for (int64_t i = 0; i < count; ++i) {
    Ref<Array>& result = inner->outputs[i].result;
    if (result && arrays != nullptr) arrays[i] = to_handle<frl_array>(result.leak());
    if (result && outputs[i] != nullptr) set_output(i, *result);
  }
}

}  // namespace frl
