"""Ferrule's own op plugins load themselves, and give way to a user's."""

import numpy as np
import onnx
import pytest

import ferrule
from support import BUILD, assert_close, load, one_node, run, run_command, run_node

X = np.float32([[1, -2, 3]])
FOLDER = BUILD / "lib" / "ferrule"
LISTS = sorted(FOLDER.glob("*.ops"))


def names(context):
    return {plugin.name for plugin in context.plugins()}


def own_plugin(name, op):
    plugin = ferrule.Plugin(name)
    plugin.op(op)(lambda x, *, shift=100.0: x + shift)
    return plugin


@pytest.mark.parametrize("path", LISTS, ids=lambda path: path.stem)
def test_each_list_has_exactly_the_public_ops_of_its_plugin(path):
    context = ferrule.Context()
    context.load_plugin(path.stem)
    ops = [op.op for op in context.ops() if op.plugin == path.stem and op.domain != "ferrule.internal"]
    ops += ["ai.onnx.preview.training::Gradient"] * (path.stem == "preview")  # A pass supplies it.
    assert sorted(ops) == sorted(line for line in path.read_text().splitlines() if ": " not in line)


@pytest.mark.parametrize("name", [path.stem for path in LISTS if path.stem != "contrib"])  # That has its own test.
def test_the_checker_passes_each_plugin(name):
    assert ": ok" in run_command("check", name).stdout


def test_a_model_loads_only_the_plugin_that_it_needs():
    context = ferrule.Context()
    graph = load(one_node("ai.onnx.ml::Binarizer", X)[0], context)
    assert names(context) == {"builtin", "ml"}
    assert graph.outputs[0].type == "float32[1,3]"


def test_a_single_op_loads_its_plugin():
    (y,) = ferrule.run_op("ai.onnx.ml::Binarizer", [X], context=ferrule.Context())
    assert y.tolist() == [[1, 0, 1]]


def test_a_context_can_forbid_it(tmp_path):
    context = ferrule.Context(autoload=False)
    with pytest.raises(ferrule.NotFoundError, match="load the plugin ml with"):
        run_node("ai.onnx.ml::Binarizer", X, context=context)
    assert names(context) == {"builtin"}
    onnx.save(one_node("ai.onnx.ml::Binarizer", X)[0], path := tmp_path / "model.onnx")
    assert "load the plugin ml" in run_command("bench", path, "--no-autoload", status=1).stderr


def test_a_model_cannot_load_a_plugin_from_the_search_path(tmp_path, monkeypatch):
    (tmp_path / "theirs.so").symlink_to(BUILD / "examples" / "softshrink.so")
    (tmp_path / "theirs.ops").write_text("example::SoftShrink\r\n")
    monkeypatch.setenv("FERRULE_PLUGIN_PATH", str(tmp_path))
    with pytest.raises(ferrule.NotFoundError, match="load the plugin theirs with"):
        run_node("example::SoftShrink", X, context=ferrule.Context())


def test_no_plugin_is_suggested_for_an_op_that_none_has():
    with pytest.raises(
        ferrule.NotFoundError, match=r"com.microsoft::Unheard \(version 1\), which no loaded plugin provides$"
    ):
        run_node("com.microsoft::Unheard", X)


def test_a_model_that_is_tied_to_a_cpu_says_what_to_do():
    with pytest.raises(ferrule.NotFoundError, match="use the model from before that"):
        run_node("com.microsoft.nchwc::ReorderInput", X)


@pytest.mark.parametrize("op", ["Affine", "com.microsoft::Gelu", "ai.onnx.ml::Scaler"])
@pytest.mark.parametrize("name", ["mine", "ml"])
@pytest.mark.parametrize("is_loaded_first", [False, True])
@pytest.mark.parametrize("attrs", [{}, {"shift": 100.0}])
def test_a_users_op_wins_whenever_it_is_loaded(op, name, is_loaded_first, attrs):
    context = ferrule.Context()
    model, feeds = one_node(op, X, **attrs)
    if is_loaded_first:
        context.load_plugin(own_plugin(name, op))
    graph = load(model, context)
    if not is_loaded_first:
        context.load_plugin(own_plugin(name, op))
    assert_close(run(graph, feeds), [X + 100])


def test_a_node_that_the_plugin_refuses_is_an_error_when_it_is_compiled():
    graph = load(one_node("Affine", X, shift=1.0)[0], ferrule.Context())
    with pytest.raises(ferrule.InvalidArgumentError, match=r'the_node.*there is no attribute "shift"'):
        ferrule.compile(graph)
