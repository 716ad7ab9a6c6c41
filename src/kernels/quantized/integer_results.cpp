#include "quantized/integer_results.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "quantized/integer_results.cpp"
#include <hwy/foreach_target.h>

#include "quantized/bytes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kSumsStride = kBlockVectors * kLanes;

/// The scales and shifts of a block's filters, which stay in registers from pixel to pixel.
template <int kVectors>
struct Scaling {
  HWY_INLINE Scaling(const ResultWriter& writer, int64_t filter) {
    FERRULE_UNROLL for (int j = 0; j < kVectors; ++j) {
      scales[j] = hn::LoadU(kFloats, writer.scales + filter + j * kLanes);
      shifts[j] = hn::LoadU(kFloats, writer.shifts + filter + j * kLanes);
    }
  }

  HWY_INLINE Floats apply(const int32_t* sums, int j) const {
    return hn::MulAdd(hn::ConvertTo(kFloats, hn::Load(kInts, sums + j * kLanes)), scales[j], shifts[j]);
  }

  Floats scales[kVectors], shifts[kVectors];
};

/// How many of a block's `count` filters lie at or after vector `j`. For all but the last vector it is a constant.
template <int kVectors>
HWY_INLINE int64_t filters_from(int j, int64_t count) {
  return j + 1 < kVectors ? kLanes : count - j * kLanes;
}

struct WriteSums {
  template <int kVectors>
  static void run(const ResultWriter& writer, const int32_t* sums, Span pixels, Span block) {
    const int64_t stride = writer.filters;
    int32_t* to = static_cast<int32_t*>(writer.arrays.output) + block.begin;
    for (int64_t pixel = pixels.begin; pixel < pixels.end; ++pixel, sums += kSumsStride) {
      FERRULE_UNROLL for (int j = 0; j < kVectors; ++j) {
        store_up_to(kInts, hn::Load(kInts, sums + j * kLanes), to + pixel * stride + j * kLanes,
                    filters_from<kVectors>(j, block.size()));
      }
    }
  }
};

struct WriteFloats {
  template <int kVectors>
  static void run(const ResultWriter& writer, const int32_t* sums, Span pixels, Span block) {
    const Scaling<kVectors> scaling(writer, block.begin);
    const Clamp bounds = writer.arrays.clamp;
    const int64_t stride = writer.filters;
    float* to = static_cast<float*>(writer.arrays.output) + block.begin;
    for (int64_t pixel = pixels.begin; pixel < pixels.end; ++pixel, sums += kSumsStride) {
      FERRULE_UNROLL for (int j = 0; j < kVectors; ++j) {
        store_up_to(kFloats, clamped(scaling.apply(sums, j), bounds), to + pixel * stride + j * kLanes,
                    filters_from<kVectors>(j, block.size()));
      }
    }
  }
};

struct WriteBytes {
  template <int kVectors>
  static void run(const ResultWriter& writer, const int32_t* sums, Span pixels, Span block) {
    const Scaling<kVectors> scaling(writer, block.begin);
    const ByteRounding rounding(writer.arrays.output_quantization.zero_point, writer.lowest, writer.highest);
    const int64_t stride = writer.filters;
    uint8_t* to = static_cast<uint8_t*>(writer.arrays.output) + block.begin;
    for (int64_t pixel = pixels.begin; pixel < pixels.end; ++pixel, sums += kSumsStride) {
      Floats results[kVectors];
      FERRULE_UNROLL for (int j = 0; j < kVectors; ++j) results[j] = scaling.apply(sums, j);
      store_up_to(kBytes, rounding(results), to + pixel * stride, block.size());
    }
  }
};

struct WriteTotals {
  template <int kVectors>
  static void run(const ResultWriter& writer, const int32_t* sums, Span pixels, Span block) {
    const IntegerArrays& a = writer.arrays;
    const Scaling<kVectors> scaling(writer, block.begin);
    const ByteRounding rounding(a.total_quantization.zero_point, writer.lowest, writer.highest);
    const auto zero_point = static_cast<float>(a.output_quantization.zero_point);
    const Floats low = splat(-zero_point), high = splat(255 - zero_point);
    const Floats whole = splat(0x1.8p23f);  // Adding this constant rounds a float to an integer.
    const Floats result_factor = splat(writer.result_factor), residual_factor = splat(writer.residual_factor);
    const Floats residual_shift = splat(-a.residual_quantization.zero_point * writer.residual_factor);
    const int64_t stride = writer.filters;
    const uint8_t* residual = a.residual + block.begin;
    uint8_t* to = static_cast<uint8_t*>(a.output) + block.begin;
    for (int64_t pixel = pixels.begin; pixel < pixels.end; ++pixel, sums += kSumsStride) {
      Floats totals[kVectors];
      FERRULE_UNROLL for (int j = 0; j < kVectors; ++j) {
        const Floats bounded = at_most(at_least(low, scaling.apply(sums, j)), high);
        const Floats result = hn::Sub(hn::Add(bounded, whole), whole);
        const Floats addend =
            load_as_floats(residual + pixel * stride + j * kLanes, filters_from<kVectors>(j, block.size()));
        totals[j] = hn::MulAdd(result, result_factor, hn::MulAdd(addend, residual_factor, residual_shift));
      }
      store_up_to(kBytes, rounding(totals), to + pixel * stride, block.size());
    }
  }
};

