// Ops that change the dtype of an array.
#include <charconv>
#include <cstring>

#include "math/convert.hpp"
#include "math/elementwise.hpp"

namespace ferrule::ops::math {
namespace {

constexpr DTypes kMixedPrecision = kHalves | DType::float32;

DType target_of(Node node) {
  const auto to = node.attr<DType>("to");
  require(to != DType::unknown, "attribute to is 0, which is no dtype");
  return to;
}

Narrowing narrowing_of(Node node) {
  using enum kernels::RoundMode;
  const auto mode = node.attr<std::string>("round_mode");
  require(mode == "up" || mode == "down" || mode == "nearest", R"(round_mode must be "up", "down" or "nearest", not ")",
          mode, "\"");
  return {node.attr<bool>("saturate"), mode == "up" ? kUp : mode == "down" ? kDown : kNearest};
}

void infer_cast(const Infer& infer, DType to) {
  infer.set_type(0, infer.type().ranked ? Type(to, infer.shape()) : Type(to));
  std::optional<Shape> elements = infer.elements(0);
  if (!elements) return;
  if (to == DType::boolean) {
    for (Dim& dim : *elements) dim = dim.known() ? Dim(dim != 0) : Dim();
  }
  pass_elements(infer, to, [&] { return *elements; });
}

/// Returns the wide dtype through which numbers of `dtype` are converted to or from text.
DType text_dtype(DType dtype) {
  if (dtype == DType::uint64 || dtype == DType::float64) return dtype;
  return (kFloats | kFloat8 | DType::float4_e2m1fn).contains(dtype) ? DType::float32 : DType::int64;
}

/// The shortest text that reads back as `number`.
template <class T>
std::string format(T number) {
  if constexpr (std::floating_point<T>) {
    if (!std::isfinite(number)) return is_nan(number) ? "NaN" : number > 0 ? "INF" : "-INF";
  }
  char text[32];
  return {text, std::to_chars(text, std::end(text), number).ptr};
}

void cast_to_strings(const Call& call) {
  const View x = call.input();
  Strings texts(x.size());
  dispatch<float, double, int64_t, uint64_t>(text_dtype(x.dtype()), [&]<class T>() {
    std::vector<T> numbers(x.size());
    Converter(x.dtype(), dtype_of<T>)(x.data(), numbers.data(), x.size());
    std::ranges::transform(numbers, texts.begin(), format<T>);
  });
  call.set_output(0, Array::from_strings(call.context(), Ints(x.dims().begin(), x.dims().end()), texts));
}

template <class T>
bool parse(std::string_view text, T& number) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size();
}

/// Integers are parsed as integers where possible, because a double would lose the low digits of large ones.
void cast_from_strings(const Call& call, Narrowing narrowing) {
  const View y = call.output();
  const std::vector<std::string_view> texts = call.input().strings();
  const DType through = kIntegers.contains(y.dtype()) ? text_dtype(y.dtype()) : DType::float64;
  dispatch<double, int64_t, uint64_t>(through, [&]<class T>() {
    std::vector<T> numbers(texts.size());
    for (size_t i = 0; i < texts.size(); ++i) {
      if (parse(texts[i], numbers[i])) continue;
      double real = 0;
      require(parse(texts[i], real), "\"", texts[i], "\" is not a number that can be cast to ", y.dtype());
      Converter(DType::float64, through)(&real, &numbers[i], 1);
    }
    Converter(through, y.dtype(), narrowing)(numbers.data(), y.data(), y.size());
  });
}

void prepare_cast(Prepare& prepare) {
  const DType from = prepare.dtype(), to = prepare.output_dtype();
  const Narrowing narrowing = narrowing_of(prepare.node());
  if (from == DType::string && to == DType::string) {
    return prepare.run([](Call& call) { call.set_output(0, Array::from_view(call.context(), call.input())); });
  }
  if (to == DType::string) return prepare.run([](Call& call) { cast_to_strings(call); });
  if (from == DType::string) return prepare.run([narrowing](Call& call) { cast_from_strings(call, narrowing); });

  prepare.run([convert = Converter(from, to, narrowing), from_bits = bits_of(from), to_bits = bits_of(to)](Call& call) {
    // Threads take groups of eight elements, which never share a byte.
    const int64_t count = call.input().size();
    call.parallel_for((count + 7) / 8, 1 << 12, [&](int64_t begin, int64_t end) {
      convert(call.input().data<std::byte>() + begin * from_bits, call.output().data<std::byte>() + begin * to_bits,
              std::min(8 * end, count) - 8 * begin);
    });
  });
}

Value cast_gradient(Gradient& g) { return cast_like(g.output_grad(), g.input()); }

