"""The plugin's kernels and passes against the CPU."""

import dataclasses
import subprocess
from collections import Counter

import numpy as np
import pytest
from ml_dtypes import bfloat16

import ferrule
from cuda_cases import CASES, assert_agree, attention, hidden_keys, real
from onnx_cases import poisoned, shipped_cases
from support import (
    BUILD,
    TWIN_OPS,
    assert_close,
    const,
    load,
    make_model,
    node,
    one_node,
    run,
    run_command,
    run_reference,
)


def lowered(gpu, name, **options):
    compiled = ferrule.compile(load(CASES[name][0], gpu), device="cuda", **options)
    return Counter(node.op.removeprefix("ferrule.") for node in compiled.graph.nodes)


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_it_agrees_with_the_cpu(gpu, name, optimize):
    model, feeds = CASES[name]
    expected = run(model, feeds)
    outputs = run(model, feeds, context=gpu, device="cuda", cpu_fallback=False, optimize=optimize)
    if name.startswith("cast"):
        assert_close(outputs, expected, rtol=0, atol=0)
    assert_agree(outputs, expected)


def test_onnx_cases_agree_with_the_cpu(tmp_path):
    # The expanded ones repeat the others in primitives. tests/large has them.
    chosen = [case.write(tmp_path) for case in shipped_cases() if "expanded" not in case.name]
    result = subprocess.run([BUILD / "tests/compare_devices", "cuda", *chosen], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_a_chain_of_elementwise_nodes_is_one_launch(gpu, calls):
    run(*CASES["chain"], context=gpu, device="cuda")
    assert calls("launch") == 1


def test_epilogues_are_part_of_the_products(gpu, calls):
    run(*CASES["feed forward in float16"], context=gpu, device="cuda")
    assert (calls("cublasLtMatmul"), calls("launch")) == (2, 1)


def test_images_keep_their_channels_last_from_the_first_convolution_on(gpu, calls):
    assert lowered(gpu, "residual network in float16")["Transpose"] == 2
    assert lowered(gpu, "residual network in float32")["Transpose"] == 0
    assert lowered(gpu, "residual network in float32", passes=["tf32"])["Transpose"] == 2
    run(*CASES["residual network in float16"], context=gpu, device="cuda")
    assert calls("cudnnBackendExecute") == 3


@pytest.mark.parametrize(
    ("name", "on_cudnn"),
    [
        ("attention", 1),
        ("attention with hidden keys", 1),
        ("attention as one op", 1),
        ("attention that cuDNN lacks", 0),
        ("attention of one query", 0),
    ],
)
def test_attention_is_one_kernel(gpu, calls, name, on_cudnn):
    ops = lowered(gpu, name)
    assert (ops["cuda::Attention"], ops["Softmax"]) == (1, 0)
    run(*CASES[name], context=gpu, device="cuda")
    assert calls("cudnnBackendExecute") == on_cudnn


@pytest.mark.parametrize(
    ("mask", "masks", "guards"), [(np.zeros((9, 20)), 0, 0), (real(9, 20), 1, 0), (hidden_keys(9, 20), 1, 1)]
)
def test_a_constant_mask_costs_only_what_it_needs(gpu, mask, masks, guards):
    model, feeds = attention(np.float16, const(mask), guarded=True)
    op = ferrule.compile(load(model, gpu), device="cuda")
    (fused,) = (node for node in op.graph.nodes if node.op == "ferrule.cuda::Attention")
    assert sum(value is not None for value in fused.inputs) == 3 + masks
    assert sum(node.op == "Where" for node in op.graph.nodes) == guards
    assert_agree([op.run(feeds)[0].numpy()], run(model, feeds))


@pytest.mark.parametrize("guarded", [False, True])
@pytest.mark.parametrize("wrap", [np.asarray, const])
@pytest.mark.parametrize("queries", [1, 9])
@pytest.mark.parametrize(("dtype", "hidden"), [(np.float16, -np.inf), (bfloat16, -np.inf), (bfloat16, -1e38)])
def test_a_query_that_sees_no_key_gets_what_it_gets_on_the_cpu(gpu, dtype, hidden, queries, wrap, guarded):
    mask = np.zeros((2, 1, queries, 20))
    mask[..., 15:] = mask[0, 0, 0] = hidden
    model, feeds = attention(dtype, wrap(mask), queries=queries, guarded=guarded)
    op = ferrule.compile(load(model, gpu), device="cuda")
    assert "ferrule.cuda::Attention" in [node.op for node in op.graph.nodes]
    assert_agree([op.run(feeds)[0].numpy()], run(model, feeds))


def test_nan_and_infinity_in_onnxs_cases_give_what_they_give_on_the_cpu(tmp_path):
    by_op = {
        case.model.graph.node[0].op_type: case
        for case in shipped_cases()
        if len(case.model.graph.node) == 1
        and case.inputs
        and getattr(case.inputs[0], "dtype", None) == np.float32
        and case.inputs[0].size > 2
    }
    folders = [
        dataclasses.replace(case, inputs=[poisoned(case.inputs[0], value), *case.inputs[1:]]).write(
            tmp_path / str(value)
        )
        for case in by_op.values()
        for value in (np.nan, np.inf, -np.inf)
    ]
    result = subprocess.run([BUILD / "tests/compare_devices", "cuda", *folders], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_log_softmax_and_norms_keep_what_is_small_beside_the_rest(gpu):
    x = np.float32([[0, -18, -18], [3e-30, 4e-30, 0], [3e30, -4e30, 0]])
    for model, feeds in (
        one_node("LogSoftmax", x),
        one_node("ReduceL2", x, const([1])),
        one_node("LpNormalization", x),
    ):
        assert_close(
            run(model, feeds, context=gpu, device="cuda", cpu_fallback=False), run_reference(model, feeds), atol=0
        )


def test_attention_over_a_batch_that_no_grid_of_cudnn_holds_is_not_given_to_it(gpu, calls):
    feeds = {name: real(65536, 1, 2, 8, dtype=np.float16) for name in "qkv"}
    model = make_model([node("ferrule.cuda::Attention", "q k v", "y", k_perm=[0, 1, 3, 2])], feeds, "y")
    assert_agree(run(model, feeds, context=gpu, device="cuda"), run(model, feeds, context=gpu))
    assert calls("cudnnBackendExecute") == 0


@pytest.mark.parametrize(("name", "passes"), [("attention", []), ("conv of volumes", ["tf32"])])
def test_a_cudnn_with_known_faults_is_not_used(context, calls, monkeypatch, caplog, name, passes):
    monkeypatch.setenv("FERRULE_EMULATED_CUDNN", "91001")
    context.load_plugin("cuda")
    assert_agree(run(*CASES[name], context=context, device="cuda", passes=passes), run(*CASES[name]))
    assert calls("cudnnBackendExecute") == 0
    assert "version 9.10.1 may compute it wrongly" in caplog.text


def test_gelu_in_float32_is_not_left_to_cublaslt(gpu, calls):
    run(*CASES["feed forward in float32"], context=gpu, device="cuda")
    assert (calls("cublasLtMatmul"), calls("launch")) == (2, 2)


def test_mixed_precision_reaches_the_fused_attention(gpu):
    model, feeds = CASES["attention in float32"]
    assert lowered(gpu, "attention in float32", passes=["mixed_precision"])["cuda::Attention"] == 1
    outputs = run(model, feeds, context=gpu, device="cuda", passes=["mixed_precision"])
    assert_close(outputs, run(model, feeds), rtol=0, atol=2e-2)


def test_float32_is_rounded_only_on_request(gpu):
    feeds = {"a": real(64, 64), "b": real(64, 64)}
    model, exact = make_model([node("MatMul", "a b", "y")], feeds, "y"), feeds["a"].astype(float) @ feeds["b"]
    plain, rounded = (run(model, feeds, context=gpu, device="cuda", passes=passes)[0] for passes in ([], ["tf32"]))
    assert np.abs(plain - exact).max() < 1e-4 < np.abs(rounded - exact).max() < 5e-2


def test_the_expression_of_a_plugin_runs_alone_and_fused(context, calls):
    context.load_plugin("softshrink")
    x = real(3, 8)
    nodes = [node("Exp", "x", "e"), node("example::SoftShrink", "e", "s", **{"lambda": 1.5}), node("Sub", "s x", "y")]
    for optimize in (True, False):
        outputs = run(make_model(nodes, {"x": x}, "y"), {"x": x}, context=context, device="cuda", optimize=optimize)
        assert_close(outputs, [np.maximum(np.exp(x) - 1.5, 0) - x])
    assert calls("launch") == 1 + 3


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_formula_is_one_kernel(dtype, context, calls):
    context.load_plugin(TWIN_OPS)
    feeds = {"x": real(3, 50, dtype=dtype), "y": real(50, dtype=dtype)}
    model = make_model([node("twin::Ripple", "x y", "z", edge=0.1)], feeds, "z")
    assert_agree(run(model, feeds, context=context, device="cuda"), run(model, feeds, context=context))
    assert calls("launch") == 1


@pytest.mark.parametrize("example", ["deformable_attention", "noisy_relu", "snake", "softshrink"])
def test_the_checker_finds_the_examples_equal_on_both_devices(example):
    report = run_command("check", example, "--device", "cuda", "--verbose").stdout
    assert "passed: device" in report
    assert "the checks ran on the CPU" not in report


def test_the_ops_of_contrib_run_by_their_decompositions_or_on_the_cpu(context):
    context.load_plugin("contrib")
    feeds = {name: real(2, 5, 32, dtype=np.float16) for name in "qkv"} | {"scale": real(32, dtype=np.float16)}
    nodes = [
        node("com.microsoft::MultiHeadAttention", "q k v", "mixed", num_heads=2),
        node("com.microsoft::SkipLayerNormalization", "mixed q scale", "y"),
    ]
    model = make_model(nodes, feeds, "y")
    assert_agree(
        run(model, feeds, context=context, device="cuda", cpu_fallback=False), run(model, feeds, context=context)
    )

    feeds |= {"k": real(2, 5, 16, dtype=np.float16), "ends": np.int32([4, 4]), "total": np.int32(5)}
    inputs = ["q", "k", "k", "", "", "ends", "total"]
    grouped = node("com.microsoft::GroupQueryAttention", inputs, "y keys values", num_heads=2, kv_num_heads=1)
    model = make_model([grouped], feeds, "y")
    assert_agree(run(model, feeds, context=context, device="cuda"), run(model, feeds, context=context))
    with pytest.raises(ferrule.Error, match="falling back to the CPU is forbidden"):
        run(model, feeds, context=context, device="cuda", cpu_fallback=False)


def test_a_graph_that_was_lowered_for_the_cpu_keeps_its_meaning(gpu):
    for name in ("attention in float32", "feed forward in float32", "residual network in float32"):
        model, feeds = CASES[name]
        for_cpu = ferrule.compile(load(model, gpu)).graph
        assert any(node.op.startswith("ferrule.internal") for node in for_cpu.nodes)
        assert_agree(run(for_cpu, feeds, device="cuda"), run(model, feeds))


def test_the_checker_passes_the_plugins_own_ops_and_passes():
    ops = [word for op in ("Elementwise", "MatMul", "Conv", "Attention") for word in ("--op", f"ferrule.cuda::{op}")]
    names = ("cuda_attention", "cuda_epilogues", "cuda_channels_last", "cuda_elementwise")
    passes = [word for name in names for word in ("--pass", name)]
    assert run_command("check", "cuda", "--device", "cuda", *ops, *passes).stdout.count(": ok") == 9
