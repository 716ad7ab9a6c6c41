#include "conv/window.hpp"

#include "support/planning.hpp"

namespace ferrule::ops {
namespace {

/// Bounds every attribute, and the cells that one window spans, so that the kernels' index arithmetic cannot overflow.
constexpr int64_t kWindowLimit = int64_t{1} << 28;

/// A pool's window may have this many taps, and so many more for each cell of one channel of its input.
constexpr int64_t kSpareTaps = 1 << 14, kTapsPerCell = 16;

enum class AutoPad { kNotSet, kValid, kSameUpper, kSameLower };

/// A `kernels::WindowAxis` whose sizes may be symbolic.
struct Axis {
  Dim extent() const { return (kernel - 1) * dilation + 1; }

  void share_padding(Dim total, AutoPad mode) {
    total = max(total, 0);
    pad_begin = mode == AutoPad::kSameUpper ? total / 2 : total - total / 2;
    pad_end = total - pad_begin;
  }

  void slide(AutoPad mode, bool ceil_mode) {
    if (mode >= AutoPad::kSameUpper) {
      output = ceil_div(input, stride);
      return share_padding((output - 1) * stride + extent() - input, mode);
    }
    const Dim travel = input + (pad_begin + pad_end - extent());
    // Rounding up never adds a window that starts in the trailing padding.
    output = ceil_mode ? min(ceil_div(travel, stride) + 1, ceil_div(input + pad_begin, stride)) : travel / stride + 1;
  }

  /// Whether the window is one step too long, so that it has no position. ONNX's specification and ONNX Runtime agree
  /// on that. Where it is too long by part of a step, they round in opposite directions, unless `ceil_mode` is set.
  bool misses_by_a_step(bool ceil_mode) const {
    return output == 0 && (ceil_mode || extent() == input + pad_begin + pad_end + stride);
  }

  void slide_transposed(AutoPad mode, int64_t output_padding, std::optional<Dim> wanted) {
    const Dim full = (input - 1) * stride + extent() + output_padding;
    if (!wanted && mode >= AutoPad::kSameUpper) wanted = input * stride;
    output = wanted.value_or(full - pad_begin - pad_end);
    if (wanted) share_padding(full - output, mode);
  }

  Dim input, output, kernel;
  int64_t stride, dilation;
  Dim pad_begin, pad_end;
};

std::vector<Axis> slide(Node node, const Shape& x, const Shape& kernel, ConvKind kind, bool may_be_empty) {
  const int64_t rank = std::ssize(kernel);
  const bool ceil_mode = node.attr_or("ceil_mode", false);
  const AutoPad mode = node.has_attr("auto_pad")
                           ? enum_attr<AutoPad>(node, "auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"})
                           : AutoPad::kNotSet;
  const Ints strides = window_attr(node, "strides", rank, 1), dilations = window_attr(node, "dilations", rank, 1);
  const Ints pads = mode == AutoPad::kNotSet ? window_attr(node, "pads", 2 * rank, 0) : Ints(2 * rank);
  const Ints output_padding = window_attr(node, "output_padding", rank, 0);
  const Ints wanted = node.has_attr("output_shape") ? node.attr<Ints>("output_shape") : Ints();
  require(wanted.empty() || wanted.size() == rank || wanted.size() == x.size(), "output_shape ", wanted,
          " does not have one size for each of ", rank, " spatial axes");