OpBuilder& cast_op(Plugin& plugin, const char* name) {
  return plugin.op(name)
      .pure()
      .input("input", kAnyDType)
      .output("output", kAnyDType)
      .attr("round_mode", "up", R"(How float8_e8m0fnu is rounded: "up", "down" or "nearest".)")
      .attr("saturate", 1, "Whether a number too large for an 8-bit float becomes the largest one that it has.")
      .gradient(cast_gradient);
}

void infer_bit_cast(Infer& infer) {
  const DType to = target_of(infer.node());
  require(bits_of(to) == bits_of(infer.dtype()), infer.dtype(), " and ", to, " differ in width");
  infer.set_type(0, {to, infer.shape()});
}

Tile cast_tile(Node node) {
  const DType from = node.input().dtype(), to = node.output().dtype();
  if (from == to || !kWholeBytes.contains(from) || !kWholeBytes.contains(to)) return {};
  return [convert = Converter(from, to, narrowing_of(node))](const void* const* x, void* out, int64_t count) {
    convert(x[0], out, count);
  };
}

void bit_cast(Call& call) {
  const View x = call.input(), y = call.output();
  // A bool may hold nothing but 0 and 1.
  if (y.dtype() == DType::boolean) return Converter(DType::uint8, DType::boolean)(x.data(), y.data(), y.size());
  std::memcpy(y.data(), x.data(), y.byte_size());
}

Value amp_cast(Value x, DType to) {
  return kMixedPrecision.contains(x.dtype()) && x.dtype() != to ? cast(x, to) : apply("Identity", {x});
}

Values decompose_amp_multi_cast(Decomposition& d) {
  require(d.input_count() == d.output_count(), "expected one output for each of the ", d.input_count(), " inputs, not ",
          d.output_count());
  Values values = d.inputs();
  const bool widen = std::ranges::any_of(values, [](Value x) { return x.dtype() == DType::float32; });
  for (Value& x : values) x = amp_cast(x, widen ? DType::float32 : x.dtype());
  return values;
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  cast_op(plugin, "Cast")
      .doc("Converts each element to another dtype.")
      .required_attr<int64_t>("to", "The dtype of the output.")
      .partial_types()
      .infer([](Infer& infer) { infer_cast(infer, target_of(infer.node())); })
      .kernel(prepare_cast)
      .tile(cast_tile)
      .example({Sample::random({2, 3})}, {{"to", DType::float64}})
      .example({Sample::random({5}, DType::int64)}, {{"to", DType::int4}})
      .example({Sample::random({5}, DType::int32)}, {{"to", DType::string}});

  cast_op(plugin, "CastLike")
      .doc("Converts each element to the dtype of another array.")
      .input("target_type", kAnyDType)
      .infer([](Infer& infer) { infer_cast(infer, infer.dtype(1)); })
      .decompose([](Decomposition& d) {
        return d.op("Cast", {d.input()}, {{"to", d.input(1).dtype()}, d.attr("round_mode"), d.attr("saturate")});
      })
      .example({Sample::random({2, 3}), Sample::scalar(0, DType::float64)});

  plugin.op("BitCast")
      .doc("Reads the bits of each element as another dtype of the same width.")
      .pure()
      .input("input", kAnyDType - DType::string)
      .output("output", kAnyDType - DType::string)
      .required_attr<int64_t>("to", "The dtype of the output.")
      .infer(infer_bit_cast)
      .kernel([](Call& call) { bit_cast(call); })
      .gradient(zero_gradient)
      .example({Sample::random({2, 3})}, {{"to", DType::int32}});

  plugin.op("ferrule", "AmpCast")
      .doc("Converts float16, bfloat16 and float32 arrays to another dtype, and passes any other through.")
      .pure()
      .input("input")
      .output("output")
      .required_attr<int64_t>("to", "The dtype of the output.")
      .decompose([](Decomposition& d) { return amp_cast(d.input(), target_of(d.node())); })
      .example({Sample::random({2, 3}, DType::float16)}, {{"to", DType::float32}})
      .example({Sample::random({4}, DType::int32)}, {{"to", DType::float16}});

  plugin.op("ferrule", "AmpMultiCast")
      .doc("Widens the float16 and bfloat16 inputs to float32 if any input is float32, and passes the rest through.")
      .pure()
      .variadic_input("inputs")
      .variadic_output("outputs")
      .decompose(decompose_amp_multi_cast)
      .example({Sample::random({3}, DType::float16), Sample::random({2}), Sample::random({2}, DType::int64)}, {}, 3);
}

}  // namespace ferrule::ops::math
