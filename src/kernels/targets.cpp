// Choosing among the instruction sets that the kernels are compiled for. This file also defines the two functions that
// Highway's dispatch calls, since Highway's own library needs a newer C++ runtime than manylinux wheels may assume.
#include "kernels/targets.hpp"

#include <hwy/targets.h>

#include <atomic>

namespace {

std::atomic<int64_t> pinned_target{0};

int64_t detect_targets() {
  int64_t targets = HWY_STATIC_TARGET;
#if HWY_ARCH_X86
  // Each condition has every extension that Highway lets the compiler use in that target.
  __builtin_cpu_init();
  if (__builtin_cpu_supports("x86-64-v3") && __builtin_cpu_supports("aes") && __builtin_cpu_supports("pclmul")) {
    targets |= HWY_AVX2;
    if (__builtin_cpu_supports("x86-64-v4")) targets |= HWY_AVX3;
  }
#endif
  return targets;
}

}  // namespace

namespace hwy {

int64_t SupportedTargets() { return pinned_target != 0 ? pinned_target.load() : detect_targets(); }

ChosenTarget& GetChosenTarget() {
  static ChosenTarget chosen;
  return chosen;
}

}  // namespace hwy

namespace ferrule::kernels {

std::vector<Target> supported_targets() {
  std::vector<Target> targets;
  for (const int64_t id : hwy::SupportedAndGeneratedTargets()) targets.push_back({id, hwy::TargetName(id)});
  return targets;
}

void pin_target(int64_t id) {
  pinned_target = id;
  hwy::GetChosenTarget().DeInit();
}

}  // namespace ferrule::kernels
