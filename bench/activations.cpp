// A third party's activations for variants.py: three formulas, and Snake as an expert would write it with Highway.
#include <ferrule/plugin.hpp>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "activations.cpp"
#include <hwy/foreach_target.h>
// The order matters.
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace activations::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

void snake(const float* x, float a, float* y, size_t count) {
  const hn::ScalableTag<float> d;
  const auto factor = hn::Set(d, a), inverse = hn::Set(d, 1 / a);
  const auto apply = [&](auto v) HWY_ATTR {
    const auto sine = hn::Sin(d, hn::Mul(v, factor));
    return hn::MulAdd(hn::Mul(sine, sine), inverse, v);
  };
  size_t i = 0;
  for (; i + hn::Lanes(d) <= count; i += hn::Lanes(d)) hn::StoreU(apply(hn::LoadU(d, x + i)), d, y + i);
  hn::StoreN(apply(hn::LoadN(d, x + i, count - i)), d, y + i, count - i);
}

}  // namespace activations::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace activations {

HWY_EXPORT(snake);

void run_snake(ferrule::Call& call) {
  const auto x = call.in<float>(), a = call.in<float>(1);
  const size_t length = x.size() / a.size();
  for (size_t channel = 0; channel < a.size(); ++channel)
    HWY_DYNAMIC_DISPATCH(snake)(&x[channel * length], a[channel], &call.out<float>()[channel * length], length);
}

}  // namespace activations

FERRULE_PLUGIN(activations, plugin) {
  using ferrule::DType;
  plugin.op("bench", "Relu").formula([](auto x) { return max(x, 0); });
  plugin.op("bench", "Sigmoid").formula([](auto x) { return 1 / (1 + exp(-x)); });
  plugin.op("bench", "SiLU").formula([](auto x) { return x / (1 + exp(-x)); });
  plugin.op("bench", "Snake")
      .doc("For one signal of [1, channels, length], with a factor for each channel.")
      .input("X", DType::float32)
      .input("a", DType::float32)
      .output("Y", DType::float32)
      .infer([](ferrule::Infer& infer) { infer.set_shape(0, infer.shape()); })
      .kernel(activations::run_snake);
}
#endif
