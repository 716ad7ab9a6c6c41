/// Work stops inside a kernel, a plan and a compilation. Each test counts what was done, and reads no clock.
#include <thread>

#include "fixture.hpp"

namespace ferrule::test {
namespace {

constexpr int64_t kManyItems = 1 << 20;
constexpr int kManyNodes = 300;

volatile int32_t cancel_token = 0;
std::atomic<int64_t> work_done = 0;

/// Cancels the run from inside its first task, and drops the error of the call.
void cancel_from_a_task(Call& call) {
  const auto task = [](void*, int64_t begin, int64_t end, int32_t) {
    __atomic_store_n(&cancel_token, 1, __ATOMIC_RELAXED);
    work_done += end - begin;
  };
  frl_error_release(frl_call_parallel_for(call.get(), kManyItems, 1, task, nullptr));
}

class Stopping : public ApiTest {
 protected:
  Stopping() { cancel_token = 0, work_done = 0; }

  Graph chain_of(const std::string& op, int length) const {
    return graph_of([&](Value x) {
      for (int i = 0; i < length; ++i) x = apply(op, {x});
      return x;
    });
  }

  const frl_run_options cancellable{.cancel = &cancel_token};
};

TEST_F(Stopping, AKernelStopsBetweenRangesAndTheRunFailsThoughItIgnoresThat) {
  add_plugin([](Plugin& plugin) { unary(plugin, "Long").kernel(cancel_from_a_task); });
  for (const int64_t threads : {1, 2}) {
    cancel_token = 0, work_done = 0;
    const CachedOp op = compile(chain_of("test::Long", 1), {.threads = threads});
    EXPECT_THAT(error_of([&] { run(op, {1}, cancellable); }), HasSubstr("cancelled"));
    EXPECT_THAT(work_done.load(), AllOf(testing::Gt(0), testing::Lt(kManyItems / 100)));
  }
}

TEST_F(Stopping, AKernelWithStateIsNotLeftHalfDone) {
  add_plugin([](Plugin& plugin) { unary(plugin, "Long").state([](Node) { return 0; }).kernel(cancel_from_a_task); });
  run(compile(chain_of("test::Long", 1)), {1}, cancellable);
  EXPECT_EQ(work_done, kManyItems);
}

TEST_F(Stopping, PlanningStopsAtTheNextNodeAndLeavesNoPlan) {
  add_plugin([](Plugin& plugin) {
    unary(plugin, "Step").kernel([](Prepare& prepare) {
      if (++work_done == 3) cancel_token = 1;
      prepare.run(filling(7));
    });
  });
  const CachedOp op = compile(chain_of("test::Step", kManyNodes));
  EXPECT_THAT(error_of([&] { run(op, {1}, cancellable); }), HasSubstr("cancelled"));
  EXPECT_EQ(work_done, 3);
  EXPECT_EQ(op.info().plan_count, 0);
  EXPECT_THAT(run(op, {1}), ElementsAre(7));
}

/// Like a signal, the reason to stop is reported once.
frl_error* stop_once(void* /*user_data*/) {
  return guard([] { require(__atomic_exchange_n(&cancel_token, 0, __ATOMIC_RELAXED) == 0, "stopped on request"); });
}

void offer_poll(Plugin& plugin) {
  static constexpr frl_poll_v1 kTable{.struct_size = sizeof kTable, .poll = stop_once};
  plugin.offer(FRL_POLL_V1, &kTable);
}

TEST_F(Stopping, APollInterfaceStopsCompilingInsideAPass) {
  add_plugin(offer_poll, "poll");
  add_plugin([](Plugin& plugin) {
    unary(plugin, "Slow").kernel(filling(7)).infer([](Infer& infer) {
      if (cancel_token != 0) ++work_done, std::this_thread::sleep_for(std::chrono::milliseconds(2));
      same_shape(infer);
    });
  });
  const Graph graph = graph_of([](Value x) {
    for (int i = 0; i < kManyNodes; ++i) x = apply("test::Slow", {apply("Identity", {x})});
    return x;
  });
  cancel_token = 1;
  EXPECT_THAT(error_of([&] { compile(graph); }), HasSubstr("stopped on request"));
  EXPECT_LT(work_done, kManyNodes);
  EXPECT_THAT(run(compile(graph), {1}), ElementsAre(7));
}

TEST_F(Stopping, APollInterfaceStopsAKernelThatIsBeingFoldedThoughThePassDropsTheError) {
  add_plugin(offer_poll, "poll");
  add_plugin([](Plugin& plugin) {
    unary(plugin, "Endless").pure().kernel([](Call& call) {
      for (cancel_token = 1;;) call.check_cancelled();
    });
  });
  const GraphBuilder builder(context);
  builder.add_output(apply("test::Endless", {builder.constant(vector({1}))}), "y");
  EXPECT_THAT(error_of([&] { optimize(builder.finish()); }), HasSubstr("stopped on request"));
}

}  // namespace
}  // namespace ferrule::test
