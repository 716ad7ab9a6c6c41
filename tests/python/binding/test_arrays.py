import ctypes
import gc
import hashlib
import weakref

import ml_dtypes
import numpy as np
import pytest

import ferrule
from ferrule import Array
from support import assert_close, run_node

BUILT_IN = ["bool", "float16", "float32", "float64", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64))]
EXTENDED = ["bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"]
PACKED = ["int4", "uint4", "float4_e2m1fn", "int2", "uint2"]


class Producer:
    """Offers nothing but DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class LegacyProducer(Producer):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


@pytest.mark.parametrize("dtype", BUILT_IN + EXTENDED)
@pytest.mark.parametrize("shape", [(), (1,), (4, 1), (0, 4), (2, 3)])
def test_numpy_arrays_are_shared_both_ways(dtype, shape, rng):
    source = np.asarray(rng.integers(1, 5, shape)).astype(dtype)
    array = Array(source)
    assert (array.dtype, array.shape, array.size, array.ndim) == (source.dtype, shape, source.size, len(shape))
    assert_close(array, source, rtol=0, atol=0)
    assert np.shares_memory(np.asarray(array), source) == (source.size > 0)


@pytest.mark.parametrize("dtype", PACKED)
@pytest.mark.parametrize("shape", [(), (0,), (3, 5)])
def test_narrow_elements_survive_packing(dtype, shape, rng):
    source = np.asarray(rng.integers(0 if dtype[0] == "u" else -2, 2, shape)).astype(np.float32).astype(dtype).T
    assert_close(Array(source), source, rtol=0, atol=0)


def test_the_first_narrow_element_is_in_the_lowest_bits():
    assert np.frombuffer(Array(np.array([1, -2, 3], ml_dtypes.int4)), np.uint8).tolist() == [0xE1, 0x03]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_strides_are_kept(dtype):
    view = np.arange(24).astype(dtype).reshape(4, 6)[::-1, 1::2].T
    array = Array(view)
    assert not array.contiguous
    assert_close(array, view)
    assert array.copy().contiguous
    assert_close(array.copy(), view)


def test_read_only_memory_stays_read_only():
    source = np.ones(3, np.float32)
    source.flags.writeable = False
    for array in (Array(source), ferrule.from_dlpack(source)):
        assert array.read_only
        assert not np.asarray(array).flags.writeable
        assert not np.from_dlpack(array).flags.writeable
        assert not array.copy().read_only
        with pytest.raises(BufferError):
            array.__dlpack__()


def test_the_buffer_protocol_describes_the_layout():
    source = np.arange(6, dtype=np.int16).reshape(2, 3)
    view = memoryview(Array(source.T))
    assert (view.format, view.shape, view.strides, view.tolist()) == ("h", (3, 2), (2, 6), source.T.tolist())
    assert (ctypes.c_int16 * 6).from_buffer(Array(source))[:] == list(range(6))
    with pytest.raises(BufferError, match="not contiguous"):
        hashlib.md5(Array(source.T))


@pytest.mark.parametrize("producer", [Producer, LegacyProducer])
def test_dlpack_shares_memory_both_ways(producer):
    source = np.arange(12, dtype=np.float32).reshape(3, 4)[1:, ::2]
    returned = np.from_dlpack(producer(ferrule.from_dlpack(producer(source))))
    assert_close(returned, source)
    assert np.shares_memory(returned, source)


def test_dlpack_copies_on_request_and_refuses_other_devices():
    source = np.ones(3)
    assert not np.shares_memory(np.from_dlpack(Array(source), copy=True), source)
    with pytest.raises(BufferError):
        Array(source).__dlpack__(dl_device=(2, 0))


@pytest.mark.parametrize(
    "hold",
    [Array, ferrule.from_dlpack, lambda x: np.asarray(Array(x)), lambda x: Array(x).__dlpack__(max_version=(1, 0))],
    ids=["array", "from_dlpack", "buffer", "unused_capsule"],
)
def test_the_source_lives_as_long_as_what_shares_it(hold):
    source = np.ones(3)
    alive, holder = weakref.ref(source), hold(source)
    del source
    gc.collect()
    assert alive() is not None
    del holder
    assert alive() is None


@pytest.mark.parametrize("dtype", [object, str, np.dtypes.StringDType()])
def test_strings_round_trip(dtype):
    words = [["café", ""], ["a\0b", "日本"]]
    array = Array(np.array(words, dtype))
    assert array.numpy().tolist() == words
    assert bytes(array.parts[1]) == "caféa\0b日本".encode()


def test_sparse_arrays_are_made_of_a_copy_of_their_parts():
    values, columns = np.array([1, 2, 3], np.float32), np.array([2, 0, 1])
    csr = Array.csr(values, [0, 1, 1, 3], columns, (3, 3))
    values[0] = columns[0] = 99
    assert (csr.kind, csr.numpy().tolist()) == ("csr", [[0, 0, 1], [0, 0, 0], [2, 3, 0]])
    rows = Array.row_sparse(np.ones((1, 2), np.float32), np.array([1], np.int32), (3, 2))
    assert (rows.kind, rows.numpy().tolist()) == ("row_sparse", [[0, 0], [1, 1], [0, 0]])
    with pytest.raises(ferrule.InvalidArgumentError, match=r"numpy\(\)"):
        np.asarray(csr)


@pytest.mark.parametrize("columns", [[3], [0.5]])
def test_bad_sparse_indices_are_refused(columns):
    with pytest.raises(ferrule.InvalidArgumentError):
        Array.csr(np.ones(1, np.float32), [0, 1], columns, (1, 3))


def test_only_pythons_numbers_take_the_dtype_asked_for():
    assert Array([1, 2], "bfloat16").dtype == ml_dtypes.bfloat16
    with pytest.raises(ferrule.InvalidArgumentError, match="expected float32, not float64"):
        Array(np.ones(2), np.float32)


@pytest.mark.parametrize("source", [np.ones(2, complex), object(), [[1], [1, 2]], {1.5: 1}])
def test_what_is_no_array_is_refused(source):
    with pytest.raises(ferrule.Error):
        Array(source)


def test_repr_shows_values_and_dtype():
    assert repr(Array([1, 2], "int8")) == "Array([1, 2], dtype=int8)"


def test_a_sparse_array_passes_through_no_dense_port():
    with pytest.raises(ferrule.Error, match="csr"):
        run_node("Exp", Array.csr(np.ones(1, np.float32), [0, 1], [0], (1, 3)))


def test_files_of_arrays_round_trip(tmp_path, rng):
    arrays = {"a": rng.random((2, 3), np.float32).T, "é b": np.arange(3)}
    ferrule.save_arrays(tmp_path / "x.npz", arrays)
    for loaded in (ferrule.load_arrays(tmp_path / "x.npz"), np.load(tmp_path / "x.npz")):
        assert list(loaded) == list(arrays)
        assert_close([loaded[name] for name in arrays], list(arrays.values()), rtol=0, atol=0)


@pytest.mark.parametrize("copy", [None, False, True])
def test_a_dlpack_capsule_says_whether_it_holds_a_copy(copy):
    capsule = ferrule.Array(np.ones(3)).__dlpack__(max_version=(1, 0), copy=copy)
    unwrap = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_uint64), ctypes.py_object, ctypes.c_char_p)
    _version, _manager, _deleter, flags = unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))(
        capsule, b"dltensor_versioned"
    )[:4]
    assert flags == (2 if copy else 0)  # DLPACK_FLAG_BITMASK_IS_COPIED
