#include "runtime/plan/inner_graphs.hpp"

namespace frl {
namespace {

template <class T>
void append_bytes(std::string& key, const T* items, int64_t count = 1) {
  key.append(reinterpret_cast<const char*>(&count), sizeof count);
  if (count > 0) key.append(reinterpret_cast<const char*>(items), count * sizeof(T));
}

void append_text(std::string& key, std::string_view text) { append_bytes(key, text.data(), std::ssize(text)); }

/// Two nodes have equal keys only if they compute the same function.
/// Array and graph attributes are compared by address.
std::string key_of(const Node& node) {
  const NodeSpec& spec = *node.spec;
  std::string key =
      concat(reinterpret_cast<uintptr_t>(spec.op.get()), " ", spec.capture_count, " ", node.outputs.size());
  append_text(key, spec.name);
  for (const Value* input : node.inputs) append_text(key, input != nullptr ? concat(input->type.dtype) : "");
  for (const frl_attr* attr : spec.attrs) {
    append_text(key, attr->name);
    switch (attr->type) {
      case FRL_ATTR_INT: append_bytes(key, &attr->i); break;
      case FRL_ATTR_FLOAT: append_bytes(key, &attr->f); break;
      case FRL_ATTR_INTS: append_bytes(key, attr->ints, attr->count); break;
      case FRL_ATTR_FLOATS: append_bytes(key, attr->floats, attr->count); break;
      case FRL_ATTR_STRING: append_text(key, attr->s); break;
      case FRL_ATTR_BYTES: append_bytes(key, attr->s, attr->count); break;
      case FRL_ATTR_STRINGS:
        for (const char* text : std::span(attr->strings, attr->count)) append_text(key, text);
        break;
      default: key += concat(reinterpret_cast<uintptr_t>(attr->array), " ", reinterpret_cast<uintptr_t>(attr->graph));
    }
  }
  return key;
}

}  // namespace

GraphPtr reuse_node_specs(Program& program, const NodeSpec& owner, GraphPtr graph) {
  if (std::ranges::count(owner.subgraphs(), graph.get()) > 0) return graph;
  std::optional<Editor> editor;
  for (const Node* node : graph->nodes) {
    if (!node->spec->pure) continue;  // Nodes that share a spec would also share their state.
    SpecPtr first = program.inner_nodes.get({&owner, node->id, key_of(*node)}, [&] { return node->spec; });
    if (first == node->spec) continue;
    if (!editor) editor.emplace(*graph);
    Node& copy = *editor->graph().nodes[node->id];
    editor->reshape_node(copy, std::move(first), copy.inputs);
  }
  return editor ? GraphPtr(editor->finish()) : graph;
}

}  // namespace frl
