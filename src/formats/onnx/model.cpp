#include "onnx/model.hpp"

namespace ferrule::formats::onnx {
namespace {

/// A model starts with its IR version, and goes on with a field that no tensor has in that place.
bool looks_like_model(std::string_view bytes) {
  constexpr std::string_view kSecondTags = "\x12\x1A\x22\x28\x32\x3A\x42\x72";
  const auto is_version = [](unsigned char byte) { return byte < 0x80; };  // A longer number is a tensor's first dim.
  return bytes.size() > 2 && bytes[0] == '\x08' && is_version(bytes[1]) &&
         kSecondTags.find(bytes[2]) != std::string_view::npos;
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.format("onnx")
      .doc("ONNX models.")
      .suffix(".onnx")
      .option("opset", 0, "The opset to write, from 13 to 29. 0: the oldest from 21 on that can express the graph.")
      .option("external_data_threshold", int64_t{2'000'000'000},
              "When the weights are more bytes than this, they are written to a file beside the model.")
      .option("map_external_data", 0, "1 maps large external weights, so that only those in use take memory.")
      .probe(looks_like_model)
      .read(untrusted(read_model))
      .write(write_model);
}

}  // namespace ferrule::formats::onnx
