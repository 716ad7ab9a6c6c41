/// Each test lays out /proc and /sys in a folder, as Linux does on some kind of machine.
#include "platform/cpu_quota.hpp"

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

namespace ferrule::platform {
namespace {

constexpr const char* kV2Mount = "30 24 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n";

class CpuQuota : public testing::Test {
 protected:
  ~CpuQuota() override { std::filesystem::remove_all(root); }

  void write(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories(std::filesystem::path(root + path).parent_path());
    std::ofstream(root + path) << text;
  }

  void write_v1_quota(const std::string& folder, const std::string& quota) const {
    write(folder + "/cpu.cfs_quota_us", quota + "\n");
    write(folder + "/cpu.cfs_period_us", "100000\n");
  }

  const std::string root = testing::TempDir() + "ferrule-cgroups-" + std::to_string(getpid());
};

TEST_F(CpuQuota, ThereIsNoneWithoutCgroupsOrWithoutALimit) {
  EXPECT_EQ(cpu_quota(root), std::nullopt);
  write("/proc/self/mountinfo", kV2Mount);
  write("/proc/self/cgroup", "0::/\n");
  write("/sys/fs/cgroup/cpu.max", "max 100000\n");
  EXPECT_EQ(cpu_quota(root), std::nullopt);
}

TEST_F(CpuQuota, AV2ContainerSeesItsOwnAtTheRootAndAFractionIsRoundedUp) {
  write("/proc/self/mountinfo", kV2Mount);
  write("/proc/self/cgroup", "0::/\n");
  write("/sys/fs/cgroup/cpu.max", "250000 100000\n");
  EXPECT_EQ(cpu_quota(root), 3);
}

TEST_F(CpuQuota, ANestedV2GroupIsHeldToTheTightestAboveIt) {
  write("/proc/self/mountinfo", kV2Mount);
  write("/proc/self/cgroup", "0::/jobs.slice/a:b.service/worker\n");
  write("/sys/fs/cgroup/jobs.slice/cpu.max", "800000 100000\n");
  write("/sys/fs/cgroup/jobs.slice/a:b.service/cpu.max", "100000 50000\n");
  write("/sys/fs/cgroup/jobs.slice/a:b.service/worker/cpu.max", "max 100000\n");
  write("/sys/fs/cgroup/other.slice/cpu.max", "100000 100000\n");
  EXPECT_EQ(cpu_quota(root), 2);
}

TEST_F(CpuQuota, AV1GroupIsFoundAmongOtherControllersAndAnEmptyV2Hierarchy) {
  write("/proc/self/mountinfo",
        "33 25 0:29 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
        "34 25 0:30 / /my\\040groups/cpu,cpuacct rw shared:9 master:1 - cgroup cgroup rw,cpu,cpuacct\n"
        "35 25 0:31 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n");
  write("/proc/self/cgroup", "3:cpuset:/other\n2:cpu,cpuacct:/batch/job\n0::/\n");
  write_v1_quota("/my groups/cpu,cpuacct/batch/job", "-1");
  write_v1_quota("/my groups/cpu,cpuacct/batch", "400000");
  write_v1_quota("/my groups/cpu,cpuacct/other", "100000");
  EXPECT_EQ(cpu_quota(root), 4);
}

TEST_F(CpuQuota, AV1ContainerHasOnlyItsOwnGroupMounted) {
  write("/proc/self/mountinfo", "34 25 0:30 /docker/abc /sys/fs/cgroup/cpu ro - cgroup cgroup rw,cpu\n");
  write_v1_quota("/sys/fs/cgroup/cpu", "600000");
  write_v1_quota("/sys/fs/cgroup/cpu/inner", "50000");
  write("/proc/self/cgroup", "1:cpu:/docker/abc\n");
  EXPECT_EQ(cpu_quota(root), 6);
  write("/proc/self/cgroup", "1:cpu:/docker/abc/inner\n");
  EXPECT_EQ(cpu_quota(root), 1);
}

}  // namespace
}  // namespace ferrule::platform
