/// Writing a file together with its companion files, such as external weights, so that they always match.
#pragma once

#include <ferrule/format.h>

#include <functional>
#include <map>

#include "graph/attrs.hpp"
#include "runtime/io/posix_file.hpp"

namespace frl {

/// The host's object behind an `frl_sink`.
class Sink : public frl_sink, public TaggedAs<Tag::sink> {
 public:
  /// The format's writer sees `stem` as its path, and each companion is named `stem` plus a suffix. The main file goes
  /// to `destination`. A companion keeps the permissions of the one it replaces, limited to those of the main file.
  Sink(const Destination& destination, std::string stem, const Attrs& options);

  void write(const std::string& suffix, std::span<const char> bytes);
  std::vector<std::string> companion_suffixes() const;
  /// Waits until the disk has every file.
  void flush();
  /// Moves the flushed files into place: the companions, and then the file that names them.
  void commit();

 private:
  const Destination& destination_;
  const std::string stem_;
  TemporaryFile file_;
  std::map<std::string, TemporaryFile> companions_;
};

/// Replaces the file at `path`, and its companions, by what `write` gives. At every instant the file is whole, and the
/// companions that it names are its own. `write` may be called twice.
void write_atomically(const std::string& path, const Attrs& options, const std::function<void(Sink&)>& write);

/// Whether any file lies beside the one at `path` that could be its companion.
bool may_have_companions(const std::string& path);

}  // namespace frl
