#include "quantizer.hpp"

#include "static_plan.hpp"
#include "static_rewrite.hpp"
#include "uncalibrated.hpp"

namespace ferrule::quantize {

Quantizer::Quantizer(Graph model, Settings settings) : model_(std::move(model)), settings_(std::move(settings)) {}

std::vector<Node> Quantizer::static_nodes() const {
  if (settings_.method != Method::static_int8) return {};
  return plan_static_nodes(model_.nodes(), [&](Node node) { return !settings_.keeps(node); });
}

std::vector<Candidate> Quantizer::candidates() const {
  std::vector<Candidate> found = find_uncalibrated_nodes(model_, settings_);
  for (const Node node : static_nodes()) {
    if (role_of(node) != Role::moving) found.push_back(Candidate::of(node));
  }
  require(!found.empty(), "there is nothing to quantise: that takes a float32 MatMul or Gemm with constant weights, ",
          "or with the static method a Conv");
  return found;
}

Strings Quantizer::calibrated_values() const { return values_to_calibrate(static_nodes()); }

Graph Quantizer::with(std::span<const Candidate> nodes) const {
  Selection selection;
  for (const Candidate& node : nodes) selection.insert(node.id);
  const auto wants = [&](Node node) {
    if (settings_.method != Method::static_int8 || settings_.keeps(node)) return false;
    return selection.contains(node.output().name()) || role_of(node) == Role::moving;
  };
  const GraphBuilder editor(model_.context(), model_);
  return finish(editor, plan_static_nodes(editor.nodes(), wants), selection);
}

Graph Quantizer::with_only(const Candidate& node) const {
  const GraphBuilder editor(model_.context(), model_);
  std::vector<Node> nodes = editor.nodes();
  std::erase_if(nodes, [&](Node other) {
    const bool is_it = other.output() && other.output().name() == node.id;
    return !is_it || settings_.method != Method::static_int8 || role_of(other) == Role::none;
  });
  return finish(editor, nodes, {node.id});
}

Graph Quantizer::finish(const Editor& editor, const std::vector<Node>& static_nodes, const Selection& selection) const {
  rewrite_as_qdq(editor, static_nodes, ranges, settings_);
  return rewrite_uncalibrated_nodes(editor.finish(), settings_, selection);
}

}  // namespace ferrule::quantize
