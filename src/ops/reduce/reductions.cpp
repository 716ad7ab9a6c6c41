// Reductions over any set of axes.
#include <numeric>

#include "math/elementwise.hpp"
#include "norm/statistics.hpp"
#include "quantized/integer_ops.hpp"
#include "reduce/axis.hpp"
#include "support/layouts.hpp"

namespace ferrule::ops::reduce {
namespace {

using namespace math;
using kernels::Reduction;

constexpr DTypes kSummable = dtypes_of<float, double, int32_t, int64_t, uint32_t, uint64_t>;
constexpr DTypes kComparable = kSummable | dtypes_of<int8_t, uint8_t, bool>;

/// For each axis of the input, whether it is reduced.
std::vector<bool> reduced_axes(Node node, const Ints& axes, int64_t rank) {
  std::vector<bool> reduced(rank, axes.empty() && !node.attr<bool>("noop_with_empty_axes"));
  for (const int64_t axis : axes) {
    require(!reduced[normalize_axis(axis, rank)], "the axes ", axes, " name an axis twice");
    reduced[normalize_axis(axis, rank)] = true;
  }
  return reduced;
}

void infer_reduction(Infer& infer) {
  const Shape shape = infer.shape();
  const bool keep = infer.attr<bool>("keepdims");
  const Dim count = infer.has_input(1) ? product(infer.shape(1)) : 0;
  require(!count.known() || count.value() <= std::ssize(shape), count, " axes cannot be reduced in the shape ", shape);
  const std::optional<Ints> axes = count == 0 ? Ints() : infer.require_ints(1);
  if (!axes) {
    if (keep || count.known()) infer.set_shape(0, Shape(shape.size() - (keep ? 0 : count.value())));
    return;
  }
  const std::vector<bool> reduced = reduced_axes(infer.node(), *axes, infer.rank());
  Shape result;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (keep || !reduced[axis]) result.push_back(reduced[axis] ? 1 : shape[axis]);
  }
  infer.set_shape(0, std::move(result));
}

/// The product of a whole shape stays symbolic.
void infer_product(Infer& infer) {
  infer_reduction(infer);
  const std::optional<Shape> elements = infer.elements(0);
  const Type output(*infer.get()->outputs[0], infer.get()->dim_table);
  if (!elements || !output.ranked || product(output.shape) != 1) return;
  pass_elements(infer, infer.dtype(), [&] { return Shape{product(*elements)}; });
}

/// The passes that reduce a node's input. Each takes one run of neighbouring axes, the longest first.
std::vector<AxisView> passes_of(const Prepare& prepare) {
  const Ints dims = prepare.dims();
  const int64_t size = product(dims), output_size = product(prepare.output_dims());
  if (size == 0) return {{output_size, 0, 1}};
  if (size == output_size) return {{1, 1, size}};

  const bool has_axes = prepare.has_input(1) && prepare.size(1) > 0;
  const std::vector<bool> reduced =
      reduced_axes(prepare.node(), has_axes ? prepare.constant(1).to_vector<int64_t>() : Ints(), std::ssize(dims));
  Ints runs{1};  // The sizes of alternately kept and reduced runs of axes. Odd entries are reduced.
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (dims[axis] > 1 && reduced[axis] != (runs.size() % 2 == 0)) runs.push_back(1);
    runs.back() *= dims[axis];
  }
  std::vector<AxisView> passes(runs.size() / 2);
  for (AxisView& pass : passes) {
    size_t longest = 1;
    for (size_t i = 3; i < runs.size(); i += 2) longest = runs[i] >= runs[longest] ? i : longest;
    pass = along(runs, longest);
    runs[longest] = 1;
  }
  return passes;
}

template <class T>
using PassLoop = void (*)(const T* x, T* out, const AxisView& view, const kernels::Parallel& parallel);

/// The passes of one node. The inputs of all but the first lie one after another in scratch.
template <class T>
class Passes {
 public:
  /// The first `spare` elements of scratch are reserved for the kernel's own use.
  explicit Passes(const Prepare& prepare, int64_t spare = 0) : views_(passes_of(prepare)), spare_(spare) {
    int64_t scratch = spare;
    for (const AxisView& pass : std::span(views_).subspan(1)) scratch += pass.outer * pass.n * pass.inner;
    prepare.scratch<T>(scratch);
  }

  /// Reduces the call's input by `first` in the first pass and by `rest` in the others.
  void run(const Call& call, PassLoop<T> first, PassLoop<T> rest, T* out) const {
    const T* from = call.in<T>().data();
    T* to = call.scratch<T>() + spare_;
    for (const AxisView& pass : views_) {
      if (&pass == &views_.back()) to = out;
      (&pass == &views_.front() ? first : rest)(from, to, pass, parallel(call));
      from = std::exchange(to, to + pass.outer * pass.inner);
    }
  }

