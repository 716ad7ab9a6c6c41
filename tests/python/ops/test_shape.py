"""Shape and movement ops: results against NumPy and ONNX Runtime, symbolic inference, and errors."""

import ml_dtypes
import numpy as np
import pytest

import ferrule
from support import check, check_op, const, inferred, load, make_model, node, run_node, typed

END = 2**63 - 1
DTYPES = [np.bool_, np.uint8, np.float16, np.float32, np.int64, "string", ml_dtypes.int4]


def ints(*values):
    return np.array(values, np.int64)


def sample(rng, shape, dtype=np.float32):
    numbers = rng.integers(0, 2 if dtype is np.bool_ else 7 if dtype is ml_dtypes.int4 else 100, shape)
    return np.array(numbers.astype(str), object) if dtype == "string" else np.array(numbers).astype(dtype)


def cases(count, lowest_rank=1, smallest=0):
    """Seeded arrays of all kinds of element, with the generator that made them."""
    for seed in range(count):
        rng = np.random.default_rng(seed)
        shape = rng.integers(smallest if seed % 4 == 0 else 1, 6, rng.integers(lowest_rank, 5))
        yield rng, sample(rng, shape, DTYPES[seed % len(DTYPES)])


def zero_of(x):
    return np.array("" if x.dtype == object else 0, x.dtype)


def test_transpose_tile_and_expand_match_numpy():
    for rng, x in cases(21, lowest_rank=0):
        perm = rng.permutation(x.ndim).tolist()
        check_op("Transpose", x, perm=perm, reference=[x.transpose(perm)])
        repeats = rng.integers(0, 4, x.ndim)
        check_op("Tile", x, repeats, reference=[np.tile(x, repeats)])
        target = [2, *(3 if size == 1 else 1 for size in x.shape)]
        check_op(
            "Expand", x, const(ints(*target)), reference=[np.broadcast_to(x, np.broadcast_shapes(x.shape, target))]
        )


def test_views_keep_every_kind_of_element():
    for _, x in cases(7, smallest=1):
        check_op("Identity", x, reference=[x])
        check_op("Reshape", x, ints(0, -1), reference=[x.reshape(len(x), -1)])
        check_op("Flatten", x, axis=x.ndim, reference=[x.reshape(-1, 1)])
        check_op("Unsqueeze", x, ints(-1, 0), reference=[x[None, ..., None]])
        check_op("Squeeze", x[None], reference=[np.asarray(x.squeeze())])
        check_op("Shape", x, start=-2, reference=[ints(*x.shape[-2:])])
        check_op("Size", x, reference=[np.int64(x.size)])


def test_slice_clamps_its_bounds_as_onnxruntime_does():
    rng = np.random.default_rng(0)
    bounds = [*range(-7, 8), -END - 1, -5 * 2**60, 2**40]
    for _ in range(60):
        x = sample(rng, rng.integers(1, 6, 3))
        axes = rng.permutation(3)[:2] - 3
        check_op("Slice", x, rng.choice(bounds, 2), rng.choice(bounds, 2), axes, rng.choice([1, 1, -1, 2, -3], 2))


@pytest.mark.parametrize("step", [END, -END - 1])
def test_slice_takes_one_element_with_a_vast_step(step):
    x = np.arange(12).reshape(4, 3)
    check_op("Slice", x, ints(2), ints(step), ints(0), ints(step), reference=[x[2:3]])


