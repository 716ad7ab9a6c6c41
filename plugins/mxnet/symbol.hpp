/// A `-symbol.json` file, brought into one form whichever MXNet wrote it.
#pragma once

#include "settings.hpp"

namespace ferrule::mxnet {

/// The most outputs that one node may have. The cap keeps a small file from demanding huge amounts of memory.
constexpr int64_t kMaxOutputs = 1 << 14;

/// One output of a node.
struct Entry {
  size_t node = 0;
  size_t output = 0;
};

struct SymbolNode {
  bool is_variable() const { return op == "null"; }

  std::string op;
  std::string name;
  Settings settings;
  std::vector<Entry> inputs;  ///< Of earlier nodes.
};

struct Symbol {
  static Symbol parse(std::string_view json);

  /// The entry that MXNet's `get_internals()` lists under this name, such as "fc1_output".
  Entry find(const std::string& name) const;
  std::string name_of(Entry entry, size_t output_count) const;

  std::vector<SymbolNode> nodes;  ///< No two variables have one name.
  std::vector<Entry> heads;
  bool numpy = false;  ///< Whether shapes may have rank 0 and dims of 0, as after `npx.set_np()`.
};

}  // namespace ferrule::mxnet
