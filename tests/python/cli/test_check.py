"""The report and the options of `ferrule check`. What it catches is pinned in tests/faulty_plugins."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from support import run_command


def passed_checks(report):
    return set(re.findall(r"^  passed: ([a-z ]+?)(?: \(|$)", report, re.M))


@pytest.mark.parametrize(
    ("op", "own_checks"),
    [
        ("Product", {"pure", "commutative", "in place", "decomposition", "gradient"}),
        ("faulty::Noise", {"random"}),
        ("Count", {"state"}),
        ("Subtract", {"mutation"}),
    ],
)
def test_an_op_gets_the_checks_that_it_calls_for(faulty, op, own_checks):
    report = run_command("check", faulty("sound_ops"), "--op", op, "--verbose").stdout
    common = {"binary", "load", "unload", "runs", "inference", "constants", "concurrency"}
    assert passed_checks(report) == common | {"inputs unchanged", "outputs written", "bounds"} | own_checks
    assert len(re.findall("^op ", report, re.M)) == 1
    assert not list(Path().iterdir())


def test_a_crash_is_a_finding_with_its_inputs(faulty, monkeypatch):
    # In a sanitized build too, the crash should be a signal.
    monkeypatch.setenv("ASAN_OPTIONS", "handle_segv=0", prepend=":")
    result = run_command("check", faulty("crashes_on_rank_0"), status=1)
    assert "found faults in op faulty::Product\n" in result.stderr
    assert "op faulty::Subtract: ok" in result.stdout
    with np.load(re.search(r"crashed.*inputs saved in (.*)", result.stdout)[1]) as inputs:
        assert {name: array.shape for name, array in inputs.items()} == {"A": (), "B": ()}


def test_the_other_checks_go_on_after_a_crash(faulty):
    report = run_command("check", faulty("gradient_crashes"), "--op", "Product", "-v", status=1).stdout
    assert {"inference", "concurrency", "bounds", "unload"} <= passed_checks(report)


def test_what_the_binary_needs_agrees_with_readelf(faulty):
    report = run_command("check", faulty("sound_ops"), "--op", "Count").stdout
    elf = subprocess.run(["readelf", "-dV", faulty("sound_ops")], capture_output=True, text=True, check=True).stdout
    libraries = ", ".join(re.findall(r"NEEDED.*\[(.*)\]", elf))
    newest = max(re.findall(r"GLIBC_([\d.]+)", elf), key=lambda version: [*map(int, version.split("."))])
    assert f"needs libraries: {libraries}\n" in report
    assert f"needs versions: GLIBC_{newest}\n" in report


@pytest.mark.parametrize("kept", [0, 20, 3000])
def test_a_truncated_library_fails_to_load(faulty, kept):
    Path("cut.so").write_bytes(faulty("sound_ops").read_bytes()[:kept])
    assert "failed: load" in run_command("check", "./cut.so", status=1).stdout


def test_a_filter_must_name_something(faulty):
    assert 'no op "Relu"' in run_command("check", faulty("sound_ops"), "--op", "Relu", status=1).stderr
    assert 'no pass "absent"' in run_command("check", faulty("sound_pass"), "--pass", "absent", status=1).stderr


def test_the_first_value_to_diverge_in_a_model_is_named(gate, faulty):
    options = ["--model", "gate.onnx", "--input", "x.npy"]
    assert "0 failed, 0 not checked" in run_command("check", faulty("sound_pass"), *options).stdout
    report = run_command("check", faulty("pass_is_wrong"), *options, status=1).stdout
    found, expected, saved = re.search(
        r'diverge, "gate", is (\S+) at \[0,0\], not (\S+) .*saved in (.*)', report
    ).groups()
    assert (float(found), float(expected)) == pytest.approx(1 / (1 + np.exp([gate[0, 0], -gate[0, 0]])), rel=1e-5)
    with np.load(saved) as inputs:
        np.testing.assert_array_equal(inputs["x"], np.load("x.npy"))


def test_a_tolerance_admits_a_lossy_pass_but_not_a_wrong_one(faulty):
    run_command("check", faulty("pass_is_lossy"), "--tolerance", 0.01)
    run_command("check", faulty("pass_is_wrong"), "--tolerance", 0.01, status=1)
