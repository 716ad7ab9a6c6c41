// A whole back end in small: a pass that claims regions of Exp and Log, and an op that compiles and runs each.
#include <cmath>
#include <ferrule/plugin.hpp>

using namespace ferrule;

namespace {

bool is_supported(Node node) { return (node.is("Exp") || node.is("Log")) && node.input().dtype() == DType::float32; }

/// A region as steps on registers. Register 0 holds the input, and each step fills the next one.
class Program {
 public:
  static bool can_compile(Node node) {
    const auto body = node.attr<Graph>("body");
    return body.inputs().size() == 1 && body.constants().empty() && !body.nodes().empty() &&
           std::ranges::all_of(body.nodes(), is_supported);
  }

  explicit Program(Prepare& prepare) {
    const auto body = prepare.attr<Graph>("body");
    Values registers = body.inputs();
    const auto register_of = [&](Value value) { return std::ranges::find(registers, value) - registers.begin(); };
    for (const Node node : body.nodes()) {
      steps_.push_back({node.is("Exp") ? expf : logf, register_of(node.input())});
      registers.push_back(node.output());
    }
    for (const Value output : body.outputs()) results_.push_back(register_of(output));
    prepare.scratch<float>(std::ssize(registers));
  }

  void operator()(Call& call) const {
    auto* registers = call.scratch<float>();
    for (int64_t i = 0; i < call.input().size(); ++i) {
      float* next = registers;
      *next++ = call.in<float>()[i];
      for (const Step& step : steps_) *next++ = step.function(registers[step.operand]);
      for (size_t k = 0; k < results_.size(); ++k) call.out<float>(k)[i] = registers[results_[k]];
    }
  }

 private:
  struct Step {
    float (*function)(float);
    int64_t operand;
  };

  std::vector<Step> steps_;
  std::vector<int64_t> results_;
};

/// Other passes may have changed the body, as by folding a constant into it. The host can run any.
auto leave_to_host(Prepare& prepare) {
  return [body = prepare.subgraph(prepare.attr<Graph>("body"))](Call& call) { call.forward(body, call.input_count()); };
}

void infer_region(Infer& infer) {
  const std::vector<Type> types = infer.subgraph(infer.attr<Graph>("body"));
  require(std::ssize(types) == infer.output_count(), "the body has ", types.size(), " outputs");
  for (size_t i = 0; i < types.size(); ++i) infer.set_type(i, types[i]);
}

void claim_regions(Pass& pass) {
  const auto review = [&](const std::vector<Node>& region) {
    return std::ssize(region) >= pass.option<int64_t>("min_nodes");
  };
  pass.partition({"example::ExpLog"}, is_supported, review);
}

ExampleGenerator region_example(const char* middle_op) {
  return [middle_op](Editor& graph, uint64_t seed) {
    const GraphBuilder body(graph.context());
    body.add_output(exp(apply(middle_op, {exp(body.add_input("x", Type(DType::float32)))})), "y");
    graph.add_node({.op = "example::ExpLog", .attrs = {{"body", body.finish()}}, .capture_count = 1},
                   {Sample::random({2, 5}).add_to(graph, seed)});
  };
}

}  // namespace

FERRULE_PLUGIN(exp_log_backend, plugin) {
  // The schema lists no inputs: what a region reads from outside comes as captures.
  plugin.op("example", "ExpLog")
      .doc("Runs a subgraph of Exp and Log nodes in one loop.")
      .variadic_output("outputs", DType::float32)
      .required_attr<Graph>("body")
      .pure()
      .infer(infer_region)
      .kernel([](Prepare& prepare) { return Program(prepare); }, {.priority = 1, .accepts = Program::can_compile})
      .kernel(leave_to_host)
      .example(region_example("Log"))
      .example(region_example("Sqrt"));  // This one is left to the host.

  plugin.pass("exp_log_backend")
      .doc("Hands each region of float32 Exp and Log nodes to one example::ExpLog node.")
      .option("min_nodes", 2, "Smaller regions are left to the host.")
      .run(claim_regions)
      .example([](Editor& graph, uint64_t /*seed*/) {
        const Value logarithm = log(abs(graph.add_input("x", {DType::float32, {2, 5}})) + 1);
        graph.add_output(exp(logarithm) + logarithm, "y");
      });
}
