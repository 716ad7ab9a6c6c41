/// What a model's metadata says about how to train it.
#pragma once

#include <string>

namespace ferrule::passes {

/// With an output's name after it: the loss that the model defines for that output, as in "cross_entropy ignore=255".
constexpr const char* kLossKeyPrefix = "training.loss.";

/// Why the model cannot be trained as its own framework would train it.
constexpr const char* kObstacleKey = "training.obstacle";

}  // namespace ferrule::passes
