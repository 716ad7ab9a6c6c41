"""The cases that the onnx package ships, with optimisation on and off. Select some with `-k test_conv`."""

from pathlib import Path

import pytest
from ml_dtypes import bfloat16

from ferrule import onnx_backend
from onnx_cases import shipped_cases
from support import assert_close

MODES = {"optimized": True, "plain": False}

LINES = Path(__file__).with_name("onnx_known_failures.txt").read_text().splitlines()
KNOWN_FAILURES = dict(line.split(": ", 1) for line in LINES if line and not line.startswith("#"))


def parameters(case, mode):
    reason = KNOWN_FAILURES.get(case.name) or KNOWN_FAILURES.get(f"{case.name}-{mode}")
    # Running a known failure is what shows that it still fails.
    marks = [pytest.mark.xfail(reason=reason, strict=True)] if reason else []
    return pytest.param(case, MODES[mode], id=f"{case.kind}-{case.name}-{mode}", marks=marks)


@pytest.mark.parametrize(("case", "optimize"), [parameters(case, mode) for case in shipped_cases() for mode in MODES])
def test_matches(case, optimize):
    outputs = onnx_backend.prepare(case.model, optimize=optimize).run(case.inputs)
    for i, (output, expected) in enumerate(zip(outputs, case.outputs, strict=True)):
        # ONNX's own runner allows that much for bfloat16, whose steps are wider than the cases' tolerance.
        rtol = max(case.rtol, 2**-6) if getattr(expected, "dtype", None) == bfloat16 else case.rtol
        assert_close(output, expected, rtol=rtol, atol=case.atol, exact_integers=False, where=f"outputs[{i}]")


def test_every_known_failure_names_a_case():
    names = {case.name + suffix for case in shipped_cases() for suffix in ("", *(f"-{mode}" for mode in MODES))}
    assert KNOWN_FAILURES.keys() <= names
