#include "runtime/plan/growing_steps.hpp"

#include "graph/inference.hpp"
#include "runtime/execute/executable.hpp"
#include "runtime/plan/selection.hpp"

namespace frl {
namespace {

/// A small integer array whose elements are expressions in the length.
struct Formula {
  static frl_error* run(void* self, const frl_call* raw) {
    return guard([&] {
      const auto& [table, symbol, elements] = *static_cast<const Formula*>(self);
      const Call& call = Call::of(raw);
      Dim numbers[FRL_MAX_RANK];
      const auto evaluate = [&](Dim dim) { return table->evaluate(dim, symbol, call.frame->growth->length); };
      store_elements({numbers, std::ranges::transform(elements, numbers, evaluate).out}, *call.outputs[0]);
    });
  }

  std::shared_ptr<const DimTable> table;
  Dim symbol;
  std::vector<Dim> elements;
};

/// Ordinary kernels need their inputs contiguous.
frl_error* run_postponed(void* executable, const frl_call* raw) {
  const Call& call = Call::of(raw);
  return guard([&] {
    std::vector<const View*> views(call.inputs, call.inputs + call.input_count);
    std::vector<Ref<Array>> copies;
    for (const View*& view : views) {
      if (view->strides != nullptr)
        view = &copies.emplace_back(Array::copy_of(call.frame->program.memory(false), *view))->view();
    }
    call.call_subgraph(*static_cast<Executable*>(executable), views, nullptr, call.output_count);
  });
}

bool is_unsized(const Value* value) { return value != nullptr && !value->type.is_resolved(); }

bool has_growing_kernel(const Node& node) {
  const auto mutates = [&](const frl_port& port) { return (port.flags & FRL_PORT_MUTATES) != 0; };
  if (!has_typed_inputs(node) || std::ranges::any_of(node.spec->op->schema.outputs, mutates)) return false;
  const frl_kernel_desc* kernel = find_kernel(node, nullptr);
  if (kernel == nullptr || kernel->growing_inputs == 0) return false;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (is_unsized(node.inputs[i]) && !(i < 64 && contains(kernel->growing_inputs, i))) return false;
  }
  return true;
}

}  // namespace

GrowingSteps::GrowingSteps(Program& program, Plan& plan, Placement& placement, const Specialization& specialized)
    : program_(program), plan_(plan), placement_(placement), specialized_(specialized) {
  for (const Value* value : specialized.formulas()) {
    if (placement.reads_left(*value) > 0) add_formula(*value);
  }
}

void GrowingSteps::add_formula(const Value& value) {
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): a formula is its elements.
  const auto formula = std::make_shared<Formula>(value.graph->dims, specialized_.length(), value.elements.value());
  plan_.dependencies.push_back(formula);
  placement_.add_step({.output_name = value.name,
                       .run = Formula::run,
                       .prepared = {formula.get(), nullptr},
                       .outputs = {placement_.allocate(value, false)},
                       .output_count = 1});
}

bool GrowingSteps::postpone(const Node& node) {
  // Inference may have gone by symbolic elements, which `prepare` would then expect to be a constant.
  const auto varies = [](const Value* input) {
    return is_unsized(input) || (input && input->elements && !input->constant);
  };
  const bool waits =
      specialized_.is_waiting(node) || (std::ranges::any_of(node.inputs, varies) && !has_growing_kernel(node));
  if (waits) postponed_.push_back(&node);
  return waits;
}

void GrowingSteps::flush() {
  if (postponed_.empty()) return;
  const std::vector<const Node*> nodes = std::exchange(postponed_, {});
  std::map<const Value*, int64_t> inner_reads;
  for (const Node* node : nodes) {
    for (const Value* input : node->inputs) ++inner_reads[input];
  }
  std::vector<Value*> results;
  Names names;
  for (const Node* node : nodes) {
    for (Value* output : node->outputs) {
      if (output == nullptr || output->constant || placement_.reads_left(*output) == inner_reads[output]) continue;
      names.push_back(results.emplace_back(output)->name);
    }
  }
  const Segment segment(program_, specialized_.graph(), nodes, results, names);
  plan_.dependencies.push_back(segment.executable);

  Step step{.output_name = std::string(nodes.back()->output_name()),
            .run = run_postponed,
            .prepared = {segment.executable.get(), nullptr},
            .input_count = std::ssize(segment.inputs),
            .output_count = std::ssize(results)};
  for (const Value* input : segment.inputs) step.inputs.push_back(placement_.find_anywhere(*input));
  for (const Value* result : results) step.outputs.push_back(placement_.allocate(*result, false));
  placement_.add_step(std::move(step));
  for (const Node* node : nodes) placement_.release_inputs(*node);
}

}  // namespace frl
