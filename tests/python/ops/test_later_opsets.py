"""Opsets 28 and 29, beyond ONNX's own cases: how their nodes are held, saved and differentiated."""

import numpy as np
import onnx
import pytest
from onnx.reference.ops.op_dequantize_packed import GGUF_BLOCK_SIZES, GGUF_FORMATS
from scipy.special import logsumexp

import ferrule
from onnx_cases import shipped_cases
from support import assert_close, check_op, const, load, normal, one_node, run, run_node, run_reference

X = np.arange(32, dtype=np.float32).reshape(1, 2, 4, 4) / 8
M = X[0, 0]
SCATTERED = [M[0], np.int64([1, 1, 3]), M[1, :3]]
TOKENS = [X.reshape(1, 8, 4)] * 3
HEADS = {"q_num_heads": 2, "kv_num_heads": 2, "update_rule": "linear"}

# For each op with a later form: inputs and attributes that opset 27 can express, and some that it cannot.
FORMS = {
    "BitShift": [
        ([np.uint8([200]), np.uint8([2])], {"direction": "RIGHT"}),
        ([np.int8([-99]), np.int8([2])], {"direction": "RIGHT"}),
    ],
    "SpaceToDepth": [([X], {"blocksize": 2, "mode": "DCR"}), ([X], {"blocksize": 2, "mode": "CRD"})],
    "Gemm": [([M, M], {}), ([X, M, M[0]], {"transA": 1})],
    "HammingWindow": [([const(np.int64(5))], {"alpha": 25 / 46, "beta": 21 / 46}), ([const(np.int64(5))], {})],
    "MeanVarianceNormalization": [([X], {}), ([X], {"epsilon": 0.5})],
    "ScatterElements": [(SCATTERED, {"reduction": "add"}), (SCATTERED, {"reduction": "mean"})],
    "CausalConvWithState": [
        ([X[0], X[0, 0, :, None, :2]], {"outputs": 2, "dilation": 1}),
        ([X[0], X[0, 0, :, None, :2]], {"outputs": 2, "dilation": 2}),
    ],
    "LinearAttention": [
        (TOKENS, HEADS | {"outputs": 2, "v_num_heads": 0}),
        (TOKENS, HEADS | {"outputs": 3, "v_num_heads": 4}),
    ],
}


@pytest.mark.parametrize("op", FORMS)
@pytest.mark.parametrize("is_new", [False, True])
def test_plugins_meet_only_the_forms_of_opset_27_under_onnxs_names(op, is_new, tmp_path):
    inputs, attrs = FORMS[op][is_new]
    model, feeds = one_node(op, *inputs, opset=29, **attrs)
    graph = load(model)
    assert [node.op for node in graph.nodes] == [f"ferrule::{op}" if is_new else op]
    expected = run_reference(model, feeds)
    for opset in (0, 27, 29):
        graph.save(path := tmp_path / "saved.onnx", opset=opset)
        onnx.checker.check_model(path, full_check=op != "MeanVarianceNormalization")  # ONNX cannot infer its defaults.
        if op != "LinearAttention" or opset == 29:  # Its decomposition has a Scan that ONNX's reference lacks.
            assert_close(run_reference(path, feeds), expected)
        assert_close(run(path, feeds), expected)
    assert [node.op_type for node in onnx.load(path).graph.node] == [op]


def test_a_hamming_window_keeps_its_coefficients_in_a_later_opset(tmp_path):
    model, _ = one_node("HammingWindow", const(np.int64(6)), opset=17)
    load(model).save(path := tmp_path / "window.onnx", opset=29)
    assert_close(run_reference(path, {}), run_reference(model, {}), rtol=1e-6, atol=0)


@pytest.mark.parametrize("suffix", ["onnx", "ferrule", "json"])
def test_the_new_ops_survive_saving(suffix, tmp_path):
    new = {"SwiGLU", "GeGLU", "Expm1", "Log1p", "LogCumSumExp", "GroupedMatMul", "Pack", "Unpack", "DequantizePacked"}
    cases = {case.model.graph.node[0].op_type: case for case in shipped_cases() if len(case.model.graph.node) == 1}
    for op in sorted(new):
        load(cases[op].model).save(path := tmp_path / f"saved.{suffix}")
        if suffix == "onnx":
            onnx.checker.check_model(path, full_check=True)
        assert_close(run(path, cases[op].feeds), cases[op].outputs, rtol=2e-2, where=op)