 private:
  std::vector<AxisView> views_;
  int64_t spare_;
};

template <class T>
auto in_passes(const Prepare& prepare, PassLoop<T> first, PassLoop<T> rest) {
  return [first, rest, passes = Passes<T>(prepare)](const Call& call) {
    passes.run(call, first, rest, call.out<T>().data());
  };
}

// A reduction starts from `kIdentity` and takes in one element after another with `kJoin`.

struct Sum {
  static constexpr std::optional kVectorised = Reduction::kSum;
  template <class T>
  static constexpr T kIdentity = 0;
  static constexpr auto kJoin = kPlus;
};

struct SumOfSquares : Sum {
  static constexpr std::optional kVectorised = Reduction::kSumOfSquares;
  static constexpr auto kJoin = [](auto total, auto x) { return kPlus(total, kTimes(x, x)); };
};

/// A power of two that rescales very large or very small numbers so that their squares neither overflow nor underflow.
template <class T>
constexpr T kRescale = static_cast<T>(std::same_as<T, float> ? 0x1p80 : 0x1p640);

/// `Op` of the elements divided by `kRescale`, or if `kUp`, multiplied by it.
template <class Op, bool kUp>
struct Rescaled : Sum {
  static constexpr auto kJoin = []<class T>(T total, T x) {
    return Op::kJoin(total, kUp ? x * kRescale<T> : x / kRescale<T>);
  };
};

struct Product {
  static constexpr std::optional<Reduction> kVectorised{};
  template <class T>
  static constexpr T kIdentity = 1;
  static constexpr auto kJoin = kTimes;
};

struct Maximum {
  static constexpr std::optional kVectorised = Reduction::kMax;
  template <class T>
  static constexpr T kIdentity =
      std::floating_point<T> ? static_cast<T>(-std::numeric_limits<T>::infinity()) : std::numeric_limits<T>::lowest();
  static constexpr auto kJoin = kLarger;
};

struct Minimum {
  static constexpr std::optional kVectorised = Reduction::kMin;
  template <class T>
  static constexpr T kIdentity =
      std::floating_point<T> ? std::numeric_limits<T>::infinity() : std::numeric_limits<T>::max();
  static constexpr auto kJoin = kSmaller;
};

template <class Op, class T>
void plain_pass(const T* x, T* out, const AxisView& view, const kernels::Parallel& parallel) {
  const int64_t n = view.n, inner = view.inner;
  parallel(view.outer, grain_for(n * inner), [=](int64_t begin, int64_t end, int32_t) {
    std::fill(out + begin * inner, out + end * inner, Op::template kIdentity<T>);
    for (int64_t outer = begin; outer < end; ++outer) {
      T* totals = out + outer * inner;
      const T* row = x + outer * n * inner;
      if (inner == 1) {
        *totals = std::accumulate(row, row + n, *totals, Op::kJoin);
        continue;
      }
      for (int64_t i = 0; i < n; ++i, row += inner) std::transform(totals, totals + inner, row, totals, Op::kJoin);
    }
  });
}

template <class Op, class T>
PassLoop<T> pass_loop() {
  if constexpr (std::same_as<T, float> && Op::kVectorised.has_value()) {
    return kernels::reduce_kernel(*Op::kVectorised);
  } else {
    return plain_pass<Op, T>;
  }
}

/// Sums and products wrap around alike in signed and unsigned integers.
template <class First, class Rest = First>
void prepare_arithmetic(Prepare& prepare) {
  const DType dtype = prepare.dtype();
  const DType unsigned_dtype = dtype == DType::int32 ? DType::uint32 : dtype == DType::int64 ? DType::uint64 : dtype;
  dispatch<float, double, uint32_t, uint64_t>(
      unsigned_dtype, [&]<class T>() { prepare.run(in_passes(prepare, pass_loop<First, T>(), pass_loop<Rest, T>())); });
}

template <class Op>
void prepare_extreme(Prepare& prepare) {
  dispatch<float, double, int32_t, int64_t, uint32_t, uint64_t, int8_t, uint8_t, bool>(
      prepare.dtype(), [&]<class T>() { prepare.run(in_passes(prepare, pass_loop<Op, T>(), pass_loop<Op, T>())); });
}

