// Normalisations and softmaxes.
#include "operators/rules.hpp"

namespace ferrule::mxnet {
namespace {

/// With `use_global_stats`, the moving statistics are used in training too. So this avoids BatchNormalization, which
/// training mode would switch to the batch's statistics.
Value frozen_batch_norm(const Op& op, Value scale, int64_t axis) {
  const Value shift = op.in(2), x = cast_like(op.in(), shift);
  const Value factor = scale / sqrt(op.in(4) + op.number("eps", 1e-3));
  return cast_like(x * along(factor, x, axis) + along(shift - op.in(3) * factor, x, axis), op.in());
}

Value batch_norm(const Op& op) {
  const int64_t axis = op.integer("axis", 1);
  const Value scale = op.flag("fix_gamma", true) ? fill_like(op.in(1), 1) : op.in(1);
  if (op.flag("use_global_stats")) return frozen_batch_norm(op, scale, axis);
  const Value y = op.emit("BatchNormalization", {move_axis(op.in(), axis, 1), scale, op.in(2), op.in(3), op.in(4)},
                          {{"epsilon", op.number("eps", 1e-3)}, {"momentum", op.number("momentum", 0.9)}});
  return move_axis(y, 1, axis);
}

Value layer_norm(const Op& op) {
  const int64_t axis = op.integer("axis", -1);
  const Value y = op.emit("LayerNormalization", {move_axis(op.in(), axis, -1), op.in(1), op.in(2)},
                          {{"epsilon", op.number("eps", 1e-5)}});
  return move_axis(y, -1, axis);
}

/// MXNet 1 has a scale and a shift for each group, and MXNet 2 for each channel.
Value group_norm(const Op& op) {
  const Value x = op.in();
  const int64_t groups = op.integer("num_groups", 1);
  const bool per_group = size_of(op.in(1), 0) == groups;
  const auto term = [&](size_t input, double neutral) {
    return per_group ? op.in(input) : fill(op.scalar(neutral, x), op.ints({groups}));
  };
  const Value grouped = op.emit("InstanceNormalization", {reshape(x, {0, groups, -1}), term(1, 1), term(2, 0)},
                                {{"epsilon", op.number("eps", 1e-5)}});
  const Value y = reshape(grouped, {extents(x)});
  return per_group ? y : y * along(op.in(1), x, 1) + along(op.in(2), x, 1);
}

Value l2_normalization(const Op& op) {
  const Value x = op.in();
  const std::string mode = op.text("mode", "instance");
  const Ints axes = mode == "channel" ? Ints{1} : axes_from(mode == "spatial" ? 2 : 1, rank_of(x));
  return x / sqrt(reduce("ReduceSumSquare", x, axes, true) + op.number("eps", 1e-10));
}

/// Applies a softmax to the elements where the optional `mask` is true. The other elements get the value `masked`.
Value softmax(const Op& op, const char* kind, Value x, Value mask, double masked = 0) {
  x = cast(as_float(x), op.dtype("dtype", as_float(x).dtype()));
  if (op.has("temperature")) x = x / op.number("temperature");
  const Attrs attrs{{"axis", op.integer("axis", -1)}};
  return mask ? where(mask, op.emit(kind, {where(mask, x, -kInfinity)}, attrs), masked) : op.emit(kind, {x}, attrs);
}

Value within_length(const Op& op) {
  if (!op.flag("use_length")) return {};
  const int64_t axis = op.integer("axis", -1);
  return along(positions(op.in(), axis), op.in(), axis) < unsqueeze(cast(op.in(1), DType::int64), {axis});
}

}  // namespace

void add_normalization(Rules& rules) {
  const auto add = [&](const char* names, const char* attrs, Value (*translate)(const Op&)) -> Rule& {
    return rules.add(names, attrs, translate).with(first_has_same_shape);
  };
  constexpr const char* kBatchNorm = "eps momentum fix_gamma use_global_stats axis ndev key output_mean_var=0";
  add("BatchNorm BatchNorm_v1 CuDNNBatchNorm _contrib_SyncBatchNorm", kBatchNorm, batch_norm);
  add("_contrib_BatchNormWithReLU", kBatchNorm, [](const Op& op) { return apply("Relu", {batch_norm(op)}); });
  add("LayerNorm", "axis eps output_mean_var=0", layer_norm);
  add("GroupNorm", "num_groups eps output_mean_var=0", group_norm);
  add("InstanceNorm", "eps", [](const Op& op) {
    return op.emit("InstanceNormalization", {op.in(0), op.in(1), op.in(2)}, {{"epsilon", op.number("eps", 1e-3)}});
  });
  add("L2Normalization", "eps mode=instance|channel|spatial", l2_normalization);
  add("LRN", "alpha beta knorm nsize", [](const Op& op) {
    return op.emit("LRN", {op.in()},
                   {{"alpha", op.number("alpha", 1e-4)},
                    {"beta", op.number("beta", 0.75)},
                    {"bias", op.number("knorm", 2)},
                    {"size", op.integer("nsize")}});
  }).with(ranks({4}));

  add("softmax", "axis temperature dtype use_length",
      [](const Op& op) { return softmax(op, "Softmax", op.in(), within_length(op)); });
  add("softmin", "axis temperature dtype use_length=0",
      [](const Op& op) { return softmax(op, "Softmax", -op.in(), {}); });
  add("log_softmax", "axis temperature dtype use_length=0",
      [](const Op& op) { return softmax(op, "LogSoftmax", op.in(), {}); });
  add("masked_softmax", "axis temperature normalize",
      [](const Op& op) { return softmax(op, "Softmax", op.in(), is_nonzero(op.in(1))); });
  add("masked_log_softmax", "axis temperature normalize",
      [](const Op& op) { return softmax(op, "LogSoftmax", op.in(), is_nonzero(op.in(1)), -kInfinity); });
  add("SoftmaxActivation", "mode=instance|channel", [](const Op& op) {
    return op.emit("Softmax", {op.in()}, {{"axis", op.text("mode", "") == "channel" ? 1 : -1}});
  });
}

}  // namespace ferrule::mxnet
