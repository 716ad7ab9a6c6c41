// Each of `outputs` results reduces `length` elements, in `parts` shares of one thread row each. A second launch
// combines the shares. The host defines In, Out, Sum, start(), term(x), join(a, b) and finish(sum, count).
KERNEL(Out* y, const In* x, i64 outputs, i64 parts, i64 length, i64 count, Walk kept, Walk reduced) {
  const i64 row = row_index();
  if (row >= outputs * parts) return;
  i64 part = row;
  x += kept.offset(take(part, outputs));
  Sum sum = start();
  for (i64 j = part * blockDim.x + threadIdx.x; j < length; j += parts * blockDim.x) {
    sum = join(sum, term(widen(x[reduced.offset(j)])));
  }
  sum = join_row(sum, [](Sum a, Sum b) { return join(a, b); });
  if (threadIdx.x == 0) y[row] = narrow<Out>(finish(sum, count));
}
