#include "runtime/plan/planner.hpp"

#include <ranges>

#include "graph/rules.hpp"
#include "runtime/plan/execution.hpp"
#include "runtime/plan/followers.hpp"
#include "runtime/plan/growing_steps.hpp"
#include "runtime/plan/inner_graphs.hpp"
#include "runtime/plan/preparation.hpp"
#include "runtime/plan/selection.hpp"
#include "runtime/plan/specialize.hpp"

namespace frl {
namespace {

/// Returns the nodes that must run to compute `results`, in order. Fills `uses` with how often each value is read.
std::vector<const Node*> needed_nodes(const Graph& graph, std::span<const Value* const> results,
                                      std::vector<int64_t>& uses) {
  uses.assign(graph.values.size(), 0);
  for (const Value* result : results) ++uses[result->id];
  const auto is_needed = [&](const Value* output) {
    return output != nullptr && !output->constant && uses[output->id] > 0;
  };
  std::vector<const Node*> nodes;
  for (const Node* node : graph.nodes | std::views::reverse) {
    if (node->removed || (node->spec->pure && std::ranges::none_of(node->outputs, is_needed))) continue;
    nodes.push_back(node);
    for (const Value* input : node->inputs) {
      if (input != nullptr) ++uses[input->id];
    }
  }
  std::ranges::reverse(nodes);
  return nodes;
}

bool has_nothing_to_write(const Node& node) {
  return node.spec->pure && std::ranges::all_of(node.outputs, [](const Value* output) {
           return output == nullptr ||
                  (output->type.is_plain() && output->type.is_resolved() && output->type.byte_size() == 0);
         });
}

/// The second half of planning: each node of a specialised graph becomes a step.
class Scheduler {
 public:
  Scheduler(Program& program, Plan& plan, Placement& placement)
      : program_(program), plan_(plan), placement_(placement) {}

  /// Adds the steps for `node`. Its kernel may also compute `follower`, which is null or the next node to be added.
  void add(const Node& node, bool prefers_host, const Node* follower) {
    follower_ = follower;
    if (&node != absorbed_) within([&] { return node.label(); }, [&] { choose(node, prefers_host); });
    placement_.release_inputs(node);
  }

 private:
  /// Prefers a kernel on the device, then the op's decomposition, and falls back to a CPU kernel last.
  /// With `prefers_host`, a CPU kernel comes first.
  void choose(const Node& node, bool prefers_host) {
    const bool has_device = program_.device != nullptr;
    const DeviceEntry* device = has_device ? &program_.device->entry() : nullptr;
    if (is_view(node) && node.outputs[0]->type.is_resolved() && node.inputs[0]->type.is_resolved())
      return add_view(node);
    if (has_nothing_to_write(node)) return add_empty(node);
    if (const frl_kernel_desc* kernel = prefers_host ? find_kernel(node, nullptr) : nullptr) {
      return add_kernel(node, *kernel, false);
    }
    if (const frl_kernel_desc* kernel = find_kernel(node, device)) return add_kernel(node, *kernel, has_device);
    const Expansion expansion(node, Expansion::Errors::thrown);
    if (expansion && gains_by_decomposing(node, expansion.graph(), device)) return add_expansion(node, expansion);
    const frl_kernel_desc* fallback = has_device ? find_kernel(node, nullptr) : nullptr;
    if (fallback == nullptr) fail_for_lack_of_kernel(node, kind_of(device));
    if (!program_.cpu_fallback) {
      fail(FRL_ERROR_UNSUPPORTED, "the op has no ", kind_of(device),
           " kernel for these inputs, and falling back to the CPU is forbidden");
    }
    add_kernel(node, *fallback, false);
  }

  void add_view(const Node& node) {
    const Value& input = *node.inputs[0];
    const Value& output = *node.outputs[0];
    if (input.type.byte_size() != output.type.byte_size() ||
        dtype_info(input.type.dtype).bits < dtype_info(output.type.dtype).bits) {
      fail(FRL_ERROR_PLUGIN, "the op is a view, but ", describe(output.type), " cannot be one of ",
           describe(input.type));
    }
    placement_.alias(output, placement_.find_anywhere(input));
  }

  void add_empty(const Node& node) {
    for (const Value* output : node.outputs) {
      if (output != nullptr) placement_.allocate(*output, program_.device != nullptr);
    }
  }

