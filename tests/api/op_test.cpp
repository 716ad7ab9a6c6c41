#include "fixture.hpp"
#include "heap_in_use.hpp"

namespace ferrule::test {
namespace {

class Ops : public ApiTest {
 protected:
  CachedOp single(const NodeDesc& desc, const CompileOptions& options = {}) const {
    return compile(graph_of([&](Value x) { return Editor(x).add_node(desc, {x}).output(); }), options);
  }
};

TEST_F(Ops, AttributesAreCheckedByTheHost) {
  add_plugin([](Plugin& plugin) {
    unary(plugin, "Fill").attr("value", 3.0).required_attr<Ints>("list").kernel([](Prepare& prepare) {
      return filling(prepare.attr<float>("value"));
    });
  });
  const Attr list("list", {1, 2});
  EXPECT_THAT(run(single({"test::Fill", {list}}), {0}), ElementsAre(3));
  EXPECT_THAT(run(single({"test::Fill", {list, {"value", 4}}}), {0}), ElementsAre(4));
  EXPECT_THAT(error_of([&] { single({"test::Fill"}); }), HasSubstr("list"));
  EXPECT_THAT(error_of([&] { single({"test::Fill", {list, {"value", "text"}}}); }), HasSubstr("value"));
  EXPECT_THAT(error_of([&] { single({"test::Fill", {list, {"valve", 4}}}); }), HasSubstr("valve"));
}

TEST_F(Ops, InferenceRunsWithOptionalAndVariadicInputs) {
  add_plugin([](Plugin& plugin) {
    plugin.op("test", "Join")
        .optional_input("first")
        .variadic_input("rest")
        .output("Y", DType::float32)
        .infer([](Infer& infer) {
          Dim size = 5;
          for (int64_t i = 0; i < infer.input_count(); ++i) size = size + (infer.has_input(i) ? infer.shape(i)[0] : 0);
          infer.set_shape(0, {size});
        });
  });
  const Graph graph = graph_of([](Value x) { return Editor(x).op("test::Join", {{}, x, x}); });
  EXPECT_EQ(concat(graph.outputs()[0].type()), "float32[2*n+5]");
}

TEST_F(Ops, AKernelThatContradictsInferenceIsNamed) {
  add_plugin([](Plugin& plugin) {
    unary(plugin, "Longer").kernel([](Call& call) { call.allocate<float>(0, {call.input().size() + 1}); });
  });
  EXPECT_THAT(error_of([&] { run(single({"test::Longer"}), {1, 2}); }),
              AllOf(HasSubstr("test::Longer"), HasSubstr("is float32[2], but the kernel made float32[3]")));
}

TEST_F(Ops, FailingInferenceLeaksNothing) {
  add_plugin([](Plugin& plugin) { unary(plugin, "Refuse").infer([](Infer&) { fail("never"); }); });
  const Array x = vector({1});
  const auto refuse = [&](int times) {
    for (int i = 0; i < times; ++i) error_of([&] { run_op(context, {"test::Refuse"}, {x}); });
    return heap_in_use();
  };
  const int64_t before = refuse(100);
  EXPECT_LE(refuse(5000), before + 4096);  // A leak would take 32 bytes a time or more.
}

TEST_F(Ops, AConstantIsPackedOnceForAllPlans) {
  static int packings = 0;
  add_plugin([](Plugin& plugin) {
    unary(plugin, "Packs").input("W", DType::float32).kernel([](Prepare& prepare) {
      const auto* doubled = prepare.pack<float>({1}, 0, 1, [&](float* packed) {
        *packed = 2 * prepare.constant(1).span<float>()[0];
        ++packings;
      });
      return [doubled](Call& call) { filling (*doubled)(call); };
    });
  });
  const CachedOp op =
      compile(graph_of([](Value x) { return apply("test::Packs", {x, Editor(x).scalar(4, x)}); }), {.max_plans = 1});
  for (const int size : {1, 2, 3}) EXPECT_EQ(run(op, Numbers(size)), Numbers(size, 8));
  EXPECT_EQ(packings, 1);
}

TEST_F(Ops, AnInPlaceKernelOverwritesOnlyWhatIsDead) {
  add_plugin([](Plugin& plugin) {
    const auto report = [](Call& call) { filling(call.input().data() == call.output().data())(call); };
    unary(plugin, "Shares").kernel(report, {.in_place = 1});
  });
  const CachedOp op = compile(graph_of([](Value x) {
    const Value live = exp(x);
    return Values{apply("test::Shares", {x}), apply("test::Shares", {-x}), apply("test::Shares", {live}), live};
  }));
  const auto outputs = op.run({vector({0})});
  Numbers seen;
  for (const Array& output : outputs) seen.push_back(numbers(output)[0]);
  EXPECT_THAT(seen, ElementsAre(0, 1, 0, 1));
}

TEST_F(Ops, AMutatedInputIsCopiedIfItIsStillNeeded) {
  add_plugin([](Plugin& plugin) {
    plugin.op("test", "Bump").input("X", DType::float32).mutated_output("Y", 0).kernel([](Call& call) {
      ++call.out<float>()[0];
    });
  });
  const CachedOp op = compile(graph_of([](Value x) {
    const Value old = -x;
    return apply("test::Bump", {apply("test::Bump", {old})}) * old + apply("test::Bump", {x});
  }));
  const Array x = vector({5, 1});
  EXPECT_THAT(numbers(op.run({x})[0]), ElementsAre(-3 * -5 + 6, 2));
  EXPECT_THAT(numbers(x), ElementsAre(5, 1));
}

TEST_F(Ops, AViewNeedsNoKernel) {
  add_plugin([](Plugin& plugin) {
    unary(plugin, "Column").view().infer([](Infer& infer) { infer.set_shape(0, {infer.shape()[0], 1}); });
  });
  const Array y = single({"test::Column"}).run({vector({1, 2})})[0];
  EXPECT_THAT(y.dims(), ElementsAre(2, 1));
  EXPECT_THAT(numbers(y), ElementsAre(1, 2));
}

TEST_F(Ops, EachNodeHasItsOwnStateInEachHandle) {
  add_plugin([](Plugin& plugin) {
    unary(plugin, "Count").state([](Node) { return 0; }).kernel([](Call& call) { filling(++call.state<int>())(call); });
  });
  const CachedOp op = compile(graph_of([](Value x) { return apply("test::Count", {x}) + apply("test::Count", {x}); }));
  const State state = op.create_state();
  EXPECT_THAT(run(op, {0}, {.state = state.get()}), ElementsAre(2));
  const State clone = state.clone();
  EXPECT_THAT(run(op, {0, 0}, {.state = state.get()}), ElementsAre(4, 4));
  EXPECT_THAT(run(op, {0}, {.state = clone.get()}), ElementsAre(4));
  EXPECT_THAT(run(op, {0}), ElementsAre(2));
  state.reset();
  EXPECT_THAT(run(op, {0}, {.state = state.get()}), ElementsAre(2));
}

TEST_F(Ops, NodesWithEffectsKeepTheirOrderAndAreNeverRemoved) {
  static Ints order;
  add_plugin([](Plugin& plugin) {
    unary(plugin, "Mark").attr("id", 0).kernel([](Prepare& prepare) {
      return [id = prepare.attr<int64_t>("id")](Call&) { order.push_back(id); };
    });
  });
  const auto body = [](Value x) {
    apply("test::Mark", {apply("Compress", {x, x > 0})}, {{"id", 1}});
    apply("test::Mark", {Editor(x).scalar(0, x)}, {{"id", 2}});
    return apply("test::Mark", {x}, {{"id", 3}});
  };
  run(compile(graph_of(body)), {1});
  EXPECT_THAT(order, ElementsAre(1, 2, 3));
}

TEST_F(Ops, ADecompositionAloneGivesInferenceAGradientAndAKernel) {
  add_plugin([](Plugin& plugin) {
    plugin.op("test", "Cube").input("X").output("Y").pure().decompose([](Decomposition& d) {
      return d.input() * d.input() * d.input();
    });
  });
  const Graph graph = graph_of([](Value x) { return apply("test::Cube", {x}); });
  EXPECT_EQ(concat(graph.outputs()[0].type()), "float32[n]");
  const PassRequest gradient{"gradient", {{"of", "out0"}, {"wrt", Strings{"x"}}}};
  const auto outputs = compile(graph, {.optimize = {{gradient}}}).run({vector({2})});
  EXPECT_THAT(numbers(outputs[0]), ElementsAre(8));
  EXPECT_THAT(numbers(outputs[1]), ElementsAre(12));
}

TEST_F(Ops, ANodeGetsTheNewestVersionUpToItsOwn) {
  add_plugin([](Plugin& plugin) {
    for (const int version : {2, 4}) unary(plugin, "Op").version(version).kernel(filling(version));
  });
  for (const auto& [asked, given] : {std::pair{2, 2}, {3, 2}, {9, 4}, {0, 4}}) {
    EXPECT_THAT(run(single({.op = "test::Op", .version = asked}), {0}), ElementsAre(given));
  }
  EXPECT_THAT(error_of([&] { single({.op = "test::Op", .version = 1}); }), HasSubstr("test::Op (version 1)"));
}

TEST_F(Ops, KernelsAndInterfacesAttachInAnyLoadOrder) {
  static constexpr int kCost = 42;
  add_plugin(
      [](Plugin& plugin) {
        const auto is_pair = [](Node node) { return node.input().shape()[0] == 2; };
        plugin.attach("test", "Op").kernel(filling(2), {.accepts = is_pair}).offer("test.cost/1", &kCost);
        plugin.attach("test", "Op").kernel(filling(3), {.priority = 9, .device = "absent"});
      },
      "helper");
  add_plugin([](Plugin& plugin) { unary(plugin, "Op").kernel(filling(1)); });
  const CachedOp op = single({"test::Op"});
  EXPECT_THAT(run(op, {0}), ElementsAre(1));
  EXPECT_THAT(run(op, {0, 0}), ElementsAre(2, 2));
  EXPECT_EQ(op.graph().nodes()[0].find_interface("test.cost/1")->table, &kCost);
  EXPECT_EQ(op.graph().nodes()[0].find_interface("test.cost/2"), nullptr);
}

TEST_F(Ops, AnOverriddenBuiltinIsLeftAloneByRewritesUntilItIsUnloaded) {
  const auto override = [](Plugin& plugin) {
    plugin.op("Identity").input("X").output("Y", DType::float32).pure().infer(same_shape).kernel(filling(7));
  };
  add_plugin(override, "test", FRL_LOAD_OVERRIDE);
  EXPECT_THAT(run(single({"Identity"}), {1}), ElementsAre(7));
  context.unload_plugin("test");
  EXPECT_THAT(run(single({"Identity"}), {1}), ElementsAre(1));
}

TEST_F(Ops, AKernelNeverGetsADtypeThatItDidNotDeclare) {
  add_plugin([](Plugin& plugin) {
    plugin.op("test", "Op")
        .input("X", same(kFloats))
        .output("Y", same(kFloats))
        .infer(same_shape)
        .kernel<float>(filling(1));
  });
  EXPECT_THAT(error_of([&] { run_op(context, {"test::Op"}, {Array::from(context, {1}, Floats{1})}); }),
              HasSubstr("no cpu kernel for (float64[1])"));
  EXPECT_THAT(error_of([&] { run_op(context, {"test::Op"}, {Array::from(context, {1}, Ints{1})}); }),
              HasSubstr("is int64, but the op takes"));
}

TEST_F(Ops, AnExceptionInATaskBecomesAnErrorThatNamesTheNode) {
  add_plugin([](Plugin& plugin) {
    unary(plugin, "Throws").kernel([](Call& call) {
      call.parallel_for(8, 1, [](int64_t, int64_t) { throw std::runtime_error("broken"); });
    });
  });
  EXPECT_EQ(error_of([&] { run(single({.op = "test::Throws", .name = "a/b"}), {0}); }),
            R"(node "a/b" (test::Throws): broken)");
}

}  // namespace
}  // namespace ferrule::test
