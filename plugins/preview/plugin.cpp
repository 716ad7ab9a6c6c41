// The ops of ONNX's preview domains, in terms of standard ones.
#include <ferrule/plugin.hpp>

FERRULE_PLUGIN(preview, plugin) {}
