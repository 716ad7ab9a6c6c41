#include "runtime/plan/growing_steps.hpp"

#include "graph/inference.hpp"
#include "runtime/plan/execution.hpp"
#include "runtime/plan/segment.hpp"
#include "runtime/plan/selection.hpp"

namespace frl {
namespace {

/// A small integer array whose elements are expressions in the cache length, such as the shape of a KV cache.
struct ShapeExpression {
  static frl_error* run(void* self, const frl_call* raw) {
    return guard([&] {
      const auto& [table, symbol, elements] = *static_cast<const ShapeExpression*>(self);
      Dim numbers[FRL_MAX_RANK];
      const auto evaluate = [&](Dim dim) { return table->evaluate(dim, symbol, cache_length(raw)); };
      Dim* const end = std::ranges::transform(elements, numbers, evaluate).out;
      store_elements({numbers, end}, *raw->outputs[0]);
    });
  }

  std::shared_ptr<const DimTable> table;
  Dim symbol;
  std::vector<Dim> elements;
};

bool is_unsized(const Value* value) { return value != nullptr && !value->type.is_resolved(); }

/// Whether the node's CPU kernel accepts any size for each input whose size is not known yet.
bool has_growing_kernel(const Node& node) {
  const auto mutates = [&](const frl_port& port) { return (port.flags & FRL_PORT_MUTATES) != 0; };
  if (!has_typed_inputs(node) || std::ranges::any_of(node.spec->op->schema.outputs, mutates)) return false;
  const frl_kernel_desc* kernel = find_kernel(node, nullptr);
  if (kernel == nullptr || kernel->growing_inputs == 0) return false;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (is_unsized(node.inputs[i]) && !takes_growing_input(*kernel, i)) return false;
  }
  return true;
}

}  // namespace

GrowingSteps::GrowingSteps(Program& program, Plan& plan, Placement& placement, const Specialization& specialized)
    : program_(program), plan_(plan), placement_(placement), specialized_(specialized) {
  for (const Value* value : specialized.shape_expressions()) {
    if (placement.reads_left(*value) > 0) add_shape_expression(*value);
  }
}

void GrowingSteps::add_shape_expression(const Value& value) {
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): a shape expression always has elements.
  const std::vector<Dim>& elements = value.elements.value();
  const auto expression = std::make_shared<ShapeExpression>(value.graph->dims, specialized_.length(), elements);
  plan_.dependencies.push_back(expression);
  placement_.add_step({.output_name = value.name,
                       .run = ShapeExpression::run,
                       .prepared = {expression.get(), nullptr},
                       .outputs = {placement_.allocate(value, false)},
                       .output_count = 1});
}

bool GrowingSteps::must_wait(const Node& node) const {
  // An input with symbolic elements varies too.
  // Inference may have used them, and `prepare` would then expect a constant.
  const auto varies = [](const Value* input) {
    return is_unsized(input) || (input && input->elements && !input->constant);
  };
  return specialized_.is_waiting(node) || (std::ranges::any_of(node.inputs, varies) && !has_growing_kernel(node));
}

void GrowingSteps::flush() {
  if (postponed_.empty()) return;
  const std::vector<const Node*> nodes = std::exchange(postponed_, {});
  std::map<const Value*, int64_t> inner_reads;
  for (const Node* node : nodes) {
    for (const Value* input : node->inputs) ++inner_reads[input];
  }
  // The subgraph's results are the values that something outside it reads.
  std::vector<Value*> results;
  Names names;
  for (const Node* node : nodes) {
    for (Value* output : node->outputs) {
      if (output == nullptr || output->constant || placement_.reads_left(*output) == inner_reads[output]) continue;
      results.push_back(output);
      names.push_back(output->name);
    }
  }
  std::vector<bool> chosen(specialized_.graph().nodes.size());
  for (const Node* node : nodes) chosen[node->id] = true;
  Segment part(&specialized_.graph(), chosen, results, names);
  part.is_for_one_length = true;
  const auto executable = make_executable(program_, std::move(part));
  const Segment& segment = segment_of(*executable);
  plan_.dependencies.push_back(executable);

  Step step{.output_name = std::string(nodes.back()->output_name()),
            .run = run_subgraph,
            .prepared = {executable.get(), nullptr},
            .input_count = std::ssize(segment.inputs),
            .output_count = std::ssize(results)};
  for (const Value* input : segment.inputs) step.inputs.push_back(placement_.find_anywhere(*input));
  for (const Value* result : results) step.outputs.push_back(placement_.allocate(*result, false));
  placement_.add_step(std::move(step));
  for (const Node* node : nodes) placement_.release_inputs(*node);
}

}  // namespace frl
