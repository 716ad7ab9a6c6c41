#include "kernels/elementwise.hpp"

#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

#include "draws.hpp"
#include "each_target.hpp"

namespace ferrule::kernels::test {
namespace {

using Limits = std::numeric_limits<float>;
constexpr float kA = 0.25f;
constexpr float kB = 0.5f;

std::vector<float> special_values() {
  std::vector<float> values;
  for (const float x : {0.0f, 0.5f, 1.0f, 1.5f, 2.5f, 88.72f, 88.73f, 103.9f, 8388607.5f, Limits::denorm_min(),
                        Limits::min(), Limits::max(), Limits::infinity(), Limits::quiet_NaN()}) {
    values.insert(values.end(), {x, -x});
  }
  return values;
}

/// Every binade of both signs, and many points where the functions bend.
std::vector<float> arguments() {
  std::vector<float> values = special_values();
  for (uint64_t bits = 0; bits >> 32 == 0; bits += 100'003)
    values.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  Draws draws;
  for (const float range : {2.0f, 16.0f, 120.0f}) {
    std::ranges::copy(draws.floats(30'000, -range, range), std::back_inserter(values));
  }
  return values;
}

double error_in_ulp(float actual, double exact) {
  const auto nearest = static_cast<float>(exact);
  if (actual == nearest || (std::isnan(actual) && std::isnan(nearest))) return 0;
  if (!std::isfinite(actual) || !std::isfinite(nearest)) return Limits::infinity();
  return std::abs(actual - exact) / std::ldexp(1.0, std::ilogb(std::max(std::abs(nearest), Limits::min())) - 23);
}

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double gated(double x, double gate) { return gate == 0 ? 0 : x * gate; }
double cubic(double x) { return std::sqrt(8 / std::numbers::pi) * (x + 0.044715 * x * x * x); }

struct UnaryCase {
  const char* name;
  Unary op;
  double ulp;
  double (*exact)(double x);
};

constexpr UnaryCase kUnaryCases[] = {
    {"Relu", Unary::kRelu, 0, [](double x) { return x < 0 ? 0 : x; }},
    {"LeakyRelu", Unary::kLeakyRelu, 0, [](double x) { return x < 0 ? kA * x : x; }},
    {"Clip", Unary::kClip, 0, [](double x) { return std::clamp<double>(x, kA, kB); }},
    {"Abs", Unary::kAbs, 0, [](double x) { return std::abs(x); }},
    {"Neg", Unary::kNeg, 0, [](double x) { return -x; }},
    {"Sqrt", Unary::kSqrt, 0, [](double x) { return std::sqrt(x); }},
    {"Reciprocal", Unary::kReciprocal, 0, [](double x) { return 1 / x; }},
    {"Floor", Unary::kFloor, 0, [](double x) { return std::floor(x); }},
    {"Ceil", Unary::kCeil, 0, [](double x) { return std::ceil(x); }},
    {"Round", Unary::kRound, 0, [](double x) { return std::nearbyint(x); }},
    {"Exp", Unary::kExp, 2, [](double x) { return std::exp(x); }},
    {"Log", Unary::kLog, 2, [](double x) { return std::log(x); }},
    {"Sigmoid", Unary::kSigmoid, 3, sigmoid},
    {"Tanh", Unary::kTanh, 3, [](double x) { return std::tanh(x); }},
    {"Erf", Unary::kErf, 3, [](double x) { return std::erf(x); }},
    {"Gelu", Unary::kGelu, 8, [](double x) { return x < -13 ? 0 : x * std::erfc(-x / std::numbers::sqrt2) / 2; }},
    {"GeluTanh", Unary::kGeluTanh, 4, [](double x) { return gated(x, sigmoid(cubic(x))); }},
    {"HardSigmoid", Unary::kHardSigmoid, 0, [](double x) { return std::clamp(kA * x + kB, 0.0, 1.0); }},
    {"HardSwish", Unary::kHardSwish, 3, [](double x) { return x * std::clamp(x / 6 + 0.5, 0.0, 1.0); }},
    {"Silu", Unary::kSilu, 4, [](double x) { return gated(x, sigmoid(x)); }},
    {"Softplus", Unary::kSoftplus, 3, [](double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }},
    {"Elu", Unary::kElu, 2, [](double x) { return x < 0 ? kA * std::expm1(x) : x; }},
};

constexpr std::pair<Binary, float (*)(float, float)> kBinaryCases[] = {
    {Binary::kAdd, [](float x, float y) { return x + y; }},
    {Binary::kSub, [](float x, float y) { return x - y; }},
    {Binary::kMul, [](float x, float y) { return x * y; }},
    {Binary::kDiv, [](float x, float y) { return x / y; }},
    {Binary::kMin, [](float x, float y) { return std::isunordered(x, y) ? x + y : std::min(x, y); }},
    {Binary::kMax, [](float x, float y) { return std::isunordered(x, y) ? x + y : std::max(x, y); }},
    {Binary::kPRelu, [](float x, float y) { return x < 0 ? x * y : x; }},
};

}  // namespace

TEST(Elementwise, UnaryLoopsAreWithinAFewUlpEverywhere) {
  const std::vector<float> x = arguments();
  std::vector<float> y(x.size());
  on_every_target([&] {
    for (const UnaryCase& c : kUnaryCases) {
      unary_loop(c.op)(x.data(), y.data(), std::ssize(x), kA, kB);
      std::pair<double, float> worst;
      for (size_t i = 0; i < x.size(); ++i) {
        // In its tail, this Gelu is the exponential of a cubic that has been rounded a few times.
        const double condition = c.op == Unary::kGeluTanh ? std::clamp(-cubic(x[i]), 1.0, 110.0) : 1;
        const double error = error_in_ulp(y[i], c.exact(x[i]));
        if (error > 0) worst = std::max(worst, {std::isinf(error) ? error : error / condition, x[i]});
      }
      EXPECT_LE(worst.first, c.ulp) << c.name << " of " << worst.second;
    }
  });
}

TEST(Elementwise, OddFunctionsKeepTheSignOfZero) {
  on_every_target([] {
    for (const Unary op : {Unary::kFloor, Unary::kCeil, Unary::kRound, Unary::kSqrt, Unary::kTanh, Unary::kErf}) {
      float x[] = {0.0f, -0.0f};
      unary_loop(op)(x, x, 2, 0, 0);
      EXPECT_TRUE(!std::signbit(x[0]) && std::signbit(x[1])) << static_cast<int>(op);
    }
  });
}

TEST(Elementwise, UnaryResultsDoNotDependOnLengthOrAliasing) {
  const std::vector<float> x = Draws().floats(48, 0.1f, 3);
  on_every_target([&] {
    for (const UnaryCase& c : kUnaryCases) {
      std::vector<float> whole(x.size());
      unary_loop(c.op)(x.data(), whole.data(), std::ssize(x), kA, kB);
      for (int64_t count = 0; count < 35; ++count) {
        std::vector<float> part(x.begin(), x.begin() + count);
        unary_loop(c.op)(part.data(), part.data(), count, kA, kB);
        ASSERT_TRUE(std::equal(part.begin(), part.end(), whole.begin())) << c.name << ", length " << count;
      }
    }
  });
}

TEST(Elementwise, BinaryLoopsAreExactInEveryFormAndInPlace) {
  const std::vector<float> specials = special_values();
  Draws draws;
  const auto operand = [&](int64_t count) {
    std::vector<float> values = draws.floats(count, -4, 4);
    for (float& x : values) x = draws.coin() ? x : specials[draws.between(0, std::ssize(specials) - 1)];
    return values;
  };
  on_every_target([&] {
    for (const auto& [op, exact] : kBinaryCases) {
      for (const Operands form : {Operands::kVectorVector, Operands::kScalarVector, Operands::kVectorScalar}) {
        const bool scalar_x = form == Operands::kScalarVector, scalar_y = form == Operands::kVectorScalar;
        for (int64_t count = 0; count < 70; ++count) {
          const std::vector<float> x = operand(scalar_x ? 1 : count), y = operand(scalar_y ? 1 : count);
          std::vector<float> out = scalar_x ? y : x;
          binary_loop(op, form)(scalar_x ? x.data() : out.data(), scalar_x ? out.data() : y.data(), out.data(), count);
          for (int64_t i = 0; i < count; ++i) {
            const float a = x[scalar_x ? 0 : i], b = y[scalar_y ? 0 : i];
            ASSERT_EQ(error_in_ulp(out[i], exact(a, b)), 0) << "op " << static_cast<int>(op) << ": " << a << ", " << b;
          }
        }
      }
    }
  });
}

}  // namespace ferrule::kernels::test
