"""The programs that load a plugin and run a model from each language."""

import re
import sys

import numpy as np
import onnx
import pytest

from support import BUILD, ROOT, assert_close, make_model, node, one_node, typed

FFI = ROOT / "bindings" / "ffi"


@pytest.fixture(scope="module", params=["c", "ctypes", "java", "luajit", "rust"])
def run_model(request, tool, tmp_path_factory):
    """The command of one language's program."""
    match request.param:
        case "c":
            return [BUILD / "examples" / "run_model"]
        case "ctypes":
            return [sys.executable, "-I", "-S", FFI / "run_model.py"]
        case "java":
            classes = tmp_path_factory.mktemp("classes")
            tool("javac", "-Xlint:all", "-Werror", "--release", "22", "-d", classes, FFI / "RunModel.java")
            return ["java", "--enable-native-access=ALL-UNNAMED", "-cp", classes, "RunModel"]
        case "luajit":
            return ["luajit", FFI / "run_model.lua"]
        case "rust":
            return [request.getfixturevalue("rust_examples") / "run_model"]


@pytest.fixture
def files(tmp_path, monkeypatch, rng):
    """Writes a model of two plugins' ops, and its inputs. Returns its outputs."""
    monkeypatch.chdir(tmp_path)
    a, b = rng.normal(size=(2, 3)).astype(np.float32), rng.normal(size=4)
    nodes = [node("example::Cube", "a", "cube"), node("example::SoftShrink", "b", ["rétréci"])]
    onnx.save(make_model(nodes, {"a": a, "b": b}, "cube rétréci"), "un modèle.onnx")
    np.save("a.npy", np.asfortranarray(a))
    np.save("b.npy", b)
    return {"cube": a**3, "rétréci": b - b.clip(-0.5, 0.5)}


PLUGINS = ["--plugin", "cube", "--plugin", "softshrink"]


def test_a_program_runs_a_model_with_plugins(run_model, tool, files):
    assert tool(*run_model, *PLUGINS, "un modèle.onnx", "out.npz", "a.npy", "b.npy").stderr == ""
    with np.load("out.npz") as saved:
        assert list(saved) == list(files)
        assert_close(list(saved.values()), list(files.values()))


@pytest.mark.usefixtures("files")
def test_a_program_reports_errors(run_model, tool):
    assert "example::Cube" in tool(*run_model, "un modèle.onnx", "out.npz", "a.npy", "b.npy", status=1).stderr
    assert "2 inputs (a, b), not 0" in tool(*run_model, *PLUGINS, "un modèle.onnx", "out.npz", status=1).stderr
    assert "usage" in tool(*run_model, "un modèle.onnx", status=2).stderr


@pytest.fixture(scope="module")
def streams(tool, tmp_path_factory):
    program = tmp_path_factory.mktemp("go") / "streams"
    # Go's cache does not see the headers change, so the library's date goes into its key.
    stamp = (BUILD / "lib" / "libferrule.so").stat().st_mtime_ns
    tool("go", "build", "-o", program, FFI / "streams.go", CGO_CPPFLAGS=f"-DBUILT={stamp}")
    return [program, "--plugin", "streaming_filter"]


def test_go_serves_256_streams_with_a_state_each_in_flat_memory(streams, tool, tmp_path, rng):
    taps, pieces = rng.normal(size=65).astype(np.float32), rng.normal(size=(256, 20, 1, 8)).astype(np.float32)
    onnx.save(one_node("example::StreamingFilter", pieces[0, 0], taps=list(map(float, taps)))[0], tmp_path / "m.onnx")
    np.save(tmp_path / "in.npy", pieces)
    report = tool(*streams, "--rounds", 120, "m.onnx", "out.npy", "in.npy", cwd=tmp_path, GOMAXPROCS="4").stdout

    expected = np.float32([np.convolve(signal.ravel(), taps)[: signal.size] for signal in pieces])
    assert_close(np.load(tmp_path / "out.npy"), expected.reshape(pieces.shape))
    in_context, resident = np.int64(re.findall(r"(\d+) bytes in the context, (\d+) resident", report)).T
    assert len(resident) == 120
    # Besides the input and the output, there are only the arenas of up to 16 idle frames.
    assert in_context.max() - 2 * pieces.nbytes < 16 * 1024
    # These rounds make 512,000 calls and 25,600 states, so a block lost in each call, or a lost state, would show.
    assert resident[-1] - resident[19] < 4 << 20


@pytest.mark.parametrize(
    ("pieces", "message"),
    [
        (np.zeros((2, 2, 1, 3)), "float32"),
        (np.zeros(3, np.float32), "[streams, steps, ...]"),
        (np.zeros((2, 2, 3), np.float32), "must be float32[1,"),
    ],
)
def test_go_reports_errors(pieces, message, streams, tool, tmp_path):
    onnx.save(one_node("example::StreamingFilter", typed("float32", 1, "n"), taps=[1.0])[0], tmp_path / "m.onnx")
    np.save(tmp_path / "in.npy", pieces)
    assert message in tool(*streams, "m.onnx", "out.npy", "in.npy", cwd=tmp_path, status=1).stderr
