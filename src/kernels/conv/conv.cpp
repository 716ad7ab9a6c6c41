#include "kernels/conv.hpp"

#include <algorithm>
#include <utility>

#include "conv/bands.hpp"
#include "conv/methods.hpp"
#include "gemm/panel.hpp"

namespace ferrule::kernels {
namespace {

/// The GEMM of one group's weights with some columns of its patches. The caller supplies the right operand.
/// `image` counts the groups of all batch items, and the columns are the output positions in `positions`.
Gemm group_product(const ConvShape& shape, const ConvArrays& arrays, int64_t image, Span positions) {
  const int64_t m = shape.group_outputs(), k = shape.group_inputs() * volume(shape.window, &WindowAxis::kernel);
  const int64_t size = volume(shape.window, &WindowAxis::output);
  const int64_t channel = image % shape.groups * m, offset = image * m * size + positions.begin;
  return {.m = m,
          .n = positions.size(),
          .k = k,
          .a = {arrays.weights + channel * k, k},
          .c = arrays.output + offset,
          .c_stride = size,
          .epilogue = {.row_bias = arrays.bias ? arrays.bias + channel : nullptr,
                       .residual = arrays.residual ? arrays.residual + offset : nullptr,
                       .residual_stride = size,
                       .clamp = arrays.clamp,
                       .finisher = arrays.finisher}};
}

/// A 1x1 window that visits every position: the input already is the matrix of patches.
class Pointwise final : public Conv {
 public:
  explicit Pointwise(ConvShape shape) : shape_(std::move(shape)) {}

  std::string_view method() const override { return "pointwise"; }
  size_t scratch_size(int32_t) const override { return 0; }

  void run(const ConvArrays& arrays, void*, const Parallel& parallel) const override {
    const int64_t images = shape_.batch * shape_.groups, size = volume(shape_.window, &WindowAxis::output);
    const auto multiply = [&](int64_t begin, int64_t end, const Parallel& inner) {
      for (int64_t image = begin; image < end; ++image) {
        Gemm product = group_product(shape_, arrays, image, {0, size});
        product.b = {arrays.input + image * product.k * size, size};
        gemm(product, inner);
      }
    };
    if (parts_for(images, parallel.threads) > 1) return multiply(0, images, parallel);
    parallel(images, grain_for(shape_.group_inputs() * shape_.group_outputs() * size),
             [&](int64_t begin, int64_t end, int32_t) { multiply(begin, end, {}); });
  }

 private:
  ConvShape shape_;
};

/// Handles any window by im2col and GEMM. Only a few panels of the matrix of patches exist at a time.
class Patches final : public Conv {
 public:
  explicit Patches(const ConvShape& shape)
      : shape_(shape), bands_(Bands::across_channels(shape.window, shape.group_inputs())) {}

  std::string_view method() const override { return "patches"; }
  size_t scratch_size(int32_t threads) const override { return bands_.scratch_size(threads); }

  void run(const ConvArrays& arrays, void* scratch, const Parallel& parallel) const override {
    const int64_t bands = bands_.count(), units = shape_.batch * shape_.groups * bands;
    if (units == 0) return;
    const int64_t parts = parts_for(units, parallel.threads);
    const int64_t work = shape_.group_outputs() * bands_.channels * bands_.taps * bands_.output_size / bands / parts;
    parallel(units * parts, grain_for(work), [&](int64_t begin, int64_t end, int32_t worker) {
      float* staged = bands_.staging_of(scratch, worker);
      for (int64_t i = begin; i < end; ++i) {
        const int64_t image = i / parts / bands;
        const Band band = bands_.at(i / parts % bands);
        if (i == begin || i % parts == 0) {
          bands_.stage(band, arrays.input + image * bands_.channels * bands_.input_size, bands_.channels, 0, staged);
        }
        const Span positions{band.offset, band.offset + band.rows * band.columns};
        multiply(group_product(shape_, arrays, image, positions), band, staged, i % parts, parts);
      }
    });
  }

 private:
  void multiply(const Gemm& product, const Band& band, const float* staged, int64_t part, int64_t parts) const {
    const int64_t width = panel_width();
    const bool by_columns = product.n >= product.m;
    const auto pack = [&](Span depth, Span columns, float* panel) {
      bands_.pack_patches(band, staged, depth, columns, panel);
    };
    const Span rows = by_columns ? Span{0, product.m} : share(product.m, kTileRows, part, parts);
    const Span columns = by_columns ? share(product.n, width, part, parts) : Span{0, product.n};
    multiply_packing(product, rows, columns, pack);
    finish(product.epilogue.finisher,
           {product.c + rows.begin * product.c_stride + columns.begin, rows.size(), columns.size(), product.c_stride});
  }

  ConvShape shape_;
  Bands bands_;
};

}  // namespace

std::unique_ptr<Conv> plan_conv(const ConvShape& shape, bool allow_winograd) {
  const bool depthwise = shape.group_inputs() == 1 && shape.group_outputs() == 1;
  if (allow_winograd && !depthwise && winograd_pays(shape)) return plan_winograd(shape);
  if (shape.channels_last) return plan_channels_last(shape, allow_winograd);
  if (depthwise) return plan_depthwise(shape);
  if (std::ranges::all_of(shape.window, is_pointwise)) return std::make_unique<Pointwise>(shape);
  return std::make_unique<Patches>(shape);
}

}  // namespace ferrule::kernels
