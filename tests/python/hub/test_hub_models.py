"""Real models as their publishers ship them on the Hugging Face hub, against ONNX Runtime. They need no exporter."""

import numpy as np
import pytest
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

import ferrule
from make_models import model_file
from pretrained import assert_matches_at, feeds_for
from support import assert_close, run, run_onnxruntime


def downloaded(name):
    try:
        return model_file(name)
    except (HfHubHTTPError, LocalEntryNotFoundError):
        pytest.skip("the Hugging Face hub cannot be reached, and the model is not in its cache")


@pytest.mark.parametrize("optimize", [False, True])
def test_minilm_matches_at_any_size(optimize, rng):
    sizes = [(1, 1), (1, 16), (3, 7), (8, 64), (2, 129), (1, 512)]
    assert_matches_at(sizes, downloaded("minilm"), rng, optimize=optimize)


def test_quantised_minilm_is_as_near_to_the_original_as_in_onnx_runtime(rng):
    # A last-bit difference can move a value to the next quantisation step, so two runtimes need not agree closely.
    path = downloaded("minilm.int8")
    graph = ferrule.load(path)
    feeds = feeds_for(graph, rng, 8, 32)
    (original,) = run_onnxruntime(downloaded("minilm"), feeds)
    ours, theirs = run(graph, feeds)[0], run_onnxruntime(path, feeds)[0]
    assert np.linalg.norm(ours - original) < 1.1 * np.linalg.norm(theirs - original)


def test_piper_speaks_as_in_onnx_runtime():
    no_noise = np.float32([0, 1, 0])
    feeds = {"input": np.arange(5, 55)[None], "input_lengths": np.array([50]), "scales": no_noise}
    (expected,) = run_onnxruntime(downloaded("piper"), feeds)
    # The vocoder magnifies rounding errors, so it has the same tolerance as in the tests of optimised models.
    assert_close(run(downloaded("piper"), feeds), [expected], rtol=0, atol=1e-3 * np.abs(expected).max())
