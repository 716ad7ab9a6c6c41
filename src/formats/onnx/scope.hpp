/// What a name in an ONNX file stands for, and how a subgraph gets at a value outside it.
#pragma once

#include <map>
#include <set>
#include <unordered_map>

#include "onnx/proto.hpp"

namespace ferrule::formats::onnx {

class Captures;

/// A graph that is being built. An inlined function adds its nodes to its caller's graph.
struct Body {
  Editor editor;
  /// Null for the model's own graph.
  Captures* captures = nullptr;
  /// The position of this graph among the subgraphs of its node.
  size_t index = 0;
};

/// A value and the graph that owns it. The value is empty for an optional argument that a function's caller omitted.
struct Binding {
  Value value;
  const Body* body;
};

/// Returns the value that represents `binding` inside `body`, adding a capture to each enclosing subgraph as needed.
Value reach(const Body& body, const Binding& binding);

/// The outer values that the subgraphs of one node use. Each becomes a last input of all those subgraphs.
class Captures {
 public:
  explicit Captures(const Body& outer) : outer_(outer) {}

  /// All subgraphs must be added, with their own inputs, before the first call to `capture`.
  Body add_subgraph(const Editor& editor);
  Value capture(const Body& inner, const Binding& binding);
  const Values& outer_values() const { return outer_values_; }

 private:
  const Body& outer_;
  std::vector<Editor> subgraphs_;
  Values outer_values_;
  std::unordered_map<const frl_value*, Values> inner_values_;
  std::set<std::string> input_names_;
};

struct Scope;

/// An attribute, and the scope that it was written in: a function's caller may supply it.
struct ScopedAttribute {
  const onnx_AttributeProto* proto;
  const Scope* scope;
};

/// The state that is shared throughout the model's graph, or throughout one call of a function.
struct Frame {
  std::map<std::string_view, int64_t> opsets;
  std::map<std::string_view, ScopedAttribute> attributes;
  /// The prefix that keeps the names from different calls of a function distinct.
  std::string prefix;
};

/// The names of one graph or function body.
struct Scope {
  void define(std::string_view name, Value value);
  const Binding& find(std::string_view name) const;
  /// Returns an empty `Value` for the empty name, which is how ONNX writes an omitted input.
  Value value(std::string_view name) const { return name.empty() ? Value() : reach(body, find(name)); }
  /// What the value of this name is called in the graph.
  std::string label(std::string_view name) const;

  const Body& body;
  const Frame& frame;
  const Scope* parent = nullptr;
  std::unordered_map<std::string_view, Binding> bindings;
  /// A function's results take the names that its caller gives them.
  std::map<std::string_view, std::string> labels;
  /// The names of outputs that an old form of an op had, but that the canonical form lacks.
  std::set<std::string_view> withdrawn;
};

}  // namespace ferrule::formats::onnx
