// Keeps images as [batch, height, width, channels] from one convolution to the next.
//
// The pass gives values a channels-last form, and makes each such value the Transpose of that form. A user that can
// work on the form takes it instead, so the Transpose stays only if some other user needs it.
#include <unordered_map>

#include "lowering/image_convs.hpp"

namespace ferrule::passes {
namespace {

class ChannelsLastValues {
 public:
  explicit ChannelsLastValues(const Pass& pass) : pass_(pass) {}

  void visit(Node node) {
    if (!is_replaceable(node) || !node.output()) return;
    if (node.is(kFusedConv) && node.attr<bool>("channels_last")) return;
    if (is_image_conv(node)) return visit_conv(node);
    if (node.is("Transpose") && is_image(node.input())) return visit_transpose(node);
    if (node.is("Reshape")) return visit_channel_shuffle(node);
    if (std::ranges::none_of(node.inputs(), [&](Value input) { return has_form(input); })) return;
    if (node.is("Split")) {
      adopt(node, add(node, "Split", {form(node.input(0)), node.input(1)}, moved_axis(node)).outputs());
    } else if (const Value output = node.output_count() == 1 ? form_of_output(node) : Value()) {
      adopt(node, {output});
    }
  }

 private:
  /// Vectors run across the output channels, so there must be enough of them. A group's must be contiguous.
  static bool prefers_channels_last(Node conv) {
    const Array weights = conv.input(1).constant();
    if (!weights || weights.size() == 0) return false;
    const auto groups = conv.attr<int64_t>("group");
    return weights.dim(0) >= 16 && (groups == weights.dim(0) ? weights.dim(1) == 1 : weights.dim(0) >= 16 * groups);
  }

  /// Whether the layout would reach another convolution that gains by it, and so repay two transpositions.
  static bool leads_to_conv(Value value, int steps) {
    return std::ranges::any_of(value.users(), [&](Node user) {
      if (is_image_conv(user)) return prefers_channels_last(user);
      const bool passes = user.is("MaxPool") || user.is("AveragePool") || user.is("Concat") || user.is("Resize") ||
                          user.is("BatchNormalization") || user.find_interface(FRL_ELEMENTWISE_V1) != nullptr;
      return passes && steps > 0 && is_image(user.output()) && leads_to_conv(user.output(), steps - 1);
    });
  }

  /// Whether the model itself moves the channels of the value to the end, as it does for a LayerNormalization.
  bool is_transposed_to_last(Value value) const {
    return std::ranges::any_of(value.users(),
                               [&](Node user) { return user.is("Transpose") && order_of(user) == to_last_; });
  }

  void visit_conv(Node node) {
    const Array weights = node.input(1).constant();
    const bool is_plain_product = weights && weights.size() > 0 && node.attr<int64_t>("group") == 1;
    const bool continues = has_form(node.input()) && (prefers_channels_last(node) || is_plain_product);
    const bool starts =
        prefers_channels_last(node) && (leads_to_conv(node.output(), 4) || is_transposed_to_last(node.output()));
    if (!continues && !starts) return;
    const Values inputs{form(node.input(0)), node.input(1), node.input(2), form(node.input(3))};
    adopt(node, add(node, kFusedConv, inputs, {{"channels_last", 1}}).outputs());
  }

  void visit_transpose(Node node) {
    if (has_form(node.input())) {
      const Ints order = compose(to_first_, order_of(node));
      const Value source = form(node.input());
      pass_.replace(node, {std::ranges::is_sorted(order) ? source : transpose(source, order)});
    } else if (order_of(node) == to_first_ && !node.input().constant()) {
      forms_.emplace(node.output().get(), node.input());  // As after each integer convolution.
    }
  }

  /// ShuffleNet splits the channel axis in two, swaps the halves of that, and joins them again.
  void visit_channel_shuffle(Node join) {
    const Node swap = join.input().producer(), split = swap.is("Transpose") ? swap.input().producer() : Node();
    if (!split.is("Reshape") || !has_form(split.input()) || !is_image(join.output())) return;
    const Shape image = split.input().shape(), parts = split.output().type().shape;
    if (parts.size() != 5 || order_of(swap) != Ints{0, 2, 1, 3, 4} || join.output().shape() != image) return;
    if (!parts[1].known() || !parts[2].known() || parts[1] * parts[2] != image[1] || image[1] == 0) return;
    if (parts[0] != image[0] || parts[3] != image[2]) return;
    const Value groups =
        apply("Reshape", {form(split.input()), pass_.ints({0, 0, 0, parts[1].value(), parts[2].value()})});
    adopt(join, {apply("Reshape", {transpose(groups, {0, 1, 2, 4, 3}), pass_.ints({0, 0, 0, image[1].value()})})});
  }

