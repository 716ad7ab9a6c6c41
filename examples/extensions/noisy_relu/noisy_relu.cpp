// A random op. Its numbers come from the call, so a seeded run repeats itself on any number of threads.
#include <ferrule/plugin.hpp>

#include "noise.hpp"

using namespace ferrule;

namespace {

template <class T>
void add_noise_and_rectify(Call& call, float sigma) {
  const auto x = call.in<T>();
  const auto y = call.out<T>();
  call.parallel_for(std::ssize(y), 4096, [&](int64_t begin, int64_t end) {
    constexpr int64_t kBlock = 256;
    uint32_t words[2 * kBlock];
    for (int64_t at = begin; at < end; at += kBlock) {
      const int64_t count = std::min(kBlock, end - at);
      call.random(2 * at, std::span(words, 2 * count));  // Each element has its own place in the stream.
      for (int64_t i = 0; i < count; ++i) {
        y[at + i] = noisy_relu(x[at + i], sigma, words[2 * i], words[2 * i + 1]);
      }
    }
  });
}

}  // namespace

FERRULE_PLUGIN(noisy_relu, plugin) {
  plugin.op("example", "NoisyRelu")
      .doc("Computes max(x + noise, 0), with normal noise.")
      .input("X", same(dtypes_of<float, double>))
      .output("Y", same(dtypes_of<float, double>))
      .attr("sigma", 1.0F, "The noise's standard deviation.")
      .random()
      .infer([](Infer& infer) { infer.set_shape(0, infer.shape()); })
      .kernel<float, double>(
          []<class T>(Prepare& prepare) {
            return [sigma = prepare.attr<float>("sigma")](Call& call) { add_noise_and_rectify<T>(call, sigma); };
          },
          {.in_place = 1})
#ifdef WITH_CUDA
      .kernel<float, double>(
          []<class T>(Prepare& prepare) {
            return [sigma = prepare.attr<float>("sigma")](Call& call) {
              const auto [seed, sequence] = call.random_key();
              launch_noisy_relu(call.in<T>().data(), call.out<T>().data(), call.output().size(), sigma, seed, sequence,
                                call.stream());
            };
          },
          {.in_place = 1, .device = "cuda"})
#endif
      .gradient([](Gradient& g) { return g.output_grad() * (g.output() > 0); });
}
