#include "runtime/execute/replay.hpp"

#include "runtime/execute/frame.hpp"

namespace frl {
namespace {

/// A kernel launch costs about as much as copying this many bytes within a device. Replay saves the launches but may
/// add copies, so it is used only while the copies cost less.
constexpr int64_t kBytesPerLaunch = 1 << 20;

/// Whether the step only queues work on the stream, and the same work on every call.
bool is_recordable(const Plan& plan, const Step& step) {
  const auto is_fixed = [&](SlotId id) {
    if (id == kNoSlot) return true;
    const Slot& slot = plan.slots[id];
    const auto is_its_key = [&](const auto& keyed) { return keyed.first == slot.index; };
    if (slot.home == Slot::Home::dynamic) return false;
    return slot.on_device || slot.home == Slot::Home::constant ||
           (slot.home == Slot::Home::input && std::ranges::any_of(plan.keyed_inputs, is_its_key));
  };
  if (!std::ranges::all_of(step.inputs, is_fixed) || !std::ranges::all_of(step.outputs, is_fixed)) return false;
  if (!step.spec) return plan.slots[step.inputs[0]].on_device;
  return step.on_device && step.kernel != nullptr && (step.kernel->flags & FRL_KERNEL_CAPTURE_SAFE) != 0 &&
         step.stateful_node == nullptr && !step.spec->has(FRL_OP_RANDOM);
}

bool is_upload(const Plan& plan, const Step& step) {
  if (step.spec) return false;
  const Slot& source = plan.slots[step.inputs[0]];
  return source.home == Slot::Home::input && !source.on_device && plan.slots[step.outputs[0]].on_device;
}

}  // namespace

void Replayer::run(Frame& frame) {
  const Device& device = *frame.program.device;
  Run& run = frame.current();
  const bool wanted = frame.program.replay && device.can_record() && run.options.trace == nullptr;
  History* history = wanted ? &history_of(frame) : nullptr;
  if (history != nullptr && !observe(frame, *history)) history = nullptr;
  redirect(frame, history);
  if (history == nullptr || !record(frame, *history)) return frame.run_steps();

  run.stopper.check();
  for (const size_t step : history->uploads) frame.calls_[step].run_with_services(run);
  device.replay(history->recording.get(), run.options.stream);
}

Replayer::History& Replayer::history_of(const Frame& frame) {
  const auto is_current = [&](const History& history) {
    return !history.plan.owner_before(frame.plan_) && !frame.plan_.owner_before(history.plan);
  };
  if (const auto found = std::ranges::find_if(histories_, is_current); found != histories_.end()) return *found;
  std::erase_if(histories_, [](const History& history) { return history.plan.expired(); });

  const Plan& plan = frame.plan();
  History history{.plan = frame.plan_};
  size_t recordable = 0;
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    if (is_upload(plan, plan.steps[i])) history.uploads.push_back(i);
    recordable += is_recordable(plan, plan.steps[i]);
  }
  history.recordable = recordable > 1 && recordable + history.uploads.size() == plan.steps.size();
  return histories_.emplace_back(std::move(history));
}

bool Replayer::observe(const Frame& frame, History& history) {
  if (!history.recordable) return false;
  // The first call is not recorded: a plan may never be used again, and libraries may initialise on first use.
  const bool is_first = !std::exchange(history.has_run, true);
  const size_t count = frame.input_links_.size() + frame.output_links_.size();
  history.given.resize(count);
  history.moves.resize(count);
  int64_t copied = 0;
  for (size_t i = 0; const auto* links : {&frame.input_links_, &frame.output_links_}) {
    for (const Frame::Link& link : *links) {
      const View& view = *link.view;
      if (std::exchange(history.given[i], view.data) != view.data && !is_first && !on_host(view)) {
        history.moves[i] = true;
      }
      if (history.moves[i++]) copied += byte_size(view);
    }
  }
  return !is_first && copied <= kBytesPerLaunch * std::ssize(frame.plan().steps);
}

void Replayer::redirect(Frame& frame, const History* history) {
  auto next_must_move = [&, i = size_t{0}](const View& view) mutable {
    const bool moves = history != nullptr && history->moves[i++];
    return !on_host(view) && view.element_count > 0 && (moves || !frame.program.device->is_aligned(view.data));
  };
  input_buffers_.resize(frame.inputs.size());
  for (const Frame::Link& link : frame.input_links_) {
    if (!next_must_move(*link.view)) continue;
    Buffer& place = input_buffers_[link.index];
    if (place.size() < byte_size(*link.view)) place = Buffer(frame.program.memory(true), byte_size(*link.view));
    link.view->data = place.data();
    // The other links of this input are views of it.
    if (link.view == &frame.views_[link.index]) frame.transfer(*frame.inputs[link.index], *link.view);
  }
  // `Frame::deliver` later copies a redirected output into the caller's array.
  for (const Frame::Link& link : frame.output_links_) {
    if (next_must_move(*link.view)) link.view->data = link.arena_data;
  }
}

bool Replayer::record(Frame& frame, History& history) {
  addresses_.clear();
  for (const auto* links : {&frame.input_links_, &frame.output_links_}) {
    for (const Frame::Link& link : *links) {
      if (!on_host(*link.view) && link.view->element_count > 0) addresses_.push_back(link.view->data);
    }
  }
  addresses_.push_back(frame.arenas_[true].data());
  if (addresses_ == history.recorded) return true;

  const auto queue_steps = [&](void* stream) {
    const Device& device = *frame.program.device;
    for (Call& call : frame.calls_) {
      if (is_upload(frame.plan(), *call.step)) continue;
      call.stream = stream;
      call.step->spec ? check(call.run(call.data, &call)) : device.copy(*call.inputs[0], *call.outputs[0], stream);
    }
  };
  try {
    history.recording = frame.program.device->record_work(queue_steps);
    history.recorded = addresses_;
  } catch (const Error& error) {
    // If a kernel is at fault, running the steps without replay reports its error.
    history.recordable = false;
    frame.program.context->log(FRL_LOG_WARNING, concat("a plan runs without replay: ", error.what()).c_str());
  }
  return history.recordable;
}

}  // namespace frl
