"""Ferrule inside other hosts: as ONNX Runtime's execution provider, and in PyTorch."""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
from cases import Case, model_cases
from decoding import decoder_cases, first_token_feeds
from pairs import Result, row, take_turns
from peers import Runner, check_outputs, describe_setting
from translating import first_feeds, translator_cases

import ferrule

PROVIDER = "FerruleExecutionProvider"
FEEDS = {"call": Case.feeds, "decoder": first_token_feeds, "translator": first_feeds}


def provider_runner(case: Case, threads: int, **provider_options: str) -> Runner:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(case.model, options, [(PROVIDER, provider_options)], enable_fallback=False)
    return partial(session.run, None)


def measure_provider(words: list[str], threads: int, rounds: int) -> Iterator[Result]:
    """Each model through the provider, against the same model in Ferrule directly. A decoder reads its first token."""
    for case in (*model_cases(), *decoder_cases(), *translator_cases()):
        if case.load_options or (words and not any(word in case.name for word in words)):
            continue
        graph = ferrule.load(case.model)
        feeds = FEEDS[case.kind](case, graph)
        hosted, direct = partial(provider_runner(case, threads), feeds), partial(case.ours(threads).run, feeds)
        if not case.noisy_value:
            is_rounded = "int8" in case.name or "4-bit" in case.name
            check_outputs(
                hosted(),
                [y.numpy() for y in direct()],
                0.05 if is_rounded else 1e-3 if case.magnifies_rounding else 1e-4,
            )
        hosted(), direct()
        ours, peers = take_turns([hosted, direct], rounds)
        excess = statistics.median(a - 1.05 * b - 10e-6 for a, b in zip(ours, peers))
        yield Result(
            f"{case.name}: provider, against direct", threads, ours, peers, "over 1.05 plus 10 us" * (excess > 0)
        )
        if case.name == "kokoro":
            fused = partial(provider_runner(case, threads, plugins="snake", passes="fuse_snake"), feeds)
            fused()
            ours, peers = take_turns([fused, hosted], 3 * rounds)
            yield Result("kokoro: provider with fuse_snake, against without", threads, ours, peers)


def measure_torch_call(_words: list[str], threads: int, rounds: int) -> Iterator[Result]:
    """A plugin's op on four numbers, against a `custom_op` whose body is PyTorch's own kernel."""
    import torch

    import ferrule.torch

    def body(x: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.softshrink(x)

    torch.set_num_threads(threads)
    custom = torch.library.custom_op(f"bench::shrink{threads}", body, mutates_args=())
    custom.register_autograd(lambda _, grad: grad)
    shrink, x = ferrule.torch.register("softshrink").SoftShrink, torch.randn(4)
    torch.testing.assert_close(shrink(x), custom(x))
    ours, peers = take_turns([partial(shrink, x), partial(custom, x)], rounds)
    yield Result("a plugin's op in PyTorch, against custom_op", threads, ours, peers)


def measure_torch_compile(words: list[str], threads: int, rounds: int) -> Iterator[Result]:
    """Inductor freezes its weights too, which is its fastest. Its caches are off, so both compile from cold."""
    import timm
    import torch
    import transformers

    import ferrule.torch  # noqa: F401

    torch.set_num_threads(threads)
    torch.compiler.config.force_disable_caches = True
    minilm = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").eval()
    models: dict[str, tuple[Callable[..., Any], Any]] = {
        "resnet18": (timm.create_model("resnet18").eval(), torch.randn(1, 3, 224, 224)),
        "minilm, 128 tokens": (
            lambda ids: minilm(ids, torch.ones_like(ids)).last_hidden_state,
            torch.randint(1000, (1, 128)),
        ),
    }
    for name, (model, x) in models.items():
        if words and not any(word in name for word in words):
            continue
        with torch.no_grad():
            torch.compiler.reset()
            expected, runners, seconds = model(x).numpy(), {"eager": partial(model, x)}, {}
            for backend in ("ferrule", "inductor"):
                runners[backend] = partial(torch.compile(model, backend=backend), x)
                began = time.perf_counter()
                with torch._inductor.config.patch(freezing=backend == "inductor"):
                    check_outputs([np.asarray(runners[backend]())], [expected], 1e-4)
                seconds[backend] = time.perf_counter() - began
            times = dict(zip(runners, take_turns(list(runners.values()), rounds)))
        yield Result(f"{name}: torch.compile, against eager", threads, times["ferrule"], times["eager"])
        note = f"compiling took {seconds['ferrule']:.1f} s and {seconds['inductor']:.1f} s"
        yield Result(f"{name}: torch.compile, against Inductor", threads, times["ferrule"], times["inductor"], note)


MEASURES = {"provider": measure_provider, "torch-call": measure_torch_call, "torch-compile": measure_torch_compile}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="a model's name must contain one of these")
    parser.add_argument("--measure", choices=MEASURES, action="append", help="by default, all of them")
    parser.add_argument("--threads", type=int, action="append", help="may be repeated; by default 1 and 2")
    parser.add_argument("--rounds", type=int, default=9, help="pairs of turns for each row (default: %(default)s)")
    arguments = parser.parse_args()
    onnxruntime.register_execution_provider_library(PROVIDER, ferrule.onnxruntime_library())
    print(f"Ferrule {ferrule.__version__} with {describe_setting()}.")
    print(row("", "threads", "time", "against", "ratio", "quartiles"))
    for name in arguments.measure or MEASURES:
        for threads in arguments.threads or (1, 2):
            for result in MEASURES[name](arguments.words, threads, arguments.rounds):
                print(result, flush=True)


if __name__ == "__main__":
    main()
