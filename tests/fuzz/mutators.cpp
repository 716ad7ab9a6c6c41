#include "mutators.hpp"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <limits>
#include <optional>
#include <vector>

namespace ferrule::fuzz {
namespace {

template <class Items>
auto pick(const Items& items, Random& random) {
  return items[random() % std::size(items)];
}

/// A neighbour of `old`, a small number, or one at which arithmetic overflows.
int64_t other_integer(int64_t old, Random& random) {
  constexpr int kBits[] = {4, 5, 6, 7, 8, 16, 24, 31, 32, 40, 56, 62, 63, 63};
  const uint64_t step = random() % 3 - 1, large = uint64_t{1} << pick(kBits, random);
  const uint64_t choices[] = {0, old + step, random() % 9 - 3, random() % 28, large + step, large + step, step - large};
  return static_cast<int64_t>(pick(choices, random));
}

float other_float(Random& random) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity(), kNan = std::numeric_limits<float>::quiet_NaN();
  constexpr float kValues[] = {0, -1, 0.5f, 3, 1e-30f, 1e9f, -1e19f, 3e38f, kInfinity, -kInfinity, kNan};
  return pick(kValues, random);
}

template <class Number>
std::string bytes_of(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

/// The longest stretches of `text` that have only these characters.
std::vector<std::string_view> runs_of(std::string_view text, std::string_view characters) {
  std::vector<std::string_view> runs;
  for (size_t begin = 0; (begin = text.find_first_of(characters, begin)) != std::string_view::npos;) {
    begin += runs.emplace_back(text.substr(begin, text.find_first_not_of(characters, begin) - begin)).size();
  }
  return runs;
}

/// `part` is a view into `whole`.
std::string replaced(std::string_view whole, std::string_view part, std::string_view replacement) {
  return std::string(whole).replace(part.data() - whole.data(), part.size(), replacement);
}

std::string mutate_number(std::string_view text, std::string_view digits, Random& random) {
  int64_t old = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), old);
  const std::string other = std::to_string(other_integer(old, random));
  switch (random() % 8) {
    case 0: return replaced(text, digits, std::string(digits) + ", " + other);
    case 1: return replaced(text, text.substr(digits.data() - text.data(), digits.size() + 1), "");  // And its comma.
    case 2: return replaced(text, digits, std::to_string(other_float(random)));
    default: return replaced(text, digits, other);
  }
}

std::optional<uint64_t> take_varint(std::string_view& bytes) {
  uint64_t number = 0;
  for (int shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const auto byte = static_cast<uint8_t>(bytes.front());
    bytes.remove_prefix(1);
    number |= uint64_t{byte & 0x7Fu} << shift;
    if (byte < 0x80) return number;
  }
  return std::nullopt;
}

std::string varint(uint64_t number) {
  std::string bytes;
  for (; number >= 0x80; number >>= 7) bytes.push_back(static_cast<char>(number | 0x80));
  return bytes += static_cast<char>(number);
}

enum WireType : uint8_t { kVarint = 0, kDelimited = 2, kFixed32 = 5 };

struct Field {
  uint64_t tag, number;
  std::string_view whole, payload;

  uint64_t wire_type() const { return tag & 7; }
};

/// None if the bytes are no message.
std::vector<Field> fields_of(std::string_view bytes) {
  std::vector<Field> fields;
  while (!bytes.empty()) {
    const std::string_view start = bytes;
    Field& field = fields.emplace_back(Field{take_varint(bytes).value_or(0)});
    const std::optional<uint64_t> number = field.wire_type() == kFixed32 ? sizeof(float) : take_varint(bytes);
    const bool is_known =
        field.wire_type() == kVarint || field.wire_type() == kDelimited || field.wire_type() == kFixed32;
    if (field.tag < 8 || !is_known || !number) return {};
    const uint64_t size = field.wire_type() == kVarint ? 0 : *number;
    if (size > bytes.size()) return {};
    field.number = *number;
    field.payload = bytes.substr(0, size);
    bytes.remove_prefix(size);
    field.whole = start.substr(0, start.size() - bytes.size());
  }
  return fields;
}

/// Changes one element, as if these were the raw data of a tensor, or else a name.
std::string mutate_bytes(std::string_view bytes, Random& random) {
  const bool wide = bytes.size() % sizeof(int64_t) == 0 && random() % 4 != 0;
  const std::string element = wide                                ? bytes_of(other_integer(0, random))
                              : bytes.size() % sizeof(float) == 0 ? bytes_of(other_float(random))
                                                                  : bytes_of(pick(std::string_view("xyz012"), random));
  if (bytes.empty() || random() % 16 == 0) return "";
  return replaced(bytes, bytes.substr(random() % bytes.size() / element.size() * element.size(), element.size()),
                  element);
}

/// Numbers weigh most and text least, since a changed name mostly ends in the same error.
double weight_of(const Field& field) {
  if (field.wire_type() != kDelimited) return 4;
  const std::vector<Field> fields = fields_of(field.payload);
  double weight = fields.empty() && field.payload.find('\0') != std::string_view::npos ? 8 : 0.25;
  for (const Field& inner : fields) weight += weight_of(inner);
  return weight;
}

std::string mutate_field(const Field& field, Random& random) {
  if (random() % 24 == 0) return "";
  if (random() % 24 == 0) return std::string(field.whole).append(field.whole);
  const std::string tag = varint(field.tag);
  if (field.wire_type() == kVarint) return tag + varint(other_integer(static_cast<int64_t>(field.number), random));
  if (field.wire_type() == kFixed32) return tag + bytes_of(other_float(random));
  const std::string payload = mutate_message(field.payload, random);
  return tag + varint(payload.size()) + payload;
}

}  // namespace

std::string mutate_text(std::string_view text, Random& random) {
  constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";
  constexpr std::string_view kWords[] = {"float16", "bfloat16", "float64", "int4",    "int8",   "uint8",
                                         "int32",   "int64",    "uint64",  "bool",    "string", "csr",
                                         "null",    "None",     "True",    "sequence"};
  const std::vector<std::string_view> numbers = runs_of(text, "-.0123456789"), words = runs_of(text, kLetters);
  if (numbers.empty() || words.empty()) return std::string(text);
  const size_t start = text.rfind('\n', random() % text.size()) + 1;
  const std::string_view line = text.substr(start, text.find('\n', start) + 1 - start);
  switch (random() % 12) {
    case 0: return replaced(text, line, "");
    case 1: return replaced(text, line, std::string(line).append(line));
    case 2: return replaced(text, pick(words, random), pick(words, random));
    case 3: return replaced(text, pick(words, random), pick(kWords, random));
    default: return mutate_number(text, pick(numbers, random), random);
  }
}

std::string mutate_header(std::string_view file, size_t offset, size_t width, Random& random) {
  if (file.size() < offset + width) return std::string(file);
  uint64_t length = 0;
  std::memcpy(&length, file.data() + offset, width);
  const std::string_view old = file.substr(offset + width, length);
  const std::string header = mutate_text(old, random);
  return replaced(file, old, header).replace(offset, width, bytes_of(header.size()), 0, width);
}

std::string mutate_message(std::string_view message, Random& random) {
  const std::vector<Field> fields = fields_of(message);
  if (fields.empty()) return mutate_bytes(message, random);
  std::vector<double> weights(fields.size());
  std::ranges::transform(fields, weights.begin(), weight_of);
  const Field& field = fields[std::discrete_distribution<size_t>(weights.begin(), weights.end())(random)];
  return replaced(message, field.whole, mutate_field(field, random));
}

}  // namespace ferrule::fuzz
