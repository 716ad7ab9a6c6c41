"""Real models, through every client, against their published outputs or ONNX Runtime's."""

import subprocess
import sys

import numpy as np
import pytest

import ferrule
from support import (
    BUILD,
    ROOT,
    assert_close,
    assert_matches,
    model_path,
    one_node,
    onnxruntime_session,
    read_tensor,
    run,
    run_onnxruntime,
)

LIBRARY = BUILD / "lib" / "libferrule.so"
PROGRAMS = {
    "c": [BUILD / "examples" / "run_model"],
    "ctypes": ["env", f"FERRULE_LIBRARY={LIBRARY}", sys.executable, "-S", ROOT / "bindings" / "ffi" / "run_model.py"],
    "command": ["ferrule", "run"],
}


class Failure(Exception):
    """A client's report of an error."""


def run_in_python(model, feeds, plugins):
    context = ferrule.Context()
    try:
        for plugin in plugins:
            context.load_plugin(plugin)
        return run(model, feeds, context=context)
    except ferrule.Error as error:
        raise Failure(str(error)) from error


def run_in_program(program, model, feeds, plugins, folder):
    files = {name: folder / f"{name}.npy" for name in feeds}
    for name, file in files.items():
        np.save(file, feeds[name])
    output = folder / "outputs.npz"
    command = [*PROGRAMS[program], *(word for plugin in plugins for word in ("--plugin", plugin)), model]
    if program == "command":
        command += ["--output", output, *(word for name in files for word in ("--input", f"{name}={files[name]}"))]
    else:
        command += [output, *files.values()]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode in (0, 1) and "Traceback" not in result.stderr, result.stderr
    if result.returncode == 1:
        raise Failure(result.stderr)
    with np.load(output) as outputs:
        return list(outputs.values())


@pytest.fixture(params=["python", *PROGRAMS])
def client(request, tmp_path):
    def run_model(model, feeds, plugins=()):
        if request.param == "python":
            return run_in_python(model, feeds, plugins)
        return run_in_program(request.param, model, feeds, plugins, tmp_path)

    return run_model


def published(model, data_set=0):
    return [read_tensor(model_path(model, f"test_data_set_{data_set}/{role}_0.pb")) for role in ("input", "output")]


@pytest.mark.parametrize(
    ("model", "name", "data_set"), [*(("mnist", "Input3", i) for i in range(3)), ("super_resolution", "input", 0)]
)
def test_published_outputs_are_matched(client, model, name, data_set):
    x, y = published(model, data_set)
    assert_matches(client(model_path(model), {name: x}), [y])


@pytest.mark.parametrize("shape", [(1, 3, 320, 320), (2, 3, 96, 160)])
def test_yunet_matches_at_any_size(client, shape, rng):
    feeds = {"input": rng.uniform(0, 255, shape).astype(np.float32)}
    assert_matches(client(model_path("yunet"), feeds), run_onnxruntime(model_path("yunet"), feeds))


def test_a_missing_op_is_named(client, tmp_path):
    model, feeds = one_node("example::Cube", np.ones(2, np.float32))
    (tmp_path / "cube.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(Failure, match="example::Cube"):
        client(tmp_path / "cube.onnx", feeds)


@pytest.mark.parametrize("plugins", [[], ["qlinear_add"]])
def test_shufflenet_is_within_three_quantisation_steps(plugins, client):
    x, y = published("shufflenet_int8")
    graph = ferrule.load(model_path("shufflenet_int8"))
    last = graph.nodes[-1]
    assert last.op == "DequantizeLinear"
    step = last.inputs[1].constant.numpy().item()
    (output,) = client(model_path("shufflenet_int8"), {"input": x}, plugins)
    assert_close(np.rint(output / step), np.rint(y / step), rtol=0, atol=3)


def test_a_missing_file_is_named(client, tmp_path):
    with pytest.raises(Failure, match=r"absent\.onnx.*No such file"):
        client(tmp_path / "absent.onnx", {})


def test_a_truncated_file_is_named(client, tmp_path):
    (tmp_path / "cut.onnx").write_bytes(model_path("mnist").read_bytes()[:10_000])
    with pytest.raises(Failure, match=r"cut\.onnx.*truncated"):
        client(tmp_path / "cut.onnx", {})


@pytest.mark.parametrize("client", ["python", "command"], indirect=True)  # The others take inputs by position.
def test_a_wrong_input_name_is_told_from_the_right_one(client):
    with pytest.raises(Failure, match=r"image.*Input3"):
        client(model_path("mnist"), {"image": published("mnist")[0]})


@pytest.mark.parametrize(
    ("dtype", "shape", "causes"),
    [("float64", (1, 1, 28, 28), ["float64", "float32"]), ("float32", (1, 1, 28, 27), ["[1,1,28,27]", "[1,1,28,28]"])],
)
def test_a_wrong_input_type_is_told_from_the_right_one(client, dtype, shape, causes):
    with pytest.raises(Failure, match="Input3") as raised:
        client(model_path("mnist"), {"Input3": np.ones(shape, dtype)})
    assert all(cause in str(raised.value) for cause in causes)


def test_a_library_that_is_no_plugin_is_named(client):
    library = ferrule._native.__file__
    with pytest.raises(Failure, match=r"_native.*(frl_plugin_init|undefined symbol)"):
        client(model_path("mnist"), {}, [library])


def speech_like(rng, count):
    """A gliding, pulsing buzz in noise, at 16 kHz, so that a streaming model's state keeps moving."""
    t = np.arange(count) / 16000
    phase = 2 * np.pi * np.cumsum(140 + 40 * np.sin(5 * t)) / 16000
    buzz = sum(np.sin(k * phase) / k for k in range(1, 20)) * np.maximum(np.sin(9 * t), 0)
    return (0.2 * buzz + rng.normal(0, 0.01, count)).astype(np.float32)


def silero_steps(rng, rate=16000):
    return [
        {"input": x, "sr": np.array(rate)} for x in speech_like(rng, 57600).reshape(100, 1, 576)[..., :: 16000 // rate]
    ]


def gtcrn_steps(rng):
    spectra = np.fft.rfft(speech_like(rng, 51200).reshape(100, 512) * np.hanning(512)).astype(np.complex64)
    return [{"mix": spectrum.view(np.float32).reshape(1, 257, 1, 2)} for spectrum in spectra]


STREAMS = {
    "silero_vad": ("silero_vad", silero_steps),
    "silero_vad_at_8_khz": ("silero_vad", lambda rng: silero_steps(rng, 8000)),
    "gtcrn": ("gtcrn", gtcrn_steps),
}


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("stream", STREAMS)
def test_streaming_models_match_over_100_steps(stream, optimize, rng):
    model, make_steps = STREAMS[stream]
    steps = make_steps(rng)
    session = onnxruntime_session(model_path(model))
    graph = ferrule.load(model_path(model))
    op = ferrule.compile(graph, optimize=optimize)

    # Every output but the first is a state, and each side feeds back its own.
    shapes = {v.name: [d if isinstance(d, int) else 1 for d in v.shape] for v in graph.inputs if v.name not in steps[0]}
    fed_back = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
    state = op.create_state()
    for output, (name, initial) in zip(graph.output_names[1:], fed_back.items(), strict=True):
        state.tie(output, name, initial)

    outputs, expected = [], []
    for feeds in steps:
        outputs.append(op.run(feeds, state=state))
        expected.append(session.run(None, feeds | fed_back))
        fed_back = dict(zip(fed_back, expected[-1][1:]))
    assert_matches(*([np.stack(history) for history in zip(*results)] for results in (outputs, expected)))
