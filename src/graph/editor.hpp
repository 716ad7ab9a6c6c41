/// The one way to build or change a graph.
#pragma once

#include <functional>
#include <unordered_set>

#include "graph/graph.hpp"

namespace frl {

/// What a pass has done to one graph, for its report.
struct PassLog {
  int64_t match_count = 0;
  bool explain = false;  // Whether anyone will read `misses`.
  /// Where a pattern failed, and how many of its nodes had matched by then.
  std::vector<std::pair<int64_t, std::string>> misses;
};

/// Where each value of one graph went in another, by its id.
using ValueMap = std::vector<Value*>;

class Editor : public TaggedAs<Tag::editor> {
 public:
  /// Edits an empty graph, which has a dim table of its own or a shared one.
  explicit Editor(Ref<Environment> environment, std::shared_ptr<DimTable> dims = std::make_shared<DimTable>());
  /// Edits a copy of `base`, whose values and nodes have the same ids as the originals.
  explicit Editor(const Graph& base);
  Editor(const Editor&) = delete;
  ~Editor() { graph_->editor = nullptr; }

  Graph& graph() const { return *graph_; }
  /// Whether it may differ from the graph that it started as.
  bool changed() const { return changed_; }
  void mark_changed() { changed_ = true; }

  /// Fails if an earlier edit was left half done. See `torn`.
  void require_whole() const {
    if (torn) fail(FRL_ERROR_OUT_OF_MEMORY, "an earlier edit of this graph ran out of memory; start again");
  }

  /// The live value or node of this graph behind a caller's handle.
  Value& own(const frl_value* handle) const;
  Node& own(const frl_node* handle) const;

  /// Unknown dims become new symbols.
  Value& add_input(std::string name, Type type);
  /// An input with all that is known of `original`, whose graph shares this one's dim table.
  Value& add_input_like(const Value& original);
  Value& add_constant(std::string name, Array& array);
  void add_output(std::string name, Value& value);
  Value& add_parameter(std::string name, Array& initial);
  /// Appends an output that is the parameter's next value.
  void update_parameter(Value& parameter, Value& value);
  void set_metadata(const std::string& key, const char* value);

  /// Finds the op that `spec` names.
  SpecPtr bind(const NodeSpec& spec) const;
  /// Adds and infers a node from a caller's description, which `spec` has been read from.
  Node& add_node(const frl_node_desc& desc, const NodeSpec& spec, std::vector<Value*> inputs);
  /// Adds and infers a node with the outputs of `original`, which may be in another graph.
  Node& add_node_like(const Node& original, std::vector<Value*> inputs);
  /// Like `add_node_like`, but copies the types of the outputs instead of inferring them.
  Node& add_stand_in(const Node& original, std::vector<Value*> inputs);

  /// Returns this graph's value for `original`, or null for null. A value that is not in `map` must be a constant, and
  /// is added on first use.
  Value* mapped(const Value* original, ValueMap& map);
  std::vector<Value*> mapped(std::span<Value* const> originals, ValueMap& map);
  /// Adds a node like `original` on the mapped inputs, and enters its outputs in `map`.
  Node& copy_node(const Node& original, ValueMap& map);
  /// Adds all nodes of `source` on `inputs`, and returns what stands for its outputs.
  std::vector<Value*> copy_graph(const Graph& source, std::span<Value* const> inputs);
  /// Like `copy_graph`, for a finished graph of any context. Each node's op is looked up again.
  std::vector<Value*> add_graph(const Graph& source, std::span<Value* const> inputs);

  void set_input(Node& node, size_t index, Value* value);
  /// Gives a node another description and other inputs, keeping its outputs.
  void reshape_node(Node& node, SpecPtr spec, std::vector<Value*> inputs);
  void set_attrs(Node& node, Attrs attrs);
  /// See `frl_editor_replace`.
  void replace(Value& value, Value& replacement);
  void remove(Node& node);
  void rename_input(Value& input, const std::string& name);
  /// Keeps only these of the inputs, in this order.
  void set_inputs(std::vector<Value*> inputs);
  /// Removes all outputs, including those that update parameters.
  void clear_outputs();
  /// Sets the type of an input or the hint of a node's output. Users are inferred again when the graph is finished.
  void set_input_type(Value& input, Type type);
  void set_hint(Value& value, const Type& type);

  /// Infers a node's outputs, naming it in any error unless the graph defers errors.
  void infer(Node& node);

  /// A new graph: sorted, inferred again, with unique names and without unused constants.
  Ref<Graph> finish() const;

  /// Set while planning. Returns the contents of a value that is not a constant, or null. See `frl_infer_require`.
  std::function<Array*(Value&)> require_contents;
  /// Called each time that a node's inference infers one of its subgraphs, with the inputs that the subgraph is given.
  std::function<void(const Graph& subgraph, std::span<Value* const> inputs)> observe_subgraph;
  /// While a plugin's decomposition runs: where to find its ops, even if it has since been unloaded or replaced.
  const Plugin* home = nullptr;
  /// The name of each node that is added without one.
  std::string default_node_name;
  /// How many decompositions this graph is nested in.
  int64_t expansion_depth = 0;
  /// How many more nodes may be inferred, if this graph stands for a subgraph while its node is inferred.
  int64_t* inference_allowance = nullptr;
  /// Set when a node here has used up that allowance, which is an error even where errors are deferred.
  bool inference_gave_up = false;
  /// Set while a pass runs.
  PassLog* log = nullptr;
  /// Whether a caller's edit may be half done. The graph can then still be read.
  bool torn = false;

 private:
  Value& new_value(std::string name);
  Node& new_node(SpecPtr spec, std::vector<Value*> inputs);
  Value& new_output(Node& node, std::string name);
  Node& new_node_like(const Node& original, SpecPtr spec, std::vector<Value*> inputs);
  Node& add_bound_node(const frl_node_desc& desc, SpecPtr spec, std::vector<Value*> inputs);
  Node& admit(Node& node);
  void unlink(Node& node);
  std::unordered_set<const Node*> added_nodes_between(const Value& value, const Value& replacement) const;

  Ref<Graph> graph_;
  std::unordered_set<std::string> input_names_, output_names_;
  size_t last_output_edit_ = 0;
  size_t first_added_node_ = 0;  // Its id.
  bool changed_ = false;
};

}  // namespace frl
