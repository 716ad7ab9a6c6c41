"""Times single nodes over many shapes and attributes against the faster peer, and ends with the worst ratios."""

import argparse
import statistics
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from cases import Case
from pairs import Result, against_fastest, take_turns
from peers import ONNX_RUNTIME, check_outputs, describe_setting, open_peers
from small_models import SmallModel

import ferrule

SHORTEST_THAT_COUNTS = 1e-4  # In seconds. Below it, a call's overhead would hide the kernel.
Dims = tuple[int, ...]
Sweep = Iterator[tuple[str, Callable[[SmallModel], object]]]


def one_node(op: str, dims: Dims, *others: Any, **attrs: Any) -> tuple[str, Callable[[SmallModel], object]]:
    """Among the other inputs, a tuple is the dims of weights, a list those of an input, and None is left out."""

    def operand(model: SmallModel, other: Any) -> str:
        if isinstance(other, tuple | list):
            return model.weights(*other) if isinstance(other, tuple) else model.input(*other)
        return "" if other is None else model.constant(other)

    def build(model: SmallModel) -> str:
        return model.add(op, model.input(*dims), *(operand(model, other) for other in others), **attrs)

    shown = [str(x.tolist() if isinstance(x, np.ndarray) else list(x)) for x in (dims, *others) if x is not None]
    shown += [f"{name}={value}" for name, value in attrs.items() if name != "pads"]
    return f"{op} {' '.join(text.replace(' ', '') for text in shown)}", build


