// This pass runs during clean-up, just before constant folding, which would otherwise expand the quantised weights.
#include <bit>
#include <ferrule/cpp/cached_op.hpp>

#include "lowering/replacing.hpp"

namespace ferrule::passes {
namespace {

/// Transposes a `[rows, columns]` matrix of codes and makes them unsigned. Each column becomes a row of `length` codes,
/// with `per_byte` of them in each byte.
Value codes_by_column(const Editor& graph, const Array& codes, int64_t length, int64_t per_byte) {
  // The transpose works on bands of rows, so that their cache lines are reused for many columns.
  constexpr int64_t kRowsAtOnce = 128;
  const int64_t rows = codes.dim(0), columns = codes.dim(1), pitch = length / per_byte, bits = bits_of(codes.dtype());
  const int flip = codes.dtype() == DType::int4 ? 8 : codes.dtype() == DType::int8 ? 128 : 0;
  const Array result = Array::create(graph.context(), DType::uint8, {columns, pitch});
  const auto* from = codes.data<const uint8_t>();
  const std::span to = result.span<uint8_t>();
  std::ranges::fill(to, 0);
  for (int64_t first = 0; first < rows; first += kRowsAtOnce) {
    for (int64_t j = 0; j < columns; ++j) {
      for (int64_t i = first; i < std::min(first + kRowsAtOnce, rows); ++i) {
        const int64_t at = i * columns + j;
        const int stored = bits == 8 ? from[at] : (from[at / 2] >> (at % 2 * 4)) & 15;
        const int code = stored ^ flip;  // Flipping the sign bit offsets a signed code into the unsigned range.
        to[j * pitch + (per_byte == 2 ? i / 2 : i)] |= code << (per_byte == 2 ? i % 2 * 4 : 0);
      }
    }
  }
  return graph.constant(result);
}

/// How a DequantizeLinear's scales and zero points cover its matrix, as `[blocks, columns]` of each.
struct Blocks {
  /// Returns nothing if the kernel does not support the node's kind of blocks.
  static std::optional<Blocks> of(Node dequantize) {
    const Array codes = dequantize.input().constant(), scales = dequantize.input(1).constant();
    const Array zero_points = dequantize.input(2) ? dequantize.input(2).constant() : Array();
    const auto size = dequantize.attr<int64_t>("block_size");
    if (!scales || (dequantize.input(2) && !zero_points)) return std::nullopt;
    const int64_t axis = size == 0 && scales.size() == 1 ? 1 : normalize_axis(dequantize.attr<int64_t>("axis"), 2);
    if (size != 0) {
      const bool fits = size >= 16 && size <= 1 << 12 && std::has_single_bit<uint64_t>(size) && axis == 0;
      return fits && scales.rank() == 2 ? std::optional(Blocks{size, scales, zero_points}) : std::nullopt;
    }
    if (axis != 1 || bits_of(codes.dtype()) != 8) return std::nullopt;
    constexpr int64_t kSize = 256;
    const Context context = dequantize.input().context();
    const Array shape = Array::from(context, {2}, Ints{(codes.dim(0) + kSize - 1) / kSize, codes.dim(1)});
    const auto spread = [&](const Array& array) {
      return array ? run_op(context, {"Expand"}, {array, shape})[0] : array;
    };
    return Blocks{kSize, spread(scales), spread(zero_points)};
  }

  int64_t size;
  Array scales, zero_points;
};

/// Whether BlockMatMul should take these weights. 4-bit ones always qualify. 8-bit ones are left to the integer kernels
/// if `a` is quantised too, and to constant folding if they are small enough to expand cheaply.
bool gains_by_blocks(Value a, const Array& codes) {
  constexpr int64_t kLeastBytes = 1 << 18;
  if (!codes || codes.rank() != 2 || codes.size() == 0) return false;
  if ((DType::int4 | DType::uint4).contains(codes.dtype())) return true;
  return (DType::int8 | DType::uint8).contains(codes.dtype()) && codes.size() >= kLeastBytes &&
         !(a.producer() && a.producer().op().ends_with("DequantizeLinear"));
}

Value block_matmul(Match& m) {
  const Node dequantize = m["weights"].producer();
  const Value a = m["a"];
  const Array codes = dequantize.input().constant();
  if (m.device() != "cpu" || !is_replaceable(dequantize) || !is_replaceable(m.root().producer()))
    return m.decline("only the CPU has the kernel");
  if (!gains_by_blocks(a, codes)) return m.decline("the weights are no constant matrix that gains by it");
  const std::optional<Blocks> blocks = Blocks::of(dequantize);
  if (!blocks || a.type().kind != Kind::dense || blocks->scales.dtype() != a.dtype() ||
      !(DType::float32 | DType::float16).contains(a.dtype())) {
    return m.decline("the kernel has no such blocks");
  }
  const int64_t k = codes.dim(0), n = codes.dim(1), count = blocks->scales.dim(0), bits = bits_of(codes.dtype());
  Value zeros = blocks->zero_points ? codes_by_column(m, blocks->zero_points, count, 1) : Value();
  if (!zeros && (DType::uint4 | DType::uint8).contains(codes.dtype()))
    zeros = m.constant(Array::from(m.context(), {n, count}, std::vector<uint8_t>(n * count)));
  const Values inputs{cast(a, DType::float32), codes_by_column(m, codes, count * blocks->size, 8 / bits),
                      cast(axes::transposed(m.constant(blocks->scales), {1, 0}), DType::float32), zeros};
  const Attrs attrs{{"K", k},
                    {"bits", bits},
                    {"block_size", blocks->size},
                    {"round_activations", m.option<bool>("round_activations")}};
  return cast(m.op("ferrule.internal::BlockMatMul", inputs, attrs), a.dtype());
}

void fuse_4_bit_matmul(Pass& pass) {
  pass.rewrite("MatMul(a, weights=DequantizeLinear(codes, scales, zero_points?))", block_matmul);
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.pass("fuse_4_bit_matmul")
      .doc("Lets a MatMul read the 4-bit weights, or large 8-bit ones, that a DequantizeLinear would expand for it.")
      .option("round_activations", 0, "Rounds each block of the other operand to 8 bits, which is faster.")
      .stage(FRL_STAGE_CLEAN_UP, FRL_ORDER_FOLD_CONSTANTS - 5)
      .run(fuse_4_bit_matmul)
      .example([](Editor& graph, uint64_t seed) {
        const Values quantized{Sample::random({32, 3}, DType::int4).add_to(graph, seed),
                               Sample::random({2, 3}).add_to(graph, seed)};
        const Value weights = graph.op("DequantizeLinear", quantized, {{"axis", 0}, {"block_size", 16}});
        graph.add_output(graph.op("MatMul", {graph.add_input("x", {DType::float32, {2, 32}}), weights}), "y");
      });
}

}  // namespace ferrule::passes
