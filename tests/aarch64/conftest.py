import subprocess

import pytest

from support import ROOT

TOOLS = ROOT / ".dev" / "aarch64-tools"
SYSTEM = TOOLS / "aarch64-conda-linux-gnu" / "sysroot"  # It has glibc 2.28, the oldest that the packages promise.


class Emulated:
    """Runs aarch64 programs on one kind of CPU."""

    build = ROOT / "build" / "aarch64"
    libraries = ROOT / ".dev" / "aarch64"
    cc = TOOLS / "bin" / "aarch64-conda-linux-gnu-gcc"

    def __init__(self, cpu):
        self.cpu = cpu

    def run(self, *command, cwd=None, status=0, **settings):
        qemu = TOOLS / "bin" / "qemu-execve-aarch64"
        environment = {
            "QEMU_CPU": self.cpu,
            "QEMU_LD_PREFIX": SYSTEM,
            "QEMU_EXECVE": qemu,
            "LD_LIBRARY_PATH": next(
                TOOLS.glob("lib/gcc/aarch64-*/*/libgcc_s.so.1")
            ).parent,  # A real system has it too.
            **settings,
        }
        result = subprocess.run([qemu, *command], cwd=cwd, env=environment, capture_output=True, text=True)
        assert result.returncode == status, result.stdout[-5000:] + result.stderr[-5000:]
        return result


@pytest.fixture(params=["cortex-a72", "neoverse-v1"])
def arm(request):
    """The first CPU has plain NEON. The second also has the dot product, and SVE."""
    return Emulated(request.param)
