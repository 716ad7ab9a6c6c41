// A convolution relates three arrays: the input, the weights and the output. The forward and the two backward ops each
// compute one from the other two, so they share their loops and are each other's gradients.
#include <numeric>

#include "conv/correlation.hpp"
#include "conv/window.hpp"
#include "quantized/integer_ops.hpp"
#include "support/epilogue.hpp"
#include "support/planning.hpp"

namespace ferrule::ops {
namespace {

using kernels::ConvShape;

/// Exchanges the input and the output, which turns a transposed convolution's shape into that of the plain one.
ConvShape reversed(ConvShape shape) {
  std::swap(shape.input_channels, shape.output_channels);
  for (kernels::WindowAxis& axis : shape.window) std::swap(axis.input, axis.output);
  return shape;
}

/// Calls `body(x, w, y)` with the flat indices of every product in a plain convolution.
template <class Body>
void for_each_product(const ConvShape& shape, Body body) {
  const WindowSizes sizes(shape.window);
  const int64_t inputs = shape.group_inputs(), stride = shape.window.back().stride;
  for (int64_t plane = 0; plane < shape.batch * shape.output_channels; ++plane) {
    const int64_t filter = plane % shape.output_channels, first = plane / shape.group_outputs() * inputs;
    for_each_tap_run(shape.window, [&](TapRun run) {
      for (int64_t channel = 0; channel < inputs; ++channel) {
        for (int64_t i = 0; i < run.count; ++i) {
          body((first + channel) * sizes.input + run.source + i * stride,
               (filter * inputs + channel) * sizes.taps + run.tap, plane * sizes.output + run.position + i);
        }
      }
    });
  }
}

void prepare_float64(Prepare& prepare, const ConvShape& shape, ConvKind kind, bool has_bias) {
  const ConvShape plain = kind == ConvKind::kPlain ? shape : reversed(shape);
  const int64_t size = WindowSizes(shape.window).output, channels = shape.output_channels;
  prepare.run([=](Call& call) {
    const auto in = call.in<double>(0), weights = call.in<double>(1);
    const auto out = call.out<double>();
    for (size_t i = 0; i < out.size(); ++i) out[i] = has_bias ? call.in<double>(2)[i / size % channels] : 0;
    if (kind == ConvKind::kPlain) {
      for_each_product(plain, [&](int64_t x, int64_t w, int64_t y) { out[y] += in[x] * weights[w]; });
    } else {
      for_each_product(plain, [&](int64_t x, int64_t w, int64_t y) { out[x] += in[y] * weights[w]; });
    }
  });
}

std::unique_ptr<kernels::Conv> plan_float32(const ConvShape& shape, ConvKind kind, bool winograd) {
  if (shape.input_channels == 0) {  // Only the epilogue is left, which a pointwise product of depth 0 applies.
    const int64_t size = WindowSizes(shape.window).output;
    const ConvShape pointwise{.batch = shape.batch,
                              .input_channels = 0,
                              .output_channels = shape.output_channels,
                              .groups = 1,
                              .window = {{}, {.input = size, .output = size}},
                              .channels_last = shape.channels_last};
    return kernels::plan_conv(pointwise, /*allow_winograd=*/false);
  }
  return kind == ConvKind::kPlain ? kernels::plan_conv(shape, winograd) : kernels::plan_conv_transpose(shape);
}

void prepare_float32(Prepare& prepare, const ConvShape& shape, ConvKind kind, bool has_bias) {
  const Array weights = prepare.constant(1);
  auto conv = plan_float32(shape, kind, weights && prepare.attr_or("winograd", false));
  const int64_t packed_bytes = conv->packed_size(), own_bytes = aligned_bytes(conv->scratch_size(prepare.threads()));
  const float* packed = nullptr;
  if (weights && packed_bytes > 0) {
    packed = prepare.pack<float>({1}, std::hash<std::string_view>()(conv->method()), packed_bytes / sizeof(float),
                                 [&](float* memory) { conv->pack(weights.data<float>(), memory); });
  }
  const int64_t positions = prepare.size(0) / std::max<int64_t>(shape.input_channels, 1);
  prepare.multiply_adds(static_cast<double>(prepare.size(1)) *
                        (kind == ConvKind::kPlain ? shape.batch * WindowSizes(shape.window).output : positions));
  const bool pack_each_call = !weights && packed_bytes > 0;
  prepare.scratch(own_bytes + (pack_each_call ? packed_bytes : 0));
  const RegisterSteps possible{
      .bias_axis = has_bias ? std::nullopt : std::optional<int64_t>(shape.channels_last ? -1 : 1),
      .residual = true,
      .clamp = true};
  prepare.run([=, conv = std::move(conv), plan = EpiloguePlan::take(prepare, possible)](Call& call) {
    EpilogueRun epilogue(plan, call);
    kernels::ConvArrays arrays{.input = call.in<float>(0).data(),
                               .weights = packed != nullptr ? packed : call.in<float>(1).data(),
                               .bias = has_bias ? call.in<float>(2).data() : epilogue.bias,
                               .residual = epilogue.residual,
                               .output = call.out<float>().data(),
                               .clamp = epilogue.clamp,
                               .plain_weights = call.in<float>(1).data(),
                               .finisher = epilogue.finisher()};
    if (pack_each_call) {
      auto* memory = reinterpret_cast<float*>(call.scratch() + own_bytes);
      conv->pack(arrays.weights, memory);
      arrays.weights = memory;
    }
    conv->run(arrays, call.scratch(), parallel(call));
    epilogue.check_tiles();
  });
}

/// Convolves input 0 with input 1.
void prepare_convolution(Prepare& prepare, const ConvShape& shape, ConvKind kind, bool has_bias) {
  (prepare.dtype() == DType::float32 ? prepare_float32 : prepare_float64)(prepare, shape, kind, has_bias);
}

template <ConvKind kKind>
void prepare_forward(Prepare& prepare) {
  prepare_convolution(prepare, conv_sizes(prepare.node(), prepare.dims(0), prepare.dims(1), kKind), kKind,
                      prepare.has_input(2));
}

template <ConvKind kKind>
void infer_forward(Infer& infer) {
  const Shape y = conv_output_shape(infer.node(), infer.shape(0), infer.shape(1), kKind);
  require_bias(infer, 2, y[1]);
  infer.set_shape(0, y);
}

/// The kind of the forward op that a node is, or belongs to.
ConvKind kind_of(Node node) {
  return node.op() == "ConvTranspose" || node.attr_or("transposed", false) ? ConvKind::kTransposed : ConvKind::kPlain;
}

/// Whether a channels-last kernel can run the node. Its weights must have a known shape.
bool has_channels_last_kernel(Node node) {
  const Ints w = to_ints(node.input(1).shape());
  const int64_t rank = std::ssize(w) - 2;
  if (rank <= 2 && kind_of(node) == ConvKind::kPlain) return true;
  return product(w) > 0 && kernels::row_product_supports(window_attr(node, "strides", rank, 1).back(),
                                                         w.back() * window_attr(node, "dilations", rank, 1).back());
}

/// Estimates what a convolution gains from the channels-last layout, as a multiple of the cost of transposing its input
/// and output. In that layout, vectors run across the output channels of a group, or across the groups if it is
/// depthwise.
LayoutOffer offer_conv(const LayoutQuery& query) {
  constexpr int64_t kVector = 16;               // Floats in the widest vector of any target.
  constexpr int64_t kShortRow = 12;             // The row-product kernel needs rows this long to fill its GEMMs.
  constexpr int64_t kLargeDepthwiseTaps = 25;   // A window above 5x5 does enough arithmetic to pay for transposing.
  constexpr int64_t kHeavyWorkPerElement = 64;  // So do this many multiply-adds for each element that is transposed.
  constexpr double kGainsAlone = 1.25;          // Above 1, the node changes its layout even if no neighbour does.
  const auto offer = [](double gain) { return LayoutOffer{.inputs = 1, .outputs = 1, .gain = gain}; };

  const Node node = query.node();
  const Array weights = node.input(1).constant();
  if (query.device() != "cpu" || !query.is_channels_last() || node.attr_or("channels_last", false) || !weights ||
      weights.size() == 0 || weights.dtype() != DType::float32 || weights.rank() != query.rank() ||
      !has_channels_last_kernel(node)) {
    return {};
  }
  const bool is_transposed = kind_of(node) == ConvKind::kTransposed;
  const bool uses_row_product = is_transposed || query.rank() > 4;
  const auto groups = node.attr<int64_t>("group");
  const int64_t outputs = is_transposed ? weights.dim(1) : weights.dim(0) / groups;
  const bool is_depthwise = !uses_row_product && outputs == 1 && weights.dim(1) == 1;
  const bool fills_vectors = (is_depthwise ? groups : outputs) >= kVector;
  if (!fills_vectors && groups > 1) return {};
  const Dim width = node.input().shape().back();
  if (uses_row_product && width.known() && width.value() < kShortRow) return offer(-LayoutOffer::kPrefers);

  const int64_t taps = weights.size() / weights.dim(0) / weights.dim(1);
  const int64_t inputs = weights.size() / taps / groups / outputs;
  // A 1x1 convolution is a GEMM in either layout. It gains alone only if a small image would leave vector lanes empty.
  const Shape x = node.input().shape();
  const Dim pixels = product(std::span(x).subspan(2));
  const bool wastes_lanes = pixels.known() && pixels.value() % kVector != 0 && pixels.value() < 4 * kVector;
  const bool has_much_work = taps * inputs * outputs >= kHeavyWorkPerElement * (inputs + outputs);
  const bool is_heavy = is_depthwise ? taps > kLargeDepthwiseTaps && query.rank() == 4
                                     : (taps > 1 || (wastes_lanes && pixels != 1)) && has_much_work;
  // With few channels on both sides, only a row of pixels can fill a vector, so channels-first is faster.
  if (!fills_vectors) return offer(inputs < kVector ? -LayoutOffer::kPrefers : 0);
  return offer(is_heavy ? kGainsAlone : LayoutOffer::kPrefers);
}

Values rebuild_conv(const LayoutChange& change) {
  return change.rebuilt(change.inputs(),
                        {{"channels_last", 1}, {"transposed", kind_of(change.node()) == ConvKind::kTransposed}},
                        "ferrule.internal::FusedConv");
}

void prepare_fused(Prepare& prepare) {
  const bool last = prepare.attr<bool>("channels_last");
  const ConvKind kind = kind_of(prepare.node());
  require(!last || has_channels_last_kernel(prepare.node()), "the window is too wide for channels that are last");
  ConvShape shape =
      conv_sizes(prepare.node(), last ? channels_first(prepare.dims(0)) : prepare.dims(0), prepare.dims(1), kind);
  shape.channels_last = last;
  prepare_float32(prepare, shape, kind, prepare.has_input(2));
}

void infer_fused(Infer& infer) {
  const bool last = infer.attr<bool>("channels_last");
  const Shape y = conv_output_shape(infer.node(), last ? channels_first(infer.shape(0)) : infer.shape(0),
                                    infer.shape(1), kind_of(infer.node()));
  require_bias(infer, 2, y[1]);
  infer.set_shape(0, last ? channels_last(y) : y);
}

Value decompose_fused(Decomposition& d) {
  const auto convolve = [&](Value x) {
    return apply(d.attr<bool>("transposed") ? "ConvTranspose" : "Conv", {x, d.input(1), d.input(2)},
                 attrs_without(d.node(), {"channels_last", "transposed", "winograd"}));
  };
  return d.attr<bool>("channels_last") ? with_channels_first(d.input(), convolve) : convolve(d.input());
}

void prepare_input_grad(Prepare& prepare) {
  const ConvKind kind = kind_of(prepare.node());
  const ConvShape forward = conv_sizes(prepare.node(), prepare.output_dims(), prepare.dims(1), kind);
  prepare_convolution(prepare, reversed(forward), kind == ConvKind::kPlain ? ConvKind::kTransposed : ConvKind::kPlain,
                      false);
}

template <class T>
void prepare_weight_grad(Prepare& prepare) {
  const ConvKind kind = kind_of(prepare.node());
  ConvShape shape = conv_sizes(prepare.node(), prepare.dims(0), prepare.output_dims(), kind);
  // A transposed convolution has the weights of the plain one that runs from its output to its input.
  const int64_t source = kind == ConvKind::kPlain ? 0 : 1;
  if (source == 1) shape = reversed(shape);
  if (std::same_as<T, float>) return prepare_correlation(prepare, shape, source);
  prepare.run([=](Call& call) {
    const auto in = call.in<T>(source), grad = call.in<T>(1 - source);
    const auto out = call.out<T>();
    std::ranges::fill(out, 0);
    for_each_product(shape, [&](int64_t x, int64_t w, int64_t y) { out[w] += in[x] * grad[y]; });
  });
}

void require_output_grad(const Infer& infer, const Shape& x, const Shape& w, const Shape& dy) {
  require_shape("dY", dy, conv_output_shape(infer.node(), x, w, kind_of(infer.node())));
}

/// Adds the forward op or either of its gradient ops to a graph, with the attributes of one node.
class ConvOps {
 public:
  explicit ConvOps(Node node)
      : transposed_(kind_of(node) == ConvKind::kTransposed), attrs_(attrs_without(node, {"transposed"})) {}

