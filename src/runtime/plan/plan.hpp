/// A plan: a graph's work for one input signature, as a flat list of calls on numbered slots.
#pragma once

#include "graph/transforms.hpp"
#include "runtime/plan/kv_cache.hpp"
#include "runtime/plan/program.hpp"

namespace frl {

using SlotId = int32_t;
constexpr SlotId kNoSlot = -1;

/// Where one value is stored, on the host or on the device. A value that is needed on both has two slots.
struct Slot {
  enum class Home : uint8_t {
    arena,     // In the arena at `offset`, unless it is written straight into the caller's array for `output`.
    input,     // In the caller's array for the input `index`.
    growing,   // Like `input`, but its size may differ in each call, and it may have strides.
    constant,  // In a constant array, which `view` already points to.
    dynamic,   // In the frame's dynamic array `index`, which a kernel allocates during the run.
  };

  bool is_sized() const { return home != Home::dynamic && home != Home::growing; }

  Home home = Home::arena;
  bool on_device = false;
  int32_t output = -1;  // The graph output that shares this slot's memory, or -1.
  int64_t index = 0;
  int64_t offset = 0;
  Type type;  // It has no symbols. The type of a dynamic slot may be partly unknown.
  View view{};
};

/// One call in a plan: a node's kernel, or work of the host's own, such as a copy or a subgraph.
struct Step {
  /// Null for a step that stands for no single node. It is declared first so that the plugin outlives `prepared`.
  SpecPtr spec;
  std::string output_name;
  const frl_kernel_desc* kernel = nullptr;  // Null unless the step runs an op's kernel.
  const Node* stateful_node = nullptr;      // Set if the op keeps state. The node belongs to `Plan::graph`.

  frl_run_fn run = nullptr;
  UserData prepared;
  double operations = 0;  // The kernel's count of arithmetic operations, for the profiler.
  bool on_device = false;
  bool makes_arrays = false;  // Whether it has dynamic outputs.

  std::vector<SlotId> inputs, outputs;  // Padded with kNoSlot to the schema's counts, as `frl_call` promises.
  int64_t input_count = 0, output_count = 0;
  /// If the kernel also computes the next node (its follower), the index in `inputs` of that node's inputs. Else 0.
  int64_t follower_offset = 0;
  SlotId scratch = kNoSlot;

  std::string label() const { return spec ? spec->label(output_name) : "computing " + quote(output_name); }
};

struct Plan {
  /// Whether the plan is valid for these inputs. It compares the whole signature, not a hash that could collide.
  bool matches(std::span<const View* const> views, const Growth* growth) const {
    if (growth != nullptr ? growth->types != growing_types : !growing_types.empty()) return false;
    if (growth != nullptr && !steady_sizes.hold_at(growth->length)) return false;
    for (size_t i = 0; i < views.size() && growth == nullptr; ++i) {
      const View& planned = slots[i].view;
      const View& view = *views[i];
      if (!same_type(planned, view) || planned.device_type != view.device_type || planned.device_id != view.device_id) {
        return false;
      }
    }
    return std::ranges::all_of(keyed_inputs, [&](const auto& keyed) {
      return std::memcmp(views[keyed.first]->data, keyed.second->view().data, keyed.second->byte_size()) == 0;
    });
  }

  // The steps point into these members. They are declared before the steps so that they are destroyed after them.
  std::vector<std::shared_ptr<const void>> dependencies;
  std::vector<Ref<Array>> constants;
  GraphPtr graph;  // The graph with this plan's shapes, if a step needs it.

  /// The index and a copy of each input whose contents determine shapes, and so are part of the signature.
  std::vector<std::pair<size_t, Ref<Array>>> keyed_inputs;
  std::vector<Type> growing_types;  // See `Growth`. Empty for a plan of one size.
  SteadySizes steady_sizes;
  double postponed_share = 0;  // The fraction of nodes that must still be planned for each cache length.
  std::vector<Slot> slots;     // The inputs' slots come first.
  std::vector<Step> steps;
  int64_t arena_size[2] = {};  // On the host and on the device.
  int64_t dynamic_count = 0;

  /// The slots of the graph's outputs or, if there is a `rest`, of the inputs of `rest`.
  std::vector<SlotId> results;
  /// The nodes that had to wait for a shape that depends on data. They have plans of their own.
  std::shared_ptr<Executable> rest;

  mutable std::atomic<int64_t> last_used{0};
};

}  // namespace frl
