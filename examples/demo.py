"""Loads a plugin, lets its pass rewrite a small model, and compares the results and the time before and after."""

import statistics
import sys
import timeit
from functools import partial

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import ferrule

TOKENS, WIDTH, HIDDEN = 512, 32, 512


def feed_forward_block(rng: np.random.Generator) -> bytes:
    """The gated feed-forward layer of a LLaMA-style transformer, as an ONNX file with random weights."""
    shapes = {"w_gate": (WIDTH, HIDDEN), "w_up": (WIDTH, HIDDEN), "w_down": (HIDDEN, WIDTH)}
    weights = {name: rng.standard_normal(shape, np.float32) / shape[0] ** 0.5 for name, shape in shapes.items()}
    graph = helper.make_graph(
        [
            helper.make_node("MatMul", ["x", "w_gate"], ["gate"]),
            helper.make_node("MatMul", ["x", "w_up"], ["up"]),
            helper.make_node("Sigmoid", ["gate"], ["sigmoid"]),
            helper.make_node("Mul", ["gate", "sigmoid"], ["silu"]),
            helper.make_node("Mul", ["silu", "up"], ["hidden"]),
            helper.make_node("MatMul", ["hidden", "w_down"], ["y"]),
        ],
        "feed_forward",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["tokens", WIDTH])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["tokens", WIDTH])],
        [numpy_helper.from_array(values, name) for name, values in weights.items()],
    )
    return bytes(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]).SerializeToString())


def main() -> None:
    rng = np.random.default_rng(0)
    graph = ferrule.load(feed_forward_block(rng))
    print(f"The model:\n\n{graph}\n")

    ferrule.load_plugin("fuse_swiglu")
    fused = graph.optimize(["fuse_swiglu"])
    print(f"After the pass of the plugin in examples/extensions/fuse_swiglu:\n\n{fused}\n")

    # With no further passes, so that the difference is the plugin's alone.
    before = ferrule.compile(graph, threads=1, optimize=False)
    after = ferrule.compile(fused, threads=1, optimize=False)
    x = rng.standard_normal((TOKENS, WIDTH), np.float32)
    expected, result = np.asarray(before(x)), np.asarray(after(x))
    difference, largest = np.abs(result - expected).max(), np.abs(expected).max()
    if not difference <= 1e-5 * largest:
        sys.exit(f"The results differ by up to {difference:.1e}.")
    print(f"The results agree: they differ by at most {difference:.1e}, in values up to {largest:.1f}.")

    turns = [[timeit.timeit(partial(op, x), number=5) / 5 for op in (before, after)] for _ in range(31)]
    slow, fast = (statistics.median(times) * 1e3 for times in zip(*turns))
    print(f"A call on {TOKENS} tokens takes {slow:.2f} ms before and {fast:.2f} ms after, on one thread.")


if __name__ == "__main__":
    main()
