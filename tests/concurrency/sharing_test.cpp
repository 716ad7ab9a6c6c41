/// What the headers call thread-safe, used from several threads at once.
#include <random>

#include "examples.hpp"
#include "threads.hpp"

namespace ferrule::test {
namespace {

class Sharing : public ApiTest {
 protected:
  Array random_array(const Ints& dims) {
    Numbers values(product(dims));
    std::ranges::generate(values, [&] { return std::uniform_real_distribution<float>(-1, 1)(random); });
    return Array::from(context, dims, values);
  }

  std::mt19937 random{1};  // NOLINT(bugprone-random-generator-seed): the tests must repeat themselves.
};

TEST_F(Sharing, OneCachedOpWithFewerPlansAndFramesThanItsCallersWant) {
  const CachedOp op = compile(graph_of([](Value x) { return (x + 1) * (x - 1); }), {.max_plans = 3, .max_frames = 2});
  on_threads(4, [&](int thread) {
    const auto x = static_cast<float>(thread);
    for (int i = 0; i < 200; ++i) ASSERT_EQ(run(op, Numbers(1 + i % 5, x)), Numbers(1 + i % 5, x * x - 1));
  });
}

TEST_F(Sharing, ThePreparedKernelOfEveryBuiltinOp) {
  const frl_run_options seeded{.flags = FRL_RUN_SEEDED};
  for_each_example(context, [&](const std::string& label, const GraphBuilder& builder, Node node) {
    std::vector<Array> inputs;
    const CachedOp op = compile(example_graph(builder, node, inputs), {.optimize = {.default_passes = false}});
    std::string results[2];
    on_threads(2, [&](int thread) { results[thread] = contents_of(op.run(inputs, seeded)); });
    EXPECT_THAT(results, testing::Each(contents_of(op.run(inputs, seeded)))) << label;
  });
}

TEST_F(Sharing, ThePoolAmongKernelsThatAreLargeEnoughToUseIt) {
  const Array image = random_array({1, 32, 48, 48});
  const GraphBuilder builder(context);
  const auto weights = [&](const Ints& dims) { return builder.constant(random_array(dims)); };
  const Attr padded("pads", {1, 1, 1, 1});
  Value y = builder.add_input("x", image.type());
  y = apply("Relu", {apply("Conv", {y, weights({32, 32, 3, 3})}, {padded})});
  y = apply("Conv", {y, weights({32, 1, 3, 3})}, {padded, {"group", 32}});
  y = apply("MaxPool", {apply("Conv", {y, weights({32, 32, 1, 1})})}, {padded, {"kernel_shape", {3, 3}}});
  y = apply("LayerNormalization", {apply("MatMul", {y, weights({48, 48})}), weights({48})});
  y = apply("Softmax", {apply("Transpose", {tanh(y) * y + 1})});
  builder.add_output(apply("ReduceMax", {y, builder.ints({0})}));
  const CachedOp op = compile(builder.finish(), {.threads = 3});

  // A caller that finds the pool busy does all the work alone, in the same pieces.
  const Numbers expected = numbers(op.run({image})[0]);
  on_threads(2, [&](int) {
    for (int i = 0; i < 2; ++i) {
      EXPECT_THAT(numbers(op.run({image})[0]), testing::Pointwise(testing::FloatNear(1e-5), expected));
    }
  });
}

TEST_F(Sharing, OneGraphThatIsCompiledOptimizedAndInferred) {
  const Graph graph = graph_of([](Value x) { return apply("Compress", {x * x, x > 0}); });
  on_threads(3, [&](int) {
    EXPECT_THAT(run(compile(graph), {2, -1, 3}), ElementsAre(4, 9));
    EXPECT_EQ(ops_of(optimize(graph)), ops_of(graph));
    EXPECT_EQ(concat(graph.infer({{DType::float32, {3}}}).inputs()[0].type()), "float32[3]");
  });
}

TEST_F(Sharing, AStateServesOneCallAtATimeAndLosesNone) {
  const CachedOp op = compile(graph_of([](Value x) { return x + 1; }));
  const State state = op.create_state();
  state.tie("out0", "x", vector({0}));
  std::atomic<int> served = 0;
  on_threads(4, [&](int) {
    for (int i = 0; i < 200; ++i) {
      const Error error(guard([&] { op.run({Array()}, {.state = state.get()}), ++served; }));
      ASSERT_THAT(error.what(), testing::AnyOf(testing::StrEq(""), HasSubstr("in use by another call")));
    }
  });
  EXPECT_THAT(numbers(state.value("x")), ElementsAre(served.load()));
}

TEST_F(Sharing, ACancelTokenWithTheTasksOfAKernel) {
  static int32_t token;
  token = 0;
  add_plugin([](Plugin& plugin) {
    unary(plugin, "Endless").kernel([](Call& call) {
      call.parallel_for(2, 1, [&](int64_t, int64_t) {
        for (;; std::atomic_ref(token).store(1, std::memory_order_relaxed)) call.check_cancelled();
      });
    });
  });
  const CachedOp op = compile(graph_of([](Value x) { return apply("test::Endless", {x}); }));
  on_threads(2, [&](int) { EXPECT_THAT(error_of([&] { run(op, {0}, {.cancel = &token}); }), HasSubstr("cancelled")); });
}

TEST_F(Sharing, ADeviceWithItsStreamsAndRecordings) {
  context.load_plugin(TEST_PLUGINS "/simulated.so");
  const Graph graph = graph_of([](Value x) { return x * x + x; });
  const CachedOp op = compile(graph, {.device = "sim", .max_frames = 2});
  on_threads(3, [&](int thread) {
    const auto x = static_cast<float>(thread + 2);
    const Array input = vector({x}).copy(context, "sim");
    for (int i = 0; i < 20; ++i) ASSERT_THAT(numbers(op.run({input})[0]), ElementsAre(x * x + x));
  });
}

}  // namespace
}  // namespace ferrule::test
