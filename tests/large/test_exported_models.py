"""Pretrained models, as PyTorch's two exporters write them, against ONNX Runtime."""

import pytest

import ferrule
from make_models import EXPORTERS, model_file
from pretrained import assert_matches_at, feeds_for
from support import assert_close, assert_matches, run, run_onnxruntime

IMAGE_MODELS = [f"{name}.{exporter}" for name in ("resnet18", "vit") for exporter in EXPORTERS]
IMAGE_MODELS += ["resnet50.torchscript", "mobilenet_v2.torchscript"]
LANGUAGE_MODELS = [f"distilgpt2.{exporter}" for exporter in EXPORTERS]


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("name", IMAGE_MODELS)
def test_an_image_model_matches(name, optimize, rng):
    assert_matches_at([()], model_file(name), rng, optimize=optimize)


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("name", LANGUAGE_MODELS)
def test_a_language_model_matches_at_any_size(name, optimize, rng):
    assert_matches_at([(1, 1), (1, 33), (3, 12)], model_file(name), rng, optimize=optimize)


@pytest.mark.parametrize("name", ["minilm", "minilm.int8", *IMAGE_MODELS, *LANGUAGE_MODELS])
def test_a_saved_model_gives_the_same_results(name, rng, tmp_path):
    graph = ferrule.load(model_file(name))
    feeds = feeds_for(graph, rng)
    expected = run(graph, feeds)
    graph.save(tmp_path / "a.ferrule")
    ferrule.load(tmp_path / "a.ferrule").save(tmp_path / "a.onnx", external_data_threshold=100_000_000)
    for file in ("a.ferrule", "a.onnx"):
        assert_close(run(tmp_path / file, feeds), expected, rtol=0, atol=0, where=file)
    assert_matches(run_onnxruntime(tmp_path / "a.onnx", feeds), run_onnxruntime(model_file(name), feeds))
    for file in tmp_path.iterdir():
        file.unlink()  # pytest would keep gigabytes.
