"""Elementwise ops against NumPy, and shape arithmetic during inference."""

import math

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e5m2

import ferrule
from support import check, check_op, const, inferred, load, make_model, node, run_node, typed

FLOATS = ["float32", "float64"]
INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -3.5, 30.0, -30.0, np.inf, -np.inf, np.nan]
SHAPES = [
    ((), ()),
    ((4, 1), (4, 1)),
    ((1, 1, 2), (1,)),
    ((), (3, 5)),
    ((2, 1, 3), (4, 1)),
    ((0, 3), (1, 3)),
    ((3, 1), (3, 2100)),
    ((70001,), (70001,)),
    ((301, 1, 7), (41, 7)),
]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def draw(rng, dtype, shape):
    """Over the whole range of an integer dtype, so that arithmetic wraps."""
    if np.dtype(dtype).kind in "iu":
        return np.asarray(rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True))
    return np.asarray(rng.random(shape) < 0.5 if dtype == "bool" else 3 * rng.standard_normal(shape), dtype)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


erf = np.vectorize(math.erf)

UNARY = [
    *((op, {}, getattr(np, op.lower())) for op in ["Abs", "Sign", "Floor", "Ceil", "Reciprocal", "Sqrt", "Exp", "Log"]),
    *((op, {}, getattr(np, op.lower())) for op in ["Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh"]),
    *((op, {}, getattr(np, "arc" + op[1:])) for op in ["Asin", "Acos", "Atan", "Asinh", "Acosh", "Atanh"]),
    ("Neg", {}, np.negative),
    ("Round", {}, np.rint),
    ("Erf", {}, erf),
    ("Relu", {}, lambda x: np.maximum(x, 0)),
    ("LeakyRelu", {"alpha": 0.25}, lambda x: np.where(x < 0, x / 4, x)),
    ("ThresholdedRelu", {"alpha": 0.5}, lambda x: np.where(x > 0.5, x, 0)),
    ("Elu", {"alpha": 2.0}, lambda x: np.where(x < 0, 2 * np.expm1(x), x)),
    ("Celu", {"alpha": 2.0}, lambda x: np.where(x < 0, 2 * np.expm1(x / 2), x)),
    ("Selu", {"alpha": 2.0, "gamma": 3.0}, lambda x: 3 * np.where(x < 0, 2 * np.expm1(x), x)),
    ("Sigmoid", {}, sigmoid),
    ("HardSigmoid", {"alpha": 0.25, "beta": 0.125}, lambda x: np.clip(x / 4 + 0.125, 0, 1)),
    ("HardSwish", {}, lambda x: x * np.clip(x / 6 + 0.5, 0, 1)),
    ("Softplus", {}, lambda x: np.logaddexp(x, 0)),
    ("Softsign", {}, lambda x: x / (1 + abs(x))),
    ("Mish", {}, lambda x: x * np.tanh(np.logaddexp(x, 0))),
    ("Swish", {"alpha": 1.5}, lambda x: np.where(x == -np.inf, 0, x * sigmoid(1.5 * x))),
    ("Shrink", {"bias": 0.25, "lambd": 1.0}, lambda x: np.where(abs(x) > 1, x - np.sign(x) / 4, 0)),
]
TOLERANCES = {"float16": 1e-3, "float32": 2e-6, "float64": 1e-13}


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_functions_of_one_array_match_numpy_at_special_values_too(rng, dtype):
    x = np.concatenate([draw(rng, dtype, 200), np.array(SPECIAL, dtype)])
    for op, attrs, function in UNARY:
        expected = function(x.astype("float64")).astype(dtype)
        check_op(op, x, **attrs, reference=[expected], rtol=TOLERANCES[dtype], atol=TOLERANCES[dtype] / 10)


@pytest.mark.parametrize("dtype", FLOATS)
def test_gated_units_match_their_definitions(rng, dtype):
    x = draw(rng, dtype, 200).astype("float64")
    for op, attrs, gate in [
        ("Gelu", {}, (1 + erf(x / math.sqrt(2))) / 2),
        ("Gelu", {"approximate": "tanh"}, (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2),
        ("Swish", {}, sigmoid(x)),
    ]:
        tolerance = TOLERANCES[dtype]
        check_op(op, x.astype(dtype), **attrs, reference=[(x * gate).astype(dtype)], rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "int64"])
@pytest.mark.parametrize(("op", "function"), [("Sub", np.subtract), ("Less", np.less), ("Max", np.maximum)])
def test_operands_broadcast_in_either_order(rng, op, function, dtype):
    for shapes in SHAPES:
        a, b = (draw(rng, dtype, shape) for shape in shapes)
        check_op(op, a, b, reference=[function(a, b)])
        check_op(op, b, a, reference=[function(b, a)])


