/// Finding or replacing each occurrence of a pattern.
#pragma once

#include "graph/editor.hpp"
#include "graph/pattern.hpp"

namespace frl {

/// See `frl_editor_rewrite`.
void rewrite(Editor& editor, const Pattern& pattern, frl_rewrite_fn callback, void* user_data);

using FindCallback = frl_error* (*)(void* user_data, const frl_match* match);

/// See `frl_graph_find`.
void find_matches(const Graph& graph, const Pattern& pattern, FindCallback visit, void* user_data);

}  // namespace frl
