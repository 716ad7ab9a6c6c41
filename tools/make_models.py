"""Writes the large ONNX models that tests and benchmarks use, unless they are there. Run it with `./dev peers python`.

Weights come from the Hugging Face hub, except MobileNetV2's, which are seeded. Image models take `pixels`
[1,3,224,224]. Text models take `input_ids` and `attention_mask` (MiniLM also `token_type_ids`) as [batch,length].
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from language_models import CONVERSIONS, ORIGINALS
from quantized_models import QUANTIZED

FOLDER = Path(__file__).resolve().parent.parent / "build" / "models"
EXPORTERS = ("torchscript", "dynamo")
MINILM = "Xenova/all-MiniLM-L6-v2"
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
READY_MADE = {
    "minilm": (MINILM, "onnx/model.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "kokoro": (KOKORO, "onnx/model.onnx"),
    "kokoro.int8": (KOKORO, "onnx/model_quantized.onnx"),
    "whisper_decoder": ("Xenova/whisper-tiny", "onnx/decoder_model_merged.onnx"),
}

# PyTorch and Transformers take seconds to import, so each function imports what it needs.


def export(module: Any, inputs: dict[str, Any], path: Path, exporter: str, *, dynamic: bool = False) -> None:
    """Exports the first result of `module` as `output`. `dynamic` frees the first two dims of every input."""
    import torch

    class Positional(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = module

        def forward(self, *arguments: Any) -> Any:
            result = self.model(*arguments) if len(inputs) == 1 else self.model(**dict(zip(inputs, arguments)))
            return result if isinstance(result, torch.Tensor) else result[0]

    options: dict[str, Any] = {"dynamo": exporter == "dynamo", "external_data": False, "verbose": False}
    axes = {0: "batch", 1: "length"}
    if dynamic and exporter == "dynamo":
        options["dynamic_shapes"] = (tuple(axes for _ in inputs),)
    elif dynamic:
        options["dynamic_axes"] = dict.fromkeys([*inputs, "output"], axes)
    with torch.no_grad():
        arguments = tuple(inputs.values())
        torch.onnx.export(
            Positional().eval(), arguments, path, input_names=[*inputs], output_names=["output"], **options
        )


def export_classifier(make: Callable[[], Any], exporter: str, path: Path) -> None:
    import torch

    export(make(), {"pixels": torch.zeros(1, 3, 224, 224)}, path, exporter)


def from_timm(name: str) -> Any:
    import timm

    return timm.create_model(name, pretrained=True)


def vit() -> Any:
    import transformers

    return transformers.AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224")


def mobilenet_v2() -> Any:
    """Random weights. Each BatchNorm holds the statistics of its real input, so activations keep a trained size."""
    import torch
    import torchvision

    torch.manual_seed(0)
    model = torchvision.models.mobilenet_v2()
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            torch.nn.init.uniform_(layer.weight, 0.5, 1.5)
            torch.nn.init.normal_(layer.bias, 0.5, 0.3)
    with torch.no_grad():
        model.train()(torch.randn(4, 3, 224, 224))
    return model


def export_distilgpt2(exporter: str, path: Path) -> None:
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", use_cache=False)
    inputs = {"input_ids": torch.arange(16).reshape(2, 8), "attention_mask": torch.ones(2, 8, dtype=torch.int64)}
    inputs["attention_mask"][1, 6:] = 0  # A tracer that sees no padding may leave the mask out.
    export(model, inputs, path, exporter, dynamic=True)


def export_whisper_encoder(path: Path) -> None:
    import torch
    import transformers

    encoder = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    export(encoder, {"features": torch.zeros(1, 80, 3000)}, path, "torchscript")


def minilm_file(name: str = "onnx/model.onnx") -> Path:
    """A file of MiniLM in the Hugging Face cache."""
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(MINILM, name))


def link_to_hub(repository: str, name: str, path: Path) -> None:
    from huggingface_hub import hf_hub_download

    path.symlink_to(hf_hub_download(repository, name))


def convert(source: str, conversion: Callable[[Any, Path], None], path: Path) -> None:
    import onnx

    # The tools get no path, or they would write beside it, which may be in the Hugging Face cache.
    conversion(onnx.load(model_file(source, path.parent.parent)), path)


WRITERS: dict[str, Callable[[Path], None]] = {
    **{name: partial(link_to_hub, *source) for name, source in READY_MADE.items()},
    **{f"resnet18.{e}": partial(export_classifier, partial(from_timm, "resnet18.a1_in1k"), e) for e in EXPORTERS},
    **{
        f"{name.partition('.')[0]}.torchscript": partial(export_classifier, partial(from_timm, name), "torchscript")
        for name in ("resnet50.a1_in1k", "efficientnet_b0.ra_in1k", "convnext_atto.d2_in1k")
    },
    "whisper_encoder": export_whisper_encoder,
    "mobilenet_v2.torchscript": partial(export_classifier, mobilenet_v2, "torchscript"),
    **{f"vit.{e}": partial(export_classifier, vit, e) for e in EXPORTERS},
    **{f"distilgpt2.{e}": partial(export_distilgpt2, e) for e in EXPORTERS},
    **ORIGINALS,
    **{name: partial(convert, *recipe) for name, recipe in (CONVERSIONS | QUANTIZED).items()},
}


def model_file(name: str, folder: Path = FOLDER) -> Path:
    """The path of a model, which is written first if it is missing."""
    path = folder / f"{name}.onnx"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            WRITERS[name](Path(scratch) / path.name)
            for file in sorted(Path(scratch).iterdir(), reverse=True):  # The model follows its external data.
                file.replace(folder / file.name)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default all: {', '.join(WRITERS)}")
    parser.add_argument("--folder", type=Path, default=FOLDER, help="by default build/models")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in WRITERS]:
        parser.error(f"no model is called {', '.join(unknown)}; choose from {', '.join(WRITERS)}")
    for name in arguments.names or WRITERS:
        print(model_file(name, arguments.folder), flush=True)


if __name__ == "__main__":
    main()
