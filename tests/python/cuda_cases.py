"""Models that reach each path of the plugin's kernels. ONNX's own cases are too small for most of those.

The tests run them on the emulator, and tools/gpu/bundle.py takes them to a GPU. Every node must run on the device.
"""

import numpy as np
from ml_dtypes import bfloat16

from support import assert_close, const, make_model, node, one_node

_rng = np.random.default_rng(7)
f16, f32, f64 = np.float16, np.float32, np.float64
TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 2e-5, "float64": 1e-12}


def assert_agree(outputs, expected, where="outputs"):
    """Within a share of the largest finite magnitude that goes by the dtype."""
    for output, reference in zip(outputs, expected, strict=True):
        magnitudes = np.abs(reference.astype(float))
        bound = TOLERANCES.get(reference.dtype.name, 0) * magnitudes[np.isfinite(magnitudes)].max(initial=0)
        assert_close(output, reference, rtol=0, atol=bound, where=where)


def real(*shape, dtype=f32, scale=1.0):
    return (scale * _rng.standard_normal(shape)).astype(dtype)


def whole(*shape, low=-9, high=10, dtype=np.int64):
    return _rng.integers(low, high, shape).astype(dtype)


def ints(*values):
    return const(np.array(values, np.int64))


def graph(nodes, feeds, constants=None, outputs="y"):
    return make_model(nodes, feeds, outputs, constants), feeds


def attention(dtype, mask=None, *, queries=9, keys=20, guarded=False, size=16):
    """As PyTorch exports it, on [batch, length, heads, size]."""
    feeds = {name: real(2, queries if name == "q" else keys, 3, size, dtype=dtype) for name in "qkv"}
    nodes = [
        *(node("MatMul", f"{name} w", f"{name}p") for name in "qkv"),
        node("Transpose", "qp", "qt", perm=[0, 2, 1, 3]),
        node("Transpose", "kp", "kt", perm=[0, 2, 3, 1]),
        node("Transpose", "vp", "vt", perm=[0, 2, 1, 3]),
        node("Mul", "qt half", "qs"),
        node("Mul", "kt half", "ks"),
        node("MatMul", "qs ks", "scores"),
        node("Identity", "scores", "masked") if mask is None else node("Add", "scores mask", "masked"),
        node("Softmax", "masked", "weights"),
        node("IsNaN", "weights", "blind"),
        node("Where", "blind zero weights", "guarded"),
        node("MatMul", ["guarded" if guarded else "weights", "vt"], "heads"),
        node("Transpose", "heads", "y", perm=[0, 2, 1, 3]),
    ]
    projection = real(size, size, dtype=dtype, scale=size**-0.5)
    constants = {"w": projection, "half": np.array(0.5, dtype), "zero": np.array(0, dtype)}
    if isinstance(mask, const):
        constants["mask"] = mask.value.astype(dtype)
    elif mask is not None:
        feeds["mask"] = mask.astype(dtype)
    return graph(nodes, feeds, constants)


def hidden_keys(*shape):
    """A mask that hides some keys from each query, and all of them from the first."""
    mask = np.where(_rng.random(shape) < 0.3, -np.inf, 0)
    mask[(0,) * (len(shape) - 1)] = -np.inf
    return mask


def residual_network(dtype):
    weights = {"w0": (8, 3, 3, 3), "w1": (8, 8, 3, 3), "w2": (8, 1, 3, 3), "w3": (5, 16), "b": (8,), "c": (5,)}
    constants = {name: real(*shape, dtype=dtype, scale=0.3) for name, shape in weights.items()}
    nodes = [
        node("Conv", "x w0 b", "stem", pads=[1] * 4, strides=[2, 2]),
        node("Relu", "stem", "active"),
        node("MaxPool", "active", "pooled", kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 1, 1]),
        node("Conv", "pooled w1 b", "branch", pads=[1] * 4),
        node("Add", "branch pooled", "sum"),
        node("Relu", "sum", "block"),
        node("Conv", "block w2 b", "depthwise", pads=[1] * 4, group=8),
        node("BatchNormalization", "depthwise b b b variance", "normal"),
        node("HardSwish", "normal", "gated"),
        node("Concat", "gated block", "both", axis=1),
        node("Resize", ["both", "", "scales"], "larger", mode="linear"),
        node("GlobalAveragePool", "larger", "mean"),
        node("Flatten", "mean", "features"),
        node("Gemm", "features w3 c", "y", transB=1),
    ]
    constants |= {"variance": np.full(8, 2, dtype), "scales": f32([1, 1, 2, 2])}
    return graph(nodes, {"x": real(2, 3, 18, 22, dtype=dtype)}, constants)


