/// The IR. Only an `Editor` changes it.
#pragma once

#include <optional>

#include "core/array.hpp"
#include "graph/environment.hpp"
#include "graph/node_spec.hpp"
#include "graph/type.hpp"

namespace frl {

class Editor;
struct Node;

/// Everything that handles subgraphs recurses, so their depth is limited.
constexpr int64_t kMaxNesting = 100;

struct Value : TaggedAs<Tag::value> {
  Graph* graph = nullptr;
  size_t id = 0;  // Its place in `Graph::values`.
  std::string name;
  Type type;
  Node* producer = nullptr;
  int64_t output_index = 0;
  std::vector<Node*> users;     // Once for each use.
  size_t last_edit = SIZE_MAX;  // Where in `users` the last removal was. The next search starts there.
  int64_t output_uses = 0;      // How many of the graph's outputs it is.
  Value* successor = nullptr;   // A newer value that an editor has put in its place.
  bool is_input = false;
  bool removed = false;  // An input that has left the signature.
  Ref<Array> initial;    // Set if this input is a parameter: its initial value.
  int64_t update = -1;   // The output that is a parameter's next value.
  Ref<Array> constant;
  /// The contents of a small integer array, such as a shape, if inference knows them. They may be symbolic.
  std::optional<std::vector<Dim>> elements;
  /// The type to assume while no plugin provides the producer's op. It has no symbols.
  std::shared_ptr<const Type> hint;
  /// Set if this constant is the default value of an input that a caller may choose to feed: the type of that input.
  std::shared_ptr<const Type> fed_type;

  bool is_used() const { return !users.empty() || output_uses > 0; }
  /// Makes it a constant, with the type and elements that follow from that. `array` is read-only and ready.
  void set_constant(Ref<Array> array);
};

struct Node : TaggedAs<Tag::node> {
  Graph* graph = nullptr;
  size_t id = 0;  // Its place in `Graph::nodes`.
  SpecPtr spec;
  std::vector<Value*> inputs;  // Null where left out.
  std::vector<Value*> outputs;
  size_t last_edit = 0;  // The input that was last replaced. The next search starts there.
  bool removed = false;

  /// Arguments are the inputs that the schema describes. Captures follow them, and are outer values that subgraphs use.
  std::span<Value* const> arguments() const { return std::span(inputs).first(inputs.size() - spec->capture_count); }
  std::span<Value* const> captures() const { return std::span(inputs).last(spec->capture_count); }

  /// The name of its first output.
  std::string_view output_name() const;
  std::string label() const { return spec->label(output_name()); }
};

/// A list of strings that the ABI can point at.
class Names {
 public:
  Names() = default;
  Names(const Names& other) { *this = other; }
  Names& operator=(const Names& other);

  void push_back(std::string name) { pointers_.push_back(storage_.emplace_back(std::move(name)).c_str()); }

  const char* const* data() const { return pointers_.data(); }
  size_t size() const { return pointers_.size(); }
  const char* operator[](size_t index) const { return pointers_[index]; }
  auto begin() const { return storage_.begin(); }
  auto end() const { return storage_.end(); }

 private:
  std::list<std::string> storage_;
  std::vector<const char*> pointers_;
};

class Graph : public RefCounted<Graph, Tag::graph> {
 public:
  Graph(Ref<Environment> environment, std::shared_ptr<DimTable> dims)
      : environment(std::move(environment)), dims(std::move(dims)) {}

  /// The output, or else the value, of this name. Fails if there is none.
  Value& find_value(std::string_view name) const;

  bool has_parameters() const {
    return std::ranges::any_of(inputs, [](const Value* input) { return static_cast<bool>(input->initial); });
  }

  /// Calls `visit` for each node, those of subgraphs too.
  template <class Visit>
  void for_each_node(Visit&& visit) const {
    for (const Node* node : nodes) {
      if (node->removed) continue;
      visit(*node);
      for (const Graph* subgraph : node->spec->subgraphs()) subgraph->for_each_node(visit);
    }
  }

  /// Registers `holder` as a user of each plugin that this graph keeps loaded, for as long as the result lives.
  std::vector<std::shared_ptr<const void>> hold_plugins(const std::string& holder) const;

  /// Registers the graph itself as such a user. Call it on every graph that is handed to a caller.
  void publish() const;

  const Ref<Environment> environment;
  const std::shared_ptr<DimTable> dims;
  std::deque<Value> values;
  std::deque<Node> node_storage;
  std::vector<Node*> nodes;
  std::vector<Value*> inputs, constants, outputs;
  Names output_names, metadata_keys, metadata_values;
  std::map<std::string, Type> declared_outputs;  // By name. See `declared_type`.

  Editor* editor = nullptr;    // Null once it is finished.
  bool defers_errors = false;  // See FRL_EDITOR_DEFER_ERRORS.

  // Set when it is finished.
  bool pure = true;
  int64_t nesting = 0;  // 0 if it has no subgraphs.

 private:
  mutable std::once_flag published_;
  mutable std::vector<std::shared_ptr<const void>> holds_;
};

/// The graph behind a caller's handle, which must not be that of an editor.
const Graph& finished_graph(const frl_graph* handle);

/// Sorts the live nodes topologically, staying close to their present order. A replacement runs where the node that it
/// replaced did, so that its inputs are not kept alive for longer. Fails on a cycle.
std::vector<Node*> running_order(const Graph& graph);

/// A list of nodes or values as the ABI's handles, which are their addresses.
template <class Handle, class T>
const Handle* const* handles(const std::vector<T*>& objects) {
  static_assert(!std::is_polymorphic_v<T>, "its tag must be at its start");
  return reinterpret_cast<const Handle* const*>(objects.data());
}

}  // namespace frl
