/// What the host does with a device, as far as it depends on the simulated one's kernels.
#include <map>

#include "device.hpp"

namespace ferrule::test {
namespace {

class Placement : public DeviceTest {
 protected:
  Placement() : DeviceTest(SIMULATED) {}
};

TEST_F(Placement, TheHostCannotTouchTheDevicesMemory) {
  const Array array = upload({1});
  EXPECT_DEATH(*array.data<volatile float>() = 2, "");
}

TEST_F(Placement, NodesRunWhereTheyHaveAKernel) {
  const CachedOp op = on_device(graph_of([](Value x) { return exp(x + x) * x; }));
  EXPECT_THAT(placement(op, {vector({1})}), ElementsAre("Add@sim:0", "Exp@cpu", "Mul@sim:0"));
}

TEST_F(Placement, ADecompositionIsPreferredToTheCpu) {
  add_plugin([](Plugin& plugin) {
    unary(plugin, "Twice").pure().kernel(filling(0)).decompose([](Decomposition& d) { return d.input() + d.input(); });
  });
  const Graph graph = graph_of([](Value x) { return apply("test::Twice", {x}); });
  EXPECT_THAT(placement(on_device(graph), {vector({1})}), ElementsAre("Add@sim:0"));
}

TEST_F(Placement, ADecompositionThatLeadsBackToItsOwnOpIsNot) {
  add_plugin([](Plugin& plugin) {
    unary(plugin, "Again").pure().kernel(filling(7)).decompose([](Decomposition& d) {
      return apply("test::Again", {d.input() + d.input()});
    });
  });
  const Graph graph = graph_of([](Value x) { return apply("test::Again", {x}); });
  EXPECT_THAT(placement(on_device(graph), {vector({1})}), ElementsAre("Again@cpu"));
}

TEST_F(Placement, ViewsAndShapeArithmeticNeedNoKernel) {
  const Graph graph = graph_of([&](Value x) {
    const Editor editor(x);
    const Value shape = apply("Concat", {apply("Shape", {x}) / 2, editor.ints({2})}, {{"axis", 0}});
    const Value weights = editor.constant(Array::from(context, {2, 2}, Numbers{1, 2, 3, 4}));
    return apply("MatMul", {apply("Reshape", {x, shape}), weights});
  });
  const CachedOp op = compile(graph, {.device = "sim", .cpu_fallback = false});
  EXPECT_THAT(run(op, {1, 0, 1, 1}), ElementsAre(1, 2, 4, 6));
}

TEST_F(Placement, ArithmeticOnAShapeThatIsAnInputStaysOnTheHost) {
  const GraphBuilder builder(context);
  const Value x = builder.add_input("x", {DType::float32, {4}}), half = builder.add_input("n", {DType::float32, {2}});
  const Value matrix = apply("Reshape", {x, cast(half + half, DType::int64)});
  builder.add_output(matrix * matrix, "y");
  const CachedOp op = compile(builder.finish(), {.device = "sim", .cpu_fallback = false});
  EXPECT_THAT(placement(op, {vector({1, 2, 3, 4}), vector({1, 1})}), ElementsAre("Add@cpu", "Cast@cpu", "Mul@sim:0"));
}

TEST_F(Placement, ItCanBeShownForADeviceThatCannotBeOpened) {
  const Graph graph = graph_of([](Value x) { return apply("Reshape", {exp(x + x), apply("Shape", {x * x}) * 1}); });
  std::map<std::string, int64_t> places;
  place(graph, {.device = "sim:99", .optimize = {.default_passes = false}},
        [&](const frl_placement& placement) { places.emplace(Node(placement.node).op(), placement.place); });
  EXPECT_EQ(places, (decltype(places){{"Add", FRL_PLACE_DEVICE},
                                      {"Exp", FRL_PLACE_FALLBACK},
                                      {"Mul", FRL_PLACE_DEVICE},
                                      {"Reshape", FRL_PLACE_VIEW},
                                      {"Shape", FRL_PLACE_SHAPES}}));
}

TEST_F(Placement, TrainingGivesTheWeightsThatTheCpuDoes) {
  const Graph model = graph_of([&](Value x) { return x * Editor(x).constant(vector({1, 2}), "w"); });
  const OptimizeOptions training{
      .passes = {{"append_loss", {{"kind", "mean_squared_error"}}},
                 {"train", {{"loss", "loss"}, {"wrt", Strings{"w"}}, {"optimizer", "adam"}}}}};
  const auto trained_on = [&](const char* device) {
    const CachedOp step = compile(model, {.device = device, .optimize = training});
    const State state = step.create_state();
    for (int i = 0; i < 3; ++i) step.run({vector({1, 1}), vector({5, -5})}, {.state = state.get()});
    return numbers(step.export_to(model, state).value("w").constant());
  };
  // Adam's first steps are each of about the learning rate.
  EXPECT_THAT(trained_on("cpu"), testing::Pointwise(testing::FloatNear(1e-4), Numbers{1.03, 1.97}));
  EXPECT_THAT(trained_on("sim"), testing::Pointwise(testing::FloatNear(1e-6), trained_on("cpu")));
}

TEST_F(Placement, AnOpRunsEagerlyWhereItsInputsAre) {
  const Array sum = run_op(context, {"Add"}, {upload({1}), vector({2})})[0];
  EXPECT_EQ(sum.raw().device_type, kDLExtDev);
  EXPECT_THAT(numbers(sum), ElementsAre(3));
}

TEST_F(Placement, AnArrayOnAnotherDeviceIsRefused) {
  const Graph graph = graph_of([](Value x) { return x + x; });
  const Array elsewhere = vector({1}).copy(context, "sim:1");
  EXPECT_THAT(error_of([&] { on_device(graph).run({elsewhere}); }), HasSubstr("another device than sim:0"));
  EXPECT_THAT(error_of([&] { compile(graph).run({elsewhere}); }), HasSubstr("another device than cpu"));
  EXPECT_THAT(numbers(elsewhere.copy(context, "sim:0")), ElementsAre(1));
}

TEST_F(Placement, CallsOnTheCallersStreamsDoNotWaitAndDoNotShareAnArena) {
  const CachedOp op = on_device(graph_of([](Value x) { return (x * x) * (x + x); }));
  void* const device = opened_by_host();

  const Array inputs[] = {upload({1}), upload({2})};
  Array outputs[] = {upload({0}), upload({0})};
  void* streams[2];
  for (const int i : {0, 1}) {
    streams[i] = detail::get<void*>(table.create_stream, device);
    op.run_into({inputs + i, 1}, {outputs + i, 1}, {.stream = streams[i], .flags = FRL_RUN_ON_STREAM});
  }
  EXPECT_THAT(numbers(outputs[0]), ElementsAre(0));
  check(table.synchronize(device, streams[1]));
  EXPECT_THAT(numbers(outputs[0]), ElementsAre(2));
  EXPECT_THAT(numbers(outputs[1]), ElementsAre(16));
  for (void* stream : streams) table.destroy_stream(device, stream);
}

}  // namespace
}  // namespace ferrule::test
