"""ferrule.ort against ONNX Runtime itself."""

import json
import queue
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

import ferrule.ort
from ml_cases import small_cases
from support import BUILD, assert_close, endless_model, make_model, node, one_node, typed

X, SHAPE = np.float32([[[1, -2, 3]]]), np.int64([3])
FEEDS = {"x": X, "s": SHAPE}


def model_bytes():
    inputs = {"x": typed("float32", "n", None, 3), "s": typed("int64", 1), "w": typed("float32", 3)}
    nodes = [node("Add", "x w", "a"), node("Mul", "a k", "y"), node("Reshape", "x s", "z")]
    outputs = {"y": typed("float32", "n", None, 3), "z": typed("float32", "total")}
    model = make_model(nodes, inputs, outputs, {"w": np.ones(3, "f"), "k": np.float32([2, 2, 2])})
    model.producer_name, model.domain, model.doc_string, model.model_version = "maker", "org.example", "Größe", 7
    helper.set_model_props(model, {"labels": "a\nb"})
    return model.SerializeToString()


def outcome(function, ort):
    try:
        return function(ort)
    except Exception as error:
        return type(error).__name__, str(error)


def assert_same(function):
    np.testing.assert_equal(outcome(function, ferrule.ort), outcome(function, onnxruntime))


def describe(ort, model):
    session = ort.InferenceSession(model)
    return [
        [str(x) for x in group]
        for group in (session.get_inputs(), session.get_outputs(), session.get_overridable_initializers())
    ]


def test_descriptions_are_spelt_alike():
    assert describe(ferrule.ort, model_bytes()) == describe(onnxruntime, model_bytes())
    fields = ["producer_name", "domain", "description", "graph_name", "version", "custom_metadata_map"]
    assert_same(lambda ort: [getattr(ort.InferenceSession(model_bytes()).get_modelmeta(), name) for name in fields])
    assert_same(lambda ort: ort.InferenceSession(model_bytes(), providers=["CPUExecutionProvider"]).get_providers())


@pytest.mark.parametrize(
    "dtype", ["float16", "float64", "int8", "uint64", "bool", "object", "bfloat16", "float8_e4m3fn"]
)
def test_each_dtype_is_spelt_alike(dtype):
    model = one_node("Identity", typed(dtype, 2), opset=21)[0].SerializeToString()
    assert describe(ferrule.ort, model) == describe(onnxruntime, model)


def test_strings_sequences_and_maps_are_python_objects():
    zip_map = next(case for name, case in small_cases().items() if "zip" in name)
    for model, feeds in [
        one_node("SplitToSequence", X, axis=2),
        one_node("Identity", np.array(["é", ""], object)),
        zip_map,
    ]:
        sessions = [ort.InferenceSession(model.SerializeToString()) for ort in (ferrule.ort, onnxruntime)]
        ours, theirs = ((session.run(None, feeds), session.get_outputs()[0].type) for session in sessions)
        np.testing.assert_equal(ours, theirs)
        assert type(ours[0][0]) is type(theirs[0][0])


@pytest.mark.parametrize(
    ("names", "feeds"),
    [
        (None, FEEDS),
        ([], FEEDS),
        (["z", "y", "z"], FEEDS),
        (["y"], FEEDS | {"w": np.float32([5, 6, 7])}),
        (["y"], {"x": X.tolist(), "s": [3]}),
        (["y"], FEEDS | {"x": np.repeat(X, 2, 2)[..., ::2]}),
        (None, {"x": X}),
        (None, FEEDS | {"q": X}),
        (["q"], FEEDS),
        (None, FEEDS | {"x": X.astype("float64")}),
        (None, FEEDS | {"x": X[0]}),
        (None, FEEDS | {"x": X[..., :2]}),
    ],
)
def test_results_and_errors_are_the_same(names, feeds):
    assert_same(lambda ort: ort.InferenceSession(model_bytes()).run(names, feeds))


def test_results_are_numpy_arrays_of_the_callers_own():
    session = ferrule.ort.InferenceSession(model_bytes())
    y, z = session.run(None, FEEDS)
    assert type(y) is type(z) is np.ndarray
    z[:] = 0
    assert_close(session.run(["z"], FEEDS), [np.float32([1, -2, 3])])


@pytest.mark.parametrize(
    "attempt",
    [
        lambda ort: ort.InferenceSession("nowhere.onnx"),
        lambda ort: ort.InferenceSession(b"abc"),
        lambda ort: ort.InferenceSession(3),
        lambda ort: ort.InferenceSession(one_node("Nonesuch", X, opset=21)[0].SerializeToString()),
        lambda ort: ort.InferenceSession(model_bytes()).run(None, FEEDS | {"s": SHAPE + 1}),
        lambda ort: ort.SessionOptions().get_session_config_entry("a"),
        lambda ort: ort.SessionOptions().register_custom_ops_library("nowhere.so"),
        lambda ort: setattr(ort.SessionOptions(), "misspelt", 1),
    ],
)
def test_other_errors_have_the_same_class(attempt):
    assert outcome(attempt, ferrule.ort)[0] == outcome(attempt, onnxruntime)[0]


def test_every_attribute_of_the_options_is_there_with_its_default():
    for name in ("SessionOptions", "RunOptions"):
        ours, theirs = getattr(ferrule.ort, name)(), getattr(onnxruntime, name)()
        for key in (key for key in dir(theirs) if key[0] != "_" and not callable(getattr(theirs, key))):
            value = getattr(theirs, key)
            assert getattr(ours, key) == getattr(value, "value", value), key


