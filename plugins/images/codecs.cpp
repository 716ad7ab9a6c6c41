// The compressed formats, each by its usual library.
#include <openjpeg.h>
#include <png.h>
#include <tiffio.h>
#include <turbojpeg.h>
#include <webp/decode.h>

#include <array>
#include <cmath>
#include <cstring>

#include "decoders.hpp"

namespace ferrule::images {
namespace {

const uint8_t* bytes_in(std::string_view file) { return reinterpret_cast<const uint8_t*>(file.data()); }

/// A file in memory, for the libraries that read through callbacks, and the first problem that they report.
struct Stream {
  static Stream& of(void* self) { return *static_cast<Stream*>(self); }

  size_t read(void* to, size_t size) {
    const size_t count = position < file.size() ? file.copy(static_cast<char*>(to), size, position) : 0;
    position += count;
    return count;
  }
  void complain(const char* text) {
    if (*problem == '\0')
      std::snprintf(problem, sizeof problem, "%.*s", static_cast<int>(std::strcspn(text, "\n")), text);
  }
  void check(bool succeeded) const { expect(succeeded, *problem != '\0' ? problem : "it is damaged"); }

  std::string_view file;
  uint64_t position = 0;
  char problem[200] = "";
};

/// libpng reports an error by a long jump, so nothing in `step` may have a destructor.
template <class Step>
bool survives(png_structp png, Step step) {
  if (setjmp(png_jmpbuf(png)) != 0) return false;  // NOLINT(modernize-avoid-setjmp-longjmp)
  step();
  return true;
}

/// One sample of a JPEG 2000 image as a byte. A component may have fewer samples than the image has pixels.
uint8_t sample_at(const opj_image_comp_t& component, int64_t row, int64_t column) {
  const int64_t y = std::min<int64_t>(row / component.dy, component.h - 1),
                x = std::min<int64_t>(column / component.dx, component.w - 1);
  const int64_t largest = (int64_t{1} << component.prec) - 1;
  const int64_t level = component.data[y * component.w + x] + (component.sgnd != 0 ? largest / 2 + 1 : 0);
  return (std::clamp<int64_t>(level, 0, largest) * 255 + largest / 2) / largest;
}

/// From YCbCr, in place.
void luma_to_rgb(uint8_t* pixel) {
  const double luma = pixel[0], blue = pixel[1] - 128, red = pixel[2] - 128;
  for (const double level : {luma + 1.402 * red, luma - 0.344136 * blue - 0.714136 * red, luma + 1.772 * blue})
    *pixel++ = static_cast<uint8_t>(std::lround(std::clamp(level, 0.0, 255.0)));
}

/// OpenJPEG allocates for each component of each tile while it reads the header, before a caller can see the size. So
/// this reads the marker SIZ first. A tile that is in the file has a header of 14 bytes.
void check_jpeg2000_tiles(std::string_view file) {
  constexpr size_t kMarkerSize = 42, kTileHeaderSize = 14, kMaxComponents = 4;
  const size_t start = file.find("\xFF\x4F\xFF\x51");
  expect(start != std::string_view::npos && file.size() - start >= kMarkerSize, "it has no header");
  const auto field = [&](size_t offset, size_t size = 4) {
    uint64_t number = 0;
    for (const char byte : file.substr(start + offset, size)) number = number << 8 | static_cast<uint8_t>(byte);
    return number;
  };
  const auto tiles_along = [&](size_t axis) {
    const uint64_t end = field(8 + 4 * axis), tile = field(24 + 4 * axis), origin = field(32 + 4 * axis);
    expect(tile > 0 && origin < end, "it has no tiles");
    return (end - origin + tile - 1) / tile;
  };
  expect(tiles_along(0) * tiles_along(1) <= file.size() / kTileHeaderSize, "it is too short for its tiles");
  expect(field(40, 2) <= kMaxComponents, "it has more than ", kMaxComponents, " components");
}

}  // namespace

Array decode_jpeg(const Context& context, std::string_view file) {
  constexpr int kMaxScans = 500;  // A progressive file could otherwise take minutes.
  const auto decoder = owned(tj3Init(TJINIT_DECOMPRESS), tj3Destroy);
  const auto check = [&](int status) { expect(status == 0, tj3GetErrorStr(decoder.get())); };
  check(tj3Set(decoder.get(), TJPARAM_SCANLIMIT, kMaxScans));
  check(tj3DecompressHeader(decoder.get(), bytes_in(file), file.size()));
  const int space = tj3Get(decoder.get(), TJPARAM_COLORSPACE);
  const bool has_inks = space == TJCS_CMYK || space == TJCS_YCCK;
  Array pixels = make_pixels(context, tj3Get(decoder.get(), TJPARAM_JPEGHEIGHT),
                             tj3Get(decoder.get(), TJPARAM_JPEGWIDTH), has_inks ? 4 : 3);
  check(tj3Decompress8(decoder.get(), bytes_in(file), file.size(), pixels.data<uint8_t>(), 0,
                       has_inks ? TJPF_CMYK : TJPF_RGB));
  if (!has_inks) return pixels;

  // CMYK samples are stored inverted, so each RGB level is the product of its channel and K.
  Array rgb = make_pixels(context, pixels.dim(0), pixels.dim(1));
  const auto* inks = pixels.data<const uint8_t>();
  for (int64_t i = 0; uint8_t& level : rgb.span<uint8_t>()) {
    level = (inks[i / 3 * 4 + i % 3] * inks[i / 3 * 4 + 3] + 127) / 255;
    ++i;
  }
  return rgb;
}

Array decode_png(const Context& context, std::string_view file) {
  Stream stream{file};
  const auto on_error = [](png_structp png, const char* text) {
    Stream::of(png_get_error_ptr(png)).complain(text);
    png_longjmp(png, 1);
  };
  png_infop info = nullptr;
  const auto reader =
      owned(png_create_read_struct(PNG_LIBPNG_VER_STRING, &stream, on_error, [](png_structp, const char*) {}),
            [&info](png_structp png) { png_destroy_read_struct(&png, &info, nullptr); });
  png_structp png = reader.get();
  info = png_create_info_struct(png);
  if (info == nullptr) throw std::bad_alloc();
  png_set_read_fn(png, &stream, [](png_structp png, png_bytep to, size_t size) {
    if (Stream::of(png_get_io_ptr(png)).read(to, size) != size) png_error(png, "it is truncated");
  });
  png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);  // Text and profiles are of no use here.
  stream.check(survives(png, [&] { png_read_info(png, info); }));

