#include "kernels/gemm.hpp"

#include "numeric.hpp"

namespace ferrule::kernels::test {
namespace {

/// A matrix that is row-major, transposed or strided both ways, in storage that ends at its last element.
struct Operand {
  Operand(Dice& dice, int64_t rows, int64_t columns) {
    const int64_t inner = dice.between(0, 5) == 0 ? 2 : 1, gap = dice.between(0, 2);
    view = dice.coin() ? Matrix{nullptr, columns * inner + gap, inner} : Matrix{nullptr, inner, rows * inner + gap};
    values =
        dice.floats(rows * columns == 0 ? 0 : (rows - 1) * view.row_stride + (columns - 1) * view.column_stride + 1);
    for (float& value : values) value = BFloat16(value);
    halves = round_to_halves(values);
    bfloats = std::vector<BFloat16>(values.begin(), values.end());
    halves.reserve(1);  // An address, as `values` has.
    bfloats.reserve(1);
    view.data = values.data();
  }
  double at(int64_t i, int64_t j) const { return values[i * view.row_stride + j * view.column_stride]; }

  std::vector<float> values;
  std::vector<Float16> halves;  // The same numbers.
  std::vector<BFloat16> bfloats;
  Matrix view;
};

/// Runs `product` with the numbers of its right operand in 16 bits.
template <class T>
void multiply_halves(const Gemm& product, const std::vector<T>& numbers, bool packs, const Parallel& parallel) {
  const MatrixOf<T> b{numbers.data(), product.b.row_stride, product.b.column_stride};
  if (!packs) return gemm(product, b, parallel);
  std::vector<T> packed(packed_b_size(product.k, product.n) / sizeof(float) + 1);
  pack_b(product.k, product.n, b, packed.data());
  gemm(product, packed.data(), parallel);
}

/// Checks one size with a random layout and epilogue. The gaps between output rows must stay as they were.
void check(Dice& dice, int64_t m, int64_t n, int64_t k) {
  SCOPED_TRACE(testing::Message() << m << "x" << n << "x" << k);
  const Operand a(dice, m, k), b(dice, k, n);
  const int64_t stride = n + dice.between(0, 3);
  const auto before = dice.floats((m - 1) * stride + n), row_bias = dice.floats(m), column_bias = dice.floats(n);
  const Epilogue e{.alpha = dice.coin() ? 1 : -0.5f,
                   .row_bias = dice.coin() ? row_bias.data() : nullptr,
                   .column_bias = dice.coin() ? column_bias.data() : nullptr,
                   .residual = dice.coin() ? before.data() : nullptr,
                   .residual_stride = stride,
                   .clamp = dice.coin() ? Clamp{} : Clamp{-1, 6}};
  const bool finishes = dice.coin();

  std::vector<double> expected(before.begin(), before.end());
  for (int64_t i = 0; i < m; ++i) {
    for (int64_t j = 0; j < n; ++j) {
      double sum = 0;
      for (int64_t p = 0; p < k; ++p) sum += a.at(i, p) * b.at(p, j);
      sum = e.alpha * sum + (e.row_bias ? row_bias[i] : 0) + (e.column_bias ? column_bias[j] : 0);
      if (e.residual) sum += before[i * stride + j];
      expected[i * stride + j] = std::clamp<double>(sum, e.clamp.min, e.clamp.max);
      if (finishes) expected[i * stride + j] += mark_of(i * stride + j);
    }
  }
  on_every_target([&] {
    const auto packed = poisoned(packed_b_size(k, n));
    pack_b(k, n, b.view, packed.get());
    for (const std::string_view form :
         {"plain", "packed", "float16", "packed float16", "bfloat16", "packed bfloat16"}) {
      for (const Parallel& parallel : {Parallel{}, three_threads()}) {
        std::vector<float> c = before;
        Gemm product{m, n, k, a.view, b.view, form == "packed" ? packed.get() : nullptr, c.data(), stride, e};
        if (e.residual && dice.coin()) product.epilogue.residual = c.data();
        const Finisher marker{add_marks, nullptr, c.data()};
        if (finishes) product.epilogue.finisher = &marker;
        if (form.ends_with("bfloat16")) {
          multiply_halves(product, b.bfloats, form.starts_with("packed"), parallel);
        } else if (form.ends_with("float16")) {
          multiply_halves(product, b.halves, form.starts_with("packed"), parallel);
        } else {
          gemm(product, parallel);
        }
        EXPECT_TRUE(agrees(c, expected, 1e-5)) << form << ", threads: " << parallel.threads;
      }
    }
  });
}

TEST(Gemm, MatchesPlainLoopsOnRaggedSizes) {
  Dice dice;
  for (int64_t m = 1; m <= 14; ++m) {
    for (int i = 0; i < 20; ++i) {
      const int64_t n = dice.between(1, 70);
      check(dice, m, n, dice.between(1, 40));
    }
  }
}

TEST(Gemm, MatchesPlainLoopsAcrossCacheBlocksAndThreads) {
  Dice dice;
  for (int i = 0; i < 4; ++i) {
    check(dice, 200, 37, 700);
    check(dice, 23, 420, 400);
    check(dice, 1, 600, 500);
    check(dice, 5, 333, 130);
    check(dice, 8, 1100, 21);
    check(dice, 240, 250, 270);
    check(dice, 900, 1, 400);
  }
}

TEST(Gemm, EmptyDepthLeavesOnlyTheEpilogue) {
  Dice dice;
  for (int i = 0; i < 10; ++i) check(dice, 1 + i, 37, 0);
}

TEST(Gemm, ClampLetsNanThrough) {
  on_every_target([] {
    const float nan = std::numeric_limits<float>::quiet_NaN();
    const std::vector<float> b(35, 1);
    std::vector<float> c(35);
    gemm({.m = 1, .n = 35, .k = 1, .a = {&nan}, .b = {b.data()}, .c = c.data(), .epilogue = {.clamp = {0, 6}}});
    EXPECT_TRUE(std::ranges::all_of(c, [](float value) { return std::isnan(value); }));
  });
}

}  // namespace
}  // namespace ferrule::kernels::test
