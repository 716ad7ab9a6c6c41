import pytest

from support import assert_close, load, make_model, node, normal, run, run_onnxruntime, typed


@pytest.mark.parametrize(("last_bias", "products"), [((4,), 1), ((1,), 3)])
def test_three_projections_become_one_if_their_biases_are_rows(context, rng, last_bias, products):
    context.load_plugin("merge_qkv")
    nodes = [step for y in "qkv" for step in (node("MatMul", f"x w{y}", f"p{y}"), node("Add", f"b{y} p{y}", y))]
    shapes = {"wq": (6, 8), "bq": (8,), "wk": (6, 4), "bk": (4,), "wv": (6, 4), "bv": last_bias}
    constants = {name: normal(rng, *shape) for name, shape in shapes.items()}
    model = make_model(nodes, {"x": typed("float32", "batch", "tokens", 6)}, "q k v", constants)
    merged = load(model, context).optimize(["merge_qkv"])
    assert [step.op for step in merged.nodes].count("MatMul") == products
    feeds = {"x": normal(rng, 2, 5, 6)}
    assert_close(run(merged, feeds), run_onnxruntime(model, feeds))
