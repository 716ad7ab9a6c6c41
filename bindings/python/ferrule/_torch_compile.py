"""The back end "ferrule" of `torch.compile`. It runs the parts of a graph that it can, and leaves the rest as it is."""

from __future__ import annotations

import operator
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import fx
from torch.utils.weak import WeakIdKeyDictionary

import ferrule
from ferrule._torch_calls import to_ferrule, to_torch
from ferrule._torch_lowering import build_graph, can_lower, example
from ferrule._torch_rules import RULES

_SAMPLE_SIZE = 16  # How many elements of each weight are compared on every call.
_MAX_CHANGES = 2  # A weight that has changed this often is from then on an ordinary input.


def backend(graph: fx.GraphModule, example_inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None) -> Any:
    """The back end "ferrule" of `torch.compile`, for inference on the CPU.

    Its options are `plugins`, to load into the default context, and `passes`, to run on each graph.
    """
    from torch._decomp import core_aten_decompositions
    from torch._dynamo.backends.common import aot_autograd
    from torch._functorch.aot_autograd import make_boxed_func

    settings = {"plugins": (), "passes": ()} | dict(options or {})
    if unknown := settings.keys() - {"plugins", "passes"}:
        raise ferrule.InvalidArgumentError(f'the back end has no option "{min(unknown)}"; it has plugins and passes')
    for plugin in [settings["plugins"]] if isinstance(settings["plugins"], str) else settings["plugins"]:
        ferrule.load_plugin(plugin)

    def for_inference(aten_graph: fx.GraphModule, _inputs: Any) -> Any:
        placeholders = aten_graph.graph.find_nodes(op="placeholder")
        weights = {placeholders[i] for i in torch._guards.TracingContext.get().fw_metadata.static_input_indices}
        return make_boxed_func(_with_parts(aten_graph, weights, settings["passes"]))

    def for_training(aten_graph: fx.GraphModule, _inputs: Any) -> Any:
        warnings.warn("Ferrule compiles only for inference, so PyTorch runs this; use torch.no_grad()", stacklevel=1)
        return make_boxed_func(aten_graph)

    decompositions = {op: rule for op, rule in core_aten_decompositions().items() if op not in RULES}
    compiler = aot_autograd(inference_compiler=for_inference, fw_compiler=for_training, decompositions=decompositions)
    return compiler(graph, example_inputs)


def _claim(graph: fx.Graph) -> set[fx.Node]:
    """The nodes that Ferrule will run."""
    ours = set(filter(can_lower, graph.nodes))
    ours |= {node for node in graph.nodes if node.target is operator.getitem and node.args[0] in ours}
    # A view that PyTorch gets to see must share memory with its base, so only PyTorch can make it.
    for node in reversed(graph.nodes):
        if node in ours and getattr(node.target, "is_view", False):
            views = list(node.users) if isinstance(example(node), list | tuple) else [node]
            if not all(user in ours for view in views for user in view.users):
                ours -= {node, *views}
    return ours


def _assign_turns(graph: fx.Graph, ours: set[fx.Node]) -> dict[fx.Node, int]:
    """Numbers the turns that the two runtimes take. Ferrule's are the odd ones."""
    turns: dict[fx.Node, int] = {}
    latest = 0  # Of the nodes that draw random numbers or have side effects, which must keep their order.
    for node in graph.nodes:
        earliest = max([0, *(turns[other] for other in node.all_input_nodes)])
        turns[node] = earliest | 1 if node in ours else earliest + earliest % 2
        if node not in ours and node.op == "call_function" and node.is_impure():
            turns[node] = latest = max(latest, turns[node])
    turns[graph.output_node()] = (max(turns.values()) | 1) + 1
    # Ferrule's nodes wait until they are needed, so that a weight is transposed in the part that multiplies by it.
    for node in reversed(graph.nodes):
        if node in ours and node.users and node.target is not operator.getitem:
            results = [user for user in node.users if user.target is operator.getitem]
            users = [user for result in results or [node] for user in result.users]
            turns |= dict.fromkeys([node, *results], (min(turns[user] for user in users) - 1) | 1)
    return turns


