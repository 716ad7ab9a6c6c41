// The common case, float32 to and from bytes with one scale or one for each slice, has vectorised kernels. Blocks and
// all other dtypes are decompositions around Cast.
#include <cmath>

#include "quantized/bytes.hpp"
#include "support/planning.hpp"

namespace ferrule::ops {
namespace {

constexpr DTypes kQuantized = kBytes | DType::int16 | DType::uint16 | kPacked | kSignedFloat8;
constexpr DTypes kReals = DType::float32 | kHalves;
constexpr DTypes kScales = kReals | DType::float8_e8m0fnu;

/// The fewest elements that are worth another thread.
constexpr int64_t kSpanGrain = 1 << 16;

/// Checks the scale and zero point, which are inputs 1 and 2, against input 0.
void require_granularity(const Infer& infer) {
  const Shape x = infer.shape(0), scale = infer.shape(1);
  const auto block = infer.attr<int64_t>("block_size");
  require(block >= 0, "block_size is ", block, ", which is negative");
  if (infer.has_input(2) && !(may_be_single(scale) && may_be_single(infer.shape(2)))) {
    require_shape("the zero point", infer.shape(2), scale);
  }
  if (may_be_single(scale)) return;
  const int64_t axis = normalize_axis(infer.attr<int64_t>("axis"), std::ssize(x));
  Shape expected = block > 0 ? x : Shape{x[axis]};
  if (block > 0) expected[axis] = ceil_div(x[axis], block);
  require_shape("the scale", scale, expected);
}

/// A scale or zero point in `dtype`, spread so that it broadcasts with input 0.
Value spread(const Decomposition& d, int64_t input, DType dtype) {
  const Value x = d.input(0), values = cast(d.input(input), dtype);
  if (values.rank() == 0) return values;
  if (values.shape() == Shape{1}) return apply("Squeeze", {values});
  const int64_t axis = normalize_axis(d.attr<int64_t>("axis"), x.rank()), block = d.attr<int64_t>("block_size");
  if (block == 0) {
    Ints shape(x.rank() - axis, 1);
    shape[0] = -1;
    return apply("Reshape", {values, d.ints(shape)});
  }
  const Value size = apply("Gather", {apply("Shape", {x}), d.integer(axis)});
  const Value blocks = apply("Range", {d.integer(0), size, d.integer(1)}) / d.integer(block);
  return apply("Gather", {values, blocks}, {{"axis", axis}});
}

void infer_quantize(Infer& infer) {
  require_granularity(infer);
  const auto asked = infer.attr<DType>("output_dtype");
  const DType dtype = infer.has_input(2) ? infer.dtype(2) : asked != DType::unknown ? asked : DType::uint8;
  require(asked == DType::unknown || asked == dtype, "output_dtype is ", asked, ", but the zero point is ", dtype);
  require(kQuantized.contains(dtype), "cannot quantise to ", dtype);
  const auto precision = infer.attr<DType>("precision");
  require(precision == DType::unknown || kFloats.contains(precision), "cannot divide in ", precision);
  infer.set_type(0, {dtype, infer.shape()});
}

void infer_dequantize(Infer& infer) {
  require_granularity(infer);
  const auto asked = infer.attr<DType>("output_dtype");
  const DType dtype = asked != DType::unknown ? asked : infer.dtype(1);
  require(kReals.contains(dtype), "cannot dequantise to ", dtype, "; set output_dtype to a float type");
  infer.set_type(0, {dtype, infer.shape()});
}

DType division_dtype(Node node) {
  const auto asked = node.attr<DType>("precision");
  const DType scale = node.input(1).dtype();
  return asked != DType::unknown ? asked : kReals.contains(scale) ? scale : DType::float32;
}

Value decompose_quantize(Decomposition& d) {
  const DType precision = division_dtype(d.node());
  const DType dtype = d.input(2) ? d.input(2).dtype() : d.attr<DType>("output_dtype");
  const DType target = dtype != DType::unknown ? dtype : DType::uint8;
  const bool whole = !(kSignedFloat8 | DType::float4_e2m1fn).contains(target);
  Value y = cast(cast(d.input(), precision) / spread(d, 1, precision), DType::float32);
  if (whole) y = apply("Round", {y});
  if (d.input(2)) y = y + spread(d, 2, DType::float32);
  if (whole) {
    const double count = int64_t{1} << bits_of(target);
    const double low = (DType::int2 | DType::int4 | DType::int8 | DType::int16).contains(target) ? -count / 2 : 0;
    y = apply("Clip", {y, d.scalar(low, y), d.scalar(low + count - 1, y)});
  }
  return apply("Cast", {y}, {{"to", target}, {"saturate", d.attr("saturate")}});
}

Value decompose_dequantize(Decomposition& d) {
  const auto asked = d.attr<DType>("output_dtype");
  Value x = cast(d.input(), DType::float32);
  if (d.input(2)) x = x - spread(d, 2, DType::float32);
  return cast(x * spread(d, 1, DType::float32), asked != DType::unknown ? asked : d.input(1).dtype());
}

bool has_byte_kernel(Node node, Value real, Value bytes) {
  return real.dtype() == DType::float32 && kBytes.contains(bytes.dtype()) && node.input(1).dtype() == DType::float32 &&
         node.attr<int64_t>("block_size") == 0;
}

/// Runs `loop(from, to, count, scale, zero_point)` over each span that has one scale.
template <class From, class To, class Loop>
void prepare_spans(Prepare& prepare, kernels::ByteType type, Loop loop) {
  const Ints dims = prepare.dims();
  const int64_t size = product(dims), scales = prepare.size(1);
  const int64_t first = scales == 1 ? 0 : normalize_axis(prepare.attr<int64_t>("axis"), std::ssize(dims)) + 1;
  prepare.run([=, span = product(std::span(dims).subspan(first))](Call& call) {
    call.parallel_for(size, kSpanGrain, [&](int64_t begin, int64_t end) {
      for (int64_t index = begin / span; begin < end; ++index) {
        const int64_t count = std::min(end, (index + 1) * span) - begin, channel = index % scales;
        loop(call.in<From>().data() + begin, call.out<To>().data() + begin, count, call.in<float>(1)[channel],
             zero_point_at(call.input(2), type, channel));
        begin += count;
      }
    });
  });
}

bool has_quantize_kernel(Node node) {
  return has_byte_kernel(node, node.input(), node.output()) && division_dtype(node) == DType::float32;
}

bool has_dequantize_kernel(Node node) { return has_byte_kernel(node, node.output(), node.input()); }

/// With a single scale and zero point, quantising and dequantising are elementwise and can join a fused loop. The tile
/// receives those two broadcast, and reads only their first elements.
template <class From, class To, class Loop>
Tile per_tensor_tile(Node node, kernels::ByteType type, Loop loop) {
  const auto is_single = [&](Value value) {
    if (!value) return true;
    return value.type().ranked &&
           (value.rank() == 0 || (value.shape() == Shape{1} && node.input().type().shape.size() > 0));
  };
  if (!is_single(node.input(1)) || !is_single(node.input(2))) return {};
  return [=, has_zero_point = node.input(2) != Value()](const void* const* inputs, void* output, int64_t count) {
    if (count == 0) return;
    const uint8_t byte = has_zero_point ? *static_cast<const uint8_t*>(inputs[2]) : 0;
    loop(static_cast<const From*>(inputs[0]), static_cast<To*>(output), count, *static_cast<const float*>(inputs[1]),
         type == kernels::ByteType::kInt8 ? static_cast<int8_t>(byte) : byte);
  };
}

Tile quantize_tile(Node node) {
  const kernels::ByteType type = byte_type(node.output().dtype());
  return has_quantize_kernel(node) ? per_tensor_tile<float, uint8_t>(node, type, kernels::quantize_loops(type).quantize)
                                   : Tile();
}

Tile dequantize_tile(Node node) {
  const kernels::ByteType type = byte_type(node.input().dtype());
  return has_dequantize_kernel(node)
             ? per_tensor_tile<uint8_t, float>(node, type, kernels::quantize_loops(type).dequantize)
             : Tile();
}

auto prepare_dynamic(Prepare& prepare) {
  prepare.scratch<kernels::ValueRange>(prepare.threads());
  return [quantize = kernels::quantize_loops(kernels::ByteType::kUint8).quantize](Call& call) {
    const auto x = call.in<float>();
    // Unlike std::min and std::max, this keeps a NaN from either side.
    const auto widen = [](kernels::ValueRange& range, kernels::ValueRange more) {
      range = std::isnan(more.low)
                  ? more
                  : kernels::ValueRange{std::min(range.low, more.low), std::max(range.high, more.high)};
    };
    const std::span ranges(call.scratch<kernels::ValueRange>(), call.threads());
    std::ranges::fill(ranges, kernels::ValueRange());
    call.parallel_for(std::ssize(x), kSpanGrain, [&](int64_t begin, int64_t end, int32_t worker) {
      widen(ranges[worker], kernels::range_with_zero(x.data() + begin, end - begin));
    });
    kernels::ValueRange range;
    for (const kernels::ValueRange part : ranges) widen(range, part);

    const float scale = range.high == range.low ? 1 : (range.high - range.low) / 255, magnitude = -range.low;
    uint8_t zero_point = 0;
    quantize(&magnitude, &zero_point, 1, scale, 0);
    call.out<float>(1)[0] = scale;
    call.out<uint8_t>(2)[0] = zero_point;
    call.parallel_for(std::ssize(x), kSpanGrain, [&](int64_t begin, int64_t end) {
      quantize(x.data() + begin, call.out<uint8_t>().data() + begin, end - begin, scale, zero_point);
    });
  };
}

/// The inputs are the arrays, and then the least and greatest real value of each. There are no zero points: the greater
/// magnitude of the two stands for 127.5 or 255.5, as in MXNet.
Values decompose_concat(Decomposition& d) {
  const int64_t count = d.input_count() / 3;
  require(count * 3 == d.input_count(), d.input_count(), " inputs are not arrays followed by a min and a max for each");
  const auto step = [](Value low, Value high, DType dtype) {
    const Value range = apply("Max", {abs(low), abs(high)});
    // An all-zero range must not become a division of zero by zero.
    return apply("Max", {range / (dtype == DType::int8 ? 127.5 : 255.5), Editor(low).scalar(1e-37, low)});
  };
  Values lows{d.scalar(0, DType::float32)}, highs = lows, reals;
  DType dtype = DType::uint8;
  for (int64_t i = 0; i < count; ++i) {
    const Value x = d.input(i), low = d.input(count + 2 * i), high = d.input(count + 2 * i + 1);
    require(kBytes.contains(x.dtype()), "input ", i, " is ", x.dtype(), ", not int8 or uint8");
    for (const Value bound : {low, high}) {
      require(bound.dtype() == DType::float32 && may_be_single(bound.shape()), "the range of input ", i, " is ",
              bound.type(), ", not one float32");
    }
    if (x.dtype() == DType::int8) dtype = DType::int8;
    lows.push_back(low);
    highs.push_back(high);
    reals.push_back(apply("DequantizeLinear", {x, step(low, high, x.dtype())}));
  }
  const Value low = d.op("Min", lows), high = d.op("Max", highs);
  const Value joined = apply("Concat", reals, {{"axis", d.attr("dim")}});
  return {apply("QuantizeLinear", {joined, step(low, high, dtype)}, {{"output_dtype", dtype}}), low, high};
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  using S = Sample;
  const S scale = S::scalar(0.05), scales = S::random({3}, 0.02, 0.1), block_scales = S::random({2, 3}, 0.2, 0.5);

  plugin.op("QuantizeLinear")
      .doc("Divides by a scale, rounds, adds a zero point and saturates; per array, per slice or per block.")
      .input("x", kReals | DType::int32)
      .input("y_scale", kScales | DType::int32)
      .optional_input("y_zero_point", kQuantized)
      .output("y", kQuantized)
      .attr("axis", 1)
      .attr("block_size", 0)
      .attr("output_dtype", 0)
      .attr("precision", 0)
      .attr("saturate", 1)
      .pure()
      .infer(infer_quantize)
      .kernel(
          [](Prepare& prepare) {
            const kernels::ByteType type = byte_type(prepare.output_dtype());
            prepare_spans<float, uint8_t>(prepare, type, kernels::quantize_loops(type).quantize);
          },
          {.flags = FRL_KERNEL_IGNORES_SIZES, .accepts = has_quantize_kernel})
      .tile(quantize_tile)
      .decompose(decompose_quantize)
      .example({S::random({2, 5}), scale, S::scalar(128, DType::uint8)})
      .example({S::random({2, 3, 4}), scales, S::random({3}, DType::int8)})
      .example({S::random({2, 5}), block_scales}, {{"block_size", 2}, {"output_dtype", DType::int4}});

  plugin.op("DequantizeLinear")
      .doc("Subtracts a zero point and multiplies by a scale; per array, per slice or per block.")
      .input("x", same(kQuantized | DType::int32))
      .input("x_scale", kScales)
      .optional_input("x_zero_point", same(kQuantized | DType::int32))
      .output("y", kReals)
      .attr("axis", 1)
      .attr("block_size", 0)
      .attr("output_dtype", 0)
      .pure()
      .infer(infer_dequantize)
      .kernel(
          [](Prepare& prepare) {
            const kernels::ByteType type = byte_type(prepare.dtype());
            prepare_spans<uint8_t, float>(prepare, type, kernels::quantize_loops(type).dequantize);
          },
          {.flags = FRL_KERNEL_IGNORES_SIZES, .accepts = has_dequantize_kernel})
      .tile(dequantize_tile)
      .decompose(decompose_dequantize)
      .example({S::random({2, 5}, 0, 255, DType::uint8), scale, S::scalar(128, DType::uint8)})
      .example({S::random({2, 3, 4}, DType::int8), scales, S::random({3}, DType::int8)})
      .example({S::random({2, 5}, DType::int4), block_scales}, {{"block_size", 2}});

  plugin.op("DynamicQuantizeLinear")
      .doc("Quantises to uint8 with the scale and zero point that just cover the input's range and zero.")
      .input("x", DType::float32)
      .output("y", DType::uint8)
      .output("y_scale", DType::float32)
      .output("y_zero_point", DType::uint8)
      .pure()
      .infer([](Infer& infer) {
        infer.set_shape(0, infer.shape());
        for (const int64_t output : {1, 2}) infer.set_shape(output, {});
      })
      .kernel(prepare_dynamic)
      .example({S::random({3, 4})});

  plugin.op("ferrule", "QuantizedConcat")
      .doc(
          "Joins byte arrays, which are followed by the real min and max of each, rescaled to the union of the ranges.")
      .variadic_input("inputs", kBytes | DType::float32)
      .output("output", kBytes)
      .output("min_output", DType::float32)
      .output("max_output", DType::float32)
      .attr("dim", 1, "The axis to join along.")
      .pure()
      .decompose(decompose_concat)
      .example({S::random({2, 3}, 0, 255, DType::uint8), S::random({2, 2}, -127, 127, DType::int8), S::of({1}, {0.25}),
                S::of({1}, {3}), S::of({1}, {-2}), S::of({1}, {1})});
}

}  // namespace ferrule::ops
