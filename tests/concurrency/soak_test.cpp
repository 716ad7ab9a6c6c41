/// Eight threads share cached ops while plugins come and go and parameters are replaced. FERRULE_SOAK_SECONDS says for
/// how long.

#include <chrono>
#include <fstream>
#include <mutex>
#include <random>

#include "threads.hpp"

#ifdef SANITIZED_HEAP
extern "C" size_t __sanitizer_get_current_allocated_bytes();  // NOLINT(bugprone-reserved-identifier)
#endif

#include "heap_in_use.hpp"

namespace ferrule::test {
namespace {

constexpr int kCallers = 8, kRounds = 10;
constexpr int64_t kWidth = 32;

struct Footprint {
  int64_t context, heap, resident, mappings;

  static Footprint of(const Context& context) {
    int64_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages >> pages;
    std::ifstream maps("/proc/self/maps");
    int64_t libraries = 0;
    for (std::string line; std::getline(maps, line);) libraries += line.find(".so") != std::string::npos ? 1 : 0;
#ifdef SANITIZED_HEAP
    const auto heap = static_cast<int64_t>(__sanitizer_get_current_allocated_bytes());
#else
    const auto heap = heap_in_use();
#endif
    return {context.info().memory_in_use, heap, pages * getpagesize(), libraries};
  }
};

/// A cached op that computes `SoftShrink(version * (x @ w))`, and passes on its parameter `generation`. The factor
/// comes from one plugin and the function from another, and `w` is a multiple of the identity that follows from
/// `generation`.
class Model {
 public:
  /// The plugins are loaded only while it is compiled.
  Model(const Context& context, int version) : context_(context), version_(version) {
    context.load_plugin(concat(TEST_PLUGINS "/versioned_", version, ".so"));
    context.load_plugin(EXAMPLE_PLUGINS "/softshrink.so");
    const GraphBuilder builder(context);
    const Value x = builder.add_input("x", {DType::float32, {builder.symbol("rows"), kWidth}});
    const Value factor = apply("SequenceAt", {builder.op("test::Version", {}), builder.integer(0)});
    const std::vector<Array> first = parameters(0);
    const Value w = apply("Transpose", {builder.add_parameter("w", first[0])});
    builder.add_output(apply("example::SoftShrink", {factor * apply("MatMul", {x, w})}), "y");
    builder.add_output(builder.add_parameter("generation", first[1]), "seen");
    op_ = compile(builder.finish(), {.max_plans = 6, .max_frames = 4});
    context.unload_plugin("versioned");
    context.unload_plugin("softshrink");
  }

  /// For one thread at a time.
  void replace_parameters() {
    const int64_t next = ++begun_;
    op_.set_parameters({"w", "generation"}, parameters(next));
    published_ = next;
  }

  void call_and_check(int64_t rows, float first) const {
    Numbers x(rows * kWidth);
    for (size_t i = 0; i < x.size(); ++i) x[i] = first + static_cast<float>(i % 100);
    const int64_t oldest = published_;
    const std::vector<Array> outputs = op_.run({Array::from(context_, {rows, kWidth}, x)});
    const int64_t seen = outputs[1].span<int64_t>()[0];
    require(oldest <= seen && seen <= begun_, "a call after generation ", oldest, " saw generation ", seen);
    for (float& element : x) element = static_cast<float>(version_) * scale(seen) * element - 0.5F;
    require(std::ranges::equal(outputs[0].span<float>(), x), "a result of ", rows, " rows is wrong");
  }

 private:
  static float scale(int64_t generation) { return static_cast<float>(1 + generation % 7); }

  std::vector<Array> parameters(int64_t generation) const {
    Numbers w(kWidth * kWidth);
    for (int64_t i = 0; i < kWidth; ++i) w[i * (kWidth + 1)] = scale(generation);
    return {Array::from(context_, {kWidth, kWidth}, w), Array::from(context_, {}, Ints{generation})};
  }

  Context context_;
  int version_;
  CachedOp op_;
  std::atomic<int64_t> begun_ = 0, published_ = 0;
};

class Soak : public ApiTest {
 protected:
  /// One model lasts throughout, and the other is the last that was compiled.
  std::shared_ptr<Model> model(uint32_t which) {
    const std::scoped_lock lock(mutex);
    return models[which % 2];
  }

  void call(std::mt19937& random) {
    // More sizes than there are plans, and now and then one that is worth the pool's threads.
    const int64_t rows = random() % 200 == 0 ? 2048 : 1 + random() % 8;
    model(random())->call_and_check(rows, static_cast<float>(1 + random() % 100));
    ++calls;
  }

  void reload() {
    auto fresh = std::make_shared<Model>(context, 1 + ++reloads % 2);
    const std::scoped_lock lock(mutex);
    models[1].swap(fresh);
  }

  void replace(uint32_t which) { model(which)->replace_parameters(), ++replacements; }

  void run_round(int round, std::chrono::duration<double> length) {
    const auto end = std::chrono::steady_clock::now() + length;
    on_threads(kCallers + 2, [&](int thread) {
      std::mt19937 random(round * 100 + thread);
      do {
        thread < kCallers ? call(random) : thread == kCallers ? reload() : replace(random());
      } while (std::chrono::steady_clock::now() < end);
    });
    // Each round ends in the same state, so that any difference in memory is a leak.
    reload();
    replace(0);
  }

  std::mutex mutex;
  std::shared_ptr<Model> models[2] = {std::make_shared<Model>(context, 1), std::make_shared<Model>(context, 2)};
  std::atomic<int64_t> calls = 0, reloads = 0, replacements = 0;
};

TEST_F(Soak, EveryResultIsRightAndMemoryIsFlat) {
  const char* given = std::getenv("FERRULE_SOAK_SECONDS");
  const std::chrono::duration<double> length(given != nullptr ? std::stod(given) : 3);
  std::vector<Footprint> after;
  after.reserve(kRounds);
  for (int round = 0; round < kRounds && !HasFailure(); ++round) {
    run_round(round, length / kRounds);
    const Footprint& now = after.emplace_back(Footprint::of(context));
    if (given == nullptr) continue;
    std::cout << "calls " << calls << ", reloads " << reloads << ", replacements " << replacements
              << "; bytes: context " << now.context << ", heap " << now.heap << ", resident " << now.resident << '\n';
  }
  ASSERT_EQ(after.size(), kRounds);

  const Footprint &warm = after[1], &last = after.back();
  EXPECT_EQ(last.context, warm.context);
  EXPECT_EQ(last.mappings, warm.mappings);
  EXPECT_LE(last.heap, warm.heap + (64 << 10));
  // A sanitizer holds on to what is freed, and an emulator to the code of each plugin that it has translated.
#if !defined(SANITIZED_HEAP) && !defined(EMULATED)
  EXPECT_LE(last.resident, warm.resident + (32 << 20));
#endif

  models[0] = models[1] = nullptr;
  EXPECT_THAT(context.holders("versioned"), IsEmpty());
  EXPECT_THAT(context.holders("softshrink"), IsEmpty());
  EXPECT_EQ(context.info().memory_in_use, 0);
}

}  // namespace
}  // namespace ferrule::test
