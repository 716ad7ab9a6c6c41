"""Tied inputs with reserved room: decoding appends in place, and one plan serves every length."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ferrule
from support import assert_close, load, make_model, node, onnxruntime_session, typed

HEADS, SHARED, SIZE = 4, 2, 16
CACHES = ("k", "v")


def decoder(form):
    """One layer of attention with a cache, as ONNX Runtime's tools write it or as PyTorch does."""
    constants = {"one": np.int64([1]), "axis": np.int64(1), "two": np.int64([2])}
    if form == "contrib":
        nodes = [
            node("ReduceSum", "mask one", "seen", keepdims=0),
            node("Sub", "seen one", "last"),
            node("Cast", "last", "lasts", to=np.int32),
            node("Shape", "mask", "shape"),
            node("Gather", "shape axis", "length"),
            node("Cast", "length", "total", to=np.int32),
            node(
                "com.microsoft::GroupQueryAttention",
                ["x", "", "", "past_k", "past_v", "lasts", "total"],
                "y k v",
                num_heads=HEADS,
                kv_num_heads=SHARED,
            ),
        ]
    else:
        constants |= {"heads": np.int64([0, 0, -1, SIZE]), "parts": np.int64([HEADS, SHARED, SHARED])}
        constants |= {"rows": np.int64([1, 2]), "open": np.float32(0), "shut": np.float32(-1e9)}
        nodes = [
            node("Reshape", "x heads", "split"),
            node("Transpose", "split", "turned", perm=[0, 2, 1, 3]),
            node("Split", "turned parts", "q new_k new_v", axis=1),
            *(node("Concat", f"past_{c} new_{c}", c, axis=2) for c in CACHES),
            node("Unsqueeze", "mask rows", "wide"),
            node("Cast", "wide", "seen", to=np.bool_),
            node("Where", "seen open shut", "bias"),
        ]
        constants |= {"times": np.int64([1, 1, HEADS // SHARED, 1, 1]), "all": np.int64([HEADS])}
        for c in CACHES:
            nodes += [
                node("Unsqueeze", f"{c} two", f"{c}1"),
                node("Expand", f"{c}1 times", f"{c}2"),
                node("Shape", c, f"{c}_batch", end=1),
                node("Shape", c, f"{c}_rest", start=2),
                node("Concat", f"{c}_batch all {c}_rest", f"{c}_shape", axis=0),
                node("Reshape", f"{c}2 {c}_shape", f"{c}3", allowzero=1),
            ]
        nodes += [
            node("Transpose", "k3", "keys", perm=[0, 1, 3, 2]),
            node("MatMul", "q keys", "scores"),
            node("Add", "scores bias", "masked"),
            node("Softmax", "masked", "weights"),
            node("MatMul", "weights v3", "y"),
        ]
    inputs = {"x": typed("float32", "b", "new", (HEADS + 2 * SHARED) * SIZE), "mask": typed("int64", "b", "total")}
    inputs |= {f"past_{c}": typed("float32", "b", SHARED, "past", SIZE) for c in CACHES}
    return make_model(nodes, inputs, "y k v", constants)


class Stream:
    """Feeds random tokens to a state, and checks each result against ONNX Runtime's, which passes the cache by hand."""

    def __init__(self, op, session, seed, capacity, batch=1):
        self.op, self.session, self.rng, self.state = op, session, np.random.default_rng(seed), op.create_state()
        self.past = {f"past_{c}": np.zeros((batch, SHARED, 0, SIZE), np.float32) for c in CACHES}
        for name, empty in self.past.items():
            self.state.tie(name[-1], name, empty)
            self.state.reserve(name, axis=-2, capacity=capacity)

    def feeds(self, new):
        batch, _, past, _ = self.past["past_k"].shape
        x = self.rng.standard_normal((batch, new, (HEADS + 2 * SHARED) * SIZE), np.float32) / 2
        return {"x": x, "mask": np.ones((batch, past + new), np.int64)}

    def read(self, new=1):
        feeds = self.feeds(new)
        y, *caches = self.op.run(feeds, state=self.state)
        expected, *present = self.session.run(None, feeds | self.past)
        assert_close(y.numpy(), expected)
        assert caches == [None, None]
        self.past = dict(zip(self.past, present))

    def check_caches(self):
        assert_close([self.state[name].numpy() for name in self.past], list(self.past.values()))


@pytest.fixture(params=["contrib", "standard"])
def form(request):
    return request.param


@pytest.fixture
def open_stream(form, context):
    context.load_plugin("contrib")
    op, session = ferrule.compile(load(decoder(form), context)), onnxruntime_session(decoder(form))
    return lambda seed=0, capacity=64, batch=1: Stream(op, session, seed, capacity, batch)


@pytest.mark.parametrize(("capacity", "batch"), [(64, 1), (0, 1), (6, 3)])
def test_a_cache_gives_the_results_of_passing_it_by_hand_and_grows_as_needed(capacity, batch, open_stream):
    stream = open_stream(capacity=capacity, batch=batch)
    for new in [1, 1, 1, 7, 1, 2, 1, 1] if batch == 1 else [5, *[1] * 12]:
        stream.read(new)
    stream.check_caches()


def test_decoding_neither_copies_the_cache_nor_plans_the_graph_again(form, open_stream, context):
    stream = open_stream(capacity=1100)
    stream.read(1000)
    stream.read()
    plans, made, held = stream.op.plan_count, stream.op.plans_made, context.memory_in_use
    # Whatever the prompt needed is free again, so this leaves no room for a copy of a cache below the peak.
    ballast = ferrule.Array(np.zeros(context.memory_peak - held, np.uint8), context=context).copy(context=context)
    peak = context.memory_peak
    for _ in range(40):
        stream.read()
    assert context.memory_peak - peak < stream.past["past_k"].nbytes / 4
    assert stream.op.plan_count == plans
    assert stream.op.plans_made - made == {"contrib": 0, "standard": 40}[form]  # The latter's are for its mask.
    del ballast


def test_64_streams_at_different_lengths_share_one_op_in_flat_memory(open_stream, context):
    streams = [open_stream(seed, capacity=128) for seed in range(64)]
    for length, stream in enumerate(streams):
        stream.read(length + 2)
    held = []
    with ThreadPoolExecutor(4) as threads:
        for _ in range(12):
            list(threads.map(Stream.read, streams))
            held.append(context.memory_in_use)
    assert max(held[2:]) < 1.5 * held[1] + 2**20  # A further thread may yet need a frame.
    for _ in range(2):
        held.append(context.memory_in_use)
        for stream in streams * 8:
            stream.read()
    assert context.memory_in_use <= held[-1] + 4096


def test_a_failed_run_leaves_the_caches_whole(open_stream):
    stream = open_stream()
    stream.read(5)
    stream.read()
    with pytest.raises(ferrule.Error):
        stream.op.run(stream.feeds(1) | {"mask": np.ones((1, 9), np.int64)}, state=stream.state)
    with pytest.raises(ferrule.Error, match='output "y"'):
        stream.op.run(stream.feeds(1), state=stream.state, out={"y": np.zeros(3, np.float32)})
    stream.check_caches()
    stream.read()


def test_a_cache_that_cannot_grow_is_an_error_with_the_state_intact(form):
    context = ferrule.Context(memory_limit=3_000_000)
    context.load_plugin("contrib")
    op = ferrule.compile(load(decoder(form), context), threads=1)
    stream = Stream(op, onnxruntime_session(decoder(form)), 0, capacity=4000)
    stream.past = {name: np.ones((1, SHARED, 3999, SIZE), np.float32) for name in stream.past}
    for name, contents in stream.past.items():
        stream.state[name] = contents
    stream.read()
    with pytest.raises(ferrule.Error, match="memory limit"):
        stream.read()
    stream.check_caches()


def test_caches_can_be_cloned_set_reset_and_read_out(open_stream):
    stream, twin = open_stream(), open_stream(1)
    empty = stream.past
    stream.read(4)
    twin.state, twin.past = stream.state.clone(), stream.past
    for each in (stream, twin, stream, twin):
        each.read()
    stream.past = {name: cache[:, :, :3] for name, cache in stream.past.items()}
    for name, cache in stream.past.items():
        stream.state[name] = cache
    stream.read()

    feeds, out = stream.feeds(1), np.zeros((1, SHARED, 5, SIZE), np.float32)
    stream.op.run(feeds, state=stream.state, out={"k": out})
    assert_close(out, stream.session.run(["k"], feeds | stream.past)[0])
    stream.state.reset()
    stream.past = empty
    stream.read(2)
    stream.check_caches()


GRAPHS = {
    "a sliding window": [node("Concat", "past x", "all", axis=1), node("Slice", "all from far one", "next")],
    "two appends to one cache": [
        node("Concat", "past x", "next", axis=1),
        node("Neg", "x", "other"),
        node("Concat", "past other", "all", axis=1),
    ],
    "a prepend": [node("Concat", "x past", "next", axis=1), node("Identity", "past", "all")],
    "a size that depends on data": [
        node("Concat", "past x", "next", axis=1),
        node("Greater", "next x", "above"),
        node("NonZero", "above", "places"),
        node("Cast", "places", "all", to=np.float32),
    ],
    "a slice at the length": [
        node("Concat", "past x", "next", axis=1),
        node("Shape", "past", "start", start=1, end=2),
        node("Add", "start one", "end"),
        node("Slice", "table start end", "all"),
    ],
}


@pytest.mark.parametrize("name", GRAPHS)
def test_any_graph_is_right_with_a_reserved_input(name, rng):
    constants = {"from": np.int64([-3]), "far": np.int64([99]), "one": np.int64([1]), "table": np.arange(20.0)}
    inputs = {"x": typed("float32", 2, 1, 3), "past": typed("float32", 2, "n", 3)}
    model = make_model(GRAPHS[name], inputs, "all next", constants)
    op, session, past = ferrule.compile(load(model)), onnxruntime_session(model), np.zeros((2, 0, 3), np.float32)
    state = op.create_state()
    state.tie("next", "past", past)
    state.reserve("past", 1, 5)
    for _ in range(8):
        x = rng.standard_normal((2, 1, 3), np.float32)
        expected, past = session.run(None, {"x": x, "past": past})
        assert_close(op.run({"x": x}, state=state)[0].numpy(), expected)
        assert_close(state["past"].numpy(), past)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("x", 1, 4), 'no updated parameter or tied input "x"'),
        (("past_k", 4, 4), "has no axis 4"),
        (("past_k", 1, 4), "cannot grow along axis 1"),
        (("past_k", 2, -1), "capacity is negative"),
        (("past_k", 2, 2**60), "overflow|too large|out of memory"),
    ],
)
def test_a_bad_reservation_is_refused(arguments, message, open_stream):
    stream = open_stream()
    with pytest.raises(ferrule.Error, match=message):
        stream.state.reserve(*arguments)
    stream.read()
