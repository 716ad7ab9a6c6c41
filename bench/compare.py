"""Compares Ferrule's speed and memory with ONNX Runtime's.

Outputs are checked first. The two then take turns, and each pair of turns gives one ratio of Ferrule's figure to ONNX
Runtime's. The table has the median ratio and its quartiles; below 1, Ferrule is ahead, and within 5% is a tie.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from cases import INPUTS, Case, model_cases, operations, synthetic_cases
from decoding import decoder_cases, measure_decoding_memory, measure_tokens
from memory import compare_peaks
from pairs import Result, row, show_time, take_turns

import ferrule

PROGRAMS = Path(ferrule.__file__).parents[2] / "bench"
QUANTISED_OPS = ("QLinear", "Integer", "QuantizeLinear", "DequantizeLinear")


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


@cache
def peak_flops() -> float:
    return float(output_of(PROGRAMS / "fma_peak"))


def check_outputs(outputs: Sequence[ferrule.Array], expected: Sequence[Any], tolerance: float) -> None:
    """`tolerance` is a share of each output's largest magnitude."""
    for output, reference in zip(outputs, expected, strict=True):
        largest = float(np.abs(reference.astype(float)).max(initial=0))
        np.testing.assert_allclose(output.numpy(), reference, rtol=0, atol=tolerance * largest, strict=True)


def measure_speed(case: Case, threads: int, rounds: int) -> Iterator[Result]:
    graph = ferrule.load(case.model)
    quantised = any(part in node.op for node in graph.nodes for part in QUANTISED_OPS)
    cached, session, feeds = case.ours(threads), case.peer(threads), case.feeds(graph)
    # Two exact implementations may round a requantisation differently, which moves results by whole steps.
    check_outputs(cached.run(feeds), session.run(None, feeds), 0.05 if quantised else 1e-4)

    sessions = [session, case.peer(threads, exact_int8=False)] if quantised else [session]
    times = take_turns([partial(cached.run, feeds), *(partial(s.run, None, feeds) for s in sessions)], rounds)
    ours, peers, *saturating = ([seconds / case.per for seconds in side] for side in times)
    note = ""
    if saturating:
        note = f"ONNX Runtime's saturating default: {show_time(statistics.median(saturating[0]))}"
    elif flops := operations(graph, feeds) / statistics.median(ours):
        note = f"{flops / 1e9:.1f} GFLOP/s, {flops / threads / peak_flops():.0%} of the FMA peak"
    yield Result(case.name, threads, ours, peers, note)


def measure_from_c(case: Case, threads: int, rounds: int) -> Iterator[Result]:
    if case.name.startswith("one node"):
        (library,) = Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so*")
        lines = output_of(PROGRAMS / "one_node", case.model, library, str(threads), str(rounds)).splitlines()
        ours, peers = ([float(line.split()[side]) for line in lines] for side in (0, 1))
        yield Result("one node, from C with outputs bound", threads, ours, peers)


def first_result(case: Case, threads: int, feeds: dict[str, Any], *, ours: bool) -> object:
    return case.ours(threads).run(feeds) if ours else case.peer(threads).run(None, feeds)


