"""The command line as a whole, `ferrule run` and `ferrule bench`."""

import json
import re
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import onnx
import pytest

from support import (
    assert_close,
    endless_model,
    make_model,
    model_path,
    node,
    read_tensor,
    run_command,
    run_onnxruntime,
    typed,
)


@pytest.fixture
def difference(rng):
    """Writes difference.onnx, which computes a - b and a + b, and returns its inputs."""
    arrays = {name: rng.standard_normal((2, 3), np.float32) for name in "ab"}
    inputs = {name: typed("float32", "n", 3) for name in arrays}
    onnx.save(make_model([node("Sub", "a b", "d"), node("Add", "a b", "s")], inputs, "d s"), "difference.onnx")
    for name, array in arrays.items():
        np.save(f"{name}.npy", array)
    return arrays


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ([], "subcommand"),
        (["walk"], "walk"),
        (["run"], "MODEL"),
        (["run", "gate.onnx", "--fast"], "--fast"),
        (["run", "gate.onnx", "--threads", "-1"], "--threads"),
        (["optimize", "gate.onnx"], "--output"),
        (["bench", "gate.onnx", "--shape", "x=2,three"], "three"),
        (["bench", "gate.onnx", "--shape", "x=-2,3"], "negative"),
        (["check", "builtin", "--input", "x.npy"], "--model"),
        (["new", "project", "--lang", "cobol"], "cobol"),
    ],
)
def test_wrong_usage_exits_with_2(gate, arguments, named):
    assert named in run_command(*arguments, status=2).stderr


def test_help_and_version_succeed():
    assert all(name in run_command("--help").stdout for name in ["run", "inspect", "optimize", "bench", "check", "new"])
    assert re.fullmatch(r"ferrule \d+\.\d+\.\d+\n", run_command("--version").stdout)


@pytest.mark.parametrize("given", ["x=x.npy", "x.npy"])
def test_run_prints_and_writes_the_outputs(gate, given):
    printed = run_command("run", "--input", given, "gate.onnx", "--output", "y.npy").stdout
    expected = -1 / (1 + np.exp(-gate))
    assert_close(np.load("y.npy"), expected)
    shown = re.fullmatch(r"y  float32\[4,3\]  \[(.*), \.\.\.\]\n", printed)[1]
    assert_close(np.array(shown.split(", "), np.float32), expected.ravel()[:6])


@pytest.mark.parametrize("given", [["both.npz"], ["b=b.npy", "a=a.npy"], ["a=both.npz", "b=both.npz"]])
def test_inputs_go_by_name(difference, given):
    a, b = difference.values()
    np.savez("both.npz", b=b, a=a)
    run_command("run", "difference.onnx", *(f"--input={item}" for item in given), "-o", "out.npz")
    with np.load("out.npz") as outputs:
        assert_close([outputs["d"], outputs["s"]], [a - b, a + b])


def test_names_and_paths_may_hold_an_equals_sign():
    x = np.ones(2, np.float32)
    onnx.save(make_model([node("Neg", ["a=b"], "y")], {"a=b": x}, "y"), "model.onnx")
    np.save("lr=1.npy", x)
    for given in ["a=b=lr=1.npy", "lr=1.npy"]:
        assert "[-1, -1]" in run_command("run", "model.onnx", "--input", given).stdout


def test_large_integers_are_printed_exactly():
    x = np.array([2**62 + 1], np.int64)
    onnx.save(make_model([node("Identity", "x", "y")], {"x": x}, "y"), "model.onnx")
    np.save("x.npy", x)
    assert str(x[0]) in run_command("run", "model.onnx", "-i", "x.npy").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-i", "a=a.npy"], r'"b" \(float32\[n,3\]\)'),
        (["-i", "c=a.npy"], 'no input "c"; it has a, b'),
        (["-i", "a=a.npy", "-i", "a=b.npy"], "given twice"),
        (["-i", "a=absent.npy"], "absent.npy"),
        (["-i", "difference.onnx"], "not a file of arrays"),
        (["-i", "a=a.npy", "-i", "b=wide.npy"], "float64"),
        (["--plugin", "absent"], "absent"),
        (["--plugin", "./a.npy"], "a.npy"),
        (["--pass", "absent"], 'no pass "absent"'),
        (["--value", "absent"], "absent"),
        (["--device", "absent"], "absent"),
    ],
)
def test_a_failure_exits_with_1_and_names_its_cause(difference, arguments, message):
    np.save("wide.npy", np.zeros((2, 3)))
    result = run_command("run", "difference.onnx", *arguments, status=1)
    assert re.search(message, result.stderr), result.stderr
    assert result.stdout == ""


