"""What the benchmark runs, and how each side opens it."""

import math
import sys
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper
from peers import Feeds

import ferrule

ROOT = Path(__file__).resolve().parents[1]
SMALL_MODELS = ROOT.parent / "shared" / "models"
LARGE_MODELS = ROOT / "build" / "models"
CHAIN_LENGTH = 1000
KOKORO_SPECTRUM = "/decoder/decoder/generator/Concat_3_output_0"  # It has the arctangent of rounding errors.
CLASSIFIERS = ("resnet18", "resnet50", "mobilenet_v2", "efficientnet_b0")
QUANTIZED_OPS = ("QLinear", "Integer", "QuantizeLinear", "DequantizeLinear")

# What the files of the real models leave open: a shape, or the value itself.
INPUTS: dict[str, dict[str, Any]] = {
    "silero_vad": {"input": (1, 576), "sr": np.array(16000)},
    "yunet": {"input": np.random.default_rng(0).uniform(0, 255, (1, 3, 320, 320)).astype(np.float32)},
    # The first and last scales are those of noise.
    "piper": {
        "input": np.arange(5, 55)[None],
        "input_lengths": np.array([50]),
        "scales": np.array([0, 1, 0], np.float32),
    },
    "kokoro": {
        "input_ids": np.array([[0, 50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 0]]),
        "style": np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32),
        "speed": np.array([1], np.float32),
    },
}


@dataclass
class Case:
    name: str
    model: Path
    inputs: dict[str, Any] = field(default_factory=dict)
    batch: int = 1  # The size of an open first axis.
    length: int = 1  # That of any other open axis.
    peer_model: Path | None = None  # Where ONNX Runtime needs the same work in other terms.
    optimize: bool = True
    per: int = 1  # Times are divided by it.
    is_model: bool = True
    kind: str = "call"  # Or "decoder" or "translator", which are timed for each token.
    load_options: dict[str, Any] = field(default_factory=dict)
    passes: tuple[str, ...] = ()
    magnifies_rounding: bool = False  # So much that the peers differ by about the tolerance.
    noisy_value: str = ""  # A value that magnifies rounding so much that no two runtimes agree on it.

    def ours(self, threads: int) -> ferrule.CachedOp:
        graph = ferrule.load(self.model, **self.load_options)
        return ferrule.compile(graph, threads=threads, optimize=self.optimize, passes=self.passes)

    def feeds(self, graph: ferrule.Graph) -> Feeds:
        """Random inputs, but masks of ones."""
        rng = np.random.default_rng(0)
        feeds = {}
        for value in graph.inputs:
            dims = [
                d if isinstance(d, int) else self.length if axis else self.batch
                for axis, d in enumerate(value.shape or ())
            ]
            shape = self.inputs.get(value.name, dims)
            if isinstance(shape, np.ndarray):
                feeds[value.name] = shape
            elif "mask" in value.name:
                feeds[value.name] = np.ones(shape, value.dtype)
            elif np.dtype(value.dtype).kind in "biu":
                feeds[value.name] = rng.integers(0, 1000 if value.name == "input_ids" else 2, shape).astype(value.dtype)
            else:
                feeds[value.name] = np.asarray(rng.random(shape), value.dtype)
        return feeds


def is_quantized(graph: ferrule.Graph) -> bool:
    return any(part in node.op for node in graph.nodes for part in QUANTIZED_OPS)


def operations(graph: ferrule.Graph, feeds: dict[str, Any]) -> int:
    """The float multiplications and additions of the products and convolutions, done plainly."""
    total = 0
    for node in graph.infer({name: array.shape for name, array in feeds.items()}).nodes:
        if node.op in {"Conv", "MatMul", "Gemm"}:
            a, b, y = (value.shape if value else None for value in (*node.inputs[:2], node.outputs[0]))
            if a is None or b is None or y is None:
                return 0
            sizes = [*y, *(b[1:] if node.op == "Conv" else [a[0 if node.attrs.get("transA") else -1]])]
            numbers = [size for size in sizes if isinstance(size, int)]
            if len(numbers) < len(sizes):
                return 0
            total += 2 * math.prod(numbers)
    return total


