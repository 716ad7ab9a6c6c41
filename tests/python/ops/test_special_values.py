"""NaN, infinities, and numbers at either end of a dtype's range."""

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from support import check, check_op, const, make_model, node, run_node

FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]
SPECIAL = [np.inf, -np.inf, np.nan, 1]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("place", range(4))
def test_nan_wins_a_max_pool_wherever_it_lies(dtype, place):
    x = np.insert([9.0, 3, 2], place, np.nan).astype(dtype).reshape(1, 1, 4)
    nan = np.full((1, 1, 1), np.nan, dtype)
    check_op("MaxPool", x, kernel_shape=[4], reference=[nan])
    check_op("MaxPool", x, kernel_shape=[4], outputs=2, reference=[nan, np.full((1, 1, 1), place)])
    check_op("GlobalMaxPool", x, reference=[nan])


def test_a_max_pool_gives_the_index_of_the_first_nan():
    x = np.float32([[[9, np.nan, 3, np.nan]]])
    assert run_node("MaxPool", x, kernel_shape=[4], outputs=2)[1].item() == x.argmax()


@pytest.mark.parametrize("sizes", [(70,), (9, 37), (4, 5, 19)])
@pytest.mark.parametrize("stride", [1, 2])
def test_nan_reaches_only_its_windows_of_a_max_pool(rng, sizes, stride):
    x = rng.standard_normal((2, 3, *sizes), np.float32)
    x.flat[rng.choice(x.size, 12)] = [np.nan, np.inf, -np.inf] * 4
    rank = len(sizes)
    padded = np.pad(x, [(0, 0)] * 2 + [(1, 1)] * rank, constant_values=-np.inf)
    windows = sliding_window_view(padded, [3] * rank, range(2, 2 + rank))
    y = windows.max(tuple(range(-rank, 0)))[(..., *[slice(None, None, stride)] * rank)]
    check_op("MaxPool", x, kernel_shape=[3] * rank, strides=[stride] * rank, pads=[1] * 2 * rank, reference=[y])


@pytest.mark.parametrize("place", range(4))
def test_nan_wins_in_a_region(place):
    x, nan = np.insert(np.float32([9, 3, 2]), place, np.nan).reshape(1, 1, 2, 2), np.full((1, 1, 1, 1), np.nan, "f4")
    check_op("MaxRoiPool", x, np.float32([[0, 0, 0, 1, 1]]), pooled_shape=[1, 1], reference=[nan])
    check_op("RoiAlign", x, np.float32([[0, 0, 2, 2]]), np.int64([0]), mode="max", reference=[nan])


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_region_that_leaves_the_image_does_not_read_its_first_pixel(rng, mode, value):
    x, regions = rng.random((1, 2, 8, 8), np.float32), [np.float32([[5, 5, 14, 14]]), np.int64([0])]
    attrs = {"mode": mode, "output_height": 3, "output_width": 3, "opset": 16}
    expected = check_op("RoiAlign", x, *regions, **attrs)
    x[..., 0, :] = x[..., 0] = value
    check_op("RoiAlign", x, *regions, reference=expected, **attrs)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("alpha", "limits"), [(1.0, [np.inf, 0]), (1.7, [np.inf, 0]), (-2.0, [0, -np.inf])])
def test_swish_has_its_limits_at_infinity(dtype, alpha, limits):
    x = np.array([np.inf, -np.inf, np.nan, 0], dtype)
    check_op("Swish", x, alpha=alpha, reference=[np.array([*limits, np.nan, 0], dtype)])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("bounds", [(None, None), (0, None), (None, 2)])
@pytest.mark.parametrize("wrap", [np.asarray, const])
def test_a_bound_that_clip_is_not_given_is_the_last_finite_number(dtype, bounds, wrap):
    x, given = np.array(SPECIAL, dtype), [None if bound is None else wrap(dtype(bound)) for bound in bounds]
    check_op("Clip", x, *given, rtol=0, atol=0)


def test_clip_keeps_its_default_bounds_in_a_fused_loop_and_in_bfloat16():
    feeds = {"x": np.float32(SPECIAL)}
    check(make_model([node("Neg", "x", "n"), node("Clip", "n", "c"), node("Abs", "c", "y")], feeds, "y"), feeds)
    x, limits = np.array(SPECIAL, ml_dtypes.bfloat16), ml_dtypes.finfo(ml_dtypes.bfloat16)
    check_op("Clip", x, reference=[np.array([limits.max, limits.min, np.nan, 1], x.dtype)], rtol=0)


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_the_first_clip_has_the_bounds_of_float32(dtype):
    check_op("Clip", np.array(SPECIAL, dtype), opset=6, reference="onnx")


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("bounds", [(np.nan, 1), (0, np.nan)])
def test_a_bound_that_is_nan_makes_every_result_of_clip_nan(dtype, bounds):
    check_op("Clip", np.array(SPECIAL, dtype), *np.array(bounds, dtype), reference="onnx")


def rows_at_the_limits(dtype):
    """Rows whose sums or squares leave the range, beside ordinary and special ones."""
    large, small = float(ml_dtypes.finfo(dtype).max) / 4, float(ml_dtypes.finfo(dtype).smallest_normal) * 8
    rows = [[large, -large, large / 2], [small, 2 * small, -small], [3, -4, 12], [0, 0, 0], [1, np.inf, 2]]
    return np.array([*rows, [1, np.nan, 2]], dtype)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("dtype", FLOATS)
def test_norms_neither_overflow_nor_vanish_on_the_way(dtype):
    x, close = (
        rows_at_the_limits(dtype),
        {"reference": "onnx", "rtol": 2 * float(ml_dtypes.finfo(dtype).eps), "atol": 0},
    )
    check_op("ReduceL2", x, const([1]), **close)
    check_op("ReduceL2", x.T.copy(), const([0]), keepdims=0, **close)
    check_op("ReduceL2", np.stack([x, x]), const([0, 2]), **close)
    for p in (1, 2):
        check_op("LpNormalization", x, p=p, **close)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_mean_is_finite_even_if_the_sum_is_not(dtype):
    large = np.finfo(dtype).max * 0.75
    x = np.array([[large] * 4, [-large, -large, -large, large], [1, 2, 3, 4], [large, large, large, -np.inf]], dtype)
    check_op("ReduceMean", x, const([1]), reference="onnx", rtol=1e-3)
    check_op("ReduceMean", np.stack([x, x]), const([0, 2]), reference="onnx", rtol=1e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("shape", "axis"), [((2, 700), 1), ((9, 5), 1), ((5, 300), 0)])
def test_log_softmax_keeps_the_logarithm_of_a_likely_class(rng, dtype, shape, axis):
    x = rng.uniform(-45, -25, shape).astype(dtype)
    np.moveaxis(x, axis, 0)[3] = 0
    check_op("LogSoftmax", x, axis=axis, reference="onnx", atol=0)
