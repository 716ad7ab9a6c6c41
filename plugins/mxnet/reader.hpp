/// From a symbol and its weights to a graph.
#pragma once

#include <ferrule/plugin.hpp>

namespace ferrule::mxnet {

bool looks_like_symbol(std::string_view bytes);
void read_symbol(const Source& source, Editor& editor);

}  // namespace ferrule::mxnet
