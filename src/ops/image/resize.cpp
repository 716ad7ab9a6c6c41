#include <array>
#include <cstring>

#include "image/resampling.hpp"
#include "support/layouts.hpp"
#include "support/planning.hpp"
#include "support/room.hpp"

namespace ferrule::ops {
namespace {

int64_t size_between(const Ints& dims, int64_t begin, int64_t end) {
  return product(std::span(dims).subspan(begin, end - begin));
}

void prepare_copy(Prepare& prepare) {
  prepare.run([](Call& call) { std::memcpy(call.output().data(), call.input().data(), call.output().byte_size()); });
}

/// Nearest-neighbour resizing of any dtype. A row runs along the last resized axis, and each of its cells is the
/// contiguous block of all later axes.
class Picker {
 public:
  Picker(const std::vector<Resampling>& matrices, const Ints& x, int64_t element_size)
      : cell_(element_size * size_between(x, matrices.back().axis + 1, std::ssize(x))),
        planes_(size_between(x, 0, matrices.front().axis)),
        plane_bytes_(element_size * size_between(x, matrices.front().axis, std::ssize(x))) {
    auto matrix = matrices.begin();
    for (int64_t axis = matrix->axis; axis < matrices.back().axis; ++axis) {
      const Resampling* changed = matrix->axis == axis ? &*matrix++ : nullptr;
      const int64_t length = changed ? changed->outputs() : x[axis];
      const int64_t step = element_size * size_between(x, axis + 1, std::ssize(x));
      Ints rows(rows_.size() * length);
      for (int64_t i = 0; i < std::ssize(rows); ++i) {
        rows[i] = rows_[i / length] + (changed ? changed->terms[i % length].source : i % length) * step;
      }
      rows_ = std::move(rows);
    }
    bool doubles = matrix->outputs() == 2 * matrix->inputs;
    for (const auto& term : matrix->terms) {
      doubles &= term.source == std::ssize(columns_) / 2;
      columns_.push_back(term.source);
    }
    pick_ = cell_ == 4   ? (doubles ? &Picker::repeat_twice : &Picker::pick<4>)
            : cell_ == 1 ? &Picker::pick<1>
            : cell_ == 2 ? &Picker::pick<2>
                         : &Picker::pick<0>;
  }

  void operator()(Call& call) const {
    const int64_t rows = std::ssize(rows_), row_bytes = std::ssize(columns_) * cell_;
    call.parallel_for(planes_ * rows, items_per_task(row_bytes / 8), [&](int64_t begin, int64_t end) {
      const std::byte* plane = call.in<std::byte>().data() + begin / rows * plane_bytes_;
      std::byte* to = call.out<std::byte>().data() + begin * row_bytes;
      for (int64_t i = begin, row = begin % rows; i < end; ++i, to += row_bytes) {
        (this->*pick_)(plane + rows_[row], to);
        if (++row == rows) row = 0, plane += plane_bytes_;
      }
    });
  }

 private:
  /// `kCell` is the size of a cell in bytes, or 0 to use the run-time size.
  template <int64_t kCell>
  void pick(const std::byte* from, std::byte* to) const {
    const int64_t cell = kCell != 0 ? kCell : cell_;
    for (const int64_t column : columns_) std::memcpy(std::exchange(to, to + cell), from + column * cell, cell);
  }

  void repeat_twice(const std::byte* __restrict from, std::byte* __restrict to) const {
    for (size_t i = 0, count = columns_.size() / 2; i < count; ++i) {
      std::memcpy(to + 8 * i, from + 4 * i, 4);
      std::memcpy(to + 8 * i + 4, from + 4 * i, 4);
    }
  }

