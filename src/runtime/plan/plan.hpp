/// A plan: a graph's work for one input signature, as a flat list of calls on numbered slots.
#pragma once

#include "graph/transforms.hpp"
#include "runtime/plan/kv_cache.hpp"
#include "runtime/plan/program.hpp"

namespace frl {

using SlotId = int32_t;
constexpr SlotId kNoSlot = -1;

/// One value in one memory, the host's or the device's.
struct Slot {
  enum class Home : uint8_t {
    arena,     // At `offset`, unless the call's `output` can take its place.
    input,     // Wherever the input `index` is.
    growing,   // The same, where each call may give it another size, and strides.
    constant,  // `view` is complete.
    dynamic,   // In the frame's array `index`, which its kernel makes.
  };

  bool is_sized() const { return home != Home::dynamic && home != Home::growing; }

  Home home = Home::arena;
  bool on_device = false;
  int32_t output = -1;
  int64_t index = 0;
  int64_t offset = 0;
  Type type;  // With no symbols. A dynamic slot's may be partly unknown.
  View view{};
};

struct Step {
  SpecPtr spec;  // Null for a step of the host's own. First, so that the plugin outlives `prepared`.
  std::string output_name;
  const frl_kernel_desc* kernel = nullptr;  // Null for a copy or a decomposition.
  const Node* stateful_node = nullptr;      // In `Plan::graph`.

  frl_run_fn run = nullptr;
  UserData prepared;
  double operations = 0;
  bool on_device = false;
  bool makes_arrays = false;  // Whether it has dynamic outputs.

  std::vector<SlotId> inputs, outputs;  // Padded as `frl_call` promises.
  int64_t input_count = 0, output_count = 0;
  /// Where in `inputs` those of an absorbed follower start, or 0.
  int64_t follower_offset = 0;
  SlotId scratch = kNoSlot;

  std::string label() const { return spec ? spec->label(output_name) : "computing " + quote(output_name); }
};

struct Plan {
  /// Whether this is the plan for these inputs. It compares all that the plan depends on: there is no hash to collide.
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

  // What the steps point at. These come first, so that they go last.
  std::vector<std::shared_ptr<const void>> dependencies;
  std::vector<Ref<Array>> constants;
  GraphPtr graph;  // The graph with this plan's shapes, if a step needs it.

  /// The inputs whose contents determine shapes.
  std::vector<std::pair<size_t, Ref<Array>>> keyed_inputs;
  std::vector<Type> growing_types;  // See `Growth`. Empty for a plan of one size.
  SteadySizes steady_sizes;
  double postponed_share = 0;  // Of its nodes, which are then planned for each length.
  std::vector<Slot> slots;     // The inputs' are the first.
  std::vector<Step> steps;
  int64_t arena_size[2] = {};  // On the host and on the device.
  int64_t dynamic_count = 0;

  /// The graph's outputs, or if there is a `rest`, its inputs.
  std::vector<SlotId> results;
  /// The nodes that had to wait for a shape that depends on data. They have plans of their own.
  std::shared_ptr<Executable> rest;

  mutable std::atomic<int64_t> last_used{0};
};

}  // namespace frl
