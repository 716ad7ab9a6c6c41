"""timing.py FOLDER SUBJECT: times a network from there against PyTorch, or `product` against bare cuBLASLt.

Each figure is the median of warm calls whose arrays are on the GPU, and each call is waited for. It fails if a ratio is
over its target. On the emulator it only rehearses: PyTorch runs on the CPU, and nothing is judged.
"""

import ctypes
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from ctypes import byref, c_float, c_int, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

import networks
import numpy as np
import torch
from onnx import TensorProto, helper

EMULATOR = os.environ.get("FERRULE_CUDA_LIBRARY")
SECONDS = 0.01 if EMULATOR else 1


def median_time(call: Callable[[], Any], wait: Callable[[], Any]) -> float:
    """The first few calls only warm up."""
    times: list[float] = []
    while len(times) < 5 or sum(times[3:]) < SECONDS:
        start = time.perf_counter()
        call()
        wait()
        times.append(time.perf_counter() - start)
    return statistics.median(times[3:])


def time_ferrule(case: Path, names: list[str]) -> float:
    inputs = [f"--input={name}={case}/test_data_set_0/input_{i}.pb" for i, name in enumerate(names)]
    options = ["--device=cuda", "--no-cpu-fallback", f"--seconds={SECONDS}"]
    command = [str(Path(__file__).parent / "bin/ferrule"), "bench", str(case / "model.onnx"), *inputs, *options]
    report = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    ((number, unit),) = re.findall(r"median +(\S+) (\S+)", report)
    return float(number) * {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1}[unit]


def judge(subject: str, ours: float, peer: str, theirs: float, target: float) -> bool:
    met = ours / theirs <= target
    verdict = "not judged" if EMULATOR else "met" if met else "MISSED"
    times = f"{subject}: {ours * 1e3:.3f} ms; {peer}: {theirs * 1e3:.3f} ms"
    print(f"{times}; ratio {ours / theirs:.2f}, target {target}: {verdict}", flush=True)
    return met or bool(EMULATOR)


def unmasked(module: Any, x: Any) -> Any:
    """In a capture, Transformers gives BERT a mask of ones, which slows it, or reads that mask, which fails."""
    return module(x) if x.ndim == 4 else module.encoder(module.embeddings(x))


@torch.inference_mode()  # type: ignore[untyped-decorator]
def compare_with_torch(folder: Path, name: str) -> bool:
    module, inputs = networks.make(name)
    ours = time_ferrule(folder / name, list(inputs))
    (x,) = inputs.values()
    if EMULATOR:
        return judge(name, ours, "PyTorch on the CPU", median_time(lambda: unmasked(module, x), lambda: None), 0.5)

    torch.backends.cudnn.benchmark = True
    module, x = module.cuda(), x.cuda()
    if x.ndim == 4:
        module, x = module.to(memory_format=torch.channels_last), x.contiguous(memory_format=torch.channels_last)
    with torch.cuda.stream(torch.cuda.Stream()):  # Capturing wants its warm-up on a side stream.
        torch.cuda.synchronize()
        beats_eager = judge(name, ours, "PyTorch eager", median_time(lambda: module(x), torch.cuda.synchronize), 0.5)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        unmasked(module, x)
    return (
        judge(name, ours, "PyTorch's CUDA graph", median_time(graph.replay, torch.cuda.synchronize), 1) and beats_eager
    )


def bare_product(a: Any, b: Any) -> tuple[Callable[[], None], Callable[[], None]]:
    """Functions that queue a square float16 product by cuBLASLt's first choice of algorithm, and wait for it."""
    driver, blas = ctypes.CDLL(EMULATOR or "libcuda.so.1"), ctypes.CDLL(EMULATOR or "libcublasLt.so.13")

    def call(function: Any, *arguments: Any) -> None:
        if status := function(*arguments):
            raise RuntimeError(f"{function.__name__} failed with status {status}")

    def create(function: Any, *arguments: Any) -> c_void_p:
        made = c_void_p()
        call(function, byref(made), *arguments)
        return made

    call(driver.cuInit, 0)
    call(driver.cuCtxPushCurrent_v2, create(driver.cuDevicePrimaryCtxRetain, 0))
    stream, size, room = create(driver.cuStreamCreate, 0), len(a), c_size_t(32 << 20)
    left, right, result = (create(driver.cuMemAlloc_v2, c_size_t(a.nbytes)) for _ in range(3))
    workspace = create(driver.cuMemAlloc_v2, room)
    for target, source in ((left, a), (right, b)):
        call(driver.cuMemcpyHtoDAsync_v2, target, c_void_p(source.ctypes.data), c_size_t(source.nbytes), stream)

    compute_32f, real_32f, real_16f, most_workspace = 68, 0, 2, 1  # From the headers' enums.
    handle, operation = create(blas.cublasLtCreate), create(blas.cublasLtMatmulDescCreate, compute_32f, real_32f)
    layout = create(blas.cublasLtMatrixLayoutCreate, real_16f, c_uint64(size), c_uint64(size), c_int64(size))
    preference, choice, count = create(blas.cublasLtMatmulPreferenceCreate), (c_uint64 * 12)(), c_int()
    call(blas.cublasLtMatmulPreferenceSetAttribute, preference, most_workspace, byref(room), c_size_t(8))
    call(blas.cublasLtMatmulAlgoGetHeuristic, handle, operation, *[layout] * 4, preference, 1, choice, byref(count))
    factors = (byref(c_float(1)), right, layout, left, layout, byref(c_float(0)), result, layout, result, layout)
    return (
        lambda: call(blas.cublasLtMatmul, handle, operation, *factors, choice, workspace, room, stream),
        lambda: call(driver.cuStreamSynchronize, stream),
    )


def compare_with_cublas(folder: Path) -> bool:
    size = 64 if EMULATOR else 8192
    a, b = np.random.default_rng(0).standard_normal((2, size, size), np.float32).astype(np.float16)
    ports = [helper.make_tensor_value_info(name, TensorProto.FLOAT16, a.shape) for name in "aby"]
    graph = helper.make_graph([helper.make_node("MatMul", ["a", "b"], ["y"])], "product", ports[:2], ports[2:])
    networks.write_case(
        folder / "product", [a, b], helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    )
    bare = bare_product(a, b)
    # By turns, since the clock falls as the chip warms up.
    ours, theirs = zip(*[(time_ferrule(folder / "product", ["a", "b"]), median_time(*bare)) for _ in range(3)])
    return judge(
        f"float16 product of size {size}", statistics.median(ours), "bare cuBLASLt", statistics.median(theirs), 1.03
    )


def main() -> None:
    folder, subject = Path(sys.argv[1]), sys.argv[2]
    sys.exit(not (compare_with_cublas(folder) if subject == "product" else compare_with_torch(folder, subject)))


if __name__ == "__main__":
    main()
