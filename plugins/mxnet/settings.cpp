#include "settings.hpp"

#include <cctype>
#include <charconv>

namespace ferrule::mxnet {
namespace {

constexpr DType kDTypesByCode[] = {DType::float32, DType::float64, DType::float16, DType::uint8, DType::int32,
                                   DType::int8,    DType::int64,   DType::boolean, DType::int16, DType::uint16,
                                   DType::uint32,  DType::uint64,  DType::bfloat16};
constexpr Kind kKindsByCode[] = {Kind::dense, Kind::row_sparse, Kind::csr};

}  // namespace

Strings split(std::string_view text, std::string_view separators) {
  Strings pieces;
  for (size_t begin = 0; (begin = text.find_first_not_of(separators, begin)) != std::string_view::npos;) {
    begin += pieces.emplace_back(text.substr(begin, text.find_first_of(separators, begin) - begin)).size();
  }
  return pieces;
}

std::string join(const Strings& items, std::string_view separator) {
  std::string text;
  for (const std::string& item : items) text += concat(text.empty() ? "" : separator, item);
  return text;
}

std::string lowercase(std::string text) {
  for (char& letter : text) letter = std::tolower(static_cast<unsigned char>(letter));
  return text;
}

std::string plain_number(std::string_view text) {
  std::string word = lowercase(join(split(text, " \t\r\n"), " "));
  if (word == "true" || word == "false") return word == "true" ? "1" : "0";
  if (word.ends_with('l') || (word.ends_with('f') && !word.ends_with("inf"))) word.pop_back();
  return word.substr(word.starts_with('+') ? 1 : 0);
}

DType dtype_from_code(int64_t code) {
  require(0 <= code && code < std::ssize(kDTypesByCode), "MXNet has no dtype ", code);
  return kDTypesByCode[code];
}

DType dtype_named(std::string_view name) {
  for (const DType dtype : kDTypesByCode) {
    if (to_string(dtype) == name) return dtype;
  }
  fail("MXNet has no dtype \"", name, "\"");
}

Kind kind_from_code(int64_t code) {
  require(0 <= code && code < std::ssize(kKindsByCode), "MXNet has no storage type ", code);
  return kKindsByCode[code];
}

int32_t code_of(DType dtype) { return std::ranges::find(kDTypesByCode, dtype) - kDTypesByCode; }
int32_t code_of(Kind kind) { return std::ranges::find(kKindsByCode, kind) - kKindsByCode; }

Settings::Settings(const Strings& pairs) {
  for (const std::string& pair : pairs) {
    const size_t equals = pair.find('=');
    require(equals != std::string::npos, "expected KEY=VALUE, not \"", pair, "\"");
    values[pair.substr(0, equals)] = pair.substr(equals + 1);
  }
}

Strings Settings::pairs() const {
  Strings result;
  for (const auto& [key, value] : values) result.push_back(concat(key, "=", value));
  return result;
}

bool Settings::has(std::string_view key) const {
  const auto found = values.find(key);
  return found != values.end() && found->second != "None";
}

const std::string& Settings::text(std::string_view key) const {
  require(has(key), "the attribute ", key, " is missing");
  return values.find(key)->second;
}

std::string Settings::text(std::string_view key, std::string_view fallback) const {
  return has(key) ? text(key) : std::string(fallback);
}

template <class Number>
Number Settings::parse(std::string_view key, std::string_view item) const {
  const std::string word = plain_number(item);
  Number number = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
  require(error == std::errc() && end == word.data() + word.size(), "the attribute ", key, " is \"", text(key),
          "\", where ", std::integral<Number> ? concat(8 * sizeof number, "-bit integers") : "numbers",
          " are expected");
  return number;
}

Strings Settings::items(std::string_view key) const { return has(key) ? split(text(key), "()[], \t\r\n") : Strings(); }

bool Settings::flag(std::string_view key, bool fallback) const { return integer(key, fallback) != 0; }
double Settings::number(std::string_view key) const { return parse<double>(key, text(key)); }
int64_t Settings::integer(std::string_view key) const { return parse<int32_t>(key, text(key)); }

DType Settings::dtype(std::string_view key, DType fallback) const {
  if (!has(key) || text(key) == "-1") return fallback;
  return text(key).find_first_of("0123456789") == 0 ? dtype_from_code(integer(key)) : dtype_named(text(key));
}

Ints Settings::integers(std::string_view key) const {
  Ints result;
  for (const std::string& item : items(key)) result.push_back(parse<int32_t>(key, item));
  return result;
}

Floats Settings::numbers(std::string_view key, Floats fallback) const {
  if (has(key)) fallback.clear();
  for (const std::string& item : items(key)) fallback.push_back(parse<double>(key, item));
  return fallback;
}

std::vector<std::optional<int64_t>> Settings::bounds(std::string_view key) const {
  std::vector<std::optional<int64_t>> result;
  for (const std::string& item : items(key)) {
    result.push_back(item == "None" ? std::nullopt : std::optional(parse<int64_t>(key, item)));
  }
  return result;
}

}  // namespace ferrule::mxnet
