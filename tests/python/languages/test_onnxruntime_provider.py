"""Ferrule as an execution provider of ONNX Runtime. tests/large runs this file on that project's release 1.24 too."""

import gc
import json
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import ferrule
from ml_cases import small_cases
from support import (
    BUILD,
    MODELS,
    assert_close,
    assert_matches,
    endless_model,
    make_graph,
    make_model,
    model_path,
    node,
    normal,
    one_node,
    run,
    run_onnxruntime,
    typed,
)

NAME, LIBRARY = "FerruleExecutionProvider", BUILD / "lib" / "libferrule_onnxruntime.so"
IS_OLD = tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 27)
pytestmark = pytest.mark.skipif(not LIBRARY.exists(), reason="the build did not find ONNX Runtime's headers")


@pytest.fixture(scope="module", autouse=True)
def registered():
    onnxruntime.register_execution_provider_library(NAME, ferrule.onnxruntime_library())
    yield
    gc.collect()  # No session may outlive the library's registration.
    onnxruntime.unregister_execution_provider_library(NAME)


def session_of(model, options=None, **provider_options):
    options = options or onnxruntime.SessionOptions()
    source = model if isinstance(model, Path) else model.SerializeToString()
    if IS_OLD:
        options.add_provider_for_devices(
            [d for d in onnxruntime.get_ep_devices() if d.ep_name == NAME], provider_options
        )
    providers = None if IS_OLD else [(NAME, provider_options)]
    return onnxruntime.InferenceSession(source, options, providers, enable_fallback=False)


@pytest.fixture
def ops_left(tmp_path):
    """Runs a model, compares it with ONNX Runtime alone, and lists the nodes that ran. Ferrule's are "*"."""

    def run_and_list(model, feeds, **provider_options):
        options = onnxruntime.SessionOptions()
        options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
        session = session_of(model, options, **provider_options)
        outputs, expected = session.run(None, feeds), run_onnxruntime(model, feeds)
        for ours, theirs in zip(outputs, expected, strict=True):
            if isinstance(theirs, list) and isinstance(theirs[0], dict):
                ours, theirs = (np.array([list(row.values()) for row in rows]) for rows in (ours, theirs))
            if isinstance(theirs, list) or theirs.dtype == object:
                assert_close(ours, theirs)
            else:
                assert_matches([ours], [theirs])
        events = [
            event["args"] for event in json.loads(Path(session.end_profiling()).read_text()) if event["cat"] == "Node"
        ]
        return ["*" if event["provider"] == NAME else event["op_name"] for event in events if "provider" in event]

    return run_and_list


def perceptron(rng, middle="Relu"):
    nodes = [node("MatMul", "x a", "h"), node(middle, "h", "r"), node("MatMul", "r b", "y"), node("Shape", "h", "size")]
    constants = {"a": normal(rng, 40, 24), "b": normal(rng, 24, 30)}
    return make_model(nodes, {"x": typed("float32", "n", 40)}, "y size", constants, opset=21), {"x": normal(rng, 3, 40)}


def test_a_model_is_taken_whole(ops_left, rng):
    assert ops_left(*perceptron(rng)) == ["*"]


@pytest.mark.parametrize("name", sorted(path.parent.name for path in MODELS.glob("*/model.onnx")) or ["gtcrn"])
def test_a_real_model(name, ops_left, rng):
    graph = ferrule.load(path := model_path(name))
    feeds = {
        x.name: rng.random([d if isinstance(d, int) else 1 for d in x.shape]).astype(x.dtype) for x in graph.inputs
    }
    feeds |= {
        "silero_vad": {"input": normal(rng, 1, 576), "sr": np.array(16000)},
        "yunet": {"input": rng.uniform(0, 255, (1, 3, 320, 320)).astype("f")},
    }.get(name, {})
    if any(node.plugin is None for node in graph.nodes):
        pytest.skip("it has a custom op")
    assert set(ops_left(path, feeds)) <= {"*", *["If"] * IS_OLD}


def test_a_model_is_split_around_an_op_that_ferrule_lacks(ops_left, rng):
    assert ferrule.default_context().schema("com.microsoft::Inverse") is None
    nodes = [
        node("MatMul", "x w", "h"),
        node("com.microsoft::Inverse", "h", "i"),
        node("Tanh", "h", "t"),
        node("Add", "i t", "y"),
    ]
    feeds = {"x": normal(rng, 20, 20, scale=0.1) + np.eye(20, dtype="f")}
    assert ops_left(make_model(nodes, feeds, "y", {"w": np.eye(20, dtype="f") * 2}, opset=21), feeds) == [
        "*",
        "Inverse",
        "*",
    ]


