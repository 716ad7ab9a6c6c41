"""A write that is killed, or that finds no room, leaves the old file whole."""

import os
import resource
import signal
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from support import make_model, node, run_command

ROOM = 100  # Bytes. Each file here is longer.
SAVE = ["optimize", "m.onnx", "-o"]
RUN = ["run", "m.onnx", "-i", "x.npy"]

COMMANDS = {
    **{f"out.{suffix}": SAVE for suffix in ("onnx", "ferrule", "json")},
    **{f"out.{suffix}": [*RUN, "-o"] for suffix in ("npy", "npz", "safetensors", "pb")},
    "external.onnx": ["optimize", "m.onnx", "--format-option", "external_data_threshold=1", "-o"],
    "trace.json": [*RUN, "--profile"],
    "graph.svg": ["inspect", "m.onnx", "--svg"],
}


@pytest.fixture(autouse=True)
def model(rng):
    x = rng.standard_normal(2000, np.float32)
    onnx.save(make_model([node("Add", "x w", "y")], {"x": x}, "y", {"w": x}), "m.onnx")
    np.save("x.npy", x)


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


def run_without_room(name, on_overrun):
    """The system cuts a write short at the limit on a file's size, and then kills the process or fails the next."""
    room, environment = ROOM, os.environ
    if name.endswith(".svg"):  # There must be room for what goes to Graphviz, and Graphviz is not held to the limit.
        room = 4096
        Path("bin").mkdir()
        Path("bin/dot").write_text("#!/bin/sh\nulimit -f unlimited\nhead -c 10000 /dev/zero\n")
        Path("bin/dot").chmod(0o755)
        environment = os.environ | {"PATH": f"{Path('bin').resolve()}:{os.environ['PATH']}"}

    def limit():
        signal.signal(signal.SIGXFSZ, on_overrun)
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    command = ["ferrule", *COMMANDS[name], name]
    return subprocess.run(command, preexec_fn=limit, env=environment, capture_output=True, text=True)


@pytest.fixture(params=COMMANDS)
def old_file(request):
    Path(request.param).write_text("old")
    Path(request.param + ".data").write_text("old data")
    return request.param


def test_a_write_that_finds_no_room_changes_nothing(old_file):
    before = contents()
    result = run_without_room(old_file, signal.SIG_IGN)
    assert result.returncode == 1
    assert old_file in result.stderr and "File too large" in result.stderr
    assert contents() == before


def test_a_write_that_is_killed_leaves_only_a_hidden_file(old_file):
    before = contents()
    assert run_without_room(old_file, signal.SIG_DFL).returncode == -signal.SIGXFSZ
    assert {name: data for name, data in contents().items() if not name.startswith(".")} == before
    assert any(data for name, data in contents().items() if name.startswith("."))  # It died in mid-write.


@pytest.mark.parametrize("name", ["out.onnx", "graph.svg"])
def test_a_write_follows_a_link_and_keeps_permissions(name):
    Path("real").write_text("old")
    Path("real").chmod(0o600)
    Path(name).symlink_to("real")
    run_command(*COMMANDS[name], name)
    assert Path(name).is_symlink()
    assert b"Add" in Path("real").read_bytes()
    assert Path("real").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("name", ["out.onnx", "graph.svg"])
def test_a_pipe_is_not_replaced(name):
    os.mkfifo(name)
    assert "not a regular file" in run_command(*COMMANDS[name], name, status=1).stderr
    assert Path(name).is_fifo()
