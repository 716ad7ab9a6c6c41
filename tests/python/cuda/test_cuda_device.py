"""The device itself: its absence, errors, replay, and the cache of kernels."""

import ctypes
import locale
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import ferrule
from cuda_cases import CASES, assert_agree, real
from support import BUILD, assert_close, load, make_graph, make_model, node, one_node, run, run_command, typed


@pytest.fixture
def no_driver(monkeypatch):
    monkeypatch.delenv("FERRULE_CUDA_LIBRARY", raising=False)
    found = subprocess.run([sys.executable, "-c", "import ctypes; ctypes.CDLL('libcuda.so.1')"], capture_output=True)
    if found.returncode == 0:
        pytest.skip("this machine has an NVIDIA driver")


@pytest.fixture
def network(tmp_path):
    onnx.save(CASES["residual network in float16"][0], tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def on_gpu(gpu, name, device="cuda"):
    return ferrule.compile(load(CASES[name][0], gpu), device=device, cpu_fallback=False)


def test_with_no_driver_the_commands_say_so(no_driver, network):
    for command in (["run", network], ["bench", network], ["check", "softshrink"]):
        assert "no NVIDIA driver was found" in run_command(*command, "--device", "cuda", status=1).stderr


def test_every_function_of_the_driver_is_in_the_toolkits_stub(no_driver, network, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(BUILD / "tests/cuda/stub"))
    assert "only the toolkit's stub" in run_command("run", network, "--device", "cuda", status=1).stderr


def test_placement_is_shown_with_no_driver(no_driver, network, tmp_path):
    assert "0 falling back to the CPU, 0 decided" in run_command("inspect", network, "--device", "cuda").stdout
    onnx.save(one_node("Det", real(3, 3))[0], tmp_path / "det.onnx")
    assert "the_node  Det  float32[3,3]" in run_command("inspect", tmp_path / "det.onnx", "--device", "cuda").stdout


@pytest.mark.parametrize("example", ["deformable_attention", "noisy_relu"])
def test_an_example_with_cuda_kernels_needs_no_cuda_library(no_driver, example):
    report = run_command("check", BUILD / "examples" / f"{example}.so").stdout
    assert "it has a kernel that needs --device cuda" in report
    assert "libcu" not in report


def test_a_new_project_builds_and_passes_on_the_cpu(tmp_path):
    run_command("new", tmp_path / "mine", "--lang", "cuda")
    for command in (["cmake", "-B", "build", "-DCMAKE_BUILD_TYPE=Debug"], ["cmake", "--build", "build"]):
        subprocess.run(command, cwd=tmp_path / "mine", check=True)
    plugin = tmp_path / "mine/build/mine.so"
    assert "op mine::Reverse: ok" in run_command("check", plugin).stdout
    assert "passed: device" in run_command("check", plugin, "--op", "ScaledSquare", "--device", "cuda", "-v").stdout


def test_running_out_of_memory_leaves_the_device_usable(gpu):
    feeds = {"x": np.float32([2]), "shape": np.int64([1 << 38])}
    op = ferrule.compile(load(make_model([node("Expand", "x shape", "y")], feeds, "y"), gpu), device="cuda")
    with pytest.raises(ferrule.OutOfMemoryError, match="out of device memory"):
        op.run(feeds)
    assert op.run(feeds | {"shape": np.int64([3])})[0].numpy().tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    ("op", "bad", "message"), [("Gather", 4, "an index is out of range"), ("Div", 0, "integer division by zero")]
)
def test_bad_data_is_an_error_that_names_the_node_even_in_a_replay(gpu, op, bad, message):
    feeds = {"x": np.arange(4), "i": np.int64([1])}
    model = make_model([node(op, "x i", "r", "culprit"), node("ReduceSum", "r", "y")], feeds, "y")
    compiled = ferrule.compile(load(model, gpu), device="cuda")
    for _ in range(3):
        with pytest.raises(ferrule.InvalidArgumentError, match=f'"culprit" \\({op}\\): {message}'):
            compiled.run(feeds | {"i": np.int64([bad])})
        assert_close(compiled.run(feeds)[0].numpy(), run(model, feeds)[0])


@pytest.mark.parametrize("name", ["residual network in float16", "attention with hidden keys"])
def test_a_plan_replays_as_one_graph_on_ever_new_arrays(gpu, calls, name):
    model, feeds = CASES[name]
    op, held = on_gpu(gpu, name), []
    for call in range(6):
        given = {key: np.roll(value, call, axis=0) for key, value in feeds.items()}
        held.append({key: ferrule.Array(value, context=gpu).copy("cuda", context=gpu) for key, value in given.items()})
        held.append(op.run(held[-1]))
        assert_close(held[-1][0].numpy(), run(model, given)[0], rtol=0, atol=1e-2)
    assert (calls("cuStreamEndCapture"), calls("cuGraphLaunch")) == (1, 5)


def test_a_stream_that_is_capturing_is_refused_and_stays_usable(gpu):
    model, feeds = CASES["chain"]
    op, driver = on_gpu(gpu, "chain"), ctypes.CDLL(os.environ.get("FERRULE_CUDA_LIBRARY", "libcuda.so.1"))
    context, stream, captured = (ctypes.c_void_p() for _ in range(3))
    non_blocking = thread_local = 1
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == driver.cuCtxPushCurrent_v2(context) == 0
    assert driver.cuStreamCreate(ctypes.byref(stream), non_blocking) == 0
    assert driver.cuStreamBeginCapture_v2(stream, thread_local) == 0
    with pytest.raises(ferrule.InvalidArgumentError, match="the stream is capturing"):
        op.run(feeds, stream=stream.value)
    assert driver.cuStreamEndCapture(stream, ctypes.byref(captured)) == 0
    assert driver.cuCtxPopCurrent_v2(ctypes.byref(context)) == 0
    assert_agree([op.run(feeds, stream=stream.value)[0].numpy()], run(model, feeds))


