// Attention for the cases that cuDNN does not support. Each block handles one query, and each of its warps a share of
// the keys, with an online softmax. `mask` may be null. The host defines T, and kColumns (result columns per thread).

/// Reduces the values of the same lane across all warps with `join`, and gives each of those threads the result.
template <class Join>
float join_warps(float value, Join join) {
  if (blockDim.y == 1) return value;
  __shared__ float of_warp[16][32];
  of_warp[threadIdx.y][threadIdx.x] = value;
  __syncthreads();
  value = of_warp[0][threadIdx.x];
  for (unsigned warp = 1; warp < blockDim.y; ++warp) value = join(value, of_warp[warp][threadIdx.x]);
  __syncthreads();  // The next call overwrites `of_warp`.
  return value;
}

KERNEL(T* y, const T* q, const T* k, const T* v, const T* mask, i64 heads, i64 queries, i64 keys, i64 depth, i64 width,
       double scale, HeadStrides y_at, HeadStrides q_at, HeadStrides k_at, HeadStrides v_at, HeadStrides mask_at) {
  i64 batch = blockIdx.x;
  const i64 query = take(batch, queries), head = take(batch, heads);
  const auto start = [&](const HeadStrides& at, i64 row) { return batch * at.batch + head * at.head + row * at.row; };
  y += start(y_at, query), q += start(q_at, query), k += start(k_at, 0), v += start(v_at, 0);

  float peak = lowest<float>(), total = 0, sums[kColumns] = {};
  for (i64 key = threadIdx.y; key < keys; key += blockDim.y) {
    float score = 0;
    for (i64 d = threadIdx.x; d < depth; d += 32)
      score += widen(q[d * q_at.column]) * widen(k[d * k_at.row + key * k_at.column]);
    score = row_sum(score) * float(scale);
    if (mask != nullptr) score += widen(mask[start(mask_at, query) + key * mask_at.column]);
    if (score == lowest<float>()) continue;

    const float raised = larger(peak, score), fading = exp(peak - raised), weight = exp(score - raised);
    peak = raised;
    total = total * fading + weight;
    for (int c = 0; c < kColumns; ++c) {
      const i64 column = threadIdx.x + 32 * c;
      if (column < width) sums[c] = sums[c] * fading + weight * widen(v[key * v_at.row + column * v_at.column]);
    }
  }

  const auto add = [](float a, float b) { return a + b; };
  const float share = exp(peak - join_warps(peak, [](float a, float b) { return larger(a, b); }));
  total = join_warps(total * share, add);
  for (int c = 0; c < kColumns; ++c) {
    const i64 column = threadIdx.x + 32 * c;
    const float sum = join_warps(sums[c] * share, add);
    if (threadIdx.y == 0 && column < width) y[column * y_at.column] = narrow<T>(keys > 0 ? sum / total : 0);
  }
}
