"""Writes the SDK archive, the source distribution and manylinux wheels. `./dev package` builds first and runs this."""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from create_environment import OLDEST_GLIBC, Packages, create

ROOT = Path(__file__).resolve().parent.parent
# The wheel that Python 3.12 builds is for the stable ABI, and so serves every later Python that has a GIL.
PYTHONS = {"3.12": "python=3.12", "3.14t": "python-freethreading=3.14"}


def run(*command: str | Path, **settings: str) -> None:
    environment = os.environ | {"PYTHONPATH": ""} | settings
    result = subprocess.run(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode != 0:
        sys.exit(f"{result.stdout}This command failed: {shlex.join(map(str, command))}")


def read_cache(build: Path) -> dict[str, str]:
    return dict(re.findall(r"^(\w+):\w+=(.*)", (build / "CMakeCache.txt").read_text(), re.MULTILINE))


def python_of(package: str) -> Path:
    """The Python of an environment that has only that conda package and pip. It is kept for the next time."""
    prefix = ROOT / ".dev" / re.sub(r"[=*_]+", "-", package)
    if not (prefix / "bin" / "pip").exists():
        create(Packages([package, "pip"]), prefix)
    return prefix / "bin" / "python"


def write_sdk(build: Path, name: str, dist: Path) -> None:
    with tempfile.TemporaryDirectory() as staging:
        run("cmake", "--install", build, "--strip", "--prefix", Path(staging, name))
        run("tar", "--create", "--gzip", "--owner=0", "--group=0", "-f", dist / f"{name}.tar.gz", "-C", staging, name)


def as_manylinux(wheel: Path, machine: str) -> Path:
    """Has auditwheel find the oldest glibc that the wheel works on, and tags it with the one that Ferrule promises."""
    folder, tag = wheel.parent / "audited", f"manylinux_{OLDEST_GLIBC.replace('.', '_')}_{machine}"
    # auditwheel cannot be asked for the tag of another CPU. MPI is the user's own, so it must not copy that in.
    run("auditwheel", "repair", "--exclude=libmpi*", "--wheel-dir", folder, wheel)
    (audited,) = folder.iterdir()
    needed = min(map(int, re.findall(r"manylinux_2_(\d+)", audited.name)))
    if needed > int(OLDEST_GLIBC.removeprefix("2.")):
        sys.exit(f"{wheel.name} needs glibc 2.{needed}, but it must work with {OLDEST_GLIBC}")
    run(sys.executable, "-m", "wheel", "tags", "--remove", "--platform-tag", tag, audited)
    return next(folder.iterdir())


def write_wheel(python: Path, cache: dict[str, str], machine: str, dist: Path) -> None:
    # With the same flags as the build, ccache already has every object but those of the Python module.
    options = [f"-D{name}={cache[name]}" for name in ("FERRULE_WERROR", "CMAKE_TOOLCHAIN_FILE") if name in cache]
    has_build_tools = python.samefile(cache["FERRULE_BUILD_PYTHON"])
    with tempfile.TemporaryDirectory() as staging:
        run(
            *(python, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", staging, ROOT),
            *(["--no-build-isolation"] if has_build_tools else []),
            CMAKE_ARGS=shlex.join(options),
            _PYTHON_HOST_PLATFORM=f"linux_{machine}",
        )
        (wheel,) = Path(staging).iterdir()
        shutil.copy(as_manylinux(wheel, machine), dist)


def main() -> None:
    parser = argparse.ArgumentParser("./dev package", description=__doc__)
    parser.add_argument("build", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--python", action="append", default=[], choices=PYTHONS, help="also make this Python's wheel")
    arguments = parser.parse_args()
    cache, dist = read_cache(arguments.build), ROOT / "dist"
    machine, version = cache["FERRULE_MACHINE"], cache["CMAKE_PROJECT_VERSION"]
    if arguments.python and machine != os.uname().machine:
        parser.error("a cross build makes only the wheel for the stable ABI")

    dist.mkdir(exist_ok=True)
    write_sdk(arguments.build, f"ferrule-{version}-linux-{machine}", dist)
    run(sys.executable, "-m", "build", "--sdist", "--no-isolation", "--outdir", dist, ROOT)
    for python in [Path(cache["FERRULE_BUILD_PYTHON"]), *(python_of(PYTHONS[name]) for name in arguments.python)]:
        write_wheel(python, cache, machine, dist)
    print(*sorted(dist.glob(f"ferrule-{version}*")), sep="\n")


if __name__ == "__main__":
    main()
