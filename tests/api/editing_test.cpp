/// What passes can do beyond replacing one match: signatures, insertions, several roots, and whole graphs.
#include "fixture.hpp"

namespace ferrule::test {
namespace {

class Editing : public ApiTest {
 protected:
  Editing() {
    add_plugin([](Plugin& plugin) {
      plugin.pass("plain").run([](Pass& pass) { edit(pass); });
      plugin.pass("declared").changes_signature().run([](Pass& pass) { edit(pass); });
    });
  }

  static Graph edited(const Graph& graph, std::function<void(Pass&)> body, const char* pass = "declared") {
    edit = std::move(body);
    return optimize(graph, {.passes = {{pass}}, .default_passes = false});
  }

  /// For the inputs {1, 4} and {10, 20}, as far as the graph has inputs.
  std::vector<Numbers> results(const Graph& graph) const {
    std::vector<Array> inputs{vector({1, 4}), vector({10, 20})};
    inputs.resize(graph.info().input_count);
    std::vector<Numbers> all;
    for (const Array& output : compile(graph).run(inputs)) all.push_back(numbers(output));
    return all;
  }

  static inline std::function<void(Pass&)> edit;
  const Graph difference = graph_of([](Value x, Value y) { return Values{x - y, -x}; });
};

TEST_F(Editing, InputsAndOutputsAreReorderedRenamedAddedAndRemoved) {
  const Graph graph = edited(difference, [](Pass& pass) {
    const Values inputs = pass.inputs();
    pass.rename_input(inputs[0], "second");
    pass.set_inputs({inputs[1], inputs[0]});
    pass.set_outputs({inputs[0] + inputs[1], pass.outputs()[0]}, {"sum", "difference"});
  });
  EXPECT_THAT(graph.input_names(), ElementsAre("y", "second"));
  EXPECT_THAT(graph.output_names(), ElementsAre("sum", "difference"));
  EXPECT_THAT(results(graph), ElementsAre(Numbers{11, 24}, Numbers{9, 16}));
}

TEST_F(Editing, AnInputIsRemovedOnlyOnceNothingUsesIt) {
  const auto drop_y = [](Pass& pass) { pass.set_inputs({pass.inputs()[0]}); };
  EXPECT_THAT(error_of([&] { edited(difference, drop_y); }), HasSubstr("\"y\""));
  const Graph graph = edited(difference, [&](Pass& pass) {
    pass.replace(pass.inputs()[1], pass.scalar(1, DType::float32));
    drop_y(pass);
  });
  EXPECT_THAT(results(graph), ElementsAre(Numbers{0, 3}, Numbers{-1, -4}));
}

TEST_F(Editing, AChangeOfTheSignatureMustBeDeclared) {
  const std::function<void(Pass&)> changes[] = {
      [](Pass& pass) { pass.rename_input(pass.inputs()[0], "z"); },
      [](Pass& pass) { pass.retype_input(pass.inputs()[0], {DType::float32, {2}}); },
      [](Pass& pass) { pass.set_inputs({pass.inputs()[1], pass.inputs()[0]}); },
      [](Pass& pass) { pass.set_outputs({pass.outputs()[0]}, {"out0"}); }};
  for (const auto& change : changes) {
    EXPECT_THAT(error_of([&] { edited(difference, change, "plain"); }), HasSubstr("without declaring"));
    EXPECT_NE(edited(difference, change).get(), difference.get());
  }
}

TEST_F(Editing, AFunctionOfAValueIsInsertedAfterIt) {
  const auto insert = [](Pass& pass) { pass.replace(pass.inputs()[0], sqrt(pass.inputs()[0]) + pass.inputs()[0]); };
  EXPECT_THAT(results(edited(difference, insert, "plain")), ElementsAre(Numbers{-8, -14}, Numbers{-2, -6}));
}

TEST_F(Editing, AnotherGraphIsInlined) {
  const Graph other = graph_of([](Value x) { return x * x + 1; });
  const auto append = [&](Pass& pass) {
    pass.replace(pass.outputs()[1], pass.add_graph(other, {pass.outputs()[1]})[0]);
  };
  EXPECT_THAT(results(edited(difference, append, "plain"))[1], ElementsAre(2, 17));
}

TEST_F(Editing, ThePartBetweenTwoValuesIsCutOut) {
  const Graph chain = graph_of([](Value x, Value y) { return -sqrt(x + y) * y; });
  const Graph graph =
      edited(chain, [](Pass& pass) { pass.cut({pass.nodes()[0].output()}, {pass.nodes()[2].output()}); });
  EXPECT_THAT(ops_of(graph), ElementsAre("Sqrt", "Neg"));
  EXPECT_THAT(results(graph), ElementsAre(Numbers{-1, -2}));
  const auto too_few = [](Pass& pass) { pass.cut({pass.nodes()[0].output()}, pass.outputs()); };
  EXPECT_THAT(error_of([&] { edited(chain, too_few); }), HasSubstr("also depend on the input \"y\""));
}

TEST_F(Editing, AnAttributeIsChangedInPlace) {
  const Graph leaky = graph_of([](Value x) { return apply("LeakyRelu", {-x}); });
  const auto change = [](Pass& pass) { pass.set_attrs(pass.nodes()[1], {{"alpha", 0.5}}); };
  EXPECT_THAT(results(edited(leaky, change, "plain")), ElementsAre(Numbers{-0.5, -2}));
}

TEST_F(Editing, SkipLayerNormalizationIsOnePattern) {
  add_plugin(
      [](Plugin& plugin) {
        plugin.op("test", "SkipLayerNormalization")
            .input("x")
            .input("skip")
            .input("scale")
            .output("y")
            .output("sum")
            .pure()
            .decompose([](Decomposition& d) {
              const Value sum = d.input(0) + d.input(1);
              return Values{d.op("LayerNormalization", {sum, d.input(2)}), sum};
            });
      },
      "fused");
  const GraphBuilder builder(context);
  const Value x = builder.add_input("x", {DType::float32, {1, 1, 2}}), y = builder.add_input("y", x.type());
  const Value sum = x + y;
  builder.add_output(apply("LayerNormalization", {sum, builder.constant(vector({2, 3}))}), "normalised");
  builder.add_output(-sum, "residual");
  const Graph graph = edited(builder.finish(), [](Pass& pass) {
    pass.rewrite("LayerNormalization(sum=Add(x, skip), scale), sum",
                 [](Match& m) { return m.op("test::SkipLayerNormalization", {m["x"], m["skip"], m["scale"]}, {}, 2); });
  });
  EXPECT_THAT(ops_of(graph), ElementsAre("test::SkipLayerNormalization", "Neg"));
  const Array pair = Array::from(context, {1, 1, 2}, Numbers{1, 4});
  const std::vector<Array> outputs = compile(graph).run({pair, pair});
  EXPECT_THAT(numbers(outputs[0]), testing::Pointwise(testing::FloatNear(1e-4), Numbers{-2, 3}));
  EXPECT_THAT(numbers(outputs[1]), ElementsAre(-2, -8));
}

TEST_F(Editing, MatchesAreFoundAtAnyOutput) {
  const Graph graph = graph_of([](Value x) {
    const Values halves = Editor(x).op("Split", {x}, {{"num_outputs", 2}}, 2);
    return Values{exp(halves[0]), -halves[1]};
  });
  EXPECT_THAT(graph.find("Neg(Split+(x))"), IsEmpty());
  const std::vector<Occurrence> found = graph.find("Exp(half=Split(x)), Neg(half@1)");
  ASSERT_EQ(found.size(), 1);
  EXPECT_EQ(found[0]["x"], graph.inputs()[0]);
  EXPECT_EQ(found[0].roots, graph.outputs());
  EXPECT_EQ(graph.find("Neg(Split+(x)@1)").size(), 1);
}

TEST_F(Editing, ASearchForAnOpWhosePluginIsNotLoadedIsAnError) {
  EXPECT_THAT(error_of([&] { difference.find("vendor::Absent(x)"); }), HasSubstr("vendor::Absent"));
}

TEST_F(Editing, AMisspeltOpIsReportedWithTheNearestName) {
  EXPECT_THAT(error_of([&] { difference.find("Mul(x, Sigmod(x))"); }),
              AllOf(HasSubstr("Sigmod"), HasSubstr("Sigmoid")));
}

TEST_F(Editing, AnAttributeAfterAFormulaIsAnError) {
  const auto late = [](Plugin& plugin) {
    plugin.op("test", "Late").elementwise<float>([](float x, float a) { return x * a; }).attr("a", 1.0);
  };
  EXPECT_THAT(error_of([&] { add_plugin(late, "late"); }), HasSubstr("attribute \"a\" too late"));
}

TEST_F(Editing, AnOpWithNoInferenceIsAnError) {
  add_plugin(
      [](Plugin& plugin) {
        plugin.op("test", "Bare").input("X", DType::float32).output("Y", DType::float32).kernel(filling(1));
      },
      "bare");
  EXPECT_THAT(error_of([&] { run_op(context, {"test::Bare"}, {vector({1})}); }), HasSubstr("inference"));
}

}  // namespace
}  // namespace ferrule::test
