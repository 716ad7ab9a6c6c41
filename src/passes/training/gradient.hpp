/// Reverse-mode differentiation, for the passes that are built on it.
#pragma once

#include <ferrule/plugin.hpp>

namespace ferrule::passes {

/// Adds the gradient of `of` with respect to each of `sources`, weighted by `seed` or else by ones, and passes the
/// gradients to `use`. Any new nodes that are still unused afterwards are removed.
void differentiate(const Editor& editor, Value of, Value seed, const Values& sources,
                   const std::function<void(const Values&)>& use);

}  // namespace ferrule::passes
