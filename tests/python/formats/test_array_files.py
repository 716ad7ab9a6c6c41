"""Files of arrays, with NumPy, the onnx package and the safetensors layout as references."""

import io
import json
import struct
import zipfile

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import ferrule

NUMPY_DTYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]
NARROW_FLOATS = "bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu float4_e2m1fn"
NARROW_DTYPES = [getattr(ml_dtypes, name) for name in [*NARROW_FLOATS.split(), "int4", "uint4", "int2", "uint2"]]
SHAPES = [(), (1,), (5,), (0, 4), (2, 3, 4)]
WORDS = np.array([["", "a\0b"], ["naïve", "日本語 🙂"]])


def sample(rng, dtype, shape):
    return np.asarray(rng.uniform(0, 100, shape) * rng.integers(0, 2, shape)).astype(dtype)


def assert_same(actual, expected):
    actual = np.asarray(actual)
    assert actual.shape == expected.shape
    if expected.dtype.kind in "OU":
        assert actual.tolist() == expected.tolist()
    else:
        assert actual.dtype == expected.dtype.newbyteorder("=")
        assert actual.tobytes() == expected.astype(actual.dtype).tobytes()


def read_one(source, **options):
    (array,) = ferrule.load_arrays(source, **options).values()
    return array.numpy()


def npy(array, **options):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, **options)
    return file.getvalue()


def npy_with_header(header, data=b""):
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header.encode() + data


def safetensors(header, data=b""):
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


@pytest.mark.parametrize("dtype", NUMPY_DTYPES)
def test_reads_npy_in_every_layout(rng, dtype):
    for shape in SHAPES:
        for byte_order in "<>":
            for order in "CF":
                array = np.asarray(sample(rng, dtype, shape), np.dtype(dtype).newbyteorder(byte_order), order)
                assert_same(read_one(npy(array)), array)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_reads_every_npy_version(version):
    assert_same(read_one(npy(np.arange(6), version=version)), np.arange(6))


def test_reads_a_header_from_python_2_before_unaligned_data():
    header = "{'shape': (2L, 1L), \"descr\": '<f8', 'fortran_order': False, }"
    assert (10 + len(header)) % 8
    assert_same(read_one(npy_with_header(header, struct.pack("<2d", 1, 2))), np.array([[1.0], [2.0]]))


def test_reads_npy_strings():
    for array in (WORDS, np.asfortranarray(WORDS), WORDS.astype(">U9"), np.array("one"), np.empty((0, 2), "U1")):
        assert_same(read_one(npy(array)), array)
    assert_same(read_one(npy(np.asfortranarray(np.char.encode(WORDS)))), WORDS)


def test_any_byte_but_zero_is_true():
    assert_same(read_one(npy(np.array([0, 1, 2, 255], "u1").view("?"))), np.array([False, True, True, True]))


@pytest.mark.parametrize("dtype", NUMPY_DTYPES)
def test_numpy_reads_the_npy_that_is_written(rng, tmp_path, dtype):
    for shape in SHAPES:
        array = sample(rng, dtype, shape)
        ferrule.save_arrays(tmp_path / "a.npy", {"a": array})
        assert_same(np.load(tmp_path / "a.npy"), array)


@pytest.mark.parametrize(
    ("array", "cause"),
    [(np.array([{}]), "pickled"), (np.zeros(2, "c8"), "<c8"), (np.zeros(2, [("a", "f4")]), "records")],
)
def test_refuses_npy_dtypes_that_it_lacks(array, cause):
    with pytest.raises(ferrule.UnsupportedError, match=cause):
        ferrule.load_arrays(npy(array))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ("'descr': '<f4', 'shape': (1000000000000,)", "needs 4000000000000 bytes"),
        ("'descr': '<f4', 'shape': (4294967296, 4294967296)", "overflows"),
        ("'descr': '<f4', 'shape': (-1,)", "negative"),
        ("'descr': '<f4', 'shape': (" + "1," * 65 + ")", "rank 65"),
        ("'descr': '<U0', 'shape': (1000000000000,)", "width 0"),
        ("'descr': '<U1', 'shape': ()", "not Unicode"),
        ("'descr': '<f4'", "must give"),
        ("'descr': '<f4', 'shape': 1", "malformed"),
    ],
)
def test_a_wrong_npy_header_is_named(fields, cause):
    with pytest.raises(ferrule.CorruptError, match=cause):
        ferrule.load_arrays(npy_with_header("{'fortran_order': False, " + fields + "}", b"\xff" * 4))


