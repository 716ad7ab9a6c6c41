/// A forked child can use whatever the parent's other threads were in the middle of.
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "fixture.hpp"

namespace ferrule::test {
namespace {

std::atomic<bool> should_pause = false, is_paused = false;

/// Holds the first thread that comes here after `should_pause` is set, until `is_paused` is cleared.
void pause_once() {
  if (!should_pause.exchange(false)) return;
  is_paused = true;
  while (is_paused) std::this_thread::yield();
}

class Fork : public ApiTest {
 protected:
  /// The alarm ends a child that hangs.
  static bool succeeds_in_child(const std::function<bool()>& body) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(60);
      _exit(body() ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    return status == 0;
  }

  /// Forks while another thread is paused inside `body`, which the child then does itself.
  static void expect_child_repeats(const std::function<bool()>& body) {
    should_pause = true;
    const std::jthread other([&] { EXPECT_TRUE(body()); });
    while (!is_paused) std::this_thread::yield();
    EXPECT_TRUE(succeeds_in_child(body));
    is_paused = false;
  }

  CachedOp compile_op(const std::string& name) const {
    return compile(graph_of([&](Value x) { return apply(name, {x}); }));
  }
};

TEST_F(Fork, WhileAnotherThreadMakesAPlan) {
  add_plugin([](Plugin& plugin) {
    unary(plugin, "Op").kernel([](Prepare& prepare) { pause_once(), prepare.run(filling(7)); });
  });
  const CachedOp op = compile_op("test::Op");
  expect_child_repeats([&] { return run(op, {1}) == Numbers{7}; });
}

TEST_F(Fork, WhileAnotherThreadPacksWeights) {
  add_plugin([](Plugin& plugin) {
    unary(plugin, "Op").kernel([](Prepare& prepare) {
      const auto fill = [](void*, void*) -> frl_error* { return pause_once(), nullptr; };
      const frl_pack_desc desc{.struct_size = sizeof desc, .size = 64, .fill = fill};
      const void* packed = nullptr;
      check(frl_prepare_pack(prepare.get(), &desc, &packed));
      prepare.run(filling(7));
    });
  });
  const CachedOp op = compile_op("test::Op");
  expect_child_repeats([&] { return run(op, {1}) == Numbers{7}; });
}

TEST_F(Fork, WhileAnotherThreadReplacesParameters) {
  add_plugin([](Plugin& plugin) {
    unary(plugin, "Op").pure().kernel([](Call& call) { pause_once(), call.out<float>()[0] = call.in<float>()[0]; });
  });
  const GraphBuilder builder(context);
  const Value x = builder.add_input("x", vector({0}).type());
  builder.add_output(x + apply("test::Op", {builder.constant(vector({1}), "w")}), "y");
  const CachedOp op = compile(builder.finish(), {.optimize = {.parameters = {"w"}}});
  expect_child_repeats([&] { return op.set_parameters({"w"}, {vector({5})}), run(op, {1}) == Numbers{6}; });
}

TEST_F(Fork, WhileOtherThreadsKeepTakingTheBriefLocks) {
#if defined(__has_feature)
#if __has_feature(address_sanitizer)
  GTEST_SKIP() << "AddressSanitizer's allocator may be left locked by a fork";
#endif
#endif
  const CachedOp op = compile(graph_of([](Value x) { return -x; }));
  run(op, {1}), run(op, {1, 2});
  const auto use_locks = [&] {
    return op.info().plan_count == 2 && run(op, {1}) == Numbers{-1} && run(op, {1, 2}).size() == 2;
  };
  const auto keep_busy = [&](const std::stop_token& stop) {
    while (!stop.stop_requested()) use_locks(), context.holders("builtin");
  };
  const std::jthread first(keep_busy), second(keep_busy);
  for (int i = 0; i < 100; ++i) {
    ASSERT_TRUE(succeeds_in_child([&] { return use_locks() && !context.holders("builtin").empty(); }));
  }
}

}  // namespace
}  // namespace ferrule::test
