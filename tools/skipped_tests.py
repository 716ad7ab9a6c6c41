"""Counts the tests that the last `./dev test` skipped, by reason, or runs them again.

FOLDER has a JSON file from each run of pytest, which tests/conftest.py writes, and an XML file from each of GoogleTest.
"""

import argparse
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[1]


def skipped_in_python(folder: Path) -> dict[str, str]:
    """The reason for each, by pytest's name for the test."""
    return {test: reason for log in folder.glob("*.json") for test, reason in json.loads(log.read_text()).items()}


def reasons_in_cpp(folder: Path) -> list[str]:
    """GoogleTest puts the place of a skip on a line of its own, before the reason."""
    skips = (skip for log in folder.glob("*.xml") for skip in ElementTree.parse(log).iter("skipped"))
    return [skip.get("message", "").strip().rpartition("\n")[2] for skip in skips]


def summary(folder: Path) -> str:
    reasons = Counter([*skipped_in_python(folder).values(), *reasons_in_cpp(folder)])
    if not reasons:
        return "No test was skipped."
    heading = "1 test was skipped:" if reasons.total() == 1 else f"{reasons.total()} tests were skipped:"
    return "\n".join([heading, *(f"{count:6}  {reason}" for reason, count in reasons.most_common())])


def run_again(folder: Path) -> int:
    """Returns pytest's status. Its log takes the place of the old ones."""
    tests = sorted(skipped_in_python(folder))
    old_logs = list(folder.glob("*.json"))
    status = subprocess.run([sys.executable, "-m", "pytest", "-q", *tests], cwd=ROOT).returncode if tests else 0
    for log in old_logs:
        log.unlink()
    return status


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--run", action="store_true", help="first run the skipped Python tests again")
    arguments = parser.parse_args()
    if not arguments.folder.is_dir():
        sys.exit(f"there is no {arguments.folder}: run ./dev test first")
    status = run_again(arguments.folder) if arguments.run else 0
    print(f"\n{summary(arguments.folder)}")
    sys.exit(status)


if __name__ == "__main__":
    main()
