"""What the cases of ONNX's backend suite must give, and which of them are known to fail."""

from pathlib import Path

from ml_dtypes import bfloat16

from support import assert_close

MODES = {"optimized": True, "plain": False}

LINES = Path(__file__).with_name("onnx_known_failures.txt").read_text().splitlines()
KNOWN_FAILURES = dict(line.split(": ", 1) for line in LINES if line and not line.startswith("#"))


def reason_to_fail(case, mode):
    return KNOWN_FAILURES.get(case.name) or KNOWN_FAILURES.get(f"{case.name}-{mode}")


def assert_expected(case, outputs):
    for i, (output, expected) in enumerate(zip(outputs, case.outputs, strict=True)):
        # ONNX's own runner allows that much for bfloat16, whose steps are wider than the cases' tolerance.
        rtol = max(case.rtol, 2**-6) if getattr(expected, "dtype", None) == bfloat16 else case.rtol
        assert_close(output, expected, rtol=rtol, atol=case.atol, exact_integers=False, where=f"outputs[{i}]")
