// Chooses how convolutions run: with their channels last, by Winograd's method, and several together.
#include <ranges>
#include <unordered_map>

#include "lowering/support.hpp"

namespace ferrule::passes {
namespace {

constexpr const char* kFusedConv = "ferrule.internal::FusedConv";

bool is_image(Value value) { return value && is_dense_float32(value) && value.rank() == 4; }

bool is_image_conv(Node node) {
  return (is_replaceable(node, "Conv") || node.is(kFusedConv)) && is_image(node.input(0)) && is_image(node.input(1)) &&
         is_image(node.output());
}

/// Gives values twins, which hold the same image as [batch, height, width, channels]. Each value then becomes the
/// transpose of its twin, which goes again unless some op that knows nothing of the layout needs it.
class Twins {
 public:
  explicit Twins(const Pass& pass) : pass_(pass) {}

  void visit(Node node) {
    if (!is_replaceable(node) || node.output_count() != 1 || !node.output()) return;
    if (node.is(kFusedConv) && node.attr<bool>("channels_last")) return;
    if (is_image_conv(node)) return visit_conv(node);
    if (std::ranges::none_of(node.inputs(), [&](Value input) { return twins_.contains(input.get()); })) return;
    if (node.is("Transpose") && is_image(node.output())) {
      const Ints order = compose(to_first_, order_of(node));
      const Value twin = twins_.at(node.input().get());
      pass_.replace(node, {std::ranges::is_sorted(order) ? twin : transpose(twin, order)});
    } else if (const Value twin = is_dense_float32(node.output()) ? twin_of_output(node) : Value()) {
      adopt(node, twin);
    }
  }

 private:
  /// Vectors run across the output channels, so there must be enough of them. A group's must be contiguous.
  static bool suits(Node conv) {
    const Array weights = conv.input(1).constant();
    if (!weights || weights.size() == 0) return false;
    const auto groups = conv.attr<int64_t>("group");
    return weights.dim(0) >= 16 && (groups == weights.dim(0) ? weights.dim(1) == 1 : weights.dim(0) >= 16 * groups);
  }

  /// Whether the layout would reach another convolution that gains by it, and so repay two transpositions.
  static bool leads_to_conv(Value value, int steps) {
    return std::ranges::any_of(value.users(), [&](Node user) {
      if (is_image_conv(user)) return suits(user);
      const bool passes = user.is("MaxPool") || user.is("AveragePool") || user.is("Concat") || user.is("Resize") ||
                          user.is("BatchNormalization") || user.find_interface(FRL_ELEMENTWISE_V1) != nullptr;
      return passes && steps > 0 && is_image(user.output()) && leads_to_conv(user.output(), steps - 1);
    });
  }

  void visit_conv(Node node) {
    const Array weights = node.input(1).constant();
    const bool is_plain_product = weights && weights.size() > 0 && node.attr<int64_t>("group") == 1;
    const bool continues = twins_.contains(node.input().get()) && (suits(node) || is_plain_product);
    if (!continues && !(suits(node) && leads_to_conv(node.output(), 4))) return;
    const Values inputs{twin(node.input(0)), node.input(1), node.input(2), twin(node.input(3))};
    adopt(node, add(node, kFusedConv, inputs, {{"channels_last", 1}}));
  }

  /// False if the node is not one that can work on twins.
  Value twin_of_output(Node node) {
    const Value x = node.input();
    if (node.is("MaxPool") || node.is("AveragePool")) {
      return add(node, "ferrule.internal::ChannelsLastPool", {twin(x)}, {{"average", node.is("AveragePool")}});
    }
    if (node.is("BatchNormalization")) {
      const Dim channels = x.shape()[1];
      const auto affine = channels.known() ? affine_of(node, channels.value()) : std::nullopt;
      return affine ? twin(x) * per_channel(affine->scale) + per_channel(affine->shift) : Value();
    }
    if (node.is("Resize")) {
      Values inputs = node.inputs();
      inputs[0] = twin(x);
      return add(node, "Resize", inputs, {{"axes", compose(to_first_, node.attr_or("axes", Ints{0, 1, 2, 3}))}});
    }
    if (node.is("ReduceMean") || node.is("ReduceMax") || node.is("ReduceSum")) {
      const Array given = node.input(1) ? node.input(1).constant() : Array();
      Ints axes = given ? compose(to_first_, given.to_vector<int64_t>()) : Ints();
      std::ranges::sort(axes);
      return axes == Ints{1, 2} ? add(node, node.op(), {twin(x), pass_.ints(axes)}) : Value();
    }
    const bool joins = node.is("Concat");
    if (!is_image(node.output()) || (!joins && node.find_interface(FRL_ELEMENTWISE_V1) == nullptr)) return {};
    Values inputs = node.inputs();
    const auto is_free = [&](Value input) {
      return !input || twins_.contains(input.get()) || input.constant() || (input.type().ranked && input.rank() == 0);
    };
    if (!std::ranges::all_of(inputs, is_free) || std::string_view(node.info().domain) != "") return {};
    for (Value& input : inputs) input = twin(input);
    return add(node, node.op(), inputs,
               joins ? Attrs{{"axis", compose(to_first_, {node.attr<int64_t>("axis")})[0]}} : Attrs());
  }

  Value per_channel(const Floats& numbers) const {
    return pass_.constant(Array::from_numbers(pass_.context(), DType::float32, {std::ssize(numbers)}, numbers));
  }

