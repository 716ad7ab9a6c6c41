#include "graph/graph.hpp"

#include <set>

namespace frl {
namespace {

template <class T>
std::optional<std::vector<Dim>> elements_of(const Array& array) {
  const auto numbers = array.elements<T>();
  if (!std::ranges::all_of(numbers, is_number)) return std::nullopt;
  return std::vector<Dim>(numbers.begin(), numbers.end());
}

/// The live node that has taken the place of a removed one, if any.
Node* successor_of(const Node& removed) {
  for (const Value* value : removed.outputs) {
    for (; value != nullptr && value->producer != nullptr; value = value->successor) {
      if (!value->producer->removed) return value->producer;
    }
  }
  return nullptr;
}

}  // namespace

void Value::set_constant(Ref<Array> array) {
  constant = std::move(array);
  type = Type::of(constant->view());
  elements.reset();
  if (!type.is_plain() || constant->view().element_count > FRL_MAX_RANK) return;
  if (type.dtype == FRL_DTYPE_INT64) elements = elements_of<int64_t>(*constant);
  if (type.dtype == FRL_DTYPE_INT32) elements = elements_of<int32_t>(*constant);
  if (type.dtype == FRL_DTYPE_BOOL) elements = elements_of<uint8_t>(*constant);
}

std::string_view Node::output_name() const {
  const auto first = std::ranges::find_if(outputs, [](const Value* output) { return output != nullptr; });
  return first != outputs.end() ? (*first)->name : std::string_view();
}

Names& Names::operator=(const Names& other) {
  if (this == &other) return *this;
  storage_.clear();
  pointers_.clear();
  for (const std::string& name : other) push_back(name);
  return *this;
}

Value& Graph::find_value(std::string_view name) const {
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (output_names[i] == name) return *outputs[i];
  }
  const auto found = std::ranges::find_if(values, [&](const Value& value) {
    return value.name == name && !value.removed && (value.producer == nullptr || !value.producer->removed);
  });
  if (name.empty() || found == values.end()) fail(FRL_ERROR_NOT_FOUND, "the graph has no value named ", quote(name));
  return const_cast<Value&>(*found);
}

std::vector<std::shared_ptr<const void>> Graph::hold_plugins(const std::string& holder) const {
  std::set<const Plugin*> plugins;
  for_each_node([&](const Node& node) {
    if (!node.spec->op) return;
    for (const auto& plugin : node.spec->op->plugins) plugins.insert(plugin.get());
  });
  std::vector<std::shared_ptr<const void>> result;
  result.reserve(plugins.size());
  for (const Plugin* plugin : plugins) result.push_back(plugin->hold(holder));
  return result;
}

void Graph::publish() const {
  std::call_once(published_, [&] {
    holds_ =
        hold_plugins(concat("a graph of ", counted(nodes.size(), "node"), " with the outputs ", listed(output_names)));
  });
}

const Graph& finished_graph(const frl_graph* handle) {
  const Graph& graph = object<Graph>(handle, "graph");
  if (graph.editor != nullptr) invalid("the graph is still being edited; finish it first");
  return graph;
}

std::vector<Node*> running_order(const Graph& graph) {
  enum class Mark : uint8_t { unseen, open, done };
  std::vector<Mark> marks(graph.nodes.size(), Mark::unseen);
  std::vector<Node*> order;
  order.reserve(graph.nodes.size());

  // A depth-first walk on a stack of its own, as a graph can be deeper than the thread's.
  std::vector<std::pair<Node*, size_t>> stack;
  const auto visit = [&](Node* node) {
    if (marks[node->id] == Mark::open) invalid("the graph has a cycle through ", node->label());
    if (marks[node->id] == Mark::done) return;
    marks[node->id] = Mark::open;
    stack.emplace_back(node, 0);
  };
  for (Node* node : graph.nodes) {
    if (Node* root = node->removed ? successor_of(*node) : node) visit(root);
    while (!stack.empty()) {
      auto& [open, next] = stack.back();
      if (next < open->inputs.size()) {
        const Value* input = open->inputs[next++];
        if (input != nullptr && input->producer != nullptr) visit(input->producer);
      } else {
        marks[open->id] = Mark::done;
        order.push_back(open);
        stack.pop_back();
      }
    }
  }
  return order;
}

}  // namespace frl
