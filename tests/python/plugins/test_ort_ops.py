"""A library that was built for ONNX Runtime gives the same results through the plugin ort_ops."""

import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest

import ferrule
from support import BUILD, check, inferred, load, make_model, node, normal, one_node, run_command, run_node, typed

LIBRARY = BUILD / "tests" / "ort_custom_ops.so"
pytestmark = pytest.mark.skipif(not LIBRARY.exists(), reason="ONNX Runtime's headers were not found")
X = np.float32([[1, -2, 3], [0.5, 4, 5]])
SUM = {"weights": [2.0, -1.0, 0.5], "offset": np.float32([7])}


@pytest.fixture(scope="module")
def hosted():
    context = ferrule.Context()
    context.load_plugin("ort_ops")
    assert context.load_plugin(LIBRARY) == "ort_custom_ops"
    return context


def compare(model, feeds, context, **options):
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 4
    settings.register_custom_ops_library(str(LIBRARY))
    expected = onnxruntime.InferenceSession(model.SerializeToString(), settings).run(None, feeds)
    check(model, feeds, reference=expected, context=context, **options)


def test_overloads_and_optional_inputs(hosted):
    compare(*one_node("test.ort::Axpy", X, a=2.5), hosted)
    compare(*one_node("test.ort::Axpy", X, X, a=2.5), hosted)
    # ONNX Runtime finds no kernel for this one, though the library has it.
    check(*one_node("test.ort::Axpy", ints := X.astype("int32"), ints, a=2.0), reference=[3 * ints], context=hosted)


def test_the_librarys_shape_inference_keeps_symbols(hosted):
    assert inferred("test.ort::Axpy", typed("int32", "n", "m"), a=1.0, context=hosted) == ["int32[n,m]"]
    assert inferred("test.ort::Axpy", X, a=1.0, context=hosted) == ["float32[2,3]"]


def test_strings_and_sizes_that_depend_on_data(hosted):
    nodes = [node("test.ort::SplitWords", "texts", "words counts"), node("StringConcat", "words words", "twice")]
    feeds = {"texts": np.array([["two words", ""], ["Größe", " a b c "]], object)}
    compare(make_model(nodes, feeds, "twice counts"), feeds, hosted)


@pytest.mark.parametrize("threads", [1, 3])
def test_variadic_inputs_threads_and_logging(threads, hosted, rng, caplog):
    compare(*one_node("test.ort::WeightedSum", *normal(rng, 3, 50, 40), **SUM), hosted, threads=threads)
    assert "made the_node" in caplog.text


def test_a_kernel_is_made_once_for_all_shapes(hosted):
    model, _ = one_node("test.ort::WeightedSum", *[typed("float32", "n")] * 3, outputs=2, **SUM)
    graph = load(model, hosted)
    first, second = ferrule.compile(graph), ferrule.compile(graph)
    numbers = [int(op(*np.ones((3, n), np.float32))[1]) for op in (first, second) for n in (1, 5, 0)]
    assert numbers == [numbers[0]] * 3 + [numbers[0] + 1] * 3


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "message"),
    [
        ("Axpy", [X, X[0]], {"a": 1.0}, "x and y differ in shape"),
        ("Axpy", [X], {}, "the node has no attribute a"),
        ("Axpy", [X, X.astype("int32")], {"a": 1.0}, r"no kernel for the inputs \[float32,int32\]"),
        ("WeightedSum", [X], SUM, "there must be a weight for each input"),
        ("OpenSession", [X], {}, "Ferrule does not provide OrtApi::CreateSessionOptions"),
        ("CallTheFuture", [X], {}, "newer than the headers"),
    ],
)
def test_a_failure_in_the_library_is_an_error_that_names_the_node(op, inputs, attrs, message, hosted):
    with pytest.raises(ferrule.Error, match=f"the_node.*{message}"):
        run_node(f"test.ort::{op}", *inputs, context=hosted, **attrs)


def test_ops_for_other_providers_are_left_out(hosted):
    assert hosted.schema("test.ort::OnlyOnGpu") is None


def test_a_library_that_calls_onnx_runtime_itself_is_refused(hosted, tmp_path):
    (tmp_path / "runtime.c").write_text("void* OrtGetApiBase(void) { return 0; }")
    (tmp_path / "ops.c").write_text(
        "void* OrtGetApiBase(void); void* RegisterCustomOps(void) { return OrtGetApiBase(); }"
    )
    for name, libraries in [("runtime", []), ("ops", [tmp_path / "runtime.so"])]:
        subprocess.run(
            ["gcc", "-shared", "-fPIC", f"{name}.c", *libraries, "-o", f"{name}.so"], cwd=tmp_path, check=True
        )
    with pytest.raises(ferrule.UnsupportedError, match="ORT_API_MANUAL_INIT"):
        hosted.load_plugin(tmp_path / "ops.so")


def test_the_checker_takes_the_library_and_finds_attributes_in_a_model(tmp_path):
    report = run_command("check", LIBRARY, "--plugin", "ort_ops").stdout
    assert "op test.ort::SplitWords: ok" in report and "op test.ort::Axpy: not checked" in report
    onnx.save(one_node("test.ort::Axpy", X, X, a=2.0)[0], path := tmp_path / "model.onnx")
    assert "op test.ort::Axpy: ok" in run_command("check", LIBRARY, "--plugin", "ort_ops", "--model", path).stdout
