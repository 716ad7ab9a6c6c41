import json
import sys
from concurrent.futures import ThreadPoolExecutor
from types import MappingProxyType

import numpy as np
import pytest
from onnx import helper

import ferrule
from ferrule import onnx_backend
from support import assert_close, load, make_model, node, one_node, typed

MATRIX = typed("float32", None, None)
X = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.fixture(scope="module")
def op():
    nodes = [node("Add", ["a", "b é"], "sum"), node("Sub", ["a", "b é"], "difference")]
    return ferrule.compile(load(make_model(nodes, {"a": MATRIX, "b é": MATRIX}, "sum difference")))


def identity(input_type):
    return ferrule.compile(load(one_node("Identity", input_type)[0]))


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def field_of_records(array):
    records = np.zeros(array.shape, [("tag", np.uint8), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


LAYOUTS = {
    "fortran": np.asfortranarray,
    "reversed": lambda x: x[::-1, ::-1],
    "sliced": lambda x: x[1:, ::2],
    "broadcast": lambda x: np.broadcast_to(x[0], x.shape),
    "big_endian": lambda x: x.astype(">f4"),
    "unaligned": unaligned,
    "field_of_records": field_of_records,
    "empty": lambda x: x[:0],
    "list": lambda x: x.tolist(),
    "list_of_rows": list,
    "ferrule": ferrule.Array,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_inputs_may_have_any_layout(op, layout):
    x = LAYOUTS[layout](X)
    expected = np.array(x, np.float32)
    assert_close(op(x, np.ones((1, 1), np.float32)), [expected + 1, expected - 1])


def test_inputs_come_by_name_or_in_order(op):
    by_name = {"b é": X, "a": 3 * X}
    for inputs in (by_name, MappingProxyType(by_name), [3 * X, X], (3 * X, X)):
        outputs = op.run(inputs)
        assert isinstance(outputs, list)
        assert_close(outputs, [4 * X, 2 * X])


def test_a_call_gives_one_array_or_a_tuple(op):
    assert type(identity(MATRIX)(X)) is ferrule.Array
    assert type(op(X, X)) is tuple


@pytest.mark.parametrize(
    ("inputs", "problem"),
    [
        ({"a": X, "b": X}, 'there is no input "b"'),
        ({"a": X, "b é": X, 3: X}, 'there is no input "3"'),
        ({"a": X}, 'input "b é" is missing'),
        ([X, None], 'input "b é" is missing'),
        ([X, X, X], "3 inputs were given"),
        (X, "expected a dict or a list of inputs, not ndarray"),
    ],
)
def test_wrong_inputs_are_errors_that_list_the_right_ones(op, inputs, problem):
    with pytest.raises(ferrule.InvalidArgumentError) as raised:
        op.run(inputs)
    assert str(raised.value) == f'{problem}; the inputs are "a", "b é"'


@pytest.mark.parametrize("wrong", [X.astype(float), list(X.astype(float)), [[np.float64(1)]]])
def test_a_wrong_dtype_is_never_converted(op, wrong):
    with pytest.raises(ferrule.InvalidArgumentError) as raised:
        op(X, wrong)
    assert all(part in str(raised.value) for part in ('"b é"', "float32", "float64"))


@pytest.mark.parametrize(("dtype", "given"), [("int64", 7), ("float32", 7), ("uint8", np.uint8(7)), ("bool", True)])
def test_scalars_have_rank_zero(dtype, given):
    assert_close(identity(typed(dtype))(given), np.array(given, dtype))


@pytest.mark.parametrize(("dtype", "given"), [("int64", 1.5), ("uint8", 256), ("uint8", -1), ("int4", 8), ("bool", 2)])
def test_a_number_that_does_not_fit_is_an_error(dtype, given):
    with pytest.raises(ferrule.InvalidArgumentError, match='input "x0"'):
        identity(typed(dtype))(given)


def test_strings_may_come_as_a_list():
    assert identity(typed("string", None))(["é", ""]).numpy().tolist() == ["é", ""]


@pytest.mark.parametrize("items", [[], [X], [X, X.T]])
def test_a_sequence_is_a_list(items):
    assert_close(identity(helper.make_sequence_type_proto(MATRIX))(items).numpy(), items)


@pytest.mark.parametrize(
    ("inner", "given"),
    [(MATRIX, None), (MATRIX, X), *((helper.make_sequence_type_proto(MATRIX), given) for given in (None, [], [X]))],
)
def test_an_optional_is_its_content_or_none(inner, given):
    op = identity(helper.make_optional_type_proto(inner))
    assert_close(op(given).numpy(), given)
    assert_close(op(op(given)).numpy(), given)


def test_outputs_are_written_where_asked(op):
    total, difference = np.zeros_like(X), np.zeros_like(X, order="F")
    op(3 * X, X, out=[total, difference])
    assert_close([total, difference], [4 * X, 2 * X])
    results = op.run([X, X], out={"difference": difference})
    assert_close([total, difference, *results], [4 * X, 0 * X, 2 * X, 0 * X])
    identity(MATRIX)(X, out=total)
    assert_close(total, X)


@pytest.mark.parametrize(
    "out",
    [np.broadcast_to(X, X.shape), X.astype(">f4"), field_of_records(X), X.astype(float), X[:2].copy(), [X.tolist()]],
    ids=["read_only", "big_endian", "odd_strides", "dtype", "shape", "list"],
)
def test_an_output_that_cannot_be_written_is_an_error(op, out):
    with pytest.raises(ferrule.InvalidArgumentError, match='"sum"'):
        op(X, X, out=out)


def test_a_result_does_not_share_memory_with_an_input():
    assert not np.shares_memory(identity(MATRIX)(X), X)


def test_calls_leak_no_references(op):
    x = X.copy()
    before = sys.getrefcount(x)
    op(x, x, out=[x, None])
    with pytest.raises(ferrule.Error):
        op(x, x[:2])
    assert sys.getrefcount(x) == before


def test_threads_share_a_cached_op(op):
    with ThreadPoolExecutor(4) as pool:
        totals = list(pool.map(lambda i: op(X[: i % 3], X[:1] * i)[0], range(200)))
    assert_close(totals, [X[: i % 3] + X[:1] * i for i in range(200)])


def test_a_seed_makes_random_ops_repeatable():
    draw = ferrule.compile(load(one_node("RandomUniform", shape=[64])[0]))
    assert np.array_equal(draw(seed=1), draw(seed=1))
    assert not np.array_equal(draw(seed=1), draw(seed=2))
    assert not np.array_equal(draw(), draw())


def test_a_state_feeds_back_resets_and_clones(op):
    state = op.create_state()
    state.tie("sum", "a", [[0]])

    def add(value, state):
        return op.run({"b é": [[value]]}, state=state)[0].numpy().item()

    assert [add(1, state), add(2, state)] == [1, 3]
    clone = state.clone()
    state.reset()
    assert [add(10, clone), add(10, state)] == [13, 10]


def test_an_input_that_is_not_tied_is_still_needed(op):
    with pytest.raises(ferrule.InvalidArgumentError, match='"a"'):
        op.run({"b é": X}, state=op.create_state())


def test_any_value_can_be_an_output():
    graph = load(make_model([node("Neg", "x", "inner"), node("Exp", "inner", "y")], {"x": X}, "y"))
    assert_close(ferrule.compile(graph, outputs=["inner"])(X), -X)


def test_one_op_runs_with_no_graph():
    assert_close(ferrule.run_op("Transpose", [X], {"perm": (np.int64(1), 0)}), [X.T])
    assert_close(ferrule.run_op("Cast", [X], {"to": np.int8}), [X.astype(np.int8)])
    assert_close(ferrule.run_op("Clip", [X, None, np.float32(5)]), [np.minimum(X, 5)])
    assert_close(ferrule.run_op("Split", [X], {"axis": 1, "num_outputs": 2}, output_count=2), np.hsplit(X, 2))
    assert_close(ferrule.run_op("ConstantOfShape", [[2]], {"value": np.int8([3])}), [np.int8([3, 3])])


def test_an_attribute_of_no_known_type_is_an_error():
    with pytest.raises(ferrule.InvalidArgumentError, match='"perm" cannot be'):
        ferrule.run_op("Transpose", [X], {"perm": [1, "0"]})


def test_the_onnx_backend_runs_a_node_and_names_outputs():
    assert_close(onnx_backend.run_node(node("Mul", "a b", "c"), [X, X])["c"], X * X)
    assert_close(onnx_backend.run_model(one_node("Neg", X)[0], X), [-X])
    assert onnx_backend.supports_device("CPU")
    assert not onnx_backend.supports_device("TPU:0")


def test_a_profile_adds_up_the_runs_that_are_given_it(tmp_path):
    x = np.ones((4, 4), np.float32)
    op, profile = ferrule.compile(ferrule.trace(lambda x: ferrule.ops.Softmax(x @ x), x)), ferrule.Profile()
    op(x, profile=profile)
    op(x)
    op.run([x], profile=profile)
    assert [(row.op, row.device, row.calls) for row in profile.rows] == [("MatMul", "cpu", 2), ("Softmax", "cpu", 2)]
    assert profile.planning.calls == 1
    assert "(planning)" in str(profile)
    assert profile.rows[0].operations == 2 * 2 * 4**3
    assert "(Softmax)" in str(profile)
    profile.save(tmp_path / "é trace.json")
    events = json.loads((tmp_path / "é trace.json").read_text())["traceEvents"]
    assert sum(event["ph"] == "X" for event in events) == 4


def test_a_profile_serves_one_run_at_a_time(context):
    plugin, profile = ferrule.Plugin("nested"), ferrule.Profile()
    plugin.op("my::Look")(lambda: len(profile.rows))
    context.load_plugin(plugin)
    op = ferrule.compile(ferrule.trace(lambda: ferrule.ops.my.Look(), context=context))
    with pytest.raises(ferrule.InvalidArgumentError, match="in use by another run"):
        op(profile=profile)
    assert op().item() == 0
