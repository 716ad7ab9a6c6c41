"""Inputs on which ONNX's reference or specification changed between onnx 1.22 and 1.24, against the later one."""

import ml_dtypes
import numpy as np
import pytest

from support import check_op

_rng = np.random.default_rng(3)
f16, f32, i64 = np.float16, np.float32, np.int64


def real(*shape, dtype=f32, scale=1):
    return (scale * _rng.uniform(-1, 1, shape)).astype(dtype)


def recurrent(op, gates, outputs):
    """Both directions, from a given state, with the batch first."""
    inputs = [real(3, 4, 2), real(2, 5 * gates, 2), real(2, 5 * gates, 5), real(2, 10 * gates), None, real(3, 2, 5)]
    return op, inputs, {"hidden_size": 5, "direction": "bidirectional", "layout": 1, "outputs": outputs}


SAME = {"auto_pad": "SAME_UPPER", "dilations": [2, 3], "strides": [2, 1]}
LARGE_HALVES = real(2, 4, 3, 3, dtype=f16, scale=1000)
BOXES = f32([[[0, 0, 1, 1], [0, 0.1, 1, 1.1], [0, 5, 1, 6]]])

CASES = {
    "affine grid in float64": ("AffineGrid", [real(1, 2, 3, dtype="f8"), i64([1, 1, 3, 4])], {}),
    "dilated average with automatic padding": ("AveragePool", [real(1, 2, 9, 9)], {"kernel_shape": [2, 3], **SAME}),
    "dilated norm with automatic padding": ("LpPool", [real(1, 2, 9, 9)], {"kernel_shape": [2, 3], **SAME}),
    "dilated conv with automatic padding": ("Conv", [real(1, 2, 9, 9), real(3, 2, 2, 3)], SAME),
    "dilated conv over infinity": ("Conv", [f32([[[1, np.inf, 2, 3, 4]]]), f32([[[1, 1]]])], {"dilations": [2]}),
    "shift beyond the width": ("BitShift", [np.uint8([255, 255]), np.uint8([8, 200])], {"direction": "RIGHT"}),
    "causal conv of no steps": (
        "CausalConvWithState",
        [real(1, 2, 0), real(2, 1, 3), None, real(1, 2, 2)],
        {"outputs": 2},
    ),
    **{f"{op} near zero": (op, [f32([-1e-9, -1e-20])], {}) for op in ("Celu", "Elu", "Selu")},
    "softplus far out": ("Softplus", [f32([-40, 100])], {}),
    "running product of halves": ("CumProd", [f16([300, 300, 0.001]), i64(0)], {}),
    "product of halves": ("ReduceProd", [f16([300, 300, 0.001])], {}),
    "determinant of halves": ("Det", [f16([[300, 299], [301, 310]])], {}),
    "einsum with capitals": ("Einsum", [real(2, 3), real(3, 4)], {"equation": "ab,bA"}),
    "gather of nothing": ("Gather", [real(3, 2), np.zeros((0, 4), i64)], {}),
    "gather from part of each axis": ("GatherElements", [real(3, 4), i64([[2, -1]])], {}),
    "gather by no coordinates": ("GatherND", [real(2, 3, 4), np.zeros((2, 0, 1), i64)], {"batch_dims": 1}),
    "first gemm with beta": ("Gemm", [real(2, 3), real(3, 4), real(2, 4)], {"beta": 0.5, "opset": 6}),
    "global maximum of a volume": ("GlobalMaxPool", [real(1, 2, 3, 4, 5)], {}),
    "long window of halves": ("HannWindow", [i64(30000)], {"output_datatype": f16}),
    "instance norm of large halves": ("InstanceNormalization", [LARGE_HALVES, *real(2, 4, dtype=f16)], {}),
    "layer norm of large halves": ("LayerNormalization", [LARGE_HALVES, real(3, dtype=f16)], {"outputs": 3}),
    "rms norm with a wider scale": ("RMSNormalization", [LARGE_HALVES, real(3)], {}),
    "lrn of large halves": ("LRN", [LARGE_HALVES], {"size": 3}),
    "l1 norm of negative numbers": ("LpNormalization", [f32([[-1, 2, -3]])], {"p": 1}),
    "mean that broadcasts": ("Mean", [real(3), real(2, 3)], {}),
    "mel weights": ("MelWeightMatrix", [i64(40), i64(512), i64(16000), f32(20), f32(7600)], {}),
    "remainder of floats": ("Mod", [f32([-7, 7, np.inf, 1]), f32([3, -3, 2, 0])], {"fmod": 1}),
    "loss that ignores -1": ("NegativeLogLikelihoodLoss", [real(3, 4), i64([1, -1, 2])], {"ignore_index": -1}),
    "suppression with no limit given": ("NonMaxSuppression", [BOXES, f32([[[0.5, 0.5, 0.2]]])], {}),
    "suppression of ties": ("NonMaxSuppression", [BOXES, f32([[[0.5, 0.5, 0.2]]]), i64(3), f32(0.5)], {}),
    "nonzero of a scalar": ("NonZero", [f32(2)], {}),
    "one hot out of range": ("OneHot", [i64([-4, -1, 3]), i64(3), f32([-np.inf, 1])], {}),
    "pad that crops past the end": ("Pad", [real(3), i64([-4, 3]), f32(7)], {}),
    "pad that crops and reflects": ("Pad", [real(5), i64([-2, 2])], {"mode": "reflect"}),
    "ties before an odd zero point": (
        "QLinearMatMul",
        [np.uint8([[1], [3], [5]]), f32(0.5), np.uint8(0), np.uint8([[1]]), f32(1), np.uint8(0), f32(1), np.uint8(1)],
        {},
    ),
    "cast beyond 4 bits": ("Cast", [f32([-9, -8, 7, 8, np.nan, np.inf])], {"to": np.dtype(ml_dtypes.int4)}),
    "log sum exp of infinities": ("ReduceLogSumExp", [f32([[np.inf, 1], [-np.inf, -np.inf]]), i64([1])], {}),
    "maximum of no bools": ("ReduceMax", [np.zeros((2, 0), bool), i64([1])], {}),
    "resize to one pixel": (
        "Resize",
        [real(1, 5), None, f32([1, 0.3])],
        {"mode": "cubic", "coordinate_transformation_mode": "pytorch_half_pixel"},
    ),
    "reversal of no steps": ("ReverseSequence", [real(3, 2), i64([0, 2])], {}),
    "scatter of maxima": ("ScatterND", [real(3, 3), i64([[0, 1], [2, 2]]), real(2)], {"reduction": "max"}),
    "shape that ends before it starts": ("Shape", [real(2, 3)], {"end": -5}),
    "circular cache": ("TensorScatter", [real(4, 2, 1), real(4, 1, 1), i64([0, 1, 2, 3])], {"mode": "circular"}),
    "unsorted top": ("TopK", [real(5), i64([1])], {"sorted": 0, "outputs": 2}),
    "rnn": recurrent("RNN", 1, 2),
    "gru": recurrent("GRU", 3, 2),
    "lstm": recurrent("LSTM", 4, 3),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", CASES)
def test_it_matches_the_reference(name):
    op, inputs, attrs = CASES[name]
    halves = inputs[0].dtype == f16 or attrs.get("output_datatype") == f16
    tolerance = {"rtol": 2e-3, "atol": 1e-3} if halves else {"atol": 0 if inputs[0].ndim == 1 else 1e-5}
    check_op(op, *inputs, reference="onnx", **attrs, **tolerance)


def test_a_short_time_transform_with_no_frame_length_takes_the_whole_signal():
    x = real(1, 8, 1)
    spectrum = np.fft.rfft(x[..., 0])[:, None]
    check_op("STFT", x, i64(2), reference=[np.stack([spectrum.real, spectrum.imag], -1).astype(f32)])
