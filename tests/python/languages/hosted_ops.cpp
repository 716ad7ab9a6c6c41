// Ops with the kinds of schema that the examples lack, to be run by another host.
#include <atomic>
#include <ferrule/plugin.hpp>

using namespace ferrule;

namespace {

void describe_attrs(Prepare& prepare) {
  const Strings texts{concat(prepare.attr<int64_t>("int")),
                      concat(prepare.attr<double>("float")),
                      prepare.attr<std::string>("string"),
                      concat(prepare.attr<Ints>("ints")),
                      concat(prepare.attr<Floats>("floats")),
                      concat(prepare.attr<Strings>("strings")),
                      prepare.has_attr("array") ? concat(prepare.attr<Array>("array").to_vector<double>()) : "none"};
  prepare.run([=](Call& call) { call.set_output(0, Array::from_strings(call.context(), {7}, texts)); });
}

/// Its output is how many plans have been made for any such node, and whether this one saw its input as a constant.
void count_plans(Prepare& prepare) {
  static std::atomic<int64_t> plans = 0;
  ++plans;
  prepare.run([constant = static_cast<bool>(prepare.constant(0))](Call& call) {
    std::ranges::copy(Ints{plans, constant}, call.out<int64_t>().begin());
  });
}

}  // namespace

FERRULE_PLUGIN(hosted_ops, plugin) {
  constexpr Accepts kData = same(DType::float32 | DType::float16 | DType::int8);
  plugin.op("test", "Pick")
      .input("data", kData)
      .input("indices", DType::int32 | DType::int64)
      .output("picked", kData)
      .pure()
      .decompose([](Decomposition& d) { return d.op("Gather", d.inputs()); });
  plugin.op("test", "Join")
      .variadic_input("parts", kData)
      .output("whole", kData)
      .pure()
      .decompose([](Decomposition& d) { return d.op("Concat", d.inputs(), {{"axis", 0}}); });
  plugin.op("test", "Cut").input("whole", kData).variadic_output("parts", kData).pure().decompose([](Decomposition& d) {
    return d.op("Split", d.inputs(), {{"num_outputs", d.output_count()}}, d.output_count());
  });
  plugin.op("test", "Convert")
      .input("X")
      .output("Y")
      .required_attr<int64_t>("to")
      .pure()
      .decompose([](Decomposition& d) { return cast(d.input(), d.attr<DType>("to")); });
  plugin.op("test", "Signs")
      .input("X", kData)
      .optional_output("negated", kData)
      .optional_output("magnitude", kData)
      .pure()
      .decompose([](Decomposition& d) { return Values{-d.input(), abs(d.input())}; });
  plugin.op("test", "Step").elementwise<float>([](float x) { return x + 1; });
  plugin.op("test", "Step").version(3).elementwise<float>([](float x) { return x + 3; });

  plugin.op("test", "DescribeAttrs")
      .input("X")
      .output("texts", DType::string)
      .attr("int", 1)
      .attr("float", 1.5)
      .attr("string", "default")
      .attr("ints", Ints{1})
      .attr("floats", Floats{1.5})
      .attr("strings", Strings{"default"})
      .optional_attr<Array>("array")
      .infer([](Infer& infer) { infer.set_shape(0, {7}); })
      .kernel(describe_attrs);
  plugin.op("test", "CountPlans")
      .input("X")
      .output("facts", DType::int64)
      .infer([](Infer& infer) { infer.set_shape(0, {2}); })
      .kernel(count_plans);
}
