// Given: T, kLog.
KERNEL(T* y, const T* x, i64 rows, i64 length, i64 inner) {
  const i64 row = row_index();
  if (row >= rows) return;
  const i64 start = line_start(row, length, inner);
  x += start, y += start;
  using W = Wide<T>;
  W peak = lowest<W>(), sum = 0;
  for (i64 j = threadIdx.x; j < length; j += blockDim.x) peak = larger(peak, widen(x[j * inner]));
  peak = join_row(peak, [](W a, W b) { return larger(a, b); });
  for (i64 j = threadIdx.x; j < length; j += blockDim.x) sum += exp(widen(x[j * inner]) - peak);
  sum = row_sum(sum);
  const W norm = kLog ? log(sum) : 1 / sum;
  for (i64 j = threadIdx.x; j < length; j += blockDim.x) {
    const W shifted = widen(x[j * inner]) - peak;
    y[j * inner] = narrow<T>(kLog ? shifted - norm : exp(shifted) * norm);
  }
}
