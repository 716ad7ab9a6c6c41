/// Switching layers such as Dropout and BatchNormalization to their training forms, at any depth of a graph.
#pragma once

#include <ferrule/plugin.hpp>

namespace ferrule::passes {

/// A parameter, and its value in the next call.
struct Update {
  Value parameter, next;
};

/// Turns a named constant into a parameter and returns it. A value that is already a parameter is returned unchanged.
Value as_parameter(const Editor& editor, Value value);

/// Makes Dropout drop, and BatchNormalization use the batch's statistics. The running statistics become parameters,
/// whose updates are returned for the caller to add.
std::vector<Update> enter_training_mode(const Editor& editor);

}  // namespace ferrule::passes
