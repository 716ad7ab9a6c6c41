// Two passes that change what a model takes and gives.
#define FRL_TARGET_ABI 2
#include <ferrule/plugin.hpp>

using namespace ferrule;

namespace {

void bake_preprocessing(Pass& pass) {
  const auto name = pass.option<std::string>("input");
  require(!pass.inputs().empty(), "the model has no input");
  const Value image = name.empty() ? pass.inputs()[0] : pass.value(name);
  const DType dtype = image.dtype();
  const Shape shape = image.shape();
  require(image.is_input() && kFloats.contains(dtype) && shape.size() == 4, "\"", image.name(), "\" is ", image.type(),
          ", and no input of floats in the shape [batch,channels,height,width]");
  const auto by_channel = [&](const char* option) {
    const auto values = pass.option<Floats>(option);
    require(values.size() == 1 || shape[1] == std::ssize(values), option, " has ", values.size(), " numbers for ",
            shape[1], " channels");
    return pass.constant(Array::from_numbers(pass.context(), dtype, {std::ssize(values)}, values), option);
  };

  pass.retype_input(image, {DType::uint8, {shape[0], shape[2], shape[3], shape[1]}});
  const Value normalised = (cast(image, dtype) / 255 - by_channel("mean")) / by_channel("std");
  pass.replace(image, pass.op("Transpose", {normalised}, {{"perm", {0, 3, 1, 2}}}));
}

void float16_io(Pass& pass) {
  for (const Value input : pass.inputs()) {
    Type type = input.type();
    if (type.dtype != DType::float32 || type.kind != Kind::dense || input.is_parameter()) continue;
    type.dtype = DType::float16;
    pass.retype_input(input, type);
    pass.replace(input, cast(input, DType::float32));
  }
  Values outputs = pass.outputs();
  for (Value& output : outputs) {
    if (output.dtype() == DType::float32 && output.type().kind == Kind::dense) output = cast(output, DType::float16);
  }
  pass.set_outputs(outputs, pass.output_names());
}

void example(Editor& graph, uint64_t seed) {
  const Value image = graph.add_input("image", {DType::float32, {graph.symbol("batch"), 3, 8, 6}});
  graph.add_output(graph.op("Conv", {image, Sample::random({4, 3, 3, 3}).add_to(graph, seed)}), "features");
}

}  // namespace

FERRULE_PLUGIN(change_signature, plugin) {
  plugin.pass("bake_preprocessing")
      .doc("Makes an image model take uint8 pixels in the shape [batch,height,width,channels].")
      .option("input", "", "The image; by default, the first input.")
      .option("mean", Floats{0.485, 0.456, 0.406}, "What is subtracted from each channel, on a scale of 0 to 1.")
      .option("std", Floats{0.229, 0.224, 0.225}, "What each channel is then divided by.")
      .changes_signature()
      .run(bake_preprocessing)
      .example(example);

  plugin.pass("float16_io")
      .doc("Makes the float32 inputs and outputs float16. The model computes as before.")
      .changes_signature()
      .run(float16_io)
      .example(example);
}