def feed_forward(dtype):
    constants = {"w": real(24, 16, dtype=dtype, scale=0.3), "v": real(24, 16, dtype=dtype, scale=0.3)}
    constants |= {"b": real(24, dtype=dtype), "c": real(16, dtype=dtype)}
    nodes = [
        node("Transpose", "w", "wt"),
        node("MatMul", "x wt", "up"),
        node("Add", "b up", "biased"),
        node("Gelu", "biased", "active", approximate="tanh"),
        node("MatMul", "active v", "down"),
        node("Add", "down c", "shifted"),
        node("Add", "x shifted", "sum"),
        node("LayerNormalization", "sum c c", "y"),
    ]
    return graph(nodes, {"x": real(2, 7, 16, dtype=dtype)}, constants)


def chain():
    """Elementwise nodes of several dtypes, with operands that are whole, broadcast, scalar and constant."""
    nodes = [
        node("Mul", "x row", "scaled"),
        node("Add", "scaled column", "sum"),
        node("Tanh", "sum", "curve"),
        node("Greater", "counts two", "many"),
        node("Where", "many curve sum", "chosen"),
        node("Cast", "chosen", "narrow", to=f16),
        node("Mul", "narrow narrow", "y"),
    ]
    feeds = {"x": real(3, 5, 8), "column": real(5, 1), "counts": whole(3, 1, 8, dtype=np.int32)}
    return graph(nodes, feeds, {"row": real(8), "two": np.int32(2)})


def with_nans(x):
    x.flat[_rng.choice(x.size, 3)] = np.nan
    return x


EDGES = f64(
    [0, -0.0, 1.5, -2.5, 65519.9, 65520, 1 + 2**-11 + 2**-40, 1 + 2**-8 + 2**-40, 1e-8, 3e9, -1e30, np.inf, np.nan]
)
FLOATS = (f16, bfloat16, f32, f64)
INT_MIN = np.iinfo(np.int32).min

