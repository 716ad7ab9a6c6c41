/// Text on its way to the terminal or to a file, and text from the command line.
#pragma once

#include <charconv>
#include <cstdint>
#include <filesystem>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace ferrule::cli {

/// A command line that is wrong whatever the files hold.
struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Spells control characters, and bytes that are not UTF-8, as `\xNN` or `\uNNNN`, so that a name from a file cannot
/// drive the terminal, forge a line or break an SVG file.
std::string printable(std::string_view text);

/// Print one line, made printable, to stdout and to stderr.
void print(std::string_view line = {});
void print_error(std::string_view line);
/// Throws if stdout has lost anything.
void flush_output();

using Row = std::vector<std::string>;
/// Prints rows in aligned columns. `alignment` has an 'r' for each column that is flush right.
void print_table(std::vector<Row> rows, std::string_view indent = {}, std::string_view alignment = {});

/// Such as "1 node" and "2 nodes".
std::string counted(int64_t count, std::string_view noun);
std::string format_bytes(int64_t bytes);
std::string format_seconds(double seconds);
std::string join(const std::vector<std::string>& parts, std::string_view separator = ", ");
/// Empty text has no parts.
std::vector<std::string> split(std::string_view text, char separator);

/// `what` names the number in the error.
template <class Number>
Number parse_number(std::string_view text, const std::string& what) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error == std::errc() && end == text.data() + text.size()) return number;
  throw UsageError(what + " must be " + (std::is_integral_v<Number> ? "an integer" : "a number") + ", not \"" +
                   std::string(text) + '"');
}

}  // namespace ferrule::cli
