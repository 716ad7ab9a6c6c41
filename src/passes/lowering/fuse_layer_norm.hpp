#pragma once

#include <ferrule/plugin.hpp>

namespace ferrule::passes {

/// Replaces each float32 layer normalisation that is spelt out by one LayerNormalization.
void fuse_layer_norm(Pass& pass);

}  // namespace ferrule::passes
