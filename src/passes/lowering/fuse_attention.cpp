// Finds attention in the many ways that exporters spell it.
#include <cmath>

#include "lowering/float_patterns.hpp"

namespace ferrule::passes {
namespace {

/// An operand of attention, as a scaled transposition of an earlier value.
struct Operand {
  explicit Operand(Value used) : value(used) {
    while (peel(value.producer())) {
    }
  }

  bool peel(Node node) {
    if (!node || !is_replaceable(node) || !is_dense_float32(node.input())) return false;
    if (node.is("Transpose")) return go_to(node.input(), order_of(node));
    if (node.is("Mul") || node.is("Div")) {
      const int64_t side = node.is("Mul") && node.input(0).constant() ? 1 : 0;
      const auto factor = number_of(node.input(1 - side), 4);
      if (!factor || !std::isnormal(*factor) || !is_rank_4(node.input(side))) return false;
      scale *= node.is("Mul") ? *factor : 1 / *factor;
      return go_to(node.input(side), {0, 1, 2, 3});
    }
    // PyTorch swaps the last two axes by way of rank 3.
    const Node swap = node.is("Reshape") ? node.input().producer() : Node();
    const Node merge = swap.is("Transpose") && order_of(swap) == Ints{0, 2, 1} ? swap.input().producer() : Node();
    if (!merge.is("Reshape") || !is_rank_4(merge.input())) return false;
    const Shape from = merge.input().shape(), merged = merge.output().shape();
    return value.shape() == Shape{from[0], from[1], from[3], from[2]} && merged[1] == from[2] && merged[2] == from[3] &&
           go_to(merge.input(), {0, 1, 3, 2});
  }

  /// If each head of the value is repeated from an earlier one's, that value and how many times.
  std::pair<Value, int64_t> shared_heads() const {
    const Node merge = value.producer(), expand = merge.is("Reshape") ? merge.input().producer() : Node();
    const Node insert = expand.is("Expand") ? expand.input().producer() : Node();
    if (order[1] != 1 || !(insert.is("Unsqueeze") || insert.is("Reshape")) || !is_rank_4(insert.input()))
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

  bool go_to(Value earlier, const Ints& step) {
    value = earlier;
    order = compose(step, order);
    return true;
  }

  static bool is_rank_4(Value x) { return is_dense_float32(x) && x.rank() == 4; }

  Value value;
  Ints order{0, 1, 2, 3};
  double scale = 1;
};

Value attention(Match& m) {
  if (!std::ranges::all_of(Values{m["q"], m["k"], m["v"], m["weights"]}, Operand::is_rank_4))
    return m.decline("the rank is not 4");
  if (normalize_axis(m["weights"].producer().attr<int64_t>("axis"), 4) != 3)
    return m.decline("the softmax is not over the keys");
  const Operand q(m["q"]), k(m["k"]), v(m["v"]);
  double scale = q.scale * k.scale;
  if (const Value given = m["factor"] ? m["factor"] : m["divisor"]) {
    const auto number = number_of(given, 4);
    if (!number) return m.decline("the scale is no number");
    scale *= m["factor"] ? *number : 1 / *number;
  }
  const Node last = m.root().producer();
  const Ints order = last.is("Transpose") ? order_of(last) : Ints{0, 1, 2, 3};
  if (v.scale != 1 || order[3] != 3 || !std::isnormal(static_cast<float>(scale)))
    return m.decline("the kernel has no such form");
  const auto [keys, group] = k.shared_heads();
  const auto [values, value_group] = v.shared_heads();
  const bool grouped = group == value_group;
  const NodeDesc desc{.op = "ferrule.internal::FusedAttention",
                      .attrs = {{"scale", scale},
                                {"q_perm", q.order},
                                {"k_perm", k.order},
                                {"v_perm", v.order},
                                {"y_perm", order},
                                {"group", grouped ? group : 1},
                                {"nan_to_zero", m["guarded"] != Value()}},
                      .name = m["weights"].producer().name()};
  return m.add_node(desc, {q.value, grouped ? keys : k.value, grouped ? values : v.value, m["mask"]}).output();
}

void fuse_attention(Pass& pass) {
  if (!targets_cpu(pass)) return;
  const std::string scores = "Mul(MatMul(q, k), #factor) | Div(MatMul(q, k), #divisor) | MatMul(q, k)";
  const std::string weights = concat("weights=Softmax(Add?(", scores, ", mask))");
  fuse(pass, concat("Transpose?(MatMul(guarded=Where(IsNaN(weights), 0, ", weights, ") | ", weights, ", v))"),
       attention);
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.pass("fuse_attention")
      .doc("Fuses the products, scale, mask, softmax and transpositions of float32 attention.")
      .stage(FRL_STAGE_LOWERING, 3)
      .run(fuse_attention)
      .example([](Editor& graph, uint64_t seed) {
        const Value x = graph.add_input("x", {DType::float32, {2, 5, 3, 4}}), heads = transpose(x, {0, 2, 1, 3});
        const Value keys = transpose(Sample::random({2, 5, 3, 4}).add_to(graph, seed), {0, 2, 3, 1});
        const Value scores = apply("MatMul", {heads, keys}) / 2 + Sample::random({2, 1, 1, 5}).add_to(graph, seed);
        graph.add_output(transpose(apply("MatMul", {apply("Softmax", {scores}), heads}), {0, 2, 1, 3}), "y");
      });
}

}  // namespace ferrule::passes
