// MaxPool, or AveragePool if kAverages is set. The host defines T and kAverages.

/// The taps of one window along one axis.
struct Taps {
  Taps(const WindowAxis& axis, i64 position) : origin(position * axis.stride - axis.before) {
    const auto first_at = [&](i64 source) {
      const i64 distance = larger(source - origin, i64{0});
      return smaller(axis.dilation == 1 ? distance : (distance + axis.dilation - 1) / axis.dilation, axis.kernel);
    };
    begin = first_at(0), end = first_at(axis.input), padded = first_at(axis.input + axis.after);
  }

  i64 origin;
  i64 begin, end;  // Those inside the input.
  i64 padded;      // How many are inside the input or its padding.
};

KERNEL(T* y, const T* x, i64 count, i64 counts_padding, Window window) {
  const i64 i = item_index();
  if (i >= count) return;
  const WindowAxis &depth = window.axes[0], &height = window.axes[1], &width = window.axes[2];
  i64 plane = i;
  const Taps w(width, take(plane, width.output));
  const Taps h(height, take(plane, height.output));
  const Taps d(depth, take(plane, depth.output));

  using W = Wide<T>;
  W result = kAverages ? W(0) : lowest<W>();
  for (i64 a = d.begin; a < d.end; ++a) {
    const i64 layer = plane * depth.input + d.origin + a * depth.dilation;
    for (i64 b = h.begin; b < h.end; ++b) {
      const i64 line = (layer * height.input + h.origin + b * height.dilation) * width.input + w.origin;
      for (i64 c = w.begin; c < w.end; ++c) {
        const W value = widen(x[line + c * width.dilation]);
        result = kAverages ? plus(result, value) : larger(result, value);
      }
    }
  }
  if constexpr (kAverages) {
    const i64 taps =
        counts_padding ? d.padded * h.padded * w.padded : (d.end - d.begin) * (h.end - h.begin) * (w.end - w.begin);
    result /= W(larger(taps, i64{1}));  // A window may lie wholly in the padding.
  }
  y[i] = narrow<T>(result);
}
