#include "runtime/io/wrong_file.hpp"

#include <algorithm>
#include <cctype>

#include "core/text.hpp"

namespace frl {
namespace {

using namespace std::string_view_literals;

constexpr size_t kExaminedBytes = 1024;

struct Signature {
  size_t offset;
  std::string_view bytes;
  const char* kind;
};

constexpr Signature kArchives[] = {{0, "\x1F\x8B", "a gzip file"},   {0, "BZh", "a bzip2 file"},
                                   {0, "\xFD\x37zXZ", "an xz file"}, {0, "\x28\xB5\x2F\xFD", "a Zstandard file"},
                                   {0, "PK\3\4", "a zip archive"},   {0, "7z\xBC\xAF", "a 7-Zip archive"},
                                   {257, "ustar", "a tar archive"}};

/// The start of the file in lower case, without a byte-order mark or white space in front.
std::string opening_text(std::string_view bytes) {
  bytes.remove_prefix(std::min(bytes.find_first_not_of("\xEF\xBB\xBF \t\r\n"), bytes.size()));
  std::string text(bytes.substr(0, kExaminedBytes));
  std::ranges::transform(text, text.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return text;
}

}  // namespace

std::string describe_wrong_file(std::string_view bytes) {
  const std::string text = opening_text(bytes);
  if (text.starts_with("version https://git-lfs.github.com/spec/")) {
    return "it is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`";
  }
  if (text.starts_with("/annex/objects/")) {
    return "it is a git-annex pointer, not the file itself; fetch that with `git annex get`";
  }
  if (text.starts_with('<') && (text.find("<html") != std::string::npos || text.starts_with("<!doctype html"))) {
    return "it is an HTML page; download the file itself, not the page that shows it or asks for a login";
  }
  if (text.starts_with("<?xml")) return "it is an XML document, as a server sends when it refuses a download";
  for (const auto& [offset, signature, kind] : kArchives) {
    if (bytes.substr(std::min(offset, bytes.size())).starts_with(signature))
      return concat("it is ", kind, "; unpack it first");
  }
  if (bytes.size() >= kExaminedBytes &&
      bytes.substr(0, kExaminedBytes).find_first_not_of('\0') == std::string_view::npos) {
    return "it starts with nothing but zeros, as an unfinished download does";
  }
  return {};
}

std::string quote_if_text(std::string_view bytes) {
  constexpr size_t kQuotedLength = 80;
  const auto is_text = [](unsigned char byte) {
    return byte >= ' ' || "\t\r\n"sv.find(byte) != std::string_view::npos;
  };
  if (!std::ranges::all_of(bytes.substr(0, kExaminedBytes), is_text)) return {};
  bytes.remove_prefix(std::min(bytes.find_first_not_of(" \t\r\n"), bytes.size()));
  // The quotation stops at the first byte that is not printable ASCII, so that truncating it cannot split a character.
  const auto end = std::ranges::find_if(bytes, [](unsigned char byte) { return byte < ' ' || byte > '~'; });
  const std::string_view line = bytes.substr(0, std::min<size_t>(end - bytes.begin(), kQuotedLength));
  return line.empty() ? "" : quote(line);
}

}  // namespace frl
