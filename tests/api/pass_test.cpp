#include <random>

#include "fixture.hpp"

namespace ferrule::test {
namespace {

class Passes : public ApiTest {
 protected:
  Passes() {
    add_plugin([](Plugin& plugin) {
      plugin.pass("step").option("times", 1).run([](Pass& pass) { step(pass); });
      plugin.op("test", "Region")
          .variadic_output("outputs", DType::float32)
          .required_attr<Graph>("body")
          .pure()
          .infer([](Infer& infer) {
            for (int64_t i = 0; const Type& type : infer.subgraph(infer.attr<Graph>("body"))) infer.set_type(i++, type);
          })
          .kernel([](Prepare& prepare) {
            auto* body = prepare.subgraph(prepare.attr<Graph>("body"));
            return [body](Call& call) { call.forward(body, call.input_count()); };
          });
    });
  }

  Graph apply_pass(const Graph& graph, std::function<void(Pass&)> body, const Attrs& options = {}) {
    step = std::move(body);
    const auto observe = [&](const frl_pass_report& report) {
      matches = report.match_count;
      misses.assign(report.misses, report.misses + report.miss_count);
    };
    return optimize(graph, {.passes = {{"step", options}}, .default_passes = false, .observe = observe});
  }

  /// Replaces each match by the Abs of its `a`.
  template <class Body>
  Strings rewritten(const std::string& pattern, Body body) {
    return ops_of(
        apply_pass(graph_of(body), [&](Pass& pass) { pass.rewrite(pattern, [](Match& m) { return abs(m["a"]); }); }));
  }

  /// Regions are of anything but Neg.
  Graph partitioned(const Graph& graph) {
    return apply_pass(graph,
                      [](Pass& pass) { pass.partition({"test::Region"}, [](Node node) { return !node.is("Neg"); }); });
  }

