/// Who may use a file, and giving a new file no more than that.
#pragma once

#include <sys/stat.h>

#include <filesystem>
#include <string>

namespace ferrule::platform {

struct FileAccess {
  /// That of the file at `path`, whose status is given.
  static FileAccess of(const std::filesystem::path& path, const struct stat& status);

  /// Takes from the group and from others whatever `other` does not give them.
  void narrow_to(const FileAccess& other);
  /// Gives it to an open file that so far only its owner can use. Where the process may not set the group or the
  /// access control list, the file stays more private.
  void apply_to(int descriptor) const;

  uid_t owner;
  gid_t group;
  mode_t mode;
  std::string acl;  // The access control list, as the kernel encodes it. Empty if there is none.
};

}  // namespace ferrule::platform