/// Recomputes the results for which `lost` is true, such as those that overflowed, as `finish` of a sum by `Op`. Few
/// inputs need this second pass.
template <class Op, class T, class Lost, class Finish>
void redo(const Call& call, const Passes<T>& passes, Lost lost, Finish finish) {
  const std::span<T> results = call.out<T>();
  if (std::ranges::none_of(results, lost)) return;
  T* sums = call.scratch<T>();
  passes.run(call, plain_pass<Op, T>, pass_loop<Sum, T>(), sums);
  std::transform(results.begin(), results.end(), sums, results.begin(),
                 [&](T result, T sum) { return lost(result) ? finish(sum) : result; });
}

/// The sum may overflow even though the mean does not, so non-finite results are recomputed with rescaling.
constexpr auto kPrepareMean = []<class T>(Prepare& prepare) {
  const int64_t results = product(prepare.output_dims());
  const auto count = static_cast<T>(prepare.size()) / static_cast<T>(results);
  return [count, passes = Passes<T>(prepare, results), sum = pass_loop<Sum, T>()](Call& call) {
    passes.run(call, sum, sum, call.out<T>().data());
    for (T& total : call.out<T>()) total /= count;
    redo<Rescaled<Sum, false>>(
        call, passes, [](T mean) { return !std::isfinite(mean); },
        [count](T total) { return total / count * kRescale<T>; });
  };
};

/// Squares may overflow or underflow even though the norm does not, so such results are recomputed with rescaling.
constexpr auto kPrepareNorm = []<class T>(Prepare& prepare) {
  return [passes = Passes<T>(prepare, product(prepare.output_dims())), squares = pass_loop<SumOfSquares, T>(),
          sum = pass_loop<Sum, T>(), tiny = 1 / std::sqrt(kRescale<T>)](Call& call) {
    passes.run(call, squares, sum, call.out<T>().data());
    for (T& total : call.out<T>()) total = std::sqrt(total);
    redo<Rescaled<SumOfSquares, false>>(
        call, passes, [](T norm) { return std::isinf(norm); }, [](T total) { return std::sqrt(total) * kRescale<T>; });
    redo<Rescaled<SumOfSquares, true>>(
        call, passes, [tiny](T norm) { return norm < tiny; }, [](T total) { return std::sqrt(total) / kRescale<T>; });
  };
};

/// Whether the node sums the rows of a matrix whose row length is unknown at plan time, as a decoder does with its
/// attention mask.
bool counts_open_rows(Node node) {
  const Array axes = node.input(1) ? node.input(1).constant() : Array();
  if (!axes || axes.size() != 1 || node.input().rank() != 2) return false;
  const Shape shape = node.input().shape();
  return normalize_axis(axes.to_vector<int64_t>()[0], 2) == 1 && shape[0].known() && !shape[1].known();
}

template <class T>
void count_open_rows(Call& call) {
  const View rows = call.input();
  for (int64_t i = 0; auto& total : call.out<T>()) {
    const T* row = rows.data<const T>() + i++ * rows.stride(0);
    total = std::accumulate(row, row + rows.dim(1), T{0});
  }
}

/// The reduction `op` of `x` over the axes of the rule's node.
Value like(const Rule& rule, const char* op, Value x, bool keep) {
  Values inputs = rule.inputs();
  inputs[0] = x;
  return rule.op(op, inputs, {{"keepdims", keep}, rule.attr("noop_with_empty_axes")});
}
Value like(const Rule& rule, const char* op, Value x) { return like(rule, op, x, rule.attr<bool>("keepdims")); }

/// How many elements of `x` go into each one of `y`.
Value reduced_count(Value x, Value y) {
  return apply("Size", {x}) / apply("Max", {apply("Size", {y}), Editor(y).integer(1)});
}

/// Integers are summed in 64 bits.
Value decompose_integer_mean(Decomposition& d) {
  const DType dtype = d.input().dtype(), wide = dtype == DType::uint64 ? dtype : DType::int64;
  if (!kIntegers.contains(dtype)) return {};
  const Value sum = like(d, "ReduceSum", cast(d.input(), wide));
  return cast(sum / cast(reduced_count(d.input(), sum), wide), dtype);
}

/// Applies `reduce` to the input, by way of float64 if that holds integers.
template <class Reduce>
Value in_floats(const Decomposition& d, Reduce reduce) {
  const Value x = d.input();
  return cast(reduce(kIntegers.contains(x.dtype()) ? cast(x, DType::float64) : x), x.dtype());
}

