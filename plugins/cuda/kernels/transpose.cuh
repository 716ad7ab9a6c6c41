// A copy whose source is contiguous along `rows` and whose target along `columns`. Each block of 32 x 8 threads
// transposes a 32 x 32 tile in shared memory, so that both reads and writes are coalesced. The host defines Cell.
KERNEL(Cell* to, const Cell* from, i64 rows, i64 columns, i64 row_stride, i64 column_stride, Walk write, Walk read) {
  __shared__ Cell tile[32][33];
  i64 plane = blockIdx.x;
  const i64 column = take(plane, (columns + 31) / 32) * 32, row = take(plane, (rows + 31) / 32) * 32;
  from += read.offset(plane) + column * column_stride + row;
  to += write.offset(plane) + row * row_stride + column;
  const int x = threadIdx.x;
  for (int y = threadIdx.y; y < 32; y += 8) {
    if (row + x < rows && column + y < columns) tile[y][x] = from[y * column_stride + x];
  }
  __syncthreads();
  for (int y = threadIdx.y; y < 32; y += 8) {
    if (row + y < rows && column + x < columns) to[y * row_stride + x] = tile[x][y];
  }
}
