#include "graph/pattern.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <numeric>

#include "core/error.hpp"

namespace frl {
namespace {

/// Matching recurses for each term, so this limit bounds the depth of the stack.
constexpr int kMaxPatternTerms = 512;

class Parser {
 public:
  Parser(std::string_view text, std::vector<std::string>& names) : text_(text), rest_(text), names_(names) {}

  std::vector<Pattern::Root> whole() {
    std::vector<Pattern::Root> roots;
    do {
      const size_t earlier_names = names_.size();
      Pattern::Root& root = roots.emplace_back(alternatives());
      find_shared_names(root.term, earlier_names, 0, root);
      if (roots.size() > 1 && root.shared_names.empty())
        invalid("in the pattern ", quote(text_), ", root ", roots.size(), " shares no name with an earlier one");
    } while (take(","));
    if (peek() != '\0') expected("the end");
    return roots;
  }

 private:
  static void find_shared_names(const Term& term, size_t earlier_names, int64_t depth, Pattern::Root& root) {
    std::vector<size_t> names = term.names;
    if (term.form == Term::Form::sibling) names.push_back(term.sibling_of);
    for (const size_t name : names) {
      if (name >= earlier_names) continue;
      root.shared_names.push_back(name);
      root.depth = std::max(root.depth, depth);
    }
    for (const Term& part : term.parts)
      find_shared_names(part, earlier_names, depth + (term.form == Term::Form::node ? 1 : 0), root);
  }

  Term alternatives() {
    Term first = named();
    if (peek() != '|') return first;
    Term choice{.form = Term::Form::alternatives};
    choice.parts.push_back(std::move(first));
    while (take("|")) choice.parts.push_back(named());
    return choice;
  }

  Term named() {
    if (++terms_ > kMaxPatternTerms) invalid("the pattern has more than ", kMaxPatternTerms, " terms");
    if (take("(")) {
      Term group = alternatives();
      expect(")");
      return group;
    }
    if (take("#")) return bound(word(), {.form = Term::Form::constant});
    if (at_number()) return number_term();
    const std::string_view name = word();
    if (take("=")) return bound(name, named());
    if (take("@")) return sibling(name);
    return at_node() ? node(name) : bound(name, {});
  }

  Term sibling(std::string_view name) {
    const size_t index = std::ranges::find(names_, name) - names_.begin();
    if (index == names_.size()) invalid("the pattern ", quote(text_), " uses ", name, "@ before it defines ", name);
    return {.form = Term::Form::sibling, .output = output_number(), .sibling_of = index};
  }

  int64_t output_number() {
    peek();
    uint16_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc()) expected("the number of an output");
    advance(end - rest_.data());
    return value;
  }

  Term bound(std::string_view name, Term term) {
    if (name == "_") return term;
    const size_t index = std::ranges::find(names_, name) - names_.begin();
    if (index == names_.size()) names_.emplace_back(name);
    term.names.push_back(index);
    return term;
  }

  Term number_term() {
    const std::string_view start = rest_;
    Term term{.form = Term::Form::number, .number = number()};
    term.text = since(start);
    if (take("~")) term.tolerance = number();
    return term;
  }

  Term node(std::string_view op) {
    Term term{.form = Term::Form::node, .text = std::string(op)};
    term.may_be_skipped = take("?");
    term.may_be_shared = take("+");
    if (take("[")) items_until("]", [&] { term.attrs.push_back(attr_test()); });
    expect("(");
    items_until(")", [&] {
      if (term.takes_more_inputs) expected("\")\" after \"...\"");
      term.takes_more_inputs = take("...");
      if (term.takes_more_inputs) return;
      term.parts.push_back(alternatives());
      term.parts.back().may_be_absent = take("?");
    });
    if (take("@")) term.output = output_number();
    if (term.may_be_skipped && term.parts.empty()) invalid("the optional node ", op, " needs an input to stand for it");
    return term;
  }

  AttrTest attr_test() {
    AttrTest test{.name = std::string(word())};
    expect("=");
    peek();
    const std::string_view start = rest_;
    const auto item = [&] { test.items.push_back(take("'") ? Item(quoted()) : Item(number())); };
    if (take("[")) {
      items_until("]", item);
    } else {
      item();
    }
    test.text = since(start);
    return test;
  }

