"""The plugin contrib's attention ops, against ONNX Runtime."""

import numpy as np
import pytest

import ferrule
from support import assert_close, check, check_op, const, one_node, run, run_node, run_onnxruntime, typed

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


def check_with_open_dims(context, op, *inputs, **attrs):
    model, feeds = one_node(MS + op, *inputs, **attrs)
    expected = check(model, feeds, context=context)
    for value in model.graph.input:
        for dim in value.type.tensor_type.shape.dim[:2]:
            dim.Clear()
    check(model, feeds, reference=expected, context=context)


@pytest.mark.parametrize(
    ("queries", "keys", "past"), [(1, 5, 0), (2, 5, 0), (3, 2, 0), (1, 3, 2), (2, 3, 2), (3, 3, 2)]
)
@pytest.mark.parametrize("masked", [False, True])
def test_unidirectional_attention_with_any_number_of_keys(queries, keys, past, masked, rng, draw, contrib):
    cache = [draw(BATCH, HEADS, past, SIZE) if past else None for _ in "kv"]
    mask = mask_of("rows" if masked else "none", queries, past + keys, rng)
    inputs = [*(draw(BATCH, length, HIDDEN) for length in (queries, keys, keys)), None, mask, None, *cache]
    check_with_open_dims(contrib, "MultiHeadAttention", *inputs, outputs=3, num_heads=HEADS, unidirectional=1)


@pytest.mark.parametrize("mask", [[3, 4], [3, 4, 1, 2], [3, 4, 0, 5, 10, 0, 5, 10]])
def test_the_length_of_a_mask_says_whether_it_has_starts(mask, draw, contrib):
    x, mask = draw(BATCH, 5, HIDDEN), np.int32(mask)
    check_with_open_dims(contrib, "Attention", x, draw(HIDDEN, 3 * HIDDEN) / 8, draw(3 * HIDDEN), mask, num_heads=HEADS)
    if len(mask) != 2 * BATCH:
        check_with_open_dims(contrib, "MultiHeadAttention", x, x, x, None, mask, num_heads=HEADS)


def test_a_mask_of_another_length_is_refused(draw, contrib):
    with pytest.raises(ferrule.Error, match="a mask of length 3 does not fit a batch of 2"):
        run_node(MS + "MultiHeadAttention", *draw(3, 2, 5, 8), None, np.int32([5, 5, 5]), num_heads=1, context=contrib)


def test_a_mask_filter_value_beyond_float16_stays_finite(draw, contrib):
    inputs = [*draw(3, BATCH, 3, HIDDEN).astype("float16"), None, np.int32([[0, 0, 0], [1, 1, 0]])]
    options = {"num_heads": HEADS, "mask_filter_value": -3e38, "context": contrib, "rtol": 4e-3, "atol": 4e-3}
    check_op(MS + "MultiHeadAttention", *inputs, **options)


def test_the_scores_of_multi_head_attention(draw, contrib):
    inputs = [*draw(3, BATCH, 3, HIDDEN), None, np.int32([[0, 1, 1], [1, 1, 0]])]
    model, feeds = one_node(MS + "MultiHeadAttention", *inputs, outputs=4, num_heads=HEADS, unidirectional=1)
    model.graph.output[3].type.CopyFrom(typed("float32", ranked=False))  # ONNX Runtime does not infer it.
    check(model, feeds, context=contrib)


def test_only_1_sets_a_flag(draw, contrib):
    check_op(MS + "MultiHeadAttention", *draw(3, BATCH, 3, HIDDEN), num_heads=HEADS, unidirectional=2, context=contrib)
    inputs = [draw(BATCH, 3, HIDDEN), np.array([1]), *draw(2, 6, SIZE // 2)]
    check_op(MS + "RotaryEmbedding", *inputs, interleaved=2, context=contrib)
    check_grouped(contrib, *grouped(draw, 0, 3, do_rotary=2))
    check_grouped(contrib, *grouped(draw, 0, 3, do_rotary=1, rotary_interleaved=2))


@pytest.mark.parametrize(
    ("positions", "message"), [([-1], "out of range"), ([[0, -1, 2]] * 2, "out of range"), ([[3], [1]], "position_ids")]
)
def test_positions_that_onnxruntime_refuses_are_refused(positions, message, draw, contrib):
    with pytest.raises(ferrule.Error, match=message):
        run_node(MS + "RotaryEmbedding", draw(BATCH, 3, 8), np.array(positions), *draw(2, 6, 4), context=contrib)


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
        {"causal": 0, "do_rotary": 1},
        {"sliding_window_cache": 0, "qk_norm_epsilon": 1e-6},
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


@pytest.mark.parametrize("positions", [[[1, 1, 0, 1], [0, 1, 2, 3]], [[0, 1, 2, 3], [1, 1, 0, 1]], [[2], [4]]])
def test_a_first_prompt_counts_on_from_the_first_position_id(positions, draw, contrib):
    check_grouped(contrib, *grouped(draw, 0, len(positions[0]), extras=[np.array(positions)], do_rotary=1))


@pytest.mark.parametrize("window", [0, 1, 2, 9])
def test_a_window_on_a_prompt_that_is_padded_at_its_end(window, draw, contrib):
    check_grouped(contrib, *grouped(draw, 0, 6, lasts=[5, 1], local_window_size=window))


def test_a_bias_that_hides_every_key_gives_zeros_but_nan_stays(draw, contrib):
    bias = draw(BATCH, 1, 4, 4)
    bias[0, :, :, :2] = -np.inf
    model, feeds = grouped(draw, 0, 4, extras=[None, bias])
    check_grouped(contrib, model, feeds)
    feeds["x0"][0, 3, 0] = np.nan
    y = run(model, feeds, context=contrib)[0]
    assert not y[0, :2].any()
    assert np.isnan(y[0, 3, :32]).all() and np.isnan(y).sum() == 32


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"v_quant_type": "PER_TENSOR"}, "v_quant_type and its scale must be given together"),
        ({"sliding_window_cache": 1}, "a positive local_window_size"),
        ({"extras": [None] * 7 + [np.int32([1, 2])]}, "query_seqlens of item 1 is 2"),
        ({"causal": 0, "local_window_size": 2}, "causal must be"),
    ],
)
def test_contradictions_in_group_query_attention_are_refused(options, message, draw, contrib):
    with pytest.raises(ferrule.Error, match=message):
        run(*grouped(draw, 5, 1, **options), context=contrib)
