/// A decoder for each image format. Each gives [height, width, 3] bytes in RGB order, and ignores transparency.
#pragma once

#include <ferrule/plugin.hpp>

namespace ferrule::images {

/// A file that is damaged gives FRL_ERROR_CORRUPT.
using Decoder = Array (*)(const Context& context, std::string_view file);

Array decode_bmp(const Context& context, std::string_view file);
Array decode_jpeg(const Context& context, std::string_view file);
Array decode_jpeg2000(const Context& context, std::string_view file);
Array decode_png(const Context& context, std::string_view file);
Array decode_pnm(const Context& context, std::string_view file);
Array decode_tiff(const Context& context, std::string_view file);
Array decode_webp(const Context& context, std::string_view file);

template <class... Parts>
void expect(bool condition, const Parts&... problem) {
  if (!condition) throw Error(FRL_ERROR_CORRUPT, concat(problem...));
}

/// Decoders call this as soon as they know the size, so that the context's limit stops an image that claims to be huge.
inline Array make_pixels(const Context& context, int64_t height, int64_t width, int64_t channels = 3) {
  constexpr int64_t kMaxPixels = int64_t{1} << 30;
  expect(height > 0 && width > 0 && height <= kMaxPixels / width, "its size is ", width, " by ", height);
  return Array::create(context, DType::uint8, {height, width, channels});
}

/// Owns what a C library has made.
template <class T, class Free>
auto owned(T* handle, Free free) {
  if (handle == nullptr) throw std::bad_alloc();
  return std::unique_ptr<T, Free>(handle, free);
}

}  // namespace ferrule::images