  template <class Read>
  void items_until(std::string_view end, Read read) {
    if (take(end)) return;
    do {
      read();
    } while (take(","));
    expect(end);
  }

  // Tokens.

  using Item = decltype(AttrTest::items)::value_type;

  static bool is_in_word(unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '.' || c == ':'; }

  char peek() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    return rest_.empty() ? '\0' : rest_.front();
  }

  bool at_number() { return peek() == '-' || std::isdigit(static_cast<unsigned char>(peek())) != 0; }

  /// Whether the name just read is an op. It looks past `?` and `+` to tell `Cast?(x)` from the optional input `b?`.
  bool at_node() const {
    const size_t next = rest_.find_first_not_of(" \t\r\n?+");
    return next != std::string_view::npos && (rest_[next] == '(' || rest_[next] == '[');
  }

  bool take(std::string_view token) {
    peek();
    const bool found = rest_.starts_with(token);
    if (found) rest_.remove_prefix(token.size());
    return found;
  }

  void expect(std::string_view token) {
    if (!take(token)) expected(quote(token));
  }

  std::string_view advance(size_t length) { return std::exchange(rest_, rest_.substr(length)).substr(0, length); }
  std::string since(std::string_view start) const { return {start.data(), rest_.data()}; }

  std::string_view word() {
    if (std::isalpha(static_cast<unsigned char>(peek())) == 0 && peek() != '_') expected("a name");
    return advance(std::ranges::find_if_not(rest_, is_in_word) - rest_.begin());
  }

  double number() {
    peek();
    double value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc()) expected("a number");
    advance(end - rest_.data());
    return value;
  }

  std::string quoted() {
    std::string contents(advance(std::min(rest_.find('\''), rest_.size())));
    expect("'");
    return contents;
  }

  [[noreturn]] void expected(std::string_view what) const {
    invalid("the pattern ", quote(text_), " needs ", what, rest_.empty() ? " at its end" : " at " + quote(rest_));
  }

  const std::string_view text_;
  std::string_view rest_;
  std::vector<std::string>& names_;
  int terms_ = 0;
};

/// How many letters must be added, removed or changed to turn one name into the other. Case does not count.
size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const unsigned char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const bool is_same = std::tolower(letter) == std::tolower(static_cast<unsigned char>(b[j - 1]));
      diagonal = std::exchange(row[j], std::min({row[j] + 1, row[j - 1] + 1, diagonal + (is_same ? 0 : 1)}));
    }
  }
  return row.back();
}

void require_known_ops(const Term& term, const Registry& registry, Environment& environment,
                       Pattern::Required required) {
  for (const Term& part : term.parts) require_known_ops(part, registry, environment, required);
  if (term.form != Term::Form::node) return;
  const size_t split = term.text.rfind("::");
  const std::string domain = split == std::string::npos ? "" : term.text.substr(0, split);
  const std::string name = split == std::string::npos ? term.text : term.text.substr(split + 2);
  if (environment.find_op(domain, name, 0)) return;
  if (required == Pattern::Required::standard_ops && !domain.empty()) return;

  const std::string problem = concat("the pattern names the op ", term.text, ", which no loaded plugin has");
  if (const std::string advice = environment.advice({term.text}); !advice.empty())
    fail(FRL_ERROR_NOT_FOUND, problem, advice);
  const auto distance = [&](const auto& op) {
    const auto& [own_domain, own_name, version] = op.first;
    return std::pair(edit_distance(name, own_name), edit_distance(domain, own_domain));
  };
  const auto nearest = std::ranges::min_element(registry.ops, {}, distance);
  if (nearest == registry.ops.end()) fail(FRL_ERROR_NOT_FOUND, problem, "; there are no ops");
  fail(FRL_ERROR_NOT_FOUND, problem, "; the nearest is ",
       qualified_name(std::get<0>(nearest->first), std::get<1>(nearest->first)));
}

}  // namespace

Pattern::Pattern(std::string_view text, Environment& environment, Required required)
    : roots(Parser(text, names).whole()) {
  const auto registry = environment.registry();
  for (const Root& root : roots) require_known_ops(root.term, *registry, environment, required);
}

}  // namespace frl