def _with_parts(module: fx.GraphModule, weights: set[fx.Node], passes: Any) -> fx.GraphModule:
    """A copy of `module` in which each stretch of Ferrule's nodes is one call."""
    module.graph.eliminate_dead_code()
    turns = _assign_turns(module.graph, _claim(module.graph))
    graph, copies = fx.Graph(), dict[fx.Node, fx.Node]()
    for turn in sorted(set(turns.values())):
        nodes = [node for node in turns if turns[node] == turn]
        if turn % 2 == 0:
            for node in nodes:
                copies[node] = graph.node_copy(node, copies.__getitem__)
            continue
        inputs = list(dict.fromkeys(x for node in nodes for x in node.all_input_nodes if turns[x] != turn))
        outputs = [node for node in nodes if any(turns[user] != turn for user in node.users)]
        is_weight = [x in weights or x.op == "get_attr" for x in inputs]
        module.add_module(f"ferrule_{turn}", _Part(nodes, inputs, is_weight, outputs, passes))
        call = graph.call_module(f"ferrule_{turn}", tuple(copies[x] for x in inputs))
        copies |= {node: graph.call_function(operator.getitem, (call, i)) for i, node in enumerate(outputs)}
    return fx.GraphModule(module, graph)


class _Watch:
    """Tells whether a weight has changed. A write through `.data` leaves its version alone, so a sample is kept too."""

    def __init__(self, weight: torch.Tensor) -> None:
        self.stamp = self.stamp_of(weight)
        flat = weight.detach().permute(weight.dim_order()).reshape(-1)
        sample = flat[:: -(-flat.numel() // _SAMPLE_SIZE) or 1]
        self.read_sample: Callable[[], bytes] = (
            (sample.view(torch.int16) if sample.dtype == torch.bfloat16 else sample).numpy().tobytes
        )
        self.sample = self.read_sample()

    @staticmethod
    def stamp_of(weight: torch.Tensor) -> tuple[int, int]:
        return weight.data_ptr(), 0 if weight.is_inference() else weight._version

    def has_changed(self, weight: torch.Tensor) -> bool:
        return self.stamp_of(weight) != self.stamp or self.read_sample() != self.sample


class _Build(NamedTuple):
    op: ferrule.CachedOp
    threads: int
    watches: dict[int, _Watch]  # By position, for the arguments that are compiled in.
    fed: list[int]  # The positions of the others.


class _Part(torch.nn.Module):  # type: ignore[misc]
    """Some nodes as one cached op, which is compiled with the weights of its first call, and again when they change."""

    def __init__(
        self, nodes: list[fx.Node], inputs: list[fx.Node], is_weight: list[bool], outputs: list[fx.Node], passes: Any
    ) -> None:
        super().__init__()
        self.nodes, self.inputs, self.outputs, self.passes = nodes, inputs, outputs, passes
        self.weights = [i for i, flag in enumerate(is_weight) if flag and isinstance(example(inputs[i]), torch.Tensor)]
        # PyTorch uses one graph for all modules of the same form, so each module's first weight has its own build.
        self.builds = WeakIdKeyDictionary()
        self.changes = Counter[int]()
        # Later nodes may rely on the order in memory that PyTorch has inferred.
        self.orders = [None if example(y).is_contiguous() else example(y).dim_order() for y in outputs]

    def forward(self, *arguments: Any) -> list[torch.Tensor]:
        key = arguments[self.weights[0]] if self.weights else self
        build = self.builds.get(key)
        changed = [i for i, watch in build.watches.items() if watch.has_changed(arguments[i])] if build else []
        if build is None or changed or build.threads != torch.get_num_threads():
            self.changes.update(changed)
            build = self.builds[key] = self.build(arguments)
        inputs = [np.empty((x, 0), bool) if isinstance(x := arguments[i], int) else to_ferrule(x) for i in build.fed]
        outputs = map(to_torch, build.op.run(inputs))
        return [
            y if order is None else torch.empty_permuted(y.shape, order, dtype=y.dtype).copy_(y)
            for y, order in zip(outputs, self.orders)
        ]

    def build(self, arguments: Sequence[Any]) -> _Build:
        watches = {i: _Watch(arguments[i]) for i in self.weights if self.changes[i] < _MAX_CHANGES}
        fed = [i for i in range(len(arguments)) if i not in watches]
        constants = {self.inputs[i]: arguments[i] for i in watches}
        graph = build_graph(self.nodes, [self.inputs[i] for i in fed], constants, self.outputs)
        threads = torch.get_num_threads()
        return _Build(ferrule.compile(graph, passes=self.passes, threads=threads), threads, watches, fed)
