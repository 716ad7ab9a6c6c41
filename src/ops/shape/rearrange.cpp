// Ops that reorder or repeat elements.
#include "quantized/integer_ops.hpp"
#include "shape/movement.hpp"
#include "support/layouts.hpp"

namespace ferrule::ops {
namespace {

Ints permutation(Node node, int64_t rank) {
  const Ints all = counting(rank);
  Ints order = node.attr_or("perm", Ints(all.rbegin(), all.rend()));
  require(std::ssize(order) == rank, "perm ", order, " does not list each of ", rank, " axes");
  return normalize_axes(std::move(order), rank);
}

Layout transposed_window(Node node) {
  Layout window(to_ints(node.input().shape()));
  const Ints order = permutation(node, std::ssize(window.dims));
  window.dims = axes::permuted(window.dims, order);
  window.strides = axes::permuted(window.strides, order);
  return window;
}

void infer_transpose(Infer& infer) {
  const Node node = infer.node();
  infer_window(infer, axes::permuted(infer.shape(), permutation(node, infer.rank())),
               [&] { return transposed_window(node); });
}

Value transpose_gradient(Gradient& g) {
  if (!g.has_attr("perm")) return g.op("Transpose", {g.output_grad()});
  const Ints order = permutation(g.node(), std::ssize(g.attr<Ints>("perm")));
  return g.op("Transpose", {g.output_grad()}, {{"perm", axes::inverse(order)}});
}

Layout expanded_window(Ints from, const Ints& to) {
  from.insert(from.begin(), to.size() - from.size(), 1);
  Layout window(from);
  for (size_t axis = 0; axis < to.size(); ++axis) {
    if (from[axis] == 1) window.strides[axis] = 0;
  }
  window.dims = to;
  return window;
}

void infer_expand(Infer& infer) {
  const std::optional<Shape> target = shape_input(infer, 1);
  if (!target) return;
  const Shape shape = broadcast(infer.shape(), *target);
  infer_window(infer, shape, [&] { return expanded_window(to_ints(infer.shape()), to_ints(shape)); });
}

/// Expresses Tile as a broadcast, by inserting a repeating axis before each axis of the input.
Layout tiled_window(const Ints& from, const Ints& to) {
  Ints once, repeated;
  for (size_t axis = 0; axis < from.size(); ++axis) {
    once.insert(once.end(), {1, from[axis]});
    repeated.insert(repeated.end(), {from[axis] == 0 ? 1 : to[axis] / from[axis], from[axis]});
  }
  return expanded_window(once, repeated);
}

void infer_tile(Infer& infer) {
  Shape shape = infer.shape();
  const Shape repeats = shape_input(infer, 1).value_or(Shape(shape.size()));
  require(repeats.size() == shape.size(), "the repeats ", repeats, " are not one for each axis of ", shape);
  std::ranges::transform(shape, repeats, shape.begin(), std::multiplies{});
  infer_window(infer, shape, [&] { return tiled_window(to_ints(infer.shape()), to_ints(shape)); });
}

/// The block size of DepthToSpace or SpaceToDepth.
int64_t block_size(Node node) {
  const auto block = node.attr<int64_t>("blocksize");
  require(0 < block && block <= INT32_MAX, "blocksize must be positive and fit in 32 bits, not ", block);
  return block;
}

bool channels_come_first(Node node) {
  const auto mode = node.attr<std::string>("mode");
  require(mode == "DCR" || mode == "CRD", "mode must be DCR or CRD, not \"", mode, "\"");
  return mode == "CRD";
}

Shape image_shape(const Infer& infer) {
  require(infer.rank() == 4, "the input must be [batch,channels,height,width], not ", infer.shape());
  return infer.shape();
}

Dim divide_exactly(Dim dim, int64_t divisor, const char* what) {
  require(!conflict(dim / divisor * divisor, dim), what, " ", dim, " is not a multiple of ", divisor);
  return dim / divisor;
}

void infer_depth_to_space(Infer& infer) {
  const int64_t block = block_size(infer.node());
  channels_come_first(infer.node());
  const Shape x = image_shape(infer);
  infer.set_shape(0, {x[0], divide_exactly(x[1], block * block, "the depth"), x[2] * block, x[3] * block});
}

void infer_space_to_depth(Infer& infer) {
  const int64_t block = block_size(infer.node());
  const Shape x = image_shape(infer);
  infer.set_shape(0, {x[0], x[1] * block * block, divide_exactly(x[2], block, "the height"),
                      divide_exactly(x[3], block, "the width")});
}

/// Cuts the axes of `x` into `factors`, reorders those, and merges them to `shape`.
Value shuffle(Value x, const Values& factors, const Ints& order, const Values& shape) {
  return reshape(apply("Transpose", {reshape(x, join(factors))}, {{"perm", order}}), join(shape));
}

Value depth_to_space(Decomposition& d) {
  const Value x = d.input();
  const Value b = d.ints({block_size(d.node())});
  const Value n = extent_of(x, 0), c = extent_of(x, 1) / (b * b), h = extent_of(x, 2), w = extent_of(x, 3);
  const Values shape{n, c, h * b, w * b};
  return channels_come_first(d.node()) ? shuffle(x, {n, c, b, b, h, w}, {0, 1, 4, 2, 5, 3}, shape)
                                       : shuffle(x, {n, b, b, c, h, w}, {0, 3, 4, 1, 5, 2}, shape);
}

Value space_to_depth(Decomposition& d) {
  const Value x = d.input();
  const Value b = d.ints({block_size(d.node())});
  const Value n = extent_of(x, 0), c = extent_of(x, 1), h = extent_of(x, 2) / b, w = extent_of(x, 3) / b;
  const bool is_crd = d.has_attr("mode") && channels_come_first(d.node());
  return shuffle(x, {n, c, h, b, w, b}, is_crd ? Ints{0, 1, 3, 5, 2, 4} : Ints{0, 3, 5, 1, 2, 4}, {n, c * b * b, h, w});
}

void infer_channel_shuffle(Infer& infer) {
  const auto groups = infer.attr<int64_t>("groups");
  require(groups > 0, "groups is ", groups, ", not positive");
  divide_exactly(infer.shape()[axis_of(infer.node())], groups, "the size");
  infer.set_shape(0, infer.shape());
}

auto prepare_channel_shuffle(Prepare& prepare) {
  const Ints dims = prepare.dims();
  const int64_t axis = axis_of(prepare.node()), groups = prepare.attr<int64_t>("groups");
  Layout window(
      {product(std::span(dims).first(axis)), groups, dims[axis] / groups, product(std::span(dims).subspan(axis + 1))});
  std::swap(window.dims[1], window.dims[2]);
  std::swap(window.strides[1], window.strides[2]);
  return copy_window(prepare, window);
}

void infer_reverse_sequence(Infer& infer) {
  const auto batch = infer.attr<int64_t>("batch_axis"), time = infer.attr<int64_t>("time_axis");
  require((batch == 0 && time == 1) || (batch == 1 && time == 0), "batch_axis and time_axis must be 0 and 1 in either ",
          "order, not ", batch, " and ", time);
  const Shape shape = infer.shape();
  require(shape.size() >= 2, "the input needs a batch and a time axis, but is ", shape);
  require(!shapes_conflict(infer.shape(1), {shape[batch]}), "sequence_lens is ", infer.shape(1), " for a batch of ",
          shape[batch]);
  infer.set_shape(0, shape);
}

auto prepare_reverse_sequence(Prepare& prepare) {
  const Layout layout(prepare.dims());
  const auto time = prepare.attr<int64_t>("time_axis");
  const int64_t size = bytes_of(prepare.dtype());
  return [steps = layout.dims[time], time_stride = layout.strides[time] * size,
          batch_stride = layout.strides[1 - time] * size, bytes = layout.strides[1] * size](Call& call) {
    const auto lengths = call.in<int64_t>(1);
    call.parallel_for(std::ssize(lengths), kGrainBytes / (steps * bytes) + 1, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const int64_t length = lengths[row];
        require(0 <= length && length <= steps, "the sequence length ", length, " is out of range for ", steps,
                " steps");
        const std::byte* from = call.input().data<std::byte>() + row * batch_stride;
        std::byte* to = call.output().data<std::byte>() + row * batch_stride;
        for (int64_t t = 0; t < steps; ++t) {
          std::memcpy(to + t * time_stride, from + (t < length ? length - 1 - t : t) * time_stride, bytes);
        }
      }
    });
  };
}

