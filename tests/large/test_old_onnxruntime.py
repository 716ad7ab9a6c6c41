"""The execution provider in the oldest release of ONNX Runtime that it supports."""

import os
import subprocess
import sys

from support import ROOT


def test_the_provider_works_in_release_1_24(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "--no-deps", "--target", tmp_path, "onnxruntime==1.24.*"], check=True
    )
    environment = os.environ | {"PYTHONPATH": f"{tmp_path}:{os.environ['PYTHONPATH']}"}
    version = subprocess.check_output(
        [sys.executable, "-c", "import onnxruntime; print(onnxruntime.__version__)"], env=environment
    )
    assert version.startswith(b"1.24.")
    tests = ROOT / "tests" / "python" / "languages" / "test_onnxruntime_provider.py"
    subprocess.run([sys.executable, "-m", "pytest", "-q", tests], env=environment, check=True)