ARITHMETIC = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Min": np.minimum, "Max": np.maximum}
COMPARISONS = {
    "Equal": np.equal,
    "Less": np.less,
    "Greater": np.greater,
    "LessOrEqual": np.less_equal,
    "GreaterOrEqual": np.greater_equal,
}
BITWISE = {"BitwiseAnd": np.bitwise_and, "BitwiseOr": np.bitwise_or, "BitwiseXor": np.bitwise_xor}


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_arithmetic_wraps_as_in_numpy(rng, dtype):
    a = np.append(draw(rng, dtype, 40), np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0], dtype))
    b = a[a != 0, None]
    for op, function in (ARITHMETIC | COMPARISONS | BITWISE | {"Mod": np.mod}).items():
        check_op(op, a, b, reference=[function(a, b)])
    check_op("Mod", a, b, fmod=1, reference=[np.fmod(a, b)])
    for op, function in {"Abs": np.abs, "Sign": np.sign, "BitwiseNot": np.invert}.items():
        check_op(op, a, reference=[function(a)])


@pytest.mark.parametrize("dtype", ["float16", bfloat16, *FLOATS])
def test_float_arithmetic_treats_nan_and_infinity_as_numpy_does(dtype):
    a = np.array(SPECIAL, dtype)
    for op, function in (ARITHMETIC | COMPARISONS | {"Div": np.divide}).items():
        check_op(op, a, a[:, None], reference=[function(a, a[:, None])], rtol=0, atol=0)
    check_op("Mod", a, a[:, None], fmod=1, reference=[np.fmod(a, a[:, None])], rtol=0, atol=0)


def test_integer_division_truncates():
    check_op("Div", np.int32([7, -7, 7, -7]), np.int32([2, 2, -2, -2]), reference=[np.int32([3, -3, -3, 3])])
    check_op("Mod", np.int32([-(2**31)]), np.int32([-1]), reference=[np.int32([0])])


@pytest.mark.parametrize(
    ("op", "a", "b", "message"),
    [
        ("Div", 1, 0, "division by zero"),
        ("Mod", 1, 0, "division by zero"),
        ("Pow", 0, -1, "division by zero"),
        ("Div", -(2**63), -1, "overflows"),
    ],
)
def test_impossible_integer_division_is_an_error_that_names_the_node(op, a, b, message):
    many = np.ones(100_000, "int64")
    for operands in [(np.int64(a), np.int64(b)), (many * a, many * b)]:
        with pytest.raises(ferrule.Error, match=f"the_node.*{message}"):
            run_node(op, *operands)


def test_pow_takes_any_pair_of_dtypes(rng):
    x = draw(rng, "float32", 20)
    for exponent in [np.float32(2), np.float32(3), np.int64(2), np.int64(-3), np.float64(0.5), np.uint8(5)]:
        expected = (x.astype("float64") ** exponent).astype("float32")
        check_op("Pow", x, const(exponent), reference=[expected])
        check_op("Pow", x, exponent, reference=[expected])
    check_op("Pow", np.float32(-1), np.int64(2**24 + 1), reference=[np.float32(-1)])
    check_op("Pow", np.int64([3, -1, 1, 5]), np.int32([39, -3, -2, -1]), reference=[np.int64([3**39, -1, 1, 0])])
    check_op("Pow", np.int32([4, 10]), np.float32(1.5), reference=[np.int32([8, 31])])


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32", "uint64"])
def test_shifting_by_the_width_or_more_gives_zero(rng, dtype):
    x, places = draw(rng, dtype, (5, 1)), np.arange(70, dtype=dtype)
    check_op("BitShift", x, places, direction="LEFT", reference=[x << places])
    check_op("BitShift", x, places, direction="RIGHT", reference=[x >> places])


@pytest.mark.parametrize("count", [1, 2, 5])
def test_variadic_ops_broadcast_all_their_inputs(rng, count):
    inputs = [draw(rng, "float32", shape) for shape in [(3,), (2, 1), (), (4, 1, 1), (2, 3)][:count]]
    for op, function in {"Sum": np.sum, "Mean": np.mean, "Min": np.min, "Max": np.max}.items():
        check_op(op, *inputs, reference=[function(np.broadcast_arrays(*inputs), axis=0)])


@pytest.mark.parametrize("dtype", ["bool", "float16", "float32", "int64"])
def test_where_broadcasts_all_three_inputs(rng, dtype):
    for shapes in [((2, 1, 1), (3, 1), (5,)), ((3000,), (), ()), ((), (2, 1), (3000,)), ((0,), (1,), ())]:
        condition, x, y = draw(rng, "bool", shapes[0]), draw(rng, dtype, shapes[1]), draw(rng, dtype, shapes[2])
        check_op("Where", condition, x, y, reference=[np.where(condition, x, y)])


