"""The execution provider in the oldest release of ONNX Runtime that it supports, and on ONNX's backend suite."""

import os
import subprocess
import sys

import onnxruntime

import ferrule
from onnx_cases import shipped_cases
from support import ROOT, assert_close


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


def test_each_case_that_onnx_runtime_runs_gives_its_result_or_the_expected_one():
    name, compared = "FerruleExecutionProvider", 0
    onnxruntime.register_execution_provider_library(name, ferrule.onnxruntime_library())
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1

    def run_on(providers, case):
        session = onnxruntime.InferenceSession(
            case.model.SerializeToString(), options, providers, enable_fallback=False
        )
        return session.run(None, case.feeds)

    for case in shipped_cases():
        if "bernoulli" in case.name or "training_dropout" in case.name:  # Their results are random.
            continue
        try:
            theirs = run_on(None, case)
        except Exception:
            continue
        # The tolerance is for float16. The backend suite holds the same kernels to each case's own.
        ours = run_on([(name, {"threads": "1"})], case)
        try:
            assert_close(ours, theirs, rtol=1e-2, atol=1e-3)
        except AssertionError:
            assert_close(ours, case.outputs, rtol=1e-2, atol=1e-3, where=case.name)
        compared += 1
    assert compared > 1600
