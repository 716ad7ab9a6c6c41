"""Time per token and peak memory of decoders, beside ONNX Runtime's. `compare.py` prints these rows with its own."""

import copy
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnxruntime
from cases import LARGE_MODELS, ROOT, Case
from memory import compare_peaks
from pairs import Result, take_turns
from peers import onnxruntime_session

import ferrule

sys.path.append(str(ROOT / "examples" / "generation"))
from decoder import PAST, PRESENT, Stream

CACHED = (16, 1000)
PROMPT = 256
HEAD_SIZE = 64  # Of all these models. Some files leave it open.
TOKENS_IN_TURN = 8
DECODERS = {
    "smollm2 float32, decoding": "smollm2.optimized",
    "smollm2 4-bit, decoding": "smollm2.q4",
    "smollm2 float32 in standard ops, decoding": "smollm2.cached",
    "distilgpt2 float32, decoding": "distilgpt2.cached",
    "distilgpt2 4-bit, decoding": "distilgpt2.q4",
}


def decoder_cases() -> list[Case]:
    cases = [Case(name, LARGE_MODELS / f"{file}.onnx", kind="decoder") for name, file in DECODERS.items()]
    mapped = {"map_external_data": 1}  # As ONNX Runtime always does.
    cases.append(
        Case("smollm2 4-bit, mapped, decoding", LARGE_MODELS / "smollm2.q4.onnx", kind="decoder", load_options=mapped)
    )
    return [case for case in cases if case.model.exists()]


def first_token_feeds(case: Case, graph: ferrule.Graph) -> dict[str, Any]:
    feeds = case.feeds(graph)
    empty = {
        name: np.zeros((*x.shape[:2], 0, HEAD_SIZE), x.dtype) for name, x in feeds.items() if name.startswith(PAST)
    }
    return feeds | empty


class PeerStream:
    """As `Stream`. The cache never passes through NumPy, and GroupQueryAttention appends to it in place."""

    def __init__(self, session: Any, capacity: int) -> None:
        self.session, self.length = session, 0
        inputs = {value.name: value.shape for value in session.get_inputs()}
        self.in_place = "position_ids" not in inputs  # The forms with GroupQueryAttention find positions themselves.
        room = capacity if self.in_place else 0
        self.cache = {
            name: onnxruntime.OrtValue.ortvalue_from_numpy(np.zeros((1, shape[1], room, HEAD_SIZE), np.float32))
            for name, shape in inputs.items()
            if name.startswith(PAST)
        }
        self.binding = session.io_binding()
        self.binding.bind_output("logits")
        for name, value in self.cache.items():
            self.binding.bind_ortvalue_input(name, value)
            self.binding.bind_ortvalue_output(name.replace(PAST, PRESENT), value)

    def read(self, tokens: Sequence[int]) -> np.ndarray:
        start, self.length = self.length, self.length + len(tokens)
        feeds = {"input_ids": np.array([tokens], np.int64), "attention_mask": np.ones((1, self.length), np.int64)}
        if self.in_place:
            for name, array in feeds.items():
                self.binding.bind_cpu_input(name, array)
            self.binding.bind_output("logits")
            self.session.run_with_iobinding(self.binding)
            logits = self.binding.get_outputs()[0]
        else:
            feeds["position_ids"] = np.arange(start, self.length)[None]
            values = {name: onnxruntime.OrtValue.ortvalue_from_numpy(array) for name, array in feeds.items()}
            logits, *present = self.session.run_with_ort_values(None, values | self.cache)
            self.cache = dict(zip(self.cache, present, strict=True))
        return np.array(logits.numpy()[0, -1])


def open_stream(case: Case, threads: int, cached: int, ours: bool) -> tuple[Any, np.ndarray]:
    """A stream that has read `cached` random tokens, and its logits."""
    capacity = cached + TOKENS_IN_TURN
    ferrule.load_plugin("contrib")
    stream = (
        Stream(case.ours(threads), capacity) if ours else PeerStream(onnxruntime_session(case.model, threads), capacity)
    )
    return stream, stream.read(np.random.default_rng(0).integers(100, 1000, cached).tolist())


def time_per_token(start: Any) -> float:
    """It leaves `start` where it is. The first token is not timed, as it follows a copy of the whole cache."""
    stream = copy.copy(start)
    if isinstance(start, Stream):
        stream.state = start.state.clone()
    stream.read([100])
    began = time.perf_counter()
    for token in range(1, TOKENS_IN_TURN):
        stream.read([100 + token])
    return (time.perf_counter() - began) / (TOKENS_IN_TURN - 1)


def measure_tokens(case: Case, threads: int, rounds: int) -> Iterator[Result]:
    for cached in CACHED:
        (ours, logits), (peer, expected) = (open_stream(case, threads, cached, side) for side in (True, False))
        # With 4 bits, both sides may round activations to bytes, which moves some by whole steps.
        tolerance = 0.05 if "4-bit" in case.name else 1e-4
        np.testing.assert_allclose(logits, expected, rtol=0, atol=tolerance * np.abs(expected).max())
        turns = [(time_per_token(ours), time_per_token(peer)) for _ in range(rounds)]
        yield Result(f"{case.name} after {cached}", threads, [turn[0] for turn in turns], [turn[1] for turn in turns])


def measure_prompt(case: Case, threads: int, rounds: int) -> Iterator[Result]:
    ferrule.load_plugin("contrib")
    op, session = case.ours(threads), onnxruntime_session(case.model, threads)
    tokens = np.random.default_rng(0).integers(100, 1000, PROMPT).tolist()
    readers = [lambda: Stream(op, PROMPT).read(tokens), lambda: PeerStream(session, PROMPT).read(tokens)]
    ours, peers = take_turns(readers, rounds)
    yield Result(f"{case.name.removesuffix('decoding')}a prompt of {PROMPT}", threads, ours, peers)


def decode(case: Case, threads: int, cached: int, ours: bool) -> None:
    stream, _ = open_stream(case, threads, cached, ours)
    for token in range(TOKENS_IN_TURN):
        stream.read([100 + token])


def measure_decoding_memory(case: Case, threads: int, _rounds: int) -> Iterator[Result]:
    for cached in CACHED:
        yield compare_peaks(f"{case.name} after {cached}", threads, decode, case, threads, cached)
