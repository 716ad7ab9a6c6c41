"""Attention, RotaryEmbedding and LinearAttention, on graphs whose batch and lengths are symbolic."""

import numpy as np
import pytest

import ferrule
from support import (
    assert_close,
    check,
    check_op,
    inferred,
    load,
    make_model,
    node,
    one_node,
    run,
    run_node,
    run_reference,
    typed,
)


def draw(rng, *shapes):
    return [None if shape is None else rng.uniform(-1, 1, shape).astype(np.float32) for shape in shapes]


def check_with_unknown_dims(op, *inputs, **attrs):
    model, feeds = one_node(op, *inputs, **attrs)
    expected = run_reference(model, feeds)
    check(model, feeds, reference=expected)
    for value in model.graph.input:
        for dim in value.type.tensor_type.shape.dim:
            dim.Clear()
    check(model, feeds, reference=expected)


@pytest.mark.parametrize("kv_heads", [1, 2, 4])
@pytest.mark.parametrize("mask", [None, (3, 7), (2, 4, 3, 5)])
def test_attention_with_a_cache(rng, kv_heads, mask):
    shapes = (2, 3, 32), (2, 3, kv_heads * 8), (2, 3, kv_heads * 5), mask, (2, kv_heads, 4, 8), (2, kv_heads, 4, 5)
    attrs = {"q_num_heads": 4, "kv_num_heads": kv_heads, "is_causal": 1, "qk_matmul_output_mode": 3}
    check_with_unknown_dims("Attention", *draw(rng, *shapes), outputs=4, **attrs)


def test_attention_ignores_masked_keys_and_padding(rng):
    q, k, v = draw(rng, (2, 2, 3, 4), (2, 2, 6, 4), (2, 2, 6, 4))
    mask = np.tile([True, False, True, True, True], (2, 2, 3, 1))
    check_with_unknown_dims("Attention", q, k, v, mask, None, None, np.array([3, 5]), softcap=0.5)


@pytest.mark.parametrize(("queries", "valid"), [(1, [5]), (3, [8, 4]), (4, [2, 0])])
def test_causal_queries_are_the_last_of_the_valid_keys(rng, queries, valid):
    q, k, v = draw(rng, (len(valid), 2, queries, 4), *[(len(valid), 2, 8, 4)] * 2)
    check_with_unknown_dims("Attention", q, k, v, None, None, None, np.array(valid), is_causal=1, opset=24)


@pytest.mark.parametrize("mode", range(4))
@pytest.mark.parametrize("rank", [3, 4])
@pytest.mark.parametrize("dtype", [bool, np.float32])
def test_a_query_that_sees_no_key_gives_zeros(rng, dtype, rank, mode):
    inputs = draw(rng, *[(2, 2, 3, 4) if rank == 4 else (2, 3, 8)] * 3)
    seen = np.array([[1, 0, 1], [0, 0, 0], [0, 1, 0]], bool)
    mask = seen if dtype is bool else np.where(seen, 0, -np.inf).astype(dtype)
    attrs = {"qk_matmul_output_mode": mode, "opset": 23, **(HEADS if rank == 3 else {})}
    check_with_unknown_dims("Attention", *inputs, mask, outputs=4, **attrs)
    (y,) = check_op("Attention", *inputs, mask, **attrs)
    assert not y[..., 1, :].any()


def test_masked_attention_stays_fused_and_keeps_a_nan_of_its_input(rng):
    q, k, v = draw(rng, *[(1, 2, 3, 4)] * 3)
    q[0, 1, 2, 0] = np.nan
    model, feeds = one_node("Attention", q, k, v, np.array([[0, 0, 0], [1, 1, 0], [1, 1, 1]], bool))
    (y,) = check(model, feeds, reference="onnx")
    assert np.isnan(y).sum() == 4
    assert "ferrule.internal::FusedAttention" in [each.op for each in ferrule.compile(load(model)).graph.nodes]


def test_a_query_that_sees_no_key_adds_nothing_to_the_gradients(rng):
    def gradients(q, mask):
        feeds = {"q": q, "k": k, "v": v, "mask": mask}
        model = make_model([node("Attention", "q k v mask", "y"), node("ReduceSum", "y", "loss")], feeds, "loss")
        return run(ferrule.grad(load(model), of="loss", wrt=["k", "v"]), feeds)[-2:]

    q, k, v = draw(rng, *[(1, 2, 3, 4)] * 3)
    mask = np.array([[0, 0, 0], [1, 1, 0], [1, 1, 1]], bool)
    assert_close(gradients(q, mask), gradients(q[:, :, 1:], mask[1:]))