def test_sequences_and_maps_stay_on_one_side(ops_left, rng):
    nodes = [
        node("Neg", "x", "n"),
        node("SplitToSequence", "n", "parts"),
        node("ConcatFromSequence", "parts", "y", axis=1),
    ]
    feeds = {"x": normal(rng, 3, 4)}
    assert ops_left(make_model(nodes, feeds, "y", opset=21), feeds) == ["*"]
    assert ops_left(make_model(nodes, feeds, "y parts", opset=21), feeds) == [
        "*",
        "SplitToSequence",
        "ConcatFromSequence",
    ]
    model, feeds = next(case for name, case in small_cases().items() if "zip" in name)
    assert ops_left(model, feeds) == ["ZipMap"]


def test_strings_old_opsets_and_sizes_that_depend_on_data(ops_left):
    words = np.array(["a b", "", "Größe"], object)
    assert ops_left(*one_node("StringSplit", words, outputs=2, opset=21)) == ["*"]
    assert ops_left(*one_node("NonZero", np.float32([[0, 1], [2, 0]]), opset=9)) == ["*"]
    assert ops_left(*one_node("Softmax", np.float32([[[0, 1], [2, 0]]]), opset=11)) == ["*"]


@pytest.mark.parametrize("inner", ["Tanh", "com.microsoft::Inverse"])
def test_subgraphs_with_outer_values_and_weights_of_their_own(inner, ops_left, rng):
    def branch(op):
        nodes = [node("MatMul", "n w", "p"), node("Add", "p outer", "q"), node(op, "q", "r")]
        return make_graph(nodes, {}, {"r": typed("float32", 20, 20)}, {"w": normal(rng, 20, 20, scale=0.01)})

    nodes = [node("Neg", "x", "n"), node("If", "c", "y", then_branch=branch(inner), else_branch=branch("Abs"))]
    feeds = {"x": normal(rng, 20, 20), "c": np.array(True)}
    model = make_model(nodes, feeds, "y", {"outer": np.eye(20, dtype="f")}, opset=21)
    ran = ops_left(model, feeds)
    assert set(ran) == ({"*", "If", "Inverse"} if inner != "Tanh" else {"*", "If"} if IS_OLD else {"*"})
    ops_left(model, feeds | {"c": np.array(False)})


def logged(capfd, model, feeds, intra_op_threads=0, **provider_options):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 1, intra_op_threads
    onnxruntime.set_default_logger_severity(1)  # Some releases give a provider this logger, and not the session's.
    try:
        outputs = session_of(model, options, **provider_options).run(None, feeds)
    finally:
        onnxruntime.set_default_logger_severity(2)
    return outputs, capfd.readouterr().err


def test_an_initializer_is_a_constant_until_it_is_overridden(capfd, rng):
    nodes, x, w = [node("Exp", "w", "e"), node("Add", "x e", "y")], normal(rng, 500), normal(rng, 500)
    model = make_model(nodes, {"x": x, "w": w}, "y", {"w": w}, opset=21)
    assert "compiling 1 nodes" in logged(capfd, model, {"x": x}, passes="fuse_swish")[1]
    session, fed = session_of(model), w.copy()
    for change in (0, 1, 1):
        fed[-1] += change
        assert_close(session.run(None, {"x": x, "w": fed}), [x + np.exp(fed)])
        assert_close(session.run(None, {"x": x}), [x + np.exp(w)])


def test_a_weight_is_prepared_in_the_group_that_uses_it(ops_left, rng):
    nodes = [node("DequantizeLinear", "q s", "w"), node("com.microsoft::Inverse", "x", "i"), node("MatMul", "i w", "y")]
    feeds, constants = {"x": np.eye(4, dtype="f") * 2}, {"q": rng.integers(-9, 9, (4, 3), "int8"), "s": np.float32(0.5)}
    assert ops_left(make_model(nodes, feeds, "y", constants, opset=21), feeds) == ["Inverse", "*"]


