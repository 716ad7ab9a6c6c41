import numpy as np
import pytest

import ferrule
from support import check, check_op, const, inferred, make_model, node, one_node, run_node, run_onnxruntime, typed


def normal(rng, *shape):
    return rng.normal(size=shape).astype("f4")


def random_window(rng):
    """The spatial sizes of an input, and attributes whose every window meets it."""
    rank = rng.integers(1, 4)
    kernel, dilations = rng.integers(1, 4, rank), rng.integers(1, 3, rank)
    attrs = {"kernel_shape": kernel, "strides": rng.integers(1, 4, rank), "dilations": dilations}
    attrs["pads"] = rng.integers(0, np.tile(kernel, 2))
    sizes = (kernel - 1) * dilations + rng.integers(2, 24 // rank, rank)
    return sizes, {name: values.tolist() for name, values in attrs.items()}


def check_in_both_precisions(op, *inputs, **attrs):
    """ONNX Runtime's float32 result is the reference for the plain float64 loops too."""
    expected = run_onnxruntime(*one_node(op, *inputs, **attrs))
    check_op(op, *inputs, reference=expected, atol=1e-4, **attrs)
    wide = [getattr(x, "value", x).astype("f8") for x in inputs]
    check_op(op, *wide, reference=[y.astype("f8") if y.dtype == "f4" else y for y in expected], atol=1e-4, **attrs)


@pytest.mark.parametrize("case", range(25))
def test_convolutions_match_onnxruntime(rng, case):
    sizes, attrs = random_window(rng)
    groups, inputs, outputs = (int(n) for n in rng.integers(1, 4, 3))
    wrap = const if case % 2 else np.asarray
    x, bias = normal(rng, 2, groups * inputs, *sizes), normal(rng, groups * outputs)
    w = normal(rng, groups * outputs, inputs, *attrs["kernel_shape"])
    check_in_both_precisions("Conv", x, wrap(w), bias, group=groups, **attrs)
    w = normal(rng, groups * inputs, outputs, *attrs["kernel_shape"])
    extra = rng.integers(0, attrs["strides"]).tolist()
    check_in_both_precisions("ConvTranspose", x, wrap(w), bias, group=groups, output_padding=extra, **attrs)


@pytest.mark.parametrize("auto_pad", ["VALID", "SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_auto_pad_puts_the_odd_cell_on_the_right_side(rng, op, auto_pad):
    check_op(op, normal(rng, 1, 2, 7, 8), normal(rng, 2, 2, 4, 3), strides=[2, 2], auto_pad=auto_pad)


def test_wide_conv_with_packed_weights(rng):
    check_op("Conv", normal(rng, 1, 32, 30, 30), const(normal(rng, 32, 32, 3, 3) / 17), pads=[1] * 4, atol=1e-4)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_conv_of_no_channels_is_its_bias(dtype):
    bias = np.array([1, 2], dtype)
    expected = np.broadcast_to(bias[:, None], (1, 2, 3))
    check_op("Conv", np.zeros((1, 0, 5), dtype), np.zeros((2, 0, 3), dtype), bias, reference=[expected])
    check_op("Conv", np.zeros((0, 1, 5), dtype), np.zeros((2, 1, 3), dtype), reference=[np.zeros((0, 2, 3), dtype)])


@pytest.mark.parametrize("case", range(20))
def test_pools_match_onnxruntime(rng, case):
    sizes, attrs = random_window(rng)
    x = normal(rng, 2, 3, *sizes)
    attrs["ceil_mode"] = case % 2
    check_in_both_precisions("MaxPool", x, **attrs)
    check_in_both_precisions("MaxPool", x, outputs=2, storage_order=case // 2 % 2, **attrs)
    check_in_both_precisions("AveragePool", x, count_include_pad=case // 2 % 2, **attrs)
    check_in_both_precisions("LpPool", x, p=1 + case % 3, **attrs)
    for dtype in ("int8", "uint8"):
        check_op("MaxPool", rng.integers(0, 256, x.shape).astype(dtype), **attrs)


@pytest.mark.parametrize("op", ["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"])
def test_global_pools_match_onnxruntime(rng, op):
    check_op(op, normal(rng, 2, 3, 4, 5), opset=21)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_deform_conv_by_whole_pixels_is_a_shifted_conv(rng, rank):
    x, w = normal(rng, 2, 4, *[5] * rank), normal(rng, 6, 2, *[2] * rank)
    offsets = np.zeros((2, 2**rank, rank, *[4] * rank), "f4")
    offsets[:, :, 0] = 1
    shifted = np.concatenate([x[:, :, 1:], np.zeros_like(x[:, :, :1])], axis=2)
    expected = run_onnxruntime(*one_node("Conv", shifted, w, group=2))
    check_op("DeformConv", x, w, offsets.reshape(2, -1, *[4] * rank), group=2, reference=expected)


def test_deform_conv_matches_the_reference(rng):
    inputs = [normal(rng, *shape) for shape in [(2, 4, 5, 6), (2, 2, 2, 3), (2, 24, 3, 3), (2,), (2, 12, 3, 3)]]
    attrs = {"group": 2, "offset_group": 2, "strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 1]}
    check_op("DeformConv", *inputs, reference="onnx", **attrs)


def test_windows_keep_symbols():
    x = typed("f4", "n", 3, "h", "w")
    assert inferred("Conv", x, typed("f4", 8, 3, 3, 3), pads=[1] * 4) == ["float32[n,8,h,w]"]
    assert inferred("MaxPool", x, kernel_shape=[3, 3], auto_pad="SAME_UPPER") == ["float32[n,3,h,w]"]


@pytest.mark.parametrize(
    ("weights", "attrs", "message"),
    [
        ((2, 3, 3), {}, "channels differ"),
        ((3, 2, 3), {"group": 2}, "do not divide into 2 groups"),
        ((2, 4, 3), {"group": 0}, "not positive"),
        ((2, 4, 9), {}, "does not fit"),
        ((2, 4, 0), {}, "is empty"),
        ((2, 4, 3, 3), {}, "one rank"),
        ((2, 4, 3), {"strides": [0]}, "strides"),
        ((2, 4, 3), {"pads": [1]}, "must have 2 elements"),
        ((2, 4, 3), {"pads": [2**62, 0]}, "must lie between"),
        ((2, 4, 3), {"kernel_shape": [2]}, "the kernel has the shape"),
        ((2, 4, 3), {"auto_pad": "SAME"}, "not one of"),
    ],
)
def test_bad_geometry_is_named(weights, attrs, message):
    with pytest.raises(ferrule.Error, match=message):
        run_node("Conv", np.zeros((1, 4, 5), "f4"), np.zeros(weights, "f4"), **attrs)


@pytest.mark.parametrize("wrap", [np.asarray, const])
def test_unpool_counts_indices_in_the_given_output_shape(wrap):
    x, indices = np.float32([[[[1, 2], [3, 4]]]]), np.int64([[[[5, 7], [13, 15]]]])
    (y,) = check_op("MaxUnpool", x, indices, wrap(np.int64([1, 1, 5, 5])), kernel_shape=[2, 2], strides=[2, 2])
    assert np.flatnonzero(y).tolist() == [5, 7, 13, 15]


def test_an_average_does_not_count_the_cells_that_ceil_mode_adds(rng):
    attrs = {"kernel_shape": [5] * 3, "strides": [3] * 3, "dilations": [2] * 3, "ceil_mode": 1, "count_include_pad": 1}
    check_op("AveragePool", rng.random((1, 1, 14, 14, 14), np.float32), **attrs)


def test_unpool_refuses_an_index_outside():
    with pytest.raises(ferrule.Error, match="out of range"):
        run_node("MaxUnpool", np.ones((1, 1, 1), "f4"), np.full((1, 1, 1), 2), kernel_shape=[2])


def test_zeros_that_pad_adds_count_in_a_max_pool():
    x = np.full((1, 1, 2, 2), -1, "f4")
    nodes = [node("Pad", "x pads", "p"), node("MaxPool", "p", "y", kernel_shape=[2, 2], strides=[2, 2])]
    check(make_model(nodes, {"x": x}, "y", {"pads": [0, 0, 1, 1] * 2}), {"x": x}, reference=[np.zeros_like(x)])
