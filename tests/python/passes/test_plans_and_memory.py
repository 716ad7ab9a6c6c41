"""What a call may cost in plans and in memory, by the context's own counts."""

import ml_dtypes
import numpy as np
import pytest

import ferrule
from support import (
    assert_close,
    check,
    load,
    make_graph,
    make_model,
    node,
    normal,
    onnxruntime_session,
    run,
    run_onnxruntime,
    steps,
    typed,
)


def test_one_large_call_does_not_keep_its_arena_for_good(context):
    nodes = [node("Softmax", "x", "s"), node("ReduceMax", "s", "y")]
    op = ferrule.compile(load(make_model(nodes, {"x": typed("float32", "n", 1024)}, "y"), context))
    large, small = np.ones((8192, 1024), np.float32), np.ones((2, 1024), np.float32)
    for _ in range(3):  # Calls that alternate must not allocate again and again.
        op(large)
        for _ in range(20):
            op(small)
        assert context.memory_in_use >= large.nbytes
    results = [op(small).numpy().item() for _ in range(20)]
    assert context.memory_in_use < large.nbytes / 100
    assert results == [1 / 1024] * 20


def test_a_loop_that_slices_by_its_counter_needs_no_plan_for_each_iteration(rng):
    nodes = [
        node("Unsqueeze", "i zero", "start"),
        node("Add", "start two", "end"),
        node("Slice", "x start end", "rows"),
        node("ReduceSum", "rows zero", "sum", keepdims=0),
        node("Identity", "go", "again"),
    ]
    body = make_graph(nodes, {"i": typed("int64"), "go": typed("bool")}, "again sum")
    constants = {"zero": np.int64([0]), "two": np.int64([2]), "trips": np.int64(101), "yes": True}
    feeds = {"x": normal(rng, 100, 3)}  # The last two slices are cut short by the end.
    model = make_model([node("Loop", "trips yes", "y", body=body)], feeds, "y", constants)
    op = ferrule.compile(load(model))
    assert_close([op(feeds["x"]).numpy()], run_onnxruntime(model, feeds))
    assert op.plans_made < 10


@pytest.mark.parametrize("open_length", [False, True])
@pytest.mark.parametrize("past", [0, 700])
def test_causal_attention_needs_no_mask(past, open_length, context, rng):
    feeds = {name: normal(rng, 1, 2, 1500, 8) for name in "qkv"}
    feeds |= {name: normal(rng, 1, 2, past, 8) for name in ("past_k", "past_v") if past}
    inputs = {name: typed("float32", 1, 2, name[:-1] + "length", 8) for name in feeds} if open_length else feeds
    names = ["q", "k", "v", "", "past_k", "past_v"] if past else "q k v"
    model = make_model([node("Attention", names, "y keys values" if past else "y", is_causal=1)], inputs, "y", opset=23)
    assert_close(run(model, feeds, context=context, threads=1), run_onnxruntime(model, feeds))
    assert context.memory_peak < 1500 * 1500


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_16_bit_model_is_lowered_as_its_float32_form_is(dtype, rng):
    nodes = [
        node("Conv", "x w", "a", pads=[1] * 4),
        node("Relu", "a", "b"),
        node("MaxPool", "b", "c", kernel_shape=[2, 2]),
        node("Conv", "c w", "d"),
        node("Flatten", "d", "e"),
        node("Softmax", "e", "y"),
    ]
    x, w = normal(rng, 1, 16, 12, 12).astype(dtype), normal(rng, 16, 16, 3, 3, scale=0.1).astype(dtype)
    narrow, feeds = make_model(nodes, {"x": x}, "y", {"w": w}), {"x": x.astype(np.float32)}
    wide = make_model(nodes, feeds, "y", {"w": w.astype(np.float32)})
    assert steps(narrow, {"x": x}) == ["Cast", *steps(wide, feeds), "Cast"]
    assert_close(run(narrow, {"x": x}), [run_onnxruntime(wide, feeds)[0].astype(dtype)], rtol=1e-2, atol=1e-7)


@pytest.mark.parametrize("cast", [node("Cast", "x", "h", to=np.float16), node("CastLike", "x half", "h")])
def test_a_cast_that_the_model_asks_for_still_rounds(cast):
    nodes = [cast, node("Neg", "h", "n"), node("Cast", "n", "y", to=np.float32)]
    feeds = {"x": np.float32([1 + 2**-12, 1e6])}
    check(
        make_model(nodes, feeds, "y", {"half": np.float16(0)}),
        feeds,
        reference=[np.float32([-1, -np.inf])],
        rtol=0,
        atol=0,
    )


