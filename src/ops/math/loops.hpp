/// The kernels of elementwise ops. Only the innermost loop knows the element type; broadcasting and threads are shared.
#pragma once

#include <array>

#include "kernels/elementwise.hpp"
#include "kernels/strided.hpp"
#include "math/numbers.hpp"

namespace ferrule::ops::math {

constexpr size_t kMaxInputs = 3;
using Sources = std::array<const void*, kMaxInputs>;

/// The node's first two float attributes.
using Parameters = std::array<double, 2>;

/// Maps `count` elements of each source. `out` may be one of the sources. It may throw.
using Loop = void (*)(const Sources& sources, void* out, int64_t count, const Parameters& parameters);

/// Calls `function` with the elements, followed by as many parameters as it takes.
template <class T, class Function, class... Elements>
auto call_with(Function function, const Parameters& parameters, Elements... elements) {
  if constexpr (std::invocable<Function, Elements...>) {
    return function(elements...);
  } else if constexpr (std::invocable<Function, Elements..., T>) {
    return function(elements..., static_cast<T>(parameters[0]));
  } else {
    return function(elements..., static_cast<T>(parameters[0]), static_cast<T>(parameters[1]));
  }
}

/// The body of a `Loop`. The results are bool if `Function` returns that, and otherwise `T`.
template <class T, class Function, class... Inputs>
void map_elements(void* out, int64_t count, Parameters parameters, const Inputs*... inputs) {
  using Result = decltype(call_with<T>(Function(), parameters, *inputs...));
  using Out = std::conditional_t<std::same_as<Result, bool>, bool, T>;
#ifndef __clang__
#pragma GCC ivdep  // Without it, -O2 does not vectorise loops whose operands may alias.
#endif
  for (int64_t i = 0; i < count; ++i) {
    static_cast<Out*>(out)[i] = static_cast<Out>(call_with<T>(Function(), parameters, inputs[i]...));
  }
}

template <size_t kArity, class T, class Function>
void loop(const Sources& sources, void* out, int64_t count, const Parameters& parameters) {
  const auto source = [&](size_t i) { return static_cast<const T*>(sources[i]); };
  if constexpr (kArity == 1) {
    map_elements<T, Function>(out, count, parameters, source(0));
  } else {
    map_elements<T, Function>(out, count, parameters, source(0), source(1));
  }
}

/// Runs a loop over a node's inputs, broadcast. Strings are seen as `std::string_view`s.
class BroadcastLoop {
 public:
  BroadcastLoop(const Prepare& prepare, Loop loop);

  void operator()(const Call& call) const;
  void operator()(const Call& call, const Sources& sources, void* out) const;

 private:
  void run(const Sources& sources, void* out, const kernels::LoopNest::Run& run) const;

  Loop loop_;
  Parameters parameters_;
  kernels::Broadcast nest_;
  int64_t input_count_;
  std::array<int64_t, kMaxInputs> input_bytes_{};
  int64_t output_bytes_;
  bool repeats_ = false;  // Whether some input is broadcast along the innermost axis.
};

/// An op's loop for each dtype. As a kernel, it runs the one for the dtype of the node's inputs.
class Loops {
 public:
  Loops() = default;
  /// The kernel library's loops, for float32.
  Loops(kernels::Unary op) : dtypes_(DType::float32), unary_(op) {}
  Loops(kernels::Binary op) : dtypes_(DType::float32), binary_(op) {}
  Loops(std::initializer_list<std::pair<DType, Loop>> loops);

  /// Returns a copy in which the loops for unsigned dtypes also serve the signed ones.
  Loops sign_blind() const;
  /// Merges two sets of loops. Where both have a loop for a dtype, the left one is used.
  Loops operator|(const Loops& other) const;

  DTypes dtypes() const { return dtypes_; }
  void operator()(Prepare& prepare) const;
  /// Returns the node's loop in the form that fused loops use.
  Tile tile(Node node) const;

 private:
  Loop at(DType dtype) const { return loops_.at(static_cast<size_t>(dtype)); }

  DTypes dtypes_;
  std::array<Loop, static_cast<size_t>(DType::uint64) + 1> loops_{};
  std::optional<kernels::Unary> unary_;
  std::optional<kernels::Binary> binary_;
};

/// The argument of `OpBuilder::tile`.
inline auto tile_of(const Loops& loops) {
  return [loops](Node node) { return loops.tile(node); };
}

/// Loops of a function without captures, whose arguments are the elements and then any float attributes.
template <class... Ts, class Function>
Loops unary(Types<Ts...>, Function) {
  return {{dtype_of<Ts>, loop<1, Ts, Function>}...};
}
template <class... Ts, class Function>
Loops binary(Types<Ts...>, Function) {
  return {{dtype_of<Ts>, loop<2, Ts, Function>}...};
}

/// The float32 loop of a formula without captures, whose arguments are `kArity` elements and then any float attributes.
template <size_t kArity = 1, class Formula>
Loops on_vectors(Formula /*formula*/) {
  using Body = simd::FormulaLoop<float, Formula, kArity, detail::arity<Formula, simd::Lanes<float, 16>>() - kArity>;
  const Loop run = [](const Sources& sources, void* out, int64_t count, const Parameters& parameters) {
    static const simd::Loop<Body> widest = simd::loop_for<Body>(simd::widest_vector_bytes());
    Body body{};
    std::copy_n(parameters.begin(), body.attrs.size(), body.attrs.begin());
    widest(body, sources.data(), out, count);
  };
  return {{DType::float32, run}};
}

/// Runs a float32 loop from the first input to the output.
inline void run_unary(const Call& call, kernels::UnaryLoop loop, float a, float b) {
  const auto* x = View(call.get()->inputs[0]).data<const float>();
  const View y = call.get()->outputs[0];
  parallel(call)(y.size(), 1 << 14, [=](int64_t begin, int64_t end, int32_t) {
    loop(x + begin, y.data<float>() + begin, end - begin, a, b);
  });
}

}  // namespace ferrule::ops::math
