// Single layers of common models, on one thread with warm caches. A rate counts the operations of the plain method.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <memory>
#include <new>
#include <random>
#include <string>

#include "kernels/conv.hpp"
#include "kernels/gemm.hpp"
#include "kernels/integer_conv.hpp"
#include "kernels/pool.hpp"

namespace {

using namespace ferrule::kernels;

std::shared_ptr<float> random_floats(int64_t count) {
  constexpr std::align_val_t kAlignment{64};
  auto* data = static_cast<float*>(operator new(count * sizeof(float), kAlignment));
  std::minstd_rand engine;  // NOLINT(bugprone-random-generator-seed): every run gets the same data.
  std::generate_n(data, count, [&] { return std::uniform_real_distribution(-1.0f, 1.0f)(engine); });
  return {data, [](float* memory) { operator delete(memory, kAlignment); }};
}

std::shared_ptr<float> bytes(size_t size) { return random_floats(size / sizeof(float)); }

Window square(int64_t size, int64_t kernel, int64_t stride) {
  const int64_t pad = (kernel - 1) / 2;
  return Window(2, {size, (size + 2 * pad - kernel) / stride + 1, kernel, stride, 1, pad, pad});
}

void report_rate(benchmark::State& state, int64_t multiply_adds) {
  state.counters["FLOP"] = {2.0 * multiply_adds, benchmark::Counter::kIsIterationInvariantRate};
}

void matmul(benchmark::State& state) {
  const int64_t m = state.range(0), k = state.range(1), n = state.range(2);
  const auto a = random_floats(m * k), b = random_floats(k * n), c = random_floats(m * n);
  const auto packed = bytes(packed_b_size(k, n));
  pack_b(k, n, {b.get(), n}, packed.get());
  const Gemm product{m, n, k, {a.get(), k}, {b.get(), n}, state.range(3) ? packed.get() : nullptr, c.get(), n};
  while (state.KeepRunning()) gemm(product);
  report_rate(state, m * n * k);
}

ConvShape layer_shape(const benchmark::State& state, bool channels_last) {
  return {.input_channels = state.range(0),
          .output_channels = state.range(1),
          .groups = state.range(2),
          .window = square(state.range(3), state.range(4), state.range(5)),
          .channels_last = channels_last};
}

void conv(benchmark::State& state, bool channels_last) {
  const ConvShape s = layer_shape(state, channels_last);
  const int64_t weight_count = s.output_channels * s.group_inputs() * volume(s.window, &WindowAxis::kernel);
  const int64_t positions = volume(s.window, &WindowAxis::output);
  const auto plan = plan_conv(s);
  const auto input = random_floats(s.input_channels * volume(s.window, &WindowAxis::input));
  const auto weights = random_floats(weight_count), bias = random_floats(s.output_channels);
  const auto output = random_floats(s.output_channels * positions);
  const auto packed = bytes(plan->packed_size()), scratch = bytes(plan->scratch_size(1));
  plan->pack(weights.get(), packed.get());
  const ConvArrays arrays{
      input.get(),  plan->packed_size() ? packed.get() : weights.get(), bias.get(), nullptr, output.get(), Clamp{0},
      weights.get()};
  while (state.KeepRunning()) plan->run(arrays, scratch.get(), {});
  state.SetLabel(std::string(plan->method()));
  report_rate(state, weight_count * positions);
}

/// From bytes to bytes.
void integer_conv(benchmark::State& state, IntegerUnit unit) {
  if (std::ranges::count(supported_integer_units(), unit) == 0) return state.SkipWithMessage("the CPU lacks the unit");
  const ConvShape s = layer_shape(state, true);
  const int64_t taps = volume(s.window, &WindowAxis::kernel), positions = volume(s.window, &WindowAxis::output);
  const auto plan = plan_integer_conv(s, {.symmetric_weights = true, .unit = unit});
  const auto input = random_floats(s.input_channels * volume(s.window, &WindowAxis::input));
  const auto weights = random_floats(s.output_channels * s.group_inputs() * taps);
  const auto output = random_floats(s.output_channels * positions);
  const auto packed = bytes(plan->packed_size()), scratch = bytes(plan->scratch_size(1));
  plan->pack({reinterpret_cast<uint8_t*>(weights.get()), ByteType::kInt8, s.group_inputs() * taps, taps}, packed.get());
  const float scale = 1e-3f;
  const IntegerArrays arrays{.input = reinterpret_cast<uint8_t*>(input.get()),
                             .weights = packed.get(),
                             .weight_scales = &scale,
                             .result = IntegerResult::kBytes,
                             .output = output.get()};
  while (state.KeepRunning()) plan->run(arrays, scratch.get(), {});
  report_rate(state, s.output_channels * s.group_inputs() * taps * positions);
}

void max_pool(benchmark::State& state) {
  const int64_t channels = state.range(0);
  const Window window = square(state.range(1), state.range(2), state.range(3));
  const Pool pool(PoolKind::kMax, window);
  const auto input = random_floats(channels * volume(window, &WindowAxis::input));
  const auto output = random_floats(channels * volume(window, &WindowAxis::output));
  const auto scratch = bytes(pool.scratch_size(1));
  while (state.KeepRunning()) pool.run(channels, input.get(), output.get(), scratch.get(), {});
}

// clang-format off
BENCHMARK(matmul)->ArgNames({"m", "k", "n", "packed"})
    ->Args({4, 4, 4, 0})->Args({1, 256, 10, 1})->Args({1, 768, 3072, 1})->Args({1, 768, 3072, 0})
    ->Args({16, 384, 1536, 1})->Args({128, 384, 1536, 1})->Args({128, 1536, 384, 1})->Args({128, 32, 128, 0})  // MiniLM
    ->Args({197, 768, 3072, 1})->Args({197, 3072, 768, 1})->Args({1500, 384, 1536, 1})  // ViT and whisper
    ->Args({2048, 2048, 2048, 1})->Args({1024, 1024, 1024, 1})->Args({1024, 1024, 1024, 0});

void layers(benchmark::Benchmark* run) { run->ArgNames({"in", "out", "groups", "size", "kernel", "stride"})
    // mnist
    ->Args({1, 8, 1, 28, 5, 1})->Args({8, 16, 1, 14, 5, 1})
    // super_resolution
    ->Args({1, 64, 1, 224, 5, 1})->Args({64, 64, 1, 224, 3, 1})->Args({32, 9, 1, 224, 3, 1})
    // yunet
    ->Args({3, 16, 1, 320, 3, 2})->Args({16, 16, 1, 160, 1, 1})->Args({16, 16, 16, 160, 3, 1})
    ->Args({64, 64, 1, 80, 1, 1})->Args({64, 64, 64, 80, 3, 1})->Args({64, 64, 64, 20, 3, 1})
    ->Args({64, 1, 1, 40, 1, 1})
    // ResNet
    ->Args({3, 64, 1, 224, 7, 2})->Args({64, 64, 1, 56, 3, 1})->Args({128, 128, 1, 28, 3, 1})
    ->Args({256, 256, 1, 14, 3, 1})->Args({512, 512, 1, 7, 3, 1})->Args({128, 256, 1, 28, 3, 2})
    ->Args({64, 256, 1, 56, 1, 1})->Args({1024, 256, 1, 14, 1, 1})->Args({512, 2048, 1, 7, 1, 1})
    // MobileNet
    ->Args({16, 96, 1, 112, 1, 1})->Args({96, 96, 96, 112, 3, 2})->Args({384, 384, 384, 14, 3, 1})
    ->Args({960, 960, 960, 7, 3, 1})->Args({240, 240, 240, 28, 5, 1})
    // ConvNeXt
    ->Args({96, 96, 96, 56, 7, 1})->Args({160, 160, 160, 14, 7, 1});
}
BENCHMARK_CAPTURE(conv, channels_first, false)->Apply(layers);
BENCHMARK_CAPTURE(conv, channels_last, true)->Apply(layers);
BENCHMARK_CAPTURE(integer_conv, pairs, IntegerUnit::kPairs)->Apply(layers);
BENCHMARK_CAPTURE(integer_conv, quads, IntegerUnit::kQuads)->Apply(layers);
BENCHMARK_CAPTURE(integer_conv, tiles, IntegerUnit::kTiles)->Apply(layers);

BENCHMARK(max_pool)->ArgNames({"channels", "size", "kernel", "stride"})->Args({16, 160, 2, 2})->Args({64, 112, 3, 2});
// clang-format on

}  // namespace
