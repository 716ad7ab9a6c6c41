/// How an op offers to work in another layout, through FRL_LAYOUT_V1. Define FRL_TARGET_ABI as 2 or more to see it.
#pragma once

#include <ferrule/cpp/axes.hpp>
#include <ferrule/cpp/offered.hpp>
#include <functional>

#if FRL_TARGET_ABI >= 2
namespace ferrule {

/// An op's answer to whether a node could work on permuted arrays. See `frl_layout_offer`. The default declines.
struct LayoutOffer {
  /// The gain of an op that is a little faster in the new layout. It repays the transpositions once two such nodes are
  /// neighbours.
  static constexpr double kPrefers = 0.75;

  /// Bit `i` is set if input or output `i` would be permuted.
  uint64_t inputs = 0, outputs = 0;
  /// The time saved, as a multiple of the time that transposing those arrays takes.
  double gain = 0;
};

/// Whether a mask of `frl_layout_offer` has this input or output.
inline bool is_permuted(uint64_t mask, int64_t index) { return (mask & FRL_BIT(std::min<int64_t>(index, 63))) != 0; }

/// Asks an op whether a node could work on arrays whose axes are in another order.
class LayoutQuery : public HasAttrs<LayoutQuery> {
 public:
  explicit LayoutQuery(const frl_layout_offer* raw) : raw_(raw) {}

  /// The node that is asked about, and its attributes.
  Node node() const { return Node(raw_->node); }
  AttrList attrs() const { return node().attrs(); }
  /// The device that the graph is being compiled for, such as "cpu".
  std::string_view device() const { return raw_->device; }
  /// The rank of the arrays that would be permuted.
  int64_t rank() const { return raw_->rank; }
  /// For each axis of a permuted array, the axis of the original.
  Ints order() const { return {raw_->order, raw_->order + raw_->rank}; }
  /// Whether the order turns `[batch, channels, spatial...]` into `[batch, spatial..., channels]`.
  bool is_channels_last() const { return order() == axes::to_channels_last(rank()); }
  /// Where these axes of the original are in a permuted array.
  Ints moved(const Ints& original) const { return axes::permuted(axes::inverse(order()), original); }

 private:
  const frl_layout_offer* raw_;
};

/// The argument of an op's `rebuild`, which returns the value or values for the node's outputs.
class LayoutChange : public LayoutQuery, public Editor {
 public:
  explicit LayoutChange(const frl_layout_change* raw) : LayoutQuery(raw->offer), Editor(raw->editor), raw_(raw) {}

  /// The node's inputs, or one of them, permuted where the offer says so.
  Values inputs() const { return detail::wrap<Value>(raw_->inputs, node().input_count()); }
  Value input(int64_t index = 0) const { return Value(index < node().input_count() ? raw_->inputs[index] : nullptr); }

  /// Adds the node again on these inputs, with some attributes changed, and perhaps as another op.
  Values rebuilt(const Values& inputs, const Attrs& changes = {}, const std::string& op = {}) const {
    NodeDesc desc = op.empty() ? NodeDesc::like(node()) : NodeDesc{.op = op, .name = node().name()};
    desc.attrs = LayoutQuery::attrs().given_with(changes);
    return add_node(desc, inputs).outputs();
  }

 private:
  const frl_layout_change* raw_;
};

/// The settings of `OpBuilder::channels_last`.
struct ChannelsLastOptions {
  uint64_t inputs = 1, outputs = 1;  ///< Bit `i` is set if input or output `i` is an image. All have one rank.
  /// As in `LayoutOffer`.
  double gain = LayoutOffer::kPrefers;
  Strings devices{"cpu"};  ///< The devices whose kernels heed the attribute "channels_last".
};

namespace detail {

using LayoutFunctions =
    std::pair<std::function<LayoutOffer(const LayoutQuery&)>, std::function<Values(const LayoutChange&)>>;

inline Offered offer_layout(LayoutFunctions functions) {
  const auto offer = [](void* own, frl_layout_offer* raw) {
    return guard([&] {
      const LayoutOffer answer = static_cast<const LayoutFunctions*>(own)->first(LayoutQuery(raw));
      raw->inputs = answer.inputs, raw->outputs = answer.outputs, raw->gain = answer.gain;
    });
  };
  const auto rebuild = [](void* own, const frl_layout_change* raw) {
    return guard([&] {
      const LayoutChange change(raw);
      deliver(static_cast<const LayoutFunctions*>(own)->second(change), raw->outputs, change.node().output_count());
    });
  };
  return Offered::of(FRL_LAYOUT_V1, frl_layout_v1{sizeof(frl_layout_v1), offer, rebuild}, std::move(functions));
}

/// The rules of an op with the attribute "channels_last", made from rules that know only the usual order.
struct ChannelsLastRules {
  LayoutFunctions layout() const {
    const auto offer = [own = options](const LayoutQuery& query) {
      const bool fits = query.is_channels_last() && std::ranges::count(own.devices, query.device()) > 0 &&
                        !query.attr<bool>("channels_last");
      return fits ? LayoutOffer{own.inputs, own.outputs, own.gain} : LayoutOffer();
    };
    return {offer, [](const LayoutChange& change) { return change.rebuilt(change.inputs(), {{"channels_last", 1}}); }};
  }

  void infer(Infer& infer, const std::function<void(Infer&)>& usual) const {
    if (!infer.attr<bool>("channels_last")) return usual(infer);
    Infer turned = infer.seeing([this](int64_t input, Type type) {
      if (is_permuted(options.inputs, input))
        type.shape = axes::permuted(type.shape, axes::to_channels_first(std::ssize(type.shape)));
      return type;
    });
    usual(turned);
    for (int64_t i = 0; i < infer.output_count(); ++i) {
      Type type(*infer.get()->outputs[i], infer.get()->dim_table);
      type.shape = axes::permuted(type.shape, axes::to_channels_last(std::ssize(type.shape)));
      if (is_permuted(options.outputs, i)) infer.set_type(i, type);
    }
  }

  /// The usual node, between transpositions.
  Values decompose(const Decomposition& d) const {
    const auto turn = [](Values values, uint64_t mask, Ints (*order)(int64_t)) {
      for (int64_t i = 0; Value& value : values) {
        if (is_permuted(mask, i++) && value) value = axes::transposed(value, order(value.rank()));
      }
      return values;
    };
    NodeDesc desc = NodeDesc::like(d.node());
    desc.attrs = d.attrs().given_with({{"channels_last", 0}});
    const Node usual = d.add_node(desc, turn(d.inputs(), options.inputs, axes::to_channels_first));
    return turn(usual.outputs(), options.outputs, axes::to_channels_last);
  }

  ChannelsLastOptions options;
};

}  // namespace detail
}  // namespace ferrule
#endif
