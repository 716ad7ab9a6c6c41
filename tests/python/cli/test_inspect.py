"""`ferrule inspect`."""

import json
import os
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

from support import make_graph, make_model, node, run_command, typed

HOSTILE = 'a\x1b[2J\n\u009b"]; evil [label="\\N <b> &lt; é\u202e\uffff'
PRINTED = 'a\\x1b[2J\\x0a\\x9b"]; evil [label="\\N <b> &lt; é\\u202e\\uffff'


def inspect_json(*arguments):
    return json.loads(run_command("inspect", *arguments, "--json").stdout)


@pytest.fixture
def hostile():
    x = np.ones(2, np.float32)
    onnx.save(make_model([node("Neg", "x", [HOSTILE], HOSTILE)], {"x": x}, [HOSTILE]), "hostile.onnx")
    np.save("x.npy", x)


@pytest.fixture
def fake_dot(tmp_path):
    """Gives an environment in which `dot` is a shell script."""

    def install(script):
        Path("dot").write_text(f"#!/bin/sh\n{script}\n")
        Path("dot").chmod(0o755)
        return {**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}"}

    return install


def test_a_model_is_described(gate):
    model = inspect_json("gate.onnx")
    assert model["inputs"] == [{"name": "x", "type": "float32[batch,3]"}]
    assert model["outputs"] == [{"name": "y", "type": "float32[batch,3]"}]
    assert model["op_counts"] == {"Identity": 1, "Mul": 1, "Neg": 1, "Sigmoid": 1}
    assert (model["parameter_count"], model["parameter_bytes"], model["missing_ops"]) == (3, 12, {})
    assert model["metadata"]["author"] == "a test"
    printed = run_command("inspect", "gate.onnx").stdout
    assert "gate = Sigmoid(copy) : float32[batch,3]" in printed
    assert "3 elements in 12 B" in printed


def test_missing_ops_are_found_in_subgraphs_until_their_plugin_is_loaded(faulty):
    branches = {f"{side}_branch": make_graph([node("faulty::Noise", "x", side)], {}, side) for side in ["then", "else"]}
    inputs = {"c": typed("bool"), "x": typed("float32", 2)}
    onnx.save(make_model([node("If", "c", "y", **branches)], inputs, "y"), "model.onnx")
    model = inspect_json("model.onnx")
    assert (model["missing_ops"], model["op_counts"]["faulty::Noise"]) == ({"faulty::Noise": 1}, 2)
    assert re.search(r"missing ops.*\n  faulty::Noise", run_command("inspect", "model.onnx").stdout)
    assert inspect_json("model.onnx", "--plugin", faulty("sound_ops"))["missing_ops"] == {}


def test_an_array_file_is_described():
    np.savez("arrays.npz", counts=np.arange(3), half=np.float16(0.5))
    assert inspect_json("arrays.npz")["arrays"] == [
        {"name": "counts", "type": "int64[3]", "bytes": 24, "preview": "[0, 1, 2]"},
        {"name": "half", "type": "float16[]", "bytes": 2, "preview": "0.5"},
    ]


def test_a_plugin_is_described_by_name():
    (op,) = inspect_json("softshrink")["ops"]
    assert (op["name"], op["traits"]) == ("example::SoftShrink", ["pure", "decomposition"])
    assert op["inputs"][0]["dtypes"] == op["kernels"][0]["dtypes"] == ["float32", "float16", "float64", "bfloat16"]
    assert [(a["name"], a["type"], a["default"]) for a in op["attributes"]] == [("lambda", "float", "0.5")]
    assert re.search(r"attribute +lambda +float = 0.5", run_command("inspect", "softshrink").stdout)


def test_a_plugin_is_described_by_path(faulty):
    (described,) = inspect_json(faulty("sound_pass"))["passes"]
    assert {o["name"]: o["type"] for o in described["options"]} == {"ratio": "float", "label": "string", "axes": "ints"}


def test_the_built_in_plugin_is_described():
    builtin = inspect_json("builtin")
    assert "Add" in {op["name"] for op in builtin["ops"]}
    assert "fold_constants" in {entry["name"] for entry in builtin["passes"]}
    assert "format onnx (reads and writes .onnx)" in run_command("inspect", "builtin").stdout


@pytest.mark.parametrize("name", ["model.onnx", "model"])
def test_a_library_that_poses_as_a_model_is_not_loaded(faulty, name):
    shutil.copy(faulty("crashes_on_load"), name)
    assert name in run_command("inspect", name, status=1).stderr


@pytest.mark.parametrize(
    "arguments", [["inspect"], ["run", "-i", "x.npy"], ["optimize", "-o", "out.onnx", "--dump-after=fold_constants"]]
)
def test_names_stay_text_on_the_terminal(hostile, arguments):
    printed = run_command(*arguments, "hostile.onnx").stdout
    assert PRINTED in printed
    assert "\x1b" not in printed


