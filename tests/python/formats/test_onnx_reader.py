"""The structure of ONNX models: signatures, constants, scopes, functions and external data."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import AttributeProto, helper, numpy_helper

import ferrule
from support import check, load, make_graph, make_model, node, run, typed

X = np.array([1, -2, 3], np.float32)
VECTOR = typed("float32", 3)


def relu_model():
    return make_model([node("Relu", "x", "y")], {"x": X}, "y")


def branch(nodes, output, constants=None):
    return make_graph(nodes, {}, {output: VECTOR}, constants)


def test_dim_names_are_only_labels():
    inputs = {"a": typed("float32", "past + 1", None), "b": typed("float32", "past + 1", -1)}
    model = make_model([node("Concat", "a b", "y", axis=0)], inputs, {"y": typed("int8", 7)})
    assert load(model).inputs[0].shape[0] == "past + 1"
    a, b = np.ones((2, 3), np.float32), np.zeros((5, 3), np.float32)
    check(model, {"a": a, "b": b}, reference=[np.vstack([a, b])])


def test_an_initializer_is_a_constant_even_if_it_is_an_input():
    graph = load(make_model([node("Add", "x w", "y")], {"w": X, "x": X}, "y", {"w": X}))
    assert graph.input_names == ["x"]
    assert [constant.name for constant in graph.constants] == ["w"]


@pytest.mark.parametrize(
    ("attrs", "expected"),
    [
        ({"value": X}, X),
        ({"value_int": -(2**63)}, np.array(-(2**63))),
        ({"value_ints": []}, np.zeros(0, np.int64)),
        ({"value_float": 0.1}, np.float32(0.1)),
        ({"value_floats": [1.0, -2.0, 3.0]}, X),
        ({"value_string": "é"}, np.array("é")),
        ({"value_strings": ["a", ""]}, np.array(["a", ""])),
    ],
)
def test_a_constant_node_becomes_a_named_constant(attrs, expected):
    model = make_model([node("Constant", "", "c", **attrs)], {}, "c")
    assert not load(model).nodes
    check(model, {}, reference=[expected])


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_a_sparse_initializer_becomes_dense(indices):
    model = make_model([node("Neg", "w", "y")], {}, "y")
    parts = numpy_helper.from_array(X[:2], "w"), numpy_helper.from_array(np.array(indices))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 3]))
    check(model, {}, reference=[np.array([[0, -1, 0], [0, 0, 2]], np.float32)])
    model.graph.sparse_initializer[0].dims[1] = 2
    with pytest.raises(ferrule.CorruptError, match="out of range"):
        load(model)


def test_a_missing_op_has_its_declared_type_and_version():
    model = make_model([node("vendor::Op", "x", "y", mode="fast")], {"x": X}, {"y": typed("int8", 2, 5)})
    model.opset_import[1].version = 7
    graph = load(model)
    assert graph.outputs[0].type == "int8[2,5]"
    assert graph.nodes[0].attrs == {"mode": "fast"}
    with pytest.raises(ferrule.NotFoundError, match=r"vendor::Op \(version 7\)"):
        ferrule.compile(graph)


def test_imports_matter_only_where_they_are_used():
    model = relu_model()
    model.opset_import[0].domain = model.graph.node[0].domain = "ai.onnx"
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 999))
    check(model, {"x": X}, reference=[X.clip(0)])
    model.opset_import[0].version = 30
    with pytest.raises(ferrule.UnsupportedError, match=r"opset 30.*29"):
        load(model)


@pytest.mark.parametrize("in_subgraph", [False, True])
def test_a_domain_that_is_not_imported_has_version_1(in_subgraph):
    custom = node("my.ops::Op", "x", "y")
    choice = node("If", "yes", "y", then_branch=branch([custom], "y"), else_branch=branch([custom], "y"))
    model = make_model([choice if in_subgraph else custom], {"x": X}, "y", {"yes": True})
    del model.opset_import[1]
    with pytest.raises(ferrule.NotFoundError, match=r"my\.ops::Op \(version 1\)"):
        ferrule.compile(load(model))


def test_a_model_runs_without_importing_the_domain_of_its_custom_op(context):
    context.load_plugin("contrib")
    model = make_model([node("com.microsoft::Gelu", "x", "y")], {"x": X}, "y")
    del model.opset_import[1]
    check(model, {"x": X}, context=context)


def test_the_models_fields_become_metadata():
    model = relu_model()
    model.producer_name, model.doc_string, model.model_version = "tool", "Two\nlines", 3
    helper.set_model_props(model, {"labels": "cat,dog"})
    assert load(model).metadata == {
        "labels": "cat,dog",
        "onnx.producer_name": "tool",
        "onnx.doc_string": "Two\nlines",
        "onnx.graph_name": "test",
        "onnx.model_version": "3",
    }


def test_a_long_chain_loads_backwards():
    nodes = [node("Neg", f"v{i}", f"v{i + 1}") for i in reversed(range(20001))]
    np.testing.assert_array_equal(run(make_model(nodes, {"v0": X}, "v20001"), {"v0": X}, optimize=False)[0], -X)


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ([node("Neg", "z", "y"), node("Neg", "y", "z")], "cycle"),
        ([node("Neg", "nothing", "y")], '"nothing" is used but never defined'),
        ([node("Neg", "x", "y"), node("Abs", "x", "y")], '"y" is defined twice'),
        ([node("Neg", "x", "y", "negate", colour=1)], "negate.*colour"),
        ([node("Neg", "x", ["y\0"])], "NUL"),
        ([node("Constant", "", "y", "empty")], "empty.*one attribute"),
    ],
)
def test_a_malformed_graph_is_named(nodes, cause):
    with pytest.raises(ferrule.CorruptError, match=cause):
        load(make_model(nodes, {"x": X}, "y"))


@pytest.mark.parametrize(("p", "q"), [(True, True), (True, False), (False, True)])
def test_subgraphs_capture_through_every_level(p, q):
    inner = node("If", "q", "i", then_branch=branch([node("Mul", "late w", "t")], "t"), else_branch=branch([], "x"))
    shadowing = branch([node("Add", "x w", "t")], "t", {"w": X * 7})
    nodes = [node("If", "p", "y", then_branch=branch([inner], "i"), else_branch=shadowing), node("Exp", "x", "late")]
    feeds = {"x": X, "p": np.array(p), "q": np.array(q)}
    model = make_model(nodes, feeds, "y", {"w": X + 1})
    check(model, feeds, reference=[(np.exp(X) * (X + 1) if q else X) if p else X * 8])

    outer = load(model).nodes[-1]
    captured = [value.name for value in outer.inputs[1:]]
    assert sorted(captured) == ["late", "q", "w", "x"]
    assert outer.attrs["then_branch"].input_names == outer.attrs["else_branch"].input_names == captured


def nested_ifs(depth):
    model = make_model([], {"p": np.array(True), "x": X}, "x")
    graph = model.graph
    for level in range(depth):
        graph.output[0].name = f"y{level}"
        graph.node.append(node("If", "p", f"y{level}", else_branch=branch([], "x"), then_branch=branch([], "x")))
        graph = graph.node[0].attribute[1].g
    return model


def test_nesting_is_limited():
    check(nested_ifs(20), {"p": np.array(True), "x": X}, reference=[X])
    with pytest.raises(ferrule.CorruptError, match="nested more than 64"):
        load(nested_ifs(80))


# Functions


def function(name, inputs, outputs, nodes, opset=25, **options):
    imports = [helper.make_opsetid("", opset), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, inputs.split(), outputs.split(), nodes, imports, **options)


def referring(made, name, to, kind):
    made.attribute.append(AttributeProto(name=name, ref_attr_name=to, type=kind))
    return made


def with_functions(nodes, functions, outputs="y", inputs=None):
    model = make_model(nodes, inputs or {"x": X}, outputs)
    model.functions.extend(functions)
    return model


def test_function_attributes_are_given_defaulted_or_passed_on():
    leaky = referring(node("LeakyRelu", "a", "b"), "alpha", "slope", AttributeProto.FLOAT)
    call = referring(node("local::Leaky", "a", "b"), "slope", "outer", AttributeProto.FLOAT)
    functions = [
        function("Leaky", "a", "b", [leaky], attribute_protos=[helper.make_attribute("slope", 0.5)]),
        function("Outer", "a", "b", [call], attributes=["outer"]),
    ]
    nodes = [node("local::Leaky", "x", "y", slope=2.0), node("local::Outer", "x", "z", outer=3.0)]
    model = with_functions([*nodes, node("local::Outer", "x", "w")], functions, "y z w")
    check(model, {"x": X}, reference=[np.where(X < 0, X * slope, X) for slope in (2, 3, 0.5)])


def test_functions_have_overloads_opsets_and_optional_inputs():
    functions = [
        function("F", "a low high", "b", [node("Clip", "a low high", "b")]),
        function("F", "a", "b", [node("Clip", "a", "b", max=0.0)], opset=6, overload="old"),
    ]
    nodes = [node("Constant", "", "two", value_float=2.0), node("local::F", "x two", "y"), node("local::F", "x", "z")]
    nodes[-1].overload = "old"
    check(with_functions(nodes, functions, "y z"), {"x": X}, reference=[X.clip(2), X.clip(None, 0)])


def test_a_graph_that_is_passed_to_a_function_sees_its_callers_names():
    choice = node("If", "p", "b", else_branch=branch([node("Neg", "x", "n")], "n"))
    choose = function("Choose", "p x", "b", [referring(choice, "then_branch", "first", AttributeProto.GRAPH)])
    nodes = [node("Exp", "x", "e"), node("local::Choose", "p e", "y", first=branch([node("Abs", "x", "a")], "a"))]
    for p, expected in ((True, abs(X)), (False, -np.exp(X))):
        feeds = {"x": X, "p": np.array(p)}
        check(with_functions(nodes, [choose], inputs=feeds), feeds, reference=[expected])


def test_functions_that_never_end_or_blow_up_are_refused():
    def calling(name, other):
        return function(name, "a", "c", [node(other, "a", "b"), node(other, "b", "c")])

    start = [node("local::F0", "x", "y")]
    with pytest.raises(ferrule.CorruptError, match='"F0" calls itself'):
        load(with_functions(start, [calling("F0", "local::F1"), calling("F1", "local::F0")]))
    with pytest.raises(ferrule.CorruptError, match=r"more than \d+ nodes"):
        load(with_functions(start, [calling(f"F{i}", f"local::F{i + 1}") for i in range(50)]))


# External data


def save_external(path, location, **entries):
    """A Reshape of x by the two int64 numbers at `location`."""
    model = make_model([node("Reshape", "x shape", "y")], {"x": X}, "y")
    shape = model.graph.initializer.add(name="shape", data_type=onnx.TensorProto.INT64, dims=[2], data_location=1)
    for key, value in {"location": location, **entries}.items():
        shape.external_data.add(key=key, value=str(value))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


def test_a_shape_may_be_external_data(tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/shape").write_bytes(b"abc" + np.array([3, 1]).tobytes() + b"more")
    path = save_external(tmp_path / "model.onnx", "data/shape", offset=3)
    check(path, {"x": X}, reference=[X[:, None]])
    monkeypatch.chdir(tmp_path)
    assert load("model.onnx").outputs[0].shape == (3, 1)
    with pytest.raises(ferrule.UnsupportedError, match="by its path"):
        ferrule.load(path.read_bytes())


@pytest.mark.parametrize(("offset", "is_aligned"), [(0, True), (5000, True), (3, False)])
def test_large_external_data_is_mapped_on_request(tmp_path, rng, offset, is_aligned):
    weights, data = rng.random((10_000, 3), np.float32), tmp_path / "weights.bin"
    data.write_bytes(bytes(offset) + weights.tobytes())
    model = make_model([node("Add", "x w", "y")], {"x": X}, "y")
    tensor = model.graph.initializer.add(name="w", data_type=onnx.TensorProto.FLOAT, dims=[10_000, 3], data_location=1)
    for key, value in {"location": data.name, "offset": offset}.items():
        tensor.external_data.add(key=key, value=str(value))
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())

    def is_mapped():
        return str(data.resolve()) in Path("/proc/self/maps").read_text()

    for wanted in (False, True):
        op = ferrule.compile(ferrule.load(tmp_path / "model.onnx", map_external_data=wanted))
        np.testing.assert_array_equal(op(X).numpy(), X + weights)
        assert is_mapped() == (wanted and is_aligned)
    del op
    assert not is_mapped()


def test_a_download_cache_of_links_loads(tmp_path):
    save_external(tmp_path / "blobs/1f", "model.onnx_data")
    (tmp_path / "blobs/2e").write_bytes(np.array([1, 3]).tobytes())
    folder = tmp_path / "snapshots/main/onnx"
    folder.mkdir(parents=True)
    (folder / "model.onnx").symlink_to("../../../blobs/1f")
    (folder / "model.onnx_data").symlink_to("../../../blobs/2e")
    check(folder / "model.onnx", {"x": X}, reference=[X[None]])


@pytest.mark.parametrize("location", ["../model-2/other", "{other}", "link", "linked/other", "missing/../link"])
def test_external_data_stays_in_the_models_folder(tmp_path, location):
    other = tmp_path / "model-2/other"
    other.parent.mkdir()
    other.write_bytes(np.array([1, 3]).tobytes())
    path = save_external(tmp_path / "model/model.onnx", location.format(other=other))
    (path.parent / "link").symlink_to(other)
    (path.parent / "linked").symlink_to(other.parent)
    with pytest.raises(ferrule.Error, match=r"outside the model's folder|missing/\.\./link\" is no file"):
        load(path)


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"offset": 1}, "truncated"),
        ({"offset": 2**64 - 1}, "truncated"),
        ({"offset": -1}, "no offset"),
        ({"length": 8}, "needs 16 bytes"),
    ],
)
def test_a_wrong_extent_of_external_data_is_named(tmp_path, entries, cause):
    (tmp_path / "data").write_bytes(bytes(16))
    with pytest.raises(ferrule.CorruptError, match=f'initializer "shape".*{cause}'):
        load(save_external(tmp_path / "model.onnx", "data", **entries))


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64", "uint8"])
@pytest.mark.parametrize("name", ["w", "ww", "www", "wwww"])
def test_large_weights_are_read_from_any_offset(name, dtype, rng):
    constants = {key: rng.uniform(0, 200, 20_001).astype(dtype) for key in (name, "next")}
    graph = load(make_model([node("Add", [name, "next"], "y")], {}, "y", constants))
    for key, expected in constants.items():
        np.testing.assert_array_equal(graph.value(key).constant.numpy(), expected)
