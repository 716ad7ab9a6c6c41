/// One graph of a cached op, with its plans and frames: the main graph, a subgraph, or a segment of either.
#pragma once

#include "runtime/execute/frame.hpp"
#include "runtime/plan/planner.hpp"

namespace frl {

struct FrameReturner {
  void operator()(Frame* frame) const noexcept;
  Executable* owner;
};

/// A frame that is in use, and goes back to its pool afterwards.
using Lease = std::unique_ptr<Frame, FrameReturner>;

class Executable : public TaggedAs<Tag::subgraph> {
 public:
  /// Whether the declared types of the graph's inputs are a contract, or only hints.
  enum class Inputs : uint8_t { as_given, as_declared };

  Executable(Program& program, Segment segment, Inputs inputs = Inputs::as_given);
  Executable(const Executable&) = delete;
  ~Executable();

  /// Takes a frame, after checking the caller's counts. The last `hidden` inputs and outputs are updated parameters,
  /// which the caller does not pass.
  Lease lease(int64_t input_count, int64_t output_count, int64_t hidden = 0) {
    if (input_count + hidden != std::ssize(segment.inputs) || output_count + hidden != std::ssize(segment.outputs))
        [[unlikely]] {
      fail_for_counts(input_count, output_count, hidden);
    }
    Frame* frame = ready_frame_.exchange(nullptr, std::memory_order_acquire);
    return {frame != nullptr ? frame : take_other_frame(), {this}};
  }

  /// Returns the cached plan for these inputs, or null.
  std::shared_ptr<const Plan> find_plan(std::span<const View* const> inputs, const Growth* growth);
  /// Finds or makes the plan for these inputs.
  std::shared_ptr<const Plan> plan_for(std::span<const View* const> inputs, const Growth* growth, Stopper& stopper);
  /// Marks a plan as just used. The clock advances only when the plan cache is searched, so repeated warm calls write
  /// nothing, and threads do not contend for the cache line.
  void touch(const Plan& plan) const {
    const int64_t now = clock_.load(std::memory_order_relaxed);
    if (plan.last_used.load(std::memory_order_relaxed) != now) plan.last_used.store(now, std::memory_order_relaxed);
  }
  int64_t plan_count() const;
  void check_declared_types(std::span<const View* const> inputs) const;

  Program& program;
  const Segment segment;

 private:
  friend FrameReturner;

  [[noreturn]] void fail_for_counts(int64_t input_count, int64_t output_count, int64_t hidden) const;
  Frame* take_other_frame();

  const Inputs inputs_;
  Segments segments_;
  Turns planning_;  // Held while planning. A call whose plan exists never waits for it.
  mutable Mutex mutex_;
  std::vector<std::shared_ptr<const Plan>> plans_;
  std::atomic<int64_t> clock_{0};
  std::vector<std::unique_ptr<Frame>> idle_frames_;
  std::atomic<Frame*> ready_frame_{nullptr};  // An owned idle frame, which a lone caller takes without a lock.
};

}  // namespace frl
