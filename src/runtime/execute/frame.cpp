#include "runtime/execute/frame.hpp"

#include "runtime/execute/executable.hpp"
#include "runtime/execute/profile.hpp"

namespace frl {
namespace {

// The arenas are freed after `kCallsBeforeShrinking` calls in a row have needed less than a quarter of them. Waiting
// avoids reallocating when large and small calls alternate. Arenas of up to `kSmallArena` bytes are always kept.
constexpr int64_t kCallsBeforeShrinking = 32, kSmallArena = 16 << 20;

// Reading the clock to poll for cancellation costs as much as a tiny step. So a step polls only if the one before it
// had an input of more than `kTinyStepElements`, and otherwise once in every `kStepsPerPoll` steps.
constexpr int64_t kTinyStepElements = 1024;
constexpr size_t kStepsPerPoll = 16;

// A plan for all cache lengths saves little if this fraction of its nodes must still be planned for each length.
constexpr double kTooManyPostponed = 0.5;

/// For an out-of-memory message: describes the step that writes the largest of the slots that `is_candidate` accepts.
/// Returns "" if no step writes to any of them.
template <class Test>
std::string describe_largest_slot(const Plan& plan, Test is_candidate) {
  std::string need;
  int64_t largest = -1;
  for (const Step& step : plan.steps) {
    const auto consider = [&](SlotId id, const char* what) {
      if (id == kNoSlot || !is_candidate(plan.slots[id]) || byte_size(plan.slots[id].view) <= largest) return;
      largest = byte_size(plan.slots[id].view);
      need = concat(step.label(), ", ", what, " ", describe(plan.slots[id].view));
    };
    for (const SlotId output : step.outputs) consider(output, "which gives");
    consider(step.scratch, "whose scratch memory is");
  }
  return need;
}

/// Null if the caller leaves the output to the host.
Ref<Array> ask_caller_for(const frl_run_options& options, size_t output, const View& like) {
  frl_type type{.struct_size = sizeof type};
  Type::of(like).write(&type);
  frl_array* handle = nullptr;
  check(options.provide_output(options.provide_data, static_cast<int64_t>(output), &type, &handle));
  Ref<Array> array = optional_object<Array>(handle, "the provided array");
  if (!array) return nullptr;
  array->release();  // The reference that the caller made.
  if (!same_type(array->view(), like) || !array->ready() || array->read_only() || !on_host(array->view()))
    invalid("the provided array must be a contiguous and writable ", describe(like), " in host memory");
  return array;
}

}  // namespace

Frame::Frame(Executable& executable)
    : program(executable.program),
      inputs(executable.segment.inputs.size()),
      outputs(executable.segment.outputs.size()),
      executable_(executable) {}

void Frame::bind(std::shared_ptr<const Plan> plan) {
  plan_ = nullptr;  // In case this fails halfway.
  for (const bool on_device : {false, true}) {
    Buffer& arena = arenas_[on_device];
    if (arena.size() >= plan->arena_size[on_device]) continue;
    arena = {};
    const auto in_arena = [&](const Slot& slot) {
      return slot.home == Slot::Home::arena && slot.on_device == on_device && (slot.output < 0 || program.device);
    };
    arena = within([&] { return "the intermediates, above all of " + describe_largest_slot(*plan, in_arena); },
                   [&] { return Buffer(program.memory(on_device), plan->arena_size[on_device]); });
  }

  const bool is_oversized =
      arenas_[0].size() + arenas_[1].size() > std::max(kSmallArena, 4 * (plan->arena_size[0] + plan->arena_size[1]));
  calls_in_oversized_arena_ = is_oversized ? std::max<int64_t>(calls_in_oversized_arena_, 1) : 0;

  views_.resize(plan->slots.size());
  dynamic_.resize(plan->dynamic_count);
  input_links_.clear();
  output_links_.clear();
  for (size_t i = 0; i < views_.size(); ++i) {
    const Slot& slot = plan->slots[i];
    View& view = views_[i] = slot.view;
    if (slot.home == Slot::Home::arena) view.data = arenas_[slot.on_device].data() + slot.offset;
    if (slot.home == Slot::Home::input) input_links_.push_back({&view, slot.index, nullptr});
    if (slot.output >= 0) output_links_.push_back({&view, slot.output, view.data});
  }

  size_t list_size = 0;
  for (const Step& step : plan->steps) list_size += step.inputs.size() + step.outputs.size();
  view_lists_.resize(list_size);
  const View** next = view_lists_.data();
  const auto list_views = [&](const std::vector<SlotId>& slots) {
    for (const SlotId slot : slots) *next++ = slot != kNoSlot ? &views_[slot] : nullptr;
    return next - slots.size();
  };
  const auto is_small = [&](SlotId slot) {
    return slot == kNoSlot || (plan->slots[slot].is_sized() && views_[slot].element_count <= kTinyStepElements);
  };
  calls_.resize(plan->steps.size());
  for (size_t i = 0; i < calls_.size(); ++i) {
    const Step& step = plan->steps[i];
    Call& call = calls_[i];
    static_cast<frl_call&>(call) = {.struct_size = sizeof(frl_call),
                                    .inputs = list_views(step.inputs),
                                    .input_count = step.input_count,
                                    .outputs = list_views(step.outputs),
                                    .output_count = step.output_count,
                                    .scratch = step.scratch != kNoSlot ? views_[step.scratch].data : Buffer::nothing(),
                                    .threads = program.threads,
                                    .context = program.context->handle()};
    if (step.follower_offset > 0) call.follower_inputs = call.inputs + step.follower_offset;
    call.run = step.run;
    call.data = step.prepared.get();
    call.needs_services = step.on_device || step.makes_arrays || (step.spec && !step.spec->pure);
    call.polls = i % kStepsPerPoll == 0 || !std::ranges::all_of(plan->steps[i - 1].inputs, is_small);
    call.frame = this;
    call.step = &step;
  }
  plan_ = std::move(plan);
}

void Frame::run(Run& run) {
  run_ = &run;
  if (program.device) [[unlikely]]
    return program.device->use(run.options.stream, [&] { run_on_device(); });
  choose_plan();
  execute();
}

inline void Frame::choose_plan() {
  if (plan_ && plan_->matches(inputs, growth)) [[likely]] {
    executable_.touch(*plan_);
  } else {
    const int64_t start = Profile::records(run_->options) ? steady_nanoseconds() : 0;
    change_plan();
    if (Profile::records(run_->options)) static_cast<Profile*>(run_->options.trace_data)->add_planning(start);
  }
  if (calls_in_oversized_arena_ == 0) [[likely]]
    return;
  if (++calls_in_oversized_arena_ > kCallsBeforeShrinking) {
    for (Buffer& arena : arenas_) arena = {};
    bind(plan_);
  }
}

void Frame::change_plan() {
  std::shared_ptr<const Plan> plan = executable_.find_plan(inputs, growth);
  if (!plan && growth == nullptr && !program.device && !executable_.segment.is_for_one_length)
    plan = plan_for_all_lengths();
  if (!plan) plan = executable_.plan_for(inputs, growth, run_->stopper);
  if (plan != plan_) bind(std::move(plan));
}

/// Returns a plan for all cache lengths, and sets `growth` for it. Returns null unless the inputs are growing and most
/// nodes can be planned without their length.
std::shared_ptr<const Plan> Frame::plan_for_all_lengths() {
  Growth* const found = trend_.follow(executable_.segment, inputs);
  if (found == nullptr) return nullptr;
  executable_.check_declared_types(inputs);
  try {
    if (auto plan = executable_.plan_for(inputs, found, run_->stopper); plan->postponed_share < kTooManyPostponed) {
      growth = found;
      return plan;
    }
  } catch (const Error& error) {
    // An op may have failed because it needs the length as a number.
    // If the inputs are wrong, the ordinary plan says so.
    if (error.code() == FRL_ERROR_OUT_OF_MEMORY) throw;
    run_->stopper.confirm_complete();
  }
  trend_.give_up();
  return nullptr;
}

void Frame::run_on_device() {
  const Run& run = *run_;
  choose_plan();
  // The work that is queued now may outlast the call, and this frame's next call may be on another stream.
  if (last_use_) {
    program.device->wait(last_use_.get(), run.options.stream);
  } else {
    last_use_ = program.device->create_event();
  }
  run_then([&] { execute(); }, [&] { program.device->record(last_use_.get(), run.options.stream); });
}

void Frame::execute() {
  for (const Link& link : input_links_) {
    const View& input = *inputs[link.index];
    link.view->data = input.data;
    link.view->parts = input.parts;
    link.view->part_count = input.part_count;
  }
  if (growth != nullptr) [[unlikely]]
    link_growing_inputs();
  if (!plan_->rest) link_outputs();
  program.device ? replayer_.run(*this) : run_steps();
  if (plan_->rest) return run_rest();
  for (size_t i = 0; i < outputs.size(); ++i) deliver(i);
}

/// Checks the inputs on every call, because a plan for all lengths has seen only the sizes of its first call.
void Frame::link_growing_inputs() {
  executable_.check_declared_types(inputs);
  for (size_t i = 0; i < inputs.size(); ++i) {
    check_reachable(*inputs[i], "an input");
    if (plan_->slots[i].home != Slot::Home::growing) continue;
    views_[i] = *inputs[i];
    views_[i].flags = FRL_VIEW_READ_ONLY;
  }
}

void Frame::link_outputs() {
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Slot& slot = plan_->slots[plan_->results[i]];
    Output& output = outputs[i];
    if (!slot.is_sized()) continue;
    if (output.target != nullptr) {
      check_target(i, slot.view);
    } else if (is_plain(slot.view)) {
      allocate_result(i, slot.view);
      output.target = &output.result->view();
    }
  }
  for (const Link& link : output_links_) {
    const View& target = *outputs[link.index].target;
    link.view->data = target.device_type == link.view->device_type ? target.data : link.arena_data;
  }
}

