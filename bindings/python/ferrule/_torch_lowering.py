"""Turns nodes of PyTorch's graphs into a graph of Ferrule's."""

from __future__ import annotations

import logging
import operator
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import torch
from torch import fx

import ferrule
from ferrule import _recipes
from ferrule._torch_calls import dtype_name, to_ferrule
from ferrule._torch_ops import registered
from ferrule._torch_rules import RULES, Declined, Result, dtype_of

_log = logging.getLogger("ferrule")

_SIZE_OPERATIONS = {
    "Add": operator.add,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
}


def example(node: fx.Node) -> Any:
    """The fake tensor, symbolic size or tuple of those that PyTorch has inferred for a node."""
    return node.meta.get("val")


def input_type(node: fx.Node) -> ferrule.Type:
    """A size arrives as an empty array of that many rows, so that Ferrule's shape inference can see it."""
    value = example(node)
    dtype, sizes = (dtype_name(value.dtype), value.shape) if isinstance(value, torch.Tensor) else ("bool", (value, 0))
    return ferrule.Type(dtype, [int(str(size)) if str(size).isdigit() else str(size) for size in sizes])


def build_graph(
    nodes: Sequence[fx.Node],
    inputs: Sequence[fx.Node],
    constants: Mapping[fx.Node, torch.Tensor],
    outputs: Sequence[fx.Node],
) -> ferrule.Graph:
    def function(*x: ferrule.Symbol) -> Any:
        lowering = _Lowering(dict(zip(inputs, x)))
        lowering.values |= {node: ferrule.constant(to_ferrule(tensor)) for node, tensor in constants.items()}
        for node in nodes:
            lowering.add(node)
        return tuple(lowering.values[node] for node in outputs)

    return ferrule.trace(function, *map(input_type, inputs))


def can_lower(node: fx.Node) -> bool:
    """Tries the node on its own. It must give the types that PyTorch expects, and have a kernel for them."""
    if node.op != "call_function" or not (node.target in RULES or _plugin_op(node)):
        return False
    results = list(node.users) if isinstance(example(node), list | tuple) else []
    outputs = results or [node]
    values = [example(other) for other in (*node.all_input_nodes, *outputs)]
    if not all(
        isinstance(x, torch.SymInt) or (isinstance(x, torch.Tensor) and x.is_cpu and x.layout == torch.strided)
        for x in values
    ):
        return False
    try:
        graph = build_graph([node, *results], node.all_input_nodes, {}, outputs)
        for ours, theirs in zip(graph.outputs, map(input_type, outputs), strict=True):
            if ours.dtype is None or ours.dtype.name != theirs.dtype or not _may_be_equal(ours.shape, theirs.shape):
                raise Declined(f"it would give {ours.type}")
        graph._check_kernels()
    except Exception as reason:  # Whatever a rule did not foresee, PyTorch can still run.
        _log.info("%s (%s) stays in PyTorch: %s", node.name, node.target, reason)
        return False
    return True


def _may_be_equal(a: Any, b: Any) -> bool:
    return (
        a is not None
        and len(a) == len(b)
        and all(x == y for x, y in zip(a, b) if isinstance(x, int) and isinstance(y, int))
    )


def _plugin_op(node: fx.Node) -> Any:
    ours = (op for op in registered.values() if _recipes.contexts[op.info.op] == ferrule.default_context())
    return next((op for op in ours if not op.info.random and op.overload() is node.target), None)


class _Lowering:
    def __init__(self, inputs: dict[fx.Node, Any]) -> None:
        self.values = dict(inputs)
        self.dims: dict[str, Any] = {}  # By the text of PyTorch's expression.
        for node, symbol in inputs.items():
            self.learn_dims(example(node), symbol)
            if isinstance(example(node), torch.SymInt):
                self.values[node] = self.dims[str(example(node))] = symbol.shape[0]

    def learn_dims(self, value: Any, symbol: Any) -> None:
        if isinstance(value, torch.Tensor) and symbol.shape is not None:
            self.dims = dict(zip(map(str, value.shape), symbol.shape)) | self.dims

    def dim(self, expression: Any) -> Any:
        """From one of PyTorch's sizes, which are SymPy's expressions."""
        if expression.is_Integer:
            return int(expression)
        if str(expression) in self.dims:
            return self.dims[str(expression)]
        if expression.is_Pow and expression.exp.is_Integer and expression.exp > 0:
            return reduce(operator.mul, [self.dim(expression.base)] * int(expression.exp))
        if (operation := _SIZE_OPERATIONS.get(type(expression).__name__)) is None:
            raise Declined(f"the size {expression} does not follow from its inputs")
        return reduce(operation, map(self.dim, expression.args))

    def add(self, node: fx.Node) -> None:
        arguments, keywords = fx.map_arg((node.args, node.kwargs), self.values.__getitem__)
        if node.target is operator.getitem:
            results, index = arguments
            if index >= len(results):
                raise Declined(f"its output {index} is used")
            self.values[node] = results[index]
            self.learn_dims(example(node), results[index])
            return
        if op := _plugin_op(node):
            results = _recipes.add_node(*op.parse(arguments, keywords)[:2])
        else:
            results = RULES[node.target](self.result_of(node), *arguments, **keywords)
        results = results if isinstance(results, list | tuple) else [results]
        self.values[node] = results if isinstance(example(node), list | tuple) else results[0]
        self.learn_dims(example(node), results[0])

    def result_of(self, node: fx.Node) -> Result:
        first = value[0] if isinstance(value := example(node), list | tuple) else value
        operands = [example(x) if isinstance(x, fx.Node) else x for x in node.args[:2]]
        operands = [0 if isinstance(x, torch.SymInt) else x for x in operands]
        are_numbers = len(operands) == 2 and all(isinstance(x, torch.Tensor | int | float) for x in operands)
        operand_dtype = torch.result_type(*operands) if are_numbers else first.dtype

        def shape() -> list[Any]:
            return [size if isinstance(size, int) else self.dim(size.node.expr) for size in first.shape]

        return Result(dtype_of(first.dtype), dtype_of(operand_dtype), shape)
