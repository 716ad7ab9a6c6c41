// The ops that take regular expressions.
#include "regex.hpp"

namespace ferrule::regex {
namespace {

using Tokens = std::vector<std::string_view>;

bool starts_character(char byte) { return (byte & 0xC0) != 0x80; }

/// Where the character after the one at `position` starts.
size_t next_character(std::string_view text, size_t position) {
  return std::find_if(text.begin() + position + 1, text.end(), starts_character) - text.begin();
}

auto prepare_full_match(Prepare& prepare) {
  return [regex = Regex(prepare.attr<std::string>("pattern"))](Call& call) {
    Matcher matcher;
    std::ranges::transform(call.input().strings(), call.out<bool>().begin(), [&](std::string_view text) {
      call.check_cancelled();
      return matcher.matches_whole(regex, text);
    });
  };
}

class Tokenizer {
 public:
  explicit Tokenizer(const Prepare& prepare)
      : least_(prepare.attr<int64_t>("mincharnum")),
        marks_(prepare.attr<bool>("mark")),
        padding_(prepare.attr<std::string>("pad_value")) {
    const auto separators = prepare.attr_or("separators", Strings());
    const auto expression = prepare.attr_or<std::string>("tokenexp", "");
    require(separators.empty() != expression.empty(), "it needs either separators or tokenexp");
    require(least_ > 0, "mincharnum must be positive, not ", least_);
    if (separators == Strings{""} || expression == ".") {
      token_.emplace("(?s).");
    } else if (separators.empty()) {
      token_.emplace(expression);
    } else {
      for (const std::string& separator : separators) separators_.emplace_back(separator);
    }
  }

  void operator()(Call& call) const {
    Matcher matcher;
    std::vector<Tokens> rows;
    size_t width = 0;
    for (const std::string_view text : call.input().strings()) {
      call.check_cancelled();
      Tokens& tokens = rows.emplace_back(token_ ? matches(matcher, *token_, text) : pieces(matcher, text));
      std::erase_if(tokens,
                    [&](std::string_view token) { return std::ranges::count_if(token, starts_character) < least_; });
      if (marks_) tokens.insert(tokens.begin(), "\x02"), tokens.emplace_back("\x03");
      width = std::max(width, tokens.size());
    }
    Strings padded;
    for (const Tokens& tokens : rows) {
      padded.insert(padded.end(), tokens.begin(), tokens.end());
      padded.resize(padded.size() + width - tokens.size(), padding_);
    }
    Ints dims(call.input().dims().begin(), call.input().dims().end());
    dims.push_back(static_cast<int64_t>(width));
    call.set_output(0, Array::from_strings(call.context(), dims, padded));
  }

 private:
  /// Returns the non-empty matches, from left to right.
  static Tokens matches(Matcher& matcher, const Regex& regex, std::string_view text) {
    Tokens found;
    for (size_t from = 0; from < text.size();) {
      const auto match = matcher.find(regex, text, from);
      if (!match || match->begin() == text.end()) break;
      const size_t start = match->begin() - text.begin();
      from = match->empty() ? next_character(text, start) : start + match->size();
      if (!match->empty()) found.push_back(*match);
    }
    return found;
  }

  /// Each separator in turn cuts what the earlier ones have left.
  Tokens pieces(Matcher& matcher, std::string_view text) const {
    Tokens whole{text};
    for (const Regex& separator : separators_) {
      Tokens cut;
      for (const std::string_view piece : whole) {
        const auto* start = piece.begin();
        for (const std::string_view match : matches(matcher, separator, piece))
          cut.emplace_back(std::exchange(start, match.end()), match.begin());
        cut.emplace_back(start, piece.end());
      }
      whole = std::move(cut);
    }
    return whole;
  }

  int64_t least_;
  bool marks_;
  std::string padding_;
  std::optional<Regex> token_;
  std::vector<Regex> separators_;
};

auto on_words(const char* op, Attrs attrs) {
  return [op, attrs = std::move(attrs)](Editor& editor, uint64_t /*seed*/) {
    editor.op(op, {editor.constant(Array::from_strings(editor.context(), {3}, {"two words", "", "Größe"}))}, attrs);
  };
}

}  // namespace

FERRULE_PLUGIN(regex, plugin) {
  plugin.op("RegexFullMatch")
      .doc("Says of each string whether the whole of it matches the pattern.")
      .pure()
      .flags(FRL_OP_YIELDS)
      .input("X", DType::string)
      .output("Y", DType::boolean)
      .required_attr<std::string>("pattern")
      .infer([](Infer& infer) { infer.set_shape(0, infer.shape()); })
      .kernel(prepare_full_match)
      .example(on_words("RegexFullMatch", {{"pattern", R"(\pL+)"}}));

  plugin.op("com.microsoft", "Tokenizer")
      .doc("Cuts each string into tokens, along a new last axis that is as long as the longest list.")
      .pure()
      .flags(FRL_OP_YIELDS)
      .input("X", DType::string)
      .output("Y", DType::string)
      .required_attr<int64_t>("mark", "Whether each list starts with the character 2 and ends with 3.")
      .required_attr<int64_t>("mincharnum", "Tokens with fewer characters are left out.")
      .required_attr<std::string>("pad_value")
      .optional_attr<Strings>("separators", "Patterns of what lies between tokens.")
      .optional_attr<std::string>("tokenexp", "The pattern of a token.")
      .infer([](Infer& infer) {
        Shape shape = infer.shape();
        shape.emplace_back();
        infer.set_shape(0, shape);
      })
      .kernel([](Prepare& prepare) { return Tokenizer(prepare); })
      .example(on_words("com.microsoft::Tokenizer",
                        {{"mark", 1}, {"mincharnum", 1}, {"pad_value", "#"}, {"separators", Strings{" "}}}));
}

}  // namespace ferrule::regex
