#include "kernels/fft.hpp"

#include <algorithm>
#include <bit>
#include <numbers>
#include <vector>

namespace ferrule::kernels {
namespace {

using Complex = Fft::Complex;

/// This avoids the branch with which std::complex's product recovers infinities from NaN.
Complex times(Complex a, Complex b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

Complex times_minus_i(Complex a) { return {a.imag(), -a.real()}; }

/// exp(-2 pi i k / n) for k below n, exact at the quarter turns.
Complex root(int64_t k, int64_t n) {
  Complex result = std::polar(1.0, -std::numbers::pi / 2 * static_cast<double>(4 * k % n) / static_cast<double>(n));
  for (int64_t quarter = 0; quarter < 4 * k / n; ++quarter) result = times_minus_i(result);
  return result;
}

/// One pass of Stockham's algorithm, which needs no reordering: `stride` interleaved transforms of `kRadix * rest`
/// points become `kRadix * stride` of `rest` points.
template <int kRadix>
void pass(const Complex* x, Complex* y, int64_t rest, int64_t stride, const Complex* roots) {
  const int64_t gap = rest * stride;
  for (int64_t start = 0; start < gap; start += stride) {
    for (int64_t q = 0; q < stride; ++q) {
      const Complex* in = x + start + q;
      Complex* out = y + kRadix * start + q;
      if constexpr (kRadix == 2) {
        out[0] = in[0] + in[gap];
        out[stride] = times(in[0] - in[gap], roots[start]);
      } else if constexpr (kRadix == 4) {
        const Complex even_sum = in[0] + in[2 * gap], even_difference = in[0] - in[2 * gap];
        const Complex odd_sum = in[gap] + in[3 * gap], odd_difference = times_minus_i(in[gap] - in[3 * gap]);
        out[0] = even_sum + odd_sum;
        out[stride] = times(even_difference + odd_difference, roots[start]);
        out[2 * stride] = times(even_sum - odd_sum, roots[2 * start]);
        out[3 * stride] = times(even_difference - odd_difference, roots[3 * start]);
      } else {
        for (int j = 0; j < kRadix; ++j) {
          Complex sum = in[0];
          for (int k = 1; k < kRadix; ++k) sum += times(in[k * gap], roots[j * k % kRadix * gap]);
          out[j * stride] = times(sum, roots[j * start]);
        }
      }
    }
  }
}

struct Radix {
  int64_t size;
  decltype(&pass<2>) run;
};

constexpr Radix kRadices[] = {{4, pass<4>}, {2, pass<2>}, {3, pass<3>}, {5, pass<5>}, {7, pass<7>}};

bool is_smooth(int64_t n) {
  for (const Radix& radix : kRadices) {
    while (n % radix.size == 0) n /= radix.size;
  }
  return n == 1;
}

/// Transforms `x`, whose length must factor into `kRadices`, and returns whichever of the two arrays has the result.
Complex* stockham(Complex* x, Complex* spare, int64_t n, const Complex* roots) {
  int64_t stride = 1;
  for (const Radix& radix : kRadices) {
    for (; n % radix.size == 0; stride *= radix.size) {
      n /= radix.size;
      radix.run(x, spare, n, stride, roots);
      std::swap(x, spare);
    }
  }
  return x;
}

}  // namespace

Fft::Fft(int64_t length)
    : length_(length), padded_(is_smooth(length) ? length : std::bit_ceil<uint64_t>(2 * length - 1)) {}

// The table holds the roots of unity and, for Bluestein's algorithm, the spectrum of its filter and then its chirp.
void Fft::fill_table(Complex* table) const {
  for (int64_t k = 0; k < padded_; ++k) table[k] = root(k, padded_);
  if (length_ == padded_) return;

  Complex* const filter = table + padded_;
  Complex* const chirp = filter + padded_;
  std::vector<Complex> work(work_size());
  for (int64_t k = 0, square = 0; k < length_; square = (square + 2 * k + 1) % (2 * length_), ++k) {
    chirp[k] = root(square, 2 * length_);
    work[k] = work[(padded_ - k) % padded_] = std::conj(chirp[k]) / static_cast<double>(padded_);
  }
  std::copy_n(stockham(work.data(), work.data() + padded_, padded_, table), padded_, filter);
}

Complex* Fft::operator()(const Complex* table, Complex* work) const {
  Complex* const spare = work + padded_;
  if (length_ == padded_) return stockham(work, spare, length_, table);

  // Since jk = (j^2 + k^2 - (k - j)^2) / 2, the transform is a convolution between two chirps. Conjugating before and
  // after turns the second forward transform into the inverse.
  const Complex* filter = table + padded_;
  const Complex* chirp = filter + padded_;
  std::transform(work, work + length_, chirp, work, times);
  std::fill(work + length_, spare, Complex());
  const Complex* spectrum = stockham(work, spare, padded_, table);
  std::transform(spectrum, spectrum + padded_, filter, work,
                 [](Complex a, Complex b) { return std::conj(times(a, b)); });
  const Complex* convolved = stockham(work, spare, padded_, table);
  std::transform(convolved, convolved + length_, chirp, work,
                 [](Complex a, Complex b) { return times(std::conj(a), b); });
  return work;
}

}  // namespace ferrule::kernels
