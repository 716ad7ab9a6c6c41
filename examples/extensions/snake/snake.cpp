#include <ferrule/plugin.hpp>

using namespace ferrule;

FERRULE_PLUGIN(snake, plugin) {
  plugin.op("audio", "Snake").formula([](auto x, auto a) { return x + sin(a * x) * sin(a * x) / a; });

  plugin.pass("fuse_snake")
      .doc("Replaces x + sin(a x)^2 / a by one audio::Snake node.")
      .rewrite("Add(x, Mul(#inverse, Pow(Sin(Mul(#a, x)), 2)))",
               [](Match& m) {
                 // Clean-up has folded 1 / a into a constant of its own.
                 const Floats a = m["a"].constant().to_vector<double>(),
                              inverse = m["inverse"].constant().to_vector<double>();
                 const auto cancels = [](double factor, double other) { return std::abs(factor * other - 1) < 1e-6; };
                 if (m["a"].shape() != m["inverse"].shape() || !std::ranges::equal(a, inverse, cancels))
                   return m.decline("the factor is not 1 / a");
                 return m.op("audio::Snake", {m["x"], m["a"]});
               })
      .example([](Editor& graph, uint64_t seed) {
        const Value x = graph.add_input("x", {DType::float32, {2, 37}});
        const Value a = Sample::of({2, 1}, {0.5, 4}).add_to(graph, seed),
                    inverse = Sample::of({2, 1}, {2, 0.25}).add_to(graph, seed);
        graph.add_output(x + inverse * pow(apply("Sin", {a * x}), 2), "y");
      });
}
