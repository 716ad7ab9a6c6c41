// Ops that steer or inspect gradients.
#include "support/op.hpp"

namespace ferrule::ops {
namespace {

/// Multiplying by 0 gives 0 for a finite number and NaN for any other, so the sum is 0 only if all are finite.
Value all_finite(Decomposition& d) {
  Values totals = d.inputs();
  for (Value& x : totals) x = cast(apply("ReduceSum", {x * 0}, {{"keepdims", 0}}), DType::float32);
  return equal(d.op("Sum", totals), 0);
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.op("ferrule", "AllFinite")
      .doc("Says whether no element of any input is infinite or NaN.")
      .variadic_input("arrays", kFloats)
      .output("finite", DType::boolean)
      .pure()
      .partial_types()
      .infer([](Infer& infer) { infer.set_shape(0, {}); })
      .decompose(all_finite)
      .example({Sample::random({2, 3}), Sample::random({4}, DType::float64)});

  plugin.op("ferrule", "StraightThrough")
      .doc("Gives `value`, and sends the gradient to `surrogate`, which has the same shape.")
      .input("value", same(kNumbers))
      .input("surrogate", same(kNumbers))
      .output("output", same(kNumbers))
      .pure()
      .partial_types()
      .infer([](Infer& infer) { infer.set_type(0, infer.type()); })
      .gradient([](Gradient& g) { return Values{Value(), g.output_grad()}; })
      .decompose([](Decomposition& d) { return apply("Identity", {d.input()}); })
      .example({Sample::random({2, 3}, DType::int32), Sample::random({2, 3}, DType::int32)});
}

}  // namespace ferrule::ops