@pytest.fixture
def arrays(rng):
    return {"w": sample(rng, "f4", (300, 200)), "a/b é": np.arange(3), "none": np.zeros((0, 2), "u1"), "words": WORDS}


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_reads_npz(tmp_path, arrays, save):
    save(tmp_path / "a.npz", **arrays)
    loaded = ferrule.load_arrays(tmp_path / "a.npz")
    assert list(loaded) == list(arrays)
    for name, array in arrays.items():
        assert_same(loaded[name].numpy(), array)


def test_reads_npz_with_a_zip64_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    np.savez(tmp_path / "a.npz", a=np.arange(9), b=np.arange(4))
    assert b"PK\6\6" in (tmp_path / "a.npz").read_bytes()
    assert_same(ferrule.load_arrays(tmp_path / "a.npz")["b"], np.arange(4))


@pytest.mark.parametrize("compress", [False, True])
def test_numpy_reads_the_npz_that_is_written(tmp_path, arrays, compress):
    ferrule.save_arrays(tmp_path / "a.npz", arrays, compress=compress)
    assert ((tmp_path / "a.npz").stat().st_size < arrays["w"].nbytes) == compress
    with np.load(tmp_path / "a.npz") as loaded:
        assert list(loaded) == list(arrays)
        for name, array in arrays.items():
            assert_same(loaded[name], array)


def test_an_npz_that_is_written_is_a_sound_zip_archive(tmp_path, rng):
    arrays = {"é": rng.random(300_000), "empty": np.zeros(0)}  # The first is several chunks of the compressor's.
    for compress in (False, True):
        ferrule.save_arrays(tmp_path / "a.npz", arrays, compress=compress)
        with zipfile.ZipFile(tmp_path / "a.npz") as archive:
            assert (archive.namelist(), archive.testzip()) == (["é.npy", "empty.npy"], None)
        for name, array in ferrule.load_arrays(tmp_path / "a.npz").items():
            assert_same(array, arrays[name])


def test_an_npz_may_have_folders_and_a_comment_but_no_other_compression():
    def archive_of(method):
        with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
            archive.mkdir("folder")
            archive.writestr("folder/a.npy", npy(np.arange(3)))
            archive.comment = b"made elsewhere"
        return file.getvalue()

    assert list(ferrule.load_arrays(archive_of(zipfile.ZIP_DEFLATED))) == ["folder/a"]
    with pytest.raises(ferrule.UnsupportedError, match=r'"folder/a".*method 12'):
        ferrule.load_arrays(archive_of(zipfile.ZIP_BZIP2))


def test_an_npz_entry_is_checked():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("a.npy", npy(np.full(8, 7, "u1")))
    whole = file.getvalue()
    with pytest.raises(ferrule.CorruptError, match=r'entry "a".*CRC'):
        ferrule.load_arrays(whole.replace(b"\7" * 8, b"\6" * 8))

    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.npy", npy(np.arange(3)))
        archive.filelist[0].file_size = 2**31
    with pytest.raises(ferrule.CorruptError, match="claims to unpack"):
        ferrule.load_arrays(file.getvalue())


