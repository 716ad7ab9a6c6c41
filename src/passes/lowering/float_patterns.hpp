/// Helpers for matching the float32 formulas that exporters write as several primitive ops.
#pragma once

#include "lowering/replacing.hpp"

namespace ferrule::passes {

/// Rewrites each match of `pattern` whose nodes are all replaceable and work on dense float32.
inline void fuse(const Pass& pass, const std::string& pattern, Value (*replace)(Match&)) {
  pass.rewrite(pattern, [replace](Match& m) {
    const auto is_plain = [](Node node) {
      return is_replaceable(node) && node.output().type().ranked && is_dense_float32(node.input());
    };
    return std::ranges::all_of(m.matched_nodes(), is_plain) ? replace(m) : m.decline("it is not all plain float32");
  });
}

inline std::optional<double> number_of(Value value, int64_t max_rank) {
  const Array array = value.constant();
  if (!array || array.size() != 1 || array.rank() > max_rank) return std::nullopt;
  return array.to_vector<double>()[0];
}

}  // namespace ferrule::passes
