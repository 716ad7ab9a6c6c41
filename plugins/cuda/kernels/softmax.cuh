// Softmax, or LogSoftmax if kLog is set. The host defines T and kLog.
KERNEL(T* y, const T* x, i64 rows, i64 length, i64 inner) {
  const i64 row = row_index();
  if (row >= rows) return;
  const i64 start = line_start(row, length, inner);
  x += start, y += start;
  using W = Wide<T>;
  W peak = lowest<W>(), sum = 0, peaks = 0;
  for (i64 j = threadIdx.x; j < length; j += blockDim.x) peak = larger(peak, widen(x[j * inner]));
  peak = join_row(peak, [](W a, W b) { return larger(a, b); });
  for (i64 j = threadIdx.x; j < length; j += blockDim.x) {
    const W term = exp(widen(x[j * inner]) - peak);
    // LogSoftmax sums the terms equal to 1 separately, so that log1p keeps the precision of the small rest.
    (kLog && term == 1 ? peaks : sum) += term;
  }
  sum = row_sum(sum);
  W norm = 1 / sum;
  if constexpr (kLog) norm = log1p(sum + (row_sum(peaks) - 1));
  for (i64 j = threadIdx.x; j < length; j += blockDim.x) {
    const W shifted = widen(x[j * inner]) - peak;
    y[j * inner] = narrow<T>(kLog ? shifted - norm : exp(shifted) * norm);
  }
}
