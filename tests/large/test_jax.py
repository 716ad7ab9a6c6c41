"""Plugins' ops in JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
import torch
from jax.test_util import check_grads

import ferrule
import ferrule.jax
import ferrule.torch
from manual.pages import run_python_of
from support import BUILD, assert_close, normal, one_node


@pytest.fixture
def snake():
    return ferrule.jax.register("snake").Snake


def snake_in_jax(x, a):
    return x + jnp.sin(a * x) ** 2 / a


def test_one_binary_with_one_formula_serves_four_hosts(snake, rng):
    x, a = rng.normal(size=(3, 4)), rng.uniform(0.5, 2, 4)
    loss = ferrule.trace(lambda x, a: ferrule.ops.audio.Snake(x, a).sum(), x, a)
    function, step = ferrule.compile(ferrule.grad(loss, of="output", wrt=["a"])), np.eye(4) * 1e-6
    differences = [(function(x, a + row)[0] - function(x, a - row)[0]).item() / 2e-6 for row in step]
    assert_close(function(x, a)[1].numpy(), np.array(differences))
    with jax.enable_x64():
        check_grads(snake, (x, a), order=2, modes=["rev"])
    tensors = [torch.tensor(array, requires_grad=True) for array in (x, a)]
    assert torch.autograd.gradcheck(ferrule.torch.register("snake").Snake, tensors)
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("ferrule.plugins", "snake")
    options.register_custom_ops_library(ferrule.onnxruntime_library())
    model, feeds = one_node("audio::Snake", x, a)
    assert_close(
        onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds), [x + np.sin(a * x) ** 2 / a]
    )


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: f,
        jax.jit,
        lambda f: jax.jit(jax.vmap(f, (1, 0))),
        lambda f: jax.vmap(jax.grad(lambda x, a: f(x, a).sum(), 1), (0, None)),
        lambda f: jax.jit(jax.grad(lambda x, a: (f(f(x, a), a) ** 2).sum())),
        jax.jacrev,
        lambda f: lambda x, a: jax.lax.scan(lambda carry, row: (f(carry + row, a), None), a, x)[0],
    ],
)
def test_transformations_give_what_jaxs_own_ops_give(transform, snake, rng):
    x, a = normal(rng, 3, 4), rng.uniform(0.5, 2, 4).astype("f")
    assert_close(np.asarray(transform(snake)(x, a)), np.asarray(transform(snake_in_jax)(x, a)), atol=1e-4)


def test_shapes_are_inferred_and_forward_mode_is_an_error(snake):
    result = jax.eval_shape(snake, jax.ShapeDtypeStruct((5, 1), jnp.bfloat16), jax.ShapeDtypeStruct((7,), jnp.bfloat16))
    assert (result.shape, result.dtype) == ((5, 7), jnp.bfloat16)
    with pytest.raises(TypeError, match="forward-mode"):
        jax.jacfwd(snake)(jnp.ones(2), jnp.ones(2))


def test_attributes_and_several_outputs():
    x = jnp.arange(-6.0, 6).reshape(6, 2)
    assert_close(
        np.asarray(ferrule.jax.register("softshrink").SoftShrink(x, lambda_=2.0)), np.asarray(x - x.clip(-2, 2))
    )
    with pytest.warns(UserWarning, match="DescribeAttrs"):
        hosted = ferrule.jax.register(BUILD / "tests" / "hosted_ops.so")
    assert jax.grad(lambda x: hosted.Cut(x, output_count=3)[1].sum())(x)[:, 0].tolist() == [0, 0, 1, 1, 0, 0]


def test_32_bit_integers_serve_an_op_that_takes_64_and_its_errors_arrive(rng):
    attention = ferrule.jax.register("deformable_attention").DeformableAttention
    value, locations, weights = (rng.random(dims, "f") for dims in [(2, 30, 3, 4), (2, 5, 3, 2, 2, 2), (2, 5, 3, 2, 2)])
    shapes = np.int64([[4, 6], [2, 3]])
    (expected,) = ferrule.run_op("example::DeformableAttention", [value, shapes, locations, weights])
    assert_close(np.asarray(jax.jit(attention)(value, shapes, locations, weights)), expected.numpy(), rtol=0, atol=0)
    grad = jax.grad(lambda value: attention(value, shapes, locations, weights).sum())(value)
    assert np.vdot(grad, value) == pytest.approx(expected.sum().item(), rel=1e-4)  # The op is linear in that input.
    with pytest.raises(Exception, match="do not fit in 30 pixels"):
        attention(value, shapes + 1, locations, weights).block_until_ready()


def test_a_random_op_follows_its_key():
    noisy, x, key = ferrule.jax.register("noisy_relu").NoisyRelu, jnp.zeros(200), jax.random.key(0)
    y = noisy(x, key=key)
    assert (jax.jit(noisy)(x, key=key) == y).all()
    assert not (noisy(x, key=jax.random.key(1)) == y).all()
    assert (jax.grad(lambda x: noisy(x, key=key).sum())(x) == (y > 0)).all()
    with pytest.raises(TypeError, match="key="):
        noisy(x)


def test_a_size_that_depends_on_data_is_refused():
    with pytest.raises(ferrule.UnsupportedError, match="example::Nms gives"):
        ferrule.jax.register("nms").Nms(jnp.ones((5, 4)), jnp.ones(5))


def test_the_manuals_example_runs(tmp_path):
    names = run_python_of("jax.md", tmp_path)
    assert_close(np.asarray(names["gradients"]), np.asarray(1 + jnp.sin(2 * names["a"] * names["x"])))
