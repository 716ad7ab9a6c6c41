#include "arrays/npy.hpp"

#include <charconv>
#include <filesystem>

namespace ferrule::formats {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

struct TypeCode {
  std::string_view code;
  DType dtype;
};

constexpr TypeCode kTypeCodes[] = {{"b1", DType::boolean}, {"i1", DType::int8},    {"i2", DType::int16},
                                   {"i4", DType::int32},   {"i8", DType::int64},   {"u1", DType::uint8},
                                   {"u2", DType::uint16},  {"u4", DType::uint32},  {"u8", DType::uint64},
                                   {"f2", DType::float16}, {"f4", DType::float32}, {"f8", DType::float64}};

/// Reads the few Python literals that a header is made of.
class Literals {
 public:
  explicit Literals(std::string_view text) : rest_(text) {}

  bool accept(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }
  void expect(std::string_view token) { require(accept(token), "the header is malformed: expected ", token); }

  std::string text() {
    const bool double_quoted = accept("\"");
    if (!double_quoted) expect("'");
    const size_t end = rest_.find(double_quoted ? '"' : '\'');
    require(end != std::string_view::npos, "the header is malformed: a string does not end");
    return checked_text(take(rest_, end + 1, "a string").substr(0, end));
  }

  int64_t integer() {
    int64_t number = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), number);
    require(error == std::errc(), "the header is malformed: expected a size");
    rest_.remove_prefix(end - rest_.data());
    accept("L");  // Python 2 wrote long integers with this suffix.
    return number;
  }

  /// Calls `read_item` for each item between two brackets.
  void items(std::string_view open, std::string_view close, const std::function<void()>& read_item) {
    expect(open);
    while (!accept(close)) {
      read_item();
      if (!accept(",")) return expect(close);
    }
  }

 private:
  std::string_view rest_;
};

struct Header {
  std::string descr;
  bool fortran_order = false;
  Ints dims;
};

Header take_header(std::string_view& bytes) {
  require(take(bytes, kMagic.size(), "the signature") == kMagic, "it does not start as a .npy file does");
  const int major = take<uint16_t>(bytes, "the version") & 0xFF;
  require(1 <= major && major <= 3, ".npy version ", major, " is not one of 1, 2 and 3");
  const uint32_t length = major == 1 ? take<uint16_t>(bytes, "the header") : take<uint32_t>(bytes, "the header");

  Literals literals(take(bytes, length, "the header"));
  Header header;
  Strings keys;
  literals.items("{", "}", [&] {
    const std::string& key = keys.emplace_back(literals.text());
    literals.expect(":");
    if (key == "descr") {
      if (literals.accept("[")) unsupported("arrays of records are not supported");
      header.descr = literals.text();
    } else if (key == "fortran_order") {
      header.fortran_order = literals.accept("True");
      if (!header.fortran_order) literals.expect("False");
    } else {
      require(key == "shape", "the header has the unknown key \"", key, "\"");
      literals.items("(", ")", [&] { header.dims.push_back(literals.integer()); });
    }
  });
  std::ranges::sort(keys);
  require(keys == Strings{"descr", "fortran_order", "shape"}, "the header must give descr, fortran_order and shape");
  require(header.descr.size() >= 2 && std::strchr("<>|=", header.descr[0]), "\"", header.descr, "\" is no dtype");
  return header;
}

/// Converts the stored elements to native byte order and row-major layout. If `dims` has more axes than the header, the
/// extra ones index within one element, such as the characters of a string.
Array decode_elements(const Context& context, const Header& header, DType dtype, const Ints& dims,
                      std::string_view bytes, const Array& file) {
  const bool big_endian = header.descr[0] == '>';
  Array array = big_endian ? copy_array(context, dtype, dims, bytes) : borrow_array(context, dtype, dims, bytes, file);
  if (big_endian) {
    const int64_t width = bytes_of(dtype);
    char* const data = array.data<char>();
    for (size_t start = 0; start < bytes.size(); start += width) std::reverse(data + start, data + start + width);
  }
  if (!header.fortran_order || bytes.empty()) return array;

  Ints strides(dims.size(), 1);
  int64_t stride = product(std::span(dims).subspan(header.dims.size()));
  for (size_t axis = 0; axis < header.dims.size(); ++axis) strides[axis] = std::exchange(stride, stride * dims[axis]);
  frl_view view = array.raw();
  view.strides = strides.data();
  return Array::adopt(detail::get<frl_array*>(api().array_wrap, context.get(), &view, nullptr, nullptr)).copy(context);
}

// These two functions use std::filesystem::path only because it converts between UTF-8 and UTF-32.
std::string to_utf8(std::u32string_view text) {
  const auto is_character = [](char32_t code) { return code < 0xD800 || (0xDFFF < code && code <= 0x10FFFF); };
  require(std::ranges::all_of(text, is_character), "a string is not Unicode");
  return std::filesystem::path(text).native();
}

std::u32string to_utf32(std::string_view text) { return std::filesystem::path(text).u32string(); }

