// Ops that ONNX has withdrawn or since standardised, and that ONNX Runtime still runs in their old forms.
#include "op_vocabulary.hpp"

namespace ferrule::contrib {
namespace {

OpBuilder& experimental_op(Plugin& plugin, const char* name, Value (*decompose)(Decomposition&)) {
  return contrib_op(plugin, "", name).input("X", kFloat).output("Y", kFloat).decompose(decompose);
}

Shape image_dims(Value x) {
  require(x.rank() == 4, "the input must be [batch,channels,height,width], not ", x.shape());
  return x.shape();
}

Value decompose_image_scaler(Decomposition& d) {
  const Value x = d.input();
  const auto bias = d.attr_or("bias", Floats());
  if (bias.empty()) return x * d.attr("scale");
  require(!conflict(image_dims(x)[1], std::ssize(bias)), "it has ", bias.size(), " biases for the input ", x.shape());
  return x * d.attr("scale") + d.constant(Array::from_numbers(d.context(), x.dtype(), {std::ssize(bias), 1, 1}, bias));
}

Value decompose_crop(Decomposition& d) {
  const auto border = d.attr<Ints>("border"), size = d.attr_or("scale", Ints());
  require(border.size() == 4 && std::ranges::min(border) >= 0,
          "border must be four sizes: left, top, right and bottom");
  require(size.empty() || (size.size() == 2 && std::ranges::min(size) >= 0), "scale must be a height and a width");
  const Shape image = image_dims(d.input());
  const Ints starts{border[1], border[0]}, kept_or_cut = size.empty() ? Ints{border[3], border[2]} : size;
  for (size_t i = 0; i < 2; ++i) {
    const Dim room = image[2 + i] - starts[i] - kept_or_cut[i];
    require(!room.known() || room.value() >= 0, "the image ", image, " is too small for this crop");
  }
  const Value ends =
      size.empty() ? d.op("Shape", {d.input()}, {{"start", 2}}) - d.ints(kept_or_cut) : d.ints(starts) + d.ints(size);
  return d.op("Slice", {d.input(), d.ints(starts), ends, d.ints({2, 3})});
}

/// The standard op of this name, on the same inputs and attributes.
auto as_standard(const char* op) {
  return [op](Decomposition& d) { return d.op(op, d.inputs(), d.attrs().given()); };
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  using S = Sample;
  const S image = S::random({1, 2, 4, 5});
  const Attrs coefficients{{"alpha", 0.5}, {"beta", 1.5}};
  experimental_op(plugin, "Affine", [](Decomposition& d) { return d.input() * d.attr("alpha") + d.attr("beta"); })
      .doc("alpha X + beta.")
      .attr("alpha", 1.0F)
      .attr("beta", 0.0F)
      .example({image}, coefficients);
  experimental_op(plugin, "Scale", [](Decomposition& d) { return d.input() * d.attr("scale"); })
      .doc("X times a number.")
      .attr("scale", 1.0F)
      .example({image}, {{"scale", 0.5}});
  experimental_op(plugin, "ScaledTanh",
                  [](Decomposition& d) { return tanh(d.input() * d.attr("beta")) * d.attr("alpha"); })
      .doc("alpha tanh(beta X).")
      .required_attr<double>("alpha")
      .required_attr<double>("beta")
      .example({image}, coefficients);
  experimental_op(plugin, "ParametricSoftplus",
                  [](Decomposition& d) { return d.op("Softplus", {d.input() * d.attr("beta")}) * d.attr("alpha"); })
      .doc("alpha softplus(beta X).")
      .required_attr<double>("alpha")
      .required_attr<double>("beta")
      .example({image}, coefficients);
  experimental_op(plugin, "ImageScaler", decompose_image_scaler)
      .doc("Scales an image, and adds a bias to each channel.")
      .optional_attr<Floats>("bias")
      .attr("scale", 1.0F)
      .example({image}, {{"bias", Floats{1, -1}}, {"scale", 0.5}});
  experimental_op(plugin, "Crop", decompose_crop)
      .doc("Cuts the borders off an image, or keeps a part of the size `scale` from the top left border on.")
      .required_attr<Ints>("border", "Left, top, right and bottom.")
      .optional_attr<Ints>("scale")
      .example({image}, {{"border", {1, 0, 2, 1}}});

  constexpr Accepts kAny = same(kNumbersAndBool | DType::string), kIndex = same(DType::int32 | DType::int64, 2);
  contrib_op(plugin, "", "DynamicSlice")
      .doc("Slice with no steps.")
      .input("data", kAny)
      .input("starts", kIndex)
      .input("ends", kIndex)
      .optional_input("axes", kIndex)
      .output("output", kAny)
      .decompose(as_standard("Slice"))
      .example({image, S::ints({1}), S::ints({3}), S::ints({2})});
  microsoft_op(plugin, "GatherND")
      .doc("ONNX's GatherND.")
      .input("data", kAny)
      .input("indices", kIndex)
      .output("output", kAny)
      .decompose(as_standard("GatherND"))
      .example({image, S::of({1, 2}, {0, 1}, DType::int64)});
  microsoft_op(plugin, "Trilu")
      .doc("ONNX's Trilu.")
      .input("X", kAny)
      .optional_input("k", DType::int64)
      .output("Y", kAny)
      .attr("upper", 1)
      .decompose(as_standard("Trilu"))
      .example({image});
  microsoft_op(plugin, "GridSample")
      .doc("ONNX's GridSample, with the names of the modes in opset 16.")
      .input("X", kFloat)
      .input("Grid", kFloat)
      .output("Y", kFloat)
      .attr("align_corners", 0)
      .attr("mode", "bilinear")
      .attr("padding_mode", "zeros")
      .decompose([](Decomposition& d) {
        const auto mode = d.attr<std::string>("mode");
        return d.op("GridSample", d.inputs(),
                    d.attrs().given_with({{"mode", mode.starts_with("bi") ? mode.substr(2) : mode}}));
      })
      .example({image, S::random({1, 2, 3, 2}, -1, 1)});
}

}  // namespace ferrule::contrib
