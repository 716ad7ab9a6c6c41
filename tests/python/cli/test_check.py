"""The report and the options of `ferrule check`. What it catches is pinned in tests/faulty_plugins."""

import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest

from support import ROOT, SANITIZED, run_command

# For each check, the ops and passes of mistakes.cpp that it must fail.
MISTAKES = {
    "tile": """TileDiffers TileIgnoresItsAttribute TileSkipsItsTail TileIsWrongInPlace TileIsWrongForLargeInputs
        TileOverruns TileIsNotElementwise""",
    "cuda expression": "CudaDiffers CudaIsWrongForLargeInputs",
    "layout": "LayoutKeepsItsAxis LayoutForgetsItsOutput KernelIgnoresItsLayout",
    "quantised form": """QuantizedForgetsItsZeroPoint QuantizedAssumesOneScale QuantizedDoesNotSaturate
        QuantizedComputesOnBytes""",
    "epilogue": "EpilogueMissesAnElement EpilogueRunsTwice",
    "tasks": "TasksShareScratch TasksIgnoreWhereTheyBegin",
    "dtypes": "ReadsAnotherDtype ReadsIntegersAsFloats KernelsDisagree ReadsNarrowIndicesAsWide",
    "declared dtypes": "DtypeHasNoKernel DecompositionDeclinesADtype",
    "precision": "PrecisionWithoutHalves",
    "kernels": "KernelIsNeverReached KernelIsShadowed",
    "open shapes": "KernelMissesOpenShapes",
    "runs": "HasNoInference",
    "gradient": "GradientForgetsABroadcast GradientSuitsOnlySquares",
    "decomposition": "DecompositionSuitsOnlyMatrices",
    "verifies": "ExampleMatchesNothing PatternHasATypo SignatureChangeIsUndeclared",
    "results": "RootsAreSwapped SignatureChangeSpoilsResults",
}


def passed_checks(report):
    return set(re.findall(r"^  passed: ([a-z ]+?)(?: \(|$)", report, re.M))


@pytest.mark.parametrize(
    ("op", "own_checks"),
    [
        ("Product", {"pure", "commutative", "in place", "decomposition", "gradient", "dtypes", "open shapes"}),
        ("faulty::Noise", {"random"}),
        ("Count", {"state", "dtypes"}),
        ("Subtract", {"mutation", "dtypes"}),
    ],
)
def test_an_op_gets_the_checks_that_it_calls_for(faulty, op, own_checks):
    report = run_command("check", faulty("sound_ops"), "--op", op, "--verbose").stdout
    common = {"binary", "load", "unload", "runs", "inference", "constants", "concurrency", "tasks"}
    common |= {"declared dtypes"}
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


@pytest.mark.parametrize(
    ("version", "warns"), [("GLIBCXX_3.4.9", False), ("GLIBCXX_3.4.31", True), ("CXXABI_1.3.15", True)]
)
def test_a_library_that_needs_a_newer_system_than_ferrule_gets_a_warning(version, warns, tmp_path):
    (tmp_path / "new.c").write_text("int is_new;")
    (tmp_path / "new.map").write_text(f"{version} {{ is_new; }};")
    (tmp_path / "use.c").write_text("extern int is_new; int use(void) { return is_new; }")
    flags = subprocess.check_output(["pkg-config", "--cflags", "ferrule"], text=True)
    for arguments in (
        ["new.c", "-Wl,--version-script=new.map", "-o", "libnew.so"],
        [
            *shlex.split(flags),
            ROOT / "examples/extensions/cube/cube.c",
            "use.c",
            tmp_path / "libnew.so",
            "-o",
            "cube.so",
        ],
    ):
        subprocess.run(["gcc", "-shared", "-fPIC", *arguments], cwd=tmp_path, check=True)
    assert (f"warning: it needs {version}, so" in run_command("check", tmp_path / "cube.so").stdout) == warns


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


@pytest.mark.parametrize("seed", range(1, 2 if SANITIZED else 11))
def test_each_planted_mistake_is_caught_by_its_check(faulty, seed):
    report = run_command("check", faulty("mistakes"), "--seed", seed, status=1).stdout
    sections = re.findall(r"^(?:op mistake::|pass )(\w+): .*\n((?:  .*\n)*)", report, re.M)
    failed = {name: set(re.findall(r"^  failed: ([a-z ]+?)(?: \(|:)", lines, re.M)) for name, lines in sections}
    planted = {name: check for check, names in MISTAKES.items() for name in names.split()}
    assert [name for name, check in planted.items() if check not in failed[name]] == [], report
    assert {name for name in failed if not name.startswith("Sound")} == set(planted)
    assert {name for name, checks in failed.items() if checks} == set(planted), report


def test_a_cuda_expression_is_not_checked_without_a_compiler(faulty, monkeypatch):
    monkeypatch.setenv("CXX", "absent")
    report = run_command("check", faulty("mistakes"), "--op", "CudaDiffers").stdout
    assert re.search("not checked: cuda expression .* needs a GPU, or a C.. compiler", report)


def test_bench_times_an_op_and_a_pass(faulty, gate):
    ratio = r"\d.*, against \d.* {}: [\d.]+ of the time"
    report = run_command("check", faulty("sound_ops"), "--op", "Product", "--bench").stdout
    assert re.search(r"  time \(float32\[\d+,3\]\): " + ratio.format("by the decomposition"), report)
    report = run_command("check", faulty("sound_pass"), "--model", "gate.onnx", "--bench").stdout
    assert re.search(r"  time \(the model\): " + ratio.format("without the pass"), report)
