// A strided copy. The host defines Cell, which is one or more elements.
KERNEL(Cell* to, const Cell* from, i64 count, Walk write, Walk read) {
  const i64 i = item_index();
  if (i < count) to[write.offset(i)] = from[read.offset(i)];
}