Value decompose_norm(Decomposition& d) {
  // The squares of integers cannot overflow a float64, and rescaling could make an exact integer norm inexact.
  if (kIntegers.contains(d.input().dtype()))
    return in_floats(d, [&](Value x) { return sqrt(like(d, "ReduceSumSquare", x)); });
  const Value scale = safe_divisor(like(d, "ReduceMax", abs(d.input()), true));
  // The outer sum only drops the axes that are not kept.
  return like(d, "ReduceSum", sqrt(like(d, "ReduceSumSquare", d.input() / scale, true)) * scale);
}

/// The largest element is taken out first, unless it is infinite, so that no exponential overflows.
Value log_sum_exp(const Decomposition& d, Value x) {
  const Value largest = d.op("ferrule::StopGradient", {like(d, "ReduceMax", x, true)});
  const Value peak = where(d.op("IsInf", {largest}), 0, largest);
  return like(d, "ReduceSum", log(like(d, "ReduceSum", exp(x - peak), true)) + peak);
}

/// Reshapes a value that has the output's shape so that it broadcasts against the input.
Value kept(const Gradient& g, Value value) {
  return g.attr<bool>("keepdims") || !g.input(1) ? value : g.op("Unsqueeze", {value, g.input(1)});
}

Value spread(const Gradient& g, Value value) { return g.op("Expand", {kept(g, value), g.op("Shape", {g.input()})}); }

Value mean_gradient(Gradient& g) {
  // The count itself may be too large for a float16.
  const Value share = 1 / cast(reduced_count(g.input(), g.output()), DType::float64);
  return spread(g, g.output_grad() * cast_like(share, g.input()));
}

/// Elements that tie for the extreme share its gradient evenly.
Value extreme_gradient(Gradient& g) {
  const Value chosen = cast_like(equal(g.input(), kept(g, g.output())), g.input());
  return chosen * (kept(g, g.output_grad()) / like(g, "ReduceSum", chosen, true));
}

/// The product of the other elements, found without dividing by zero.
Value product_gradient(Gradient& g) {
  const Value is_zero = equal(g.input(), 0), zeros = cast_like(is_zero, g.input());
  const Value factors = where(is_zero, 1, g.input());
  const Value others = like(g, "ReduceProd", factors, true) / factors;
  return where(like(g, "ReduceSum", zeros, true) > zeros, 0, kept(g, g.output_grad()) * others);
}

/// Without `keepdims`, a permuted input is accepted only if the remaining axes come out in their original order.
LayoutOffer offer_reduction(const LayoutQuery& query) {
  const Ints reduced = constant_axes(query.node(), 1, Dim()).value_or(Ints());
  if (reduced.empty()) return {};
  if (query.attr<bool>("keepdims")) return {1, 1};
  Ints left = query.order();
  for (const int64_t axis : reduced) std::erase(left, normalize_axis(axis, query.rank()));
  return std::ranges::is_sorted(left) ? LayoutOffer{1, 0} : LayoutOffer();
}

Values rebuild_reduction(const LayoutChange& change) {
  return change.rebuilt({change.input(), change.ints(change.moved(change.input(1).constant().to_vector<int64_t>()))});
}

OpBuilder& reduction(Plugin& plugin, const char* name, DTypes dtypes, Range range = {}) {
  const Sample data = Sample::random({2, 3, 4}, range.low, range.high);
  return plugin.op(name)
      .pure()
      .input("data", same(dtypes | kHalves))
      .optional_input("axes", DType::int64)
      .output("reduced", same(dtypes | kHalves))
      .attr("keepdims", 1, "Whether reduced axes stay, with size 1.")
      .attr("noop_with_empty_axes", 0, "Whether no axes means that none is reduced, rather than all.")
      .infer(infer_reduction)
      .decompose(via_float32)
      .layout(offer_reduction, rebuild_reduction)
      .example({data})
      .example({data, Sample::ints({0, -1})}, {{"keepdims", 0}})
      .example({Sample::random({3, 2}, 1, 4, DType::int32), Sample::ints({0})});
}

void infer_sum_to_shape(Infer& infer) {
  const std::optional<Shape> target = infer.require_dims(1);
  require(infer.rank(1) == 1, "the shape must be a vector, not ", infer.shape(1));
  const Shape shape = infer.shape();
  if (!target) {
    const Dim rank = infer.shape(1)[0];
    if (rank.known() && rank.value() <= std::ssize(shape)) infer.set_shape(0, Shape(rank.value()));
    return;
  }
  require(broadcasts_to(*target, shape), "the shape ", *target, " does not broadcast to the input ", shape);
  infer.set_shape(0, *target);
}

