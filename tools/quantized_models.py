"""Image models as ONNX Runtime's static quantiser writes them. `make_models.py` writes these with its own."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

SIDE = 224
IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def photographs(count: int, seed: int = 0) -> Iterator[Any]:
    """Random crops of the two photographs that scikit-learn ships, normalised as [1,3,224,224]."""
    from sklearn.datasets import load_sample_images

    images, rng = load_sample_images().images, np.random.default_rng(seed)
    for index in range(count):
        image = images[index % len(images)]
        top, left = (rng.integers(size - SIDE) for size in image.shape[:2])
        crop = (image[top : top + SIDE, left : left + SIDE] / 255 - IMAGENET_MEAN) / IMAGENET_DEVIATION
        yield np.ascontiguousarray(crop.transpose(2, 0, 1)[None], np.float32)


def quantize_statically(form: str, model: Any, path: Path) -> None:
    """Unsigned activations, and signed weights with a scale for each channel. `form` is "QDQ" or "QOperator"."""
    from onnxruntime.quantization import QuantFormat, QuantType, quant_pre_process, quantize_static

    feeds = ({"pixels": pixels} for pixels in photographs(8))
    quant_pre_process(model, path, skip_symbolic_shape=True)
    quantize_static(
        path,
        path,
        SimpleNamespace(get_next=partial(next, feeds, None)),
        quant_format=QuantFormat[form],
        per_channel=True,
        activation_type=QuantType.QUInt8,
    )


# Each with the model that it is made from.
QUANTIZED: dict[str, tuple[str, Callable[[Any, Path], None]]] = {
    f"{name}.{form.lower()}": (f"{name}.torchscript", partial(quantize_statically, form))
    for name in ("resnet18", "resnet50", "mobilenet_v2", "efficientnet_b0")
    for form in ("QDQ", "QOperator")
}
