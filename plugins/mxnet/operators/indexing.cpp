// Operators that take or give indices, which MXNet allows in any dtype.
#include "operators/rules.hpp"

namespace ferrule::mxnet {
namespace {

Value as_indices(Value x) { return cast(x, DType::int64); }

/// Brings indices into an axis of `x`, as the attribute mode says.
Value bounded(const Op& op, Value indices, Value x, int64_t axis) {
  const std::string mode = op.text("mode", "clip");
  if (mode == "raise") return as_indices(indices);
  const Value size = squeeze(extent(x, axis), {0});
  return mode == "wrap" ? apply("Mod", {as_indices(indices), size})
                        : apply("Clip", {as_indices(indices), op.scalar(0, size), size - 1});
}

Value take(const Op& op, Value x, Value indices, int64_t axis) {
  return op.emit("Gather", {x, bounded(op, indices, x, axis)}, {{"axis", axis}});
}

Value pick_elements(const Op& op) {
  const Value x = op.in();
  const int64_t axis = normalize_axis(op.integer("axis", -1), rank_of(x));
  const Value indices = reshape(bounded(op, op.in(1), x, axis), {extents(x, 0, axis), 1, extents(x, axis + 1)});
  const Value picked = op.emit("GatherElements", {x, indices}, {{"axis", axis}});
  return op.flag("keepdims") ? picked : op.no_scalar(squeeze(picked, {axis}));
}

/// MXNet lists the coordinates along the first axis, and ONNX along the last.
Value coordinates(Value indices) { return move_axis(as_indices(indices), 0, -1); }

/// Whether each index is 0, 1, 2... along a new last axis.
Value is_each_of(Value indices, Value numbers) { return equal(unsqueeze(as_indices(indices), {-1}), numbers); }

Value one_hot(const Op& op) {
  const Editor& editor = op;
  const Value numbers = apply("Range", {editor.integer(0), editor.integer(op.integer("depth")), editor.integer(1)});
  const Value on = op.scalar(op.number("on_value", 1), op.dtype("dtype", DType::float32));
  return where(is_each_of(op.in(), numbers), on, op.number("off_value", 0));
}

/// The first `k` along the node's axis, or all for 0, and their indices. An axis of None flattens the input.
Values ordered(const Op& op, int64_t k, bool ascending) {
  const bool flat = op.values.contains("axis") && !op.has("axis");
  const Value x = flat ? reshape(op.in(), {-1}) : op.in();
  const int64_t axis = op.integer("axis", -1);
  return op.emit("TopK", {x, k > 0 ? op.ints({k}) : extent(x, axis)},
                 {{"axis", axis}, {"largest", !op.flag("is_ascend", ascending)}}, 2);
}

Values top_k(const Op& op) {
  const Values top = ordered(op, op.integer("k", 1), false);
  const std::string wanted = op.text("ret_typ", "indices");
  if (wanted == "value") return {top[0]};
  if (wanted == "mask") {
    const Value zeros = fill_like(op.in(), 0);
    const Value target = op.values.contains("axis") && !op.has("axis") ? reshape(zeros, {-1}) : zeros;
    return {
        reshape(apply("ScatterElements", {target, top[1], fill_like(top[0], 1)}, {{"axis", op.integer("axis", -1)}}),
                {extents(zeros)})};
  }
  const Value indices = cast(top[1], op.dtype("dtype", DType::float32));
  return wanted == "both" ? Values{top[0], indices} : Values{indices};
}

}  // namespace

void add_indexing(Rules& rules) {
  rules
      .add("Embedding _contrib_SparseEmbedding", "input_dim output_dim dtype sparse_grad deterministic",
           [](const Op& op) { return take(op, op.in(1), op.in(0), 0); })
      .with([](const Use& use) {
        return use.input == 0 && use.output && !use.output->empty() ? Ints(use.output->size() - 1, kOpen) : Dims();
      })
      .converts();
  rules.add("take _npi_take", "axis mode=clip|wrap|raise",
            [](const Op& op) { return take(op, op.in(0), op.in(1), op.integer("axis", 0)); });
  rules.add("pick choose_element_0index batch_take", "axis keepdims mode=clip|wrap", pick_elements);
  rules.add("gather_nd _npi_gather_nd", "",
            [](const Op& op) { return op.no_scalar(op.emit("GatherND", {op.in(), coordinates(op.in(1))})); });
  rules.add("scatter_nd", "shape", [](const Op& op) {
    const Value zeros = fill(op.scalar(0, op.in()), op.ints(op.integers("shape")));
    return op.emit("ScatterND", {zeros, coordinates(op.in(1)), op.in()});
  });
  rules.add("_contrib_index_copy", "", [](const Op& op) {
    return op.emit("ScatterND", {op.in(), unsqueeze(as_indices(op.in(1)), {1}), op.in(2)});
  });
  rules.add("one_hot", "depth on_value off_value dtype", one_hot).converts();
  rules.add("_contrib_boolean_mask _npi_boolean_mask", "axis", [](const Op& op) {
    return op.emit("Compress", {op.in(), is_nonzero(op.in(1))}, {{"axis", op.integer("axis", 0)}});
  });
  rules
      .add("_npx_nonzero _npi_nonzero", "",
           [](const Op& op) { return transpose(op.emit("NonZero", {op.in()}), {1, 0}); })
      .converts();

  rules.add("topk", "axis k is_ascend dtype ret_typ=value|indices|mask|both", top_k).converts();
  rules.add("sort _npi_sort", "axis is_ascend", [](const Op& op) { return ordered(op, 0, true)[0]; });
  rules
      .add("argsort _npi_argsort", "axis is_ascend dtype",
           [](const Op& op) { return cast(ordered(op, 0, true)[1], op.dtype("dtype", DType::float32)); })
      .converts();
}

}  // namespace ferrule::mxnet
