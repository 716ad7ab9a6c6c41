// DFT and STFT. The last axis of a signal holds a real number, or the two parts of a complex one.
#include "kernels/fft.hpp"
#include "signal/scalar.hpp"

namespace ferrule::ops {
namespace {

using Complex = kernels::Fft::Complex;

/// Transforms of `length` points. Line (outer, frame, inner) starts `frame * hop` points into its signal.
struct Lines {
  int64_t outer = 1, frames = 1, inner = 1;
  int64_t hop = 0;
  int64_t input_points = 0, input_parts = 1;
  int64_t output_points = 0, output_parts = 2;
  int64_t length = 0;
  bool inverse = false;
};

/// An inverse transform is computed as the forward one, with its input and output conjugated.
class Transform : Lines {
 public:
  Transform(const Prepare& prepare, const Lines& lines, int64_t window_input = -1)
      : Lines(lines), fft_(checked(length)), window_input_(window_input), wide_(prepare.dtype() == DType::float64) {
    table_ = prepare.pack<Complex>({}, length, fft_.table_size(), [&](Complex* table) { fft_.fill_table(table); });
    prepare.scratch<Complex>(fft_.work_size() * prepare.threads());
  }

  void operator()(Call& call) const {
    constexpr int64_t kTaskPoints = 1 << 12;
    call.parallel_for(outer * frames * inner, kTaskPoints / length + 1,
                      [&](int64_t begin, int64_t end, int32_t worker) {
                        Complex* const work = call.scratch<Complex>() + worker * fft_.work_size();
                        for (int64_t line = begin; line < end; ++line)
                          wide_ ? run<double>(call, line, work) : run<float>(call, line, work);
                      });
  }

 private:
  static int64_t checked(int64_t points) {
    require(points <= kernels::Fft::kMaxLength, "a transform of ", points, " points is too long");
    return points;
  }

  template <class T>
  void run(const Call& call, int64_t line, Complex* work) const {
    const int64_t row = line / inner;
    const int64_t first = (row / frames * input_points + row % frames * hop) * inner + line % inner;
    const auto x = call.in<T>();
    const auto window = window_input_ >= 0 ? call.in<T>(window_input_) : std::span<const T>();
    const bool from_one_side = output_parts == 1;
    const int64_t count = std::min(input_points, from_one_side ? length / 2 + 1 : length);
    const double sign = inverse ? -1 : 1;
    std::fill(work + count, work + length, Complex());
    for (int64_t i = 0; i < count; ++i) {
      const int64_t at = (first + i * inner) * input_parts;
      work[i] = {x[at], input_parts == 2 ? sign * x[at + 1] : 0};
      if (!window.empty()) work[i] *= window[i];
    }
    for (int64_t i = 1; from_one_side && i < length - i; ++i) work[length - i] = std::conj(work[i]);

    const Complex* spectrum = fft_(table_, work);
    const double scale = inverse ? 1 / static_cast<double>(length) : 1;
    T* y = call.out<T>().data() + (row * output_points * inner + line % inner) * output_parts;
    for (int64_t i = 0; i < output_points; ++i) {
      T* const point = y + i * inner * output_parts;
      point[0] = static_cast<T>(scale * spectrum[i].real());
      if (output_parts == 2) point[1] = static_cast<T>(sign * scale * spectrum[i].imag());
    }
  }

