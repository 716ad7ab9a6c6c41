"""NumPy's indexing, as ops."""

from typing import Any

import numpy as np

from ferrule._apply import apply, has_no_dtype, is_traced

_FAR = np.iinfo(np.int64).max


def index(x: Any, key: Any) -> Any:
    """Takes integers, slices, None, an ellipsis, and one array of integers or one mask."""
    items = [_normal(item) for item in (key if isinstance(key, tuple) else (key,))]
    _check_arrays(items)
    used = sum(map(_axes_of, items))
    if x.shape is not None and used > len(x.shape):
        raise IndexError(f"{used} indices are too many for the shape {x.shape}")
    skipped = x.ndim - used if any(item is ... for item in items) else 0

    # From the right, so that the axes still to come stay where they are.
    shape, axis = x.shape, used + skipped
    for item in reversed(items):
        axis -= skipped if item is ... else _axes_of(item)
        size = shape[axis] if shape is not None and axis < len(shape) and isinstance(shape[axis], int) else None
        if item is None:
            (x,) = apply("Unsqueeze", [x, [axis]])
        elif isinstance(item, slice):
            x = _slice(x, axis, item, size)
        elif _is_mask(item):
            x = _select(x, axis, item)
        elif item is not ...:
            if isinstance(item, int) and size is not None and not -size <= item < size:
                raise IndexError(f"index {item} is out of range for axis {axis}, whose size is {size}")
            (x,) = apply("Gather", [x, item], {"axis": axis})
    return x


def _normal(item: Any) -> Any:
    if item is None or item is ... or isinstance(item, slice) or is_traced(item):
        return item
    array = np.asarray(item.numpy() if hasattr(item, "numpy") else item)
    if array.dtype.kind == "b" and array.ndim > 0:
        return array
    if array.dtype.kind not in "iu" and array.size > 0:
        raise IndexError(f"an index is an integer, a slice, None, ..., integers or a mask, not {item!r}")
    return array.item() if array.ndim == 0 else array.astype(np.int64)


def _is_mask(item: Any) -> bool:
    return bool(getattr(item, "dtype", None) == np.dtype(bool))


def _axes_of(item: Any) -> int:
    return 0 if item is None or item is ... else item.ndim if _is_mask(item) else 1


def _check_arrays(items: list[Any]) -> None:
    """NumPy pairs up several arrays, and moves an array's axes to the front if a slice parts it from an integer."""
    if sum(item is ... for item in items) > 1:
        raise IndexError("an index has at most one ellipsis")
    picks = [i for i, item in enumerate(items) if not (item is None or item is ... or isinstance(item, slice))]
    arrays = [i for i in picks if not has_no_dtype(items[i]) and getattr(items[i], "shape", None) != ()]
    if len(arrays) > 1 or (arrays and picks[-1] - picks[0] >= len(picks)):
        raise IndexError("an index has at most one array, with any integers next to it; index in steps instead")


def _slice(x: Any, axis: int, part: slice, size: int | None) -> Any:
    start, stop, step = part.start, part.stop, 1 if part.step is None else int(part.step)
    if start is None and stop is None and step == 1:
        return x
    if size is not None and not is_traced([start, stop]) and not range(size)[part]:
        start = stop = 0  # Going backwards, Slice would move a start from before the first element onto it.
    start = (0 if step > 0 else _FAR) if start is None else _normal(start)
    stop = (_FAR if step > 0 else -_FAR) if stop is None else _normal(stop)
    return apply("Slice", [x, [start], [stop], [axis], [step]])[0]


def _select(x: Any, axis: int, mask: Any) -> Any:
    covered = x.shape[axis : axis + mask.ndim] if x.shape is not None else ()
    if any(a != b for a, b in zip(covered, mask.shape) if isinstance(a, int) and isinstance(b, int)):
        raise IndexError(f"a mask of the shape {mask.shape} does not fit the dims {covered}")
    if mask.ndim > 1:
        x, mask = x.reshape(*x.shape[:axis], -1, *x.shape[axis + mask.ndim :]), mask.reshape(-1)
    return apply("Compress", [x, mask], {"axis": axis})[0]
