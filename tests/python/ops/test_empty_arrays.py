"""Empty inputs and results that real models meet, as when a detector finds nothing."""

import numpy as np
import pytest

import ferrule
from support import assert_close, check, check_op, const, inferred, load, make_model, node, run, run_node, typed


def with_open_dims(nodes, feeds, outputs):
    return make_model(nodes, {name: typed(x.dtype, *[None] * x.ndim) for name, x in feeds.items()}, outputs)


@pytest.mark.parametrize(
    ("shapes", "axis"),
    [
        ([(0, 0, 0), (1, 2, 2)], 0),
        ([(1, 2, 2), (0, 0, 0)], 0),
        ([(2, 1), (5, 0), (2, 3), (0, 0)], -1),
        ([(0, 3), (0, 2)], 0),
    ],
)
def test_concat_ignores_the_other_sizes_of_a_part_of_no_length(rng, shapes, axis):
    feeds = {f"x{i}": rng.random(shape, np.float32) for i, shape in enumerate(shapes)}
    nodes = [node("Concat", list(feeds), "y", axis=axis), node("Shape", "y", "shape")]
    expected = check(with_open_dims(nodes, feeds, "y shape"), feeds)
    check(make_model(nodes, feeds, "y shape"), feeds, reference=expected)
    check_op("ConcatFromSequence", list(feeds.values()), axis=axis, reference=expected[:1])


def test_concat_infers_only_sizes_that_hold_whichever_parts_are_empty():
    assert inferred("Concat", typed("float32", "n", 3), typed("float32", 2, 4), axis=0) == ["float32[n+2,4]"]
    feeds = {"a": np.zeros((0, 3), np.float32), "b": np.ones((2, 4), np.float32)}
    types = {"a": typed("float32", "n", 3), "b": typed("float32", "m", "k")}
    model = make_model([node("Concat", "a b", "y", axis=0), node("Shape", "y", "shape")], types, "shape")
    check(model, feeds, reference=[np.int64([2, 4])])


def test_concat_refuses_an_empty_part_that_would_leave_a_gap():
    with pytest.raises(ferrule.Error, match="shapes differ off axis 0"):
        run_node("Concat", np.zeros((3, 0), np.float32), np.zeros((1, 2), np.float32), axis=0)


def test_the_gradient_of_an_empty_part_has_its_shape():
    feeds = {"a": np.zeros((0, 0), np.float32), "b": np.ones((2, 3), np.float32)}
    model = with_open_dims([node("Concat", "a b", "y", axis=0), node("ReduceSum", "y", "loss")], feeds, "loss")
    assert_close(run(ferrule.grad(load(model), of="loss", wrt=["a", "b"]), feeds)[-2:], list(feeds.values()))


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "LpPool"])
@pytest.mark.parametrize(("kernel", "stride", "ceil_mode"), [(3, 1, 0), (4, 2, 0), (3, 1, 1), (5, 2, 1)])
def test_a_pool_whose_window_has_no_position_is_empty(op, kernel, stride, ceil_mode):
    feeds = {"x": np.ones((1, 2, 2), np.float32)}
    pool = node(op, "x", "y", kernel_shape=[kernel], strides=[stride], ceil_mode=ceil_mode)
    y, shape = check(with_open_dims([pool, node("Shape", "y", "shape")], feeds, "y shape"), feeds)
    assert y.shape == tuple(shape) == (1, 2, 0)


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_an_empty_pool_has_a_gradient_of_zeros(op):
    feeds = {"x": np.ones((1, 2, 2, 5), np.float32)}
    model = make_model([node(op, "x", "y", kernel_shape=[3, 3]), node("ReduceSum", "y", "loss")], feeds, "loss")
    assert_close(run(ferrule.grad(load(model), of="loss", wrt=["x"]), feeds)[-1], 0 * feeds["x"])


def test_an_empty_pool_may_follow_a_convolution(rng):
    feeds, weights = {"x": rng.random((1, 16, 2, 6), np.float32)}, {"w": rng.random((16, 16, 1, 1), np.float32)}
    nodes = [node("Conv", "x w", "c"), node("MaxPool", "c", "y", kernel_shape=[3, 3])]
    check(make_model(nodes, feeds, "y", weights), feeds)


@pytest.mark.parametrize(("kernel", "stride"), [(4, 1), (3, 2)])
def test_a_pool_whose_size_is_negative_or_disputed_is_refused(kernel, stride):
    with pytest.raises(ferrule.Error, match="does not fit the input"):
        run_node("MaxPool", np.ones((1, 2, 2), np.float32), kernel_shape=[kernel], strides=[stride])


@pytest.mark.parametrize("wrap", [np.asarray, const])
@pytest.mark.parametrize("opset", [13, 25])
def test_squeeze_with_an_empty_list_of_axes_removes_all_of_size_one(wrap, opset):
    (y,) = check_op("Squeeze", np.ones((1, 3, 1), np.float32), wrap(np.int64([])), opset=opset)
    assert y.shape == (3,)
