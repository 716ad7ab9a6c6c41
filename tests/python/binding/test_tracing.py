"""`ferrule.ops` and `ferrule.trace`."""

import inspect
import subprocess
import sys

import numpy as np
import pytest

import ferrule
from ferrule import Type, ops
from manual.pages import run_python_of
from support import assert_close, load, one_node, run, run_onnxruntime, typed

X = np.float32([[-2, 0.25, 1], [3, -0.5, 0]])
ROWS = Type("float32", ("n", 3))


def test_ops_run_at_once():
    assert_close(ops.Softmax(X, axis=0), np.exp(X) / np.exp(X).sum(0))
    assert_close(ops.Concat(X, X, axis=1), np.hstack([X, X]))
    assert_close(ops.ferrule.VStack(X, X), np.vstack([X, X]))
    assert_close(ops.Cast(X, to=np.int32), X.astype(np.int32))


def test_numbers_take_a_dtype_from_the_schema():
    assert_close(ops.Clip(X, max=0.5), np.minimum(X, 0.5))
    assert_close(ops.Where(X > 0, 1, X), np.where(X > 0, 1, X))
    assert_close(ops.Where(X > 0, 1, 0.5), np.where(X > 0, 1, 0.5))
    assert_close(ops.Reshape(X[:1, :1], []), X[0, 0])
    assert_close(ops.Resize(X, scales=[1, 2]), X.repeat(2, 1))
    with pytest.raises(ferrule.InvalidArgumentError, match=r"input 1: expected int64"):
        ops.Add(np.arange(2), 0.5)


def test_several_outputs_are_a_tuple():
    assert_close(ops.TopK(X, [1]), (X.max(1, keepdims=True), X.argmax(1, keepdims=True)))
    assert_close(ops.Split(X, [1, 2], axis=1), np.split(X, [1], 1))
    assert_close(ops.Split(X, num_outputs=2), np.split(X, 2))
    assert_close(ops.Unique([2, 1, 2], output_count=2), np.unique([2, 1, 2], return_index=True))


def test_a_seed_repeats_a_random_op(context):
    context.load_plugin("noisy_relu")
    with context.as_default():
        first, same, other = (ops.example.NoisyRelu(X + 9, seed=seed).tolist() for seed in (1, 1, 2))
    assert first == same != other


def test_a_plugins_ops_come_and_go_with_signature_and_docstring(context):
    with context.as_default():
        assert "example" not in dir(ops)
        ferrule.load_plugin("softshrink")
        shrink = ops.example.SoftShrink
        assert str(inspect.signature(shrink)) == "(X: Any, *, lambda_: float = 0.5) -> Any"
        assert shrink.__doc__.startswith("Moves each value towards zero")
        assert "X (float32 or float16 or float64 or bfloat16)" in shrink.__doc__
        assert_close(shrink(X, lambda_=1), X - X.clip(-1, 1))
        with pytest.raises(TypeError, match="'lambd'"):
            shrink(X, lambd=1)
        with pytest.raises(AttributeError, match=r"did you mean ops\.example\.SoftShrink"):
            ops.softshrink(X)
        ferrule.unload_plugin("softshrink")
        assert not hasattr(ops, "example")


def test_the_stubs_declare_every_op():
    command = [sys.executable, "-m", "ferrule", "--stubs", "qlinear_add"]
    declared = {}
    exec(subprocess.run(command, capture_output=True, text=True, check=True).stdout, declared)
    assert {op.name for op in ferrule.Context().ops() if not op.domain} < set(declared)
    assert list(inspect.signature(declared["Clip"]).parameters) == ["input", "min", "max"]
    assert "B_scale" in inspect.signature(declared["com"].microsoft.QLinearAdd).parameters


def test_a_traced_graph_has_the_functions_signature_and_runs_in_onnx_runtime(rng, tmp_path):
    weights = rng.standard_normal((3, 4), np.float32)

    def layer(x, scale):
        hidden = ops.Relu(x @ weights + 1) * scale
        return {"hidden": hidden, "flat": hidden.reshape(x.shape[0] * 4)}

    graph = ferrule.trace(layer, ROWS, np.float32(0))
    assert repr(graph) == "<Graph (x: float32[n,3], scale: float32[]) -> (hidden: float32[n,4], flat: float32[4*n])>"
    hidden = np.maximum(X @ weights + 1, 0) * 2
    weights[:] = 0
    graph.save(tmp_path / "layer.onnx")
    for runner in (run, run_onnxruntime):
        outputs = runner(tmp_path / "layer.onnx", {"x": X, "scale": np.array(2, np.float32)})
        assert_close(outputs, [hidden, hidden.ravel()])


def test_dims_of_one_name_must_agree():
    op = ferrule.compile(ferrule.trace(lambda a, b: a + b, ROWS, ROWS))
    with pytest.raises(ferrule.InvalidArgumentError, match="the dim n is 2"):
        op(X, X[:1])


