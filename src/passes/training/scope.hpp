/// Finding values by name, for passes whose options name them.
#pragma once

#include <ferrule/plugin.hpp>
#include <unordered_map>
#include <unordered_set>

#include "subgraphs.hpp"

namespace ferrule::passes {

/// Names a node as the host does in its errors, such as `node "fc1" (MatMul)`.
std::string label(Node node);

/// The graph's metadata under `key`, if it has any.
std::optional<std::string> metadata_of(const Editor& editor, std::string_view key);

/// A snapshot of a graph's value names, taken at construction.
class Scope {
 public:
  explicit Scope(const Editor& editor);

  /// Returns an empty Value if nothing has that name.
  Value find(const std::string& name) const;
  /// Like `find`, but throws if the name is missing, or if a subgraph has its own copy of that constant or parameter.
  Value at(const std::string& name) const;
  /// Registers `value` under `stem`, with a numeric suffix if that name is taken, and returns the name.
  std::string add(const std::string& stem, Value value);

 private:
  void enter(const Values& values);
  void enter_subgraphs(Node node);

  std::unordered_map<std::string, Value> values_;
  std::unordered_multimap<std::string, Array> inner_constants_;
};

}  // namespace ferrule::passes
