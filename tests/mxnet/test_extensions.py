"""One library, built against the SDK in the mxnet package, gives the same results in MXNet and in Ferrule."""

import os
import subprocess
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest

import ferrule
from support import assert_close, run, run_command

X, Y = mx.sym.var("x"), mx.sym.var("y")


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    sdk, path = Path(mx.__file__).parent, tmp_path_factory.mktemp("extension") / "libsample.so"
    sources = [Path(__file__).with_name("extension.cpp"), sdk / "src" / "lib_api.cc"]
    compiler = [os.environ.get("CXX", "c++"), "-std=c++14", "-w", "-shared", "-fPIC", f"-I{sdk / 'include'}"]
    subprocess.run([*compiler, *sources, "-o", path], check=True)
    mx.library.load(str(path), verbose=False)
    return path


@pytest.fixture
def load(library, context, tmp_path):
    """Gives the graph of a symbol and its weights."""
    assert context.load_plugin(library) == "sample"

    def load_symbol(symbol, weights=None, **options):
        symbol.save(str(tmp_path / "m-symbol.json"))
        mx.nd.save(str(tmp_path / "m-0000.params"), as_mxnet(weights or {}))
        return ferrule.load(tmp_path / "m-symbol.json", context=context, **options)

    return load_symbol


def as_mxnet(arrays):
    return {name: mx.nd.array(values) for name, values in arrays.items()}


def forward(executor):
    return [output.asnumpy() for output in executor.forward()]


def outputs_and_gradients(symbol, inputs):
    arrays = as_mxnet(inputs)
    for array in arrays.values():
        array.attach_grad()
    with mx.autograd.record():
        loss = mx.nd.CachedOp(symbol)(*(arrays[name] for name in symbol.list_inputs()))
    loss.backward()
    return [loss.asnumpy()] + [array.grad.asnumpy() for array in arrays.values()]


def test_op_between_built_in_layers(load, rng):
    symbol = mx.sym.softmax(mx.sym.scaled_product(mx.sym.relu(X), Y, scale=0.5).swapaxes(0, 1))
    weights = {"y": rng.standard_normal((4, 2), np.float32)}
    op = ferrule.compile(load(symbol, weights))
    for rows in (3, 7):
        x = rng.standard_normal((rows, 4), np.float32)
        assert_close([op(x).numpy()], forward(symbol.bind(mx.cpu(), as_mxnet({"x": x} | weights))))


@pytest.mark.parametrize(
    "make",
    [
        lambda: mx.sym.scaled_product(X, Y, scale=3),
        lambda: mx.sym.sine_cosine(X * Y)[1],
        lambda: mx.sym.broadcast_mul(*mx.sym.sine_cosine(X)) + Y,
        lambda: mx.sym.ramp(mx.sym.ramp(X) * Y),
    ],
    ids=["stateless", "unused output", "two outputs", "stateful"],
)
@pytest.mark.parametrize("shapes", [{}, {"x": (3, 3), "y": (3, 3)}], ids=["open", "given"])
def test_backward(make, shapes, load, rng):
    symbol = mx.sym.sum(mx.sym.square(make()), name="loss")
    inputs = {name: rng.standard_normal((3, 3), np.float32) for name in "xy"}
    graph = load(symbol, shapes=shapes)
    assert_close(
        run(ferrule.grad(graph, of="loss_output", wrt=["x", "y"]), inputs), outputs_and_gradients(symbol, inputs)
    )


def test_state_lasts_as_long_as_the_state_handle(load, rng):
    symbol, x = mx.sym.ramp(X), rng.random(5, np.float32)
    executor, op = symbol.bind(mx.cpu(), as_mxnet({"x": x})), ferrule.compile(load(symbol))
    expected, state = [forward(executor)[0] for _ in range(3)], op.create_state()
    assert_close([op(x, state=state).numpy() for _ in range(3)], expected)
    assert_close(op(x).numpy(), expected[0])
    with pytest.raises(ferrule.UnsupportedError, match="cannot be cloned"):
        state.clone()
    assert_close(op(x[:2], state=state).numpy(), 3 * x[:2])  # As after binding for a new shape.


