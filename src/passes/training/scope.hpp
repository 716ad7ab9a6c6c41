/// Finding values by name, for passes whose options name them.
#pragma once

#include <ferrule/plugin.hpp>
#include <unordered_map>
#include <unordered_set>

#include "subgraphs.hpp"

namespace ferrule::passes {

/// Such as `node "fc1" (MatMul)`, as the host names a node in its errors.
std::string label(Node node);

/// The graph's metadata under `key`, if it has any.
std::optional<std::string> metadata_of(const Editor& editor, std::string_view key);

/// The names in a graph, when it was made.
class Scope {
 public:
  explicit Scope(const Editor& editor);

  /// False if there is none.
  Value find(const std::string& name) const;
  /// Fails if there is none, or if it is a constant or a parameter of which a subgraph has a copy.
  Value at(const std::string& name) const;
  /// Gives `value` a name that nothing else has.
  std::string add(const std::string& stem, Value value);

 private:
  void enter(const Values& values);
  void enter_subgraphs(Node node);

  std::unordered_map<std::string, Value> values_;
  std::unordered_multimap<std::string, Array> inner_constants_;
};

}  // namespace ferrule::passes
