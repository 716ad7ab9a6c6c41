/// A frame: the memory of one call, and the loop that runs a plan in it.
#pragma once

#include "runtime/execute/call.hpp"
#include "runtime/execute/replay.hpp"
#include "runtime/execute/trend.hpp"

namespace frl {

/// Where one result of a call goes.
struct Output {
  const View* target = nullptr;  // The caller's memory: contiguous, and overlapping no input.
  bool on_device = false;        // Where to allocate the result if there is no target.
  Ref<Array> result;             // The array that was allocated, if there is no target.
  bool for_cache = false;        // Whether only the state will see `result`, which may then be a view into a KV cache.
  bool for_caller = false;       // Whether to ask the run's `provide_output` callback for the array.
};

/// A frame can run any plan of one executable. It stays bound to the last plan that it ran, so another call with the
/// same signature only has to set its input and output pointers.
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
  Growth* growth = nullptr;  // Set for a plan that serves all cache lengths. The state or `trend_` owns it.
  /// Temporary copies of the caller's arrays.
  std::vector<Ref<Array>> staged;
  /// The views that a kernel passed to a subgraph, converted to this ABI version's struct.
  std::vector<View> given;

 private:
  friend Replayer;

  /// A slot whose elements are those of the input or output `index`.
  struct Link {
    View* view;
    int64_t index;
    void* arena_data;  // The slot's place in the arena, used if the caller's array is on another device.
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
