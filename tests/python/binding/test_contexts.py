import ctypes
import pickle
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import ferrule
from support import BUILD, assert_close, assert_imports_work_together, load, one_node, typed

X = np.array([-2, 0.25, 1], np.float32)
SHRUNK = np.array([-1.5, 0, 0.5], np.float32)


def test_contexts_share_no_plugins(context):
    assert context.load_plugin("softshrink") == "softshrink"
    assert_close(ferrule.run_op("example::SoftShrink", [X], context=context), [SHRUNK])
    with pytest.raises(ferrule.NotFoundError, match="SoftShrink"):
        ferrule.run_op("example::SoftShrink", [X], context=ferrule.Context())


def test_a_path_object_is_never_taken_for_a_name(context, monkeypatch):
    monkeypatch.delenv("FERRULE_PLUGIN_PATH")
    monkeypatch.chdir(BUILD / "examples")
    assert context.load_plugin(Path("softshrink.so")) == "softshrink"


def test_a_cached_op_outlives_its_plugin_and_the_default_context_forgets_it():
    ferrule.load_plugin("softshrink")
    op = ferrule.compile(load(one_node("example::SoftShrink", X)[0]))
    assert op.graph.context == ferrule.default_context()
    ferrule.unload_plugin("softshrink")
    assert "softshrink" not in [plugin.name for plugin in ferrule.default_context().plugins()]
    assert_close(op(X), SHRUNK)


def test_schemas_are_listed(context):
    context.load_plugin("softshrink")
    ops = {op.op: op for op in context.ops()}
    shrink = ops["example::SoftShrink"]
    assert (shrink.plugin, shrink.version, shrink.pure, shrink.has_decomposition) == ("softshrink", 1, True, True)
    assert ops["Tanh"].has_gradient
    floats = ("float32", "float16", "float64", "bfloat16")
    assert shrink.inputs == (ferrule.PortInfo("X", "", floats, ("dense",), False, False, 1),)
    assert shrink.attrs == (ferrule.AttrInfo("lambda", "", "float", False, 0.5),)
    assert ops["Concat"].inputs[0].variadic
    assert ops["Concat"].attrs[0].required
    assert ".onnx" in next(info for info in context.formats() if info.name == "onnx").suffixes


def test_threads_default_to_the_contexts():
    graph = load(one_node("Neg", X)[0], ferrule.Context(threads=3))
    assert (ferrule.compile(graph).threads, ferrule.compile(graph, threads=1).threads) == (3, 1)


def test_the_memory_limit_is_a_recoverable_error():
    context = ferrule.Context(memory_limit=1 << 20)
    op = ferrule.compile(load(one_node("Neg", typed("float32", None))[0], context))
    with pytest.raises(ferrule.OutOfMemoryError):
        op(np.ones(1 << 20, np.float32))
    assert_close(op(X), -X)
    assert 0 < context.memory_peak <= 1 << 20


def test_messages_go_to_logging(context, caplog):
    library = ctypes.CDLL(BUILD / "lib" / "libferrule.so")
    library.frl_context_log(ctypes.c_void_p(context._address), 3, b"100% caf\xc3\xa9 \xff")
    assert caplog.record_tuples == [("ferrule", 30, "100% café \\xff")]


def test_errors_cross_process_boundaries():
    with pytest.raises(ferrule.NotFoundError) as raised:
        ferrule.load("no such file.onnx")
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (type(copy), copy.args) == (ferrule.NotFoundError, raised.value.args)


@pytest.fixture
def run_script(tmp_path):
    """Runs code in a new interpreter, with `op` a threaded product of two matrices like `x`. It must end silently."""
    matrix = typed("float32", None, None)
    (tmp_path / "product.onnx").write_bytes(one_node("MatMul", matrix, matrix)[0].SerializeToString())
    prelude = """
        import os, sys, threading, time, numpy as np, ferrule
        op = ferrule.compile(ferrule.load("product.onnx"), threads=2)
        x = np.ones((200, 200), np.float32)
    """

    def run(code):
        command = [sys.executable, "-c", textwrap.dedent(prelude) + textwrap.dedent(code)]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
        assert (result.returncode, result.stderr) == (0, "")

    return run


def test_exit_is_clean_with_everything_still_alive(run_script):
    run_script("""
        ferrule.load_plugin("softshrink")
        cycle = [op, op(x, x), op.create_state(), ferrule.Array(x), ferrule.from_dlpack(x), op(x, x).__dlpack__()]
        cycle.append(cycle)
    """)


def test_exit_is_clean_while_daemon_threads_run(run_script):
    run_script("""
        def work(size):
            while True:
                op(x[:size, :size], x[:size, :size])
        for size in (2, 200):
            threading.Thread(target=work, args=[size], daemon=True).start()
        time.sleep(0.1)
    """)


def test_a_forked_child_runs_with_threads(run_script):
    run_script("""
        op(x, x)
        if (child := os.fork()) == 0:
            sys.exit(0 if (op(x, x).numpy() == 200).all() and len(os.listdir("/proc/self/task")) > 1 else 1)
        assert os.waitpid(child, 0)[1] == 0
    """)


def test_the_gil_is_released_during_a_run(run_script):
    # With so long an interval, the other thread gets the GIL only when this one gives it up.
    run_script("""
        sys.setswitchinterval(1000)
        op(x, x)
        go, seen = threading.Event(), []
        threading.Thread(target=lambda: seen.append(go.wait())).start()
        go.set()
        assert any(op(x, x) is not None and seen for _ in range(100_000))
    """)


def test_exit_is_clean_while_a_daemon_thread_runs_a_python_op(run_script):
    run_script("""
        plugin = ferrule.Plugin("mine")
        plugin.op("my::Nap")(lambda: time.sleep(0.001) or 1)
        ferrule.load_plugin(plugin)
        def work():
            while True:
                ferrule.ops.my.Nap()
        threading.Thread(target=work, daemon=True).start()
        time.sleep(0.1)
    """)


def test_a_name_also_finds_the_plugin_of_a_wheel(context, tmp_path, monkeypatch):
    (tmp_path / "ferrule_plugins").mkdir()
    shutil.copy(BUILD / "examples" / "softshrink.so", tmp_path / "ferrule_plugins" / "installed.so")
    with pytest.raises(ferrule.NotFoundError, match='"installed"'):
        context.load_plugin("installed")
    monkeypatch.syspath_prepend(tmp_path)
    assert context.load_plugin("installed") == "softshrink"


@pytest.mark.parametrize("modules", ["ferrule, onnx, onnxruntime", "onnxruntime, onnx, ferrule"])
def test_it_shares_a_process_with_onnx_and_onnx_runtime(modules):
    assert_imports_work_together(modules)
