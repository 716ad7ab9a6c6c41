// For kernels whose rows run along the middle axis of [outer, length, inner].

/// The offset of the row's first element.
inline i64 line_start(i64 row, i64 length, i64 inner) {
  const i64 within = take(row, inner);
  return row * length * inner + within;
}
