// Moves the cheap float32 ops that follow a convolution or a matrix product into its weights or its kernel's epilogue.
#include <algorithm>
#include <cmath>
#include <limits>
#include <ranges>

#include "lowering/support.hpp"

namespace ferrule::passes {
namespace {

/// A node, and the nodes after it that have been absorbed so far.
class Chain {
 public:
  explicit Chain(Node head) : nodes_{head} {}

  Value value() const { return nodes_.back().output(); }

  /// The only user of the chain's value, if it is a node of `op`.
  Node next(std::string_view op) const {
    const std::vector<Node> users = value().users();
    return users.size() == 1 && !value().is_output() && is_replaceable(users[0], op) ? users[0] : Node();
  }

  /// The other input of the next node, if that is the binary op `op`.
  Value operand_of(std::string_view op) const {
    const Node node = next(op);
    if (!node || node.input(0) == node.input(1)) return {};
    return node.input(node.input(0) == value() ? 1 : 0);
  }

  void absorb() { nodes_.push_back(value().users()[0]); }
  bool has_grown() const { return nodes_.size() > 1; }

  /// Puts one node of `op`, with the name of the first, in the place of them all.
  void replace(const Pass& pass, std::string op, const Values& inputs, Attrs attrs) const {
    const NodeDesc desc{.op = std::move(op), .attrs = std::move(attrs), .name = nodes_[0].name()};
    pass.replace(value(), pass.add_node(desc, inputs).output());
    for (const Node node : std::views::reverse(nodes_)) pass.remove(node);
    pass.count_match();
  }

