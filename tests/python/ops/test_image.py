import numpy as np
import pytest

import ferrule
from support import check_op, const, inferred, one_node, run_node, run_onnxruntime, typed

TRANSFORMS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]


def normal(rng, *shape):
    return rng.normal(size=shape).astype("f4")


@pytest.mark.parametrize("transform", [*TRANSFORMS, "tf_crop_and_resize"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize_matches_the_reference(rng, mode, transform):
    for case in range(6):
        x = normal(rng, 3, 7, 2, 11).astype("f8" if case == 5 else "f4")
        axes = sorted(rng.choice(4, rng.integers(1, 4), replace=False).tolist())
        scales, roi = np.ones(4, "f4"), np.repeat([0.0, 1.0], 4)
        scales[axes] = rng.uniform(1.6, 3, len(axes)) / [1 if x.shape[axis] < 4 else 2.5 for axis in axes]
        roi[axes], roi[np.add(axes, 4)] = rng.uniform(-0.2, 0.3, len(axes)), rng.uniform(0.7, 1.2, len(axes))
        attrs = {"mode": mode, "coordinate_transformation_mode": transform, "extrapolation_value": 5.0}
        if mode == "nearest":
            attrs["nearest_mode"] = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"][case % 4]
        else:
            attrs |= {"antialias": case % 2, "exclude_outside": case // 2 % 2}
        check_op("Resize", x, roi if "crop" in transform else None, scales, reference="onnx", **attrs)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "float16", "float32", "int64", "str"])
def test_nearest_resize_moves_any_dtype(rng, dtype):
    x = rng.integers(0, 9, (2, 3, 5)).astype(dtype)
    check_op("Resize", x, None, const(np.array([1, 3, 2], "f4")), reference=[x.repeat(3, 1).repeat(2, 2)])


def test_interpolated_bytes_round_and_saturate():
    x = np.array([0, 255, 255, 0, 0, 7], "uint8")
    check_op("Resize", x, None, None, np.array([17]), mode="cubic", reference="onnx")


def test_resize_takes_opset_11s_transform(rng):
    attrs = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "floor", "opset": 11}
    empty = const(np.zeros(0, "f4"))
    check_op("Resize", normal(rng, 1, 1, 5, 7), empty, empty, np.array([1, 1, 9, 3]), **attrs)


def test_aligned_corners_are_those_of_the_whole_output():
    attrs = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
    (y,) = check_op("Resize", np.float32([[0, 10, 20, 30, 40]]), None, np.float32([1, 0.5]), **attrs)
    assert y.tolist() == [[0, 40]]


def test_resize_keeps_symbols():
    (result,) = inferred("Resize", typed("f4", "n", "h", "w"), None, const(np.array([1, 2, 0.5], "f4")))
    assert result in ("float32[n,2*h,w/2]", "float32[n,h*2,w/2]")


@pytest.mark.parametrize(
    ("scales", "sizes", "attrs", "message"),
    [
        (None, None, {}, "exactly one"),
        ([1, 1], [2, 2], {}, "exactly one"),
        ([2], None, {}, "scales has the shape"),
        ([1, -1], None, {}, "out of range"),
        ([1, np.nan], None, {}, "out of range"),
        (None, [2, -2], {}, "negative"),
        ([2, 2], None, {"axes": [1, -1]}, "twice"),
        ([2, 2], None, {"mode": "area"}, "not one of"),
        ([2, 2], None, {"coordinate_transformation_mode": "tf_crop_and_resize"}, "needs roi"),
    ],
)
def test_bad_resize_is_named(scales, sizes, attrs, message):
    with pytest.raises(ferrule.Error, match=message):
        run_node(
            "Resize", np.ones((2, 2), "f4"), None, scales and np.array(scales, "f4"), sizes and np.array(sizes), **attrs
        )


