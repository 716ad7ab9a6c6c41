"""The steps of the GPU bundle that need neither a GPU nor PyTorch. tests/large has those that need PyTorch."""

import ast
import shutil
import sys

import pytest

from bare import SYSTEM
from cuda_cases import CASES
from gpu_bundle import EMULATED, Bundle
from support import ROOT

pytestmark = pytest.mark.skipif(not EMULATED.exists(), reason="the plugin cuda is not built: there is no CUDA Toolkit")


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return Bundle(tmp_path_factory.mktemp("bundle"))


def imports_of(script):
    """Those inside functions too."""
    for statement in ast.walk(ast.parse(script.read_text())):
        if isinstance(statement, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            yield statement.module.partition(".")[0]


def test_every_module_of_the_checkout_that_a_script_imports_is_there(bundle):
    scripts = list(bundle.folder.glob("*.py"))
    imported = {name for script in scripts for name in imports_of(script)} - sys.stdlib_module_names
    ours = {path.stem for folder in ("tools", "bench", "tests/python") for path in (ROOT / folder).glob("*.py")}
    assert imported & {*ours, "ferrule"} <= {script.stem for script in scripts}
    bundle.python("-c", "import run, networks, make_models")


def test_the_binaries_take_no_library_from_the_checkout(bundle):
    for binary in [*bundle.folder.glob("bin/*"), *bundle.folder.glob("lib/ferrule/*")]:
        SYSTEM.assert_self_contained(binary, bundle.folder)


def test_the_step_device_passes(bundle):
    assert "PASSED" in bundle.run_step("device")


@pytest.mark.parametrize(("step", "folder", "count"), [("onnx", "onnx", 1500), ("kernels", "own", len(CASES))])
def test_a_step_passes_on_a_sample_of_its_cases(bundle, step, folder, count):
    """The other tests here run the cases themselves."""
    cases = sorted((bundle.folder / "cases" / folder).iterdir())
    assert len(cases) >= count
    for case in set(cases) - set(cases[:: len(cases) // 12]):
        shutil.rmtree(case)
    assert "agree, wholly on the device" in bundle.run_step(step)
