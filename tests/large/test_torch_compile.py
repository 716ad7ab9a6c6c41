"""The back end "ferrule" of torch.compile, against eager PyTorch."""

import copy

import pytest
import torch
import torchvision
import transformers
from torch import nn
from torch.nn import functional as F

import ferrule
import ferrule.torch
from ferrule import _torch_compile


@pytest.fixture(autouse=True)
def for_inference():
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad():
        yield


@pytest.fixture
def left(monkeypatch):
    """The names of the ops that stay in PyTorch."""
    names, claim = [], _torch_compile._claim

    def watch(graph):
        ours = claim(graph)
        names.extend(
            str(n.target).split(".")[1]
            for n in graph.nodes
            if n not in ours and str(n.target).startswith(("aten", "example"))
        )
        return ours

    monkeypatch.setattr(_torch_compile, "_claim", watch)
    return names


@pytest.fixture
def compiled_ops(monkeypatch):
    ops, compile = [], ferrule.compile
    monkeypatch.setattr(ferrule, "compile", lambda *given, **options: ops.append(compile(*given, **options)) or ops[-1])
    return ops


def check(function, *inputs, compiled=None, **options):
    compiled = compiled or torch.compile(function, backend="ferrule", fullgraph=True, **options)
    torch.testing.assert_close(compiled(*inputs), function(*inputs), rtol=1e-4, atol=1e-4, equal_nan=True)
    return compiled


@pytest.mark.parametrize("name", ["resnet18", "mobilenet_v3_small"])
def test_a_cnn_is_taken_whole(name, left):
    check(getattr(torchvision.models, name)().eval(), torch.randn(2, 3, 64, 64))
    assert left == []


def test_a_transformer_is_compiled_once_for_all_lengths(left, compiled_ops):
    config = transformers.BertConfig(hidden_size=32, num_hidden_layers=2, num_attention_heads=4, intermediate_size=48)
    model = transformers.BertModel(config).eval()

    def embed(ids, mask):
        return model(ids, mask).last_hidden_state

    compiled = torch.compile(embed, backend="ferrule", dynamic=True)
    for batch, length in [(2, 9), (3, 17), (5, 6)]:
        mask = (torch.arange(length) < torch.randint(1, length, (batch, 1))).long()
        check(embed, torch.randint(1000, (batch, length)), mask, compiled=compiled)
    assert (len(compiled_ops), left) == (1, [])
    assert sum("Attention" in node.op for op in compiled_ops for node in op.graph.nodes) == 2


