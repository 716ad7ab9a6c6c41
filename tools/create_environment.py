"""Creates a conda environment from one of the files in environments/, with no need for conda."""

import argparse
import asyncio
import os
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import rattler
import yaml

# Solving for this glibc gives compilers and libraries whose results run wherever manylinux_2_28 wheels do.
OLDEST_GLIBC = "2.28"


@dataclass
class Packages:
    from_conda: list[str]
    from_pypi: list[str] = field(default_factory=list)

    @staticmethod
    def parse(text: str) -> "Packages":
        """Reads the text of an environment file."""
        entries = yaml.safe_load(text)["dependencies"]
        return Packages(
            [entry for entry in entries if isinstance(entry, str)],
            [name for entry in entries if isinstance(entry, dict) for name in entry["pip"]],
        )


async def install_from_conda(specs: list[str], prefix: Path, platform: rattler.Subdir) -> None:
    system = rattler.VirtualPackageOverrides(libc=rattler.Override.string(OLDEST_GLIBC))
    records = await rattler.solve(
        ["conda-forge"],
        [rattler.MatchSpec(spec, strict=False) for spec in specs],
        platforms=[platform, rattler.Subdir("noarch")],
        virtual_packages=rattler.VirtualPackage.detect(system),
    )
    megabytes = sum(record.size or 0 for record in records) // 10**6
    print(f"Installing {len(records)} packages ({megabytes} MB) from conda-forge in {prefix}", file=sys.stderr)
    await rattler.install(records, prefix, platform=platform, show_progress=False)


def pip_for(prefix: Path, machine: str | None) -> list[str | Path]:
    """The command that installs into an environment. For another machine, this Python must be of the same version."""
    if machine is None:
        return [prefix / "bin" / "python", "-m", "pip", "install"]
    (packages,) = {path.resolve() for path in prefix.glob("lib/python3.*/site-packages")}
    return [
        *(sys.executable, "-m", "pip", "install", f"--target={packages}", "--only-binary=:all:"),
        *(f"--platform={tag}_{machine}" for tag in ("manylinux_2_28", "manylinux_2_27", "manylinux2014")),
    ]


def create(packages: Packages, prefix: Path, machine: str | None = None) -> None:
    """`machine` is the CPU that the environment is for, such as "aarch64", if that is not this one."""
    platform = rattler.Subdir(f"linux-{machine}") if machine else rattler.Subdir.current()
    asyncio.run(install_from_conda(packages.from_conda, prefix, platform))
    if packages.from_pypi:
        print(f"Installing {', '.join(packages.from_pypi)} with pip", file=sys.stderr)
        # The new Python must see only its own packages.
        environment = os.environ | {"PYTHONPATH": "", "PYTHONNOUSERSITE": "1"}
        subprocess.run([*pip_for(prefix, machine), "--quiet", *packages.from_pypi], env=environment, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("prefix", type=Path)
    parser.add_argument("--machine", help="the CPU that the environment is for, if that is not this one")
    arguments = parser.parse_args()
    create(Packages.parse(arguments.file.read_text()), arguments.prefix, arguments.machine)


if __name__ == "__main__":
    main()
