"""Compares the speed of forests and boosted trees with ONNX Runtime's, for one row and for 10,000."""

import argparse
import sys
from functools import partial

from cases import ROOT
from pairs import Result, row, take_turns
from peers import check_outputs, describe_setting, onnxruntime_runner

import ferrule

sys.path.append(str(ROOT / "tools"))
from tabular_models import ENSEMBLES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="words that a model's name must contain")
    parser.add_argument("--threads", type=int, action="append", help="may be repeated; by default 1 and 2")
    parser.add_argument("--rounds", type=int, default=9, help="pairs of turns for each row (default: %(default)s)")
    arguments = parser.parse_args()
    print(f"Ferrule {ferrule.__version__} against {describe_setting()}.")
    print(row("", "threads", "Ferrule", "peer", "ratio", "quartiles"))
    for name, train in ENSEMBLES.items():
        if not all(word in name for word in arguments.words):
            continue
        model, table = train()
        file = model.SerializeToString()
        for threads in arguments.threads or (1, 2):
            runners = (
                ferrule.compile(ferrule.load(file, format="onnx"), threads=threads).run,
                onnxruntime_runner(file, threads),
            )
            for rows in (1, len(table)):
                ours, theirs = (partial(run, {"X": table[:rows]}) for run in runners)
                check_outputs(ours(), theirs(), 1e-4)
                times = take_turns([ours, theirs], arguments.rounds)
                print(
                    Result(f"{name}, {rows:,} rows".replace(" 1 rows", " 1 row"), threads, times[0], times[1]),
                    flush=True,
                )


if __name__ == "__main__":
    main()