def test_an_intermediate_value_can_be_an_output(gate):
    run_command("run", "gate.onnx", "-i", "x.npy", "--value", "scaled", "-o", "scaled.npy")
    assert_close(np.load("scaled.npy"), gate)


def test_a_seed_repeats_random_numbers(faulty):
    x = np.zeros(6, np.float32)
    onnx.save(make_model([node("faulty::Noise", "x", "y")], {"x": x}, "y"), "model.onnx")
    np.save("x.npy", x)

    def draw(*seed):
        return run_command("run", "model.onnx", "-i", "x.npy", "--plugin", faulty("sound_ops"), *seed).stdout

    assert draw("--seed", 0) == draw("--seed", 0) != draw("--seed", 1)
    assert draw() != draw()


@pytest.mark.parametrize("command", [["run"], ["bench", "--seconds", "0.01"]])
def test_a_profile_has_every_kernel_with_its_device_and_plugin(faulty, command):
    x = np.ones(6, np.float32)
    nodes = [node("faulty::Product", "x x", "p", "first"), node("Softmax", "p", "y", "second")]
    onnx.save(make_model(nodes, {"x": x}, "y"), "model.onnx")
    np.save("x.npy", x)
    options = ["model.onnx", "-i", "x.npy", "--plugin", faulty("sound_ops"), "--profile", "trace.json"]
    printed = run_command(*command, *options).stdout
    first, second, *later = json.loads(Path("trace.json").read_text())["traceEvents"]
    calls = 1 + len(later) // 2
    assert calls == 1 if command == ["run"] else 5 <= calls <= 20
    assert re.search(rf"faulty::Product +cpu +faulty +{calls} ", printed)
    assert re.search(rf"Softmax +cpu +builtin +{calls} ", printed)
    assert (first["name"], first["ph"], first["args"]["node"]) == ("faulty::Product", "X", "first")
    assert first["ts"] + first["dur"] <= second["ts"] + 1e-6


def catches_interrupts(process):
    caught = re.search(r"SigCgt:\s*(\w+)", Path(f"/proc/{process.pid}/status").read_text())[1]
    return int(caught, 16) >> (signal.SIGINT - 1) & 1


def endless_run():
    onnx.save(endless_model(), "endless.onnx")
    np.save("start.npy", np.float32(1))
    return ["endless.onnx", "-i", "start.npy"]


@pytest.mark.parametrize("command", ["run", "bench"])
def test_a_timeout_ends_an_endless_loop(command):
    result = subprocess.run(["ferrule", command, *endless_run(), "--timeout", "0.05"], capture_output=True, text=True)
    assert (result.returncode, "its timeout of 50 ms" in result.stderr) == (1, True)


@pytest.mark.parametrize("command", ["run", "bench"])
def test_ctrl_c_cancels_an_endless_loop(command):
    arguments = ["ferrule", command, *endless_run()]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        try:
            while process.poll() is None and not catches_interrupts(process):
                time.sleep(0.01)
            process.send_signal(signal.SIGINT)
            assert "cancelled" in process.communicate(timeout=60)[1]
            assert process.returncode == 1
        finally:
            process.kill()


def test_bench_draws_inputs_and_carries_a_shape_over(difference):
    printed = run_command("bench", "difference.onnx", "--shape", "b=7,3", "--seconds", 0.01, "-o", "out.npz").stdout
    assert "a float32[7,3]" in printed
    assert all(re.search(rf"^{stage} +[\d.]+ [num]?s", printed, re.M) for stage in ["load", "compile", "first call"])
    assert re.search(r"^median .* \(quartiles .* to .*, \d+ calls\)", printed, re.M)
    with np.load("out.npz") as outputs:
        assert len(np.unique(outputs["d"])) == 21


@pytest.mark.parametrize("name", ["mnist", "super_resolution"])
def test_real_models_give_their_published_outputs(name):
    data = model_path(name, "test_data_set_0")
    run_command("run", model_path(name), "--input", data / "input_0.pb", "--output", "y.npy")
    assert_close(np.load("y.npy"), read_tensor(data / "output_0.pb"), atol=1e-3)


@pytest.mark.parametrize("size", [(320, 320), (96, 160)])
def test_yunet_matches_onnxruntime(rng, size):
    path, image = model_path("yunet"), rng.uniform(0, 255, (1, 3, *size)).astype(np.float32)
    np.save("image.npy", image)
    run_command("run", path, "--input", "image.npy", "--output", "out.npz")
    with np.load("out.npz") as outputs:
        actual = [outputs[output.name] for output in onnx.load(path).graph.output]
    assert_close(actual, run_onnxruntime(path, {"input": image}), atol=1e-4)
