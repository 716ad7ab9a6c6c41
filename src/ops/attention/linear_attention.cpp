// LinearAttention, token by token. Each head's state is a small matrix that stays in the cache throughout.
#include <cmath>

#include "attention/heads.hpp"
#include "control/subgraphs.hpp"
#include "kernels/elementwise.hpp"
#include "kernels/gemm.hpp"

namespace ferrule::ops::linear_attention {
namespace {

enum Input { kQuery, kKey, kValue, kPast, kDecay, kBeta };

void check_rule(const Infer& infer) {
  const auto rule = infer.attr<std::string>("update_rule");
  const bool gated = rule == "gated" || rule == "gated_delta";
  const bool delta = rule == "delta" || rule == "gated_delta";
  require(gated || delta || rule == "linear", "update_rule must be linear, gated, delta or gated_delta, not \"", rule,
          "\"");
  require(gated == infer.has_input(kDecay), "the rule ", rule, gated ? " needs" : " takes no", " decay");
  require(delta == infer.has_input(kBeta), "the rule ", rule, delta ? " needs" : " takes no", " beta");
}

void infer_linear_attention(Infer& infer) {
  check_rule(infer);
  const auto query_heads = infer.attr<int64_t>("q_num_heads");
  const auto key_heads = infer.attr<int64_t>("kv_num_heads");
  require(query_heads > 0 && key_heads > 0 && query_heads % key_heads == 0,
          "q_num_heads must be a positive multiple of ", "kv_num_heads, but they are ", query_heads, " and ",
          key_heads);
  const auto value_heads = infer.attr_or<int64_t>("v_num_heads", 0);
  require(value_heads == 0 || (value_heads > 0 && value_heads % key_heads == 0 && query_heads == key_heads),
          "v_num_heads must be 0, or a positive multiple of q_num_heads and kv_num_heads, which must then be equal");
  const int64_t heads = std::max(key_heads, value_heads);  // The values and the state have this many heads.
  require(infer.rank(kQuery) == 3 && infer.rank(kValue) == 3, "query and value must have rank 3");
  const Shape query = infer.shape(kQuery);
  const Dim key_size = query[2] / query_heads;
  const Dim value_size = infer.shape(kValue)[2] / heads;

  const auto fits = [&](Input input, const Shape& wanted) {
    return !infer.has_input(input) ||
           std::ranges::equal(infer.shape(input), wanted, [](Dim a, Dim b) { return !conflict(a, b); });
  };
  const auto expect = [&](Input input, const char* name, Dim width, Dim other_width) {
    if (fits(input, {query[0], query[1], width}) || fits(input, {query[0], query[1], other_width})) return;
    fail(name, " must have the shape ", Shape{query[0], query[1], width}, ", not ", infer.shape(input));
  };
  expect(kQuery, "query", key_size * query_heads, key_size * query_heads);
  expect(kKey, "key", key_size * key_heads, key_size * key_heads);
  expect(kValue, "value", value_size * heads, value_size * heads);
  expect(kDecay, "decay", key_size * heads, heads);
  expect(kBeta, "beta", heads, 1);
  const Shape state{query[0], heads, key_size, value_size};
  if (!fits(kPast, state)) fail("past_state must have the shape ", state, ", not ", infer.shape(kPast));

  infer.set_shape(0, {query[0], query[1], value_size * std::max(query_heads, heads)});
  const DType state_dtype = infer.dtype(infer.has_input(kPast) ? kPast : kQuery);
  infer.set_type(1, {state_dtype, state});
  infer.set_type(2, {state_dtype, {query[0], query[1], heads, key_size, value_size}});
}

class Recurrence {
 public:
  explicit Recurrence(const Prepare& prepare)
      : batch_(prepare.dims()[0]),
        length_(prepare.dims()[1]),
        heads_(prepare.attr<int64_t>("kv_num_heads")),
        group_(prepare.attr<int64_t>("q_num_heads") / heads_),
        key_size_(prepare.dims(kKey)[2] / heads_),
        value_size_(prepare.dims(kValue)[2] / heads_),
        decays_(prepare.has_input(kDecay) ? prepare.dims(kDecay)[2] / heads_ : 0),
        betas_(prepare.has_input(kBeta) ? prepare.dims(kBeta)[2] : 0),
        scale_(prepare.attr<float>("scale")) {
    if (scale_ == 0) scale_ = 1 / std::sqrt(static_cast<float>(std::max<int64_t>(key_size_, 1)));
    prepare.scratch<float>(((Dim(key_size_) + value_size_) * prepare.threads()).value());
  }

  void operator()(Call& call) const {
    constexpr int64_t kTaskWork = 1 << 14;
    const int64_t grain = kTaskWork / (length_ + 1) / (key_size_ * value_size_ + 1) + 1;
    call.parallel_for(batch_ * heads_, grain, [&](int64_t begin, int64_t end, int32_t worker) {
      for (int64_t index = begin; index < end; ++index) {
        run_head(call, index, call.scratch<float>() + worker * (key_size_ + value_size_));
      }
    });
  }

