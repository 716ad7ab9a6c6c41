/// Passes and options from text, as the command line and other hosts' settings give them.
#pragma once

#include <algorithm>
#include <charconv>
#include <ferrule/cpp/catalog.hpp>
#include <ferrule/cpp/optimize.hpp>
#include <stdexcept>

namespace ferrule {

/// Thrown for text that does not have the expected form.
struct ParseError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Joins the parts, with the separator between them.
inline std::string join(const std::vector<std::string>& parts, std::string_view separator = ", ") {
  std::string text;
  for (const std::string& part : parts) text.append(&part == parts.data() ? "" : separator).append(part);
  return text;
}

/// Splits text at each separator. Empty text has no parts.
inline std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  for (size_t begin = 0; !text.empty() && begin <= text.size(); begin += parts.back().size() + 1) {
    parts.emplace_back(text.substr(begin, text.find(separator, begin) - begin));
  }
  return parts;
}

/// Reads a number that fills the whole text, or else throws a `ParseError` in which `what` names the number.
template <class Number>
Number parse_number(std::string_view text, const std::string& what) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error == std::errc() && end == text.data() + text.size()) return number;
  throw ParseError(what + " must be " + (std::is_integral_v<Number> ? "an integer" : "a number") + ", not \"" +
                   std::string(text) + '"');
}

namespace detail {

template <class Number>
std::vector<Number> parse_numbers(std::string_view text, const std::string& what) {
  std::vector<Number> numbers;
  for (const std::string& item : split(text, ',')) numbers.push_back(parse_number<Number>(item, "each of " + what));
  return numbers;
}

/// Splits at commas, except that a piece with no '=' goes on with the value before it.
inline Strings split_settings(std::string_view text) {
  Strings settings;
  for (const std::string& piece : split(text, ',')) {
    if (settings.empty() || piece.find('=') != std::string::npos) {
      settings.push_back(piece);
    } else {
      settings.back() += ',' + piece;
    }
  }
  return settings;
}

/// If no loaded plugin has the pass, this loads the plugin of its name, if there is one.
inline void load_namesake(const Context& context, const std::string& pass) {
  const Catalog catalog(context);
  const auto is_it = [&](const frl_pass_desc* loaded) { return loaded->name == pass; };
  if (std::ranges::any_of(catalog.passes(), is_it) || pass.empty() || pass.find_first_of("./") != std::string::npos)
    return;
  try {
    context.load_plugin(pass);
  } catch (const Error& error) {
    if (error.code() != FRL_ERROR_NOT_FOUND) throw;
  }
}

}  // namespace detail

/// Converts KEY=VALUE to the type that `declared` has for that key. `owner` is for errors.
inline Attr parse_option(const Context& context, std::string_view setting, AttrList declared,
                         const std::string& owner) {
  const size_t equals = setting.find('=');
  if (equals == std::string::npos) throw ParseError(concat(owner, ": expected KEY=VALUE, not \"", setting, "\""));
  const std::string_view key = setting.substr(0, equals);
  const std::string value(setting.substr(equals + 1));

  const frl_attr* option = declared.find(key);
  if (option == nullptr) {
    Strings known;
    for (const frl_attr* other : declared) known.emplace_back(other->name);
    fail(owner, " has no option \"", key, "\"; it has ", known.empty() ? "none" : join(known));
  }
  const std::string what = concat("option ", key, " of ", owner);
  switch (option->type) {
    case FRL_ATTR_INT:
      if (value == "true" || value == "false") return {key, value == "true"};
      return {key, parse_number<int64_t>(value, what)};
    case FRL_ATTR_FLOAT: return {key, parse_number<double>(value, what)};
    case FRL_ATTR_INTS: return {key, detail::parse_numbers<int64_t>(value, what)};
    case FRL_ATTR_FLOATS: return {key, detail::parse_numbers<double>(value, what)};
    case FRL_ATTR_STRINGS: return {key, split(value, ',')};
    case FRL_ATTR_ARRAY: return {key, Array::load(context, value)};
    case FRL_ATTR_GRAPH: return {key, Graph::load(context, value)};
    default: return {key, value};
  }
}

/// The NAME of NAME[:KEY=VALUE,...].
inline std::string pass_name(const std::string& request) { return request.substr(0, request.find(':')); }

/// The descriptor of the pass that has this name. If there is none, it throws an error that lists the passes.
inline const frl_pass_desc& find_pass(const Catalog& catalog, const std::string& name) {
  Strings known;
  for (const frl_pass_desc* pass : catalog.passes()) {
    if (pass->name == name) return *pass;
    known.emplace_back(pass->name);
  }
  fail("there is no pass \"", name, "\"; load its plugin, or choose from ", join(known));
}

/// Reads NAME[:KEY=VALUE,...]. If no loaded plugin has that pass, the plugin of the same name is loaded.
inline PassRequest parse_pass(const Context& context, const std::string& request) {
  PassRequest pass{pass_name(request)};
  detail::load_namesake(context, pass.name);
  const Catalog catalog(context);
  const frl_pass_desc& desc = find_pass(catalog, pass.name);
  for (const std::string& setting :
       detail::split_settings(request.substr(std::min(pass.name.size() + 1, request.size())))) {
    pass.options.push_back(parse_option(context, setting, {desc.options, desc.option_count}, "pass " + pass.name));
  }
  return pass;
}

}  // namespace ferrule
