// The operators that ONNX Runtime's optimisers and quantisers write into models.
#include <ferrule/plugin.hpp>

FERRULE_PLUGIN(contrib, plugin) {}
