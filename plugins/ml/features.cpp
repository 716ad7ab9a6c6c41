// The ops that prepare numeric features, in terms of standard ones.
#include <cmath>

#include "op_vocabulary.hpp"

namespace ferrule::ml {
namespace {

/// A list with one number for each feature, or one for all.
Value per_feature(const Decomposition& d, const char* name, Value list) {
  const Shape x = d.input().shape();
  const Dim length = list.shape()[0];
  require(!x.empty(), "X must have an axis of features");
  require(length == 1 || !conflict(length, x.back()), name, " has ", length, " numbers for ", x.back(), " features");
  return list;
}

Value decompose_scaler(Decomposition& d) {
  const DType dtype = d.input().dtype() == DType::float64 ? DType::float64 : DType::float32;
  const auto list = [&](const char* name, double neutral) {
    return per_feature(d, name, numbers(d, d.attr_or(name, Floats{neutral}), dtype));
  };
  return cast((cast(d.input(), dtype) - list("offset", 0)) * list("scale", 1), DType::float32);
}

Value decompose_imputer(Decomposition& d) {
  const Value x = d.input();
  if (kIntegers.contains(x.dtype())) {
    const Value missing = cast(d.integer(d.attr<int64_t>("replaced_value_int64")), x.dtype());
    const Value imputed = cast(d.ints(d.attr<Ints>("imputed_value_int64s")), x.dtype());
    return d.op("Where", {equal(x, missing), per_feature(d, "imputed_value_int64s", imputed), x});
  }
  const auto missing = d.attr<double>("replaced_value_float");
  const Value imputed = numbers(d, d.attr<Floats>("imputed_value_floats"), x.dtype());
  return d.op("Where", {std::isnan(missing) ? d.op("IsNaN", {x}) : equal(x, missing),
                        per_feature(d, "imputed_value_floats", imputed), x});
}

Value decompose_normalizer(Decomposition& d) {
  const auto norm = d.attr<std::string>("norm");
  require(norm == "MAX" || norm == "L1" || norm == "L2", "norm must be MAX, L1 or L2, not \"", norm, "\"");
  table_shape(d.input().shape());
  const Value x = cast(d.input(), DType::float32);
  const Value size = d.op(norm == "MAX" ? "ReduceMax" : "Reduce" + norm, {x, d.ints({-1})});
  return x / d.op("Where", {equal(size, 0), d.scalar(1, size), size});
}

Value decompose_extractor(Decomposition& d) {
  const Value x = d.input().rank() == 1 ? as_table(d.input()) : d.input();
  const Value columns = d.op("Reshape", {d.input(1), d.ints({-1})});
  // Gather would count a negative index from the end, where this op refuses it.
  const Value checked = d.op("Where", {columns < 0, d.integer(INT64_MIN), columns});
  return d.op("Gather", {x, checked}, {{"axis", -1}});
}

Value decompose_vectorizer(Decomposition& d) {
  const auto widths = d.attr<Ints>("inputdimensions");
  require(std::ssize(widths) == d.input_count(), "inputdimensions has ", widths.size(), " numbers for ",
          d.input_count(), " inputs");
  Values parts;
  for (const Value input : d.inputs()) {
    const int64_t width = widths[parts.size()];
    require(width >= 0, "inputdimensions has the negative number ", width);
    const Value table = cast(d.op("Flatten", {input}, {{"axis", input.rank() > 1 ? 1 : 0}}), DType::float32);
    const Value lacking = d.ints({width}) - d.op("Shape", {table}, {{"start", 1}});  // A negative padding cuts.
    parts.push_back(d.op("Pad", {table, d.op("Concat", {d.ints({0, 0, 0}), lacking}, {{"axis", 0}})}));
  }
  return d.op("Concat", parts, {{"axis", 1}});
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  const Sample x = Sample::random({2, 3});
  optional_attrs<Floats>(ml_op(plugin, "Scaler"), {"offset", "scale"})
      .doc("Subtracts an offset from each feature, and then multiplies it by a scale.")
      .input("X", kFeatures)
      .output("Y", DType::float32)
      .decompose(decompose_scaler)
      .example({x}, {{"offset", Floats{1, 2, 3}}, {"scale", Floats{0.5}}});

  ml_op(plugin, "Imputer")
      .doc("Replaces the value that stands for a missing feature, which may be NaN.")
      .input("X", same(kFeatures))
      .output("Y", same(kFeatures))
      .optional_attr<Floats>("imputed_value_floats")
      .optional_attr<Ints>("imputed_value_int64s")
      .attr("replaced_value_float", 0.0)
      .attr("replaced_value_int64", 0)
      .decompose(decompose_imputer)
      .example(
          {x},
          {{"imputed_value_floats", Floats{1, 2, 3}}, {"imputed_value_int64s", {1}}, {"replaced_value_float", 7.0}});

  ml_op(plugin, "Normalizer")
      .doc("Divides each row by its largest element, or by its L1 or L2 norm, unless that is 0.")
      .input("X", kFeatures)
      .output("Y", DType::float32)
      .attr("norm", "MAX")
      .decompose(decompose_normalizer)
      .example({x}, {{"norm", "L2"}});

  ml_op(plugin, "Binarizer")
      .doc("Gives 1 for each element above the threshold, and 0 for the others.")
      .input("X", same(kFeatures))
      .output("Y", same(kFeatures))
      .attr("threshold", 0.0)
      .decompose([](Decomposition& d) {
        const Value x = d.input();
        return cast((kFloats.contains(x.dtype()) ? x : cast(x, DType::float64)) > d.attr("threshold"), x.dtype());
      })
      .example({x}, {{"threshold", 0.5}});

  ml_op(plugin, "ArrayFeatureExtractor")
      .doc("Takes the features with the indices Y along the last axis.")
      .input("X", same(kFeatures | DType::string))
      .input("Y", DType::int64)
      .output("Z", same(kFeatures | DType::string))
      .decompose(decompose_extractor)
      .example({x, Sample::ints({2, 0})});

  ml_op(plugin, "FeatureVectorizer")
      .doc("Joins the features of its inputs, each cut or padded with zeros to its width.")
      .variadic_input("X", kFeatures)
      .output("Y", DType::float32)
      .required_attr<Ints>("inputdimensions")
      .decompose(decompose_vectorizer)
      .example({x, x}, {{"inputdimensions", {2, 4}}});
}

}  // namespace ferrule::ml
