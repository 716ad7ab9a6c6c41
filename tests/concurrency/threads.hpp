/// Starting threads together.
#pragma once

#include <latch>
#include <thread>

#include "fixture.hpp"

namespace ferrule::test {

/// Runs `body(index)` on `count` threads that start at once, and waits for them. An error fails the test.
inline void on_threads(int count, const std::function<void(int)>& body) {
  std::latch ready(count);
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int index = 0; index < count; ++index) {
    threads.emplace_back([&, index] {
      ready.arrive_and_wait();
      EXPECT_STREQ(Error(guard([&] { body(index); })).what(), "") << "on thread " << index;
    });
  }
}

}  // namespace ferrule::test
