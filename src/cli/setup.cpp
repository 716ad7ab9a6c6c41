#include "setup.hpp"

namespace ferrule::cli {
namespace {

template <class Number>
std::vector<Number> parse_numbers(std::string_view text, const std::string& what) {
  std::vector<Number> numbers;
  for (const std::string& item : split(text, ',')) numbers.push_back(parse_number<Number>(item, "each of " + what));
  return numbers;
}

/// Splits at commas, except that a piece with no '=' goes on with the value before it.
Strings split_settings(std::string_view text) {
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
void load_namesake(const Context& context, const std::string& pass) {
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

}  // namespace

Context open_context(const PluginArgs& plugins, frl_context_options options) {
  const frl_logger logger{sizeof logger, [](void*, int32_t level, const char* message) {
                            if (level >= FRL_LOG_WARNING) print_error(concat("warning: ", message));
                          }};
  if (options.logger == nullptr) options.logger = &logger;
  if (plugins.no_autoload) options.flags |= FRL_CONTEXT_NO_AUTOLOAD;
  Context context = Context::create(options);
  for (const std::string& library : plugins.libraries) context.load_plugin(library);
  for (const std::string& library : plugins.overrides) context.load_plugin(library, FRL_LOAD_OVERRIDE);
  return context;
}

std::string op_name(const char* domain, const char* name) {
  return domain == nullptr || *domain == '\0' ? name : concat(domain, "::", name);
}

Attr parse_option(const Context& context, std::string_view setting, AttrList declared, const std::string& owner) {
  const size_t equals = setting.find('=');
  if (equals == std::string::npos) throw UsageError(concat(owner, ": expected KEY=VALUE, not \"", setting, "\""));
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
    case FRL_ATTR_INTS: return {key, parse_numbers<int64_t>(value, what)};
    case FRL_ATTR_FLOATS: return {key, parse_numbers<double>(value, what)};
    case FRL_ATTR_STRINGS: return {key, split(value, ',')};
    case FRL_ATTR_ARRAY: return {key, Array::load(context, value)};
    case FRL_ATTR_GRAPH: return {key, Graph::load(context, value)};
    default: return {key, value};
  }
}

Graph load_model(const Context& context, const std::string& path, const Strings& settings) {
  // The contents may decide the format, so any reader's declaration gives the type. The host checks the rest.
  const Catalog catalog(context);
  std::vector<const frl_attr*> declared;
  for (const frl_format_desc* format : catalog.formats()) {
    if (format->read != nullptr)
      declared.insert(declared.end(), format->options, format->options + format->option_count);
  }
  FileOptions file;
  for (const std::string& setting : settings) {
    file.options.push_back(parse_option(context, setting, {declared.data(), std::ssize(declared)}, "--load-option"));
  }
  return Graph::load(context, path, file);
}

const frl_pass_desc& find_pass(const Catalog& catalog, const std::string& name) {
  Strings known;
  for (const frl_pass_desc* pass : catalog.passes()) {
    if (pass->name == name) return *pass;
    known.emplace_back(pass->name);
  }
  fail("there is no pass \"", name, "\"; load its plugin with --plugin, or choose from ", join(known));
}

PassRequest parse_pass(const Context& context, const std::string& request) {
  PassRequest pass{pass_name(request)};
  load_namesake(context, pass.name);
  const Catalog catalog(context);
  const frl_pass_desc& desc = find_pass(catalog, pass.name);
  for (const std::string& setting : split_settings(request.substr(std::min(pass.name.size() + 1, request.size())))) {
    pass.options.push_back(parse_option(context, setting, {desc.options, desc.option_count}, "pass " + pass.name));
  }
  return pass;
}

OptimizeOptions parse_passes(const Context& context, const PassArgs& args) {
  OptimizeOptions options{
      .default_passes = !args.no_default_passes, .disabled_passes = args.disabled, .outputs = args.values};
  for (const std::string& request : args.requests) options.passes.push_back(parse_pass(context, request));
  for (const std::string& name : args.disabled) find_pass(Catalog(context), name);
  return options;
}

}  // namespace ferrule::cli
