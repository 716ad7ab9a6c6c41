"""The .json and .ferrule formats keep a graph exactly."""

import json
import struct

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

import ferrule
from support import check, load, make_model, node, run, typed

SUFFIXES = [".json", ".ferrule"]
X = np.array([1, -2, 3], np.float32)

DOCUMENT = {
    "format": "ferrule",
    "version": 1,
    "graph": {
        "inputs": [{"name": "x", "dtype": "float32", "shape": [{"symbol": 0, "label": "n"}]}],
        "constants": [{"name": "two", "dtype": "float32", "shape": [], "data": [2]}],
        "nodes": [
            {"op": "Mul", "inputs": ["x", "two"], "outputs": ["m"]},
            {"op": "LeakyRelu", "inputs": ["m"], "outputs": ["y"], "attrs": {"alpha": {"float": 0.25}}},
        ],
        "outputs": [{"name": "y", "value": "y"}],
    },
}


def saved_again(graph, path):
    graph.save(path)
    return ferrule.load(path.read_bytes())


def from_graph(**graph):
    return ferrule.load(json.dumps({**DOCUMENT, "graph": graph}).encode())


def bit_patterns(dtype, rng):
    """Every value of a narrow dtype. For a wide one, random bits and the extremes."""
    dtype = np.dtype(dtype)
    if dtype.itemsize <= 2:
        bits = (ml_dtypes.iinfo if "int" in dtype.name else ml_dtypes.finfo)(dtype).bits
        return np.arange(2**bits, dtype=f"u{dtype.itemsize}").view(dtype)
    if dtype.kind == "f":
        # The last is the one float32 whose shortest decimal form does not survive a double.
        extremes = [np.nan, -np.nan, np.inf, -np.inf, -0.0, np.finfo(dtype).smallest_subnormal, 1e19, 7.0385307e-26]
    else:
        extremes = [np.iinfo(dtype).min, np.iinfo(dtype).max]
    return np.concatenate([np.frombuffer(rng.bytes(8000), dtype), np.array(extremes, dtype)])


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_dtype_is_kept_bit_for_bit(rng, tmp_path, suffix):
    names = "int8 int16 int32 int64 uint8 uint16 uint32 uint64 int4 uint4 int2 uint2 float16 bfloat16 float32 float64"
    names += " float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu float4_e2m1fn"
    arrays = {name: bit_patterns(name, rng) for name in names.split()}
    arrays |= {"odd": arrays["float4_e2m1fn"][:3], "bool": np.eye(2, dtype=bool), "empty": np.zeros((0, 3))}
    loaded = saved_again(load(make_model([], {}, list(arrays), arrays)), tmp_path / f"a{suffix}")
    for output in loaded.outputs:
        actual, expected = output.constant.numpy(), arrays[output.name]
        assert (actual.dtype, actual.shape, actual.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_document_comes_back_unchanged(tmp_path, suffix):
    def array(dtype, *data):
        return {"dtype": dtype, "shape": [len(data)], "data": list(data)}

    name = '"\\\n\x01/../é🙂'
    shared = {"symbol": 0, "label": "n"}
    csr_parts = [array("float32", 1.5), array("int64", 0, 1), array("int64", 2)]
    sequence = {"kind": "sequence", "dtype": "int8", "parts": [array("int8", 1), array("int8")]}
    attrs = {
        "a": {"int": -(2**63)},
        "b": {"floats": ["nan", "inf", "-inf", "0xfff8000000000001", 0.1]},
        "c": {"floats": []},
        "d": {"string": {"hex": "ff00"}},
        "e": {"strings": ["", name]},
        "f": {"array": array("string", "a\0b", {"hex": "80"})},
        "g": {"graph": {"inputs": [{"name": "c"}], "outputs": [{"name": "r", "value": "c"}]}},
    }
    graph = {
        "metadata": {"": "", name: name},
        "inputs": [
            {"name": name, "dtype": "float32", "shape": [shared, shared, {"symbol": 1, "label": "n"}, {"symbol": 2}]},
            {"name": "__metadata__", "kind": "optional_sequence", "dtype": "string"},
        ],
        "constants": [
            {"name": "csr", "kind": "csr", "dtype": "float32", "shape": [1, 3], "parts": csr_parts},
            {"name": "held", "kind": "optional_sequence", "dtype": "int8", "parts": [sequence]},
        ],
        "nodes": [
            {
                "op": "vendor::Op",
                "version": 7,
                "name": name,
                "inputs": ["csr", None, "held", name],
                "captures": 1,
                "outputs": [None, "y"],
                "types": [{}, {"dtype": "int4", "shape": [2, {"symbol": 3}]}],
                "attrs": attrs,
            }
        ],
        "outputs": [{"name": "y", "value": "y"}, {"name": "echo", "value": name}],
    }
    saved_again(from_graph(**graph), tmp_path / f"a{suffix}").save(tmp_path / "b.json")
    assert json.loads((tmp_path / "b.json").read_text()) == {**DOCUMENT, "graph": graph}


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_dims_with_one_label_stay_independent(tmp_path, suffix):
    inputs = {name: typed("float32", "n") for name in "ab"}
    graph = saved_again(load(make_model([node("Concat", "a b", "y", axis=0)], inputs, "y")), tmp_path / f"a{suffix}")
    check(graph, {"a": X, "b": X[:1]}, reference=[np.append(X, X[0])])


def test_a_ferrule_file_is_a_safetensors_file(tmp_path):
    model = make_model([node("Add", "x w", "y")], {"x": X}, "y", {"w": X})
    helper.set_model_props(model, {"labels": "cat,dog"})
    assert saved_again(load(model), tmp_path / "a.ferrule").metadata["labels"] == "cat,dog"
    file = (tmp_path / "a.ferrule").read_bytes()
    header = json.loads(file[8 : 8 + struct.unpack_from("<Q", file)[0]])
    assert header["w"] == {"dtype": "F32", "shape": [3], "data_offsets": [0, 12]}
    assert file.endswith(X.tobytes())
    assert json.loads(header["__metadata__"]["ferrule"])["graph"]["constants"][0]["tensor"] == "w"


def test_json_loads_as_editors_save_it():
    text = json.dumps(DOCUMENT, indent="\t", sort_keys=True).replace("\n", "\r\n")
    np.testing.assert_array_equal(run(ferrule.load(text.encode("utf-8-sig")), {"x": X})[0], [2, -1, 6])


def test_a_whole_number_may_have_a_point():
    with_points = json.loads(json.dumps(DOCUMENT), parse_int=float)
    np.testing.assert_array_equal(run(ferrule.load(json.dumps(with_points).encode()), {"x": X})[0], [2, -1, 6])


def test_a_newer_version_is_refused_by_number():
    with pytest.raises(ferrule.UnsupportedError, match=r"version 3.*version 2"):
        ferrule.load(json.dumps({"format": "ferrule", "version": 3, "graphs": []}).encode())


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"attrs"', '"attributes"', 'unknown key "attributes"'),
        ('"data": [2]', '"data": [2, 3]', 'constant "two".*2 values do not fill'),
        ('"data": [2]', '"data": ["2"]', '"2" is no value of float32'),
        ('"data": [2]', '"data": [1e39]', "out of range for float32"),
        ('"data": [2]', '"data": [2], "data": [3]', '"data" is given twice'),
        ('"float32", "shape": [], "data": [2]', '"int8", "shape": [], "data": [128]', "128 is out of range for int8"),
        ('"shape": []', '"shape": [1.5]', '"shape" has 1.5 where a 64-bit integer'),
        ('"shape": []', '"shape": [9007199254740993.0]', "where a 64-bit integer"),
        ('"name": "two"', r'"name": "t\u0000o"', '"name" has a NUL'),
        ('"shape": []', '"shape": [1000000000000]', "do not fill"),
        ('"float32"', '"float"', '"float" is no dtype'),
        ('["m"], "outputs"', '["y"], "outputs"', '"y" is not defined before'),
        ('"outputs": ["m"]', '"outputs": ["x"]', '"x" is defined twice'),
        ('"outputs": ["m"]', '"outputs": "m"', '"outputs" has a JSON string where a list is expected'),
        ("0.25", "NaN", "line 1, column"),
        ('"ferrule"', '"other"', "no Ferrule graph"),
        ("[2]", "[" * 100000 + "]" * 100000, "nested more than"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_in_json_is_named(old, new, cause):
    text = json.dumps(DOCUMENT)
    assert old in text
    with pytest.raises(ferrule.CorruptError, match=cause):
        ferrule.load(text.replace(old, new).encode(), format="json")