def write_chain(path: Path, steps: list[tuple[str, dict[str, Any]]], size: int) -> Path:
    """Writes a model that applies each op to the last one's result. A binary op's other operand is the input y."""
    binary = {"Add", "Sub", "Mul", "Max"}
    nodes = []
    for i, (op, attrs) in enumerate(steps):
        domain, _, name = op.rpartition("::")
        inputs = [f"x{i}", "y"] if op in binary else [f"x{i}"]
        nodes.append(helper.make_node(name, inputs, [f"x{i + 1}"], domain=domain, **attrs))
    names = ["x0", *(["y"] if any(op in binary for op, _ in steps) else []), f"x{len(steps)}"]
    *values, output = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [size]) for name in names)
    imports = [helper.make_opsetid("", 21), helper.make_opsetid("example", 1)]
    graph = helper.make_graph(nodes, "chain", values, [output])
    onnx.save(helper.make_model(graph, opset_imports=imports, ir_version=10), path)
    return path


def synthetic_cases(folder: Path) -> list[Case]:
    def chain(name: str, steps: list[Any], size: int = 4) -> Path:
        return write_chain(folder / f"{name}.onnx", [(s, {}) if isinstance(s, str) else s for s in steps], size)

    def mixed(shrink: Any) -> list[Any]:
        return ["Mul", "Add", shrink, "Tanh", "Sub", shrink, "Abs", "Mul"]

    # ONNX's Shrink is the plugin's op, which spares ONNX Runtime the cost of a custom one.
    plugin = ("example::SoftShrink", {"lambda": 2.0**-14})
    builtin = ("Shrink", {"lambd": 2.0**-14, "bias": 2.0**-14})
    case = partial(Case, is_model=False)
    per_node = partial(case, optimize=False, per=CHAIN_LENGTH)
    return [
        case("one node, from Python", chain("one", ["Add"])),
        per_node("chain, per node", chain("add", ["Add"] * CHAIN_LENGTH)),
        per_node(
            "chain, per plugin node",
            chain("plugin", [plugin] * CHAIN_LENGTH),
            peer_model=chain("shrink", [builtin] * CHAIN_LENGTH),
        ),
        case(
            "eight elementwise ops",
            chain("mixed", mixed(plugin), 1 << 22),
            peer_model=chain("mixed_peer", mixed(builtin), 1 << 22),
        ),
    ]


def model_cases() -> list[Case]:
    small = sorted(SMALL_MODELS.glob("*/model.onnx"))
    cases = [Case(path.parent.name, path, INPUTS.get(path.parent.name, {})) for path in small]
    large = [
        *(Case(name, LARGE_MODELS / f"{name}.torchscript.onnx") for name in (*CLASSIFIERS, "convnext_atto")),
        Case("minilm, 16 tokens", LARGE_MODELS / "minilm.onnx", length=16),
        Case("minilm, 128 tokens", LARGE_MODELS / "minilm.onnx", length=128),
        Case("minilm, 8 by 64 tokens", LARGE_MODELS / "minilm.onnx", batch=8, length=64),
        Case("whisper encoder", LARGE_MODELS / "whisper_encoder.onnx", magnifies_rounding=True),
        Case("vit", LARGE_MODELS / "vit.dynamo.onnx"),
        Case("distilgpt2, 128 tokens", LARGE_MODELS / "distilgpt2.dynamo.onnx", length=128),
        Case("piper", LARGE_MODELS / "piper.onnx", INPUTS["piper"], magnifies_rounding=True),
        Case("kokoro", LARGE_MODELS / "kokoro.onnx", INPUTS["kokoro"], noisy_value=KOKORO_SPECTRUM),
        *(
            Case(f"{name} int8, {form}", LARGE_MODELS / f"{name}.{form.lower()}.onnx")
            for name in CLASSIFIERS
            for form in ("QDQ", "QOperator")
        ),
        Case("minilm int8, 128 tokens", LARGE_MODELS / "minilm.int8.onnx", length=128),
    ]
    if not small:
        print(f"There is no {SMALL_MODELS}, so its models are skipped.", file=sys.stderr)
    if not all(case.model.exists() for case in large):
        print("Some large models are skipped; `./dev peers python tools/make_models.py` writes them.", file=sys.stderr)
    return cases + [case for case in large if case.model.exists()]