  static inline std::function<void(Pass&)> step;
  int64_t matches = 0;
  Strings misses;
};

TEST_F(Passes, AnOpWhosePluginIsNotLoadedMatchesNothing) {
  EXPECT_THAT(rewritten("vendor::Absent(a) | Exp(a)", [](Value x) { return exp(x); }), ElementsAre("Abs"));
}

TEST_F(Passes, ACommutativeOpMatchesInEitherOrderAndOthersDoNot) {
  EXPECT_THAT(rewritten("Add(a, Exp(b))", [](Value x, Value y) { return exp(y) + x; }), ElementsAre("Abs"));
  EXPECT_EQ(matches, 1);
  EXPECT_THAT(rewritten("Sub(a, Exp(b))", [](Value x, Value y) { return exp(y) - x; }), ElementsAre("Exp", "Sub"));
  EXPECT_THAT(misses,
              ElementsAre(AllOf(HasSubstr("input 1 of node"), HasSubstr("expected Exp, found the input \"x\""))));
}

TEST_F(Passes, ANameStandsForOneValue) {
  EXPECT_THAT(rewritten("Mul(a, Exp(a))", [](Value x) { return x * exp(x); }), ElementsAre("Abs"));
  EXPECT_THAT(rewritten("Mul(a, Exp(a))", [](Value x, Value y) { return x * exp(y); }), ElementsAre("Exp", "Mul"));
}

TEST_F(Passes, TheSearchGoesBackOnAnEarlierChoice) {
  const auto body = [](Value x, Value y) { return (x + y) * exp(y); };
  EXPECT_THAT(rewritten("Mul(Add(a, _), Exp(a))", body), ElementsAre("Abs"));
}

TEST_F(Passes, AlternativesAndOptionalNodes) {
  const std::string pattern = "Neg(Relu?(Exp(a) | Log(a)))";
  EXPECT_THAT(rewritten(pattern, [](Value x) { return -log(x) + -apply("Relu", {exp(x)}); }),
              ElementsAre("Abs", "Abs", "Add"));
  EXPECT_THAT(rewritten(pattern, [](Value x) { return -sqrt(x); }), ElementsAre("Sqrt", "Neg"));
}

TEST_F(Passes, OptionalAndFurtherInputs) {
  const auto clip = [](Value x) { return apply("Clip", {x, {}, Editor(x).scalar(6, x)}); };
  EXPECT_THAT(rewritten("Clip(a, low?, #high)", clip), ElementsAre("Abs"));
  EXPECT_THAT(rewritten("Clip(a, ...)", clip), ElementsAre("Abs"));
  EXPECT_THAT(rewritten("Clip(a, low, high)", clip), ElementsAre("Clip"));
  EXPECT_THAT(rewritten("Clip(a)", clip), ElementsAre("Clip"));
}

TEST_F(Passes, ConstantsMatchWithinATolerance) {
  const auto scaled = [](Value x) { return x * 0.70710678; };
  EXPECT_THAT(rewritten("Mul(a, 0.707~1e-3)", scaled), ElementsAre("Abs"));
  EXPECT_THAT(rewritten("Mul(a, 0.707)", scaled), ElementsAre("Mul"));
  const auto halved = [](Value x) { return cast(x, DType::float16) * -0.5; };
  EXPECT_THAT(rewritten("Mul(a, -0.5)", halved), ElementsAre("Cast", "Abs"));
}

TEST_F(Passes, AConstantThatAddsAxesIsNoMereNumber) {
  const auto widened = [&](Value x) { return x * Editor(x).constant(Array::from(context, {1, 1}, Numbers{1})); };
  EXPECT_THAT(rewritten("Mul(a, 1)", widened), ElementsAre("Mul"));
}

TEST_F(Passes, AttributesAreTestedWithTheirDefaults) {
  const auto gelu = [](Value x) { return apply("Gelu", {x}); };
  EXPECT_THAT(rewritten("Gelu[approximate='none'](a)", gelu), ElementsAre("Abs"));
  EXPECT_THAT(rewritten("Gelu[approximate='tanh'](a)", gelu), ElementsAre("Gelu"));
  EXPECT_THAT(misses, ElementsAre(HasSubstr("expected 'tanh', found 'none'")));
  const auto transposed = [](Value x) { return apply("Transpose", {x}, {{"perm", Ints{0}}}); };
  EXPECT_THAT(rewritten("Transpose[perm=[0]](a)", transposed), ElementsAre("Abs"));
  EXPECT_THAT(error_of([&] { rewritten("Gelu[exact=1](a)", gelu); }), HasSubstr("Gelu does not have"));
}

TEST_F(Passes, AnOutsideUsePreventsAMatchUnlessTheNodeMayStay) {
  const auto shared = [](Value x) {
    const Value inner = exp(x);
    return Values{-inner, inner};
  };
  EXPECT_THAT(rewritten("Neg(Exp(a))", shared), ElementsAre("Exp", "Neg"));
  EXPECT_THAT(misses, ElementsAre(HasSubstr("no use outside the pattern, found an output of the graph")));
  EXPECT_THAT(rewritten("Neg(Exp+(a))", shared), ElementsAre("Exp", "Abs"));
}

TEST_F(Passes, ADeclinedMatchLeavesNothingAndItsReasonIsReported) {
  const Graph graph = apply_pass(graph_of([](Value x) { return x * x; }), [](Pass& pass) {
    pass.rewrite("y=Mul(a, a)", [](Match& m) { return m.decline(exp(m["a"]).producer().op(), m["y"].name()); });
  });
  EXPECT_THAT(ops_of(graph), ElementsAre("Mul"));
  EXPECT_THAT(misses, ElementsAre(HasSubstr("declined: Expout0")));
}

TEST_F(Passes, AMalformedPatternSaysWhere) {
  const auto refusal = [&](const std::string& pattern) {
    return error_of([&] { rewritten(pattern, [](Value x) { return -x; }); });
  };
  EXPECT_THAT(refusal("Neg(a"), HasSubstr("needs \")\" at its end"));
  EXPECT_THAT(refusal("Neg(a,,b)"), HasSubstr("needs a name at \",b)\""));
  EXPECT_THAT(refusal(std::string(100000, '(')), HasSubstr("more than 512 terms"));
}

TEST_F(Passes, PatternsMatchInsideSubgraphs) {
  const Graph outer = partitioned(graph_of([](Value x) { return log(exp(x)); }));
  const Graph graph = apply_pass(outer, [](Pass& pass) { pass.rewrite("Exp(a)", [](Match& m) { return -m["a"]; }); });
  EXPECT_THAT(ops_of(graph.nodes()[0].attr<Graph>("body")), ElementsAre("Neg", "Log"));
}

TEST_F(Passes, APassThatBreaksTheGraphIsNamedAndChangesNothing) {
  const Graph graph = graph_of([](Value x) { return exp(-x); });
  const auto refusal = [&](const std::function<void(Pass&)>& body) {
    return error_of([&] { apply_pass(graph, body); });
  };
  EXPECT_THAT(refusal([](Pass& pass) { pass.set_input(pass.nodes()[0], 0, pass.outputs()[0]); }),
              AllOf(HasSubstr("pass \"step\""), HasSubstr("cycle")));
  EXPECT_THAT(refusal([](Pass& pass) { pass.replace(pass.outputs()[0], pass.ints({1})); }),
              HasSubstr("changed the output \"out0\""));
  EXPECT_THAT(refusal([](Pass& pass) { pass.add_input("extra"); }), HasSubstr("added inputs"));
  EXPECT_THAT(run(compile(graph), {0}), ElementsAre(1));
}

TEST_F(Passes, OptionsAreTyped) {
  const Graph graph = graph_of([](Value x) { return -x; });
  apply_pass(graph, [](Pass& pass) { EXPECT_EQ(pass.option<int>("times"), 3); }, {{"times", 3}});
  EXPECT_THAT(error_of([&] { apply_pass(graph, [](Pass&) {}, {{"times", "many"}}); }), HasSubstr("times"));
}

TEST_F(Passes, NoPathLeavesARegionAndReturns) {
  const Graph graph = graph_of([](Value x) {
    const Value first = exp(x);
    return first + -first;
  });
  EXPECT_THAT(ops_of(partitioned(graph)), ElementsAre("test::Region", "Neg", "test::Region"));
  const auto both_ends = [](Pass& pass) { pass.outline({pass.nodes()[0], pass.nodes()[2]}, {"test::Region"}); };
  EXPECT_THAT(error_of([&] { apply_pass(graph, both_ends); }), HasSubstr("returns through"));
}

TEST_F(Passes, AValueUsedTwiceCrossesABoundaryOnce) {
  const Graph graph = partitioned(graph_of([](Value x) {
    const Value y = exp(x) * x + 1;
    return Values{-y, -y};
  }));
  EXPECT_EQ(graph.nodes()[0].input_count(), 1);
  EXPECT_EQ(graph.nodes()[0].output_count(), 1);
}

TEST_F(Passes, ASideBranchJoinsTheRegionThatUsesIt) {
  const Graph graph = partitioned(graph_of([](Value x, Value y) { return -exp(x) + log(y); }));
  EXPECT_THAT(ops_of(graph), ElementsAre("test::Region", "Neg", "test::Region"));
}

TEST_F(Passes, PartitioningRandomGraphsChangesNeitherSignatureNorResults) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the test must repeat itself.
  for (int trial = 0; trial < 100; ++trial) {
    const Graph graph = graph_of([&](Value x) {
      Values values{x};
      const auto any = [&] { return values[random() % values.size()]; };
      for (int i = 0; i < 20; ++i) values.push_back(random() % 3 == 0 ? -any() : any() + any());
      return Values{values.back(), any(), any()};
    });
    const Graph after = partitioned(graph);
    ASSERT_EQ(after.output_names(), graph.output_names());
    const auto expected = compile(graph).run({vector({1, 3})});
    const auto actual = compile(after).run({vector({1, 3})});
    for (size_t i = 0; i < expected.size(); ++i) ASSERT_EQ(numbers(actual[i]), numbers(expected[i])) << trial;
  }
}

}  // namespace
}  // namespace ferrule::test