def test_constants_keep_their_value_in_a_locale_with_a_decimal_comma(gpu, tmp_path, monkeypatch):
    made = subprocess.run(["localedef", "-i", "de_DE", "-f", "ISO-8859-1", tmp_path / "de_DE"], capture_output=True)
    if made.returncode != 0:
        pytest.skip("the sources of the C library's locales are not installed")
    monkeypatch.setenv("LOCPATH", str(tmp_path))
    locale.setlocale(locale.LC_NUMERIC, "de_DE")
    try:
        (y,) = run(*one_node("LeakyRelu", np.float32([-4]), alpha=0.375), context=gpu, device="cuda")
    finally:
        locale.setlocale(locale.LC_NUMERIC, "C")
    assert y.tolist() == [-1.5]


def test_threads_record_and_replay_side_by_side(gpu):
    name = "residual network in float32"
    model, feeds = CASES[name]
    op = on_gpu(gpu, name)

    def serve(scale):
        given = {"x": feeds["x"] * scale}
        expected = run(model, given)[0]
        for _ in range(8):
            assert_close(op.run(given)[0].numpy(), expected, atol=1e-4)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(serve, [1, 2, 3, 4]))


def test_each_gpu_has_its_own_memory_kernels_and_handles(gpu, calls):
    name = "residual network in float32"
    model, feeds = CASES[name]
    first, second = on_gpu(gpu, name, "cuda:0"), on_gpu(gpu, name, "cuda:1")
    for op in (first, second) * 3:
        (y,) = op.run(feeds)
        assert_close(y.numpy(), run(model, feeds)[0])
    assert y.__dlpack_device__() == (2, 1)
    with pytest.raises(ferrule.Error, match="sees 2 GPUs"):
        on_gpu(gpu, name, "cuda:2")


def test_a_branch_keeps_its_values_on_the_gpu(gpu):
    branches = {
        f"{name}_branch": make_graph([node(op, "e", "r")], {}, "r") for name, op in [("then", "Neg"), ("else", "Sqrt")]
    }
    feeds = {"x": real(4), "c": np.array(False)}
    model = make_model([node("Exp", "x", "e"), node("If", "c", "y", **branches)], feeds, "y")
    assert_close(run(model, feeds, context=gpu, device="cuda", cpu_fallback=False), [np.sqrt(np.exp(feeds["x"]))])


def test_kernels_serve_all_sizes_and_are_kept_on_disk(calls, tmp_path, monkeypatch):
    monkeypatch.setenv("FERRULE_CUDA_CACHE", str(tmp_path))
    model = make_model([node("Sin", "x", "s"), node("Mul", "s x", "y")], {"x": typed("float32", "n")}, "y")

    def run_in_new_context():
        op = ferrule.compile(load(model, ferrule.Context()), device="cuda")
        for x in (real(4), real(400)):
            assert_close(op(x).numpy(), np.sin(x) * x)
        return calls("nvrtcCreateProgram")

    assert [run_in_new_context(), run_in_new_context()] == [1, 1]
    (file,) = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:-300])
    assert [run_in_new_context(), run_in_new_context()] == [2, 2]


@pytest.mark.parametrize(("m", "k", "n"), [(1, 8, 4), (4, 1, 8), (4, 8, 1)])
def test_a_product_whose_bias_cublas_calls_invalid_runs_without_the_epilogue(gpu, m, k, n):
    model, feeds = one_node("Gemm", real(m, k), real(k, n), real(n))
    assert_close(run(model, feeds, context=gpu, device="cuda", cpu_fallback=False), run(model, feeds))


def test_an_output_is_not_reused_while_another_stream_still_reads_it(gpu, calls):
    """The emulator unmaps a block as soon as the pool gives it back, and runs the reader as late as it may."""
    driver, pointer = ctypes.CDLL(os.environ["FERRULE_CUDA_LIBRARY"]), ctypes.c_void_p
    x, read = real(1000), np.zeros(1000, np.float32)
    op = ferrule.compile(load(one_node("Neg", x)[0], gpu), device="cuda")
    context, stream, non_blocking = pointer(), pointer(), 1
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == driver.cuCtxPushCurrent_v2(context) == 0
    assert driver.cuStreamCreate(ctypes.byref(stream), non_blocking) == 0

    capsule = op(x).__dlpack__(stream=stream.value)
    unwrap = ctypes.PYFUNCTYPE(ctypes.POINTER(pointer), ctypes.py_object, ctypes.c_char_p)
    address = unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")[0]
    size = ctypes.c_size_t(read.nbytes)
    assert driver.cuMemcpyDtoHAsync_v2(pointer(read.ctypes.data), pointer(address), size, stream) == 0
    frees = calls("cuMemFreeAsync")
    del capsule
    op(2 * x)
    assert calls("cuMemFreeAsync") > frees

    assert driver.cuStreamDestroy_v2(stream) == driver.cuCtxPopCurrent_v2(ctypes.byref(context)) == 0
    assert_close(read, -x)