template <class Write>
void write_block(const ResultWriter& writer, const int32_t* sums, Span pixels, Span block) {
  static constexpr std::array kByVectors{Write::template run<1>, Write::template run<2>, Write::template run<3>,
                                         Write::template run<4>};
  kByVectors[(block.size() - 1) / kLanes](writer, sums, pixels, block);
}

}  // namespace

void prepare_writer(ResultWriter& writer, int32_t input_offset) {
  const IntegerArrays& a = writer.arrays;
  writer.loop = a.result == IntegerResult::kSums     ? write_block<WriteSums>
                : a.result == IntegerResult::kFloats ? write_block<WriteFloats>
                : a.residual == nullptr              ? write_block<WriteBytes>
                                                     : write_block<WriteTotals>;
  const int32_t* weight_sums = FilterTotals(static_cast<const int32_t*>(a.weights), writer.filters).sums;
  const Ints zero_point = hn::Set(kInts, a.input_quantization.zero_point - input_offset);
  const Floats input_scale = splat(a.input_quantization.scale), output_scale = splat(a.output_quantization.scale);
  const auto in_output_units = [&](Floats real) FERRULE_INLINE_LAMBDA {
    return a.result == IntegerResult::kBytes ? hn::Div(real, output_scale) : real;
  };
  for_each_vector(writer.filters, [&](int64_t i, auto access) FERRULE_INLINE_LAMBDA {
    const Ints integer_bias = a.integer_bias ? access.load(kInts, a.integer_bias + i) : hn::Zero(kInts);
    hn::Store(hn::Sub(integer_bias, hn::Mul(zero_point, hn::Load(kInts, weight_sums + i))), kInts, writer.initial + i);
    if (a.result == IntegerResult::kSums) return;
    const Floats weight_scale =
        a.scale_per_filter ? access.load(kFloats, a.weight_scales + i) : splat(*a.weight_scales);
    hn::Store(in_output_units(hn::Mul(input_scale, weight_scale)), kFloats, writer.scales + i);
    hn::Store(a.bias ? in_output_units(access.load(kFloats, a.bias + i)) : splat(0), kFloats, writer.shifts + i);
  });
  // A block that starts within a vector reads past the last filter, and a stray denormal there would slow it down.
  for (float* terms : {writer.scales, writer.shifts}) hn::StoreU(splat(0), kFloats, terms + writer.filters);
}

}  // namespace ferrule::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::kernels {

HWY_EXPORT(prepare_writer);

FilterTotals<int32_t> start_packing(const IntegerWeights& weights, int64_t filters, void* packed) {
  const FilterTotals totals(static_cast<int32_t*>(packed), filters);
  std::fill(totals.sums, totals.end, 0);
  for (int64_t i = 0; i < filters; ++i) {
    const uint8_t zero_point = weights.zero_points ? weights.zero_points[weights.zero_point_per_filter ? i : 0] : 0;
    totals.zero_points[i] = as_signed(zero_point, weights.type);
  }
  return totals;
}

ResultWriter::ResultWriter(const IntegerArrays& arrays, int64_t filters, IntegerUnit unit, void* scratch)
    : arrays(arrays),
      filters(filters),
      initial(static_cast<int32_t*>(scratch)),
      scales(static_cast<float*>(scratch) + padded_filters(filters)),
      shifts(scales + padded_filters(filters)),
      result_factor(arrays.output_quantization.scale / arrays.total_quantization.scale),
      residual_factor(arrays.residual_quantization.scale / arrays.total_quantization.scale),
      lowest(static_cast<int32_t>(std::clamp(arrays.clamp.min, 0.0f, 255.0f))),
      highest(static_cast<int32_t>(std::clamp(arrays.clamp.max, 0.0f, 255.0f))) {
  HWY_DYNAMIC_DISPATCH(prepare_writer)(*this, unit == IntegerUnit::kPairs ? 0 : kQuadInputOffset);
}

std::unique_ptr<IntegerConv> plan_integer_conv(const ConvShape& shape, const IntegerConvOptions& options) {
  const bool depthwise = shape.groups > 1 && shape.group_inputs() == 1 && shape.group_outputs() == 1;
  return (depthwise && shape.window.size() <= 2 ? plan_integer_depthwise : plan_integer_product)(shape, options);
}

}  // namespace ferrule::kernels
#endif
