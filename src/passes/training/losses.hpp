/// What a model's metadata says about how to train it.
#pragma once

#include <string>

namespace ferrule::passes {

/// With an output's name after it: the loss that the model defines for that output, as in "cross_entropy ignore=255".
inline const std::string kLossKeyPrefix = "training.loss.";

/// Why the model cannot be trained as its own framework would train it.
inline const std::string kObstacleKey = "training.obstacle";

}  // namespace ferrule::passes
