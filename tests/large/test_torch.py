"""One plugin binary in PyTorch, ONNX Runtime and Ferrule."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn
from torch.nn import functional

import ferrule
import ferrule.torch
from ferrule import Type, ops
from manual.pages import run_python_of
from support import BUILD, assert_close, assert_imports_work_together, run

SHAPES = [[4, 6], [2, 3]]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    torch.compiler.reset()


@pytest.fixture
def attention():
    return ferrule.torch.register("deformable_attention").DeformableAttention


def attention_inputs(dtype=torch.float32, queries=5):
    value, weights = torch.randn(2, 30, 2, 4, dtype=dtype), torch.rand(2, queries, 2, 2, 3, dtype=dtype)
    locations = torch.rand(2, queries, 2, 2, 3, 2, dtype=dtype) * 1.4 - 0.2
    return value.requires_grad_(), torch.tensor(SHAPES), locations.requires_grad_(), weights.requires_grad_()


def attention_in_pytorch(value, shapes, locations, weights):
    batch, _, heads, channels = value.shape
    result = 0
    for level, pixels in enumerate(value.split([h * w for h, w in SHAPES], 1)):
        image = pixels.permute(0, 2, 3, 1).reshape(-1, channels, *SHAPES[level])
        grid = 2 * locations[:, :, :, level].transpose(1, 2).flatten(0, 1) - 1
        samples = functional.grid_sample(image, grid, align_corners=False).unflatten(0, (batch, heads))
        result = result + torch.einsum("bhcqp,bqhp->bqhc", samples, weights[:, :, :, level]).flatten(2)
    return result


def with_gradients(function, *inputs):
    output = function(*inputs)
    weights = torch.linspace(-1, 1, output.numel()).reshape(output.shape)
    return output, *torch.autograd.grad(output, [x for x in inputs if x.requires_grad], weights)


def export(module, inputs, path, **options):
    table = ferrule.torch.onnx_translations()
    torch.onnx.export(module.eval(), inputs, path, custom_translation_table=table, verbose=False, **options)
    return path


def run_in_onnxruntime(path, plugins, inputs):
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("ferrule.plugins", plugins)
    options.register_custom_ops_library(ferrule.onnxruntime_library())
    session = onnxruntime.InferenceSession(path, options)
    return session.run(None, {port.name: x.detach().numpy() for port, x in zip(session.get_inputs(), inputs)})


class Call(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def test_one_library_gives_the_same_bits_in_all_three_hosts(attention, tmp_path):
    inputs = attention_inputs()
    path = export(Call(attention), inputs, tmp_path / "attention.onnx")
    assert [(node.domain, node.op_type) for node in onnx.load(path).graph.node] == [("example", "DeformableAttention")]
    library = next(p.path for p in ferrule.default_context().plugins() if p.name == "deformable_attention")
    in_pytorch = [attention(*inputs).detach()]
    assert_close(run(path, [x.detach() for x in inputs]), in_pytorch, rtol=0, atol=0)
    assert_close(run_in_onnxruntime(path, library, inputs), in_pytorch, rtol=0, atol=0)


def test_results_and_gradients_are_those_of_pytorchs_own_ops(attention):
    inputs = attention_inputs()
    torch.testing.assert_close(with_gradients(attention, *inputs), with_gradients(attention_in_pytorch, *inputs))


def test_a_backward_pass_does_not_run_the_forward_kernel_again(attention, monkeypatch):
    output, profile, run_op = attention(*attention_inputs()), ferrule.Profile(), ferrule.CachedOp.run
    monkeypatch.setattr(ferrule.CachedOp, "run", lambda *given, **options: run_op(*given, profile=profile, **options))
    output.sum().backward()
    assert [row.op for row in profile.rows if row.plugin != "builtin"] == ["example::DeformableAttentionGrad"]


def test_the_example_ops_pass_opcheck(attention):
    torch.library.opcheck(attention, attention_inputs())
    x = torch.randn(3, 4, dtype=torch.float64).T.requires_grad_()
    torch.library.opcheck(ferrule.torch.register("softshrink").SoftShrink, [x], {"lambda_": 0.25})
    torch.library.opcheck(ferrule.torch.register("nms").Nms, [torch.rand(5, 4), torch.rand(5)])
    ferrule.torch.register("noisy_relu")
    torch.library.opcheck(torch.ops.example.NoisyRelu_seeded, [torch.tensor(7), x])


def test_it_compiles_as_one_graph_for_any_size(attention):
    def function(*inputs):
        return attention(*inputs).tanh() * 2

    compiled = torch.compile(function, fullgraph=True, dynamic=True)
    for queries, stance in [(5, "default"), (9, "fail_on_recompile")]:
        inputs = attention_inputs(queries=queries)
        with torch.compiler.set_stance(stance):
            torch.testing.assert_close(with_gradients(compiled, *inputs), with_gradients(function, *inputs))


class Decoder(nn.Module):
    def __init__(self, attention):
        super().__init__()
        self.attention = attention
        self.value, self.where, self.how_much = nn.Linear(8, 8), nn.Linear(8, 24), nn.Linear(8, 12)
        self.head, self.shapes = nn.Linear(8, 1), nn.Buffer(torch.tensor(SHAPES))

    def forward(self, pixels, queries):
        locations = self.where(queries).sigmoid().unflatten(2, (2, 2, 3, 2))
        weights = self.how_much(queries).unflatten(2, (2, 6)).softmax(3).unflatten(3, (2, 3))
        return self.head(self.attention(self.value(pixels).unflatten(2, (2, 4)), self.shapes, locations, weights))


def test_a_model_trains_exports_and_gives_the_same_results_in_ferrule(attention, tmp_path):
    inputs, target = (torch.randn(2, 30, 8), torch.randn(2, 5, 8)), torch.randn(2, 5, 1)

    def train(function):
        torch.manual_seed(1)
        model, losses = Decoder(function), []
        optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.5)
        for _ in range(150):
            optimizer.zero_grad()
            losses.append(functional.mse_loss(model(*inputs), target))
            losses[-1].backward()
            optimizer.step()
        return model, torch.stack(losses).detach()

    model, losses = train(attention)
    assert losses[-1] < losses[0] / 10
    torch.testing.assert_close(losses[:10], train(attention_in_pytorch)[1][:10])

    any_size = {"pixels": {0: "batch"}, "queries": {0: "batch", 1: "queries"}}
    path = export(model, inputs, tmp_path / "decoder.onnx", dynamic_shapes=any_size)
    others = (torch.randn(3, 30, 8), torch.randn(3, 7, 8))
    expected = [model(*others).detach()]
    assert_close(run(path, others), expected)
    assert_close(run_in_onnxruntime(path, "deformable_attention", others), expected)


def test_a_random_op_follows_pytorchs_seed_and_its_gradient_follows_the_draw(tmp_path):
    noisy, x = ferrule.torch.register("noisy_relu").NoisyRelu, torch.zeros(200, requires_grad=True)
    for function in (noisy, torch.compile(lambda x: noisy(x), backend="aot_eager", fullgraph=True)):
        torch.manual_seed(0)
        first, second = function(x), function(x)
        torch.manual_seed(0)
        assert torch.equal(first, function(x))
        assert not torch.equal(first, second)
        assert torch.equal(torch.autograd.grad(first.sum(), x)[0], (first > 0).float())
    path = export(Call(lambda x: noisy(x, sigma=3)), (x,), tmp_path / "noisy.onnx")
    (node,) = ferrule.load(path).nodes
    assert (node.op, node.attrs) == ("example::NoisyRelu", {"sigma": 3})


@pytest.fixture(scope="module")
def mine():
    plugin = ferrule.Plugin("for_torch")

    @plugin.composite("my.ops::Mix", outputs=3, pure=True)
    def mix(x, bias=None, *rest, axes: list[int], mode="plain"):
        total = sum(rest, x**3 if mode == "cube" else x)
        return (total if bias is None else total + bias).sum(axes), x.argmax(0), ops.Concat(x, x[1::2], axis=0)

    def infer_log(x):
        return Type(x.dtype, [x.shape[0].bit_length() if isinstance(x.shape[0], int) else None])

    plugin.op("my.ops::Log", infer=infer_log)(lambda x: x[: len(x).bit_length()])
    return ferrule.torch.register(plugin)


def test_optional_and_variadic_inputs_and_several_outputs(mine, tmp_path):
    x, bias, a, b = (torch.randn(5, 3, dtype=torch.float64, requires_grad=True) for _ in range(4))
    for arguments in [(x, None, []), (x, bias, [a, b.detach()]), (x.detach(), None, [a, b])]:
        torch.library.opcheck(torch.ops.my_ops.Mix, arguments, {"axes": [0], "mode": "cube"})

    def function(x, a):
        return mine.Mix(x, None, [a, x], axes=[1], mode="cube")

    expected = ((x**3 + a + x).sum(1), x.argmax(0), torch.cat([x, x[1::2]]))
    torch.testing.assert_close(function(x, a), expected)
    for check in (torch.autograd.gradcheck, torch.autograd.gradgradcheck):
        assert check(lambda *inputs: function(*inputs)[::2], (x, a))
    path = export(Call(function), (x, a), tmp_path / "mix.onnx")
    assert_close(run(path, [x.detach(), a.detach()]), [y.detach() for y in expected])


@pytest.mark.filterwarnings("ignore:test..DescribeAttrs")
def test_optional_and_variadic_outputs_are_a_list(tmp_path):
    hosted, x = ferrule.torch.register(BUILD / "tests" / "hosted_ops.so"), torch.randn(6, 2, requires_grad=True)
    torch.library.opcheck(hosted.Cut, [x], {"output_count": 3})
    torch.library.opcheck(hosted.Signs, [x])

    def function(x):
        return hosted.Join([*hosted.Signs(x, output_count=2), hosted.Cut(x, output_count=3)[1]])

    expected = with_gradients(lambda x: torch.cat([-x, x.abs(), x[2:4]]), x)
    torch.testing.assert_close(with_gradients(function, x), expected)
    assert_close(run(export(Call(function), (x,), tmp_path / "lists.onnx"), [x.detach()]), [expected[0].detach()])


def test_inference_that_needs_numbers_makes_pytorch_specialise(mine):
    compiled = torch.compile(lambda x: mine.Log(x) + 1, backend="aot_eager", fullgraph=True, dynamic=True)
    assert [compiled(torch.zeros(n)).shape for n in (4, 8)] == [(3,), (4,)]


def test_errors_name_their_cause(attention):
    value, shapes, locations, weights = attention_inputs()
    with pytest.raises(ferrule.InvalidArgumentError, match="do not fit in 30 pixels"):
        attention(value, shapes + 1, locations, weights)
    with pytest.raises(ferrule.UnsupportedError, match=r"cannot differentiate.*Cube"):
        ferrule.torch.register("cube").Cube(value).sum().backward()
    for plugin, reason in [("streaming_filter", "keeps state"), ("wordpiece", "no dense array of numbers")]:
        with pytest.warns(UserWarning, match=reason):
            assert not vars(ferrule.torch.register(plugin))


def test_tensors_are_inputs_as_they_are():
    op = ferrule.compile(ferrule.trace(lambda x: x + 1, Type("bfloat16", [None, 2])))
    x = torch.arange(6, dtype=torch.bfloat16).reshape(2, 3).T
    assert torch.equal(torch.from_dlpack(op(x)), x + 1)
    assert np.shares_memory(ferrule.Array(y := torch.ones(2)), y.numpy())
    with pytest.raises(ferrule.InvalidArgumentError, match=r'input "x" must be bfloat16.*not float64'):
        op(x.double())
    with pytest.raises(ferrule.InvalidArgumentError, match=r'input "x".*detach'):
        op(x.requires_grad_())


@pytest.mark.parametrize("modules", ["ferrule, torch, onnx, onnxruntime", "numpy, onnxruntime, onnx, torch, ferrule"])
def test_it_shares_a_process_with_pytorch(modules):
    assert_imports_work_together(modules)


def test_the_manuals_example_runs(tmp_path):
    names = run_python_of("pytorch.md", tmp_path)
    assert_close(names["y"], names["model"](names["x"]).detach())


def test_forward_mode_autograd_is_refused_and_not_taken_for_zero():
    shrink, x = ferrule.torch.register("softshrink").SoftShrink, torch.tensor([2.0, -3.0])
    with pytest.raises(ferrule.UnsupportedError, match="example::SoftShrink has no rule for forward-mode"):
        torch.func.jacfwd(shrink)(x)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(ferrule.UnsupportedError, match="forward-mode"):
        shrink(torch.autograd.forward_ad.make_dual(x, torch.ones(2)))
    assert shrink(x).tolist() == [1.5, -2.5]


def test_under_autocast_an_op_runs_in_float32(attention):
    snake, layer, a = ferrule.torch.register("snake").Snake, nn.Linear(4, 3), torch.rand(3) + 0.5
    with torch.autocast("cpu"):
        hidden = layer(torch.randn(5, 4))
        y = snake(hidden, a)
    assert (hidden.dtype, y.dtype) == (torch.bfloat16, torch.float32)
    torch.testing.assert_close(y, hidden + torch.sin(a * hidden) ** 2 / a)
    y.sum().backward()
    assert layer.weight.grad.abs().sum() > 0