  Array pixels = make_pixels(context, png_get_image_height(png, info), png_get_image_width(png, info));
  const int64_t height = pixels.dim(0), row_size = pixels.stride(0);
  auto* const first = pixels.data<uint8_t>();
  stream.check(survives(png, [&] {
    png_set_expand(png);
    png_set_strip_16(png);
    png_set_strip_alpha(png);
    png_set_gray_to_rgb(png);
    const int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    for (int64_t row = 0; row < passes * height; ++row) png_read_row(png, first + row % height * row_size, nullptr);
  }));
  return pixels;
}

Array decode_webp(const Context& context, std::string_view file) {
  WebPBitstreamFeatures features;
  expect(WebPGetFeatures(bytes_in(file), file.size(), &features) == VP8_STATUS_OK, "its header is damaged");
  expect(features.has_animation == 0, "it is an animation");
  Array pixels = make_pixels(context, features.height, features.width);
  expect(WebPDecodeRGBInto(bytes_in(file), file.size(), pixels.data<uint8_t>(), pixels.size(), 3 * features.width) !=
             nullptr,
         "it is damaged");
  return pixels;
}

Array decode_tiff(const Context& context, std::string_view file) {
  Stream stream{file};
  const auto options = owned(TIFFOpenOptionsAlloc(), TIFFOpenOptionsFree);
  const auto on_error = [](TIFF*, void* self, const char*, const char* format, va_list arguments) {
    char text[sizeof Stream::problem];
    std::vsnprintf(text, sizeof text, format, arguments);
    Stream::of(self).complain(text);
    return 1;
  };
  TIFFOpenOptionsSetErrorHandlerExtR(options.get(), on_error, &stream);
  TIFFOpenOptionsSetWarningHandlerExtR(
      options.get(), [](TIFF*, void*, const char*, const char*, va_list) { return 1; }, nullptr);
  // No strip of a real file is more than a few thousand times as large as the file.
  TIFFOpenOptionsSetMaxSingleMemAlloc(options.get(), (std::ssize(file) << 12) + (16 << 20));
  const auto read = [](thandle_t self, void* to, tmsize_t size) -> tmsize_t { return Stream::of(self).read(to, size); };
  const auto seek = [](thandle_t self, toff_t offset, int origin) -> toff_t {
    Stream& s = Stream::of(self);
    return s.position = offset + (origin == SEEK_CUR ? s.position : origin == SEEK_END ? s.file.size() : 0);
  };
  const auto size = [](thandle_t self) -> toff_t { return Stream::of(self).file.size(); };
  const auto write = [](thandle_t, void*, tmsize_t) -> tmsize_t { return -1; };
  TIFF* opened = TIFFClientOpenExt(
      "TIFF", "rm", &stream, read, write, seek, [](thandle_t) { return 0; }, size, nullptr, nullptr, options.get());
  stream.check(opened != nullptr);
  const auto tiff = owned(opened, TIFFClose);

  uint32_t width = 0, height = 0;
  TIFFGetField(opened, TIFFTAG_IMAGEWIDTH, &width);
  TIFFGetField(opened, TIFFTAG_IMAGELENGTH, &height);
  const Array words = make_pixels(context, height, width, 4);
  std::memset(words.data(), 0, words.size());
  // libtiff would premultiply the colours by alpha, unless it is told that they are premultiplied already.
  uint16_t extra_count = 0, *extras = nullptr;
  if (TIFFGetField(opened, TIFFTAG_EXTRASAMPLES, &extra_count, &extras) != 0 && extra_count == 1) {
    const uint16_t associated = EXTRASAMPLE_ASSOCALPHA;
    TIFFSetField(opened, TIFFTAG_EXTRASAMPLES, 1, &associated);
  }
  stream.check(TIFFReadRGBAImageOriented(opened, width, height, words.data<uint32_t>(), ORIENTATION_TOPLEFT, 1) != 0);
  Array pixels = make_pixels(context, height, width);
  auto* level = pixels.data<uint8_t>();
  for (const uint32_t word : std::span(words.data<const uint32_t>(), words.size() / 4))
    level = std::ranges::copy(std::array{TIFFGetR(word), TIFFGetG(word), TIFFGetB(word)}, level).out;
  return pixels;
}

