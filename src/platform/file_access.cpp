#include "platform/file_access.hpp"

#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>

namespace ferrule::platform {
namespace {

constexpr const char* kAclAttribute = "system.posix_acl_access";

/// Under another group, anyone might move between the group and the others, so each gets only what both had.
mode_t for_any_group(mode_t mode) {
  const mode_t shared = mode >> 3 & mode & S_IRWXO;
  return (mode & S_IRWXU) | shared << 3 | shared;
}

}  // namespace

FileAccess FileAccess::of(const std::filesystem::path& path, const struct stat& status) {
  std::string acl(std::max<ssize_t>(getxattr(path.c_str(), kAclAttribute, nullptr, 0), 0), '\0');
  if (!acl.empty()) getxattr(path.c_str(), kAclAttribute, acl.data(), acl.size());
  return {status.st_uid, status.st_gid, status.st_mode & ACCESSPERMS, std::move(acl)};
}

void FileAccess::narrow_to(const FileAccess& other) {
  if (group == other.group && mode == other.mode && acl == other.acl) return;
  if (acl.empty() && other.acl.empty()) {
    mode &= S_IRWXU | (group == other.group ? other.mode : for_any_group(other.mode));
  } else {  // With a list, the mode does not say who is kept out.
    mode &= S_IRWXU;
    acl.clear();
  }
}

void FileAccess::apply_to(int descriptor) const {
  const bool same_group = fchown(descriptor, owner, group) == 0 || fchown(descriptor, -1, group) == 0;
  // The file may have inherited a list from its folder.
  if (fgetxattr(descriptor, kAclAttribute, nullptr, 0) > 0 && fremovexattr(descriptor, kAclAttribute) != 0) return;
  if (acl.empty()) {
    fchmod(descriptor, same_group ? mode : for_any_group(mode));
  } else if (same_group) {
    fsetxattr(descriptor, kAclAttribute, acl.data(), acl.size(), 0);  // This sets the mode too.
  }
}

}  // namespace ferrule::platform
