"""PyTorch's ATen ops in terms of Ferrule's.

A rule gets a `Result` and the op's arguments, with symbols for tensors and dims for symbolic sizes. If it raises
`Declined`, or gives another type than PyTorch expects, the node stays in PyTorch.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

import ferrule
from ferrule import ops
from ferrule._apply import as_value, is_traced
from ferrule._torch_calls import dtype_name
from ferrule._types import DType, dtype_code, numpy_dtype

aten = torch.ops.aten
Rule = Callable[..., Any]

RULES: dict[Any, Rule] = {}


class Declined(Exception):
    """The rule does not cover these arguments."""


class Result(NamedTuple):
    """What PyTorch has inferred of a node's first output."""

    dtype: DType
    operand_dtype: DType  # That in which PyTorch combines the first two arguments.
    find_shape: Callable[[], list[Any]]

    @property
    def shape(self) -> list[Any]:
        return self.find_shape()


def dtype_of(dtype: torch.dtype) -> DType:
    return numpy_dtype(dtype_code(dtype_name(dtype)))


def _rule(*targets: Any) -> Callable[[Rule], Rule]:
    """A target is one overload of an op."""

    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(targets, rule))
        return rule

    return register


def _require(condition: object) -> None:
    if not condition:
        raise Declined


def _as(dtype: DType, x: Any) -> Any:
    """A tensor, a size or a number as a tensor of `dtype`."""
    if not is_traced(x):
        return ferrule.constant(np.asarray(x).astype(dtype))
    x = as_value(x, "the operand")
    return x if x.dtype == dtype else x.astype(dtype)


def _shape(sizes: Any) -> Any:
    return list(sizes) if is_traced(list(sizes)) else np.array(sizes, np.int64)


def _repeated(values: Any, rank: int) -> list[int]:
    """PyTorch lets one number stand for every spatial axis."""
    return list(values) * rank if len(values) == 1 else list(values)


# Elementwise ops

for _name in (
    "Abs",
    "Acos",
    "Asin",
    "Atan",
    "Ceil",
    "Cos",
    "Cosh",
    "Erf",
    "Exp",
    "Floor",
    "Log",
    "Neg",
    "Reciprocal",
    "Relu",
    "Round",
    "Sigmoid",
    "Sin",
    "Sinh",
    "Sqrt",
    "Tan",
    "Tanh",
    "HardSwish",
    "Mish",
):
    RULES[getattr(aten, _name.lower()).default] = lambda y, x, op=_name: getattr(ops, op)(_as(y.dtype, x))

