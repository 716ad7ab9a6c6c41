"""The runtimes that Ferrule is compared with, each at its best settings."""

import importlib.metadata
import importlib.util
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

Feeds = dict[str, Any]
Runner = Callable[[Feeds], Sequence[Any]]
ONNX_RUNTIME, OPENVINO = "ONNX Runtime", "OpenVINO"

CPU_INFO = Path("/proc/cpuinfo").read_text()
CPU_FLAGS = set(CPU_INFO.split())
HAS_VNNI = not CPU_FLAGS.isdisjoint({"avx512_vnni", "avx_vnni", "asimddp"})
HAS_OPENVINO = importlib.util.find_spec("openvino") is not None


def describe_cpu() -> str:
    name = re.findall(r"^model name\s*: (.*)", CPU_INFO, re.M) or ["an unnamed CPU"]
    features = [flag for flag in ("avx2", "avx512f", "avx512_vnni", "amx_int8") if flag in CPU_FLAGS]
    return f"{name[0]} ({', '.join(features)})"


def describe_setting() -> str:
    """The peers' versions, and the CPU."""
    versions = [f"{ONNX_RUNTIME} {onnxruntime.__version__}"]
    versions += [f"{OPENVINO} {importlib.metadata.version('openvino')}"] if HAS_OPENVINO else []
    return f"{' and '.join(versions)}, on {describe_cpu()}"


def onnxruntime_library() -> Path:
    (library,) = Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so*")
    return library


def onnxruntime_session(model: Path | bytes, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.log_severity_level = 3
    # Its threads spin during a run, which is its fastest, but not afterwards, which would take a core from Ferrule.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # Without VNNI, its default int8 products saturate. Ferrule's are exact on every CPU.
    options.add_session_config_entry("session.x64quantprecision", str(int(not HAS_VNNI)))
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def onnxruntime_runner(model: Path | bytes, threads: int) -> Runner:
    session = onnxruntime_session(model, threads)
    return lambda feeds: list(session.run(None, feeds))


def openvino_runner(model: Path, threads: int) -> Runner:
    import openvino

    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    request = openvino.Core().compile_model(str(model), "CPU", settings).create_infer_request()
    return lambda feeds: list(request.infer(feeds, share_inputs=True, share_outputs=True).to_tuple())


def open_peers(model: Path, threads: int, feeds: Feeds, *, quantized: bool = False) -> dict[str, Runner]:
    """ONNX Runtime, and OpenVINO if it is installed and can run the model, with int8 sums that do not saturate."""
    peers = {ONNX_RUNTIME: onnxruntime_runner(model, threads)}
    if HAS_OPENVINO and (HAS_VNNI or not quantized):
        try:
            (runner := openvino_runner(model, threads))(feeds)
            peers[OPENVINO] = runner
        except RuntimeError:
            print(f"{OPENVINO} cannot run {model.name}.", file=sys.stderr)
    return peers


def check_outputs(outputs: Sequence[Any], expected: Sequence[Any], tolerance: float) -> None:
    """`tolerance` is a share of each output's largest magnitude."""
    for output, reference in zip(outputs, expected, strict=True):
        largest = float(np.abs(reference.astype(float)).max(initial=0))
        np.testing.assert_allclose(np.asarray(output), reference, rtol=0, atol=tolerance * largest, strict=True)
