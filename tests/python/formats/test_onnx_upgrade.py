"""Old forms of ONNX's ops mean what they meant, whether or not the reader knows the types of their inputs."""

import numpy as np
import pytest

import ferrule
from support import check, const, load, make_graph, make_model, node, one_node, run_onnxruntime, typed

RNG = np.random.default_rng(0)
REDUCTIONS = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]


def f(*shape):
    return RNG.uniform(0.1, 1, shape).astype(np.float32)


def floats(*values):
    return np.array(values, np.float32)


def case(opset, op, *inputs, expect=None, **attrs):
    """`expect` is a function of the inputs, for the forms that ONNX Runtime lacks."""
    return pytest.param(opset, op, inputs, attrs, expect, id=f"{op}-{opset}")


def normalized(x, axis):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-5)


IMAGE = f(1, 2, 4, 5)
SUMS = make_graph(
    [node("Add", "sum item", "next"), node("Neg", "next", "out")],
    {"sum": f(2), "item": f(2)},
    {"next": f(2), "out": f(2)},
)
CASES = [
    case(1, "Relu", f(3), consumed_inputs=[0], expect=lambda x: x),
    case(3, "Concat", f(2, 1), f(2, 3), expect=lambda *xs: np.hstack(xs)),
    case(4, "Reshape", f(2, 6), shape=[0, 2, -1], expect=lambda x: x.reshape(2, 2, 3)),
    case(6, "Add", f(2, 3, 3, 3), f(3), broadcast=1, axis=1, expect=lambda a, b: a + b[:, None, None]),
    case(6, "Sub", f(2, 3, 4), f(2, 3), broadcast=1, axis=0, expect=lambda a, b: a - b[..., None]),
    case(6, "Mul", f(3, 3), f(3), broadcast=1, expect=np.multiply),
    case(6, "Less", f(3, 3), f(), broadcast=1, axis=0, expect=np.less),
    case(6, "Gemm", f(2, 3), f(3, 4), f(4), broadcast=1, expect=lambda a, b, c: a @ b + c),
    case(6, "PRelu", -f(2, 3, 3), f(3), expect=lambda x, slope: x * slope[:, None]),
    case(6, "Dropout", f(3), is_test=1, ratio=0.3, expect=lambda x: x),
    case(6, "Upsample", IMAGE, height_scale=2.0, width_scale=3.0, expect=lambda x: x.repeat(2, 2).repeat(3, 3)),
    case(7, "Upsample", IMAGE, scales=[1.0, 1.0, 2.0, 1.5], mode="linear"),
    case(7, "BatchNormalization", f(2, 3, 4), *(f(3, 4) for _ in range(4)), spatial=0),
    case(7, "Dropout", f(3), outputs=2, expect=lambda x: [x, np.ones_like(x)]),
    case(8, "Scan", None, f(3, 2), f(3, 4, 2), outputs=2, body=SUMS, num_scan_inputs=1, directions=[1]),
    case(9, "BatchNormalization", f(2, 3, 4), f(3), f(3), f(3), f(3)),
    case(9, "Upsample", IMAGE, floats(1, 1, 1.7, 2)),
    case(9, "Slice", f(4, 5), starts=[1], ends=[-1], axes=[1]),
    case(9, "Slice", f(4, 5), starts=[1, 0], ends=[3, 1000]),
    case(9, "TopK", f(3, 5), k=2, outputs=2),
    case(9, "Scatter", f(2, 3), np.array([[2], [0]]), f(2, 1), axis=1),
    case(10, "Clip", f(20), min=0.3, max=0.6),
    case(10, "Clip", f(20).astype(float), max=0.5, expect=lambda x: np.minimum(x, 0.5)),
    case(10, "Pad", f(2, 3), pads=[0, 1, 2, 0], value=1.5),
    case(10, "Pad", f(2, 3), pads=[0, 1, 0, 2], mode="reflect"),
    case(10, "Resize", IMAGE, floats(1, 1, 0.6, 1.7)),
    case(10, "Resize", IMAGE, const(floats(1, 1, 2.5, 2))),
    case(10, "Resize", IMAGE, floats(1, 1, 0.6, 1.7), mode="linear"),
    case(10, "RoiAlign", IMAGE, floats([0, 0.5, 3, 2.5]), np.array([0]), output_height=2, output_width=2),
    case(11, "Dropout", f(3), ratio=0.3),
    case(11, "Resize", IMAGE, const(floats()), const(floats()), np.array([1, 2, 7, 3]), mode="linear"),
    case(11, "Resize", IMAGE, floats(), floats(1, 1, 2, 2), mode="cubic"),
    *(
        case(
            11,
            "Resize",
            *(IMAGE, floats(), floats(), np.array([1, 2, 7, 3])),
            coordinate_transformation_mode="tf_half_pixel_for_nn",
            nearest_mode=rounding,
        )
        for rounding in ("floor", "round_prefer_floor")
    ),
    *(case(11, op, f(2, 3, 4), axis=axis) for op in ("Softmax", "LogSoftmax", "Hardmax") for axis in (None, 0, 2, -1)),
    case(11, "Softmax", f(2, 3, 0)),
    case(11, "Split", f(2, 5), axis=1, split=[2, 3], outputs=2),
    case(11, "Squeeze", f(1, 3, 1), axes=[-1]),
    case(11, "Squeeze", f(1, 3, 1)),
    case(11, "Unsqueeze", f(3), axes=[0, 2]),
    *(case(12, f"Reduce{name}", f(2, 3, 4), axes=[0, -1], keepdims=0) for name in REDUCTIONS),
    case(13, "ReduceMean", f(2, 3)),
    case(13, "Split", f(6, 2), outputs=3),
    case(13, "Resize", IMAGE, None, const(floats()), np.array([1, 2, 7, 3])),
    *(case(16, "GridSample", IMAGE, f(1, 3, 3, 2), mode=mode) for mode in (None, "bilinear", "bicubic", "nearest")),
    case(17, "DFT", f(1, 4, 3, 2)),
    case(17, "DFT", f(1, 4, 3, 2), axis=2),
    case(
        18,
        "GroupNormalization",
        *(f(2, 6, 5), f(2), f(2)),
        num_groups=2,
        expect=lambda x, a, b: (normalized(x.reshape(2, 2, -1), -1) * a[:, None] + b[:, None]).reshape(x.shape),
    ),
]


