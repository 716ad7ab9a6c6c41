// Finds attention on 16-bit operands, for which cuDNN has one kernel.
#include <cmath>

#include "passes/replacing.hpp"

namespace ferrule::cuda {
namespace {

/// Where an operand comes from, before any scaling, transposing and widening.
struct Origin {
  Value value;
  Ints order{0, 1, 2, 3};
  double scale = 1;
};

/// PyTorch swaps the last two of four axes by merging the first two, transposing, and splitting them again.
Value before_merged_swap(Value x) {
  const Node split = x.producer(), swap = split.is("Reshape") ? split.input().producer() : Node();
  if (!is_ours(swap, "Transpose") || order_of(swap) != Ints{0, 2, 1} || !is_ours(swap.input().producer(), "Reshape"))
    return {};
  const Value source = swap.input().producer().input();
  if (source.rank() != 4) return {};
  const Shape from = source.shape(), merged = swap.input().shape();
  return std::equal(from.begin() + 2, from.end(), merged.begin() + 1) && permuted(from, {0, 1, 3, 2}) == x.shape()
             ? source
             : Value();
}

Origin origin_of(const Pass& pass, Value x, bool may_scale) {
  for (Origin origin{x};;) {
    const Node node = origin.value.producer();
    const auto scaling = may_scale ? Scaling::of(pass, node) : std::nullopt;
    if (scaling) {
      origin = {scaling->x, origin.order, origin.scale * scaling->factor};
    } else if (is_ours(node, "Transpose")) {
      origin = {node.input(), permuted(order_of(node), origin.order), origin.scale};
    } else if (const Value source = before_merged_swap(origin.value)) {
      origin = {source, permuted(Ints{0, 1, 3, 2}, origin.order), origin.scale};
    } else if (is_ours(node, "Cast") && origin.value.dtype() == DType::float32 &&
               kHalves.contains(node.input().dtype())) {
      origin.value = node.input();
    } else {
      return origin;
    }
  }
}

/// Whether the value is a constant, and `holds` for each of its elements.
bool is_constant_where(const Pass& pass, Value value, bool (*holds)(double)) {
  const Array array = value.constant();
  return array && std::ranges::all_of(array.cast(pass.context(), DType::float64).to_vector<double>(), holds);
}

/// An exporter that traces a model writes a mask of zeros where none was given.
bool changes_nothing(const Pass& pass, Value mask, Value q, Value k) {
  const Shape own = mask.shape(), scores{q.shape()[0], q.shape()[1], q.shape()[2], k.shape()[3]};
  const auto fits = [](Dim dim, Dim target) { return dim == 1 || dim == target; };
  return std::equal(own.rbegin(), own.rend(), scores.rbegin(), fits) &&
         is_constant_where(pass, mask, [](double number) { return number == 0; });
}

/// A mask this low absorbs the scores that are added to it: the next number of its dtype is 32 or more away.
double absorbing_level(DType dtype) {
  switch (dtype) {
    case DType::bfloat16: return -0x1p12;
    case DType::float16: return -0x1p15;
    case DType::float32: return -0x1p28;
    default: return -0x1p57;
  }
}

/// Whether the mask is a constant in which each query has a key whose score counts.
bool masks_no_query(const Pass& pass, Value mask) {
  const Array array = mask.constant();
  if (!array || array.size() == 0) return false;
  const Floats numbers = array.cast(pass.context(), DType::float64).to_vector<double>();
  const int64_t keys = array.rank() > 0 ? array.dims().back() : 1;
  const auto counts = [level = absorbing_level(array.dtype())](double number) { return number > level; };
  for (auto row = numbers.begin(); row != numbers.end(); row += keys) {
    if (std::none_of(row, row + keys, counts)) return false;
  }
  return true;
}

/// A mask in the form that cuDNN can take, and what that form loses. Both have four axes.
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

  /// What to multiply each query by, for the result that the mask as given would have: 0 where that absorbs the scores,
  /// and `blind` where it is all -infinity.
  Value query_factors(const Editor& editor, double blind) const {
    const Value counts = cast(peaks > absorbing_level(peaks.dtype()), floored.dtype());
    return editor.op("Where", {equal(peaks, -HUGE_VAL), editor.scalar(blind, counts), counts});
  }

