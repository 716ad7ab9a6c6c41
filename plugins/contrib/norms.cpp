// Layer normalisations with what comes before them: a residual connection, or the lookup of embeddings.
#include <numeric>

#include "op_vocabulary.hpp"

namespace ferrule::contrib {
namespace {

constexpr float kTinyEpsilon = 1e-12F;

Value inverse_rms(const Decomposition& d, Value x, int64_t axis) {
  Ints axes(x.rank() - normalize_axis(axis, x.rank()));
  std::iota(axes.begin(), axes.end(), -std::ssize(axes));
  return 1 / sqrt(d.op("ReduceMean", {x * x, d.ints(axes)}) + d.attr("epsilon"));
}

Values decompose_simplified(Decomposition& d) {
  const Value x = widened(d.input());
  const Value y = d.op("RMSNormalization", {x, cast(d.input(1), x.dtype())}, {d.attr("axis"), d.attr("epsilon")});
  return {cast(y, d.input(1).dtype()), d.node().output(1) ? inverse_rms(d, x, d.attr<int64_t>("axis")) : Value()};
}

/// The bias is added first, so that it can be fused into the matrix product that produced the input.
Value skip_sum(const Decomposition& d, int64_t bias) {
  return plus(widened(d.input(0)), widened(d.input(bias))) + widened(d.input(1));
}

Values decompose_skip(Decomposition& d) {
  const Value sum = skip_sum(d, 4);
  const int64_t count = d.node().output(1) || d.node().output(2) ? 3 : 1;
  Values outputs =
      d.op("LayerNormalization", {sum, widened(d.input(2)), widened(d.input(3))}, {d.attr("epsilon")}, count);
  outputs.resize(3);
  return {cast(outputs[0], d.input().dtype()), outputs[1], outputs[2], cast(sum, d.input().dtype())};
}

Values decompose_simplified_skip(Decomposition& d) {
  const Value sum = skip_sum(d, 3), y = d.op("RMSNormalization", {sum, widened(d.input(2))}, {d.attr("epsilon")});
  const Value inverse =
      d.node().output(1) || d.node().output(2) ? cast(inverse_rms(d, sum, -1), DType::float32) : Value();
  const Value mean = inverse ? d.op("Expand", {d.scalar(0, inverse), d.op("Shape", {inverse})}) : Value();
  return {cast(y, d.input().dtype()), mean, inverse, cast(sum, d.input().dtype())};
}

OpBuilder& skip_norm(Plugin& plugin, const char* name) {
  return microsoft_op(plugin, name)
      .input("input", kFloat)
      .input("skip", kFloat)
      .input("gamma", kFloat)
      .output("output", kFloat)
      .optional_output("mean", DType::float32)
      .optional_output("inv_std_var", DType::float32)
      .optional_output("input_skip_bias_sum", kFloat)
      .attr("epsilon", kTinyEpsilon);
}

/// The leading inputs that both embedding ops share.
enum EmbeddingInput { kIds, kSegmentIds, kWords, kPositions, kSegments, kGamma, kBeta, kTokenMask, kAfterMask };

/// `real(x, input)` converts `x`, which is all or part of that input, to floats.
template <class Real>
Values embed(const Decomposition& d, Value position_ids, DType dtype, Real real) {
  const Value ids = d.input(kIds), mask = d.input(kTokenMask);
  require(ids.rank() == 2, "input_ids must be [batch,length], not ", ids.shape());
  require(!d.input(kSegmentIds) == !d.input(kSegments), "segment_ids and segment_embedding must be given together");
  const auto rows = [&](int64_t table, Value which) {
    return which ? real(d.op("Gather", {d.input(table), from_the_start(which)}), table) : Value();
  };
  const Value placed = rows(kWords, ids) + rows(kPositions, position_ids ? position_ids : count_to(size_of(ids, 1)));
  const Value sum = plus(placed, rows(kSegments, d.input(kSegmentIds)));
  const Value y = d.op("LayerNormalization", {sum, real(d.input(kGamma), kGamma), real(d.input(kBeta), kBeta)},
                       {d.attr("epsilon")});
  const Value ones = mask ? cast(equal(mask, 1), DType::int32) : ids * 0;
  return {cast(y, dtype), d.op("ReduceSum", {ones, d.ints({1})}, {{"keepdims", 0}}), cast(sum, dtype)};
}

OpBuilder& embedding_norm(Plugin& plugin, const char* name, Accepts table) {
  return microsoft_op(plugin, name)
      .input("input_ids", DType::int32)
      .optional_input("segment_ids", DType::int32)
      .input("word_embedding", table)
      .input("position_embedding", table)
      .optional_input("segment_embedding", table)
      .input("gamma", table)
      .input("beta", table)
      .optional_input("mask", DType::int32)
      .attr("epsilon", kTinyEpsilon);
}

void add_embedding_norms(Plugin& plugin) {
  using S = Sample;
  const auto ids = [](double last) { return S::random({2, 3}, 0, last, DType::int32); };
  embedding_norm(plugin, "EmbedLayerNormalization", kFloat)
      .doc("Normalises the sum of word, position and segment embeddings, and counts the ones in each row of the mask.")
      .optional_input("position_ids", DType::int32)
      .output("output", kFloat)
      .optional_output("mask_index", DType::int32)
      .optional_output("embedding_sum", kFloat)
      .optional_attr<int64_t>("mask_index_type", "Has no effect.")
      .decompose([](Decomposition& d) {
        return embed(d, d.input(kAfterMask), d.input(kWords).dtype(), [](Value x, int64_t) { return widened(x); });
      })
      .example({ids(4), ids(1), S::random({5, 4}), S::random({3, 4}), S::random({2, 4}), S::random({4}), S::random({4}),
                ids(1)},
               {}, 3);

  OpBuilder& quantized = embedding_norm(plugin, "QEmbedLayerNormalization", same(kBytes));
  constexpr std::array kTables{"word_embedding", "position_embedding", "segment_embedding", "gamma", "beta"};
  const auto bytes = [](Ints dims) { return S::random(std::move(dims), 0, 255, DType::uint8); };
  std::vector<S> example{ids(4), ids(1), bytes({5, 4}), bytes({3, 4}), bytes({2, 4}), bytes({4}), bytes({4}), ids(1)};
  for (const bool scales : {true, false}) {
    for (const std::string_view table : kTables) {
      quantized.input(concat(table, scales ? "_scale" : "_zero_point"), scales ? DType::float32 : same(kBytes),
                      table == "segment_embedding" ? FRL_PORT_OPTIONAL : 0);
      example.push_back(scales ? S::scalar(0.01) : bytes({}));
    }
  }
  quantized.doc("EmbedLayerNormalization with tables of bytes.")
      .output("layernorm_out", DType::float32)
      .optional_output("mask_index_out", DType::int32)
      .decompose([](Decomposition& d) {
        return embed(d, {}, DType::float32, [&](Value x, int64_t input) {
          const int64_t scale = kAfterMask + input - kWords, zero_point = scale + kTokenMask - kWords;
          return d.op("DequantizeLinear", {x, d.input(scale), d.input(zero_point)});
        });
      })
      .example(example, {}, 2);
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  const Sample x = Sample::random({2, 3, 4}), row = Sample::random({4});
  contrib_op(plugin, "", "SimplifiedLayerNormalization")
      .doc("RMSNormalization, under the name that ONNX Runtime gave it first.")
      .pure()
      .input("X", kFloat)
      .input("scale", same(kFloats, 2))
      .output("Y", same(kFloats, 2))
      .optional_output("inv_std_var", dtypes_of<float, double>)
      .attr("axis", -1)
      .attr("epsilon", 1e-5F)
      .attr("stash_type", 1, "Has no effect: statistics are computed in at least float32.")
      .decompose(decompose_simplified)
      .example({x, row}, {}, 2);

  skip_norm(plugin, "SkipLayerNormalization")
      .doc("LayerNormalization over the last axis of input + skip + bias.")
      .optional_input("beta", kFloat)
      .optional_input("bias", kFloat)
      .decompose(decompose_skip)
      .example({x, x, row, row, row}, {}, 4);

  skip_norm(plugin, "SkipSimplifiedLayerNormalization")
      .doc("RMSNormalization over the last axis of input + skip + bias.")
      .optional_input("bias", kFloat)
      .decompose(decompose_simplified_skip)
      .example({x, x, row, row}, {}, 4);

  add_embedding_norms(plugin);
}

}  // namespace ferrule::contrib
