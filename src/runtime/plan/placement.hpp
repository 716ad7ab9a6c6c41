/// Which memory each value of a plan is in, and which values share some.
#pragma once

#include "runtime/plan/arena.hpp"
#include "runtime/plan/plan.hpp"

namespace frl {

/// Makes a plan's slots while its steps are added in order.
class Placement {
 public:
  /// `uses` has, by a value's id, how many times steps and results will read it.
  Placement(Program& program, Plan& plan, std::vector<int64_t> uses);

  void add_input(const Value& value, const View& view, int64_t update);

  /// The slot of `value` in that memory. If it is only in the other, this adds a step that copies it.
  SlotId find(const Value& value, bool on_device);
  /// A slot that `value` is in already.
  SlotId find_anywhere(const Value& value);

  /// A slot of its own: in the arena, or dynamic if its size is not known or it is made of parts.
  SlotId allocate(const Value& value, bool on_device);
  /// A slot over the memory of another.
  SlotId alias(const Value& value, SlotId other);
  /// A slot of its own, and a step that fills it from another.
  SlotId copy(const Value& value, SlotId from, bool on_device);
  SlotId allocate_scratch(int64_t size, bool on_device);

  bool share_memory(SlotId a, SlotId b) const { return block_of_[a] == block_of_[b]; }
  /// Whether the plan owns the slot's memory, and only this many more reads of it remain.
  bool is_free_after(SlotId slot, int64_t reads) const;

  /// The same for one read by an op that mutates the slot, as it may also do to a parameter that the graph updates.
  bool may_mutate(SlotId slot) const;
  /// If the slot's memory is that of such a parameter, the output that will be written there. Otherwise -1.
  int64_t update_of(SlotId slot) const { return blocks_[block_of_[slot]].update; }

  /// Appends a step, which keeps its slots alive until then.
  void add_step(Step step);
  /// Counts the node's reads as done.
  void release_inputs(const Node& node);
  int64_t reads_left(const Value& value) const { return uses_[value.id]; }

  /// Lays out the arenas. With `as_outputs`, the results are computed straight into the caller's arrays where they can
  /// be.
  void finish(bool as_outputs);

 private:
  /// Memory that one or more slots share.
  struct Block {
    Lifetime lifetime;
    bool in_arena = false;
    bool on_device = false;
    int64_t reads_left = 0;
    int32_t output = -1;
    int64_t update = -1;
  };

  size_t add_block(int64_t size, bool in_arena, bool on_device);
  SlotId add_slot(Slot slot, size_t block);
  SlotId assign(const Value& value, Slot slot, size_t block);
  SlotId add_constant(const Value& value, bool on_device);

  Program& program_;
  Plan& plan_;
  std::vector<int64_t> uses_;
  std::vector<std::array<SlotId, 2>> slots_of_;  // By a value's id: on the host, and on the device.
  std::vector<size_t> block_of_;                 // By slot.
  std::vector<Block> blocks_;
};

}  // namespace frl