def measure_start(case: Case, threads: int, rounds: int) -> Iterator[Result]:
    if case.is_model:
        start = partial(first_result, case, threads, case.feeds(ferrule.load(case.model)))
        ours, peers = take_turns([partial(start, ours=True), partial(start, ours=False)], max(2, rounds // 3))
        yield Result(f"{case.name}: start", threads, ours, peers)


def three_results(case: Case, threads: int, feeds: dict[str, Any], plugins: list[str], ours: bool) -> None:
    for plugin in plugins if ours else ():
        ferrule.load_plugin(plugin)
    run = case.ours(threads).run if ours else partial(case.peer(threads).run, None)
    for _ in range(3):
        run(feeds)


def measure_memory(case: Case, threads: int, _rounds: int) -> Iterator[Result]:
    if case.is_model:
        plugins = [plugin.path for plugin in ferrule.default_context().plugins() if plugin.path]
        feeds = case.feeds(ferrule.load(case.model))
        yield compare_peaks(case.name, threads, three_results, case, threads, feeds, plugins)


def report_sharing(case: Case, rounds: int) -> None:
    """Prints what has no counterpart in the peer: planning for a new length, callers side by side, and idle CPU."""
    graph = ferrule.load(case.model)
    cached, feeds = case.ours(1), case.feeds(graph)
    cached.run(feeds)
    extra = []
    for length in range(1, 2 * rounds):
        run = partial(cached.run, replace(case, length=length).feeds(graph))
        moments = [time.perf_counter(), *((run(), time.perf_counter())[1] for _ in range(2))]
        extra.append(2 * moments[1] - moments[0] - moments[2])
    print(f"{case.name}: the first call with a new length takes {show_time(statistics.median(extra))} more")

    def keep_calling(_caller: int = 0) -> None:  # For long enough that the waking of threads does not count.
        for _ in range(10):
            cached.run(feeds)

    with ThreadPoolExecutor(2) as callers:
        one, two = take_turns([keep_calling, lambda: list(callers.map(keep_calling, range(2)))], rounds)
    gain = statistics.median(2 * alone / together for alone, together in zip(one, two))
    print(f"{case.name}: two callers on one cached op get {gain:.2f} times the throughput of one")

    case.ours(2).run(feeds)
    before = time.process_time()
    time.sleep(1)
    print(f"{case.name}: the idle second after a run takes {show_time(time.process_time() - before)} of CPU")


Measures = dict[str, list[Callable[[Case, int, int], Iterator[Result]]]]
MEASURES: Measures = {
    "speed": [measure_from_c, measure_speed],
    "start": [measure_start],
    "memory": [measure_memory],
}
DECODER_MEASURES: Measures = {"speed": [measure_tokens], "memory": [measure_decoding_memory]}


def parse_shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, dims = text.rpartition("=")
    return name, tuple(int(dim) for dim in dims.split(",") if dim)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", nargs="*", help="an .onnx file to measure, or a word that a case's name must contain")
    parser.add_argument("--measure", choices=[*MEASURES, "sharing"], action="append", help="by default, all of them")
    parser.add_argument("--threads", type=int, action="append", help="may be repeated; by default 1 and 2")
    parser.add_argument("--rounds", type=int, default=9, help="pairs of turns for each row (default: %(default)s)")
    parser.add_argument("--plugin", action="append", default=[], help="a plugin that a model needs")
    parser.add_argument("--shape", type=parse_shape, action="append", default=[], metavar="INPUT=1,128")
    parser.add_argument("--json", type=Path, help="also write the ratios here, for chart.py")
    arguments = parser.parse_args()
    if arguments.rounds < 2:
        parser.error("quartiles need at least two rounds")
    return arguments


def chosen_cases(arguments: argparse.Namespace, folder: Path) -> list[Case]:
    files = [Path(word) for word in arguments.what if word.endswith(".onnx")]
    words = [word for word in arguments.what if not word.endswith(".onnx")]
    cases = [] if files else [*synthetic_cases(folder), *model_cases(), *decoder_cases()]
    for path in files:
        name = path.absolute().parent.name if path.stem == "model" else path.stem
        cases.append(Case(name, path, INPUTS.get(name, {}) | dict(arguments.shape)))
    return [case for case in cases if not words or any(word in case.name for word in words)]


def main() -> None:
    arguments = parse_arguments()
    measures = arguments.measure or [*MEASURES, "sharing"]
    for plugin in arguments.plugin:
        ferrule.load_plugin(plugin)
    results, failed = [], False
    with tempfile.TemporaryDirectory() as folder:
        if not (cases := chosen_cases(arguments, Path(folder))):
            sys.exit(f"no case has a name with {' or '.join(arguments.what)}")
        print(f"Ferrule {ferrule.__version__} against ONNX Runtime {onnxruntime.__version__}.", end=" ")
        print(f"One core's FMA peak is {peak_flops() / 1e9:.1f} GFLOP/s.")
        print(row("", "threads", "Ferrule", "ONNX Runtime", "ratio", "quartiles"))
        for case in cases:
            try:
                case.load_plugins(ferrule.load(case.model))
                known = DECODER_MEASURES if case.decodes else MEASURES
                for measure in (measure for name in measures for measure in known.get(name, [])):
                    for threads in arguments.threads or (1, 2):
                        for result in measure(case, threads, arguments.rounds):
                            print(result, flush=True)
                            results.append({"name": result.name, "threads": threads, "quartiles": result.quartiles})
                if "sharing" in measures and case.name == "minilm, 128 tokens":
                    report_sharing(case, arguments.rounds)
            except (ferrule.Error, AssertionError) as error:
                print(f"{case.name} failed: {error}", file=sys.stderr)
                failed = True
    if arguments.json:
        arguments.json.write_text(json.dumps(results))
    sys.exit(failed)


if __name__ == "__main__":
    main()
