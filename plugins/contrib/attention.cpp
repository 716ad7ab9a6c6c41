// The com.microsoft attention ops that decompose into ONNX's Attention and RotaryEmbedding.
#include "op_vocabulary.hpp"

namespace ferrule::contrib {
namespace {

Value head_count(const Decomposition& d) {
  const auto heads = d.attr<int64_t>("num_heads");
  require(heads > 0, "num_heads must be positive, not ", heads);
  return d.ints({heads});
}

/// Reshapes [batch, length, ...] to [batch, length, sizes...]. Each entry of `sizes` is an int64 vector.
Value with_last_axes(Value x, Values sizes) {
  sizes.insert(sizes.begin(), apply("Shape", {x}, {{"end", 2}}));
  return apply("Reshape", {x, apply("Concat", sizes, {{"axis", 0}})}, {{"allowzero", 1}});
}

Value last_size(Value x) { return apply("Shape", {x}, {{"start", -1}}); }

/// Splits [batch, length, heads * size] into [batch, heads, length, size]. `heads` is a vector of one element.
Value by_heads(Value x, Value heads) {
  require(x.rank() == 3, "expected [batch,length,hidden], not ", x.shape());
  return permuted(with_last_axes(x, {heads, last_size(x) / heads}), {0, 2, 1, 3});
}

Value join_heads(Value x, Value heads) { return with_last_axes(permuted(x, {0, 2, 1, 3}), {heads * last_size(x)}); }

/// Returns which keys each query may attend to, as [batch, 1, 1 or queries, keys]. A mask of rank 2 or 3 has ones for
/// those keys. A vector mask starts with the end position of each batch item's keys. At length 2 * batch, their start
/// positions follow; at length 3 * batch + 2, the rest is for ONNX Runtime's GPU kernels only. `keys` is the key count.
Value seen_keys(Value mask, Value queries, Value keys) {
  require(mask.rank() >= 1 && mask.rank() <= 3, "the mask must have rank 1, 2 or 3, but is ", mask.shape());
  if (mask.rank() > 1) return unsqueezed(mask > 0, mask.rank() == 2 ? Ints{1, 2} : Ints{1});
  const Dim length = mask.shape()[0], count = queries.shape()[0];
  require(!conflict(length, count) || !conflict(length, 2 * count) || !conflict(length, 3 * count + 2),
          "a mask of length ", length, " does not fit a batch of ", count);
  const Value batch = size_of(queries, 0), items = count_to(batch), bounds = cast(mask, DType::int64),
              positions = count_to(keys);
  const auto bound = [&](Value list, Value which) { return unsqueezed(apply("Gather", {list, which}), {1, 2, 3}); };
  const Value before_end = positions < bound(bounds, items);
  if (length == count) return before_end;
  const Value has_starts = cast(equal(size_of(mask, 0), batch * 2), DType::int64);
  return apply("And", {before_end, positions >= bound(bounds, items + batch * has_starts) * has_starts});
}

/// The operands of attention, split into heads. Only `q`, `k` and `v` are required.
struct Operands {
  Value q, k, v, mask, bias, past_key, past_value;
};

/// Returns the causal mask for `unidirectional`, as [queries, keys]. The last query attends to all keys, even if there
/// are more new keys than queries.
Value earlier_keys(const Operands& x, Value keys) {
  const Value queries = size_of(x.q, 2), own = unsqueezed(count_to(queries), {1});
  return apply("Or", {count_to(keys) <= own + (keys - size_of(x.k, 2)), equal(own + 1, queries)});
}

/// Gives the result as [batch, length, hidden], then all keys, all values and, if asked for, the masked scores.
Values attend(const Decomposition& d, const Operands& x, bool with_scores = false) {
  const Value keys = x.past_key ? size_of(x.past_key, 2) + size_of(x.k, 2) : size_of(x.k, 2);
  // In 16 bits, a mask_filter_value might round to -infinity.
  const DType dtype = x.q.dtype() == DType::float64 ? DType::float64 : DType::float32;
  Value bias = widened(x.bias);
  const auto penalize = [&](Value seen, double otherwise) {
    bias = plus(d.op("Where", {seen, d.scalar(0, dtype), d.scalar(otherwise, dtype)}), bias);
  };
  // A single column would hide all keys or none, and exporters use it as a placeholder.
  if (x.mask && !(x.mask.rank() == 2 && x.mask.shape()[1] == 1))
    penalize(seen_keys(x.mask, x.q, keys), d.attr<double>("mask_filter_value"));
  const bool causal = is_set(d.node(), "unidirectional"),
             is_standard = x.q.shape()[2] == x.k.shape()[2] && !with_scores;
  // ONNX's own causal mask differs if the counts of queries and new keys do, and it shows in the scores as -infinity.
  if (causal && !is_standard) penalize(earlier_keys(x, keys), std::numeric_limits<float>::lowest());
  Attrs attrs{{"is_causal", causal && is_standard}, {"qk_matmul_output_mode", 2}};
  if (d.attr<float>("scale") != 0) attrs.emplace_back(d.attr("scale"));
  Values results = d.op("Attention", {x.q, x.k, x.v, bias, x.past_key, x.past_value}, attrs, with_scores ? 4 : 3);
  results[0] = join_heads(results[0], head_count(d));
  return results;
}

Values decompose_multi_head(Decomposition& d) {
  require_supported(!d.input(8) && !d.input(9), "a cache that is shared between beams");
  require_supported(d.input(0).rank() != 5 && d.input(1) && d.input(2), "packing Q, K and V into fewer inputs");
  Values parts{d.input(0), d.input(1), d.input(2)};
  Value start = d.ints({0});
  for (Value& part : parts) {
    if (part.rank() == 4) continue;  // Rank 4 means an encoder's keys or values, which already include their bias.
    const Value end = start + last_size(part);
    part = by_heads(plus(part, d.input(3) ? d.op("Slice", {d.input(3), start, end}) : Value()), head_count(d));
    start = end;
  }
  const Operands operands{parts[0], parts[1], parts[2], d.input(4), d.input(5), d.input(6), d.input(7)};
  return attend(d, operands, d.node().output(3) != Value());
}

/// For the ops that project their input to Q, K and V side by side, and stack the keys on the values in their cache.
Values attend_projected(const Decomposition& d, Value projected, Value mask, Value bias, Value past) {
  require_supported(!d.attr<bool>("do_rotary"), "do_rotary");
  require_supported(!d.attr<bool>("past_present_share_buffer"), "past_present_share_buffer");
  const Values qkv = d.has_attr("qkv_hidden_sizes")
                         ? d.op("Split", {projected, d.ints(d.attr<Ints>("qkv_hidden_sizes"))}, {{"axis", -1}}, 3)
                         : d.op("Split", {projected}, {{"axis", -1}, {"num_outputs", 3}}, 3);
  const auto cached = [&](int64_t index) { return past ? d.op("Gather", {past, d.integer(index)}) : Value(); };
  const auto part = [&](size_t index) { return by_heads(qkv[index], head_count(d)); };
  const Values results = attend(d, {part(0), part(1), part(2), mask, bias, cached(0), cached(1)});
  if (!d.node().output(1)) return {results[0]};
  return {results[0], d.op("Concat", {unsqueezed(results[1], {0}), unsqueezed(results[2], {0})}, {{"axis", 0}})};
}

/// Returns the cos or sin cache with rows of the rotated width. A cache may be as wide as a whole head even if only
/// part is rotated, and ONNX Runtime then reads its memory as shorter rows.
Value angles_for(const Decomposition& d, int64_t input) {
  const Value table = d.input(input);
  const int64_t width = d.attr<int64_t>("rotary_embedding_dim") / 2;
  if (width <= 0 || table.rank() != 2 || table.shape()[1] == width) return table;
  const Value count = d.op("Shape", {table}, {{"end", 1}}) * d.ints({width});
  return d.op("Reshape",
              {d.op("Slice", {d.op("Reshape", {table, d.ints({-1})}), d.ints({0}), count}), d.ints({-1, width})});
}

Value decompose_rotary(Decomposition& d) {
  require_supported(!d.attr<bool>("is_packed_batching"), "is_packed_batching");
  const Value x = d.input();
  require((x.rank() == 3 || x.rank() == 4) && d.input(2).rank() == 2, "cannot rotate ", x.shape(), " by the angles ",
          d.input(2).shape());
  Value positions = d.input(1);
  if (positions.rank() < 2)
    positions = d.op("Reshape", {positions, d.ints({1, 1})}) + count_to(size_of(x, x.rank() - 2));
  require_fit("position_ids", positions.shape(), {Dim(), x.shape()[x.rank() - 2]});
  const auto rotate = [&](Value heads) {
    return d.op(
        "RotaryEmbedding", {heads, angles_for(d, 2), angles_for(d, 3), from_the_start(positions)},
        {{"interleaved", is_set(d.node(), "interleaved")}, d.attr("rotary_embedding_dim"), d.attr("num_heads")});
  };
  if (x.rank() == 4 || d.attr<int64_t>("num_heads") != 0) return rotate(x);
  const Value heads = last_size(x) / (last_size(d.input(2)) * 2);
  return join_heads(rotate(by_heads(x, heads)), heads);
}

OpBuilder& attention_op(Plugin& plugin, const char* name) {
  return microsoft_op(plugin, name)
      .output("output", kFloat)
      .required_attr<int64_t>("num_heads")
      .attr("mask_filter_value", -10000.0F, "Added to the score of a key that the mask hides.")
      .attr("scale", 0.0F, "0 is one over the square root of the head size.")
      .attr("unidirectional", 0, "Whether a query sees only the keys up to its own.");
}

OpBuilder& projecting_op(Plugin& plugin, const char* name) {
  return attention_op(plugin, name)
      .optional_output("present", kFloat)
      .attr("do_rotary", 0, "Must be 0.")
      .attr("past_present_share_buffer", 0, "Must be 0.");
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  using S = Sample;
  const S x = S::random({2, 3, 4}), lengths = S::of({2}, {3, 2}, DType::int32);
  attention_op(plugin, "MultiHeadAttention")
      .doc("Attention over queries, keys and values that are projected already.")
      .input("query", kFloat)
      .optional_input("key", kFloat)
      .optional_input("value", kFloat)
      .optional_input("bias", kFloat)
      .optional_input("key_padding_mask", DType::int32)
      .optional_input("attention_bias", kFloat)
      .optional_input("past_key", kFloat)
      .optional_input("past_value", kFloat)
      .optional_input("past_sequence_length", DType::int32)
      .optional_input("cache_indirection", DType::int32)
      .optional_output("present_key", kFloat)
      .optional_output("present_value", kFloat)
      .optional_output("qk", kFloat)
      .decompose(decompose_multi_head)
      .example({x, x, x, S::random({12}), lengths}, {{"num_heads", 2}}, 3);

  projecting_op(plugin, "Attention")
      .doc("Projects its input to queries, keys and values, and attends.")
      .input("input", kFloat)
      .input("weights", kFloat)
      .optional_input("bias", kFloat)
      .optional_input("mask_index", DType::int32)
      .optional_input("past", kFloat)
      .optional_input("attention_bias", kFloat)
      .optional_input("past_sequence_length", DType::int32)
      .optional_attr<Ints>("qkv_hidden_sizes")
      .optional_attr<int64_t>("rotary_embedding_dim")
      .decompose([](Decomposition& d) {
        const Value projected = plus(d.op("MatMul", {d.input(0), d.input(1)}), d.input(2));
        return attend_projected(d, projected, d.input(3), d.input(5), d.input(4));
      })
      .example({x, S::random({4, 12}, -1, 1), S::random({12}), {}, S::random({2, 2, 2, 1, 2})},
               {{"num_heads", 2}, {"unidirectional", 1}}, 2);

  projecting_op(plugin, "QAttention")
      .doc("Attention whose projection is a product of bytes.")
      .input("input", same(kBytes, 2))
      .input("weight", same(kBytes, 3))
      .input("bias", kFloat)
      .input("input_scale", kFloat)
      .input("weight_scale", kFloat)
      .optional_input("mask_index", DType::int32)
      .optional_input("input_zero_point", same(kBytes, 2))
      .optional_input("weight_zero_point", same(kBytes, 3))
      .optional_input("past", kFloat)
      .decompose([](Decomposition& d) {
        const Value product = scaled_product(d.input(0), d.input(3), d.input(6), d.input(1), d.input(4), d.input(7));
        return attend_projected(d, cast(product, d.input(2).dtype()) + d.input(2), d.input(5), {}, d.input(8));
      })
      .example({S::random({2, 3, 4}, DType::uint8), S::random({4, 12}, DType::int8), S::random({12}), S::scalar(0.5),
                S::scalar(0.25), lengths},
               {{"num_heads", 2}});

  microsoft_op(plugin, "RotaryEmbedding")
      .doc("ONNX's RotaryEmbedding, where one number may give the first position.")
      .input("input", kFloat)
      .input("position_ids", DType::int64)
      .input("cos_cache", kFloat)
      .input("sin_cache", kFloat)
      .output("output", kFloat)
      .attr("interleaved", 0)
      .attr("is_packed_batching", 0, "Must be 0.")
      .attr("num_heads", 0, "0 is as many as the caches' width implies.")
      .attr("rotary_embedding_dim", 0)
      .attr("scale", 1.0F, "Has no effect.")
      .decompose(decompose_rotary)
      .example({S::random({2, 3, 8}), S::ints({1}), S::random({5, 2}), S::random({5, 2})});
}

}  // namespace ferrule::contrib