void Frame::run_steps() {
  const bool traced = run_->options.trace != nullptr;
  Stopper& stopper = run_->stopper;
  Call* call = calls_.data();
  within([&] { return call->step->label(); },
         [&] {
           for (const Call* const end = call + calls_.size(); call != end; ++call) {
             stopper.check(call->polls);
             if (traced || call->needs_services) [[unlikely]] {
               call->run_with_services(*run_);
             } else {
               check(call->run(call->data, call));
             }
           }
         });
  stopper.confirm_complete();
}

void Frame::run_rest() {
  const Lease next = plan_->rest->lease(std::ssize(plan_->results), std::ssize(outputs));
  for (size_t i = 0; i < plan_->results.size(); ++i) next->inputs[i] = &views_[plan_->results[i]];
  next->outputs = outputs;
  next->run(*run_);
  std::ranges::move(next->outputs, outputs.begin());
}

/// Completes an output that the steps did not write in place.
void Frame::deliver(size_t index) {
  const Slot& slot = plan_->slots[plan_->results[index]];
  const View& view = views_[plan_->results[index]];
  Output& output = outputs[index];
  if (output.target != nullptr) [[likely]] {
    if (!slot.is_sized()) check_target(index, view);
    if (output.target->data != view.data) transfer(view, *output.target);
    return;
  }
  if (!is_plain(view)) {
    output.result = Array::copy_of(program.memory(false), view);
    return;
  }
  if (slot.home == Slot::Home::dynamic) {
    const Ref<Array>& made = dynamic_[slot.index];
    if (output.for_cache || (made->has_one_owner() && made->owns_elements() && slot.on_device == output.on_device)) {
      output.result = made;
      return;
    }
  }
  allocate_result(index, view);
  transfer(view, output.result->view());
}

