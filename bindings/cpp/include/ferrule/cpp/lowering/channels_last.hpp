/// Choosing the nodes that work with their channels last, so that their gains most exceed the cost of transposing.
#pragma once

#include <ferrule/cpp/lowering/layout_offers.hpp>
#include <ferrule/cpp/lowering/min_cut.hpp>

namespace ferrule::lowering {

/// What transposing the value costs, in elements.
inline int64_t transposition_cost(Value value) {
  constexpr double kOpenSize = 64, kCostOfAStep = 256, kLargest = 0x1p30;
  double size = 1;
  for (bool is_batch = true; const Dim dim : value.shape()) {
    size *= dim.known() ? static_cast<double>(dim.value()) : is_batch ? 1 : kOpenSize;
    is_batch = false;
  }
  return value.constant() ? 0 : static_cast<int64_t>(std::min(size, kLargest) + kCostOfAStep);
}

/// Whether every dim of the value is 1, so that no order of its axes changes it.
inline bool is_single(Value value) {
  return std::ranges::all_of(value.shape(), [](Dim dim) { return dim == 1; });
}

/// Chooses the nodes that move their channels last. Each node with an offer is an item of a minimum cut. A value costs
/// one transposition if any of its users wants another layout than its producer gives.
class LayoutChoice {
 public:
  LayoutChoice(const Editor& graph, const std::vector<Node>& nodes, const LayoutOffers& offers) : offers_(offers) {
    for (const Node node : nodes) {
      if (const NodeOffer* offer = offers.find(node)) add_node(node, *offer);
    }
    if (items_.empty()) return;
    for (const Value input : graph.inputs()) add_value(input, MinCut::kRejected);
    for (const Node node : nodes) {
      const NodeOffer* offer = offers.find(node);
      for (int64_t i = 0; const Value output : node.outputs()) {
        add_value(output, offer && is_permuted(offer->outputs, i) ? items_.at(node.get()) : MinCut::kRejected);
        ++i;
      }
    }
    chosen_ = cut_.solve();
  }

  /// Whether the node was chosen.
  bool contains(Node node) const {
    const auto found = items_.find(node.get());
    return found != items_.end() && chosen_[found->second];
  }

 private:
  void add_node(Node node, const NodeOffer& offer) {
    constexpr double kLargestGain = 1000;
    const size_t item = items_[node.get()] = cut_.add_item();
    double gain = 0;
    for (const Value image : offer.images(node)) {
      const auto cost = static_cast<double>(transposition_cost(image));
      // An operand of a lower rank gets a permuted copy of its own.
      gain += image.rank() == offer.rank ? cost * std::clamp(offer.gain, -kLargestGain, kLargestGain)
              : is_single(image)         ? 0
                                         : -cost;
    }
    if (gain > 0) cut_.charge(MinCut::kChosen, item, static_cast<int64_t>(gain));
    if (gain < 0) cut_.charge(item, MinCut::kRejected, static_cast<int64_t>(-gain));
  }

  void add_value(Value value, size_t producer) {
    if (!LayoutOffers::is_image(value)) return;
    std::vector<size_t> users;
    if (value.is_output()) users.push_back(MinCut::kRejected);
    for (const Node user : value.users()) {
      const NodeOffer* offer = offers_.find(user);
      if (offer == nullptr || offer->rank != value.rank()) {
        users.push_back(MinCut::kRejected);
        continue;
      }
      for (int64_t i = 0; const Value input : user.inputs()) {
        if (input == value) users.push_back(is_permuted(offer->inputs, i) ? items_.at(user.get()) : MinCut::kRejected);
        ++i;
      }
      // A transposition here would also keep the two nodes from being fused.
      if (offer->source == NodeOffer::Source::elementwise && value.producer())
        cut_.charge(producer, items_.at(user.get()), transposition_cost(value) / 4);
    }
    if (std::ranges::count(users, producer) == std::ssize(users)) return;
    const size_t all_users = cut_.add_item(), any_user = cut_.add_item();
    cut_.charge(producer, all_users, transposition_cost(value));
    cut_.charge(any_user, producer, transposition_cost(value));
    for (const size_t user : users) {
      cut_.charge(all_users, user, MinCut::kForbidden);
      cut_.charge(user, any_user, MinCut::kForbidden);
    }
  }

