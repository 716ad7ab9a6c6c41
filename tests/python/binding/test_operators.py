"""The operators of arrays and of symbols, against NumPy's."""

import operator

import numpy as np
import pytest
from scipy import sparse

import ferrule
from ferrule import Array, Type, ops
from support import assert_close


def eagerly(function, *inputs):
    return function(*map(Array, inputs))


def traced(function, *inputs):
    return ferrule.compile(ferrule.trace(function, *inputs))(*inputs)


def traced_for_any_size(function, *inputs):
    return ferrule.compile(ferrule.trace(function, *(Type(x.dtype, [None] * x.ndim) for x in inputs)))(*inputs)


@pytest.fixture(params=[eagerly, traced, traced_for_any_size])
def agrees(request):
    return lambda function, *inputs: assert_close(request.param(function, *inputs), function(*inputs))


ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "lt", "le", "gt", "ge", "eq", "ne"]


@pytest.mark.parametrize("name", ARITHMETIC)
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_arithmetic_with_either_sign_and_on_either_side(agrees, name, dtype):
    apply = getattr(operator, name)
    a, b = dtype([[-7], [-2], [6], [7]]), dtype([-2, 2, 3])
    agrees(lambda x, y: apply(x, y), a, b)
    agrees(lambda x: apply(x, 2), a)
    agrees(lambda x: apply(2.5, x), a)
    agrees(lambda x: apply(b, x), a)
    agrees(lambda x: apply(x, b), a)


@pytest.mark.parametrize("name", ["and_", "or_", "xor"])
@pytest.mark.parametrize("dtype", [bool, np.uint8])
def test_logic(agrees, name, dtype):
    agrees(lambda x, y: ~getattr(operator, name)(x, y), np.array([[0], [5]], dtype), np.array([0, 6], dtype))


def test_floor_division_of_floats_is_exact(agrees):
    agrees(lambda x, y: x // y, np.float64([1, -1]), np.float64([0.1]))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: -abs(x) + (+x),
        lambda x: 2**x + x**2,
        lambda x: x @ x.transpose(0, -1, 1),
        lambda x: x.T,
        lambda x: x.reshape(x.shape[0] * 2, -1),
        lambda x: x.reshape((4, 6)),
        lambda x: x / x.shape[1],
        lambda x: x.shape[1] // 2 - x,
        lambda x: x.sum(),
        lambda x: x.sum(()),
        lambda x: x.prod(0),
        lambda x: x.mean((0, -1), keepdims=True),
        lambda x: x.max(1) - x.min(),
        lambda x: x.argmax(),
        lambda x: x.argmax(keepdims=True),
        lambda x: x * x.shape[2] ** -0.5 + x.shape[1] % 2 - 1 / (x.shape[0] / 3 + x.shape[1]),
        lambda x: x.astype(np.int32) * (x.shape[1] / 2),
        lambda x: np.sum(np.transpose(x), axis=0) + np.max(x),
        lambda x: np.concatenate([np.where(x > 0, x, 0), np.clip(x, -1, 0.5)], axis=1),
        lambda x: np.clip(x * np.inf, 0, None) + np.clip(x, None, 0.5),
        lambda x: x.argmax(-1, keepdims=True),
        lambda x: (x > 0).sum(1),
        lambda x: (x > 0).mean(),
        lambda x: (x > 0) * 3,
        lambda x: (abs(x) * 9).astype(np.uint8) << 2 >> 1,
        lambda x: np.maximum(np.tanh(x), 0.25),
        lambda x: x[x > 0],
        lambda x: x[:, : x.shape[1] - 1],
        lambda x: x[x.shape[0] - 1],
    ],
)
def test_methods(agrees, function, rng):
    agrees(function, rng.standard_normal((2, 3, 4), np.float32))


S = np.s_
KEYS = [1, -1, (1, 2, 3), S[1:], S[::-1], S[:, 5:], S[..., 3:0:-2], S[None, 0, ..., None], S[0, :, 1:3], S[...], ()]
KEYS += [S[:, [2, 0, -1]], S[:, 1, [[0], [3]]], [], [True, False], np.int32(1), S[:, np.eye(3, 4, dtype=bool)]]


@pytest.mark.parametrize("key", KEYS, ids=repr)
def test_indexing(agrees, key):
    agrees(lambda x: x[key], np.arange(24).reshape(2, 3, 4))


