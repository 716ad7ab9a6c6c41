/// Which nodes of a graph could work with the channels of their images last, and what each would gain.
#pragma once

#include <ferrule/cpp/layout.hpp>
#include <ferrule/cpp/lowering/nodes.hpp>
#include <unordered_map>
#include <unordered_set>

namespace ferrule::lowering {

/// What a device tells `move_channels_last`.
struct LayoutRules {
  /// The device's name, such as "cpu".
  std::string device;
  NodeTest may_replace;     ///< Whether the node's op may be asked through `frl_layout_v1`.
  NodeTest is_elementwise;  ///< Whether the node works on any layout as it is.
};

/// One node's offer to work with its channels last.
struct NodeOffer : LayoutOffer {
  /// Why a node can change its layout: its op has `frl_layout_v1`, it is elementwise, or it is a Transpose.
  enum class Source : uint8_t { interface, elementwise, transpose };

  /// The entries of `values` that `mask` selects and that are not left out.
  static Values among(const Values& values, uint64_t mask) {
    Values chosen;
    for (int64_t i = 0; const Value value : values) {
      if (is_permuted(mask, i++) && value) chosen.push_back(value);
    }
    return chosen;
  }
  /// The inputs and outputs that would be permuted. An elementwise node's inputs may have a lower rank.
  Values images(Node node) const {
    Values all = among(node.inputs(), inputs);
    std::ranges::copy(among(node.outputs(), outputs), std::back_inserter(all));
    return all;
  }

  /// Where the offer came from, the rank of its images, and the op's interface if that made the offer.
  Source source = Source::interface;
  int64_t rank = 0;
  const frl_interface* offered = nullptr;
};

/// The offers of the nodes that gain from having their channels last, and of the nodes that images connect with them.
class LayoutOffers {
 public:
  /// Asks the nodes. `rules` must outlive this object.
  LayoutOffers(const std::vector<Node>& nodes, const LayoutRules& rules) : rules_(rules) {
    for (const Node node : nodes) {
      if (!node.is_pure() || !node.find_interface(FRL_LAYOUT_V1)) continue;
      if (const auto offer = ask(node); offer && offer->gain > 0) spread_from(node, *offer);
    }
    for (const Node node : nodes) {
      if (node.is("Transpose") && is_image(node.input()) && !node.input().constant() && rules.may_replace(node))
        add_transpose(node);
    }
  }

  /// The node's offer, or null if the node keeps its layout.
  const NodeOffer* find(Node node) const {
    const auto found = offers_.find(node.get());
    return found != offers_.end() ? &found->second : nullptr;
  }

  /// Whether the value is a dense array that is known to have three or more axes.
  static bool is_image(Value value) { return is_ranked(value) && value.rank() >= 3; }

  /// The question in its C form, which points into `order`.
  frl_layout_offer question(Node node, const Ints& order) const {
    return {.struct_size = sizeof(frl_layout_offer),
            .node = node.get(),
            .device = rules_.device.c_str(),
            .order = order.data(),
            .rank = std::ssize(order)};
  }

 private:
  std::optional<NodeOffer> ask(Node node) const {
    const Values inputs = node.inputs();
    if (!node.is_pure() || !std::ranges::all_of(inputs, [](Value input) { return !input || is_ranked(input); }))
      return std::nullopt;
    if (node.output_count() == 1 && is_image(node.output()) && rules_.is_elementwise(node)) {
      return NodeOffer{{UINT64_MAX, 1}, NodeOffer::Source::elementwise, node.output().rank()};
    }
    const auto first_image = std::ranges::find_if(inputs, is_image);
    if (first_image == inputs.end() || !rules_.may_replace(node)) return std::nullopt;
    const Ints order = axes::to_channels_last(first_image->rank());
    const frl_op_desc* op = node.info().op;
    for (const frl_interface* offered : std::span(op->interfaces, op->interface_count)) {
      if (offered->name != std::string_view(FRL_LAYOUT_V1)) continue;
      frl_layout_offer raw = question(node, order);
      check(static_cast<const frl_layout_v1*>(offered->table)->offer(offered->user_data, &raw));
      const NodeOffer offer{{raw.inputs, raw.outputs, raw.gain}, NodeOffer::Source::interface, raw.rank, offered};
      const Values images = offer.images(node);
      const auto has_rank = [&](Value image) { return is_ranked(image) && image.rank() == offer.rank; };
      if (!images.empty() && std::ranges::all_of(images, has_rank)) return offer;
    }
    return std::nullopt;
  }

  void spread_from(Node start, const NodeOffer& offer) {
    offers_.emplace(start.get(), offer);
    for (Values waiting = offer.images(start); !waiting.empty();) {
      const Value image = waiting.back();
      waiting.pop_back();
      if (image.constant() || !is_image(image) || !images_.insert(image.get()).second) continue;
      std::vector<Node> neighbours = image.users();
      neighbours.push_back(image.producer());
      for (const Node node : neighbours) {
        const std::optional<NodeOffer> own = node && !find(node) ? ask(node) : std::nullopt;
        if (!own) continue;
        offers_.emplace(node.get(), *own);
        std::ranges::copy(own->images(node), std::back_inserter(waiting));
      }
    }
  }

  /// A Transpose can take one side permuted for nothing, and gains its own time if it then has nothing left to do.
  void add_transpose(Node node) {
    const int64_t rank = node.input().rank();
    const Ints order = axes::order_of(node);
    const bool reads_image = images_.contains(node.input().get());
    const bool ends_images = reads_image && order == axes::to_channels_last(rank);
    const bool starts_images = !ends_images && order == axes::to_channels_first(rank);
    if (!reads_image && !starts_images && !images_.contains(node.output().get())) return;
    const bool permutes_input = reads_image && !starts_images;
    spread_from(node, {{permutes_input, !permutes_input, ends_images || starts_images ? 1.0 : 0.0},
                       NodeOffer::Source::transpose,
                       rank});
  }

  const LayoutRules& rules_;
  std::unordered_map<const frl_node*, NodeOffer> offers_;
  std::unordered_set<const frl_value*> images_;
};

}  // namespace ferrule::lowering
