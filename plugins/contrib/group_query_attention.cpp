// A decoder's attention in one kernel: it rotates queries and keys, appends to the cache in place, and attends.
#include <cmath>
#include <cstring>
#include <ranges>

#include "kernels/attention.hpp"
#include "op_vocabulary.hpp"

namespace ferrule::contrib::grouped {
namespace {

enum Input {
  kQuery,
  kKey,
  kValue,
  kPastKey,
  kPastValue,
  kLasts,
  kTotal,
  kCos,
  kSin,
  kPositionIds,
  kBias,
  kSinks,
  kKeyScale,
  kValueScale,
  kQueryNorm,
  kKeyNorm,
  kQueryLengths
};
enum Output { kResult, kPresentKey, kPresentValue, kScores };

struct Sizes {
  explicit Sizes(Node node) : heads(node.attr<int64_t>("num_heads")), shared(node.attr<int64_t>("kv_num_heads")) {
    require(shared > 0 && heads > 0 && heads % shared == 0 && heads < 1 << 20, "num_heads ", heads,
            " must be a positive multiple of kv_num_heads ", shared);
    const Shape query = node.input(kQuery).shape();
    require(query.size() == 3, "query must be [batch,length,hidden], not ", query);
    const int64_t parts = node.input(kKey) ? heads : heads + 2 * shared;
    if (query[2].known()) size = query[2].value() / parts;
    require(!conflict(size * parts, query[2]), "a width of ", query[2], " does not divide into ", parts, " heads");
  }

  int64_t heads, shared;
  Dim size;  // Of a head.
};

void refuse_unsupported(Node node) {
  const auto is_plain = [&](Input scale, const char* type) {
    return !node.input(scale) && node.attr<std::string>(type) == "NONE";
  };
  require_supported(is_plain(kKeyScale, "k_quant_type") && is_plain(kValueScale, "v_quant_type"), "a quantised cache");
  require_supported(!node.output(kScores), "output_qk");
  require_supported(!node.attr<bool>("sliding_window_cache"), "sliding_window_cache");
  require_supported(!node.input(kQueryNorm) && !node.input(kKeyNorm), "normalising by q_norm_weight and k_norm_weight");
  require_supported(!node.input(kQueryLengths), "query_seqlens");
}

void infer_attention(Infer& infer) {
  const Node node = infer.node();
  refuse_unsupported(node);
  require(
      is_set(node, "causal") || (node.attr<int64_t>("causal") == 0 && node.attr<int64_t>("local_window_size") == -1),
      "causal must be 1, or 0 with no local_window_size");
  for (const Input first : {kKey, kPastKey, kCos}) {
    require(infer.has_input(first) == infer.has_input(first + 1), "inputs ", +first, " and ", first + 1,
            " must be given together");
  }
  const Sizes sizes(node);
  const Dim batch = infer.shape()[0], length = infer.shape()[1], size = sizes.size;
  const auto expect = [&](int64_t input, const char* name, const Shape& shape) {
    if (infer.has_input(input)) require_fit(name, infer.shape(input), shape);
  };
  expect(kKey, "key", {batch, length, sizes.shared * size});
  expect(kValue, "value", {batch, length, sizes.shared * size});
  expect(kPastKey, "past_key", {batch, sizes.shared, Dim(), size});
  const Dim past = infer.has_input(kPastKey) ? infer.shape(kPastKey)[2] : 0;
  expect(kPastValue, "past_value", {batch, sizes.shared, past, size});
  expect(kPositionIds, "position_ids", {batch, length});
  expect(kBias, "attention_bias", {Dim(), Dim(), length, Dim()});
  expect(kSinks, "head_sink", {sizes.heads});
  require(!conflict(product(infer.shape(kLasts)), batch), "seqlens_k ", infer.shape(kLasts),
          " must have one number for each of ", batch, " items");
  require(!conflict(product(infer.shape(kTotal)), 1), "total_sequence_length must be one number");
  if (is_set(node, "do_rotary")) {
    require(infer.has_input(kCos), "do_rotary needs cos_cache and sin_cache");
    expect(kCos, "cos_cache", Shape(2));
    expect(kSin, "sin_cache", infer.shape(kCos));
    require(!conflict(max(2 * infer.shape(kCos)[1], size), size), "cos_cache ", infer.shape(kCos),
            " is too wide for heads of ", size);
  }

  // The total is not required: that would make a plan for each of its values.
  const std::optional<Shape> total = infer.elements(kTotal);
  const Shape present{batch, sizes.shared, total ? max(past, total->front()) : Dim(), size};
  infer.set_shape(kResult, {batch, length, sizes.heads * size});
  infer.set_shape(kPresentKey, present);
  infer.set_shape(kPresentValue, present);
}

template <class T>
kernels::Heads<T> heads_in(View cache) {
  return {cache.data<T>(), cache.stride(0), cache.stride(1), cache.stride(2)};
}

/// A query that sees no key gives zeros: the window may have left it only padding, or the bias may hide the rest.
void zero_masked_queries(const kernels::Attention& problem) {
  for (int64_t query = 0; query < problem.queries; ++query) {
    const int64_t next = problem.position + query + 1, end = std::min(next, problem.keys);
    const int64_t begin = std::clamp<int64_t>(next - problem.window, 0, end);
    if (begin < end && problem.mask.data == nullptr) continue;
    for (int64_t head = 0; head < problem.heads; ++head) {
      const auto is_hidden = [&](int64_t key) { return problem.mask.row(0, head, query)[key] == -INFINITY; };
      if (std::ranges::all_of(std::views::iota(begin, end), is_hidden))
        std::fill_n(problem.out.row(0, head, query), problem.width, 0.0F);
    }
  }
}

template <class T>
class Kernel {
 public:
  explicit Kernel(Prepare& prepare)
      : batch_(prepare.dims()[0]),
        causal_(is_set(prepare.node(), "causal")),
        rotates_(is_set(prepare.node(), "do_rotary")),
        interleaved_(is_set(prepare.node(), "rotary_interleaved")),
        smooth_(is_set(prepare.node(), "smooth_softmax")) {
    const Sizes sizes(prepare.node());
    const int64_t size = sizes.size.value();
    const auto scale = prepare.attr<float>("scale");
    shared_ = sizes.shared;
    plan_ = {.heads = sizes.heads,
             .group = sizes.heads / shared_,
             .queries = prepare.dims()[1],
             .depth = size,
             .width = size,
             .scale = scale != 0 ? scale : 1 / std::sqrt(static_cast<float>(size)),
             .softcap = prepare.attr<float>("softcap")};
    if (const auto window = prepare.attr<int64_t>("local_window_size"); window >= 0)
      plan_.window = std::min(window, plan_.window);
    ScratchPlan scratch(prepare);
    queries_at_ = scratch.take<float>(item_size());
    results_at_ = scratch.take<float>(std::same_as<T, float> ? 0 : item_size());
    sinks_at_ = scratch.take<float>(plan_.heads);
    own_at_ = scratch.take(kernels::attention_scratch_size(size, size, prepare.threads()));
  }