def convolutions() -> Sweep:
    def conv(dims: Dims, filters: int, kernel: Dims, **attrs: Any) -> Any:
        pads = [(size - 1) // 2 * step for size, step in zip(kernel, attrs.get("dilations", [1] * len(kernel)))]
        return one_node("Conv", dims, (filters, dims[1] // attrs.get("group", 1), *kernel), pads=pads * 2, **attrs)

    for channels, side in [(32, 112), (64, 56), (256, 14), (512, 7)]:
        image = (1, channels, side, side)
        yield from (conv(image, 4 * channels, (1, 1)), conv(image, channels, (3, 3)))
        yield conv(image, 2 * channels, (3, 3), strides=[2, 2])
        yield from (conv(image, channels, (size, size), group=channels) for size in (3, 7))
    yield from (conv((1, 3, 224, 224), 64, (size, size), strides=[step] * 2) for size, step in [(7, 2), (3, 1), (4, 4)])
    yield from (conv((1, 128, 28, 28), 128, (3, 3), group=groups) for groups in (4, 32))
    yield from (conv((1, 128, 17, 17), 128, kernel) for kernel in [(1, 7), (7, 1), (5, 5)])
    yield conv((1, 96, 28, 28), 96, (13, 13), group=96)
    yield conv((1, 128, 33, 33), 128, (3, 3), dilations=[4, 4])
    yield conv((1, 32, 128, 128), 3, (3, 3))
    yield conv((8, 64, 28, 28), 64, (3, 3))
    yield conv((1, 192, 400, 1), 384, (7, 1))
    yield from (conv((1, 128, 3000), 128, (size,), dilations=[step]) for size, step in [(3, 1), (7, 3), (11, 5)])
    yield from (conv((1, 256, 1000), 256, (31,), group=256), conv((1, 1, 32000), 512, (10,), strides=[5]))
    yield conv((1, 80, 3000), 384, (3,), strides=[2])
    yield from (conv((1, 32, 16, 28, 28), 32, (3, 3, 3), group=groups) for groups in (1, 32))
    yield one_node("ConvTranspose", (1, 128, 28, 28), (128, 64, 4, 4), strides=[2, 2], pads=[1] * 4)
    yield one_node("ConvTranspose", (1, 64, 64, 64), (64, 32, 2, 2), strides=[2, 2])
    yield one_node("ConvTranspose", (1, 256, 200), (256, 128, 16), strides=[8], pads=[4, 4])


def products() -> Sweep:
    for m, k, n in [(1, 2048, 2048), (4, 1024, 4096), (16, 768, 3072), (128, 384, 1536), (1500, 384, 384)]:
        yield one_node("MatMul", (m, k), (k, n))
    yield from (one_node("MatMul", (side, side), (side, side)) for side in (1024, 2048))
    yield from (one_node("MatMul", (10000, k), (k, n)) for k, n in [(16, 16), (256, 1), (256, 10)])
    yield from (one_node("MatMul", (12, 197, k), [12, k, n]) for k, n in [(64, 197), (197, 64)])
    yield one_node("MatMul", (512, 512), [512, 512])
    yield one_node("MatMul", (2000, 8, 8), [2000, 8, 8])
    yield one_node("Gemm", (64, 2048), (1000, 2048), (1000,), transB=1)


def recurrences() -> Sweep:
    for op, gates in [("LSTM", 4), ("GRU", 3), ("RNN", 1)]:
        for batch, size in [(1, 128), (1, 512), (16, 256)]:
            yield one_node(op, (50, batch, size), *[(1, gates * size, size)] * 2, hidden_size=size)


def normalisations() -> Sweep:
    yield from (
        one_node("LayerNormalization", (rows, size), (size,), (size,)) for rows, size in [(1500, 384), (9000, 40)]
    )
    yield one_node("InstanceNormalization", (1, 64, 128, 128), (64,), (64,))
    yield one_node("GroupNormalization", (1, 320, 32, 32), (320,), (320,), num_groups=32)
    for dims, axis in [((12, 197, 197), -1), ((1, 21, 128, 128), 1), ((50000, 4), -1), ((8, 50000), -1)]:
        yield from (one_node(op, dims, axis=axis) for op in ("Softmax", "LogSoftmax"))


def reductions() -> Sweep:
    for axes in ([0], [1], [2], [0, 2], [0, 1, 2]):
        yield from (one_node(op, (64, 128, 128), np.array(axes)) for op in ("ReduceSum", "ReduceMax", "ReduceL2"))
    yield one_node("ReduceMean", (200000, 4), np.array([1]))
    yield one_node("CumSum", (512, 2048), np.array([1]))
    yield one_node("GlobalAveragePool", (8, 1280, 7, 7))
    for op in ("MaxPool", "AveragePool"):
        yield one_node(op, (1, 64, 112, 112), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        yield one_node(op, (1, 256, 20, 20), kernel_shape=[5, 5], pads=[2] * 4)
        yield one_node(op, (1, 128, 8000), kernel_shape=[2], strides=[2])


def movement() -> Sweep:
    for dims, order in [((1024, 1024), [1, 0]), ((8, 197, 12, 64), [0, 2, 1, 3]), ((8, 197, 12, 64), [0, 2, 3, 1])]:
        yield one_node("Transpose", dims, perm=order)
    yield one_node("Transpose", (1, 3, 640, 640), perm=[0, 2, 3, 1])
    yield one_node("Transpose", (1, 640, 640, 3), perm=[0, 3, 1, 2])
    for mode in ("nearest", "linear", "cubic"):
        yield one_node("Resize", (1, 64, 64, 64), None, np.array([1, 1, 2, 2], np.float32), mode=mode)
        yield one_node("Resize", (1, 3, 720, 1280), None, None, np.array([1, 3, 224, 224]), mode=mode)
    yield one_node("DepthToSpace", (1, 64, 128, 128), blocksize=2, mode="CRD")
    yield one_node("Pad", (1, 64, 128, 128), np.array([0, 0, 3, 3] * 2), mode="reflect")
    yield one_node("Concat", (20000, 8), [20000, 24], axis=1)
    yield one_node(
        "Slice", (1, 3, 640, 640), *(np.array([value] * 2) for value in (0, 640)), np.array([2, 3]), np.array([2, 2])
    )
    yield one_node("Tile", (256, 1, 64), np.array([1, 64, 1]))


def elementwise() -> Sweep:
    yield from (
        one_node(op, (1 << 20,)) for op in ("Relu", "Sigmoid", "Tanh", "Erf", "Gelu", "Exp", "Log", "Sin", "Softplus")
    )
    yield from (
        one_node("Add", (64, 128, 128), list(dims)) for dims in [(64, 128, 128), (128,), (64, 1, 1), (64, 128, 1)]
    )
    yield from (one_node("Mul", (300000, 3), (3,)), one_node("Pow", (1 << 20,), np.array([1.5], np.float32)))


GROUPS = [convolutions, products, recurrences, normalisations, reductions, movement, elementwise]


def measure(case: Case, threads: int, rounds: int) -> Result:
    op, feeds = case.ours(threads), case.feeds(ferrule.load(case.model))
    peers = open_peers(case.model, threads, feeds)
    check_outputs(op.run(feeds), peers[ONNX_RUNTIME](feeds), 1e-4)
    ours, *others = take_turns([partial(run, feeds) for run in (op.run, *peers.values())], rounds)
    return against_fastest(case.name, threads, ours, dict(zip(peers, others)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="one of which a row's name, or its group's, must contain")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5, help="pairs of turns for each row (default: %(default)s)")
    arguments = parser.parse_args()
    print(f"Ferrule {ferrule.__version__} against {describe_setting()}.")
    results = []
    with tempfile.TemporaryDirectory() as folder:
        for group in GROUPS:
            for name, build in group():
                if any(word in f"{group.__name__} {name}" for word in arguments.words or [""]):
                    build(model := SmallModel())
                    case = Case(name, model.save(Path(folder) / "node.onnx"))
                    results.append(measure(case, arguments.threads, arguments.rounds))
                    print(results[-1], flush=True)
    counted = [result for result in results if statistics.median(result.ours) > SHORTEST_THAT_COUNTS]
    print("\nThe worst:", *sorted(counted, key=lambda result: -result.quartiles[1])[:15], sep="\n")


if __name__ == "__main__":
    main()
