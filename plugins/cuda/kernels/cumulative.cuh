// CumSum. Each thread sums one segment of a row, then scans it from the earlier segments' sum.
// The host defines T.
KERNEL(T* y, const T* x, i64 rows, i64 length, i64 inner, i64 exclusive, i64 reverse) {
  const i64 row = row_index();
  if (row >= rows) return;
  const i64 first = line_start(row, length, inner) + (reverse ? (length - 1) * inner : 0),
            step = reverse ? -inner : inner;
  const i64 stretch = (length + blockDim.x - 1) / blockDim.x;
  const i64 begin = threadIdx.x * stretch, end = smaller(begin + stretch, length);

  Wide<T> sum = 0;
  if (blockDim.x > 1) {
    __shared__ Wide<T> sums[512];
    Wide<T>* of_row = sums + threadIdx.y * blockDim.x;
    for (i64 j = begin; j < end; ++j) sum = plus(sum, widen(x[first + j * step]));
    of_row[threadIdx.x] = sum;
    blockDim.x == 32 ? __syncwarp() : __syncthreads();
    sum = 0;
    for (unsigned earlier = 0; earlier < threadIdx.x; ++earlier) sum = plus(sum, of_row[earlier]);
  }
  for (i64 j = begin; j < end; ++j) {
    const Wide<T> next = plus(sum, widen(x[first + j * step]));
    y[first + j * step] = narrow<T>(exclusive ? sum : next);
    sum = next;
  }
}
