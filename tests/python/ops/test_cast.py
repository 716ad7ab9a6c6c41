"""Conversions between dtypes, against NumPy and ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest

import ferrule
from support import check_op, inferred, run_node, typed

NATIVE = [np.dtype(name) for name in ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]]
FLOAT8 = [np.dtype(getattr(ml_dtypes, f"float8_{name}")) for name in ["e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz"]]
PACKED = [np.dtype(getattr(ml_dtypes, name)) for name in ["int4", "uint4", "int2", "uint2", "float4_e2m1fn"]]
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def check_cast(x, expected, **attrs):
    check_op("Cast", x, to=expected.dtype, **attrs, reference=[expected], rtol=0, atol=0)


@pytest.mark.parametrize("source", [*NATIVE, BFLOAT16, *FLOAT8, *PACKED], ids=str)
def test_every_pair_of_dtypes_converts_across_tiles(rng, source):
    bits = rng.integers(0, 2, 1031).astype("float32")
    for target in [*NATIVE, BFLOAT16, *FLOAT8, *PACKED]:
        check_cast(bits.astype(source), bits.astype(target))


@pytest.mark.parametrize("source", NATIVE[1:9], ids=str)
def test_integers_wrap_or_round_as_in_numpy(rng, source):
    x = rng.integers(np.iinfo(source).min, np.iinfo(source).max, 100, source, endpoint=True)
    for target in NATIVE:
        check_cast(x, x.astype(target))


def test_threads_share_a_packed_array(rng):
    x = rng.integers(-2, 2, 200_003).astype("int32")
    check_cast(x, x.astype(ml_dtypes.int2))
    check_cast(x.astype(ml_dtypes.int4), x)


@pytest.mark.parametrize("dtype", FLOAT8, ids=str)
def test_8_bit_floats_round_and_saturate(rng, dtype):
    every = np.arange(256, dtype="uint8").view(dtype)
    check_cast(every, every.astype("float64"))
    x = np.append(rng.standard_normal(500) * 10 ** rng.uniform(-6, 6, 500), [np.inf, -np.inf, np.nan]).astype("float32")
    largest = float(ml_dtypes.finfo(dtype).max)
    check_cast(x, x.astype(dtype), saturate=0)
    check_cast(x, np.clip(x, -largest, largest).astype(dtype))


@pytest.mark.parametrize(("mode", "powers"), [("up", [1, 2, 2, 4]), ("down", [1, 1, 1, 2]), ("nearest", [1, 1, 2, 2])])
def test_round_mode_picks_the_power_of_two(mode, powers):
    check_cast(np.float32([1, 1.25, 1.5, 2.5]), np.float32(powers).astype(ml_dtypes.float8_e8m0fnu), round_mode=mode)


def test_narrowing_rounds_only_once():
    check_cast(np.float64([1 + 2**-11 + 2**-40]), np.float16([1 + 2**-10]))
    check_cast(np.float64([1 + 2**-4 + 2**-40]), np.float32([1.125]).astype(ml_dtypes.float8_e4m3fn))


def test_floats_outside_an_integer_dtype_give_defined_results():
    x = np.float32([-2.7, 2.7, np.nan, 2.0**63, np.inf, -np.inf])
    check_cast(x, np.int64([-2, 2, 0, 2**63 - 1, 2**63 - 1, -(2**63)]))
    check_cast(x[1:5], np.uint64([2, 0, 2**63, 2**64 - 1]))
    check_cast(x, np.ones(6, bool))


def test_numbers_become_the_shortest_text_that_reads_back():
    for x, texts in [
        (np.float32([0.1, -3, np.inf, -np.inf, np.nan]), ["0.1", "-3", "INF", "-INF", "NaN"]),
        (np.float64([1 / 3]), [repr(1 / 3)]),
        (np.int64([-(2**63), 2**53 + 1]), [str(-(2**63)), str(2**53 + 1)]),
        (np.uint64([2**64 - 1]), [str(2**64 - 1)]),
    ]:
        check_cast(x, np.array(texts, object))
        check_cast(np.array(texts, object), x)


def test_text_is_read_in_the_forms_that_onnx_lists():
    check_cast(np.array(["+inf", "1E3", "+2.5", "nan"], object), np.float32([np.inf, 1000, 2.5, np.nan]))
    check_cast(np.array(["100.5", "-1e2"], object), np.int32([100, -100]))
    check_cast(np.array([["a", ""]], object), np.array([["a", ""]], object))
    for text in ["", "12 apples", "+-1"]:
        with pytest.raises(ferrule.Error, match="is not a number"):
            run_node("Cast", np.array([text], object), to=np.float32)


@pytest.mark.parametrize(
    ("op", "attrs", "message"),
    [
        ("Cast", {"to": 0}, "no dtype"),
        ("Cast", {"to": 99}, "no supported dtype"),
        ("Cast", {"to": np.int8, "round_mode": "even"}, "round_mode"),
        ("BitCast", {"to": np.int64}, "differ in width"),
    ],
)
def test_bad_attributes_are_errors(op, attrs, message):
    with pytest.raises(ferrule.Error, match=message):
        run_node(op, np.float32([1]), **attrs)


def test_the_dtype_is_known_before_the_rank():
    assert inferred("Cast", typed("float32", ranked=False), to=np.int32) == ["int32[...]"]


def test_amp_cast_changes_only_mixed_precision_dtypes():
    single, double, whole = np.float32([1.5]), np.float64([1.5]), np.int32([1])
    check_op("ferrule::AmpCast", single, to=np.float16, reference=[np.float16([1.5])])
    check_op("ferrule::AmpCast", double, to=np.float16, reference=[double])
    check_op("ferrule::AmpCast", whole, to=np.float16, reference=[whole])


def test_amp_multi_cast_widens_only_beside_a_float32():
    half, single, double = np.float16([1.5]), np.float32([1.5]), np.float64([1.5])
    check_op("ferrule::AmpMultiCast", half, single, double, outputs=3, reference=[single, single, double])
    check_op("ferrule::AmpMultiCast", half, double, outputs=2, reference=[half, double])
