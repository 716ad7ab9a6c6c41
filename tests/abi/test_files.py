"""Files of each released format version, which every later build must open. They are never written again."""

import json

import numpy as np
import pytest

import ferrule
from freeze_abi import RELEASES
from support import assert_close

FILES, FILES_2 = RELEASES / "v1" / "files", RELEASES / "v2" / "files"
pytestmark = pytest.mark.parametrize("suffix", [".json", ".ferrule"])

# The constants that are named after their dtypes.
NUMBERS = {
    "bool": [True, False],
    "int2": [-2, -1, 0, 1, -2],
    "uint2": [0, 3],
    "int4": [-8, 7, 1],
    "uint4": [0, 15],
    "int8": [-128, 127],
    "uint8": [255],
    "int16": [-(2**15)],
    "uint16": [2**16 - 1],
    "int32": [[1, 2], [3, -(2**31)]],
    "uint32": 2**32 - 1,
    "int64": [-(2**63)],
    "uint64": [2**64 - 1],
    "float4_e2m1fn": [0.5, 6, -1],
    "float8_e4m3fn": [448],
    "float8_e4m3fnuz": [240],
    "float8_e5m2": [57344],
    "float8_e5m2fnuz": [1],
    "float8_e8m0fnu": [4],
    "float16": [65504, -np.inf],
    "bfloat16": [-1.5, np.inf],
    "float32": [0.1, -0.0, np.nan, 1 + 2**-23],
    "float64": [0.1],
}


@pytest.mark.parametrize("flag", [True, False])
def test_a_model_runs(suffix, flag, rng):
    graph = ferrule.load(FILES / f"model{suffix}")
    assert graph.metadata == {"about": "A model to run", "é": "☃"}
    assert [value.shape[0] for value in graph.inputs[:2]] == ["n", "n"]
    assert (graph.nodes[0].name, list(graph.output_names)) == ("dense", ["total", "echo"])

    x, y = 4 * rng.standard_normal((8, 2), np.float32), rng.standard_normal((8, 3), np.float32)
    wide = np.hstack([np.minimum(x @ np.float32([[1, 2], [-0.5, 4]]).T / 2, 6), y])
    chosen = np.exp(wide) / np.exp(wide).sum(axis=1, keepdims=True) if flag else wide
    outputs = ferrule.compile(graph).run({"x": x, "y": y, "flag": np.array(flag)})
    assert_close([output.numpy() for output in outputs], [chosen + 6 * wide, x])


def test_every_dtype_and_kind_has_its_values(suffix):
    arrays = {value.name: value.constant for value in ferrule.load(FILES / f"values{suffix}").constants}
    for name, numbers in NUMBERS.items():
        array = arrays.pop(name).numpy()
        expected = np.array(numbers, array.dtype)
        assert (array.dtype.name, array.shape, array.tobytes()) == (name, expected.shape, expected.tobytes())
    assert arrays.pop("empty").shape == (0, 3)
    assert arrays.pop("string").tolist() == [["naïve"], ["a\0b"]]

    assert all(array.kind == name for name, array in arrays.items())
    assert arrays["csr"].tolist() == [[0, 0, 0], [0, 0, 1.5]]
    assert arrays["row_sparse"].tolist() == [[0], [7], [0]]
    assert arrays["optional"].numpy() is None
    assert [item.tolist() for item in arrays["optional_sequence"].numpy()] == [[1], 2]


def test_a_node_of_a_missing_op_keeps_its_attributes_and_types(suffix):
    (node,) = ferrule.load(FILES / f"values{suffix}").nodes
    assert (node.op, node.name, node.plugin) == ("vendor::Missing", 'a "name"', None)
    assert [value and value.type for value in (*node.inputs[:3], *node.outputs)] == [
        *("?[...]", None, "optional_sequence string[...]"),
        *(None, "int4[2,5]"),
    ]
    attrs = {name: value if np.isscalar(value) else np.asarray(value).tolist() for name, value in node.attrs.items()}
    assert attrs == {
        "array": [1, -1],
        "bytes": b"\xff\0",
        "float": 0.1,
        "floats": [1, -np.inf],
        "int": -(2**63),
        "ints": [1, -2],
        "string": "é",
        "strings": ["", "b"],
    }
    with pytest.raises(ferrule.Error, match=r"vendor::Missing \(version 7\)"):
        ferrule.compile(ferrule.load(FILES / f"values{suffix}"))


def test_a_model_with_maps_and_a_default_runs(suffix):
    graph = ferrule.load(FILES_2 / f"model{suffix}")
    assert graph.metadata == {"about": "A model with maps and a default"}
    assert [value.type for value in graph.inputs] == ["string_map float32[n]"]
    assert [(value.name, value.type) for value in graph.defaults] == [("scale", "float32[k]")]
    assert [value.type for value in graph.outputs] == ["int_map float32[1,3]", "int64[2,found]"]

    # The counts become the row [1, 0, 4], which is scaled. The offsets are [0.5, 0, 10], as the last key 7 counts.
    op, feeds = ferrule.compile(graph), {"counts": {"a": 1.0, "é": 4.0, "z": 9.0}}
    assert [output.tolist() for output in op.run(feeds)] == [[{10: 2.5, 20: 0, 30: 18}], [[0, 0], [0, 2]]]
    feeds["scale"] = np.float32([-0.5, 7, 3])
    assert [output.tolist() for output in op.run(feeds)] == [[{10: 0, 20: 0, 30: 22}], [[0], [2]]]


def test_every_kind_of_map_has_its_keys_and_values(suffix):
    graph = ferrule.load(FILES_2 / f"values{suffix}")
    assert {value.name: (value.type, value.constant.tolist()) for value in graph.constants} == {
        "unused": ("int64[]", 5),
        "int_map": ("int_map float32[2]", {2**63 - 1: 1.5, -(2**63): -np.inf}),
        "string_map": ("string_map int64[2]", {"naïve": 1, "": -2}),
        "texts": ("int_map string[1]", {0: "☃"}),
        "maps": ("string_map float64[2,2]", [{"no": 0.1, "yes": 2}, {"no": 3, "yes": 4}]),
        "empty": ("int_map float32[0]", {}),
    }
    assert graph.nodes[0].attrs["lookup"].tolist() == {1: 2}


def test_a_missing_op_keeps_its_map_types_and_its_graph_what_was_declared(suffix):
    graph = ferrule.load(FILES_2 / f"values{suffix}")
    assert [value.type for value in graph.inputs] == ["int_map float64[n,2]"]
    assert [value.type for value in graph.outputs] == ["string_map float32[3]", "float32[4,classes]"]
    assert [(value.name, value.type) for value in graph.defaults] == [("unused", "int64[...]")]
    assert graph.metadata == {}


@pytest.mark.parametrize("name", ["model", "values"])
def test_a_graph_is_saved_in_no_newer_version_than_it_came_in(suffix, release, name, tmp_path):
    ferrule.load(release / "files" / f"{name}{suffix}").save(tmp_path / "saved.json")
    versions = [
        json.loads(path.read_bytes())["version"]
        for path in (release / "files" / f"{name}.json", tmp_path / "saved.json")
    ]
    assert versions[1] == versions[0]
