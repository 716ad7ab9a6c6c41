#pragma once

#include <gtest/gtest.h>

#include <limits>

#include <algorithm>
#include <string>
#include <thread>
#include <vector>

#include "kernels/parallel.hpp"
#include "kernels/targets.hpp"

namespace ferrule::kernels::test {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

/// Runs `body` once for each instruction set that this machine supports.
template <class Body>
void on_every_target(Body body) {
  for (const Target& target : supported_targets()) {
    SCOPED_TRACE(std::string(target.name));
    pin_target(target.id);
    body();
  }
  pin_target(0);
}

/// Three real threads with uneven shares, whatever the grain.
inline Parallel three_threads() {
  return {3, nullptr, [](void*, int64_t count, int64_t, Parallel::Task task, void* body) {
            const int64_t cuts[] = {0, count / 5, count / 2, count};
            std::vector<std::jthread> workers;
            for (int32_t i = 0; i < 3; ++i) {
              if (cuts[i] < cuts[i + 1]) workers.emplace_back(task, body, cuts[i], cuts[i + 1], i);
            }
          }};
}

}  // namespace ferrule::kernels::test
