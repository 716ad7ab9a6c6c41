// Convolutions and pooling.
#include <cmath>

#include "operators/rules.hpp"

namespace ferrule::mxnet {
namespace {

constexpr const char* kLayouts = " layout=NCW|NCHW|NCDHW|NWC|NHWC|NDHWC";

bool has_channels_last(const Settings& settings) { return settings.text("layout", "").ends_with('C'); }

/// The attributes that all sliding windows have, each with one entry for each spatial axis.
struct Window {
  explicit Window(const Op& op)
      : kernel(op.integers("kernel")),
        stride(per_axis(op, "stride", 1)),
        dilate(per_axis(op, "dilate", 1)),
        pad(per_axis(op, "pad", 0)),
        pad_end(pad) {
    require(!kernel.empty() && kernel.size() <= 3 && std::ranges::min(kernel) > 0, "the kernel is ", kernel);
  }

  Ints per_axis(const Op& op, const char* key, int64_t fallback) const {
    const Ints given = op.integers(key);
    require(given.empty() || given.size() == kernel.size(), key, " is ", given, ", but the kernel is ", kernel);
    return given.empty() ? Ints(kernel.size(), fallback) : given;
  }

  Ints pads() const {
    Ints all = pad;
    all.insert(all.end(), pad_end.begin(), pad_end.end());
    return all;
  }

  Attrs attrs(const Attrs& more) const {
    Attrs all{{"kernel_shape", kernel}, {"strides", stride}, {"pads", pads()}};
    all.insert(all.end(), more.begin(), more.end());
    return all;
  }

