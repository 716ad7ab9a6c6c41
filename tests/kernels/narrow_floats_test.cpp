#include <cmath>
#include <limits>

#include "each_target.hpp"
#include "kernels/half.hpp"
#include "kernels/minifloat.hpp"

namespace ferrule::kernels::test {
namespace {

static_assert(std::is_trivial_v<Float16> && sizeof(Float16) == 2);
static_assert(std::is_trivial_v<BFloat16> && sizeof(BFloat16) == 2);

bool same(float a, float b) { return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b); }

/// A positive code's value by the textbook definition.
double value_of(int code, int mantissa_bits, int bias) {
  const int exponent = code >> mantissa_bits, mantissa = code % (1 << mantissa_bits);
  return std::ldexp(mantissa + (exponent > 0 ? 1 << mantissa_bits : 0), std::max(exponent, 1) - bias - mantissa_bits);
}

/// Each code up to `largest`, and the floats at and around the tie above it, with the codes that they round to.
std::vector<std::pair<float, int>> roundings(int largest, int mantissa_bits, int bias) {
  std::vector<std::pair<float, int>> cases;
  for (int code = 0; code <= largest; ++code) {
    const double value = value_of(code, mantissa_bits, bias);
    const auto tie = static_cast<float>((value + value_of(code + 1, mantissa_bits, bias)) / 2);
    cases.insert(cases.end(), {{static_cast<float>(value), code},
                               {std::nextafter(tie, 0.0f), code},
                               {tie, code + code % 2},
                               {std::nextafter(tie, kInfinity), code + 1}});
  }
  return cases;
}

template <class Half>
void expect_half(int mantissa_bits, int bias) {
  const int infinity = (2 * bias + 1) << mantissa_bits;
  std::vector<float> floats{kNan, std::bit_cast<float>(0x7f800001), std::bit_cast<float>(-1), kInfinity, 3.4e38f};
  for (const auto& [value, code] : roundings(infinity - 1, mantissa_bits, bias)) {
    ASSERT_EQ(Half(value).bits, code) << value;
    ASSERT_EQ(Half(-value).bits, code | 0x8000) << value;
    floats.insert(floats.end(), {value, -value});
  }
  for (int i = 0; i < 5; ++i) ASSERT_TRUE(same(Half(floats[i]), i < 3 ? kNan : kInfinity));

  std::vector<Half> halves(65536 + 3);
  for (int code = 0; code < std::ssize(halves); ++code) {
    halves[code].bits = code;
    const int fields = code & 0x7fff;
    const float special = fields == infinity ? kInfinity : kNan;
    const float magnitude = fields < infinity ? static_cast<float>(value_of(fields, mantissa_bits, bias)) : special;
    ASSERT_TRUE(same(halves[code], (code & 0x8000) != 0 ? -magnitude : magnitude)) << code;
  }

  on_every_target([&] {
    std::vector<float> widened(halves.size());
    convert(halves.data(), widened.data(), std::ssize(halves));
    for (size_t i = 0; i < halves.size(); ++i) ASSERT_TRUE(same(widened[i], halves[i])) << i;
  });
  on_every_target([&] {
    std::vector<Half> narrowed(floats.size());
    convert(floats.data(), narrowed.data(), std::ssize(floats));
    for (size_t i = 0; i < floats.size(); ++i) ASSERT_TRUE(same(narrowed[i], Half(floats[i]))) << floats[i];
  });
}

}  // namespace

TEST(Half, Float16RoundsEveryTieToEven) { expect_half<Float16>(10, 15); }

TEST(Half, BFloat16RoundsEveryTieToEven) { expect_half<BFloat16>(7, 127); }

TEST(Half, WiderNumbersAreRoundedOnlyOnce) {
  EXPECT_EQ(Float16(1 + 0x1p-11 + 0x1p-40).bits, 0x3c01);
  EXPECT_EQ(Float16(1 + 0x3p-11 - 0x1p-40).bits, 0x3c01);
  EXPECT_EQ(Float16(-1e300).bits, 0xfc00);
  EXPECT_EQ(BFloat16((int64_t{257} << 52) + 1).bits, BFloat16(0x102p52).bits);
}

TEST(Minifloat, FollowsTheTablesOfOnnxCast) {
  struct Case {
    Minifloat format;
    float largest;
    int largest_code;
    float overflow;
    int nan_code;
    bool negative_zero;
  };
  for (const Case& c :
       {Case{kFloat8E4M3Fn, 448, 0x7e, kNan, 0x7f, true}, Case{kFloat8E4M3Fnuz, 240, 0x7f, kNan, 0x80, false},
        Case{kFloat8E5M2, 57344, 0x7b, kInfinity, 0x7e, true}, Case{kFloat8E5M2Fnuz, 57344, 0x7f, kNan, 0x80, false},
        Case{kFloat4E2M1, 6, 7, 6, 8, true}}) {
    const Minifloat& format = c.format;
    EXPECT_EQ(format.decode(c.largest_code), c.largest);
    auto cases = roundings(c.largest_code, format.mantissa_bits, format.bias);
    cases.emplace_back(kInfinity, 256);
    for (const bool saturate : {false, true}) {
      EXPECT_EQ(format.encode(kNan, saturate), c.nan_code);
      for (const auto& [value, code] : cases) {
        const auto exact = static_cast<float>(value_of(code, format.mantissa_bits, format.bias));
        const float expected = code <= c.largest_code ? exact : saturate ? c.largest : c.overflow;
        ASSERT_TRUE(same(format.decode(format.encode(value, saturate)), expected)) << value;
        const float negated = code == 0 && !c.negative_zero ? 0 : -expected;
        ASSERT_TRUE(same(format.decode(format.encode(-value, saturate)), negated)) << -value;
      }
    }
  }
}

TEST(Minifloat, E8M0RoundsAsAskedAndSaturates) {
  for (int code = 0; code < 255; ++code) {
    const float power = std::ldexp(1.0f, code - 127);
    EXPECT_EQ(decode_e8m0(code), power);
    EXPECT_EQ(encode_e8m0(power, false, RoundMode::kUp), code);
    if (code == 254) break;
    EXPECT_EQ(encode_e8m0(1.1f * power, false, RoundMode::kUp), code + 1);
    EXPECT_EQ(encode_e8m0(1.9f * power, false, RoundMode::kDown), code);
    EXPECT_EQ(encode_e8m0(1.4f * power, false, RoundMode::kNearest), code);
    EXPECT_EQ(encode_e8m0(1.5f * power, false, RoundMode::kNearest), code + 1);
  }
  for (const auto& [value, saturated] :
       {std::pair{0.0f, 0}, {1e-40f, 0}, {2e38f, 254}, {kInfinity, 254}, {kNan, 255}}) {
    EXPECT_EQ(encode_e8m0(value, true, RoundMode::kUp), saturated);
    EXPECT_EQ(encode_e8m0(value, false, RoundMode::kNearest), 255);
  }
  EXPECT_TRUE(std::isnan(decode_e8m0(255)));
}

}  // namespace ferrule::kernels::test
