/// Conversion between any two dtypes but strings, by the rules of Cast.
#pragma once

#include "kernels/minifloat.hpp"
#include "support/op.hpp"

namespace ferrule::ops::math {

/// How numbers become 8-bit floats.
struct Narrowing {
  bool saturate = true;
  kernels::RoundMode round_mode = kernels::RoundMode::kUp;
};

/// Converts tile by tile through a type that holds every value of the source, so that a result is rounded only once.
/// Floats are truncated to integers: NaN gives 0, a value beyond 64 bits saturates, and excess high bits are dropped.
/// For integers narrower than a byte, floats are rounded instead, and give 0 if out of range, as in ONNX's reference.
class Converter {
 public:
  /// Describes the source dtype to a loading loop, or the target dtype to a storing loop.
  struct Format {
    DType dtype;
    int bits;
    Narrowing narrowing;
  };
  using Loop = void (*)(const void* from, void* to, int64_t count, const Format& format);

  Converter(DType from, DType to, Narrowing narrowing = {});

  void operator()(const void* from, void* to, int64_t count) const;

 private:
  Format from_;
  Format to_;
  Loop load_ = nullptr;   // This is null if the source already has the intermediate type.
  Loop store_ = nullptr;  // This is null if the target has the intermediate type.
};

}  // namespace ferrule::ops::math
