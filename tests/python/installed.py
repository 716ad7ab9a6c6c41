"""What must work wherever Ferrule is installed: a real model and a plugin, from one thread and from eight."""

import shlex

import numpy as np

import ferrule
from support import ROOT, assert_matches, model_path, run_onnxruntime

# Eight threads share a cached op, its input, and one result, with a size of their own in each call.
PROGRAM = """
import sys, threading, numpy as np, ferrule, ferrule.ort
from concurrent.futures import ThreadPoolExecutor

model = sys.argv[1]
ferrule.load_plugin("./cube.so")
op, x = ferrule.compile(model), np.load("x.npy")
cube = ferrule.compile(ferrule.trace(lambda x: ferrule.ops.example.Cube(x), ferrule.Type("float32", [None])))
from_one_thread, start = op(x), threading.Barrier(8)

def work(number):
    start.wait()
    for i in range(300):
        assert np.array_equal(op.run([x])[0], from_one_thread)
        assert cube(np.full(i % 40 + number, 2, np.float32)).tolist() == [8] * (i % 40 + number)

with ThreadPoolExecutor(8) as pool:
    list(pool.map(work, range(8)))
np.save("y.npy", ferrule.ort.InferenceSession(model).run(None, {op.graph.input_names[0]: x})[0])
gil = getattr(sys, "_is_gil_enabled", lambda: True)()
print(f"Python 3.{sys.version_info.minor}, NumPy {np.__version__[0]}, GIL {'on' if gil else 'off'}")
"""


def packaged(ending):
    """The file in dist/ whose name has this after the version."""
    (path,) = (ROOT / "dist").glob(f"ferrule-{ferrule.__version__}{ending}")
    return path


def run_model_and_plugin(bare, rng):
    """Returns a line that says what it ran on."""
    flags = shlex.split(bare.run("python", "-m", "ferrule", "--cflags"))
    bare.run("cc", "-shared", "-fPIC", *flags, ROOT / "examples/extensions/cube/cube.c", "-o", "cube.so")
    np.save(bare.folder / "x.npy", x := rng.random((1, 1, 28, 28), np.float32))
    printed = bare.run("python", "-c", PROGRAM, model_path("mnist"))
    assert_matches([np.load(bare.folder / "y.npy")], run_onnxruntime(model_path("mnist"), {"Input3": x}))
    return printed
