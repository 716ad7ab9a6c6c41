// ImageDecoder, which knows a file's format by its first bytes.
#include "decoders.hpp"

namespace ferrule::images {
namespace {

using namespace std::string_view_literals;

struct Format {
  const char* name;
  std::string_view signature;
  Decoder decode;
};

constexpr Format kFormats[] = {{"JPEG", "\xFF\xD8", decode_jpeg},
                               {"PNG", "\x89PNG", decode_png},
                               {"WebP", "RIFF", decode_webp},
                               {"BMP", "BM", decode_bmp},
                               {"TIFF", "II", decode_tiff},
                               {"TIFF", "MM", decode_tiff},
                               {"JPEG 2000", "\0\0\0\x0CjP"sv, decode_jpeg2000},
                               {"JPEG 2000", "\xFF\x4F", decode_jpeg2000},
                               {"PNM", "P", decode_pnm}};

/// ONNX asks for an empty image, not an error, where a file cannot be decoded. So the reason goes to the log.
Array decode(const Context& context, std::string_view file) {
  const auto* format =
      std::ranges::find_if(kFormats, [&](const Format& known) { return file.starts_with(known.signature); });
  try {
    expect(format != std::end(kFormats), "its format is unknown");
    return format->decode(context, file);
  } catch (const Error& error) {
    if (error.code() != FRL_ERROR_CORRUPT) throw;
    context.log(FRL_LOG_WARNING,
                concat("ImageDecoder gives an empty image for a ",
                       format != std::end(kFormats) ? concat(format->name, " ") : "", "file: ", error.what()));
    return Array::create(context, DType::uint8, {0, 0, 3});
  }
}

/// Converts RGB to grey with the weights of ITU-R BT.601, in 16-bit fixed point.
Array to_gray(const Context& context, const Array& rgb) {
  Array gray = Array::create(context, DType::uint8, {rgb.dim(0), rgb.dim(1), 1});
  const auto* pixel = rgb.data<const uint8_t>();
  for (uint8_t& level : gray.span<uint8_t>()) {
    level = (19595 * pixel[0] + 38470 * pixel[1] + 7471 * pixel[2] + (1 << 15)) >> 16;
    pixel += 3;
  }
  return gray;
}

void infer_decoder(Infer& infer) {
  const auto format = infer.attr<std::string>("pixel_format");
  require(format == "RGB" || format == "BGR" || format == "Grayscale",
          "pixel_format must be RGB, BGR or Grayscale, not \"", format, "\"");
  require(infer.rank() == 1, "the file must be a vector of bytes, not ", infer.shape());
  infer.set_shape(0, {Dim(), Dim(), format == "Grayscale" ? 1 : 3});
}

auto prepare_decoder(Prepare& prepare) {
  return [format = prepare.attr<std::string>("pixel_format")](Call& call) {
    const Array image = decode(call.context(), {call.in<char>().data(), call.in<char>().size()});
    const auto bytes = image.span<uint8_t>();
    for (size_t i = 0; format == "BGR" && i < bytes.size(); i += 3) std::swap(bytes[i], bytes[i + 2]);
    call.set_output(0, format == "Grayscale" ? to_gray(call.context(), image) : image);
  };
}

}  // namespace

FERRULE_PLUGIN(images, plugin) {
  plugin.op("ImageDecoder")
      .doc("Decodes a JPEG, PNG, WebP, BMP, TIFF, JPEG 2000 or PNM file to [height, width, channels].")
      .pure()
      .flags(FRL_OP_YIELDS)
      .input("encoded_stream", DType::uint8)
      .output("image", DType::uint8)
      .attr("pixel_format", "RGB", "RGB, BGR or Grayscale.")
      .infer(infer_decoder)
      .kernel(prepare_decoder)
      .example([](Editor& editor, uint64_t /*seed*/) {
        const std::string_view file = "P2 2 1 9 3 7 ";
        editor.op("ImageDecoder",
                  {editor.constant(Array::create(editor.context(), DType::uint8, {std::ssize(file)}, file.data()))});
      });
}

}  // namespace ferrule::images
