/// Reading NAME.ops files, which list the ops of the plugin NAME so that they can be found without loading it.
#pragma once

#include <map>
#include <set>
#include <string>

namespace frl {

/// For each op of a first-party plugin, the name of that plugin.
std::map<std::string, std::string> first_party_ops();

/// See `Environment::advice`. It suggests none of the `loaded` plugins.
std::string advice_on(const std::set<std::string>& ops, const std::set<std::string>& loaded);

}  // namespace frl
