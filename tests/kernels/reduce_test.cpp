#include "kernels/reduce.hpp"

#include <cmath>
#include <functional>
#include <limits>
#include <numeric>

#include "draws.hpp"
#include "each_target.hpp"

namespace ferrule::kernels::test {
namespace {

using Line = std::vector<double>;

std::vector<AxisView> views() {
  std::vector<AxisView> all{{0, 3, 2},    {2, 0, 1},    {2, 0, 9},   {2, 3, 0},    {2, 70'001, 1},
                            {90, 384, 1}, {3, 70, 600}, {1, 700, 2}, {9001, 2, 1}, {70, 15, 1}};
  Draws draws;
  for (int i = 0; i < 60; ++i) {
    all.push_back({draws.between(1, 4), draws.between(1, 80), i % 2 == 0 ? 1 : draws.between(2, 40)});
  }
  return all;
}

bool close(float actual, double exact, double floor) {
  if (!std::isfinite(static_cast<float>(exact)))
    return std::isnan(exact) ? std::isnan(actual) : actual == static_cast<float>(exact);
  return std::abs(actual - exact) <= 4e-6 * std::max(std::abs(exact), floor);
}

/// Compares `kernel` with `exact`, which maps one line to its results. Errors are relative, down to `floor`.
void expect_lines(AxisKernel kernel, const AxisView& view, const std::vector<float>& x, bool reduces, double floor,
                  const std::function<Line(Line)>& exact) {
  const auto [outer, n, inner] = view;
  const int64_t length = reduces ? 1 : n;
  std::vector<float> serial(outer * length * inner), threaded = reduces ? serial : x;
  kernel(x.data(), serial.data(), view, {});
  kernel(reduces ? x.data() : threaded.data(), threaded.data(), view, three_threads());
  for (int64_t at = 0; at < outer * inner; ++at) {
    Line line(n);
    for (int64_t i = 0; i < n; ++i) line[i] = x[(at / inner * n + i) * inner + at % inner];
    line = exact(line);
    for (int64_t i = 0; i < length; ++i) {
      const int64_t j = (at / inner * length + i) * inner + at % inner;
      ASSERT_TRUE(close(serial[j], line[i], floor))
          << serial[j] << " for " << line[i] << " in " << outer << "x" << n << "x" << inner;
      ASSERT_TRUE(serial[j] == threaded[j] || (std::isnan(serial[j]) && std::isnan(threaded[j])));
    }
  }
}

double sum(const Line& line) { return std::reduce(line.begin(), line.end()); }
double sum_of_squares(const Line& line) { return std::inner_product(line.begin(), line.end(), line.begin(), 0.0); }

double extreme(const Line& line, double sign) {
  double best = -kInfinity;
  for (const double x : line) best = std::isnan(x) || sign * x > best ? sign * x : best;
  return sign * best;
}

Line exponentials(Line line) {
  for (double& x : line) x = std::exp(x);
  return line;
}

Line log_softmax(Line line) {
  const double peak = extreme(line, 1);
  for (double& x : line) x -= peak;
  const double norm = std::log(sum(exponentials(line)));
  for (double& x : line) x -= norm;
  return line;
}

void expect_reductions(const AxisView& view, const std::vector<float>& x) {
  expect_lines(reduce_kernel(Reduction::kSum), view, x, true, 0, [](const Line& l) { return Line{sum(l)}; });
  expect_lines(reduce_kernel(Reduction::kSumOfSquares), view, x, true, 0,
               [](const Line& l) { return Line{sum_of_squares(l)}; });
  expect_lines(reduce_kernel(Reduction::kMax), view, x, true, 0, [](const Line& l) { return Line{extreme(l, 1)}; });
  expect_lines(reduce_kernel(Reduction::kMin), view, x, true, 0, [](const Line& l) { return Line{extreme(l, -1)}; });
}

void expect_softmaxes(const AxisView& view, const std::vector<float>& x) {
  expect_lines(softmax_kernel(), view, x, false, 1e-30, [](Line l) { return exponentials(log_softmax(std::move(l))); });
  expect_lines(log_softmax_kernel(), view, x, false, 1, log_softmax);
}

}  // namespace

TEST(Reduce, MatchesDoublePrecisionOnRandomViews) {
  on_every_target([] {
    Draws draws;
    for (const AxisView& view : views()) {
      // Values of one sign show any padding lane that leaks into a result.
      const float low = draws.coin() ? 1 : -9;
      const std::vector<float> x = draws.floats(view.outer * view.n * view.inner, low, low + 8);
      expect_reductions(view, x);
      expect_softmaxes(view, x);
    }
  });
}

TEST(Reduce, SpecialValuesBehaveAsInNumPy) {
  on_every_target([] {
    for (const AxisView view : {AxisView{1, 75, 1}, AxisView{1, 19, 3}, AxisView{9, 3, 1}}) {
      for (const float special : {kNan, kInfinity, -kInfinity, 3e38f, -3e38f}) {
        for (const float rest : {1.0f, -kInfinity}) {
          for (int64_t at = 0; at < view.outer * view.n * view.inner; at += 2) {
            std::vector<float> x(view.outer * view.n * view.inner, rest);
            x[at] = special;
            expect_reductions(view, x);
            expect_softmaxes(view, x);
          }
        }
      }
    }
  });
}

TEST(Norm, MatchesDoublePrecisionWithAndWithoutOptionalParts) {
  on_every_target([] {
    Draws draws;
    for (int trial = 0; trial < 80; ++trial) {
      const Norm norm = trial % 2 == 0 ? Norm::kLayer : Norm::kRms;
      const int64_t rows = draws.between(1, trial < 8 ? 200 : 4), n = draws.between(8, 400);
      const std::vector<float> x = draws.floats(rows * n, -1, 3);
      const std::vector<float> scale = draws.floats(n, -1, 1), bias = draws.floats(n, -1, 1);
      const bool scaled = draws.coin(), biased = draws.coin(), statistics = draws.coin();
      std::vector<float> y = x, means(rows), inverses(rows);
      norm_kernel(norm)(
          {y.data(), y.data(), rows, n, 0.01f, scaled ? scale.data() : nullptr, biased ? bias.data() : nullptr,
           statistics ? means.data() : nullptr, statistics ? inverses.data() : nullptr},
          three_threads());
      for (int64_t row = 0; row < rows; ++row) {
        Line line(x.begin() + row * n, x.begin() + (row + 1) * n);
        const double mean = norm == Norm::kLayer ? sum(line) / n : 0;
        for (double& value : line) value -= mean;
        const double inverse = 1 / std::sqrt(sum_of_squares(line) / n + 0.01);
        ASSERT_TRUE(!statistics || (close(means[row], mean, 1) && close(inverses[row], inverse, 0)));
        for (int64_t i = 0; i < n; ++i) {
          ASSERT_NEAR(y[row * n + i], line[i] * inverse * (scaled ? scale[i] : 1) + (biased ? bias[i] : 0), 2e-6);
        }
      }
    }
  });
}

TEST(Norm, ALargeMeanDoesNotCancelTheVariance) {
  float x[] = {9999, 10001, 9999, 10001};
  norm_kernel(Norm::kLayer)({x, x, 1, 4}, {});
  EXPECT_EQ(std::vector(x, x + 4), (std::vector<float>{-1, 1, -1, 1}));
}

}  // namespace ferrule::kernels::test
