"""The backend that pip calls: scikit-build-core, given a compiler and libraries where the machine has none."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from scikit_build_core import build as scikit
from scikit_build_core.build import build_sdist, get_requires_for_build_sdist, prepare_metadata_for_build_wheel

__all__ = [
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_wheel",
]

Settings = dict[str, str | list[str]] | None

ROOT = Path(__file__).resolve().parents[2]
TOOLCHAIN = ROOT / ".dev" / "toolchain"
END_OF_BUILD_PACKAGES = "# --- pip's build installs only what is above this line"
INSTALLER = ["py-rattler>=0.30,<1", "pyyaml"]


def say(message: str) -> None:
    """pip hides what a build prints unless it is run with -v, so this goes straight to the terminal if there is one."""
    print(f"ferrule: {message}", file=sys.stderr, flush=True)
    if not sys.stderr.isatty():
        with suppress(OSError), Path("/dev/tty").open("w") as terminal:
            print(f"\nferrule: {message}", file=terminal)


def has_python_headers() -> bool:
    return Path(sysconfig.get_path("include"), "Python.h").exists()


def what_is_missing() -> str | None:
    """Why Ferrule cannot be built with what this machine has, if it cannot."""
    if not has_python_headers():
        return "Python's headers are not installed"
    if not shutil.which("cmake"):
        return "CMake is not installed"
    with tempfile.TemporaryDirectory() as folder:
        command = ["cmake", "-S", str(Path(__file__).with_name("probe")), "-B", folder]
        probe = subprocess.run(
            [*command, *shlex.split(os.environ.get("CMAKE_ARGS", ""))], capture_output=True, text=True
        )
    return None if probe.returncode == 0 else "a compiler or a library is missing or too old\n" + probe.stderr


def install_toolchain() -> None:
    """Installs the first part of the environment that `./dev` uses, and points the build at it."""
    sys.path.append(str(ROOT / "tools"))
    from create_environment import Packages, create  # It needs the installer, which pip has fetched by now.

    packages = Packages.parse((ROOT / "environments" / "main.yml").read_text().partition(END_OF_BUILD_PACKAGES)[0])
    arguments = []
    if not has_python_headers():
        abi = f"{sysconfig.get_python_version()}{'t' if 't' in sys.abiflags else ''}"
        packages.from_conda.append(f"python={sysconfig.get_python_version()}=*_cp{abi.replace('.', '')}")
        arguments.append(f"-DPython_INCLUDE_DIR={TOOLCHAIN}/include/python{abi}")
    create(packages, TOOLCHAIN)

    tools = TOOLCHAIN / "bin"
    os.environ.update(
        PATH=f"{tools}:{os.environ['PATH']}",
        CC=str(tools / "gcc"),
        CXX=str(tools / "g++"),
        CMAKE_PREFIX_PATH=str(TOOLCHAIN),
        CMAKE_ARGS=f"{shlex.join(arguments)} {os.environ.get('CMAKE_ARGS', '')}",
    )


def get_requires_for_build_wheel(config_settings: Settings = None) -> list[str]:
    return scikit.get_requires_for_build_wheel(config_settings) + (INSTALLER if what_is_missing() else [])


def build_wheel(wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None) -> str:
    if missing := what_is_missing():
        if not find_spec("rattler"):
            sys.exit(f"Ferrule cannot be built here: {missing}\nInstall that, or build without --no-build-isolation.")
        print(missing, file=sys.stderr)
        say(f"fetching a compiler and libraries from conda-forge, because {missing.splitlines()[0]}")
        install_toolchain()
    say("compiling, which takes some minutes; pip -v shows the progress")
    return scikit.build_wheel(wheel_directory, config_settings, metadata_directory)
