// Conv, ConvTranspose, and the op that the lowering passes make of Conv.
#include "ops/dnn.hpp"
#include "ops/epilogue.hpp"
#include "ops/window.hpp"

namespace ferrule::cuda {
namespace {

/// An array as cuDNN wants it: [batch, channel, two or three spatial axes], however it is stored.
struct Image {
  Image(Ints stored, bool channels_last) {
    if (stored.size() == 3) stored.insert(stored.begin() + 2, 1);
    dims = stored, strides = row_major_strides(stored);
    if (channels_last) {
      const Ints order = axes::to_channels_first(std::ssize(dims));
      dims = permuted(dims, order), strides = permuted(strides, order);
    }
  }

  ImageStrides for_kernel() const {
    return {strides[0], strides[1], {strides.end()[-3], strides.end()[-2], strides.back()}};
  }

  Ints dims, strides;
};

class Convolution {
 public:
  explicit Convolution(const Prepare& prepare)
      : prepare_(prepare),
        transposed_(prepare.node().is("ConvTranspose")),
        channels_last_(prepare.attr_or("channels_last", false)),
        x_(prepare.dims(0), channels_last_),
        w_(prepare.dims(1), channels_last_),
        y_(prepare.output_dims(), channels_last_) {
    const auto own = [&](const Image& image) {
      Ints dims = image.dims;
      if (prepare.dims().size() == 3) dims.erase(dims.begin() + 2);
      return dims;
    };
    window_ = read_window(prepare.node(), own(transposed_ ? y_ : x_), own(transposed_ ? x_ : y_), own(w_));
    prepare.multiply_adds(static_cast<double>(product((transposed_ ? x_ : y_).dims)) * w_.strides[0]);
  }

  Runner plan() const {
    const Epilogue epilogue(prepare_);
    Ints bias(prepare_.dims().size() - 1, 1);
    (channels_last_ ? bias.back() : bias.front()) = y_.dims[1];
    if (prepare_.size(0) == 0 || prepare_.size(1) == 0) return epilogue.after(zeros(), prepare_, bias);

    // Only the tensor-core engines for plain convolutions are as fast with a fused epilogue as without. Activations are
    // not fused, because cuDNN's Relu may turn NaN into 0.
    const bool fuses = epilogue.has_bias && epilogue.activation == Activation::none && uses_tensor_cores() &&
                       groups_ == 1 && !transposed_;
    if (const Runner fused = fuses ? on_cudnn(&epilogue) : nullptr) return fused;
    const Runner plain = on_cudnn(nullptr);
    return epilogue.after(plain ? plain : term_by_term(), prepare_, bias);
  }

 private:
  bool uses_tensor_cores() const {
    return kHalves.contains(dtype_) || (dtype_ == DType::float32 && prepare_.attr_or("tf32", false));
  }

