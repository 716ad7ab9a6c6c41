// A direct convolution or transposed convolution, for the cases that cuDNN has no engine for. The window's `input` is
// the forward convolution's input, and the weights are [its output channels, its input channels per group, taps]. The
// host defines T and kTransposed.

/// Returns the position in `x` that a tap reads for an output position, or -1 if there is none.
inline i64 source_of(const WindowAxis& axis, i64 position, i64 tap) {
  if constexpr (kTransposed) {
    const i64 reach = position + axis.before - tap * axis.dilation;
    return reach >= 0 && reach % axis.stride == 0 && reach / axis.stride < axis.output ? reach / axis.stride : -1;
  } else {
    const i64 source = position * axis.stride + tap * axis.dilation - axis.before;
    return source >= 0 && source < axis.input ? source : -1;
  }
}

/// A group has `inputs` channels of `x` and `outputs` channels of `y`.
KERNEL(T* y, const T* x, const T* w, i64 count, i64 groups, i64 inputs, i64 outputs, Window window, ImageStrides y_at,
       ImageStrides x_at, ImageStrides w_at) {
  i64 image = item_index(), position[3], taps = 1;
  if (image >= count) return;
  for (int a = 2; a >= 0; --a) {
    position[a] = take(image, kTransposed ? window.axes[a].input : window.axes[a].output);
    y += position[a] * y_at.spatial[a];
    taps *= window.axes[a].kernel;
  }
  const i64 output = take(image, outputs), group = take(image, groups);
  y += image * y_at.batch + (group * outputs + output) * y_at.channel;
  x += image * x_at.batch + group * inputs * x_at.channel;
  w += kTransposed ? group * inputs * w_at.batch + output * w_at.channel : (group * outputs + output) * w_at.batch;

  Wide<T> sum = 0;
  for (i64 tap = 0; tap < taps; ++tap) {
    i64 rest = tap, x_offset = 0, w_offset = 0;
    bool inside = true;
    for (int a = 2; a >= 0; --a) {
      const i64 own = take(rest, window.axes[a].kernel), source = source_of(window.axes[a], position[a], own);
      inside = inside && source >= 0;
      x_offset += source * x_at.spatial[a], w_offset += own * w_at.spatial[a];
    }
    for (i64 c = 0; inside && c < inputs; ++c) {
      sum += widen(x[x_offset + c * x_at.channel]) * widen(w[w_offset + c * (kTransposed ? w_at.batch : w_at.channel)]);
    }
  }
  *y = narrow<T>(sum);
}
