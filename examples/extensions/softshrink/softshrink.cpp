#include <ferrule/plugin.hpp>

FERRULE_PLUGIN(softshrink, plugin) {
  plugin.op("example", "SoftShrink")
      .doc("Moves each value towards zero by lambda.")
      .attr("lambda", 0.5f)
      .elementwise<float, double>([]<class T>(T x, T lambda) { return x - std::clamp(x, -lambda, lambda); })
      .cuda("x - fmin(fmax(x, -lambda), lambda)")
      .gradient([](auto& g) { return g.output_grad() * (abs(g.input()) > g.attr("lambda")); });
}
