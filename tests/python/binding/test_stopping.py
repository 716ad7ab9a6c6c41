"""Timeouts and signals end a run, and signals end other long work too."""

import contextlib
import itertools
import os
import signal
import threading
import time

import numpy as np
import pytest

import ferrule
from support import endless_model, load, make_model, node, one_node

START = np.float32(1)


@pytest.fixture
def endless():
    return ferrule.compile(ferrule.load(endless_model().SerializeToString()))


def test_a_timeout_ends_an_endless_loop(endless):
    with pytest.raises(ferrule.TimedOutError, match="its timeout of 20 ms"):
        endless(START, timeout=0.02)
    with pytest.raises(TimeoutError):
        endless.run([START], timeout=1e-12)


@pytest.mark.parametrize("timeout", [0, -1, float("nan")])
def test_a_timeout_must_be_positive(endless, timeout):
    with pytest.raises(ferrule.InvalidArgumentError, match="must be positive"):
        endless(START, timeout=timeout)


def send_soon(number):
    threading.Timer(0.1, os.kill, (os.getpid(), number)).start()


@pytest.fixture
def ctrl_c():
    """Gives a function that presses it. A background job starts with it ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: os.kill(os.getpid(), signal.SIGINT)
    signal.signal(signal.SIGINT, before)


def test_ctrl_c_ends_an_endless_loop(endless, ctrl_c):
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.1, ctrl_c).start()
        endless(START, timeout=60)


def test_a_run_goes_on_after_a_handler_that_returns(endless):
    caught = []
    before = signal.signal(signal.SIGUSR1, lambda number, _: caught.append(number))
    try:
        send_soon(signal.SIGUSR1)
        with pytest.raises(ferrule.TimedOutError):
            endless(START, timeout=0.5)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert caught == [signal.SIGUSR1]


LARGE_NODES = {
    "MatMul": ([(4096, 8192), (8192, 4096)], (4096, 4096), 8192),
    "Conv": ([(1, 256, 262, 262), (512, 256, 7, 7)], (1, 512, 256, 256), 256 * 49),
}


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("op", LARGE_NODES)
def test_ctrl_c_ends_one_large_node_halfway(op, threads, ctrl_c):
    input_shapes, output_shape, total = LARGE_NODES[op]
    model, feeds = one_node(op, *(np.ones(shape, np.float32) for shape in input_shapes))
    compiled, y = ferrule.compile(load(model), threads=threads), np.zeros(output_shape, np.float32)

    def interrupt_once_begun():
        while y.flat[0] == 0:
            time.sleep(0.001)
        ctrl_c()

    with pytest.raises(KeyboardInterrupt):
        threading.Thread(target=interrupt_once_begun, daemon=True).start()
        compiled.run(feeds, out=y)
    assert (y != total).any()


@pytest.fixture(scope="module")
def long_chain():
    nodes = [node("Sin" if i % 2 else "Softmax", f"v{i}", f"v{i + 1}") for i in range(50_000)]
    return make_model(nodes, {"v0": np.ones(4, np.float32)}, "v50000")


@contextlib.contextmanager
def interrupted_at_second_signal():
    """Signals that wait for a native call to return are handled as one, so only work that looks for them is ended."""
    count = itertools.count(1)

    def handle(*_):
        if next(count) == 2:
            raise KeyboardInterrupt
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)

    before = signal.signal(signal.SIGVTALRM, handle)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
            yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def test_ctrl_c_ends_loading_compiling_and_planning(long_chain):
    source = long_chain.SerializeToString()
    with interrupted_at_second_signal():
        ferrule.load(source)
    graph = ferrule.load(source)
    with interrupted_at_second_signal():
        ferrule.compile(graph)
    with interrupted_at_second_signal():
        graph.optimize()
    op = ferrule.compile(graph, optimize=False)
    with interrupted_at_second_signal():
        op(np.ones(4, np.float32))
    assert op.plan_count == 0
