#include <atomic>

#include "fixture.hpp"

extern "C" frl_error* gradient_from_c(const frl_graph* graph, const char* of, const char* wrt, frl_graph** out_graph);

namespace ferrule::test {
namespace {

std::atomic<int> copy_count, pack_count;
const void* incremented_at = nullptr;

void add_counting_ops(Plugin& plugin) {
  copy_count = pack_count = 0;
  unary(plugin, "Copy").pure().kernel([](Call& call) {
    ++copy_count;
    std::ranges::copy(call.in<float>(), call.out<float>().begin());
  });
  unary(plugin, "Scale").input("W", DType::float32).pure().kernel([](Prepare& prepare) {
    const auto* factor = prepare.pack<float>({1}, 0, 1, [&](float* packed) {
      ++pack_count;
      *packed = prepare.constant(1).data<const float>()[0];
    });
    return [factor](Call& call) {
      std::ranges::transform(call.in<float>(), call.out<float>().begin(), [&](float x) { return x * *factor; });
    };
  });
  plugin.op("test", "Increment").input("X", DType::float32).mutated_output("Y", 0).pure().kernel([](Call& call) {
    incremented_at = call.output().data();
    for (float& x : call.out<float>()) ++x;
  });
}

class Parameters : public ApiTest {
 protected:
  Parameters() { add_plugin(add_counting_ops); }

  Value parameter(Value beside, const std::string& name, const Numbers& values) const {
    return Editor(beside).add_parameter(name, vector(values));
  }
};

TEST_F(Parameters, WhatDependsOnlyOnThemIsComputedAndPackedOnceForEachSnapshot) {
  const Graph graph = graph_of([&](Value x) {
    const Value w = apply("Transpose", {Editor(x).constant(vector({2}), "w")});
    return apply("test::Scale", {x, apply("test::Copy", {w})});
  });
  const CachedOp op = compile(graph, {.optimize = {.parameters = {"w"}}});
  for (const int round : {1, 2}) {
    for (const int size : {1, 2, 1}) EXPECT_EQ(run(op, Numbers(size, 1)), Numbers(size, 1 + round));
    EXPECT_EQ(copy_count, round);
    EXPECT_EQ(pack_count, round);
    op.set_parameters({"w"}, {vector({3})});
  }
}

TEST_F(Parameters, ThoseInsideASubgraphAreMemoisedToo) {
  const GraphBuilder branch(context);
  const Type type(DType::float32, {branch.symbol()});
  const Value inner = branch.add_input("x", type);
  branch.add_output(inner * apply("test::Copy", {branch.add_input("w", {DType::float32, {1}})}));
  const Graph body = branch.finish();
  const CachedOp op = compile(graph_of([&](Value x) {
    const NodeDesc choice{.op = "If", .attrs = {{"then_branch", body}, {"else_branch", body}}, .capture_count = 2};
    return Editor(x).add_node(choice, {apply("ReduceSum", {x}) > 0, x, parameter(x, "w", {2})}).output();
  }));
  const int once = copy_count;
  for (int i = 0; i < 3; ++i) EXPECT_THAT(run(op, {1, 2}), ElementsAre(2, 4));
  EXPECT_EQ(copy_count, once);
}

TEST_F(Parameters, AMutatingOpUpdatesOneWhereItIsInTheState) {
  const CachedOp op = compile(graph_of([&](Value x) {
    const Value w = parameter(x, "w", Numbers(1000));
    Editor(x).update_parameter(w, apply("test::Increment", {w}));
    return x;
  }));
  const State first = op.create_state(), second = op.create_state();
  run(op, {0}, {.state = first.get()});
  const void* place = incremented_at;
  run(op, {0}, {.state = second.get()});
  EXPECT_NE(incremented_at, place);  // The two share an arena.
  run(op, {0}, {.state = first.get()});
  EXPECT_EQ(incremented_at, place);
  EXPECT_EQ(numbers(first.value("w")), Numbers(1000, 2));
  EXPECT_EQ(numbers(second.value("w")), Numbers(1000, 1));
  EXPECT_EQ(numbers(op.parameter("w")), Numbers(1000, 0));
}

TEST_F(Parameters, EveryReaderSeesTheValueFromBeforeTheCall) {
  for (const bool segmented : {false, true}) {
    const CachedOp op = compile(graph_of([&](Value x) {
      const Editor editor(x);
      const Value a = parameter(x, "a", {1}), b = parameter(x, "b", {2}), c = parameter(x, "c", {3});
      const Value view = apply("Unsqueeze", {c, editor.ints({0})});
      const Value one = apply("ReduceSum", {segmented ? apply("Compress", {x, x > 0}) : x});
      editor.update_parameter(a, b);
      editor.update_parameter(b, a * one);
      editor.update_parameter(c, apply("test::Increment", {c}));
      return Values{a, view, b * one};
    }));
    const State state = op.create_state();
    for (const Numbers& expected : {Numbers{1, 3, 2}, Numbers{2, 4, 1}, Numbers{1, 5, 2}}) {
      const auto outputs = op.run({vector({1})}, {.state = state.get()});
      for (size_t i = 0; i < expected.size(); ++i) EXPECT_THAT(numbers(outputs[i]), ElementsAre(expected[i]));
    }
  }
}

TEST_F(Parameters, AnUpdateMustBeOfAParameterOnceAndOfItsType) {
  const GraphBuilder builder(context);
  const Value x = builder.add_input("x", {DType::float32, {2}}), w = parameter(x, "w", {1});
  EXPECT_THAT(error_of([&] { builder.update_parameter(x, x); }), HasSubstr("\"x\" is not a parameter"));
  EXPECT_THAT(error_of([&] { builder.update_parameter(w, x); }), HasSubstr("but its update is float32[2]"));
  builder.update_parameter(w, -w);
  EXPECT_THAT(error_of([&] { builder.update_parameter(w, w); }), HasSubstr("has an update already"));
  EXPECT_THAT(error_of([&] { compile(builder.finish()).run({}); }), HasSubstr("takes 1 input (x), not 0"));
}

TEST_F(Parameters, ATiedInputCanBeReadAndSet) {
  const CachedOp op = compile(graph_of([](Value x) { return x + 1; }));
  const State state = op.create_state();
  state.tie("out0", "x", vector({0}));
  state.set_value("x", vector({5, 6}));
  op.run({Array()}, {.state = state.get()});
  EXPECT_THAT(numbers(state.value("x")), ElementsAre(6, 7));
  EXPECT_THAT(error_of([&] { state.value("y"); }), HasSubstr("no updated parameter or tied input \"y\""));
}

using Gradients = ApiTest;

TEST_F(Gradients, CAndCppGiveBothOrdersAndVectorJacobianProducts) {
  const Graph cube = graph_of([](Value x) { return x * x * x + apply("ferrule::StopGradient", {x}); });
  const Graph first = Graph::adopt(detail::get<frl_graph*>(gradient_from_c, cube.get(), "out0", "x"));
  const auto outputs = compile(grad(first, "x_grad", {"x"}, "v")).run({vector({1, 2}), vector({1, -1})});
  EXPECT_THAT(numbers(outputs[1]), ElementsAre(3, 12));
  EXPECT_THAT(numbers(outputs[2]), ElementsAre(6, -12));
}

}  // namespace
}  // namespace ferrule::test
