"""Draws the speed ratios that `compare.py --json` wrote."""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("picture", type=Path, help="such as docs/speed.png")
    arguments = parser.parse_args()
    results = [result for result in json.loads(arguments.results.read_text()) if ":" not in result["name"]]
    names = list(dict.fromkeys(result["name"] for result in results))

    figure = Figure(figsize=(8, 1 + 0.33 * len(names)), layout="constrained")
    axes = figure.subplots()
    for threads, shift, label in [(1, -0.2, "one thread"), (2, 0.2, "two threads")]:
        rows = [result for result in results if result["threads"] == threads]
        places = [names.index(row["name"]) + shift for row in rows]
        lows, medians, highs = ([row["quartiles"][i] for row in rows] for i in range(3))
        axes.barh(places, medians, height=0.4, label=label)
        axes.hlines(places, lows, highs, color="black", linewidth=1)
    axes.axvline(1, color="grey", linestyle="--")
    axes.set_yticks(range(len(names)), names)
    axes.set_xlabel("Time as a share of the faster peer's: median and quartiles")
    axes.invert_yaxis()
    axes.legend(loc="upper right")
    figure.savefig(arguments.picture)


if __name__ == "__main__":
    main()
