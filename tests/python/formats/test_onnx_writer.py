"""What is written passes ONNX's checker, and ONNX Runtime gets the same results from it."""

import json

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper

import ferrule
from support import (
    assert_close,
    const,
    load,
    make_graph,
    make_model,
    node,
    one_node,
    onnxruntime_session,
    run,
    run_onnxruntime,
    typed,
)

X = np.linspace(-1, 1, 14, dtype=np.float32).reshape(2, 7)
IMAGE = X.reshape(1, 1, 2, 7)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def written(graph, path, feeds=None, **options):
    """Saves and checks a graph or a model. With feeds, it also compares results."""
    graph = graph if isinstance(graph, ferrule.Graph) else load(graph)
    graph.save(path, **options)
    onnx.checker.check_model(path, full_check=True)
    if feeds is not None:
        assert_close(run_onnxruntime(path, feeds), run(graph, feeds))
        assert_close(run(path, feeds), run(graph, feeds))
    return onnx.load(path, load_external_data=False)


def opset_of(model):
    return next(entry.version for entry in model.opset_import if not entry.domain)


def from_json(graph):
    return ferrule.load(json.dumps({"format": "ferrule", "version": 1, "graph": graph}).encode())


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "opset"),
    [
        ("Relu", [X], {}, 21),
        ("Cast", [X], {"to": ml_dtypes.float4_e2m1fn}, 23),
        ("RMSNormalization", [X, X[0]], {}, 23),
        ("Swish", [X], {}, 24),
        ("CumProd", [X, const(np.array(0))], {}, 26),
    ],
)
def test_the_default_opset_is_the_oldest_that_keeps_every_op(path, op, inputs, attrs, opset):
    model = written(one_node(op, *inputs, **attrs)[0], path)
    assert (opset_of(model), [each.op_type for each in model.graph.node]) == (opset, [op])
    assert model.ir_version == helper.find_min_ir_version_for(model.opset_import)


@pytest.mark.parametrize("opset", [13, 16, 18, 21, 26])
@pytest.mark.parametrize(
    ("op", "inputs", "attrs"),
    [
        ("ReduceMax", [X, const(np.array([-1]))], {"keepdims": 0, "noop_with_empty_axes": 1}),
        ("ReduceMean", [X], {}),
        ("Split", [X], {"axis": -1, "num_outputs": 3, "outputs": 3}),
        ("Split", [X], {"num_outputs": 2, "outputs": 2}),
        ("Shape", [IMAGE], {"start": 1, "end": -1}),
        ("CastLike", [X * 9, np.array(0)], {"saturate": 0}),
        ("Reshape", [X, np.array([7, 2])], {"allowzero": 1}),
        ("AveragePool", [IMAGE], {"kernel_shape": [2, 2], "dilations": [1, 1]}),
        ("Resize", [IMAGE, None, np.array([1, 1, 2, 2], np.float32)], {"antialias": 0}),
    ],
)
def test_ops_are_downgraded(path, opset, op, inputs, attrs):
    model, feeds = one_node(op, *inputs, **attrs)
    assert opset_of(written(model, path, feeds, opset=opset)) == opset


