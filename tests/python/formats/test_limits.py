"""The limits that docs/security.md states: what is within one loads, and what is beyond it is refused by name."""

import json
import struct

import numpy as np
import pytest
from onnx import AttributeProto, helper

import ferrule
from support import load, make_graph, make_model, node, one_node, run, typed

X = np.ones(1, np.float32)
MAX_NODES = 2**20


def document(graph):
    return json.dumps({"format": "ferrule", "version": 1, "graph": graph}).encode()


def of_rank(format, rank):
    dims = [1] * rank
    if format == "onnx":
        return one_node("Neg", typed("float32", *dims))[0].SerializeToString()
    if format == "json":
        return document({"inputs": [{"name": "x", "dtype": "float32", "shape": dims}]})
    if format == "npy":
        header = str({"descr": "|u1", "fortran_order": False, "shape": tuple(dims)}).encode()
        return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + b"\7"
    header = json.dumps({"x": {"dtype": "U8", "shape": dims, "data_offsets": [0, 1]}}).encode()
    return struct.pack("<Q", len(header)) + header + b"\7"


@pytest.mark.parametrize("format", ["onnx", "json", "npy", "safetensors"])
def test_rank_is_limited(format):
    ferrule.load(of_rank(format, 64), format=format)
    with pytest.raises(ferrule.CorruptError, match="rank 65 is above the limit of 64"):
        ferrule.load(of_rank(format, 65), format=format)


def test_an_op_cannot_raise_the_rank_beyond_the_limit():
    model = make_model(
        [node("Gather", "x i", "y")], {"x": typed("float32", *[1] * 40), "i": typed("int64", *[1] * 40)}, "y"
    )
    with pytest.raises(ferrule.CorruptError, match="rank 79 is above the limit of 64"):
        load(model)


def test_nodes_are_counted_before_any_is_read():
    model = make_model([], {"x": X}, "x")
    model.graph.MergeFromString(b"\x0a\0" * (MAX_NODES + 1))  # Empty nodes.
    half = {"nodes": [{}] * (MAX_NODES // 2)}
    nested = document({"nodes": [{"attrs": {"then_branch": {"graph": half}, "else_branch": {"graph": half}}}]})
    for format, file in {"onnx": model.SerializeToString(), "json": nested}.items():
        with pytest.raises(ferrule.CorruptError, match=f"the model has more than {MAX_NODES} nodes"):
            ferrule.load(file, format=format)


def test_nesting_is_limited_in_json():
    def nested(depth):
        attrs = {"body": {"graph": nested(depth - 1)}} if depth else {}
        return {"nodes": [{"op": "example::Nest", "outputs": ["y"], "attrs": attrs}]}

    ferrule.load(document(nested(64)))
    with pytest.raises(ferrule.CorruptError, match="nested more than 64 deep"):
        ferrule.load(document(nested(65)))
    with pytest.raises(ferrule.CorruptError, match="nested more than 512 deep"):
        ferrule.load(b"[" * 100_000, format="json")


def test_a_header_is_measured_before_it_is_parsed():
    with pytest.raises(ferrule.CorruptError, match="its header would be 100000001 bytes"):
        ferrule.load(struct.pack("<Q", 100_000_001) + b"{}", format="safetensors")


def test_a_file_beyond_the_memory_limit_is_not_read(tmp_path):
    with (tmp_path / "huge.onnx").open("wb") as file:
        file.truncate(2**36)  # It takes no room on the disk.
    with pytest.raises(ferrule.OutOfMemoryError, match=f"{2**36} more bytes would pass the memory limit"):
        ferrule.load(tmp_path / "huge.onnx", context=ferrule.Context(memory_limit=2**30))


def doubling_functions(levels, text):
    """2**levels nodes, to each of which `text` is passed down as an attribute."""

    def passing(op, inputs, outputs):
        made = node(op, inputs, outputs)
        made.attribute.append(AttributeProto(name="text", ref_attr_name="text", type=AttributeProto.STRING))
        return made

    model = make_model([node("local::F0", "x", "y", text=text)], {"x": X}, "y")
    for level in range(levels):
        op = f"local::F{level + 1}"
        nodes = [passing(op, "a", "b"), passing(op, "b", "c")]
        model.functions.append(helper.make_function("local", f"F{level}", ["a"], ["c"], nodes, model.opset_import))
    return model


def test_inlining_is_limited_by_its_size_too():
    assert len(load(doubling_functions(10, "small")).nodes) == 2**10
    wordy = doubling_functions(16, "x" * 2**22)
    with pytest.raises(ferrule.OutOfMemoryError, match="memory limit"):
        load(wordy, ferrule.Context(memory_limit=2**25))
    with pytest.raises(ferrule.CorruptError, match="inlining the model's functions takes more than 512 MiB"):
        load(wordy)


def nested_loops(depth):
    """Each level makes its value longer, so its shapes take two rounds to settle."""
    model = make_model([], {"x0": X}, "y0", {"once": np.int64(1), "one": X})
    graph = model.graph
    for level in range(1, depth + 1):
        i, go, x, y = (f"{name}{level}" for name in ("i", "go", "x", "y"))
        body = make_graph([], {i: typed("int64"), go: typed("bool"), x: typed("float32", ranked=False)}, [go, y])
        inner = f"inner{level}"
        graph.node.append(node("Loop", ["once", "", "one"], inner, body=body))
        graph.node.append(node("Concat", [f"x{level - 1}", inner], f"y{level - 1}", axis=0))
        graph = graph.node[0].attribute[0].g
    graph.node.append(node("Concat", [f"x{depth}", "one"], f"y{depth}", axis=0))
    return model


def test_inference_of_nested_loops_ends():
    (y,) = run(nested_loops(6), {"x0": X})
    assert y.tolist() == [1] * 8
    with pytest.raises(ferrule.UnsupportedError, match="loops are nested too deep"):
        load(nested_loops(60))


def test_an_endless_loop_of_constants_compiles():
    body = make_graph([node("Neg", "x", "next")], {"i": typed("int64"), "go": typed("bool"), "x": X}, "go next")
    model = make_model([node("Loop", ["", "yes", "start"], "y", body=body)], {}, "y", {"yes": True, "start": X})
    op = ferrule.compile(load(model))
    with pytest.raises(ferrule.Error, match="timeout"):
        op.run([], timeout=0.01)


def test_strings_that_double_are_not_folded_for_ever():
    nodes = [node("StringConcat", f"s{i} s{i}", f"s{i + 1}") for i in range(60)]
    context = ferrule.Context(memory_limit=2**23)
    graph = load(make_model(nodes, {}, "s60", {"s0": np.array("ab", object)}), context).optimize()
    assert 40 < len(graph.nodes) < 50  # Those up to about 1 MiB are folded.
