"""Real models and ONNX's node cases give the same results after being saved in every format."""

import numpy as np
import onnx
import pytest

import ferrule
from onnx_cases import shipped_cases
from support import assert_close, load, make_model, model_path, node, read_tensor, run, run_onnxruntime

SHAPES = {"yunet": {"input": (1, 3, 64, 96)}, "silero_vad": {"input": (1, 576), "state": (2, 1, 128)}}
MODELS = ["mnist", "super_resolution", "yunet", "silero_vad", "gtcrn"]

NODE_CASES = {case.name: case for case in shipped_cases()}
SAMPLE = """
    affine_grid_2d_expanded attention_4d_causal batchnorm_example_training_mode cast_FLOAT_to_INT4 center_crop_pad_crop
    clip_default_max constant constantofshape_int_zeros dequantizelinear_blocked dft_axis dropout_default_mask
    einsum_batch_matmul equal_string gelu_tanh_1 gridsample_bicubic group_normalization_example gru_with_initial_bias if
    if_opt if_seq layer_normalization_3d_axis1_epsilon_expanded loop11 lstm_with_peepholes
    maxpool_with_argmax_2d_precomputed_pads nonmaxsuppression_two_classes quantizelinear_e4m3fn
    range_float_type_positive_delta_expanded reduce_l2_empty_set resize_upsample_sizes_nearest_not_larger
    rms_normalization_default_axis roialign_aligned_false scan9_sum scan_sum scatternd_max sce_mean_weight_ii_log_prob
    split_1d_uneven_split_opset18 squeeze string_split_empty_tensor
    tfidfvectorizer_tf_batch_onlybigrams_skip0 top_k_smallest unique_sorted_with_axis upsample_nearest
"""


def assert_native_formats_keep(graph, feeds, folder):
    """Returns the graph's results."""
    expected = run(graph, feeds)
    graph.save(folder / "a.json")
    ferrule.load(folder / "a.json").save(folder / "a.ferrule")
    again = ferrule.load(folder / "a.ferrule")
    again.save(folder / "b.json")
    assert (folder / "a.json").read_text() == (folder / "b.json").read_text()
    assert again.metadata == graph.metadata
    assert_close(run(again, feeds), expected, rtol=0, atol=0)
    return expected


def checked_onnx(graph, folder, **options):
    graph.save(folder / "a.onnx", **options)
    onnx.checker.check_model(folder / "a.onnx")
    return folder / "a.onnx"


@pytest.mark.parametrize("name", MODELS)
def test_a_real_model_survives_every_format(rng, tmp_path, name):
    graph = load(model_path(name))
    feeds = {"sr": np.array(16000)} if name == "silero_vad" else {}
    for value in graph.inputs:
        shape = SHAPES.get(name, {}).get(value.name) or [dim if isinstance(dim, int) else 1 for dim in value.shape]
        feeds.setdefault(value.name, rng.random(shape, np.float32))

    expected = assert_native_formats_keep(graph, feeds, tmp_path)
    assert_close(run(checked_onnx(graph, tmp_path), feeds), expected, rtol=0, atol=0)
    reference = run_onnxruntime(model_path(name), feeds)
    for opset in (0, 14):
        assert_close(run_onnxruntime(checked_onnx(graph, tmp_path, opset=opset), feeds), reference)


def test_a_model_with_a_missing_op_survives_every_format(tmp_path):
    source = model_path("shufflenet_int8")
    graph = load(source)
    for name in ("a.json", "a.ferrule"):
        graph.save(tmp_path / name)
        graph = load(tmp_path / name)
    feeds = {graph.input_names[0]: read_tensor(source.parent / "test_data_set_0/input_0.pb")}
    assert_close(run_onnxruntime(checked_onnx(graph, tmp_path), feeds), run_onnxruntime(source, feeds))


@pytest.mark.parametrize("suffix", [".onnx", ".ferrule", ".json"])
def test_metadata_and_a_missing_op_survive_passes_and_saving(tmp_path, suffix):
    x = np.float32([1, 2])
    nodes = [node("Neg", "w", "n"), node("Identity", "x", "i"), node("com.microsoft::BiasGelu", "i n", "y")]
    source = make_model(nodes, {"x": x}, {"y": x}, {"w": x / 4})
    onnx.helper.set_model_props(source, {"labels": "cat,dog", "author": "Zoë"})
    context = ferrule.Context(autoload=False)
    load(source, context).optimize().save(tmp_path / f"edited{suffix}")

    graph = load(tmp_path / f"edited{suffix}", context)
    assert [(each.op, each.plugin) for each in graph.nodes] == [("com.microsoft::BiasGelu", None)]
    assert graph.metadata == {"labels": "cat,dog", "author": "Zoë", "onnx.graph_name": "test"}
    assert_close(run_onnxruntime(checked_onnx(graph, tmp_path), {"x": x}), run_onnxruntime(source, {"x": x}))


@pytest.mark.parametrize("name", SAMPLE.split())
def test_a_node_case_survives_every_format(tmp_path, name):
    case = NODE_CASES[f"test_{name}"]
    graph, feeds = load(case.model), case.feeds
    expected = assert_native_formats_keep(graph, feeds, tmp_path)
    path = checked_onnx(graph, tmp_path)
    assert_close(run(path, feeds), expected)
    # ONNX Runtime's Python interface has no arrays of the narrow dtypes.
    if all(value.dtype.isbuiltin == 1 for value in graph.outputs if value.dtype):
        assert_close(run_onnxruntime(path, feeds), expected, rtol=1e-3, atol=1e-3)
