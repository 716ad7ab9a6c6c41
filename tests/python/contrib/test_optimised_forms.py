"""What ONNX Runtime's optimisers and other exporters write, and the ops that ONNX has withdrawn."""

import numpy as np
import onnx
import pytest

from support import assert_close, check_op, const, load, normal, one_node, run_onnxruntime, steps

MS = "com.microsoft::"


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [
        (None, None),
        ("Relu", None),
        ("Tanh", None),
        ("Sigmoid", None),
        ("LeakyRelu", [0.1]),
        ("Clip", [-1.0, 2.0]),
        ("HardSigmoid", [0.3, 0.4]),
    ],
)
@pytest.mark.parametrize("with_sum", [False, True])
def test_fused_conv(activation, parameters, with_sum, rng):
    inputs = [
        normal(rng, 2, 4, 6, 6),
        const(normal(rng, 6, 2, 3, 3)),
        const(normal(rng, 6)),
        normal(rng, 2, 6, 3, 3) if with_sum else None,
    ]
    check_op(
        MS + "FusedConv",
        *inputs,
        group=2,
        pads=[1, 1, 1, 1],
        strides=[2, 2],
        activation=activation,
        activation_params=parameters,
    )


def test_a_fused_conv_stays_one_kernel(rng):
    model, feeds = one_node(
        MS + "FusedConv", normal(rng, 1, 1, 6, 6), const(normal(rng, 1, 1, 3, 3)), activation="Relu"
    )
    assert len(steps(model, feeds)) == 1


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [
        ("Relu", {}),
        ("Softsign", {}),
        ("LeakyRelu", {"alpha": 0.2}),
        ("Selu", {"alpha": 1.5, "gamma": 0.7}),
        ("ScaledTanh", {"alpha": 2.0, "beta": 0.5}),
    ],
)
def test_fused_gemm(activation, parameters, rng):
    attrs = {f"activation_{name}": value for name, value in parameters.items()}
    check_op(
        MS + "FusedGemm",
        normal(rng, 3, 4),
        normal(rng, 5, 4),
        normal(rng, 5),
        transB=1,
        alpha=0.5,
        activation=activation,
        **attrs,
    )


@pytest.mark.parametrize("channels_last", [0, 1])
def test_quantized_conv_and_pool_with_channels_last(channels_last, rng):
    x, weights = rng.integers(0, 256, (1, 4, 4, 4), np.uint8), const(rng.integers(-9, 9, (3, 4, 2, 2), np.int8))
    scales = [
        const(value)
        for value in (np.float32(0.5), np.uint8(120), np.float32(0.25), np.int8(0), np.float32(7.3), np.uint8(128))
    ]
    check_op(MS + "QLinearConv", x, *scales[:2], weights, *scales[2:], channels_last=channels_last)
    check_op(MS + "NhwcMaxPool", x, kernel_shape=[2, 3], pads=[0, 1, 0, 1])


IMAGE = np.random.default_rng(0).normal(size=(2, 3, 5, 6)).astype("float32")
WITHDRAWN = [
    ("Affine", [], {"alpha": 2.0, "beta": -1.0}),
    ("Scale", [], {"scale": 3.0}),
    ("ScaledTanh", [], {"alpha": 2.0, "beta": 0.5}),
    ("ParametricSoftplus", [], {"alpha": 2.0, "beta": 0.5}),
    ("ImageScaler", [], {"scale": 0.5, "bias": [1.0, 2.0, 3.0]}),
    ("Crop", [], {"border": [1, 2, 3, 0]}),
    ("Crop", [], {"border": [1, 2, 0, 0], "scale": [2, 4]}),
    ("DynamicSlice", [const(np.int64([1])), const(np.int64([-1])), const(np.int64([3]))], {}),
    ("MeanVarianceNormalization", [], {}),
    ("MeanVarianceNormalization", [], {"across_channels": 1}),
    ("MeanVarianceNormalization", [], {"normalize_variance": 0}),
]


@pytest.mark.parametrize(("op", "others", "attrs"), WITHDRAWN)
def test_a_withdrawn_op_runs_and_is_saved_as_standard_ones(op, others, attrs, tmp_path):
    expected = check_op(op, IMAGE, *others, opset=7, **attrs)
    model, feeds = one_node(op, IMAGE, *others, opset=7, **attrs)
    load(model).save(path := tmp_path / "saved.onnx")
    onnx.checker.check_model(path, full_check=True)
    assert_close(run_onnxruntime(path, feeds), expected)


