"""Compares Ferrule's speed with the faster of ONNX Runtime and OpenVINO, and its start and memory with ONNX Runtime's.

Outputs are checked first. The runtimes then take turns, and each round gives one ratio of Ferrule's figure to the
peer's. The table has the median ratio and its quartiles; below 1, Ferrule is ahead, and within 5% is a tie.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import onnx
from cases import INPUTS, Case, is_quantized, model_cases, operations, synthetic_cases
from decoding import decoder_cases, measure_decoding_memory, measure_prompt, measure_tokens
from memory import compare_peaks
from pairs import Result, against_fastest, row, show_time, take_turns
from peers import (
    ONNX_RUNTIME,
    Feeds,
    check_outputs,
    describe_setting,
    onnxruntime_library,
    onnxruntime_runner,
    open_peers,
)
from translating import measure_translation, measure_translation_memory, translator_cases

import ferrule

PROGRAMS = Path(ferrule.__file__).parents[2] / "bench"


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


@cache
def peak_flops() -> float:
    return float(output_of(PROGRAMS / "fma_peak"))


def check_around_noise(case: Case, feeds: Feeds) -> None:
    """Compares the outputs when both runtimes are given the same noisy value, and so all else that they compute."""
    model = onnx.load(case.model)
    model.graph.output.add(name=case.noisy_value)
    *expected, noise = onnxruntime_runner(model.SerializeToString(), 2)(feeds)
    model.graph.output.pop()
    model.graph.node.remove(next(node for node in model.graph.node if case.noisy_value in node.output))
    model.graph.initializer.append(onnx.numpy_helper.from_array(noise, case.noisy_value))
    graph = ferrule.load(model.SerializeToString(), format="onnx")
    check_outputs(ferrule.compile(graph, passes=case.passes).run(feeds), expected, 1e-4)


def measure_speed(case: Case, threads: int, rounds: int) -> Iterator[Result]:
    graph = ferrule.load(case.model)
    cached, feeds, quantized = case.ours(threads), case.feeds(graph), is_quantized(graph)
    model = case.peer_model or case.model
    # OpenVINO would fuse the nodes of a chain, and takes many minutes over that.
    is_chain = case.per > 1
    peers = (
        {ONNX_RUNTIME: onnxruntime_runner(model, threads)}
        if is_chain
        else open_peers(model, threads, feeds, quantized=quantized)
    )
    if case.noisy_value:
        check_around_noise(case, feeds)
    elif case.magnifies_rounding:
        (expected,), (other,) = (run(feeds) for run in peers.values())
        check_outputs(cached.run(feeds), [expected], 1e-4 + abs(other - expected).max() / abs(expected).max())
    else:  # Two exact implementations may round a requantisation differently, which moves results by whole steps.
        check_outputs(cached.run(feeds), peers[ONNX_RUNTIME](feeds), 0.05 if quantized else 1e-4)

    times = take_turns([partial(run, feeds) for run in (cached.run, *peers.values())], rounds)
    ours, *others = ([seconds / case.per for seconds in side] for side in times)
    result = against_fastest(case.name, threads, ours, dict(zip(peers, others)))
    if not quantized and (flops := operations(graph, feeds) / statistics.median(ours)):
        result.note += f"; {flops / 1e9:.1f} GFLOP/s, {flops / threads / peak_flops():.0%} of the FMA peak"
    yield result


def measure_from_c(case: Case, threads: int, rounds: int) -> Iterator[Result]:
    if case.name.startswith("one node"):
        library = onnxruntime_library()
        lines = output_of(PROGRAMS / "one_node", case.model, library, str(threads), str(rounds)).splitlines()
        ours, peers = ([float(line.split()[side]) for line in lines] for side in (0, 1))
        yield Result("one node, from C with outputs bound", threads, ours, peers)


def first_result(case: Case, threads: int, feeds: dict[str, Any], *, ours: bool) -> object:
    return case.ours(threads).run(feeds) if ours else onnxruntime_runner(case.model, threads)(feeds)


def measure_start(case: Case, threads: int, rounds: int) -> Iterator[Result]:
    if case.is_model:
        start = partial(first_result, case, threads, case.feeds(ferrule.load(case.model)))
        ours, peers = take_turns([partial(start, ours=True), partial(start, ours=False)], max(2, rounds // 3))
        yield Result(f"{case.name}: start", threads, ours, peers)


def three_results(case: Case, threads: int, feeds: dict[str, Any], plugins: list[str], ours: bool) -> None:
    for plugin in plugins if ours else ():
        ferrule.load_plugin(plugin)
    run = case.ours(threads).run if ours else onnxruntime_runner(case.model, threads)
    for _ in range(3):
        run(feeds)


def measure_memory(case: Case, threads: int, _rounds: int) -> Iterator[Result]:
    if case.is_model:
        graph = ferrule.load(case.model)
        has_custom_ops, feeds = any("::" in node.op for node in graph.nodes), case.feeds(graph)
        plugins = [plugin.path for plugin in ferrule.default_context().plugins() if plugin.path and has_custom_ops]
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


# By the kind of case, and then by what is measured.
MEASURES: dict[str, dict[str, list[Callable[[Case, int, int], Iterator[Result]]]]] = {
    "call": {"speed": [measure_from_c, measure_speed], "start": [measure_start], "memory": [measure_memory]},
    "decoder": {"speed": [measure_prompt, measure_tokens], "memory": [measure_decoding_memory]},
    "translator": {"speed": [measure_translation], "memory": [measure_translation_memory]},
}
MEASURED = [*MEASURES["call"], "sharing"]


def parse_shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, dims = text.rpartition("=")
    return name, tuple(int(dim) for dim in dims.split(",") if dim)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", nargs="*", help="an .onnx file to measure, or a word that a case's name must contain")
    parser.add_argument("--measure", choices=MEASURED, action="append", help="by default, all of them")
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
    cases = [] if files else [*synthetic_cases(folder), *model_cases(), *decoder_cases(), *translator_cases()]
    for path in files:
        name = path.absolute().parent.name if path.stem == "model" else path.stem
        cases.append(Case(name, path, INPUTS.get(name, {}) | dict(arguments.shape)))
    return [case for case in cases if not words or any(word in case.name for word in words)]


def main() -> None:
    arguments = parse_arguments()
    measures = arguments.measure or MEASURED
    for plugin in ["contrib", "softshrink", *arguments.plugin]:
        ferrule.load_plugin(plugin)
    results, failed = [], False
    with tempfile.TemporaryDirectory() as folder:
        if not (cases := chosen_cases(arguments, Path(folder))):
            sys.exit(f"no case has a name with {' or '.join(arguments.what)}")
        print(f"Ferrule {ferrule.__version__} against {describe_setting()}.")
        print(f"One core's FMA peak is {peak_flops() / 1e9:.1f} GFLOP/s.")
        print(row("", "threads", "Ferrule", "peer", "ratio", "quartiles"))
        for case in cases:
            try:
                for measure in (measure for name in measures for measure in MEASURES[case.kind].get(name, [])):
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