  Ints kernel, stride, dilate, pad, pad_end;
};

/// From the node's layout to [N,C,...], and back.
Value channels_first(const Op& op, Value x) { return has_channels_last(op) ? move_axis(x, -1, 1) : x; }
Value in_own_layout(const Op& op, Value y) { return has_channels_last(op) ? move_axis(y, 1, -1) : y; }

Value bias_of(const Op& op, size_t input, bool none_by_default) {
  return op.flag("no_bias", none_by_default) ? Value() : op.in(input);
}

Value convolution(const Op& op) {
  const Window window(op);
  const Value weights = channels_first(op, op.in(1));
  const int64_t filters = op.integer("num_filter");
  require(!weights.type().ranked || weights.rank() == 0 || !conflict(weights.shape()[0], filters), "num_filter is ",
          filters, ", but the weights are ", weights.type());
  return in_own_layout(op,
                       op.emit("Conv", {channels_first(op, op.in()), weights, bias_of(op, 2, false)},
                               window.attrs({{"dilations", window.dilate}, {"group", op.integer("num_group", 1)}})));
}

Value deconvolution(const Op& op) {
  Window window(op);
  const Value x = channels_first(op, op.in());
  Ints extra = window.per_axis(op, "adj", 0);
  const Ints target = window.per_axis(op, "target_shape", 0);
  for (size_t i = 0; std::ranges::max(target) > 0 && i < target.size(); ++i) {
    const Dim full = (Dim(size_of(x, 2 + i)) - 1) * window.stride[i] + (window.kernel[i] - 1) * window.dilate[i] + 1;
    const int64_t excess = full.value() - target[i];
    require(excess >= 0, "target_shape ", target, " is too large for the input ", x.shape());
    window.pad[i] = window.pad_end[i] = (excess + 1) / 2, extra[i] = excess % 2;
  }
  // ONNX Runtime requires an output padding below the stride, so it is offset against the end padding if possible.
  for (size_t i = 0; i < extra.size(); ++i) {
    const int64_t shared = std::min(extra[i], window.pad_end[i]);
    extra[i] -= shared, window.pad_end[i] -= shared;
  }
  const Attrs attrs{{"dilations", window.dilate}, {"group", op.integer("num_group", 1)}, {"output_padding", extra}};
  return in_own_layout(
      op, op.emit("ConvTranspose", {x, channels_first(op, op.in(1)), bias_of(op, 2, true)}, window.attrs(attrs)));
}

/// Returns offsets and a mask that make DeformConv treat edges as MXNet's unmasked op does. MXNet reads a sample
/// outside the image as 0 and one within the last pixel as that pixel, whereas ONNX interpolates towards 0.
Values hard_edged_samples(const Op& op, const Window& window) {
  require(window.kernel.size() == 2, "the kernel ", window.kernel, " does not have two axes");
  const Value given = op.in(1), cells = extents(given, 2);
  const Value offsets = reshape(given, {0, -1, window.kernel, 2, cells});  // [N,groups,kh,kw,2,H,W]
  Values moved, inside;
  for (const int64_t axis : {0, 1}) {
    const Value offset = slice(offsets, 4, axis, axis + 1);
    const Value taps =
        along(positions(offsets, 2 + axis), offsets, 2 + axis) * static_cast<double>(window.dilate[axis]);
    const Value origins =
        along(positions(offsets, 5 + axis), offsets, 5 + axis) * static_cast<double>(window.stride[axis]);
    const Value base = cast_like(taps + origins - static_cast<double>(window.pad[axis]), given);
    const Value size = cast_like(extent(op.in(), 2 + axis), given);
    moved.push_back(minimum(offset, size - 1 - base));
    inside.push_back(both(base + offset >= 0, base + offset < size));
  }
  return {reshape(concatenate(moved, 4), {0, -1, cells}),
          reshape(cast_like(both(inside[0], inside[1]), given), {0, -1, cells})};
}

Value deformable_convolution(const Op& op, bool masked) {
  const Window window(op);
  const Values samples = masked ? Values{op.in(1), op.in(2)} : hard_edged_samples(op, window);
  const Attrs attrs{{"dilations", window.dilate},
                    {"group", op.integer("num_group", 1)},
                    {"offset_group", op.integer("num_deformable_group", 1)}};
  return op.emit("DeformConv", {op.in(), op.in(2 + masked), samples[0], bias_of(op, 3 + masked, false), samples[1]},
                 window.attrs(attrs));
}

Value padded(Value x, const Window& window, double filler) {
  const Editor editor(x);
  return apply("Pad", {x, editor.ints(window.pads()), editor.scalar(filler, x),
                       editor.ints(axes_from(2, 2 + std::ssize(window.kernel)))});
}

/// Pools with any padding, by padding explicitly with `filler` and then pooling without padding.
Value pool_padded(const char* op, Value x, const Window& window, double filler) {
  return apply(op, {padded(x, window, filler)}, {{"kernel_shape", window.kernel}, {"strides", window.stride}});
}

Value lowest_of(Value x) {
  const DType dtype = element_type(x);
  return Editor(x).scalar(dtype == DType::float64   ? std::numeric_limits<double>::lowest()
                          : dtype == DType::float16 ? -65504.0
                                                    : std::numeric_limits<float>::lowest(),
                          x);
}

Value pool_windows(const Op& op, Value x, const std::string& kind) {
  Window window(op);
  const Window declared = window;
  const std::string convention = op.text("pooling_convention", "valid");
  const bool counts_padding = op.flag("count_include_pad", true);
  // ONNX has no window that lies wholly in the padding.
  bool plain = convention != "same";
  for (size_t i = 0; i < window.kernel.size(); ++i) {
    if (convention != "valid") window.pad_end[i] += (convention == "full" ? window.stride[i] : window.kernel[i]) - 1;
    plain = plain && window.pad_end[i] < window.kernel[i];
  }
  const Attr rounding("ceil_mode", convention == "full");
  if (kind == "max") {
    if (plain) return op.emit("MaxPool", {x}, declared.attrs({rounding}));
    return maximum(pool_padded("MaxPool", x, window, -kInfinity), lowest_of(x));
  }
  if (kind != "avg") return pool_padded("AveragePool", x, window, 0) * static_cast<double>(product(window.kernel));
  if (plain) return op.emit("AveragePool", {x}, declared.attrs({rounding, {"count_include_pad", counts_padding}}));

  Value counted = fill(op.scalar(1, x), join_sizes(op, {1, 1, extents(x, 2)}));
  const Value sums = pool_padded("AveragePool", x, window, 0);
  if (counts_padding) {
    counted = padded(counted, declared, 1);
    for (size_t i = 0; i < window.pad.size(); ++i) window.pad_end[i] -= std::exchange(window.pad[i], 0);
  }
  return sums / pool_padded("AveragePool", counted, window, 0);
}

Value pooling(const Op& op) {
  const std::string kind = op.text("pool_type", "max");
  const double power = kind == "lp" ? op.integer("p_value") : 1;
  Value x = channels_first(op, op.in());
  if (power != 1) x = pow(x, power);
  if (!op.flag("global_pool")) {
    x = pool_windows(op, x, kind);
  } else if (kind == "max" || kind == "avg") {
    x = op.emit(kind == "max" ? "GlobalMaxPool" : "GlobalAveragePool", {x});
  } else {
    x = reduce("ReduceSum", x, axes_from(2, rank_of(x)), true);
  }
  return in_own_layout(op, power != 1 ? apply("Sign", {x}) * pow(abs(x), 1 / power) : x);
}

Dims window_needs(const Use& use) {
  const size_t axes = use.settings.integers("kernel").size();
  return use.input == 0 && axes > 0 && !use.settings.flag("global_pool") ? Ints(2 + axes, kOpen)
                                                                         : first_has_same_rank(use);
}

Dims convolution_needs(const Use& use, bool transposed) {
  Dims dims = window_needs(use);
  if (!dims || dims->size() != use.weight.size() || dims->size() < 3) return dims;
  const size_t axis = has_channels_last(use.settings) ? dims->size() - 1 : 1;
  (*dims)[axis] = transposed ? use.weight[0] : product(Ints{use.weight[axis], use.settings.integer("num_group", 1)});
  return dims;
}

}  // namespace

void add_windows(Rules& rules) {
  const std::string filters = "kernel stride dilate pad num_filter num_group no_bias";
  rules.add("Convolution Convolution_v1", filters + kLayouts, convolution).with([](const Use& use) {
    return convolution_needs(use, false);
  });
  rules.add("Deconvolution", filters + " adj target_shape" + kLayouts, deconvolution).with([](const Use& use) {
    return convolution_needs(use, true);
  });

  const std::string deformable = filters + " num_deformable_group im2col_step layout=NCHW";
  rules
      .add("_contrib_DeformableConvolution DeformableConvolution", deformable,
           [](const Op& op) { return deformable_convolution(op, false); })
      .with(ranks({4, 4}));
  rules
      .add("_contrib_ModulatedDeformableConvolution ModulatedDeformableConvolution", deformable,
           [](const Op& op) { return deformable_convolution(op, true); })
      .with(ranks({4, 4, 4}));

  rules
      .add("Pooling Pooling_v1",
           concat("kernel stride pad global_pool count_include_pad p_value=1|2|3 pool_type=max|avg|sum|lp ",
                  "pooling_convention=valid|full|same", kLayouts),
           pooling)
      .with(window_needs);
}

}  // namespace ferrule::mxnet
