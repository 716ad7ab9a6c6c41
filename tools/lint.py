"""Runs the formatters and linters of every language, on everything or on the given files."""

import argparse
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CLEAN_RESULTS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ferrule" / "clang-tidy"
HEADERS = {".h", ".hpp", ".cuh"}
SOURCES = {".c", ".cpp"}
CRATE = ["--offline", "--manifest-path=bindings/rust/Cargo.toml"]


def output_of(*command: str | Path, cwd: Path = ROOT) -> str:
    return subprocess.run(command, cwd=cwd, stdout=subprocess.PIPE, text=True, check=True).stdout


def passes(*command: str | Path) -> bool:
    """Runs one check, and shows its output only if it fails."""
    result = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout, end="", flush=True)
    return result.returncode == 0


@cache
def tidy_settings() -> str:
    return output_of("clang-tidy", "--version") + (ROOT / ".clang-tidy").read_text()


@dataclass
class Unit:
    """One entry of the compile database."""

    source: Path
    directory: Path
    command: list[str]

    @cached_property
    def sources(self) -> list[Path]:
        """The source itself, or those that it includes if CMake has made it to unite a folder."""
        if self.source.parent.name != "Unity":
            return [self.source]
        return [ROOT / name for name in re.findall(r'#include "(.+)"', self.source.read_text())]

    @cached_property
    def files(self) -> list[Path]:
        """The source, and the headers that it includes other than the system's."""
        output = self.command.index("-o")
        rule = output_of(*self.command[:output], *self.command[output + 2 :], "-MM", cwd=self.directory)
        return sorted({(self.directory / name).resolve() for name in shlex.split(rule.replace("\\\n", ""))[1:]})

    def tidy(self, build: Path) -> bool:
        """Runs clang-tidy, unless any checkout has had a clean result from the same inputs."""
        command = ["clang-tidy", "--quiet", f"--config-file={ROOT / '.clang-tidy'}", "-p", str(build), str(self.source)]
        if self.source.suffix == ".c":
            command.append("--checks=-modernize-*")
        key = hashlib.sha256(shlex.join([tidy_settings(), *command, *self.command]).replace(str(ROOT), "").encode())
        for file in self.files:
            key.update(hashlib.sha256(file.read_bytes()).digest())
        stamp = CLEAN_RESULTS / key.hexdigest()
        if not stamp.exists() and passes(*command):
            stamp.touch()
        return stamp.exists()


def units_for(files: list[Path], build: Path) -> list[Unit]:
    """The units that compile `files`, and one more for each header among them that none of those includes."""
    database = json.loads((build / "compile_commands.json").read_text())
    every = {Path(e["file"]): Unit(Path(e["file"]), Path(e["directory"]), shlex.split(e["command"])) for e in database}
    every = {source: unit for source, unit in every.items() if source.suffix != ".cu"}  # Those are for nvcc.
    units = [unit for unit in every.values() if not set(unit.sources).isdisjoint(files)]
    for header in (file for file in files if file.suffix == ".hpp"):
        if not any(header in unit.files for unit in units):
            nearest = sorted(every.values(), key=lambda unit: not unit.sources[0].is_relative_to(header.parent))
            if user := next((unit for unit in nearest if header in unit.files), None):
                units.append(user)
    return units


def clang_tidy(files: list[Path], build: Path) -> bool:
    CLEAN_RESULTS.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda unit: unit.tidy(build), units_for(files, build)))
    return all(results)


def mypy(files: list[Path]) -> bool:
    # Scripts in different folders may share a name, which one run of mypy would refuse.
    runs: list[dict[str, Path]] = []
    for file in files:
        run = next((run for run in runs if file.name not in run), None)
        if run is None:
            runs.append(run := {})
        run[file.name] = file
    results = [passes("mypy", *run.values()) for run in runs]
    return all(results)


def gofmt(files: list[Path]) -> bool:
    changes = subprocess.run(["gofmt", "-d", *files], stdout=subprocess.PIPE, text=True, check=False)
    print(changes.stdout, end="")
    return changes.returncode == 0 and not changes.stdout


def is_test(file: Path) -> bool:
    return file.is_relative_to(ROOT / "tests") or file.name.startswith("test_")


@cache
def project_files() -> list[Path]:
    names = output_of("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0")
    return [ROOT / name for name in names if (ROOT / name).is_file()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the build folder, for its compile database")
    parser.add_argument("files", type=Path, nargs="*", help="files or folders; by default, the whole project")
    arguments = parser.parse_args()
    if missing := [str(path) for path in arguments.files if not path.exists()]:
        parser.error(f"no such file: {', '.join(missing)}")

    chosen = [path.resolve() for path in arguments.files] or [ROOT]
    files = [file for file in project_files() if any(file.is_relative_to(path) for path in chosen)]
    native = [file for file in files if file.suffix in {*SOURCES, *HEADERS, ".cu"}]
    python = [file for file in files if file.suffix in {".py", ".pyi"}]
    rust = [file for file in files if file.suffix == ".rs"]
    go = [file for file in files if file.suffix == ".go"]

    results = {
        "clang-format": not native or passes("clang-format", "--dry-run", "--Werror", *native),
        "ruff check": not python or passes("ruff", "check", *python),
        "ruff format": not python or passes("ruff", "format", "--diff", *python),
        "mypy": mypy([file for file in python if not is_test(file)]),
        "rustfmt": not rust or passes("rustfmt", "--check", *rust),
        "clippy": not rust
        or all(
            passes("cargo", "clippy", *CRATE, "--all-targets", f"--features={features}", "--", "--deny=warnings")
            for features in ("", "abi2")
        ),
        "gofmt": not go or gofmt(go),
        "the function table": passes(sys.executable, ROOT / "tools" / "generate_table.py", "--check"),
        "clang-tidy": clang_tidy(native, arguments.build.resolve()),
    }
    if failed := [name for name, passed in results.items() if not passed]:
        sys.exit(f"lint failed: {', '.join(failed)}")
    print(f"lint: {len(native + python + rust + go)} files are clean")


if __name__ == "__main__":
    main()
