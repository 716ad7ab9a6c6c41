"""Writes an archive that tests and times the CUDA back end on a machine with a GPU and no network: see run.py.

`./dev gpu-bundle` builds what it needs and runs this.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from networks import write_case

ROOT = Path(__file__).resolve().parents[2]
LIMIT = 50_000_000
SYSTEM_LIBRARIES = ("/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/")
PROGRAMS = ("bin/ferrule", "tests/device_tests", "tests/compare_devices")
MODEL_RECIPES = ("language_models.py", "quantized_models.py")  # What make_models.py imports.
PLUGINS = (
    "lib/ferrule/cuda.so",
    "examples/deformable_attention.so",
    "examples/noisy_relu.so",
    "examples/softshrink.so",
)


def add_binary(source: Path, target: Path, to_libraries: str) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)
    subprocess.run(["strip", "--strip-unneeded", target], check=True)
    subprocess.run(["patchelf", "--force-rpath", "--set-rpath", f"$ORIGIN/{to_libraries}", target], check=True)


def add_binaries(build: Path, folder: Path) -> None:
    """With every library that they need, other than the system's."""
    libraries: dict[str, Path] = {}
    for name in (*PROGRAMS, *PLUGINS):
        place, to_libraries = ("bin", "../lib") if name in PROGRAMS else ("lib/ferrule", "..")
        add_binary(build / name, folder / place / Path(name).name, to_libraries)
        listing = subprocess.run(["ldd", build / name], capture_output=True, text=True, check=True).stdout
        libraries |= {needed: Path(path).resolve() for needed, path in re.findall(r"(\S+) => (/.+) \(0x", listing)}
    for needed, path in libraries.items():
        if not path.as_posix().startswith(SYSTEM_LIBRARIES):
            add_binary(path, folder / "lib" / needed, ".")


def add_cases(folder: Path) -> None:
    sys.path.append(str(ROOT / "tests/python"))
    for case in __import__("onnx_cases").shipped_cases():
        case.write(folder / "onnx")
    for name, (model, feeds) in __import__("cuda_cases").CASES.items():
        write_case(folder / "own" / name.replace(" ", "_"), feeds.values(), model)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("archive", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as staging:
        folder = Path(staging) / "ferrule-gpu"
        add_binaries(arguments.build.resolve(), folder)
        add_cases(folder / "cases")
        for script in ("gpu/run.py", "gpu/networks.py", "gpu/timing.py", "make_models.py", *MODEL_RECIPES):
            shutil.copy(ROOT / "tools" / script, folder)
        arguments.archive.parent.mkdir(parents=True, exist_ok=True)
        with tarfile.open(arguments.archive, "w:gz", compresslevel=6) as archive:
            archive.add(folder, folder.name)
    size = arguments.archive.stat().st_size
    if size > LIMIT:
        sys.exit(f"{arguments.archive} has {size} bytes, which is over the limit of {LIMIT}")
    print(f"{arguments.archive}: {size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
