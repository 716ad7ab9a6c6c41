/// Reading integers that are packed several to a byte, with the first in the lowest bits.
#pragma once

#include <bit>

#include "op_vocabulary.hpp"

namespace ferrule::contrib {

inline int code_at(const uint8_t* codes, int64_t bits, int64_t index) {
  return (codes[index * bits / 8] >> (index * bits % 8)) & ((1 << bits) - 1);
}

/// Each row of codes starts a new byte.
inline int64_t row_bytes(int64_t codes, int64_t bits) { return (codes * bits + 7) / 8; }

inline bool is_block_size(int64_t size) { return size >= 16 && size <= 1 << 24 && std::has_single_bit<uint64_t>(size); }

/// Checks the attributes bits and block_size.
inline void check_blocks(Node node) {
  const auto bits = node.attr<int64_t>("bits"), block = node.attr<int64_t>("block_size");
  require(bits == 2 || bits == 4 || bits == 8, "bits must be 2, 4 or 8, not ", bits);
  require(is_block_size(block), "block_size must be a power of two from 16 up, not ", block);
}

}  // namespace ferrule::contrib