  void operator()(Call& call) const {
    const int64_t total = call.in<int32_t>(kTotal)[0], cached = call.input(kPastKey) ? call.input(kPastKey).dim(2) : 0;
    require(total >= plan_.queries, "total_sequence_length is ", total, ", but there are ", plan_.queries,
            " new tokens");
    const int64_t length = std::max(total, cached);
    bool appends = call.input(kPastKey) && length == cached + plan_.queries;
    for (int64_t item = 0; item < batch_; ++item) {
      const int64_t past = past_of(call, item), keys = keys_of(call, item);
      require(past >= 0 && past <= cached && keys >= 0 && keys <= length, "seqlens_k of item ", item, " is ", keys - 1,
              ", which does not fit ", cached, " cached and ", plan_.queries, " new tokens");
      appends = appends && past == cached;
    }
    const auto keys = present(call, kPresentKey, kPastKey, length, appends);
    const auto values = present(call, kPresentValue, kPastValue, length, appends);
    for (int64_t item = 0; item < batch_; ++item) {
      call.parallel_for(plan_.queries, 16, [&](int64_t begin, int64_t end) {
        for (int64_t token = begin; token < end; ++token) admit(call, item, token, keys, values);
      });
      attend(call, item);
    }
  }

 private:
  int64_t item_size() const { return plan_.queries * plan_.heads * plan_.depth; }
  static int64_t keys_of(const Call& call, int64_t item) { return int64_t{call.in<int32_t>(kLasts)[item]} + 1; }
  bool is_first_prompt(const Call& call) const { return call.in<int32_t>(kTotal)[0] == plan_.queries; }
  /// A first prompt starts the cache again, and may be padded at its end.
  int64_t past_of(const Call& call, int64_t item) const {
    return is_first_prompt(call) ? 0 : keys_of(call, item) - plan_.queries;
  }
  /// Which row of angles rotates a token. In a first prompt, every item counts on from the very first position id.
  int64_t position_of(const Call& call, int64_t item, int64_t token) const {
    if (!call.input(kPositionIds)) return past_of(call, item) + token;
    const auto ids = call.in<int64_t>(kPositionIds);
    if (!is_first_prompt(call)) return ids[item * plan_.queries + token];
    return std::min(ids[0], kernels::Attention::kAll) + token;
  }

