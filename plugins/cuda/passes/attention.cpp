// Finds attention on 16-bit operands, for which cuDNN has one kernel.
#include <cmath>

#include "passes/replacing.hpp"

namespace ferrule::cuda {
namespace {

/// Returns the mask value below which added scores are lost to rounding, as the dtype's spacing is 32 or more.
double absorbing_level(DType dtype) {
  switch (dtype) {
    case DType::bfloat16: return -0x1p12;
    case DType::float16: return -0x1p15;
    case DType::float32: return -0x1p28;
    default: return -0x1p57;
  }
}

/// Whether the mask is a constant that leaves every query at least one unmasked key.
bool masks_no_query(Value mask) {
  const Array array = mask.constant();
  if (!array || array.size() == 0) return false;
  const Floats numbers = numbers_in(mask);
  const int64_t keys = array.rank() > 0 ? array.dims().back() : 1;
  const auto counts = [level = absorbing_level(array.dtype())](double number) { return number > level; };
  for (auto row = numbers.begin(); row != numbers.end(); row += keys) {
    if (std::none_of(row, row + keys, counts)) return false;
  }
  return true;
}

/// A mask clamped to a range that cuDNN can handle, and the maximum of each original row. Both have four axes.
struct SafeMask {
  /// cuDNN gives NaN for a block of keys that are all masked by -infinity, or by a number so large that subtracting
  /// their maximum leaves a rounding error whose exponential overflows. So bfloat16 gets the floor of float16 too.
  /// Each row is first shifted to a peak of 0, which keeps its softmax, and keeps the floor far below that peak.
  SafeMask(const Editor& editor, Value mask, DType dtype) {
    while (mask.rank() < 4) mask = editor.op("Unsqueeze", {mask, editor.ints({0})});
    peaks = editor.op("ReduceMax", {mask, editor.ints({3})});
    const Value shift = editor.op("Where", {equal(peaks, -HUGE_VAL), editor.scalar(0, peaks), peaks});
    floored = cast(editor.op("Max", {mask - shift, editor.scalar(-65504, mask)}), dtype);
  }

  /// Returns a factor for each query that restores the original mask's effect: 0 where the mask swamps all of the
  /// query's scores, `blind` where its row is all -infinity, and otherwise 1.
  Value query_factors(const Editor& editor, double blind) const {
    const Value counts = cast(peaks > absorbing_level(peaks.dtype()), floored.dtype());
    return editor.op("Where", {equal(peaks, -HUGE_VAL), editor.scalar(blind, counts), counts});
  }

  Value floored, peaks;
};

class AttentionFuser {
 public:
  Value operator()(Match& m, const lowering::Attention& found) {
    const auto& [q, k, v, order, scale, mask, nan_to_zero, name] = found;
    const DType dtype = m.root().dtype();
    if (!kHalves.contains(dtype) || q.value.dtype() != dtype || k.value.dtype() != dtype || v.value.dtype() != dtype) {
      return m.decline("it is not in one 16-bit dtype");
    }
    // Unfused MatMul and Softmax beat the fallback kernel, which is only for cases that cuDNN rejects when planned.
    const auto is_odd = [](Dim size) { return size.known() && (size.value() % 8 != 0 || size.value() > 256); };
    if (is_odd(m["q"].shape()[3]) || is_odd(m["v"].shape()[3]) || q.order[3] != 3 || k.order[2] != 3 ||
        v.order[3] != 3) {
      return m.decline("cuDNN has no kernel for heads of this size or layout");
    }

    const NodeDesc desc{.op = "ferrule.cuda::Attention", .attrs = found.attrs(), .name = name};
    if (!mask) return m.add_node(desc, {q.value, k.value, v.value}).output();
    const SafeMask& safe = masks_.try_emplace({mask.get(), dtype}, m, mask, dtype).first->second;
    if (masks_no_query(mask)) return m.add_node(desc, {q.value, k.value, v.value, safe.floored}).output();

    // The softmax of a query that sees no key is NaN, unless the model replaces that by 0.
    const Value factors = transposed(safe.query_factors(m, nan_to_zero ? 0 : NAN), axes::inverse(q.order));
    const Value y = m.add_node(desc, {q.value * factors, k.value, v.value, safe.floored}).output();
    if (!nan_to_zero) return y;
    return m.op("Where", {equal(transposed(safe.peaks, order), -HUGE_VAL), m.scalar(0, y), y});
  }

 private:
  std::map<std::pair<const frl_value*, DType>, SafeMask> masks_;  // Layers share their mask.
};

void fuse_attention(Pass& pass) {
  AttentionFuser fuser;
  rewrite_attention(pass, {.may_replace = is_ours, .absorbs_casts = true}, std::ref(fuser));
  remove_unused_nodes(pass);
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  lowering_pass(plugin, "cuda_attention", FRL_ORDER_ATTENTION, fuse_attention)
      .doc("Fuses the products, scale, mask, softmax and transpositions of attention in float16 or bfloat16.")
      .example([](Editor& graph, uint64_t /*seed*/) {
        const Value x = graph.add_input("x", {DType::float16, {1, 2, 3, 8}});
        const Value scores = apply("MatMul", {x, transposed(x, {0, 1, 3, 2})}) * 0.125;
        graph.add_output(apply("MatMul", {apply("Softmax", {scores}), x}), "y");
      });
}

}  // namespace ferrule::cuda
