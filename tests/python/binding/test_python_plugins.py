"""Ops and passes that are written in Python."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import sparse

import ferrule
from ferrule import Type, ops
from manual.pages import run_python_of
from support import assert_close, run

X = np.float32([[-2, 0.25, 1], [3, -0.5, 0]])
ROWS = Type("float32", ("n", 3))


@pytest.fixture
def plugin(context):
    with context.as_default():
        yield ferrule.Plugin("mine")


def test_an_op_has_a_schema_inference_and_gradients_of_any_order(plugin):
    @plugin.op(
        "my::Softplus",
        dtypes=["float32"],
        pure=True,
        infer=lambda x, beta: x,
        gradient=lambda dy, x, beta: dy * ops.Sigmoid(beta * x),
    )
    def softplus(x, *, beta: float = 1):
        """A smooth Relu."""
        return np.log1p(np.exp(beta * x)) / beta

    assert ferrule.load_plugin(plugin) == "mine"
    assert ops.my.Softplus.__doc__.startswith("A smooth Relu.")
    assert_close(ops.my.Softplus(X), np.logaddexp(X, 0))
    graph = ferrule.trace(lambda x: ops.my.Softplus(x, beta=2.5), ROWS)
    assert graph.outputs[0].type == "float32[n,3]"
    twice = ferrule.grad(ferrule.grad(graph, of="output", wrt="x"), of="x_grad", wrt="x")
    slope = 1 / (1 + np.exp(-2.5 * X))
    assert_close(run(twice, [X]), [np.logaddexp(2.5 * X, 0) / 2.5, slope, 2.5 * slope * (1 - slope)])
    with pytest.raises(ferrule.InvalidArgumentError, match="is float64, but the op takes float32"):
        ops.my.Softplus(np.ones(1))


def test_ports_and_attributes_follow_from_the_signature(plugin):
    @plugin.op("my::Describe", outputs=2)
    def describe(a, b=None, *rest, axes: list[int], mode: str | None = None, lambda_=0.5):
        return np.array([str(b), str(mode), str(len(rest))]), np.array(axes) * lambda_

    ferrule.load_plugin(plugin)
    assert [y.tolist() for y in ops.my.Describe(X, None, X, X, axes=[2])] == [["None", "None", "2"], [1]]
    assert [y.tolist() for y in ops.my.Describe(X, axes=[2], mode="é", lambda_=2)] == [["None", "é", "0"], [4]]
    with pytest.raises(ferrule.InvalidArgumentError, match="axes"):
        ops.my.Describe(X, axes="first")
    with pytest.raises(ferrule.InvalidArgumentError, match="size of <lambda> needs a default"):
        plugin.op("my::Vague")(lambda x, *, size: x)


def test_inference_computes_with_dims_and_may_leave_sizes_to_the_kernel(plugin):
    plugin.op("my::Halve", infer=lambda x: Type(x.dtype, [(x.shape[0] + 1) // 2, 3]))(lambda x: x[::2])
    plugin.op("my::Positive", infer=lambda x: Type(x.dtype, [None]))(lambda x: x[x > 0])
    plugin.op("my::Diagonal")(lambda x: sparse.diags_array(x))
    plugin.op("my::Total")(lambda x: x.sum())
    ferrule.load_plugin(plugin)

    def function(x):
        half = ops.my.Halve(x)
        return half, ops.my.Total(ops.my.Diagonal(ops.my.Positive(half))) + 1

    graph = ferrule.trace(function, ROWS)
    assert graph.outputs[0].type == "float32[(n+1)/2,3]"
    assert_close(run(graph, [X]), [X[:1], np.float32(2.25)])


def test_a_kernel_may_keep_its_arrays(plugin):
    kept = []
    plugin.op("my::Keep")(lambda x: kept.append(x) or kept[0])
    ferrule.load_plugin(plugin)
    op = ferrule.compile(ferrule.trace(lambda x: ops.my.Keep(-x), X))
    first, _ = op(X), op(X * 2)
    assert_close(kept, [-X, -2 * X])
    kept[0][:] = 0
    assert_close(first, -X)


def test_a_composite_op_gets_inference_and_a_gradient_from_its_parts(plugin):
    @plugin.composite("my::RowMeanSquare", pure=True)
    def mean_square(x, *, scale=1.0):
        return scale * (x * x).sum(0) / int(x.shape[0])  # It waits for the size to be a number.

    ferrule.load_plugin(plugin)
    assert_close(run(ferrule.trace(lambda x: ops.my.RowMeanSquare(x), ROWS), [X]), [(X * X).mean(0)])
    graph = ferrule.trace(lambda x: ops.my.RowMeanSquare(x, scale=3), X)
    assert graph.outputs[0].type == "float32[3]"
    assert_close(run(ferrule.grad(graph, of="output", wrt="x"), [X])[1], 3 * X)


def test_a_rewrite_gets_values_by_name_and_may_decline(plugin):
    @plugin.rewrite("Div(x, #c)")
    def divide_by_multiplying(c, x, *, least=0.0):
        return x * (1 / c.constant) if c.constant.min() > least else None

    ferrule.load_plugin(plugin)
    graph = ferrule.trace(lambda x: x / 2 / 8, ROWS)
    for options, expected in [({}, ["Mul", "Mul"]), ({"least": 4}, ["Div", "Mul"])]:
        rewritten = graph.optimize([("divide_by_multiplying", options)], default_passes=False)
        assert [node.op for node in rewritten.nodes] == expected
        assert_close(run(rewritten, [X]), [X / 16])


def test_a_pass_walks_and_edits_the_graph(plugin):
    @plugin.graph_pass
    def sharpen(editor, *, by: float):
        for node in editor.nodes:
            if node.op == "Softmax":
                assert node.inputs[0] is editor.inputs[0]
                assert (node.outputs[0].producer, editor.inputs[0].users, node.attrs) == (node, [node], {"axis": 0})
                editor.set_input(node, 0, node.inputs[0] * by)
            elif node.op == "Neg":
                editor.replace(node.outputs[0], node.inputs[0])
                editor.remove(node)

    ferrule.load_plugin(plugin)
    graph = ferrule.trace(lambda x: -ops.Softmax(x, axis=0), ROWS)
    assert_close(run(graph, [X], passes=[("sharpen", {"by": 2})]), [np.exp(2 * X) / np.exp(2 * X).sum(0)])


def fail(*_):
    raise KeyError("no such thing: é")


@pytest.mark.parametrize("where", ["kernel", "infer", "gradient", "composite", "rewrite", "pass"])
def test_an_exception_reaches_the_caller_with_its_message_and_traceback(plugin, where):
    callbacks = {"infer": lambda x: x, "gradient": lambda dy, x: dy} | {where: fail}
    plugin.op("my::Op", pure=True, infer=callbacks["infer"], gradient=callbacks["gradient"])(
        lambda x: fail() if where == "kernel" else x
    )
    plugin.composite("my::Parts")(lambda x: fail() if where == "composite" else x)

    @plugin.rewrite("my::Op(x)")
    def by_pattern(x):
        return fail() if where == "rewrite" else None

    @plugin.graph_pass
    def by_hand(editor):
        return fail() if where == "pass" else None

    ferrule.load_plugin(plugin)
    with pytest.raises(ferrule.FailedError, match=r"(my::|by_).*KeyError: 'no such thing: é'$") as raised:
        graph = ferrule.trace(lambda x: ops.my.Op(ops.my.Parts(x)), X)
        run(ferrule.grad(graph, of="output", wrt="x"), [X], passes=["by_pattern", "by_hand"])
    cause = raised.value
    while cause.__cause__:
        cause = cause.__cause__
    assert isinstance(cause, KeyError)
    assert cause.__traceback__ is not None


def test_an_interrupt_stays_an_interrupt(plugin):
    @plugin.op("my::Interrupted")
    def interrupted(x):
        raise KeyboardInterrupt

    ferrule.load_plugin(plugin)
    with pytest.raises(KeyboardInterrupt):
        ops.my.Interrupted(X)


@pytest.mark.parametrize(
    ("options", "kernel", "message"),
    [
        ({"infer": lambda x: x}, lambda x: x[0], r"is float32\[2,3\], but the kernel made float32\[3\]"),
        ({"infer": lambda x: x.shape}, lambda x: x, "infer must return 1 value, not 2"),
        ({"infer": lambda x: None}, lambda x: x, "must return a ferrule.Type"),
        ({"outputs": 2}, lambda x: x, "must return 2 values, not 1"),
        ({}, lambda x: None, "output 0: .*NoneType"),
    ],
)
def test_a_broken_contract_is_an_error_that_names_the_op(plugin, options, kernel, message):
    plugin.op("my::Broken", **options)(kernel)
    ferrule.load_plugin(plugin)
    with pytest.raises(ferrule.Error, match=f"my::Broken.*{message}"):
        ops.my.Broken(X)


def test_loading_again_replaces_the_code_for_new_graphs_and_frees_the_old(plugin):
    def compile_with(kernel):
        plugin.op("my::Op")(kernel)
        ferrule.load_plugin(plugin)
        return ferrule.compile(ferrule.trace(lambda x: ops.my.Op(x), X)), weakref.ref(kernel)

    (old, old_kernel), (new, _) = compile_with(lambda x: x + 1), compile_with(lambda x: x + 2)
    assert_close([old(X), new(X)], [X + 1, X + 2])
    del old
    gc.collect()
    assert old_kernel() is None


def test_threads_plan_and_run_a_python_op_at_once(plugin):
    plugin.op("my::Twice", infer=lambda x: x)(lambda x: ferrule.Array(x) * 2)
    ferrule.load_plugin(plugin)
    op = ferrule.compile(ferrule.trace(lambda x: ops.my.Twice(x), Type("int64", ["n"])))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: int(op(np.arange(n)).sum()), range(100))) == [n * (n - 1) for n in range(100)]


def test_the_manuals_examples_run(plugin, tmp_path):
    names = run_python_of("python-plugins.md", tmp_path)
    assert_close(names["y"], np.logaddexp(8 * names["x"], 0) / 8)
    ferrule.load_plugin(names["plugin"])
    assert_close(ops.my.RootMeanSquare(X), np.sqrt((X * X).mean(1)))
    assert_close(run(ferrule.trace(ops.Softmax, X), [X], passes=[("set_temperature", {"to": 2})]), [ops.Softmax(X / 2)])


def test_inference_and_composites_that_compare_an_open_size_wait_for_its_value(context):
    plugin = ferrule.Plugin("sizes")

    @plugin.op("my::Squeezed", infer=lambda x: Type(x.dtype, () if x.shape[0] == 1 else x.shape))
    def squeezed(x):
        return x.squeeze()

    @plugin.composite("my::NegatedIfAlone")
    def negated_if_alone(x):
        return -x if x.shape[0] == 1 else x + 0

    def function(x):
        return ops.Shape(ops.my.Squeezed(x)), ops.my.NegatedIfAlone(x)

    with context.as_default():
        ferrule.load_plugin(plugin)
        op = ferrule.compile(ferrule.trace(function, Type("float32", ("n",))))
    assert [y.tolist() for y in op([5])] == [[], [-5]]
    assert [y.tolist() for y in op([5, 6])] == [[2], [5, 6]]


def test_a_pass_can_ask_whether_sizes_are_sure_to_be_equal(context):
    plugin = ferrule.Plugin("sizes")

    @plugin.rewrite("Add(a, b)")
    def subtract_alike(a, b):
        return a - b if a.shape == b.shape else None

    with context.as_default():
        ferrule.load_plugin(plugin)
        graph = ferrule.trace(lambda a, b: (a + abs(a), a + b), Type("float32", ("n",)), Type("float32", ("m",)))
    assert sorted(node.op for node in graph.optimize(["subtract_alike"]).nodes) == ["Abs", "Add", "Sub"]
