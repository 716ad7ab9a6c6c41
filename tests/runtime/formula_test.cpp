// The vector functions of formulas, at each width that this CPU has, against the C library in long double.
#include <gtest/gtest.h>

#include <cmath>
#include <ferrule/cpp/simd/loops.hpp>
#include <random>
#include <vector>

namespace ferrule::simd {
namespace {

/// Special numbers, and random ones of every size.
template <class T>
std::vector<T> arguments(uint32_t seed) {
  using Limits = std::numeric_limits<T>;
  std::vector<T> x{0, 0.5, 1, 1.5, 2, 3, Limits::denorm_min(), Limits::min(), Limits::max(), Limits::infinity(), NAN};
  std::mt19937 engine(seed);
  for (const int bits : {2, 7, 20, Limits::max_exponent - 1}) {
    std::uniform_real_distribution<T> exponent(-bits, bits);
    for (int i = 0; i < 2001; ++i) x.push_back(std::exp2(exponent(engine)));
  }
  for (size_t i = 0, count = x.size(); i < count; ++i) x.push_back(-x[i]);
  if (seed != 0) std::shuffle(x.begin(), x.end(), engine);
  return x;
}

template <class T, class Formula, class Exact>
void check_type(const char* name, Formula formula, Exact exact) {
  constexpr double kUnitsInLastPlace = 6;
  const std::vector<T> x = arguments<T>(0), y = arguments<T>(1);
  const void* const inputs[] = {x.data(), y.data()};
  std::vector<T> result(x.size());
  for (int bytes = 16; bytes <= widest_vector_bytes(); bytes *= 2) {
    dispatched(FormulaLoop<T, Formula, 2, 0>{formula, {}}, bytes)(inputs, result.data(), std::ssize(x));
    for (size_t i = 0; i < x.size(); ++i) {
      const auto expected = static_cast<T>(exact(static_cast<long double>(x[i]), static_cast<long double>(y[i])));
      if (result[i] == expected || (std::isnan(result[i]) && std::isnan(expected))) continue;
      const T unit = std::nextafter(std::abs(expected), T{INFINITY}) - std::abs(expected);
      ASSERT_LE(std::abs(result[i] - expected) / unit, kUnitsInLastPlace)
          << name << "(" << x[i] << ", " << y[i] << ") is " << result[i] << " on vectors of " << bytes << " bytes";
    }
  }
}

template <class Formula, class Exact>
void check(const char* name, Formula formula, Exact exact) {
  check_type<float>(name, formula, exact);
  check_type<double>(name, formula, exact);
}

TEST(Formulas, EachFunctionIsWithinAFewUnitsInTheLastPlace) {
#define CHECK_FUNCTION(name, op) \
  check(#name, [](auto x, auto) { return name(x); }, [](auto x, auto) { return std::name(x); });
  FERRULE_FORMULA_FUNCTIONS(CHECK_FUNCTION)
  CHECK_FUNCTION(sqrt, "Sqrt")
#undef CHECK_FUNCTION
  check("sigmoid", [](auto x, auto) { return sigmoid(x); }, [](auto x, auto) { return 1 / (1 + std::exp(-x)); });
  check("pow", [](auto x, auto y) { return pow(x, y); }, [](auto x, auto y) { return std::pow(x, y); });
  check("fmod", [](auto x, auto y) { return fmod(x, y); }, [](auto x, auto y) { return std::fmod(x, y); });
}

TEST(Formulas, ChoicesTreatNanAsTheStandardOpsDo) {
  const auto larger = [](auto x, auto y) { return std::isunordered(x, y) ? x + y : std::max(x, y); };
  check("max", [](auto x, auto y) { return max(x, y); }, larger);
  check(
      "where", [](auto x, auto y) { return where(!(x < y) || x == 1, x, y); },
      [](auto x, auto y) { return !(x < y) || x == 1 ? x : y; });
}

}  // namespace
}  // namespace ferrule::simd