for _name, _op in {"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}.items():
    _rule(getattr(aten, _name).Tensor, getattr(aten, _name).Scalar)(
        lambda y, a, b, op=_op: getattr(ops, op)(_as(y.operand_dtype, a), _as(y.operand_dtype, b))
    )

for _op, _targets in {
    "Mul": [aten.mul.Tensor, aten.mul.Scalar],
    "Div": [aten.div.Tensor, aten.div.Scalar, aten.true_divide.Tensor],
    "Pow": [aten.pow.Tensor_Scalar, aten.pow.Tensor_Tensor, aten.pow.Scalar],
    "Max": [aten.maximum.default],
    "Min": [aten.minimum.default],
    "And": [aten.logical_and.default, aten.bitwise_and.Tensor],
    "Or": [aten.logical_or.default, aten.bitwise_or.Tensor],
}.items():
    _rule(*_targets)(lambda y, a, b, op=_op: _combine(y, getattr(ops, op), a, b))


def _combine(y: Result, function: Rule, a: Any, b: Any) -> Any:
    """PyTorch does not round a number to 16 bits before it computes with it, and neither may this."""
    is_mixed = any(getattr(x, "dtype", None) is None or x.dtype != y.dtype for x in (a, b))
    dtype = np.dtype(np.float32) if is_mixed and y.dtype.name in ("float16", "bfloat16") else y.dtype
    return _as(y.dtype, function(_as(dtype, a), _as(dtype, b)))


def _scaled(x: Any, factor: Any) -> Any:
    return x if not is_traced(factor) and factor == 1 else x * _as(x.dtype, factor)


_rule(aten.add.Tensor, aten.add.Scalar)(lambda y, a, b, alpha=1: _combine(y, lambda a, b: a + _scaled(b, alpha), a, b))
_rule(aten.sub.Tensor, aten.sub.Scalar)(lambda y, a, b, alpha=1: _combine(y, lambda a, b: a - _scaled(b, alpha), a, b))
_rule(aten.ne.Tensor, aten.ne.Scalar)(lambda y, a, b: _as(y.operand_dtype, a) != _as(y.operand_dtype, b))
_rule(aten.logical_not.default, aten.bitwise_not.default)(lambda y, x: ~_as(y.dtype, x))
_rule(aten.where.self)(lambda y, condition, a, b: ops.Where(condition, _as(y.dtype, a), _as(y.dtype, b)))
_rule(aten.rsqrt.default)(lambda y, x: ops.Reciprocal(ops.Sqrt(_as(y.dtype, x))))
_rule(aten.silu.default)(lambda y, x: x * ops.Sigmoid(x))
_rule(aten.gelu.default)(lambda y, x, approximate="none": ops.Gelu(x, approximate=approximate))
_rule(aten.leaky_relu.default)(lambda y, x, slope=0.01: ops.LeakyRelu(x, alpha=float(slope)))
_rule(aten.hardsigmoid.default)(lambda y, x: ops.HardSigmoid(x, alpha=1 / 6, beta=0.5))
_rule(aten.hardtanh.default)(lambda y, x, low=-1, high=1: _clamp(y, x, low, high))


@_rule(aten.clamp.default)
def _clamp(y: Result, x: Any, min: Any = None, max: Any = None) -> Any:
    return np.clip(_as(y.dtype, x), *(None if bound is None else _as(y.dtype, bound) for bound in (min, max)))


# New tensors, and changes of shape

_rule(aten._to_copy.default, aten.clone.default, aten.alias.default, aten.detach.default, aten.lift_fresh_copy.default)(
    lambda y, x, **_: _as(y.dtype, x)
)
_rule(aten.scalar_tensor.default)(lambda y, value, **_: _as(y.dtype, value))
_rule(aten.full.default, aten.full_like.default)(
    lambda y, _like, value, **_: ops.Expand(_as(y.dtype, value), _shape(y.shape))
)
_rule(aten.expand.default)(lambda y, x, *_, **__: x if _has_shape(x, y.shape) else ops.Expand(x, _shape(y.shape)))
_rule(aten.permute.default)(lambda y, x, order: x.transpose(order))
_rule(aten.index_select.default)(lambda y, x, dim, indices: ops.Gather(x, _not_from_the_end(indices), axis=dim))
_rule(aten.select.int)(lambda y, x, dim, index: ops.Gather(x, _as(np.dtype(np.int64), index), axis=dim))
_rule(aten.embedding.default)(lambda y, table, indices, *_, **__: ops.Gather(table, _not_from_the_end(indices)))
_rule(aten.gather.default)(lambda y, x, dim, indices, **_: ops.GatherElements(x, _not_from_the_end(indices), axis=dim))
_rule(aten.repeat.default)(lambda y, x, counts: ops.Tile(x, _shape(counts)))


@_rule(aten.cat.default)
def _concatenate(y: Result, parts: Any, dim: int = 0) -> Any:
    """An empty vector may stand among parts of any rank."""
    rank = max(x.ndim for x in parts)
    return ops.Concat(*(_as(y.dtype, x) for x in parts if x.ndim == rank), axis=dim)


def _not_from_the_end(indices: Any) -> Any:
    """PyTorch refuses a negative index here, where ONNX would count from the end. This puts it out of range."""
    return ops.Where(indices < 0, np.array(np.iinfo(indices.dtype).max, indices.dtype), indices)


@_rule(aten.arange.start_step)
def _arange(y: Result, start: Any, end: Any, step: Any = 1, **_: Any) -> Any:
    _require(not any(isinstance(x, float) for x in (start, end, step)))  # The two round a float's length differently.
    return _as(y.dtype, ops.Range(*(_as(np.dtype(np.int64), x) for x in (start, end, step))))


@_rule(aten.view.default, aten._unsafe_view.default, aten.unsqueeze.default, aten.squeeze.dims, aten.squeeze.dim)
def _view(y: Result, x: Any, *_: Any) -> Any:
    for candidate in (x, _before_reshaping(x)):
        if _has_shape(candidate, y.shape):
            return candidate
    return ops.Reshape(x, _shape(y.shape), allowzero=1)


def _before_reshaping(x: Any) -> Any:
    return x.producer.inputs[0] if x.producer and x.producer.op == "Reshape" else x


def _has_shape(x: Any, shape: Any) -> bool:
    """Whether that is so for every size of the inputs. A dim that Ferrule cannot express has "?" in its text."""
    return str(list(x.shape)) == str(list(shape)) and "?" not in str(list(shape))


@_rule(aten.index.Tensor)
def _index(y: Result, x: Any, indices: Any) -> Any:
    given = [_as(np.dtype(np.int64), index) for index in indices if index is not None]
    _require(all(index is None or index.dtype.kind == "i" for index in indices))
    if len(given) == 1:
        return ops.Gather(x, given[0], axis=next(axis for axis, index in enumerate(indices) if index is not None))
    _require(len(given) == len(indices))
    shape = _shape(y.shape[: len(y.shape) - x.ndim + len(given)])
    return ops.GatherND(x, ops.Concat(*(ops.Unsqueeze(ops.Expand(index, shape), [-1]) for index in given), axis=-1))


@_rule(aten.slice.Tensor)
def _slice(y: Result, x: Any, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1) -> Any:
    bounds = (0 if start is None else start, 2**63 - 1 if end is None else end, dim, step)
    return ops.Slice(x, *(_shape([bound]) for bound in bounds))


@_rule(aten.split_with_sizes.default)
def _split(y: Result, x: Any, sizes: Any, dim: int = 0) -> Any:
    return ops.Split(x, _shape(sizes), axis=dim, output_count=len(sizes))


@_rule(aten.constant_pad_nd.default)
def _pad(y: Result, x: Any, pads: Any, value: Any = 0) -> Any:
    axes = [-1 - i for i in range(len(pads) // 2)]
    return ops.Pad(x, _shape([*pads[::2], *pads[1::2]]), _as(y.dtype, value), _shape(axes))


# Reductions and normalisations

for _op, _target in {
    "ReduceSum": aten.sum.dim_IntList,
    "ReduceMean": aten.mean.dim,
    "ReduceMax": aten.amax.default,
    "ReduceMin": aten.amin.default,
}.items():
    RULES[_target] = lambda y, x, dim=None, keepdim=False, op=_op, **_: getattr(ops, op)(
        _as(y.dtype, x), _shape(dim) if dim else None, keepdims=keepdim
    )

RULES[aten.mean.default] = RULES[aten.mean.dim]
_rule(aten._softmax.default)(lambda y, x, dim, _: ops.Softmax(_as(y.dtype, x), axis=dim))
_rule(aten._log_softmax.default)(lambda y, x, dim, _: ops.LogSoftmax(_as(y.dtype, x), axis=dim))
_rule(aten.cumsum.default)(lambda y, x, dim, **_: ops.CumSum(_as(y.dtype, x), np.int64(dim)))


def _or_filled(x: Any, shape: Any, value: float, y: Result) -> Any:
    return ops.Expand(_as(y.dtype, value), _shape(shape)) if x is None else x


@_rule(aten.native_layer_norm.default)
def _layer_norm(y: Result, x: Any, shape: Any, weight: Any, bias: Any, eps: float) -> Any:
    return ops.LayerNormalization(x, _or_filled(weight, shape, 1, y), bias, axis=-len(shape), epsilon=eps)


@_rule(aten._native_batch_norm_legit_no_training.default)
def _batch_norm(y: Result, x: Any, weight: Any, bias: Any, mean: Any, variance: Any, _: float, eps: float) -> Any:
    scale, shift = _or_filled(weight, mean.shape, 1, y), _or_filled(bias, mean.shape, 0, y)
    return ops.BatchNormalization(x, scale, shift, mean, variance, epsilon=eps)


@_rule(aten.native_group_norm.default)
def _group_norm(
    y: Result, x: Any, weight: Any, bias: Any, _n: Any, channels: Any, _size: Any, groups: int, eps: float
) -> Any:
    scale, shift = _or_filled(weight, [channels], 1, y), _or_filled(bias, [channels], 0, y)
    return ops.GroupNormalization(x, scale, shift, num_groups=groups, epsilon=eps)


# Products, convolutions and pools

_rule(aten.bmm.default)(lambda y, a, b: a @ b)


@_rule(aten.mm.default, aten.addmm.default)
def _matrix_product(y: Result, *operands: Any, alpha: Any = 1, beta: Any = 1) -> Any:
    """PyTorch flattens the input of a linear layer. Undoing that lets Ferrule fuse the product with what follows."""
    *bias, a, b = operands
    _require(beta != 0)  # PyTorch then ignores even a NaN in the bias.
    whole = _before_reshaping(a)
    if whole.ndim > 2 and str(whole.shape[-1]) == str(a.shape[-1]) and all(x.ndim == 1 for x in bias):
        a = whole
    product = _scaled(a @ b, alpha)
    return _view(y, product + _scaled(bias[0], beta) if bias else product)


@_rule(aten._scaled_dot_product_flash_attention_for_cpu.default)
def _attention(
    y: Result,
    q: Any,
    k: Any,
    v: Any,
    dropout: float = 0,
    is_causal: bool = False,
    attn_mask: Any = None,
    scale: Any = None,
) -> Any:
    _require(dropout == 0)
    if attn_mask is not None and str(attn_mask.shape[-1]) != str(k.shape[-2]):  # ONNX would pad it, and not broadcast.
        attn_mask = ops.Expand(attn_mask, _shape([k.shape[-2]]))
    return ops.Attention(q, k, v, attn_mask, is_causal=is_causal, scale=scale)


@_rule(aten.convolution.default)
def _convolution(
    y: Result,
    x: Any,
    weight: Any,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: int,
) -> Any:
    rank = x.ndim - 2
    window = {
        "strides": _repeated(stride, rank),
        "pads": _repeated(padding, rank) * 2,
        "dilations": _repeated(dilation, rank),
    }
    if transposed:
        return ops.ConvTranspose(
            x, weight, bias, group=groups, output_padding=_repeated(output_padding, rank), **window
        )
    return ops.Conv(x, weight, bias, group=groups, **window)


def _pool_window(x: Any, kernel: Any, stride: Any, padding: Any, ceil_mode: bool) -> dict[str, Any]:
    _require(x.ndim == 4)
    sizes = {"kernel_shape": _repeated(kernel, 2), "strides": _repeated(stride or kernel, 2)}
    return sizes | {"pads": _repeated(padding, 2) * 2, "ceil_mode": ceil_mode}


@_rule(aten.max_pool2d_with_indices.default)
def _max_pool(
    y: Result, x: Any, kernel: Any, stride: Any = (), padding: Any = (0,), dilation: Any = (1,), ceil_mode: bool = False
) -> Any:
    return ops.MaxPool(x, dilations=_repeated(dilation, 2), **_pool_window(x, kernel, stride, padding, ceil_mode))


@_rule(aten.avg_pool2d.default)
def _average_pool(
    y: Result,
    x: Any,
    kernel: Any,
    stride: Any = (),
    padding: Any = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: Any = None,
) -> Any:
    _require(divisor is None and not ceil_mode)
    return ops.AveragePool(x, count_include_pad=count_include_pad, **_pool_window(x, kernel, stride, padding, False))
