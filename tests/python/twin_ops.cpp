// A third party's versions of built-in ops, which lowering must treat as it treats the originals.
#define FRL_TARGET_ABI 2
#include <ferrule/plugin.hpp>

using namespace ferrule;

namespace {

/// Where the elements of `[batch, channels, pixels]` lie, in either layout.
struct Image {
  Image(const Ints& dims, bool channels_last)
      : batch(dims[0]),
        channels(channels_last ? dims.back() : dims[1]),
        pixels(product(Ints(dims.begin() + (channels_last ? 1 : 2), dims.end() - (channels_last ? 1 : 0)))),
        channels_last(channels_last) {}

  int64_t at(int64_t image, int64_t channel, int64_t pixel) const {
    return image * channels * pixels + (channels_last ? pixel * channels + channel : channel * pixels + pixel);
  }

  int64_t batch, channels, pixels;
  bool channels_last;
};

template <class T>
auto prepare_pool(Prepare& prepare) {
  const auto last = prepare.attr<bool>("channels_last");
  const int64_t width = prepare.dims()[last ? 2 : 3];
  return [from = Image(prepare.dims(), last), to = Image(prepare.output_dims(), last), width](Call& call) {
    for (int64_t plane = 0; plane < to.batch * to.channels; ++plane) {
      const int64_t image = plane / to.channels, channel = plane % to.channels;
      for (int64_t pixel = 0; pixel < to.pixels; ++pixel) {
        const int64_t corner = pixel / (width / 2) * 2 * width + pixel % (width / 2) * 2;
        T largest = call.in<T>()[from.at(image, channel, corner)];
        for (const int64_t offset : {int64_t{1}, width, width + 1}) {
          const T x = call.in<T>()[from.at(image, channel, corner + offset)];
          if (x > largest || std::isnan(x)) largest = x;
        }
        call.out<T>()[to.at(image, channel, pixel)] = largest;
      }
    }
  };
}

auto prepare_norm(Prepare& prepare) {
  const Image shape(prepare.dims(), prepare.attr<bool>("channels_last"));
  return [shape, width = shape.channels / prepare.attr<int64_t>("num_groups"), epsilon = prepare.attr<float>("epsilon"),
          silu = prepare.attr<bool>("silu"), epilogue = Epilogue(prepare)](Call& call) {
    const auto x = call.in<float>(), scale = call.in<float>(1), bias = call.in<float>(2);
    const auto count = static_cast<double>(width * shape.pixels);
    for (int64_t image = 0; image < shape.batch; ++image) {
      for (int64_t first = 0; first < shape.channels; first += width) {
        const auto visit = [&](auto use) {
          for (int64_t channel = first; channel < first + width; ++channel) {
            for (int64_t pixel = 0; pixel < shape.pixels; ++pixel) use(channel, shape.at(image, channel, pixel));
          }
        };
        double mean = 0, variance = 0;
        visit([&](int64_t, int64_t at) { mean += x[at] / count; });
        visit([&](int64_t, int64_t at) { variance += (x[at] - mean) * (x[at] - mean) / count; });
        visit([&](int64_t channel, int64_t at) {
          const double y = (x[at] - mean) / std::sqrt(variance + epsilon) * scale[channel] + bias[channel];
          call.out<float>()[at] = static_cast<float>(silu ? y / (1 + std::exp(-y)) : y);
        });
      }
      epilogue(call, shape.at(image, 0, 0), shape.channels * shape.pixels);
    }
  };
}

/// Each task multiplies its own rows.
auto prepare_product(Prepare& prepare) {
  const int64_t k = prepare.dims(1)[0], n = prepare.dims(1)[1];
  const HostKernels host(prepare);
  const Array weights = prepare.constant(1);
  const void* packed = weights ? host.pack(prepare, 1, k, n, {weights.data<float>(), n}) : nullptr;
  return [=, rows = product(prepare.output_dims()) / n, epilogue = Epilogue(prepare)](Call& call) {
    call.parallel_for(rows, 1, [&](int64_t begin, int64_t end) {
      host.gemm(call, {.m = end - begin,
                       .n = n,
                       .k = k,
                       .a = {call.in<float>().data() + begin * k, k},
                       .b = {call.in<float>(1).data(), n},
                       .packed_b = packed,
                       .c = call.out<float>().data() + begin * n,
                       .epilogue = &epilogue});
    });
  };
}

}  // namespace

FERRULE_PLUGIN(twin_ops, plugin) {
  plugin.op("twin", "Relu").formula([](auto x) { return max(x, 0); });
  plugin.op("twin", "Mul").formula([](auto x, auto y) { return x * y; });
  plugin.op("twin", "Ripple").attr("edge", 0.5f).formula([](auto x, auto y, auto edge) {
    return where(x > edge && y < 1, tanh(x) * y, sin(x - y) / (2 + y * y));
  });

  plugin.op("twin", "MaxPool")
      .doc("Of 2x2 windows that do not overlap.")
      .input("X", same(DType::float32 | DType::uint8))
      .output("Y", same(DType::float32 | DType::uint8))
      .pure()
      .infer([](Infer& infer) {
        const Shape x = infer.shape();
        infer.set_shape(0, {x.at(0), x.at(1), x.at(2) / 2, x.at(3) / 2});
      })
      .kernel<float>(prepare_pool<float>)
      .kernel<uint8_t>(prepare_pool<uint8_t>)
      .decompose(
          [](Decomposition& d) { return d.op("MaxPool", d.inputs(), {{"kernel_shape", {2, 2}}, {"strides", {2, 2}}}); })
      .channels_last({.gain = 0})
      .quantized(on_bytes)
      .example({Sample::random({2, 3, 4, 5})});

  plugin.op("twin", "GroupNormalization")
      .input("X", DType::float32)
      .input("scale", DType::float32)
      .input("bias", DType::float32)
      .output("Y", DType::float32)
      .attr("num_groups", 1)
      .attr("epsilon", 1e-5f)
      .attr("silu", 0)
      .pure()
      .kernel(prepare_norm)
      .decompose([](Decomposition& d) {
        const Attrs attrs{{"num_groups", d.attr<int64_t>("num_groups")}, {"epsilon", d.attr<double>("epsilon")}};
        const Value y = d.op("GroupNormalization", d.inputs(), attrs);
        return d.attr<bool>("silu") ? y * sigmoid(y) : y;
      })
      .channels_last({.gain = 0})
      .hosts_epilogue()
      .example({Sample::random({2, 4, 3}), Sample::random({4}), Sample::random({4})}, {{"num_groups", 2}});

  plugin.op("twin", "MatMul")
      .input("A", DType::float32)
      .input("B", DType::float32)
      .output("Y", DType::float32)
      .pure()
      .decompose([](Decomposition& d) { return d.op("MatMul", d.inputs()); })
      .kernel(prepare_product, {.accepts = [](Node node) { return node.input(1).rank() == 2; }})
      .hosts_epilogue()
      .example({Sample::random({2, 3, 4}), Sample::random({4, 5})});
}