def test_options_that_change_results_are_honoured_or_refused(tmp_path):
    def with_options(ort):
        options, k = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(np.float32([3, 4, 5]))
        options.add_initializer("k", k)
        options.add_free_dimension_override_by_name("n", 1)
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.intra_op_num_threads, options.graph_optimization_level = 1, ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = ort.InferenceSession(model_bytes(), options)
        return session.get_inputs()[0].shape, session.run(None, FEEDS), session.run(None, FEEDS | {"w": X[0, 0]})

    np.testing.assert_equal(with_options(ferrule.ort), with_options(onnxruntime))
    with pytest.raises(ferrule.ort.errors.NotImplemented, match="denormal"):
        ferrule.ort.SessionOptions().add_session_config_entry("session.set_denormal_as_zero", "1")
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        ferrule.ort.InferenceSession(model_bytes(), providers=[("CUDAExecutionProvider", {}), "CPUExecutionProvider"])


def test_a_session_writes_its_model_and_its_profile(tmp_path):
    options = ferrule.ort.SessionOptions()
    options.optimized_model_filepath, options.profile_file_prefix = str(tmp_path / "out.onnx"), str(tmp_path / "p")
    options.enable_profiling = True
    session = ferrule.ort.InferenceSession(model_bytes(), options)
    assert_close(session.run(None, FEEDS), onnxruntime.InferenceSession(tmp_path / "out.onnx").run(None, FEEDS))
    assert json.loads(Path(session.end_profiling()).read_text())["traceEvents"]


def test_io_binding_and_values():
    def bound(ort):
        session, x, y = ort.InferenceSession(model_bytes()), X.copy(), np.zeros_like(X)
        binding = session.io_binding()
        binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
        binding.bind_ortvalue_input("s", ort.OrtValue.ortvalue_from_numpy(SHAPE))
        binding.bind_output("z")
        binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
        x += 1
        session.run_with_iobinding(binding)
        z = binding.get_outputs()[0]
        facts = [z.shape(), z.data_type(), z.element_type(), z.is_tensor(), z.device_name(), z.tensor_size_in_bytes()]
        values = {name: ort.OrtValue.ortvalue_from_numpy(array.copy()) for name, array in FEEDS.items()}
        values["x"].update_inplace(X * 3)
        return (
            y,
            binding.copy_outputs_to_cpu(),
            facts,
            session.run_with_ort_values(["z"], values)[0].numpy(),
            session.run(["y"], values),
        )

    np.testing.assert_equal(bound(ferrule.ort), bound(onnxruntime))


def test_terminate_and_run_async():
    session, options = ferrule.ort.InferenceSession(endless_model().SerializeToString()), ferrule.ort.RunOptions()
    threading.Timer(0.05, setattr, (options, "terminate", True)).start()
    with pytest.raises(ferrule.ort.errors.Fail, match="terminate flag"):
        session.run(None, {"start": np.float32(1)}, options)
    answers = queue.Queue()
    ferrule.ort.InferenceSession(model_bytes()).run_async(["z"], FEEDS, lambda *answer: answers.put(answer), "mine")
    np.testing.assert_equal(answers.get(timeout=60), ([X.ravel()], "mine", ""))


def test_a_seed_repeats_a_series_of_draws(monkeypatch):
    monkeypatch.setattr(ferrule.ort._session, "_seed", None)
    ferrule.ort.set_seed(5)
    model, feeds = one_node("RandomNormalLike", X)
    first, second = (
        [session.run(None, feeds) for _ in range(2)]
        for session in map(ferrule.ort.InferenceSession, [model.SerializeToString()] * 2)
    )
    np.testing.assert_equal(first, second)
    assert not np.array_equal(*first)


def test_custom_op_libraries_and_plugins():
    if not (library := BUILD / "tests" / "ort_custom_ops.so").exists():
        pytest.skip("ONNX Runtime's headers were not found")

    def with_library(ort):
        options = ort.SessionOptions()
        options.register_custom_ops_library(str(library))
        model, feeds = one_node("test.ort::Axpy", X, X, a=2.5)
        return ort.InferenceSession(model.SerializeToString(), options).run(None, feeds)

    assert_close(with_library(ferrule.ort), with_library(onnxruntime))
    options = ferrule.ort.SessionOptions()
    options.add_session_config_entry("ferrule.plugins", "cube")
    model, feeds = one_node("example::Cube", X)
    assert_close(ferrule.ort.InferenceSession(model.SerializeToString(), options).run(None, feeds), [X**3])


def test_install_stands_in_for_the_package():
    program = """if True:
        import importlib.util, sys, ferrule.ort
        ferrule.ort.install()
        import onnxruntime
        from onnxruntime import InferenceSession
        from onnxruntime.capi.onnxruntime_pybind11_state import NoSuchFile
        assert InferenceSession is ferrule.ort.InferenceSession and NoSuchFile is ferrule.ort.errors.NoSuchFile
        assert importlib.util.find_spec("onnxruntime") and "libonnxruntime" not in open("/proc/self/maps").read()
    """
    subprocess.run([sys.executable, "-c", program], check=True)
    with pytest.raises(ferrule.AlreadyExistsError, match="imported already"):
        ferrule.ort.install()
