#include "regex.hpp"

namespace ferrule::regex {
namespace {

/// The matcher's workspace starts with room for the states of a typical pattern, and grows if a pattern needs more.
constexpr size_t kFirstWorkspace = 1 << 10, kLargestWorkspace = 1 << 20;

std::string message_for(int code) {
  PCRE2_UCHAR text[256];
  pcre2_get_error_message(code, text, sizeof text);
  return reinterpret_cast<const char*>(text);
}

PCRE2_SPTR units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.empty() ? "" : text.data()); }

}  // namespace

Regex::Regex(std::string_view pattern) {
  // As in RE2, $ does not match before a last newline. A repeat that is made possessive could hide a longer match.
  constexpr uint32_t kOptions = PCRE2_UTF | PCRE2_DOLLAR_ENDONLY | PCRE2_NO_AUTO_POSSESS | PCRE2_NEVER_BACKSLASH_C;
  int code = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(pcre2_compile(units(pattern), pattern.size(), kOptions, &code, &offset, nullptr), pcre2_code_free);
  if (!code_) fail("the pattern \"", pattern, "\" is wrong at byte ", offset, ": ", message_for(code));
  uint32_t back_references = 0;
  pcre2_pattern_info(code_.get(), PCRE2_INFO_BACKREFMAX, &back_references);
  require(back_references == 0, "the pattern \"", pattern, "\" has a back reference, which ONNX does not allow");
}

Matcher::Matcher() : data_(pcre2_match_data_create(1, nullptr), pcre2_match_data_free), workspace_(kFirstWorkspace) {
  if (!data_) throw std::bad_alloc();
}

int Matcher::match(const Regex& regex, std::string_view text, size_t from, uint32_t options) {
  for (;; workspace_.resize(4 * workspace_.size())) {
    const int code = pcre2_dfa_match(regex.get(), units(text), text.size(), from, options, data_.get(), nullptr,
                                     workspace_.data(), workspace_.size());
    if (code != PCRE2_ERROR_DFA_WSSIZE || workspace_.size() >= kLargestWorkspace) return code;
  }
}

bool Matcher::matches_whole(const Regex& regex, std::string_view text) {
  const int code = match(regex, text, 0, PCRE2_ANCHORED);
  const bool is_no_utf8 = PCRE2_ERROR_UTF8_ERR21 <= code && code <= PCRE2_ERROR_UTF8_ERR1;
  if (code < 0 && code != PCRE2_ERROR_NOMATCH && !is_no_utf8) fail("cannot match the pattern: ", message_for(code));
  return code >= 0 && pcre2_get_ovector_pointer(data_.get())[1] == text.size();  // The longest match comes first.
}

std::optional<std::string_view> Matcher::find(const Regex& regex, std::string_view text, size_t from) {
  // Callers start at offset 0, where PCRE2 validates the UTF-8, so later searches can skip that check.
  const int code = match(regex, text, from, from > 0 ? PCRE2_NO_UTF_CHECK : 0);
  if (code == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (code < 0) fail("cannot match the pattern: ", message_for(code));
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(data_.get());
  return text.substr(bounds[0], bounds[1] - bounds[0]);
}

}  // namespace ferrule::regex
