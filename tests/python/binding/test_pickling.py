import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest

import ferrule
from ferrule import Array, Type, ops
from ferrule.training import Adam, MeanSquaredError, Trainer
from support import assert_close, run

X = np.float32([[-2, 0.25, 1], [3, -0.5, 0]])


def copied(value):
    return pickle.loads(pickle.dumps(value))


@pytest.fixture
def graph(context):
    context.load_plugin("softshrink")
    context.load_plugin("fuse_swish")

    def function(x):
        y = ops.example.SoftShrink(x) * ferrule.constant(X[0], "w")
        return y * ops.Sigmoid(y)

    return ferrule.trace(function, Type("float32", ("n", 3)), context=context)


def expected(weights):
    y = (X - X.clip(-0.5, 0.5)) * weights
    return y / (1 + np.exp(-y))


@pytest.mark.parametrize(
    "make",
    [
        lambda: Array(X.T),
        lambda: Array([1, -2, 3], "int4"),
        lambda: Array([["é"], [""]]),
        lambda: ops.ferrule.ToCsr(X),
        lambda: ops.SequenceConstruct(X, X[0]),
        lambda: Array(None, "int8", kind="optional"),
    ],
)
def test_arrays_of_every_kind_pickle(make):
    array = make()
    restored = copied(array)
    assert (restored.kind, restored.dtype) == (array.kind, array.dtype)
    assert_close(restored.numpy(), array.numpy(), rtol=0, atol=0)


def test_a_graph_brings_its_plugins_and_parameters(graph):
    restored = copied(graph.optimize(parameters="w"))
    assert restored.context != graph.context
    assert restored.inputs[0].type == "float32[n,3]"
    assert ferrule.compile(restored).parameter_names == ["w"]
    assert_close(run(restored, [X]), [expected(X[0])])


def test_a_cached_op_keeps_its_options_and_present_parameters(graph):
    op = ferrule.compile(graph, threads=1, passes=["fuse_swish"], optimize=False, parameters="w")
    op.set_parameters({"w": X[1]})
    for restored in (copied(op), copy.deepcopy(op)):
        assert (restored.threads, restored.graph.nodes[-1].op) == (1, "Swish")
        assert_close(restored(X), expected(X[1]))


def test_the_default_context_stays_the_default():
    assert copied(ferrule.trace(lambda x: -x, X)).context == ferrule.default_context()


@pytest.mark.parametrize("cache", [False, True])
def test_a_state_goes_on_from_where_it_was_and_resets_to_where_it_started(cache):
    rows = Type("float32", ("n", 3))
    graph = ferrule.trace(lambda past, x: ops.Concat(past, x, axis=0), Type("float32", ("before", 3)), rows)
    state = ferrule.compile(graph).create_state()
    state.tie("output", "past", X[:1])
    if cache:
        state.reserve("past", 0, 2)
    state.op.run({"x": X}, state=state)

    op, restored = copied((state.op, state.clone()))
    (output,) = op.run({"x": -X}, state=restored)
    assert (output is None) == cache
    assert_close(restored["past"], np.concatenate([X[:1], X, -X]))
    restored.reset()
    assert_close(restored["past"], X[:1])
    assert_close(state["past"], np.concatenate([X[:1], X]))


def test_a_trainer_goes_on_with_its_weights_and_moments(graph):
    trainer = Trainer(graph, ["w"], MeanSquaredError(), Adam(0.1))
    first = trainer.step(X, X)
    restored = copied(trainer)
    losses = [trainer.step(X, X) for _ in range(3)]
    assert losses[0] < first
    assert [restored.step(X, X) for _ in range(3)] == losses


@pytest.mark.parametrize("in_branch", [False, True])
def test_the_state_of_a_plugins_op_is_refused(in_branch, context):
    context.load_plugin("streaming_filter")

    def function(x, flag):
        def filtered():
            return ops.example.StreamingFilter(x, taps=[1.0, 2.0])

        return ops.If(flag, then_branch=filtered, else_branch=lambda: -x) if in_branch else filtered()

    op = ferrule.compile(ferrule.trace(function, X, Type("bool", ()), context=context))
    with pytest.raises(pickle.PicklingError, match="example::StreamingFilter"):
        pickle.dumps(op.create_state())


def test_what_cannot_be_pickled_says_so(graph):
    training = graph.optimize([("train", {"loss": "output", "wrt": ["w"]})], parameters="w")
    with pytest.raises(pickle.PicklingError, match="updates its parameters"):
        pickle.dumps(training)
    graph.context.load_plugin(ferrule.Plugin("local"))
    with pytest.raises(pickle.PicklingError, match='"local"'):
        pickle.dumps(graph)


POOL = """
import multiprocessing, sys, numpy as np, ferrule
from ferrule import ops

plugin = ferrule.Plugin("mine")
plugin.op("my::Twice", infer=lambda x: x)(lambda x: x * 2)

if __name__ == "__main__":
    ferrule.load_plugin(plugin)
    ferrule.load_plugin("softshrink")
    op = ferrule.compile(ferrule.trace(lambda x: ops.my.Twice(ops.example.SoftShrink(x)), np.zeros(1)))
    with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
        print([y.item() for y in pool.map(op, np.arange(3.0)[:, None])])
"""


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_process_pool_runs_a_cached_op_with_its_plugins(method, tmp_path):
    (tmp_path / "pool.py").write_text(POOL)
    result = subprocess.run([sys.executable, tmp_path / "pool.py", method], capture_output=True, text=True, timeout=300)
    assert (result.stdout, result.stderr) == ("[0.0, 1.0, 3.0]\n", "")