  kernels::Fft fft_;
  int64_t window_input_;
  bool wide_;
  const Complex* table_;
};

void check_parts(const Shape& x) {
  require(x.size() >= 2 && !(conflict(x.back(), 1) && conflict(x.back(), 2)),
          "a signal must have at least two axes, the last of size 1 or 2, but is ", x);
}

void infer_dft(Infer& infer) {
  Shape shape = infer.shape();
  check_parts(shape);
  const bool onesided = infer.attr<bool>("onesided");
  const bool to_real = onesided && infer.attr<bool>("inverse");
  const Dim given_axis = infer.has_input(2) ? require_scalar(infer, 2, "axis", -infer.rank()) : -2;
  const Dim given_length = infer.has_input(1) ? require_scalar(infer, 1, "dft_length", 1) : Dim();
  if (given_axis.known()) {
    const int64_t axis = normalize_axis(given_axis.value(), infer.rank());
    require(axis < infer.rank() - 1, "the last axis holds the parts of a number, and cannot be transformed");
    const Dim length = infer.has_input(1) ? given_length : to_real ? (shape[axis] - 1) * 2 : shape[axis];
    require(!length.known() || length.value() > 0, "axis ", axis, " of ", shape, " is too short to transform");
    shape[axis] = onesided && !to_real ? length / 2 + 1 : length;
  } else {
    std::ranges::fill(shape, Dim());
  }
  shape.back() = to_real ? 1 : 2;
  infer.set_shape(0, shape);
}

/// Returns a scalar input that inference required. It is either a constant or inferred from shapes.
int64_t scalar_of(const Prepare& prepare, int64_t input) {
  const auto elements = prepare.node().input(input).elements();
  return elements ? elements->front().value() : prepare.constant(input).to_vector<int64_t>()[0];
}

Transform prepare_dft(Prepare& prepare) {
  const Ints x = prepare.dims();
  const Ints y = prepare.output_dims();
  const int64_t axis = normalize_axis(prepare.has_input(2) ? scalar_of(prepare, 2) : -2, std::ssize(x));
  const bool inverse = prepare.attr<bool>("inverse");
  return {prepare,
          {.outer = product(std::span(x).first(axis)),
           .inner = product(std::span(x).first(x.size() - 1).subspan(axis + 1)),
           .input_points = x[axis],
           .input_parts = x.back(),
           .output_points = y[axis],
           .output_parts = y.back(),
           .length = inverse                ? y[axis]
                     : prepare.has_input(1) ? scalar_of(prepare, 1)
                                            : x[axis],
           .inverse = inverse}};
}

/// The adjoint is the opposite transform, rescaled, and then cut or padded to the input's shape.
Value dft_gradient(Gradient& g) {
  const Value x = g.input();
  const auto scalar = [&](Value value) { return g.op("Reshape", {cast(value, DType::int64), g.ints({})}); };
  const Value axis = g.input(2) ? scalar(g.input(2)) : g.integer(-2);
  const bool inverse = g.attr<bool>("inverse");
  const bool to_real = inverse && g.attr<bool>("onesided");
  const auto points = [&](Value signal) { return g.op("Gather", {g.op("Shape", {signal}), axis}); };
  const Value n = g.input(1) ? scalar(g.input(1)) : points(inverse ? g.output() : x);
  Value grad = g.op("DFT", {g.output_grad(), n, axis}, {{"inverse", !inverse}, {"onesided", to_real}});
  grad = inverse ? grad / cast(n, x.dtype()) : grad * cast(n, x.dtype());

  if (to_real) {
    // Every frequency but the constant and the highest also stands for its mirror image.
    const auto count_to = [&](Value end) { return g.op("Range", {g.integer(0), end, g.integer(1)}); };
    const Value twice = count_to(points(grad)) * 2;
    const Value weights = g.op("Where", {equal(g.op("Mod", {twice, n}), 0), g.scalar(1, x), g.scalar(2, x)});
    const Value rank = g.integer(x.rank());
    const Value along = g.op("Where", {equal(count_to(rank), g.op("Mod", {axis, rank})), points(grad), g.integer(1)});
    grad = grad * g.op("Reshape", {weights, along});
  }
  const Value growth = g.op("Shape", {x}) - g.op("Shape", {grad});
  return g.op("Pad", {grad, g.op("Concat", {g.ints(Ints(x.rank())), growth}, {{"axis", 0}})});
}

enum StftInput { kSignal, kStep, kWindow, kFrameLength };

void infer_stft(Infer& infer) {
  const Shape x = infer.shape();
  require(x.size() == 2 || x.size() == 3, "the signal must be [batch,length,1 or 2] or [batch,length], not ", x);
  if (x.size() == 3) check_parts(x);
  const Dim step = require_scalar(infer, kStep, "frame_step", 1);
  Dim length = infer.has_input(kFrameLength) ? require_scalar(infer, kFrameLength, "frame_length", 1) : x[1];
  if (infer.has_input(kWindow)) {
    const Shape window = infer.shape(kWindow);
    require(window.size() == 1, "the window must be a vector, not ", window);
    require(!infer.has_input(kFrameLength) || !conflict(window[0], length), "the window has ", window[0],
            " points, but frame_length is ", length);
    length = window[0];
  }
  require(length != 0 && !conflict(max(length, x[1]), x[1]), "frames of ", length, " points do not fit a signal of ",
          x[1]);
  infer.set_shape(0, {x[0], (x[1] - length) / step + 1, infer.attr<bool>("onesided") ? length / 2 + 1 : length, 2});
}

Transform prepare_stft(Prepare& prepare) {
  const Ints x = prepare.dims();
  const Ints y = prepare.output_dims();
  const int64_t length = prepare.has_input(kWindow)        ? prepare.size(kWindow)
                         : prepare.has_input(kFrameLength) ? scalar_of(prepare, kFrameLength)
                                                           : x[1];
  return {prepare,
          {.outer = x[0],
           .frames = y[1],
           .hop = scalar_of(prepare, kStep),
           .input_points = x[1],
           .input_parts = x.size() == 3 ? x[2] : 1,
           .output_points = y[2],
           .length = length},
          kWindow};
}

/// STFT as a Gather of frames and a DFT. This provides the gradient and the 16-bit dtypes.
Value decompose_stft(Decomposition& d) {
  const auto widen = [&](Value x) { return kHalves.contains(x.dtype()) ? cast(x, DType::float32) : x; };
  const auto scalar = [&](Value value) { return d.op("Reshape", {cast(value, DType::int64), d.ints({})}); };
  const auto size = [&](Value x, int64_t axis) { return d.op("Gather", {d.op("Shape", {x}), d.integer(axis)}); };
  const auto column = [&](Value x) { return d.op("Unsqueeze", {x, d.ints({-1})}); };
  const Value signal = widen(d.input().rank() == 2 ? column(d.input()) : d.input());
  const Value window = d.input(kWindow);
  const Value length = window                  ? size(window, 0)
                       : d.input(kFrameLength) ? scalar(d.input(kFrameLength))
                                               : size(signal, 1);
  const Value starts = d.op("Range", {d.integer(0), size(signal, 1) - length + 1, scalar(d.input(kStep))});
  const Value indices = column(starts) + d.op("Range", {d.integer(0), length, d.integer(1)});
  Value frames = d.op("Gather", {signal, indices}, {{"axis", 1}});
  if (window) frames = frames * column(widen(window));
  return cast(d.op("DFT", {frames}, {d.attr("onesided")}), d.input().dtype());
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  const Accepts t = same(kFloats);
  const auto integer = [](double value) { return Sample::scalar(value, DType::int64); };

  plugin.op("DFT")
      .doc("Takes the discrete Fourier transform, or its inverse, along one axis.")
      .input("input", t)
      .optional_input("dft_length", kIndices)
      .optional_input("axis", DType::int64)
      .output("output", t)
      .attr("inverse", 0)
      .attr("onesided", 0, "Whether the spectrum is that of a real signal, without its mirrored half.")
      .pure()
      .infer(infer_dft)
      .kernel<float, double>(prepare_dft)
      .decompose(via_float32)
      .gradient(dft_gradient)
      .example({Sample::random({2, 11, 2})})
      .example({Sample::random({5, 2, 1}), integer(8), integer(0)}, {{"onesided", 1}})
      .example({Sample::random({2, 4, 2})}, {{"onesided", 1}, {"inverse", 1}});

  plugin.op("STFT")
      .doc("Takes the discrete Fourier transform of each of a signal's overlapping, windowed frames.")
      .input("signal", t)
      .input("frame_step", same(kIndices, 2))
      .optional_input("window", t)
      .optional_input("frame_length", same(kIndices, 2))
      .output("output", t)
      .attr("onesided", 1)
      .pure()
      .infer(infer_stft)
      .kernel<float, double>(prepare_stft)
      .decompose(decompose_stft)
      .example({Sample::random({2, 13, 1}), integer(3), Sample::random({6})})
      .example({Sample::random({1, 9, 2}), integer(2), {}, integer(4)}, {{"onesided", 0}});
}

}  // namespace ferrule::ops
