#include "kernels/pool.hpp"

#include <cmath>
#include <limits>
#include <numeric>

#include "conv/window.hpp"
#include "quantized/integer_ops.hpp"
#include "support/planning.hpp"
#include "support/room.hpp"

namespace ferrule::ops {
namespace {

using kernels::PoolKind;
using kernels::Window;

int64_t plane_count(const Ints& dims) { return dims[0] * dims[1]; }

PoolKind average_kind(const Prepare& prepare) {
  return prepare.attr<bool>("count_include_pad") ? PoolKind::kAverageWithPadding : PoolKind::kAverage;
}

auto prepare_channels_last(Prepare& prepare) {
  const Ints x = channels_first(prepare.dims());
  const PoolKind kind = prepare.attr<bool>("average") ? average_kind(prepare) : PoolKind::kMax;
  Window window = pool_window(prepare.node(), x);
  if (window.size() == 1) window.emplace_back();
  return [=](Call& call) {
    kernels::pool_channels_last(kind, window, x[0], x[1], call.in<float>().data(), call.out<float>().data(),
                                parallel(call));
  };
}

LayoutOffer offer_pool(const LayoutQuery& query) {
  // Other devices are promised no more than three spatial axes.
  const bool fits =
      query.is_channels_last() && !query.node().output(1) && (query.device() == "cpu" || query.rank() <= 4);
  return fits ? LayoutOffer{1, 1} : LayoutOffer();
}

Values rebuild_pool(const LayoutChange& change) {
  if (change.device() == "cpu" && change.rank() <= 4 && change.input().dtype() == DType::float32) {
    return change.rebuilt(change.inputs(), {{"average", change.node().is("AveragePool")}},
                          "ferrule.internal::ChannelsLastPool");
  }
  // Such an image is also one with a single channel and one more axis, along which nothing is pooled.
  const int64_t rank = change.rank() - 2;
  Attrs wider;
  for (const char* name : {"kernel_shape", "strides", "dilations"}) {
    Ints values = window_attr(change.node(), name, rank, 1);
    values.push_back(1);
    wider.emplace_back(name, values);
  }
  if (change.attr<std::string>("auto_pad") == "NOTSET") {
    Ints pads = window_attr(change.node(), "pads", 2 * rank, 0);
    pads.insert(pads.begin() + rank, 0);
    pads.push_back(0);
    wider.emplace_back("pads", pads);
  }
  const Value axis = change.ints({1});
  return {apply("Squeeze", {change.rebuilt({apply("Unsqueeze", {change.input(), axis})}, wider)[0], axis})};
}

void prepare_float32(Prepare& prepare, PoolKind kind) {
  const Window window = pool_window(prepare.node(), prepare.dims());
  require_room<int64_t>(prepare.context(), static_cast<double>(WindowSizes(window).taps));
  const kernels::Pool pool(kind, window);
  prepare.scratch(pool.scratch_size(prepare.threads()));
  prepare.run([pool, planes = plane_count(prepare.dims())](Call& call) {
    pool.run(planes, call.in<float>().data(), call.out<float>().data(), call.scratch(), parallel(call));
  });
}

/// Calls `body(plane)` for each channel of each image.
template <class Body>
void for_each_plane(const Call& call, int64_t planes, const WindowSizes& sizes, Body body) {
  call.parallel_for(planes, items_per_task(sizes.output * sizes.taps), [&](int64_t begin, int64_t end) {
    for (int64_t plane = begin; plane < end; ++plane) body(plane);
  });
}

int64_t to_column_major(const Window& window, int64_t index) {
  int64_t result = 0;
  for (auto axis = window.rbegin(); axis != window.rend(); index /= axis++->input) {
    result = result * axis->input + index % axis->input;
  }
  return result;
}

/// The first NaN wins, or else the first of the greatest elements. A window wholly in the padding has the index -1.
template <class T>
void prepare_max_with_indices(Prepare& prepare) {
  const Window window = pool_window(prepare.node(), prepare.dims());
  const WindowSizes sizes(window);
  const int64_t planes = plane_count(prepare.dims()), stride = window.back().stride;
  const bool column_major = prepare.attr<bool>("storage_order"), wanted = prepare.has_output(1);
  if (!wanted) prepare.scratch<int64_t>(planes * sizes.output);
  require_room<TapRun>(prepare.context(), static_cast<double>(sizes.taps) * sizes.output / window.back().output);
  prepare.run([=, runs = tap_runs(window)](Call& call) {
    for_each_plane(call, planes, sizes, [&](int64_t plane) {
      const T* x = call.in<T>().data() + plane * sizes.input;
      T* y = call.out<T>().data() + plane * sizes.output;
      int64_t* indices = (wanted ? call.out<int64_t>(1).data() : call.scratch<int64_t>()) + plane * sizes.output;
      std::fill_n(y, sizes.output, -std::numeric_limits<T>::infinity());
      std::fill_n(indices, sizes.output, -1);
      for (const TapRun run : runs) {
        for (int64_t to = run.position, from = run.source; to < run.position + run.count; ++to, from += stride) {
          // Which element wins cannot be predicted, so there must be no branch on it.
          const T candidates[] = {y[to], x[from]};
          const bool is_first_nan = std::isnan(x[from]) > std::isnan(y[to]);
          const int64_t wins = (x[from] > y[to]) | (indices[to] < 0) | is_first_nan;
          y[to] = candidates[wins];
          indices[to] += wins * (from - indices[to]);
        }
      }
      for (int64_t& index : std::span(indices, sizes.output)) {
        if (index >= 0) index = plane * sizes.input + (column_major ? to_column_major(window, index) : index);
      }
    });
  });
}

/// Bytes go through float32, which holds them exactly. For images, lowering then finds the kernel on bytes.
Values decompose_max(Decomposition& d) {
  const DType dtype = d.input().dtype();
  if (kFloats.contains(dtype)) return via_float32(d);
  const Value one = d.scalar(1, DType::float32);
  Values outputs = d.add_node(NodeDesc::like(d.node()), {apply("DequantizeLinear", {d.input(), one})}).outputs();
  outputs[0] = apply("QuantizeLinear", {outputs[0], one}, {{"output_dtype", dtype}});
  return outputs;
}

Value flat(Value x) { return apply("Reshape", {x, Editor(x).ints({-1})}); }

/// Zeros of `shape`, with `updates` at the flat `indices`.
Value scatter_flat(Value shape, Value indices, Value updates, const char* reduction) {
  const Value zeros = flat(apply("Expand", {Editor(shape).scalar(0, updates), shape}));
  const Value filled = apply("ScatterElements", {zeros, flat(indices), flat(updates)}, {{"reduction", reduction}});
  return apply("Reshape", {filled, shape}, {{"allowzero", 1}});
}

Value max_gradient(Gradient& g) {
  if (!g.output_grad()) return {};
  const Value indices = g.op("MaxPool", {g.input()}, attrs_without(g.node(), {"storage_order"}), 2)[1];
  return scatter_flat(apply("Shape", {g.input()}), indices, g.output_grad() * (indices >= 0.0), "add");
}

Value decompose_unpool(Decomposition& d) {
  const Value x = d.input(0);
  const int64_t rank = x.rank() - 2;
  require(rank > 0, "the input ", x.shape(), " is not [batch,channels,spatial...]");
  require_shape("I", d.input(1).shape(), x.shape());
  const Ints kernel = window_attr(d.node(), "kernel_shape", rank, 1), pads = window_attr(d.node(), "pads", 2 * rank, 0);
  Ints factors = window_attr(d.node(), "strides", rank, 1), terms{0, 0};
  if (d.input(2)) {
    require_shape("output_shape", d.input(2).shape(), {x.rank()});
    return scatter_flat(d.input(2), d.input(1), x, "none");
  }
  for (int64_t i = 0; i < rank; ++i) terms.push_back(kernel[i] - factors[i] - pads[i] - pads[rank + i]);
  factors.insert(factors.begin(), 2, 1);
  return scatter_flat(apply("Shape", {x}) * d.ints(factors) + d.ints(terms), d.input(1), x, "none");
}

/// What each window's sum is multiplied by.
enum class Weighting { kSum, kAverage, kAverageWithPadding };

Weighting weighting_of(Node node) {
  if (node.op() == "ferrule::SumPool" || !node.attr_or("average", true)) return Weighting::kSum;
  return node.attr<bool>("count_include_pad") ? Weighting::kAverageWithPadding : Weighting::kAverage;
}

template <class T>
std::vector<T> window_weights(Window window, Weighting weighting) {
  std::vector<T> weights(WindowSizes(window).output, weighting == Weighting::kSum ? 1 : 0);
  if (weighting == Weighting::kSum) return weights;
  if (weighting == Weighting::kAverageWithPadding) {
    for (kernels::WindowAxis& axis : window) axis.input += std::exchange(axis.pad_begin, 0) + axis.pad_end;
  }
  for_each_tap_run(window, [&](TapRun run) {
    for (T& count : std::span(weights).subspan(run.position, run.count)) ++count;
  });
  for (T& count : weights) count = 1 / std::max<T>(count, 1);
  return weights;
}

/// Weighted sums over windows, or the transpose of that map.
template <class T, bool kBackward>
void prepare_sums(Prepare& prepare) {
  const Window window = pool_window(prepare.node(), kBackward ? prepare.output_dims() : prepare.dims());
  const WindowSizes sizes(window);
  const int64_t planes = plane_count(prepare.dims()), stride = window.back().stride;
  require_room<T>(prepare.context(), static_cast<double>(sizes.output));
  prepare.run([=, weights = window_weights<T>(window, weighting_of(prepare.node()))](Call& call) {
    std::ranges::fill(call.out<T>(), 0);
    for_each_plane(call, planes, sizes, [&](int64_t plane) {
      const T* in = call.in<T>().data() + plane * (kBackward ? sizes.output : sizes.input);
      T* out = call.out<T>().data() + plane * (kBackward ? sizes.input : sizes.output);
      for_each_tap_run(window, [&](TapRun run) {
        for (int64_t y = run.position, x = run.source; y < run.position + run.count; ++y, x += stride) {
          out[kBackward ? x : y] += in[kBackward ? y : x] * weights[y];
        }
      });
    });
  });
}

Value sums_gradient(Gradient& g) {
  Attrs attrs = g.attrs().given();
  attrs.emplace_back("average", weighting_of(g.node()) != Weighting::kSum);
  return apply("ferrule::SumPoolGrad", {g.output_grad(), apply("Shape", {g.input()})}, attrs);
}

/// The p-norm, where `sum` adds up the powers.
template <class Sum>
Values norm(Decomposition& d, Sum sum) {
  if (kHalves.contains(d.input().dtype())) return via_float32(d);
  const auto p = d.attr<double>("p");
  require(p > 0, "p is ", p, ", not positive");
  return {p == 2 ? sqrt(sum(d.input() * d.input())) : pow(sum(pow(abs(d.input()), p)), 1 / p)};
}

Value reduce_spatial(const char* op, Value x) {
  require(x.rank() >= 2, "the input ", x.shape(), " is not [batch,channels,spatial...]");
  Ints axes(x.rank() - 2);
  std::iota(axes.begin(), axes.end(), 2);
  return apply(op, {x, Editor(x).ints(axes)}, {{"noop_with_empty_axes", 1}});
}

void infer_pool(Infer& infer) {
  const Shape y = pool_output_shape(infer.node(), infer.shape());
  infer.set_shape(0, y);
  infer.set_shape(1, y);
}

OpBuilder& with_pool_attrs(OpBuilder& op) {
  return with_window_attrs(op).attr("ceil_mode", 0).required_attr<Ints>("kernel_shape");
}

OpBuilder& with_pool_ports(OpBuilder& op, DTypes dtypes = kFloats) {
  return op.input("X", same(dtypes)).output("Y", same(dtypes)).pure();
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  using S = Sample;
  const Attrs overlapping{{"kernel_shape", {3, 2}}, {"strides", {2, 1}}, {"pads", {1, 0, 1, 1}}};
  const S images = S::random({2, 2, 5, 4});

  with_pool_attrs(with_pool_ports(plugin.op("MaxPool"), kFloats | DType::int8 | DType::uint8))
      .doc("The greatest element or NaN under each position of a sliding window, and optionally its flat index.")
      .layout(offer_pool, rebuild_pool)
      .precision(Precision::as_inputs)
      .optional_output("Indices", DType::int64)
      .attr("storage_order", 0)
      .infer(infer_pool)
      .kernel<float>([](Prepare& prepare) {
        prepare.has_output(1) ? prepare_max_with_indices<float>(prepare) : prepare_float32(prepare, PoolKind::kMax);
      })
      .kernel<double>(prepare_max_with_indices<double>)
      .decompose(decompose_max)
      .quantized(quantized_max_pool)
      .gradient(max_gradient)
      .example({images}, overlapping, 1)
      .example({S::random({1, 2, 8})}, {{"kernel_shape", {2}}, {"strides", {2}}, {"dilations", {2}}, {"ceil_mode", 1}},
               2)
      .example({S::random({1, 2, 5, 4}, DType::int8)}, overlapping, 1);

  Attrs averaging = overlapping;
  averaging.emplace_back("average", 1);
  with_pool_attrs(with_pool_ports(plugin.op("ferrule.internal", "ChannelsLastPool"), DType::float32))
      .doc("A MaxPool or an AveragePool of [batch,length,channels] or [batch,height,width,channels].")
      .attr("average", 0)
      .attr("count_include_pad", 0)
      .attr("storage_order", 0)
      .infer([](Infer& infer) {
        require(infer.rank() <= 4, "the input ", infer.shape(), " has more than two spatial axes");
        infer.set_shape(0, channels_last(pool_output_shape(infer.node(), channels_first(infer.shape()))));
      })
      .kernel(prepare_channels_last)
      .decompose([](Decomposition& d) {
        return with_channels_first(d.input(), [&](Value x) {
          return apply(d.attr<bool>("average") ? "AveragePool" : "MaxPool", {x}, attrs_without(d.node(), {"average"}));
        });
      })
      .example({images}, overlapping)
      .example({images}, averaging);

  plugin.op("MaxUnpool")
      .doc("Puts pooled elements back at the indices that MaxPool gave, among zeros.")
      .input("X", same(kFloats))
      .input("I", DType::int64)
      .optional_input("output_shape", DType::int64)
      .output("output", same(kFloats))
      .required_attr<Ints>("kernel_shape")
      .optional_attr<Ints>("pads")
      .optional_attr<Ints>("strides")
      .pure()
      .decompose(decompose_unpool)
      .example({S::random({1, 1, 2, 2}), S::of({1, 1, 2, 2}, {5, 2, 12, 15}, DType::int64)},
               {{"kernel_shape", {2, 2}}, {"strides", {2, 2}}});

  with_pool_attrs(with_pool_ports(plugin.op("AveragePool")))
      .doc("The mean under each position of a sliding window.")
      .layout(offer_pool, rebuild_pool)
      .attr("count_include_pad", 0)
      .infer(infer_pool)
      .kernel<float>([](Prepare& prepare) { prepare_float32(prepare, average_kind(prepare)); })
      .kernel<double>(prepare_sums<double, false>)
      .decompose(via_float32)
      .quantized(quantized_average_pool)
      .gradient(sums_gradient)
      .example({images}, overlapping)
      .example({S::random({1, 2, 6})},
               {{"kernel_shape", {3}}, {"strides", {2}}, {"pads", {1, 1}}, {"ceil_mode", 1}, {"count_include_pad", 1}});

  with_pool_attrs(with_pool_ports(plugin.op("ferrule", "SumPool")))
      .doc("The sum under each position of a sliding window.")
      .infer(infer_pool)
      .kernel<float, double>([]<class T>(Prepare& prepare) { prepare_sums<T, false>(prepare); })
      .decompose(via_float32)
      .gradient(sums_gradient)
      .example({images}, overlapping);

  with_pool_attrs(plugin.op("ferrule", "SumPoolGrad"))
      .doc("The gradient of the input of SumPool or AveragePool, which has the given shape.")
      .input("dY", same(kFloats))
      .input("shape", DType::int64)
      .output("dX", same(kFloats))
      .attr("average", 0, "Whether the forward op is AveragePool.")
      .attr("count_include_pad", 0)
      .pure()
      .infer([](Infer& infer) {
        const Shape x = shape_from_input(infer, 1).value_or(Shape(infer.rank()));
        require_shape("dY", infer.shape(), pool_output_shape(infer.node(), x));
        infer.set_shape(0, x);
      })
      .kernel<float, double>([]<class T>(Prepare& prepare) { prepare_sums<T, true>(prepare); })
      .decompose(via_float32)
      .gradient([](Gradient& g) {
        if (g.attr<bool>("average"))
          return apply("AveragePool", {g.output_grad()}, attrs_without(g.node(), {"average"}));
        return apply("ferrule::SumPool", {g.output_grad()}, attrs_without(g.node(), {"average", "count_include_pad"}));
      })
      .example({S::random({2, 2, 3, 4}), S::ints({2, 2, 5, 4})}, overlapping)
      .example({S::random({1, 2, 4}), S::ints({1, 2, 5})}, {{"kernel_shape", {3}}, {"pads", {1, 0}}, {"average", 1}});

  with_pool_attrs(with_pool_ports(plugin.op("LpPool")))
      .doc("The p-norm under each position of a sliding window.")
      .attr("p", 2)
      .infer(infer_pool)
      .decompose([](Decomposition& d) {
        return norm(d,
                    [&](Value powers) { return apply("ferrule::SumPool", {powers}, attrs_without(d.node(), {"p"})); });
      })
      .example({images}, overlapping)
      .example({S::random({1, 2, 5})}, {{"kernel_shape", {3}}, {"p", 3}});

  with_pool_ports(plugin.op("GlobalAveragePool"))
      .doc("The mean of each channel of each image.")
      .decompose([](Decomposition& d) { return reduce_spatial("ReduceMean", d.input()); })
      .example({images});

  with_pool_ports(plugin.op("GlobalMaxPool"))
      .doc("The greatest element of each channel of each image.")
      .decompose([](Decomposition& d) { return reduce_spatial("ReduceMax", d.input()); })
      .example({images});

  with_pool_ports(plugin.op("GlobalLpPool"))
      .doc("The p-norm of each channel of each image.")
      .attr("p", 2)
      .decompose(
          [](Decomposition& d) { return norm(d, [](Value powers) { return reduce_spatial("ReduceSum", powers); }); })
      .example({images}, {{"p", 3}});
}

}  // namespace ferrule::ops
