"""The steps of the GPU bundle that need PyTorch, from its own archive and on the emulator."""

import pytest

from gpu_bundle import EMULATED, Bundle

pytestmark = pytest.mark.skipif(not EMULATED.exists(), reason="the plugin cuda is not built: there is no CUDA Toolkit")


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return Bundle(tmp_path_factory.mktemp("bundle"))


def test_the_step_networks_passes(bundle):
    assert "1 agree" in bundle.run_step("networks", "--networks", "minilm.float16")


def test_the_step_benchmark_passes(bundle):
    printed = bundle.run_step("benchmark", "--networks", "resnet50.float16")
    assert "PyTorch on the CPU" in printed and "bare cuBLASLt" in printed