  /// Makes an output that holds each item's past, and zeros after that unless new tokens will fill it.
  kernels::Heads<T> present(const Call& call, Output output, Input input, int64_t length, bool appends) const {
    const View past = call.input(input);
    const int64_t size = plan_.depth;
    if (past) require_fit("the cache", to_shape(past.dims()), {batch_, shared_, call.input(kPastKey).dim(2), size});
    if (appends) return heads_in<T>(call.extend(output, input, 2, length));
    const View made = call.allocate(output, dtype_of<T>, {batch_, shared_, length, size});
    std::memset(made.data(), 0, made.byte_size());
    for (int64_t i = 0; past && i < batch_ * shared_; ++i) {
      std::copy_n(heads_in<T>(past).row(i / shared_, i % shared_, 0), past_of(call, i / shared_) * size,
                  made.data<T>() + i * length * size);
    }
    return heads_in<T>(made);
  }

  template <class To>
  void rotate(const T* from, To* to, const T* cos, const T* sin, int64_t pairs) const {
    const int64_t step = interleaved_ ? 2 : 1, partner = interleaved_ ? 1 : pairs;
    for (int64_t i = 0, at = 0; i < pairs; ++i, at += step) {
      const float real = from[at], imaginary = from[at + partner];
      to[at] = To(real * cos[i] - imaginary * sin[i]);
      to[at + partner] = To(real * sin[i] + imaginary * cos[i]);
    }
    std::copy(from + 2 * pairs, from + plan_.depth, to + 2 * pairs);
  }

  /// Puts one token's queries in scratch memory, and its keys and values in the cache.
  void admit(const Call& call, int64_t item, int64_t token, kernels::Heads<T> keys, kernels::Heads<T> values) const {
    const int64_t row = item * plan_.queries + token, place = past_of(call, item) + token, size = plan_.depth;
    const T* q = call.in<T>(kQuery).data() + row * call.input(kQuery).dim(2);
    const T* k = call.input(kKey) ? call.in<T>(kKey).data() + row * shared_ * size : q + plan_.heads * size;
    const T* v = call.input(kKey) ? call.in<T>(kValue).data() + row * shared_ * size : k + shared_ * size;

    const int64_t pairs = rotates_ ? call.input(kCos).dim(1) : 0;
    const int64_t position = rotates_ ? position_of(call, item, token) : 0;
    require(!rotates_ || (0 <= position && position < call.input(kCos).dim(0)), "position ", position,
            " is beyond the model's table of angles");
    const T *cos = call.in<T>(kCos).data() + position * pairs, *sin = call.in<T>(kSin).data() + position * pairs;
    float* queries = scratch_at<float>(call, queries_at_) + token * plan_.heads * size;
    for (int64_t head = 0; head < plan_.heads; ++head) rotate(q + head * size, queries + head * size, cos, sin, pairs);
    for (int64_t head = 0; head < shared_; ++head) {
      rotate(k + head * size, keys.row(item, head, place), cos, sin, pairs);
      std::copy_n(v + head * size, size, values.row(item, head, place));
    }
  }

  /// `widened` holds the numbers, if they are not float32 already.
  kernels::Heads<const float> bias_of(View bias, int64_t item, int64_t keys, std::vector<float>& widened) const {
    const Shape fitting{bias.dim(0) == 1 ? 1 : batch_, bias.dim(1) == 1 ? 1 : plan_.heads, plan_.queries,
                        std::max(keys, bias.dim(3))};
    require_fit("attention_bias", to_shape(bias.dims()), fitting);
    const auto own = heads_in<const T>(bias);
    const T* first = own.row(bias.dim(0) == 1 ? 0 : item, 0, 0);
    const int64_t head_stride = bias.dim(1) == 1 ? 0 : own.head_stride;
    if constexpr (std::same_as<T, float>) {
      return {first, 0, head_stride, own.row_stride};
    } else {
      widened.assign(first, first + (plan_.heads - 1) * head_stride + (plan_.queries - 1) * own.row_stride + keys);
      return {widened.data(), 0, head_stride, own.row_stride};
    }
  }

