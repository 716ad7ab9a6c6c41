// Netpbm's formats P1 to P6: bitmaps, grey and colour images, each as text and as bytes.
#include <charconv>

#include "decoders.hpp"

namespace ferrule::images {
namespace {

class PnmReader {
 public:
  explicit PnmReader(std::string_view rest) : rest_(rest) {}

  /// A number of at most `digits` digits, after any white space and comments.
  uint32_t number(size_t digits = std::string_view::npos) {
    while (true) {
      skip_to(rest_.find_first_not_of(" \t\r\n\v\f"));
      if (!rest_.starts_with('#')) break;
      skip_to(rest_.find_first_of("\r\n"));
    }
    uint32_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + std::min(digits, rest_.size()), value);
    expect(error == std::errc(), "a number is missing");
    skip_to(end - rest_.data());
    return value;
  }

  uint32_t byte() {
    expect(!rest_.empty(), "it is truncated");
    return static_cast<uint8_t>(std::exchange(rest_, rest_.substr(1))[0]);
  }

 private:
  void skip_to(size_t position) { rest_.remove_prefix(std::min(position, rest_.size())); }

  std::string_view rest_;
};

}  // namespace

Array decode_pnm(const Context& context, std::string_view file) {
  PnmReader reader(file.substr(1));
  const uint32_t form = reader.number(1);
  expect(1 <= form && form <= 6, "the form P", form, " is not supported");
  const bool is_text = form <= 3, is_bitmap = form % 3 == 1, has_colour = form % 3 == 0;
  const int64_t width = reader.number(), height = reader.number();
  const uint32_t white = is_bitmap ? 1 : reader.number();
  expect(0 < white && white <= UINT16_MAX, "its largest value is ", white);
  if (!is_text) reader.byte();  // The white space that ends the header.

  uint32_t eight_bits = 0;
  const auto sample = [&](int64_t column) -> uint32_t {
    if (is_text) return is_bitmap ? reader.number(1) == 0 : reader.number();
    if (is_bitmap && column % 8 == 0) eight_bits = reader.byte();
    if (is_bitmap) return ~eight_bits >> (7 - column % 8) & 1;  // A set bit is black.
    const uint32_t first = reader.byte();
    return white > UINT8_MAX ? first << 8 | reader.byte() : first;
  };
  Array pixels = make_pixels(context, height, width);
  auto* level = pixels.data<uint8_t>();
  for (int64_t i = 0; i < height * width * 3; ++i)
    level[i] =
        has_colour || i % 3 == 0 ? (std::min(sample(i / 3 % width), white) * 255 + white / 2) / white : level[i - 1];
  return pixels;
}

}  // namespace ferrule::images