  const LayoutOffers& offers_;
  MinCut cut_;
  std::unordered_map<const frl_node*, size_t> items_;
  std::vector<bool> chosen_;
};

/// Rebuilds nodes in running order. Each old output becomes the Transpose of the new one, which stays only if a node
/// that keeps its layout needs it.
class LayoutRewriter {
 public:
  LayoutRewriter(const Pass& pass, const LayoutOffers& offers) : pass_(pass), offers_(offers) {}

  /// Replaces a node that has an offer by its form with the channels last.
  void rebuild(Node node) {
    const NodeOffer& offer = *offers_.find(node);
    Values inputs = node.inputs();
    for (int64_t i = 0; Value& input : inputs) {
      if (is_permuted(offer.inputs, i++) && input) input = permuted(input, offer.rank);
    }
    Values outputs = add_permuted_node(node, offer, inputs);
    for (int64_t i = 0; Value& output : outputs) {
      if (!is_permuted(offer.outputs, i++) || !output) continue;
      const Value original = axes::transposed(output, axes::to_channels_first(offer.rank));
      permuted_.emplace(original.get(), std::exchange(output, original));
    }
    pass_.replace(node, outputs);
    pass_.count_match();
  }

 private:
  Value permuted(Value value, int64_t rank) {
    const Ints order = axes::to_channels_last(rank);
    if (value.rank() == rank) {
      Value& made = permuted_[value.get()];
      return made ? made : made = axes::transposed(value, order);
    }
    if (is_single(value)) return value;
    return axes::transposed(pass_.op("Unsqueeze", {value, pass_.ints(axes::unchanged(rank - value.rank()))}), order);
  }

  Values add_permuted_node(Node node, const NodeOffer& offer, const Values& inputs) const {
    const Ints order = axes::to_channels_last(offer.rank);
    if (offer.source == NodeOffer::Source::elementwise) return pass_.add_node(NodeDesc::like(node), inputs).outputs();
    if (offer.source == NodeOffer::Source::transpose) {
      const Ints own = axes::order_of(node);
      return {axes::transposed(
          inputs[0], offer.inputs != 0 ? axes::permuted(axes::inverse(order), own) : axes::permuted(own, order))};
    }
    frl_layout_offer taken = offers_.question(node, order);
    taken.inputs = offer.inputs, taken.outputs = offer.outputs, taken.gain = offer.gain;
    const auto raw_inputs = detail::unwrap(inputs);
    std::vector<const frl_value*> outputs(node.output_count());
    const frl_layout_change change{sizeof change, pass_.get(), &taken, raw_inputs.data(), outputs.data()};
    check(static_cast<const frl_layout_v1*>(offer.offered->table)->rebuild(offer.offered->user_data, &change));
    return {outputs.begin(), outputs.end()};
  }

  const Pass& pass_;
  const LayoutOffers& offers_;
  std::unordered_map<const frl_value*, Value> permuted_;
};

/// Runs the whole layout pass: it collects the offers, chooses among them, and rebuilds the chosen nodes.
inline void move_channels_last(const Pass& pass, const LayoutRules& rules) {
  std::vector<Node> nodes = pass.nodes();
  const LayoutOffers offers(nodes, rules);
  const LayoutChoice choice(pass, nodes, offers);
  std::erase_if(nodes, [&](Node node) { return !choice.contains(node); });
  for (LayoutRewriter rewriter(pass, offers); const Node node : nodes) rewriter.rebuild(node);
  if (!nodes.empty()) remove_unused_nodes(pass);
}

}  // namespace ferrule::lowering
