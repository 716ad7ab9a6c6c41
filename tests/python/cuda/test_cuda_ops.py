"""The plugin's kernels and passes against the CPU."""

import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest

import ferrule
from cuda_cases import CASES, real
from support import BUILD, assert_close, load, make_model, node, run, run_command

TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 2e-5, "float64": 1e-12}


def assert_agree(outputs, expected):
    for output, reference in zip(outputs, expected, strict=True):
        magnitudes = np.abs(reference.astype(float))
        largest = magnitudes[np.isfinite(magnitudes)].max(initial=0)
        assert_close(output, reference, rtol=0, atol=TOLERANCES.get(reference.dtype.name, 0) * largest)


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


def test_onnx_cases_agree_with_the_cpu():
    cases = sorted((Path(onnx.__file__).parent / "backend/test/data/node").iterdir())
    # The expanded ones repeat the others in primitives. tests/large has them.
    chosen = [case for case in cases if "expanded" not in case.name]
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
    ],
)
def test_attention_is_one_kernel(gpu, calls, name, on_cudnn):
    ops = lowered(gpu, name)
    assert (ops["cuda::Attention"], ops["Softmax"]) == (1, 0)
    run(*CASES[name], context=gpu, device="cuda")
    assert calls("cudnnBackendExecute") == on_cudnn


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


@pytest.mark.parametrize("example", ["deformable_attention", "noisy_relu", "softshrink"])
def test_the_checker_finds_the_examples_equal_on_both_devices(example):
    report = run_command("check", example, "--device", "cuda", "--verbose").stdout
    assert "passed: device" in report
    assert "the checks ran on the CPU" not in report


def test_the_checker_passes_the_plugins_own_ops_and_passes():
    ops = [word for op in ("Elementwise", "MatMul", "Conv", "Attention") for word in ("--op", f"ferrule.cuda::{op}")]
    names = ("cuda_attention", "cuda_epilogues", "cuda_channels_last", "cuda_elementwise")
    passes = [word for name in names for word in ("--pass", name)]
    assert run_command("check", "cuda", "--device", "cuda", *ops, *passes).stdout.count(": ok") == 9
