"""The routine jobs of a pass, done in Python."""

import numpy as np
import pytest

import ferrule
from ferrule import Decline, Type, ops
from support import assert_close, run

A, B = np.float32([[1, 4, 9], [0, 1, 16]]), np.float32([[3, 2, 1], [5, 7, 6]])
ROWS = Type("float32", ("n", 3))


@pytest.fixture(autouse=True)
def in_own_context(context):
    with context.as_default():
        yield


@pytest.fixture
def difference():
    return ferrule.trace(lambda a, b: {"difference": a - b, "negated": -a}, ROWS, ROWS)


def load_pass(function, pattern=None, **settings):
    plugin = ferrule.Plugin(function.__name__)
    (plugin.rewrite(pattern, **settings) if pattern else plugin.graph_pass(**settings))(function)
    return ferrule.load_plugin(plugin)


def edited(graph, function, pattern=None, **settings):
    return graph.optimize([load_pass(function, pattern, **settings)], default_passes=False)


def ops_of(graph):
    return [node.op for node in graph.nodes]


def test_a_signature_is_changed(difference):
    def change(editor):
        a, b = editor.inputs
        editor.rename_input(a, "pixels")
        editor.retype_input(a, a.type._replace(dtype="uint8"))
        editor.replace(a, a.astype("float32"))
        factor = editor.add_input("factor", Type("float32", ()))
        editor.set_inputs([factor, b, a])
        editor.set_outputs({"scaled": editor.outputs[0] * factor})

    graph = edited(difference, change, changes_signature=True)
    assert [str(value) for value in graph.inputs] == ["factor: float32[]", "b: float32[n,3]", "pixels: uint8[n,3]"]
    assert [str(value) for value in graph.outputs] == ["scaled: float32[n,3]"]
    assert_close(run(graph, [np.float32(2), B, A.astype(np.uint8)]), [2 * (A - B)])


def test_a_change_that_is_not_declared_is_refused(difference):
    def change(editor):
        editor.set_outputs(editor.outputs[::-1])

    with pytest.raises(ferrule.PluginError, match="without declaring that it changes the signature"):
        edited(difference, change)


def test_nodes_and_a_model_file_are_inserted_after_values(difference, tmp_path):
    ferrule.trace(lambda x: x * x + 1, ROWS).save(tmp_path / "head.onnx")

    def insert(editor):
        a, negated = editor.inputs[0], editor.value("negated")
        editor.replace(a, ops.Sqrt(a) + a)
        editor.replace(negated, ferrule.load(tmp_path / "head.onnx")(negated))

    changed = np.sqrt(A) + A
    assert_close(run(edited(difference, insert), [A, B]), [changed - B, changed**2 + 1])


def test_a_part_is_cut_out():
    graph = ferrule.trace(lambda a, b: -ops.Sqrt(a + b) * b, ROWS, ROWS)
    total, _, negated, _ = (node.outputs[0].name for node in graph.nodes)

    def cut(editor):
        editor.cut([total], [negated])

    for part in (graph.cut([total], [negated]), edited(graph, cut, changes_signature=True)):
        assert (ops_of(part), part.input_names, part.output_names) == (["Sqrt", "Neg"], [total], [negated])
        assert_close(run(part, [A]), [-np.sqrt(A)])
    with pytest.raises(ferrule.InvalidArgumentError, match='also depend on the input "b"'):
        graph.cut([total], graph.output_names)


def test_three_products_are_merged_by_one_pattern(rng):
    weights = rng.standard_normal((3, 3, 4), np.float32)
    graph = ferrule.trace(lambda x: tuple(ops.Relu(x @ w) for w in weights), ROWS)

    def merge(x, q, k, v):
        return ops.Split(x @ ops.Concat(q, k, v, axis=1), axis=-1, num_outputs=3, output_count=3)

    merged = edited(graph, merge, "MatMul(x, #q), MatMul(x, #k), MatMul(x, #v)")
    assert ops_of(merged).count("MatMul") == 1
    assert_close(run(merged, [A]), [np.maximum(A @ w, 0) for w in weights])


def test_a_root_may_be_inside_another(context):
    context.load_plugin("contrib")
    batch = Type("float32", (1, "n", 3))
    graph = ferrule.trace(lambda a, b: (ops.LayerNormalization(total := a + b, B[0]), -total), batch, batch)

    def fuse(x, skip, scale):
        fused = ops.com.microsoft.SkipLayerNormalization(x, skip, scale, epsilon=1e-5, output_count=4)
        return fused[0], fused[3]

    fused = edited(graph, fuse, "LayerNormalization(sum=Add(x, skip), scale), sum")
    assert ops_of(fused) == ["com.microsoft::SkipLayerNormalization", "Neg"]
    assert_close(run(fused, [A[None], B[None]]), run(graph, [A[None], B[None]]))


def test_matches_are_found_without_rewriting(difference):
    (match,) = difference.find("Sub(x, y), Neg(x)")
    assert (match["x"].name, match["y"].name, [node.op for node in match.nodes]) == ("a", "b", ["Sub", "Neg"])
    assert difference.find("Sub(x, x)") == []
    with pytest.raises(ferrule.Error, match=r"Sigmod.*Sigmoid"):
        difference.find("Sigmod(x)")


def test_explain_gives_counts_and_reasons():
    def halve(x, c):
        divisor = c.constant.numpy().item()
        return x * 0.5 if divisor == 2 else Decline(f"the divisor is {divisor}")

    graph = ferrule.trace(lambda x: (x / 2, ops.Exp(x) / 2, x / 3), ROWS)
    (report,) = graph.explain([load_pass(halve, "Div(x, #c)")], default_passes=False)
    assert (report.matches, ops_of(report.before).count("Div"), ops_of(report.after).count("Div")) == (2, 3, 1)
    assert "halve: 2 matches" in str(report)
    assert "declined: the divisor is 3.0" in str(report)


def test_setting_an_attribute_works_in_a_pass_and_raises_elsewhere():
    graph = ferrule.trace(lambda x: ops.Softmax(x), ROWS)

    def turn(editor):
        (node,) = editor.nodes
        with pytest.raises(ferrule.Error, match="axis"):
            node.attrs["axis"] = 5
        assert node.attrs["axis"] == -1
        node.attrs["axis"] = 0

    assert_close(run(edited(graph, turn), [A]), [np.exp(A) / np.exp(A).sum(0)])
    with pytest.raises(TypeError, match="cannot be changed"):
        graph.nodes[0].attrs["axis"] = 0


def test_a_pass_partitions_and_decomposes():
    def expand(editor):
        (node,) = editor.nodes
        editor.replace(node.outputs[0], editor.decompose(node)[0])
        editor.remove(node)
        editor.count_match()

    graph = ferrule.trace(lambda x: ops.MeanVarianceNormalization(x, axes=[1]), ROWS)
    (report,) = graph.explain([load_pass(expand)], default_passes=False)
    assert report.matches == 1
    assert "ReduceMean" in ops_of(report.after)

    def gather(editor):
        editor.partition("elsewhere::Region", lambda node: node.op != "Neg")

    chain = ferrule.trace(lambda x: -ops.Exp(ops.Abs(x)), ROWS)
    region, _ = edited(chain, gather).nodes
    assert ops_of(region.attrs["body"]) == ["Abs", "Exp"]
