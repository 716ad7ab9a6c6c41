// A decoder's attention in one kernel: it rotates queries and keys, appends to the cache in place, and attends.
#include <cmath>
#include <cstring>
#include <ranges>

#include "attention_cache.hpp"
#include "kernels/attention.hpp"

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
  Dim size;  // The size of one head.
};

/// Returns the bit width of a quantised KV cache, or 0 if the cache is not quantised.
int64_t cache_bits(Node node) {
  const auto is_quantized = [&](Input scale, const char* type) {
    require((node.attr<std::string>(type) != "NONE") == (node.input(scale) != Value()), type,
            " and its scale must be given together");
    return node.input(scale) != Value();
  };
  const bool has_key_codes = is_quantized(kKeyScale, "k_quant_type");
  require(has_key_codes == is_quantized(kValueScale, "v_quant_type"),
          "keys and values must both be quantised, or neither");
  const auto bits = has_key_codes ? node.attr_or<int64_t>("kv_cache_bit_width", 0) : 0;
  require(!has_key_codes || bits == 4 || bits == 8, "kv_cache_bit_width must be 4 or 8, not ", bits);
  return bits;
}

DType cache_dtype(Node node) {
  const int64_t bits = cache_bits(node);
  return bits == 0 ? node.input().dtype() : bits == 8 ? DType::int8 : DType::uint8;
}

/// The length of the cache's last axis, for heads of `size`.
Dim cache_width(Node node, Dim size) { return cache_bits(node) == 4 ? ceil_div(size, 2) : size; }

