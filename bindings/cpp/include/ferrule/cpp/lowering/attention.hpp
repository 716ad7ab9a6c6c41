/// Finding attention in the many ways that exporters spell it.
#pragma once

#include <ferrule/cpp/lowering/nodes.hpp>

namespace ferrule::lowering {

/// An operand of attention, as a scaled transposition of an earlier value, which may be a narrower float.
struct AttentionOperand {
  /// Whether `x` is a dense array that is known to have rank 4.
  static bool has_four_axes(Value x) { return is_ranked(x) && x.rank() == 4; }

  /// Absorbs the node that computes `value`, if it is a transposition, or a scaling or a widening cast that is allowed.
  /// Returns whether it did.
  bool peel(const NodeTest& may_replace, bool may_scale, bool may_narrow) {
    const Node node = value.producer();
    if (!node || !may_replace(node)) return false;
    if (node.is("Transpose")) return go_to(node.input(), axes::order_of(node));
    if (node.is("Cast")) {
      const DType from = node.input().dtype();
      return may_narrow && kFloats.contains(from) && bits_of(from) < bits_of(value.dtype()) && go_to(node.input());
    }
    if (const auto scaling = may_scale ? Scaling::of(node) : std::nullopt) {
      scale *= scaling->factor;
      return go_to(scaling->x);
    }
    // PyTorch swaps the last two axes by way of rank 3.
    const Node swap = node.is("Reshape") ? node.input().producer() : Node();
    const Node merge = transposes_matrices(swap) && swap.input().rank() == 3 ? swap.input().producer() : Node();
    if (!merge.is("Reshape") || !has_four_axes(merge.input())) return false;
    const Shape from = merge.input().shape(), merged = merge.output().shape();
    return value.shape() == Shape{from[0], from[1], from[3], from[2]} && merged[1] == from[2] && merged[2] == from[3] &&
           go_to(merge.input(), {0, 1, 3, 2});
  }

  /// Makes `earlier` the value, where `step` is the order that transposes it into the present one. Returns true.
  bool go_to(Value earlier, const Ints& step = {0, 1, 2, 3}) {
    value = earlier;
    order = axes::permuted(step, order);
    return true;
  }

  /// If the value repeats each head of an earlier value, as in grouped-query attention, returns that value and the
  /// number of repeats. Otherwise it returns the value itself and 1.
  std::pair<Value, int64_t> shared_heads() const {
    const Node merge = value.producer(), expand = merge.is("Reshape") ? merge.input().producer() : Node();
    const Node insert = expand.is("Expand") ? expand.input().producer() : Node();
    if (order[1] != 1 || !(insert.is("Unsqueeze") || insert.is("Reshape")) || !has_four_axes(insert.input()))
      return {value, 1};
    const Shape x = insert.input().shape();
    const Type spread = expand.output().type();
    const Dim times = spread.shape.size() == 5 ? spread.shape[2] : Dim();
    const bool repeats = times.known() && times != 0 &&
                         insert.output().type().shape == Shape{x[0], x[1], 1, x[2], x[3]} &&
                         spread.shape == Shape{x[0], x[1], times, x[2], x[3]} && value.shape()[0] == x[0] &&
                         value.shape()[2] == x[2] && value.shape()[3] == x[3];
    return repeats ? std::pair(insert.input(), times.value()) : std::pair(value, int64_t{1});
  }

  /// The operand is `value`, transposed by `order` and multiplied by `scale`.
  Value value;
  Ints order{0, 1, 2, 3};
  double scale = 1;
};

/// One occurrence of `softmax(scale * Q K + mask) V`, with four axes.
struct Attention {
  /// The scale and the orders, as the attributes that both built-in attention ops take.
  Attrs attrs() const {
    return {{"scale", scale}, {"q_perm", q.order}, {"k_perm", k.order}, {"v_perm", v.order}, {"y_perm", y_order}};
  }

