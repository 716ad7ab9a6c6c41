#include "kernels/cells.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "pointwise/cells.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "pointwise/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::kernels::HWY_NAMESPACE {
namespace {

HWY_FLATTEN void lstm(const float* gates, float* cell, float* hidden, int64_t n) {
  for_each_vector(n, [=](int64_t i, auto access) HWY_ATTR {
    const auto gate = [&](int64_t index) HWY_ATTR { return access.load(kFloats, gates + index * n + i); };
    const Floats kept = hn::Mul(math::sigmoid(gate(2)), access.load(kFloats, cell + i));
    const Floats next = hn::MulAdd(math::sigmoid(gate(0)), math::tanh(gate(3)), kept);
    access.store(next, kFloats, cell + i);
    access.store(hn::Mul(math::sigmoid(gate(1)), math::tanh(next)), kFloats, hidden + i);
  });
}

HWY_FLATTEN void gru(const float* from_input, const float* from_hidden, float* hidden, int64_t n) {
  for_each_vector(n, [=](int64_t i, auto access) HWY_ATTR {
    const auto term = [&](const float* from, int64_t gate)
                          HWY_ATTR { return access.load(kFloats, from + gate * n + i); };
    const Floats update = math::sigmoid(hn::Add(term(from_input, 0), term(from_hidden, 0)));
    const Floats reset = math::sigmoid(hn::Add(term(from_input, 1), term(from_hidden, 1)));
    const Floats candidate = math::tanh(hn::MulAdd(reset, term(from_hidden, 2), term(from_input, 2)));
    const Floats kept = hn::Mul(update, access.load(kFloats, hidden + i));
    access.store(hn::MulAdd(hn::Sub(splat(1), update), candidate, kept), kFloats, hidden + i);
  });
}

}  // namespace

Cells find_cells() { return {lstm, gru}; }

}  // namespace ferrule::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::kernels {

HWY_EXPORT(find_cells);

Cells recurrent_cells() { return HWY_DYNAMIC_DISPATCH(find_cells)(); }

}  // namespace ferrule::kernels
#endif
