/// What a model's metadata says about how to train it.
#pragma once

#include <string>

namespace ferrule::passes {

/// This prefix plus an output's name is the metadata key for that output's loss, such as "cross_entropy ignore=255".
constexpr const char* kLossKeyPrefix = "training.loss.";

/// The metadata key for a message that says why the model cannot be trained as its own framework would train it.
constexpr const char* kObstacleKey = "training.obstacle";

}  // namespace ferrule::passes
