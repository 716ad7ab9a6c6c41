// Normalisations along chosen axes.
#include "kernels/reduce.hpp"
#include "norm/statistics.hpp"
#include "support/epilogue.hpp"

namespace ferrule::ops {
namespace {

int64_t first_axis(Node node) { return normalize_axis(node.attr<int64_t>("axis"), node.input().rank()); }

/// Checks that the scale and the bias broadcast to the input, and not the reverse.
void check_trailing(const Infer& infer) {
  const Shape x = infer.shape();
  first_axis(infer.node());
  for (const int64_t input : {1, 2}) {
    if (!infer.has_input(input)) continue;
    const Shape shape = infer.shape(input);
    const auto fits = [](Dim dim, Dim target) { return dim == 1 || !conflict(dim, target); };
    require(shape.size() <= x.size() && std::equal(shape.rbegin(), shape.rend(), x.rbegin(), fits),
            input == 1 ? "the scale " : "the bias ", shape, " does not broadcast to ", x);
  }
}

void infer_layer_norm(Infer& infer) {
  check_trailing(infer);
  Shape shape = infer.shape();
  infer.set_shape(0, shape);
  const auto stash = infer.attr<DType>("stash_type");
  require(kFloats.contains(stash), "stash_type must be a float dtype, not ", stash);
  std::fill(shape.begin() + first_axis(infer.node()), shape.end(), 1);
  infer.set_type(1, {stash, shape});
  infer.set_type(2, {stash, shape});
}

/// Whether all inputs are float32, and the scale and bias are known to have one value for each position in a row.
bool has_row_parameters(Node node) {
  if (!node.input().type().ranked) return false;
  const Shape x = node.input().shape();
  const int64_t axis = first_axis(node);
  const auto spans_row = [&](Value parameter) {
    if (!parameter) return true;
    const Type type = parameter.type();
    if (type.dtype != DType::float32 || !type.ranked || type.shape.size() > x.size()) return false;
    Shape shape = type.shape;
    shape.insert(shape.begin(), x.size() - shape.size(), 1);
    return std::all_of(shape.begin(), shape.begin() + axis, [](Dim dim) { return dim == 1; }) &&
           std::equal(shape.begin() + axis, shape.end(), x.begin() + axis,
                      [](Dim dim, Dim target) { return dim == target || conflict(dim, 1); });
  };
  const bool statistics = node.output(1) || node.output(2);
  return spans_row(node.input(1)) && spans_row(node.input(2)) &&
         (!statistics || node.attr<DType>("stash_type") == DType::float32);
}

auto prepare_rows(kernels::Norm norm) {
  return [norm](Prepare& prepare) {
    const Ints dims = prepare.dims();
    const int64_t axis = first_axis(prepare.node());
    const kernels::NormArgs sizes{.rows = product(std::span(dims).first(axis)),
                                  .n = product(std::span(dims).subspan(axis)),
                                  .epsilon = prepare.attr<float>("epsilon")};
    return [sizes, normalise = kernels::norm_kernel(norm), epilogue = EpiloguePlan::take(prepare)](Call& call) {
      kernels::NormArgs args = sizes;
      args.x = call.in<float>(0).data();
      args.scale = call.in<float>(1).data();
      args.bias = call.in<float>(2).data();
      args.out = call.out<float>(0).data();
      args.mean = call.out<float>(1).data();
      args.inv_std_dev = call.out<float>(2).data();
      if (!epilogue.has_program()) return normalise(args, parallel(call));
      const int64_t step = 1 + kCachedElements / std::max<int64_t>(args.n, 1);
      call.parallel_for(
          (args.rows + step - 1) / step, kTaskElements / kCachedElements, [&](int64_t begin, int64_t end) {
            for (int64_t row = begin * step; row < std::min(end * step, args.rows); row += step) {
              // A node that has an epilogue does not output its mean or inverse standard deviation.
              kernels::NormArgs some = args;
              some.x += row * args.n, some.out += row * args.n, some.mean = some.inv_std_dev = nullptr;
              some.rows = std::min(step, args.rows - row);
              normalise(some, {});
              epilogue.finish(call.get()->follower_inputs, row * args.n, {some.out, some.rows, args.n, args.n});
            }
          });
    };
  };
}

/// The input in at least the precision that `stash_type` asks for.
Value stashed(const Decomposition& d) {
  const bool wide = d.attr<DType>("stash_type") == DType::float64;
  return cast(d.input(), wide ? DType::float64 : working_dtype(d.input()));
}

Values decompose_layer_norm(Decomposition& d) {
  const Value x = stashed(d);
  const Moments moments(x, axes_between(first_axis(d.node()), x.rank()));
  const Value inverse = 1 / sqrt(moments.variance + d.attr("epsilon"));
  const Value scaled = cast(moments.centred * inverse, d.input().dtype()) * d.input(1);
  Values outputs{d.input(2) ? scaled + d.input(2) : scaled};
  for (const Value statistic : {moments.mean, inverse}) {
    outputs.push_back(d.node().output(std::ssize(outputs)) ? cast(statistic, d.attr<DType>("stash_type")) : Value());
  }
  return outputs;
}

Value decompose_rms_norm(Decomposition& d) {
  const Value x = stashed(d);
  const Value mean_square = mean_over(x * x, axes_between(first_axis(d.node()), x.rank()));
  return cast(x / sqrt(mean_square + d.attr("epsilon")), d.input(1).dtype()) * d.input(1);
}

Value decompose_lp_norm(Decomposition& d) {
  const auto p = d.attr<int64_t>("p");
  require(p == 1 || p == 2, "p must be 1 or 2, not ", p);
  const Value given = cast(d.input(), working_dtype(d.input())), axis = d.ints({first_axis(d.node())});
  const Value x = given / safe_divisor(d.op("ReduceMax", {abs(given), axis}));
  const Value sum = d.op("ReduceSum", {p == 1 ? abs(x) : x * x, axis});
  const Value divisor = d.op("Where", {equal(sum, 0), d.scalar(1, x), sum});
  return cast(x / (p == 1 ? divisor : sqrt(divisor)), d.input().dtype());
}

Value decompose_mean_variance_norm(Decomposition& d) {
  const Value x = cast(d.input(), working_dtype(d.input()));
  const auto axes = d.attr<Ints>("axes");
  const Moments moments(x, axes.empty() ? axes_between(0, x.rank()) : axes);
  return cast(moments.centred / (sqrt(moments.variance) + d.attr_or("epsilon", 1e-9)), d.input().dtype());
}

/// LRN's window over channels is computed by pooling, with each sample viewed as a [channels, everything else] image.
Value decompose_lrn(Decomposition& d) {
  const auto size = d.attr<int64_t>("size");
  require(size > 0, "size must be positive, not ", size);
  const Value x = cast(d.input(), working_dtype(d.input()));
  require(x.rank() >= 2, "the input must have at least rank 2, but is ", x.shape());
  const Value planes = d.op("Flatten", {x * x}, {{"axis", 2}});
  const Value image_shape =
      d.op("Concat",
           {d.op("Shape", {x}, {{"end", 1}}), d.ints({1}), d.op("Shape", {x}, {{"start", 1}, {"end", 2}}),
            d.op("Shape", {planes}, {{"start", 1}})},
           {{"axis", 0}});
  const Value image = d.op("Reshape", {planes, image_shape}, {{"allowzero", 1}});
  const Value means =
      d.op("AveragePool", {image},
           {{"kernel_shape", {size, 1}}, {"pads", {(size - 1) / 2, 0, size / 2, 0}}, {"count_include_pad", 1}});
  const Value energy = d.op("Reshape", {means, d.op("Shape", {x})}, {{"allowzero", 1}});
  return cast(x / pow(energy * d.attr("alpha") + d.attr("bias"), d.attr("beta")), d.input().dtype());
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  const Accepts t = same(kFloats);

  plugin.op("LayerNormalization")
      .doc("Normalises over the axes from `axis` on by their mean and variance, then scales and shifts.")
      .hosts_epilogue(has_row_parameters)
      .input("X", t)
      .input("Scale", t)
      .optional_input("B", t)
      .output("Y", t)
      .optional_output("Mean", kFloats)
      .optional_output("InvStdDev", kFloats)
      .attr("axis", -1)
      .attr("epsilon", kEpsilon)
      .attr("stash_type", 1, "The dtype of Mean and InvStdDev.")
      .pure()
      .infer(infer_layer_norm)
      .kernel<float>(prepare_rows(kernels::Norm::kLayer), {.in_place = 1, .accepts = has_row_parameters})
      .decompose(decompose_layer_norm)
      .example({Sample::random({3, 5}), Sample::random({5}), Sample::random({5})})
      .example({Sample::random({2, 3, 4}), Sample::random({3, 4})}, {{"axis", 1}}, 3)
      .example({Sample::random({2, 3, 4}), Sample::random({3, 1}), Sample::random({2, 1, 4})});

  plugin.op("RMSNormalization")
      .doc("Divides by the root mean square over the axes from `axis` on, then scales.")
      .hosts_epilogue(has_row_parameters)
      .input("X", t)
      .input("scale", same(kFloats, 2))
      .output("Y", same(kFloats, 2))
      .attr("axis", -1)
      .attr("epsilon", kEpsilon)
      .attr("stash_type", 1, "Statistics are computed in at least this precision, and at least in float32.")
      .pure()
      .infer([](Infer& infer) {
        check_trailing(infer);
        infer.set_shape(0, infer.shape());
      })
      .kernel<float>(prepare_rows(kernels::Norm::kRms), {.in_place = 1, .accepts = has_row_parameters})
      .decompose(decompose_rms_norm)
      .example({Sample::random({3, 5}), Sample::random({5})})
      .example({Sample::random({2, 3, 4}), Sample::random({4})}, {{"axis", 1}});

  plugin.op("LpNormalization")
      .doc("Divides each line along an axis by its L1 or L2 norm. A line of zeros stays as it is.")
      .input("input", t)
      .output("output", t)
      .attr("axis", -1)
      .attr("p", 2)
      .pure()
      .decompose(decompose_lp_norm)
      .example({Sample::random({3, 4})})
      .example({Sample::random({3, 4}, 0.5, 2)}, {{"axis", 0}, {"p", 1}});

  plugin.op("MeanVarianceNormalization")
      .doc("Subtracts the mean over some axes and divides by the standard deviation.")
      .input("X", t)
      .output("Y", t)
      .attr("axes", Ints{0, 2, 3})
      .pure()
      .decompose(decompose_mean_variance_norm)
      .example({Sample::random({2, 3, 2, 2})})
      .example({Sample::random({3, 5})}, {{"axes", Ints{-1}}});

  later_form(plugin, "MeanVarianceNormalization")
      .doc("MeanVarianceNormalization as in opset 29, with a choice of what is added to the standard deviation.")
      .input("X", t)
      .output("Y", t)
      .attr("axes", Ints{0, 2, 3})
      .attr("epsilon", 1e-9F)
      .decompose(decompose_mean_variance_norm)
      .example({Sample::random({2, 3, 2, 2})}, {{"epsilon", 0.1}});

  plugin.op("LRN")
      .doc("Divides by a power of the mean square over a window of neighbouring channels.")
      .input("X", t)
      .output("Y", t)
      .attr("alpha", 1e-4F)
      .attr("beta", 0.75F)
      .attr("bias", 1.0F)
      .required_attr<int64_t>("size")
      .pure()
      .decompose(decompose_lrn)
      .example({Sample::random({2, 5, 2, 3})}, {{"size", 3}, {"alpha", 0.5}})
      .example({Sample::random({1, 4, 3})}, {{"size", 2}, {"alpha", 2.0}, {"beta", 0.5}});
}

}  // namespace ferrule::ops
