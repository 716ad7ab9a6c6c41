// Pad, in all four modes. The host defines Cell, a type of the element's size.
enum Mode { kConstant, kEdge, kReflect, kWrap };

inline i64 modulo(i64 a, i64 b) { return (a % b + b) % b; }

/// `constant` is null for zero.
KERNEL(Cell* y, const Cell* x, const Cell* constant, i64 count, i64 mode, Padding padding) {
  const i64 i = item_index();
  if (i >= count) return;
  i64 rest = i, offset = 0;
  for (int axis = 0; axis < padding.rank; ++axis) {
    const i64 kept = padding.axes[axis].kept;
    i64 at = take(rest, padding.axes[axis].output) - padding.axes[axis].before;
    if (at < 0 || at >= kept) {
      if (mode == kConstant) {
        y[i] = constant != nullptr ? *constant : Cell();
        return;
      }
      if (mode == kEdge || kept == 1) {
        at = at < 0 ? 0 : kept - 1;
      } else {
        at = modulo(at, mode == kWrap ? kept : 2 * (kept - 1));
        if (at >= kept) at = 2 * (kept - 1) - at;
      }
    }
    offset += at * padding.axes[axis].stride;
  }
  y[i] = x[offset];
}
