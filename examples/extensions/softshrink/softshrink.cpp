#include <ferrule/plugin.hpp>

FERRULE_PLUGIN(softshrink, plugin) {
  plugin.op("example", "SoftShrink")
      .doc("Moves each value towards zero by lambda.")
      .attr("lambda", 0.5f)
      .formula([](auto x, auto lambda) { return x - clamp(x, -lambda, lambda); });
}
