#include <sys/wait.h>

#include <set>
#include <thread>

#include "fixture.hpp"

namespace ferrule::test {
namespace {

using CachedOps = ApiTest;

Value softplus(Value x) { return log(exp(x) + 1); }

TEST_F(CachedOps, ASignatureIsPlannedOnceAndTheLeastRecentlyUsedGoesFirst) {
  const CachedOp op = compile(graph_of(softplus), {.max_plans = 2});
  for (const int size : {1, 2, 1, 3, 1}) run(op, Numbers(size));
  EXPECT_EQ(op.info().plans_made, 3);
  EXPECT_EQ(op.info().plan_count, 2);
  run(op, Numbers(2));
  EXPECT_EQ(op.info().plans_made, 4);
}

TEST_F(CachedOps, MemoryStaysBoundedOverManyShapes) {
  const CachedOp op = compile(graph_of(softplus));
  run(op, Numbers(2000));
  const int64_t in_use = context.info().memory_in_use;
  for (int size = 0; size < 2000; ++size) run(op, Numbers(size));
  EXPECT_EQ(op.info().plan_count, 32);
  EXPECT_EQ(context.info().memory_in_use, in_use);
}

TEST_F(CachedOps, AnInputThatDeterminesAShapeIsPartOfTheSignature) {
  const GraphBuilder builder(context);
  const Value x = builder.add_input("x", {DType::float32, {6}});
  builder.add_output(apply("Reshape", {x, builder.add_input("shape", {DType::int64, {2}})}));
  const CachedOp op = compile(builder.finish());
  for (const Ints& shape : {Ints{2, 3}, Ints{3, 2}, Ints{2, 3}}) {
    EXPECT_THAT(op.run({vector(Numbers(6)), Array::from(context, {2}, shape)})[0].dims(),
                testing::ElementsAreArray(shape));
  }
}

TEST_F(CachedOps, ACallerCanProvideAnOutputOnceItsShapeIsKnown) {
  const CachedOp op = compile(graph_of([](Value x) { return apply("Compress", {x, x > 0}) * 2; }));
  const auto run_with = [&](Array& room) {
    const auto provide = [](void* room, int64_t output, const frl_type* type, frl_array** out_array) {
      return guard([&] {
        require(output == 0 && type->rank == 1 && type->dims[0] == 2, "the request is wrong");
        *out_array = Array(*static_cast<Array*>(room)).release();
      });
    };
    return op.run({vector({1, -1, 3})}, {.provide_output = provide, .provide_data = &room})[0];
  };
  Array fitting = vector({0, 0}), too_long = vector({0, 0, 0}), none;
  EXPECT_EQ(run_with(fitting).get(), fitting.get());
  EXPECT_THAT(fitting.to_vector<float>(), ElementsAre(2, 6));
  EXPECT_THAT(run_with(none).to_vector<float>(), ElementsAre(2, 6));
  EXPECT_THAT(error_of([&] { run_with(too_long); }),
              testing::HasSubstr("must be a contiguous and writable float32[2]"));
}

TEST_F(CachedOps, ADefaultIsAConstantUnlessItIsNamedWhenCompiling) {
  const GraphBuilder builder(context);
  const Value scale = builder.constant(vector({2}), "scale");
  builder.declare_default(scale, scale.type());
  builder.add_output(builder.add_input("x", {DType::float32, {1}}) * scale);
  const Graph graph = builder.finish();
  EXPECT_THAT(run(compile(graph), {3}), ElementsAre(6));
  const CachedOp fed = compile(graph, {.optimize = {.fed_defaults = {"scale"}}});
  EXPECT_THAT(fed.run({vector({3}), vector({5})})[0].to_vector<float>(), ElementsAre(15));
}

TEST_F(CachedOps, AMapIsMadeOfItsValuesAndItsKeys) {
  const Type type(DType::float32, {2, 2}, Kind::string_map);
  const GraphBuilder builder(context);
  builder.add_output(builder.add_input("maps", type), "same");
  const Array given = Array::compose(
      context, type,
      {Array::from<float>(context, {2, 2}, {1, 2, 3, 4}), Array::from_strings(context, {2}, {"ash", "oak"})});
  const Array maps = compile(builder.finish()).run({given})[0];
  EXPECT_EQ(maps.raw().kind, FRL_KIND_STRING_MAP);
  EXPECT_THAT(maps.part(0).to_vector<float>(), ElementsAre(1, 2, 3, 4));
  EXPECT_THAT(maps.part(1).strings(), ElementsAre("ash", "oak"));
}

TEST_F(CachedOps, NodesAfterADataDependentShapeRun) {
  const CachedOp op = compile(graph_of([](Value x) { return apply("Compress", {x, x > 0}) * 2; }));
  EXPECT_THAT(run(op, {1, -1, 3}), ElementsAre(2, 6));
  EXPECT_THAT(run(op, {-1, -1, -1}), IsEmpty());
  EXPECT_THAT(run(op, {1, 2, 3}), ElementsAre(2, 4, 6));
}

TEST_F(CachedOps, ResultsAliasNeitherTheArenaNorAnInputNorEachOther) {
  const CachedOp op = compile(graph_of([](Value x) {
    const Value y = -x;
    return Values{y, y, x};
  }));
  const Array x = vector({1});
  const auto first = op.run({x});
  op.run({vector({5})});
  EXPECT_EQ(std::set({first[0].data(), first[1].data(), first[2].data(), x.data()}).size(), 4);
  EXPECT_THAT(numbers(first[1]), ElementsAre(-1));
}

TEST_F(CachedOps, AnOutputMayBeAnInput) {
  const CachedOp op = compile(graph_of([](Value x) { return Values{x + 1, x * 10}; }));
  Array outputs[] = {vector({1, 2}), {}};
  op.run_into({outputs, 1}, outputs);
  EXPECT_THAT(numbers(outputs[0]), ElementsAre(2, 3));
  EXPECT_THAT(numbers(outputs[1]), ElementsAre(10, 20));
}

TEST_F(CachedOps, AWrongInputOrOutputIsNamed) {
  const CachedOp op = compile(graph_of([](Value x, Value y) { return x + y; }));
  const Array two = vector({1, 2});
  Array three = vector({1, 2, 3});
  EXPECT_THAT(error_of([&] { op.run({two}); }), HasSubstr("takes 2 inputs (x, y), not 1"));
  EXPECT_THAT(error_of([&] { op.run({two, three}); }), HasSubstr(R"(n is 2 in input "x", but 3 in input "y")"));
  EXPECT_THAT(error_of([&] { op.run({two, Array::from(context, {2}, Ints{1, 2})}); }),
              HasSubstr(R"(input "y" must be float32[n], not int64[2])"));
  EXPECT_THAT(error_of([&] { op.run_into(std::vector{two, two}, {&three, 1}); }), HasSubstr(R"(output "out0")"));
}

TEST_F(CachedOps, TheMemoryLimitIsAnErrorFromWhichTheContextRecovers) {
  context = Context::create({.memory_limit = 1 << 20});
  const CachedOp op = compile(graph_of([](Value x) { return apply("Tile", {x, Editor(x).ints({1000})}); }));
  EXPECT_THAT(error_of([&] { run(op, Numbers(1000)); }), HasSubstr("memory limit"));
  EXPECT_EQ(run(op, {3}), Numbers(1000, 3));
}

TEST_F(CachedOps, ALackOfMemoryNamesTheNodeThatNeedsTheMost) {
  context = Context::create({.memory_limit = 1 << 20});
  const auto tiled = [](Value x) {
    return Editor(x).add_node({.op = "Tile", .name = "large"}, {-x, Editor(x).ints({1000})}).output();
  };
  const auto refusal = [&](auto body) { return error_of([&] { run(compile(graph_of(body)), Numbers(1000)); }); };
  const std::string need = R"(node "large" (Tile), which gives float32[1000000]: out of memory)";
  EXPECT_THAT(refusal(tiled), HasSubstr(R"(output "out0" of )" + need));
  EXPECT_THAT(refusal([&](Value x) { return apply("ReduceMax", {tiled(x)}); }),
              HasSubstr("the intermediates, above all of " + need));
}

TEST_F(CachedOps, ACancelledRunEnds) {
  const CachedOp op = compile(graph_of(softplus));
  const int32_t token = 1;
  EXPECT_THAT(error_of([&] { run(op, {1}, {.cancel = &token}); }), HasSubstr("cancelled"));
}

/// A Loop that negates x for ever.
Value endless(Value x) {
  const GraphBuilder body(Editor(x).context());
  body.add_input("i", {DType::int64, Shape{}});
  const Value go = body.add_input("go", {DType::boolean, Shape{}});
  const Value carried = body.add_input("carried", Type(DType::float32));
  body.add_output(go, "again");
  body.add_output(-carried, "next");
  return Editor(x).op("Loop", {Value(), Value(), x}, {{"body", body.finish()}});
}

TEST_F(CachedOps, ATimeoutEndsAnEndlessLoop) {
  const CachedOp op = compile(graph_of(endless));
  EXPECT_THAT(error_of([&] { run(op, {1}, {.timeout_ns = 20'000'000}); }), HasSubstr("its timeout of 20 ms"));
  EXPECT_THAT(error_of([&] { run(op, {1}, {.timeout_ns = -1}); }), HasSubstr("the timeout is negative"));
  EXPECT_EQ(run(compile(graph_of([](Value x) { return -x; })), {1}, {.timeout_ns = INT64_MAX}), Numbers{-1});
}

TEST_F(CachedOps, AnErrorFromPollEndsAnEndlessLoop) {
  int polls = 0;
  const auto poll = [](void* count) { return guard([&] { require(++*static_cast<int*>(count) < 3, "enough"); }); };
  const CachedOp op = compile(graph_of(endless));
  EXPECT_THAT(error_of([&] { run(op, {1}, {.poll = poll, .poll_data = &polls}); }), HasSubstr("enough"));
  EXPECT_EQ(polls, 3);
}

TEST_F(CachedOps, AnyValueCanBeAskedFor) {
  const Graph graph =
      graph_of([](Value x) { return exp(Editor(x).add_node({.op = "Neg", .output_names = {"inner"}}, {x}).output()); });
  EXPECT_THAT(run(compile(graph, {.optimize = {.outputs = {"inner"}}}), {2}), ElementsAre(-2));
}

TEST_F(CachedOps, ATiedOutputFeedsTheNextCall) {
  const CachedOp op = compile(graph_of([](Value x, Value y) { return x + y; }));
  const State state = op.create_state();
  state.tie("out0", "y", vector({100}));
  const auto step = [&](const State& which) {
    return numbers(op.run({vector({1}), {}}, {.state = which.get()})[0])[0];
  };
  EXPECT_EQ(step(state), 101);
  const State clone = state.clone();
  EXPECT_EQ(step(state), 102);
  EXPECT_EQ(step(clone), 102);
  state.reset();
  EXPECT_EQ(step(state), 101);
}

TEST_F(CachedOps, ThreadsWorkInAForkedChild) {
  add_plugin([](Plugin& plugin) {
    // It ends only if two workers are in it at once.
    unary(plugin, "Meet").kernel([](Call& call) {
      std::atomic<int> present = 0;
      call.parallel_for(2, 1, [&](int64_t, int64_t) {
        for (++present; present < 2;) std::this_thread::yield();
      });
    });
  });
  const CachedOp op = compile(graph_of([](Value x) { return apply("test::Meet", {x}); }));
  run(op, {0});
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    run(op, {0});
    _exit(0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST_F(CachedOps, HandlesCanBeReleasedInAnyOrder) {
  const Array x = vector({3});
  const CachedOp op = compile(graph_of([](Value x) { return -x; }));
  context = {};
  EXPECT_THAT(op.run({x})[0].to_vector<float>(), ElementsAre(-3));
}

}  // namespace
}  // namespace ferrule::test
