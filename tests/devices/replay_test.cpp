/// When the host records a plan and replays it, as seen by a kernel that counts its launches.
#include "device.hpp"

namespace ferrule::test {
namespace {

class Replay : public DeviceTest {
 protected:
  Replay() : DeviceTest(SIMULATED) {
    launches = 0;
    add_plugin([](Plugin& plugin) {
      const auto count = [](Call&) { ++launches; };
      const auto wait = [](Prepare& prepare) {
        return [device = prepare.get()->device](Call& call) {
          ++launches;
          check(table.synchronize(device, call.stream()));
        };
      };
      const KernelOptions safe{.device = "sim", .flags = FRL_KERNEL_CAPTURE_SAFE};
      unary(plugin, "Safe").kernel(count, safe);
      unary(plugin, "Unsafe").kernel(count, {.device = "sim"});
      unary(plugin, "Random").random().kernel(count, safe);
      unary(plugin, "Waits").kernel(wait, safe);
      unary(plugin, "ReadsHost").kernel(count, {.device = "sim", .host_inputs = 1, .flags = FRL_KERNEL_CAPTURE_SAFE});
    });
  }

  /// Gives x*x + x, with a node of `op` at its side.
  CachedOp counting(const std::string& op, bool replay = true) const {
    const Graph graph = graph_of([&](Value x) {
      const Value square = x * x;
      apply("test::" + op, {x});
      return square + x;
    });
    return compile(graph, {.device = "sim", .replay = replay});
  }

  int launches_in_five_calls(const CachedOp& op) const {
    launches = 0;
    for (const float x : {1, 2, 3, 4, 5}) EXPECT_THAT(run(op, {x}), ElementsAre(x * x + x));
    return launches;
  }

  static inline int launches = 0;
};

TEST_F(Replay, APlanRunsOnceAndIsThenRecordedOnce) {
  const CachedOp op = counting("Safe");
  const Array x = upload({3});
  Array y = upload({0});
  for (int call = 0; call < 5; ++call) op.run_into({&x, 1}, {&y, 1});
  EXPECT_EQ(launches, 2);
  EXPECT_THAT(numbers(y), ElementsAre(12));
}

TEST_F(Replay, EverNewArraysCauseNoFurtherRecordings) {
  const CachedOp op = counting("Safe");
  std::vector<Array> held;
  for (const float x : {1, 2, 3, 4, 5, 6}) {
    held.push_back(op.run({held.emplace_back(upload({x}))})[0]);
    EXPECT_THAT(numbers(held.back()), ElementsAre(x * x + x));
  }
  EXPECT_EQ(launches, 2);
}

TEST_F(Replay, InputsFromTheHostAreUploadedFirstAndOverwrittenByNoEarlierStep) {
  const CachedOp op = on_device(graph_of([](Value x, Value y) {
    apply("test::Safe", {x});
    return (x * x) * (x + x) + y;
  }));
  for (const float x : {1, 2, 3, 4, 5}) {
    Array result = vector({0});
    op.run_into(std::vector{vector({x}), vector({-x})}, {&result, 1});
    EXPECT_THAT(numbers(result), ElementsAre(2 * x * x * x - x));
  }
  EXPECT_EQ(launches, 2);
}

TEST_F(Replay, EachPlanKeepsItsRecordingUntilTheArenaMoves) {
  const CachedOp op = counting("Safe");
  const auto call = [&](size_t size) {
    const Array x = vector(Numbers(size, 2));
    Array y = vector(Numbers(size));
    op.run_into({&x, 1}, {&y, 1});
    EXPECT_EQ(numbers(y), Numbers(size, 6));
  };
  for (const size_t size : {100, 3, 100, 3, 100, 3}) call(size);
  EXPECT_EQ(launches, 4);
  for (const size_t size : {100000, 3, 100, 3, 100}) call(size);
}

TEST_F(Replay, OnlyWhatIsTheSameOnEveryCallIsRecorded) {
  for (const char* op : {"Unsafe", "Random", "ReadsHost"}) EXPECT_EQ(launches_in_five_calls(counting(op)), 5) << op;
}

TEST_F(Replay, ItCanBeTurnedOff) { EXPECT_EQ(launches_in_five_calls(counting("Safe", false)), 5); }

TEST_F(Replay, APlanThatFailsToRecordRunsPlainly) { EXPECT_EQ(launches_in_five_calls(counting("Waits")), 6); }

TEST_F(Replay, ATraceStillSeesEveryKernel) {
  const CachedOp op = counting("Safe");
  launches_in_five_calls(op);
  EXPECT_THAT(placement(op, {vector({1})}), ElementsAre("Mul@sim:0", "Safe@sim:0", "Add@sim:0"));
}

}  // namespace
}  // namespace ferrule::test
