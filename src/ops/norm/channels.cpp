// Normalisations of [batch, channels, ...] arrays that have a scale and a bias for each channel.
#include "kernels/channels.hpp"

#include <cmath>

#include "norm/statistics.hpp"
#include "support/epilogue.hpp"

namespace ferrule::ops {
namespace {

/// A rank-1 input is treated as a batch with one channel.
Dim channel_count(const Shape& x) { return x.size() > 1 ? x[1] : 1; }

kernels::AxisView by_channel(const Ints& x) {
  if (x.size() == 1) return {x[0]};
  return {x[0], x[1], product(std::span(x).subspan(2))};
}

void infer_per_channel(const Infer& infer, int64_t least_rank) {
  const Shape x = infer.shape();
  require(std::ssize(x) >= least_rank, "the input must have at least rank ", least_rank, ", but is ", x);
  for (int64_t input = 1; input < infer.input_count(); ++input) {
    const Shape shape = infer.shape(input);
    require(shape.size() == 1 && !conflict(shape[0], channel_count(x)), "input ", input,
            " must have one value for each channel of ", x, ", but is ", shape);
  }
  infer.set_shape(0, x);
}

/// Input `index`, ready to be broadcast against `x`.
Value per_channel(const Decomposition& d, int64_t index, Value x) {
  const Value vector = cast(d.input(index), x.dtype());
  return x.rank() <= 2 ? vector : d.op("Unsqueeze", {vector, d.ints(axes_between(1, x.rank() - 1))});
}

void infer_batch_norm(Infer& infer) {
  infer_per_channel(infer, 1);
  const Node node = infer.node();
  require(infer.attr<bool>("training_mode") || !(node.output(1) || node.output(2)),
          "the running statistics are only given in training mode");
  infer.set_shape(1, infer.shape(3));
  infer.set_shape(2, infer.shape(4));
}

/// Folds the statistics into `y = x * factor + offset`. `folded` receives all the factors, and then all the offsets.
void fold_statistics(const std::array<const float*, 4>& inputs, int64_t channels, float epsilon, float* folded) {
  const auto [scale, bias, mean, variance] = inputs;
  for (int64_t c = 0; c < channels; ++c) {
    folded[c] = scale[c] / std::sqrt(variance[c] + epsilon);
    folded[channels + c] = bias[c] - mean[c] * folded[c];
  }
}

auto prepare_batch_norm(Prepare& prepare) {
  const kernels::AxisView view = by_channel(prepare.dims());
  const auto epsilon = prepare.attr<float>("epsilon");
  const float* packed = nullptr;
  if (prepare.constant(1) && prepare.constant(2) && prepare.constant(3) && prepare.constant(4)) {
    packed = prepare.pack<float>({1, 2, 3, 4}, 0, 2 * view.n, [&](float* folded) {
      const auto at = [&](int64_t input) { return prepare.constant(input).data<const float>(); };
      fold_statistics({at(1), at(2), at(3), at(4)}, view.n, epsilon, folded);
    });
  } else {
    prepare.scratch<float>(2 * view.n);
  }
  return [=, affine = kernels::channel_affine_kernel()](Call& call) {
    const auto at = [&](int64_t input) { return call.in<float>(input).data(); };
    if (packed == nullptr) fold_statistics({at(1), at(2), at(3), at(4)}, view.n, epsilon, call.scratch<float>());
    const float* folded = packed != nullptr ? packed : call.scratch<float>();
    affine(at(0), folded, folded + view.n, call.out<float>().data(), view, parallel(call));
  };
}

bool is_float32_inference(Node node) {
  return !node.attr<bool>("training_mode") && node.input(1).dtype() == DType::float32 &&
         node.input(3).dtype() == DType::float32;
}

Values decompose_batch_norm(Decomposition& d) {
  const Value x = cast(d.input(), working_dtype(d.input()));
  const auto normalise = [&](Value centred, Value variance) {
    const Value factor = per_channel(d, 1, x) / sqrt(variance + d.attr("epsilon"));
    return cast(centred * factor + per_channel(d, 2, x), d.input().dtype());
  };
  if (!d.attr<bool>("training_mode")) return {normalise(x - per_channel(d, 3, x), per_channel(d, 4, x))};

  Ints axes = axes_between(2, x.rank());
  axes.insert(axes.begin(), 0);
  const Moments batch(x, axes);
  const auto running = [&, momentum = d.attr<double>("momentum")](Value old, Value current) {
    const Value vector = d.op("Reshape", {current, d.op("Shape", {old})});
    return cast(cast(old, x.dtype()) * momentum + vector * (1 - momentum), old.dtype());
  };
  return {normalise(batch.centred, batch.variance), running(d.input(3), batch.mean),
          running(d.input(4), batch.variance)};
}

/// With channels last, batch normalisation becomes a Mul and an Add, which can be fused into an epilogue.
Value rebuild_batch_norm(const LayoutChange& change) {
  const DType dtype = working_dtype(change.input());
  const auto operand = [&](int64_t input) { return cast(change.input(input), dtype); };
  const Value factor = operand(1) / sqrt(operand(4) + change.attr("epsilon"));
  return cast(operand(0) * factor + (operand(2) - operand(3) * factor), change.input().dtype());
}

Values train_batch_norm(TrainingForm& form) {
  const Attrs attrs{form.attr("epsilon"), form.attr("momentum"), {"training_mode", 1}};
  Values outputs = form.add_node({form.node().op(), attrs, 3, {}, form.node().name()}, form.inputs()).outputs();
  form.update(3, outputs[1]);
  form.update(4, outputs[2]);
  return outputs;
}

/// Each group is scaled right after it is normalised, while it is in the cache.
auto prepare_groups(Prepare& prepare) {
  const kernels::AxisView view = by_channel(prepare.dims());
  const auto groups = prepare.attr_or<int64_t>("num_groups", view.n);
  const kernels::AxisView group{1, view.n / std::max<int64_t>(groups, 1), view.inner};
  const int64_t size = group.n * group.inner;
  return [=, epsilon = prepare.attr<float>("epsilon"), normalise = kernels::norm_kernel(kernels::Norm::kLayer),
          affine = kernels::channel_affine_kernel(), epilogue = EpiloguePlan::take(prepare)](Call& call) {
    call.parallel_for(view.outer * groups, kTaskElements / size + 1, [&](int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end; ++index) {
        float* y = &call.out<float>()[index * size];
        const int64_t channel = index % groups * group.n;
        normalise({.x = &call.in<float>()[index * size], .out = y, .rows = 1, .n = size, .epsilon = epsilon}, {});
        affine(y, &call.in<float>(1)[channel], &call.in<float>(2)[channel], y, group, {});
        epilogue.finish(call.get()->follower_inputs, index * size, {y, 1, size, size});
      }
    });
  };
}

LayoutOffer offer_groups(const LayoutQuery& query) {
  constexpr int64_t kFewChannels = 8;  // So few channels would leave most lanes of each vector unused.
  const Dim channels = query.node().input().shape()[1];
  const bool fits =
      query.device() == "cpu" && query.is_channels_last() && query.node().input().dtype() == DType::float32;
  return fits && !(channels.known() && channels.value() < kFewChannels) ? LayoutOffer{1, 1} : LayoutOffer();
}

Values rebuild_groups(const LayoutChange& change) {
  return change.rebuilt(change.inputs(), {}, "ferrule.internal::ChannelsLastGroupNorm");
}

Value decompose_groups(Decomposition& d) {
  const Value x = cast(d.input(), working_dtype(d.input()));
  Value grouped = x;
  if (d.has_attr("num_groups")) {
    // Every size is explicit, because Reshape's 0 and -1 do not work for an empty array.
    const Value groups = d.ints({d.attr<int64_t>("num_groups")});
    const Value size = d.op("ReduceProd", {d.op("Shape", {x}, {{"start", 1}})}) / groups;
    const Value shape = d.op("Concat", {d.op("Shape", {x}, {{"end", 1}}), groups, size}, {{"axis", 0}});
    grouped = d.op("Reshape", {x, shape}, {{"allowzero", 1}});
  }
  const Moments moments(grouped, axes_between(2, grouped == x ? x.rank() : 3));
  Value y = moments.centred / sqrt(moments.variance + d.attr("epsilon"));
  if (grouped != x) y = d.op("Reshape", {y, d.op("Shape", {x})}, {{"allowzero", 1}});
  return cast(y * per_channel(d, 1, x) + per_channel(d, 2, x), d.input().dtype());
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  const Accepts t = same(kFloats);
  const Sample vector = Sample::random({4});
  const Sample variance = Sample::random({4}, 0.5, 2);

  plugin.op("BatchNormalization")
      .doc("Normalises each channel by given statistics or, in training, by those of the batch.")
      .layout(
          [](const LayoutQuery& query) {
            return query.is_channels_last() && !query.attr<bool>("training_mode") ? LayoutOffer{1, 1} : LayoutOffer();
          },
          rebuild_batch_norm)
      .training_form(train_batch_norm, FRL_BIT(3) | FRL_BIT(4))
      .input("X", t)
      .input("scale", same(kFloats, 2))
      .input("B", same(kFloats, 2))
      .input("input_mean", same(kFloats, 3))
      .input("input_var", same(kFloats, 3))
      .output("Y", t)
      .optional_output("running_mean", same(kFloats, 3))
      .optional_output("running_var", same(kFloats, 3))
      .attr("epsilon", kEpsilon)
      .attr("momentum", 0.9F, "The weight of the old value in the running statistics.")
      .attr("training_mode", 0)
      .pure()
      .infer(infer_batch_norm)
      .kernel<float>(prepare_batch_norm,
                     {.in_place = 1, .flags = FRL_KERNEL_IGNORES_SIZES, .accepts = is_float32_inference})
      .decompose(decompose_batch_norm)
      .example({Sample::random({2, 4, 3, 2}), vector, vector, vector, variance})
      .example({Sample::random({3, 4}), vector, vector, vector, variance})
      .example({Sample::random({2, 4, 3}), vector, vector, vector, variance}, {{"training_mode", 1}}, 3);

  plugin.op("InstanceNormalization")
      .doc("Normalises each channel of each sample by its own mean and variance.")
      .hosts_epilogue()
      .layout(offer_groups, rebuild_groups)
      .input("input", t)
      .input("scale", t)
      .input("B", t)
      .output("output", t)
      .attr("epsilon", kEpsilon)
      .pure()
      .infer([](Infer& infer) { infer_per_channel(infer, 2); })
      .kernel<float>(prepare_groups, {.in_place = 1})
      .decompose(decompose_groups)
      .example({Sample::random({2, 4, 3, 2}), vector, vector});

  plugin.op("GroupNormalization")
      .doc("Normalises each group of adjacent channels of each sample by its own mean and variance.")
      .hosts_epilogue()
      .layout(offer_groups, rebuild_groups)
      .input("X", t)
      .input("scale", t)
      .input("bias", t)
      .output("Y", t)
      .attr("epsilon", kEpsilon)
      .required_attr<int64_t>("num_groups")
      .attr("stash_type", 1, "Statistics are computed in at least float32, whatever this says.")
      .pure()
      .infer([](Infer& infer) {
        infer_per_channel(infer, 2);
        const auto groups = infer.attr<int64_t>("num_groups");
        const Dim channels = infer.shape()[1];
        require(groups > 0 && (!channels.known() || channels.value() % groups == 0), channels,
                " channels do not divide into ", groups, " groups");
      })
      .kernel<float>(prepare_groups, {.in_place = 1})
      .decompose(decompose_groups)
      .example({Sample::random({2, 4, 3}), vector, vector}, {{"num_groups", 2}});
}

}  // namespace ferrule::ops
