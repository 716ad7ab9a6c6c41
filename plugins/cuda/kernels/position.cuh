// ArgMax and ArgMin. NaN counts as the extreme. The host defines T and extreme(a, b).
KERNEL(i64* y, const T* x, i64 rows, i64 length, i64 inner, i64 wants_last) {
  const i64 row = row_index();
  if (row >= rows) return;
  x += line_start(row, length, inner);
  using W = Wide<T>;
  W best = widen(x[0]);
  for (i64 j = threadIdx.x; j < length; j += blockDim.x) best = extreme(best, widen(x[j * inner]));
  best = join_row(best, [](W a, W b) { return extreme(a, b); });

  const auto choose = [=](i64 a, i64 b) { return wants_last ? larger(a, b) : smaller(a, b); };
  i64 position = wants_last ? 0 : length;
  for (i64 j = threadIdx.x; j < length; j += blockDim.x) {
    const W value = widen(x[j * inner]);
    if (value == best || value != value) position = choose(position, j);
  }
  position = join_row(position, choose);
  if (threadIdx.x == 0) y[row] = position;
}
