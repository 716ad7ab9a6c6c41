"""The ops of Ferrule plugins, inside ONNX Runtime."""

import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest

from support import BUILD, ROOT, assert_close, const, make_graph, make_model, node, one_node, run, typed

LIBRARY = BUILD / "lib" / "libferrule_onnxruntime.so"
EXAMPLES = "cube softshrink noisy_relu streaming_filter sparse_transpose nms deformable_attention qlinear_add wordpiece"
PLUGINS = [*EXAMPLES.split(), str(BUILD / "tests" / "hosted_ops.so")]

pytestmark = pytest.mark.skipif(not LIBRARY.exists(), reason="the build did not find ONNX Runtime's headers")


def options_with(**entries):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    for key, value in entries.items():
        options.add_session_config_entry(f"ferrule.{key}", value)
    options.register_custom_ops_library(str(LIBRARY))
    return options


def session_of(model):
    return onnxruntime.InferenceSession(model.SerializeToString(), options_with(plugins=":".join(PLUGINS)))


def run_hosted(op, *inputs, **attrs):
    model, feeds = one_node(op, *inputs, **attrs)
    return session_of(model).run(None, feeds)


def inferred_there(op, *inputs, **attrs):
    return [(output.type, output.shape) for output in session_of(one_node(op, *inputs, **attrs)[0]).get_outputs()]


def attention_inputs(rng, dtype):
    value, locations, weights = (rng.random(dims).astype(dtype) for dims in attention_dims(2, 5))
    return value, np.int64([[4, 6], [2, 3]]), locations, weights


def attention_dims(batch, queries):
    return (batch, 30, 3, 4), (batch, queries, 3, 2, 2, 2), (batch, queries, 3, 2, 2)