void infer_attention(Infer& infer) {
  const Node node = infer.node();
  require_supported(!node.output(kScores), "output_qk");
  require(
      is_set(node, "causal") || (node.attr<int64_t>("causal") == 0 && node.attr<int64_t>("local_window_size") == -1),
      "causal must be 1, or 0 with no local_window_size");
  for (const Input first : {kKey, kPastKey, kCos, kQueryNorm}) {
    require(infer.has_input(first) == infer.has_input(first + 1), "inputs ", +first, " and ", first + 1,
            " must be given together");
  }
  const Sizes sizes(node);
  const Dim batch = infer.shape()[0], length = infer.shape()[1], size = sizes.size;
  const auto expect = [&](int64_t input, const char* name, const Shape& shape) {
    if (infer.has_input(input)) require_fit(name, infer.shape(input), shape);
  };
  // With no new keys, `past_key` holds all of them, because the node shares another layer's KV cache.
  const Dim new_keys = infer.has_input(kKey) && infer.rank(kKey) == 3 ? infer.shape(kKey)[1] : length;
  expect(kKey, "key", {batch, conflict(new_keys, 0) ? length : new_keys, sizes.shared * size});
  expect(kValue, "value", {batch, new_keys, sizes.shared * size});
  const Dim width = cache_width(node, size);
  expect(kPastKey, "past_key", {batch, sizes.shared, Dim(), width});
  const Dim past = infer.has_input(kPastKey) ? infer.shape(kPastKey)[2] : 0;
  expect(kPastValue, "past_value", {batch, sizes.shared, past, width});
  require(!infer.has_input(kPastKey) || infer.dtype(kPastKey) == cache_dtype(node), "the cache must be ",
          cache_dtype(node));
  for (const Input scale : {kKeyScale, kValueScale}) {
    const Dim count = infer.has_input(scale) ? product(infer.shape(scale)) : 1;
    require(!conflict(count, 1) || !conflict(count, sizes.shared * size),
            "a cache needs one scale, or one for each channel, not ", count);
  }
  const bool is_windowed = node.attr<bool>("sliding_window_cache");
  require(!is_windowed || (infer.has_input(kPastKey) && node.attr<int64_t>("local_window_size") > 0),
          "sliding_window_cache needs a past, and a positive local_window_size");
  expect(kQueryNorm, "q_norm_weight", {size});
  expect(kKeyNorm, "k_norm_weight", {size});
  expect(kQueryLengths, "query_seqlens", {batch});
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

  // The total length is used only if it is already known. Requiring it would force a new plan for each value.
  const std::optional<Shape> total = infer.elements(kTotal);
  const Shape present{batch, sizes.shared, is_windowed ? past : total ? max(past, total->front()) : Dim(), width};
  infer.set_shape(kResult, {batch, length, sizes.heads * size});
  infer.set_type(kPresentKey, {cache_dtype(node), present});
  infer.set_type(kPresentValue, {cache_dtype(node), present});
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

/// The sequence positions of one batch item, counted from the start of its sequence.
struct Progress {
  int64_t past;     // The position of its first query.
  int64_t queries;  // How many of its queries are not padding.
  int64_t total;    // How many keys it has after this step.
};

/// The keys and values of one item, whose first row is at the position `start`.
template <class T>
struct Rows {
  kernels::Heads<T> keys, values;
  int64_t start = 0;
};

template <class T>
class Kernel {
 public:
  explicit Kernel(Prepare& prepare)
      : batch_(prepare.dims()[0]),
        causal_(is_set(prepare.node(), "causal")),
        rotates_(is_set(prepare.node(), "do_rotary")),
        interleaved_(is_set(prepare.node(), "rotary_interleaved")),
        smooth_(is_set(prepare.node(), "smooth_softmax")),
        windowed_(prepare.attr<bool>("sliding_window_cache")),
        has_new_keys_(!prepare.has_input(kKey) || prepare.dims(kKey)[1] > 0),
        bits_(cache_bits(prepare.node())),
        cache_dtype_(cache_dtype(prepare.node())),
        query_epsilon_(prepare.attr_or("q_norm_epsilon", prepare.attr<float>("qk_norm_epsilon"))),
        key_epsilon_(prepare.attr_or("k_norm_epsilon", prepare.attr<float>("qk_norm_epsilon"))) {
    const Sizes sizes(prepare.node());
    const int64_t size = sizes.size.value();
    const auto scale = prepare.attr<float>("scale");
    shared_ = sizes.shared;
    cache_width_ = cache_width(prepare.node(), size).value();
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
    require(total >= plan_.queries || windowed_, "total_sequence_length is ", total, ", but there are ", plan_.queries,
            " new tokens");
    require(!windowed_ || cached >= plan_.window, "a cache of ", cached, " tokens cannot hold a window of ",
            plan_.window);
    const int64_t length = windowed_ ? cached : std::max(total, cached);
    for (const Input past : {kPastKey, kPastValue}) {
      if (call.input(past))
        require_fit("the cache", to_shape(call.input(past).dims()), {batch_, shared_, cached, cache_width_});
    }
    bool appends = call.input(kPastKey) && length == cached + (has_new_keys_ ? plan_.queries : 0);
    for (int64_t item = 0; item < batch_; ++item) {
      const Progress at = progress_of(call, item);
      require(at.past >= 0 && at.total >= 0 &&
                  (windowed_ ? at.total <= total
                             : known_keys(at) <= cached && at.total <= length && at.past + at.queries <= length),
              "seqlens_k of item ", item, " is ", at.total - 1, ", which does not fit ", cached, " cached and ",
              at.queries, " new tokens");
      appends = appends && known_keys(at) == cached && at.queries == plan_.queries;
    }
    const bool is_plain = !windowed_ && bits_ == 0 && call.output(kPresentKey) && call.output(kPresentValue);
    for (const auto& [output, input] : kCaches) {
      if (call.output(output)) appends&& is_plain ? call.extend(output, input, 2, length) : zeros(call, output, length);
    }
    for (int64_t item = 0; item < batch_; ++item)
      is_plain ? run_in_presents(call, item, appends) : run_on_copy(call, item);
  }

 private:
  static constexpr std::pair<Output, Input> kCaches[] = {{kPresentKey, kPastKey}, {kPresentValue, kPastValue}};

  int64_t item_size() const { return plan_.queries * plan_.heads * plan_.depth; }

  /// Without query_seqlens, a first prompt starts the cache again, and may be padded at its end.
  bool is_first_prompt(const Call& call) const {
    return !call.input(kQueryLengths) && call.in<int32_t>(kTotal)[0] == plan_.queries;
  }

  Progress progress_of(const Call& call, int64_t item) const {
    const int64_t total = int64_t{call.in<int32_t>(kLasts)[item]} + 1;
    const int64_t queries = call.input(kQueryLengths) ? call.in<int32_t>(kQueryLengths)[item] : plan_.queries;
    require(0 <= queries && queries <= plan_.queries, "query_seqlens of item ", item, " is ", queries,
            ", but there are ", plan_.queries, " new tokens");
    return {is_first_prompt(call) ? 0 : total - queries, queries, total};
  }

  /// How many of the item's keys come from the past.
  int64_t known_keys(const Progress& at) const { return has_new_keys_ ? at.past : at.total; }

  /// Returns a token's row in the cos and sin caches. In a first prompt, all items count up from the first position id.
  int64_t position_of(const Call& call, int64_t item, int64_t past, int64_t token) const {
    if (!call.input(kPositionIds)) return past + token;
    const auto ids = call.in<int64_t>(kPositionIds);
    if (!is_first_prompt(call)) return ids[item * plan_.queries + token];
    return std::min(ids[0], kernels::Attention::kAll) + token;
  }

  View zeros(const Call& call, Output output, int64_t length) const {
    const View made = call.allocate(output, cache_dtype_, {batch_, shared_, length, cache_width_});
    std::memset(made.data(), 0, made.byte_size());
    return made;
  }

  /// Runs the usual case, with the present outputs as the KV cache. `has_past` says that they already hold the past.
  void run_in_presents(Call& call, int64_t item, bool has_past) const {
    const Progress at = progress_of(call, item);
    const auto prepared = [&](Output output, Input input) {
      auto rows = heads_in<T>(call.output(output));
      rows.data = rows.row(item, 0, 0);
      for (int64_t head = 0; !has_past && known_keys(at) > 0 && head < shared_; ++head)
        std::copy_n(heads_in<T>(call.input(input)).row(item, head, 0), known_keys(at) * plan_.depth,
                    rows.row(0, head, 0));
      return rows;
    };
    const Rows<T> rows{prepared(kPresentKey, kPastKey), prepared(kPresentValue, kPastValue)};
    admit(call, item, at, rows);
    attend(call, item, at, rows);
  }

  /// Runs attention on an unquantised copy of the KV cache, and then stores the copy. This serves a cache that is
  /// windowed, quantised, or not an output of the node.
  void run_on_copy(Call& call, int64_t item) const {
    const Progress at = progress_of(call, item);
    const auto first_held = [&](int64_t total) {
      return windowed_ ? total - resident_tokens(total, call.input(kPastKey).dim(2), plan_.window) : 0;
    };
    const int64_t start = first_held(known_keys(at)), count = std::max(at.total, at.past + at.queries) - start,
                  size = plan_.depth;
    require(at.past >= start, "the cache no longer holds the keys that item ", item, " needs");
    const Array copy = Array::create(call.context(), dtype_of<T>, {2, shared_, count, size});
    const kernels::Heads<T> both{copy.data<T>(), shared_ * count * size, count * size, size};
    // Calls `visit(codec, head, numbers, row)` for the positions from `begin` to `end` of a cache that starts at
    // `first`.
    const auto for_each_row = [&](int64_t which, View cache, int64_t first, int64_t begin, int64_t end, auto visit) {
      const RowCodec<T> codec(size, bits_, call.in<float>(kKeyScale + which));
      for (int64_t head = 0; head < shared_; ++head) {
        for (int64_t position = begin; position < end; ++position) {
          const int64_t offset =
              cache ? item * cache.stride(0) + head * cache.stride(1) + (position - first) * cache.stride(2) : 0;
          visit(codec, head, both.row(which, head, position - start),
                cache ? cache.data<std::byte>() + bytes_of(cache_dtype_, offset) : nullptr);
        }
      }
    };
    for (const int64_t which : {0, 1}) {
      for_each_row(which, call.input(kPastKey + which), start, start, known_keys(at),
                   [](auto& codec, int64_t head, T* numbers, std::byte* row) { codec.read(row, head, numbers); });
    }
    const Rows<T> rows{both, {both.row(1, 0, 0), 0, both.head_stride, size}, start};
    admit(call, item, at, rows);
    for (const int64_t which : {0, 1}) {
      for_each_row(which, {}, start, known_keys(at), at.total,
                   [](auto& codec, int64_t head, T* numbers, std::byte*) { codec.round(numbers, head); });
      const View present = call.output(kPresentKey + which);
      const int64_t first = first_held(at.total);
      require(first >= start, "the cache no longer holds the keys that item ", item, " needs");
      if (present)
        for_each_row(which, present, first, first, at.total,
                     [](auto& codec, int64_t head, T* numbers, std::byte* row) { codec.write(numbers, head, row); });
    }
    attend(call, item, at, rows);
  }

  /// Applies RMS normalisation to one head, in place.
  template <class Number>
  static void normalize(Number* head, std::span<const T> weights, float epsilon) {
    float squares = 0;
    for (size_t i = 0; i < weights.size(); ++i) squares += float{head[i]} * float{head[i]};
    const float factor = 1 / std::sqrt(squares / static_cast<float>(weights.size()) + epsilon);
    for (size_t i = 0; i < weights.size(); ++i) head[i] = Number(head[i] * factor * weights[i]);
  }

  /// Applies the rotary embedding to the first `pairs` pairs of one head, in place.
  template <class Number>
  void rotate(Number* head, const T* cos, const T* sin, int64_t pairs) const {
    const int64_t step = interleaved_ ? 2 : 1, partner = interleaved_ ? 1 : pairs;
    for (int64_t i = 0, at = 0; i < pairs; ++i, at += step) {
      const float real = head[at], imaginary = head[at + partner];
      head[at] = Number(real * cos[i] - imaginary * sin[i]);
      head[at + partner] = Number(real * sin[i] + imaginary * cos[i]);
    }
  }

  /// Puts an item's queries in scratch memory, and its new keys and values in the cache.
  void admit(const Call& call, int64_t item, const Progress& at, const Rows<T>& rows) const {
    call.parallel_for(at.queries, 16, [&](int64_t begin, int64_t end) {
      for (int64_t token = begin; token < end; ++token) admit_token(call, item, at.past, token, rows);
    });
  }

  void admit_token(const Call& call, int64_t item, int64_t past, int64_t token, const Rows<T>& rows) const {
    const int64_t row = item * plan_.queries + token, place = past + token - rows.start, size = plan_.depth;
    const int64_t pairs = rotates_ ? call.input(kCos).dim(1) : 0;
    const int64_t position = rotates_ ? position_of(call, item, past, token) : 0;
    require(!rotates_ || (0 <= position && position < call.input(kCos).dim(0)), "position ", position,
            " is beyond the model's table of angles");
    const T *cos = call.in<T>(kCos).data() + position * pairs, *sin = call.in<T>(kSin).data() + position * pairs;
    const auto turn = [&](const T* from, auto* to, Input norm, float epsilon) {
      std::copy_n(from, size, to);
      if (call.input(norm)) normalize(to, call.in<T>(norm), epsilon);
      rotate(to, cos, sin, pairs);
    };

    const T* q = call.in<T>(kQuery).data() + row * call.input(kQuery).dim(2);
    float* queries = scratch_at<float>(call, queries_at_) + token * plan_.heads * size;
    for (int64_t head = 0; head < plan_.heads; ++head)
      turn(q + head * size, queries + head * size, kQueryNorm, query_epsilon_);
    if (!has_new_keys_) return;
    const T* k = call.input(kKey) ? call.in<T>(kKey).data() + row * shared_ * size : q + plan_.heads * size;
    const T* v = call.input(kKey) ? call.in<T>(kValue).data() + row * shared_ * size : k + shared_ * size;
    for (int64_t head = 0; head < shared_; ++head) {
      turn(k + head * size, rows.keys.row(0, head, place), kKeyNorm, key_epsilon_);
      std::copy_n(v + head * size, size, rows.values.row(0, head, place));
    }
  }

  /// Returns one batch item's attention bias as float32. If that needs a conversion, `widened` holds the result.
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

  void attend(Call& call, int64_t item, const Progress& at, const Rows<T>& rows) const {
    if (item_size() == 0) return;
    T* out = call.out<T>().data() + item * item_size();
    kernels::Attention problem = plan_;
    problem.queries = at.queries;
    problem.keys = at.total - rows.start;
    if (causal_) problem.position = at.past - rows.start;
    problem.q = {scratch_at<float>(call, queries_at_), 0, plan_.depth, plan_.heads * plan_.depth};
    problem.out = {scratch_at<float>(call, results_at_), 0, plan_.depth, plan_.heads * plan_.depth};
    if constexpr (std::same_as<T, float>) problem.out.data = out;
    std::vector<float> widened;
    if (call.input(kBias)) {
      problem.mask = bias_of(call.input(kBias), item, at.total, widened);
      problem.mask.data += rows.start;
    }
    if (smooth_ || call.input(kSinks)) {
      auto* sinks = scratch_at<float>(call, sinks_at_);
      std::fill(std::ranges::copy(call.in<T>(kSinks), sinks).out, sinks + plan_.heads, 0.0F);
      problem.sinks = sinks;
    }
    const auto to_read = [](kernels::Heads<T> heads) {
      return kernels::Heads<const T>{heads.data, 0, heads.head_stride, heads.row_stride};
    };
    if (at.queries > 0)
      kernels::attend(problem, to_read(rows.keys), to_read(rows.values), call.scratch() + own_at_, threads_of(call));
    std::fill(problem.out.data + at.queries * plan_.heads * plan_.depth, problem.out.data + item_size(), 0.0F);
    zero_masked_queries(problem);
    if constexpr (!std::same_as<T, float>) kernels::convert(problem.out.data, out, item_size());
  }

  int64_t batch_, shared_, cache_width_;
  bool causal_, rotates_, interleaved_, smooth_, windowed_, has_new_keys_;
  int64_t bits_;
  DType cache_dtype_;
  float query_epsilon_, key_epsilon_;
  kernels::Attention plan_;  // The attention problem for a single batch item.
  int64_t queries_at_, results_at_, sinks_at_, own_at_;
};

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  using S = Sample;
  const Accepts t = kSingleOrHalf, cache = same(t.dtypes | kBytes, 2);
  const auto int32s = [](Ints dims, Floats values) { return S::of(std::move(dims), std::move(values), DType::int32); };
  const S past = S::random({2, 1, 3, 4}), angles = S::random({6, 2}, -1, 1), kv = S::random({2, 3, 4});
  microsoft_op(plugin, "GroupQueryAttention")
      .doc("Causal attention in which groups of heads share keys and values, with a cache and rotary positions.")
      .input("query", t)
      .optional_input("key", t)
      .optional_input("value", t)
      .optional_input("past_key", cache)
      .optional_input("past_value", cache)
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
      .optional_output("present_key", cache)
      .optional_output("present_value", cache)
      .optional_output("output_qk", t)
      .required_attr<int64_t>("num_heads")
      .required_attr<int64_t>("kv_num_heads")
      .attr("scale", 0.0F, "0 is one over the square root of the head size.")
      .attr("softcap", 0.0F)
      .attr("local_window_size", -1, "How many keys a query sees, its own included; -1 is all.")
      .attr("causal", 1, "Whether a query sees only the keys up to its own.")
      .attr("sliding_window_cache", 0, "Whether the cache keeps its size, and drops tokens that have left the window.")
      .attr("do_rotary", 0)
      .attr("rotary_interleaved", 0)
      .attr("smooth_softmax", -1, "1 adds a score of 0, whose value is zero.")
      .attr("qk_output", 0)
      .attr("k_quant_type", "NONE")
      .attr("v_quant_type", "NONE")
      .optional_attr<int64_t>("kv_cache_bit_width")
      .attr("qk_norm_epsilon", 1e-6F)
      .optional_attr<double>("q_norm_epsilon")
      .optional_attr<double>("k_norm_epsilon")
      .infer(infer_attention)
      .kernel<float, Float16>([]<class T>(Prepare& prepare) { return Kernel<T>(prepare); },
                              {.growing_inputs = FRL_BIT(kPastKey) | FRL_BIT(kPastValue) | FRL_BIT(kBias)})
      .example({S::random({2, 1, 16}), {}, {}, past, past, int32s({2}, {3, 3}), int32s({}, {4}), angles, angles},
               {{"num_heads", 2}, {"kv_num_heads", 1}, {"do_rotary", 1}}, 3)
      .example({S::random({2, 3, 8}), kv, kv, {}, {}, int32s({2}, {2, 2}), int32s({1}, {3})},
               {{"num_heads", 2}, {"kv_num_heads", 1}, {"local_window_size", 2}}, 3);
}

}  // namespace ferrule::contrib::grouped
