/// What the declarations of elementwise ops have in common.
#pragma once

#include "math/loops.hpp"
#include "math/rules.hpp"

namespace ferrule::ops::math {

/// The names of an op's inputs and output. All have the same dtype, except that a predicate's output is bool.
struct Ports {
  const char* first;
  const char* second;
  const char* output;
  bool predicate = false;
};

constexpr Ports kXY{"X", nullptr, "Y"};
constexpr Ports kInputOutput{"input", nullptr, "output"};
constexpr Ports kABC{"A", "B", "C"};

/// The range from which the inputs of an op's examples are drawn.
struct Range {
  double low = -3;
  double high = 3;
};

/// Declares a pure op that broadcasts its inputs, with a kernel for `dtypes` and examples. If those include float32, it
/// has float16 and bfloat16 too.
OpBuilder& elementwise(Plugin& plugin, const char* name, const Ports& ports, DTypes dtypes,
                       std::function<void(Prepare&)> kernel, Range range = {});
OpBuilder& elementwise(Plugin& plugin, const char* name, const Ports& ports, const Loops& loops, Range range = {});

/// Computes one output element during inference from the matching input elements, or `Dim()` if it is unknown.
using Fold = Dim (*)(std::span<const Dim> elements);

/// Broadcasts the inputs' shapes. With `fold`, what is known of their elements carries over to the output.
std::function<void(Infer&)> infer_broadcast(Fold fold = nullptr);

/// Sets the first output's inferred elements to the result of `compute`, if all are known and fit in `dtype`. If the
/// arithmetic overflows, they stay unknown.
void pass_elements(const Infer& infer, DType dtype, const std::function<Shape()>& compute);

/// Whether `dim` is sure to be at least zero.
bool never_negative(Dim dim);

}  // namespace ferrule::ops::math
