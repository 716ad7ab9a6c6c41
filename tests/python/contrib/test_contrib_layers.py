"""The plugin contrib's activations, normalisations and products, against ONNX Runtime."""

import numpy as np
import pytest

import ferrule
from support import check_op, const, run_command, run_node

MS = "com.microsoft::"
TOLERANCES = {"float32": {}, "float16": {"rtol": 4e-3, "atol": 4e-3}}


@pytest.fixture(params=TOLERANCES)
def dtype(request):
    return request.param


@pytest.fixture
def draw(rng, dtype):
    return lambda *shape: rng.standard_normal(shape).astype(dtype)


def test_the_checker_passes_the_plugin():
    report = run_command("check", "contrib").stdout
    assert "op com.microsoft::GroupQueryAttention: ok" in report


@pytest.mark.parametrize(
    ("op", "biased", "attrs"),
    [("Gelu", 0, {}), ("BiasGelu", 1, {}), ("FastGelu", 0, {}), ("FastGelu", 1, {}), ("QuickGelu", 0, {"alpha": 1.1})],
)
def test_activations(op, biased, attrs, draw, dtype, contrib):
    check_op(MS + op, draw(2, 3, 37), *[draw(37)] * biased, context=contrib, **attrs, **TOLERANCES[dtype])


@pytest.mark.parametrize("axis", [-1, 1])
def test_simplified_layer_normalization(axis, draw, dtype, contrib):
    x = draw(2, 3, 20)
    options = {"axis": axis, "epsilon": 0.1, "opset": 17, "context": contrib}
    check_op("SimplifiedLayerNormalization", x, const(draw(*x.shape[axis:])), **options, **TOLERANCES[dtype])


@pytest.mark.parametrize("skip", [(2, 3, 20), (1, 3, 20), (3, 20)])
@pytest.mark.parametrize(("op", "vectors"), [("Skip", 1), ("Skip", 3), ("SkipSimplified", 1), ("SkipSimplified", 2)])
def test_skip_normalizations(op, vectors, skip, draw, dtype, contrib):
    inputs = [draw(2, 3, 20), draw(*skip), *(const(draw(20)) for _ in range(vectors))]
    options = {"outputs": ["y", "", "", "sum"], "epsilon": 0.01, "context": contrib}
    check_op(f"{MS}{op}LayerNormalization", *inputs, **options, **TOLERANCES[dtype])


@pytest.mark.parametrize("given", ["", "segments mask", "mask positions"])
def test_embed_layer_normalization(given, rng, draw, dtype, contrib):
    def ids(limit, name=""):
        return rng.integers(0, limit, (2, 5), np.int32) if name in given else None

    segments = draw(2, 12) if "segments" in given else None
    inputs = [ids(9), ids(2, "segments"), draw(9, 12), draw(7, 12), segments, draw(12), draw(12)]
    inputs += [ids(2, "mask"), ids(7, "positions")]
    check_op(MS + "EmbedLayerNormalization", *inputs, outputs=3, context=contrib, **TOLERANCES[dtype])


def test_a_negative_id_is_refused(rng, contrib):
    table, row = rng.random((3, 4), np.float32), np.ones(4, np.float32)
    with pytest.raises(ferrule.Error, match="out of range"):
        run_node(
            MS + "EmbedLayerNormalization", np.int32([[0, -1]]), None, table, table, None, row, row, context=contrib
        )


def test_quantized_embed_layer_normalization(rng, contrib):
    ids = [rng.integers(0, limit, (2, 5), np.int32) for limit in (9, 2, 2)]
    tables = [rng.integers(0, 256, shape, np.uint8) for shape in [(9, 12), (7, 12), (2, 12), 12, 12]]
    scales, zero_points = rng.uniform(0.01, 0.03, 5).astype(np.float32), rng.integers(100, 150, 5, np.uint8)
    inputs = [*ids[:2], *tables, ids[2], *scales, *zero_points]
    check_op(MS + "QEmbedLayerNormalization", *inputs, outputs=2, context=contrib)


@pytest.mark.parametrize(
    ("a", "b", "attrs"),
    [
        ((2, 3, 4), (4, 5), {"alpha": 0.5}),
        ((2, 4, 3), (2, 5, 4), {"transA": 1, "transB": 1}),
        ((3, 2, 6, 4), (5, 2, 6, 4), {"transBatchA": 1, "transBatchB": 1, "transB": 1}),
        ((4,), (2, 5, 4), {"transA": 1, "transB": 1}),
    ],
)
def test_fused_matmul(a, b, attrs, rng, contrib):
    check_op(
        MS + "FusedMatMul", *(rng.standard_normal(shape, np.float32) for shape in (a, b)), context=contrib, **attrs
    )


@pytest.mark.parametrize("per_column", [(), (9,)])
@pytest.mark.parametrize("weights", [np.int8, np.uint8])
def test_integer_products(weights, per_column, rng, contrib):
    # ONNX Runtime's sums saturate with signed weights of more than 7 bits.
    bounds = (-64, 64) if weights is np.int8 else (0, 256)
    b, b_zero = (const(rng.integers(*bounds, shape, weights)) for shape in [(40, 9), per_column])
    b_scale, bias = const(rng.uniform(0.01, 0.02, per_column).astype(np.float32)), rng.standard_normal(9, np.float32)
    a = rng.standard_normal((2, 3, 40), np.float32)
    check_op(MS + "DynamicQuantizeMatMul", a, b, b_scale, b_zero, bias, context=contrib, atol=1e-4)
    a = rng.integers(0, 256, (2, 3, 40), np.uint8)
    inputs = [a, b, np.float32(0.02), b_scale, np.uint8(120), b_zero, bias]
    check_op(MS + "MatMulIntegerToFloat", *inputs, context=contrib, atol=1e-4)
