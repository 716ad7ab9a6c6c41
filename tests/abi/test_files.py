"""Files of format version 1, which every later build must open. They are never written again."""

import numpy as np
import pytest

import ferrule
from freeze_abi import RELEASES
from support import assert_close

FILES = RELEASES / "v1" / "files"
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
