// Ops that find the largest or smallest elements along an axis.
#include <bit>
#include <cstring>

#include "math/numbers.hpp"
#include "math/rules.hpp"
#include "reduce/axis.hpp"

namespace ferrule::ops::reduce {
namespace {

using namespace math;

constexpr DTypes kOrdered = kNative - DType::boolean;

template <class Body>
auto dispatch_ordered(DType dtype, Body body) {
  return dispatch<float, double, int64_t, int32_t, int16_t, int8_t, uint64_t, uint32_t, uint16_t, uint8_t>(dtype, body);
}

/// Returns the index of the first maximum or minimum among `n` elements that start at `x[start]` and are `stride`
/// apart. NaN is more extreme than any number.
using Search = int64_t (*)(const void* x, int64_t start, int64_t n, int64_t stride);

template <class T, bool kMax>
int64_t search(const void* data, int64_t start, int64_t n, int64_t stride) {
  const T* x = static_cast<const T*>(data) + start;
  int64_t found = 0;
  T best = x[0];
  for (int64_t i = 1; i < n && !is_nan(best); ++i) {
    const T value = x[i * stride];
    if (kMax ? value <= best : value >= best) [[likely]]
      continue;
    best = value;
    found = i;
  }
  return found;
}

template <bool kMax>
Search search_for(DType dtype) {
  return dispatch_ordered(dtype, []<class T>() -> Search { return search<T, kMax>; });
}

void infer_position(Infer& infer) {
  Shape shape = infer.shape();
  const int64_t axis = normalize_axis(infer.attr<int64_t>("axis"), infer.rank());
  require(shape[axis] != 0, "axis ", axis, " of the shape ", shape, " has no element to choose");
  shape[axis] = 1;
  if (!infer.attr<bool>("keepdims")) shape.erase(shape.begin() + axis);
  infer.set_shape(0, std::move(shape));
}

template <bool kMax>
void prepare_position(Prepare& prepare) {
  prepare.run([view = along_axis(prepare), find = search_for<kMax>(prepare.dtype()),
               last = prepare.attr<bool>("select_last_index")](Call& call) {
    const void* x = call.input().data();
    for_each_line(call, view, [&, out = call.out<int64_t>()](int64_t line, int32_t) {
      const int64_t start = line_start(view, line), end = view.n - 1;
      out[line] =
          last ? end - find(x, start + end * view.inner, view.n, -view.inner) : find(x, start, view.n, view.inner);
    });
  });
}

OpBuilder& position_op(Plugin& plugin, const char* name, void (*prepare)(Prepare&)) {
  return plugin.op(name)
      .pure()
      .input("data", kNumbers)
      .output("reduced", DType::int64)
      .attr("axis", 0)
      .attr("keepdims", 1, "Whether the axis stays, with size 1.")
      .attr("select_last_index", 0, "Whether the last of equal elements is chosen, rather than the first.")
      .infer(infer_position)
      .kernel(prepare, {.dtypes = kOrdered})
      .decompose(via_float32)
      .example({Sample::random({4, 3})})
      .example({Sample::random({2, 9}, DType::int32)}, {{"axis", -1}, {"keepdims", 0}, {"select_last_index", 1}});
}

constexpr auto kPrepareHardmax = []<class T>(Prepare& prepare) {
  return [view = along_axis(prepare)](Call& call) {
    const std::span<T> y = call.out<T>();
    std::ranges::fill(y, 0);
    for_each_line(call, view, [&](int64_t line, int32_t) {
      const int64_t start = line_start(view, line);
      y[start + search<T, true>(call.input().data(), start, view.n, view.inner) * view.inner] = 1;
    });
  };
};

void infer_top_k(Infer& infer) {
  Shape shape = infer.shape();
  const int64_t axis = normalize_axis(infer.attr<int64_t>("axis"), infer.rank());
  require(!conflict(product(infer.shape(1)), 1), "K must be one number, not ", infer.shape(1));
  const std::optional<Shape> counts = infer.require_dims(1);
  const Dim k = counts ? counts->at(0) : Dim();
  if (k.known()) {
    require(k.value() >= 0 && (!shape[axis].known() || k.value() <= shape[axis].value()), "cannot take ", k,
            " elements along axis ", axis, " of the shape ", shape);
  }
  shape[axis] = k;
  infer.set_shape(0, shape);
  infer.set_shape(1, shape);
}

/// An integer that sorts as `x` does, with NaN last. One sort then serves every dtype.
template <class T>
uint64_t sort_key(T x) {
  constexpr uint64_t kSign = uint64_t{1} << 63;
  if constexpr (std::floating_point<T>) {
    const auto bits = std::bit_cast<uint64_t>(x + 0.0);  // Adding 0.0 turns -0.0 into 0.0.
    return is_nan(x) ? ~uint64_t{0} : bits ^ (bits >= kSign ? ~uint64_t{0} : kSign);
  } else {
    return static_cast<uint64_t>(x) ^ (std::is_signed_v<T> ? kSign : 0);
  }
}

struct Candidate {
  uint64_t key;
  int64_t index;

