"""A write destroys no input and no protected file. If it is killed, or finds no room, the old file stays whole."""

import ctypes
import os
import re
import resource
import signal
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from support import assert_close, make_model, node, run_command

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


@pytest.fixture(autouse=True)
def stand_in_for_graphviz(monkeypatch):
    """It gives back its input, made longer than any limit here. Graphviz is not held to those limits."""
    Path("bin").mkdir()
    Path("bin/dot").write_text("#!/bin/sh\nulimit -f unlimited\ncat\nhead -c 10000 /dev/zero\n")
    Path("bin/dot").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path("bin").resolve()), prepend=os.pathsep)


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


def run_without_room(name, on_overrun):
    """The system cuts a write short at the limit on a file's size, and then kills the process or fails the next."""
    room = 4096 if name.endswith(".svg") else ROOM  # There must be room for what goes to Graphviz.

    def limit():
        signal.signal(signal.SIGXFSZ, on_overrun)
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    command = ["ferrule", *COMMANDS[name], name]
    return subprocess.run(command, preexec_fn=limit, capture_output=True, text=True)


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


@pytest.mark.parametrize(
    "command",
    [
        "run m.onnx -i x.npy --output m.onnx",
        "run m.onnx -i x.npy --output x.npy",
        "run m.onnx -i x=x.npy --output ./link.npy",
        "run m.onnx -i x.npy --profile m.onnx",
        "run m.onnx -i x.npy --output y.npy --profile ./y.npy",
        "run split.onnx -i x.npy --output weights.npy",
        "run split.onnx -i x.npy --profile weights.npy",
        "bench m.onnx -i x.npy --output x.npy",
        "inspect m.onnx --svg m.onnx",
        "inspect split.onnx --svg weights.npy",
        "optimize renamed.onnx --format-option external_data_threshold=1 -o first.onnx",
    ],
)
def test_an_output_never_replaces_an_input(command):
    Path("link.npy").symlink_to("x.npy")
    onnx.save(onnx.load("m.onnx"), "split.onnx", save_as_external_data=True, location="weights.npy")
    onnx.save(onnx.load("m.onnx"), "renamed.onnx", save_as_external_data=True, location="first.onnx.data")
    before = contents()
    assert re.search("would replace|the same file", run_command(*command.split(), status=1).stderr)
    assert contents() == before


def test_a_model_can_be_optimised_in_place_and_an_output_written_again():
    for _ in range(2):
        run_command("optimize", "m.onnx", "--format-option", "external_data_threshold=1", "-o", "m.onnx")
        run_command(*RUN, "-o", "y.npy")
    assert_close(np.load("y.npy"), 2 * np.load("x.npy"))
    assert sorted(contents()) == ["m.onnx", "m.onnx.data", "x.npy", "y.npy"]


def test_a_read_only_file_is_not_replaced(old_file):
    def as_ordinary_user():
        """Root may write any file, unless it gives up CAP_DAC_OVERRIDE."""
        drop_capability, override = 24, 1
        assert os.geteuid() != 0 or ctypes.CDLL(None).prctl(drop_capability, override, 0, 0, 0) == 0

    Path(old_file).chmod(0o444)
    result = run_command(*COMMANDS[old_file], old_file, status=1, preexec_fn=as_ordinary_user)
    assert "Permission denied" in result.stderr
    assert Path(old_file).read_text() == "old"
