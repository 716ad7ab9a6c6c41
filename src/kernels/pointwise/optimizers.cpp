#include "kernels/optimizers.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "pointwise/optimizers.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::kernels::HWY_NAMESPACE {

template <class T>
HWY_FLATTEN void descend_loop(DescentStep step, const T* gradient, T* weights, T* velocity, int64_t count) {
  constexpr hn::ScalableTag<T> d;
  const auto rate = hn::Set(d, step.rate), decay = hn::Set(d, step.decay), momentum = hn::Set(d, step.momentum);
  for_each_vector<hn::MaxLanes(d)>(count, [=](int64_t i, auto access) HWY_ATTR {
    const auto w = access.load(d, weights + i);
    auto g = hn::MulAdd(decay, w, access.load(d, gradient + i));
    if (velocity != nullptr) {
      const auto v = hn::MulAdd(momentum, access.load(d, velocity + i), g);
      access.store(v, d, velocity + i);
      g = step.nesterov ? hn::MulAdd(momentum, v, g) : v;
    }
    access.store(hn::NegMulAdd(rate, g, w), d, weights + i);
  });
}

template <class T>
HWY_FLATTEN void adam_loop(AdamStep step, const T* gradient, T* weights, T* mean, T* square, int64_t count) {
  constexpr hn::ScalableTag<T> d;
  const auto rate = hn::Set(d, step.rate), shrink = hn::Set(d, step.shrink), epsilon = hn::Set(d, step.epsilon);
  const auto pull1 = hn::Set(d, 1 - step.beta1), pull2 = hn::Set(d, 1 - step.beta2);
  for_each_vector<hn::MaxLanes(d)>(count, [=](int64_t i, auto access) HWY_ATTR {
    const auto g = access.load(d, gradient + i);
    auto m = access.load(d, mean + i), v = access.load(d, square + i);
    m = hn::MulAdd(pull1, hn::Sub(g, m), m);
    v = hn::MulAdd(pull2, hn::MulSub(g, g, v), v);
    access.store(m, d, mean + i);
    access.store(v, d, square + i);
    const auto direction = hn::Div(m, hn::Add(hn::Sqrt(v), epsilon));
    access.store(hn::NegMulAdd(rate, direction, hn::Mul(shrink, access.load(d, weights + i))), d, weights + i);
  });
}

}  // namespace ferrule::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::kernels {

template <class T>
void descend(const DescentStep& step, const T* gradient, T* weights, T* velocity, int64_t count) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(descend_loop<T>)(step, gradient, weights, velocity, count);
}

template <class T>
void adam(const AdamStep& step, const T* gradient, T* weights, T* mean, T* square, int64_t count) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(adam_loop<T>)(step, gradient, weights, mean, square, count);
}

template void descend(const DescentStep&, const float*, float*, float*, int64_t);
template void descend(const DescentStep&, const double*, double*, double*, int64_t);
template void adam(const AdamStep&, const float*, float*, float*, float*, int64_t);
template void adam(const AdamStep&, const double*, double*, double*, double*, int64_t);

}  // namespace ferrule::kernels
#endif
