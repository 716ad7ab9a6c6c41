// The ops of the domain ai.onnx.ml, in which scikit-learn, LightGBM and XGBoost models are exported.
#include <ferrule/plugin.hpp>

FERRULE_PLUGIN(ml, plugin) {}