def test_concat_undoes_split():
    for rng, x in cases(21):
        axis = int(rng.integers(-x.ndim, x.ndim))
        cuts = np.sort(rng.integers(0, x.shape[axis] + 1, 2))
        parts = np.split(x, cuts, axis)
        check_op("Split", x, ints(*(part.shape[axis] for part in parts)), axis=axis, outputs=3, reference=parts)
        check_op("Concat", *parts, axis=axis, reference=[x])


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pad_crops_and_then_pads_as_numpy_does(mode):
    for rng, x in cases(21, smallest=2):
        pads = rng.integers(0, 12 if x.ndim < 3 else 4, (2, x.ndim))
        pads[rng.integers(2), np.argmax(x.shape)] = -(max(x.shape) // 2)
        kept = x[tuple(slice(max(-a, 0), size + min(b, 0)) for size, a, b in zip(x.shape, *pads))]
        positions = np.pad(np.arange(1, kept.size + 1).reshape(kept.shape), np.maximum(pads, 0).T, mode)
        check_op("Pad", x, pads.ravel(), mode=mode, reference=[np.append(zero_of(x), kept)[positions]])


def test_pad_fills_with_its_constant_where_nothing_is_left():
    fill = np.float32(7)
    check_op("Pad", np.ones(3, np.float32), ints(-5, 4), fill, reference=[np.full(2, fill)])
    check_op("Pad", np.ones((0, 2), np.float32), ints(1, 0, 1, 1), fill, reference=[np.full((2, 3), fill)])
    words = np.array(["a"], object)
    check_op("Pad", words, ints(1, 0), np.array("-", object), reference=[np.array(["-", "a"], object)])


def test_large_copies_are_right_on_several_threads():
    x = sample(np.random.default_rng(0), (3, 200, 300))
    nodes = [
        node("Transpose", "x", "t", perm=[2, 0, 1]),
        node("Pad", "t pads", "p", mode="reflect"),
        node("Concat", "p p", "c", axis=1),
        node("Trilu", "c", "y"),
    ]
    check(make_model(nodes, {"x": x}, "y", {"pads": ints(5, 1, 9, 3, 2, 0)}), {"x": x}, threads=3)


def test_trilu_takes_any_diagonal():
    for rng, x in cases(14, lowest_rank=2):
        for k in (rng.integers(-5, 6), END, -END - 1):
            rows, columns = np.indices(x.shape[-2:])
            for upper, keep in ((1, columns - rows >= k), (0, columns - rows <= k)):
                check_op("Trilu", x, np.int64(k), upper=upper, reference=[np.where(keep, x, zero_of(x))])


def test_block_and_sequence_ops_match_onnxruntime():
    rng = np.random.default_rng(0)
    x = sample(rng, (2, 18, 3, 6))
    check_op("DepthToSpace", x, blocksize=3)
    check_op("DepthToSpace", x, blocksize=3, mode="CRD")
    check_op("SpaceToDepth", x, blocksize=3)
    check_op("ReverseSequence", x, ints(18, 5), batch_axis=0, time_axis=1)
    check_op("ReverseSequence", sample(rng, (4, 3), "string"), ints(1, 4, 3))
    check_op("CenterCropPad", x, ints(7, 6), axes=[1, -2], reference="onnx")
    check_op(
        "Col2Im", sample(rng, (2, 12, 12)), ints(6, 5), ints(2, 3), strides=[2, 1], dilations=[1, 2], pads=[0, 1, 1, 2]
    )


def test_range_is_exact_at_the_limits_of_int64():
    check_op("Range", *map(np.int64, (-END - 1, END, 2**62)), reference=[ints(-(2**63), -(2**62), 0, 2**62)])
    check_op("Range", *map(np.int64, (END, -END, -END - 1)), reference=[ints(END, -1)])
    check_op("Range", *map(np.int16, (5, 1, 1)), reference=[np.zeros(0, np.int16)])
    check_op("Range", *map(np.float64, (1, 0, -0.3)), reference=[np.arange(1, 0, -0.3)])


@pytest.mark.parametrize("dtype", [np.bool_, np.float16, np.int64, ml_dtypes.int4, ml_dtypes.uint2])
def test_constant_of_shape_takes_its_dtype_from_the_value(dtype):
    for shape in ([], [0, 2], [3, 3]):
        check_op("ConstantOfShape", ints(*shape), value=np.ones(1, dtype), reference=[np.ones(shape, dtype)])


def test_one_hot_is_all_off_for_an_index_out_of_range():
    expected = np.array([["-", "-", "x"], ["-", "-", "-"], ["-", "-", "-"], ["x", "-", "-"]], object)
    check_op("OneHot", ints(-1, 3, -4, 0), np.float32(3), np.array(["-", "x"], object), reference=[expected])


# Symbolic inference


def inferred_type(nodes, inputs, **constants):
    """The type of "y"."""
    constants = {name: np.array(value, np.int64) for name, value in constants.items()}
    return load(make_model(nodes, inputs, "y", constants)).outputs[0].type


def test_splitting_attention_heads_and_merging_them_stays_exact():
    nodes = [
        node("Shape", "x", "shape"),
        node("Gather", "shape zero", "batch"),
        node("Unsqueeze", "batch first", "batches"),
        node("Slice", "shape second third", "lengths"),
        node("Concat", "batches lengths heads", "split", axis=0),
        node("Reshape", "x split", "h"),
        node("Reshape", "h rows", "matrix"),
        node("Shape", "h", "whole"),
        node("Reshape", "matrix whole", "again", allowzero=1),
        node("Transpose", "again", "y", perm=[0, 2, 1, 3]),
    ]
    constants = {"zero": 0, "first": [0], "second": [1], "third": [2], "heads": [-1, 8], "rows": [-1, 32]}
    assert inferred_type(nodes, {"x": typed("float32", "b", "n", 32)}, **constants) == "float32[b,4,n,8]"


def test_dims_pass_through_split_transpose_and_expand():
    nodes = [
        node("Shape", "x", "shape"),
        node("Split", "shape", "a b", num_outputs=2),
        node("Expand", "b two", "bb"),
        node("Concat", "a bb a", "abba", axis=0),
        node("Reshape", "abba square", "matrix"),
        node("Transpose", "matrix", "turned"),
        node("Reshape", "turned flat", "dims"),
        node("ConstantOfShape", "dims", "y"),
    ]
    x = typed("float32", "m", "n")
    assert inferred_type(nodes, {"x": x}, two=[2], square=[2, 2], flat=[-1]) == "float32[m,n,n,m]"


def test_range_up_to_a_dim_has_that_length():
    nodes = [node("Size", "x", "size"), node("Range", "zero size one", "y")]
    assert inferred_type(nodes, {"x": typed("float32", "n")}, zero=0, one=1) == "int64[n]"


def test_reshape_does_not_trust_an_entry_that_may_be_zero():
    nodes = [node("Shape", "other", "n"), node("Concat", "n rest", "shape", axis=0), node("Reshape", "x shape", "y")]
    inputs = {"x": typed("float32", 2, 3), "other": typed("float32", "n")}
    # The first dim is shown as "n" all the same, so this asks whether folding takes it for that.
    sizes = [node("Shape", "y", "rows", end=1), node("Equal", "rows n", "is_n")]
    model = make_model(nodes + sizes, inputs, "is_n", {"rest": ints(-1)})
    check(model, {"x": np.ones((2, 3), np.float32), "other": np.ones(0, np.float32)}, reference=[np.array([False])])
    feeds = {"x": np.ones((2, 3), np.float32), "other": np.ones(0, np.float32)}
    check(make_model(nodes, inputs, "y", {"rest": ints(-1)}), feeds, reference=[feeds["x"]])


def test_minus_one_cancels_a_sum():
    nodes = [node("Pad", "x pads", "p"), node("Slice", "p start end", "s"), node("Reshape", "s shape", "y")]
    constants = {"pads": [-1, 0, 0, -1, 0, 0], "start": [0], "end": [END], "shape": [0, -1]}
    assert inferred_type(nodes, {"x": typed("float32", "n", 4, 5)}, **constants) == "float32[n-2,20]"


def test_ranks_are_known_before_contents():
    x, pair = typed("float32", "n", 1, 4), typed("int64", 2)
    for op, rank in (("Reshape", 2), ("Unsqueeze", 5), ("Squeeze", 1), ("Expand", 3)):
        assert inferred(op, x, pair)[0].count(",") == rank - 1
    assert inferred("Squeeze", x) == ["float32[...]"]
    assert inferred("Size", typed("float32", ranked=False)) == ["int64[]"]
    assert inferred("Reshape", typed("float32", ranked=False), const(ints(2, 3))) == ["float32[2,3]"]


# Errors

X = np.zeros((2, 3), np.float32)
IMAGE = np.zeros((1, 3, 2, 2), np.float32)


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "message"),
    [
        ("Reshape", [X, ints(4, -1)], {}, r"cannot reshape \[2,3\] to \[4,-1\]"),
        ("Reshape", [X, ints(-1, -1)], {}, "more than one -1"),
        ("Reshape", [X, ints(-2, -3)], {}, "negative size"),
        ("Reshape", [X, ints(2, 3, 0)], {}, "no dim"),
        ("Reshape", [X[:0], ints(0, -1)], {}, "could be any size"),
        ("Reshape", [X, ints(2**62, 2**62)], {}, "overflows"),
        ("Squeeze", [X, ints(0)], {}, "not of size 1"),
        ("Unsqueeze", [X, ints(1, -3)], {}, "given twice"),
        ("Flatten", [X], {"axis": 3}, "out of range"),
        ("Transpose", [X], {"perm": [0]}, "does not list"),
        ("Concat", [X, X.T], {"axis": 0}, "shapes differ"),
        ("Split", [X, ints(3, -1)], {"outputs": 2}, "cannot split"),
        ("Split", [X], {"outputs": 4, "num_outputs": 4}, "cannot split"),
        ("Slice", [X, ints(0), ints(1), ints(0), ints(0)], {}, "step"),
        ("Slice", [X, ints(0), ints(1, 1)], {}, "one entry for each"),
        ("Expand", [X, ints(2)], {}, "do not broadcast"),
        ("Tile", [X, ints(1, -1)], {}, "negative"),
        ("Tile", [X, ints(END, 1)], {}, "overflows"),
        ("ConstantOfShape", [ints(-5 * 2**60)], {}, "negative"),
        ("Range", [np.int64(0), np.int64(1), np.int64(0)], {}, "delta is 0"),
        ("Range", [np.float32(0), np.float32("nan"), np.float32(1)], {}, "no length"),
        ("Pad", [X, ints(-3, 0, 0, 0)], {}, "crop more"),
        ("Pad", [X, ints(1, 1)], {}, "two for each"),
        ("Pad", [X[:0], ints(1, 0, 0, 0)], {"mode": "edge"}, "nothing is left"),
        ("Pad", [X, ints(0, 0, 0, 0)], {"mode": "mirror"}, "mode must be"),
        ("DepthToSpace", [IMAGE], {"blocksize": 2}, "not a multiple"),
        ("SpaceToDepth", [IMAGE], {"blocksize": 0}, "blocksize"),
        ("ReverseSequence", [X, ints(1, 3, 1)], {}, "out of range"),
        ("Col2Im", [IMAGE[0], const(ints(5)), const(ints(3))], {}, "does not hold"),
        ("Col2Im", [IMAGE[0], ints(5), ints(3)], {}, "cannot reshape"),
        ("OneHot", [ints(0), np.int64(2), X[0]], {}, "must be a pair"),
    ],
)
def test_bad_input_is_an_error_that_names_the_node(op, inputs, attrs, message):
    with pytest.raises(ferrule.Error, match=f"the_node.*{message}"):
        run_node(op, *inputs, **attrs)