@pytest.mark.parametrize(("opset", "op", "inputs", "attrs", "expect"), CASES)
def test_an_old_form_keeps_its_meaning(opset, op, inputs, attrs, expect):
    model, feeds = one_node(op, *inputs, opset=opset, **attrs)
    expected = expect(*inputs) if expect else run_onnxruntime(model, feeds)
    expected = expected if isinstance(expected, list) else [expected]
    check(model, feeds, reference=expected)
    assert load(model).output_names == [output.name for output in model.graph.output]

    for declared in model.graph.input:
        declared.ClearField("type")
    check(model, feeds, reference=expected)


def test_softmax_of_opset_11_spans_the_trailing_axes():
    model, feeds = one_node("Softmax", np.zeros((2, 3, 4), np.float32), axis=1, opset=11)
    check(model, feeds, reference=[np.full((2, 3, 4), 1 / 12, np.float32)])


def test_softmax_over_the_last_axis_stays_one_node():
    graph = load(one_node("Softmax", typed("float32", "n", 10), opset=9)[0])
    assert [each.op for each in graph.nodes] == ["Softmax"]


def test_asking_batch_normalization_for_statistics_means_training():
    x, ones = f(4, 3, 2), np.ones(3, np.float32)
    training = node("BatchNormalization", "x one one one one", "y mean var saved_mean saved_var", momentum=0.5)
    expected = [normalized(x, (0, 2)) + 1, (1 + x.mean((0, 2))) / 2]
    check(make_model([training], {"x": x}, "y mean", {"one": ones}, opset=9), {"x": x}, reference=expected)
    with pytest.raises(ferrule.UnsupportedError, match='"saved_var" is an output that its op no longer has'):
        load(make_model([training], {"x": x}, "saved_var", {"one": ones}, opset=9))


def test_nodes_after_a_missing_op_are_upgraded():
    nodes = [node("vendor::Unknown", "x", "u"), node("Squeeze", "u", "s", axes=[0]), node("Clip", "s", "y", min=0.0)]
    graph = load(make_model(nodes, {"x": f(1, 2)}, "y", opset=9))
    assert [(each.op, len(each.inputs)) for each in graph.nodes if each.op in ("Squeeze", "Clip")] == [
        ("Squeeze", 2),
        ("Clip", 2),
    ]


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (one_node("Tile", f(2), f(), f(), opset=5)[0], "before opset 6"),
        (one_node("Scan", np.array([1]), f(1, 2), f(1, 4, 2), body=SUMS, opset=8)[0], "sequence_lens"),
    ],
)
def test_a_form_with_no_counterpart_is_refused(model, cause):
    with pytest.raises(ferrule.UnsupportedError, match=f"the_node.*{cause}"):
        load(model)


def test_an_old_attribute_must_fit_the_integers_that_it_becomes():
    x = np.array([-128, -5, 127], np.int8)
    check(*one_node("Clip", x, min=-128.0, max=3.0, opset=6), reference=[np.array([-128, -5, 3], np.int8)])
    with pytest.raises(ferrule.CorruptError, match="which int8 cannot hold"):
        load(one_node("Clip", x, min=-1e19, opset=6)[0])
