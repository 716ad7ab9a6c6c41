// Running sums and products.
#include "control/subgraphs.hpp"
#include "math/numbers.hpp"
#include "math/rules.hpp"
#include "reduce/axis.hpp"

namespace ferrule::ops::reduce {
namespace {

using namespace math;

void infer_cumulative(Infer& infer) {
  require(!conflict(product(infer.shape(1)), 1), "the axis must be one number, not ", infer.shape(1));
  if (const auto axis = infer.elements(1); axis && axis->at(0).known())
    normalize_axis(axis->at(0).value(), infer.rank());
  infer_same_shape(infer);
}

struct Scan {
  bool exclusive;
  bool reverse;

  /// Scans one [n, inner] block. Each row comes from the one before, so memory is read in order.
  template <class T, class Join>
  void operator()(const T* x, T* y, const AxisView& view, T identity, Join join) const {
    const int64_t first = reverse ? (view.n - 1) * view.inner : 0, step = reverse ? -view.inner : view.inner;
    for (int64_t j = first; j < first + view.inner; ++j) y[j] = exclusive ? identity : x[j];
    const int64_t lag = exclusive ? step : 0;
    if (view.inner == 1) {  // The total stays in a register.
      T total = y[first];
      for (int64_t i = 1, at = first + step; i < view.n; ++i, at += step) y[at] = total = join(total, x[at - lag]);
      return;
    }
    for (int64_t i = 1, row = first + step; i < view.n; ++i, row += step) {
      for (int64_t j = row; j < row + view.inner; ++j) y[j] = join(y[j - step], x[j - lag]);
    }
  }
};

template <int kIdentity, class Join>
OpBuilder& cumulative(Plugin& plugin, const char* name, Join) {
  constexpr DTypes kAccumulated = kFloats | dtypes_of<int32_t, int64_t, uint32_t, uint64_t>;
  const auto prepare_scan = []<class T>(Prepare& prepare) {
    return [scan = Scan{prepare.attr<bool>("exclusive"), prepare.attr<bool>("reverse")}](Call& call) {
      const int64_t axis = call.input(1).dtype() == DType::int32 ? call.in<int32_t>(1)[0] : call.in<int64_t>(1)[0];
      const AxisView view = along(call.input().dims(), axis);
      const int64_t block = view.n * view.inner;
      parallel(call)(view.outer, grain_for(block), [&](int64_t begin, int64_t end, int32_t) {
        for (int64_t at = begin * block; at < end * block; at += block) {
          scan(&call.in<T>()[at], &call.out<T>()[at], view, T{kIdentity}, Join());
        }
      });
    };
  };
  return plugin.op(name)
      .pure()
      .input("x", same(kAccumulated))
      .input("axis", kIndices)
      .output("y", same(kAccumulated))
      .attr("exclusive", 0, "Whether each result leaves out the element at its own position.")
      .attr("reverse", 0, "Whether it runs from the end of the axis.")
      .infer(infer_cumulative)
      .template kernel<float, double, int32_t, int64_t, uint32_t, uint64_t>(prepare_scan)
      .decompose(via_float32)
      .example({Sample::random({2, 4}), Sample::scalar(-1, DType::int64)})
      .example({Sample::random({4, 3}), Sample::scalar(0, DType::int32)}, {{"exclusive", 1}, {"reverse", 1}});
}

/// For each position, the sum of `terms` over the results that its element is part of.
Value sum_over_uses(const Gradient& g, Value terms) {
  return g.op("CumSum", {terms, g.input(1)}, {g.attr("exclusive"), {"reverse", !g.attr<bool>("reverse")}});
}

/// Dividing a result by one factor gives the product of the others, unless that factor is zero. Of the zeros in a line,
/// only the first has a gradient, which is computed from the products with that zero replaced by 1.
Value running_product_gradient(Gradient& g) {
  const Value x = g.input(), axis = g.input(1), is_zero = equal(x, 0);
  const Value zeros_so_far = g.op("CumSum", {cast(is_zero, DType::int64), axis}, {g.attr("reverse")});
  const Value is_first_zero = g.op("And", {is_zero, equal(zeros_so_far, 1)});
  const Value without_it = g.op("CumProd", {where(is_first_zero, 1, x), axis}, g.attrs().given());
  return where(is_first_zero, sum_over_uses(g, g.output_grad() * without_it),
               sum_over_uses(g, g.output_grad() * g.output()) / where(is_zero, 1, x));
}

/// The sum is kept as a multiple of the exponential of the largest element so far, so it neither overflows nor
/// vanishes.
template <class T>
void running_log_sum_exp(const T* x, T* y, const AxisView& view) {
  double largest = -std::numeric_limits<double>::infinity(), others = 0;
  for (int64_t i = 0, at = 0; i < view.n; ++i, at += view.inner) {
    const double next = x[at];
    if (next > largest) {
      others = (others + 1) * std::exp(largest - next);
      largest = next;
    } else if (next != largest || std::isfinite(next)) {
      others += std::exp(next - largest);
    }
    y[at] = static_cast<T>(largest + std::log1p(others));
  }
}

/// A backward Scan accumulates the gradients of the later results in `total`, each rescaled to the current position.
Value running_log_sum_exp_gradient(Gradient& g) {
  const auto share = [](Value part, Value whole) { return exp(where(equal(part, whole), 0, part - whole)); };
  const int64_t axis = normalize_axis(g.attr<int64_t>("axis"), g.input().rank());
  const Value y = g.output(),
              zeros = g.op("ReduceSum", {g.op("Expand", {g.scalar(0, y), g.op("Shape", {y})}), g.ints({axis})},
                           {{"keepdims", 0}});
  const auto step = [&](const Editor&, const ScanInputs& given) {
    const Value total = given.scanned[0] + given.states[0] * share(given.scanned[1], given.states[1]);
    return Values{total, given.scanned[1], total};
  };
  const Traversal backwards{.axis = axis, .reversed = true};
  const ScanInputs inputs{{zeros, zeros + std::numeric_limits<double>::infinity()}, {g.output_grad(), y}};
  return add_scan(g, inputs, {backwards, backwards}, {backwards}, step)[2] * share(g.input(), y);
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  added_in(29, plugin.op("LogCumSumExp"))
      .doc("Gives the logarithms of the running sums of exponentials along an axis.")
      .pure()
      .input("X", same(kFloats))
      .output("Y", same(kFloats))
      .attr("axis", 0)
      .infer(infer_along_axis)
      .kernel<float, double>([]<class T>(Prepare& prepare) {
        return [view = along_axis(prepare)](Call& call) {
          for_each_line(call, view, [&](int64_t line, int32_t) {
            const int64_t start = line_start(view, line);
            running_log_sum_exp(&call.in<T>()[start], &call.out<T>()[start], view);
          });
        };
      })
      .decompose(via_float32)
      .gradient(running_log_sum_exp_gradient)
      .example({Sample::random({4, 3})})
      .example({Sample::random({2, 3, 4})}, {{"axis", -1}});

  cumulative<0>(plugin, "CumSum", kPlus).doc("Gives the running sums along an axis.").gradient([](Gradient& g) {
    return sum_over_uses(g, g.output_grad());
  });
  cumulative<1>(plugin, "CumProd", kTimes)
      .doc("Gives the running products along an axis.")
      .gradient(running_product_gradient);
}

}  // namespace ferrule::ops::reduce
