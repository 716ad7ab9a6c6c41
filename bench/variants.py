"""Compares Ferrule with itself: a plugin's op with a built-in one, and one form of a model with another.

Each row is the time of the first form over that of the second, on one thread.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from cases import INPUTS, LARGE_MODELS, Case
from pairs import Result, row, show_size, take_turns
from peers import check_outputs, describe_cpu
from small_models import SmallModel

import ferrule

PLUGIN = Path(ferrule.__file__).parents[2] / "bench" / "activations.so"
Rows = Iterator[Result]


def compare(first: Case, second: Case, rounds: int, *, agree: bool = True) -> Result:
    calls = [partial(case.ours(1).run, case.feeds(ferrule.load(case.model))) for case in (first, second)]
    if agree:
        check_outputs(calls[0](), [np.asarray(y) for y in calls[1]()], 1e-4)
    ours, others = take_turns(calls, rounds)
    return Result(f"{first.name}, against {second.name}", 1, ours, others)


def with_plugin_activations(source: Path, path: Path) -> Path:
    """Each Relu, each Sigmoid, and each product of a value and its Sigmoid becomes an op of activations.cpp."""
    model = onnx.load(source)
    sigmoid_of = {node.output[0]: node.input[0] for node in model.graph.node if node.op_type == "Sigmoid"}
    for node in model.graph.node:
        if node.op_type == "Mul" and sigmoid_of.get(node.input[1]) == node.input[0]:
            node.op_type = "SiLU"
            del node.input[1]
        if node.op_type in {"Relu", "Sigmoid", "SiLU"}:
            node.domain = "bench"
    model.opset_import.add(domain="bench", version=1)
    onnx.save(model, path)
    return path


def plugin_activations(folder: Path, rounds: int) -> Rows:
    for name in ("resnet18", "efficientnet_b0"):
        original = Case("built-in ones", LARGE_MODELS / f"{name}.torchscript.onnx")
        twin = with_plugin_activations(original.model, folder / f"{name}.onnx")
        yield compare(Case(f"{name} with a plugin's activations", twin), original, rounds)


def mobile_blocks(activation: str, folder: Path) -> Case:
    """Four of MobileNetV2's blocks at 56x56, each of which widens 24 channels sixfold."""
    model = SmallModel()

    def activate(x: str) -> str:
        return model.add("Mul", x, model.add("Sigmoid", x)) if activation == "SiLU" else model.add(activation, x)

    x = model.input(1, 24, 56, 56)
    for _ in range(4):
        wide = activate(model.add("Conv", x, model.weights(144, 24, 1, 1), model.weights(144)))
        wide = activate(
            model.add("Conv", wide, model.weights(144, 1, 3, 3), model.weights(144), group=144, pads=[1] * 4)
        )
        x = model.add("Add", model.add("Conv", wide, model.weights(24, 144, 1, 1), model.weights(24)), x)
    return Case(activation, model.save(folder / f"{activation}.onnx"))


def block_activations(folder: Path, rounds: int) -> Rows:
    relu = mobile_blocks("Relu", folder)
    for activation in ("SiLU", "HardSwish", "Gelu"):
        case = replace(mobile_blocks(activation, folder), name=f"MobileNet blocks with {activation}")
        yield compare(case, relu, rounds, agree=False)


def snake(folder: Path, rounds: int) -> Rows:
    def one_node(name: str, op: str) -> Case:
        model = SmallModel()
        model.add(op, model.input(1, 128, 1000), model.constant(np.linspace(0.5, 9, 128, dtype="f4").reshape(1, -1, 1)))
        return Case(name, model.save(folder / f"{name}.onnx"))

    yield compare(one_node("Snake as a formula", "audio::Snake"), one_node("Highway", "bench::Snake"), rounds)
    kokoro = Case("none", LARGE_MODELS / "kokoro.onnx", INPUTS["kokoro"])
    yield compare(replace(kokoro, name="kokoro with fuse_snake", passes=("fuse_snake",)), kokoro, rounds, agree=False)


def lora(folder: Path, rounds: int) -> Rows:
    def layer(name: str, rows: int) -> Case:
        model = SmallModel()
        x, w, a, b = (
            model.input(1, "rows", 1024),
            *(model.weights(*dims) for dims in [(1024, 1024), (1024, 8), (8, 1024)]),
        )
        if name == "MatMul":
            model.add("Add", model.add("MatMul", x, w), model.add("MatMul", model.add("MatMul", x, a), b))
        else:
            model.add("example::LoRA", x, w, a, b)
        return Case(name, model.save(folder / f"{name}.onnx"), length=rows)

    for rows in (1, 128):
        yield compare(layer(f"LoRA on {rows} rows", rows), layer("MatMul", rows), rounds)
    op, held = layer("LoRA", 1).ours(1), []
    for rows in range(100, 80, -1):
        op(np.ones((1, rows, 1024), np.float32))
        held.append(float(ferrule.default_context().memory_in_use))
    yield Result("LoRA: memory after 20 lengths, against 1", 1, held[-1:] * 2, held[:1] * 2, show=show_size)


def narrow_forms(_folder: Path, rounds: int) -> Rows:
    for form, file, original, length in [
        ("resnet50 int8", "resnet50.qdq", "resnet50.torchscript", 1),
        ("resnet18 float16", "resnet18.float16", "resnet18.torchscript", 1),
        ("minilm float16", "minilm.plain_float16", "minilm", 128),
    ]:
        narrow = Case(form, LARGE_MODELS / f"{file}.onnx", length=length)
        yield compare(narrow, Case("float32", LARGE_MODELS / f"{original}.onnx", length=length), rounds, agree=False)


def new_shapes(_folder: Path, rounds: int) -> Rows:
    for name in ("minilm", "minilm.int8"):
        case = Case(name, LARGE_MODELS / f"{name}.onnx", length=16)
        graph, op, times = ferrule.load(case.model), case.ours(1), []
        op.run(case.feeds(graph))
        for length in range(17, 17 + rounds):
            feeds, moments = replace(case, length=length).feeds(graph), [time.perf_counter()]
            moments += [(op.run(feeds), time.perf_counter())[1] for _ in range(2)]
            times.append(np.diff(moments).tolist())
        first, second = (list(column) for column in zip(*times))
        yield Result(f"{name} at a new length, against a repeated one", 1, first, second)


GROUPS: list[Callable[[Path, int], Rows]] = [
    plugin_activations,
    block_activations,
    snake,
    lora,
    narrow_forms,
    new_shapes,
]


def main() -> None:
    names = [group.__name__ for group in GROUPS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"by default all: {', '.join(names)}")
    parser.add_argument("--rounds", type=int, default=15, help="pairs of turns for each row (default: %(default)s)")
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - set(names):
        parser.error(f"no group is called {', '.join(unknown)}")
    for plugin in (str(PLUGIN), "snake", "lora"):
        ferrule.load_plugin(plugin)
    print(f"Ferrule {ferrule.__version__} on {describe_cpu()}.")
    print(row("", "threads", "first", "second", "ratio", "quartiles"))
    with tempfile.TemporaryDirectory() as folder:
        for group in GROUPS:
            if group.__name__ in (arguments.groups or names):
                for result in group(Path(folder), arguments.rounds):
                    print(result, flush=True)


if __name__ == "__main__":
    main()
