"""Creates a conda environment from one of the files in environments/, on a machine that has no conda."""

import argparse
import asyncio
import os
import subprocess
from pathlib import Path

import rattler
import yaml


async def install_from_conda(channels: list[str], specs: list[str], prefix: Path) -> None:
    records = await rattler.solve(
        channels,
        [rattler.MatchSpec(spec, strict=False) for spec in specs],
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    print(f"Installing {len(records)} packages from {', '.join(channels)}", flush=True)
    await rattler.install(records, prefix, show_progress=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("prefix", type=Path)
    arguments = parser.parse_args()
    wanted = yaml.safe_load(arguments.file.read_text())
    channels = [channel for channel in wanted["channels"] if channel != "nodefaults"]
    specs = [entry for entry in wanted["dependencies"] if isinstance(entry, str)]
    asyncio.run(install_from_conda(channels, specs, arguments.prefix))

    if from_pypi := [name for entry in wanted["dependencies"] if isinstance(entry, dict) for name in entry["pip"]]:
        print(f"Installing {', '.join(from_pypi)} with pip", flush=True)
        # The new Python must see only its own packages.
        environment = os.environ | {"PYTHONPATH": "", "PYTHONNOUSERSITE": "1"}
        subprocess.run(
            [arguments.prefix / "bin" / "python", "-m", "pip", "install", "--quiet", *from_pypi],
            env=environment,
            check=True,
        )


if __name__ == "__main__":
    main()