  static Step step_for(const Node& node, bool on_device) {
    return {.spec = node.spec, .output_name = std::string(node.output_name()), .on_device = on_device};
  }

  void add_kernel(const Node& node, const frl_kernel_desc& kernel, bool on_device) {
    const OpEntry& schema = node.spec->op->schema;
    Step step = step_for(node, on_device);
    step.kernel = &kernel;
    Preparation preparation(program_, plan_, node, kernel, on_device);
    preparation.follower = to_handle<frl_node>(follower_);
    preparation.fill(step);
    if (preparation.absorbs_follower != 0) absorbed_ = follower_;

    step.input_count = std::ssize(node.inputs);
    step.inputs.assign(std::max(node.inputs.size(), schema.inputs.size()), kNoSlot);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const bool on_host = i < kInputMaskBits && contains(kernel.host_inputs, i);
      if (node.inputs[i] != nullptr) step.inputs[i] = placement_.find(*node.inputs[i], on_device && !on_host);
    }
    if (preparation.absorbs_follower != 0) add_follower_inputs(step);
    step.output_count = std::ssize(node.outputs);
    step.outputs.assign(std::max(node.outputs.size(), schema.outputs.size()), kNoSlot);
    for (const Value* output : node.outputs) {
      if (output != nullptr) step.outputs[output->output_index] = place_output(node, *output, step);
    }
    if (preparation.scratch_size > 0) step.scratch = placement_.allocate_scratch(preparation.scratch_size, on_device);
    if (schema.desc.create_state != nullptr) {
      step.stateful_node = &node;
      plan_.graph = node.graph;
    }
    placement_.add_step(std::move(step));
  }

  /// Appends the follower's inputs to the step's. Its first input has no slot, since the kernel computes that itself.
  void add_follower_inputs(Step& step) {
    step.inputs.resize(std::max<size_t>(step.inputs.size(), 1), kNoSlot);
    step.follower_offset = std::ssize(step.inputs);
    step.inputs.push_back(kNoSlot);
    for (const Value* input : follower_->inputs | std::views::drop(1)) {
      step.inputs.push_back(input != nullptr ? placement_.find(*input, step.on_device) : kNoSlot);
    }
  }

  /// Chooses the slot of one output. It reuses an input's memory if the op mutates that input or can work in place.
  SlotId place_output(const Node& node, const Value& node_output, Step& step) {
    const bool is_replaced_by_follower = step.follower_offset > 0 && node_output.output_index == 0;
    const Value& output = is_replaced_by_follower ? *follower_->outputs[0] : node_output;
    if (const int64_t index = mutated_input(node.spec->op->schema, output.output_index); index >= 0) {
      if (!output.type.is_plain() || output.type != node.inputs[index]->type) {
        fail(FRL_ERROR_PLUGIN, "output ", output.output_index,
             " must be a dense array of the type of the input that it mutates");
      }
      // The kernel gets one array as both input and output. That array is a copy if the input must be preserved.
      SlotId& input = step.inputs[index];
      const bool reusable = placement_.may_mutate(input) && plan_.slots[input].on_device == step.on_device;
      input = reusable ? placement_.alias(output, input) : placement_.copy(output, input, step.on_device);
      return input;
    }
    if (output.output_index == 0) {
      for (size_t i = 0; i < std::min(node.inputs.size(), kInputMaskBits); ++i) {
        if (may_overwrite(node, step, i)) return placement_.alias(output, step.inputs[i]);
      }
    }
    return placement_.allocate(output, step.on_device);
  }

  /// Whether output 0 may reuse the memory of input `index`. The kernel must allow that for every input that shares
  /// the memory, and no later step may read it.
  bool may_overwrite(const Node& node, const Step& step, size_t index) const {
    const auto allowed = [&](size_t i) {
      return i < kInputMaskBits && contains(step.kernel->in_place, i) && node.inputs[i]->type == node.outputs[0]->type;
    };
    const SlotId slot = step.inputs[index];
    if (slot == kNoSlot || !allowed(index) || plan_.slots[slot].on_device != step.on_device) return false;
    int64_t reads = 0;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (step.inputs[i] == kNoSlot || !placement_.share_memory(step.inputs[i], slot)) continue;
      if (!allowed(i)) return false;
      ++reads;
    }
    return placement_.is_free_after(slot, reads);
  }

