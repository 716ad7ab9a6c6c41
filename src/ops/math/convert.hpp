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

/// Goes tile by tile through a type that holds every value of the source, so that a result is rounded only once.
/// Floats become integers by truncation: NaN gives 0, a value beyond 64 bits saturates, and excess high bits are
/// dropped. They become integers narrower than a byte by rounding, and give 0 if those cannot hold them, as in ONNX's
/// reference.
class Converter {
 public:
  /// What a loop needs to know of the dtype at its end.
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
  Loop load_ = nullptr;   // None if the source has the wide type.
  Loop store_ = nullptr;  // None if the target has.
};

}  // namespace ferrule::ops::math