def test_ops_that_onnx_has_since_taken_in(rng):
    check_op(MS + "Trilu", IMAGE, np.int64(1), upper=0)
    check_op(MS + "GatherND", IMAGE, np.int32([[1, 2], [0, 0]]))
    check_op(MS + "GridSample", IMAGE, normal(rng, 2, 3, 3, 2), mode="bicubic")
    check_op(MS + "TransposeMatMul", IMAGE, IMAGE, transA=1, alpha=0.5)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_distances(metric, rng):
    check_op(MS + "CDist", normal(rng, 5, 3), normal(rng, 4, 3), metric=metric)


@pytest.mark.parametrize(
    "x", [np.array(["", "a", "abcd", "Größer als"], object), np.int32([0, -5]), np.int64([2**40]), np.float32([1.5])]
)
@pytest.mark.parametrize("positive", [0, 1])
def test_murmur_hash(x, positive):
    check_op(MS + "MurmurHash3", x, seed=42, positive=positive)


def test_the_gates_of_hybrid_models(rng):
    x, y = normal(rng, 2, 3, 8), normal(rng, 2, 3, 8)
    check_op(MS + "LinearAttentionGate", x, normal(rng, 8), normal(rng, 8), y, outputs=2)
    check_op(MS + "GatedAdd", x, y, normal(rng, 2, 3, 1))
    for activation in ("silu", "sigmoid"):
        check_op(MS + "GatedRMSNorm", x, normal(rng, 4), y, activation=activation)


@pytest.mark.parametrize("dilation", [1, 2])
def test_causal_conv(dilation, rng):
    inputs = [normal(rng, 2, 3, 5), normal(rng, 3, 1, 3), normal(rng, 3), normal(rng, 2, 3, 2 * dilation)]
    check_op(MS + "CausalConvWithState", *inputs, outputs=2, activation="silu", dilation=dilation)


@pytest.mark.parametrize(("query_heads", "heads"), [(2, 2), (4, 2), (2, 4)])
def test_linear_attention(query_heads, heads, rng):
    widths = [query_heads * 4, min(query_heads, heads) * 4, heads * 3]
    inputs = [*(normal(rng, 2, 5, width, scale=0.5) for width in widths), normal(rng, 2, heads, 4, 3)]
    inputs += [-abs(normal(rng, 2, 5, heads)), rng.random((2, 5, heads), np.float32)]
    check_op(MS + "LinearAttention", *inputs, outputs=2, q_num_heads=query_heads, kv_num_heads=heads)


@pytest.mark.parametrize("zero_points", [None, "uint8", "float32"])
def test_a_product_whose_blocks_are_scattered(zero_points, rng):
    codes, scales = rng.integers(0, 256, (5, 3, 8), np.uint8), rng.random((5, 3), np.float32)
    zeros = {None: None, "uint8": const(rng.integers(0, 256, (5, 2), np.uint8)), "float32": const(scales * 9)}[
        zero_points
    ]
    groups = const(rng.permutation(48).astype("int32") // 16)
    inputs = [normal(rng, 2, 48), const(codes), const(scales), zeros, groups, const(normal(rng, 5))]
    attrs = {"K": 48, "N": 5, "block_size": 16, "weight_prepacked": 0}
    # With g_idx, ONNX Runtime misreads packed zero points, even where g_idx changes nothing. So it gets them as floats.
    if zero_points == "uint8":
        zeros = const(np.float32(zeros.value[..., None] >> [0, 4] & 15).reshape(5, 4)[:, :3])
    expected = run_onnxruntime(*one_node(MS + "MatMulNBits", *inputs[:3], zeros, *inputs[4:], **attrs))
    check_op(MS + "MatMulNBits", *inputs, reference=expected, atol=1e-4, **attrs)


@pytest.mark.parametrize("shape", [(1, 2, 3, 16), (1, 3, 32)])
@pytest.mark.parametrize("width", [4, 8])
def test_partial_rotation(shape, width, rng):
    inputs = [normal(rng, *shape), np.int64([[0, 4, 8]]), normal(rng, 9, width), normal(rng, 9, width)]
    check_op(MS + "RotaryEmbedding", *inputs, num_heads=2, rotary_embedding_dim=8)
