import numpy as np
import pytest

from support import assert_close, load, make_graph, make_model, node, normal, run, run_command, run_onnxruntime, typed

WIDTH = 16

# The nodes from the wide input "@x" to the normalised "@n", where "@" stands for a prefix.
MEAN = [("ReduceMean", "@square axes", "@mean"), ("Add", "@mean epsilon", "@sum"), ("Sqrt", "@sum", "@root")]
SPELLINGS = {
    "torchscript": [
        ("Pow", "@x two", "@square"),
        *MEAN,
        ("Div", "one @root", "@inverse"),
        ("Mul", "@x @inverse", "@n"),
    ],
    "dynamo": [("Pow", "@x two", "@square"), *MEAN, ("Reciprocal", "@root", "@inverse"), ("Mul", "@x @inverse", "@n")],
    "division": [("Mul", "@x @x", "@square"), *MEAN, ("Div", "@x @root", "@n")],
}


@pytest.fixture
def context(context):
    context.load_plugin("fuse_rmsnorm")
    return context


def rms_norm(spelling, source, result, dtype, scale_in_float32):
    steps = [(op, ins.replace("@", result), out.replace("@", result)) for op, ins, out in SPELLINGS[spelling]]
    nodes = [node("Cast", source, f"{result}x", to=np.float32), *(node(*step) for step in steps)]
    if scale_in_float32:
        return [*nodes, node("Mul", f"{result}n scale", f"{result}s"), node("Cast", f"{result}s", result, to=dtype)]
    return [*nodes, node("Cast", f"{result}n", f"{result}s", to=dtype), node("Mul", f"scale {result}s", result)]


def block(rng, spelling="dynamo", dtype=np.float32, scale_in_float32=False, outputs="y", **changes):
    """Two normalised layers with residual connections, as a Llama block has them."""
    nodes = []
    for source, name, result in [("input", "a_", "h"), ("h", "b_", "y")]:
        nodes += rms_norm(spelling, source, name, dtype, scale_in_float32)
        nodes += [node("MatMul", f"{name} w", f"{name}out"), node("Add", f"{source} {name}out", result)]
    constants = {
        "one": np.float32(1),
        "two": np.float32(2),
        "axes": np.int64([-1]),
        "epsilon": np.float32(0.1),
        "scale": rng.uniform(0.5, 1.5, WIDTH).astype(np.float32 if scale_in_float32 else dtype),
        "w": rng.normal(0, 0.1, (WIDTH, WIDTH)).astype(dtype),
    }
    return make_model(nodes, {"input": typed(dtype, "batch", "time", WIDTH)}, outputs, constants | changes, opset=18)


def ops_after_the_pass(model, context):
    return [n.op for n in load(model, context).optimize(["fuse_rmsnorm"]).nodes]


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float16, 4e-3)])
def test_each_norm_of_a_block_becomes_one_node(spelling, dtype, tolerance, context, rng):
    model = block(rng, spelling, dtype)
    assert ops_after_the_pass(model, context) == ["RMSNormalization", "MatMul", "Add"] * 2
    for magnitude in (1, 1000):  # The squares of the larger overflow float16.
        feeds = {"input": rng.normal(0, magnitude, (2, 3, WIDTH)).astype(dtype)}
        fused = run(model, feeds, context=context, passes=["fuse_rmsnorm"])
        assert_close(fused, run_onnxruntime(model, feeds), rtol=tolerance, atol=tolerance)


def test_the_casts_stay_where_the_scale_is_applied_in_float32(context, rng):
    model = block(rng, dtype=np.float16, scale_in_float32=True)
    assert ops_after_the_pass(model, context) == ["Cast", "RMSNormalization", "Cast", "MatMul", "Add"] * 2


def test_a_wide_input_with_a_half_precision_scale_is_fused(context, rng):
    model = block(rng, dtype=np.float16, outputs="a_")
    model.graph.input[0].type.CopyFrom(typed("float32", 3, WIDTH))
    del model.graph.node[len(rms_norm("dynamo", "input", "a_", np.float16, False)) :]
    assert ops_after_the_pass(model, context) == ["RMSNormalization", "Cast"]
    feeds = {"input": rng.normal(0, 1e5, (3, WIDTH)).astype(np.float32)}  # Beyond float16.
    fused = run(model, feeds, context=context, passes=["fuse_rmsnorm"])
    assert_close(fused, run_onnxruntime(model, feeds), rtol=2e-3)


@pytest.mark.parametrize(
    "change",
    [
        {"two": np.float32(3)},
        {"axes": np.int64([1])},
        {"epsilon": np.ones(WIDTH, np.float32)},
        {"scale": np.ones((2, 1, 1, WIDTH), np.float32)},
        {"outputs": "y a_root b_mean"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_near_miss_is_left_alone(change, context, rng):
    assert "RMSNormalization" not in ops_after_the_pass(block(rng, **change), context)


def test_it_passes_the_checker():
    run_command("check", "fuse_rmsnorm")


@pytest.mark.parametrize("op", ["Loop", "Scan"])
def test_a_norm_of_a_carried_value_is_fused(context, rng, op):
    constants = {"axes": [-1], "epsilon": np.float32(1e-6), "scale": normal(rng, WIDTH), "trips": 3}
    steps = rms_norm("division", "state", "next", np.float32, False)
    carried = typed("float32", ranked=False)
    if op == "Loop":
        inputs = {"i": typed("int64"), "go": typed("bool"), "state": carried}
        outer = node(op, ["trips", "", "x"], "y", body=make_graph(steps, inputs, "go next"))
    else:
        body = make_graph(steps, {"state": carried, "row": carried}, "next")
        outer = node(op, "x x", "y", body=body, num_scan_inputs=1)
    graph = load(make_model([outer], {"x": typed("float32", "n", WIDTH)}, "y", constants), context)
    fused = graph.optimize(["fuse_rmsnorm"])
    assert "RMSNormalization" in [inner.op for inner in fused.nodes[-1].attrs["body"].nodes]
    x = normal(rng, 2, WIDTH)
    assert_close(run(fused, [x]), run(graph, [x], optimize=False))
