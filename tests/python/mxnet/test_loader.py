"""Each ABI of extension libraries. Libraries that are built with MXNet's SDK are compared with MXNet in tests/mxnet."""

import contextlib
import functools
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import ferrule
from support import assert_close

X = np.float32([1, 2, 3])


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    @functools.cache
    def library(abi):
        path, source = tmp_path_factory.mktemp("abi") / "libcounter.so", Path(__file__).with_name("stand_in.cpp")
        subprocess.run(
            [os.environ.get("CXX", "c++"), "-shared", "-fPIC", f"-DABI={abi}", source, "-o", path], check=True
        )
        return path

    return library


@pytest.mark.parametrize("abi", [7, 10, 11])
def test_stateful_op(abi, build, files, caplog):
    assert files.context.load_plugin(build(abi)) == "counter"
    assert "the GPU kernels of count" in caplog.text
    op = ferrule.compile(files.load(files.symbol(("count", "a", "x", {}), ("count", "b", "a", {}))))
    state = op.create_state()
    assert_close([op(X, state=state).numpy() for _ in range(2)], [X + 2, X + 4])
    state.reset()
    assert_close(op(X, state=state).numpy(), X + 2)


@pytest.mark.parametrize("abi", [7, 10, 11])
def test_states_that_a_library_cannot_free_do_not_pile_up(abi, build, files):
    files.context.load_plugin(build(abi))
    op = ferrule.compile(files.load(files.symbol(("count", "a", "x", {}))))
    state = op.create_state()
    op(X, state=state)
    with pytest.raises(ferrule.UnsupportedError, match="one state handle") if abi < 11 else contextlib.nullcontext():
        for _ in range(5000):
            op(X)
    assert_close(op(X, state=state).numpy(), X + 2)


def test_other_abi_is_refused(build, files):
    with pytest.raises(ferrule.UnsupportedError, match=r"of ABI 8, and Ferrule loads ABI 7 .*, 10 .* and 11"):
        files.context.load_plugin(build(8))


def test_the_plugin_must_come_first(build, context):
    with pytest.raises(ferrule.PluginError, match="that framework's plugin to be loaded first"):
        context.load_plugin(build(11))


def test_ops_outlive_both_plugins(build, files):
    files.context.load_plugin(build(11))
    op = ferrule.compile(files.load(files.symbol(("count", "a", "x", {}))))
    for name in ("mxnet", "counter"):
        files.context.unload_plugin(name)
    assert_close(op(X).numpy(), X + 1)


def test_failures_become_errors(build):
    context = ferrule.Context(memory_limit=8 << 20)
    for plugin in ("mxnet", build(11)):
        context.load_plugin(plugin)

    def count(x, **attrs):
        return ferrule.run_op("mxnet::count", [x], {"attrs": attrs} if attrs else {}, context=context)[0].numpy()

    with pytest.raises(ferrule.FailedError, match="createOpState threw: a tantrum"):
        count(X, mood="a tantrum")
    with pytest.raises(ferrule.FailedError, match="inferType failed"):
        count(np.float64(X))
    with pytest.raises(ferrule.InvalidArgumentError, match="is bool, but the op takes"):
        count(X > 0)
    with pytest.raises(ferrule.OutOfMemoryError):
        count(np.zeros(9, np.float32))  # It asks for a megabyte of scratch memory for each element.
    assert_close(count(X), X + 1)
