// Products of many rows with a matrix that they share, or that each row picks, as in a mixture of experts.
#include <numeric>

#include "kernels/gemm.hpp"
#include "math/rules.hpp"

namespace ferrule::ops::grouped {
namespace {

enum Input { kRows, kWeights, kGroups, kBias };

void infer_grouped(Infer& infer) {
  const Shape rows = infer.shape(kRows), weights = infer.shape(kWeights), groups = infer.shape(kGroups);
  require(rows.size() == 2 && weights.size() == 3 && groups.size() == 2, "input, weights and group_indices must have ",
          "the ranks 2, 3 and 2, but are ", rows, ", ", weights, " and ", groups);
  const bool transposed = infer.attr<bool>("transB");
  const Dim depth = weights[transposed ? 2 : 1], width = weights[transposed ? 1 : 2];
  require(!conflict(rows[1], depth), "inner dimensions differ: ", rows, " x ", weights);
  require(!conflict(rows[0], groups[0]), "group_indices ", groups, " must have a row for each row of the input ", rows);
  if (infer.has_input(kBias)) {
    const Shape bias = infer.shape(kBias);
    require(bias.size() == 2 && !conflict(bias[0], weights[0]) && !conflict(bias[1], width),
            "bias must have the shape ", Shape{weights[0], width}, ", not ", bias);
  }
  infer.set_shape(0, {rows[0], groups[1], width});
}

/// Gathers the rows that have picked each group, so that the group's weights are read once, by one GEMM.
class GroupedProduct {
 public:
  explicit GroupedProduct(const Prepare& prepare)
      : picks_(prepare.size(kGroups)),
        picks_per_row_(prepare.dims(kGroups)[1]),
        groups_(prepare.dims(kWeights)[0]),
        depth_(prepare.dims(kRows)[1]),
        width_(prepare.output_dims()[2]),
        transposed_(prepare.attr<bool>("transB")) {
    prepare.scratch(((Dim(depth_) + width_) * picks_ * sizeof(float) + Dim(picks_) * sizeof(int64_t)).value());
    prepare.multiply_adds(static_cast<double>(picks_) * static_cast<double>(depth_) * static_cast<double>(width_));
  }

  void operator()(Call& call) const {
    const bool is_narrow = call.input(kGroups).dtype() == DType::int32;
    const auto group_of = [&](int64_t pick) {
      return is_narrow ? call.in<int32_t>(kGroups)[pick] : call.in<int64_t>(kGroups)[pick];
    };
    const std::span picks(call.scratch<int64_t>(), picks_);
    std::iota(picks.begin(), picks.end(), 0);
    std::ranges::sort(picks, {}, [&](int64_t pick) { return std::pair(group_of(pick), pick); });
    for (auto first = picks.begin(); first != picks.end();) {
      const int64_t group = group_of(*first);
      require(0 <= group && group < groups_, "the group index ", group, " is out of range for ", groups_, " groups");
      const auto last = std::ranges::upper_bound(first, picks.end(), group, {}, group_of);
      multiply(call, group, {first, last});
      first = last;
    }
  }

 private:
  void multiply(Call& call, int64_t group, std::span<const int64_t> picks) const {
    auto* const rows = reinterpret_cast<float*>(call.scratch<int64_t>() + picks_);
    float* const results = rows + picks_ * depth_;
    for (int64_t i = 0; const int64_t pick : picks)
      std::copy_n(call.in<float>(kRows).data() + pick / picks_per_row_ * depth_, depth_, rows + i++ * depth_);
    const float* weights = call.in<float>(kWeights).data() + group * depth_ * width_;
    const float* bias = call.input(kBias) ? call.in<float>(kBias).data() + group * width_ : nullptr;
    kernels::gemm({.m = std::ssize(picks),
                   .n = width_,
                   .k = depth_,
                   .a = {rows, depth_},
                   .b = {weights, transposed_ ? 1 : width_, transposed_ ? depth_ : 1},
                   .c = results,
                   .c_stride = width_,
                   .epilogue = {.column_bias = bias}},
                  parallel(call));
    for (int64_t i = 0; const int64_t pick : picks)
      std::copy_n(results + i++ * width_, width_, call.out<float>().data() + pick * width_);
  }

