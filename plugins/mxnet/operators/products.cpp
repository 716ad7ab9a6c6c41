// Products of matrices and tensors.
#include "operators/rules.hpp"

namespace ferrule::mxnet {
namespace {

Value matrix_product(Value a, Value b) { return apply("MatMul", {a, b}); }

Value fully_connected(const Op& op) {
  const Value weights = op.in(1), bias = op.flag("no_bias") ? Value() : reshape(op.in(2), {-1});
  const int64_t units = op.integer("num_hidden");
  require(!weights.type().ranked || (weights.rank() == 2 && !conflict(weights.shape()[0], units)), "num_hidden is ",
          units, ", but the weights are ", weights.type());
  const bool sparse = op.maybe_sparse_in(0).type().kind == Kind::csr;
  const Value x = sparse ? op.maybe_sparse_in(0) : op.in();
  if (op.flag("flatten", true) && !sparse) {
    const Value rows = !x.type().ranked ? reshape(x, {0, -1}) : x.rank() == 2 ? x : apply("Flatten", {x});
    return op.emit("Gemm", {rows, weights, bias}, {{"transB", 1}});
  }
  const Value y = op.emit("MatMul", {x, transpose(weights, {1, 0})});
  return bias ? y + bias : y;
}

/// Sums over pairs of axes. The result has the other axes of `a`, then those of `b`.
Value contract(Value a, Ints a_axes, Value b, Ints b_axes) {
  require(a_axes.size() == b_axes.size(), "it sums the axes ", a_axes, " with ", b_axes);
  std::vector<Sizes> result;
  const auto as_matrix = [&](Value x, Ints summed, bool summed_first) {
    for (int64_t& axis : summed) axis = normalize_axis(axis, rank_of(x));
    Ints kept = axes_from(0, rank_of(x));
    std::erase_if(kept, [&](int64_t axis) { return std::ranges::count(summed, axis) > 0; });
    for (const int64_t axis : kept) result.emplace_back(extent(x, axis));
    Ints order = summed_first ? summed : kept;
    const int64_t rows = std::ssize(order);
    for (const int64_t axis : summed_first ? kept : summed) order.push_back(axis);
    return apply("Flatten", {transpose(x, order)}, {{"axis", rows}});
  };
  const Value left = as_matrix(a, std::move(a_axes), false), right = as_matrix(b, std::move(b_axes), true);
  return reshape(matrix_product(left, right), result);
}

Value dot(const Op& op) {
  const bool flip_a = op.flag("transpose_a"), flip_b = op.flag("transpose_b");
  const bool sparse = op.maybe_sparse_in(0).type().kind == Kind::csr && !flip_a;
  const Value a = sparse ? op.maybe_sparse_in(0) : flip_a ? move_axis(op.in(0), 0, -1) : op.in(0);
  const Value b = flip_b ? move_axis(op.in(1), -1, 0) : op.in(1);
  return op.no_scalar(rank_of(b) <= 2 ? matrix_product(a, b) : contract(a, {-1}, b, {0}));
}

Value batch_product(const Op& op) {
  const auto operand = [&](size_t input, const char* key) {
    return op.flag(key) ? swap_axes(op.in(input), -1, -2) : op.in(input);
  };
  const Value y = op.emit("MatMul", {operand(0, "transpose_a"), operand(1, "transpose_b")});
  return op.number("alpha", 1) != 1 ? y * op.number("alpha") : y;
}

Value numpy_dot(const Op& op) {
  const Values x = promoted({op.in(0), op.in(1)});
  if (rank_of(x[0]) == 0 || rank_of(x[1]) == 0) return x[0] * x[1];
  return rank_of(x[1]) <= 2 ? matrix_product(x[0], x[1]) : contract(x[0], {-1}, x[1], {-2});
}

/// Attention's projections are interleaved as [time, batch, heads * parts * width]. Gives [batch * heads, time, width].
Value head_part(const Op& op, size_t input, int64_t parts, int64_t index) {
  const Value x = op.in(input);
  const Value split = reshape(x, {0, extent(x, 1) * static_cast<double>(op.integer("heads")), parts, -1});
  return transpose(pick(split, 2, index), {1, 0, 2});
}

Value scores(Value queries, Value keys) {
  const Value scale = 1 / sqrt(cast_like(squeeze(extent(queries, 2), {0}), queries));
  return matrix_product(queries, transpose(keys, {0, 2, 1})) * scale;
}

Value attended(const Op& op, Value values) {
  return reshape(transpose(matrix_product(op.in(1), values), {1, 0, 2}), {0, extent(op.in(), 1), -1});
}

}  // namespace

void add_products(Rules& rules) {
  rules.add("FullyConnected", "num_hidden no_bias flatten", fully_connected).with([](const Use& use) {
    Dims dims = use.settings.flag("flatten", true) ? Dims() : first_has_same_rank(use);
    if (dims && !dims->empty() && use.weight.size() == 2) dims->back() = use.weight[1];
    return dims;
  });
  rules.add("dot", "transpose_a transpose_b", dot);
  rules.add("batch_dot", "transpose_a transpose_b", batch_product).with(same_rank);
  rules.add("_linalg_gemm2 linalg_gemm2", "transpose_a transpose_b alpha axis=-2", batch_product).with(same_rank);
  rules
      .add("_linalg_gemm linalg_gemm", "transpose_a transpose_b alpha beta axis=-2",
           [](const Op& op) { return batch_product(op) + op.number("beta", 1) * op.in(2); })
      .with(same_rank);
  rules.add("_np_dot _npi_dot", "", numpy_dot);
  rules.add("_npi_matmul", "", [](const Op& op) { return op.emit("MatMul", promoted({op.in(0), op.in(1)})); });
  rules.add("_npi_tensordot", "a_axes_summed b_axes_summed", [](const Op& op) {
    return contract(op.in(0), op.integers("a_axes_summed"), op.in(1), op.integers("b_axes_summed"));
  });
  rules.add("_npi_tensordot_int_axes", "axes", [](const Op& op) {
    const int64_t count = op.integer("axes");
    require(0 <= count && count <= FRL_MAX_RANK, "it sums ", count, " axes");
    return contract(op.in(0), axes_from(-count, 0), op.in(1), axes_from(0, count));
  });
  rules.add("_npi_einsum", "subscripts optimize",
            [](const Op& op) { return op.emit("Einsum", op.all_in(), {{"equation", op.text("subscripts")}}); });

  const auto add_attention = [&](const char* name, Value (*translate)(const Op&)) {
    rules.add(concat("_contrib_interleaved_matmul_", name), "heads", translate).with(ranks({3, 3}));
  };
  add_attention("selfatt_qk", [](const Op& op) { return scores(head_part(op, 0, 3, 0), head_part(op, 0, 3, 1)); });
  add_attention("selfatt_valatt", [](const Op& op) { return attended(op, head_part(op, 0, 3, 2)); });
  add_attention("encdec_qk", [](const Op& op) { return scores(head_part(op, 0, 1, 0), head_part(op, 1, 2, 0)); });
  add_attention("encdec_valatt", [](const Op& op) { return attended(op, head_part(op, 0, 2, 1)); });
}

}  // namespace ferrule::mxnet