  std::vector<Axis> axes;
  Dim cells = 1;
  for (int64_t i = 0; i < rank; ++i) {
    require(!kernel[i].known() || kernel[i].value() > 0, "the kernel ", kernel, " is empty");
    Axis axis{x[i + 2], {}, kernel[i], strides[i], dilations[i], pads[i], pads[rank + i]};
    if (kind == ConvKind::kPlain) {
      axis.slide(mode, ceil_mode);
    } else {
      const int64_t size = wanted.empty() ? 0 : wanted[wanted.size() - rank + i];
      require(size >= 0, "output_shape ", wanted, " is negative");
      axis.slide_transposed(mode, output_padding[i], wanted.empty() ? std::nullopt : std::optional<Dim>(size));
    }
    if (axis.input.known() && axis.output.known()) {
      const bool is_empty = may_be_empty && axis.misses_by_a_step(ceil_mode);
      require(axis.input == 0 ? axis.output == 0 : axis.output.value() > 0 || is_empty, "the kernel ", kernel,
              " with dilations ", dilations, " and pads ", pads, " does not fit the input ", x);
    }
    cells = cells * axis.extent();
    require(!cells.known() || cells.value() <= kWindowLimit, "the kernel ", kernel, " with dilations ", dilations,
            " spans more than ", kWindowLimit, " cells");
    axes.push_back(axis);
  }
  return axes;
}

std::vector<Axis> slide_pool(Node node, const Shape& x) {
  require(x.size() > 2, "the input ", x, " is not [batch,channels,spatial...]");
  const Shape kernel = to_shape(window_attr(node, "kernel_shape", std::ssize(x) - 2, 1));
  std::vector<Axis> axes = slide(node, x, kernel, ConvKind::kPlain, /*may_be_empty=*/true);
  // A pool has no weights to pay for its taps, and those in the padding take time too.
  const auto image = std::span(x).subspan(2);
  require(!known(image) || (product(kernel).value() - kSpareTaps) / kTapsPerCell <= product(image).value(),
          "the kernel ", kernel, " is too large for the input ", x);
  return axes;
}

std::vector<Axis> slide_conv(Node node, const Shape& x, const Shape& w, ConvKind kind) {
  require(x.size() > 2 && x.size() == w.size(), "the input ", x, " and the weights ", w,
          " must have one rank, of at least 3");
  const auto groups = node.attr<int64_t>("group");
  require(groups > 0, "group is ", groups, ", not positive");
  require(!conflict(w[0] / groups * groups, w[0]), "the weights ", w, " do not divide into ", groups, " groups");
  require(!conflict(x[1], kind == ConvKind::kPlain ? w[1] * groups : w[0]), "channels differ: input ", x, ", weights ",
          w, ", group ", groups);
  Shape kernel(w.begin() + 2, w.end());
  if (node.has_attr("kernel_shape")) {
    const Shape declared = to_shape(window_attr(node, "kernel_shape", std::ssize(kernel), 1));
    require_shape("the kernel", kernel, declared);
    kernel = declared;
  }
  return slide(node, x, kernel, kind, /*may_be_empty=*/false);
}

Shape output_shape(Dim batch, Dim channels, const std::vector<Axis>& axes) {
  Shape shape{batch, channels};
  for (const Axis& axis : axes) shape.push_back(axis.output);
  return shape;
}

kernels::Window to_window(const std::vector<Axis>& axes) {
  kernels::Window window;
  for (const auto& [input, output, kernel, stride, dilation, pad_begin, pad_end] : axes) {
    window.push_back(
        {input.value(), output.value(), kernel.value(), stride, dilation, pad_begin.value(), pad_end.value()});
  }
  return window;
}

Dim output_channels(Node node, const Shape& w, ConvKind kind) {
  return kind == ConvKind::kPlain ? w[0] : w[1] * node.attr<int64_t>("group");
}

}  // namespace

OpBuilder& with_window_attrs(OpBuilder& op) {
  return op.attr("auto_pad", "NOTSET")
      .optional_attr<Ints>("dilations")
      .optional_attr<Ints>("pads")
      .optional_attr<Ints>("strides");
}

OpBuilder& with_conv_attrs(OpBuilder& op) {
  return with_window_attrs(op).attr("group", 1).optional_attr<Ints>("kernel_shape");
}

Ints window_attr(Node node, const char* name, int64_t count, int64_t least) {
  Ints values = node.has_attr(name) ? node.attr<Ints>(name) : Ints(count, least);
  require(values.size() == count, name, " ", values, " must have ", count, " elements");
  require(std::ranges::all_of(values, [&](int64_t value) { return least <= value && value <= kWindowLimit; }), name,
          " ", values, " must lie between ", least, " and ", kWindowLimit);
  return values;
}

Shape pool_output_shape(Node node, const Shape& x) {
  const auto axes = slide_pool(node, x);
  return output_shape(x[0], x[1], axes);
}

kernels::Window pool_window(Node node, const Ints& x) { return to_window(slide_pool(node, to_shape(x))); }

Shape conv_output_shape(Node node, const Shape& x, const Shape& w, ConvKind kind) {
  const auto axes = slide_conv(node, x, w, kind);
  return output_shape(x[0], output_channels(node, w, kind), axes);
}

kernels::ConvShape conv_sizes(Node node, const Ints& x, const Ints& w, ConvKind kind) {
  const auto axes = slide_conv(node, to_shape(x), to_shape(w), kind);
  return {x[0], x[1], output_channels(node, to_shape(w), kind).value(), node.attr<int64_t>("group"), to_window(axes)};
}

void require_bias(const Infer& infer, int64_t input, Dim channels) {
  if (infer.has_input(input)) require_shape("the bias", infer.shape(input), {channels});
}

}  // namespace ferrule::ops
