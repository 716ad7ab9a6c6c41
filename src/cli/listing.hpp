/// A graph as text.
#pragma once

#include "setup.hpp"

namespace ferrule::cli {

/// An attribute's value, briefly.
std::string spell(const Context& context, AttrView attr);
/// A value's name, or the elements of a short constant, which say more.
std::string spell_operand(const Context& context, Value value);
/// The node's line, which says all about it.
std::string spell_node(const Context& context, Node node);

/// One line for each input, node and output, with those of subgraphs indented below their node.
Strings list_graph(const Graph& graph);

}  // namespace ferrule::cli
