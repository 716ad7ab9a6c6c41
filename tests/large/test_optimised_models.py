"""The benchmark's models run, with no plugin named, after each of ONNX Runtime's optimisers has rewritten them."""

import tempfile
from dataclasses import replace
from pathlib import Path

import onnx
import onnxruntime
import pytest
from cases import is_quantized, model_cases
from compare import check_around_noise
from decoding import decoder_cases
from hosts import FEEDS
from onnxruntime.transformers import optimizer
from peers import check_outputs
from translating import translator_cases

import ferrule
from support import onnxruntime_session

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


RUNS = [(case, in_a_session) for case in CASES.values()]
RUNS += [(case, for_transformers) for case in CASES.values() if architecture_key(case)]


@pytest.fixture
def folder():
    """Unlike `tmp_path`, it is removed at once, since the models add up to gigabytes."""
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


@pytest.mark.parametrize(("case", "optimise"), RUNS, ids=[f"{case.name}, {how.__name__}" for case, how in RUNS])
def test_an_optimised_model_runs(case, optimise, folder):
    optimise(case, path := folder / "model.onnx")
    try:
        session = onnxruntime_session(path)
    except Exception as error:
        pytest.skip(f"ONNX Runtime cannot load what its optimiser wrote: {error}")
    graph = ferrule.load(path, context=ferrule.Context())
    feeds = FEEDS[case.kind](case, graph)
    if case.noisy_value:
        return check_around_noise(replace(case, model=path), feeds)
    # The shares of the largest output are the benchmark's.
    share = 0.05 if is_quantized(graph) or "4-bit" in case.name else 1e-3 if case.magnifies_rounding else 1e-4
    check_outputs(ferrule.compile(graph).run(feeds), session.run(None, feeds), share)
