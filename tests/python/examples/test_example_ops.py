import numpy as np
import pytest

import ferrule
from support import assert_close, check, check_op, const, load, make_model, node, one_node, run, run_onnxruntime, typed


@pytest.fixture
def context(context):
    names = (
        "cube softshrink noisy_relu streaming_filter sparse_transpose nms deformable_attention fuse_swish snake lora"
    )
    for name in names.split():
        context.load_plugin(name)
    return context


def test_cube(context, rng):
    x = rng.normal(size=(3, 5)).astype(np.float32)
    check_op("example::Cube", x, reference=[x**3], context=context)


def test_softshrink_and_its_gradient(context, rng):
    x = rng.normal(size=1000)
    model, feeds = one_node("example::SoftShrink", x, **{"lambda": 0.25})
    graph = ferrule.grad(load(model, context), of="y0", wrt=["x0"])
    assert_close(run(graph, feeds), [np.sign(x) * np.maximum(abs(x) - 0.25, 0), (abs(x) > 0.25).astype(float)])


def test_fuse_swish(context, rng):
    feeds = {"x": rng.normal(size=9).astype(np.float32)}
    model = make_model([node("Sigmoid", "x", "s"), node("Mul", "s x", "y")], feeds, "y")
    assert [n.op for n in load(model, context).optimize(["fuse_swish"]).nodes] == ["Swish"]
    check(model, feeds, context=context, passes=["fuse_swish"])


def test_noise_is_normal_and_repeats_only_with_a_seed(context):
    model, feeds = one_node("example::NoisyRelu", np.full(100_000, 20, np.float32), sigma=2.0)
    (y,) = run(model, feeds, context=context, seed=1, threads=1)
    assert (y.mean(), y.std(), (y > 22).mean()) == pytest.approx((20, 2, 0.1587), rel=0.02)
    np.testing.assert_array_equal(run(model, feeds, context=context, seed=1, threads=3)[0], y)
    assert (run(model, feeds, context=context)[0] != y).mean() > 0.99
    assert (run(model, {"x0": feeds["x0"] * 0}, context=context, seed=1)[0] == 0).mean() == pytest.approx(0.5, 0.02)


def test_a_signal_filtered_in_pieces_is_the_whole_signal_filtered(context, rng):
    taps, signal = [0.5, -1.0, 0.25, 2.0], rng.normal(size=(2, 40)).astype(np.float32)
    model, _ = one_node("example::StreamingFilter", typed("float32", "channels", "time"), taps=taps)
    op = ferrule.compile(load(model, context))
    state = op.create_state()
    pieces = [op(piece, state=state).numpy() for piece in np.split(signal, [1, 3, 3, 17], axis=1)]
    assert_close(np.hstack(pieces), np.float32([np.convolve(channel, taps)[:40] for channel in signal]))
    with pytest.raises(ferrule.Error, match="number of channels has changed"):
        op(signal[:1], state=state)


@pytest.mark.parametrize(("conversion", "kind"), [("ToCsr", "csr"), ("ToRowSparse", "row_sparse")])
@pytest.mark.parametrize("density", [0, 0.1, 1])
def test_a_sparse_transpose_keeps_the_kind(conversion, kind, density, context, rng):
    x = np.where(rng.random((7, 11)) < density, rng.normal(size=(7, 11)), 0).astype(np.float32)
    nodes = [node(f"ferrule::{conversion}", "x", "s"), node("example::SparseTranspose", "s", "y")]
    graph = load(make_model(nodes, {"x": x}, "y"), context)
    assert graph.outputs[0].type == f"{kind} float32[11,7]"
    assert_close(run(graph, {"x": x}), [x.T])


@pytest.mark.parametrize("count", [0, 1, 200])
def test_nms_keeps_the_boxes_that_onnxruntime_does(count, context, rng):
    corners = rng.uniform(0, 10, (count, 2))
    boxes = np.hstack([corners, corners + rng.uniform(1, 4, (count, 2))]).astype(np.float32)
    scores = rng.random(count, np.float32)
    limits = const(np.int64([count])), const(np.float32([0.3]))
    (kept,) = run_onnxruntime(*one_node("NonMaxSuppression", boxes[None], scores[None, None], *limits))
    check_op("example::Nms", boxes, scores, threshold=0.3, reference=[kept[:, 2]], context=context)


def test_deformable_attention_is_a_weighted_sum_of_grid_samples(context, rng):
    batch, heads, channels, queries, points = 2, 3, 4, 5, 2
    shapes = np.int64([[4, 6], [2, 3]])
    value = rng.normal(size=(batch, 30, heads, channels)).astype(np.float32)
    locations = rng.uniform(-0.2, 1.2, (batch, queries, heads, 2, points, 2)).astype(np.float32)
    weights = rng.random((batch, queries, heads, 2, points), np.float32)

    expected = 0
    for level, pixels in enumerate(np.split(value, [24], axis=1)):
        image = pixels.transpose(0, 2, 3, 1).reshape(-1, channels, *shapes[level])
        grid = 2 * locations[:, :, :, level].swapaxes(1, 2).reshape(-1, queries, points, 2) - 1
        (samples,) = run_onnxruntime(*one_node("GridSample", image, grid, opset=20))
        samples = samples.reshape(batch, heads, channels, queries, points)
        expected += np.einsum("bhcqp,bqhp->bqhc", samples, weights[:, :, :, level]).reshape(batch, queries, -1)
    op = "example::DeformableAttention"
    check_op(op, value, shapes, locations, weights, reference=[expected], context=context)
    with pytest.raises(ferrule.Error, match="do not fit in 30 pixels"):
        check_op(op, value, shapes + 1, locations, weights, reference=[expected], context=context)


def spelt_out_snake(rng, mistake=1.0):
    a = rng.uniform(0.5, 2, (1, 6, 1)).astype(np.float32)
    nodes = [
        node("Mul", "a x", "angle"),
        node("Sin", "angle", "sine"),
        node("Pow", "sine two", "square"),
        node("Reciprocal", "divisor", "inverse"),
        node("Mul", "inverse square", "ripple"),
        node("Add", "x ripple", "y"),
    ]
    feeds = {"x": rng.normal(size=(2, 6, 50)).astype(np.float32)}
    return make_model(nodes, feeds, "y", {"a": a, "divisor": a * np.float32(mistake), "two": np.float32(2)}), feeds


@pytest.mark.parametrize(("mistake", "fused"), [(1, True), (1.01, False)])
def test_fuse_snake(mistake, fused, context, rng):
    model, feeds = spelt_out_snake(rng, mistake)
    assert ([n.op for n in load(model, context).optimize(["fuse_snake"]).nodes] == ["audio::Snake"]) == fused
    check(model, feeds, context=context, passes=["fuse_snake"])


@pytest.mark.parametrize("adapter", [const, np.asarray], ids=["constant", "input"])
def test_lora(adapter, context, rng):
    x, w, a, b = (rng.normal(size=shape).astype(np.float32) for shape in [(2, 9, 40), (40, 70), (40, 4), (4, 70)])
    expected = x @ w + 0.5 * (x @ a @ b)
    check_op("example::LoRA", x, const(w), adapter(a), adapter(b), scale=0.5, reference=[expected], context=context)
