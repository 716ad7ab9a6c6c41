/// From arguments to a context with its plugins, and to typed options.
#pragma once

#include <ferrule/ferrule.hpp>

#include "commands.hpp"
#include "text.hpp"

namespace ferrule::cli {

/// The plugin that every context has.
constexpr std::string_view kBuiltin = "builtin";

/// A context with these plugins, whose warnings go to stderr.
Context open_context(const PluginArgs& plugins, frl_context_options options = {});

/// Such as "Relu" or "example::Swish".
std::string op_name(const char* domain, const char* name);
inline std::string op_name(const frl_op_desc& op) { return op_name(op.domain, op.name); }

/// Converts KEY=VALUE to the type that `declared` has for that key. `owner` is for errors.
Attr parse_option(const Context& context, std::string_view setting, AttrList declared, const std::string& owner);

/// Reads a model, with KEY=VALUE `settings` as the options of its format.
Graph load_model(const Context& context, const std::string& path, const Strings& settings);

/// The NAME of NAME[:KEY=VALUE,...].
inline std::string pass_name(const std::string& request) { return request.substr(0, request.find(':')); }
const frl_pass_desc& find_pass(const Catalog& catalog, const std::string& name);
PassRequest parse_pass(const Context& context, const std::string& request);
OptimizeOptions parse_passes(const Context& context, const PassArgs& args);

}  // namespace ferrule::cli
