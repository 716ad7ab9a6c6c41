"""The forms in which products hold their weights, by the context's own count of memory."""

import ml_dtypes
import numpy as np
import pytest

import ferrule
from support import assert_close, check, load, make_graph, make_model, node, normal, run, run_onnxruntime, typed

WIDTH, VOCABULARY = 256, 4200
NARROW = [np.float16, ml_dtypes.bfloat16]


def decoder_nodes(suffix=""):
    """One layer, whose table of embeddings is its last product's weights too."""
    nodes = [
        ("Gather", "table ids", "x", {}),
        ("MatMul", "x inner", "h", {}),
        ("Concat", "past h", "present", {"axis": 1}),
        ("Transpose", "table", "columns", {}),
        ("MatMul", "h columns", "logits", {}),
    ]
    made = {output for _, _, output, _ in nodes}

    def named(names):
        return [name + suffix if name in made else name for name in names.split()]

    return [node(op, named(inputs), named(output), **attrs) for op, inputs, output, attrs in nodes]


def decoder(rng, dtype, *, merged=False, spoilt=False):
    shapes = {"table": (VOCABULARY, WIDTH), "inner": (WIDTH, WIDTH)}
    weights = {name: normal(rng, *shape, scale=0.1).astype(dtype).astype(np.float32) for name, shape in shapes.items()}
    if spoilt:
        weights["table"][-1, -1] = np.nextafter(weights["table"][-1, -1], np.float32(1))
    inputs = {"ids": typed("int64", 1, "new"), "past": typed("float32", 1, "length", WIDTH)}
    nodes = decoder_nodes()
    if merged:
        inputs["first"] = typed("bool")
        branches = {
            f"{side}_branch": make_graph(decoder_nodes(side), {}, f"logits{side} present{side}")
            for side in ("then", "else")
        }
        nodes = [node("If", "first", "logits present", **branches)]
    return make_model(nodes, inputs, "logits present", weights), sum(w.nbytes for w in weights.values())


def decoder_feeds(rng, model, tokens):
    feeds = {"ids": rng.integers(VOCABULARY, size=(1, tokens)), "past": normal(rng, 1, 3, WIDTH)}
    return feeds | ({"first": np.array(tokens > 1)} if len(model.graph.input) > 2 else {})


@pytest.mark.parametrize("merged", [False, True])
@pytest.mark.parametrize("dtype", NARROW)
def test_a_decoder_whose_weights_fit_16_bits_runs_on_one_narrow_copy_to_the_same_bits(dtype, merged, context, rng):
    model, size = decoder(rng, dtype, merged=merged)
    op = ferrule.compile(load(model, context))
    for tokens in (1, 5, 20):
        feeds = decoder_feeds(rng, model, tokens)
        results = [output.numpy().copy() for output in op.run(feeds)]
        assert_close(results, run_onnxruntime(model, feeds))
        assert_close(results, run(model, feeds, disabled_passes=["narrow_weights"]), rtol=0, atol=0)
    lowered = op.graph
    del op  # It keeps the loaded graph.
    assert lowered.nodes
    assert size / 2 <= context.memory_in_use < size * 0.6


@pytest.mark.parametrize("dtype", NARROW)
def test_one_weight_that_needs_float32_keeps_its_whole_matrix_wide(dtype, context, rng):
    model, size = decoder(rng, dtype, spoilt=True)
    op = ferrule.compile(load(model, context))
    assert size < context.memory_in_use < size * 1.05  # Only the small matrix has a narrow copy.
    feeds = decoder_feeds(rng, model, 1) | {"ids": np.array([[VOCABULARY - 1]])}
    assert_close([output.numpy() for output in op.run(feeds)], run_onnxruntime(model, feeds))


@pytest.mark.parametrize("rows", [1, 12, 70])
@pytest.mark.parametrize("transposed", [0, 1])
def test_bfloat16_weights_are_read_as_they_are(rows, transposed, context, rng):
    weights, x = normal(rng, 300, 300, scale=0.1).astype(ml_dtypes.bfloat16), normal(rng, rows, 300)
    nodes = [node("Cast", "w", "wide", to=1), node("Gemm", "x wide", "y", transB=transposed)]
    op = ferrule.compile(load(make_model(nodes, {"x": x}, "y", {"w": weights}), context))
    assert context.memory_in_use < weights.nbytes * 1.1
    wide = weights.astype(np.float32)
    assert_close([op(x).numpy()], [x @ (wide.T if transposed else wide)])


def layers_that_share(weights, x):
    """Six products with the same weights, of which every other one transposes them."""
    names = ["x", *(f"h{i}" for i in range(6))]
    nodes = [node("Gemm", [names[i], "w"], names[i + 1], transB=i % 2) for i in range(6)]
    return make_model(nodes, {"x": x}, names[-1], {"w": weights})


def test_layers_that_share_weights_share_their_packed_forms(context, rng):
    weights, x = normal(rng, 512, 512, scale=0.04), normal(rng, 16, 512)
    model = layers_that_share(weights, x)
    check(model, {"x": x})
    op = ferrule.compile(load(model, context))
    op(x)
    assert 3 <= context.memory_in_use / weights.nbytes < 3.2


def test_weights_beyond_the_limit_are_held_once(context, rng):
    weights, x = normal(rng, 1024, 1024, scale=0.03), normal(rng, 40, 1024)
    model = layers_that_share(weights, x)
    op = ferrule.compile(load(model, context), passes=[("weights_in_place", {"pack_limit": 3})])
    assert_close([op(x).numpy()], run_onnxruntime(model, {"x": x}))
    assert context.memory_in_use < weights.nbytes * 1.2
