"""Reading symbols. Each operator is compared with MXNet itself in tests/mxnet."""

import json

import numpy as np
import pytest

import ferrule
from support import (
    assert_close,
    assert_matches,
    make_model,
    model_path,
    node,
    run,
    run_command,
    run_onnxruntime,
)


def types(values):
    return {value.name: value.type for value in values}


@pytest.fixture
def classifier(files, rng):
    """A symbol as MXNet 0.8 wrote it, its weights, an input, and the result of the same model in ONNX Runtime."""
    shapes = {"c_weight": (4, 3, 3, 3), "b_gamma": 4, "b_beta": 4, "b_moving_mean": 4, "b_moving_var": 4}
    weights = {
        name: rng.random(shape, np.float32) for name, shape in (shapes | {"f_weight": (5, 36), "f_bias": 5}).items()
    }
    weights["f_weight"] /= 200
    symbol = files.symbol(
        ("_MulScalar", "scaled", "data", {"scalar": 0.5}),
        (
            "Convolution",
            "c",
            "scaled c_weight",
            {"kernel": "(3L, 3L)", "num_filter": 4, "no_bias": True, "workspace": 9},
        ),
        ("BatchNorm", "b", "c b_gamma b_beta", {}),
        ("Pooling", "p", "b", {"kernel": "[2,2]", "stride": "(2,2)", "pooling_convention": "full", "layout": None}),
        ("FullyConnected", "f", "p f_weight f_bias", {"num_hidden": 5}),
        ("SoftmaxOutput", "softmax", "f softmax_label", {}),
        version=None,
        section="param",
    )
    nodes = [
        node("Mul", "data half", "s"),
        node("Conv", "s c_weight", "c"),
        node("BatchNormalization", "c ones b_beta b_moving_mean b_moving_var", "b", epsilon=1e-3),
        node("MaxPool", "b", "p", kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1),
        node("Flatten", "p", "flat"),
        node("Gemm", "flat f_weight f_bias", "f", transB=1),
        node("Softmax", "f", "y"),
    ]
    inputs = {"data": rng.standard_normal((2, 3, 7, 7), np.float32)}
    model = make_model(
        nodes, inputs, "y", weights | {"half": np.float32(0.5), "ones": np.ones(4, np.float32)}, opset=21
    )
    return symbol, {f"arg:{name}": array for name, array in weights.items()}, inputs, run_onnxruntime(model, inputs)


def test_oldest_form(files, classifier):
    symbol, weights, inputs, expected = classifier
    graph = files.load(symbol, weights)
    assert types(graph.inputs) == {"data": "float32[data_d0,3,data_d2,data_d3]"}
    assert types(graph.outputs) == {"softmax_output": "float32[data_d0,5]"}
    assert_close(run(graph, inputs), expected)


def test_float16_model_keeps_float32_statistics(files, classifier):
    symbol, weights, inputs, expected = classifier
    halves = {name: array if name.startswith("arg:b_") else np.float16(array) for name, array in weights.items()}
    outputs = run(files.load(symbol, halves), {"data": np.float16(inputs["data"])})
    assert_close(outputs, [np.float16(expected[0])], rtol=4e-3)


def test_command_line_converts_with_options(files, classifier, tmp_path):
    symbol, weights, inputs, expected = classifier
    (tmp_path / "other.params").write_bytes(files.params(weights))
    options = ["--load-option", f"params={tmp_path / 'other.params'}", "--load-option", "shapes=data=n,3,7,7"]
    run_command("optimize", files.write(symbol, {}), "--plugin", "mxnet", *options, "-o", tmp_path / "m.onnx")
    assert types(ferrule.load(tmp_path / "m.onnx").inputs) == {"data": "float32[n,3,7,7]"}
    assert_close(run_onnxruntime(tmp_path / "m.onnx", inputs), expected)


@pytest.mark.parametrize(
    ("name", "shape"),
    [("mtcnn/det1", (1, 3, 41, 56)), ("mtcnn/det2", (2, 3, 24, 24)), ("plates/plates", (1, 3, 128, 160))],
)
def test_published_model_gives_the_same_in_onnxruntime(name, shape, files, rng, tmp_path):
    graph = ferrule.load(model_path(*f"mxnet_{name}-symbol.json".split("/")), context=files.context)
    graph.save(tmp_path / "m.onnx")
    inputs = {"data": rng.random(shape, np.float32) * (255 if "plates" in name else 1)}
    assert_matches(run(graph, inputs), run_onnxruntime(tmp_path / "m.onnx", inputs))


def test_without_the_plugin_the_error_names_it(files, classifier):
    with pytest.raises(ferrule.CorruptError, match="load the plugin mxnet"):
        ferrule.load(files.write(classifier[0]), context=ferrule.Context())


