// Resize, from a table of taps. The host defines T, and kBlends, which is false if each position has one tap.
template <class Element>
Element resized(const Element* x, const Tap* taps, i64 item, const Resizing& resizing) {
  i64 combinations = 1;
  for (int a = 0; a < resizing.count; ++a) combinations *= resizing.axes[a].width;
  Wide<Element> sum = 0;
  for (i64 combination = 0; combination < combinations; ++combination) {
    i64 rest = combination, offset = 0;
    Wide<Element> weight = 1;
    for (int a = 0; a < resizing.count; ++a) {
      const auto& axis = resizing.axes[a];
      const Tap tap = taps[axis.first + item / axis.inner % axis.output * axis.width + take(rest, axis.width)];
      offset += tap.offset;
      if constexpr (kBlends) weight *= Wide<Element>(tap.weight);
    }
    if constexpr (!kBlends) {
      return x[offset];
    } else if (weight != 0) {
      sum += weight * widen(x[offset]);
    }
  }
  return narrow<Element>(sum);
}

KERNEL(T* y, const T* x, const Tap* taps, i64 count, Walk kept, Resizing resizing) {
  const i64 i = item_index();
  if (i < count) y[i] = resized(x + kept.offset(i), taps, i, resizing);
}
