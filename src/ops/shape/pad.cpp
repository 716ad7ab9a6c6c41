// Ops that add borders to an array, or take them off.
#include "quantized/integer_ops.hpp"
#include "shape/movement.hpp"
#include "support/layouts.hpp"

namespace ferrule::ops {
namespace {

enum class Mode { constant, edge, reflect, wrap };

Mode pad_mode(Node node) {
  const auto mode = node.attr<std::string>("mode");
  if (mode == "constant") return Mode::constant;
  if (mode == "edge") return Mode::edge;
  if (mode == "reflect") return Mode::reflect;
  require(mode == "wrap", "mode must be constant, edge, reflect or wrap, not \"", mode, "\"");
  return Mode::wrap;
}

/// What is added to each end of an axis. A negative amount crops.
struct Margins {
  Dim before = 0;
  Dim after = 0;
};

template <class Phase>
std::vector<Margins> read_margins(const Phase& phase, int64_t rank) {
  const std::optional<Shape> given = dims_input(phase, 1);
  const std::optional<Ints> axes = phase.has_input(3) ? ints_input(phase, 3) : counting(rank);
  if (!axes) return std::vector<Margins>(rank, {Dim(), Dim()});
  const Shape pads = given.value_or(Shape(2 * axes->size()));
  require(pads.size() == 2 * axes->size(), "the pads ", pads, " are not two for each of ", axes->size(), " axes");
  std::vector<Margins> margins(rank);
  for (size_t i = 0; const int64_t axis : normalize_axes(*axes, rank)) {
    margins[axis] = {pads[i], pads[i + axes->size()]};
    ++i;
  }
  return margins;
}

void infer_pad(Infer& infer) {
  pad_mode(infer.node());
  if (infer.has_input(2)) {
    require(!conflict(product(infer.shape(2)), 1), "constant_value must be one element, not ", infer.shape(2));
  }
  Shape shape = infer.shape();
  for (int64_t axis = 0; const auto& [before, after] : read_margins(infer, infer.rank())) {
    shape[axis] = shape[axis] + before + after;
    if (!may_be_valid_size(shape[axis]))
      fail("pads of ", before, " and ", after, " crop more than axis ", axis, " of ", infer.shape(), " has");
    ++axis;
  }
  infer.set_shape(0, shape);
}

/// Pad as a list of copies: the interior, and then the borders of each axis from the innermost out, so that they can be
/// made of what is in the output already.
class Padding {
 public:
  explicit Padding(const Prepare& prepare) : mode_(pad_mode(prepare.node())), size_(bytes_of(prepare.dtype())) {
    const Layout output(prepare.output_dims());
    if (product(output.dims) == 0) return;
    Layout kept(prepare.dims());
    Layout filled = output;
    const std::vector<Margins> margins = read_margins(prepare, std::ssize(kept.dims));
    for (size_t axis = 0; axis < margins.size(); ++axis) {
      const int64_t before = margins[axis].before.value(), after = margins[axis].after.value();
      const int64_t count =
          std::max<int64_t>(kept.dims[axis] + std::min<int64_t>(before, 0) + std::min<int64_t>(after, 0), 0);
      kept = kept.narrowed(axis, std::max<int64_t>(-before, 0), count);
      filled = filled.narrowed(axis, std::max<int64_t>(before, 0), count);
    }
    if (product(kept.dims) == 0) {
      require(mode_ == Mode::constant, "nothing is left of ", prepare.dims(), " to pad with");
      fill_constant(output);
      return;
    }
    interior_.emplace(size_, kept, filled);
    for (size_t axis = margins.size(); axis-- > 0;) {
      const int64_t before = std::max<int64_t>(margins[axis].before.value(), 0);
      const int64_t count = filled.dims[axis];
      const int64_t total = output.dims[axis];
      extend(filled, axis, total - before - count, true);
      extend(filled, axis, before, false);
      filled = filled.narrowed(axis, -before, total);
    }
  }

  void operator()(Call& call) const {
    static constexpr uint64_t kZero = 0;
    const kernels::Parallel pool = parallel(call);
    void* output = call.output().data();
    if (interior_) (*interior_)(call.input().data(), output, pool);
    const void* constant = call.input(2) ? call.input(2).data<const void>() : &kZero;
    for (const Copy& border : borders_) border(mode_ == Mode::constant ? constant : output, output, pool);
  }

 private:
  void fill_constant(const Layout& window) {
    Layout value(window.dims);
    std::ranges::fill(value.strides, 0);
    borders_.emplace_back(size_, value, window);
  }

