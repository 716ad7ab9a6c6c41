"""ONNX's cases through the aarch64 wheel, and real models through the command of the aarch64 SDK."""

import pickle
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

import ferrule
from installed import packaged
from onnx_cases import shipped_cases
from onnx_expectations import MODES, assert_expected, reason_to_fail
from support import BUILD, assert_close, assert_matches, model_path, read_tensor, run, run_onnxruntime


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    with zipfile.ZipFile(packaged("-cp312-abi3-manylinux_2_28_aarch64.whl")) as archive:
        archive.extractall(folder)
    return folder


@pytest.fixture(scope="module")
def sdk(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdk")
    with tarfile.open(packaged("-linux-aarch64.tar.gz")) as archive:
        archive.extractall(folder, filter="data")
    return next(folder.iterdir())


@pytest.fixture
def command(arm, sdk, tmp_path):
    return lambda *arguments, status=0: arm.run(sdk / "bin" / "ferrule", *arguments, cwd=tmp_path, status=status)


@pytest.fixture
def run_model(command, tmp_path):
    def run_model(model, feeds, *options):
        np.savez(tmp_path / "inputs.npz", **feeds)
        command("run", model, "--input", "inputs.npz", "--output", "outputs.npz", *options)
        with np.load(tmp_path / "outputs.npz") as outputs:
            return list(outputs.values())

    return run_model


def fault_of(case, outputs):
    if isinstance(outputs, str):
        return outputs
    try:
        assert_expected(case, outputs)
    except AssertionError as error:
        return str(error)
    return None


def test_the_same_onnx_cases_pass_as_on_x86_64(arm, wheel, tmp_path):
    runs = [(case, mode) for case in shipped_cases() for mode in MODES]
    jobs = [(case.model.SerializeToString(), case.inputs, MODES[mode]) for case, mode in runs]
    (tmp_path / "cases").write_bytes(pickle.dumps(jobs))
    script = Path(__file__).with_name("run_cases.py")
    arm.run(arm.libraries / "bin" / "python", script, "cases", "results", cwd=tmp_path, PYTHONPATH=wheel)
    surprises = {}
    for (case, mode), outputs in zip(runs, pickle.loads((tmp_path / "results").read_bytes()), strict=True):
        fault = fault_of(case, outputs)
        if bool(fault) != bool(reason_to_fail(case, mode)):
            surprises[f"{case.name}-{mode}"] = fault or "it passes"
    assert not surprises, "\n".join(f"{name}: {fault[:300]}" for name, fault in surprises.items())


def published(model):
    return [read_tensor(model_path(model, f"test_data_set_0/{role}_0.pb")) for role in ("input", "output")]


@pytest.mark.parametrize(("model", "name"), [("mnist", "Input3"), ("super_resolution", "input")])
def test_published_outputs_are_matched(run_model, model, name):
    x, y = published(model)
    assert_matches(run_model(model_path(model), {name: x}), [y])


@pytest.mark.parametrize("plugins", [[], ["qlinear_add"]])
def test_an_int8_model_is_within_three_quantisation_steps(arm, run_model, plugins):
    x, y = published("shufflenet_int8")
    step = ferrule.load(model_path("shufflenet_int8")).nodes[-1].inputs[1].constant.numpy().item()
    options = [f"--plugin={arm.build}/examples/{plugin}.so" for plugin in plugins]
    (output,) = run_model(model_path("shufflenet_int8"), {"input": x}, *options)
    assert_close(np.rint(output / step), np.rint(y / step), rtol=0, atol=3)


@pytest.mark.parametrize(
    ("model", "given"),
    [
        ("yunet", {"input": np.random.default_rng(0).uniform(0, 255, (1, 3, 96, 160)).astype(np.float32)}),
        ("silero_vad", {"input": (1, 576), "state": (2, 1, 128), "sr": np.array(16000)}),
        ("gtcrn", {}),
    ],
)
def test_a_model_matches_onnx_runtime(run_model, model, given, rng):
    shapes = {value.name: tuple(value.shape) for value in ferrule.load(model_path(model)).inputs} | given
    feeds = {name: rng.random(s, np.float32) if isinstance(s, tuple) else s for name, s in shapes.items()}
    assert_matches(run_model(model_path(model), feeds), run_onnxruntime(model_path(model), feeds))


@pytest.mark.parametrize("suffix", [".ferrule", ".json", ".onnx"])
def test_a_file_that_one_cpu_saves_runs_on_the_other(command, run_model, suffix, tmp_path):
    x, y = published("mnist")
    ferrule.load(model_path("mnist")).optimize().save(tmp_path / f"from_x86{suffix}")
    assert_matches(run_model(f"from_x86{suffix}", {"Input3": x}), [y])
    command("optimize", model_path("mnist"), "--output", f"from_arm{suffix}")
    assert_matches(run(tmp_path / f"from_arm{suffix}", {"Input3": x}), [y])


def test_a_plugin_of_one_formula_passes_the_checker(arm, command):
    assert " 0 failed" in command("check", arm.build / "examples" / "softshrink.so").stdout


def test_each_cpu_refuses_the_others_plugin(arm, command, context):
    assert "another kind of CPU" in command("inspect", BUILD / "examples" / "cube.so", status=1).stderr
    with pytest.raises(ferrule.Error, match="another kind of CPU"):
        context.load_plugin(arm.build / "examples" / "cube.so")
