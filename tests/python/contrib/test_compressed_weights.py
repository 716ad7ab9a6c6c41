"""Weights of 16 bits and fewer: the right results, and no expanded copy."""

import ml_dtypes
import numpy as np
import pytest

import ferrule
from support import assert_close, check, check_op, const, load, make_model, node, one_node, run, run_onnxruntime

PRODUCT, GATHER = "com.microsoft::MatMulNBits", "com.microsoft::GatherBlockQuantized"


def quantized_matrix(rng, k, n, bits=4, block=32, dtype="float32", zero_points=None):
    """The inputs of MatMulNBits after the first, and its attributes."""
    blocks = -(-k // block)
    codes = rng.integers(0, 256, (n, blocks, block * bits // 8), np.uint8)
    scales = (rng.uniform(0.5, 1, (n, blocks)) / 2**bits).astype(dtype)
    zeros = {
        None: None,
        "packed": rng.integers(0, 256, (n, -(-blocks * bits // 8)), np.uint8),
        "real": rng.uniform(0, 2**bits, (n, blocks)).astype(dtype),
    }[zero_points]
    return [codes, scales, zeros], {"K": k, "N": n, "bits": bits, "block_size": block}


@pytest.mark.parametrize("rows", [(1, 1), (2, 9)])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float16", 1e-2)])
@pytest.mark.parametrize(
    ("k", "bits", "block", "zero_points"),
    [(96, 4, 32, None), (100, 4, 16, "packed"), (300, 4, 128, "real"), (96, 8, 32, "packed"), (128, 2, 32, None)],
)
def test_matmul_nbits(k, bits, block, zero_points, dtype, tolerance, rows, rng, contrib):
    if (bits, dtype) == (2, "float16"):
        pytest.skip("ONNX Runtime has no 2-bit kernel for float16")
    weights, attrs = quantized_matrix(rng, k, 21, bits, block, dtype, zero_points)
    a, bias = (rng.standard_normal(shape).astype(dtype) for shape in [(*rows, k), 21])
    for constant in (const, np.asarray):
        inputs = [a, *(None if x is None else constant(x) for x in weights), None, constant(bias)]
        check_op(PRODUCT, *inputs, context=contrib, rtol=tolerance, atol=tolerance, **attrs)


@pytest.mark.parametrize("rows", [1, 20])
def test_accuracy_level_4_rounds_as_onnx_runtime_does(rows, rng, contrib):
    (codes, scales, _), attrs = quantized_matrix(rng, 160, 24)
    inputs = [rng.standard_normal((rows, 160), np.float32), const(codes), const(scales)]
    (rounded,) = check_op(PRODUCT, *inputs, context=contrib, atol=1e-4, accuracy_level=4, **attrs)
    (exact,) = check_op(PRODUCT, *inputs, context=contrib, atol=1e-4, **attrs)
    assert 1e-3 < np.abs(rounded - exact).max() < 0.1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"K": 128}, "inner dimensions differ"),
        ({"N": 9}, "B must have 32 elements for each of 9 columns"),
        ({"bits": 3}, "bits must be 2, 4 or 8"),
        ({"block_size": 24}, "block_size must be a power of two"),
    ],
)
def test_sizes_that_do_not_fit_the_weights_are_refused(change, message, rng, contrib):
    weights, attrs = quantized_matrix(rng, 64, 8)
    with pytest.raises(ferrule.Error, match=message):
        run(*one_node(PRODUCT, np.ones((1, 64), np.float32), *weights, **attrs | change), context=contrib)


@pytest.mark.parametrize("zero_points", [False, True])
@pytest.mark.parametrize(
    ("codes", "bits", "axes"),
    [("int4", 4, (0, 2)), ("uint4", 4, (1, 0)), ("int4", 4, (2, 2)), ("uint8", 4, (0, 2)), ("uint8", 8, (0, 2))],
)
def test_gather_block_quantized(codes, bits, axes, zero_points, rng, contrib):
    packing = 8 // bits if codes == "uint8" else 1

    def draw(shape):
        shape = (*shape[:-1], -(-shape[-1] // packing))
        return const(rng.integers(0, 256, shape).astype(np.uint8).astype(getattr(ml_dtypes, codes, codes)))

    shape = [20, 5, 56]  # With an odd number of blocks, ONNX Runtime ignores that a row of zero points is whole bytes.
    blocks = [-(-size // 16) if axis == axes[1] else size for axis, size in enumerate(shape)]
    inputs = [draw(shape), np.array([[4, 0], [-1, 4]]), const(rng.standard_normal(blocks, np.float32))]
    attrs = {"gather_axis": axes[0], "quantize_axis": axes[1], "block_size": 16, "bits": bits}
    check_op(GATHER, *inputs, draw(blocks) if zero_points else None, context=contrib, **attrs)
    inputs[1] = np.array([56, 1, -57])  # Those out of range give zeros.
    check_op(GATHER, *inputs, context=contrib, **attrs)


def memory_to_run(model, feeds, **options):
    """The most that a context holds while it compiles and runs, beyond the loaded model."""
    context = ferrule.Context()
    context.load_plugin("contrib")
    graph = load(model, context)
    loaded = context.memory_peak
    outputs = ferrule.compile(graph, **options).run(feeds)
    assert_close([output.numpy() for output in outputs], run_onnxruntime(model, feeds), rtol=1e-2, atol=2e-2)
    return context.memory_peak - loaded


@pytest.mark.parametrize("parameters", [[], ["w"]])
@pytest.mark.parametrize("rows", [1, 12])
@pytest.mark.parametrize("form", ["MatMul", "Gemm", "Cast"])
def test_float16_weights_are_never_widened_whole(form, rows, parameters, rng):
    w = (rng.standard_normal((400, 400)) / 20).astype(np.float16)
    x = rng.standard_normal((rows, 400)).astype(np.float32 if form == "Cast" else np.float16)
    nodes = {
        "MatMul": [node("MatMul", "x w", "y")],
        "Gemm": [node("Gemm", "x w", "y", transB=1)],
        "Cast": [node("Cast", "w", "wide", to=np.float32), node("MatMul", "x wide", "y")],
    }[form]
    assert memory_to_run(make_model(nodes, {"x": x}, "y", {"w": w}), {"x": x}, parameters=parameters) < w.nbytes / 2


@pytest.mark.parametrize("parameters", [[], ["x1"]])
@pytest.mark.parametrize("rows", [1, 12])
def test_4_bit_weights_are_never_expanded_or_copied(rows, parameters, rng):
    (codes, scales, _), attrs = quantized_matrix(rng, 512, 400)
    model, feeds = one_node(PRODUCT, rng.standard_normal((rows, 512), np.float32), const(codes), const(scales), **attrs)
    assert memory_to_run(model, feeds, parameters=parameters) < codes.nbytes / 2


@pytest.mark.parametrize("zero_points", ["", "zeros"])
@pytest.mark.parametrize("codes", [ml_dtypes.int4, ml_dtypes.uint4])
def test_dequantize_and_matmul_become_one_4_bit_product(codes, zero_points, rng):
    w, zeros = (rng.integers(0, 16, (rows, 31)).astype(np.uint8).astype(codes) for rows in (70, 3))
    constants = {"w": w, "scales": rng.uniform(0.01, 0.1, (3, 31)).astype(np.float32), "zeros": zeros}
    dequantize = node("DequantizeLinear", f"w scales {zero_points}", "wide", axis=0, block_size=32)
    x = rng.standard_normal((2, 70), np.float32)
    model = make_model([dequantize, node("MatMul", "x wide", "y")], {"x": x}, "y", constants)
    check(model, {"x": x})
    graph = load(model)
    assert [each.op for each in ferrule.compile(graph).graph.nodes] == ["ferrule.internal::BlockMatMul"]
    assert [each.op for each in graph.optimize().nodes] == ["DequantizeLinear", "MatMul"]
