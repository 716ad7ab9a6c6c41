"""The example of batch inference on Dask, with an op from a plugin's wheel."""

import os
import subprocess
import sys

import numpy as np
import onnx

import ferrule
from support import ROOT, assert_close, make_model, node, normal, run, run_command, typed


def test_two_workers_compile_once_each(tmp_path, rng):
    run_command("new", "scaled", cwd=tmp_path)
    pip = [ROOT / ".dev" / "env" / "bin" / "python", "-m", "pip", "install", "--no-build-isolation", "--no-deps"]
    subprocess.run([*pip, "--target", tmp_path / "site", tmp_path / "scaled"], check=True)
    context = ferrule.Context()
    context.load_plugin(tmp_path / "site" / "ferrule_plugins" / "scaled.so")
    op = next(info.op for info in context.ops() if info.plugin == "scaled")

    nodes = [node("MatMul", "x w", "h"), node(op, "h", "y")]
    model, x = (
        make_model(nodes, {"x": typed("float32", "n", 16)}, "y", {"w": normal(rng, 16, 4)}),
        normal(rng, 1000, 16),
    )
    onnx.save(model, tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", x)
    example = ROOT / "examples" / "distributed" / "batch_inference.py"
    environment = os.environ | {"PYTHONPATH": f"{tmp_path / 'site'}:{os.environ['PYTHONPATH']}"}
    command = [sys.executable, example, "model.onnx", "x.npy", "y.npy", "--plugin", "scaled", "--batch", "64"]
    output = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
    assert output == "16 batches ran on 2 workers, which compiled 2 times.\n"
    assert_close([np.load(tmp_path / "y.npy")], run(model, [x], context=context))
