"""The GPU bundle, used as on another machine: from its own archive, with nothing of the checkout on any path."""

import os
import subprocess
import sys
import tarfile

from bare import BUILD_SETTINGS
from support import BUILD, ROOT

EMULATED = BUILD / "tests" / "cuda"


class Bundle:
    def __init__(self, scratch):
        archive = scratch / "ferrule-gpu.tar.gz"
        subprocess.run([sys.executable, ROOT / "tools/gpu/bundle.py", BUILD, archive], check=True)
        with tarfile.open(archive) as packed:
            packed.extractall(scratch, filter="tar")
        self.folder = scratch / "ferrule-gpu"

    def python(self, *arguments):
        """Returns the output. The emulator stands in for the GPU, and for the examples' machine code."""
        environment = {name: value for name, value in os.environ.items() if not BUILD_SETTINGS.match(name)}
        environment |= {
            "FERRULE_CUDA_LIBRARY": str(EMULATED / "libcuda_emulator.so"),
            "FERRULE_CUDA_CACHE": str(EMULATED / "cache"),
            "FERRULE_PLUGIN_PATH": str(EMULATED),
        }
        command = [sys.executable, *map(str, arguments)]
        result = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def run_step(self, step, *options):
        """Returns what the script prints. The emulator is slow, so the script's time limit is raised."""
        printed = self.python("run.py", "--only", step, "--seconds", 7200, *options)
        assert printed.endswith("all steps passed\n")
        return printed
