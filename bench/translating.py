"""Time per token of Optimum's merged decoders, whose caches are fed back as plain inputs.

Each token is the first at its length, as it is for a new text that is longer than any before.
"""

import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from cases import LARGE_MODELS, Case
from memory import compare_peaks
from pairs import Result, against_fastest
from peers import ONNX_RUNTIME, Feeds, Runner, check_outputs, onnxruntime_runner, open_peers

import ferrule

TOKENS_IN_TURN = 4
# The name of each case, its file, and the length of what its encoder gives.
TRANSLATORS = [
    ("t5-small", "t5.decoder", 32),
    ("t5-small int8", "t5.decoder_int8", 32),
    ("whisper-tiny", "whisper_decoder", 1500),
]


def translator_cases() -> list[Case]:
    cases = [
        Case(f"{name}, a token", LARGE_MODELS / f"{file}.onnx", length=length, kind="translator")
        for name, file, length in TRANSLATORS
    ]
    return [case for case in cases if case.model.exists()]


def first_feeds(case: Case, graph: ferrule.Graph) -> Feeds:
    feeds = case.feeds(graph) | {"input_ids": np.array([[1]]), "use_cache_branch": np.array([False])}
    return feeds | {name: x[:, :, :0] for name, x in feeds.items() if name.startswith("past")}


class Translation:
    """One text. The encoder's keys and values come from the first call, and the decoder's own from the last."""

    def __init__(self, run: Runner, feeds: Feeds, output_names: list[str]) -> None:
        self.run, self.feeds = run, dict(feeds)
        self.pasts = [name.replace("present", "past_key_values") for name in output_names]
        self.logits = self.step()
        self.feeds["use_cache_branch"] = np.array([True])

    def step(self) -> Any:
        outputs, is_first = self.run(self.feeds), not self.feeds["use_cache_branch"][0]
        for name, output in zip(self.pasts, outputs, strict=True):
            if ".decoder." in name or (is_first and ".encoder." in name):
                self.feeds[name] = np.array(output)  # A peer may write its next outputs into the same memory.
        return np.asarray(outputs[0])

    def time_per_token(self) -> float:
        began = time.perf_counter()
        for _ in range(TOKENS_IN_TURN):
            self.step()
        return (time.perf_counter() - began) / TOKENS_IN_TURN


def measure_translation(case: Case, threads: int, rounds: int) -> Iterator[Result]:
    graph, quantized = ferrule.load(case.model), "int8" in case.name
    feeds, op = first_feeds(case, graph), case.ours(threads)
    start = partial(Translation, feeds=feeds, output_names=graph.output_names)
    peers = {name: start(run) for name, run in open_peers(case.model, threads, feeds, quantized=quantized).items()}
    ours = start(op.run)
    logits = {name: text.step() for name, text in peers.items()}
    check_outputs([ours.step()], [logits[ONNX_RUNTIME]], 0.05 if quantized else 1e-4)

    times = [[text.time_per_token() for text in (ours, *peers.values())] for _ in range(rounds)]
    own, *others = (list(column) for column in zip(*times))
    yield against_fastest(case.name, threads, own, dict(zip(peers, others)))


def translate(case: Case, threads: int, feeds: Feeds, output_names: list[str], ours: bool) -> None:
    run = case.ours(threads).run if ours else onnxruntime_runner(case.model, threads)
    Translation(run, feeds, output_names).time_per_token()


def measure_translation_memory(case: Case, threads: int, _rounds: int) -> Iterator[Result]:
    graph = ferrule.load(case.model)
    yield compare_peaks(case.name, threads, translate, case, threads, first_feeds(case, graph), graph.output_names)
