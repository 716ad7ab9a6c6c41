/// Reading and writing files, with errors that name the file and the cause.
#pragma once

#include <sys/stat.h>

#include <cstdio>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "platform/file_access.hpp"

namespace frl {

struct FileCloser {
  void operator()(std::FILE* file) const { std::fclose(file); }
};

/// Where a chain of symbolic links ends, whether or not there is a file. Any other path stays as it is.
std::filesystem::path follow_links(std::filesystem::path path);

/// The names in a folder; none if it cannot be listed. An empty path is the current folder.
std::vector<std::string> names_in_folder(const std::filesystem::path& folder);

/// A regular file, open for reading.
class InputFile {
 public:
  explicit InputFile(std::filesystem::path path);

  const struct stat& status() const { return status_; }
  int64_t size() const { return status_.st_size; }
  /// Reads all `size()` bytes.
  void read(void* target);
  /// Whether its path now leads to another file.
  bool was_replaced() const;

 private:
  std::filesystem::path path_;
  std::unique_ptr<std::FILE, FileCloser> file_;
  struct stat status_{};
};

/// Where a file is to be written, and who may use it.
struct Destination {
  /// Follows links, and refuses to replace anything but a regular file that the process may write.
  static Destination at(const std::filesystem::path& path);

  std::filesystem::path path;
  std::optional<ferrule::platform::FileAccess> access;  // With none, the umask decides.
};

/// A hidden file beside its destination, under a name that is never used again. It is removed unless it is committed.
class TemporaryFile {
 public:
  explicit TemporaryFile(const Destination& destination);
  TemporaryFile(const TemporaryFile&) = delete;
  ~TemporaryFile();

  const std::filesystem::path& path() const { return path_; }
  void write(std::span<const char> bytes);
  /// Flushes the buffered writes to the operating system and, if `durable`, waits until they are on disk.
  void flush(bool durable);
  /// Renames the flushed file to its destination, and waits until the disk has the new name.
  void commit();

 private:
  std::filesystem::path target_;
  std::filesystem::path path_;
  std::unique_ptr<std::FILE, FileCloser> file_;
};

/// Serialises the threads and processes that write to one destination, using a hidden lock file beside it. On a file
/// system without locks it has no effect.
class DestinationLock {
 public:
  explicit DestinationLock(const Destination& destination);
  DestinationLock(const DestinationLock&) = delete;
  ~DestinationLock();

 private:
  std::filesystem::path path_;
  std::unique_ptr<std::FILE, FileCloser> file_;
};

}  // namespace frl
