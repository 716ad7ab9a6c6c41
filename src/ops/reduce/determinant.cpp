// Determinants and their derivatives, by Gaussian elimination in float64.
#include <cmath>

#include "reduce/axis.hpp"

namespace ferrule::ops::reduce {
namespace {

/// A row-major matrix in borrowed memory.
struct Matrix {
  double* data;
  int64_t rows;
  int64_t columns;

  double* operator[](int64_t row) const { return data + row * columns; }
};

/// Makes the leading square of `a` upper triangular by operations on whole rows. Returns the sign of their permutation.
double triangulate(const Matrix& a) {
  double sign = 1;
  for (int64_t k = 0; k < a.rows; ++k) {
    int64_t pivot = k;
    for (int64_t i = k + 1; i < a.rows; ++i) {
      if (std::abs(a[i][k]) > std::abs(a[pivot][k]) || std::isnan(a[i][k])) pivot = i;
    }
    if (a[pivot][k] == 0) continue;
    if (pivot != k) {
      std::swap_ranges(a[k], a[k + 1], a[pivot]);
      sign = -sign;
    }
    for (int64_t i = k + 1; i < a.rows; ++i) {
      const double factor = a[i][k] / a[k][k];
      for (int64_t j = k + 1; j < a.columns; ++j) a[i][j] -= factor * a[k][j];
    }
  }
  return sign;
}

template <class T>
void determinant(const T* x, T* y, int64_t n, double* work) {
  const Matrix a{work, n, n};
  std::copy_n(x, n * n, work);
  double result = triangulate(a);
  for (int64_t k = 0; k < n; ++k) result *= a[k][k];
  *y = static_cast<T>(result);
}

/// Elimination turns [X I] into [U E], and then adj(X) = sign adj(U) E. Back substitution gives adj(U) E from the last
/// row up without a division, so a singular X is no special case.
template <class T>
void cofactors(const T* x, T* y, int64_t n, double* work) {
  const Matrix a{work, n, 2 * n};
  for (int64_t i = 0; i < n; ++i) {
    std::fill_n(std::copy_n(x + i * n, n, a[i]), n, 0);
    a[i][n + i] = 1;
  }
  const double sign = triangulate(a);

  // Row i of E becomes that of inverse(U) E, times the product of the pivots from i on.
  for (int64_t i = n - 1; i >= 0; --i) {
    for (int64_t j = n; j < 2 * n; ++j) {
      double later_pivots = 1, known = 0;
      for (int64_t k = i + 1; k < n; ++k) {
        known += a[i][k] * later_pivots * a[k][j];
        later_pivots *= a[k][k];
      }
      a[i][j] = a[i][j] * later_pivots - known;
    }
  }
  double earlier_pivots = sign;
  for (int64_t i = 0; i < n; ++i) {
    for (int64_t j = 0; j < n; ++j) y[j * n + i] = static_cast<T>(earlier_pivots * a[i][n + j]);
    earlier_pivots *= a[i][i];
  }
}

/// Runs `each(matrix, result, n, work)` on every matrix of the input, with room for two matrices at `work`.
template <class T>
auto for_each_matrix(const Prepare& prepare, void (*each)(const T*, T*, int64_t, double*)) {
  const Ints dims = prepare.dims();
  const int64_t n = dims.back(), size = n * n, count = product(std::span(dims).first(dims.size() - 2));
  prepare.scratch<double>(2 * size * prepare.threads());
  return [=](Call& call) {
    const std::span<T> y = call.out<T>();
    parallel(call)(count, grain_for(size), [&](int64_t begin, int64_t end, int32_t worker) {
      for (int64_t i = begin; i < end; ++i) {
        each(call.in<T>().data() + i * size, &y[i * (y.size() / count)], n, call.scratch<double>() + 2 * size * worker);
      }
    });
  };
}

/// The shape of a stack of square matrices.
Shape matrices(const Infer& infer) {
  Shape shape = infer.shape();
  require(shape.size() >= 2 && !conflict(shape.back(), shape.end()[-2]), "expected square matrices, not ", shape);
  return shape;
}

OpBuilder& matrix_op(OpBuilder& op) {
  return op.pure()
      .input("X", same(kFloats))
      .output("Y", same(kFloats))
      .decompose(via_float32)
      .example({Sample::random({2, 3, 3})});
}

Value as_matrices(const Gradient& g, Value scalars) { return g.op("Unsqueeze", {scalars, g.ints({-2, -1})}); }

/// This follows from C = det(X) transpose(inverse(X)), so X must be invertible.
Value cofactors_gradient(Gradient& g) {
  const Value c = g.output(), dc = g.output_grad();
  const Value inner_product = g.op("ReduceSum", {dc * c, g.ints({-2, -1})});
  const Value sandwich = g.op("Einsum", {c, dc, c}, {{"equation", "...ij,...kj,...kl->...il"}});
  return (inner_product * c - sandwich) / as_matrices(g, g.op("Det", {g.input()}));
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  matrix_op(plugin.op("Det"))
      .doc("Gives the determinant of each square matrix in the last two axes.")
      .infer([](Infer& infer) {
        const Shape shape = matrices(infer);
        infer.set_shape(0, Shape(shape.begin(), shape.end() - 2));
      })
      .kernel<float, double>([]<class T>(Prepare& prepare) { return for_each_matrix(prepare, determinant<T>); })
      .gradient([](Gradient& g) { return as_matrices(g, g.output_grad()) * g.op("ferrule::Cofactors", g.inputs()); });

  matrix_op(plugin.op("ferrule", "Cofactors"))
      .doc("Gives the cofactors of each square matrix in the last two axes: the derivatives of its determinant.")
      .infer([](Infer& infer) { infer.set_shape(0, matrices(infer)); })
      .kernel<float, double>([]<class T>(Prepare& prepare) { return for_each_matrix(prepare, cofactors<T>); })
      .gradient(cofactors_gradient);
}

}  // namespace ferrule::ops::reduce
