"""The benchmark's models run, with no plugin named, after each of ONNX Runtime's optimisers has rewritten them."""

import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.transformers import optimizer

import ferrule
from support import ROOT, onnxruntime_session

sys.path.append(str(ROOT / "bench"))
from cases import is_quantized, model_cases  # noqa: E402
from decoding import decoder_cases  # noqa: E402
from translating import first_feeds, translator_cases  # noqa: E402

CASES = {case.model: case for case in reversed([*model_cases(), *decoder_cases(), *translator_cases()])}
# What the optimiser for transformers calls each architecture.
ARCHITECTURES = {"minilm": "bert", "distilgpt2": "gpt2", "smollm2": "gpt2", "vit": "vit", "whisper": "bart", "t5": "t5"}


def in_a_session(case, path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath, options.log_severity_level = str(path), 3
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
    onnxruntime.InferenceSession(case.model, options)


def for_transformers(case, path):
    architecture = ARCHITECTURES[architecture_key(case)]
    model = optimizer.optimize_model(onnx.load(case.model), architecture, opt_level=0)
    model.save_model_to_file(str(path))


def architecture_key(case):
    return next((key for key in ARCHITECTURES if case.model.name.startswith(key)), None)


def feeds_of(case, graph):
    if case.kind == "translator":
        return first_feeds(case, graph)
    feeds = case.feeds(graph)
    return feeds | {name: x[:, :, :0] for name, x in feeds.items() if name.startswith("past")}


RUNS = [(case, in_a_session) for case in CASES.values()]
RUNS += [(case, for_transformers) for case in CASES.values() if architecture_key(case)]


@pytest.mark.parametrize(("case", "optimise"), RUNS, ids=[f"{case.name}, {how.__name__}" for case, how in RUNS])
def test_an_optimised_model_runs(case, optimise, tmp_path):
    optimise(case, path := tmp_path / "model.onnx")
    context = ferrule.Context()
    graph = ferrule.load(path, context=context)
    feeds = feeds_of(case, graph)
    outputs, expected = ferrule.compile(graph).run(feeds), onnxruntime_session(path).run(None, feeds)
    path.with_name("weights").unlink(missing_ok=True)
    path.unlink()
    # The shares of the largest output are the benchmark's. Kokoro's waveform depends on rounding noise.
    share = 0.05 if is_quantized(graph) or "4-bit" in case.name else 1e-3 if case.magnifies_rounding else 1e-4
    for ours, theirs in zip(outputs, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if case.noisy_value:
            assert np.std(ours.numpy()) == pytest.approx(np.std(theirs), rel=0.05)
        else:
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=share * np.abs(theirs.astype(float)).max(initial=0))
