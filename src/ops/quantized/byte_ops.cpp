// The internal ops on quantised bytes other than matrix products: lookup tables, elementwise arithmetic and pooling.
#include "conv/window.hpp"
#include "kernels/strided.hpp"
#include "quantized/bytes.hpp"
#include "quantized/integer_ops.hpp"
#include "support/planning.hpp"

namespace ferrule::ops {
namespace {

/// The fewest bytes that are worth another thread.
constexpr int64_t kByteGrain = 128 << 10;

kernels::ByteTable table_of(Node node) {
  kernels::ByteTable table;
  std::copy_n(node.attr<Array>("table").data<uint8_t>(), table.size(), table.begin());
  return table;
}

/// Returns a table of `dtype` that flips the top bit of each byte, which converts between int8 and uint8.
Array flipping_table(const Context& context, DType dtype) {
  Array table = Array::create(context, dtype, {256});
  for (int i = 0; i < 256; ++i) table.data<uint8_t>()[i] = i ^ 0x80;
  return table;
}

void infer_lookup(Infer& infer) {
  const auto table = infer.attr<Array>("table");
  require(kBytes.contains(table.dtype()) && table.size() == 256, "the table is ", table.type(), ", not 256 bytes");
  infer.set_type(0, {table.dtype(), infer.shape()});
}

auto prepare_lookup(Prepare& prepare) {
  return [table = table_of(prepare.node())](Call& call) {
    call.parallel_for(call.output().size(), kByteGrain, [&](int64_t begin, int64_t end) {
      kernels::look_up(table, call.in<uint8_t>().data() + begin, call.out<uint8_t>().data() + begin, end - begin);
    });
  };
}

Tile lookup_tile(Node node) {
  return [table = table_of(node)](const void* const* inputs, void* output, int64_t count) {
    kernels::look_up(table, static_cast<const uint8_t*>(inputs[0]), static_cast<uint8_t*>(output), count);
  };
}

kernels::QuantizedBinary binary_of(Node node) {
  return {node.attr<bool>("multiplies"), quantization_attr(node, "a"), quantization_attr(node, "b"),
          quantization_attr(node, "y")};
}

void prepare_binary(Prepare& prepare) {
  const Ints dims = prepare.output_dims();
  kernels::QuantizedBinary op = binary_of(prepare.node());
  // Both ops are commutative, so the operand that matches more of the output's trailing axes is put first.
  std::array<Ints, 2> operands{prepare.dims(0), prepare.dims(1)};
  const auto matching_axes = [&](const Ints& own) {
    return std::mismatch(own.rbegin(), own.rend(), dims.rbegin()).first - own.rbegin();
  };
  for (Ints& own : operands) own.insert(own.begin(), dims.size() - own.size(), 1);
  const int64_t first = matching_axes(operands[1]) > matching_axes(operands[0]) ? 1 : 0;
  if (first == 1) std::swap(op.left, op.right), std::swap(operands[0], operands[1]);

  // A row covers the trailing axes along which the first operand is contiguous and the second repeats every `period`.
  size_t outer = dims.size() - matching_axes(operands[1]);
  const int64_t period = product(std::span(dims).subspan(outer));
  // Where the second has size 1, the first spans the whole axis.
  while (outer > 0 && operands[1][outer - 1] == 1) --outer;
  const int64_t row_size = product(std::span(dims).subspan(outer));
  for (Ints& own : operands) own.resize(outer);
  const kernels::Broadcast rows{std::span(dims).first(outer), {operands[0], operands[1]}};

  prepare.run([=](Call& call) {
    const uint8_t *x = call.in<uint8_t>(first).data(), *y = call.in<uint8_t>(1 - first).data();
    uint8_t* out = call.out<uint8_t>().data();
    // Threads may split a row: at multiples of the period, or anywhere if the second operand does not repeat.
    const int64_t unit = period == row_size ? 1 : period, row_units = row_size / unit;
    call.parallel_for(rows.size() * row_units, 1 + kByteGrain / 4 / unit, [&](int64_t begin, int64_t end) {
      rows.for_each_run(begin / row_units, (end - 1) / row_units + 1, [&](const kernels::LoopNest::Run& run) {
        for (int64_t i = 0; i < run.count; ++i) {
          const int64_t start = (run.start + i) * row_size, skipped = std::max<int64_t>(begin * unit - start, 0);
          const int64_t count = std::min(row_size, end * unit - start) - skipped;
          op.run(x + (run.offsets[0] + i * rows.inner_stride(0)) * row_size + skipped,
                 y + (run.offsets[1] + i * rows.inner_stride(1)) * period + skipped % period, std::min(period, count),
                 out + start + skipped, count);
        }
      });
    });
  });
}

Tile binary_tile(Node node) {
  return [op = binary_of(node)](const void* const* inputs, void* output, int64_t count) {
    op.run(static_cast<const uint8_t*>(inputs[0]), static_cast<const uint8_t*>(inputs[1]), count,
           static_cast<uint8_t*>(output), count);
  };
}

bool is_global(Node pool) { return !pool.has_attr("kernel_shape"); }

void infer_byte_pool(Infer& infer) {
  require(infer.rank() == 4, "the input ", infer.shape(), " is not [batch,height,width,channels]");
  const Shape x = channels_first(infer.shape());
  infer.set_shape(
      0, is_global(infer.node()) ? Shape{x[0], 1, 1, x[1]} : channels_last(pool_output_shape(infer.node(), x)));
}

auto prepare_byte_pool(Prepare& prepare) {
  const Node node = prepare.node();
  const Ints x = channels_first(prepare.dims());
  const kernels::Window whole{{.input = x[2], .kernel = x[2]}, {.input = x[3], .kernel = x[3]}};
  const kernels::PoolKind kind = !node.attr<bool>("average")            ? kernels::PoolKind::kMax
                                 : node.attr<bool>("count_include_pad") ? kernels::PoolKind::kAverageWithPadding
                                                                        : kernels::PoolKind::kAverage;
  const kernels::QuantizedPool pool{.kind = kind,
                                    .window = is_global(node) ? whole : pool_window(node, x),
                                    .batch = x[0],
                                    .channels = x[1],
                                    .input = quantization_attr(node, "x"),
                                    .result = quantization_attr(node, "y")};
  return [pool](Call& call) { pool.run(call.in<uint8_t>().data(), call.out<uint8_t>().data(), parallel(call)); };
}

/// Whether the integer kernel can run this pool. It sums in 32 bits, which limits the window's size, and cannot give
/// NaN for an empty window. The answer is true while the sizes are unknown.
bool may_sum_in_integers(Node pool) {
  const Shape x = pool.input().shape();
  const Shape window = is_global(pool) ? Shape{x[1], x[2]} : to_shape(pool.attr<Ints>("kernel_shape"));
  if (!pool.attr<bool>("average") || !known(window)) return true;
  const int64_t taps = product(window).value();
  return taps > 0 && taps <= kernels::QuantizedPool::kMaxTaps;
}

Value average_in_floats(Decomposition& d) {
  if (!d.attr<bool>("average")) return {};
  const auto operands = [&](Value x, const char* name) {
    const auto [scale, zero_point] = quantization_attr(d.node(), name);
    return Values{x, d.scalar(scale, DType::float32), d.scalar(zero_point, DType::uint8)};
  };
  const Value mean = with_channels_first(d.op("DequantizeLinear", operands(d.input(), "x")), [&](Value x) {
    if (is_global(d.node())) return apply("GlobalAveragePool", {x});
    return apply("AveragePool", {x},
                 attrs_without(d.node(), {"average", "x_scale", "x_zero_point", "y_scale", "y_zero_point"}));
  });
  return d.op("QuantizeLinear", operands(mean, "y"));
}

}  // namespace

Value as_bytes_of(DType dtype, Value bytes) {
  if (bytes.dtype() == dtype) return bytes;
  return apply("ferrule.internal::Lookup", {bytes}, {{"table", flipping_table(Editor(bytes).context(), dtype)}});
}

Value unsigned_zero_point(const Editor& editor, Value zero_point, DType dtype) {
  if (zero_point) return as_bytes_of(DType::uint8, zero_point);
  return dtype == DType::int8 ? editor.scalar(128, DType::uint8) : Value();
}

FERRULE_PLUGIN_PART(plugin) {
  const auto uint8s = [](Ints dims) { return Sample::random(std::move(dims), 0, 255, DType::uint8); };

  plugin.op("ferrule.internal", "Lookup")
      .doc("Replaces each byte by the entry of a table that its bits number.")
      .input("x", kBytes)
      .output("y", kBytes)
      .required_attr<Array>("table")
      .pure()
      .infer(infer_lookup)
      .kernel(prepare_lookup, {.in_place = 1})
      .tile(lookup_tile)
      .example([=](Editor& graph, uint64_t seed) { as_bytes_of(DType::int8, uint8s({3, 50}).add_to(graph, seed)); });

  with_quantization_attrs(plugin.op("ferrule.internal", "QuantizedBinary"), {"a", "b", "y"})
      .doc("The sum or the product of two quantised arrays, with broadcasting, quantised again.")
      .input("a", DType::uint8)
      .input("b", DType::uint8)
      .output("y", DType::uint8)
      .attr("multiplies", 0)
      .pure()
      .infer([](Infer& infer) { infer.set_shape(0, broadcast(infer.shape(0), infer.shape(1))); })
      .kernel(prepare_binary, {.in_place = 0b11})
      .tile(binary_tile)
      .example({uint8s({2, 70}), uint8s({70})}, {{"y_scale", 2.0}})
      .example({uint8s({3, 1}), uint8s({3, 9})}, {{"multiplies", 1}, {"y_scale", 200.0}});

  with_quantization_attrs(with_window_attrs(plugin.op("ferrule.internal", "QuantizedPool")), {"x", "y"})
      .doc("A MaxPool or an AveragePool of bytes [batch,height,width,channels].")
      .input("x", DType::uint8)
      .output("y", DType::uint8)
      .optional_attr<Ints>("kernel_shape", "Without it, the window is the whole image.")
      .attr("ceil_mode", 0)
      .attr("average", 0)
      .attr("count_include_pad", 0)
      .pure()
      .infer(infer_byte_pool)
      .kernel(prepare_byte_pool, {.accepts = may_sum_in_integers})
      .decompose(average_in_floats)
      .example({uint8s({2, 5, 4, 3})}, {{"kernel_shape", {3, 2}}, {"pads", {1, 0, 1, 1}}})
      .example({uint8s({2, 3, 3, 5})}, {{"average", 1}, {"x_zero_point", 7}});
}

}  // namespace ferrule::ops