def test_a_named_constant_has_a_gradient():
    graph = ferrule.trace(lambda x: ((x * ferrule.constant(X[0], "w")) ** 2).sum(), ROWS)
    assert_close(run(ferrule.grad(graph, of="output", wrt="w"), [X])[1], (2 * X[0] * X**2).sum(0))


def test_a_random_op_with_no_symbol_is_drawn_on_each_run():
    op = ferrule.compile(ferrule.trace(lambda: ops.RandomNormal(shape=[4])))
    assert op().tolist() != op().tolist()


def test_an_array_can_be_indexed_by_a_symbol():
    table = ferrule.Array(X)
    assert_close(run(ferrule.trace(lambda ids: table[ids], Type("int64", [None])), [[1, 1]]), [X[[1, 1]]])


def test_a_list_of_symbols_is_a_sequence():
    assert_close(run(ferrule.trace(lambda x: ops.SequenceAt([x, -x], 1), ROWS), [X]), [-X])


def test_a_loaded_model_can_be_part_of_a_trace():
    model = load(one_node("Sub", typed("float32", None, 3), typed("float32"))[0])
    assert_close(run(ferrule.trace(lambda x: model(model(x * 2, 1), x.max()), ROWS), [X]), [X * 2 - 4])


def test_functions_are_the_branches_and_bodies_of_control_flow():
    def function(x, steps):
        doubled = x * 2

        def body(i, going, total):
            term = ops.If(i % 2 == 0, then_branch=lambda: x + 1, else_branch=lambda: doubled / x.shape[0])
            return going, total + term, i

        return ops.Loop(steps, True, x, body=body)

    graph = ferrule.trace(function, ROWS, Type("int64", ()))
    assert_close(run(graph, [X, 3]), [X + 2 * (X + 1) + X, np.arange(3)])


def test_nothing_need_be_known_of_an_input():
    op = ferrule.compile(ferrule.trace(lambda x: x[1] * 2 + 1, Type()))
    assert_close([op(X), op(np.arange(3))], [X[1] * 2 + 1, np.int64(3)])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, "no contents until the graph runs"),
        (lambda x: np.asarray(x), "no contents until the graph runs"),
        (lambda x: [x[i] for i in range(x.shape[0])], "the size n is not known"),
        (lambda x: x @ X, r"MatMul.*\[n,3\].*\[2,3\]"),
        (lambda x: ops.Add(x.argmax(), x.shape[0] / 2), "int64, which cannot hold a fraction"),
        (lambda x: None, "returned None"),
        (lambda x: ferrule.trace(lambda y: x + y, ROWS), "outside the trace"),
    ],
)
def test_mistakes_in_a_trace_are_named(function, message):
    with pytest.raises(ferrule.InvalidArgumentError, match=message):
        ferrule.trace(function, ROWS)


def test_a_symbol_that_outlives_its_trace_is_refused():
    kept = []
    ferrule.trace(lambda x: kept.extend([x, x.shape[0]]) or x, ROWS)
    for use in (lambda: kept[0] + 1, lambda: kept[1] + 1, lambda: ferrule.trace(lambda y: ops.Add(y, kept[0]), ROWS)):
        with pytest.raises(ferrule.InvalidArgumentError, match="trace"):
            use()


def test_the_manuals_examples_run(context, tmp_path):
    with context.as_default():
        assert run_python_of("python-tracing.md", tmp_path)["cube"].tolist() == [[1, -8, 27]]


@pytest.mark.parametrize(
    "question",
    [
        lambda n, m: n == 1,
        lambda n, m: n != 1,
        lambda n, m: np.int64(1) == n,
        lambda n, m: n == 1.0,
        lambda n, m: n == m,
        lambda n, m: 2 * n == n,
        lambda n, m: n / 2 == m,
        lambda n, m: (n, 3) == (1, 3),
        lambda n, m: n in (1, 2),
        lambda n, m: n in {1, 2},
        lambda n, m: {1: True}.get(n),
    ],
)
def test_a_trace_never_guesses_at_an_open_size(question):
    with pytest.raises(ferrule.InvalidArgumentError, match="is not known yet"):
        ferrule.trace(lambda x: x if question(*x.shape) else -x, Type("float32", ("n", "m")))


def test_a_comparison_that_holds_for_every_size_is_answered():
    def check_sizes(x):
        n = x.shape[0]
        assert x.shape == (x + 1).shape and n + 1 != n and n not in (None, "n")
        return ops.Shape(x)[0] * 0 + 2 == n, n == ops.Shape(x)[0]

    op = ferrule.compile(ferrule.trace(check_sizes, Type("float32", ("n", 3))))
    assert [y.item() for y in op(np.ones((2, 3), np.float32))] == [True, True]
