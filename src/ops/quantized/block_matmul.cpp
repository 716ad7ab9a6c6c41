// The product with blocks of 4-bit or 8-bit weights, which are never expanded whole.
#include <bit>

#include "kernels/block_product.hpp"
#include "support/epilogue.hpp"
#include "support/planning.hpp"

namespace ferrule::ops {
namespace {

void infer_block_matmul(Infer& infer) {
  const auto k = infer.attr<int64_t>("K"), block = infer.attr<int64_t>("block_size");
  require(k > 0 && k <= INT32_MAX && block >= 16 && block <= 1 << 24 && std::has_single_bit<uint64_t>(block),
          "K and block_size cannot be ", k, " and ", block);
  const auto bits = infer.attr<int64_t>("bits");
  require(bits == 4 || bits == 8, "bits is ", bits, ", not 4 or 8");
  Shape shape = infer.shape();
  require(!shape.empty() && !conflict(shape.back(), k) && infer.rank(1) == 2, "inner dimensions differ: ", shape, " x ",
          k, " rows");
  const int64_t blocks = (k + block - 1) / block;
  const Dim columns = shape.back() = infer.shape(1)[0];
  require_shape("codes", infer.shape(1), {columns, blocks * block * bits / 8});
  require_shape("scales", infer.shape(2), {columns, blocks});
  if (infer.has_input(3)) require_shape("zero_points", infer.shape(3), {columns, blocks});
  infer.set_shape(0, shape);
}

auto prepare_block_matmul(Prepare& prepare) {
  const kernels::BlockMatrix b{.k = prepare.attr<int64_t>("K"),
                               .n = prepare.dims(1)[0],
                               .bits = prepare.attr<int64_t>("bits"),
                               .block = prepare.attr<int64_t>("block_size")};
  const kernels::BlockProduct plan{
      .m = prepare.size() / b.k, .b = b, .may_round = prepare.attr<bool>("round_activations")};
  prepare.multiply_adds(static_cast<double>(prepare.size()) * b.n);
  prepare.scratch(plan.scratch_size());
  return [plan, epilogue_plan = EpiloguePlan::take(prepare, {.bias_axis = -1})](Call& call) {
    EpilogueRun epilogue(epilogue_plan, call);
    kernels::BlockProduct product = plan;
    product.a = call.in<float>(0).data();
    product.b.codes = call.in<uint8_t>(1).data();
    product.b.scales = call.in<float>(2).data();
    product.b.zero_points = call.in<uint8_t>(3).data();
    product.bias = epilogue.bias;
    product.c = call.out<float>().data();
    product.finisher = epilogue.finisher();
    product.run(call.scratch(), parallel(call));
    epilogue.check_tiles();
  };
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.op("ferrule.internal", "BlockMatMul")
      .doc("A times a matrix of K rows of codes, stored by column, with a scale and a zero point for each block.")
      .input("A", DType::float32)
      .input("codes", DType::uint8)
      .input("scales", DType::float32)
      .optional_input("zero_points", DType::uint8)
      .output("Y", DType::float32)
      .required_attr<int64_t>("K")
      .required_attr<int64_t>("block_size")
      .attr("bits", 4)
      .attr("round_activations", 0, "Whether each block of A may be rounded to 8 bits.")
      .pure()
      .infer(infer_block_matmul)
      .kernel(prepare_block_matmul)
      .hosts_epilogue()
      .example(
          {Sample::random({2, 3, 40}), Sample::random({5, 24}, 0, 255, DType::uint8), Sample::random({5, 3}, 0.1, 0.2)},
          {{"K", 40}, {"block_size", 16}});
}

}  // namespace ferrule::ops