def decoder(rng, inside_if):
    """Attention over a cache, with a bias that depends on the length, between layers that do not."""
    layers = [node("MatMul", [f"h{i}", "w"], f"m{i}") for i in range(8)]
    nodes = [each for i, layer in enumerate(layers) for each in (layer, node("Softmax", f"m{i}", f"h{i + 1}"))]
    nodes += [
        node("Concat", "past h8", "keys", axis=2),
        node("Transpose", "keys", "turned", perm=[0, 1, 3, 2]),
        node("MatMul", "h0 turned", "scores"),
        node("CumSum", "mask last", "bias"),
        node("Add", "scores bias", "biased"),
        node("Softmax", "biased", "weights"),
        node("MatMul", "weights keys", "mixed"),
    ]
    inputs = {"h0": typed("float32", 1, 2, 1, 8), "past": typed("float32", 1, 2, "n", 8), "mask": typed("float32", "m")}
    constants = {"w": normal(rng, 8, 8), "last": np.int64(-1)}
    if not inside_if:
        return make_model(nodes, inputs, "mixed keys", constants)
    other = make_graph([node("Neg", "h0", "a"), node("Neg", "past", "b")], {}, "a b")
    choice = node("If", "cached", "y present", then_branch=make_graph(nodes, {}, "mixed keys"), else_branch=other)
    return make_model([choice], inputs | {"cached": typed("bool")}, "y present", constants)


@pytest.mark.parametrize("inside_if", [False, True])
def test_a_cache_that_is_fed_back_needs_no_new_plan_of_the_whole_graph(inside_if, rng):
    model = decoder(rng, inside_if)
    op, session, counts = ferrule.compile(load(model)), onnxruntime_session(model), []
    for _ in range(2):
        past = normal(rng, 1, 2, 0, 8)
        for length in range(1, 21):
            feeds = {"h0": normal(rng, 1, 2, 1, 8), "past": past, "mask": normal(rng, length)}
            feeds |= {"cached": np.array(True)} if inside_if else {}
            _, past = outputs = [y.numpy() for y in op.run(feeds)]
            assert_close(outputs, session.run(None, feeds))
            counts.append(op.plan_count)
    assert counts[3] == counts[-1] == 3
    op.run(feeds)  # A length that comes again gets its own.
    assert op.plan_count == 4
    with pytest.raises(ferrule.Error, match="do not broadcast"):
        op.run(feeds | {"past": past, "mask": normal(rng, 7)})


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("scales", [(), (1000,)])
def test_large_8_bit_weights_are_not_expanded_for_a_float_product(scales, dtype, rng):
    codes, zeros = (rng.integers(0, 256, shape).astype(dtype) for shape in [(300, 1000), scales])
    constants = {"codes": codes, "scales": np.float32(rng.uniform(1e-4, 1e-3, scales)), "zeros": zeros}
    feeds = {"x": normal(rng, 3, 300)}
    model = make_model(
        [node("DequantizeLinear", "codes scales zeros", "w"), node("MatMul", "x w", "y")], feeds, "y", constants
    )
    check(model, feeds)
    assert steps(model, feeds) == ["BlockMatMul"]


def test_a_slice_of_a_table_of_positions_leaves_one_plan_for_all_lengths(rng):
    """The slice has one row until the cache is as long as the table, and then none."""
    nodes = [
        node("Shape", "past", "length", start=1, end=2),
        node("Add", "length one", "end"),
        node("Slice", "positions length end", "position"),
        node("Add", "x position", "h0"),
        *(node("MatMul", f"h{i} w", f"h{i + 1}") for i in range(8)),
        node("Concat", "past h8", "present", axis=1),
    ]
    constants = {"one": np.int64([1]), "positions": normal(rng, 30, 4), "w": normal(rng, 4, 4, scale=0.5)}
    inputs = {"x": typed("float32", 1, 1, 4), "past": typed("float32", 1, "n", 4)}
    model = make_model(nodes, inputs, "present", constants)
    op, session = ferrule.compile(load(model)), onnxruntime_session(model)
    feeds = {"x": normal(rng, 1, 1, 4), "past": normal(rng, 1, 1, 4)}
    for token in range(32):
        (present,) = session.run(None, feeds)
        assert_close([op.run(feeds)[0].numpy()], [present])
        feeds["past"] = present
        assert op.plan_count <= 5 or token >= 29
    assert feeds["past"].shape == (1, 30, 4)