def test_a_backward_slice_from_before_the_start_is_empty():
    assert Array([1, 2, 3])[-5::-1].shape == (0,)


@pytest.mark.parametrize("key", [2, (0, -4), (0, 0, 0, 0), 0.5, ([0], [1]), S[0, :, [1]], [True], (..., ...)], ids=repr)
def test_a_bad_index_is_an_index_error(key):
    with pytest.raises(IndexError):
        Array(np.zeros((2, 3, 4)))[key]


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "floordiv", "pow", "matmul", "lt", "eq"])
@pytest.mark.parametrize(
    ("own", "other"), [("float32", "float64"), ("float32", "int64"), ("int8", "uint8"), ("int64", "float16")]
)
def test_arithmetic_with_another_dtype_gives_what_numpy_gives(name, own, other):
    apply, a, b = getattr(operator, name), np.array([1, 2, 3], own), np.array([3, 2, 1], other)
    for operand in (b, Array(b), *[b[0]] * (name != "matmul")):
        np.testing.assert_array_equal(apply(Array(a), operand), apply(a, np.asarray(operand)), strict=True)
        np.testing.assert_array_equal(apply(operand, Array(a)), apply(np.asarray(operand), a), strict=True)


def test_an_array_has_numpys_everyday_methods():
    x = np.float32([[[3, 1.5, 2]]])
    for name in ("squeeze", "flatten", "ravel", "argmax", "argmin", "argsort", "round", "std", "cumsum", "any"):
        np.testing.assert_array_equal(getattr(Array(x), name)(), getattr(x, name)(), strict=True)
    assert (Array(x).nbytes, Array(x).tobytes(), Array(x).squeeze(0).shape) == (12, x.tobytes(), (1, 3))
    with pytest.raises(AttributeError, match=r"'sort'; numpy\(\) gives"):
        Array(x).sort()


def test_a_graph_never_promotes_and_a_number_must_fit():
    with pytest.raises(ferrule.InvalidArgumentError, match="float32 and float64"):
        ferrule.trace(lambda x: x + np.ones(1), np.ones(1, "float32"))
    with pytest.raises(ferrule.InvalidArgumentError, match="300"):
        Array([1], "uint8") + 300
    with pytest.raises(TypeError):
        Array([1]) + None


def test_an_array_is_a_container_and_a_scalar_a_number():
    array = Array([[1, 2], [3, 4]])
    assert (len(array), [row.tolist() for row in array]) == (2, [[1, 2], [3, 4]])
    assert (int(array[1, 0]), float(array.mean()), bool(array.max() > 4), array[0, 1].item()) == (3, 2.5, False, 2)
    assert (f"{array.mean():.2f}", "abc"[array[0, 0]], 3 in array, 5 in array) == ("2.50", "b", True, False)
    with pytest.raises(ValueError, match="ambiguous"):
        bool(array)
    sequence = ops.SequenceConstruct(array[0], array[1, :1])
    assert (len(sequence), sequence[-1].tolist(), sequence.tolist()) == (2, [3], [[1, 2], [3]])
    assert (Array(["a", "b"]) == "b").tolist() == [False, True]


@pytest.mark.parametrize("make", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array, sparse.lil_array])
def test_scipy_matrices_go_in_and_come_out(make, rng):
    dense = rng.random((4, 5), np.float32) * (rng.random((4, 5)) < 0.4)
    weights = rng.random((5, 2), np.float32)
    assert_close(traced(lambda x: x @ weights, make(dense)), dense @ weights)
    for result in (Array(make(dense)), ops.ferrule.ToCsr(dense), ops.ferrule.ToRowSparse(dense)):
        assert isinstance(result.scipy(), sparse.csr_array)
        assert_close(result.scipy().toarray(), dense)


def test_a_scipy_matrix_with_unsorted_and_repeated_entries_is_read_and_left_alone():
    matrix = sparse.csr_array((np.float32([1, 2, 4]), [2, 0, 2], [0, 3]), (1, 3))
    assert Array(matrix).tolist() == [[2, 0, 5]]
    assert matrix.indices.tolist() == [2, 0, 2]
    with pytest.raises(ferrule.InvalidArgumentError, match="sparse matrix"):
        Array([[1]]).scipy()