  /// The queries, the keys and the values.
  AttentionOperand q, k, v;
  Ints y_order;  ///< How the result is transposed.
  /// The whole factor of the scores, which includes the scales of `q` and `k`.
  double scale;
  Value mask;        ///< False if there is none, or it is all zeros.
  bool nan_to_zero;  ///< Whether the model gives zeros for a query that may see no key.
  std::string name;  ///< The name of the Softmax node.
};

/// What a device tells `rewrite_attention`.
struct AttentionRules {
  /// Whether a node may become part of the device's attention op.
  NodeTest may_replace;
  /// Whether the device's kernel widens 16-bit floats itself, so that the Casts between floats may be absorbed.
  bool absorbs_casts = false;
};

/// Whether a mask is a constant of zeros that changes nothing. An exporter that traces a model writes one where no mask
/// was given.
inline bool is_idle_mask(Value mask, const Shape& q, const Shape& k) {
  return mask.constant() && fits_within(mask.shape(), {q[0], q[1], q[2], k[3]}) &&
         std::ranges::all_of(numbers_in(mask), [](double number) { return number == 0; });
}

/// Replaces each occurrence of attention by what `replace` returns, unless that is false.
inline void rewrite_attention(const Pass& pass, const AttentionRules& rules,
                              const std::function<Value(Match&, const Attention&)>& replace) {
  const auto cast = [&](const std::string& pattern) {
    return concat(rules.absorbs_casts ? "Cast?(" : "(", pattern, ")");
  };
  const std::string product = cast("MatMul(q, k)");
  const std::string scores = concat("(scaled=(Mul(", product, ", #factor) | Div(", product, ", #factor))) | ", product);
  const std::string weights = concat("(weights=Softmax(", cast(concat("Add?(", cast(scores), ", mask)")), "))");
  const std::string result =
      concat("MatMul(", cast(concat("(guarded=Where(IsNaN(weights), 0, ", weights, ")) | ", weights)), ", v)");

  pass.rewrite(cast(concat("(turned=Transpose(", result, ")) | ", result)), [&](Match& m) {
    const auto is_plain = [&](Node node) {
      const bool converts =
          node.is("Cast") && !(kFloats.contains(node.input().dtype()) && kFloats.contains(node.output().dtype()));
      return rules.may_replace(node) && is_ranked(node.output()) && !converts;
    };
    if (!std::ranges::all_of(m.matched_nodes(), is_plain)) return m.decline("it is not all plain floats");
    if (!std::ranges::all_of(Values{m["q"], m["k"], m["v"], m["weights"]}, AttentionOperand::has_four_axes))
      return m.decline("the rank is not 4");
    const Node softmax = m["weights"].producer();
    if (normalize_axis(softmax.attr<int64_t>("axis"), 4) != 3) return m.decline("the softmax is not over the keys");
    const auto scaling = m["scaled"] ? Scaling::of(m["scaled"].producer()) : Scaling{{}, 1};
    if (!scaling) return m.decline("the scale is no number");

    const auto operand = [&](const char* name, bool may_scale) {
      AttentionOperand found{m[name]};
      while (found.peel(rules.may_replace, may_scale, rules.absorbs_casts)) {
      }
      return found;
    };
    Attention found{.q = operand("q", true),
                    .k = operand("k", true),
                    .v = operand("v", false),
                    .y_order = m["turned"] ? axes::order_of(m["turned"].producer()) : axes::unchanged(4),
                    .mask = m["mask"] && !is_idle_mask(m["mask"], m["q"].shape(), m["k"].shape()) ? m["mask"] : Value(),
                    .nan_to_zero = m["guarded"] != Value(),
                    .name = softmax.name()};
    found.scale = found.q.scale * found.k.scale * scaling->factor;
    if (!std::isnormal(static_cast<float>(found.scale))) return m.decline("the scale is ", found.scale);
    if (found.y_order[3] != 3) return m.decline("the result is transposed within its heads");
    return replace(m, found);
  });
}

}  // namespace ferrule::lowering
