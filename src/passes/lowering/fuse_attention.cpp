#include "lowering/replacing.hpp"

namespace ferrule::passes {
namespace {

bool is_number(Value value, double number) {
  return value.constant() && value.constant().size() == 1 && numbers_in(value)[0] == number;
}

/// Returns the first element of `value` if its elements are known to be consecutive integers, or else an empty Value.
Value start_of_count(const Editor& graph, Value value) {
  if (value.dtype() != DType::int64) return {};
  if (const Array array = value.constant()) {
    const Ints numbers = array.to_vector<int64_t>();
    const auto skips = [](int64_t number, int64_t next) { return next - 1 != number; };
    const bool counts =
        !numbers.empty() && numbers[0] >= 0 && std::ranges::adjacent_find(numbers, skips) == numbers.end();
    return counts ? graph.integer(numbers[0]) : Value();
  }
  const Node node = value.producer();
  if (is_replaceable(node, "Unsqueeze")) return start_of_count(graph, node.input());
  if (is_replaceable(node, "Range"))
    return is_number(node.input(0), 0) && is_number(node.input(2), 1) ? node.input() : Value();
  // Adding the size of an axis to a range that starts at 0 gives a range whose start cannot be negative.
  const bool adds_size =
      is_replaceable(node, "Add") && node.input(1).producer().is("Shape") && node.input(1).shape() == Shape{1};
  const Value start = adds_size ? start_of_count(graph, node.input()) : Value();
  return start && is_number(start, 0) ? node.input(1) : Value();
}

/// If the mask is purely causal, returns the first query's position among the keys, or else an empty Value. The kernel
/// then needs no mask, whose size is quadratic in the sequence length.
Value causal_position(const Match& m, Value mask) {
  const Node choice = mask ? mask.producer() : Node();
  if (!is_replaceable(choice, "Where") || !is_number(choice.input(1), 0) || !is_number(choice.input(2), -HUGE_VAL))
    return {};
  const Node test = choice.input().producer();
  const Dim queries = m["q"].shape()[2], keys = m["k"].shape()[3];
  if (!is_replaceable(test, "LessOrEqual") || mask.shape() != Shape{queries, keys} ||
      test.input(0).shape() != Shape{keys} || test.input(1).shape() != Shape{queries, 1}) {
    return {};
  }
  const Value first_key = start_of_count(m, test.input(0));
  return first_key && is_number(first_key, 0) ? start_of_count(m, test.input(1)) : Value();
}

Value fused_attention(Match& m, const Attention& found) {
  if (m.root().dtype() != DType::float32) return m.decline("it is not float32");
  const auto [keys, group] = found.k.shared_heads();
  const auto [values, value_group] = found.v.shared_heads();
  const bool grouped = group == value_group;
  NodeDesc desc{.op = "ferrule.internal::FusedAttention", .attrs = found.attrs(), .name = found.name};
  desc.attrs.emplace_back("group", grouped ? group : 1);
  desc.attrs.emplace_back("nan_to_zero", found.nan_to_zero);
  const Value position = causal_position(m, found.mask);
  const Values inputs{found.q.value, grouped ? keys : found.k.value, grouped ? values : found.v.value,
                      position ? Value() : found.mask, position};
  return m.add_node(desc, inputs).output();
}

void fuse_attention(Pass& pass) {
  if (!targets_cpu(pass)) return;
  rewrite_attention(pass, {.may_replace = has_own_kernels}, fused_attention);
  remove_unused_nodes(pass);
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.pass("fuse_attention")
      .doc("Fuses the products, scale, mask, softmax and transpositions of float32 attention.")
      .stage(FRL_STAGE_LOWERING, FRL_ORDER_ATTENTION)
      .run(fuse_attention)
      .example([](Editor& graph, uint64_t seed) {
        const Value x = graph.add_input("x", {DType::float32, {2, 5, 3, 4}}), heads = axes::transposed(x, {0, 2, 1, 3});
        const Value keys = axes::transposed(Sample::random({2, 5, 3, 4}).add_to(graph, seed), {0, 2, 3, 1});
        const Value scores = apply("MatMul", {heads, keys}) / 2 + Sample::random({2, 1, 1, 5}).add_to(graph, seed);
        graph.add_output(axes::transposed(apply("MatMul", {apply("Softmax", {scores}), heads}), {0, 2, 1, 3}), "y");
      });
}

}  // namespace ferrule::passes