def test_mutated_input_is_kept_from_call_to_call(load, rng):
    symbol, mean = mx.sym.detrend(X, Y), rng.random(4, np.float32)
    op = ferrule.compile(load(symbol, {"aux:y": mean}))
    state, x, kept = op.create_state(), mx.nd.zeros(4), mx.nd.array(mean)
    executor = symbol.bind(mx.cpu(), {"x": x}, aux_states={"y": kept})
    for _ in range(3):
        x[:] = rng.random(4, np.float32)
        assert_close([op(x.asnumpy(), state=state).numpy()], forward(executor))
    assert_close(state["y"].numpy(), kept.asnumpy())


def test_mutated_input_of_the_model_becomes_an_output(load):
    graph, inputs = load(mx.sym.detrend(X, Y, name="d")), {"x": np.float32([8]), "y": np.float32([4])}
    assert [output.name for output in graph.outputs] == ["d_output", "y:next"]
    assert_close(run(graph, inputs), [np.float32([3]), np.float32([5])])
    assert inputs["y"] == 4


@pytest.mark.parametrize("stype", ["csr", "row_sparse"])
def test_sparse_arrays(stype, load, rng):
    x = mx.nd.array(rng.random((6, 3)) * (rng.random((6, 1)) < 0.6) * (rng.random((6, 3)) < 0.7)).tostype(stype)
    expected = mx.nd.sparse_square(x)
    op = ferrule.compile(load(mx.sym.sparse_square(mx.sym.var("x", stype=stype))))
    parts = lambda a: [p.asnumpy() for p in ([a.data, a.indptr] if stype == "csr" else [a.data]) + [a.indices]]  # noqa: E731
    result = op(getattr(ferrule.Array, stype)(*parts(x), x.shape))
    assert result.kind == stype
    assert_close([part.numpy() for part in result.parts], parts(expected))


def test_random_state_follows_the_seed_as_in_mxnet(load):
    x = np.zeros(9, np.float32)
    mx.random.seed(42)
    expected = [mx.nd.add_noise(mx.nd.array(x)).asnumpy() for _ in range(3)]
    for _ in range(2):
        op = ferrule.compile(load(mx.sym.add_noise(X), seed=42))
        np.testing.assert_array_equal([op(x).numpy() for _ in range(3)], expected)


def test_random_state_otherwise_follows_the_seed_of_the_run(load):
    op = ferrule.compile(load(mx.sym.add_noise(X)))
    draws = [op(np.zeros(9, np.float32), seed=seed).numpy().tolist() for seed in (1, 2, 1, None, None)]
    assert draws[0] == draws[2]
    assert len(set(map(tuple, draws))) == 4


def test_failures_carry_the_messages_of_the_library(load):
    with pytest.raises(ferrule.FailedError, match=r"inferType failed: .*only float32 will do"):
        load(mx.sym.ramp(X), dtypes={"x": "int32"})
    with pytest.raises(ferrule.FailedError, match=r'"quit".*forward kernel threw: no luck'):
        run(load(mx.sym.give_up(X, name="quit")), {"x": np.zeros(1, np.float32)})
    with pytest.raises(ferrule.InvalidArgumentError, match=r"input 1 has the shape \[2,2\], but it needs \[3,2\]"):
        run(load(mx.sym.scaled_product(X, Y, scale=1)), {"x": np.ones((1, 3), "f"), "y": np.ones((2, 2), "f")})


def test_what_is_not_loaded_is_reported(library):
    result = run_command("inspect", library, "--plugin", "mxnet")
    assert "mxnet::scaled_product" in result.stdout
    for part in ("GPU kernels of scaled_product", "op gpu_only", "pass idle_pass", "partitioner idle_partitioner"):
        assert part in result.stderr