BYTES, SCALE = np.uint8([[0, 7, 250]]), const(np.float32(0.5))
CASES = {
    "an op in C": lambda rng: one_node("example::Cube", rng.random((3, 5), np.float32)),
    "an attribute": lambda rng: one_node("example::SoftShrink", rng.normal(size=100_000), **{"lambda": 0.25}),
    "a scalar": lambda rng: one_node("example::SoftShrink", np.float32(2)),
    "an empty array": lambda rng: one_node("example::SoftShrink", np.zeros((0, 3), np.float32)),
    "only constants": lambda rng: one_node("example::SoftShrink", const(rng.normal(size=4))),
    "float32 attention": lambda rng: one_node("example::DeformableAttention", *attention_inputs(rng, np.float32)),
    "float64 attention": lambda rng: one_node("example::DeformableAttention", *attention_inputs(rng, np.float64)),
    "three outputs": lambda rng: one_node(
        "example::DeformableAttentionGrad", *attention_inputs(rng, float), rng.random((2, 5, 12)), outputs=3
    ),
    "a size from data": lambda rng: one_node(
        "example::Nms", np.float32([[0, 0, 4, 4], [1, 0, 5, 4], [8, 8, 9, 9]]), rng.random(3, np.float32)
    ),
    "inputs left out": lambda rng: one_node(
        "com.microsoft::QLinearAdd", BYTES, SCALE, None, BYTES.T, SCALE, None, SCALE
    ),
    "an output left out": lambda rng: one_node("test::Signs", np.int8([3, -4]), outputs=["", "y"]),
    "fewer outputs": lambda rng: one_node("test::Signs", np.int8([3, -4])),
    "variadic inputs": lambda rng: one_node("test::Join", np.float16([1, 2]), const(np.float16([3])), np.float16([4])),
    "variadic outputs": lambda rng: one_node("test::Cut", np.arange(6, dtype=np.int8), outputs=3),
    "strings": lambda rng: one_node(
        "example::WordPiece",
        np.array(["Cafés!", "", "a zebra"], object),
        vocabulary=["[PAD]", "[UNK]", "[CLS]", "[SEP]", "a", "cafe", "##s", "!"],
        outputs=2,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_plugin_gives_the_same_bits_in_both_hosts(case, context, rng):
    for plugin in PLUGINS:
        context.load_plugin(plugin)
    model, feeds = CASES[case](rng)
    assert_close(session_of(model).run(None, feeds), run(model, feeds, context=context), rtol=0, atol=0)


def test_plugin_ops_run_between_the_hosts_own(rng):
    x = rng.normal(size=(4, 3)).astype(np.float32)
    nodes = [
        node("Tanh", "x", "t"),
        node("example::Cube", "t", "c"),
        node("com.microsoft::QuickGelu", "c", "y", alpha=1.0),  # In a domain that a plugin adds to.
    ]
    cube = np.tanh(x) ** 3
    assert_close(session_of(make_model(nodes, {"x": x}, "y")).run(None, {"x": x}), [cube / (1 + np.exp(-cube))])


def test_a_plugin_op_runs_inside_a_branch_on_outer_values():
    def cube(name):
        return make_graph([node("example::Cube", name, f"{name}3")], {}, {f"{name}3": typed("float32", 1)})

    choice = node("If", "c", "y", then_branch=cube("x"), else_branch=cube("w"))
    x = np.float32([2])
    session = session_of(make_model([choice], {"c": np.array(True), "x": x}, "y", {"w": np.float32([3])}))
    assert [session.run(None, {"c": np.array(c), "x": x})[0][0] for c in (True, False)] == [8, 27]


def test_the_host_learns_symbolic_shapes():
    value, locations, weights = (typed("float64", *dims) for dims in attention_dims("batch", "queries"))
    attention = inferred_there("example::DeformableAttention", value, typed("int64", 2, 2), locations, weights)
    assert attention == [("tensor(double)", ["batch", "queries", 12])]
    assert inferred_there("test::Join", typed("int8", "n", 3), typed("int8", 5, 3)) == [("tensor(int8)", ["n+5", 3])]
    assert inferred_there("test::Convert", typed("float32", "n"), to=np.int16) == [("tensor(int16)", ["n"])]
    a, b, scale = typed("uint8", "n", 1), typed("uint8", 4), typed("float32", 1)
    assert inferred_there("com.microsoft::QLinearAdd", a, scale, None, b, scale, None, scale) == [
        ("tensor(uint8)", ["n", 4])
    ]
    assert inferred_there("test::Signs", typed("int8", "n"), outputs=["", "y"]) == [("tensor(int8)", ["n"])]


def test_sizes_that_depend_on_data_do_not_look_equal():
    nodes = [node("example::Nms", "boxes scores", name) for name in "ab"]
    model = make_model(nodes, {"boxes": typed("float32", "n", 4), "scores": typed("float32", "n")}, "a b")
    (first,), (second,) = (output.shape for output in session_of(model).get_outputs())
    assert len({first, second, "n"}) == 3


def test_an_input_of_unknown_rank_is_not_taken_for_a_scalar():
    model, _ = one_node("test::Pick", typed("float16", ranked=False), typed("int64", ranked=False))
    model.graph.node.append(node("Shape", "y0", "shape"))  # The host folds this if it thinks that it knows the shape.
    model.graph.output.append(onnx.helper.make_empty_tensor_value_info("shape"))
    results = session_of(model).run(None, {"x0": np.float16([5, 6, 7]), "x1": np.int64([[2, 0]])})
    assert_close(results, [np.float16([[7, 5]]), np.int64([1, 2])])


def test_a_dtype_that_the_host_guessed_wrongly_is_an_error():
    model, _ = one_node("test::Convert", typed("int8", ranked=False), to=np.float64)
    with pytest.raises(Exception, match=r"float64.*int8|int8.*float64"):
        session_of(model).run(None, {"x0": np.int8([1, 2])})


def test_every_type_of_attribute_arrives():
    x = np.float32([0])
    (defaults,) = run_hosted("test::DescribeAttrs", x)
    assert list(defaults) == ["1", "1.5", "default", "[1]", "[1.5]", "[default]", "none"]
    attrs = {"int": 2**40, "float": 3, "string": "é", "ints": [], "floats": [0.25, 2.0], "strings": ["a", "", "b c"]}
    (given,) = run_hosted("test::DescribeAttrs", x, **attrs, array=np.int32([[4, 5]]))
    assert list(given) == [str(2**40), "3", "é", "[]", "[0.25,2]", "[a,,b c]", "[4,5]"]


def test_only_a_new_shape_is_planned():
    session = session_of(one_node("test::CountPlans", typed("float32", "n"))[0])
    plans = np.array([session.run(None, {"x0": np.zeros(n, np.float32)})[0][0] for n in (1, 1, 2, 1, 2, 3, 1)])
    assert list(plans - plans[0]) == [0, 0, 1, 1, 1, 2, 2]


def test_an_initializer_is_a_constant_to_the_op():
    assert [run_hosted("test::CountPlans", x)[0][1] for x in (np.float32([1]), const(np.float32([1])))] == [0, 1]


def test_threads_share_a_session_on_more_shapes_than_it_keeps():
    session = session_of(one_node("example::Cube", typed("float32", "n"))[0])
    inputs = [np.arange(n % 50, dtype=np.float32) for n in range(400)]
    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(lambda x: session.run(None, {"x0": x})[0], inputs)), [x**3 for x in inputs])


