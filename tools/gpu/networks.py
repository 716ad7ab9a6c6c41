"""networks.py FOLDER NAME...: exports networks with seeded weights, as cases for compare_devices."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import onnx

NAMES = ["bert.float16", *(f"{name}.float{bits}" for name in ("resnet50", "vit", "minilm") for bits in (16, 32))]


def write_case(folder: Path, inputs: Iterable[Any], model: onnx.ModelProto | None = None) -> None:
    (folder / "test_data_set_0").mkdir(parents=True, exist_ok=True)
    for i, array in enumerate(inputs):
        onnx.save_tensor(onnx.numpy_helper.from_array(array), folder / "test_data_set_0" / f"input_{i}.pb")
    if model is not None:
        onnx.save(model, folder / "model.onnx")


def resnet50() -> Any:
    """Each BatchNorm holds the statistics of its real input, and branches are weak, as they are after training."""
    import torch
    import torchvision

    model = torchvision.models.resnet50()
    for name, layer in model.named_modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            torch.nn.init.constant_(layer.weight, 0.2 if name.endswith("bn3") else 1)
            torch.nn.init.normal_(layer.bias, 0.2, 0.2)
    with torch.no_grad():
        model.train()(torch.randn(2, 3, 224, 224))
    return model


def make(name: str) -> tuple[Any, dict[str, Any]]:
    """The module and its inputs: one image, 128 tokens for BERT-base, or two padded rows for MiniLM."""
    import torch

    torch.manual_seed(0)
    network, dtype = name.split(".")
    inputs = {"pixels": torch.randn(1, 3, 224, 224).to(getattr(torch, dtype))}
    if network == "resnet50":
        return resnet50().eval().to(getattr(torch, dtype)), inputs

    import transformers

    if network == "vit":
        module = transformers.ViTModel(transformers.ViTConfig())
    elif network == "bert":
        module = transformers.BertModel(transformers.BertConfig())
        inputs = {"input_ids": torch.randint(30_000, (1, 128))}
    else:
        module = transformers.BertModel(
            transformers.BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
        )
        mask = (torch.arange(24) < torch.tensor([[24], [15]])).long()
        inputs = {"input_ids": torch.randint(30_000, (2, 24)), "attention_mask": mask}
    module.pooler = None
    for parameter_name, parameter in module.named_parameters():
        if parameter_name.endswith("bias"):  # They start as zeros, which an optimiser may drop.
            torch.nn.init.normal_(parameter, 0, 0.02)
    return module.eval().to(getattr(torch, dtype)), inputs


def main() -> None:
    from make_models import export

    for name in sys.argv[2:]:
        module, inputs = make(name)
        folder = Path(sys.argv[1]) / name
        write_case(folder, [value.numpy() for value in inputs.values()])
        # The older exporter is quicker, but mixes up dtypes in float16 attention.
        export(module, inputs, folder / "model.onnx", "torchscript" if name.startswith("resnet") else "dynamo")


if __name__ == "__main__":
    main()
