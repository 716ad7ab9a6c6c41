"""These tests run the plugin on the emulator, or with FERRULE_TEST_GPU=1, on a real GPU."""

import ctypes
import os

import pytest

import ferrule
from support import BUILD

EMULATOR = BUILD / "tests" / "cuda" / "libcuda_emulator.so"
COUNTED = [
    "launch",
    "cuGraphLaunch",
    "cuMemFreeAsync",
    "cuStreamEndCapture",
    "cudnnBackendExecute",
    "cublasLtMatmul",
    "nvrtcCreateProgram",
]


@pytest.fixture(autouse=True)
def _cuda(monkeypatch):
    if not EMULATOR.exists():
        pytest.skip("the plugin cuda is not built: there is no CUDA Toolkit")
    if not os.environ.get("FERRULE_TEST_GPU"):
        monkeypatch.setenv("FERRULE_CUDA_LIBRARY", str(EMULATOR))
        monkeypatch.setenv("FERRULE_CUDA_CACHE", str(EMULATOR.parent / "cache"))
        monkeypatch.setenv("FERRULE_PLUGIN_PATH", str(EMULATOR.parent), prepend=os.pathsep)


@pytest.fixture(scope="session")
def gpu():
    """One context for most tests, so that they share its compiled kernels."""
    return ferrule.Context()


@pytest.fixture
def calls():
    """A function that gives how often the emulator's entry point of some name has been called in this test."""
    if os.environ.get("FERRULE_TEST_GPU"):
        pytest.skip("only the emulator counts calls")
    count = ctypes.CDLL(str(EMULATOR)).emulator_count
    before = {name: count(name.encode()) for name in COUNTED}
    return lambda name: count(name.encode()) - before[name]