  int64_t cell_, planes_, plane_bytes_;
  Ints rows_{0};  // Where each output row of a plane starts in the input, in bytes.
  Ints columns_;
  void (Picker::*pick_)(const std::byte*, std::byte*) const;
};

void prepare_nearest(Prepare& prepare) {
  const auto matrices = plan_resampling(prepare, prepare.dims(), prepare.output_dims());
  if (matrices.empty()) return prepare_copy(prepare);
  const int64_t rows = size_between(prepare.output_dims(), matrices.front().axis, matrices.back().axis);
  require_room<int64_t>(prepare.context(), static_cast<double>(rows));
  prepare.run(Picker(matrices, prepare.dims(), bytes_of(prepare.dtype())));
}

/// Multiplies the middle axis of `[outer, length, inner]` by a matrix.
template <class T>
class AxisPass {
 public:
  AxisPass(const Resampling& matrix, const Ints& dims, T outside)
      : outer_(size_between(dims, 0, matrix.axis)),
        inputs_(matrix.inputs),
        outputs_(matrix.outputs()),
        inner_(size_between(dims, matrix.axis + 1, std::ssize(dims))),
        starts_(matrix.starts),
        outside_(outside) {
    terms_.reserve(matrix.terms.size());
    for (const auto [source, weight] : matrix.terms) terms_.push_back({source * inner_, static_cast<T>(weight)});
  }

  void operator()(const Call& call, const T* from, T* to) const {
    if (inner_ == 1) {
      return call.parallel_for(outer_, items_per_task(std::ssize(terms_)), [&](int64_t begin, int64_t end) {
        for (; begin + kLines <= end; begin += kLines)
          blend_lines<kLines>(from + begin * inputs_, to + begin * outputs_);
        for (; begin < end; ++begin) blend_lines<1>(from + begin * inputs_, to + begin * outputs_);
      });
    }
    call.parallel_for(outer_ * outputs_, items_per_task(inner_), [&](int64_t begin, int64_t end) {
      const T* slab = from + begin / outputs_ * inputs_ * inner_;
      for (int64_t i = begin, output = begin % outputs_; i < end; ++i) {
        blend_rows(row(output), slab, to + i * inner_);
        if (++output == outputs_) output = 0, slab += inputs_ * inner_;
      }
    });
  }

 private:
  static constexpr int64_t kLines = 8;

  struct Term {
    int64_t offset;
    T weight;
  };

  std::span<const Term> row(int64_t output) const {
    return {terms_.data() + starts_[output], terms_.data() + starts_[output + 1]};
  }

  /// Resamples `kCount` lines along the last axis together, so that each weight is loaded once for all of them.
  template <int64_t kCount>
  void blend_lines(const T* from, T* to) const {
    for (int64_t output = 0; output < outputs_; ++output) {
      std::array<T, kCount> sums;
      sums.fill(row(output).empty() ? outside_ : 0);
      for (const auto [offset, weight] : row(output)) {
#pragma GCC unroll 8
        for (int64_t line = 0; line < kCount; ++line) sums[line] += weight * from[line * inputs_ + offset];
      }
#pragma GCC unroll 8
      for (int64_t line = 0; line < kCount; ++line) to[line * outputs_ + output] = sums[line];
    }
  }

  void blend_rows(std::span<const Term> terms, const T* __restrict from, T* __restrict to) const {
    const int64_t count = inner_;
    if (terms.size() >= 2) {
      const Term a = terms[0], b = terms[1];
      for (int64_t i = 0; i < count; ++i) to[i] = a.weight * from[a.offset + i] + b.weight * from[b.offset + i];
      terms = terms.subspan(2);
    } else {
      std::fill_n(to, count, terms.empty() ? outside_ : 0);
    }
    for (const auto [offset, weight] : terms) {
      for (int64_t i = 0; i < count; ++i) to[i] += weight * from[offset + i];
    }
  }