def test_bytes_that_are_not_utf8_are_spelled_out():
    model = make_model([node("Identity", "text", "y")], {}, "y", {"text": np.array("?", object)})
    model.graph.initializer[0].string_data[0] = b"\x9b2J \xc0\x9b \xed\xa0\x80 \xf0\x9f\x99\x82 \xe2\x82"
    onnx.save(model, "bytes.onnx")
    assert r'"\x9b2J \xc0\x9b \xed\xa0\x80 🙂 \xe2\x82"' in run_command("run", "bytes.onnx").stdout


@pytest.mark.parametrize("name", ["../up", "a/../../up", "..\\up", "/top"])
def test_names_never_become_paths(name):
    x = np.ones(2000, np.float32)
    Path("out").mkdir()
    onnx.save(make_model([node("Neg", [name + "w"], [name], name)], {}, [name], {name + "w": x}), "m.onnx")
    run_command("optimize", "m.onnx", "-o", "out/m.onnx", "--format-option", "external_data_threshold=1")
    run_command("run", "m.onnx", "-o", "out/y.safetensors")
    assert "cannot hold the name" in run_command("run", "m.onnx", "-o", "out/y.npz", status=1).stderr
    files = {str(path) for path in Path().rglob("*") if path.is_file()}
    assert files == {"m.onnx", "out/m.onnx", "out/m.onnx.data", "out/y.safetensors"}


def test_names_stay_text_in_a_trace(hostile):
    assert PRINTED in run_command("run", "hostile.onnx", "-i", "x.npy", "--profile", "trace.json").stdout
    assert json.loads(Path("trace.json").read_text())["traceEvents"][0]["args"]["node"] == HOSTILE


def test_names_stay_text_in_json_and_errors(hostile):
    printed = run_command("inspect", "hostile.onnx", "--json").stdout
    assert printed.isascii()
    assert json.loads(printed)["nodes"][0]["name"] == HOSTILE
    assert PRINTED in run_command("run", "hostile.onnx", "--pass", HOSTILE, status=1).stderr


def test_names_stay_text_in_dot(hostile, fake_dot):
    run_command("inspect", "hostile.onnx", "--svg", "$(touch owned).svg", env=fake_dot("cat"))
    source = Path("$(touch owned).svg").read_text()
    assert "evil" in source
    assert "evil" not in re.sub(r'"(\\.|[^"\\])*"', "", source)
    assert not Path("owned").exists()


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_graphviz_draws_names_as_they_are(hostile):
    run_command("inspect", "hostile.onnx", "--svg", "graph.svg")
    texts = [element.text for element in ElementTree.parse("graph.svg").findall(".//{*}text")]
    assert (texts.count("Neg"), texts.count(PRINTED)) == (1, 2)


def test_a_failure_of_graphviz_leaves_the_old_picture(gate, fake_dot):
    Path("graph.svg").write_text("old")
    arguments = ["inspect", "gate.onnx", "--svg", "graph.svg"]
    assert "dot failed" in run_command(*arguments, status=1, env=fake_dot("echo half; exit 1")).stderr
    only_ferrule = {**os.environ, "PATH": str(Path(shutil.which("ferrule")).parent)}
    assert "needs Graphviz" in run_command(*arguments, status=1, env=only_ferrule).stderr
    assert Path("graph.svg").read_text() == "old"


def test_the_matches_of_a_pattern_are_listed_and_drawn(gate, fake_dot):
    arguments = ["inspect", "gate.onnx", "--find", "Neg(Sigmoid(v))"]
    lines = run_command(*arguments).stdout.splitlines()
    assert (lines[0], len(lines), lines[-1]) == ("match 1: v = copy", 4, "1 match")
    run_command(*arguments, "--svg", "matches.svg", env=fake_dot("cat"))
    assert drawn_ops("matches.svg") == {"Sigmoid", "Neg"}


def test_a_picture_shows_the_nodes_around_one(gate, fake_dot):
    run_command("inspect", "gate.onnx", "--svg", "near.svg", "--around", "scale", "--steps", 1, env=fake_dot("cat"))
    assert drawn_ops("near.svg") == {"Mul", "Identity"}


def test_a_picture_shows_what_passes_changed(gate, fake_dot):
    run_command("optimize", "gate.onnx", "-o", "clean.onnx", "--svg", "changes.svg", env=fake_dot("cat"))
    assert drawn_ops("changes.svg") == {"Identity", "Sigmoid"}


def drawn_ops(path):
    """Without those that are only named at the edge of the picture."""
    return set(re.findall(r'label="(Mul|Identity|Sigmoid|Neg)\b', Path(path).read_text()))