def test_each_session_has_its_own_state(rng):
    taps, signal = [0.5, -1.0, 2.0], rng.normal(size=(1, 12)).astype(np.float32)
    model, _ = one_node("example::StreamingFilter", typed("float32", 1, "time"), taps=taps)
    for session in [session_of(model), session_of(model)]:
        pieces = [session.run(None, {"x0": piece})[0] for piece in np.split(signal, [1, 5], axis=1)]
        assert_close(np.hstack(pieces), np.float32([np.convolve(signal[0], taps)[:12]]))


def test_a_random_op_draws_anew_on_each_run():
    model, feeds = one_node("example::NoisyRelu", np.full(100, 20, np.float32))
    session = session_of(model)
    assert (session.run(None, feeds)[0] != session.run(None, feeds)[0]).mean() > 0.9


def test_an_older_version_of_an_op_is_refused_and_not_taken_for_the_newest():
    model, feeds = one_node("test::Step", np.float32([0]))
    with pytest.raises(Exception, match="Step"):
        session_of(model)
    model.opset_import[1].version = 4
    assert_close(session_of(model).run(None, feeds), [np.float32([3])])


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "message"),
    [
        ("example::Nms", [np.zeros((3, 5), np.float32), np.zeros(3, np.float32)], {}, r"expected boxes \[n,4\]"),
        ("example::SoftShrink", [np.float32([1])], {"lambda": "half"}, "lambda.*float.*string"),
        ("test::DescribeAttrs", [np.float32([1])], {"ints": [0.5]}, "ints.*list of floats"),
        ("example::SoftShrink", [np.int32([1])], {}, "int32"),
        ("example::StreamingFilter", [np.float32([[1]])], {}, "taps"),
        ("example::SparseTranspose", [np.float32([[1]])], {}, "dense array, which the op does not take"),
    ],
)
def test_a_wrong_node_is_an_error_with_its_cause(op, inputs, attrs, message):
    with pytest.raises(Exception, match=message):
        run_hosted(op, *inputs, **attrs)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({}, "ferrule.plugins"),
        ({"plugins": "cube:absent"}, "absent"),
        ({"plugins": "cube", "threads": "many"}, "must be an integer"),
        ({"plugins": "cube", "threads": "-1"}, "threads"),
    ],
)
def test_wrong_settings_are_refused(entries, message):
    with pytest.raises(Exception, match=message):
        options_with(**entries)


def test_the_environment_can_name_the_plugins(monkeypatch):
    monkeypatch.setenv("FERRULE_ORT_PLUGINS", "cube")
    model, feeds = one_node("example::Cube", np.float32([2]))
    session = onnxruntime.InferenceSession(model.SerializeToString(), options_with())
    assert_close(session.run(None, feeds), [np.float32([8])])


def test_a_new_session_gets_a_rebuilt_plugin_and_an_old_one_keeps_its_code(tmp_path):
    source, library = (ROOT / "examples/extensions/cube/cube.c").read_text(), tmp_path / "cube.so"
    flags = shlex.split(subprocess.check_output(["pkg-config", "--cflags", "ferrule"], text=True))
    model, feeds = one_node("example::Cube", np.float32([2]))
    sessions = []
    for text in (source, source.replace("x[i] * x[i] * x[i]", "-x[i] * x[i] * x[i]")):
        subprocess.run(["cc", "-shared", "-fPIC", *flags, "-xc", "-", "-o", library], input=text, text=True, check=True)
        sessions.append(onnxruntime.InferenceSession(model.SerializeToString(), options_with(plugins=str(library))))
    assert [session.run(None, feeds)[0].item() for session in sessions] == [8, -8]
