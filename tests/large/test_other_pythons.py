"""Wheels for other Pythons than the build's own, in environments that have nothing else."""

import os
import shutil
import subprocess

import numpy as np
import pytest

from bare import SYSTEM
from support import BUILD, ROOT, assert_matches, model_path, run_onnxruntime

pytestmark = pytest.mark.skipif(not shutil.which("micromamba"), reason="micromamba installs the other Pythons")

# Eight threads share a cached op, its input, and one result, with a size of their own in each call.
PROGRAM = """
import sys, threading, numpy as np, ferrule, ferrule.ort
from concurrent.futures import ThreadPoolExecutor

model, plugin = sys.argv[1:]
ferrule.load_plugin(plugin)
op, x = ferrule.compile(model), np.load("x.npy")
cube = ferrule.compile(ferrule.trace(lambda x: ferrule.ops.example.Cube(x), ferrule.Type("float32", [None])))
shared, start = op(x), threading.Barrier(8)

def work(number):
    start.wait()
    for i in range(300):
        assert np.array_equal(op.run([x])[0], shared)
        assert cube(np.full(i % 40 + number, 2, np.float32)).tolist() == [8] * (i % 40 + number)

with ThreadPoolExecutor(8) as pool:
    list(pool.map(work, range(8)))
np.save("y.npy", ferrule.ort.InferenceSession(model).run(None, {op.graph.input_names[0]: x})[0])
print(np.__version__[0], getattr(sys, "_is_gil_enabled", lambda: True)())
"""


def create_python(package, prefix):
    subprocess.run(["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", package, "pip"], check=True)
    return prefix / "bin" / "python"


def build_wheel(python, folder):
    """With the flags of the usual build, ccache has everything but the Python module."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    command = [
        python,
        "-m",
        "pip",
        "wheel",
        "-q",
        "--no-deps",
        "-w",
        folder,
        "-C",
        "cmake.define.FERRULE_WERROR=ON",
        ROOT,
    ]
    subprocess.run(command, env=environment, check=True)
    (wheel,) = folder.glob("ferrule-*.whl")
    return wheel


def run_program(python, requirements, folder, rng):
    SYSTEM.run(python, "-m", "pip", "install", "-q", *requirements)
    np.save(folder / "x.npy", x := rng.random((1, 1, 28, 28), np.float32))
    printed = SYSTEM.run(python, "-c", PROGRAM, model_path("mnist"), BUILD / "examples" / "cube.so", cwd=folder)
    assert_matches([np.load(folder / "y.npy")], run_onnxruntime(model_path("mnist"), {"Input3": x}))
    return printed


@pytest.fixture(scope="module")
def stable_wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stable")
    return build_wheel(create_python("python=3.12", folder / "python"), folder)


@pytest.mark.parametrize(("version", "numpy"), [("3.12", "1.26"), ("3.13", "2"), ("3.14", "2")])
def test_one_wheel_serves_each_python_from_3_12(version, numpy, stable_wheel, tmp_path, rng):
    assert "-cp312-abi3-" in stable_wheel.name
    python = create_python(f"python={version}", tmp_path / "python")
    assert run_program(python, [stable_wheel, f"numpy=={numpy}.*"], tmp_path, rng) == f"{numpy[0]} True"


def test_a_free_threaded_python_keeps_the_gil_off(tmp_path, rng):
    python = create_python("python-freethreading=3.14", tmp_path / "python")
    assert run_program(python, [build_wheel(python, tmp_path)], tmp_path, rng) == "2 False"
