/// Regular expressions on UTF-8 text, by the matcher of PCRE2 that never backtracks. Like RE2, which ONNX names, it
/// takes no exponential time on any pattern, and it has no back references.
#pragma once

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <ferrule/plugin.hpp>

namespace ferrule::regex {

class Regex {
 public:
  explicit Regex(std::string_view pattern);

  const pcre2_code* get() const { return code_.get(); }

 private:
  std::shared_ptr<pcre2_code> code_;
};

/// The memory for one thread's matching.
class Matcher {
 public:
  Matcher();

  /// Text that is not UTF-8 matches nothing.
  bool matches_whole(const Regex& regex, std::string_view text);
  /// The longest of the matches that start first, at `from` or later. The text must be UTF-8.
  std::optional<std::string_view> find(const Regex& regex, std::string_view text, size_t from);

 private:
  int match(const Regex& regex, std::string_view text, size_t from, uint32_t options);

  std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> data_;
  std::vector<int> workspace_;
};

}  // namespace ferrule::regex
