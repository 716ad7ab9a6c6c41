// Gathers and scatters. The host defines T, Index, kGathers, and for a scatter kJoins and join(old, update).

/// The offset into the data, or -1 if an index is out of range.
inline i64 locate(const Addressing& addressing, const Index* indices, i64 item) {
  i64 offset = addressing.data.offset(item);
  indices += addressing.indices.offset(item);
  for (int k = 0; k < addressing.picked.rank; ++k) {
    const i64 size = addressing.picked.sizes[k], index = indices[k];
    if (index < -size || index >= size) return -1;
    offset += (index < 0 ? index + size : index) * addressing.picked.strides[k];
  }
  return offset;
}

/// `Bits` is an unsigned integer of the size of an element.
template <class Bits>
void join_atomically(T* target, T update) {
  Bits seen = *reinterpret_cast<volatile Bits*>(target), expected;
  do {
    T element;
    memcpy(&element, &(expected = seen), sizeof element);
    element = narrow<T>(join(widen(element), widen(update)));
    memcpy(&seen, &element, sizeof element);
    seen = atomicCAS(reinterpret_cast<Bits*>(target), expected, seen);
  } while (seen != expected);
}

template <class Element>
void scatter(Element* target, Element update) {
  if constexpr (!kJoins) {
    *target = update;
  } else if constexpr (sizeof(Element) == 2) {
    join_atomically<unsigned short>(target, update);
  } else if constexpr (sizeof(Element) == 4) {
    join_atomically<unsigned>(target, update);
  } else {
    join_atomically<u64>(target, update);
  }
}

KERNEL(T* to, const T* from, const Index* indices, Fault fault, i64 count, Addressing addressing) {
  const i64 i = item_index();
  if (i >= count) return;
  const i64 offset = locate(addressing, indices, i);
  if (offset < 0) fault.raise();
  if constexpr (kGathers) {
    to[i] = offset < 0 ? T() : from[offset];
  } else if (offset >= 0) {
    scatter(to + offset, from[i]);
  }
}
