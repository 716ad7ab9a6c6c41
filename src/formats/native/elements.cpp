#include "native/elements.hpp"

#include <charconv>
#include <cmath>
#include <limits>

#include "kernels/half.hpp"

namespace ferrule::formats::native {
namespace {

constexpr DTypes kSigned = dtypes_of<int8_t, int16_t, int32_t, int64_t> | DType::int4 | DType::int2;
constexpr DTypes kUnsigned = dtypes_of<uint8_t, uint16_t, uint32_t, uint64_t> | DType::uint4 | DType::uint2;

template <class... Args>
std::string to_text(Args... args) {
  char text[32];
  return {text, std::to_chars(text, std::end(text), args...).ptr};
}

uint64_t from_hex(std::string_view digits) {
  const auto number = to_number<uint64_t>(digits, 16);
  if (!number) fail("\"", digits, "\" is no hexadecimal number");
  return *number;
}

uint64_t low_bits(uint64_t bits, int64_t width) { return bits & (UINT64_MAX >> (64 - width)); }
int64_t sign_extended(uint64_t bits, int64_t width) {
  return static_cast<int64_t>(bits << (64 - width)) >> (64 - width);
}

/// `to_double` and `to_bits` accept only the dtypes in `kFloats`.
double to_double(DType dtype, uint64_t bits) {
  switch (dtype) {
    case DType::float16: return static_cast<float>(std::bit_cast<kernels::Float16>(static_cast<uint16_t>(bits)));
    case DType::bfloat16: return static_cast<float>(std::bit_cast<kernels::BFloat16>(static_cast<uint16_t>(bits)));
    case DType::float32: return std::bit_cast<float>(static_cast<uint32_t>(bits));
    default: return std::bit_cast<double>(bits);
  }
}

uint64_t to_bits(DType dtype, double value) {
  switch (dtype) {
    case DType::float16: return std::bit_cast<uint16_t>(kernels::Float16(static_cast<float>(value)));
    case DType::bfloat16: return std::bit_cast<uint16_t>(kernels::BFloat16(static_cast<float>(value)));
    case DType::float32: return std::bit_cast<uint32_t>(static_cast<float>(value));
    default: return std::bit_cast<uint64_t>(value);
  }
}

constexpr std::pair<std::string_view, double> kNamedFloats[] = {{"nan", std::numeric_limits<double>::quiet_NaN()},
                                                                {"inf", std::numeric_limits<double>::infinity()},
                                                                {"-inf", -std::numeric_limits<double>::infinity()}};

/// Formats a finite float as short text that gives back exactly `bits` when it is parsed as a double and then narrowed.
std::string encode_finite(DType dtype, uint64_t bits, double value) {
  if (value == 0) return std::signbit(value) ? "-0.0" : "0";
  if (dtype == DType::float64) return to_text(value);
  const std::string text = to_text(static_cast<float>(value));
  double read_back = 0;
  std::from_chars(text.data(), text.data() + text.size(), read_back);
  return to_bits(dtype, read_back) == bits ? text : to_text(value);
}

std::string encode_element(DType dtype, uint64_t bits) {
  if (dtype == DType::boolean) return bits != 0 ? "true" : "false";
  if (kSigned.contains(dtype)) return to_text(sign_extended(bits, bits_of(dtype)));
  if (kUnsigned.contains(dtype)) return to_text(bits);
  if (kFloats.contains(dtype)) {
    if (const double value = to_double(dtype, bits); std::isfinite(value)) return encode_finite(dtype, bits, value);
    for (const auto& [name, value] : kNamedFloats) {
      if (to_bits(dtype, value) == bits) return quote(name);
    }
  }
  return concat("\"0x", to_text(bits, 16), "\"");
}

uint64_t decode_element(DType dtype, Json json) {
  const int64_t width = bits_of(dtype);
  if (dtype == DType::boolean) return json.boolean() ? 1 : 0;
  if (kSigned.contains(dtype)) {
    const int64_t value = json.integer();
    require(sign_extended(value, width) == value, value, " is out of range for ", dtype);
    return low_bits(value, width);
  }
  if (kFloats.contains(dtype)) {
    if (!json.is_string()) {
      const uint64_t bits = to_bits(dtype, json.number());
      require(std::isfinite(to_double(dtype, bits)), json.number(), " is out of range for ", dtype);
      return bits;
    }
    for (const auto& [name, value] : kNamedFloats) {
      if (json.string() == name) return to_bits(dtype, value);
    }
  }
  const bool is_integer = kUnsigned.contains(dtype);
  if (!is_integer && !json.string().starts_with("0x")) fail("\"", json.string(), "\" is no value of ", dtype);
  const uint64_t bits = is_integer ? json.unsigned_integer() : from_hex(std::string_view(json.string()).substr(2));
  require(low_bits(bits, width) == bits, bits, " is out of range for ", dtype);
  return bits;
}

}  // namespace

std::string encode_float(double value) { return encode_element(DType::float64, std::bit_cast<uint64_t>(value)); }

double decode_float(Json json) { return std::bit_cast<double>(decode_element(DType::float64, json)); }

std::string encode_bytes(std::string_view bytes) {
  if (is_utf8(bytes)) return quote(bytes);
  std::string digits;
  for (const char byte : bytes) digits += to_text(0x100 | static_cast<uint8_t>(byte), 16).substr(1);
  return concat(R"({"hex": ")", digits, "\"}");
}

std::string decode_bytes(Json json) {
  if (!json.is_object()) return json.string();
  const std::string_view digits = json.at("hex").string();
  require(digits.size() % 2 == 0, "\"hex\" has an odd number of digits");
  std::string bytes;
  for (size_t i = 0; i < digits.size(); i += 2) bytes.push_back(static_cast<char>(from_hex(digits.substr(i, 2))));
  return bytes;
}

std::string encode_elements(const Array& array) {
  const DType dtype = array.dtype();
  std::string text = "[";
  const auto add = [&](const std::string& element) { text.append(text.size() > 1 ? ", " : "").append(element); };
  if (dtype == DType::string) {
    for (const std::string_view element : array.strings()) add(encode_bytes(element));
    return text += ']';
  }
  const int64_t width = bits_of(dtype), size = bytes_of(dtype), end = array.size() * width;
  const char* const data = array.data<const char>();
  for (int64_t position = 0; position < end; position += width) {
    uint64_t bits = 0;
    std::memcpy(&bits, data + position / 8, size);
    add(encode_element(dtype, low_bits(bits >> position % 8, width)));
  }
  return text += ']';
}

Array decode_elements(const Context& context, DType dtype, const Ints& dims, Json list) {
  const int64_t count = checked_count(dims);
  require(list.size() == count, list.size(), " values do not fill the shape ", dims);
  if (dtype == DType::string) {
    Strings strings;
    for (const Json item : list.items()) strings.push_back(decode_bytes(item));
    return Array::from_strings(context, dims, strings);
  }
  Array array = Array::create(context, dtype, dims);
  const int64_t width = bits_of(dtype), size = bytes_of(dtype);
  auto* const data = array.data<uint8_t>();
  for (int64_t i = 0; i < count; ++i) {
    const int64_t byte = i * width / 8, shift = i * width % 8;
    const uint64_t bits = decode_element(dtype, list[i]) << shift | (shift != 0 ? data[byte] : 0);
    std::memcpy(data + byte, &bits, size);
  }
  return array;
}

}  // namespace ferrule::formats::native
