"""Compares Ferrule with ONNX Runtime on seeded random graphs, and cuts each failure down to its fewest nodes."""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
import onnx

from random_graphs.cases import FAMILIES, family_of, make_case
from random_graphs.comparison import compare
from random_graphs.shrinking import describe, shrink


def report(seed, case, mismatch, arguments):
    if not arguments.no_shrink:
        case, mismatch = shrink(case, mismatch)
    print(
        f"seed {seed} ({family_of(seed)}): {mismatch if arguments.no_shrink else describe(case, mismatch)}", flush=True
    )
    if arguments.keep:
        arguments.keep.mkdir(parents=True, exist_ok=True)
        onnx.save(case.model, arguments.keep / f"{seed}.onnx")
        np.savez(arguments.keep / f"{seed}.npz", **(mismatch.run or case.runs[0]).feeds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int, nargs="?", default=1, help="how many seeds")
    parser.add_argument("--family", choices=sorted(set(FAMILIES)), help="skip the seeds of the other families")
    parser.add_argument("--no-shrink", action="store_true", help="print one line for each failure")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="write each failure's model and inputs there")
    arguments = parser.parse_args()

    seeds = range(arguments.first, arguments.first + arguments.count)
    seeds = [seed for seed in seeds if arguments.family in (None, family_of(seed))]
    failed, runs, compared = [], 0, 0
    for seed in seeds:
        try:
            case = make_case(seed)
            mismatch, count = compare(case)
        except Exception as error:
            error.add_note(f"The seed is {seed}.")
            raise
        runs, compared = runs + len(case.runs), compared + count
        if mismatch:
            failed.append(seed)
            report(seed, case, mismatch, arguments)
    print(
        f"{len(seeds)} graphs in {time.process_time():.0f} s of CPU time; ONNX Runtime took {compared} of {runs} runs"
    )
    print(f"{len(failed)} mismatches", *failed)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
