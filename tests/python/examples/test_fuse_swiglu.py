import subprocess
import sys

import numpy as np
import pytest

import ferrule
from support import ROOT, assert_close, check, load, make_model, node, run, run_command, run_node


@pytest.fixture
def context(context):
    context.load_plugin("fuse_swiglu")
    return context


def swiglu(feeds, inner="a s", outer="silu b", outputs="y"):
    return make_model([node("Sigmoid", "a", "s"), node("Mul", inner, "silu"), node("Mul", outer, "y")], feeds, outputs)


def ops_after_the_pass(model, context):
    return [node.op for node in load(model, context).optimize(["fuse_swiglu"]).nodes]


@pytest.mark.parametrize("inner", ["a s", "s a"])
@pytest.mark.parametrize("outer", ["silu b", "b silu"])
@pytest.mark.parametrize(("dtype", "b_shape"), [("float32", (300, 131)), ("float32", (131,)), ("float64", (300, 131))])
def test_the_pattern_becomes_one_node_with_the_same_result(inner, outer, dtype, b_shape, context, rng):
    feeds = {"a": rng.normal(0, 4, (300, 131)).astype(dtype), "b": rng.normal(0, 1, b_shape).astype(dtype)}
    model = swiglu(feeds, inner, outer)
    assert ops_after_the_pass(model, context) == ["example::SwiGLU"]
    check(model, feeds, context=context, passes=["fuse_swiglu"], threads=2)


@pytest.mark.parametrize("change", [{"inner": "b s"}, {"outputs": "y silu"}], ids=["another_gate", "used_elsewhere"])
def test_a_near_miss_is_left_alone(change, context):
    x = np.ones(3, np.float32)
    assert ops_after_the_pass(swiglu({"a": x, "b": x}, **change), context) == ["Sigmoid", "Mul", "Mul"]


def test_the_kernel_is_accurate_over_the_whole_range(context):
    a = np.float32([*np.linspace(-110, 110, 20001), -3e38, 3e38, np.inf, -np.inf, np.nan])
    with np.errstate(all="ignore"):
        expected = (a / (1 + np.exp(-a.astype(float)))).astype(np.float32)
    expected[a == -np.inf] = 0  # The limit, which Swish gives too.
    assert_close(run_node("example::SwiGLU", a, np.ones_like(a), context=context), [expected], rtol=1e-6, atol=1e-36)


def test_the_fused_op_has_a_gradient(context, rng):
    a, b = rng.normal(size=(2, 7))
    nodes = [node("example::SwiGLU", "a b", "y"), node("ReduceSum", "y", "loss", keepdims=0)]
    graph = ferrule.grad(load(make_model(nodes, {"a": a, "b": b}, "loss"), context), of="loss", wrt=["a", "b"])
    s = 1 / (1 + np.exp(-a))
    assert_close(run(graph, [a, b])[1:], [b * s * (1 + a * (1 - s)), a * s])


def test_the_plugin_passes_the_checker():
    run_command("check", "fuse_swiglu")


def test_the_demo_shows_the_rewrite(tmp_path):
    output = subprocess.check_output([sys.executable, ROOT / "examples" / "demo.py"], cwd=tmp_path, text=True)
    before, after = output.split("After the pass")
    assert "Sigmoid(" in before and "SwiGLU(" not in before
    assert "SwiGLU(gate, up)" in after and "Sigmoid(" not in after and "The results agree" in after