  /// cuDNN derives one side's size from the other's and the padding, and has the most engines if that is symmetric.
  std::optional<std::vector<WindowAxis>> cudnn_axes() const {
    std::vector<WindowAxis> axes(std::end(window_.axes) - (x_.dims.size() - 2), std::end(window_.axes));
    for (WindowAxis& axis : axes) {
      const i64 least =
          (axis.output - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1 - axis.input - axis.before;
      axis.after = std::clamp(axis.before, least, least + axis.stride - 1);
      if (axis.after < 0) return std::nullopt;
    }
    return axes;
  }

  void describe(DnnGraph& graph, std::span<const WindowAxis> axes, const Epilogue* epilogue) const {
    const auto argument = [&](const Image& image) { return &graph.argument(dtype_, image.dims, image.strides); };
    const Descriptor *x = argument(x_), *w = argument(w_), *y = argument(y_);
    // cuDNN's precompiled engines expect this order: first the residual, then the bias.
    std::vector<std::pair<cudnnPointwiseMode_t, const Descriptor*>> steps;
    if (epilogue != nullptr) {
      Ints bias(y_.dims.size(), 1);
      (channels_last_ ? bias.back() : bias[1]) = y_.dims[1];
      if (epilogue->has_residual) steps.emplace_back(CUDNN_POINTWISE_ADD, argument(y_));
      steps.emplace_back(CUDNN_POINTWISE_ADD, argument({bias, channels_last_}));
    }
    const auto result_of = [&](size_t step) {
      return step == steps.size() ? y : &graph.temporary(DType::float32, y_.dims, y_.strides);
    };
    const Descriptor* result = result_of(0);
    graph.convolve(axes, transposed_, dtype_ == DType::float64, transposed_ ? *result : *x, *w,
                   transposed_ ? *x : *result);
    for (size_t done = 0; const auto& [mode, operand] : steps) {
      const Descriptor* earlier = std::exchange(result, result_of(++done));
      graph.pointwise(mode, *earlier, operand, *result);
    }
  }

  Runner on_cudnn(const Epilogue* epilogue) const {
    const auto axes = cudnn_axes();
    if (!axes) return nullptr;
    const bool fused = epilogue != nullptr;
    std::string key =
        concat("conv ", dtype_, x_.dims, w_.dims, y_.dims, Ints{transposed_, channels_last_, uses_tensor_cores()});
    for (const WindowAxis& axis : *axes) key += concat(Ints{axis.stride, axis.dilation, axis.before, axis.after});
    if (fused) key += concat(Ints{epilogue->has_residual});
    const EngineRules rules{.tensor_cores = uses_tensor_cores() || dtype_ == DType::float64,
                            .slow = !fused,
                            .since = axes->size() == 3 && uses_tensor_cores() ? 91500U : 0};
    const auto plan = DnnPlan::find(prepare_, key, rules, [&](DnnGraph& graph) { describe(graph, *axes, epilogue); });
    if (!plan) return nullptr;
    return [plan, fused](Call& call) {
      plan->run(call, {call.input(0).data(), call.input(1).data(), call.output().data(),
                       fused ? data_of(call.input(3)) : nullptr, fused ? call.input(2).data() : nullptr});
    };
  }

  Runner term_by_term() const {
    const bool matters = prepare_.get()->operations > 1e7;
    prepare_.context().log(
        matters ? FRL_LOG_WARNING : FRL_LOG_INFO,
        concat("cuDNN has no engine for a convolution of ", x_.dims, " by ", w_.dims, ", so a slow kernel runs it"));
    const int64_t count = product(y_.dims);
    const Kernel kernel(prepare_,
                        with_type("T", dtype_) + with_flag("kTransposed", transposed_) + kernel_file("convolve.cuh"),
                        Grid::for_items(count), count, groups_, x_.dims[1] / groups_, y_.dims[1] / groups_, window_,
                        y_.for_kernel(), x_.for_kernel(), w_.for_kernel());
    return [kernel](Call& call) { kernel(call, {call.output().data(), call.input(0).data(), call.input(1).data()}); };
  }

  const Prepare& prepare_;
  DType dtype_ = prepare_.dtype();
  int64_t groups_ = prepare_.attr<int64_t>("group");
  bool transposed_, channels_last_;
  Image x_, w_, y_;
  Window window_{};
};

Runner prepare_conv(Prepare& prepare) { return Convolution(prepare).plan(); }

/// The tensor cores convolve images whose channels are last, and cuDNN would otherwise transpose each array itself.
LayoutOffer offer_conv(const LayoutQuery& query) {
  constexpr double kGain = 2;
  const DType dtype = query.node().input().dtype();
  const bool gains = kHalves.contains(dtype) || (dtype == DType::float32 && query.attr<bool>("tf32"));
  const bool fits = query.rank() == 4 && query.is_channels_last() && !query.attr<bool>("channels_last");
  return gains && fits ? LayoutOffer{FRL_BIT(0) | FRL_BIT(1) | FRL_BIT(3), 1, kGain} : LayoutOffer();
}

Value decompose_conv(Decomposition& d) {
  Attrs attrs = d.attrs().given();
  std::erase_if(attrs, [](const Attr& attr) {
    return attr.name() == "channels_last" || attr.name() == "activation" || attr.name() == "tf32";
  });
  const auto turn = [&](Value x, const Ints& order) {
    return d.attr<bool>("channels_last") ? transposed(x, order) : x;
  };
  const Value y = d.op(
      "Conv", {turn(d.input(0), axes::to_channels_first(4)), turn(d.input(1), axes::to_channels_first(4)), d.input(2)},
      attrs);
  return finish_epilogue(d, turn(y, axes::to_channels_last(4)));
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  using S = Sample;
  const Traits traits{.dtypes = kFloats, .accepts = fits_window};
  for (const char* op : {"Conv", "ConvTranspose"}) add_kernel(plugin.attach("", op), prepare_conv, traits);

  OpBuilder& fused = add_kernel(with_epilogue(plugin.op(kDomain, "Conv"), "X", "W"), prepare_conv, traits);
  for (const char* name : {"dilations", "kernel_shape", "pads", "strides"}) fused.optional_attr<Ints>(name);
  fused.doc("A Conv that adds a residual and applies an activation.")
      .attr("auto_pad", "NOTSET")
      .attr("group", 1)
      .attr("channels_last", 0, "Whether X, W, the residual and Y have their second axis moved to the end.")
      .decompose(decompose_conv)
      .layout(offer_conv,
              [](const LayoutChange& change) { return change.rebuilt(change.inputs(), {{"channels_last", 1}}); })
      .example({S::random({1, 5, 4, 8}), S::random({8, 3, 3, 8}), S::random({8}), S::random({1, 5, 4, 8})},
               {{"channels_last", 1}, {"pads", {1, 1, 1, 1}}, {"activation", "relu"}});
}

}  // namespace ferrule::cuda