  Value floored, peaks;
};

Ints inverse(const Ints& order) {
  Ints result(order.size());
  for (int64_t i = 0; const int64_t axis : order) result[axis] = i++;
  return result;
}

class AttentionFinder {
 public:
  Value operator()(Match& m) {
    const auto has_four_axes = [&](const char* name) { return m[name].rank() == 4; };
    if (!std::ranges::all_of(m.matched_nodes(), [](Node node) { return is_ours(node); }) ||
        !std::ranges::all_of(std::array{"q", "k", "v", "weights"}, has_four_axes)) {
      return m.decline("its operands are not plain arrays of rank 4");
    }
    const auto is_float = [](Node node) {
      return !node.is("Cast") || (kFloats.contains(node.input().dtype()) && kFloats.contains(node.output().dtype()));
    };
    const Origin q = origin_of(m, m["q"], true), k = origin_of(m, m["k"], true), v = origin_of(m, m["v"], false);
    const DType dtype = m.root().dtype();
    if (!kHalves.contains(dtype) || q.value.dtype() != dtype || k.value.dtype() != dtype || v.value.dtype() != dtype ||
        !std::ranges::all_of(m.matched_nodes(), is_float)) {
      return m.decline("it is not in one 16-bit dtype");
    }
    const Node softmax = m["weights"].producer();
    if (normalize_axis(softmax.attr<int64_t>("axis"), 4) != 3) return m.decline("the softmax is not over the keys");
    const Ints order = m["turned"] ? order_of(m["turned"].producer()) : Ints{0, 1, 2, 3};
    // Products and a softmax are faster than the plugin's own kernel, which is there for what only a plan can tell.
    const auto is_odd = [](Dim size) { return size.known() && (size.value() % 8 != 0 || size.value() > 256); };
    if (is_odd(m["q"].shape()[3]) || is_odd(m["v"].shape()[3]) || q.order[3] != 3 || k.order[2] != 3 ||
        v.order[3] != 3 || order[3] != 3) {
      return m.decline("cuDNN has no kernel for heads of this size or layout");
    }
    const auto scaling = m["scaled"] ? Scaling::of(m, m["scaled"].producer()) : Scaling{{}, 1};
    if (!scaling) return m.decline("the scale is no number");

    const Value mask = m["mask"] && !changes_nothing(m, m["mask"], m["q"], m["k"]) ? m["mask"] : Value();
    const NodeDesc desc{.op = "ferrule.cuda::Attention",
                        .attrs = {{"scale", q.scale * k.scale * scaling->factor},
                                  {"q_perm", q.order},
                                  {"k_perm", k.order},
                                  {"v_perm", v.order},
                                  {"y_perm", order}},
                        .name = softmax.name()};
    if (!mask) return m.add_node(desc, {q.value, k.value, v.value}).output();
    const SafeMask& safe = masks_.try_emplace({mask.get(), dtype}, m, mask, dtype).first->second;
    if (masks_no_query(m, mask)) return m.add_node(desc, {q.value, k.value, v.value, safe.floored}).output();

    // The softmax of a query that sees no key is NaN, unless the model replaces that by 0.
    const Value factors = transposed(safe.query_factors(m, m["guarded"] ? 0 : NAN), inverse(q.order));
    const Value y = m.add_node(desc, {q.value * factors, k.value, v.value, safe.floored}).output();
    if (!m["guarded"]) return y;
    return m.op("Where", {equal(transposed(safe.peaks, order), -HUGE_VAL), m.scalar(0, y), y});
  }

 private:
  std::map<std::pair<const frl_value*, DType>, SafeMask> masks_;  // Layers share their mask.
};

void fuse_attention(Pass& pass) {
  const std::string product = "Cast?(MatMul(q, k))";
  const std::string scores = concat("(scaled=(Mul(", product, ", #factor) | Div(", product, ", #factor))) | ", product);
  const std::string weights = concat("(weights=Softmax(Cast?(Add?(Cast?(", scores, "), mask))))");
  const std::string result =
      concat("MatMul(Cast?((guarded=Where(IsNaN(weights), 0, ", weights, ")) | ", weights, "), v)");
  AttentionFinder finder;
  pass.rewrite(concat("Cast?((turned=Transpose(", result, ")) | ", result, ")"), std::ref(finder));
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  lowering(plugin, "cuda_attention", 4, fuse_attention)
      .doc("Fuses the products, scale, mask, softmax and transpositions of attention in float16 or bfloat16.")
      .example([](Editor& graph, uint64_t /*seed*/) {
        const Value x = graph.add_input("x", {DType::float16, {1, 2, 3, 8}});
        const Value scores = apply("MatMul", {x, transposed(x, {0, 1, 3, 2})}) * 0.125;
        graph.add_output(apply("MatMul", {apply("Softmax", {scores}), x}), "y");
      });
}

}  // namespace ferrule::cuda
