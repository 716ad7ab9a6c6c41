#include "text.hpp"

#include <algorithm>
#include <bit>
#include <cstdio>
#include <optional>
#include <span>

namespace ferrule::cli {
namespace {

/// Three significant digits, in the largest of `units` that fits. Each is `step` times the one before.
std::string with_unit(double amount, double step, std::span<const char* const> units) {
  for (; amount >= 999.5 && units.size() > 1; units = units.subspan(1)) amount /= step;
  char text[48];
  std::snprintf(text, sizeof text, amount < 999.5 ? "%.3g %s" : "%.0f %s", amount, units.front());
  return text;
}

struct Character {
  char32_t code;
  size_t size;
};

/// Decodes the first character of `text`, or returns nothing if it is not valid UTF-8.
std::optional<Character> decode(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  const size_t size = std::countl_one(lead);
  if (size == 0) return Character{lead, 1};
  if (size == 1 || size > std::min<size_t>(4, text.size())) return std::nullopt;
  char32_t code = lead & (0x7F >> size);
  for (const char byte : text.substr(1, size - 1)) {
    if ((byte & 0xC0) != 0x80) return std::nullopt;
    code = code << 6 | (byte & 0x3F);
  }
  constexpr char32_t kSmallest[] = {0, 0, 0x80, 0x800, 0x10000};
  if (code < kSmallest[size] || code > 0x10FFFF || (0xD800 <= code && code <= 0xDFFF)) return std::nullopt;
  return Character{code, size};
}

/// Whether a character must be escaped: it is a control, a line break, a change of text direction, or illegal in XML.
bool is_hidden(char32_t code) {
  constexpr std::pair<char32_t, char32_t> kRanges[] = {
      {0, 0x1F}, {0x7F, 0x9F}, {0x2028, 0x202E}, {0x2066, 0x2069}, {0xFFFE, 0xFFFF}};
  return std::ranges::any_of(kRanges, [&](const auto& range) { return range.first <= code && code <= range.second; });
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const auto [code, size] = decode(text).value_or(Character{static_cast<unsigned char>(text[0]), 0});
    if (size > 0 && !is_hidden(code)) {
      result += text.substr(0, size);
    } else {
      char escape[16];
      std::snprintf(escape, sizeof escape, code <= 0xFF ? "\\x%02x" : "\\u%04x", static_cast<unsigned>(code));
      result += escape;
    }
    text.remove_prefix(std::max<size_t>(size, 1));
  }
  return result;
}

void print(std::string_view line) { std::puts(printable(line).c_str()); }

void print_error(std::string_view line) {
  std::fflush(stdout);
  std::fprintf(stderr, "ferrule: %s\n", printable(line).c_str());
}

void flush_output() {
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) throw std::runtime_error("cannot write to stdout");
}

void print_table(std::vector<Row> rows, std::string_view indent, std::string_view alignment) {
  std::vector<size_t> widths;
  for (Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], (row[i] = printable(row[i])).size());
  }
  for (Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      const bool right = i < alignment.size() && alignment[i] == 'r';
      row[i].insert(right ? 0 : row[i].size(), widths[i] - row[i].size(), ' ');
    }
    const std::string line = std::string(indent) + join(row, "  ");
    print(line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

std::string counted(int64_t count, std::string_view noun) {
  const bool hisses = noun.ends_with('s') || noun.ends_with("ch");
  return std::to_string(count) + ' ' + std::string(noun) + (count == 1 ? "" : hisses ? "es" : "s");
}

std::string format_bytes(int64_t bytes) {
  constexpr const char* kUnits[] = {"B", "KiB", "MiB", "GiB"};
  return with_unit(static_cast<double>(bytes), 1024, kUnits);
}

std::string format_seconds(double seconds) {
  constexpr const char* kUnits[] = {"ns", "us", "ms", "s"};
  return with_unit(seconds * 1e9, 1000, kUnits);
}

}  // namespace ferrule::cli
