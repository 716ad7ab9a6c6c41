// DequantizePacked, which decodes the block formats of GGUF files.
#include <cmath>
#include <cstring>

#include "support/op.hpp"

namespace ferrule::ops::gguf {
namespace {

/// The bytes of one block. Offsets count from its start.
struct Block {
  template <class T>
  T read(int offset) const {
    T value;
    std::memcpy(&value, bytes + offset, sizeof value);
    return value;
  }
  float half(int offset) const { return read<kernels::Float16>(offset); }
  float signed_byte(int offset) const { return read<int8_t>(offset); }

  /// Returns code `i`, which has `bits` bits. Codes are packed in groups of `run` bytes: the lowest bits of those bytes
  /// hold the first `run` codes, the next bits hold the next `run`, and so on until the bytes are full.
  int code(int offset, int bits, int run, int i) const {
    const int per_byte = 8 / bits;
    return bytes[offset + i / (run * per_byte) * run + i % run] >> (i / run % per_byte * bits) & ((1 << bits) - 1);
  }

  const uint8_t* bytes;
};

/// The levels of the formats iq4_nl and iq4_xs.
constexpr float kNonlinearLevels[] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};

/// Returns twice the 4-bit float that `code` encodes. The formats that use it halve their scales, and have no -0.
float doubled_float4(int code) {
  const int exponent = code >> 1 & 3, magnitude = exponent == 0 ? code & 1 : (2 + (code & 1)) << (exponent - 1);
  return static_cast<float>((code & 8) != 0 ? -magnitude : magnitude);
}

float nvfp4(Block b, int i) {
  const int scale = b.bytes[i / 16], exponent = scale >> 3 & 15;
  const auto mantissa = static_cast<float>((scale & 7) + (exponent != 0 ? 8 : 0));
  const float half_scale = scale == 127 ? 0 : std::ldexp(mantissa, std::max(exponent, 1) - 11);
  return half_scale * doubled_float4(b.code(4, 4, 8, i));
}

/// In q4_k and q5_k, each run of 32 codes has a scale and an offset of 6 bits. Those of the last four runs keep their
/// top bits in the bytes of the first four.
float with_six_bit_scales(Block b, int i, int code) {
  const int run = i / 32;
  const auto six_bits = [&](int first_byte, int nibble) {
    if (run < 4) return b.bytes[first_byte + run] & 63;
    return (b.bytes[8 + run] >> (4 * nibble) & 15) | (b.bytes[first_byte + run - 4] >> 6) << 4;
  };
  return b.half(0) * six_bits(4, 0) * code - b.half(2) * six_bits(8, 1);
}

/// A byte is a fraction whose first five digits in base 3 are codes. The block has runs of 32, 16 and 4 such bytes.
float tq1_0(Block b, int i) {
  const int first_byte = i < 160 ? 0 : i < 240 ? 32 : 48, run = i < 160 ? 32 : i < 240 ? 16 : 4;
  const int place = i - 5 * first_byte;
  uint8_t fraction = b.bytes[first_byte + place % run];
  for (int digit = 0; digit < place / run; ++digit) fraction *= 3;
  return b.half(52) * ((fraction * 3 >> 8) - 1);
}

float q2_k(Block b, int i) {
  const int scales = b.bytes[i / 16];
  return b.half(80) * (scales & 15) * b.code(16, 2, 32, i) - b.half(82) * (scales >> 4);
}

float q3_k(Block b, int i) {
  const int scale = (b.code(96, 4, 8, i / 16) | b.code(104, 2, 4, i / 16) << 4) - 32;
  return b.half(108) * scale * ((b.code(32, 2, 32, i) | b.code(0, 1, 32, i) << 2) - 4);
}

float q6_k(Block b, int i) {
  return b.half(208) * b.signed_byte(192 + i / 16) * ((b.code(0, 4, 64, i) | b.code(128, 2, 32, i) << 4) - 32);
}

float iq4_xs(Block b, int i) {
  const int scale = (b.code(4, 4, 1, i / 32) | b.code(2, 2, 1, i / 32) << 4) - 32;
  return b.half(0) * scale * kNonlinearLevels[b.code(8, 4, 16, i)];
}

struct Format {
  std::string_view name;
  int elements, bytes;
  /// The element `i` of a block.
  float (*decode)(Block b, int i);
};

constexpr Format kFormats[] = {
    {"gguf:q1_0", 128, 18, [](Block b, int i) { return b.code(2, 1, 1, i) != 0 ? b.half(0) : -b.half(0); }},
    {"gguf:q2_0", 64, 18, [](Block b, int i) { return b.half(0) * (b.code(2, 2, 1, i) - 1); }},
    {"gguf:q4_0", 32, 18, [](Block b, int i) { return b.half(0) * (b.code(2, 4, 16, i) - 8); }},
    {"gguf:q4_1", 32, 20, [](Block b, int i) { return b.half(0) * b.code(4, 4, 16, i) + b.half(2); }},
    {"gguf:q5_0", 32, 22,
     [](Block b, int i) { return b.half(0) * ((b.code(6, 4, 16, i) | b.code(2, 1, 1, i) << 4) - 16); }},
    {"gguf:q5_1", 32, 24,
     [](Block b, int i) { return b.half(0) * (b.code(8, 4, 16, i) | b.code(4, 1, 1, i) << 4) + b.half(2); }},
    {"gguf:q8_0", 32, 34, [](Block b, int i) { return b.half(0) * b.signed_byte(2 + i); }},
    {"gguf:q8_1", 32, 36, [](Block b, int i) { return b.half(0) * b.signed_byte(4 + i); }},
    {"gguf:q2_k", 256, 84, q2_k},
    {"gguf:q3_k", 256, 110, q3_k},
    {"gguf:q4_k", 256, 144, [](Block b, int i) { return with_six_bit_scales(b, i, b.code(16, 4, 32, i)); }},
    {"gguf:q5_k", 256, 176,
     [](Block b, int i) { return with_six_bit_scales(b, i, b.code(48, 4, 32, i) | b.code(16, 1, 32, i) << 4); }},
    {"gguf:q6_k", 256, 210, q6_k},
    {"gguf:q8_k", 256, 292, [](Block b, int i) { return b.read<float>(0) * b.signed_byte(4 + i); }},
    {"gguf:iq4_nl", 32, 18, [](Block b, int i) { return b.half(0) * kNonlinearLevels[b.code(2, 4, 16, i)]; }},
    {"gguf:iq4_xs", 256, 136, iq4_xs},
    {"gguf:tq1_0", 256, 54, tq1_0},
    {"gguf:tq2_0", 256, 66, [](Block b, int i) { return b.half(64) * (b.code(0, 2, 32, i) - 1); }},
    {"gguf:mxfp4", 32, 17,
     [](Block b, int i) { return std::ldexp(1.0F, b.bytes[0] - 128) * doubled_float4(b.code(1, 4, 16, i)); }},
    {"gguf:nvfp4", 64, 36, nvfp4},
};

const Format& format_of(Node node) {
  const auto name = node.attr<std::string>("format");
  const auto* found = std::ranges::find(kFormats, name, &Format::name);
  if (found != std::end(kFormats)) return *found;
  const bool has_codebook = name.starts_with("gguf:iq");
  throw Error(FRL_ERROR_UNSUPPORTED, concat("the format \"", name, "\" is not supported",
                                            has_codebook ? ": it needs one of GGML's codebooks" : ""));
}

void infer_dequantize(Infer& infer) {
  const Format& format = format_of(infer.node());
  const auto dims = infer.attr<Ints>("shape");
  const auto dtype = infer.attr<DType>("output_dtype");
  require(kFloats.contains(dtype), "output_dtype must be a float, not ", dtype);
  require(!dims.empty() && std::ranges::min(dims) >= 0 && dims.back() % format.elements == 0, "the shape ", dims,
          " must end in a multiple of ", format.elements, ", and have no negative size");
  const Dim bytes = Dim(product(dims) / format.elements) * format.bytes;
  require(infer.rank() == 1 && !conflict(infer.shape()[0], bytes), "the shape ", dims, " takes ", bytes,
          " bytes, but x is ", infer.shape());
  infer.set_type(0, {dtype, to_shape(dims)});
}

auto prepare_dequantize(Prepare& prepare) {
  return [&format = format_of(prepare.node())](Call& call) {
    constexpr int64_t kElementsPerTask = 1 << 13;
    const auto decode = [&]<class T> {
      call.parallel_for(call.input().size() / format.bytes, kElementsPerTask / format.elements,
                        [&](int64_t begin, int64_t end) {
                          for (int64_t index = begin; index < end; ++index) {
                            const Block block{&call.in<uint8_t>()[index * format.bytes]};
                            T* const out = call.output().data<T>() + index * format.elements;
                            for (int i = 0; i < format.elements; ++i) out[i] = T(format.decode(block, i));
                          }
                        });
    };
    dispatch<float, double, kernels::Float16, kernels::BFloat16>(call.output().dtype(), decode);
  };
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  added_in(29, plugin.op("DequantizePacked"))
      .doc("Decodes the bytes of a tensor in one of GGUF's block formats.")
      .pure()
      .input("x", DType::uint8)
      .output("y", kFloats)
      .required_attr<std::string>("format", "Such as gguf:q4_0.")
      .attr("output_dtype", DType::float32)
      .required_attr<Ints>("shape")
      .infer(infer_dequantize)
      .kernel(prepare_dequantize)
      .example({Sample::random({36}, 0, 63, DType::uint8)}, {{"format", "gguf:q4_0"}, {"shape", {2, 32}}});
}

}  // namespace ferrule::ops::gguf