  Value output(Value x, Value w) const { return apply(transposed_ ? "ConvTranspose" : "Conv", {x, w}, attrs_); }
  Value input_like(Value x, Value w, Value y) const { return backward("ferrule::ConvInputGrad", y, w, x); }
  Value weights_like(Value w, Value x, Value y) const { return backward("ferrule::ConvWeightGrad", x, y, w); }

 private:
  Value backward(const char* op, Value first, Value second, Value like) const {
    Attrs attrs = attrs_;
    attrs.emplace_back("transposed", transposed_);
    return apply(op, {first, second, apply("Shape", {like})}, attrs);
  }

  bool transposed_;
  Attrs attrs_;
};

Values forward_gradient(Gradient& g) {
  const ConvOps conv_ops(g.node());
  const Value x = g.input(0), w = g.input(1), dy = g.output_grad();
  Values grads(3);
  if (g.wants(0)) grads[0] = conv_ops.input_like(x, w, dy);
  if (g.wants(1)) grads[1] = conv_ops.weights_like(w, x, dy);
  if (g.wants(2)) {
    Ints axes(x.rank());
    std::iota(axes.begin(), axes.end(), 0);
    std::erase(axes, 1);
    grads[2] = apply("ReduceSum", {dy, g.ints(axes)}, {{"keepdims", 0}});
  }
  return grads;
}

OpBuilder& with_transposed_attrs(OpBuilder& op) {
  return with_conv_attrs(op).optional_attr<Ints>("output_padding").optional_attr<Ints>("output_shape");
}

OpBuilder& with_ports(OpBuilder& op, Accepts type) {
  return op.input("X", type)
      .input("W", type)
      .optional_input("B", type)
      .output("Y", type)
      .pure()
      .hosts_epilogue()
      .layout(offer_conv, rebuild_conv);
}

OpBuilder& backward_op(Plugin& plugin, const char* name, const char* first, const char* second, const char* result) {
  return with_transposed_attrs(plugin.op("ferrule", name))
      .attr("transposed", 0, "Whether the forward op, whose other attributes these are, is ConvTranspose.")
      .input(first, same(kFloats))
      .input(second, same(kFloats))
      .input("shape", DType::int64)
      .output(result, same(kFloats))
      .pure()
      .decompose(via_float32);
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  using S = Sample;

  with_conv_attrs(with_ports(plugin.op("Conv"), same(kFloats)))
      .doc("Slides filters over the spatial axes of a batch of images.")
      .precision(Precision::narrow)
      .infer(infer_forward<ConvKind::kPlain>)
      .kernel<float, double>(prepare_forward<ConvKind::kPlain>)
      .decompose(via_float32)
      .quantized(quantized_conv)
      .gradient(forward_gradient)
      .example({S::random({2, 3, 5, 6}), S::random({4, 3, 3, 3}), S::random({4})}, {{"pads", {1, 0, 1, 2}}})
      .example({S::random({1, 4, 9}), S::random({6, 2, 3})},
               {{"group", 2}, {"strides", {2}}, {"dilations", {2}}, {"auto_pad", "SAME_LOWER"}});

  with_transposed_attrs(with_ports(plugin.op("ConvTranspose"), same(kFloats)))
      .doc("Adds a filter, scaled by each input element, into a larger image: the transpose of Conv.")
      .precision(Precision::narrow)
      .infer(infer_forward<ConvKind::kTransposed>)
      .kernel<float, double>(prepare_forward<ConvKind::kTransposed>)
      .decompose(via_float32)
      .gradient(forward_gradient)
      .example({S::random({2, 2, 3, 4}), S::random({2, 3, 3, 2}), S::random({3})},
               {{"strides", {2, 2}}, {"pads", {1, 0, 0, 1}}, {"output_padding", {1, 0}}})
      .example({S::random({1, 4, 5}), S::random({4, 1, 3})}, {{"group", 2}, {"strides", {2}}, {"output_shape", {10}}});

  backward_op(plugin, "ConvInputGrad", "dY", "W", "dX")
      .doc("The gradient of a convolution's input, which has the given shape.")
      .infer([](Infer& infer) {
        const Shape x = shape_from_input(infer, 2).value_or(Shape(infer.rank()));
        require_output_grad(infer, x, infer.shape(1), infer.shape(0));
        infer.set_shape(0, x);
      })
      .kernel<float, double>(prepare_input_grad)
      .gradient([](Gradient& g) {
        const ConvOps conv_ops(g.node());
        const Value x = g.output_grad(), y = g.input(0), w = g.input(1);
        return Values{g.wants(0) ? conv_ops.output(x, w) : Value(),
                      g.wants(1) ? conv_ops.weights_like(w, x, y) : Value()};
      })
      .example({S::random({1, 4, 2, 2}), S::random({4, 3, 3, 3}), S::ints({1, 3, 5, 6})}, {{"strides", {2, 2}}})
      .example({S::random({2, 3, 6}), S::random({2, 3, 3}), S::ints({2, 2, 4})}, {{"transposed", 1}});

  backward_op(plugin, "ConvWeightGrad", "X", "dY", "dW")
      .doc("The gradient of a convolution's weights, which have the given shape.")
      .infer([](Infer& infer) {
        const Shape w = shape_from_input(infer, 2).value_or(Shape(infer.rank()));
        require_output_grad(infer, infer.shape(0), w, infer.shape(1));
        infer.set_shape(0, w);
      })
      .kernel<float>(prepare_weight_grad<float>)
      .kernel<double>(prepare_weight_grad<double>)
      .gradient([](Gradient& g) {
        const ConvOps conv_ops(g.node());
        const Value w = g.output_grad(), x = g.input(0), y = g.input(1);
        return Values{g.wants(0) ? conv_ops.input_like(x, w, y) : Value(),
                      g.wants(1) ? conv_ops.output(x, w) : Value()};
      })
      .example({S::random({2, 4, 5, 6}), S::random({2, 4, 3, 4}), S::ints({4, 2, 3, 3})}, {{"group", 2}})
      .example({S::random({2, 2, 4}), S::random({2, 3, 6}), S::ints({2, 3, 3})}, {{"transposed", 1}});

  with_transposed_attrs(with_ports(plugin.op("ferrule.internal", "FusedConv"), DType::float32))
      .doc("A Conv or a ConvTranspose with the choices that lowering has made for it.")
      .attr("transposed", 0, "Whether it is a ConvTranspose.")
      .attr("channels_last", 0, "Whether X and Y are [batch,spatial...,channels].")
      .attr("winograd", 0, "Whether it may use Winograd's method.")
      .infer(infer_fused)
      .kernel(prepare_fused)
      .decompose(decompose_fused)
      .example({S::random({1, 5, 2}), S::random({2, 3, 4}), S::random({3})},
               {{"channels_last", 1}, {"transposed", 1}, {"strides", {2}}})
      .example({S::random({2, 5, 4, 2}), S::random({3, 2, 3, 3})}, {{"channels_last", 1}, {"pads", {1, 0, 1, 2}}});
}

}  // namespace ferrule::ops
