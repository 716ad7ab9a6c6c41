"""Pretrained models and all of ONNX's cases on the CUDA back end, as far as the emulator shows them."""

import subprocess

import numpy as np
import pytest

import ferrule
from make_models import model_file
from onnx_cases import shipped_cases
from support import BUILD, assert_close, run, run_command

EMULATOR = BUILD / "tests" / "cuda" / "libcuda_emulator.so"
MODELS = ["minilm", "resnet50.torchscript", "vit.dynamo", "vit.torchscript", "distilgpt2.dynamo"]


@pytest.fixture(autouse=True)
def _emulator(monkeypatch):
    if not EMULATOR.exists():
        pytest.skip("the emulator is not built: it needs the CUDA Toolkit, and `./dev build`")
    monkeypatch.setenv("FERRULE_CUDA_LIBRARY", str(EMULATOR))
    monkeypatch.setenv("FERRULE_CUDA_CACHE", str(EMULATOR.parent / "cache"))


@pytest.mark.parametrize("name", MODELS)
def test_every_node_is_placed_on_the_gpu(name, monkeypatch):
    monkeypatch.delenv("FERRULE_CUDA_LIBRARY")
    report = run_command("inspect", model_file(name), "--device", "cuda").stdout
    assert ", 0 falling back to the CPU, 0 decided by the call" in report


@pytest.mark.parametrize(("passes", "tolerance"), [([], 1e-4), (["mixed_precision"], 1e-2)])
@pytest.mark.parametrize("name", ["minilm", "resnet50.torchscript", "vit.dynamo"])
def test_it_matches_the_cpu(name, passes, tolerance, context, rng):
    graph = ferrule.load(model_file(name), context=context)
    feeds = {
        "pixels": rng.standard_normal((1, 3, 224, 224), np.float32),
        "input_ids": rng.integers(0, 30_000, (2, 11)),
        "attention_mask": (np.arange(11) < np.c_[[11, 6]]).astype(np.int64),
        "token_type_ids": rng.integers(0, 2, (2, 11)),
    }
    feeds = {name: feeds[name] for name in graph.input_names}
    (expected,) = run(graph, feeds)
    (output,) = run(graph, feeds, device="cuda", cpu_fallback=False, passes=passes)
    assert_close(output, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def test_all_of_onnxs_cases_match_the_cpu(tmp_path):
    cases = [case.write(tmp_path) for case in shipped_cases()]
    subprocess.run([BUILD / "tests/compare_devices", "cuda", *cases], check=True)