@pytest.mark.parametrize(
    ("opset", "op", "inputs", "attrs"),
    [
        (17, "DFT", [X.reshape(1, 2, 7, 1)], {}),
        (16, "GridSample", [IMAGE, X.reshape(1, 1, 7, 2)], {"mode": "cubic"}),
        (
            13,
            "RoiAlign",
            [IMAGE, abs(X[:, :4]), np.array([0, 0])],
            {"coordinate_transformation_mode": "output_half_pixel"},
        ),
    ],
)
def test_changed_defaults_and_names_are_downgraded(path, opset, op, inputs, attrs):
    model, feeds = one_node(op, *inputs, **attrs)
    written(model, path, feeds, opset=opset)


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "cause"),
    [
        ("Trilu", [X], {}, "the op needs opset 14"),
        ("GridSample", [IMAGE, X.reshape(1, 1, 7, 2)], {}, "the op needs opset 16"),  # It decomposes into itself.
        ("DeformConv", [IMAGE, IMAGE[..., :1, :1], np.tile(IMAGE, (1, 2, 1, 1))], {}, "the op needs opset 19"),
        ("ferrule::BilinearSampler", [IMAGE, X.reshape(1, 2, 7, 1)], {}, "the op needs opset 16"),
        ("ReduceMax", [X, np.array([0])], {}, "not constant needs opset 18"),
        ("Pad", [X, const(np.array([0, 1, 0, 1]))], {"mode": "wrap"}, "mode=wrap needs opset 19"),
        ("Add", [X.astype(np.int8)] * 2, {}, r"int8\[2,7\] needs opset 14"),
    ],
)
def test_what_an_opset_cannot_express_is_named(path, op, inputs, attrs, cause):
    with pytest.raises(ferrule.UnsupportedError, match=f"the_node.*{cause}"):
        load(one_node(op, *inputs, **attrs)[0]).save(path, opset=13)
    assert not list(path.parent.iterdir())


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "LpPool"])
@pytest.mark.parametrize("side", [5, "n"])
def test_a_pool_that_drops_a_window_keeps_its_shape(path, op, side):
    pool = node(op, "x", "y", kernel_shape=[2, 2], strides=[2, 2], pads=[1] * 4, ceil_mode=1)
    source = make_model(
        [pool, node("Shape", "y", "dims")], {"x": typed("float32", 1, 1, side, side)}, "y dims", opset=22
    )
    feeds = {"x": np.arange(25, dtype=np.float32).reshape(1, 1, 5, 5)}
    assert opset_of(written(source, path, feeds)) == 22
    assert onnxruntime_session(path, optimize=True).run(None, feeds)[1].tolist() == [1, 1, 3, 3]
    with pytest.raises(ferrule.UnsupportedError, match="start in the padding needs opset 22"):
        load(source).save(path, opset=21)


@pytest.mark.parametrize(("side", "kernel", "pad"), [(4, 2, 1), ("n", 3, 0), ("n", 3, 1), ("n", 2, 0)])
def test_a_pool_that_drops_no_window_fits_an_older_opset(path, side, kernel, pad):
    attrs = {"kernel_shape": [kernel], "strides": [2], "pads": [pad] * 2, "ceil_mode": 1}
    source, _ = one_node("MaxPool", typed("float32", 1, 1, side), **attrs)
    written(source, path, {"x0": X[None, :1, :4]}, opset=13)


def test_an_opset_out_of_range_is_refused(path):
    with pytest.raises(ferrule.InvalidArgumentError, match="from 13 to 29, not 12"):
        load(one_node("Relu", X)[0]).save(path, opset=12)


def test_defaults_are_left_out_and_metadata_is_kept(path):
    source, _ = one_node("Gemm", typed("float32", "batch", 7), const(X), transB=1)
    source.producer_name, source.doc_string, source.model_version = "tool", "A layer.", 12
    helper.set_model_props(source, {"labels": "cat,dog"})
    model = written(source, path)
    assert [attribute.name for attribute in model.graph.node[0].attribute] == ["transB"]
    assert model.graph.output[0].type == typed("float32", "batch", 2)
    for field in ("producer_name", "doc_string", "model_version", "metadata_props"):
        assert getattr(model, field) == getattr(source, field)
    assert model.graph.name == source.graph.name


def test_a_missing_op_is_kept_with_its_attributes_and_types(path):
    attrs = {"i": 1, "f": 0.5, "s": b"\0\xff", "ints": [1], "floats": [0.5], "strings": ["a"], "t": X}
    nodes = [node("vendor::Op", "x", "u", "custom", **attrs), node("vendor::Op", "u", "v"), node("Relu", "v", "y")]
    source = make_model(nodes, {"x": X}, {"y": typed("float32", None, 3)})
    source.graph.value_info.append(helper.make_value_info("u", typed("int8", 5)))
    source.opset_import[1].version = 4
    source.graph.node[2].ClearField("domain")  # To protobuf, an empty one differs from none.
    model = written(source, path)
    assert (model.graph.node, model.graph.output) == (source.graph.node, source.graph.output)
    assert model.graph.value_info == source.graph.value_info
    assert source.opset_import[1] in model.opset_import
    assert not model.metadata_props


