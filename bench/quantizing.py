"""Compares the pass `quantize` with ONNX Runtime's quantiser, given the same model and samples.

ONNX Runtime runs both results. The error is the norm of the difference from the float model's outputs, over the norm of
those, on samples that neither quantiser has seen.
"""

import statistics
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from cases import ROOT
from pairs import show_time, take_turns
from peers import Feeds, describe_setting, onnxruntime_runner

import ferrule

sys.path.append(str(ROOT / "tools"))
from make_models import minilm_file, model_file
from quantized_models import photographs


def paragraphs(count: int) -> Iterator[Feeds]:
    """The start of each of the first topics in Python's own help."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(minilm_file("tokenizer.json")))
    tokenizer.no_padding()
    tokenizer.enable_truncation(128)
    for text in list(topics.values())[:count]:
        ids = np.array([tokenizer.encode(text).ids])
        yield {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def compare(name: str, original: str, peers: str, options: dict[str, object], tests: list[Feeds]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        ferrule.load(model_file(original)).optimize([("quantize", options)]).save(ours := Path(folder) / "ours.onnx")
        files = [model_file(original), ours, model_file(peers)]
        runners, sizes = [onnxruntime_runner(file, 1) for file in files], [file.stat().st_size for file in files]
    exact, *results = (np.concatenate([run(feeds)[0].ravel() for feeds in tests]) for run in runners)
    times = take_turns([partial(run, tests[0]) for run in runners[1:]], 9)
    for maker, result, seconds, size in zip(["Ferrule", "ONNX Runtime"], results, times, sizes[1:], strict=True):
        error, time = np.linalg.norm(result - exact) / np.linalg.norm(exact), show_time(statistics.median(seconds))
        print(f"{name} by {maker}: an error of {error:.4f}, {size / 1e6:.1f} MB, {time} in ONNX Runtime", flush=True)


def main() -> None:
    print(f"Ferrule {ferrule.__version__} with {describe_setting()}.")
    seen, unseen = ([{"pixels": pixels} for pixels in photographs(*draw)] for draw in [(8, 0), (32, 1)])
    compare("ResNet-50, static", "resnet50.torchscript", "resnet50.qdq", {"calibration": seen, "probes": 0}, unseen)
    compare("MiniLM, dynamic", "minilm", "minilm.int8", {}, list(paragraphs(32)))


if __name__ == "__main__":
    main()