def test_a_plugins_pass_and_its_op_work_there(capfd, rng):
    a = rng.uniform(0.5, 2, 8).astype("f")
    nodes = [
        node("Mul", "a x", "p"),
        node("Sin", "p", "s"),
        node("Pow", "s two", "q"),
        node("Mul", "inverse q", "r"),
        node("Add", "x r", "y"),
    ]
    feeds = {"x": normal(rng, 5, 8)}
    model = make_model(nodes, feeds, "y", {"a": a, "inverse": 1 / a, "two": np.float32(2)}, opset=21)
    outputs, log = logged(capfd, model, feeds, plugins="snake", passes="fuse_snake")
    assert "pass fuse_snake: 1 matches" in log
    assert "compiling 1 nodes" in log
    assert_close(outputs, run_onnxruntime(model, feeds))


def test_a_pass_takes_options(rng):
    model, feeds = perceptron(rng)
    outputs = session_of(model, plugins="quantize_weights", passes="quantize_weights:bits=3,min_size=1").run(
        None, feeds
    )
    context = ferrule.Context()
    context.load_plugin("quantize_weights")
    assert_close(outputs, run(model, feeds, context=context, passes=[("quantize_weights", {"bits": 3, "min_size": 1})]))
    assert not np.allclose(outputs[0], run_onnxruntime(model, feeds)[0], rtol=1e-2)


def test_a_plugins_op_in_the_model_is_taken_with_the_rest(capfd, rng):
    options, x = onnxruntime.SessionOptions(), normal(rng, 9)
    options.add_session_config_entry("ferrule.plugins", "cube")
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    options.register_custom_ops_library(ferrule.onnxruntime_library())
    model = make_model([node("Neg", "x", "n"), node("example::Cube", "n", "y")], {"x": x}, "y", opset=21)
    assert_close(session_of(model, options).run(None, {"x": x}), [-(x**3)])


def test_it_follows_the_sessions_thread_count(capfd, rng):
    def threads_used(count, **provider_options):
        return int(
            re.findall(r"nodes for (\d+) threads", logged(capfd, *perceptron(rng), count, **provider_options)[1])[0]
        )

    assert threads_used(1) == 1
    assert threads_used(1, threads="2") == 2
    # A thread that does not wake in time is not counted, which can happen on a busy machine.
    assert any(threads_used(2) == min(2, ferrule.default_context().threads) for _ in range(20))


@pytest.mark.skipif(IS_OLD, reason="ONNX Runtime runs the Loop itself")
def test_the_terminate_flag_ends_a_run():
    model = endless_model()
    model.opset_import[0].version, model.ir_version = 21, 10
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    session, run_options = session_of(model, options), onnxruntime.RunOptions()
    threading.Timer(0.2, setattr, (run_options, "terminate", True)).start()
    with pytest.raises(Exception, match="terminate flag"):
        session.run(None, {"start": np.array(1, "f")}, run_options)


def test_concurrent_first_runs(rng):
    model, _ = perceptron(rng)
    session, inputs = session_of(model), [{"x": normal(rng, n, 40)} for n in range(1, 9)]
    with ThreadPoolExecutor(8) as pool:
        assert_close(
            list(pool.map(lambda feeds: session.run(None, feeds), inputs)),
            [run_onnxruntime(model, x) for x in inputs],
            atol=1e-4,
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"plugin": "cube"}, 'no option "plugin"'),
        ({"plugins": "nowhere"}, "nowhere"),
        ({"passes": "none"}, 'no pass "none"'),
        ({"threads": "x"}, "must be an integer"),
    ],
)
def test_a_wrong_option_is_an_error(options, message, rng):
    with pytest.raises(Exception, match=message):
        session_of(perceptron(rng)[0], **options)


def test_an_error_of_a_run_has_ferrules_message():
    model, feeds = one_node("Gather", np.float32([1, 2]), np.int64([5]), opset=21)
    with pytest.raises(Exception, match=r"\(Gather\).*5"):
        session_of(model).run(None, feeds)


@pytest.mark.parametrize("host", ["the package", "the release of the headers"])
def test_from_c(host, rng, tmp_path):
    (library,) = Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so*")
    if host != "the package" and not (library := Path(sys.prefix) / "lib" / "libonnxruntime.so").exists():
        pytest.skip("this environment has no libonnxruntime.so")
    x = np.float32([-1, 0.5, 2, 3])
    onnx.save(
        make_model([node("Sigmoid", "x", "s"), node("Mul", "x s", "y")], {"x": x}, "y", opset=21),
        tmp_path / "model.onnx",
    )
    command = [BUILD / "tests" / "provider_client", library, LIBRARY, tmp_path / "model.onnx", "fuse_swish"]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert_close(np.array(output.split(), "f"), x / (1 + np.exp(-x)))