/// The decomposition declines until inference knows which axes were broadcast.
Value decompose_sum_to_shape(Decomposition& d) {
  const Type target = d.node().output().type();
  if (!target.ranked) return {};
  const Shape shape = d.input().shape();
  Ints leading(shape.size() - target.shape.size());
  std::iota(leading.begin(), leading.end(), 0);
  Ints axes;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Dim wanted = axis < leading.size() ? 1 : target.shape[axis - leading.size()];
    if (wanted == shape[axis] || conflict(wanted, 1)) continue;
    if (wanted != 1) return {};
    axes.push_back(axis);
  }
  const Value sum = axes.empty() ? d.input() : d.op("ReduceSum", {d.input(), d.ints(axes)});
  return leading.empty() ? d.op("Identity", {sum}) : d.op("Squeeze", {sum, d.ints(leading)});
}

void add_primitives(Plugin& plugin) {
  reduction(plugin, "ReduceSum", kSummable)
      .doc("Sums over the given axes.")
      .kernel(
          [](Prepare& prepare) {
            prepare.run(bytes_of(prepare.dtype()) == 4 ? count_open_rows<uint32_t> : count_open_rows<uint64_t>);
          },
          {.dtypes = kIndices, .accepts = counts_open_rows, .growing_inputs = 1})
      .kernel(prepare_arithmetic<Sum>, {.dtypes = kSummable})
      .gradient([](Gradient& g) { return spread(g, g.output_grad()); });

  reduction(plugin, "ReduceSumSquare", kSummable)
      .doc("Sums the squares of the elements over the given axes.")
      .kernel(prepare_arithmetic<SumOfSquares, Sum>, {.dtypes = kSummable})
      .gradient([](Gradient& g) { return 2 * kept(g, g.output_grad()) * g.input(); });

  reduction(plugin, "ReduceMean", kSummable)
      .doc("Averages over the given axes. Integer means are truncated towards zero.")
      .kernel<float, double>(kPrepareMean)
      .decompose(widened(decompose_integer_mean))
      .quantized(quantized_mean)
      .gradient(mean_gradient);

  reduction(plugin, "ReduceProd", kSummable, {0.5, 1.5})
      .doc("Multiplies over the given axes.")
      .infer(infer_product)
      .kernel(prepare_arithmetic<Product>, {.dtypes = kSummable})
      .gradient(product_gradient);

  reduction(plugin, "ReduceMax", kComparable)
      .doc("Takes the largest element over the given axes, or NaN if any is NaN.")
      .kernel(prepare_extreme<Maximum>, {.dtypes = kComparable})
      .gradient(extreme_gradient);

  reduction(plugin, "ReduceMin", kComparable)
      .doc("Takes the smallest element over the given axes, or NaN if any is NaN.")
      .kernel(prepare_extreme<Minimum>, {.dtypes = kComparable})
      .gradient(extreme_gradient);
}

void add_composites(Plugin& plugin) {
  reduction(plugin, "ReduceL1", kSummable)
      .doc("Sums the magnitudes of the elements over the given axes.")
      .decompose([](Decomposition& d) { return like(d, "ReduceSum", abs(d.input())); });

  reduction(plugin, "ReduceL2", kSummable)
      .doc("Gives the Euclidean norm over the given axes.")
      .kernel<float, double>(kPrepareNorm)
      .decompose(widened(decompose_norm))
      .gradient([](Gradient& g) {
        return g.input() * kept(g, where(equal(g.output(), 0), 0, g.output_grad() / g.output()));
      });

  reduction(plugin, "ReduceLogSum", kSummable, {0.5, 3})
      .doc("Gives the logarithm of the sum over the given axes.")
      .decompose(widened(
          [](Decomposition& d) { return in_floats(d, [&](Value x) { return log(like(d, "ReduceSum", x)); }); }));

  reduction(plugin, "ReduceLogSumExp", kSummable)
      .doc("Gives the logarithm of the sum of the exponentials over the given axes.")
      .decompose(widened([](Decomposition& d) { return in_floats(d, [&](Value x) { return log_sum_exp(d, x); }); }));

  plugin.op("ferrule", "SumToShape")
      .doc("Sums over the axes along which an array of the given shape was broadcast.")
      .pure()
      .input("data", same(kSummable | kHalves))
      .input("shape", DType::int64)
      .output("reduced", same(kSummable | kHalves))
      .infer(infer_sum_to_shape)
      .decompose(decompose_sum_to_shape)
      .gradient([](Gradient& g) { return g.op("Expand", {g.output_grad(), g.op("Shape", {g.input()})}); })
      .example({Sample::random({2, 3, 4}), Sample::ints({3, 1})})
      .example({Sample::random({2, 3}), Sample::ints({2, 3})});
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  add_primitives(plugin);
  add_composites(plugin);
}

}  // namespace ferrule::ops::reduce
