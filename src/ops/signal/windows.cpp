// Window functions and the mel filter bank.
#include <cmath>
#include <numbers>

#include "signal/scalar.hpp"

namespace ferrule::ops {
namespace {

DType output_datatype(const Infer& infer) {
  const auto dtype = infer.attr<DType>("output_datatype");
  require(kNumbers.contains(dtype), "output_datatype must be a dtype of numbers, not ", dtype);
  return dtype;
}

/// Sets each element of `out` to `weight(index)`, which is from 0 to 1 but for rounding.
void write_weights(View out, const std::function<double(int64_t)>& weight) {
  const auto write = [&]<class T> {
    for (int64_t i = 0; i < out.size(); ++i) out.data<T>()[i] = static_cast<T>(weight(i));
  };
  if (kHalves.contains(out.dtype())) return dispatch<kernels::Float16, kernels::BFloat16>(out.dtype(), write);
  dispatch_native(out.dtype(), write);
}

/// The window `a0 - a1 cos(t) + a2 cos(2t)`, over one turn of t.
OpBuilder& cosine_window(Plugin& plugin, const char* name, double a0, double a1, double a2) {
  return plugin.op(name)
      .input("size", kIndices)
      .output("output", kNumbers)
      .attr("output_datatype", DType::float32)
      .attr("periodic", 1, "Whether it is the symmetric window of one more point, without its last.")
      .pure()
      .infer([](Infer& infer) { infer.set_type(0, {output_datatype(infer), {require_scalar(infer, 0, "size", 0)}}); })
      .kernel([=](Prepare& prepare) {
        const auto period = static_cast<double>(prepare.output_dims()[0] - (prepare.attr<bool>("periodic") ? 0 : 1));
        return [=](Call& call) {
          write_weights(call.output(), [&](int64_t i) {
            if (period == 0) return 1.0;
            const double angle = 2 * std::numbers::pi * static_cast<double>(i) / period;
            return a0 - a1 * std::cos(angle) + a2 * std::cos(2 * angle);
          });
        };
      })
      .example({Sample::scalar(8, DType::int64)})
      .example({Sample::scalar(5, DType::int32)}, {{"periodic", 0}, {"output_datatype", DType::float64}});
}

void infer_mel(Infer& infer) {
  for (const int64_t input : {2, 3, 4}) {
    require(!conflict(product(infer.shape(input)), 1), "input ", input, " must have one element, but is ",
            infer.shape(input));
  }
  const Dim bands = require_scalar(infer, 0, "num_mel_bins", 0);
  infer.set_type(0, {output_datatype(infer), {require_scalar(infer, 1, "dft_length", 0) / 2 + 1, bands}});
}

double number_in(View scalar) {
  if (!kHalves.contains(scalar.dtype())) return scalar.to_vector<double>()[0];
  return dispatch<kernels::Float16, kernels::BFloat16>(scalar.dtype(),
                                                       [&]<class T> { return float{*scalar.data<T>()}; });
}

/// Each band is a triangle over three successive corners, which are evenly spaced in mels and rounded down to bins.
void mel_weights(Call& call) {
  const View out = call.output();
  const int64_t bands = out.dim(1);
  const double length = number_in(call.input(1));
  const double rate = number_in(call.input(2));
  const double low = number_in(call.input(3));
  const double high = number_in(call.input(4));
  const auto bin_of = [&](double hertz) { return std::floor((length + 1) * hertz / rate); };
  require(rate > 0 && 0 <= low && low <= high && bin_of(high) <= static_cast<double>(out.dim(0)), "the band from ", low,
          " to ", high, " Hz is not within the spectrum of a signal sampled at ", rate, " Hz");

  const auto mels = [](double hertz) { return 2595 * std::log10(1 + hertz / 700); };
  const double step = (mels(high) - mels(low)) / static_cast<double>(bands + 2);
  Floats corners(bands + 2);
  for (size_t i = 0; i < corners.size(); ++i) {
    corners[i] = bin_of(700 * (std::pow(10, (mels(low) + static_cast<double>(i) * step) / 2595) - 1));
  }
  write_weights(out, [&](int64_t index) {
    const int64_t row = index / bands, band = index % bands;
    const auto bin = static_cast<double>(row);
    const double left = corners[band], peak = corners[band + 1], right = corners[band + 2];
    if (bin == peak) return 1.0;
    if (bin <= left || bin >= right) return 0.0;
    return bin < peak ? (bin - left) / (peak - left) : (right - bin) / (right - peak);
  });
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  cosine_window(plugin, "HannWindow", 0.5, 0.5, 0).doc("Makes a Hann window.");
  cosine_window(plugin, "HammingWindow", 25.0 / 46, 21.0 / 46, 0).doc("Makes a Hamming window.");
  cosine_window(plugin, "BlackmanWindow", 0.42, 0.5, 0.08).doc("Makes a Blackman window.");

  later_form(plugin, "HammingWindow")
      .doc("HammingWindow as in opset 29: alpha - beta cos(t), with other default coefficients.")
      .input("size", kIndices)
      .output("output", kNumbers)
      .attr("alpha", 0.54F)
      .attr("beta", 0.46F)
      .attr("output_datatype", DType::float32)
      .attr("periodic", 1)
      .infer([](Infer& infer) { infer.set_type(0, {output_datatype(infer), {require_scalar(infer, 0, "size", 0)}}); })
      .decompose([](Decomposition& d) {
        const auto alpha = d.attr<double>("alpha"), beta = d.attr<double>("beta");
        const Value hann = d.op("HannWindow", d.inputs(), {d.attr("periodic"), {"output_datatype", DType::float64}});
        return cast(hann * (2 * beta) + (alpha - beta), d.attr<DType>("output_datatype"));
      })
      .example({Sample::scalar(8, DType::int64)});

  const auto integer = [](double value) { return Sample::scalar(value, DType::int64); };
  plugin.op("MelWeightMatrix")
      .doc("Makes the matrix that takes a one-sided spectrum to triangular bands on the mel scale.")
      .input("num_mel_bins", same(kIndices))
      .input("dft_length", same(kIndices))
      .input("sample_rate", same(kIndices))
      .input("lower_edge_hertz", same(kFloats, 2))
      .input("upper_edge_hertz", same(kFloats, 2))
      .output("output", kNumbers)
      .attr("output_datatype", DType::float32)
      .pure()
      .infer(infer_mel)
      .kernel(mel_weights)
      .gradient([](Gradient&) { return Value(); })
      .example({integer(4), integer(32), integer(8000), Sample::scalar(100), Sample::scalar(3800)});
}

}  // namespace ferrule::ops
