#include "runtime/plan/specialize.hpp"

#include "graph/inference.hpp"
#include "runtime/plan/execution.hpp"

namespace frl {
namespace {

/// The largest input or folded value that a plan keeps a copy of. It bounds the memory that cached plans hold.
constexpr int64_t kSmallBytes = 64 << 10;
/// A plan stops folding once it has folded this much in total, except for values that are no larger than a shape.
constexpr int64_t kFoldedBytes = 1 << 20;
constexpr int64_t kShapeBytes = FRL_MAX_RANK * sizeof(Dim);

bool is_small(const Type& type) { return type.is_plain() && type.is_resolved() && type.byte_size() <= kSmallBytes; }

}  // namespace

Specialization::Specialization(Program& program, const Segment& source, std::span<const View* const> inputs,
                               const Growth* growth)
    : program_(program),
      inputs_(inputs),
      growth_(growth),
      editor_(source.graph->environment),
      length_(growth != nullptr ? graph().dims->create_symbol("cached") : FRL_DIM_UNKNOWN),
      map_(source.graph->values.size()),
      deferred_(source.graph->nodes.size()) {
  editor_.require_contents = [this](Value& value) { return require(value); };
  for (size_t i = 0; i < inputs.size(); ++i) {
    Value& input = editor_.add_input({}, input_type(i));
    map_[source.inputs[i]->id] = &input;
    input.name = source.inputs[i]->name;
  }
  for (const Node* original : source.graph->nodes) {
    if (!source.contains(*original)) continue;
    if (is_ready(*original) && try_add(*original)) continue;
    deferred_[original->id] = true;
    effect_deferred_ = effect_deferred_ || !original->spec->pure;
  }
}

Type Specialization::input_type(size_t index) {
  if (growth_ == nullptr) return Type::of(*inputs_[index]);
  Type type = growth_->types[index];
  for (Dim& dim : type.dims) {
    if (Growth::grows(dim)) dim = graph().dims->apply(FRL_DIM_ADD, length_, Growth::excess_of(dim));
  }
  return type;
}

bool Specialization::is_shape_expression(const Node& node) const {
  const Value* output = node.spec->pure && node.outputs.size() == 1 ? node.outputs[0] : nullptr;
  if (output == nullptr || output->constant || !output->elements) return false;
  return std::ranges::all_of(*output->elements,
                             [&](Dim dim) { return is_number(graph().dims->evaluate(dim, length_, growth_->length)); });
}

bool Specialization::is_ready(const Node& original) const {
  if (growth_ != nullptr) return true;
  const auto is_resolved = [&](const Value* input) {
    if (input == nullptr || input->producer == nullptr || input->constant) return true;
    return !deferred_[input->producer->id] && map_[input->id]->type.is_resolved();
  };
  return (original.spec->pure || !effect_deferred_) && std::ranges::all_of(original.inputs, is_resolved);
}

bool Specialization::try_add(const Node& original) {
  waiting_ = false;
  Node& node = editor_.copy_node(original, map_);
  if (waiting_ && growth_ == nullptr) {
    editor_.remove(node);
    return false;
  }
  if (waiting_) waiting_nodes_.insert(&node);
  if (growth_ != nullptr) settle_steady_sizes(node);
  fold(node);
  if (is_shape_expression(node)) map_[original.outputs[0]->id] = &editor_.add_input_like(*node.outputs[0]);
  return true;
}

/// Called when inference needs the contents of a value. An input in host memory is copied, and its contents become
/// part of the plan's signature. For any other small value, the node has to wait until that value is computed.
Array* Specialization::require(Value& value) {
  if (!is_small(value.type)) return nullptr;
  if (value.id >= inputs_.size() || !on_host(*inputs_[value.id])) {
    waiting_ = true;
    awaited_.insert(&value);
    return nullptr;
  }
  const auto& memory = program_.context->host_memory();
  value.set_constant(Array::copy_of(memory, *inputs_[value.id])->as_constant(memory));
  keyed_inputs.emplace_back(value.id, value.constant);
  return value.constant.get();
}

/// Replaces a dim with a number if it has the same value at this cache length and the next two, so that later nodes
/// can be prepared. `steady_sizes` records the assumption, and each call checks it.
void Specialization::settle_steady_sizes(Node& node) {
  for (Value* output : node.outputs) {
    if (output == nullptr) continue;
    for (Dim& dim : output->type.dims) {
      if (is_number(dim)) continue;
      const auto after = [&](int64_t steps) { return graph().dims->evaluate(dim, length_, growth_->length + steps); };
      const Dim size = after(0);
      if (!is_number(size) || size < 0 || after(1) != size || after(2) != size) continue;
      steady_sizes.table = graph().dims;
      steady_sizes.length_symbol = length_;
      steady_sizes.numbers.emplace(dim, size);
      dim = size;
    }
    // The count is not needed, but computing it fails if the new sizes overflow.
    if (output->type.is_plain() && output->type.is_resolved()) element_count(output->type.dims);
  }
}

void Specialization::fold(Node& node) {
  for (Value* output : node.outputs) {
    if (output == nullptr || !output->elements) continue;
    if (std::ranges::all_of(*output->elements, is_number)) {
      output->set_constant(array_of_elements(*output));
    } else if (growth_ == nullptr) {
      output->elements.reset();
    }
  }
  if (!is_worth_evaluating(node)) return;
  const std::vector<Ref<Array>> results = evaluate(*program_.context, node);
  for (Value* output : node.outputs) {
    if (output == nullptr) continue;
    output->set_constant(results[output->output_index]->as_constant(program_.context->host_memory()));
    folded_bytes_ += output->constant->byte_size();
  }
}

/// A plan folds only values that follow from its shapes. A pass folds those that follow from constants alone, once.
bool Specialization::is_worth_evaluating(const Node& node) const {
  using std::ranges::all_of, std::ranges::any_of;
  const auto is_constant = [](const Value* value) { return value == nullptr || value->constant; };
  const auto is_from_shapes = [](const Value* value) {
    return value != nullptr && (value->producer != nullptr || value->is_input);
  };
  const auto fits = [&](const Value* value) {
    return value == nullptr ||
           (is_small(value->type) && (value->type.byte_size() <= kShapeBytes || folded_bytes_ < kFoldedBytes));
  };
  return node.spec->pure && all_of(node.inputs, is_constant) && any_of(node.inputs, is_from_shapes) &&
         !all_of(node.outputs, is_constant) && all_of(node.outputs, fits) && node.spec->subgraphs().empty();
}

}  // namespace frl
