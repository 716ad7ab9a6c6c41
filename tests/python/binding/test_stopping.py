"""Timeouts and signals end a run."""

import os
import signal
import threading

import numpy as np
import pytest

import ferrule
from support import endless_model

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


def test_ctrl_c_ends_an_endless_loop(endless):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
    try:
        with pytest.raises(KeyboardInterrupt):
            send_soon(signal.SIGINT)
            endless(START, timeout=60)
    finally:
        signal.signal(signal.SIGINT, before)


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