X, ODD, WHOLE = (
    torch.randn(2, 4, 6, 6),
    torch.tensor([-torch.inf, -2.5, -0.0, 0.5, 1.5, torch.inf, torch.nan]),
    torch.arange(-5, 7).reshape(3, 4),
)
KERNEL = torch.randn(4, 2, 3, 3)
FUNCTIONS = {
    "unary": (
        lambda x: [
            getattr(torch, name)(x)
            for name in [
                "abs",
                "acos",
                "asin",
                "atan",
                "ceil",
                "cos",
                "cosh",
                "erf",
                "exp",
                "floor",
                "log",
                "neg",
                "reciprocal",
                "relu",
                "round",
                "rsqrt",
                "sigmoid",
                "sin",
                "sinh",
                "sqrt",
                "tan",
                "tanh",
            ]
        ],
        ODD,
    ),
    "activations": (
        lambda x: [
            f(x)
            for f in (
                F.hardswish,
                F.hardsigmoid,
                F.mish,
                F.silu,
                F.gelu,
                F.relu6,
                F.leaky_relu,
                lambda x: F.gelu(x, approximate="tanh"),
            )
        ],
        X,
    ),
    "bounds": (
        lambda x: [x.clamp(0), x.clamp(max=1), x.clamp(-1, 1), torch.maximum(x, -x), torch.minimum(x, x * 0)],
        ODD,
    ),
    "comparisons": (
        lambda x: [
            x == 1,
            x != 1.5,
            x < 0.5,
            x <= x.T[0, 0],
            (x > 0) & ~(x >= 3),
            (x > 0) | (x < -3),
            torch.where(x > 0, x, 0.5),
        ],
        WHOLE,
    ),
    "promotion": (
        lambda x: [
            x / 2,
            x * 0.5,
            2 - x,
            x.add(x, alpha=3),
            x**2,
            2.0**x,
            x.sqrt(),
            x.sum(0),
            (x > 0).sum(1),
            x.float().mean(),
            x.cumsum(1),
        ],
        WHOLE,
    ),
    "shapes": (
        lambda x: [
            y + 1
            for y in (
                x.permute(0, -1, 1, 2),
                x[1],
                x[:, 1:, ::2],
                x[..., -1],
                x.flatten(1),
                x[None].squeeze(),
                *x.split(3, 1),
                x[:1].expand(3, -1, -1, -1),
            )
        ],
        X,
    ),
    "building": (
        lambda x: [
            torch.cat([x, x.double()], 1),
            x.repeat(1, 2, 1, 1),
            F.pad(x, (1, 2, 0, -1), value=3),
            torch.full_like(x, 2),
            torch.arange(1, 9, 3) + torch.ones(3),
        ],
        X,
    ),
    "reductions": (lambda x: [x.amax((1, 2)), x.amin(-1, True), x.mean((2, 3)), x.softmax(1), x.log_softmax(-1)], X),
    "norms": (
        lambda x: [F.layer_norm(x, (6, 6)), F.group_norm(x, 2), F.batch_norm(x, x[0, :, 0, 0], x[1, :, 0, 0] ** 2)],
        X,
    ),
    "pools": (
        lambda x: [
            F.max_pool2d(x, 3, 2, 1),
            F.max_pool2d(x, 3, 2, ceil_mode=True),
            F.avg_pool2d(x, 3, 2, 1),
            F.avg_pool2d(x, 3, 1, 1, count_include_pad=False),
        ],
        X,
    ),
    "convolutions": (
        lambda x: [
            F.conv2d(x, KERNEL, None, 2, 1, groups=2),
            F.conv_transpose2d(x, KERNEL, None, 2, 1, 1),
            F.conv1d(x[0], KERNEL[0].repeat(1, 2, 1), dilation=2),
        ],
        X,
    ),
    "products": (
        lambda x: [
            x @ x + 1,
            F.linear(x, x[0, 0], x[0, 0, 0]) + 1,
            torch.addmm(x[0, 0], x[0, 1], x[1, 1], alpha=2, beta=3),
        ],
        X,
    ),
    "attention": (
        lambda x: [
            F.scaled_dot_product_attention(x[:, :, :4], x, x, **how)
            for how in ({}, {"is_causal": True}, {"attn_mask": x[0, 0, :4] > 0, "scale": 2.0})
        ],
        X,
    ),
    "lookups": (
        lambda x: [
            F.embedding(x + 5, KERNEL.reshape(12, 6)),
            x.gather(1, x % 4),
            x[(x % 3 - 1)[:2], (x % 4)[0]],
            x[:, (x % 4)[0]],
        ],
        WHOLE,
    ),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_rule(name, dynamic, left):
    check(*FUNCTIONS[name], dynamic=dynamic)
    assert dynamic or set(left) <= {"remainder"}


def test_a_number_beyond_float16_can_scale_a_tensor_of_it():
    check(lambda x: (x * 1e-9, x / 1e5, x * 1e-7 * 1e5), (X * 1e4).half())


def test_an_empty_vector_joins_any_rank_as_in_a_new_cache(left):
    check(
        lambda empty, x: torch.cat([empty, x], 2).index_select(1, x.long()[0, 0, 0].abs().clamp(max=3)),
        torch.empty(0),
        X,
    )
    assert left == []


def test_a_negative_index_is_an_error_as_in_pytorch():
    with pytest.raises(ferrule.InvalidArgumentError, match="range"):
        torch.compile(F.embedding, backend="ferrule")(torch.tensor([-1]), torch.ones(3, 2))


def test_what_ferrule_cannot_take_stays_in_pytorch(left, compiled_ops):
    check(lambda x: (torch.special.bessel_j0(x.tanh()) * x.exp(), *F.max_pool2d(x, 2, return_indices=True)), X)
    assert sorted(left) == ["max_pool2d_with_indices", "special_bessel_j0"]
    assert len(compiled_ops) == 2


def test_a_layer_after_such_a_gap_still_has_constant_weights(compiled_ops):
    first, second = nn.Linear(6, 6), nn.Linear(6, 6)
    check(lambda x: second(torch.special.bessel_j0(first(x))), X)
    assert [len(op.graph.inputs) for op in compiled_ops] == [1, 1]


def test_views_strides_and_changes_in_place_are_those_of_eager_pytorch():
    def function(x, total):
        total.add_(x.sum((0, 1)))
        y = x.permute(0, 2, 3, 1) * 2
        return y, y[0], x[1].T if x.ndim == 3 else x[1, 0].T

    totals = torch.ones(6, 6), torch.ones(6, 6)
    ours, theirs = torch.compile(function, backend="ferrule")(X, totals[0]), function(X, totals[1])
    torch.testing.assert_close((*ours, totals[0]), (*theirs, totals[1]), check_stride=True)
    assert (ours[1].data_ptr(), ours[2].data_ptr()) == (ours[0].data_ptr(), X[1].data_ptr())


def test_random_numbers_are_drawn_in_the_same_order():
    def function(x):
        return torch.rand_like(x.exp()), torch.rand(3)

    compiled = torch.compile(function, backend="ferrule")
    torch.testing.assert_close(*((torch.manual_seed(1), f(X))[1] for f in (compiled, function)))


def test_weights_that_change_are_noticed(compiled_ops):
    model, x = nn.Sequential(nn.Linear(6, 40), nn.BatchNorm2d(4), nn.Linear(40, 3)).eval(), X
    compiled = check(model, x)
    check(model, x, compiled=compiled)
    assert len(compiled_ops) == 1
    for change in (
        lambda: model[0].weight[7, 3].add_(5),
        lambda: model[2].weight.data.mul_(2),
        lambda: model[1].running_mean.add_(1),
        lambda: setattr(model[2].bias, "data", torch.randn(3)),
        lambda: setattr(model[0], "bias", nn.Parameter(torch.randn(40))),
        lambda: model.load_state_dict({name: tensor * 2 for name, tensor in model.state_dict().items()}),
    ):
        change()
        check(model, x, compiled=compiled)


def test_a_weight_that_keeps_changing_and_modules_that_share_a_graph_are_not_compiled_each_time(compiled_ops):
    first = nn.Sequential(nn.Linear(6, 5), nn.ReLU())
    second = copy.deepcopy(first)
    compiled = torch.compile(lambda model, x: model(x), backend="ferrule")
    for _ in range(8):
        first[0].bias.add_(1)
        for model in (first, second):
            torch.testing.assert_close(compiled(model, X), model(X))
    assert len(compiled_ops) == 4


def test_plugins_and_passes(left, compiled_ops):
    shrink, a = ferrule.torch.register("softshrink").SoftShrink, nn.Parameter(torch.rand(6) + 0.5)
    options = {"plugins": ["snake"], "passes": ["fuse_snake"]}
    check(lambda x: shrink(x, lambda_=0.3).cumsum(0), X)
    check(lambda x: x + a.reciprocal() * torch.sin(a * x).pow(2), X, options=options)
    assert left == []
    assert [node.op for node in compiled_ops[-1].graph.nodes] == ["audio::Snake"]
    with pytest.raises(Exception, match='no option "pass"'):
        check(torch.sin, X, options={"pass": []})


def test_training_stays_in_pytorch_with_a_warning():
    model = nn.Linear(6, 2)
    with torch.enable_grad(), pytest.warns(UserWarning, match="only for inference"):
        torch.compile(model, backend="ferrule")(X).sum().backward()
    assert model.bias.grad.tolist() == [48, 48]
