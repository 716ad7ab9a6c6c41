#include "platform/cpu_quota.hpp"

#include <algorithm>
#include <charconv>
#include <fstream>
#include <ranges>
#include <vector>

namespace ferrule::platform {
namespace {

std::vector<std::string> split_at(const std::string& text, char separator) {
  std::vector<std::string> parts;
  for (const auto part : std::views::split(text, separator)) parts.emplace_back(part.begin(), part.end());
  return parts;
}

bool lists_cpu_controller(const std::string& list) { return std::ranges::count(split_at(list, ','), "cpu") > 0; }

/// In mountinfo, a backslash and three octal digits stand for a space, a tab, a newline or a backslash.
std::string unescaped_path(std::string path) {
  for (size_t at = path.find('\\'); at != std::string::npos && at + 4 <= path.size(); at = path.find('\\', at + 1)) {
    int code = 0;
    std::from_chars(&path[at + 1], &path[at + 4], code, 8);
    path.replace(at, 4, 1, static_cast<char>(code));
  }
  return path;
}

/// A place where part of a hierarchy that can hold CPU quotas is mounted.
struct CgroupMount {
  bool is_v2;
  std::string top_group;  // In a container, that is often the container's own group. Empty for the root.
  std::string folder;
};

/// See proc_pid_mountinfo(5): the fields after "-" are the type, the source and the options.
std::vector<CgroupMount> cgroup_mounts(const std::string& root) {
  std::vector<CgroupMount> mounts;
  std::ifstream file(root + "/proc/self/mountinfo");
  for (std::string line; std::getline(file, line);) {
    const std::vector<std::string> fields = split_at(line, ' ');
    const auto dash = std::ranges::find(fields, "-");
    if (dash - fields.begin() < 5 || fields.end() - dash < 4) continue;
    const bool is_v2 = dash[1] == "cgroup2";
    if (!is_v2 && (dash[1] != "cgroup" || !lists_cpu_controller(dash[3]))) continue;
    mounts.push_back({is_v2, fields[3] == "/" ? "" : unescaped_path(fields[3]), root + unescaped_path(fields[4])});
  }
  return mounts;
}

/// A group with no quota says "max" under v2, and -1 under v1.
std::optional<int64_t> quota_of_group(const std::string& folder, bool is_v2) {
  int64_t quota = 0, period = 0;
  if (is_v2) {
    std::ifstream(folder + "/cpu.max") >> quota >> period;
  } else {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? std::optional((quota - 1) / period + 1) : std::nullopt;
}

}  // namespace

std::optional<int64_t> cpu_quota(const std::string& root) {
  std::optional<int64_t> tightest;
  const auto look_upwards = [&](const CgroupMount& mount, std::string group) {
    for (;; group.resize(group.rfind('/'))) {
      const std::optional<int64_t> quota = quota_of_group(mount.folder + group, mount.is_v2);
      if (quota && (!tightest || quota < tightest)) tightest = quota;
      if (group.empty()) return;
    }
  };

  const std::vector<CgroupMount> mounts = cgroup_mounts(root);
  std::ifstream file(root + "/proc/self/cgroup");
  std::string hierarchy, controllers, group;
  while (std::getline(file, hierarchy, ':') && std::getline(file, controllers, ':') && std::getline(file, group)) {
    const bool is_v2 = hierarchy == "0";
    if (!is_v2 && !lists_cpu_controller(controllers)) continue;
    for (const CgroupMount& mount : mounts) {
      if (mount.is_v2 != is_v2) continue;
      // A cgroup namespace can hide where the group is in the mount. The mount's own top is then the best guide.
      const bool is_inside = group.starts_with(mount.top_group + "/") && !group.starts_with("/..");
      look_upwards(mount, is_inside ? group.substr(mount.top_group.size()) : "");
    }
  }
  return tightest;
}

}  // namespace ferrule::platform