  /// Adds `amount` elements at one end of `axis` of the window that is `filled`.
  void extend(const Layout& filled, int64_t axis, int64_t amount, bool at_end) {
    if (amount == 0) return;
    const int64_t count = filled.dims[axis];
    // Returns a window of `size` elements from `start`. Positions count outwards, and 0 is the first new element.
    const auto outwards = [&](int64_t start, int64_t size) {
      return filled.narrowed(axis, at_end ? count + start : -start - size, size);
    };
    if (mode_ == Mode::constant) return fill_constant(outwards(0, amount));
    if (mode_ == Mode::edge || count == 1) {
      borders_.emplace_back(size_, outwards(-1, 1).narrowed(axis, 0, amount, 0), outwards(0, amount));
      return;
    }
    int64_t done = 0;
    if (mode_ == Mode::reflect) {
      done = std::min(amount, count - 1);
      borders_.emplace_back(size_, outwards(-1 - done, done).narrowed(axis, done - 1, done, -1), outwards(0, done));
    }
    // The rest of the border is periodic, so each copy can take all the whole periods that are already written.
    const int64_t period = mode_ == Mode::wrap ? count : 2 * (count - 1);
    while (done < amount) {
      const int64_t shift = (count + done) / period * period;
      const int64_t size = std::min(shift, amount - done);
      borders_.emplace_back(size_, outwards(done - shift, size), outwards(done, size));
      done += size;
    }
  }

  Mode mode_;
  int64_t size_;
  std::optional<Copy> interior_;
  std::vector<Copy> borders_;
};

Values pad_gradient(Gradient& g) {
  if (pad_mode(g.node()) != Mode::constant || g.wants(2)) return gradient_by_position(g);
  return {g.op("Pad", {g.output_grad(), -g.input(1), Value(), g.input(3)})};
}

Ints centred_axes(Node node) {
  const int64_t rank = node.input().rank();
  return normalize_axes(node.attr_or("axes", counting(rank)), rank);
}

void infer_center_crop_pad(Infer& infer) {
  const Ints axes = centred_axes(infer.node());
  const Shape sizes = shape_input(infer, 1).value_or(Shape(axes.size()));
  require(sizes.size() == axes.size(), "the sizes ", sizes, " are not one for each of the axes ", axes);
  Shape shape = infer.shape();
  for (size_t i = 0; i < axes.size(); ++i) shape[axes[i]] = sizes[i];
  infer.set_shape(0, shape);
}

Value center_crop_pad(Decomposition& d) {
  const Value axes = d.ints(centred_axes(d.node()));
  const Value growth = cast(d.input(1), DType::int64) - d.op("Gather", {shape_of(d.input()), axes});
  const Value before = growth / 2;  // Div truncates, so an odd element is added or removed at the end.
  return d.op("Pad", {d.input(), join({before, growth - before}), Value(), axes});
}

/// How Col2Im's blocks slide over the image.
struct Sliding {
  Sliding(Node node, int64_t rank)
      : strides(node.attr_or("strides", Ints(rank, 1))),
        dilations(node.attr_or("dilations", Ints(rank, 1))),
        pads(node.attr_or("pads", Ints(2 * rank, 0))) {
    const auto check_list = [](const char* name, const Ints& list, int64_t count, int64_t least) {
      require(std::ssize(list) == count && std::ranges::all_of(list, [&](int64_t n) { return n >= least; }), name,
              " must be ", count, " numbers of at least ", least, ", not ", list);
    };
    check_list("strides", strides, rank, 1);
    check_list("dilations", dilations, rank, 1);
    check_list("pads", pads, 2 * rank, 0);
  }

