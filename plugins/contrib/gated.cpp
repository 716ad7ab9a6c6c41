// The parts of hybrid language models that ONNX Runtime's model builder writes: gates, and layers that carry a state.
#include "op_vocabulary.hpp"

namespace ferrule::contrib {
namespace {

Values decompose_gates(Decomposition& d) {
  const Value a = widened(d.input(0));
  const Value decay = cast(d.input(2), a.dtype()) * d.op("Softplus", {a + cast(d.input(1), a.dtype())});
  require(d.input(3) || !d.node().output(1), "the output beta needs the input b");
  if (!d.node().output(1)) return {cast(decay, d.input().dtype())};
  return {cast(decay, d.input().dtype()), sigmoid(d.input(3))};
}

Value decompose_gated_norm(Decomposition& d) {
  const auto activation = d.attr<std::string>("activation");
  require(activation == "silu" || activation == "swish" || activation == "sigmoid",
          "activation must be silu, swish or sigmoid, not \"", activation, "\"");
  const Value x = widened(d.input(0)), scale = widened(d.input(1)), gate = widened(d.input(2));
  const Value rows = d.op("Reshape", {x, d.op("Concat", {d.ints({-1}), d.op("Shape", {scale})}, {{"axis", 0}})});
  const Value normalized =
      d.op("Reshape", {d.op("RMSNormalization", {rows, scale}, {d.attr("epsilon")}), d.op("Shape", {x})},
           {{"allowzero", 1}});
  return cast(normalized * (activation == "sigmoid" ? sigmoid(gate) : gate * sigmoid(gate)), d.input().dtype());
}

Values decompose_causal_conv(Decomposition& d) {
  require_supported(d.attr<int64_t>("ndim") == 1 && !d.attr<bool>("channels_last"),
                    "any layout but [batch,channels,length]");
  require_supported(d.attr<int64_t>("state_window") == 0, "state_window");
  return d.op("ferrule::CausalConvWithState", d.inputs(), {d.attr("activation"), d.attr("dilation")}, 2);
}

Values decompose_linear_attention(Decomposition& d) {
  require_supported(d.attr<int64_t>("state_window") == 0, "state_window");
  require(d.input(0).rank() == 3 && d.input(1).rank() == 3, "query and key must have rank 3");
  const auto query_heads = d.attr<int64_t>("q_num_heads"), heads = d.attr<int64_t>("kv_num_heads");
  // Here kv_num_heads counts the values' heads. Queries and keys may have fewer, which are then shared.
  const bool shares_keys = query_heads < heads;
  return d.op("ferrule::LinearAttention", d.inputs(),
              {d.attr("scale"),
               d.attr("update_rule"),
               d.attr("q_num_heads"),
               {"kv_num_heads", shares_keys ? query_heads : heads},
               {"v_num_heads", shares_keys ? heads : 0}},
              2);
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  using S = Sample;
  const S x = S::random({1, 3, 4}, -1, 1);
  microsoft_op(plugin, "LinearAttentionGate")
      .doc("The gates of LinearAttention: decay_scale times the softplus of a + dt_bias, and the sigmoid of b.")
      .input("a", kFloat)
      .input("dt_bias", DType::float32)
      .input("decay_scale", DType::float32)
      .optional_input("b", kFloat)
      .output("decay", kFloat)
      .optional_output("beta", kFloat)
      .decompose(decompose_gates)
      .example({x, S::random({4}), S::random({4}), x}, {}, 2);

  microsoft_op(plugin, "GatedRMSNorm")
      .doc("RMSNormalization of each run of X that is as long as the scale, times an activation of the gate.")
      .input("X", kFloat)
      .input("scale", kFloat)
      .input("gate", kFloat)
      .output("Y", kFloat)
      .attr("activation", "silu")
      .attr("epsilon", 1e-5F)
      .decompose(decompose_gated_norm)
      .example({x, S::random({2}), x});

  microsoft_op(plugin, "GatedAdd")
      .doc("X plus Y times a gate for each row.")
      .input("X", kFloat)
      .input("Y", kFloat)
      .input("gate", kFloat)
      .output("output", kFloat)
      .decompose([](Decomposition& d) { return d.input(0) + d.input(1) * d.input(2); })
      .example({x, x, S::random({1, 3, 1})});

  microsoft_op(plugin, "CausalConvWithState")
      .doc("ONNX's CausalConvWithState.")
      .input("input", kFloat)
      .input("weight", kFloat)
      .optional_input("bias", kFloat)
      .optional_input("past_state", kFloat)
      .output("output", kFloat)
      .output("present_state", kFloat)
      .attr("activation", "none")
      .attr("dilation", 1)
      .attr("ndim", 1, "Must be 1.")
      .attr("channels_last", 0, "Must be 0.")
      .attr("state_window", 0, "Must be 0.")
      .decompose(decompose_causal_conv)
      .example({x, S::random({3, 1, 2})});

  microsoft_op(plugin, "LinearAttention")
      .doc("ONNX's LinearAttention, whose queries and keys may have fewer heads than its values.")
      .input("query", kFloat)
      .input("key", kFloat)
      .input("value", kFloat)
      .optional_input("past_state", same(kFloats, 2))
      .optional_input("decay", kFloat)
      .optional_input("beta", kFloat)
      .output("output", kFloat)
      .output("present_state", same(kFloats, 2))
      .attr("chunk_size", 64, "A hint, which is not used.")
      .required_attr<int64_t>("kv_num_heads")
      .required_attr<int64_t>("q_num_heads")
      .attr("scale", 0.0F)
      .attr("state_window", 0, "Must be 0.")
      .attr("update_rule", "gated_delta")
      .decompose(decompose_linear_attention)
      .example({x, x, x}, {{"q_num_heads", 2}, {"kv_num_heads", 2}, {"update_rule", "linear"}});
}

}  // namespace ferrule::contrib
