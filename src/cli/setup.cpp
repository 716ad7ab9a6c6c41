#include "setup.hpp"

namespace ferrule::cli {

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

Graph load_model(const Context& context, const std::string& path, const Strings& settings) {
  // The format may not be known until the file is read, so an option's type comes from any format that declares it. The
  // host later checks the options against the actual format.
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

OptimizeOptions parse_passes(const Context& context, const PassArgs& args) {
  OptimizeOptions options{
      .default_passes = !args.no_default_passes, .disabled_passes = args.disabled, .outputs = args.values};
  for (const std::string& request : args.requests) options.passes.push_back(parse_pass(context, request));
  for (const std::string& name : args.disabled) find_pass(Catalog(context), name);
  return options;
}

}  // namespace ferrule::cli