void Frame::allocate_result(size_t index, const View& like) {
  const auto where = [&] {
    const std::string need =
        describe_largest_slot(*plan_, [&](const Slot& slot) { return std::cmp_equal(slot.output, index); });
    return concat("output ", quote(executable_.segment.output_names[index]), need.empty() ? "" : " of ", need);
  };
  Output& output = outputs[index];
  output.result = within(where, [&] {
    if (run_->options.provide_output != nullptr && output.for_caller && !output.for_cache) [[unlikely]] {
      if (Ref<Array> provided = ask_caller_for(run_->options, index, like)) return provided;
    }
    return Array::allocate(program.memory(output.on_device), like.dtype, dims_of(like));
  });
}

void Frame::check_target(size_t index, const View& result) const {
  const View& target = *outputs[index].target;
  if (!same_type(target, result) || !is_plain(target)) [[unlikely]] {
    invalid("output ", quote(executable_.segment.output_names[index]), " is ", describe(result),
            is_plain(result) ? ", but the array given for it is " + describe(target)
                             : ", which cannot be written in place");
  }
  check_reachable(target, "an output");
}

void Frame::check_reachable(const View& view, const char* what) const {
  if (!on_host(view) && !(program.device && program.device->holds(view))) [[unlikely]] {
    invalid(what, " is on another device than ", program.device_name(), ", which the op runs on");
  }
}

void Frame::transfer(const View& from, const View& to) const {
  frl::transfer(from, to, program.device.get(), run_->options.stream);
}

void Frame::set_dynamic(SlotId slot, Ref<Array> array) {
  views_[slot] = array->view();
  dynamic_[plan_->slots[slot].index] = std::move(array);
}

void Frame::unset_if_dynamic(SlotId slot) {
  if (plan_->slots[slot].home == Slot::Home::dynamic) views_[slot] = plan_->slots[slot].view;
}

void* Frame::own_stream() {
  if (!stream_) stream_ = program.device->create_stream();
  return stream_.get();
}

}  // namespace frl
