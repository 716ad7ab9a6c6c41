/// A frame: the memory of one call, and the loop that runs a plan in it.
#pragma once

#include "runtime/execute/call.hpp"
#include "runtime/execute/replay.hpp"
#include "runtime/execute/trend.hpp"

namespace frl {

/// Where one result of a call goes.
struct Output {
  const View* target = nullptr;  // The caller's memory: contiguous, and overlapping no input.
  bool on_device = false;        // Without a target: where to allocate,
  Ref<Array> result;             // and what was allocated.
  bool for_cache = false;        // Whether that may be a view into a cache, as only the state will see it.
  bool for_caller = false;       // Whether the run's `provide_output` is asked for it.
};

/// It serves any plan of one executable, and stays bound to the last, so a call like the last only sets its pointers.
class Frame {
 public:
  explicit Frame(Executable& executable);
  Frame(const Frame&) = delete;

  /// Runs the plan for `inputs`, into `outputs`.
  void run(Run& run);
  /// Drops what belongs to the last call.
  void clear() {
    for (Output& output : outputs) output = {};
    for (Ref<Array>& array : dynamic_) array = nullptr;
    staged.clear();
    growth = nullptr;
  }

  /// A stream on the device, for a call that brings none.
  void* own_stream();

  // For calls in progress.
  const Plan& plan() const { return *plan_; }
  Run& current() const { return *run_; }
  void transfer(const View& from, const View& to) const;
  void check_reachable(const View& view, const char* what) const;
  void set_dynamic(SlotId slot, Ref<Array> array);
  void unset_if_dynamic(SlotId slot);

  Program& program;
  std::vector<const View*> inputs;
  std::vector<Output> outputs;
  Growth* growth = nullptr;  // The state's if the call reads its caches in place, or else the trend's.
  /// Temporary copies of the caller's arrays.
  std::vector<Ref<Array>> staged;
  /// The views that a kernel gave to a subgraph, in this version's form.
  std::vector<View> given;

 private:
  friend Replayer;

  /// A slot whose elements are those of the input or output `index`.
  struct Link {
    View* view;
    int64_t index;
    void* own_place;  // In the arena, for an output that is wanted in the other memory.
  };

  void bind(std::shared_ptr<const Plan> plan);
  void choose_plan();
  void change_plan();
  std::shared_ptr<const Plan> plan_for_all_lengths();
  void run_on_device();
  void execute();
  void link_growing_inputs();
  void link_outputs();
  void run_steps();
  void run_rest();
  void deliver(size_t index);
  void allocate_result(size_t index, const View& like);
  void check_target(size_t index, const View& result) const;

  Executable& executable_;
  std::shared_ptr<const Plan> plan_;
  Run* run_ = nullptr;
  Buffer arenas_[2];
  int64_t calls_in_oversized_arena_ = 0;
  std::vector<View> views_;  // By slot.
  std::vector<const View*> view_lists_;
  std::vector<Call> calls_;
  std::vector<Link> input_links_, output_links_;
  std::vector<Ref<Array>> dynamic_;
  Device::Handle stream_;
  Device::Handle last_use_;  // An event: the device's arena is free once it has passed.
  Replayer replayer_;
  Trend trend_;
};

}  // namespace frl