 private:
  void run_head(const Call& call, int64_t index, float* work) const {
    const int64_t size = key_size_ * value_size_;
    float* const state = call.out<float>(1).data() + index * size;
    call.input(kPast) ? std::copy_n(call.in<float>(kPast).data() + index * size, size, state)
                      : std::fill_n(state, size, 0.0F);
    const int64_t head = index % heads_;
    const int64_t first = index / heads_ * length_;
    for (int64_t token = first; token < first + length_; ++token) {
      if (token % 256 == 255) call.check_cancelled();
      const auto row = [&](Input input, int64_t width) {
        return call.in<float>(input).data() + (token * heads_ + head) * width;
      };
      const float* key = row(kKey, key_size_);
      const float* value = row(kValue, value_size_);
      if (decays_ > 0) decay(state, row(kDecay, decays_), work);
      float beta = 1;
      if (betas_ > 0) {
        // The delta rule writes only the difference between the value and what the state already returns for this key.
        read(state, 1, key, {.alpha = -1, .column_bias = value}, work);
        value = work;
        beta = call.in<float>(kBeta)[token * betas_ + head % betas_];
      }
      kernels::gemm({.m = key_size_,
                     .n = value_size_,
                     .k = 1,
                     .a = {key, 1},
                     .b = {value, value_size_},
                     .c = state,
                     .c_stride = value_size_,
                     .epilogue = {.alpha = beta, .residual = state, .residual_stride = value_size_}});
      float* const out = call.out<float>().data() + (token * heads_ + head) * group_ * value_size_;
      read(state, group_, row(kQuery, group_ * key_size_), {.alpha = scale_}, out);
    }
  }

  void decay(float* state, const float* logarithms, float* factors) const {
    exp_(logarithms, factors, std::min(decays_, key_size_), 0, 0);
    const int64_t span = key_size_ / decays_ * value_size_;
    for (int64_t i = 0; span > 0 && i < decays_; ++i) multiply_(state + i * span, factors + i, state + i * span, span);
  }

  void read(const float* state, int64_t count, const float* keys, const kernels::Epilogue& epilogue, float* out) const {
    kernels::gemm({.m = count,
                   .n = value_size_,
                   .k = key_size_,
                   .a = {keys, key_size_},
                   .b = {state, value_size_},
                   .c = out,
                   .c_stride = value_size_,
                   .epilogue = epilogue});
  }