void infer_trilu(Infer& infer) {
  require(infer.rank() >= 2, "the input must be a matrix or a batch of them, not ", infer.shape());
  if (infer.has_input(1)) require(!conflict(product(infer.shape(1)), 1), "k must be one number, not ", infer.shape(1));
  infer.set_shape(0, infer.shape());
}

auto prepare_trilu(Prepare& prepare) {
  const Ints dims = prepare.dims();
  return [rows = dims.end()[-2], columns = dims.back(), size = bytes_of(prepare.dtype()),
          upper = prepare.attr<bool>("upper")](Call& call) {
    const int64_t k = call.input(1) ? std::clamp(call.in<int64_t>(1)[0], -rows, columns) : 0;
    const int64_t width = columns * size;
    call.parallel_for(call.input().size() / columns, kGrainBytes / width + 1, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const std::byte* from = call.input().data<std::byte>() + row * width;
        std::byte* to = call.output().data<std::byte>() + row * width;
        const int64_t left = std::clamp<int64_t>(row % rows + k + (upper ? 0 : 1), 0, columns) * size;
        if (upper) {
          std::memset(to, 0, left);
          std::memcpy(to + left, from + left, width - left);
        } else {
          std::memcpy(to, from, left);
          std::memset(to + left, 0, width - left);
        }
      }
    });
  };
}

