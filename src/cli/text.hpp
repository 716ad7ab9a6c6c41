/// Text on its way to the terminal or to a file.
#pragma once

#include <cstdint>
#include <ferrule/cpp/option_text.hpp>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace ferrule::cli {

/// A command line that is wrong whatever the files hold.
using UsageError = ParseError;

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

}  // namespace ferrule::cli
