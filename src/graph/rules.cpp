#include "graph/rules.hpp"

namespace frl {
namespace {

constexpr int64_t kMaxExpansionDepth = 24;

bool all_inputs(const Node& node, bool (Type::*test)() const) {
  return std::ranges::all_of(node.inputs,
                             [&](const Value* input) { return input == nullptr || (input->type.*test)(); });
}

}  // namespace

bool can_apply_rules(const Node& node) {
  return node.spec->has(FRL_OP_PARTIAL_TYPES) || all_inputs(node, &Type::is_inferable);
}

Expansion::Expansion(const Node& node, Errors errors) : scratch_(node.graph->environment, node.graph->dims) {
  if (!node.spec->op || node.spec->op->decomposition == nullptr || !can_apply_rules(node)) return;
  try {
    expand(node);
  } catch (const Error& error) {
    const bool excused = errors == Errors::while_symbolic_decline && !all_inputs(node, &Type::is_resolved);
    if (!excused || error.code() != FRL_ERROR_INVALID_ARGUMENT) throw;
  }
}

void Expansion::expand(const Node& node) {
  const OpEntry& rule = *node.spec->op->decomposition;
  scratch_.home = &rule.plugin;
  scratch_.default_node_name = !node.spec->name.empty() ? node.spec->name : node.output_name();
  scratch_.expansion_depth = node.graph->editor->expansion_depth + 1;
  scratch_.inference_allowance = node.graph->editor->inference_allowance;
  if (scratch_.expansion_depth > kMaxExpansionDepth) fail(FRL_ERROR_PLUGIN, "its decomposition never ends");

  std::vector<Value*> inputs;
  inputs.reserve(node.inputs.size());
  for (const Value* input : node.inputs)
    inputs.push_back(input != nullptr ? &scratch_.add_input_like(*input) : nullptr);
  Node& stand_in = scratch_.add_stand_in(node, std::move(inputs));

  std::vector<const frl_value*> given(node.outputs.size());
  const frl_decomposition call{sizeof call, to_handle<frl_editor>(&scratch_), to_handle<frl_node>(&stand_in),
                               given.data()};
  check(rule.desc.decompose(rule.desc.user_data, &call));
  if (std::ranges::count(given, nullptr) == std::ssize(given)) return;

  results_.resize(given.size());
  for (const Value* output : node.outputs) {
    if (output == nullptr) continue;
    const int64_t index = output->output_index;
    if (given[index] == nullptr) fail(FRL_ERROR_PLUGIN, "its decomposition gives nothing for output ", index);
    Value& result = *(results_[index] = &scratch_.own(given[index]));
    if (conflict(result.type, output->type)) {
      fail(FRL_ERROR_PLUGIN, "its decomposition gives ", describe(result.type), " for output ", index, ", which is ",
           describe(output->type));
    }
    scratch_.graph().outputs.push_back(&result);
    ++result.output_uses;
  }
  within([] { return "its decomposition uses the node's own output"; }, [&] { scratch_.remove(stand_in); });
  expanded_ = true;
}

std::vector<Value*> Expansion::add_to(Editor& editor, std::span<Value* const> inputs) const {
  std::vector<Value*> present(inputs.begin(), inputs.end());
  std::erase(present, nullptr);
  const std::vector<Value*> copied = editor.copy_graph(scratch_.graph(), present);
  std::vector<Value*> outputs = results_;
  auto next = copied.begin();
  for (Value*& output : outputs) {
    if (output != nullptr) output = *next++;
  }
  return outputs;
}

std::optional<std::vector<Value*>> differentiate(Editor& editor, const Node& node,
                                                 const std::vector<Value*>& output_grads,
                                                 std::span<const uint8_t> wanted) {
  if (!node.spec->op || node.spec->op->gradient == nullptr) return std::nullopt;
  std::vector<Value*> grads(node.inputs.size());
  if (std::ranges::count(output_grads, nullptr) == std::ssize(output_grads)) return grads;

  const frl_op_desc& rule = node.spec->op->gradient->desc;
  std::vector<const frl_value*> given(grads.size());
  const frl_gradient call{sizeof call,
                          to_handle<frl_editor>(&editor),
                          to_handle<frl_node>(&node),
                          handles<frl_value>(output_grads),
                          wanted.data(),
                          given.data()};
  within([&] { return "the gradient of " + node.label(); },
         [&] {
           check(rule.gradient(rule.user_data, &call));
           for (size_t i = 0; i < grads.size(); ++i) {
             if (wanted[i] == 0 || given[i] == nullptr || node.inputs[i] == nullptr) continue;
             grads[i] = &editor.own(given[i]);
             if (!conflict(grads[i]->type, node.inputs[i]->type)) continue;
             const DimTable* dims = node.graph->dims.get();
             fail(FRL_ERROR_PLUGIN, "the rule gives ", describe(grads[i]->type, dims), " for input ", i, ", which is ",
                  describe(node.inputs[i]->type, dims));
           }
         });
  return grads;
}

}  // namespace frl
