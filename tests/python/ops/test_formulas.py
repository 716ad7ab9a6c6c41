"""Ops that are written as one formula, against the same formula in NumPy. See twin_ops.cpp."""

import ml_dtypes
import numpy as np
import pytest

import ferrule
from support import TWIN_OPS, assert_close, load, make_model, node, one_node, run, run_node, steps


@pytest.fixture
def context(context):
    context.load_plugin(TWIN_OPS)
    context.load_plugin("snake")
    return context


def ripple(x, y, edge=0.5):
    return np.where((x > edge) & (y < 1), np.tanh(x) * y, np.sin(x - y) / (2 + y * y))


@pytest.mark.parametrize("shapes", [[(3, 333), (3, 333)], [(4, 1, 37), (5, 1)], [(), (7,)], [(0, 3), (3,)]])
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(np.float64, 1e-14), (np.float32, 1e-6), (np.float16, 1e-3), (ml_dtypes.bfloat16, 8e-3)]
)
def test_each_float_type_is_computed_with_broadcasting(dtype, tolerance, shapes, context, rng):
    x, y = (np.asarray(rng.normal(size=shape)).astype(dtype) for shape in shapes)
    expected = ripple(x.astype(float), y.astype(float), -0.25).astype(dtype)
    actual = run_node("twin::Ripple", x, y, edge=-0.25, context=context)
    assert_close(actual, [expected], rtol=tolerance, atol=tolerance)


def test_a_formula_has_gradients_of_any_order(context, rng):
    x, a = rng.normal(size=(3, 20)), rng.uniform(0.5, 2, (3, 1))
    model, feeds = one_node("audio::Snake", x, a)
    first = ferrule.grad(load(model, context), of="y0", wrt=["x0"])
    second = ferrule.grad(first, of=first.outputs[1].name, wrt=["x0", "x1"])
    by_a = (2 * x * np.cos(2 * a * x)).sum(axis=1, keepdims=True)
    expected = [x + np.sin(a * x) ** 2 / a, 1 + np.sin(2 * a * x), 2 * a * np.cos(2 * a * x), by_a]
    assert_close(run(second, feeds), expected, rtol=1e-12, atol=1e-12)


def test_a_formula_joins_a_fused_loop(context, rng):
    feeds = {name: rng.normal(size=(40, 300)).astype(np.float32) for name in "xy"}
    model = make_model([node("Neg", "x", "n"), node("twin::Ripple", "n y", "r"), node("Abs", "r", "z")], feeds, "z")
    assert steps(model, feeds, context) == ["FusedElementwise"]
    assert_close(run(model, feeds, context=context), [abs(ripple(-feeds["x"], feeds["y"]))])