  /// False if the node is not one that can work with its channels last.
  Value form_of_output(Node node) {
    const Value x = node.input();
    if (node.is("Resize") && has_form(x)) {
      Values inputs = node.inputs();
      inputs[0] = form(x);
      return add(node, "Resize", inputs, {{"axes", compose(to_first_, node.attr_or("axes", Ints{0, 1, 2, 3}))}})
          .output();
    }
    if (const Value output = has_form(x) && is_dense_float32(x) ? form_of_float_output(node) : Value()) return output;

    const bool joins = node.is("Concat");
    const auto costs_no_copy = [&](Value input) {
      return !input || has_form(input) || input.constant() || (input.type().ranked && input.rank() == 0);
    };
    Values inputs = node.inputs();
    if (!is_image(node.output()) || !std::ranges::all_of(inputs, costs_no_copy)) return {};
    if (!joins && !(node.is_pure() && Tile::of(node))) return {};
    for (Value& input : inputs) input = form(input);
    return add(node, node.op(), inputs, joins ? moved_axis(node) : Attrs()).output();
  }

  Value form_of_float_output(Node node) {
    const Value x = node.input();
    if (node.is("MaxPool") || node.is("AveragePool")) {
      return add(node, "ferrule.internal::ChannelsLastPool", {form(x)}, {{"average", node.is("AveragePool")}}).output();
    }
    if (node.is("BatchNormalization")) {
      const Dim channels = x.shape()[1];
      const auto affine = channels.known() ? affine_of(node, channels.value()) : std::nullopt;
      return affine ? form(x) * per_channel(affine->scale) + per_channel(affine->shift) : Value();
    }
    if (node.is("ReduceMean") || node.is("ReduceMax") || node.is("ReduceSum")) {
      const Array given = node.input(1) ? node.input(1).constant() : Array();
      Ints axes = given ? compose(to_first_, given.to_vector<int64_t>()) : Ints();
      std::ranges::sort(axes);
      return axes == Ints{1, 2} ? add(node, node.op(), {form(x), pass_.ints(axes)}).output() : Value();
    }
    return {};
  }

  Attrs moved_axis(Node node) const { return {{"axis", compose(to_first_, {node.attr<int64_t>("axis")})[0]}}; }

  Value per_channel(const Floats& numbers) const {
    return pass_.constant(Array::from_numbers(pass_.context(), DType::float32, {std::ssize(numbers)}, numbers));
  }

  bool has_form(Value value) const { return forms_.contains(value.get()); }

  /// The value with its channels last. A scalar stays as it is.
  Value form(Value value) {
    if (const auto found = forms_.find(value.get()); found != forms_.end()) return found->second;
    if (!value || value.rank() == 0) return value;
    if (const Array array = value.constant()) {
      Ints dims(4, 1);
      std::ranges::copy_backward(array.dims(), dims.end());
      if (array.size() == 1 && array.rank() < 4) return value;
      return transpose(apply("Reshape", {value, pass_.ints(dims)}, {{"allowzero", 1}}), to_last_);
    }
    Value& made = copied_forms_[value.get()];
    return made ? made : made = transpose(value, to_last_);
  }

  Node add(Node original, const std::string& op, const Values& inputs, const Attrs& changes = {}) const {
    NodeDesc desc = op == original.op() ? NodeDesc::like(original) : NodeDesc{.op = op, .name = original.name()};
    desc.attrs = attrs_with(original, changes);
    return pass_.add_node(desc, inputs);
  }

  /// Replaces a node by the channels-last forms of its outputs.
  void adopt(Node node, Values outputs) {
    for (Value& output : outputs) {
      if (!is_image(output)) continue;  // A reduction may drop both axes.
      const Value original = transpose(output, to_first_);
      forms_.emplace(original.get(), std::exchange(output, original));
    }
    pass_.replace(node, outputs);
    pass_.count_match();
  }

  const Ints to_last_{0, 2, 3, 1}, to_first_{0, 3, 1, 2};
  const Pass& pass_;
  std::unordered_map<const frl_value*, Value> forms_;
  std::unordered_map<const frl_value*, Value> copied_forms_;  // Those that cost a Transpose.
};

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.pass("channels_last")
      .doc("Runs chains of convolutions, and the ops between them, with the channels as the last axis.")
      .stage(FRL_STAGE_LOWERING, 30)
      .run([](Pass& pass) {
        const std::vector<Node> nodes = pass.nodes();
        const auto has_images = [](Node node) {
          return is_image_conv(node) || node.is("ferrule.internal::IntegerConv") ||
                 node.is("ferrule.internal::QuantizedPool");
        };
        if (!targets_cpu(pass) || std::ranges::none_of(nodes, has_images)) return;
        for (ChannelsLastValues values(pass); const Node node : nodes) values.visit(node);
        remove_unused_nodes(pass);
      })
      .example(add_two_convs);
}

}  // namespace ferrule::passes