  int64_t picks_, picks_per_row_, groups_, depth_, width_;
  bool transposed_;
};

Value decompose_grouped(Decomposition& d) {
  const auto picked = [&](Input input) { return d.op("Gather", {d.input(input), d.input(kGroups)}); };
  Value weights = picked(kWeights);
  if (d.attr<bool>("transB")) weights = d.op("Transpose", {weights}, {{"perm", {0, 1, 3, 2}}});
  const Value rows = d.op("Unsqueeze", {d.input(kRows), d.ints({1, 2})});
  const Value y = d.op("Squeeze", {d.op("MatMul", {rows, weights}), d.ints({2})});
  return d.input(kBias) ? y + picked(kBias) : y;
}

/// The leading axes of A become the rows of an ordinary Gemm.
Value decompose_gemm_of_any_rank(Decomposition& d) {
  Value a = d.input(0);
  const Value b = d.input(1), c = d.attr<double>("beta") != 0 ? d.input(2) : Value();
  require(a.rank() >= 1, "A must have at least one axis");
  if (a.rank() == 2) return d.op("Gemm", d.inputs(), d.attrs().given());
  if (a.rank() > 2 && d.attr<bool>("transA")) {
    Ints order(a.rank());
    std::iota(order.begin(), order.end(), 0);
    std::swap(order.end()[-1], order.end()[-2]);
    a = d.op("Transpose", {a}, {{"perm", order}});
  }
  const auto multiply = [&](Value addend) {
    return d.op("Gemm", {d.op("Flatten", {a}, {{"axis", -1}}), b, addend}, d.attrs().given_with({{"transA", 0}}));
  };
  const int64_t columns = d.attr<bool>("transB") ? 0 : 1;
  const Value width = d.op("Shape", {b}, {{"start", columns}, {"end", columns + 1}});
  const Value shape = d.op("Concat", {d.op("Shape", {a}, {{"end", -1}}), width}, {{"axis", 0}});
  if (c) require(c.rank() <= a.rank(), "C ", c.shape(), " has more axes than the result");
  const Value addend = c && c.rank() > 1 ? d.op("Flatten", {d.op("Expand", {c, shape})}, {{"axis", -1}}) : c;
  return d.op("Reshape", {multiply(addend), shape}, {{"allowzero", 1}});
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  using S = Sample;
  const S groups = S::of({3, 2}, {0, 2, 2, 2, 1, 0}, DType::int64);
  added_in(29, plugin.op("GroupedMatMul"))
      .doc("Multiplies each row of the input by each of the matrices that its group indices pick.")
      .pure()
      .input("input", same(kFloats))
      .input("weights", same(kFloats))
      .input("group_indices", kIndices)
      .optional_input("bias", same(kFloats))
      .output("output", same(kFloats))
      .attr("transB", 0)
      .infer(infer_grouped)
      .kernel<float>([](Prepare& prepare) { return GroupedProduct(prepare); })
      .decompose(math::widened(decompose_grouped))
      .example({S::random({3, 4}), S::random({3, 4, 5}), groups, S::random({3, 5})})
      .example({S::random({3, 4}), S::random({4, 5, 4}), groups}, {{"transB", 1}});

  constexpr Accepts kFactor = same(kFloats | dtypes_of<int32_t, int64_t, uint32_t, uint64_t>);
  later_form(plugin, "Gemm")
      .doc("Gemm as in opset 29, whose A may have any rank from 1 up.")
      .input("A", kFactor)
      .input("B", kFactor)
      .optional_input("C", kFactor)
      .output("Y", kFactor)
      .attr("alpha", 1.0F)
      .attr("beta", 1.0F)
      .attr("transA", 0, "Whether the last two axes of A are swapped.")
      .attr("transB", 0)
      .decompose(decompose_gemm_of_any_rank)
      .example({S::random({2, 3, 4}), S::random({5, 4}), S::random({5})}, {{"transB", 1}})
      .example({S::random({2, 4, 3}), S::random({4, 5}), S::random({2, 1, 5})}, {{"transA", 1}, {"beta", 0.5}});
}

}  // namespace ferrule::ops::grouped