@pytest.mark.parametrize("align", [0, 1])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(("mode", "rank"), [("nearest", 2), ("linear", 2), ("cubic", 2), ("linear", 3)])
def test_grid_sample_matches_onnxruntime(rng, mode, rank, padding, align):
    x, grid = normal(rng, 2, 3, *(4, 5, 6)[:rank]), normal(rng, 2, *(9, 10, 2)[:rank], rank) * 1.5
    check_op("GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=align, atol=1e-4)


def test_grid_sample_picks_strings():
    words, grid = np.array([[["a", "b"]]], object), np.float32([[[0.5], [-0.5], [9]]])
    check_op("GridSample", words, grid, mode="nearest", reference=[np.array([[["b", "a", ""]]], object)])


def test_grid_sample_treats_wild_coordinates_as_outside():
    grid = np.array([np.nan, np.inf, -np.inf, 3e38], "f4").reshape(1, 4, 1)
    check_op("GridSample", np.ones((1, 1, 3), "f4"), grid, reference=[np.zeros((1, 1, 4), "f4")])


def random_boxes(rng, count):
    corners = rng.uniform(-3, 14, (count, 2))
    return np.hstack([corners, corners + rng.uniform(0.1, 12, (count, 2))]).astype("f4")


@pytest.mark.parametrize("transform", ["half_pixel", "output_half_pixel"])
@pytest.mark.parametrize(("mode", "ratio"), [("avg", 0), ("avg", 2), ("max", 1)])
def test_roi_align_matches_onnxruntime(rng, mode, ratio, transform):
    inputs = normal(rng, 2, 3, 9, 8), random_boxes(rng, 12), rng.integers(0, 2, 12)
    attrs = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5, "sampling_ratio": ratio}
    check_op("RoiAlign", *inputs, mode=mode, coordinate_transformation_mode=transform, opset=21, **attrs)


def test_max_roi_pool_matches_onnxruntime(rng):
    rois = np.hstack([rng.integers(0, 2, (12, 1)).astype("f4"), random_boxes(rng, 12)])
    check_op("MaxRoiPool", normal(rng, 2, 3, 9, 8), rois, pooled_shape=[2, 3], spatial_scale=0.5, opset=21)


@pytest.mark.parametrize(("end", "index", "message"), [(1, 1, "batch index 1"), (np.nan, 0, "samples across")])
def test_bad_regions_are_named(end, index, message):
    with pytest.raises(ferrule.Error, match=message):
        run_node("RoiAlign", np.ones((1, 1, 2, 2), "f4"), np.array([[0, 0, end, 1]], "f4"), np.array([index]))


def test_bilinear_sampler_takes_x_first(rng):
    x = normal(rng, 1, 2, 3, 5)
    mirror = np.stack(np.meshgrid(np.linspace(1, -1, 5), np.linspace(-1, 1, 3)))[None].astype("f4")
    check_op("ferrule::BilinearSampler", x, mirror, reference=[x[..., ::-1]])


def test_upsampling_brings_all_images_to_one_size(rng):
    a, b = normal(rng, 1, 2, 2, 4), normal(rng, 1, 2, 1, 2)
    large = [a.repeat(3, 2).repeat(3, 3), b.repeat(6, 2).repeat(6, 3)]
    check_op("ferrule::UpSampling", a, b, scale=3, reference=[np.concatenate(large, 1)])
    check_op("ferrule::UpSampling", a, b, scale=3, multi_input_mode="sum", reference=[sum(large)])


@pytest.mark.parametrize(("scale", "kernel", "pad"), [(2, 4, 1), (3, 5, 1), (4, 8, 2)])
def test_bilinear_upsampling_is_a_depthwise_transposed_conv(rng, scale, kernel, pad):
    x, w = normal(rng, 1, 2, 3, 4), normal(rng, 2, 1, kernel, kernel)
    expected = run_onnxruntime(*one_node("ConvTranspose", x, w, group=2, strides=[scale] * 2, pads=[pad] * 4))
    check_op("ferrule::UpSampling", x, w, scale=scale, sample_type="bilinear", reference=expected)