@pytest.mark.parametrize(("left", "right", "causal"), [(2, -1, 1), (1, 1, 0), (-1, 0, 0), (0, -1, 0)])
@pytest.mark.parametrize("cache", ["none", "past", "external"])
def test_attention_with_a_window(rng, left, right, causal, cache):
    q, k, v, *past = draw(rng, (2, 2, 6, 4), *[(2, 2, 4, 4)] * 4)
    more = {"none": [], "past": [None, *past], "external": [None, None, None, np.array([4, 3])]}[cache]
    attrs = {"left_window_size": left, "right_window_size": right, "is_causal": causal}
    check_with_unknown_dims("Attention", q, k, v, *more, **attrs)


def test_attention_infers_symbolic_shapes():
    x, past = typed("float32", "n", "t", 8), typed("float32", "n", 2, 5, 4)
    types = inferred("Attention", x, x, x, None, past, past, q_num_heads=2, kv_num_heads=2, outputs=2)
    assert types == ["float32[n,t,8]", "float32[n,2,t+5,4]"]


@pytest.mark.parametrize("shape", [(2, 3, 5, 8), (2, 5, 24)])
@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("rotated", [0, 4, 8])
def test_rotary_embedding(rng, shape, interleaved, rotated):
    inputs = draw(rng, shape, *[(9, (rotated or 8) // 2)] * 2)
    attrs = {"num_heads": 3, "interleaved": interleaved, "rotary_embedding_dim": rotated}
    check_with_unknown_dims("RotaryEmbedding", *inputs, rng.integers(0, 9, (2, 5)), **attrs)


@pytest.mark.parametrize(
    ("rule", "decays", "betas"), [("linear", 0, 0), ("gated", 2, 0), ("delta", 0, 1), ("gated_delta", 38, 2)]
)
@pytest.mark.parametrize("length", [0, 6])
def test_linear_attention(rng, rule, decays, betas, length):
    q, k, v, past = draw(rng, (3, length, 6 * 19), (3, length, 2 * 19), (3, length, 2 * 37), (3, 2, 19, 37))
    decay = -rng.random((3, length, decays), np.float32) if decays else None
    beta = rng.random((3, length, betas), np.float32) if betas else None
    attrs = {"q_num_heads": 6, "kv_num_heads": 2, "update_rule": rule, "outputs": 2}
    inputs = q, k / 3, v, past, decay, beta
    outputs = check_op("LinearAttention", *inputs, reference="onnx", **attrs)
    # Float64 takes the decomposition.
    wide = (x if x is None else x.astype("f8") for x in inputs)
    check_op("LinearAttention", *wide, reference=[y.astype("f8") for y in outputs], **attrs)


HEADS = {"q_num_heads": 2, "kv_num_heads": 2}


@pytest.mark.parametrize(
    ("op", "shapes", "attrs", "message"),
    [
        ("Attention", [(1, 2, 4)] * 3, {}, "need a positive q_num_heads"),
        ("Attention", [(1, 2, 5)] * 3, HEADS, "does not divide into 2 heads"),
        ("Attention", [(1, 3, 2, 4), (1, 2, 2, 4), (1, 2, 2, 4)], {}, "do not fit keys"),
        ("Attention", [(1, 2, 2, 4), (1, 2, 2, 4), (1, 2, 3, 4)], {}, "do not fit values"),
        ("RotaryEmbedding", [(1, 1, 2, 3), (1, 2, 1), (1, 2, 1)], {}, "cannot rotate 3"),
        ("RotaryEmbedding", [(1, 1, 2, 4), (1, 2, 1), (1, 2, 1)], {}, "a cache of"),
        ("LinearAttention", [(1, 2, 4)] * 3, HEADS | {"outputs": 2}, "needs decay"),
        ("LinearAttention", [(1, 2, 4), (1, 3, 4), (1, 2, 4)], HEADS | {"outputs": 2, "update_rule": "linear"}, "key"),
    ],
)
def test_bad_shapes_are_errors(rng, op, shapes, attrs, message):
    with pytest.raises(ferrule.Error, match=message):
        run_node(op, *draw(rng, *shapes), **attrs)
