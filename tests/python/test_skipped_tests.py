"""The count with which `./dev test` ends."""

import os
import shutil
import subprocess
import sys

import skipped_tests
from support import ROOT

TESTS = """
import os, pytest

@pytest.mark.parametrize("name", ["a b", "c"])
def test_drawing(name):
    if "HAS_TOOL" not in os.environ:
        pytest.skip("the tool is not installed")

@pytest.mark.skip(reason="there is no GPU")
def test_gpu(): ...

@pytest.mark.xfail
def test_known_failure():
    assert False
"""
CPP_LOG = """<testsuites><testsuite><testcase name="a"/>
<testcase name="b"><skipped message="a.cpp:3&#x0A;there is no GPU&#x0A;"/></testcase></testsuite></testsuites>"""


def test_skips_are_counted_by_reason_and_can_be_run_again(tmp_path, monkeypatch):
    shutil.copy(ROOT / "tests/conftest.py", tmp_path)
    (tmp_path / "test_sample.py").write_text(TESTS)
    (logs := tmp_path / "logs").mkdir()
    assert skipped_tests.summary(logs) == "No test was skipped."

    (logs / "cpp.xml").write_text(CPP_LOG)
    monkeypatch.setenv("FERRULE_SKIP_LOGS", os.fspath(logs))
    subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, check=True)
    expected = ["4 tests were skipped:", "     2  the tool is not installed", "     2  there is no GPU"]
    assert skipped_tests.summary(logs).splitlines() == expected

    monkeypatch.setenv("HAS_TOOL", "1")
    monkeypatch.setattr(skipped_tests, "ROOT", tmp_path)
    assert skipped_tests.run_again(logs) == 0
    assert skipped_tests.summary(logs).splitlines() == ["2 tests were skipped:", "     2  there is no GPU"]
