#include "graph/matcher.hpp"

#include <bit>
#include <charconv>
#include <cmath>
#include <unordered_set>

namespace frl {
namespace {

double from_float16(uint16_t bits) {
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  const double finite = exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(fraction + 1024, exponent - 25);
  const double size = exponent < 31 ? finite : fraction == 0 ? INFINITY : NAN;
  return (bits & 0x8000) != 0 ? -size : size;
}

/// The element of a constant that has just one.
std::optional<double> only_element(const Value& value) {
  if (!value.constant || !value.type.is_plain() || value.constant->view().element_count != 1) return std::nullopt;
  const Array& array = *value.constant;
  switch (value.type.dtype) {
    case FRL_DTYPE_FLOAT16: return from_float16(array.elements<uint16_t>()[0]);
    case FRL_DTYPE_BFLOAT16: return std::bit_cast<float>(uint32_t{array.elements<uint16_t>()[0]} << 16);
    case FRL_DTYPE_FLOAT32: return array.elements<float>()[0];
    case FRL_DTYPE_FLOAT64: return array.elements<double>()[0];
    case FRL_DTYPE_INT8: return array.elements<int8_t>()[0];
    case FRL_DTYPE_INT16: return array.elements<int16_t>()[0];
    case FRL_DTYPE_INT32: return array.elements<int32_t>()[0];
    case FRL_DTYPE_INT64: return array.elements<int64_t>()[0];
    case FRL_DTYPE_BOOL:
    case FRL_DTYPE_UINT8: return array.elements<uint8_t>()[0];
    case FRL_DTYPE_UINT16: return array.elements<uint16_t>()[0];
    case FRL_DTYPE_UINT32: return array.elements<uint32_t>()[0];
    case FRL_DTYPE_UINT64: return array.elements<uint64_t>()[0];
    default: return std::nullopt;
  }
}

bool is_close(double found, double wanted, double tolerance) {
  return found == wanted || std::abs(found - wanted) <= tolerance * std::abs(wanted);
}

/// Whether broadcasting the constant could raise the rank of the node's result, so that it cannot count as a scalar.
bool adds_axes(const Value& constant, const Node& user) {
  const auto covers = [&](const Value* other) {
    return other != nullptr && other != &constant && other->type.dims.size() >= constant.type.dims.size();
  };
  return user.inputs.size() > 1 && !constant.type.dims.empty() && std::ranges::none_of(user.inputs, covers);
}

std::string to_text(double number) {
  char digits[32];
  return {digits, std::to_chars(digits, std::end(digits), number, std::chars_format::general, 7).ptr};
}

using Items = decltype(AttrTest::items);

Items items_of(const frl_attr& attr) {
  switch (attr.type) {
    case FRL_ATTR_INT: return {static_cast<double>(attr.i)};
    case FRL_ATTR_FLOAT: return {attr.f};
    case FRL_ATTR_STRING: return {attr.s};
    case FRL_ATTR_FLOATS: return {attr.floats, attr.floats + attr.count};
    case FRL_ATTR_STRINGS: return {attr.strings, attr.strings + attr.count};
    case FRL_ATTR_INTS: {
      const std::vector<double> numbers(attr.ints, attr.ints + attr.count);
      return {numbers.begin(), numbers.end()};
    }
    default: return {"..."};
  }
}

bool agree(const Items::value_type& found, const Items::value_type& wanted) {
  const double* a = std::get_if<double>(&found);
  const double* b = std::get_if<double>(&wanted);
  // A float attribute has usually been rounded to float32, so non-integers are compared with a tolerance.
  return found == wanted || (a != nullptr && b != nullptr && *b != std::round(*b) && is_close(*a, *b, 1e-6));
}

std::string describe(const frl_attr* attr) {
  if (attr == nullptr) return "none";
  std::vector<std::string> texts;
  for (const auto& item : items_of(*attr)) {
    texts.push_back(item.index() == 0 ? to_text(std::get<0>(item)) : concat("'", std::get<1>(item), "'"));
  }
  return texts.size() == 1 ? texts.front() : concat(texts);
}

std::string describe(const Value* value) {
  if (value == nullptr) return "nothing";
  if (value->producer != nullptr) {
    return concat(value->output_index > 0 ? concat("output ", value->output_index, " of ") : "",
                  value->producer->label());
  }
  if (!value->constant) return "the input " + quote(value->name);
  const auto number = only_element(*value);
  return concat("the constant ", quote(value->name), " (", frl::describe(value->type),
                number ? " = " + to_text(*number) : "", ")");
}

}  // namespace

bool Matcher::search(Value& root, const Next& accept) {
  values_.assign(pattern_.names.size(), nullptr);
  matched_.clear();
  progress_ = 0;
  closest = {};
  roots_.clear();
  return match_root(&root, accept);
}

/// Tries to match the pattern's next root against `root`, and then the remaining roots.
bool Matcher::match_root(Value* root, const Next& accept) {
  const size_t index = roots_.size();
  roots_.push_back(root);
  if (match(pattern_.roots[index].term, {nullptr, index, root}, [&] { return match_roots(accept); })) return true;
  roots_.pop_back();
  return false;
}

/// Matches the roots that are left.
bool Matcher::match_roots(const Next& accept) {
  if (roots_.size() == pattern_.roots.size()) {
    ++progress_;
    const bool accepted = !matched_.empty() && is_enclosed() && is_free_of_cycles() && accept();
    --progress_;
    return accepted;
  }
  std::vector<Value*> candidates = candidates_for(pattern_.roots[roots_.size()]);
  std::erase_if(candidates, [&](Value* value) { return value == nullptr || std::ranges::count(roots_, value) > 0; });
  if (candidates.empty()) return miss([&] { return concat("found nothing for root ", roots_.size() + 1); });
  return std::ranges::any_of(candidates, [&](Value* value) { return match_root(value, accept); });
}

/// Returns the values that a later root could match. They lie at most `root.depth` nodes downstream of a value that an
/// earlier root has bound.
std::vector<Value*> Matcher::candidates_for(const Pattern::Root& root) const {
  std::vector<Value*> found;
  const auto add = [&](Value* value) {
    if (value != nullptr && std::ranges::count(found, value) == 0) found.push_back(value);
  };
  for (const size_t name : root.term.names) {
    if (values_[name] != nullptr) return {values_[name]};
  }
  if (root.term.form == Term::Form::sibling) return {sibling(root.term)};
  for (const size_t name : root.shared_names) {
    add(values_[name]);
    if (values_[name] != nullptr && values_[name]->producer)
      std::ranges::for_each(values_[name]->producer->outputs, add);
  }
  for (size_t done = 0, level = 0; std::cmp_less(level, root.depth); ++level) {
    for (const size_t end = found.size(); done < end; ++done) {
      for (const Node* user : found[done]->users) std::ranges::for_each(user->outputs, add);
    }
  }
  std::ranges::sort(found, {}, &Value::id);
  return found;
}

Value* Matcher::sibling(const Term& term) const {
  const Node* node = values_[term.sibling_of] != nullptr ? values_[term.sibling_of]->producer : nullptr;
  return node != nullptr && term.output < std::ssize(node->outputs) ? node->outputs[term.output] : nullptr;
}

std::vector<Node*> Matcher::nodes() const {
  std::vector<Node*> result;
  for (const Matched& matched : matched_) {
    if (std::ranges::count(result, matched.node) == 0) result.push_back(matched.node);
  }
  return result;
}

bool Matcher::mismatch(const Place& place, std::string_view expected) {
  return miss([&] {
    const std::string where = place.user != nullptr ? concat("input ", place.index, " of ", place.user->label())
                                                    : concat("root ", place.index + 1);
    return concat(where, ": expected ", expected, ", found ", describe(place.value));
  });
}

bool Matcher::match(const Term& term, const Place& place, const Next& next) {
  ++progress_;
  const bool found = place.value != nullptr ? bind(term.names, term, place, next)
                     : term.may_be_absent   ? next()
                                            : mismatch(place, "a value");
  --progress_;
  return found;
}

bool Matcher::bind(std::span<const size_t> names, const Term& term, const Place& place, const Next& next) {
  if (names.empty()) return match_form(term, place, next);
  Value*& bound = values_[names.front()];
  if (bound != nullptr && bound != place.value) {
    return mismatch(place, explain_ ? concat(pattern_.names[names.front()], ", which is ", describe(bound)) : "");
  }
  Value* const before = std::exchange(bound, place.value);
  if (bind(names.subspan(1), term, place, next)) return true;
  bound = before;
  return false;
}

bool Matcher::match_form(const Term& term, const Place& place, const Next& next) {
  switch (term.form) {
    case Term::Form::anything: return next();
    case Term::Form::constant: return place.value->constant ? next() : mismatch(place, "a constant");
    case Term::Form::number: {
      const auto number = only_element(*place.value);
      if (!number || !is_close(*number, term.number, term.tolerance)) return mismatch(place, term.text);
      const bool mere = place.user == nullptr || !adds_axes(*place.value, *place.user);
      return mere ? next() : mismatch(place, "a number that adds no axes");
    }
    case Term::Form::node:
      return match_node(term, place, next) || (term.may_be_skipped && match(term.parts.front(), place, next));
    case Term::Form::sibling:
      return place.value == sibling(term) ? next()
                                          : mismatch(place, concat(pattern_.names[term.sibling_of], "@", term.output));
    case Term::Form::alternatives:
      return std::ranges::any_of(term.parts, [&](const Term& part) { return match(part, place, next); });
  }
  return false;
}

bool Matcher::match_node(const Term& term, const Place& place, const Next& next) {
  Node* const node = place.value->producer;
  if (node == nullptr || place.value->output_index != term.output || node->spec->qualified_op() != term.text) {
    return !term.may_be_skipped && mismatch(place, term.output > 0 ? concat(term.text, "@", term.output) : term.text);
  }
  matched_.push_back({node, term.may_be_shared});
  const bool commutes = node->spec->has(FRL_OP_COMMUTATIVE) && node->inputs.size() == 2;
  if (match_attrs(term, *node) &&
      (match_inputs(term, *node, 0, false, next) || (commutes && match_inputs(term, *node, 0, true, next)))) {
    return true;
  }
  matched_.pop_back();
  return false;
}

bool Matcher::match_attrs(const Term& term, const Node& node) {
  if (!node.spec->pure || node.spec->op->overridden) {
    const char* fault = !node.spec->op ? "missing" : node.spec->op->overridden ? "overridden" : "not pure";
    return miss([&] { return concat(node.label(), ": its op is ", fault); });
  }
  return std::ranges::all_of(term.attrs, [&](const AttrTest& test) {
    const frl_attr* attr = node.spec->attrs.find(test.name);
    if (node.spec->op->schema.attrs.find(test.name) == nullptr) {
      invalid("the pattern tests the attribute ", quote(test.name), ", which ", term.text, " does not have");
    }
    return (attr != nullptr && std::ranges::equal(items_of(*attr), test.items, agree)) || miss([&] {
             return concat("attribute ", test.name, " of ", node.label(), ": expected ", test.text, ", found ",
                           describe(attr));
           });
  });
}

bool Matcher::match_inputs(const Term& term, const Node& node, size_t index, bool swapped, const Next& next) {
  const size_t at = swapped && index < 2 ? 1 - index : index;
  const Place place{&node, at, at < node.inputs.size() ? node.inputs[at] : nullptr};
  const auto further = [&] { return match_inputs(term, node, index + 1, swapped, next); };
  if (index < term.parts.size()) return match(term.parts[index], place, further);
  if (term.takes_more_inputs || index >= node.inputs.size()) return next();
  return place.value == nullptr ? further() : mismatch(place, "nothing");
}

/// Whether the roots are the only matched values used outside the match. Nodes that may be shared are exempt.
bool Matcher::is_enclosed() {
  const auto is_outside = [&](const Node* user) { return std::ranges::count(matched_, user, &Matched::node) == 0; };
  for (const auto& [node, may_be_shared] : matched_) {
    for (const Value* output : node->outputs) {
      if (may_be_shared || output == nullptr || std::ranges::count(roots_, output) > 0) continue;
      const auto outsider = std::ranges::find_if(output->users, is_outside);
      if (outsider == output->users.end() && output->output_uses == 0) continue;
      return miss([&] {
        return concat(describe(output), ": expected no use outside the pattern, found ",
                      outsider != output->users.end() ? (*outsider)->label() : "an output of the graph");
      });
    }
  }
  return true;
}

/// Whether no path leads from a root through unmatched nodes back into the match. Replacing such a match with one node
/// would create a cycle.
bool Matcher::is_free_of_cycles() {
  if (roots_.size() == 1) return true;
  const auto is_matched = [&](const Node* node) { return std::ranges::count(matched_, node, &Matched::node) > 0; };
  std::unordered_set<const Node*> seen;
  for (std::vector<Value*> waiting = roots_; !waiting.empty();) {
    const Value* value = waiting.back();
    waiting.pop_back();
    if (value == nullptr) continue;
    for (const Node* user : value->users) {
      if (!is_matched(user)) {
        if (seen.insert(user).second) waiting.insert(waiting.end(), user->outputs.begin(), user->outputs.end());
      } else if (seen.contains(value->producer)) {
        return miss([&] { return concat(user->label(), " depends on a root, through ", value->producer->label()); });
      }
    }
  }
  return true;
}

}  // namespace frl
