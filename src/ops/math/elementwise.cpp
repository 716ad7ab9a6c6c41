#include "math/elementwise.hpp"

namespace ferrule::ops::math {
namespace {

/// Symbolic sizes are assumed to fit in an int32. Each plan repeats inference with actual sizes, which checks that.
bool fits(Dim dim, DType dtype) {
  if (!dim.known()) return dim.get() != FRL_DIM_UNKNOWN && dtype != DType::boolean;
  return dtype != DType::int32 || std::in_range<int32_t>(dim.value());
}

void fold_elements(const Infer& infer, int64_t count, Fold fold) {
  std::vector<Shape> inputs;
  for (int64_t i = 0; i < infer.input_count(); ++i) {
    std::optional<Shape> elements = infer.elements(i);
    if (!elements || (elements->size() != count && elements->size() != 1)) return;
    inputs.push_back(std::move(*elements));
  }
  pass_elements(infer, DType{infer.get()->outputs[0]->dtype}, [&] {
    Shape results(count), operands(inputs.size());
    for (int64_t i = 0; i < count; ++i) {
      std::ranges::transform(inputs, operands.begin(), [i](const Shape& input) { return input[i % input.size()]; });
      results[i] = fold(operands);
    }
    return results;
  });
}

}  // namespace

OpBuilder& elementwise(Plugin& plugin, const char* name, const Ports& ports, DTypes dtypes,
                       std::function<void(Prepare&)> kernel, Range range) {
  const bool floating = dtypes.contains(DType::float32);
  const Accepts accepts = same(floating ? dtypes | kHalves : dtypes);
  OpBuilder& op = plugin.op(name).pure().input(ports.first, accepts);
  if (ports.second != nullptr) op.input(ports.second, accepts);
  op.output(ports.output, ports.predicate ? DType::boolean : accepts).infer(infer_broadcast());
  op.kernel(std::move(kernel), {.dtypes = dtypes, .in_place = FRL_BIT(ports.second != nullptr ? 2 : 1) - 1});
  if (floating) op.decompose(via_float32);

  for (const DType dtype : {DType::float32, DType::int32, DType::boolean}) {
    if (!dtypes.contains(dtype)) continue;
    const auto [low, high] = dtype == DType::boolean ? Range{0, 1} : range;
    std::vector inputs{Sample::random({2, 1, 5}, low, high, dtype)};
    if (ports.second != nullptr) inputs.push_back(Sample::random({3, 1}, low, high, dtype));
    op.example(std::move(inputs));
  }
  return op;
}

OpBuilder& elementwise(Plugin& plugin, const char* name, const Ports& ports, const Loops& loops, Range range) {
  return elementwise(plugin, name, ports, loops.dtypes(), loops, range).tile(tile_of(loops));
}

std::function<void(Infer&)> infer_broadcast(Fold fold) {
  return [fold](Infer& infer) {
    Shape shape = infer.shape();
    for (int64_t i = 1; i < infer.input_count(); ++i) shape = broadcast(shape, infer.shape(i));
    infer.set_shape(0, shape);
    if (fold != nullptr && infer.elements(0) && known(shape)) fold_elements(infer, product(shape).value(), fold);
  };
}

void pass_elements(const Infer& infer, DType dtype, const std::function<Shape()>& compute) {
  if (!(kIndices | DType::boolean).contains(dtype)) return;
  Shape elements;
  try {
    elements = compute();
  } catch (const Error& error) {
    if (error.code() == FRL_ERROR_OUT_OF_MEMORY) throw;
    return;
  }
  if (std::ranges::all_of(elements, [dtype](Dim dim) { return fits(dim, dtype); })) infer.set_elements(0, elements);
}

bool never_negative(Dim dim) { return max(dim, 0) == dim; }

}  // namespace ferrule::ops::math
