/// Memory planning: where each value of a plan is stored, and which values share memory.
#pragma once

#include "runtime/plan/arena.hpp"
#include "runtime/plan/plan.hpp"

namespace frl {

/// Makes a plan's slots while its steps are added in order.
class Placement {
 public:
  /// `uses` is indexed by value id, and counts how often the steps and the results will read each value.
  Placement(Program& program, Plan& plan, std::vector<int64_t> uses);

  /// If the input is a parameter that the graph updates, `update` is the output that holds its next value.
  /// Otherwise -1.
  void add_input(const Value& value, const View& view, int64_t update);

  /// Returns the slot of `value` on the device or on the host. If it is only on the other side, adds a step to copy it.
  SlotId find(const Value& value, bool on_device);
  /// Returns a slot that holds `value` without a copy, preferring one on the device.
  SlotId find_anywhere(const Value& value);

  /// Gives `value` a new slot in the arena, or a dynamic slot if its size is unknown or it is made of parts.
  SlotId allocate(const Value& value, bool on_device);
  /// Gives `value` a slot that shares the memory of `other`.
  SlotId alias(const Value& value, SlotId other);
  /// Gives `value` a new slot, and adds a step that copies `from` into it.
  SlotId copy(const Value& value, SlotId from, bool on_device);
  SlotId allocate_scratch(int64_t size, bool on_device);

  bool share_memory(SlotId a, SlotId b) const { return block_of_[a] == block_of_[b]; }
  /// Whether the slot's memory is in the arena, and exactly `reads` reads of it remain.
  bool is_free_after(SlotId slot, int64_t reads) const;

  /// Whether the slot's only remaining reader may mutate it.
  /// The memory must be in the arena, or an updated parameter's.
  bool may_mutate(SlotId slot) const;
  /// If the slot's memory belongs to an updated parameter, returns the output that will be written there. Otherwise -1.
  int64_t update_of(SlotId slot) const { return blocks_[block_of_[slot]].update; }

  /// Appends a step, and extends the lifetimes of its slots to include it.
  void add_step(Step step);
  /// Counts the node's reads as done.
  void release_inputs(const Node& node);
  int64_t reads_left(const Value& value) const { return uses_[value.id]; }

  /// Lays out the arenas. With `as_outputs`, results are written straight into the caller's arrays where possible.
  void finish(bool as_outputs);

 private:
  /// Memory that one or more slots share.
  struct Block {
    Lifetime lifetime;
    bool in_arena = false;
    bool on_device = false;
    int64_t reads_left = 0;
    int32_t output = -1;  // See `Slot::output`.
    int64_t update = -1;  // See `update_of`.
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
