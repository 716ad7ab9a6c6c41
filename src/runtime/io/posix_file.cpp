#include "runtime/io/posix_file.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <random>

#include "core/error.hpp"
#include "core/stopper.hpp"

namespace frl {
namespace {

/// Large reads and writes are split into pieces of this size, so that they can be cancelled between pieces.
constexpr size_t kTransferSize = 8 << 20;

[[noreturn]] void fail_with_errno(const char* action, const std::filesystem::path& path) {
  const int number = errno;
  const int32_t code = number == ENOENT   ? FRL_ERROR_NOT_FOUND
                       : number == ENOMEM ? FRL_ERROR_OUT_OF_MEMORY
                                          : FRL_ERROR_IO;
  fail(code, "cannot ", action, " ", quote(path.native()), ": ", std::generic_category().message(number));
}

void require_regular(const struct stat& status, const char* action, const std::filesystem::path& path) {
  if (S_ISREG(status.st_mode)) return;
  fail(FRL_ERROR_IO, "cannot ", action, " ", quote(path.native()), ": it is ",
       S_ISDIR(status.st_mode) ? "a directory" : "not a regular file");
}

bool is_same_file(const struct stat& a, const struct stat& b) { return a.st_dev == b.st_dev && a.st_ino == b.st_ino; }

/// A hidden name beside `path`. A long name is cut, to leave room for the ending.
std::filesystem::path hidden_beside(const std::filesystem::path& path, const std::string& ending) {
  return path.parent_path() / concat(".", path.filename().native().substr(0, 200), ".", ending);
}

const char* or_current(const std::filesystem::path& folder) { return folder.empty() ? "." : folder.c_str(); }

/// Opens or creates a file for writing; `O_EXCL` requires a new one. Returns null and sets `errno` on failure.
std::FILE* create_file(const std::filesystem::path& path, int flags, mode_t mode) {
  const int descriptor = open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW | flags, mode);
  if (descriptor < 0) return nullptr;
  std::FILE* file = fdopen(descriptor, "wb");
  if (file != nullptr) return file;
  close(descriptor);
  if ((flags & O_EXCL) != 0) unlink(path.c_str());
  errno = ENOMEM;
  return nullptr;
}

}  // namespace

std::filesystem::path follow_links(std::filesystem::path path) {
  constexpr int kMostLinks = 40;  // As in Linux.
  for (int followed = 0; followed <= kMostLinks; ++followed) {
    if (struct stat status{}; lstat(path.c_str(), &status) != 0 || !S_ISLNK(status.st_mode)) return path;
    path = path.parent_path() / std::filesystem::read_symlink(path);
  }
  errno = ELOOP;
  fail_with_errno("follow", path);
}

// This avoids `std::filesystem::directory_iterator`, which in libstdc++ ends the process when memory runs out.
std::vector<std::string> names_in_folder(const std::filesystem::path& folder) {
  std::vector<std::string> names;
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(or_current(folder)), closedir);
  while (const dirent* entry = listing ? readdir(listing.get()) : nullptr) names.emplace_back(entry->d_name);
  return names;
}

InputFile::InputFile(std::filesystem::path path) : path_(std::move(path)) {
  // The file's type is checked before it is opened, because opening a pipe would block until it has a writer.
  if (stat(path_.c_str(), &status_) != 0) fail_with_errno("open", path_);
  require_regular(status_, "read", path_);
  file_.reset(std::fopen(path_.c_str(), "rbe"));
  if (!file_ || fstat(fileno(file_.get()), &status_) != 0) fail_with_errno("open", path_);
}

void InputFile::read(void* target) {
  for (std::span rest(static_cast<char*>(target), size()); !rest.empty();) {
    check_for_stop();
    const size_t count = std::min(rest.size(), kTransferSize);
    if (std::fread(rest.data(), 1, count, file_.get()) != count) {
      if (std::ferror(file_.get()) != 0) fail_with_errno("read", path_);
      fail(FRL_ERROR_IO, "cannot read ", quote(path_.native()), ": it became shorter meanwhile");
    }
    rest = rest.subspan(count);
  }
}

bool InputFile::was_replaced() const {
  struct stat now{};
  return stat(path_.c_str(), &now) == 0 && !is_same_file(now, status_);
}

Destination Destination::at(const std::filesystem::path& path) {
  Destination destination{follow_links(path)};
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) {
    if (errno != ENOENT) fail_with_errno("write", path);
    return destination;
  }
  require_regular(status, "write", path);
  // A rename checks only the folder's permissions, so it would replace a read-only file without this check.
  if (faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) != 0) fail_with_errno("write", path);
  destination.access = ferrule::platform::FileAccess::of(path, status);
  return destination;
}

TemporaryFile::TemporaryFile(const Destination& destination) : target_(destination.path) {
  std::random_device random;
  path_ = hidden_beside(target_, concat(random(), random()));
  file_.reset(create_file(path_, O_EXCL, destination.access ? S_IRUSR | S_IWUSR : DEFFILEMODE));
  if (!file_) fail_with_errno("write", target_);
  if (destination.access) destination.access->apply_to(fileno(file_.get()));
}

TemporaryFile::~TemporaryFile() {
  if (!path_.empty()) std::remove(path_.c_str());
}

void TemporaryFile::write(std::span<const char> bytes) {
  while (!bytes.empty()) {
    check_for_stop();
    const size_t count = std::min(bytes.size(), kTransferSize);
    if (std::fwrite(bytes.data(), count, 1, file_.get()) != 1) fail_with_errno("write", target_);
    bytes = bytes.subspan(count);
  }
}

void TemporaryFile::flush(bool durable) {
  if (std::fflush(file_.get()) != 0 || (durable && fsync(fileno(file_.get())) != 0)) fail_with_errno("write", target_);
  // A format's writer may have ignored a failed write, which leaves the file incomplete.
  if (std::ferror(file_.get()) != 0) fail(FRL_ERROR_IO, "cannot write ", quote(target_.native()), ": a write failed");
  check_for_stop();
}

void TemporaryFile::commit() {
  const std::filesystem::path folder = target_.parent_path();
  if (std::rename(path_.c_str(), target_.c_str()) != 0) fail_with_errno("write", target_);
  path_.clear();
  // Syncing the folder is best effort: not every folder allows it, and the file is already in place.
  if (const int descriptor = open(or_current(folder), O_RDONLY | O_DIRECTORY | O_CLOEXEC); descriptor >= 0) {
    fsync(descriptor);
    close(descriptor);
  }
}

DestinationLock::DestinationLock(const Destination& destination) : path_(hidden_beside(destination.path, "lock")) {
  const mode_t mode = destination.access ? destination.access->mode | S_IWUSR : DEFFILEMODE;
  for (;;) {
    file_.reset(create_file(path_, 0, mode));
    if (!file_) fail_with_errno("write", path_);
    while (flock(fileno(file_.get()), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      check_for_stop();
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    // The previous holder removes the lock file on release. A lock on a removed file excludes nobody, so retry then.
    struct stat held{}, named{};
    if (fstat(fileno(file_.get()), &held) != 0) fail_with_errno("write", path_);
    if (stat(path_.c_str(), &named) == 0 && is_same_file(held, named)) return;
  }
}

DestinationLock::~DestinationLock() {
  std::remove(path_.c_str());
  flock(fileno(file_.get()), LOCK_UN);  // Closing would not release it while a forked child has the file open.
}

}  // namespace frl
