"""Compares the speed of MXNet's models in Ferrule and in MXNet, with and without the fusions of its oneDNN back end."""

import argparse
import os
import statistics
import tempfile
from pathlib import Path

import numpy as np
from pairs import Result, row, take_turns

import ferrule

MODELS = Path(__file__).resolve().parents[2] / "shared" / "models"


def compare(name: str, path: Path, shape: tuple[int, ...], largest: float, threads: int, rounds: int) -> Result:
    from mxnet_zoo import bind

    inputs = {"data": np.random.default_rng(1).uniform(0, largest, shape).astype(np.float32)}
    op = ferrule.compile(ferrule.load(path), threads=threads)
    peers = {"plain": bind(path, inputs), "fused": bind(path, inputs, fused=True)}
    for output, expected in zip(op.run(inputs), peers["plain"](), strict=True):
        np.testing.assert_allclose(output.numpy(), expected, rtol=0, atol=1e-4 * np.abs(expected).max())
    ours, *theirs = take_turns([lambda: op.run(inputs), *peers.values()], rounds)
    mode, fastest = min(zip(peers, theirs), key=lambda pair: statistics.median(pair[1]))
    return Result(name, threads, ours, fastest, f"against {mode}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of the names of models; by default, all")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    # MXNet reads these as it is imported. Its idle threads would otherwise spin through Ferrule's turn.
    os.environ.update(OMP_NUM_THREADS=str(args.threads), MXNET_ENGINE_TYPE="NaiveEngine", GOMP_SPINCOUNT="30000")
    os.environ.update(MXNET_SUBGRAPH_BACKEND="NONE", MXNET_SUBGRAPH_VERBOSE="0")
    from mxnet_zoo import REAL, ZOO, export_from_zoo

    ferrule.load_plugin("mxnet")
    print(row("Model", "Threads", "Ferrule", "MXNet", "Ratio", "Quartiles"))
    for name in [*(REAL if MODELS.is_dir() else []), *ZOO]:
        if args.names and not any(part in name for part in args.names):
            continue
        with tempfile.TemporaryDirectory() as folder:
            if name in ZOO:
                (path, shape), largest = export_from_zoo(name, Path(folder)), 1
            else:
                path, (shape, largest) = MODELS / f"{name}-symbol.json", REAL[name]
            print(compare(name, path, shape, largest, args.threads, args.rounds), flush=True)


if __name__ == "__main__":
    main()
