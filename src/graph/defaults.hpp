/// Inputs that have a default. Each is a constant, unless the caller says that it will be fed.
#pragma once

#include "graph/transforms.hpp"

namespace frl {

/// See `frl_editor_declare_default`.
void declare_default(Editor& editor, Value& constant, Type type);

/// Appends an input for each of the named defaults, and makes plain constants of the others.
GraphPtr with_fed_defaults(const Graph& graph, std::span<const char* const> names);

}  // namespace frl