CASES = {
    # Generated kernels
    "chain": chain(),
    "add of packs of halves": one_node("Add", real(5, 16, dtype=f16), real(16, dtype=f16)),
    "mul of odd rows": one_node("Mul", real(4, 1, 301, dtype=bfloat16), real(3, 1, dtype=bfloat16)),
    "wrapping add": one_node("Add", np.int32([2**31 - 1, INT_MIN]), np.int32([1, -1])),
    "integer power": one_node("Pow", np.int32([-1, -1, 1, 3, 7, -2]), np.int32([-3, -2, -5, -1, 20, 5])),
    "floored remainder": one_node("Mod", np.int32([-7, 7, INT_MIN, 6]), np.int32([3, -3, -1, -3])),
    "shrink of extremes": one_node("Shrink", np.uint64([0, 1, 7, 2**64 - 1]), lambd=0.5, bias=2.5),
    "max with nan": one_node("Max", with_nans(real(40)), with_nans(real(40)), real(1)),
    **{f"cast to {np.dtype(to)}": one_node("Cast", EDGES, to=to) for to in (f16, bfloat16, np.int32, np.uint64, bool)},
    **{f"clip of {np.dtype(t)} by default": one_node("Clip", np.array([np.inf, -np.inf, np.nan], t)) for t in FLOATS},
    "clip of integers by default": one_node("Clip", np.int32([INT_MIN, 5]), None, np.int32(3)),
    "swish of infinities": one_node("Swish", f64([-np.inf, np.inf, np.nan, 1]), alpha=1.7),
    "range": one_node("Range", const(f32(0.5)), const(f32(3000)), const(f32(0.125))),
    "trilu": one_node("Trilu", real(2, 6, 8), np.int64(-1), upper=0),
    # Movement
    "transpose by tiles": one_node("Transpose", real(2, 37, 3, 70), perm=[2, 3, 0, 1]),
    "transpose of wide cells": one_node("Transpose", real(3, 5, 7, 8, dtype=f16), perm=[0, 2, 1, 3]),
    "slice backwards": one_node("Slice", real(9, 20), ints(-1, 99), ints(-99, 2), ints(0, 1), ints(-2, -3)),
    "slice at an odd offset": one_node("Slice", real(9, 20), ints(2), ints(18), ints(1)),
    "concat of uneven parts": one_node("Concat", real(3, 4), real(3, 0), real(3, 2), real(3, 6), axis=1),
    "concat of nothing": one_node("Concat", real(0, 0, 0), real(1, 2, 2), real(0, 3, 1), axis=0),
    "split": one_node("Split", whole(4, 10, dtype=np.int8), ints(4, 1, 5), axis=-1, outputs=3),
    "tile": one_node("Tile", real(2, 1, 4), ints(2, 3, 2)),
    "expand": one_node("Expand", whole(3, 1, 2), ints(2, 3, 5, 2)),
    "fill": one_node("ConstantOfShape", ints(3, 2000), value=f16([1.5])),
    **{
        f"pad {mode}": one_node("Pad", real(2, 4, 5), ints(0, 7, -1, 1, -1, 6), mode=mode)
        for mode in ("constant", "edge", "reflect", "wrap")
    },
    # Indexing
    "gather": one_node("Gather", real(3, 9, 5), whole(2, 4, low=-9, high=9, dtype=np.int32), axis=1),
    "gather elements": one_node("GatherElements", real(4, 9, 5), whole(3, 12, 2, low=-9, high=9), axis=1),
    "gather by coordinates": one_node("GatherND", real(2, 5, 6, 3), whole(2, 7, 2, low=-5, high=5), batch_dims=1),
    "scatter sums of halves": one_node(
        "ScatterElements", real(4, 5, dtype=f16), whole(9, 4, low=0, high=4), real(9, 4, dtype=f16), reduction="add"
    ),
    "scatter maxima": one_node("ScatterND", whole(4, 3), whole(9, 1, low=-4, high=4), whole(9, 3), reduction="max"),
    "index add": one_node("ferrule::IndexAdd", real(3, 4, 2), whole(7, low=0, high=4), real(3, 7, 2), axis=1),
    # Rows, by one thread, a warp, a block, and several blocks
    **{f"sum of rows of {n}": one_node("ReduceSum", real(3, n), ints(1)) for n in (0, 5, 100, 700, 40000)},
    "mean of columns in parts": one_node("ReduceMean", real(300, 40, dtype=f16), ints(0), keepdims=0),
    "squares in parts": one_node("ReduceSumSquare", real(5, 3, 9000), ints(0, 2)),
    "minimum of bytes": one_node("ReduceMin", whole(3, 300, low=3, high=200, dtype=np.uint8), ints(1)),
    "maximum with nan": one_node("ReduceMax", with_nans(real(9, 300)), ints(-1)),
    "last of equal maxima": one_node("ArgMax", whole(3, 700, 2, dtype=np.int32), axis=1, select_last_index=1),
    "first nan": one_node("ArgMin", with_nans(real(4, 90)), axis=1),
    **{
        f"running sum of {n}": one_node("CumSum", whole(5, n, 2), const(1), exclusive=1, reverse=1)
        for n in (7, 70, 700)
    },
    **{f"softmax of {n}": one_node("Softmax", real(5, n, scale=30)) for n in (3, 197, 3000)},
    "log softmax across rows": one_node("LogSoftmax", real(4, 20, 50, dtype=f64), axis=1),
    "layer norm": one_node("LayerNormalization", real(3, 4, 200) + 50, real(200), real(3, 4, 1), axis=1, outputs=3),
    "rms norm": one_node("RMSNormalization", real(5, 768, dtype=bfloat16), real(768, dtype=bfloat16)),
    "group norm": one_node("GroupNormalization", real(2, 6, 5, 7), real(6), real(6), num_groups=3),
    # Images
    "average with padding": one_node(
        "AveragePool",
        real(2, 2, 9, 10, dtype=f16),
        kernel_shape=[3, 4],
        strides=[2, 3],
        pads=[1, 2, 0, 1],
        dilations=[2, 1],
        ceil_mode=1,
        count_include_pad=1,
    ),
    "average of only padding": one_node("AveragePool", real(1, 2, 4), kernel_shape=[2], pads=[2, 3]),
    "max pool with nan": one_node("MaxPool", with_nans(real(1, 2, 7, 9)), kernel_shape=[3, 2], pads=[1] * 4),
    "relu of nan after a convolution": graph(
        [node("Conv", "x w b", "c"), node("Relu", "c", "y")],
        {"x": with_nans(real(1, 8, 5, 6, dtype=f16))},
        {"w": real(8, 8, 1, 1, dtype=f16), "b": real(8, dtype=f16)},
    ),
    "resize cubic": one_node("Resize", real(1, 2, 9, 14), None, const(f32([1, 1, 2.3, 0.6])), mode="cubic"),
    "resize antialiased": one_node("Resize", real(40, 33), None, None, ints(7, 20), mode="linear", antialias=1),
    "resize nearest": one_node("Resize", whole(5, 7, dtype=np.int8), None, None, ints(12, 3)),
    "conv in float64": one_node(
        "Conv", real(2, 4, 9, dtype=f64), real(6, 2, 3, dtype=f64), real(6, dtype=f64), group=2
    ),
    "conv padded unevenly": one_node("Conv", real(1, 3, 8, 8), real(4, 3, 3, 2), strides=[2, 1], auto_pad="SAME_UPPER"),
    "conv of volumes": one_node("Conv", real(1, 2, 5, 6, 7), real(3, 2, 2, 3, 2), dilations=[2, 1, 2], pads=[1] * 6),
    "conv transposed": one_node("ConvTranspose", real(2, 4, 5, 4), real(4, 3, 3, 3), real(6), group=2, strides=[2, 3]),
    "conv transposed beyond its taps": one_node(
        "ConvTranspose", real(2, 4, 3, 4), real(4, 3, 2, 3), group=2, strides=[2, 2], output_shape=[9, 10]
    ),
    **{f"residual network in {np.dtype(dtype)}": residual_network(dtype) for dtype in (f32, f16, bfloat16)},
    # Products
    "product with no terms": one_node("Gemm", real(4, 0), real(0, 4), real(4)),
    "product of vectors": one_node("MatMul", real(5), real(2, 5, 3)),
    "product by a vector": one_node("MatMul", real(2, 3, 5, dtype=f64), real(5, dtype=f64)),
    "products that broadcast both ways": one_node("MatMul", real(2, 1, 3, 3, 5), real(4, 1, 5, 3)),
    "gemm with a column": one_node(
        "Gemm", real(5, 3), real(4, 5), real(3, 1), transA=1, transB=1, alpha=0.5, beta=-2.0
    ),
    "batch with an epilogue": graph(
        [node("MatMul", "a b", "p"), node("Add", "p c", "s"), node("Relu", "s", "y")],
        {"a": real(3, 4, 5), "b": real(3, 5, 6), "c": real(3, 4, 6)},
    ),
    "relu of nan after a product": graph(
        [node("Gemm", "a b c", "p"), node("Relu", "p", "y")],
        {"a": with_nans(real(8, 5)), "b": real(5, 6), "c": real(6)},
    ),
    **{f"feed forward in {np.dtype(dtype)}": feed_forward(dtype) for dtype in (f32, f16, bfloat16)},
    "attention": attention(f16),
    "attention in float32": attention(f32, hidden_keys(2, 1, 9, 20), guarded=True),
    "attention with hidden keys": attention(f16, hidden_keys(2, 1, 9, 20), guarded=True),
    "attention with a padding mask": attention(bfloat16, real(2, 1, 1, 20)),
    "attention that cuDNN lacks": attention(f16, real(9, 1), size=40),
    "attention of one query": attention(f16, hidden_keys(2, 1, 1, 150), queries=1, keys=150, guarded=True, size=40),
    "attention after left padding": attention(bfloat16, np.where(np.arange(200) < 150, -1e38, 0), keys=200),
    "attention as one op": one_node("Attention", *(real(2, 2, 6, 8, dtype=f16) for _ in "qkv"), is_causal=1),
}
