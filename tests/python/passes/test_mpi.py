"""The MPI plugin, with two ranks on this machine that talk through shared memory."""

import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest

import ferrule
from passes import mpi_job
from support import BUILD, assert_close, load, make_model, node

pytestmark = pytest.mark.skipif(
    not (shutil.which("mpirun") and (BUILD / "lib" / "ferrule" / "mpi.so").exists()), reason="Open MPI is not installed"
)


def run_job(folder, job):
    options = shlex.split("--allow-run-as-root --oversubscribe --bind-to none --mca pml ob1 --mca btl self,vader -n 2")
    command = ["mpirun", *options, sys.executable, mpi_job.__file__, folder, job]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def weights_of(graph):
    return [graph.value(name).constant.numpy() for name in ("w1", "b1", "w2")]


def one_rank(steps):
    """The weights after each step on the whole batch."""
    trainer, history = mpi_job.make_trainer(seed=0), []
    for batch in mpi_job.batches(steps):
        trainer.step(*batch)
        history.append(weights_of(trainer.model()))
    return history


def test_collectives_reach_every_rank_and_leave_their_inputs(tmp_path):
    result = run_job(tmp_path, "collectives")
    assert result.returncode == 0, result.stderr
    for rank in (0, 1):
        arrays = [array.tolist() for array in np.load(tmp_path / f"{rank}.npz").values()]
        assert arrays == [[10, 12, 14], 3, [10, 11, 12], 2, [10 * rank + i for i in range(3)], rank + 1]


def test_two_ranks_give_the_weights_of_one_with_the_doubled_batch(tmp_path):
    result = run_job(tmp_path, "train")
    assert result.returncode == 0, result.stderr
    first, second = (weights_of(ferrule.load(tmp_path / f"{rank}.ferrule")) for rank in (0, 1))
    assert_close(first, second, rtol=0, atol=0)
    assert_close(first, one_rank(10)[-1], rtol=0, atol=1e-12)


def test_an_overflow_on_one_rank_is_skipped_by_all(tmp_path):
    result = run_job(tmp_path, "overflow")
    assert result.returncode == 0, result.stderr
    first, second = (dict(np.load(tmp_path / f"{rank}.npz")) for rank in (0, 1))
    assert_close(list(first.values()), list(second.values()), rtol=0, atol=0)
    assert (first["optimizer.step"], first["optimizer.loss_scale"] < 65536) == (3, True)
    assert_close(first["w"], np.full((2, 2), 0.5 - 3e-3, np.float32))  # Adam's first steps are its learning rate.


@pytest.mark.parametrize("job", ["kill", "raise"])
def test_a_lost_rank_ends_the_job_and_leaves_the_last_model_whole(tmp_path, job):
    assert run_job(tmp_path, job).returncode != 0
    saved = weights_of(ferrule.load(tmp_path / "0.ferrule"))
    # Rank 0 may be stopped while it saves the fifth step.
    assert any(np.allclose(saved[0], weights[0], rtol=0, atol=1e-12) for weights in one_rank(5)[-2:])


def test_a_graph_without_an_optimizer_is_refused(context):
    context.load_plugin("mpi")
    graph = load(make_model([node("Exp", "x", "y")], {"x": np.ones(2)}, "y"), context)
    with pytest.raises(ferrule.Error, match='no optimizer; run the pass "train" first'):
        graph.optimize(["data_parallel"])