def test_an_op_is_missing_from_the_opsets_before_its_own(tmp_path):
    with pytest.raises(
        ferrule.NotFoundError, match=r"model needs Log1p \(version 28\), which no loaded plugin provides$"
    ):
        run_node("Log1p", M, opset=28)
    with pytest.raises(ferrule.UnsupportedError, match="needs opset 29"):
        load(one_node("Log1p", M)[0]).save(tmp_path / "old.onnx", opset=27)


@pytest.mark.parametrize("opset", [25, 29])
def test_a_plugin_that_supplied_a_new_op_goes_on_winning(opset, tmp_path):
    plugin = ferrule.Plugin("mine")
    plugin.op("Log1p")(lambda x: x + 100)
    context = ferrule.Context()
    context.load_plugin(plugin)
    model, feeds = one_node("Log1p", M, opset=opset)
    assert_close(run(model, feeds, context=context), [M + 100])
    load(model, context).save(path := tmp_path / "mine.onnx", opset=21)
    assert_close(run(path, feeds, context=context), [M + 100])


CODEBOOK_FORMATS = [name for name in GGUF_FORMATS if name[5:8] in ("iq1", "iq2", "iq3")]


@pytest.mark.parametrize("name", sorted(GGUF_FORMATS.keys() - CODEBOOK_FORMATS))
def test_each_gguf_format_is_decoded_exactly(name, rng):
    elements, size = GGUF_BLOCK_SIZES[GGUF_FORMATS[name]]
    blocks = rng.integers(0, 256, 40 * size, np.uint8)
    with np.errstate(all="ignore"):  # Some of the random scales are infinite.
        check_op("DequantizePacked", blocks, format=name, shape=[20, 2 * elements], reference="onnx", rtol=0, atol=0)


@pytest.mark.parametrize("name", CODEBOOK_FORMATS)
def test_a_gguf_format_with_a_codebook_is_refused(name):
    with pytest.raises(ferrule.UnsupportedError, match="codebooks"):
        run_node("DequantizePacked", np.zeros(0, np.uint8), format=name, shape=[0])


@pytest.mark.parametrize("word", ["uint8", "uint32"])
@pytest.mark.parametrize(
    "encoding", [{"bits": 1}, {"bits": 7}, {"radix": 3, "group_size": 39}, {"radix": 255, "group_size": 7}]
)
def test_codes_that_span_words(word, encoding, rng):
    codes = rng.integers(0, encoding.get("radix", 2 ** encoding.get("bits", 0)), (2, 83, 3), np.uint8)
    (words,) = check_op("Pack", codes, axis=1, output_type=np.dtype(word), reference="onnx", **encoding)
    check_op("Unpack", words, np.int64(83), axis=1, reference=[codes], **encoding)


def test_a_code_that_is_too_large_to_pack_is_an_error():
    with pytest.raises(ferrule.InvalidArgumentError, match="the code 8 is not below 8"):
        run_node("Pack", np.uint8([1, 8]), bits=3)


def test_the_mean_of_scattered_integers_does_not_overflow():
    data, updates = np.int64([2**63 - 1, -(2**63), -7]), np.int64([2**63 - 2, -(2**63), 2])
    expected = np.int64([2**63 - 2, -(2**63), -3])
    check_op("ScatterElements", data, np.int64([0, 1, 2]), updates, reduction="mean", opset=29, reference=[expected])


def test_each_expert_multiplies_its_own_rows(rng):
    x, weights, bias, picks = (
        normal(rng, 70, 40),
        normal(rng, 5, 33, 40),
        normal(rng, 5, 33),
        rng.integers(0, 5, (70, 2)),
    )
    expected = np.einsum("mk,msnk->msn", x, weights[picks]) + bias[picks]
    check_op("GroupedMatMul", x, weights, picks, bias, transB=1, reference=[expected], atol=1e-4)
    with pytest.raises(ferrule.InvalidArgumentError, match="the group index -1 is out of range"):
        run_node("GroupedMatMul", x, weights, picks - 1, transB=1)


def test_the_gradient_of_a_running_log_sum_exp_over_a_wide_range(rng):
    x, weights = np.float64([-np.inf, -900, 0, 1, 800, 799, -5]), rng.normal(size=7)
    sums = np.array([logsumexp(x[: i + 1]) for i in range(1, 7)])
    with np.errstate(over="ignore"):
        shares = np.where(np.arange(7) <= np.arange(1, 7)[:, None], np.exp(x - sums[:, None]), 0)
    graph = ferrule.grad(load(one_node("LogCumSumExp", x)[0]), of="y0", wrt=["x0"], seed="dy")
    _, gradient = run(graph, {"x0": x, "dy": weights * (np.arange(7) > 0)})
    assert_close(gradient, weights[1:] @ shares, rtol=1e-12, atol=1e-12)
