"""Language models in the forms that ONNX Runtime's tools give them. `make_models.py` writes these with its own.

Decoders take `input_ids`, `attention_mask`, perhaps `position_ids`, and `past_key_values.N.key` and `.value` as
[batch,heads,length,size]. They give `logits`, and `present.N.key` and `.value`.
"""

import subprocess
import sys
import tempfile
import venv
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
DISTILGPT2 = "distilbert/distilgpt2"


def export_decoder(name: str, path: Path) -> None:
    """Transformers' own code, with its cache spelt out in standard ops."""
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, attn_implementation="eager")

    class Step(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, ids: Any, mask: Any, positions: Any, *past: Any) -> Any:
            cache = transformers.DynamicCache()
            for layer in range(len(past) // 2):
                cache.update(past[0][:, :, :0], past[0][:, :, :0], layer)
                cache.layers[layer].keys, cache.layers[layer].values = past[2 * layer : 2 * layer + 2]
            logits = self.model(ids, attention_mask=mask, position_ids=positions, past_key_values=cache).logits
            return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    config = model.config
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    parts = [f"{layer}.{part}" for layer in range(config.num_hidden_layers) for part in ("key", "value")]
    mask = torch.ones(2, 8, dtype=torch.int64)
    mask[1, :2] = 0  # A tracer that sees no padding may leave the mask out.
    past = [torch.zeros(2, heads, 5, config.hidden_size // config.num_attention_heads) for _ in parts]
    inputs = {
        "input_ids": {0: "batch", 1: "length"},
        "attention_mask": {0: "batch", 1: "total"},
        "position_ids": {0: "batch", 1: "length"},
        **{f"past_key_values.{part}": {0: "batch", 2: "past"} for part in parts},
    }
    outputs = {"logits": {0: "batch", 1: "length"}, **{f"present.{part}": {0: "batch", 2: "total"} for part in parts}}
    arguments = (torch.arange(6).reshape(2, 3), mask, torch.arange(5, 8).repeat(2, 1), *past)
    names = {"input_names": [*inputs], "output_names": [*outputs], "dynamic_axes": inputs | outputs}
    with torch.no_grad():
        torch.onnx.export(Step().eval(), arguments, path, dynamo=False, opset_version=17, **names)


def build_decoder(precision: str, path: Path) -> None:
    """By the model builder of ONNX Runtime GenAI, which writes float16 only when it aims at a GPU."""
    import onnx

    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        options = ["-p", precision, "-e", "cuda" if precision == "fp16" else "cpu", "--extra_options", "hf_token=false"]
        # PyTorch is imported first, since it needs a newer libstdc++ than the system's, which the builder would load.
        start = "import runpy, torch; runpy.run_module('onnxruntime_genai.models.builder', run_name='__main__')"
        builder = [sys.executable, "-c", start, "-m", SMOLLM2, "-o", folder]
        subprocess.run([*builder, "-c", f"{folder}/cache", *options], check=True, stdout=subprocess.DEVNULL)
        model = onnx.load(f"{folder}/model.onnx")
    onnx.save(model, path, save_as_external_data=True, location=f"{path.name}.data")


def export_with_optimum(name: str, path: Path) -> None:
    """The merged decoder. Optimum needs an older Transformers than this environment's, and so gets one of its own."""
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        venv.create(folder, system_site_packages=True, symlinks=True)
        python = [f"{folder}/bin/python", "-m"]
        subprocess.run([*python, "pip", "install", "--quiet", "optimum-onnx", "accelerate"], check=True)
        task = ["--task", "text2text-generation-with-past"]
        subprocess.run([*python, "optimum.exporters.onnx", "--model", name, *task, f"{folder}/onnx"], check=True)
        Path(folder, "onnx", "decoder_model_merged.onnx").replace(path)


def to_float16(model: Any, path: Path) -> None:
    import onnx
    from onnxruntime.transformers.onnx_model import OnnxModel

    converter = OnnxModel(model)
    converter.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=False)
    converter.topological_sort()
    onnx.save(converter.model, path)


def to_int8(model: Any, path: Path) -> None:
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(model, path, extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT, "EnableSubgraph": True})


def to_4_bits(model: Any, path: Path, *, symmetric: bool = True, qdq: bool = False) -> None:
    from onnx.version_converter import convert_version
    from onnxruntime.quantization import QuantFormat
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    if model.opset_import[0].version < 13:  # The quantiser declares opset 21, and leaves the nodes as they are.
        model = convert_version(model, 21)
    options = {"quant_format": QuantFormat.QDQ} if qdq else {"op_types_to_quantize": ("MatMul", "Gather")}
    quantizer = MatMulNBitsQuantizer(model, block_size=32, is_symmetric=symmetric, **options)
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))


def optimize(kind: str, model: Any, path: Path, **flags: bool) -> None:
    from onnxruntime.transformers.fusion_options import FusionOptions
    from onnxruntime.transformers.optimizer import optimize_by_fusion

    options = FusionOptions(kind)
    vars(options).update(flags)
    optimize_by_fusion(model, kind, optimization_options=options).save_model_to_file(str(path))


def optimize_in_session(model: Any, path: Path) -> None:
    """What a session saves of the graph that it runs."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(model.SerializeToString(), options)


ORIGINALS: dict[str, Callable[[Path], None]] = {
    "smollm2.cached": partial(export_decoder, SMOLLM2),
    "smollm2.optimized": partial(build_decoder, "fp32"),
    "smollm2.float16": partial(build_decoder, "fp16"),
    "smollm2.q4": partial(build_decoder, "int4"),
    "distilgpt2.cached": partial(export_decoder, DISTILGPT2),
    "t5.decoder": partial(export_with_optimum, "google-t5/t5-small"),
}

# Each with the model that it is made from.
CONVERSIONS: dict[str, tuple[str, Callable[[Any, Path], None]]] = {
    "smollm2.int8": ("smollm2.optimized", to_int8),
    "distilgpt2.optimized": ("distilgpt2.cached", partial(optimize, "gpt2")),
    "distilgpt2.float16": ("distilgpt2.cached", to_float16),
    "distilgpt2.int8": ("distilgpt2.cached", to_int8),
    "distilgpt2.q4": ("distilgpt2.optimized", partial(to_4_bits, symmetric=False)),
    "minilm.optimized": ("minilm", partial(optimize, "bert")),
    "minilm.multi_head": ("minilm", partial(optimize, "bert", use_multi_head_attention=True)),
    "minilm.float16": ("minilm.optimized", to_float16),
    "minilm.plain_float16": ("minilm", to_float16),
    "resnet18.float16": ("resnet18.torchscript", to_float16),
    "t5.decoder_int8": ("t5.decoder", to_int8),
    "minilm.int8": ("minilm", to_int8),
    "minilm.optimized_int8": ("minilm.optimized", to_int8),
    "minilm.session_int8": ("minilm.int8", optimize_in_session),
    "minilm.q4": ("minilm", to_4_bits),
    "minilm.q4_qdq": ("minilm", partial(to_4_bits, qdq=True)),
}