/// The string at `index`, without the NULs that pad it to `width`.
template <class Char>
std::basic_string_view<Char> unpadded(const Array& characters, int64_t index, int64_t width) {
  const std::basic_string_view<Char> text(characters.data<const Char>() + index * width, width);
  return text.substr(0, text.find_last_not_of(Char()) + 1);
}

Array decode_strings(const Context& context, const Header& header, std::string_view bytes, const Array& file) {
  const bool unicode = header.descr[1] == 'U';
  const int64_t width = Literals(std::string_view(header.descr).substr(2)).integer();
  require(width > 0, "strings have the width ", width);
  Ints dims = header.dims;
  dims.push_back(width);
  const Array characters = decode_elements(context, header, unicode ? DType::uint32 : DType::uint8, dims, bytes, file);

  // The offsets can take more memory than short strings do, so they are allocated before any text is decoded.
  const int64_t count = characters.size() / width;
  const Array offsets = Array::create(context, DType::int64, {count + 1});
  const std::span<int64_t> ends = offsets.span<int64_t>();
  std::string text;
  ends[0] = 0;
  for (int64_t i = 0; i < count; ++i) {
    if (unicode) {
      text += to_utf8(unpadded<char32_t>(characters, i, width));
    } else {
      text += unpadded<char>(characters, i, width);
    }
    ends[i + 1] = std::ssize(text);
  }
  return Array::compose(context, {DType::string, to_shape(header.dims)},
                        {offsets, copy_array(context, DType::uint8, {std::ssize(text)}, text)});
}

/// The strings as the rows of a matrix of characters, padded with NULs.
template <class Text>
Array padded(const Context& context, DType dtype, const std::vector<Text>& strings) {
  int64_t width = 1;
  for (const Text& text : strings) width = std::max(width, std::ssize(text));
  Array rows = Array::create(context, dtype, {std::ssize(strings), width});
  auto* row = rows.data<typename Text::value_type>();
  for (const Text& text : strings) {
    std::fill(std::ranges::copy(text, row).out, row + width, 0);
    row += width;
  }
  return rows;
}

std::string encode_header(const std::string& descr, const Ints& dims) {
  std::string shape;
  for (const int64_t dim : dims) shape += concat(dim, ",");
  std::string text = concat("{'descr': '", descr, "', 'fortran_order': False, 'shape': (", shape, ")}");
  const size_t unpadded_size = kMagic.size() + 2 * sizeof(uint16_t) + text.size() + 1;
  text.append(-unpadded_size % 64, ' ').push_back('\n');
  return concat(kMagic, little_endian<uint16_t>(1), little_endian<uint16_t>(text.size()), text);
}

}  // namespace

Array decode_npy(const Context& context, const Array& file) {
  std::string_view bytes = bytes_in(file);
  const Header header = take_header(bytes);
  const std::string_view code = std::string_view(header.descr).substr(1);
  if (code[0] == 'O') unsupported("it holds pickled Python objects, which are never loaded");
  if (code[0] == 'U' || code[0] == 'S') return decode_strings(context, header, bytes, file);
  const auto* type = std::ranges::find(kTypeCodes, code, &TypeCode::code);
  if (type == std::end(kTypeCodes)) unsupported("the dtype \"", header.descr, "\" is not supported");
  return decode_elements(context, header, type->dtype, header.dims, bytes, file);
}

NpyFile encode_npy(const Context& context, const Array& array) {
  if (array.dtype() != DType::string) {
    const auto* type = std::ranges::find(kTypeCodes, array.dtype(), &TypeCode::dtype);
    if (type == std::end(kTypeCodes)) unsupported("NumPy has no ", array.dtype(), "; use .safetensors or .pb");
    return {encode_header(concat(bits_of(type->dtype) == 8 ? "|" : "<", type->code), dims_of(array)), array};
  }
  const std::vector<std::string_view> strings = array.strings();
  if (!std::ranges::all_of(strings, is_utf8)) {
    const Array rows = padded(context, DType::uint8, strings);
    return {encode_header(concat("|S", rows.dim(1)), dims_of(array)), rows};
  }
  std::vector<std::u32string> wide(strings.size());
  std::ranges::transform(strings, wide.begin(), to_utf32);
  const Array rows = padded(context, DType::uint32, wide);
  return {encode_header(concat("<U", rows.dim(1)), dims_of(array)), rows};
}

FERRULE_PLUGIN_PART(plugin) {
  plugin.format("npy")
      .doc("NumPy's file of one array.")
      .suffix(".npy")
      .arrays()
      .probe([](std::string_view bytes) { return bytes.starts_with(kMagic); })
      .read(untrusted([](const Source& source, Editor& editor) {
        add_array(editor, "", decode_npy(editor.context(), source.array()));
      }))
      .write([](const Graph& graph, Sink& sink) {
        const NpyFile file = encode_npy(graph.context(), only_array_of(graph).array);
        sink.write(file.header);
        sink.write(bytes_in(file.elements));
      });
}

}  // namespace ferrule::formats
