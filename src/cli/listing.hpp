/// A graph as text.
#pragma once

#include "setup.hpp"

namespace ferrule::cli {

/// An attribute's value, briefly.
std::string spell(const Context& context, AttrView attr);
/// Returns a value's name or, for a short constant, its elements.
std::string spell_operand(const Context& context, Value value);
/// Formats a node as one line, with its outputs, op, attributes, inputs and output types.
std::string spell_node(const Context& context, Node node);

/// One line for each input, node and output, with those of subgraphs indented below their node.
Strings list_graph(const Graph& graph);

}  // namespace ferrule::cli
