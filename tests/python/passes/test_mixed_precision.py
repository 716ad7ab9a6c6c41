import numpy as np
import onnx
import pytest

import ferrule
from support import assert_close, load, make_model, node, normal, onnxruntime_session, run, run_onnxruntime


@pytest.fixture
def feeds(rng):
    return {"x": rng.normal(size=(4, 8)).astype(np.float32)}


@pytest.fixture
def graph(rng, feeds):
    nodes = [
        node("MatMul", "x w", "h", "first"),
        node("Add", "h b", "biased"),
        node("Relu", "biased", "r"),
        node("Softmax", "r", "p"),
        node("MatMul", "p w", "scores", "second"),
        node("Add", "scores mask", "y"),
    ]
    constants = {"w": rng.normal(size=(8, 8)), "b": rng.normal(size=8), "mask": np.array([0] * 7 + [-1e9])}
    return load(make_model(nodes, feeds, "y", {name: x.astype(np.float32) for name, x in constants.items()}))


def dtypes(graph, **options):
    nodes = graph.optimize([("mixed_precision", options)]).nodes
    return [(n.op, n.outputs[0].type.split("[")[0]) for n in nodes if n.op != "Cast"]


def test_products_and_harmless_ops_narrow_while_softmax_and_a_large_mask_do_not(graph):
    narrow = [(op, "float16") for op in ("MatMul", "Add", "Relu")]
    assert dtypes(graph) == [*narrow, ("Softmax", "float32"), ("MatMul", "float16"), ("Add", "float32")]
    assert dtypes(graph, dtype="bfloat16")[-1] == ("Add", "bfloat16")
    assert [n.op for n in graph.optimize(["mixed_precision"]).nodes].count("Cast") == 4


def test_ops_and_nodes_can_be_kept(graph):
    assert [dtype for _, dtype in dtypes(graph, keep=["first"])] == ["float32"] * 4 + ["float16", "float32"]
    assert {dtype for _, dtype in dtypes(graph, keep=["MatMul"])} == {"float32"}


@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 5e-3), ("bfloat16", 4e-2)])
def test_results_are_close_and_keep_their_dtype(graph, feeds, dtype, tolerance):
    mixed, exact = run(graph, feeds, passes=[("mixed_precision", {"dtype": dtype})]), run(graph, feeds)
    assert_close(mixed, exact, rtol=tolerance, atol=tolerance)
    assert not np.array_equal(mixed, exact)


def test_another_dtype_is_refused(graph):
    with pytest.raises(ferrule.Error, match='dtype is "int8", not float16 or bfloat16'):
        dtypes(graph, dtype="int8")


def test_all_large_weights_are_narrowed_so_that_the_file_halves(rng, tmp_path):
    nodes = [node("Gather", "table ids", "rows"), node("Mul", "rows gain", "scaled"), node("Softmax", "scaled", "y")]
    constants = {"table": normal(rng, 2000, 64), "gain": normal(rng, 500, 64)}
    feeds = {"ids": rng.integers(2000, size=500)}
    model = make_model(nodes, feeds, "y", constants, opset=21)
    load(model).optimize(["mixed_precision"]).save(tmp_path / "half.onnx")
    assert (tmp_path / "half.onnx").stat().st_size < 0.51 * model.ByteSize()
    assert_close(run_onnxruntime(tmp_path / "half.onnx", feeds), run_onnxruntime(model, feeds), rtol=0.02, atol=1e-3)


def test_onnx_runtime_optimises_a_result_that_had_a_layer_norm_spelt_out(rng, feeds, tmp_path):
    nodes = [
        node("MatMul", "x w", "h"),
        node("ReduceMean", "h last", "mean"),
        node("Sub", "h mean", "centred"),
        node("Pow", "centred two", "squares"),
        node("ReduceMean", "squares last", "variance"),
        node("Add", "variance epsilon", "safe"),
        node("Sqrt", "safe", "deviation"),
        node("Div", "centred deviation", "normalised"),
        node("Mul", "normalised scale", "scaled"),
        node("Add", "scaled bias", "y"),
    ]
    weights = {"w": normal(rng, 8, 8), "scale": normal(rng, 8), "bias": normal(rng, 8)}
    numbers = {"last": np.array([-1]), "two": np.float32(2), "epsilon": np.float32(1e-5)}
    model = make_model(nodes, feeds, "y", weights | numbers, opset=21)
    load(model).optimize(["mixed_precision"]).save(tmp_path / "narrow.onnx")
    narrow = onnx.load(tmp_path / "narrow.onnx")
    results = onnxruntime_session(narrow, optimize=True).run(None, feeds)
    assert_close(results, run_onnxruntime(model, feeds), rtol=5e-3, atol=5e-3)