  /// A scalar is its own twin.
  Value twin(Value value) {
    if (const auto found = twins_.find(value.get()); found != twins_.end()) return found->second;
    if (!value || value.rank() == 0) return value;
    if (const Array array = value.constant()) {
      Ints dims(4, 1);
      std::ranges::copy_backward(array.dims(), dims.end());
      if (array.size() == 1 && array.rank() < 4) return value;
      return transpose(apply("Reshape", {value, pass_.ints(dims)}, {{"allowzero", 1}}), to_last_);
    }
    Value& made = transposed_[value.get()];
    return made ? made : made = transpose(value, to_last_);
  }

  Value add(Node original, std::string op, const Values& inputs, const Attrs& changes = {}) const {
    return pass_
        .add_node({.op = std::move(op), .attrs = attrs_with(original, changes), .name = original.name()}, inputs)
        .output();
  }

  void adopt(Node node, Value twin) {
    const Value value = twin.rank() == 4 ? transpose(twin, to_first_) : twin;  // A reduction may drop both axes.
    pass_.replace(node, {value});
    if (value != twin) twins_.emplace(value.get(), twin);
    pass_.count_match();
  }

  const Ints to_last_{0, 2, 3, 1}, to_first_{0, 3, 1, 2};
  const Pass& pass_;
  std::unordered_map<const frl_value*, Value> twins_;
  std::unordered_map<const frl_value*, Value> transposed_;  // Twins that cost a copy.
};

void allow_winograd(Pass& pass) {
  for (const Node node : pass.nodes()) {
    if (!targets_cpu(pass) || !is_image_conv(node)) continue;
    const Shape weights = node.input(1).shape();
    const bool dense = node.attr_or("strides", Ints{1, 1}) == Ints{1, 1} && weights[1] != 1;
    if (weights[2] != 3 || weights[3] != 3 || !dense || node.attr_or("winograd", false)) continue;
    const NodeDesc desc{.op = kFusedConv, .attrs = attrs_with(node, {{"winograd", 1}}), .name = node.name()};
    pass.replace(node, pass.add_node(desc, node.inputs()).outputs());
    pass.count_match();
  }
}

/// Whether the node does so little for each pixel that moving its images costs as much as computing them.
bool is_light(Node node) {
  if (!node.is(kFusedConv) || !node.attr<bool>("channels_last") || !is_image_conv(node)) return false;
  const Array weights = node.input(1).constant();
  const Dim height = node.input().shape()[1];
  return weights && weights.size() <= 16 * 1024 && (weights.dim(1) < 8 || weights.dim(2) * weights.dim(3) == 1) &&
         (!height.known() || height.value() >= 24);
}

void chain_convs(Pass& pass) {
  constexpr size_t kLongest = 6;
  const std::vector<Node> nodes = pass.nodes();
  for (const Node last : nodes | std::views::reverse) {
    if (last.is_removed() || !is_light(last)) continue;
    std::vector<Node> chain{last};
    for (Value x = last.input();
         chain.size() < kLongest && is_light(x.producer()) && x.users().size() == 1 && !x.is_output();) {
      x = chain.emplace_back(x.producer()).input();
    }
    if (chain.size() > 1) fuse_tree(pass, chain, "ferrule.internal::ConvChain");
  }
}

void add_two_convs(Editor& graph, uint64_t seed) {
  const auto conv = [&](Value x) {
    return apply("Conv", {x, Sample::random({16, 16, 3, 3}, -0.2, 0.2).add_to(graph, seed)}, {{"pads", {1, 1, 1, 1}}});
  };
  const Value pooled =
      apply("MaxPool", {conv(graph.add_input("x", {DType::float32, {1, 16, 16, 18}}))}, {{"kernel_shape", {2, 2}}});
  graph.add_output(conv(pooled) + pooled, "y");
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.pass("channels_last")
      .doc(
          "Runs chains of float32 convolutions, and the built-in ops between them, with the channels as the last axis.")
      .stage(FRL_STAGE_LOWERING, 30)
      .run([](Pass& pass) {
        if (!targets_cpu(pass)) return;
        for (Twins twins(pass); const Node node : pass.nodes()) twins.visit(node);
        // Now, since later passes count the users of a value.
        for (const Node node : pass.nodes()) {
          if (node.is("Transpose") && !node.output().is_used()) pass.remove(node);
        }
      })
      .example(add_two_convs);

  plugin.pass("winograd")
      .doc("Lets 3x3 convolutions use Winograd's method where that is faster. It takes more memory, and rounds more.")
      .stage(FRL_STAGE_LOWERING, 40)
      .run(allow_winograd)
      .example(add_two_convs);

  plugin.pass("chain_convs")
      .doc("Runs chains of pointwise and depthwise convolutions on a few rows at a time, which stay in the cache.")
      .stage(FRL_STAGE_LOWERING, 45)
      .run(chain_convs)
      .example([](Editor& graph, uint64_t seed) {
        const auto conv = [&](Value x, const Ints& dims) {
          return graph.op(kFusedConv, {x, Sample::random(dims).add_to(graph, seed)}, {{"channels_last", 1}});
        };
        graph.add_output(
            conv(conv(graph.add_input("x", {DType::float32, {1, 40, 40, 2}}), {64, 2, 3, 3}), {3, 64, 1, 1}), "y");
      });
}

}  // namespace ferrule::passes