  void attend(Call& call, int64_t item) const {
    if (item_size() == 0) return;
    T* out = call.out<T>().data() + item * item_size();
    kernels::Attention problem = plan_;
    problem.keys = keys_of(call, item);
    if (causal_) problem.position = past_of(call, item);
    problem.q = {scratch_at<float>(call, queries_at_), 0, plan_.depth, plan_.heads * plan_.depth};
    problem.out = {scratch_at<float>(call, results_at_), 0, plan_.depth, plan_.heads * plan_.depth};
    if constexpr (std::same_as<T, float>) problem.out.data = out;
    std::vector<float> widened;
    if (call.input(kBias)) problem.mask = bias_of(call.input(kBias), item, problem.keys, widened);
    if (smooth_ || call.input(kSinks)) {
      auto* sinks = scratch_at<float>(call, sinks_at_);
      std::fill(std::ranges::copy(call.in<T>(kSinks), sinks).out, sinks + plan_.heads, 0.0F);
      problem.sinks = sinks;
    }
    const auto cache = [&](Output output) {
      auto heads = heads_in<const T>(call.output(output));
      heads.data = heads.row(item, 0, 0);
      return heads;
    };
    kernels::attend(problem, cache(kPresentKey), cache(kPresentValue), call.scratch() + own_at_, threads_of(call));
    zero_masked_queries(problem);
    if constexpr (!std::same_as<T, float>) kernels::convert(problem.out.data, out, item_size());
  }

  int64_t batch_, shared_;
  bool causal_, rotates_, interleaved_, smooth_;
  kernels::Attention plan_;  // For one item.
  int64_t queries_at_, results_at_, sinks_at_, own_at_;
};

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  using S = Sample;
  const Accepts t = kSingleOrHalf;
  const auto int32s = [](Ints dims, Floats values) { return S::of(std::move(dims), std::move(values), DType::int32); };
  const S past = S::random({2, 1, 3, 4}), angles = S::random({6, 2}, -1, 1), kv = S::random({2, 3, 4});
  microsoft_op(plugin, "GroupQueryAttention")
      .doc("Causal attention in which groups of heads share keys and values, with a cache and rotary positions.")
      .input("query", t)
      .optional_input("key", t)
      .optional_input("value", t)
      .optional_input("past_key", t)
      .optional_input("past_value", t)
      .input("seqlens_k", DType::int32)
      .input("total_sequence_length", DType::int32)
      .optional_input("cos_cache", t)
      .optional_input("sin_cache", t)
      .optional_input("position_ids", DType::int64)
      .optional_input("attention_bias", t)
      .optional_input("head_sink", t)
      .optional_input("k_scale", DType::float32)
      .optional_input("v_scale", DType::float32)
      .optional_input("q_norm_weight", t)
      .optional_input("k_norm_weight", t)
      .optional_input("query_seqlens", DType::int32)
      .output("output", t)
      .output("present_key", t)
      .output("present_value", t)
      .optional_output("output_qk", t)
      .required_attr<int64_t>("num_heads")
      .required_attr<int64_t>("kv_num_heads")
      .attr("scale", 0.0F, "0 is one over the square root of the head size.")
      .attr("softcap", 0.0F)
      .attr("local_window_size", -1, "How many keys a query sees, its own included; -1 is all.")
      .attr("causal", 1, "Whether a query sees only the keys up to its own.")
      .attr("sliding_window_cache", 0, "Must be 0.")
      .attr("do_rotary", 0)
      .attr("rotary_interleaved", 0)
      .attr("smooth_softmax", -1, "1 adds a score of 0, whose value is zero.")
      .attr("qk_output", 0)
      .attr("k_quant_type", "NONE")
      .attr("v_quant_type", "NONE")
      .optional_attr<int64_t>("kv_cache_bit_width")
      .optional_attr<double>("qk_norm_epsilon")
      .optional_attr<double>("q_norm_epsilon")
      .optional_attr<double>("k_norm_epsilon")
      .infer(infer_attention)
      .kernel<float, Float16>([]<class T>(Prepare& prepare) { return Kernel<T>(prepare); },
                              {.growing_inputs = FRL_BIT(kPastKey) | FRL_BIT(kPastValue) | FRL_BIT(kBias)})
      .example({S::random({2, 1, 16}), {}, {}, past, past, int32s({2}, {3, 3}), int32s({}, {4}), angles, angles},
               {{"num_heads", 2}, {"kv_num_heads", 1}, {"do_rotary", 1}})
      .example({S::random({2, 3, 8}), kv, kv, {}, {}, int32s({2}, {2, 2}), int32s({1}, {3})},
               {{"num_heads", 2}, {"kv_num_heads", 1}, {"local_window_size", 2}});
}

}  // namespace ferrule::contrib::grouped
