// The ops that skl2onnx writes beside those of ai.onnx.ml.
#include <bit>

#include "op_vocabulary.hpp"

namespace ferrule::contrib {
namespace {

/// Austin Appleby's MurmurHash3, in its 32-bit form for x86.
uint32_t murmur_hash(std::string_view bytes, uint32_t hash) {
  for (size_t at = 0; at < bytes.size(); at += 4) {
    uint32_t word = 0;
    const size_t count = bytes.copy(reinterpret_cast<char*>(&word), sizeof word, at);
    hash ^= std::rotl(word * 0xCC9E2D51, 15) * 0x1B873593;
    if (count == sizeof word) hash = std::rotl(hash, 13) * 5 + 0xE6546B64;
  }
  hash ^= bytes.size();
  hash = (hash ^ hash >> 16) * 0x85EBCA6B;
  hash = (hash ^ hash >> 13) * 0xC2B2AE35;
  return hash ^ hash >> 16;
}

auto prepare_hash(Prepare& prepare) {
  return [seed = prepare.attr<uint32_t>("seed")](Call& call) {
    const View x = call.input();
    const auto strings = x.dtype() == DType::string ? x.strings() : std::vector<std::string_view>();
    const int64_t width = bytes_of(x.dtype());
    for (int64_t i = 0; uint32_t& hash : call.out<uint32_t>()) {
      hash = murmur_hash(strings.empty() ? std::string_view(x.data<char>() + i * width, width) : strings[i], seed);
      ++i;
    }
  };
}

/// Computes in float64, because |a|^2 + |b|^2 - 2ab suffers from cancellation when the distance is small.
Value decompose_distances(Decomposition& d) {
  const auto metric = d.attr<std::string>("metric");
  require(metric == "euclidean" || metric == "sqeuclidean", "metric must be euclidean or sqeuclidean, not \"", metric,
          "\"");
  const Value a = cast(d.input(0), DType::float64), b = cast(d.input(1), DType::float64);
  const auto squares = [&](Value rows, bool keep) {
    return d.op("ReduceSumSquare", {rows, d.ints({1})}, {{"keepdims", keep}});
  };
  const Value squared =
      d.op("Relu", {squares(a, true) + squares(b, false) - 2 * d.op("Gemm", {a, b}, {{"transB", 1}})});
  return cast(metric == "euclidean" ? sqrt(squared) : squared, d.input().dtype());
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  microsoft_op(plugin, "MurmurHash3")
      .doc("Hashes the bytes of each element to 32 bits.")
      .input("X", dtypes_of<int32_t, uint32_t, int64_t, uint64_t, float, double> | DType::string)
      .output("Y", dtypes_of<int32_t, uint32_t>)
      .attr("positive", 1, "Whether the result is uint32, rather than int32.")
      .attr("seed", 0)
      .infer([](Infer& infer) {
        infer.set_type(0, {is_set(infer.node(), "positive") ? DType::uint32 : DType::int32, infer.shape()});
      })
      .kernel(prepare_hash)
      .example({Sample::random({2, 3}, DType::int32)});

  microsoft_op(plugin, "CDist")
      .doc("The distance between each row of A and each row of B.")
      .input("A", kFloat)
      .input("B", kFloat)
      .output("C", kFloat)
      .attr("metric", "sqeuclidean", "euclidean, or its square.")
      .decompose(decompose_distances)
      .example({Sample::random({3, 4}), Sample::random({2, 4})});
}

}  // namespace ferrule::contrib