def test_param_loses_a_clash(files):
    document = json.loads(files.symbol(("_plus_scalar", "y", "x", {"scalar": 1}), section="attr"))
    document["nodes"][1]["param"] = {"scalar": "5"}
    assert run(files.load(json.dumps(document)), {"x": np.float32([1])})[0] == 2


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"num_filter": "4"', '"num_filter": " +4 "'),
        ('"no_bias": "True"', '"no_bias": "TRUE"'),
        ('"scalar": "0.5"', '"scalar": "+.5f"'),
        ('"param": {}', '"param": {"output_mean_var": "FALSE"}'),
        ("(3L, 3L)", "(3,\\t3,)"),
        ('{"nodes"', '\ufeff\r\n{\r\n"nodes"'),
    ],
)
def test_other_spellings_give_the_same_result(old, new, files, classifier):
    symbol, weights, inputs, expected = classifier
    assert old in symbol
    assert_close(run(files.load(symbol.replace(old, new, 1), weights), inputs), expected)


def test_inner_values_as_outputs_leave_out_what_follows(files):
    symbol = files.symbol(("SliceChannel", "s", "x", {"num_outputs": 2, "axis": 0}), ("Unheard", "u", "s:1 y", {}))
    graph = files.load(symbol, outputs=["s_output1"])
    assert_close(run(graph, {"x": np.float32([1, 2])}), [np.float32([2])])
    with pytest.raises(ferrule.NotFoundError, match='no value "s_out"'):
        files.load(symbol, outputs=["s_out"])


def test_input_types_follow_from_their_users(files):
    symbol = files.symbol(
        ("Embedding", "e", "tokens table", {}),
        ("transpose", "t", "e", {"axes": (1, 0, 2)}),
        ("SequenceMask", "m", "t lengths", {"use_sequence_length": 1}),
        ("Convolution", "c", "signal w", {"kernel": (1,), "num_filter": 2, "num_group": 2, "no_bias": 1}),
        heads="m c",
    )
    weights = {"table": np.ones((5, 4), np.float16), "w": np.ones((2, 3, 1), np.float16)}
    assert types(files.load(symbol, weights).inputs) == {
        "tokens": "float32[tokens_d0,tokens_d1]",
        "lengths": "float32[lengths_d0]",
        "signal": "float16[signal_d0,6,signal_d2]",
    }
    given = files.load(symbol, weights, shapes={"tokens": (2, "n")}, dtypes={"tokens": np.int32})
    assert given.inputs[0].type == "int32[2,n]"
    with pytest.raises(ferrule.NotFoundError, match='no input "data"; it has tokens, lengths, signal'):
        files.load(symbol, weights, shapes={"data": (1,)})


def test_a_node_that_needs_the_rank_waits_for_it(files, caplog, rng):
    op = ferrule.compile(files.load(files.symbol(("SwapAxis", "swap", "x", {"dim1": 0, "dim2": -1}))))
    assert '"swap"' in caplog.text
    for shape in [(2, 3), (2, 3, 4)]:
        x = rng.random(shape, np.float32)
        assert_close(op(x).numpy(), x.swapaxes(0, -1))


X = np.random.default_rng(1).standard_normal((2, 3, 5), np.float32)
MASK = np.arange(30).reshape(X.shape) % 3 > 0
POWERS = np.exp(X) * MASK


