#pragma once

#include <algorithm>
#include <cstdint>
#include <random>
#include <vector>

namespace ferrule::kernels::test {

/// Seeded random test data. Vectors have exactly the size asked for, so that AddressSanitizer sees any overrun.
class Draws {
 public:
  /// Both ends are included.
  int64_t between(int64_t low, int64_t high) { return std::uniform_int_distribution(low, high)(engine_); }
  bool coin() { return between(0, 1) == 1; }

  std::vector<float> floats(int64_t count, float low = -1, float high = 1) {
    std::vector<float> values(count);
    values.reserve(1);  // Kernels may offset the address of an empty array, which the host never leaves null.
    std::ranges::generate(values, [&] { return std::uniform_real_distribution(low, high)(engine_); });
    return values;
  }

  std::vector<uint8_t> bytes(int64_t count) {
    std::vector<uint8_t> values(count);
    std::ranges::generate(values, [&] { return static_cast<uint8_t>(engine_()); });
    return values;
  }

  void shuffle(std::vector<int64_t>& values) { std::ranges::shuffle(values, engine_); }

 private:
  std::mt19937_64 engine_{1};  // NOLINT(bugprone-random-generator-seed): tests must repeat.
};

}  // namespace ferrule::kernels::test
