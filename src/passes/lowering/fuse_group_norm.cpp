// PyTorch exports a group normalisation as an InstanceNormalization of the groups, followed by a scale and a bias.
#include "lowering/float_patterns.hpp"

namespace ferrule::passes {
namespace {

Value group_norm(Match& m) {
  const Shape x = m["x"].shape(), grouped = m["grouped"].shape();
  const std::optional<Shape> regrouped = m["shape"].elements();
  if (x.size() < 3 || grouped.size() != 3 || grouped[0] != x[0] || (regrouped != x && m["restored"].shape() != x))
    return m.decline("the shapes are not those of groups");
  if (!x[1].known() || !grouped[1].known() || grouped[1] == 0 || x[1].value() % grouped[1].value() != 0)
    return m.decline("the channels do not divide into the groups");
  const int64_t channels = x[1].value(), groups = grouped[1].value();
  if (numbers_of(m["ones"], groups) != Floats(groups, 1) || numbers_of(m["zeros"], groups) != Floats(groups, 0))
    return m.decline("the groups have a scale or a bias of their own");

  Values inputs{m["x"]};
  for (const auto& [operand, otherwise] : {std::pair(m["scale"], 1.0), std::pair(m["bias"], 0.0)}) {
    const auto numbers = !operand                         ? Floats(channels, otherwise)
                         : runs_along(operand, m["x"], 1) ? numbers_of(operand, channels)
                                                          : std::optional<Floats>();
    if (!numbers) return m.decline("the scale or the bias is ", operand.type());
    inputs.push_back(m.constant(Array::from_numbers(m.context(), DType::float32, {channels}, *numbers)));
  }
  const Node norm = m["normalized"].producer();
  return m
      .add_node(
          {.op = "GroupNormalization", .attrs = {norm.attr("epsilon"), {"num_groups", groups}}, .name = norm.name()},
          inputs)
      .output();
}

void fuse_group_norm(Pass& pass) {
  if (!targets_cpu(pass)) return;
  const std::string normalized = "normalized=InstanceNormalization(grouped=Reshape(x, _), #ones, #zeros)";
  fuse(pass, concat("Add?(Mul?(restored=Reshape(", normalized, ", shape), #scale), #bias)"), group_norm);
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.pass("fuse_group_norm")
      .doc("Replaces a float32 group normalisation that is spelt out, as PyTorch does, by one GroupNormalization.")
      .stage(FRL_STAGE_LOWERING, FRL_ORDER_FORMULAS)
      .run(fuse_group_norm)
      .example([](Editor& graph, uint64_t seed) {
        const Value x = graph.add_input("x", {DType::float32, {2, 6, 3, 4}});
        const Value ones = Sample::of({2}, {1, 1}).add_to(graph, seed),
                    zeros = Sample::of({2}, {0, 0}).add_to(graph, seed);
        const Value groups =
            apply("InstanceNormalization", {apply("Reshape", {x, graph.ints({0, 2, -1})}), ones, zeros});
        graph.add_output(
            apply("Reshape", {groups, apply("Shape", {x})}) * Sample::random({6, 1, 1}).add_to(graph, seed), "y");
      });
}

}  // namespace ferrule::passes