/// The gradient of a self-adjoint linear op is the same op applied to the output's gradient.
Value same_op_on_gradient(Gradient& g) { return g.op(g.node().op(), {g.output_grad(), g.input(1)}, g.attrs().given()); }

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.op("Transpose")
      .doc("Reorders the axes, by default into reverse order.")
      .precision(Precision::as_inputs)
      .input("data", kMoved)
      .output("transposed", kMoved)
      .optional_attr<Ints>("perm", "For each axis of the output, the input's axis.")
      .pure()
      .infer(infer_transpose)
      .kernel([](Prepare& prepare) { return copy_window(prepare, transposed_window(prepare.node())); }, kBytewise)
      .decompose(by_position)
      .quantized(quantized_transpose)
      .gradient(transpose_gradient)
      .example({Sample::random({3, 4})})
      .example({Sample::random({2, 3, 4})}, {{"perm", {1, 2, 0}}});

  plugin.op("Expand")
      .doc("Broadcasts the input together with a shape.")
      .precision(Precision::as_inputs)
      .input("input", kMoved)
      .input("shape", DType::int64)
      .output("output", kMoved)
      .pure()
      .infer(infer_expand)
      .kernel([](Prepare& p) { return copy_window(p, expanded_window(p.dims(), p.output_dims())); }, kBytewise)
      .decompose(by_position)
      .quantized(on_bytes)
      .gradient([](Gradient& g) { return g.unbroadcast(g.output_grad(), g.input()); })
      .example({Sample::random({3, 1}), Sample::ints({2, 1, 4})});

  plugin.op("Tile")
      .doc("Repeats the whole input a given number of times along each axis.")
      .precision(Precision::as_inputs)
      .input("input", kMoved)
      .input("repeats", DType::int64)
      .output("output", kMoved)
      .pure()
      .infer(infer_tile)
      .kernel([](Prepare& p) { return copy_window(p, tiled_window(p.dims(), p.output_dims())); }, kBytewise)
      .decompose(by_position)
      .quantized(on_bytes)
      .gradient(gradient_by_position)
      .example({Sample::random({2, 3}), Sample::ints({3, 2})});

  plugin.op("DepthToSpace")
      .doc("Spreads groups of channels out into square blocks of pixels.")
      .input("input", kMoved)
      .output("output", kMoved)
      .required_attr<int64_t>("blocksize")
      .attr("mode", "DCR", "DCR if the place in a block varies slowest along the depth, CRD if the channel does.")
      .pure()
      .infer(infer_depth_to_space)
      .decompose(depth_to_space)
      .quantized(on_bytes)
      .example({Sample::random({1, 8, 2, 3})}, {{"blocksize", 2}})
      .example({Sample::random({2, 8, 1, 2})}, {{"blocksize", 2}, {"mode", "CRD"}});

  plugin.op("SpaceToDepth")
      .doc("Folds square blocks of pixels into channels.")
      .input("input", kMoved)
      .output("output", kMoved)
      .required_attr<int64_t>("blocksize")
      .pure()
      .infer(infer_space_to_depth)
      .decompose(space_to_depth)
      .quantized(on_bytes)
      .example({Sample::random({1, 2, 4, 6})}, {{"blocksize", 2}});

  later_form(plugin, "SpaceToDepth")
      .doc("SpaceToDepth as in opset 28, with a choice of the order of the new channels.")
      .input("input", kMoved)
      .output("output", kMoved)
      .required_attr<int64_t>("blocksize")
      .attr("mode", "DCR", "As in DepthToSpace.")
      .infer(infer_space_to_depth)
      .decompose(space_to_depth)
      .example({Sample::random({1, 2, 4, 6})}, {{"blocksize", 2}, {"mode", "CRD"}});

  plugin.op("ferrule.internal", "ChannelShuffle")
      .doc("Cuts an axis into groups, and interleaves them.")
      .input("input", same(kWholeBytes))
      .output("output", same(kWholeBytes))
      .attr("axis", 1)
      .required_attr<int64_t>("groups")
      .pure()
      .infer(infer_channel_shuffle)
      .kernel(prepare_channel_shuffle, kBytewise)
      .layout(follows_first_input, with_moved_axis)
      .example({Sample::random({2, 6, 3})}, {{"groups", 2}});

  plugin.op("ReverseSequence")
      .doc("Reverses the first `sequence_lens` steps of each sequence in a batch.")
      .input("input", kMoved)
      .input("sequence_lens", DType::int64)
      .output("Y", kMoved)
      .attr("batch_axis", 1)
      .attr("time_axis", 0)
      .pure()
      .infer(infer_reverse_sequence)
      .kernel(prepare_reverse_sequence, kBytewise)
      .decompose(by_position)
      .gradient(same_op_on_gradient)
      .example({Sample::random({4, 3, 2}), Sample::ints({4, 0, 2})})
      .example({Sample::random({2, 3}), Sample::ints({3, 2})}, {{"batch_axis", 0}, {"time_axis", 1}});

  plugin.op("Trilu")
      .doc("Keeps the upper or lower triangle of each matrix, up to its `k`-th diagonal, and zeroes the rest.")
      .input("input", kMoved)
      .optional_input("k", DType::int64)
      .output("output", kMoved)
      .attr("upper", 1)
      .pure()
      .infer(infer_trilu)
      .kernel(prepare_trilu, kBytewise)
      .decompose(by_position)
      .gradient(same_op_on_gradient)
      .example({Sample::random({3, 4})})
      .example({Sample::random({2, 4, 3}), Sample::scalar(-1, DType::int64)}, {{"upper", 0}});
}

}  // namespace ferrule::ops
