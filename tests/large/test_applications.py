"""piper-tts, magika, rapidocr and fastembed give their usual results on ferrule.ort, with no change to their code."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest


# Piper magnifies rounding, as the benchmark shows between ONNX Runtime and OpenVINO. Its samples lie within 1.
@pytest.mark.parametrize(
    ("application", "tolerance"), [("speak", 1e-3), ("identify", 1e-4), ("read", 1e-4), ("embed", 1e-5)]
)
def test_an_application(application, tolerance, tmp_path):
    def run_on(runtime):
        program = Path(__file__).with_name("applications.py")
        subprocess.run([sys.executable, program, application, runtime, tmp_path / runtime], check=True)
        return pickle.loads((tmp_path / runtime).read_bytes())

    for ours, theirs in zip(run_on("ferrule"), run_on("onnxruntime"), strict=True):
        assert theirs.size > 1
        if theirs.dtype.kind == "U":
            assert ours.tolist() == theirs.tolist()
        else:
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance, strict=True)
