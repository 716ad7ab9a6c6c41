// Normalises contiguous rows. `bias`, `means` and `inverses` may be null.
// The host defines T, Out, Statistic and kCentres.
KERNEL(Out* y, const T* x, const Out* scale, const Out* bias, Statistic* means, Statistic* inverses, i64 rows,
       i64 length, double epsilon, RowParameter scale_at, RowParameter bias_at) {
  const i64 row = row_index();
  if (row >= rows) return;
  x += row * length, y += row * length;
  using W = Wide<T>;
  W mean = 0, squares = 0;
  if constexpr (kCentres) {
    for (i64 j = threadIdx.x; j < length; j += blockDim.x) mean += widen(x[j]);
    mean = row_sum(mean) / W(length);
  }
  for (i64 j = threadIdx.x; j < length; j += blockDim.x) {
    const W centred = widen(x[j]) - mean;
    squares += centred * centred;
  }
  const W inverse = 1 / sqrt(row_sum(squares) / W(length) + W(epsilon));

  const i64 scale_row = scale_at.rows.offset(row), bias_row = bias_at.rows.offset(row);
  for (i64 j = threadIdx.x; j < length; j += blockDim.x) {
    auto value = (widen(x[j]) - mean) * inverse * widen(scale[scale_row + scale_at.columns.offset(j)]);
    if (bias != nullptr) value += widen(bias[bias_row + bias_at.columns.offset(j)]);
    y[j] = narrow<Out>(value);
  }
  if (threadIdx.x == 0 && means != nullptr) means[row] = narrow<Statistic>(mean);
  if (threadIdx.x == 0 && inverses != nullptr) inverses[row] = narrow<Statistic>(inverse);
}
