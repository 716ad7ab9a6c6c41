"""Runs a model over the rows of a large array on a Dask cluster. Each worker compiles the model once.

Every worker needs Ferrule and the wheel of each plugin that the model uses. Without --scheduler, the workers are
processes on this machine.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from dask.distributed import Client, WorkerPlugin, get_worker

import ferrule


class Model(WorkerPlugin):  # type: ignore[misc]
    """Dask sends this to each worker, including those that join later, and calls `setup` there."""

    name = "model"

    def __init__(self, file: bytes, plugins: list[str]) -> None:
        self.file, self.plugins = file, plugins

    def setup(self, worker: Any) -> None:
        for plugin in self.plugins:
            ferrule.load_plugin(plugin)  # By its name, since its wheel may be in another place on each machine.
        # Dask's threads share the cached op and its weights, and each runs its own batch.
        self.op = ferrule.compile(self.file, threads=1)
        worker.log_event("compiled", worker.address)


def predict(batch: np.ndarray) -> np.ndarray:
    return np.asarray(get_worker().plugins[Model.name].op(batch))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a model with one input and one output, whose first axis is the batch")
    parser.add_argument("rows", type=Path, help="a .npy file")
    parser.add_argument("results", type=Path, help="the .npy file to write")
    parser.add_argument("--plugin", action="append", default=[], help="the name of a plugin that the model needs")
    parser.add_argument("--batch", type=int, default=256, help="rows in each task (default: %(default)s)")
    parser.add_argument("--scheduler", help="the address of a running cluster")
    arguments = parser.parse_args()

    local = {} if arguments.scheduler else {"n_workers": 2, "dashboard_address": None}
    with Client(arguments.scheduler, **local) as client:
        client.register_plugin(Model(arguments.model.read_bytes(), arguments.plugin))
        rows = np.load(arguments.rows, mmap_mode="r")
        batches = client.scatter(
            [np.array(rows[i : i + arguments.batch]) for i in range(0, len(rows), arguments.batch)], hash=False
        )
        results = client.map(predict, batches)
        np.save(arguments.results, np.concatenate(client.gather(results)))
        workers = {address for addresses in client.who_has(results).values() for address in addresses}
        compiles = len(client.get_events("compiled"))
        print(f"{len(batches)} batches ran on {len(workers)} workers, which compiled {compiles} times.")


if __name__ == "__main__":
    main()
