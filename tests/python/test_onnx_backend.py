"""The cases that the onnx package ships, with optimisation on and off. Select some with `-k test_conv`."""

import pytest

from ferrule import onnx_backend
from onnx_cases import shipped_cases
from onnx_expectations import KNOWN_FAILURES, MODES, assert_expected, reason_to_fail


def parameters(case, mode):
    reason = reason_to_fail(case, mode)
    # Running a known failure is what shows that it still fails.
    marks = [pytest.mark.xfail(reason=reason, strict=True)] if reason else []
    return pytest.param(case, MODES[mode], id=f"{case.kind}-{case.name}-{mode}", marks=marks)


@pytest.mark.parametrize(("case", "optimize"), [parameters(case, mode) for case in shipped_cases() for mode in MODES])
def test_matches(case, optimize):
    assert_expected(case, onnx_backend.prepare(case.model, optimize=optimize).run(case.inputs))


def test_every_known_failure_names_a_case():
    names = {case.name + suffix for case in shipped_cases() for suffix in ("", *(f"-{mode}" for mode in MODES))}
    assert KNOWN_FAILURES.keys() <= names
