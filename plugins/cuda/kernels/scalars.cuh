// The functions that the expressions of ONNX's elementwise ops call.

template <class T>
T quotient(T a, T b, Fault fault) {
  if constexpr (!kIsFloat<T>) {
    if (b == 0 || (kIsSigned<T> && a == lowest<T>() && b == T(-1))) return fault.raise(), 0;
  }
  return a / b;
}

/// With the sign of `a`, as in C.
template <class T>
T truncated_remainder(T a, T b, Fault fault) {
  if constexpr (kIsFloat<T>) {
    return fmod(a, b);
  } else {
    if (b == 0) return fault.raise(), 0;
    return kIsSigned<T> && b == T(-1) ? 0 : a % b;
  }
}

/// With the sign of `b`, as in Python.
template <class T>
T floored_remainder(T a, T b, Fault fault) {
  const T rest = truncated_remainder(a, b, fault);
  return kIsSigned<T> && rest != 0 && (rest > 0) != (b > 0) ? rest + b : rest;
}

template <class T>
T power(T base, T exponent, Fault fault) {
  if constexpr (kIsFloat<T>) {
    return exponent == 2 ? base * base : exponent == 3 ? base * base * base : pow(base, exponent);
  } else {
    if (exponent < 0 && base == 0) return fault.raise(), 0;
    if (exponent < 0 && base != 1 && base != -1) return 0;
    T result = 1;
    for (; exponent != 0; exponent /= 2, base = times(base, base)) {
      if (exponent % 2 != 0) result = times(result, base);
    }
    return result;
  }
}

template <class T>
T negated(T x) {
  if constexpr (kIsFloat<T>) return -x;
  return minus(T(0), x);
}

template <class T>
T magnitude(T x) {
  if constexpr (kIsFloat<T>) return fabs(x);
  return x > 0 ? x : negated(x);
}

template <class T>
T logistic(T x) {
  return exp(smaller(x, T(0))) / (1 + exp(-fabs(x)));
}

template <class T>
T softplus(T x) {
  return larger(x, T(0)) + log1p(exp(-fabs(x)));
}

template <class T>
T saturated(T x) {
  return smaller(larger(x, T(0)), T(1));
}

/// `x * gate`, with the limit 0 where x is -infinity.
template <class T>
T gated(T x, T gate) {
  return gate == 0 ? 0 : x * gate;
}

template <class T>
T gelu(T x) {
  return gated(x, erfc(x * T(-0.70710678118654752440)) / 2);
}

template <class T>
T gelu_by_tanh(T x) {
  return gated(x, logistic(T(1.59576912160573071176) * x * (1 + T(0.044715) * x * x)));
}
