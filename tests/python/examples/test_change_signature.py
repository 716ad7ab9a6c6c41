import numpy as np
import onnx
import pytest

import ferrule
from support import assert_close, load, make_model, node, normal, run_onnxruntime, typed


@pytest.fixture
def model(rng):
    image, features = typed("float32", "batch", 3, "height", 6), typed("float32", "batch", 4, "rows", 4)
    return make_model([node("Conv", "image w", "y")], {"image": image}, {"y": features}, {"w": normal(rng, 4, 3, 3, 3)})


@pytest.fixture
def changed(context, model, tmp_path):
    """Runs a pass on the model, and gives what is saved."""
    context.load_plugin("change_signature")

    def apply(request):
        load(model, context).optimize([request]).save(tmp_path / "changed.onnx")
        onnx.checker.check_model(tmp_path / "changed.onnx", full_check=True)
        return onnx.load(tmp_path / "changed.onnx")

    return apply


def test_preprocessing_is_baked_in(model, changed, rng):
    saved = changed(("bake_preprocessing", {"mean": [0.1, 0.2, 0.3], "std": [0.5]}))
    assert saved.graph.input[0].type == typed("uint8", "batch", "height", 6, 3)
    assert saved.graph.output[0].type == model.graph.output[0].type
    pixels = rng.integers(0, 256, (2, 5, 6, 3), np.uint8)
    image = ((pixels / 255 - [0.1, 0.2, 0.3]) / 0.5).transpose(0, 3, 1, 2).astype(np.float32)
    assert_close(run_onnxruntime(saved, {"image": pixels}), run_onnxruntime(model, {"image": image}))
    with pytest.raises(ferrule.Error, match="mean has 2 numbers for 3 channels"):
        changed(("bake_preprocessing", {"mean": [0.1, 0.2]}))


def test_inputs_and_outputs_become_float16(model, changed, rng):
    saved = changed("float16_io")
    assert [(value.name, value.type) for value in (*saved.graph.input, *saved.graph.output)] == [
        ("image", typed("float16", "batch", 3, "height", 6)),
        ("y", typed("float16", "batch", 4, "rows", 4)),
    ]
    image = normal(rng, 2, 3, 5, 6).astype(np.float16)
    (expected,) = run_onnxruntime(model, {"image": image.astype(np.float32)})
    assert_close(run_onnxruntime(saved, {"image": image}), [expected.astype(np.float16)], rtol=1e-3)
