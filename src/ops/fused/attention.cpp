// Attention as one kernel. It reads its operands through their transpositions, and its scores stay in the cache.
#include "kernels/attention.hpp"

#include "attention/heads.hpp"
#include "linear/product.hpp"
#include "support/planning.hpp"

namespace ferrule::ops {
namespace {

constexpr const char* kOrders[] = {"q_perm", "k_perm", "v_perm"};

Value expand_attention(Decomposition& d) {
  const auto turned = [&](Value x, const char* order) { return apply("Transpose", {x}, {{"perm", d.attr(order)}}); };
  const auto operand = [&](int64_t i) {
    const Value x = turned(d.input(i), kOrders[i]);
    return i > 0 && d.attr<int64_t>("group") > 1 ? repeat_heads(x, d.ints({d.attr<int64_t>("group")})) : x;
  };
  Value scores = apply("MatMul", {operand(0), operand(1)}) * d.attr("scale");
  if (const Value position = d.input(4)) {
    const auto places = [&](int64_t axis) {
      return apply("Range", {d.integer(0), apply("Gather", {apply("Shape", {scores}), d.integer(axis)}), d.integer(1)});
    };
    const Value is_seen = places(3) <= apply("Unsqueeze", {places(2), d.ints({1})}) + position;
    scores = apply("Where", {is_seen, scores, d.scalar(-HUGE_VAL, scores)});
  }
  Value weights = apply("Softmax", {d.input(3) ? scores + d.input(3) : scores});
  if (d.attr<bool>("nan_to_zero")) weights = apply("Where", {apply("IsNaN", {weights}), d.scalar(0, weights), weights});
  return turned(apply("MatMul", {weights, operand(2)}), "y_perm");
}

using Order = std::array<int64_t, 4>;

Order order_attr(Node node, const char* name) {
  const auto order = node.attr<Ints>(name);
  require(std::ranges::is_permutation(order, Ints{0, 1, 2, 3}), name, " is no order of four axes: ", order);
  return {order[0], order[1], order[2], order[3]};
}

Shape permuted(const Shape& shape, const Order& order) {
  require(shape.size() == 4, "expected rank 4, not ", shape);
  return {shape[order[0]], shape[order[1]], shape[order[2]], shape[order[3]]};
}

/// Returns an operand's shape as the matrix products see it: transposed, and with shared heads repeated.
Shape operand_shape(Node node, int64_t input) {
  Shape shape = permuted(node.input(input).shape(), order_attr(node, kOrders[input]));
  if (const auto group = node.attr<int64_t>("group"); input > 0 && group > 1)
    shape[1] = shape[1].known() ? shape[1] * group : Dim();
  return shape;
}

/// Whether the fused kernel supports these shapes. Other operands may broadcast to the queries' batch and heads, but
/// not the reverse, and a mask must cover every key. Only the number of keys may be unknown at plan time.
bool has_kernel_form(Node node) {
  const Shape q = operand_shape(node, 0), k = operand_shape(node, 1), v = operand_shape(node, 2);
  Shape mask = node.input(3) ? node.input(3).shape() : Shape{k[3]};
  if (mask.size() > 4 || node.attr<Ints>("y_perm").at(3) != 3) return false;
  mask.insert(mask.begin(), 4 - mask.size(), 1);
  const auto spanned = [&](const Shape& other, size_t axis) { return other[axis] == 1 || other[axis] == q[axis]; };
  const auto fits = [&](const Shape& other) { return spanned(other, 0) && spanned(other, 1); };
  return known(q) && fits(k) && fits(v) && fits(mask) && spanned(mask, 2) && k[2] == q[3] && v[3].known() &&
         v[2] == k[3] && mask[3] == k[3];
}

/// Reads the axes of a view in `order`, counting from its end as broadcasting does.
template <class T>
kernels::Heads<T> heads_of(View view, const Order& order) {
  if (!view) return {};
  const auto stride = [&](size_t i) {
    const int64_t axis = order[i] + view.rank() - 4;
    return axis < 0 || (i < 3 && view.dim(axis) == 1) ? 0 : view.stride(axis);
  };
  return {view.data<T>(), stride(0), stride(1), stride(2), stride(3)};
}

auto prepare_attention(Prepare& prepare) {
  const Node node = prepare.node();
  const Ints q = to_ints(operand_shape(node, 0));
  const kernels::Attention plan{.batch = q[0],
                                .heads = q[1],
                                .group = node.attr<int64_t>("group"),
                                .queries = q[2],
                                .depth = q[3],
                                .width = operand_shape(node, 2)[3].value(),
                                .scale = node.attr<float>("scale"),
                                .nan_to_zero = node.attr<bool>("nan_to_zero")};
  prepare.scratch(kernels::attention_scratch_size(plan.depth, plan.width, prepare.threads()));
  if (const Dim keys = operand_shape(node, 1)[3]; keys.known()) {
    prepare.multiply_adds(static_cast<double>(q[0] * q[1] * q[2]) * keys.value() * (plan.depth + plan.width));
  }
  Order key_order = order_attr(node, "k_perm"), out_order{};
  std::swap(key_order[2], key_order[3]);
  for (int64_t i = 0; const int64_t axis : order_attr(node, "y_perm")) out_order[axis] = i++;
  return [=, query_order = order_attr(node, "q_perm"), value_order = order_attr(node, "v_perm")](Call& call) {
    kernels::Attention problem = plan;
    problem.keys = call.input(1).dim(key_order[2]);
    const int64_t masked = call.input(3) && call.input(3).rank() > 0 ? call.input(3).dim(-1) : problem.keys;
    require(call.input(2).dim(value_order[2]) == problem.keys && masked == problem.keys,
            "the values and the mask must have one entry for each of ", problem.keys, " keys");
    if (call.input(4)) problem.position = std::clamp<int64_t>(call.in<int64_t>(4)[0], 0, problem.keys);
    problem.q = heads_of<const float>(call.input(0), query_order);
    problem.mask = heads_of<const float>(call.input(3), {0, 1, 2, 3});
    problem.out = heads_of<float>(call.output(), out_order);
    kernels::attend(problem, heads_of<const float>(call.input(1), key_order),
                    heads_of<const float>(call.input(2), value_order), call.scratch(), parallel(call));
  };
}

void infer_attention(Infer& infer) {
  require(infer.attr<int64_t>("group") > 0, "group must be positive");
  require(!infer.has_input(4) || !conflict(product(infer.shape(4)), 1), "position must be one number");
  const auto operand = [&](int64_t i) { return operand_shape(infer.node(), i); };
  const Shape scores = matmul_output_shape(operand(0), operand(1));
  const Shape y = matmul_output_shape(infer.has_input(3) ? broadcast(scores, infer.shape(3)) : scores, operand(2));
  infer.set_shape(0, permuted(y, order_attr(infer.node(), "y_perm")));
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  using S = Sample;
  const Ints unchanged{0, 1, 2, 3};
  plugin.op("ferrule.internal", "FusedAttention")
      .doc("softmax(scale Q K + mask) V on transposed operands. Query i sees no key after position + i.")
      .input("Q", DType::float32)
      .input("K", DType::float32)
      .input("V", DType::float32)
      .optional_input("mask", DType::float32)
      .optional_input("position", DType::int64)
      .output("Y", DType::float32)
      .attr("scale", 1.0f)
      .attr("q_perm", unchanged)
      .attr("k_perm", unchanged)
      .attr("v_perm", unchanged)
      .attr("y_perm", unchanged)
      .attr("group", 1, "How many times each head of K and V is repeated.")
      .attr("nan_to_zero", 0, "Whether a query that may see no key gives zeros.")
      .pure()
      .infer(infer_attention)
      .kernel(prepare_attention, {.accepts = has_kernel_form, .growing_inputs = 0b1110})
      .decompose(expand_attention)
      .example({S::random({2, 7, 3, 4}), S::random({2, 5, 3, 4}), S::random({2, 3, 5, 6}), S::random({2, 1, 1, 5})},
               {{"scale", 0.5}, {"q_perm", {0, 2, 1, 3}}, {"k_perm", {0, 2, 3, 1}}, {"y_perm", {0, 2, 1, 3}}})
      .example({S::random({1, 2, 1, 4}), S::random({1, 1, 4, 9}), S::random({1, 1, 9, 3}), {}, S::ints({5})})
      .example({S::random({1, 4, 2, 4}), S::random({1, 2, 4, 9}), S::random({1, 2, 9, 3})}, {{"group", 2}});
}

}  // namespace ferrule::ops
