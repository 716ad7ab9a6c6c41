"""The plugin contrib's attention ops, against ONNX Runtime."""

import numpy as np
import pytest

import ferrule
from support import assert_close, check_op, const, one_node, run, run_onnxruntime

MS = "com.microsoft::"
BATCH, HEADS, SIZE = 2, 4, 16
HIDDEN = HEADS * SIZE


@pytest.fixture
def draw(rng):
    return lambda *shape: rng.standard_normal(shape, np.float32)


def mask_of(form, queries, keys, rng):
    """Every query sees the second key."""
    seen = rng.integers(0, 2, (BATCH, queries, keys), np.int32) | (np.arange(keys) == 1) | (np.arange(keys) == 0)
    ends = np.int32([keys, keys - 1])
    return {"none": None, "ends": ends, "bounds": np.int32([*ends, 0, 0]), "rows": seen[:, 0].copy(), "full": seen}[
        form
    ]


@pytest.mark.parametrize(("past", "causal"), [(0, 0), (0, 1), (4, 1)])
@pytest.mark.parametrize("mask", ["none", "ends", "bounds", "rows", "full"])
def test_attention(mask, past, causal, rng, draw, contrib):
    weights = [const(draw(24, 3 * HIDDEN) / 5), const(draw(3 * HIDDEN))]
    cache = draw(2, BATCH, HEADS, past, SIZE) if past else None
    bias = None if past else draw(1, HEADS, 3, 3)
    inputs = [draw(BATCH, 3, 24), *weights, mask_of(mask, 3, past + 3, rng), cache, bias]
    check_op(MS + "Attention", *inputs, outputs=1 + bool(past), num_heads=HEADS, unidirectional=causal, context=contrib)


def test_attention_with_other_sizes_a_scale_and_masked_starts(draw, contrib):
    inputs = [draw(BATCH, 5, 24), draw(24, 80) / 5, draw(80), np.int32([5, 4, 2, 1])]
    check_op(MS + "Attention", *inputs, num_heads=2, qkv_hidden_sizes=[32, 32, 16], scale=0.1, context=contrib)


def test_quantized_attention(rng, draw, contrib):
    x, weights = rng.integers(0, 256, (BATCH, 3, 24), np.uint8), rng.integers(-64, 64, (24, 3 * HIDDEN), np.int8)
    inputs = [x, const(weights), draw(3 * HIDDEN), np.float32(0.01), np.float32(0.003), np.int32([3, 2])]
    check_op(MS + "QAttention", *inputs, np.uint8(128), const(np.int8(0)), num_heads=HEADS, context=contrib)


@pytest.mark.parametrize(("past", "causal"), [(0, 0), (0, 1), (4, 1)])
@pytest.mark.parametrize("mask", ["none", "ends", "rows", "full"])
def test_multi_head_attention(mask, past, causal, rng, draw, contrib):
    cache = [draw(BATCH, HEADS, past, SIZE) if past else None for _ in "kv"]
    inputs = [*(draw(BATCH, 3, HIDDEN) for _ in "qkv"), draw(3 * HIDDEN), mask_of(mask, 3, past + 3, rng)]
    inputs += [draw(BATCH, 1, 3, past + 3), *cache]
    check_op(MS + "MultiHeadAttention", *inputs, outputs=3, num_heads=HEADS, unidirectional=causal, context=contrib)


@pytest.mark.parametrize("by_heads", [False, True])
def test_multi_head_cross_attention(by_heads, draw, contrib):
    k, v = (draw(BATCH, HEADS, 7, size) if by_heads else draw(BATCH, 7, HEADS * size) for size in (SIZE, SIZE))
    check_op(
        MS + "MultiHeadAttention", draw(BATCH, 3, HIDDEN), k, v, draw(3 * HIDDEN), num_heads=HEADS, context=contrib
    )


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("positions", [[2], [[4, 0, 1], [3, 3, 5]]])
@pytest.mark.parametrize(
    ("shape", "rotated", "attrs"),
    [
        ((BATCH, 3, HIDDEN), SIZE, {}),
        ((BATCH, HEADS, 3, SIZE), SIZE, {}),
        ((BATCH, 3, HIDDEN), 8, {"num_heads": HEADS, "rotary_embedding_dim": 8}),
    ],
)
def test_rotary_embedding(shape, rotated, attrs, positions, interleaved, draw, contrib):
    inputs = [draw(*shape), np.array(positions), draw(6, rotated // 2), draw(6, rotated // 2)]
    check_op(MS + "RotaryEmbedding", *inputs, interleaved=interleaved, context=contrib, **attrs)


def grouped(draw, past, new, *, batch=BATCH, packed=False, lasts=None, room=None, extras=(), dtype="float32", **attrs):
    """A model of one GroupQueryAttention with two heads of keys, and its feeds."""
    qkv = [draw(batch, new, width) for width in (2 * HIDDEN, 2 * 32, 2 * 32)]
    qkv = [np.concatenate(qkv, -1), None, None] if packed else qkv
    cache = [draw(batch, 2, room or past, 32) for _ in "kv"]
    lengths = [np.int32(lasts or [past + new - 1] * batch), np.array(past + new, np.int32)]
    angles = draw(past + new + 4, attrs.pop("pairs", 16))
    tables = [np.cos(angles), np.sin(angles)] if attrs.get("do_rotary") else [None, None]
    inputs = [
        x if x is None or x.dtype.kind == "i" else x.astype(dtype) for x in [*qkv, *cache, *lengths, *tables, *extras]
    ]
    return one_node(MS + "GroupQueryAttention", *inputs, outputs=3, num_heads=HEADS, kv_num_heads=2, **attrs)


def check_grouped(context, model, feeds, tolerance=1e-5):
    assert_close(run(model, feeds, context=context), run_onnxruntime(model, feeds), rtol=10 * tolerance, atol=tolerance)


@pytest.mark.parametrize(("batch", "past", "new"), [(2, 0, 11), (2, 7, 1), (1, 5, 3), (1, 300, 1)])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"packed": True, "do_rotary": 1},
        {"do_rotary": 1, "rotary_interleaved": 1, "pairs": 8, "scale": 0.1},
        {"local_window_size": 4, "softcap": 1.5},
        {"smooth_softmax": 1},
    ],
)
def test_group_query_attention(options, batch, past, new, draw, contrib):
    check_grouped(contrib, *grouped(draw, past, new, batch=batch, **options))
    check_grouped(contrib, *grouped(draw, past, new, batch=batch, dtype="float16", **options), tolerance=4e-3)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float16", 4e-3)])
def test_group_query_attention_with_positions_a_bias_and_sinks(dtype, tolerance, draw, contrib):
    extras = [np.array([[3], [1]]), draw(BATCH, 1, 1, 6), draw(HEADS)]
    check_grouped(contrib, *grouped(draw, 5, 1, extras=extras, do_rotary=1, dtype=dtype), tolerance)


def test_group_query_attention_with_items_of_different_lengths_in_a_longer_cache(draw, contrib):
    check_grouped(contrib, *grouped(draw, 5, 1, lasts=[5, 2], do_rotary=1))
    check_grouped(contrib, *grouped(draw, 5, 1, lasts=[5, 2], room=9, do_rotary=1))


@pytest.mark.parametrize("last", [-3, 6, 2**31 - 1])
def test_lengths_beyond_the_cache_are_refused(last, draw, contrib):
    with pytest.raises(ferrule.Error, match=f"seqlens_k of item 1 is {last}"):
        run(*grouped(draw, 5, 1, lasts=[5, last]), context=contrib)
