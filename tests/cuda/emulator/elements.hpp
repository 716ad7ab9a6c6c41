/// Reading and writing the floats of cuBLASLt and cuDNN.
#pragma once

#include <bit>
#include <cstdint>

namespace emulator {

enum class Format { float16, bfloat16, float32, float64 };

inline int64_t size_of(Format format) { return format == Format::float64 ? 8 : format == Format::float32 ? 4 : 2; }

inline double load(Format format, const void* data, int64_t index) {
  switch (format) {
    case Format::float16: return static_cast<const _Float16*>(data)[index];
    case Format::bfloat16: return std::bit_cast<float>(uint32_t{static_cast<const uint16_t*>(data)[index]} << 16);
    case Format::float32: return static_cast<const float*>(data)[index];
    default: return static_cast<const double*>(data)[index];
  }
}

inline void store(Format format, void* data, int64_t index, double value) {
  const auto bits = std::bit_cast<uint32_t>(static_cast<float>(value));
  switch (format) {
    case Format::float16: static_cast<_Float16*>(data)[index] = static_cast<_Float16>(value); break;
    case Format::bfloat16: static_cast<uint16_t*>(data)[index] = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16; break;
    case Format::float32: static_cast<float*>(data)[index] = static_cast<float>(value); break;
    default: static_cast<double*>(data)[index] = value;
  }
}

}  // namespace emulator