Array decode_jpeg2000(const Context& context, std::string_view file) {
  check_jpeg2000_tiles(file);
  Stream stream{file};
  const auto source = owned(opj_stream_create(OPJ_J2K_STREAM_CHUNK_SIZE / 16, OPJ_TRUE), opj_stream_destroy);
  opj_stream_set_user_data(source.get(), &stream, nullptr);
  opj_stream_set_user_data_length(source.get(), file.size());
  opj_stream_set_read_function(source.get(), [](void* to, OPJ_SIZE_T size, void* self) {
    const size_t count = Stream::of(self).read(to, size);
    return count > 0 ? count : static_cast<OPJ_SIZE_T>(-1);
  });
  opj_stream_set_skip_function(source.get(),
                               [](OPJ_OFF_T count, void* self) { return Stream::of(self).position += count, count; });
  opj_stream_set_seek_function(source.get(), [](OPJ_OFF_T to, void* self) -> OPJ_BOOL {
    return (Stream::of(self).position = to) <= Stream::of(self).file.size();
  });

  const auto codec = owned(opj_create_decompress(file[0] == 0 ? OPJ_CODEC_JP2 : OPJ_CODEC_J2K), opj_destroy_codec);
  opj_set_error_handler(codec.get(), [](const char* text, void* self) { Stream::of(self).complain(text); }, &stream);
  opj_dparameters_t parameters;
  opj_set_default_decoder_parameters(&parameters);
  opj_image_t* header = nullptr;
  const bool has_header =
      opj_setup_decoder(codec.get(), &parameters) != 0 && opj_read_header(source.get(), codec.get(), &header) != 0;
  const std::unique_ptr<opj_image_t, void (*)(opj_image_t*)> image(header, opj_image_destroy);
  stream.check(has_header);
  Array pixels = make_pixels(context, int64_t{image->y1} - image->y0, int64_t{image->x1} - image->x0);
  stream.check(opj_decode(codec.get(), source.get(), image.get()) != 0 &&
               opj_end_decompress(codec.get(), source.get()) != 0);

  const std::span components(image->comps, image->numcomps >= 3 ? 3 : 1);
  for (const opj_image_comp_t& part : components)
    expect(part.data != nullptr && part.w > 0 && part.h > 0 && part.prec > 0 && part.prec < 32, "a component is empty");
  expect(image->color_space != OPJ_CLRSPC_CMYK && image->color_space != OPJ_CLRSPC_EYCC,
         "its colour space is not supported");
  const bool has_luma = image->color_space == OPJ_CLRSPC_SYCC && components.size() == 3;
  auto* pixel = pixels.data<uint8_t>();
  for (int64_t row = 0, height = pixels.dim(0), width = pixels.dim(1); row < height; ++row) {
    for (int64_t column = 0; column < width; ++column, pixel += 3) {
      for (size_t i = 0; i < 3; ++i) pixel[i] = sample_at(components[i % components.size()], row, column);
      if (has_luma) luma_to_rgb(pixel);
    }
  }
  return pixels;
}

}  // namespace ferrule::images