def test_outputs_may_be_inputs_constants_or_repeated(path):
    outputs = {"x": "x", "same": "x", "c": "c", "d": "c", "y": "y", "again": "y"}
    graph = {
        "inputs": [{"name": "x", "dtype": "float32", "shape": [2, 7]}],
        "constants": [{"name": "c", "dtype": "int64", "shape": [], "data": [5]}],
        "nodes": [{"op": "Neg", "inputs": ["x"], "outputs": ["y"]}],
        "outputs": [{"name": name, "value": value} for name, value in [*outputs.items(), ("again", "y")]],
    }
    model = written(from_json(graph), path, {"x": X})
    assert [output.name for output in model.graph.output] == [*outputs, "again"]


@pytest.mark.parametrize("flag", [True, False])
def test_captures_become_outer_names_without_clashes(path, flag):
    def subgraph(nodes, *outputs):
        results = [{"name": f"r{i}", "value": value} for i, value in enumerate(outputs)]
        return {"graph": {"inputs": [{"name": "y"}, {"name": "flag"}], "nodes": nodes, "outputs": results}}

    branches = {
        "then_branch": subgraph([{"op": "Sub", "inputs": ["y", "flag"], "outputs": ["x"]}], "x", "x"),
        "else_branch": subgraph([], "flag", "y"),
    }
    graph = {
        "inputs": [{"name": "flag", "dtype": "bool", "shape": []}, {"name": "x", "dtype": "float32", "shape": [2, 7]}],
        "nodes": [
            {"op": "Exp", "inputs": ["x"], "outputs": ["y"]},
            {"op": "If", "inputs": ["flag", "x", "y"], "captures": 2, "outputs": ["r0", "r1"], "attrs": branches},
        ],
        "outputs": [{"name": name, "value": name} for name in ("r0", "r1")],
    }
    feeds = {"flag": np.array(flag), "x": X}
    written(from_json(graph), path, feeds)
    assert_close(run_onnxruntime(path, feeds), [X - np.exp(X)] * 2 if flag else [np.exp(X), X])


def test_ops_of_the_ferrule_domain_are_decomposed_in_subgraphs_too(path):
    def stacking(op):
        return make_graph([node(f"ferrule::{op}", "x x", "s")], {}, "s")

    choice = node("If", "flag", "y", then_branch=stacking("HStack"), else_branch=stacking("VStack"))
    feeds = {"flag": np.array(True), "x": X}
    model = written(make_model([choice, node("ferrule::DStack", "x x", "z")], feeds, "y z"), path, feeds)
    assert [entry.domain for entry in model.opset_import] == [""]


def test_weights_above_the_threshold_go_beside_the_model(path, rng):
    weights = {name: rng.standard_normal((201, 7), np.float32) for name in "abc"}
    branches = {
        f"{name}_branch": make_graph([node("Add", f"sum {weight}", "s")], {}, "s", {weight: weights[weight]})
        for name, weight in (("then", "b"), ("else", "c"))
    }
    nodes = [node("Add", "x a", "sum"), node("If", "flag", "chosen", **branches), node("Reshape", "chosen flat", "y")]
    feeds = {"x": X[0], "flag": np.array(False)}
    source = make_model(nodes, feeds, "y", {"a": weights["a"], "flat": np.array([-1])})

    written(source, path, feeds)
    assert list(path.parent.iterdir()) == [path]
    written(source, path, feeds, external_data_threshold=10_000)
    assert path.stat().st_size < weights["a"].nbytes
    assert path.with_suffix(".onnx.data").stat().st_size >= 3 * weights["a"].nbytes


@pytest.mark.parametrize("suffix", [".onnx", ".ferrule", ".json"])
def test_internal_ops_are_never_saved(path, suffix):
    graph = load(one_node("ferrule.internal::Anything", X)[0])
    with pytest.raises(ferrule.UnsupportedError, match=r"ferrule\.internal::Anything"):
        graph.save(path.with_suffix(suffix))
