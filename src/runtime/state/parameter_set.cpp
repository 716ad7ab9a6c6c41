#include "runtime/state/parameter_set.hpp"

#include "graph/parameters.hpp"
#include "runtime/plan/execution.hpp"

namespace frl {
namespace {

/// Whether the node unpacks a large array of elements narrower than a byte, such as 4-bit weights. Memoising the result
/// would lose the memory that they save.
bool expands_codes(const Node& node) {
  const auto is_narrow = [](const Value* value) {
    return value != nullptr && value->type.is_plain() && dtype_info(value->type.dtype).bits < 8;
  };
  constexpr int64_t kSmallBytes = 4096;  // Unpacking this little costs no memory that matters.
  const auto is_many = [&](const Value* value) {
    return is_narrow(value) && value->constant && value->constant->byte_size() > kSmallBytes;
  };
  return std::ranges::any_of(node.inputs, is_many) && std::ranges::none_of(node.outputs, is_narrow);
}

/// Computes the pure nodes that depend on parameters, and otherwise only on constants.
class Memoizer {
 public:
  Memoizer(Context& context, const std::vector<Ref<Array>>& parameters) : context_(context) {
    for (const Ref<Array>& parameter : parameters) derived_.insert(parameter.get());
  }

  GraphPtr apply(Editor& editor) {
    for (Node* node : editor.graph().nodes) {
      if (qualifies(*node)) compute(editor, *node);
    }
    GraphPtr result = bind_captures(*editor.finish());
    if (result->nesting == 0) return result;
    Editor outer(*result);
    transform_subgraphs(outer, [&](const Graph& body) {
      Editor inner(body);
      return apply(inner);
    });
    return outer.finish();
  }

 private:
  bool qualifies(const Node& node) const {
    const auto is_constant = [](const Value* input) { return input == nullptr || input->constant; };
    const auto is_derived = [&](const Value* input) { return input && derived_.contains(input->constant.get()); };
    return node.spec->pure && !expands_codes(node) && std::ranges::all_of(node.inputs, is_constant) &&
           std::ranges::any_of(node.inputs, is_derived) && node.spec->subgraphs().empty();
  }

  void compute(Editor& editor, Node& node) {
    std::vector<Ref<Array>> results;
    try {
      results = evaluate(context_, node);
    } catch (const Error& error) {
      // It may be in a branch that is never taken, or need a device. A call that reaches it runs it as usual.
      if (error.code() == FRL_ERROR_OUT_OF_MEMORY) throw;
      return;
    }
    for (Value* output : node.outputs) {
      if (output == nullptr) continue;
      Value& constant = editor.add_constant(output->name, *results[output->output_index]);
      derived_.insert(constant.constant.get());
      editor.replace(*output, constant);
    }
    editor.remove(node);
    for (Value* input : node.inputs) {
      // Free each intermediate result at once, so that a long chain of nodes does not hold them all.
      if (input != nullptr && !input->is_used()) input->constant = nullptr;
    }
  }

  Context& context_;
  std::unordered_set<const Array*> derived_;
};

}  // namespace

ParameterSet::ParameterSet(Program& program, GraphPtr graph) : program_(program), graph_(std::move(graph)) {
  std::vector<Ref<Array>> values;
  for (const Value* input : graph_->inputs) {
    if (!input->initial) continue;
    if (input->update >= 0) updated_.push_back(values.size());
    indices_.emplace(input->name, values.size());
    names_.push_back(input->name);
    parameters_.push_back(input);
    values.push_back(input->initial);
  }
  snapshot_ = make_snapshot(std::move(values));
}

std::optional<size_t> ParameterSet::find(const std::string& name) const {
  const auto found = indices_.find(name);
  return found != indices_.end() ? std::optional(found->second) : std::nullopt;
}

size_t ParameterSet::index_of(const std::string& name) const {
  if (const auto index = find(name)) return *index;
  fail(FRL_ERROR_NOT_FOUND, "there is no parameter ", quote(name), "; the parameters are: ", listed(names_));
}

void ParameterSet::bind(Editor& editor, const std::vector<Ref<Array>>& values, Updates updates) const {
  Graph& graph = editor.graph();
  const std::vector<Value*> outputs = graph.outputs;
  std::vector<bool> is_update(outputs.size());
  for (const size_t index : updated_) is_update[parameters_[index]->update] = true;
  editor.clear_outputs();
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!is_update[i]) editor.add_output(graph_->output_names[i], *outputs[i]);
  }

  std::erase_if(graph.inputs, [](const Value* input) { return static_cast<bool>(input->initial); });
  for (size_t i = 0; i < parameters_.size(); ++i) {
    Value& parameter = graph.values[parameters_[i]->id];
    if (const int64_t update = parameters_[i]->update; update >= 0 && updates == Updates::last) {
      graph.inputs.push_back(&parameter);
      editor.update_parameter(parameter, *outputs[update]);
    } else {
      freeze(parameter, values[i]);
    }
  }
}

GraphPtr ParameterSet::public_graph() const {
  Editor editor(*graph_);
  bind(editor, snapshot()->values, Updates::dropped);
  return editor.finish();
}

std::shared_ptr<const Snapshot> ParameterSet::make_snapshot(std::vector<Ref<Array>> values) const {
  Editor editor(*graph_);
  bind(editor, values, Updates::last);
  GraphPtr graph = Memoizer(*program_.context, values).apply(editor);
  return std::make_shared<Snapshot>(std::move(values), std::make_unique<Executable>(program_, Segment(std::move(graph)),
                                                                                    Executable::Inputs::as_declared));
}

void ParameterSet::replace(std::span<const char* const> names, std::span<frl_array* const> arrays) {
  const Turns::Turn turn(replacing_);
  std::vector<Ref<Array>> values = snapshot()->values;
  Context& context = *program_.context;
  for (size_t i = 0; i < names.size(); ++i) {
    const size_t index = index_of(required_text(names[i], "a parameter's name"));
    const Array& array = object<Array>(arrays[i], "a parameter's array");
    check_replacement(*parameters_[index], array);
    values[index] = context.copy(array.view(), nullptr)->as_constant(context.host_memory());
  }
  std::shared_ptr<const Snapshot> other = context.interruptibly([&] { return make_snapshot(std::move(values)); });
  const std::scoped_lock lock(mutex_);
  snapshot_.swap(other);
}

}  // namespace frl
