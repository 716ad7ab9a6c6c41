/// Reverse-mode differentiation, for the passes that are built on it.
#pragma once

#include <ferrule/plugin.hpp>

namespace ferrule::passes {

/// Adds the gradient of `of`, weighted by `seed` or else by ones, for each of `sources`. `use` gets them, and whatever
/// it leaves unused is removed again.
void differentiate(const Editor& editor, Value of, Value seed, const Values& sources,
                   const std::function<void(const Values&)>& use);

}  // namespace ferrule::passes