  Ints strides, dilations, pads;
};

void infer_col2im(Infer& infer) {
  const Shape columns = infer.shape();
  require(columns.size() == 3, "the input must be [batch,channels*block,blocks], not ", columns);
  const std::optional<Shape> image = shape_input(infer, 1), block = shape_input(infer, 2);
  if (!image || !block) return;
  const int64_t rank = std::ssize(*image);
  require(rank > 0 && std::ssize(*block) == rank && std::ranges::count(*block, 0, &Dim::get) == 0, "blocks of ", *block,
          " do not suit an image of ", *image);
  const Sliding sliding(infer.node(), rank);
  Dim blocks = 1;
  for (int64_t i = 0; i < rank; ++i) {
    const Dim room =
        (*image)[i] + sliding.pads[i] + sliding.pads[i + rank] - ((*block)[i] - 1) * sliding.dilations[i] - 1;
    require(may_be_valid_size(room), "blocks of ", *block, " do not fit in an image of ", *image);
    blocks = blocks * (room / sliding.strides[i] + 1);
  }
  const Dim channels = columns[1] / product(*block);
  require(!conflict(channels * product(*block), columns[1]) && !conflict(blocks, columns[2]), columns,
          " does not hold ", blocks, " blocks of ", *block, " for each channel");
  Shape shape{columns[0], channels};
  shape.insert(shape.end(), image->begin(), image->end());
  infer.set_shape(0, shape);
}

/// Adds each element into a padded image at a computed position, and crops that.
Values col2im(Decomposition& d) {
  const Dim length = product(d.input(1).shape());
  if (!length.known()) return {};
  const int64_t rank = length.value();
  const Sliding sliding(d.node(), rank);
  const Value pads = d.ints(sliding.pads);
  const Values margins = d.op("Split", {pads}, {{"num_outputs", 2}}, 2);
  const Value padded = d.input(1) + margins[0] + margins[1];

  // `positions` has one axis for each axis of a block, followed by one for each axis along which the blocks slide.
  const auto along = [&](int64_t axis, Value count, Value step) {
    Ints shape(2 * rank, 1);
    shape[axis] = -1;
    return reshape(iota(count) * step, d.ints(shape));
  };
  Value positions = d.integer(0), pixels = d.ints({1}), taps = d.ints({1});
  for (int64_t i = 0; i < rank; ++i) {
    const Value size = d.op("Gather", {padded, d.ints({i})}),
                block = d.op("Gather", {flatten(d.input(2)), d.ints({i})});
    const Value stride = d.integer(sliding.strides[i]), dilation = d.integer(sliding.dilations[i]);
    const Value blocks = (size - (block - 1) * dilation - 1) / stride + 1;
    positions = positions * size + along(i, block, dilation) + along(rank + i, blocks, stride);
    pixels = pixels * size;
    taps = taps * block;
  }
  positions = flatten(positions);

  const Value x = d.input();
  const Value planes = join({extent_of(x, 0), extent_of(x, 1) / taps});
  const Value terms = reshape(x, join({planes, shape_of(positions)}));
  const Value sums = d.op("ferrule::IndexAdd", {zeros(join({planes, pixels}), x), positions, terms}, {{"axis", 2}});
  Ints image_axes = counting(rank + 2);
  image_axes.erase(image_axes.begin(), image_axes.begin() + 2);
  return {d.op("Pad", {reshape(sums, join({planes, padded})), -pads, Value(), d.ints(image_axes)})};
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  with_axes_input(plugin.op("Pad"), 3, [](Node pad) { return Dim(std::ssize(pad.input().type().shape)); })
      .doc("Adds elements at both ends of the given axes, or crops where an amount is negative.")
      .precision(Precision::as_inputs)
      .input("data", kMoved)
      .input("pads", DType::int64)
      .optional_input("constant_value", kMoved)
      .optional_input("axes", kIndices)
      .output("output", kMoved)
      .attr("mode", "constant", "What is added: constant, edge, reflect or wrap.")
      .pure()
      .infer(infer_pad)
      .kernel([](Prepare& prepare) { return Padding(prepare); }, kBytewise)
      .decompose(by_position)
      .quantized(quantized_pad)
      .gradient(pad_gradient)
      .example({Sample::random({2, 3}), Sample::ints({1, -1, 0, 2})})
      .example({Sample::random({2, 3}), Sample::ints({1, 2}), Sample::scalar(1.5), Sample::ints({-1})})
      .example({Sample::random({3, 3}), Sample::ints({1, 2, 0, 5})}, {{"mode", "reflect"}});

  plugin.op("CenterCropPad")
      .doc("Brings the given axes to new sizes about their centres, by cropping or by padding with zeros.")
      .input("input_data", kMoved)
      .input("shape", kIndices)
      .output("output_data", kMoved)
      .optional_attr<Ints>("axes")
      .pure()
      .infer(infer_center_crop_pad)
      .decompose(center_crop_pad)
      .example({Sample::random({5, 2}), Sample::ints({2, 5})})
      .example({Sample::random({2, 6}), Sample::ints({4})}, {{"axes", Ints{-1}}});

  plugin.op("Col2Im")
      .doc("Lays sliding blocks back into an image, adding them up where they overlap.")
      .input("input", same(kNumbersAndBool))
      .input("image_shape", DType::int64)
      .input("block_shape", DType::int64)
      .output("output", same(kNumbersAndBool))
      .optional_attr<Ints>("dilations")
      .optional_attr<Ints>("pads")
      .optional_attr<Ints>("strides")
      .pure()
      .infer(infer_col2im)
      .decompose(col2im)
      .example({Sample::random({1, 8, 6}), Sample::ints({3, 4}), Sample::ints({2, 2})})
      .example({Sample::random({2, 2, 3}), Sample::ints({5}), Sample::ints({2})},
               {{"strides", Ints{2}}, {"dilations", Ints{2}}, {"pads", {1, 1}}});
}

}  // namespace ferrule::ops