  /// Adds a step that runs the node's decomposition as a subgraph. Constant inputs become constants of that subgraph.
  void add_expansion(const Node& node, const Expansion& expansion) {
    Step step = step_for(node, program_.device != nullptr);
    Editor editor(node.graph->environment);
    std::vector<Value*> inputs(node.inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Value* input = node.inputs[i];
      if (input == nullptr) continue;
      if (input->constant) {
        inputs[i] = &editor.add_constant(input->name, *input->constant);
      } else {
        inputs[i] = &editor.add_input({}, input->type.without_symbols());
        step.inputs.push_back(placement_.find_anywhere(*input));
      }
    }
    const std::vector<Value*> results = expansion.add_to(editor, inputs);
    for (const Value* output : node.outputs) {
      if (output == nullptr) continue;
      editor.add_output(concat(output->output_index), *results[output->output_index]);
      step.outputs.push_back(placement_.allocate(*output, step.on_device));
    }
    step.input_count = std::ssize(step.inputs);
    step.output_count = std::ssize(step.outputs);

    program_.remarks->add(node, kind_of(program_.device ? &program_.device->entry() : nullptr));
    const auto executable = make_executable(program_, Segment(reuse_node_specs(program_, *node.spec, editor.finish())));
    plan_.dependencies.push_back(executable);
    step.run = run_subgraph;
    step.prepared = {executable.get(), nullptr};
    placement_.add_step(std::move(step));
  }

  Program& program_;
  Plan& plan_;
  Placement& placement_;
  const Node *follower_ = nullptr, *absorbed_ = nullptr;
};

}  // namespace

std::shared_ptr<const Plan> make_plan(Program& program, const Segment& source, std::span<const View* const> inputs,
                                      const Growth* growth, Segments& segments) {
  Specialization specialized(program, source, inputs, growth);
  auto plan = std::make_shared<Plan>();
  plan->keyed_inputs = specialized.keyed_inputs;
  if (growth != nullptr) plan->growing_types = growth->types;
  plan->steady_sizes = specialized.steady_sizes;

  std::vector<const Value*> results(source.outputs.begin(), source.outputs.end());
  if (const std::vector<bool>& deferred = specialized.deferred(); std::ranges::count(deferred, true) > 0) {
    plan->rest = segments.get(deferred, [&] {
      return make_executable(program, {source.graph, deferred, source.outputs, source.output_names});
    });
    results.assign(segment_of(*plan->rest).inputs.begin(), segment_of(*plan->rest).inputs.end());
  }
  for (const Value*& result : results) result = &specialized.value_for(*result);

  std::vector<int64_t> uses;
  std::vector<const Node*> nodes = needed_nodes(specialized.graph(), results, uses);
  const Followers followers = pair_with_followers(nodes, uses);
  Placement placement(program, *plan, std::move(uses));
  for (size_t i = 0; i < inputs.size(); ++i) {
    placement.add_input(*specialized.graph().inputs[i], *inputs[i], source.inputs[i]->update);
  }
  Scheduler scheduler(program, *plan, placement);
  const std::vector<bool> is_shape_arithmetic = find_shape_arithmetic(nodes, specialized.awaited());
  GrowingSteps growing(program, *plan, placement, specialized);
  const auto must_wait = [&](const Node* node) { return growth != nullptr && growing.must_wait(*node); };
  for (const Node* node : nodes) {
    check_for_stop();
    if (must_wait(node)) {
      growing.postpone(*node);
      plan->postponed_share += 1.0 / static_cast<double>(nodes.size());
      continue;
    }
    growing.flush();
    const auto pair = followers.find(node);
    const Node* follower = pair != followers.end() && !must_wait(pair->second) ? pair->second : nullptr;
    scheduler.add(*node, !is_shape_arithmetic.empty() && is_shape_arithmetic[node->id], follower);
  }
  growing.flush();
  for (const Value* result : results) {
    SlotId slot =
        specialized.awaited().contains(result) ? placement.find(*result, false) : placement.find_anywhere(*result);
    // An updated parameter's memory is about to be overwritten, so any other result that is there needs a copy.
    const int64_t update = placement.update_of(slot);
    const bool is_parameter_itself = plan->rest ? result->is_input : update == std::ssize(plan->results);
    if (update >= 0 && !is_parameter_itself) {
      slot = placement.copy(*result, slot, plan->slots[slot].on_device);
    }
    plan->results.push_back(slot);
  }
  placement.finish(plan->rest == nullptr);
  ++program.plans_made;
  return plan;
}

}  // namespace frl
