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

/// Reads a model, with KEY=VALUE `settings` as the options of its format.
Graph load_model(const Context& context, const std::string& path, const Strings& settings);

OptimizeOptions parse_passes(const Context& context, const PassArgs& args);

}  // namespace ferrule::cli
