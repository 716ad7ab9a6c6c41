#include "platform/system.hpp"

#include <malloc.h>
#include <sched.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <ctime>
#include <thread>

#include "platform/cpu_quota.hpp"

namespace ferrule::platform {
namespace {

int64_t read_clock(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

}  // namespace

int64_t usable_cpus() {
  cpu_set_t allowed;
  const int64_t count =
      sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : std::thread::hardware_concurrency();
  return std::min(count, cpu_quota().value_or(count));
}

int64_t second_level_cache_size() { return std::max<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), 0); }

bool has_arm_dot_product() {
#ifdef __aarch64__
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
  return false;
#endif
}

bool request_amx() {
#ifdef __x86_64__
  constexpr int kRequestPermission = 0x1023, kTileData = 18;  // ARCH_REQ_XCOMP_PERM and XFEATURE_XTILEDATA.
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

uint32_t thread_id() { return syscall(SYS_gettid); }  // glibc has gettid() only from version 2.30.

bool is_main_thread() { return thread_id() == static_cast<uint32_t>(getpid()); }

int64_t precise_time() { return read_clock(CLOCK_MONOTONIC); }

int64_t coarse_time() { return read_clock(CLOCK_MONOTONIC_COARSE); }

void* allocate_aligned(int64_t size, int64_t alignment) {
  constexpr int64_t kHugePage = 2 << 20;
  void* memory = nullptr;
  if (posix_memalign(&memory, size >= kHugePage ? kHugePage : alignment, size) != 0) return nullptr;
  if (size >= kHugePage) madvise(memory, size / kHugePage * kHugePage, MADV_HUGEPAGE);
  return memory;
}

void release_free_memory() { malloc_trim(0); }

void end_with_parent() { prctl(PR_SET_PDEATHSIG, SIGKILL); }

}  // namespace ferrule::platform
