#include "runtime/execute/executable.hpp"

namespace frl {

Executable::Executable(Program& program, Segment segment, Inputs inputs)
    : program(program), segment(std::move(segment)), inputs_(inputs) {}

Executable::~Executable() { delete ready_frame_.load(); }

void Executable::fail_for_counts(int64_t input_count, int64_t output_count, int64_t hidden) const {
  const std::span outputs(segment.output_names.data(), segment.outputs.size() - hidden);
  if (output_count != std::ssize(outputs)) {
    invalid("the graph has ", counted(outputs.size(), "output"), " (", listed(outputs), "), not ", output_count);
  }
  std::vector<std::string_view> names(segment.inputs.size() - hidden);
  for (size_t i = 0; i < names.size(); ++i) names[i] = segment.inputs[i]->name;
  invalid("the graph takes ", counted(names.size(), "input"), " (", listed(names), "), not ", input_count);
}

Frame* Executable::take_other_frame() {
  const std::scoped_lock lock(mutex_);
  if (idle_frames_.empty()) return new Frame(*this);
  Frame* frame = idle_frames_.back().release();
  idle_frames_.pop_back();
  return frame;
}

void FrameReturner::operator()(Frame* frame) const noexcept {
  frame->clear();
  std::unique_ptr<Frame> displaced(owner->ready_frame_.exchange(frame, std::memory_order_acq_rel));
  if (!displaced) [[likely]]
    return;
  // The displaced frame is freed if the pool is full, or if there is no memory to add it.
  release_error(guard([&] {
    const std::scoped_lock lock(owner->mutex_);
    if (std::ssize(owner->idle_frames_) + 1 < owner->program.max_frames)
      owner->idle_frames_.push_back(std::move(displaced));
  }));
}

std::shared_ptr<const Plan> Executable::find_plan(std::span<const View* const> inputs, const Growth* growth) {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(plans_, [&](const auto& plan) { return plan->matches(inputs, growth); });
  if (found == plans_.end()) return nullptr;
  (*found)->last_used = clock_++;
  return *found;
}

std::shared_ptr<const Plan> Executable::plan_for(std::span<const View* const> inputs, const Growth* growth,
                                                 Stopper& stopper) {
  if (auto plan = find_plan(inputs, growth)) return plan;
  const StopScope scope(stopper);
  const Turns::Turn turn(planning_);
  if (auto plan = find_plan(inputs, growth)) return plan;

  check_declared_types(inputs);
  // The new plan is made before an old one is evicted, so that it can reuse that plan's packed weights.
  std::shared_ptr<const Plan> plan = make_plan(program, segment, inputs, growth, segments_);
  stopper.confirm_complete();
  std::shared_ptr<const Plan> evicted;  // Declared before the lock, so that it is destroyed after unlocking.
  const std::scoped_lock lock(mutex_);
  ++clock_;
  plan->last_used = clock_++;
  if (std::ssize(plans_) < program.max_plans) return plans_.emplace_back(plan);
  const auto oldest = std::ranges::min_element(plans_, {}, [](const auto& cached) { return cached->last_used.load(); });
  evicted = std::exchange(*oldest, plan);
  return plan;
}

void Executable::check_declared_types(std::span<const View* const> inputs) const {
  if (inputs_ != Inputs::as_declared) return;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Value& input = *segment.inputs[i];
    if (!conflict(input.type, Type::of(*inputs[i]))) continue;
    invalid("input ", quote(input.name), " must be ", describe(input.type, segment.graph->dims.get()), ", not ",
            describe(*inputs[i]));
  }
  // Every use of a symbol among the inputs must have the same size, because passes may have relied on that.
  std::map<Dim, std::pair<int64_t, const Value*>> sizes;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Value& input = *segment.inputs[i];
    for (size_t axis = 0; axis < input.type.dims.size() && !is_container(inputs[i]->kind); ++axis) {
      const int64_t size = inputs[i]->dims[axis];
      const auto [first_size, first] = sizes.try_emplace(input.type.dims[axis], size, &input).first->second;
      if (first_size == size) continue;
      invalid("the dim ", segment.graph->dims->format(input.type.dims[axis]), " is ", first_size, " in input ",
              quote(first->name), ", but ", size, " in input ", quote(input.name));
    }
  }
}

int64_t Executable::plan_count() const {
  const std::scoped_lock lock(mutex_);
  return std::ssize(plans_);
}

}  // namespace frl
