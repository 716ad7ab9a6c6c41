/// Loading and saving through whichever plugin has the format.
#pragma once

#include "graph/transforms.hpp"

namespace frl {

GraphPtr load_graph(Environment& environment, const std::string& path, const frl_file_options* options);
GraphPtr load_graph(Environment& environment, std::span<const char> bytes, const frl_file_options* options);
void save_graph(const Graph& graph, const std::string& path, const frl_file_options* options);

/// `name` may be null if the file holds one array.
Ref<Array> load_array(Environment& environment, const std::string& path, const char* name,
                      const frl_file_options* options);

}  // namespace frl
