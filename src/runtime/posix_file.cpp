#include "runtime/posix_file.hpp"

#include <unistd.h>

#include <cerrno>
#include <random>

#include "core/error.hpp"

namespace frl {
namespace {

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

}  // namespace

InputFile::InputFile(std::filesystem::path path) : path_(std::move(path)) {
  // Looked at before it is opened, since opening a pipe waits for a writer.
  if (stat(path_.c_str(), &status_) != 0) fail_with_errno("open", path_);
  require_regular(status_, "read", path_);
  file_.reset(std::fopen(path_.c_str(), "rbe"));
  if (!file_ || fstat(fileno(file_.get()), &status_) != 0) fail_with_errno("open", path_);
}

void InputFile::read(void* target) {
  if (std::fread(target, 1, size(), file_.get()) == static_cast<size_t>(size())) return;
  if (std::ferror(file_.get()) != 0) fail_with_errno("read", path_);
  fail(FRL_ERROR_IO, "cannot read ", quote(path_.native()), ": it became shorter meanwhile");
}

TemporaryFile::TemporaryFile(std::filesystem::path target) : target_(std::move(target)) {
  if (struct stat status{}; stat(target_.c_str(), &status) == 0) {
    require_regular(status, "write", target_);
    target_ = std::filesystem::canonical(target_);  // A link is written through, not replaced.
  }
  std::random_device random;
  path_ = target_.parent_path() / concat(".", target_.filename().native().substr(0, 200), ".", random(), random());
  file_.reset(std::fopen(path_.c_str(), "wbxe"));
  if (!file_) fail_with_errno("write", target_);
}

TemporaryFile::~TemporaryFile() {
  if (!path_.empty()) std::remove(path_.c_str());
}

void TemporaryFile::write(std::span<const char> bytes) {
  if (!bytes.empty() && std::fwrite(bytes.data(), bytes.size(), 1, file_.get()) != 1) fail_with_errno("write", target_);
}

void TemporaryFile::flush(bool durable) {
  if (std::fflush(file_.get()) != 0 || (durable && fsync(fileno(file_.get())) != 0)) fail_with_errno("write", target_);
}

void TemporaryFile::commit() {
  if (struct stat old{}; stat(target_.c_str(), &old) == 0) fchmod(fileno(file_.get()), old.st_mode & 0777);
  if (std::rename(path_.c_str(), target_.c_str()) != 0) fail_with_errno("write", target_);
  path_.clear();
}

}  // namespace frl