@pytest.mark.parametrize("dtype", NUMPY_DTYPES + NARROW_DTYPES)
def test_pb_agrees_with_onnx(rng, tmp_path, dtype):
    for shape in SHAPES:
        array = np.asarray(rng.integers(1, 3, shape)).astype(dtype)
        raw = numpy_helper.from_array(array, "t")
        for tensor in (raw, helper.make_tensor("t", raw.data_type, shape, array.flatten())):
            assert_same(ferrule.load_arrays(tensor.SerializeToString(), format="pb")["t"], array)
        ferrule.save_arrays(tmp_path / "t.pb", {"t": array})
        assert onnx.load_tensor(tmp_path / "t.pb") == raw


def test_pb_holds_strings(tmp_path):
    ferrule.save_arrays(tmp_path / "t.pb", {"t": WORDS})
    assert onnx.load_tensor(tmp_path / "t.pb").string_data == [word.encode() for word in WORDS.flat]
    assert_same(read_one(tmp_path / "t.pb"), WORDS)


def test_reads_safetensors():
    header = {
        "b": {"dtype": "F32", "shape": [1, 2], "data_offsets": [2, 10]},
        "__metadata__": {"format": "pt"},
        "a": {"dtype": "BF16", "shape": [], "data_offsets": [0, 2]},
    }
    file = safetensors(header, b"\x80\x3f" + struct.pack("<2f", 2, 3))
    loaded = ferrule.load_arrays(file)
    assert_same(loaded["a"], np.array(1, ml_dtypes.bfloat16))
    assert_same(loaded["b"], np.array([[2, 3]], "f4"))
    assert ferrule.load(file).metadata == {"format": "pt"}


def test_writes_safetensors_aligned_and_without_gaps(rng, tmp_path):
    names = {"?": "BOOL", "i2": "I16", "u1": "U8", "f8": "F64", "f2": "F16", "i4": "I32", "u8": "U64"}
    arrays = {name: sample(rng, dtype, (3,)) for dtype, name in names.items()}
    ferrule.save_arrays(tmp_path / "a.safetensors", arrays)
    file = (tmp_path / "a.safetensors").read_bytes()
    start = 8 + struct.unpack_from("<Q", file)[0]
    header = json.loads(file[8:start])
    assert len(file) == start + sum(array.nbytes for array in arrays.values())
    for name, array in arrays.items():
        begin, end = (start + offset for offset in header[name]["data_offsets"])
        assert (header[name]["dtype"], header[name]["shape"], begin % array.itemsize) == (name, [3], 0)
        assert file[begin:end] == array.tobytes()


@pytest.mark.parametrize(
    ("offsets", "cause"),
    [
        ([[0, 4], [2, 6]], "before it ends at 4"),
        ([[0, 4], [4, 2**63]], "truncated"),
        ([[0, 4], [4, 6]], "needs 4 bytes"),
        ([[0, 4], [4, -8]], "unsigned integer"),
        ([[0, 4]], "4 bytes at the end"),
    ],
)
def test_wrong_safetensors_offsets_are_named(offsets, cause):
    header = {f"t{i}": {"dtype": "F32", "shape": [1], "data_offsets": pair} for i, pair in enumerate(offsets)}
    with pytest.raises(ferrule.CorruptError, match=cause):
        ferrule.load_arrays(safetensors(header, bytes(8)))


@pytest.mark.parametrize(
    ("name", "arrays", "cause"),
    [
        ("a.npy", {"a": np.ones(1), "b": np.ones(1)}, "one array, not 2"),
        ("a.npz", {"a": np.ones(1, ml_dtypes.bfloat16)}, "NumPy has no bfloat16"),
        ("a.safetensors", {"a": WORDS}, "cannot hold"),
        ("a.safetensors", {"__metadata__": np.ones(1)}, "cannot be called"),
    ],
)
def test_what_a_format_cannot_hold_leaves_no_file(tmp_path, name, arrays, cause):
    with pytest.raises(ferrule.Error, match=cause):
        ferrule.save_arrays(tmp_path / name, arrays)
    assert not list(tmp_path.iterdir())
