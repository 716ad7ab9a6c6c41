#include "lowering/replacing.hpp"

#include <cmath>
#include <ranges>
#include <unordered_map>

namespace ferrule::passes {

std::optional<Floats> numbers_of(Value value, int64_t count) {
  const Array array = value ? value.constant() : Array();
  if (!array || array.dtype() != DType::float32 || (array.size() != count && array.size() != 1)) return std::nullopt;
  Floats numbers = array.to_vector<double>();
  if (array.size() == 1) numbers.assign(count, Floats::value_type{numbers[0]});
  return numbers;
}

std::optional<Affine> affine_of(Node norm, int64_t channels) {
  if (norm.attr<bool>("training_mode") || norm.output(1) || norm.output(2)) return std::nullopt;
  auto scale = numbers_of(norm.input(1), channels), shift = numbers_of(norm.input(2), channels);
  const auto mean = numbers_of(norm.input(3), channels), variance = numbers_of(norm.input(4), channels);
  if (!scale || !shift || !mean || !variance) return std::nullopt;
  for (int64_t i = 0; i < channels; ++i) {
    (*scale)[i] /= std::sqrt((*variance)[i] + norm.attr<double>("epsilon"));
    (*shift)[i] -= (*mean)[i] * (*scale)[i];
  }
  return Affine{*scale, *shift};
}

void remove_unused_nodes(const Pass& pass) {
  for (std::vector<Node> waiting = pass.nodes(); !waiting.empty();) {
    const Node node = waiting.back();
    waiting.pop_back();
    if (node.is_removed() || !node.is_pure()) continue;
    if (std::ranges::any_of(node.outputs(), [](Value output) { return output && output.is_used(); })) continue;
    for (const Value input : node.inputs()) {
      if (input && input.producer()) waiting.push_back(input.producer());
    }
    pass.remove(node);
  }
}

void fuse_tree(const Pass& pass, const std::vector<Node>& nodes, const char* op) {
  const GraphBuilder body(pass.context());
  Values captures;
  std::unordered_map<const frl_value*, Value> inner{{nullptr, Value()}};
  const auto bring = [&](Value outer) {
    const auto [entry, is_new] = inner.try_emplace(outer.get());
    if (!is_new) return entry->second;
    if (outer.constant()) return entry->second = body.constant(outer.constant());
    Shape shape = captures.emplace_back(outer).shape();
    std::ranges::replace_if(shape, [](Dim dim) { return !dim.known(); }, Dim());
    return entry->second = body.add_input({}, {DType::float32, shape});
  };
  for (const Node node : nodes | std::views::reverse) {
    Values inputs = node.inputs();
    std::ranges::transform(inputs, inputs.begin(), bring);
    inner[node.output().get()] = body.add_node(NodeDesc::like(node), inputs).output();
  }
  const Node root = nodes.front();
  body.add_output(inner.at(root.output().get()));
  const NodeDesc desc{
      .op = op, .attrs = {{"body", body.finish()}}, .name = root.name(), .capture_count = std::ssize(captures)};
  pass.replace(root.output(), pass.add_node(desc, captures).output());
  for (const Node node : nodes) pass.remove(node);
  pass.count_match();
}

}  // namespace ferrule::passes
