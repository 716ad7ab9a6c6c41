// What the host and the built-in passes ask of an op, and give to it.
#include <numbers>

#include "fixture.hpp"

namespace ferrule::test {
namespace {

class Lowering : public ApiTest {
 protected:
  static Strings steps_of(const CachedOp& op, const std::vector<Array>& inputs, Strings* remarks = nullptr) {
    const Profile profile;
    op.run(inputs, profile.attach());
    Strings ops;
    for (const frl_profile_row* row : profile.rows()) {
      ops.emplace_back(row->op_name);
      if (remarks != nullptr) remarks->emplace_back(row->remark);
    }
    return ops;
  }

  Array ones(const Ints& dims) const { return Array::from(context, dims, Numbers(product(dims), 1)); }
  int64_t bytes_in_use() const { return context.info().memory_in_use; }
};

TEST_F(Lowering, AKernelThatDeclinesOpenShapesIsAskedAgainAndTheProfileSaysWhereItDeclined) {
  add_plugin([](Plugin& plugin) {
    unary(plugin, "Op")
        .pure()
        .decompose([](Decomposition& d) { return -d.input(); })
        .kernel(filling(7), {.accepts = [](Node node) { return node.input().shape()[0] == 2; }});
  });
  const CachedOp op = compile(graph_of([](Value x) { return apply("test::Op", {x}); }));
  EXPECT_THAT(run(op, {1, 2}), ElementsAre(7, 7));
  EXPECT_THAT(run(op, {1, 2, 3}), ElementsAre(-1, -2, -3));

  Strings remarks;
  EXPECT_THAT(steps_of(op, {ones({2})}, &remarks), ElementsAre("Op"));
  EXPECT_THAT(steps_of(op, {ones({3})}, &remarks), ElementsAre("Neg"));
  EXPECT_THAT(remarks, ElementsAre("", "decomposed from test::Op, whose cpu kernel declined (float32[3])"));
}

TEST_F(Lowering, AnInterfaceWhoseTableIsIncompleteIsRefusedWhenItsOpIsAdded) {
  static const char* name = nullptr;
  static const void* table = nullptr;
  const auto error_for = [&](const char* interface, const void* its_table) {
    name = interface;
    table = its_table;
    return error_of(
        [&] { add_plugin([](Plugin& plugin) { unary(plugin, "Op").kernel(filling(7)).offer(name, table); }); });
  };
  const frl_layout_v1 layout{.struct_size = sizeof layout,
                             .offer = [](void*, frl_layout_offer*) -> frl_error* { return nullptr; }};
  const frl_quantized_v1 quantized{.struct_size = sizeof quantized};
  const frl_training_v1 training{.struct_size = sizeof training};
  const frl_unfolded_v1 unfolded{.struct_size = sizeof unfolded};
  const uint64_t only_a_size = sizeof only_a_size;
  EXPECT_THAT(error_for(FRL_LAYOUT_V1, &layout), HasSubstr("has no rebuild function"));
  EXPECT_THAT(error_for(FRL_QUANTIZED_V1, &quantized), HasSubstr("has no expand function"));
  EXPECT_THAT(error_for(FRL_TRAINING_V1, &training), HasSubstr("has no expand function"));
  EXPECT_THAT(error_for(FRL_UNFOLDED_V1, &unfolded), HasSubstr("has no keeps function"));
  EXPECT_THAT(error_for(FRL_EPILOGUE_V1, &only_a_size), HasSubstr("too small a struct_size"));
  EXPECT_THAT(error_for(FRL_PRECISION_V1, nullptr), HasSubstr("has no table"));
}

TEST_F(Lowering, AKernelThatIsAttachedForOneDtypeLeavesTheOthersFused) {
  add_plugin([](Plugin& plugin) {
    plugin.attach("", "Tanh").kernel<double>([](Call& call) { std::ranges::fill(call.out<double>(), 7); });
  });
  const auto chain = [](DType dtype) {
    return [dtype](Value x) { return cast(-tanh(abs(cast(x, dtype))), DType::float32); };
  };
  EXPECT_THAT(ops_of(compile(graph_of(chain(DType::float32))).graph()),
              ElementsAre("ferrule.internal::FusedElementwise"));
  EXPECT_THAT(run(compile(graph_of(chain(DType::float64))), {0}), ElementsAre(-7));
}

TEST_F(Lowering, TheSubgraphsOfAllPlansShareTheirPackedWeights) {
  static constexpr int64_t kSide = 512;
  add_plugin([](Plugin& plugin) {
    unary(plugin, "Dense").input("W", DType::float32).pure().kernel([](Prepare& prepare) {
      const GraphBuilder body(prepare.context());
      const Value x = body.add_input("x", prepare.node().input().type());
      body.add_output(apply("MatMul", {x, body.constant(prepare.constant(1))}), "y");
      return [product = prepare.subgraph(body.finish())](Call& call) {
        std::vector<Array> outputs(1);
        call.run(product, {call.input()}, outputs);
        std::ranges::copy(outputs[0].span<float>(), call.out<float>().begin());
      };
    });
  });
  const GraphBuilder builder(context);
  const Value x = builder.add_input("x", {DType::float32, {builder.symbol("n"), kSide}});
  builder.add_output(apply("test::Dense", {x, builder.constant(ones({kSide, kSide}))}), "y");
  const CachedOp op = compile(builder.finish());
  EXPECT_EQ(numbers(op.run({ones({30, kSide})})[0]), Numbers(30 * kSide, kSide));
  const int64_t before = bytes_in_use();
  for (int64_t rows = 20; rows < 30; ++rows) op.run({ones({rows, kSide})});
  EXPECT_LT(bytes_in_use() - before, kSide * kSide * sizeof(float));
}

TEST_F(Lowering, TheHostsMathsAgreesWithTheStandardLibrary) {
  add_plugin([](Plugin& plugin) {
    unary(plugin, "Map").required_attr<int64_t>("function").kernel([](Prepare& prepare) {
      return [host = HostKernels(prepare), function = prepare.attr<int64_t>("function")](Call& call) {
        host.map(static_cast<Math>(function), call.in<float>().data(), call.out<float>().data(), call.input().size());
      };
    });
  });
  const Numbers x{0.01f, 0.5f, 1, 3, 9};
  const auto mapped = [&](int64_t function) {
    return numbers(run_op(context, {.op = "test::Map", .attrs = {{"function", function}}}, {vector(x)})[0]);
  };
  using Plain = double (*)(double);
  const std::pair<int64_t, Plain> functions[] = {
      {FRL_MATH_EXP, std::exp},
      {FRL_MATH_LOG, std::log},
      {FRL_MATH_SQRT, std::sqrt},
      {FRL_MATH_TANH, std::tanh},
      {FRL_MATH_ERF, std::erf},
      {FRL_MATH_SIN, std::sin},
      {FRL_MATH_COS, std::cos},
      {FRL_MATH_SIGMOID, [](double v) { return 1 / (1 + std::exp(-v)); }},
      {FRL_MATH_SILU, [](double v) { return v / (1 + std::exp(-v)); }},
      {FRL_MATH_GELU, [](double v) { return v * std::erfc(-v / std::numbers::sqrt2) / 2; }},
      {FRL_MATH_GELU_TANH, [](double v) { return v * (1 + std::tanh(0.7978845608 * (v + 0.044715 * v * v * v))) / 2; }},
      {FRL_MATH_SOFTPLUS, [](double v) { return std::log1p(std::exp(v)); }},
      {FRL_MATH_SOFTMAX, [](double v) { return std::exp(v) / 8128.5465178; }}};  // The sum of exp(x).
  for (const auto& [function, plain] : functions) {
    const Numbers y = mapped(function);
    for (size_t i = 0; i < x.size(); ++i) EXPECT_NEAR(y[i], plain(x[i]), 2e-6 * std::abs(plain(x[i]))) << function;
  }
  EXPECT_THAT(error_of([&] { mapped(99); }), HasSubstr("99"));
}

TEST_F(Lowering, MixedPrecisionAsksEachOp) {
  add_plugin([](Plugin& plugin) {
    const auto twice = [](auto x) { return x + x; };
    plugin.op("test", "Silent").formula(twice);
    plugin.op("test", "Follows").formula(twice).precision(Precision::as_inputs);
    plugin.op("test", "Gains").formula(twice).precision(Precision::narrow);
  });
  const Graph graph = graph_of([](Value x) {
    for (const char* op : {"Follows", "Gains", "Follows", "Silent"}) x = apply(concat("test::", op), {x});
    return x;
  });
  EXPECT_THAT(ops_of(optimize(graph, {.passes = {{"mixed_precision"}}})),
              ElementsAre("test::Follows", "Cast", "test::Gains", "test::Follows", "Cast", "test::Silent"));
}

TEST_F(Lowering, AnOpKeepsAnInputFromBeingFoldedOnlyWhenItIsCompiled) {
  add_plugin([](Plugin& plugin) {
    unary(plugin, "Op")
        .input("kept", DType::float32)
        .input("folded", DType::float32)
        .kernel(filling(1))
        .unfolded_inputs([](const Folding& folding) { return folding.input == 1; });
  });
  const Graph graph = graph_of([&](Value x) {
    const Value weights = Editor(x).constant(vector({1, 2}));
    return apply("test::Op", {x, -weights, abs(weights)});
  });
  EXPECT_THAT(ops_of(compile(graph).graph()), ElementsAre("Neg", "test::Op"));
  EXPECT_THAT(ops_of(optimize(graph)), ElementsAre("test::Op"));
}

TEST_F(Lowering, AnOpGivesItsTrainingFormAndUpdatesItsStatistics) {
  add_plugin([](Plugin& plugin) {
    const auto count_steps = [](TrainingForm& form) {
      form.update(1, form.input(1) + 1);
      return form.input() * 3;
    };
    plugin.op("test", "Op")
        .formula([](auto x, auto steps) { return x + steps; })
        .training_form(count_steps, FRL_BIT(1));
  });
  const GraphBuilder builder(context);
  const Value scaled = builder.add_input("x", {DType::float32, {1}}) * builder.constant(vector({2}), "w");
  builder.add_output(apply("test::Op", {scaled, builder.constant(vector({10}), "steps")}), "y");
  const Attrs options{{"loss", "y"}, {"wrt", Strings{"w"}}, {"learning_rate", 0.0}};
  const CachedOp op = compile(builder.finish(), {.optimize = {.passes = {{"train", options}}}});
  const State state = op.create_state();
  for (int step = 0; step < 2; ++step) EXPECT_THAT(run(op, {1}, {.state = state.get()}), ElementsAre(6));
  EXPECT_THAT(numbers(state.value("steps")), ElementsAre(12));
}

}  // namespace
}  // namespace ferrule::test
