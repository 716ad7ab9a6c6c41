/// The share of the machine that Linux's control groups allow this process.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace ferrule::platform {

/// The tightest CPU quota of the process's cgroups and of those above them, under cgroup v1 or v2, rounded up to whole
/// CPUs. `root` is put in front of each path, such as /proc/self/cgroup.
std::optional<int64_t> cpu_quota(const std::string& root = "");

}  // namespace ferrule::platform
