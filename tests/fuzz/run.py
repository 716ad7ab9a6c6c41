"""Fuzzes Ferrule's readers and op plugins, one after another, from generated seeds.

By default it makes a short, seeded run that stops at the first finding. With --minutes it goes on past findings, and
keeps its corpus for the next time.
"""

import argparse
import hashlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from seeds import MAX_SIZE, SEEDS

# The context's limit is 4 MiB, so an allocation of this size has gone around it.
LIMITS = ["-malloc_limit_mb=256", "-rss_limit_mb=3072", f"-max_len={MAX_SIZE}"]
# With this many edges, libFuzzer's default way of choosing an input takes longer than testing it.
SCHEDULE = "-entropic=0"
QUICK = ["-seed=1", "-runs=1500", "-reload=0", "-timeout=120"]
LONG = ["-fork=1", "-ignore_crashes=1", "-ignore_ooms=1", "-ignore_timeouts=1", "-timeout=20"]


def prepare(folder: Path, reader: str, variety: int) -> int:
    """Adds the seeds to the corpus, and returns how many there are."""
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    (folder / "findings").mkdir(exist_ok=True)
    seeds = set(SEEDS[reader](variety))
    for seed in seeds:
        (folder / "corpus" / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
    return len(seeds)


def fuzz(build: Path, reader: str, minutes: float | None) -> bool:
    """Returns whether nothing was found."""
    folder = build / "fuzz" / ("long" if minutes else "quick") / reader
    if not minutes:
        shutil.rmtree(folder, ignore_errors=True)
    seeds = prepare(folder, reader, variety=4 if minutes else 1)

    flags = [*LONG, f"-max_total_time={round(60 * minutes)}"] if minutes else QUICK
    command = [str(build / "tests" / "fuzzer"), f"--reader={reader}", *LIMITS, SCHEDULE, *flags]
    command += ["-artifact_prefix=findings/", "corpus"]
    environment = os.environ | {"LD_PRELOAD": "", "ASAN_OPTIONS": "detect_leaks=1"}  # Not those that Python needs.
    with (folder / "log").open("w") as file:
        status = subprocess.run(command, cwd=folder, env=environment, stderr=file, check=False).returncode

    log = (folder / "log").read_text(errors="replace")
    findings = [path for path in sorted((folder / "findings").iterdir()) if not path.name.startswith("slow")]
    progress = re.findall(r"^#(\d+).*cov: (\d+)", log, re.MULTILINE)
    if status != 0 or findings or not progress:
        print(log[-6000:], *findings, f"{reader}: FAILED; the whole log is {folder / 'log'}", sep="\n")
        return False
    print(f"{reader}: {progress[-1][0]} executions, {progress[-1][1]} edges covered", flush=True)
    # Seeds that no longer get through would leave a run that tests nothing.
    completed = sum(map(int, re.findall(r"^(\d+) files ran to the end", log, re.MULTILINE)))
    if not minutes and completed <= seeds / 2:
        print(f"{reader}: FAILED; only {completed} files ran to the end, from {seeds} seeds")
        return False
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder of the preset asan")
    parser.add_argument("readers", nargs="*", metavar="READER", help=f"by default, all: {', '.join(SEEDS)}")
    parser.add_argument("--minutes", type=float, help="for each reader")
    args = parser.parse_args()
    if unknown := set(args.readers) - SEEDS.keys():
        parser.error(f"there is no reader {min(unknown)}")
    results = [fuzz(args.build.resolve(), reader, args.minutes) for reader in args.readers or SEEDS]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
