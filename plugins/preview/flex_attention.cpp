// Attention whose scores and probabilities go through subgraphs.
#include <ferrule/plugin.hpp>

namespace ferrule::preview {
namespace {

Value sizes(Value x, int64_t start, int64_t end) { return apply("Shape", {x}, {{"start", start}, {"end", end}}); }

/// Repeats each head of keys or values for the heads of `queries` that share it.
Value for_each_query_head(Value x, Value queries) {
  if (x.shape()[1] == queries.shape()[1]) return x;
  const Editor editor(x);
  const auto join = [&](const Values& parts) { return editor.op("Concat", parts, {{"axis", 0}}); };
  const Value times = join({editor.ints({1, 1}), sizes(queries, 1, 2) / sizes(x, 1, 2), editor.ints({1})});
  return editor.op("Reshape", {editor.op("Tile", {x, times}), join({sizes(queries, 0, 2), sizes(x, 2, 4)})},
                   {{"allowzero", 1}});
}

Value modified(const Decomposition& d, const char* modifier, Value x) {
  if (!d.has_attr(modifier)) return x;
  const Values all = d.inputs();
  Values inputs{x};
  inputs.insert(inputs.end(), all.end() - d.node().info().capture_count, all.end());
  const Values outputs = d.add_graph(d.attr<Graph>(modifier), inputs);
  require(outputs.size() == 1, modifier, " must have one output, not ", outputs.size());
  return outputs[0];
}

Value decompose_flex_attention(Decomposition& d) {
  const DType dtype = d.input().dtype();
  const DType precise = d.attr_or("softmax_precision", dtype == DType::float64 ? dtype : DType::float32);
  const auto operand = [&](int64_t index) {
    require(d.input(index).rank() == 4, "Q, K and V must be [batch,heads,length,size], not ", d.input(index).shape());
    return cast(d.input(index), precise);
  };
  const Value q = operand(0), k = for_each_query_head(operand(1), q), v = for_each_query_head(operand(2), q);
  const Value products = d.op("MatMul", {q, d.op("Transpose", {k}, {{"perm", {0, 1, 3, 2}}})});
  const Value scores =
      d.has_attr("scale") ? products * d.attr("scale") : products / sqrt(cast(sizes(q, 3, 4), precise));
  const Value probabilities = modified(d, "prob_mod", d.op("Softmax", {modified(d, "score_mod", scores)}));
  return cast(d.op("MatMul", {probabilities, v}), dtype);
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.op("ai.onnx.preview", "FlexAttention")
      .doc("Attention whose scores and probabilities may each go through a subgraph.")
      .pure()
      .flags(FRL_OP_YIELDS)
      .input("Q", same(kFloats))
      .input("K", same(kFloats))
      .input("V", same(kFloats))
      .output("Y", same(kFloats))
      .optional_attr<Graph>("prob_mod")
      .optional_attr<double>("scale", "By default, one over the square root of the head size.")
      .optional_attr<Graph>("score_mod")
      .optional_attr<int64_t>("softmax_precision")
      .decompose(decompose_flex_attention)
      .example({Sample::random({1, 4, 3, 2}), Sample::random({1, 2, 5, 2}), Sample::random({1, 2, 5, 3})});
}

}  // namespace ferrule::preview