def test_equal_and_where_take_strings():
    a, b = np.array(["", "ab", "a\0b", "é"], object), np.array([["ab"], ["a"], [""]], object)
    check_op("Equal", a, b, reference=[a == b])
    check_op("Where", a == b, np.array("same", object), a, reference=[np.where(a == b, "same", a)])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "uint64"])
def test_clip_takes_either_bound_and_lets_the_upper_one_win(dtype):
    x, low, high = np.arange(10, dtype=dtype), np.array(3, dtype), np.array([6], dtype)
    for bounds in [(low, high), (low, None), (None, high), (high, low)]:
        check_op("Clip", x, *bounds, reference=[np.clip(x, *bounds)])
    check_op("Clip", x, reference=[x])
    check_op("Clip", x[8], low, high, reference=[high[0]])


@pytest.mark.parametrize("dtype", ["float16", "float64", float8_e5m2])
def test_nan_and_infinity_are_found_in_every_float_dtype(dtype):
    x = np.array([1, np.inf, -np.inf, np.nan], dtype)
    check_op("IsNaN", x, reference=[np.array([0, 0, 0, 1], bool)])
    for negative, positive in np.ndindex(2, 2):
        expected = np.array([0, positive, negative, 0], bool)
        check_op("IsInf", x, detect_negative=negative, detect_positive=positive, reference=[expected])


@pytest.mark.parametrize(
    ("op", "shapes", "attrs", "message"),
    [
        ("Add", [(2, 3), (4,)], {}, r"\[2,3\] and \[4\] do not broadcast"),
        ("PRelu", [(3,), (2, 3)], {}, r"slope \[2,3\] does not broadcast"),
        ("Clip", [(3,), (3,)], {}, "one number"),
        ("Clip", [(3,), (0,)], {}, "one number"),
        ("Gelu", [(3,)], {"approximate": "fast"}, "fast"),
    ],
)
def test_bad_nodes_are_errors(op, shapes, attrs, message):
    with pytest.raises(ferrule.Error, match=message):
        run_node(op, *(np.zeros(shape, "float32") for shape in shapes), **attrs)


def test_broadcast_shapes_stay_symbolic():
    assert inferred("Less", typed("int32", "n", 1, 1), typed("int32", "m", 3)) == ["bool[n,m,3]"]


def shape_model(*steps):
    """Steps turn `s`, the shape [n, 6] of the input, into `t`, which becomes the shape of the output."""
    nodes = [node("Shape", "x", "s"), *steps, node("ConstantOfShape", "t", "y")]
    constants = {"one": np.int64(1), "two": np.int64(2), "minus": np.int64(-1), "huge": np.int64(2**62)}
    used = {name: value for name, value in constants.items() if any(name in step.input for step in steps)}
    return make_model(nodes, {"x": typed("float32", "n", 6)}, "y", used)


@pytest.mark.parametrize(
    ("steps", "shape"),
    [
        ([node("Add", "s two", "t")], "[n+2,8]"),
        ([node("Mul", "s two", "a"), node("Sub", "a s", "t")], "[n,6]"),
        ([node("Div", "s two", "t")], "[n/2,3]"),
        ([node("Neg", "s", "a"), node("Mul", "a minus", "t")], "[n,6]"),
        ([node("Max", "s minus", "a"), node("Min", "a s a", "t")], "[n,6]"),
        ([node("Cast", "s", "a", to=np.int32), node("Cast", "a", "t", to=np.int64)], "[n,6]"),
        ([node("Equal", "s minus", "a"), node("Not", "a", "b"), node("Where", "b s one", "t")], "[n,6]"),
        ([node("ReduceProd", "s", "t")], "[6*n]"),
    ],
)
def test_shape_arithmetic_stays_symbolic(steps, shape):
    assert load(shape_model(*steps)).outputs[0].type == "float32" + shape


@pytest.mark.parametrize(
    "steps",
    [
        [node("Sub", "one s", "a"), node("Div", "a two", "b"), node("Neg", "b", "t")],
        [node("Mul", "s huge", "a"), node("Mul", "a two", "b"), node("Add", "b s", "t")],
        [node("Add", "s huge", "a"), node("Cast", "a", "b", to=np.int32), node("Cast", "b", "t", to=np.int64)],
    ],
    ids=["negative quotient", "overflow", "narrowing"],
)
def test_shape_arithmetic_that_is_not_sure_is_left_to_the_run(steps):
    check(shape_model(*steps), {"x": np.zeros((4, 6), "float32")}, reference="onnx")