  int64_t batch_, length_, heads_, group_, key_size_, value_size_;
  int64_t decays_;  // The number of decay values for each head and token.
  int64_t betas_;   // The number of beta values for each token.
  float scale_;
  kernels::UnaryLoop exp_ = kernels::unary_loop(kernels::Unary::kExp);
  kernels::BinaryLoop multiply_ = kernels::binary_loop(kernels::Binary::kMul, kernels::Operands::kVectorScalar);
};

/// A Scan over the tokens, whose state is [batch, heads, key size, value size].
Values decompose_recurrence(Decomposition& d) {
  if (Values widened = via_float32(d); !widened.empty()) return widened;
  const Value query = d.input(kQuery), past = d.input(kPast);
  const auto by_head = [&](Input input, int64_t new_axis) {
    return d.op("Unsqueeze", {split_heads(d, d.input(input), "kv_num_heads"), d.ints({new_axis})});
  };
  const Value keys = by_head(kKey, 3), values = by_head(kValue, 3);
  const Value key_size = sizes(keys, 4, 5), value_size = sizes(values, 4, 5);
  const auto query_heads = d.attr<int64_t>("q_num_heads"), heads = d.attr<int64_t>("kv_num_heads");
  const Value scaled =
      d.attr<double>("scale") != 0 ? query * d.attr("scale") : query / sqrt(cast(key_size, query.dtype()));
  const Value state_shape = d.op("Concat", {sizes(query, 0, 1), d.ints({heads}), key_size, value_size}, {{"axis", 0}});

  const ScanInputs inputs{{past ? cast(past, query.dtype()) : d.op("Expand", {d.scalar(0, query), state_shape})},
                          {reshape(scaled, {sizes(query, 0, 2), d.ints({heads, query_heads / heads}), key_size}), keys,
                           values, Value(), d.input(kDecay) ? exp(by_head(kDecay, 4)) : Value(),
                           d.input(kBeta) ? d.op("Unsqueeze", {d.input(kBeta), d.ints({3, 4})}) : Value()}};
  const bool keeps_states = d.node().output(2) != Value();
  const auto step = [keeps_states](const Editor& body, const ScanInputs& given) {
    const Values& token = given.scanned;
    Value state = token[kDecay] ? given.states[0] * token[kDecay] : given.states[0];
    Value value = token[kValue];
    if (token[kBeta]) value = token[kBeta] * (value - body.op("MatMul", {token[kKey], state}));
    state = state + body.op("Transpose", {token[kKey]}, {{"perm", {0, 1, 3, 2}}}) * value;
    Values results{state, body.op("MatMul", {token[kQuery], state})};
    if (keeps_states) results.push_back(state);
    return results;
  };
  const Traversal tokens{.axis = 1};
  const Values results =
      add_scan(d, inputs, std::vector(inputs.scanned.size(), tokens), std::vector(keeps_states ? 2 : 1, tokens), step);
  const DType state_dtype = (past ? past : query).dtype();
  Values outputs{reshape(results[1], {sizes(query, 0, 2), value_size * d.integer(query_heads)}),
                 cast(results[0], state_dtype)};
  if (keeps_states)
    outputs.push_back(
        cast(reshape(results[2], {sizes(query, 0, 2), d.ints({heads}), key_size, value_size}), state_dtype));
  return outputs;
}

/// With more heads of values than of keys, each query and key is repeated for the values that use it.
Values decompose_later_form(Decomposition& d) {
  const auto heads = d.attr<int64_t>("v_num_heads");
  const bool keeps_states = d.node().output(2) != Value();
  if (heads == 0 && keeps_states) return decompose_recurrence(d);
  Values inputs = d.inputs();
  Attrs attrs{d.attr("scale"), d.attr("update_rule")};
  for (const auto& [input, count] : {std::pair(kQuery, "q_num_heads"), std::pair(kKey, "kv_num_heads")}) {
    attrs.emplace_back(count, heads != 0 ? heads : d.attr<int64_t>(count));
    if (heads == 0) continue;
    const Value x = inputs[input], times = d.ints({heads / d.attr<int64_t>(count)});
    const Value tiled =
        d.op("Tile", {split_heads(d, x, count), d.op("Concat", {d.ints({1, 1, 1}), times}, {{"axis", 0}})});
    inputs[input] = reshape(tiled, {sizes(x, 0, 2), sizes(x, 2, 3) * times});
  }
  return d.op(keeps_states ? "ferrule::LinearAttention" : "LinearAttention", inputs, attrs, keeps_states ? 3 : 2);
}

bool has_float32_state(Node node) { return !node.input(kPast) || node.input(kPast).dtype() == DType::float32; }

constexpr Accepts kState = same(kFloats, 2);

OpBuilder& with_schema(OpBuilder& op) {
  constexpr Accepts kToken = same(kFloats);
  return op.input("query", kToken)
      .input("key", kToken)
      .input("value", kToken)
      .optional_input("past_state", kState)
      .optional_input("decay", kToken)
      .optional_input("beta", kToken)
      .output("output", kToken)
      .output("present_state", kState)
      .attr("chunk_size", 64, "A hint, which is not used.")
      .required_attr<int64_t>("kv_num_heads")
      .required_attr<int64_t>("q_num_heads")
      .attr("scale", 0.0, "0 is one over the square root of the key size.")
      .attr("update_rule", "gated_delta")
      .pure()
      .infer(infer_linear_attention);
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  const auto random = [](Ints dims) { return Sample::random(std::move(dims), -1, 1); };

  with_schema(later_form(plugin, "LinearAttention"))
      .doc("LinearAttention as in opset 29, with more heads of values than of keys, and the state after each token.")
      .optional_output("states", kState)
      .attr("v_num_heads", 0, "0 is kv_num_heads.")
      .decompose(decompose_later_form)
      .example({random({1, 3, 4}), random({1, 3, 4}), random({1, 3, 8})},
               {{"q_num_heads", 2}, {"kv_num_heads", 2}, {"v_num_heads", 4}, {"update_rule", "linear"}}, 3);

  with_schema(plugin.op("LinearAttention"))
      .doc("Adds each token's key and value to a matrix of state, from which its query reads.")
      .kernel<float>([](Prepare& prepare) { return Recurrence(prepare); },
                     {.flags = FRL_KERNEL_IGNORES_SIZES, .accepts = has_float32_state})
      .decompose(decompose_recurrence)
      .example({random({1, 3, 4}), random({1, 3, 4}), random({1, 3, 6})},
               {{"q_num_heads", 2}, {"kv_num_heads", 2}, {"update_rule", "linear"}})
      .example({random({2, 3, 8}), random({2, 3, 4}), random({2, 3, 6}), random({2, 2, 2, 3}),
                Sample::random({2, 3, 4}, -1, 0), Sample::random({2, 3, 2}, 0, 1)},
               {{"q_num_heads", 4}, {"kv_num_heads", 2}});
}

}  // namespace ferrule::ops::linear_attention
