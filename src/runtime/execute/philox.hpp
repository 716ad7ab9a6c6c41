/// The counter-based generator Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011).
#pragma once

#include <array>
#include <cstdint>
#include <span>

namespace frl {

constexpr std::array<uint32_t, 4> philox(uint64_t seed, uint64_t stream, uint64_t block) {
  const auto low = [](uint64_t word) { return static_cast<uint32_t>(word); };
  const auto high = [](uint64_t word) { return static_cast<uint32_t>(word >> 32); };
  std::array<uint32_t, 4> counter{low(block), high(block), low(stream), high(stream)};
  std::array<uint32_t, 2> key{low(seed), high(seed)};
  for (int round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xD2511F53} * counter[0];
    const uint64_t second = uint64_t{0xCD9E8D57} * counter[2];
    counter = {high(second) ^ counter[1] ^ key[0], low(second), high(first) ^ counter[3] ^ key[1], low(first)};
    key = {key[0] + 0x9E3779B9, key[1] + 0xBB67AE85};
  }
  return counter;
}

// Known answers that were published with the algorithm.
static_assert(philox(0, 0, 0) == std::array<uint32_t, 4>{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8});
static_assert(philox(~0ULL, ~0ULL, ~0ULL) == std::array<uint32_t, 4>{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd});

inline void fill_random(uint64_t seed, uint64_t stream, uint64_t position, std::span<uint32_t> words) {
  for (size_t done = 0; done < words.size();) {
    const auto block = philox(seed, stream, (position + done) / 4);
    for (size_t i = (position + done) % 4; i < 4 && done < words.size(); ++i) words[done++] = block[i];
  }
}

}  // namespace frl
