/// Loading and saving through whichever plugin has the format.
#pragma once

#include <map>

#include "graph/transforms.hpp"
#include "runtime/posix_file.hpp"

namespace frl {

GraphPtr load_graph(Environment& environment, const std::string& path, const frl_file_options* options);
GraphPtr load_graph(Environment& environment, std::span<const char> bytes, const frl_file_options* options);
void save_graph(const Graph& graph, const std::string& path, const frl_file_options* options);

/// `name` may be null if the file holds one array.
Ref<Array> load_array(Environment& environment, const std::string& path, const char* name,
                      const frl_file_options* options);

/// What an `frl_sink` really is.
class Sink : public frl_sink, public TaggedAs<Tag::sink> {
 public:
  Sink(const std::string& path, const Attrs& options);

  void write(const std::string& suffix, std::span<const char> bytes);
  /// Once every file is safely written, moves them into place: the main one last.
  void commit();

 private:
  std::map<std::string, TemporaryFile, std::greater<>> files_;
};

}  // namespace frl