  int64_t outer_, inputs_, outputs_, inner_;
  Ints starts_;
  std::vector<Term> terms_;
  T outside_;
};

/// Applies the matrices one after another, through two buffers.
template <class T>
void prepare_passes(Prepare& prepare, std::vector<Resampling> matrices, T outside) {
  if (matrices.empty()) return prepare_copy(prepare);
  // Shrinking axes go first, outermost first, and growing axes follow, innermost first. The innermost pass, which is
  // the slowest, then processes the least data.
  std::ranges::sort(matrices, {}, [](const Resampling& matrix) {
    return matrix.outputs() < matrix.inputs ? std::pair(0, matrix.axis) : std::pair(1, -matrix.axis);
  });
  std::vector<AxisPass<T>> passes;
  Ints dims = prepare.dims();
  int64_t buffer = 0;
  for (const Resampling& matrix : matrices) {
    if (!passes.empty()) buffer = std::max(buffer, product(dims));
    passes.emplace_back(matrix, dims, outside);
    dims[matrix.axis] = matrix.outputs();
  }
  prepare.scratch<T>(product(Ints{buffer, passes.size() > 2 ? 2 : 1}));
  prepare.run([passes = std::move(passes), buffer](Call& call) {
    const T* from = call.in<T>().data();
    for (size_t i = 0; i < passes.size(); ++i) {
      T* to = i + 1 == passes.size() ? call.out<T>().data() : call.scratch<T>() + i % 2 * buffer;
      passes[i](call, std::exchange(from, to), to);
    }
  });
}

template <class T>
void prepare_forward(Prepare& prepare) {
  prepare_passes(prepare, plan_resampling(prepare, prepare.dims(), prepare.output_dims()),
                 prepare.attr<T>("extrapolation_value"));
}

template <class T>
void prepare_backward(Prepare& prepare) {
  if (prepare.size() == 0) return prepare.run([](Call& call) { std::ranges::fill(call.out<T>(), 0); });
  auto matrices = plan_resampling(prepare, prepare.output_dims(), prepare.dims());
  for (Resampling& matrix : matrices) matrix = matrix.transposed();
  prepare_passes<T>(prepare, std::move(matrices), 0);
}

bool only_picks(Node node) {
  return node.attr<std::string>("mode") == "nearest" &&
         node.attr<std::string>("coordinate_transformation_mode") != "tf_crop_and_resize";
}

Values decompose_resize(Decomposition& d) {
  const Value x = d.input();
  if (x.dtype() != DType::string) return interpolate_as_float(d);
  require(only_picks(d.node()), "strings cannot be interpolated");
  // Resize an array of the elements' indices instead, and then gather the strings by the result.
  Values inputs = d.inputs();
  inputs[0] = apply("Range", {d.integer(0), apply("Size", {x}), d.integer(1)});
  inputs[0] = apply("Reshape", {inputs[0], apply("Shape", {x})}, {{"allowzero", 1}});
  return {apply("Gather", {apply("Reshape", {x, d.ints({-1})}), apply("Resize", inputs, d.attrs().given())})};
}

OpBuilder& with_resize_schema(OpBuilder& op) {
  return op.optional_input("roi", kFloats - DType::bfloat16)
      .optional_input("scales", DType::float32)
      .optional_input("sizes", DType::int64)
      .attr("antialias", 0)
      .optional_attr<Ints>("axes")
      .attr("coordinate_transformation_mode", "half_pixel")
      .attr("cubic_coeff_a", -0.75f)
      .attr("exclude_outside", 0)
      .attr("keep_aspect_ratio_policy", "stretch")
      .attr("mode", "nearest")
      .attr("nearest_mode", "round_prefer_floor")
      .pure();
}

enum class UpSampler { kNearest, kBilinear };
enum class Merge { kConcat, kSum };

Value decompose_upsampling(Decomposition& d) {
  const auto scale = d.attr<int64_t>("scale");
  require(0 < scale && scale <= 1 << 16, "the scale ", scale, " is out of range");
  const auto merge = enum_attr<Merge>(d.node(), "multi_input_mode", {"concat", "sum"});
  Values inputs = d.inputs();
  for (const Value input : inputs) require(input.rank() == 4, "the input ", input.shape(), " is not [N,C,H,W]");

  if (enum_attr<UpSampler>(d.node(), "sample_type", {"nearest", "bilinear"}) == UpSampler::kBilinear) {
    require(inputs.size() == 2, "bilinear sampling takes an image and weights, not ", inputs.size(), " inputs");
    const Dim channels = inputs[1].shape()[0].known() ? inputs[1].shape()[0] : inputs[0].shape()[1];
    if (!channels.known()) return {};
    return apply("ConvTranspose", inputs,
                 {{"group", channels.value()},
                  {"kernel_shape", Ints(2, 2 * scale - scale % 2)},
                  {"strides", Ints(2, scale)},
                  {"pads", Ints(4, scale / 2)}});
  }
  const Value sizes = apply("Shape", {inputs[0]}, {{"start", 2}}) * d.integer(scale);
  for (Value& input : inputs) {
    input = apply("Resize", {input, {}, {}, sizes},
                  {{"axes", {2, 3}}, {"coordinate_transformation_mode", "asymmetric"}, {"nearest_mode", "floor"}});
  }
  if (inputs.size() == 1) return inputs[0];
  return merge == Merge::kSum ? d.op("Sum", inputs) : apply("Concat", inputs, {{"axis", 1}});
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  using S = Sample;
  constexpr Accepts kAny = same(kNumbersAndBool | DType::string);
  const S image = S::random({1, 2, 4, 5});

  with_resize_schema(plugin.op("Resize").input("X", kAny))
      .doc("Changes the lengths of axes by nearest, linear or cubic interpolation.")
      .layout(follows_first_input,
              [](const LayoutChange& change) {
                return change.rebuilt(change.inputs(),
                                      {{"axes", change.moved(change.attr_or("axes", axes::unchanged(change.rank())))}});
              })
      .output("Y", kAny)
      .attr("extrapolation_value", 0.0f)
      .infer([](Infer& infer) { infer.set_shape(0, resized_shape(infer, infer.shape())); })
      .kernel(prepare_nearest,
              {.dtypes = kNumbersAndBool, .priority = 1, .flags = FRL_KERNEL_IGNORES_SIZES, .accepts = only_picks})
      .kernel<float, double>([]<class T>(Prepare& prepare) { prepare_forward<T>(prepare); })
      .decompose(decompose_resize)
      .quantized([](QuantizedForm& form) { return only_picks(form.node()) ? on_bytes(form) : Values(); })
      .gradient([](Gradient& g) {
        const Values inputs{g.output_grad(), g.input(1), g.input(2), g.input(3), apply("Shape", {g.input()})};
        return apply("ferrule::ResizeGrad", inputs, attrs_without(g.node(), {"extrapolation_value"}));
      })
      .example({image, {}, {}, S::ints({1, 2, 8, 7})})
      .example({image, {}, {}, S::ints({7, 3})}, {{"mode", "linear"}, {"axes", {2, 3}}, {"antialias", 1}})
      .example({image, {}, {}, S::ints({1, 2, 3, 8})},
               {{"mode", "cubic"}, {"coordinate_transformation_mode", "align_corners"}});

  with_resize_schema(plugin.op("ferrule", "ResizeGrad").input("dY", same(kFloats)))
      .doc("The gradient of the input of Resize, which has the given shape.")
      .input("shape", DType::int64)
      .output("dX", same(kFloats))
      .infer([](Infer& infer) {
        const Shape x = shape_from_input(infer, 4).value_or(Shape(infer.rank()));
        require_shape("dY", infer.shape(), resized_shape(infer, x));
        infer.set_shape(0, x);
      })
      .kernel<float, double>([]<class T>(Prepare& prepare) { prepare_backward<T>(prepare); })
      .decompose(via_float32)
      .gradient([](Gradient& g) {
        return apply("Resize", {g.output_grad(), g.input(1), g.input(2), g.input(3)}, g.attrs().given());
      })
      .example({image, {}, {}, S::ints({1, 2, 4, 5}), S::ints({1, 2, 3, 7})}, {{"mode", "linear"}});

  plugin.op("ferrule", "UpSampling")
      .doc("Enlarges images by a whole factor: several by repeating pixels, or one with the filters that follow it.")
      .variadic_input("data", same(kNumbers))
      .output("output", same(kNumbers))
      .required_attr<int64_t>("scale", "The factor for the first image. The others are brought to the same size.")
      .attr("sample_type", "nearest", "nearest or bilinear")
      .attr("multi_input_mode", "concat", "How several images are merged: concat or sum.")
      .pure()
      .decompose(decompose_upsampling)
      .example({S::random({1, 2, 2, 4}), S::random({1, 1, 1, 2})}, {{"scale", 2}})
      .example({S::random({1, 2, 3, 3}), S::random({2, 1, 4, 4})}, {{"scale", 2}, {"sample_type", "bilinear"}});
}

}  // namespace ferrule::ops
