"""GroupQueryAttention's other forms of cache and input, against ONNX Runtime."""

import numpy as np
import pytest

import ferrule
from support import assert_close, check, normal, one_node, run, run_onnxruntime

OP = "com.microsoft::GroupQueryAttention"
HEADS, SHARED, SIZE = 4, 2, 16
NAMES = "query key value past_key past_value seqlens total cos sin ids bias sinks k_scale v_scale q_norm k_norm lengths"


def attention(rng, totals, new, cached, *, keys=None, outputs=3, inputs=None, **attrs):
    """A step of `new` tokens, after which the items have `totals`. `inputs` replaces those of `NAMES`."""
    batch, angles = len(totals), rng.uniform(0, 6, (40, SIZE // 4))
    given = {
        "query": normal(rng, batch, new, HEADS * SIZE),
        "key": normal(rng, batch, new if keys is None else keys, SHARED * SIZE),
        "value": normal(rng, batch, new if keys is None else keys, SHARED * SIZE),
        "past_key": None if cached is None else normal(rng, batch, SHARED, cached, SIZE),
        "past_value": None if cached is None else normal(rng, batch, SHARED, cached, SIZE),
        "seqlens": np.int32(totals) - 1,
        "total": np.int32(max(totals)),
        "cos": np.tile(np.cos(angles), 2).astype("float32"),
        "sin": np.tile(np.sin(angles), 2).astype("float32"),
    } | (inputs or {})
    listed = [given.get(name) for name in NAMES.split()]
    while listed[-1] is None:
        listed.pop()
    return one_node(OP, *listed, outputs=outputs, num_heads=HEADS, kv_num_heads=SHARED, do_rotary=1, **attrs)


@pytest.mark.parametrize(("new", "cached"), [(3, None), (1, 4)])
def test_the_presents_may_be_left_out(new, cached, rng):
    model, feeds = attention(rng, [new + (cached or 0)] * 2, new, cached)
    expected = run_onnxruntime(model, feeds)
    del model.graph.node[0].output[1:], model.graph.output[1:]
    check(model, feeds, reference=expected[:1])


@pytest.mark.parametrize(("new", "total"), [(5, 5), (1, 6), (2, 6)])
@pytest.mark.parametrize("outputs", [1, 3])
def test_with_empty_keys_the_past_is_another_layers_cache(new, total, outputs, rng):
    model, feeds = attention(rng, [total], new, total, keys=0)
    expected = run_onnxruntime(model, feeds)
    del model.graph.node[0].output[outputs:], model.graph.output[outputs:]
    check(model, feeds, reference=expected[:outputs])


def test_padded_chunks(rng):
    totals, lengths = [7, 3, 2], [4, 3, 0]
    model, feeds = attention(rng, totals, 4, 12, inputs={"lengths": np.int32(lengths), "total": np.int32(12)})
    ours, theirs = run(model, feeds), run_onnxruntime(model, feeds)
    for item, (total, length) in enumerate(zip(totals, lengths)):  # The rest is unspecified.
        assert_close(ours[0][item, :length], theirs[0][item, :length])
        assert_close([y[item, :, :total] for y in ours[1:]], [y[item, :, :total] for y in theirs[1:]])


@pytest.mark.parametrize("capacity", [4, 6])
@pytest.mark.parametrize(("new", "total"), [(2, 2), (9, 9), (1, 5), (1, 7), (1, 12), (3, 11), (8, 20)])
def test_a_windowed_cache(capacity, new, total, rng):
    bias = normal(rng, 1, HEADS, new, total)
    model, feeds = attention(
        rng, [total], new, capacity, inputs={"bias": bias}, local_window_size=4, sliding_window_cache=1
    )
    ours, theirs = run(model, feeds), run_onnxruntime(model, feeds)
    step = capacity - 3
    held = total if total <= capacity else total - step * -((capacity - total) // step)
    assert_close([ours[0], *(y[:, :, :held] for y in ours[1:])], [theirs[0], *(y[:, :, :held] for y in theirs[1:])])


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("form", ["PER_TENSOR", "PER_CHANNEL"])
@pytest.mark.parametrize(("new", "cached"), [(3, 0), (1, 4)])
def test_a_quantised_cache(bits, form, new, cached, rng):
    def codes():
        return rng.integers(0, 256, (2, SHARED, cached, SIZE * bits // 8), np.uint8).view(
            "int8" if bits == 8 else "uint8"
        )

    def scales():
        return rng.uniform(1, 2, (1,) if form == "PER_TENSOR" else (1, SHARED, 1, SIZE)).astype("float32") / 2 ** (
            bits - 2
        )

    inputs = {"past_key": codes(), "past_value": codes(), "k_scale": scales(), "v_scale": scales()}
    check(
        *attention(
            rng,
            [new + cached] * 2,
            new,
            cached,
            inputs=inputs,
            k_quant_type=form,
            v_quant_type=form,
            kv_cache_bit_width=bits,
        )
    )


def test_queries_and_keys_are_normalised_before_they_are_rotated(rng):
    """ONNX Runtime has this only on GPUs, so it is given inputs that NumPy has normalised."""
    weights = {"q_norm": normal(rng, SIZE), "k_norm": normal(rng, SIZE)}
    model, feeds = attention(rng, [5], 2, 3, inputs=weights, qk_norm_epsilon=0.5, k_norm_epsilon=0.1)
    plain, _ = attention(rng, [5], 2, 3)
    normalised = {name: feeds[name] for name in (value.name for value in plain.graph.input)}
    for name, weight, epsilon in [("x0", weights["q_norm"], 0.5), ("x1", weights["k_norm"], 0.1)]:
        heads = feeds[name].reshape(1, 2, -1, SIZE)
        normalised[name] = (heads / np.sqrt((heads**2).mean(-1, keepdims=True) + epsilon) * weight).reshape(1, 2, -1)
    check(model, feeds, reference=run_onnxruntime(plain, normalised))


def test_a_window_that_the_cache_cannot_hold_is_an_error(rng):
    with pytest.raises(ferrule.InvalidArgumentError, match="a cache of 3 tokens cannot hold a window of 4"):
        run(*attention(rng, [1], 1, 3, local_window_size=4, sliding_window_cache=1))
