/// What a plugin adds to a context.
#pragma once

#include "records.hpp"
#include "setup.hpp"

namespace ferrule::cli {

/// Loads `library` unless it is `kBuiltin`, allowing it to override, and returns the plugin's name.
std::string load_under_study(const Context& context, const std::string& library);

/// Loads `library` with `load_under_study` and describes it, including other plugins' ops that it extends.
PluginRecord describe_plugin(const Context& context, const std::string& library);

void print_plugin(const PluginRecord& plugin);

}  // namespace ferrule::cli
