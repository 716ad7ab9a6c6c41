// Windows bitmaps, which have no library of their own.
#include <bit>
#include <cstring>

#include "decoders.hpp"

namespace ferrule::images {
namespace {

enum Compression : uint8_t { kPlain, kRuns8, kRuns4, kBitFields };

class Bitmap {
 public:
  explicit Bitmap(std::string_view file) : file_(file), start_(number(10)), header_(number(14)) {
    const bool is_os2 = header_ == 12;
    const int64_t rows = is_os2 ? number(20, 2) : int64_t{static_cast<int32_t>(number(22))};
    width = number(18, is_os2 ? 2 : 4), height = std::abs(rows), is_top_down_ = rows < 0;
    bits_ = number(is_os2 ? 24 : 28, 2);
    compression_ = is_os2 ? 0 : number(30);
    entry_size_ = is_os2 ? 3 : 4;
    const bool is_known = compression_ == kPlain ? bits_ == 24 || (std::has_single_bit(bits_) && bits_ <= 32)
                          : compression_ == kBitFields
                              ? bits_ == 16 || bits_ == 32
                              : (compression_ == kRuns8 && bits_ == 8) || (compression_ == kRuns4 && bits_ == 4);
    expect(is_known, "compression ", compression_, " with ", bits_, " bits is not supported");
    for (int i = 0; i < 3; ++i) {
      masks_[i] = compression_ == kBitFields ? number(54 + 4 * i) : bits_ == 16 ? 0x7C00 >> 5 * i : 0xFF0000 >> 8 * i;
      expect(masks_[i] != 0, "a colour has no bits");
    }
  }

  void decode(uint8_t* pixels) const {
    if (compression_ == kRuns8 || compression_ == kRuns4) return decode_runs(pixels);
    const int64_t row_size = (width * bits_ + 31) / 32 * 4;
    for (int64_t row = 0; row < height; ++row) {
      for (int64_t column = 0; column < width; ++column)
        paint(pixels, row, column, code(start_ + row * row_size, column));
    }
  }

  int64_t width, height;

 private:
  /// Little-endian.
  uint32_t number(uint64_t offset, size_t size = 4) const {
    expect(offset + size <= file_.size(), "it is truncated");
    uint32_t value = 0;
    std::memcpy(&value, &file_[offset], size);
    return value;
  }

  /// Pixel `index` of those that start at `offset`. Where several share a byte, the first has its highest bits.
  uint32_t code(uint64_t offset, int64_t index) const {
    if (bits_ >= 8) return number(offset + index * bits_ / 8, bits_ / 8);
    return number(offset + index * bits_ / 8, 1) >> (8 - bits_ - index * bits_ % 8) & ((1 << bits_) - 1);
  }

  void paint(uint8_t* pixels, int64_t row, int64_t column, uint32_t code) const {
    if (row >= height || column >= width) return;
    if (bits_ <= 8) code = number(14 + uint64_t{header_} + uint64_t{code} * entry_size_, 3);
    uint8_t* level = pixels + ((is_top_down_ ? row : height - 1 - row) * width + column) * 3;
    for (const uint32_t mask : masks_) *level++ = uint64_t{code & mask} * 255 / mask;
  }

  /// A pair of bytes is a count and what to repeat. If the count is 0, the second byte is a command.
  void decode_runs(uint8_t* pixels) const {
    enum Command : uint8_t { kEndOfRow, kEndOfImage, kSkip };
    std::fill_n(pixels, height * width * 3, 0);
    for (int64_t at = start_, row = 0, column = 0; row < height;) {
      const int64_t count = number(at, 1), second = number(at + 1, 1);
      at += 2;
      if (count > 0) {
        for (int64_t i = 0; i < count; ++i) paint(pixels, row, column++, code(at - 1, i % (8 / bits_)));
      } else if (second == kEndOfRow || second == kEndOfImage) {
        row = second == kEndOfRow ? row + 1 : height, column = 0;
      } else if (second == kSkip) {
        column += number(at, 1), row += number(at + 1, 1), at += 2;
      } else {  // `second` literal pixels follow, padded to an even number of bytes.
        for (int64_t i = 0; i < second; ++i) paint(pixels, row, column++, code(at, i));
        at += (second * bits_ + 15) / 16 * 2;
      }
    }
  }

  std::string_view file_;
  uint32_t start_, header_, bits_, compression_, entry_size_;
  uint32_t masks_[3];
  bool is_top_down_;
};

}  // namespace

Array decode_bmp(const Context& context, std::string_view file) {
  const Bitmap bitmap(file);
  Array pixels = make_pixels(context, bitmap.height, bitmap.width);
  bitmap.decode(pixels.data<uint8_t>());
  return pixels;
}

}  // namespace ferrule::images