@pytest.mark.parametrize(
    ("op", "attrs", "others", "expected"),
    [
        ("Activation", {"act_type": "mish"}, [], X * np.tanh(np.log1p(np.exp(X)))),
        ("Activation", {"act_type": "log_sigmoid"}, [], -np.log1p(np.exp(-X))),
        ("LeakyReLU", {"act_type": "rrelu", "lower_bound": 0.1, "upper_bound": 0.3}, [], np.maximum(X, X / 5)),
        ("masked_softmax", {"axis": -1}, [MASK], POWERS / POWERS.sum(-1, keepdims=True)),
        ("_npi_sum", {"axis": (0, 2)}, [], X.sum((0, 2))),
        ("_npi_concatenate", {"axis": 2}, [X], np.concatenate([X, X], 2)),
        ("_npi_repeats", {"repeats": (2,), "axis": 1}, [], X.repeat(2, 1)),
        ("_npi_floor_divide_scalar", {"scalar": 0.5, "is_int": False}, [], X // 0.5),
        ("_npi_triu", {"k": 1}, [], np.triu(X, 1)),
        ("_npi_logical_xor", {}, [MASK], ~MASK),
        ("_npx_layer_norm", {"eps": 0}, [X[0, 0]] * 2, ((X.T - X.T.mean(0)) / X.T.std(0)).T * X[0, 0] + X[0, 0]),
        ("amp_multicast", {"num_outputs": 2, "cast_narrow": True}, [np.float16(X)], np.float16(X)),
        (
            "Pooling",
            {"kernel": (3,), "stride": (2,), "pooling_convention": "same"},
            [],
            np.stack([X[..., i : i + 3].max(-1) for i in (0, 2, 4)], -1),
        ),
        (
            "Convolution",
            {"kernel": (1,), "num_filter": 3, "no_bias": True, "layout": "NWC"},
            [X[0, :, None]],
            X @ X[0].T,
        ),
        (
            "GroupNorm",
            {"num_groups": 1, "eps": 0},
            [X[0, :, 0]] * 2,
            ((X.T - X.T.mean((0, 1))) / X.T.std((0, 1))).T * X[0, :, :1] + X[0, :, :1],
        ),
    ],
)
def test_forms_that_mxnet_1_9_cannot_run_on_a_cpu(op, attrs, others, expected, files):
    weights = {f"w{i}": array for i, array in enumerate(others)}
    graph = files.load(files.symbol((op, "y", " ".join(["x", *weights]), attrs)), weights, shapes={"x": X.shape})
    assert_close(run(graph, {"x": X}), [expected])


def test_all_that_is_unsupported_is_listed_at_once(files):
    symbol = files.symbol(
        ("Correlation", "a", "x x", {}),
        ("Activation", "b", "a", {"act_type": "wiggle"}),
        ("Correlation", "c", "b b", {}),
        ("RNN", "d", "c p s", {"mode": "lstm", "projection_size": 4}),
        ("Custom", "e", "d", {"op_type": "mine"}),
    )
    with pytest.raises(ferrule.UnsupportedError) as raised:
        files.load(symbol)
    assert str(raised.value).partition("does not support: ")[2].split("; ") == [
        'Activation with act_type=wiggle, in "b"',
        'RNN with projection_size=4, in "d"',
        'the op Correlation, in "a", "c"',
        'the op Custom mine, in "e"',
        "an extension library's ops need it loaded first",
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"inputs": [[0, 0]]', '"inputs": [[5, 0]]', "node 1: an entry refers to node 5"),
        ('"inputs": [[0, 0]]', '"inputs": [[0, 1]]', "has no such output"),
        ('"inputs": [[0, 0]]', '"inputs": []', r'node "scaled" \(_MulScalar\): it has 0 inputs'),
        ('"heads": [[12, 0]]', '"heads": [[12, 3]]', '"softmax" has no output 3'),
        ('"num_filter": "4"', '"num_filter": "9"', r"num_filter is 9, but the weights are float32\[4,3,3,3\]"),
        ('"num_hidden": "5"', '"num_hidden": 5', '"num_hidden" is not a string'),
        ("(3L, 3L)", "(3, x)", r'kernel is "\(3, x\)"'),
        ('"num_filter": "4"', '"num_filter": "4 4"', 'num_filter is "4 4"'),
        ("(3L, 3L)", "(5, 5)", r'node "c" \(Convolution\)'),
    ],
)
def test_inconsistent_symbols(old, new, message, files, classifier):
    symbol, weights, _, _ = classifier
    assert old in symbol
    with pytest.raises(ferrule.CorruptError, match=message):
        files.load(symbol.replace(old, new, 1), weights)


def test_truncated_symbols(files, classifier):
    symbol = classifier[0].encode()
    for size in range(0, len(symbol), 7):
        with pytest.raises(ferrule.CorruptError, match="truncated or is not JSON"):
            ferrule.load(symbol[:size], format="mxnet", context=files.context)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: b"{}".ljust(2**28 + 1), "larger than 256 MiB"),
        (lambda: b'{"nodes": [%b0]}' % (b"0," * 2**20), "more than 1048576 nodes"),
        (lambda: b'{"nodes": [%b]}' % (b"[" * 10**5 + b"]" * 10**5), 'node 0: "op" is missing'),
        (lambda: b'{"nodes": [], "heads": []} and more', "text follows its end"),
    ],
    ids=["bytes", "nodes", "depth", "trailing"],
)
def test_too_much_is_refused(make, message, files):
    with pytest.raises(ferrule.CorruptError, match=message):
        ferrule.load(make(), format="mxnet", context=files.context)


def test_a_node_with_too_many_outputs_is_refused(files):
    with pytest.raises(ferrule.CorruptError, match="cannot have 16385 outputs"):
        files.load(files.symbol(("SliceChannel", "parts", "x", {"num_outputs": 2**14 + 1})))
