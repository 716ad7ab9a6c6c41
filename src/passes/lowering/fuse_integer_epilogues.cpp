// Fuses the ops after an integer MatMul or Conv into its kernel, which applies them while the sums are in the cache:
// scaling, bias, requantisation, a residual sum and a clamp. A float result can still get an ordinary epilogue.
#include "lowering/lookup_tables.hpp"

namespace ferrule::passes {
namespace {

class IntegerEpilogue {
 public:
  explicit IntegerEpilogue(Node product) : product_(product), chain_(chain_from(product)), inputs_(product.inputs()) {
    inputs_.resize(kInputCount);
  }

  void fuse(const Pass& pass) {
    if (inputs_[kResidual] || product_.has_attr("min") || product_.has_attr("max")) return;
    if (chain_.value().dtype() == DType::int32) absorb_scale();
    if (chain_.value().dtype() == DType::float32) {
      absorb_bias();
      absorb_quantization();
    }
    if (chain_.value().dtype() == DType::uint8) {
      absorb_residual();
      absorb_byte_clamp();
    }
    if (chain_.has_grown())
      chain_.replace(pass, chain_.add(pass, product_.op(), inputs_, product_.attrs().given_with(changes_)));
  }

 private:
  /// The input positions that IntegerConv and IntegerMatMul have in common.
  enum { kW = 3, kWScale, kYScale = 6, kYZeroPoint, kBias = 9, kResidual, kInputCount };

  /// Whether the operand has one number, or one for each filter, which is the result's last axis.
  bool runs_along_filters(Value operand) const {
    const Value y = chain_.value();
    return inputs_[kW].rank() > 1 && runs_along(operand, y, y.rank() - 1);
  }

  /// Dynamic quantisation casts the sums, and multiplies them by the product of the scales.
  void absorb_scale() {
    Chain longer = chain_;
    if (!longer.next("Cast") || longer.next("Cast").output().dtype() != DType::float32) return;
    longer.absorb();
    const Value scale = longer.operand_of("Mul");
    if (!runs_along_filters(scale)) return;
    longer.absorb();
    chain_ = longer;
    inputs_[kWScale] = as_vector(scale);
  }

  void absorb_bias() {
    const Value bias = chain_.operand_of("Add");
    if (inputs_[kBias] || !runs_along_filters(bias) || bias.rank() == 0) return;
    if (bias.shape().back() != chain_.value().shape().back()) return;
    chain_.absorb();
    inputs_[kBias] = as_vector(bias);
  }

  void absorb_quantization() {
    const Node quantize = chain_.next("QuantizeLinear");
    if (!quantize || quantize.input() != chain_.value() || quantize.output().dtype() != DType::uint8) return;
    // A QuantizeLinear has a tile function only if it divides by a single float32 scale.
    if (!Tile::of(quantize)) return;
    inputs_[kYScale] = quantize.input(1);
    inputs_[kYZeroPoint] = quantize.input(2);
    chain_.absorb();
  }

  void absorb_residual() {
    constexpr const char* kBinary = "ferrule.internal::QuantizedBinary";
    const Value residual = chain_.operand_of(kBinary);
    const Node sum = chain_.next(kBinary);
    if (!residual || sum.attr<bool>("multiplies") || residual.shape() != chain_.value().shape()) return;
    const char *own = sum.input(0) == residual ? "b" : "a", *other = sum.input(0) == residual ? "a" : "b";
    // The sum may dequantise its input with another scale or zero point than the product used to quantise it.
    const auto matches = [&](Value value, const char* part) {
      const Array array = value ? value.constant() : Array();
      return array && array.to_vector<float>() == std::vector{sum.attr<float>(concat(own, part))};
    };
    if (!matches(inputs_[kYScale], "_scale") || !matches(inputs_[kYZeroPoint], "_zero_point")) return;
    for (const char* part : {"_scale", "_zero_point"}) {
      changes_.emplace_back(concat("residual", part), sum.attr(concat(other, part)));
      changes_.emplace_back(concat("total", part), sum.attr(concat("y", part)));
    }
    inputs_[kResidual] = residual;
    chain_.absorb();
  }

  /// Absorbs a lookup table that only clamps. The pass `lookup_tables` has already turned Relu and Clip into tables.
  void absorb_byte_clamp() {
    const Node lookup = chain_.next(kLookup);
    if (!lookup || lookup.output().dtype() != DType::uint8) return;
    const Ints table = lookup.attr<Array>("table").to_vector<int64_t>();
    for (int64_t i = 0; i < std::ssize(table); ++i) {
      if (table[i] != std::min(std::max(i, table.front()), table.back())) return;
    }
    changes_.emplace_back("min", static_cast<double>(table.front()));
    changes_.emplace_back("max", static_cast<double>(table.back()));
    chain_.absorb();
  }

  Node product_;
  Chain chain_;
  Values inputs_;
  Attrs changes_;
};

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.pass("fuse_integer_epilogues")
      .doc("Fuses an integer product with the scaling, bias, clamp, quantisation and residual sum that follow it.")
      .stage(FRL_STAGE_LOWERING, kOrderIntegerEpilogues)
      .run([](Pass& pass) {
        for (const Node node : pass.nodes()) {
          if (node.is_removed()) continue;
          if (node.is("ferrule.internal::IntegerConv") || node.is("ferrule.internal::IntegerMatMul")) {
            IntegerEpilogue(node).fuse(pass);
          }
        }
      })
      .example([](Editor& graph, uint64_t seed) {
        const Value weights = Sample::random({8, 5}, -100, 100, DType::int8).add_to(graph, seed);
        const Value x = graph.add_input("x", {DType::uint8, {3, 8}});
        const Value sums = apply("ferrule.internal::IntegerMatMul", {x, {}, {}, weights});
        graph.add_output(cast(sums, DType::float32) * 0.001 + Sample::random({5}).add_to(graph, seed), "y");
      });
}

}  // namespace ferrule::passes