 private:
  std::vector<Node> nodes_;
};

bool is_float32(Node node, std::string_view op) {
  return is_replaceable(node, op) && is_dense_float32(node.input(0)) && is_dense_float32(node.input(1)) &&
         is_dense_float32(node.output());
}

/// Whether `operand` broadcasts to `y` without enlarging it, and varies along `axis` alone.
bool runs_along(Value operand, Value y, int64_t axis) {
  if (!operand || !is_dense_float32(operand) || operand.rank() > y.rank()) return false;
  Shape shape = operand.shape();
  shape.insert(shape.begin(), y.rank() - shape.size(), 1);
  if (shape[axis] == y.shape()[axis]) shape[axis] = 1;
  return shape == Shape(shape.size(), 1);
}

std::optional<Affine> next_affine(const Chain& chain, int64_t channels) {
  const auto per_channel = [&](std::string_view op) {
    const Value operand = chain.operand_of(op);
    return runs_along(operand, chain.value(), 1) ? numbers_of(operand, channels) : std::nullopt;
  };
  if (const auto terms = per_channel("Add")) return Affine{Floats(channels, 1), *terms};
  if (const auto factors = per_channel("Mul")) return Affine{*factors, Floats(channels)};

  const Node norm = chain.next("BatchNormalization");
  return norm ? affine_of(norm, channels) : std::nullopt;
}

Value scaled_weights(const Pass& pass, const Array& weights, const Floats& scale) {
  const Array copy = weights.copy(pass.context());
  const std::span<float> elements = copy.span<float>();
  const size_t depth = elements.size() / scale.size();
  for (size_t channel = 0; channel < scale.size(); ++channel) {
    for (float& element : elements.subspan(channel * depth, depth)) element *= scale[channel];
  }
  return pass.constant(copy);
}

void fold_into(const Pass& pass, Node conv) {
  const Array weights = conv.input(1).constant();
  if (!weights || weights.size() == 0) return;
  const int64_t channels = weights.dim(0);
  const Floats ones(channels, 1);
  auto bias = conv.input(2) ? numbers_of(conv.input(2), channels) : Floats(channels);
  if (!bias) return;

  Chain chain(conv);
  Floats scale = ones;
  while (const auto next = next_affine(chain, channels)) {
    // An infinite factor would turn a sum of terms of both signs into NaN.
    if (!std::ranges::all_of(next->scale, [](double factor) { return std::isfinite(factor); })) break;
    for (int64_t i = 0; i < channels; ++i) {
      scale[i] *= next->scale[i];
      (*bias)[i] = (*bias)[i] * next->scale[i] + next->shift[i];
    }
    chain.absorb();
  }
  if (!chain.has_grown()) return;
  const Value w = scale == ones ? conv.input(1) : scaled_weights(pass, weights, scale);
  const Value b = pass.constant(Array::from_numbers(pass.context(), DType::float32, {channels}, *bias));
  chain.replace(pass, "Conv", {conv.input(0), w, b}, conv.attrs().given());
}

/// Absorbs a Relu, or a Clip with constant bounds. Returns the attributes of the chain's head, with those bounds.
Attrs absorb_clamp(Chain& chain, Node head) {
  Attrs attrs = head.attrs().given();
  if (chain.next("Relu")) {
    attrs.emplace_back("min", 0.0);
    chain.absorb();
  } else if (const Node clip = chain.next("Clip")) {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    const auto low = clip.input(1) ? numbers_of(clip.input(1), 1) : Floats{-kInfinity};
    const auto high = clip.input(2) ? numbers_of(clip.input(2), 1) : Floats{kInfinity};
    if (!low || !high || !(low->front() <= high->front())) return attrs;
    attrs.emplace_back("min", low->front());
    attrs.emplace_back("max", high->front());
    chain.absorb();
  }
  return attrs;
}

void fuse_conv(const Pass& pass, Node conv) {
  Chain chain(conv);
  Value residual = chain.operand_of("Add");
  if (residual && is_dense_float32(residual) && residual.shape() == chain.value().shape()) {
    chain.absorb();
  } else {
    residual = {};
  }
  const Attrs attrs = absorb_clamp(chain, conv);
  if (!chain.has_grown()) return;
  chain.replace(pass, "ferrule.internal::FusedConv", {conv.input(0), conv.input(1), conv.input(2), residual}, attrs);
}

void fuse_matmul(const Pass& pass, Node matmul) {
  if (matmul.input(1).rank() < 2) return;
  Chain chain(matmul);
  const Value y = chain.value();
  Value bias = chain.operand_of("Add");
  if (runs_along(bias, y, y.rank() - 1) && bias.rank() > 0 && bias.shape().back() == y.shape().back()) {
    chain.absorb();
    if (bias.rank() > 1) {
      const Array array = bias.constant();
      bias = array ? pass.constant(Array::from(pass.context(), {array.size()}, array.to_vector<float>()))
                   : pass.op("Reshape", {bias, pass.ints({-1})});
    }
  } else {
    bias = {};
  }
  const Attrs attrs = absorb_clamp(chain, matmul);
  if (chain.has_grown())
    chain.replace(pass, "ferrule.internal::FusedMatMul", {matmul.input(0), matmul.input(1), bias}, attrs);
}

void fuse_gemm(const Pass& pass, Node gemm) {
  Chain chain(gemm);
  const Attrs attrs = absorb_clamp(chain, gemm);
  if (chain.has_grown()) chain.replace(pass, "ferrule.internal::FusedGemm", gemm.inputs(), attrs);
}

/// Calls `rewrite` on each float32 node of `op`.
void rewrite_each(const Pass& pass, const char* op, void (*rewrite)(const Pass&, Node)) {
  for (const Node node : pass.nodes()) {
    if (!node.is_removed() && is_float32(node, op)) rewrite(pass, node);
  }
}

Value example_conv(const Editor& graph, Value x, uint64_t& seed) {
  return apply("Conv", {x, Sample::random({2, 2, 3, 3}).add_to(graph, seed)}, {{"pads", {1, 1, 1, 1}}});
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.pass("fold_into_conv")
      .doc("Folds BatchNormalization, and Add or Mul by a constant per channel, into the constant weights of a Conv.")
      .stage(FRL_STAGE_LOWERING, 10)
      .run([](Pass& pass) { rewrite_each(pass, "Conv", fold_into); })
      .example([](Editor& graph, uint64_t seed) {
        Values inputs{example_conv(graph, graph.add_input("x", {DType::float32, {1, 2, 4, 4}}), seed)};
        for (int i = 0; i < 4; ++i) inputs.push_back(Sample::random({2}, 0.5, 2).add_to(graph, seed));
        graph.add_output(
            graph.op("BatchNormalization", inputs, {}, 1)[0] * Sample::random({2, 1, 1}).add_to(graph, seed), "y");
      });

  plugin.pass("fuse_epilogues")
      .doc("Fuses a Conv with a residual Add, a MatMul with a bias, and either or a Gemm with a Relu or Clip.")
      .stage(FRL_STAGE_LOWERING, 20)
      .run([](Pass& pass) {
        if (!targets_cpu(pass)) return;
        rewrite_each(pass, "Conv", fuse_conv);
        rewrite_each(pass, "MatMul", fuse_matmul);
        rewrite_each(pass, "Gemm", fuse_gemm);
      })
      .example([](Editor& graph, uint64_t seed) {
        const Value x = graph.add_input("x", {DType::float32, {1, 2, 4, 4}});
        const Value block = apply("Relu", {example_conv(graph, x, seed) + x});
        const Value product = apply("MatMul", {block, Sample::random({4, 3}).add_to(graph, seed)});
        graph.add_output(product + Sample::random({3}).add_to(graph, seed), "y");
      });
}

}  // namespace ferrule::passes
