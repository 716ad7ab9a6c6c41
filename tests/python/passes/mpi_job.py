"""One rank of the jobs in test_mpi.py. Usage: mpi_job.py FOLDER collectives|train|overflow|kill|raise"""

import os
import signal
import sys
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parents[1]))
import ferrule
from ferrule.training import Adam, CrossEntropy, MeanSquaredError, Trainer
from support import load, make_model, node, typed


def make_trainer(seed, passes=()):
    rng = np.random.default_rng(seed)
    weights = {"w1": rng.normal(size=(5, 8)), "b1": rng.normal(size=8), "w2": rng.normal(size=(8, 3))}
    nodes = [node("Gemm", "x w1 b1", "h"), node("Tanh", "h", "t"), node("MatMul", "t w2", "y")]
    model = load(make_model(nodes, {"x": typed("float64", "n", 5)}, "y", weights))
    return Trainer(model, weights, CrossEntropy(), Adam(0.05), passes=passes, threads=1)


def batches(count):
    rng = np.random.default_rng(7)
    return [(rng.normal(size=(8, 5)), rng.integers(0, 3, 8)) for _ in range(count)]


def train_in_float16(rank):
    """The gradients of rank 1 alone overflow at the first loss scale."""
    weights = {"w": np.full((2, 2), 0.5, np.float32)}
    model = load(make_model([node("MatMul", "x w", "y")], {"x": typed("float32", 1, 2)}, "y", weights))
    trainer = Trainer(model, weights, MeanSquaredError(), Adam(), precision="float16", passes=["data_parallel"])
    for _ in range(3):
        trainer.step(np.full((1, 2), 30 if rank else 0.01, np.float32), np.zeros((1, 2), np.float32))
    return {name: array.numpy() for name, array in trainer.checkpoint().items()}


def main(folder, job):
    ferrule.load_plugin("mpi")
    rank, ranks = (int(number.numpy()) for number in ferrule.run_op("mpi::World", output_count=2))
    if job == "collectives":
        own = [np.arange(3) + 10 * rank, np.array(rank + 1)]
        sums = ferrule.run_op("mpi::AllReduce", own, output_count=2)
        sent = ferrule.run_op("mpi::Broadcast", own, {"root": 1}, output_count=2)
        np.savez(folder / f"{rank}.npz", *(array.numpy() for array in sums + sent), *own)
        return
    if job == "overflow":
        np.savez(folder / f"{rank}.npz", **train_in_float16(rank))
        return

    trainer = make_trainer(seed=rank, passes=["data_parallel"])
    for step, (x, labels) in enumerate(batches(10)):
        if (rank, step, job) == (1, 5, "kill"):
            os.kill(os.getpid(), signal.SIGKILL)
        if (rank, step, job) == (1, 5, "raise"):
            raise RuntimeError("this rank fails")
        trainer.step(x[rank::ranks], labels[rank::ranks])
        trainer.save(folder / f"{rank}.ferrule")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
