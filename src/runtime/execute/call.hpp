/// The host's object behind an `frl_call`: one step of a plan, bound to one frame.
#pragma once

#include "runtime/execute/run.hpp"

namespace frl {

class Frame;

struct Call : frl_call, TaggedAs<Tag::call> {
  static const Call& of(const frl_call* raw) { return object_around<const Call>(raw, "call"); }

  /// Runs the step with all that the plain `run(data, this)` leaves out: state, randomness, stream, checks and tracing.
  void run_with_services(Run& current);

  void allocate(int64_t output, DType dtype, Dims dims) const;
  void extend(int64_t output, int64_t input, int64_t axis, int64_t length) const;
  void set_output(int64_t output, Array& array) const;
  /// Fails, with some items not done, if the run is stopped meanwhile.
  void parallel_for(int64_t count, int64_t grain, frl_task_fn task, void* user_data) const;
  /// The seed, and which of its streams this call has.
  std::pair<uint64_t, uint64_t> random_key() const;
  void random(int64_t first, std::span<uint32_t> words) const;
  /// With no `arrays`, the subgraph's outputs become this call's.
  void call_subgraph(Executable& subgraph, std::span<const View* const> views, frl_array** arrays, int64_t count) const;

  frl_run_fn run;
  void* data;
  bool needs_services;
  bool polls;  // Whether to poll for cancellation first. It is false for most steps that follow a tiny one.
  Frame* frame;
  const Step* step;
  uint64_t random_stream;

 private:
  const Slot& output_slot(int64_t output) const;
  const Slot& checked_slot(int64_t output, const View& view) const;
  bool may_stop_halfway() const;
  int64_t items_between_checks(int64_t count, int64_t grain) const;
  void check_tasks(int64_t count, int64_t grain, frl_task_fn task, void* user_data) const;
  void trace(const Run& current, int64_t start) const;
};

}  // namespace frl
