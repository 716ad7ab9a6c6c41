#include "runtime/plan/placement.hpp"

#include "runtime/plan/execution.hpp"

namespace frl {

Placement::Placement(Program& program, Plan& plan, std::vector<int64_t> uses)
    : program_(program), plan_(plan), uses_(std::move(uses)), slots_of_(uses_.size(), {kNoSlot, kNoSlot}) {}

size_t Placement::add_block(int64_t size, bool in_arena, bool on_device) {
  const int64_t now = std::ssize(plan_.steps);
  blocks_.push_back(
      {.lifetime = {.size = size, .first = now, .last = now}, .in_arena = in_arena, .on_device = on_device});
  return blocks_.size() - 1;
}

SlotId Placement::add_slot(Slot slot, size_t block) {
  slot.on_device = blocks_[block].on_device;
  plan_.slots.push_back(std::move(slot));
  block_of_.push_back(block);
  return static_cast<SlotId>(plan_.slots.size() - 1);
}

SlotId Placement::assign(const Value& value, Slot slot, size_t block) {
  slot.type = value.type.without_symbols();
  blocks_[block].reads_left += uses_[value.id];
  const SlotId id = add_slot(std::move(slot), block);
  slots_of_[value.id][blocks_[block].on_device] = id;
  return id;
}

void Placement::add_input(const Value& value, const View& view, int64_t update) {
  if (!on_host(view) && !(program_.device && program_.device->holds(view))) {
    invalid("input ", quote(value.name), " is on another device than ", program_.device_name(),
            ", which the op runs on");
  }
  const Slot::Home home = value.type.is_resolved() ? Slot::Home::input : Slot::Home::growing;
  assign(value, {.home = home, .index = std::ssize(plan_.slots)}, add_block(0, false, !on_host(view)));
  blocks_.back().update = update;
}

SlotId Placement::add_constant(const Value& value, bool on_device) {
  Ref<Array> array = value.constant;
  if (on_device) {
    const auto uploaded = program_.derived.get({.sources = {array.get()}}, [&] {
      return std::make_shared<Derived>(
          Derived{nullptr, {array}, program_.context->copy(array->view(), program_.device)});
    });
    plan_.dependencies.push_back(uploaded);
    array = uploaded->bytes;
  }
  // Kernels may have kept pointers into the original, wherever they run.
  plan_.constants.push_back(value.constant);
  return assign(value, {.home = Slot::Home::constant, .view = array->view()}, add_block(0, false, on_device));
}

SlotId Placement::find(const Value& value, bool on_device) {
  on_device = on_device && value.type.is_plain();
  if (const SlotId slot = slots_of_[value.id][on_device]; slot != kNoSlot) return slot;
  return value.constant ? add_constant(value, on_device) : copy(value, slots_of_[value.id][!on_device], on_device);
}

SlotId Placement::find_anywhere(const Value& value) {
  const auto [host, device] = slots_of_[value.id];
  if (device != kNoSlot) return device;
  return host != kNoSlot ? host : add_constant(value, false);
}

SlotId Placement::allocate(const Value& value, bool on_device) {
  const Type& type = value.type;
  if (type.is_plain() && type.is_resolved()) return assign(value, {}, add_block(type.byte_size(), true, on_device));
  const bool has_parts = type.dtype != FRL_DTYPE_UNKNOWN && !type.is_plain();
  return assign(value, {.home = Slot::Home::dynamic, .index = plan_.dynamic_count++},
                add_block(0, false, on_device && !has_parts));
}

SlotId Placement::alias(const Value& value, SlotId other) {
  const Slot& source = plan_.slots[other];
  return assign(value, {.home = source.home, .index = source.index, .view = source.view}, block_of_[other]);
}

SlotId Placement::copy(const Value& value, SlotId from, bool on_device) {
  const SlotId to = allocate(value, on_device);
  // A replay uploads all inputs before the first step, so the copy's memory must be reserved from the start.
  if (on_device && !plan_.slots[from].on_device && plan_.slots[from].home == Slot::Home::input) {
    blocks_.back().lifetime.first = 0;
  }
  add_step({.output_name = value.name,
            .run = run_copy,
            .inputs = {from},
            .outputs = {to},
            .input_count = 1,
            .output_count = 1});
  return to;
}

SlotId Placement::allocate_scratch(int64_t size, bool on_device) {
  return add_slot({.type = {FRL_DTYPE_UINT8, FRL_KIND_DENSE, true, {element_count({&size, 1})}}},
                  add_block(size, true, on_device));
}

bool Placement::is_free_after(SlotId slot, int64_t reads) const {
  const Block& block = blocks_[block_of_[slot]];
  return block.in_arena && block.reads_left == reads;
}

bool Placement::may_mutate(SlotId slot) const {
  const Block& block = blocks_[block_of_[slot]];
  return (block.in_arena || block.update >= 0) && block.reads_left == 1;
}

void Placement::add_step(Step step) {
  const auto keep_alive = [&](SlotId slot) {
    if (slot != kNoSlot) blocks_[block_of_[slot]].lifetime.last = std::ssize(plan_.steps);
  };
  std::ranges::for_each(step.inputs, keep_alive);
  std::ranges::for_each(step.outputs, keep_alive);
  keep_alive(step.scratch);
  step.makes_arrays = std::ranges::any_of(
      step.outputs, [&](SlotId slot) { return slot != kNoSlot && plan_.slots[slot].home == Slot::Home::dynamic; });
  plan_.steps.push_back(std::move(step));
}

void Placement::release_inputs(const Node& node) {
  for (const Value* input : node.inputs) {
    if (input == nullptr) continue;
    --uses_[input->id];
    for (const SlotId slot : slots_of_[input->id]) {
      if (slot != kNoSlot) --blocks_[block_of_[slot]].reads_left;
    }
  }
}

void Placement::finish(bool as_outputs) {
  // A parameter's next value is not written straight into the parameter, because steps may still read the old one.
  std::vector<bool> direct(plan_.results.size(), as_outputs);
  for (const Block& block : blocks_) {
    if (as_outputs && block.update >= 0) direct[block.update] = false;
  }
  for (size_t i = 0; i < plan_.results.size(); ++i) {
    Block& block = blocks_[block_of_[plan_.results[i]]];
    block.lifetime.last = std::ssize(plan_.steps);
    if (direct[i] && block.in_arena && block.output < 0) block.output = static_cast<int32_t>(i);
  }
  for (const bool on_device : {false, true}) {
    std::vector<Lifetime*> lifetimes;
    for (Block& block : blocks_) {
      // With a device, the caller's array may be on the other side, so even an output needs a place in the arena.
      const bool needs_place = block.output < 0 || program_.device;
      if (block.in_arena && block.on_device == on_device && needs_place) lifetimes.push_back(&block.lifetime);
    }
    plan_.arena_size[on_device] = lay_out(lifetimes);
  }

  for (size_t i = 0; i < plan_.slots.size(); ++i) {
    Slot& slot = plan_.slots[i];
    const Block& block = blocks_[block_of_[i]];
    slot.offset = block.lifetime.offset;
    slot.output = block.output;
    const DLDevice location = program_.memory(slot.on_device)->location();
    if (!slot.is_sized()) {
      slot.view = {.struct_size = sizeof(View),
                   .rank = FRL_RANK_UNKNOWN,
                   .dtype = slot.type.dtype,
                   .kind = slot.type.kind,
                   .device_type = location.device_type,
                   .device_id = location.device_id};
    } else if (slot.home != Slot::Home::constant || slot.type.is_plain()) {
      void* const data = slot.view.data;
      slot.view = make_view(slot.type.dtype, slot.type.kind, slot.type.dims, location);
      slot.view.data = data;
      if (slot.home != Slot::Home::arena && block.update < 0) slot.view.flags = FRL_VIEW_READ_ONLY;
    }
  }
}

}  // namespace frl
