"""Sizes that a few bytes of a model can state end in an error, and not in a crash, a hang or memory past the limit."""

import resource

import numpy as np
import pytest

import ferrule
from support import const, load, one_node, run_node

PIXEL = np.ones((1, 1, 1, 1), np.float32)
HUGE = 2**28


def ints(*numbers):
    return const(np.array(numbers, np.int64))


def text(length, *shape):
    return np.full(shape, "x" * length, object)


@pytest.mark.parametrize(
    ("op", "inputs", "attrs"),
    [
        ("Resize", [PIXEL, None, None, ints(1, 1, 1, HUGE)], {}),
        ("Resize", [PIXEL, None, None, ints(1, 1, 1, HUGE)], {"mode": "cubic"}),
        ("Resize", [PIXEL, None, None, ints(1, 2**14, 2**14, 2)], {}),
        ("AveragePool", [PIXEL.astype(float)], {"kernel_shape": [1, 1], "pads": [0, 0, 0, HUGE]}),
        ("MaxPool", [np.ones((1, 1, 2**15, 1))], {"kernel_shape": [2**14, 1]}),
        ("SplitToSequence", [np.ones((HUGE, 0), np.float32)], {}),
        ("Unique", [np.ones((HUGE, 0), np.float32)], {"axis": 0}),
        ("StringConcat", [text(2**10, 2**10, 1), text(2**10, 1, 2**10)], {}),
        ("StringSplit", [np.array(["x " * 2**13] + [""] * 2**13, object)], {"outputs": 2}),
        ("Tile", [text(2**16, 1), ints(2**15)], {}),
    ],
)
def test_a_kernels_own_tables_meet_the_memory_limit(op, inputs, attrs):
    def peak_mib():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    before = peak_mib()
    with pytest.raises(ferrule.OutOfMemoryError, match="memory limit"):
        run_node(op, *inputs, context=ferrule.Context(memory_limit=2**23), **attrs)
    assert peak_mib() - before < 256  # Each of these tables would take 2 GiB or more.


def test_a_pools_window_may_not_dwarf_its_input():
    (y,) = run_node("MaxPool", PIXEL, kernel_shape=[127, 127], pads=[63] * 4)
    assert y.tolist() == PIXEL.tolist()
    with pytest.raises(ferrule.Error, match=r"the kernel \[1,268435456\] is too large for the input \[1,1,1,1\]"):
        run_node("MaxPool", PIXEL, kernel_shape=[1, HUGE], pads=[0, HUGE, 0, 1000])


def test_a_timeout_ends_the_sampling_of_regions():
    boxes, images = np.ones((1, 4), np.float32), np.zeros(1, np.int64)
    model, feeds = one_node("RoiAlign", PIXEL, boxes, images, sampling_ratio=2**15, output_height=1000)
    with pytest.raises(ferrule.Error, match="timeout"):
        ferrule.compile(load(model)).run(feeds, timeout=0.01)
