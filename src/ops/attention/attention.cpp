// Softmax attention and rotary position embedding, as decompositions that hold for symbolic sizes.
#include <cmath>

#include "attention/heads.hpp"
#include "norm/statistics.hpp"

namespace ferrule::ops {
namespace {

enum Input { kQuery, kKey, kValue, kMask, kPastKey, kPastValue, kValidKeys };

Value swap_middle_axes(Value x) { return apply("Transpose", {x}, {{"perm", {0, 2, 1, 3}}}); }

/// 0, 1, ... up to the size of an axis.
Value positions(const Decomposition& d, Value x, int64_t axis) {
  return d.op("Range", {d.integer(0), d.op("Squeeze", {sizes(x, axis, axis + 1)}), d.integer(1)});
}

void check_heads(const Shape& q, const Shape& k, const Shape& v) {
  const bool grouped = !q[1].known() || !k[1].known() || (k[1] != 0 && q[1].value() % k[1].value() == 0);
  require(grouped && !conflict(q[0], k[0]) && !conflict(q[3], k[3]), "queries ", q, " do not fit keys ", k,
          " as [batch,heads,length,size]");
  require(!conflict(k[0], v[0]) && !conflict(k[1], v[1]) && !conflict(k[2], v[2]), "keys ", k, " do not fit values ",
          v);
}

/// Returns each query's position among the keys, as a column. The queries come after the KV cache, or else line up with
/// the last valid keys if their count is given.
Value query_positions(const Decomposition& d, Value q) {
  const Value own = d.op("Unsqueeze", {positions(d, q, 2), d.ints({1})});
  if (d.input(kPastKey)) return own + sizes(d.input(kPastKey), 2, 3);
  if (!d.input(kValidKeys)) return own;
  return own + d.op("Unsqueeze", {d.input(kValidKeys) - sizes(q, 2, 3), d.ints({1, 2, 3})});
}

/// How many keys a query sees on one side of its own; nothing if there is no limit.
std::optional<int64_t> window_size(const Decomposition& d, const char* side) {
  const auto size = d.attr<int64_t>(side);
  require(size >= -1, side, " must be -1 or more, not ", size);
  return size >= 0 ? std::optional(size) : std::nullopt;
}

/// Returns what the mask, causality, the window and padding add to the scores, or an empty `Value` if they add nothing.
Value score_bias(const Decomposition& d, Value q, Value keys) {
  Value bias;
  const Value never = d.scalar(-HUGE_VAL, q);
  const auto allow = [&](Value allowed) { bias = d.op("Where", {allowed, bias ? bias : d.scalar(0, q), never}); };
  if (const Value mask = d.input(kMask)) {
    const int64_t rank = mask.rank();
    require(rank <= 4, "the mask ", mask.shape(), " has more than four axes");
    if (mask.dtype() == DType::boolean) {
      allow(mask);
    } else {
      bias = cast(mask, q.dtype());
    }
    if (rank > 0 && mask.shape().back() != keys.shape()[2]) {
      const Value lacking = d.op("Max", {sizes(keys, 2, 3) - sizes(mask, rank - 1, rank), d.ints({0})});
      bias = d.op("Pad", {bias, d.op("Concat", {d.ints(Ints(2 * rank - 1)), lacking}, {{"axis", 0}}), never});
    }
  }
  if (const Value valid = d.input(kValidKeys)) {
    require(valid.rank() == 1, "nonpad_kv_seqlen must be a vector, not ", valid.shape());
    allow(positions(d, keys, 2) < d.op("Unsqueeze", {valid, d.ints({1, 2, 3})}));
  }
  const auto left = window_size(d, "left_window_size"), right = window_size(d, "right_window_size");
  if (d.attr<bool>("is_causal")) allow(positions(d, keys, 2) <= query_positions(d, q));
  if (left || right) {
    const Value ahead = positions(d, keys, 2) - query_positions(d, q);
    if (left) allow(ahead >= d.integer(-*left));
    if (right) allow(ahead <= d.integer(*right));
  }
  return bias;
}

/// Returns a rank-4 mask, with a last axis of size 1, of the queries that can attend to no key. It is an empty `Value`
/// if there can be none: causality and a right window always leave the first key visible.
Value masked_queries(const Decomposition& d, Value bias) {
  if (!d.input(kMask) && !d.input(kValidKeys) && !window_size(d, "left_window_size")) return {};
  if (bias.rank() < 4) bias = d.op("Unsqueeze", {bias, d.ints(axes_between(0, 4 - bias.rank()))});
  return equal(d.op("ReduceMax", {bias, d.ints({3})}), -HUGE_VAL);
}

Value default_scale(const Decomposition& d, Value q) {
  const Dim size = q.shape()[3];
  if (size.known()) return d.scalar(1 / std::sqrt(static_cast<double>(size.value())), q);
  return 1 / sqrt(cast(sizes(q, 3, 4), q.dtype()));
}

/// Repeats shared key or value heads so that each query head has its own. Fused attention avoids these copies.
Value for_each_head(Value shared, Value queries) {
  if (queries.shape()[1] == shared.shape()[1]) return shared;
  return repeat_heads(shared, sizes(queries, 1, 2) / sizes(shared, 1, 2));
}

Values decompose_attention(Decomposition& d) {
  const int64_t rank = d.input(kQuery).rank();
  require((rank == 3 || rank == 4) && d.input(kKey).rank() == rank && d.input(kValue).rank() == rank,
          "Q, K and V must all have rank 3, or all rank 4");
  require(!d.input(kPastKey) == !d.input(kPastValue), "past_key and past_value must be given together");
  const auto mode = d.attr<int64_t>("qk_matmul_output_mode");
  require(0 <= mode && mode <= 3, "qk_matmul_output_mode must be from 0 to 3, not ", mode);

  const auto by_head = [&](Input input, const char* attribute, Value past) {
    const Value x = rank == 4 ? d.input(input) : swap_middle_axes(split_heads(d, d.input(input), attribute));
    return past ? d.op("Concat", {past, x}, {{"axis", 2}}) : x;
  };
  const Value queries = by_head(kQuery, "q_num_heads", {});
  const Value keys = by_head(kKey, "kv_num_heads", d.input(kPastKey));
  const Value values = by_head(kValue, "kv_num_heads", d.input(kPastValue));
  check_heads(queries.shape(), keys.shape(), values.shape());

  const DType dtype = queries.dtype();
  const bool wide = d.attr_or("softmax_precision", dtype) == DType::float64 || values.dtype() == DType::float64;
  const DType working = wide ? DType::float64 : working_dtype(queries);
  const Value q = cast(queries, working);
  const Value scale = d.has_attr("scale") ? d.scalar(d.attr<double>("scale"), q) : default_scale(d, q);
  const Value scores =
      d.op("MatMul", {q * scale, d.op("Transpose", {for_each_head(cast(keys, working), q)}, {{"perm", {0, 1, 3, 2}}})});
  const auto cap = d.attr<double>("softcap");
  const Value capped = cap > 0 ? tanh(scores / cap) * cap : scores;
  const Value bias = score_bias(d, q, keys);
  // A fully masked query gives zeros. It is left unmasked for the softmax, so that its gradient has no NaN either.
  const Value blind = masked_queries(d, bias);
  const auto zeroed = [&](Value x, Value rows) { return rows ? d.op("Where", {rows, d.scalar(0, x), x}) : x; };
  const Value weights = d.op("Softmax", {bias ? capped + zeroed(bias, blind) : capped});

  const auto laid_out = [&](Value x) { return x && rank == 3 ? swap_middle_axes(x) : x; };
  const Value mixed = d.op("MatMul", {weights, for_each_head(cast(values, working), q)});
  Value y = zeroed(cast(laid_out(mixed), dtype), laid_out(blind));
  if (rank == 3) y = reshape(y, {sizes(d.input(kQuery), 0, 2), sizes(queries, 1, 2) * sizes(values, 3, 4)});
  if (!d.node().output(3)) return {y, keys, values};
  const Value stages[] = {scores, capped, bias ? capped + bias : capped, zeroed(weights, blind)};
  return {y, keys, values, cast(stages[mode], dtype)};
}

Value decompose_rotary(Decomposition& d) {
  const int64_t rank = d.input().rank();
  require(rank == 3 || rank == 4, "X must have rank 3 or 4, but is ", d.input().shape());
  const Value input = cast(d.input(), working_dtype(d.input()));
  const Value x = rank == 4 ? input : split_heads(d, input, "num_heads");
  const Dim size = x.shape()[3];
  const auto given = d.attr<int64_t>("rotary_embedding_dim");
  const Dim rotated = given == 0 ? size : given;
  require(given >= 0 && !conflict(rotated, rotated / 2 * 2) && !conflict(max(rotated, size), size), "cannot rotate ",
          rotated, " of the ", size, " values in a head");

  const auto angles = [&](int64_t index) {
    const Value cache = d.input(index);
    const Value ids = d.input(3);
    require(ids ? cache.rank() == 2 && ids.rank() == 2 : cache.rank() == 3,
            "the caches must have rank 3, or they and position_ids rank 2");
    require(!conflict(cache.shape().back(), rotated / 2), "a cache of ", cache.shape(), " cannot rotate ", rotated,
            " values");
    const Value rows = cast(ids ? d.op("Gather", {cache, ids}) : cache, x.dtype());
    return d.op("Unsqueeze", {rows, d.ints({rank == 4 ? 1 : 2})});
  };
  const Value cos = angles(1);
  const Value sin = angles(2);

  const auto slice = [&](Value start, Value stop, int64_t step) {
    return d.op("Slice", {x, start, stop, d.ints({3}), d.ints({step})});
  };
  const bool interleaved = d.attr<bool>("interleaved");
  const Value end = rotated.known() ? d.ints({rotated.value()}) : sizes(x, 3, 4);
  const Value middle = end / d.ints({2});
  const Value real = interleaved ? slice(d.ints({0}), end, 2) : slice(d.ints({0}), middle, 1);
  const Value imaginary = interleaved ? slice(d.ints({1}), end, 2) : slice(middle, end, 1);
  Values parts{cos * real - sin * imaginary, sin * real + cos * imaginary};
  if (interleaved) {
    for (Value& part : parts) part = d.op("Unsqueeze", {part, d.ints({4})});
    parts = {reshape(d.op("Concat", parts, {{"axis", 4}}), {sizes(x, 0, 3), end})};
  }
  if (rotated != size) parts.push_back(slice(end, sizes(x, 3, 4), 1));
  const Value y = parts.size() == 1 ? parts[0] : d.op("Concat", parts, {{"axis", 3}});
  return cast(reshape(y, {sizes(input, 0, rank)}), d.input().dtype());
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  const Accepts t = same(kFloats);
  const Accepts value = same(kFloats, 2);
  const auto random = [](Ints dims) { return Sample::random(std::move(dims), -1, 1); };

  plugin.op("Attention")
      .doc("Averages the values for each query, weighted by the softmax of its scaled products with the keys.")
      .precision(Precision::narrow)
      .input("Q", t)
      .input("K", t)
      .input("V", value)
      .optional_input("attn_mask", kNumbersAndBool)
      .optional_input("past_key", t)
      .optional_input("past_value", value)
      .optional_input("nonpad_kv_seqlen", DType::int64)
      .output("Y", t)
      .optional_output("present_key", t)
      .optional_output("present_value", value)
      .optional_output("qk_matmul_output", t)
      .attr("is_causal", 0)
      .attr("left_window_size", -1, "How many keys before its own a query sees; -1 is all.")
      .attr("right_window_size", -1, "How many keys after its own a query sees; -1 is all.")
      .optional_attr<int64_t>("kv_num_heads")
      .optional_attr<int64_t>("q_num_heads")
      .attr("qk_matmul_output_mode", 0, "Gives the scores as they are (0), capped (1), masked (2) or normalised (3).")
      .optional_attr<double>("scale", "By default, one over the square root of the head size.")
      .attr("softcap", 0.0)
      .optional_attr<int64_t>("softmax_precision",
                              "Scores are computed in at least this dtype, and at least in float32.")
      .pure()
      .decompose(decompose_attention)
      .example({random({1, 2, 3, 4}), random({1, 2, 5, 4}), random({1, 2, 5, 2}), random({3, 5})}, {{"softcap", 2.0}})
      .example(
          {random({2, 2, 8}), random({2, 2, 4}), random({2, 2, 6}), {}, random({2, 2, 1, 2}), random({2, 2, 1, 3})},
          {{"q_num_heads", 4}, {"kv_num_heads", 2}, {"is_causal", 1}}, 4);

  plugin.op("RotaryEmbedding")
      .doc("Rotates pairs of values in each head by angles that depend on the position.")
      .input("X", t)
      .input("cos_cache", t)
      .input("sin_cache", t)
      .optional_input("position_ids", DType::int64)
      .output("Y", t)
      .attr("interleaved", 0, "Whether a pair is two neighbours, and not one value from each half.")
      .optional_attr<int64_t>("num_heads")
      .attr("rotary_embedding_dim", 0, "How many values of each head to rotate; 0 is all.")
      .pure()
      .decompose(decompose_rotary)
      .example({random({1, 2, 3, 4}), random({1, 3, 2}), random({1, 3, 2})})
      .example({random({1, 3, 12}), random({5, 2}), random({5, 2}), Sample::of({1, 3}, {4, 0, 2}, DType::int64)},
               {{"num_heads", 2}, {"interleaved", 1}, {"rotary_embedding_dim", 4}});
}

}  // namespace ferrule::ops
