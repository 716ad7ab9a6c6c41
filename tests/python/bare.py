"""Running commands as on a machine that has the system's tools and no conda."""

import os
import re
import subprocess
import sys
from pathlib import Path

BUILD_SETTINGS = re.compile("CC$|CXX$|CMAKE_|CONDA|FERRULE_|LD_|PKG_CONFIG|PYTHON")


class System:
    folder = None
    path = "/usr/bin:/bin"

    def run(self, *command, cwd=None):
        environment = {name: value for name, value in os.environ.items() if not BUILD_SETTINGS.match(name)}
        options = {"cwd": cwd or self.folder, "env": environment | {"PATH": self.path}}
        result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout.strip()

    def assert_self_contained(self, binary, folder):
        """Each library that it loads is in `folder`, or is the system's."""
        listed = self.run("ldd", binary)
        assert "not found" not in listed, listed
        for library in re.findall(r"=> (.+) \(0x", listed):
            assert any(Path(library).resolve().is_relative_to(place) for place in (folder, "/usr", "/lib")), listed


class Bare(System):
    """A new virtual environment, by default of the system's Python. Commands run in `folder`."""

    def __init__(self, folder, python="python3"):
        self.folder, self.path = folder, f"{folder}/venv/bin:{System.path}"
        folder.mkdir()
        self.run(python, "-m", "venv", "--without-pip", "venv")

    def pip(self, *arguments):
        return self.run(sys.executable, "-m", "pip", "--python", self.folder / "venv/bin/python", *arguments)

    def install(self, *requirements):
        self.pip("install", "--no-compile", *requirements)

    def python(self, code):
        return self.run("python", "-c", f"import ferrule; {code}")


SYSTEM = System()