  bool operator<(const Candidate& other) const { return key != other.key ? key < other.key : index < other.index; }
};

/// Leaves the best `k` candidates, sorted, at the front of `pool`, which has room for `2 * k`. Whenever the pool fills,
/// its worse half is dropped, and the k-th best key becomes the threshold for the remaining elements.
template <class T>
void select_first(const void* data, int64_t start, const AxisView& view, uint64_t flip, int64_t k, Candidate* pool) {
  const T* x = static_cast<const T*>(data) + start;
  Candidate* end = pool;
  uint64_t bar = ~uint64_t{0};
  for (int64_t i = 0; i < view.n; ++i) {
    const uint64_t key = sort_key(x[i * view.inner]) ^ flip;
    if (key > bar) continue;
    *end++ = {key, i};
    if (end != pool + 2 * k) continue;
    std::nth_element(pool, pool + k - 1, end);
    end = pool + k;
    bar = end[-1].key;
  }
  std::nth_element(pool, pool + k - 1, end);
  std::sort(pool, pool + k);
}

void prepare_top_k(Prepare& prepare) {
  const AxisView view = along_axis(prepare);
  const AxisView kept = along(prepare.output_dims(), prepare.attr<int64_t>("axis"));
  prepare.scratch<Candidate>(2 * kept.n * prepare.threads());
  const auto select = dispatch_ordered(prepare.dtype(), []<class T>() { return &select_first<T>; });
  const uint64_t flip = prepare.attr<bool>("largest") ? ~uint64_t{0} : 0;
  prepare.run([=, width = bytes_of(prepare.dtype())](Call& call) {
    const auto* x = call.input().data<const std::byte>();
    for_each_line(call, view, [&](int64_t line, int32_t worker) {
      Candidate* pool = call.scratch<Candidate>() + 2 * kept.n * worker;
      const int64_t start = line_start(view, line);
      select(x, start, view, flip, kept.n, pool);
      for (int64_t i = 0, at = line_start(kept, line); i < kept.n; ++i, at += view.inner) {
        std::memcpy(call.output().data<std::byte>() + at * width, x + (start + pool[i].index * view.inner) * width,
                    width);
        call.out<int64_t>(1)[at] = pool[i].index;
      }
    });
  });
}

Value top_k_gradient(Gradient& g) {
  if (!g.output_grad(0)) return {};
  const Value zeros = g.op("Expand", {g.scalar(0, g.input()), g.op("Shape", {g.input()})});
  return g.op("ScatterElements", {zeros, g.output(1), g.output_grad(0)}, {g.attr("axis")});
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  position_op(plugin, "ArgMax", prepare_position<true>)
      .doc("Gives the position of the largest element along an axis, or of a NaN if there is one.");
  position_op(plugin, "ArgMin", prepare_position<false>)
      .doc("Gives the position of the smallest element along an axis, or of a NaN if there is one.");

  plugin.op("Hardmax")
      .doc("Gives 1 at the first largest element along an axis, and 0 elsewhere.")
      .pure()
      .input("input", same(kFloats))
      .output("output", same(kFloats))
      .attr("axis", -1)
      .infer(infer_along_axis)
      .kernel<float, double>(kPrepareHardmax)
      .decompose(via_float32)
      .gradient(zero_gradient)
      .example({Sample::random({2, 3, 4})}, {{"axis", 1}});

  plugin.op("TopK")
      .doc("Gives the K largest or smallest elements along an axis, and their positions. NaN counts as the largest.")
      .pure()
      .input("X", same(kNumbers))
      .input("K", DType::int64)
      .output("Values", same(kNumbers))
      .output("Indices", DType::int64)
      .attr("axis", -1)
      .attr("largest", 1, "Whether the largest elements are wanted, rather than the smallest.")
      .attr("sorted", 1, "Whether they must come in order. They always do, and equal ones by position.")
      .infer(infer_top_k)
      .kernel(prepare_top_k, {.dtypes = kOrdered})
      .decompose(via_float32)
      .gradient(top_k_gradient)
      .example({Sample::random({2, 9}), Sample::ints({3})})
      .example({Sample::random({6, 2}, DType::int32), Sample::ints({4})}, {{"axis", 0}, {"largest", 0}});
}

}  // namespace ferrule::ops::reduce
