#include "uncalibrated.hpp"

#include <ferrule/cpp/cached_op.hpp>
#include <map>

#include "copying.hpp"
#include "weights.hpp"

namespace ferrule::quantize {
namespace {

/// Smaller tables, such as those of positions, save little and are often needed exactly.
constexpr int64_t kLeastEmbeddingSize = 1 << 20;

bool is_matrix_of_weights(Value value) { return value.type().shape.size() == 2 && is_weights(value); }

bool is_embedding(Node node) {
  if (!node.is("Gather") || !is_matrix_of_weights(node.input())) return false;
  return normalize_axis(node.attr<int64_t>("axis"), 2) == 0 &&
         product(node.input().shape()).value() >= kLeastEmbeddingSize;
}

bool is_plain_product(Node node) {
  const bool is_plain_gemm = node.is("Gemm") && !node.attr<bool>("transA") && node.attr<double>("alpha") == 1 &&
                             node.attr<double>("beta") == 1;
  return (node.is("MatMul") || is_plain_gemm) && node.input().type().kind == Kind::dense &&
         is_matrix_of_weights(node.input(1));
}

bool is_candidate(Node node, const Settings& settings, const std::string& scope) {
  const bool is_calibrated = settings.method == Method::static_int8 && scope.empty();
  return !settings.keeps(node) && (is_embedding(node) || (!is_calibrated && is_plain_product(node)));
}

std::string scope_of(const std::string& outer, Node holder, AttrView subgraph) {
  return concat(outer, holder.output() ? holder.output().name() : holder.name(), "/", subgraph.name(), "/");
}

void find_in(const Graph& graph, const Settings& settings, const std::string& scope, std::vector<Candidate>& found) {
  for (const Node node : graph.nodes()) {
    if (is_candidate(node, settings, scope)) found.push_back(Candidate::of(node, scope));
    for (const AttrView attr : node.attrs()) {
      if (attr.type() == FRL_ATTR_GRAPH) find_in(attr.as<Graph>(), settings, scope_of(scope, node, attr), found);
    }
  }
}

class UncalibratedRewriter {
 public:
  UncalibratedRewriter(Context context, const Settings& settings, const Selection& selection)
      : context_(std::move(context)), settings_(settings), selection_(selection) {}

  Graph rewrite(const Graph& graph, const std::string& scope) {
    const GraphBuilder editor(context_, graph);
    for (const Node node : editor.nodes()) {
      if (node.output() && selection_.contains(scope + node.output().name()) && is_candidate(node, settings_, scope)) {
        editor.replace(node, {node.is("Gather") ? embedding(editor, node) : product(editor, node)});
      } else if (std::ranges::any_of(node.attrs(), [](AttrView attr) { return attr.type() == FRL_ATTR_GRAPH; })) {
        rewrite_subgraphs(editor, node, scope);
      }
    }
    return editor.finish();
  }

 private:
  enum class Form : uint8_t { table, matrix, transposed_matrix };

  void rewrite_subgraphs(const Editor& editor, Node holder, const std::string& scope) {
    NodeDesc desc = same_node(holder);
    for (Attr& attr : desc.attrs) {
      if (attr.view().type() != FRL_ATTR_GRAPH) continue;
      attr = {attr.name(), rewrite(attr.view().as<Graph>(), scope_of(scope, holder, attr.view()))};
    }
    editor.replace(holder, editor.add_node(desc, holder.inputs()).outputs());
  }

  Value embedding(const Editor& editor, Node gather) {
    const auto [codes, scales] = rounded(gather.input(), Form::table);
    const Value ids = gather.input(1),
                rows = apply("Gather", {editor.constant(codes, gather.input().name() + "_quantized"), ids});
    const Value row_scales = apply("Unsqueeze", {apply("Gather", {editor.constant(scales), ids}), editor.ints({-1})});
    return cast(rows, DType::float32) * row_scales;
  }

  /// Both forms are spelt as ONNX Runtime's quantisers spell them, which is what other runtimes look for.
  Value product(const Editor& editor, Node node) {
    const RoundedWeights& weights =
        rounded(node.input(1), node.attr_or("transB", false) ? Form::transposed_matrix : Form::matrix);
    const Value codes = editor.constant(weights.codes, node.input(1).name() + "_quantized");
    const Value scales = editor.constant(weights.scales, node.input(1).name() + "_scale");
    Value y;
    if (settings_.method == Method::weights_4_bit) {
      const Value matrix =
          apply("DequantizeLinear", {codes, scales}, {{"axis", 0}, {"block_size", settings_.block_size}});
      y = editor.add_node({.op = "MatMul", .name = node.name()}, {node.input(), matrix}).output();
    } else {
      const Values x = editor.op("DynamicQuantizeLinear", {node.input()}, {}, 3);
      const Value sums = editor.add_node({.op = "MatMulInteger", .name = node.name()}, {x[0], codes, x[2]}).output();
      y = cast(sums, DType::float32) * (x[1] * scales);
    }
    return node.input(2) ? y + node.input(2) : y;
  }

  /// Weights that several nodes or subgraphs share stay shared.
  const RoundedWeights& rounded(Value value, Form form) {
    const Array source = (value.constant() ? value : value.producer().input()).constant();
    RoundedWeights& result = rounded_[{source.data(), form}];
    if (result.codes) return result;
    Array weights = float_constant(value);
    if (form == Form::table) return result = round_channels(context_, weights, 0, INT8_MAX);
    if (form == Form::transposed_matrix) weights = run_op(context_, {"Transpose"}, {weights}).at(0);
    return result = settings_.method == Method::weights_4_bit
                        ? round_blocks(context_, weights, settings_.block_size)
                        : round_channels(context_, weights, 1, settings_.weight_limit);
  }

  Context context_;
  const Settings& settings_;
  const Selection& selection_;
  std::map<std::pair<const void*, Form>, RoundedWeights> rounded_;
};

}  // namespace

std::vector<Candidate> find_uncalibrated_nodes(const Graph& model, const Settings& settings) {
  std::vector<Candidate> found;
  find_in(model, settings, {}, found);
  return found;
}

Graph rewrite_uncalibrated_nodes(const Graph& model, const Settings& settings, const Selection& selection) {
  return UncalibratedRewriter(model.context(), settings, selection).rewrite(model, {});
}

}  // namespace ferrule::quantize
