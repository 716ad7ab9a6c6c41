// Ops that draw random numbers. They compute in float64 and convert each tile to the output's dtype.
#include <numbers>
#include <numeric>

#include "math/convert.hpp"
#include "math/numbers.hpp"
#include "math/rules.hpp"
#include "random/draws.hpp"

namespace ferrule::ops::random {
namespace {

using namespace math;

/// Moves float64 numbers from or to a position in an array of any dtype of whole bytes.
class Numbers {
 public:
  explicit Numbers(DType dtype)
      : read_(dtype, DType::float64), write_(DType::float64, dtype), width_(bytes_of(dtype)) {}

  void read(View array, int64_t first, std::span<double> numbers) const {
    read_(array.data<std::byte>() + first * width_, numbers.data(), std::ssize(numbers));
  }
  void write(View array, int64_t first, std::span<const double> numbers) const {
    write_(numbers.data(), array.data<std::byte>() + first * width_, std::ssize(numbers));
  }

  double scalar(View array) const {
    double number = 0;
    read(array, 0, {&number, 1});
    return number;
  }

 private:
  Converter read_;
  Converter write_;
  int64_t width_;
};

/// The attribute `dtype`, or else the input's.
DType output_dtype(const Infer& infer, DTypes allowed) {
  const DType dtype = infer.has_attr("dtype") ? infer.attr<DType>("dtype") : infer.dtype();
  require(allowed.contains(dtype), "cannot draw numbers of dtype ", dtype);
  return dtype;
}

void infer_from_shape(Infer& infer) {
  const auto dims = infer.attr<Ints>("shape");
  require(std::ranges::all_of(dims, [](int64_t dim) { return dim >= 0; }), "the shape ", dims, " has a negative size");
  infer.set_type(0, {output_dtype(infer, kFloats), to_shape(dims)});
}

void prepare_uniform(Prepare& prepare) {
  prepare.run([draws = Draws(prepare.node()), y = Numbers(prepare.output_dtype()), low = prepare.attr<double>("low"),
               high = prepare.attr<double>("high")](Call& call) {
    draws(call, call.output().size(), [&](int64_t first, std::span<double> units) {
      for (double& unit : units) unit = low + (high - low) * unit;
      y.write(call.output(), first, units);
    });
  });
}

/// Box and Muller's method, which turns two uniform numbers into two normal ones.
void prepare_normal(Prepare& prepare) {
  prepare.run([draws = Draws(prepare.node()), y = Numbers(prepare.output_dtype()), mean = prepare.attr<double>("mean"),
               scale = prepare.attr<double>("scale")](Call& call) {
    const int64_t count = call.output().size();
    draws(call, count + count % 2, [&](int64_t first, std::span<double> units) {
      for (size_t i = 0; i < units.size(); i += 2) {
        const double radius = scale * std::sqrt(-2 * std::log(1 - units[i]));
        const double angle = 2 * std::numbers::pi * units[i + 1];
        units[i] = mean + radius * std::cos(angle);
        units[i + 1] = mean + radius * std::sin(angle);
      }
      y.write(call.output(), first, units.first(std::min(std::ssize(units), count - first)));
    });
  });
}

void prepare_bernoulli(Prepare& prepare) {
  prepare.run(
      [draws = Draws(prepare.node()), x = Numbers(prepare.dtype()), y = Numbers(prepare.output_dtype())](Call& call) {
        draws(call, call.output().size(), [&](int64_t first, std::span<double> units) {
          double chances[Draws::kTile];
          x.read(call.input(), first, {chances, units.size()});
          std::ranges::transform(units, chances, units.begin(), std::less());
          y.write(call.output(), first, units);
        });
      });
}

void infer_multinomial(Infer& infer) {
  const Shape shape = infer.shape();
  require(shape.size() == 2 && shape[1] != 0, "expected [batch, classes] with at least one class, not ", shape);
  const auto samples = infer.attr<int64_t>("sample_size");
  require(samples >= 0, "sample_size is negative: ", samples);
  infer.set_type(0, {output_dtype(infer, kIndices), {shape[0], samples}});
}

/// Turns unnormalised log-probabilities into running sums of weights.
void accumulate_weights(std::span<double> row) {
  const double peak = std::accumulate(row.begin(), row.end(), row[0], kLarger);
  require(std::isfinite(peak), "the largest log-probability of a row is ", peak, ", which gives no distribution");
  double total = 0;
  for (double& value : row) value = total += std::exp(value - peak);
}

void prepare_multinomial(Prepare& prepare) {
  prepare.scratch<double>(prepare.size());
  prepare.run([draws = Draws(prepare.node()), x = Numbers(prepare.dtype()), y = Numbers(prepare.output_dtype()),
               classes = prepare.dims()[1], samples = prepare.output_dims()[1]](Call& call) {
    const std::span<double> sums(call.scratch<double>(), call.input().size());
    x.read(call.input(), 0, sums);
    for (size_t at = 0; at < sums.size(); at += classes) accumulate_weights(sums.subspan(at, classes));
    draws(call, call.output().size(), [&](int64_t first, std::span<double> units) {
      for (size_t i = 0; i < units.size(); ++i) {
        const std::span<double> row = sums.subspan((first + i) / samples * classes, classes);
        units[i] = std::upper_bound(row.begin(), row.end() - 1, units[i] * row.back()) - row.begin();
      }
      y.write(call.output(), first, units);
    });
  });
}

void infer_tensor_uniform(Infer& infer) {
  const Shape bounds = broadcast(infer.shape(0), infer.shape(1));
  if (!infer.has_input(2)) return infer.set_shape(0, bounds);
  require(infer.rank(2) == 1, "the size must be a vector, not ", infer.shape(2));
  const std::optional<Shape> size = infer.require_dims(2);
  if (!size) return;
  require(std::ranges::none_of(*size, [](Dim dim) { return dim.known() && dim.value() < 0; }), "the size ", *size,
          " is negative");
  require(broadcasts_to(bounds, *size), "the bounds ", bounds, " do not broadcast to the size ", *size);
  infer.set_shape(0, *size);
}

Value decompose_tensor_uniform(Decomposition& d) {
  const Value low = d.input(0), width = d.input(1) - low;
  const Value like = d.input(2) ? d.op("Expand", {width, d.input(2)}) : width;
  return low + width * d.op("RandomUniformLike", {like}, d.attrs().given());
}

/// The gradient holds the underlying uniform draw fixed. With equal bounds it cannot be recovered, so 0.5 is used.
Values tensor_uniform_gradient(Gradient& g) {
  const Value width = g.input(1) - g.input(0);
  const Value unit = where(equal(width, 0), 0.5, (g.output() - g.input(0)) / width);
  return partials(g, [&](int64_t i) { return i == 2 ? Value() : g.output_grad() * (i == 0 ? 1 - unit : unit); });
}

void infer_dropout(Infer& infer) {
  for (const int64_t i : {1, 2}) {
    if (!infer.has_input(i)) continue;
    require(!conflict(product(infer.shape(i)), 1), i == 1 ? "the ratio" : "training_mode", " must be one value, not ",
            infer.shape(i));
  }
  infer.set_shape(0, infer.shape());
  infer.set_shape(1, infer.shape());
}

constexpr double kDefaultRatio = 0.5;

void prepare_dropout(Prepare& prepare) {
  prepare.run([draws = Draws(prepare.node()), data = Numbers(prepare.dtype()),
               copy = Converter(prepare.dtype(), prepare.dtype()),
               ratios = Numbers(prepare.dtype(prepare.has_input(1) ? 1 : 0))](Call& call) {
    const View x = call.input(), y = call.output();
    const std::span<bool> mask = call.out<bool>(1);
    if (!call.input(2) || call.in<uint8_t>(2)[0] == 0) {
      std::ranges::fill(mask, true);
      return copy(x.data(), y.data(), x.size());
    }
    const double ratio = call.input(1) ? ratios.scalar(call.input(1)) : kDefaultRatio;
    require(0 <= ratio && ratio < 1, "the ratio must be at least 0 and below 1, not ", ratio);
    draws(call, x.size(), [&, scale = 1 / (1 - ratio)](int64_t first, std::span<double> units) {
      double values[Draws::kTile];
      data.read(x, first, {values, units.size()});
      for (size_t i = 0; i < units.size(); ++i) values[i] *= scale * (units[i] >= ratio);
      data.write(y, first, {values, units.size()});
      if (!mask.empty()) std::ranges::transform(units, &mask[first], [=](double unit) { return unit >= ratio; });
    });
  });
}

/// The training form drops the attribute `seed`, which would make every step drop the same elements. If `training_mode`
/// is not a constant, the caller still controls it.
Values train_dropout(TrainingForm& form) {
  constexpr double kUsualRatio = 0.5;
  const Value x = form.input(), given = form.input(1),
              mode = form.input(2) && !form.input(2).constant() ? form.input(2) : Value();
  if (!form.noise()) {
    return form
        .add_node({"Dropout", {}, 2, {}, form.node().name()}, {x, given, mode ? mode : form.scalar(1, DType::boolean)})
        .outputs();
  }
  if (given && given.constant()) {
    const Floats ratios = given.constant().to_vector<double>();
    require(ratios.size() == 1 && 0 <= ratios[0] && ratios[0] < 1, "the ratio must be at least 0 and below 1, not ",
            ratios);
  }
  const auto as_number = [&](Value input) { return cast(apply("Reshape", {input, form.ints({})}), DType::float32); };
  Value ratio = given ? as_number(given) : form.scalar(kUsualRatio, DType::float32);
  if (mode) ratio = ratio * as_number(mode);
  const Value mask = form.noise() >= ratio;
  return {x * apply("CastLike", {cast(mask, DType::float32) / (1 - ratio), x}), mask};
}

Value dropout_gradient(Gradient& g) {
  const Value dy = g.output_grad();
  if (!dy || !g.input(2)) return dy;
  if (g.wants(1)) throw Error(FRL_ERROR_UNSUPPORTED, "the ratio has no gradient: it decides the mask");
  Value mask = g.output(1);
  if (!mask) {
    // Drawing again would give a different mask, so the node is replaced by one that also outputs its mask.
    const Values outputs = g.op("Dropout", g.inputs(), g.attrs().given(), 2);
    g.replace(g.output(), outputs[0]);
    mask = outputs[1];
  }
  const Value ratio = g.input(1) ? cast_like(g.op("Squeeze", {g.input(1)}), dy) : g.scalar(kDefaultRatio, dy);
  return dy * mask / (1 - ratio * g.op("Squeeze", {g.input(2)}));
}

OpBuilder& seeded(OpBuilder& op) { return op.random().optional_attr<double>("seed", kSeedDoc); }

/// Declares the two ops of one distribution: `name`, with a shape, and `name`Like.
void add_distribution(Plugin& plugin, const char* name, const char* numbers, void (*prepare)(Prepare&),
                      const Attrs& parameters) {
  OpBuilder& shaped = plugin.op(name)
                          .doc(concat("Draws ", numbers, ", in the given shape."))
                          .required_attr<Ints>("shape")
                          .attr("dtype", DType::float32)
                          .infer(infer_from_shape)
                          .example({}, {{"shape", {2, 3}}});
  OpBuilder& like = plugin.op(concat(name, "Like"))
                        .doc(concat("Draws ", numbers, ", in the shape of the input."))
                        .input("input", kNumbersAndBool | DType::string)
                        .optional_attr<int64_t>("dtype", "The dtype of the output; by default the input's.")
                        .infer([](Infer& infer) { infer.set_type(0, {output_dtype(infer, kFloats), infer.shape()}); })
                        .gradient(zero_gradient)
                        .example({Sample::random({2, 3})});
  for (OpBuilder* op : {&shaped, &like}) {
    seeded(*op).output("output", kFloats).kernel(prepare);
    for (const Attr& parameter : parameters) op->attr(parameter.name(), parameter.view());
  }
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  add_distribution(plugin, "RandomUniform", "numbers that are uniform between low and high", prepare_uniform,
                   {{"high", 1.0}, {"low", 0.0}});
  add_distribution(plugin, "RandomNormal", "normal numbers, whose standard deviation is scale", prepare_normal,
                   {{"mean", 0.0}, {"scale", 1.0}});

  seeded(plugin.op("Bernoulli"))
      .doc("Draws 1 with the probability that each element gives, and otherwise 0.")
      .input("input", kFloats)
      .output("output", kNumbersAndBool)
      .optional_attr<int64_t>("dtype", "The dtype of the output; by default the input's.")
      .infer([](Infer& infer) { infer.set_type(0, {output_dtype(infer, kNumbersAndBool), infer.shape()}); })
      .kernel(prepare_bernoulli)
      .gradient(zero_gradient)
      .example({Sample::random({4, 8}, 0, 1)}, {{"dtype", DType::boolean}});

  seeded(plugin.op("Multinomial"))
      .doc("Draws classes for each row of unnormalised log-probabilities.")
      .input("input", kFloats)
      .output("output", kIndices)
      .attr("dtype", DType::int32)
      .attr("sample_size", 1, "How many classes are drawn for each row.")
      .infer(infer_multinomial)
      .kernel(prepare_multinomial)
      .example({Sample::random({2, 5})}, {{"sample_size", 8}});

  seeded(plugin.op("ferrule", "Uniform"))
      .doc("Draws numbers that are uniform between low and high, which are broadcast together or to the given size.")
      .input("low", same(kFloats))
      .input("high", same(kFloats))
      .optional_input("size", DType::int64)
      .output("output", same(kFloats))
      .infer(infer_tensor_uniform)
      .decompose(widened(decompose_tensor_uniform))
      .gradient(tensor_uniform_gradient)
      .example({Sample::random({2, 1}, -2, -1), Sample::random({3}, 1, 2)})
      .example({Sample::scalar(0), Sample::random({3}, 1, 2), Sample::ints({2, 3})});

  constexpr DTypes kDroppable = (kFloats | kFloat8) - DType::float8_e8m0fnu;
  plugin.op("Dropout")
      .doc("In training mode, zeroes each element with probability ratio and scales up the rest. Otherwise it copies.")
      .random()
      .input("data", same(kDroppable))
      .optional_input("ratio", kDroppable)
      .optional_input("training_mode", DType::boolean)
      .output("output", same(kDroppable))
      .optional_output("mask", DType::boolean)
      .optional_attr<int64_t>("seed", kSeedDoc)
      .infer(infer_dropout)
      .kernel(prepare_dropout, {.in_place = 1})
      .gradient(dropout_gradient)
      .training_form(train_dropout)
      .example({Sample::random({2, 3})})
      .example({Sample::random({4, 8}), Sample::scalar(0.25), Sample::scalar(1, DType::boolean)}, {}, 2);
}

}  // namespace ferrule::ops::random
