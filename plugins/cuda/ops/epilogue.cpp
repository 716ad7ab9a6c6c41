#include "ops/epilogue.hpp"

#include "ops/formula.hpp"

namespace ferrule::cuda {
namespace {

constexpr int64_t kWorkspaceAlignment = 256;

Activation activation_of(Node node) {
  const auto name = node.attr_or<std::string>("activation", "");
  require(name.empty() || name == "relu" || name == "gelu_tanh", "there is no activation \"", name, "\"");
  return name.empty() ? Activation::none : name == "relu" ? Activation::relu : Activation::gelu_tanh;
}

}  // namespace

Epilogue::Epilogue(const Prepare& prepare)
    : beta(prepare.attr_or("beta", 1.0)),
      has_bias(prepare.has_input(2) && beta != 0),
      has_residual(prepare.has_input(3)),
      activation(activation_of(prepare.node())) {
  require(!has_residual || prepare.dims(3) == prepare.output_dims(), "the residual must have the shape of the output");
}

Runner Epilogue::after(Runner main, const Prepare& prepare, const Ints& bias_dims) const {
  if (is_empty()) return main;
  Formula formula(prepare);
  std::string sum = formula.output();
  if (has_bias) sum += concat(" + ", literal(beta, "Wide<Out>"), " * ", formula.input(2, bias_dims));
  if (has_residual) sum += " + " + formula.input(3);
  if (activation == Activation::relu) sum = concat("larger<Wide<Out>>(", sum, ", 0)");
  if (activation == Activation::gelu_tanh) sum = concat("gelu_by_tanh(", sum, ")");
  return [main = std::move(main), finish = formula.finish(sum)](Call& call) { main(call), finish(call); };
}

OpBuilder& with_epilogue(OpBuilder& op, const char* first, const char* second) {
  const Accepts floats = same(kFloats);
  return op.input(first, floats)
      .input(second, floats)
      .optional_input("bias", floats)
      .optional_input("residual", floats)
      .output("Y", floats)
      .attr("activation", "", "None, relu or gelu_tanh.")
      .attr("tf32", 0, "Whether float32 factors may be rounded to TensorFloat-32.")
      .pure();
}

Value finish_epilogue(const Decomposition& d, Value x) {
  if (d.input(3)) x = x + d.input(3);
  switch (activation_of(d.node())) {
    case Activation::relu: return apply("Relu", {x});
    case Activation::gelu_tanh: return apply("Gelu", {x}, {{"approximate", "tanh"}});
    default: return x;
  }
}

Runner zeros() {
  return [](Call& call) {
    driver().cuMemsetD8Async(address(call.output().data()), 0, call.output().byte_size(), stream_of(call));
  };
}

void ask_for_workspace(const Prepare& prepare, int64_t size) { prepare.scratch(size + kWorkspaceAlignment); }

void* workspace_of(const Call& call) { return call.scratch() + -address(call.scratch()) % kWorkspaceAlignment; }

}  // namespace ferrule::cuda
