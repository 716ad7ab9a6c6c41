"""Cuts a failing case down, until no node or output can go without the failure going too."""

from dataclasses import replace

from onnx import helper
from onnx.numpy_helper import to_array
from onnx.printer import to_text

from random_graphs.comparison import compare
from random_graphs.reference import Refusal, Session, copy_of, graphs_in, runnable, set_nodes


def names_used(node):
    inner = [inner for attribute in node.attribute for graph in graphs_in(attribute.g) for inner in graph.node]
    return {name for user in (node, *inner) for name in user.input}


def keep(field, wanted):
    for index in reversed(range(len(field))):
        if field[index].name not in wanted:
            del field[index]


def pruned(case, model):
    """The case with `model` in place of its own, less whatever no output needs."""
    for graph in list(graphs_in(model.graph)):
        needed, nodes = {output.name for output in graph.output}, []
        for node in reversed(graph.node):
            if needed.intersection(node.output):
                needed |= names_used(node)
                nodes.append(node)
        set_nodes(graph, nodes[::-1])
        keep(graph.initializer, needed)
    keep(model.graph.input, needed)

    def trimmed(feeds):
        return feeds and {name: x for name, x in feeds.items() if name in needed}

    runs = [replace(run, feeds=trimmed(run.feeds), probe=trimmed(run.probe)) for run in case.runs]
    options = dict(case.options)
    if "parameters" in options:
        options["parameters"] = [name for name in options["parameters"] if name in needed]
    return replace(case, model=model, runs=runs, options=options)


def with_outputs(case, names):
    model = copy_of(case.model)
    del model.graph.output[:]
    model.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in names)
    return pruned(case, model)


def bypassed(case, result, source):
    """With `source` in the place of `result`."""
    model = copy_of(case.model)
    for graph in graphs_in(model.graph):
        for node in graph.node:
            node.input[:] = [source if name == result else name for name in node.input]
    return pruned(case, model)


def fed(case, name):
    """With an input in the place of the value `name`, which holds what the reference computes there."""
    head = with_outputs(case, [name])
    compute = Session(runnable(head.model, strict_nan=True))
    runs = []
    for run, start in zip(case.runs, head.runs):
        probe = run.probe and run.probe | {f"{name}_in": compute(start.probe)[0]}
        runs.append(replace(run, feeds=run.feeds | {f"{name}_in": compute(start.feeds)[0]}, probe=probe))
    x, model = runs[0].feeds[f"{name}_in"], copy_of(case.model)
    is_fixed = all(dim.dim_value for value in model.graph.input for dim in value.type.tensor_type.shape.dim)
    element = helper.np_dtype_to_tensor_dtype(x.dtype)
    model.graph.input.append(
        helper.make_tensor_value_info(f"{name}_in", element, x.shape if is_fixed else [None] * x.ndim)
    )
    return bypassed(replace(case, model=model, runs=runs), name, f"{name}_in")


def simplifications(case):
    """Functions that each make a smaller case, the boldest first."""
    graph = case.model.graph
    outputs = [output.name for output in graph.output]
    results = [name for node in graph.node for name in node.output]
    yield from (lambda name=name: with_outputs(case, [name]) for name in results)
    yield from (lambda name=name: with_outputs(case, [other for other in outputs if other != name]) for name in outputs)
    yield from (lambda name=name: fed(case, name) for name in reversed(results) if name not in outputs)
    for node in [node for inner in graphs_in(graph) for node in inner.node]:
        for source in filter(None, node.input[:2]):
            yield lambda result=node.output[0], source=source: bypassed(case, result, source)


def size_of(case):
    return sum(len(graph.node) for graph in graphs_in(case.model.graph)), len(case.model.graph.output)


def shrink(case, mismatch):
    """Returns the smallest case found that fails in the same way, and its mismatch."""

    def attempt(make, wanted=lambda smaller: size_of(smaller) < size_of(case)):
        try:
            smaller = make()
            found = compare(smaller)[0] if smaller.model.graph.output and wanted(smaller) else None
        except Refusal:
            return None
        return (smaller, found) if found and found.kind == mismatch.kind else None

    # A failure may need the plans of the earlier runs, or the options.
    for change in ({"runs": [mismatch.run or case.runs[0]]}, {"options": {}}):
        case, mismatch = attempt(lambda: replace(case, **change), lambda smaller: True) or (case, mismatch)  # noqa: B023
    while better := next(filter(None, map(attempt, simplifications(case))), None):
        case, mismatch = better
    return case, mismatch


def describe(case, mismatch):
    graph = case.model.graph
    constants = [
        f"{tensor.name} = {to_array(tensor).tolist() if to_array(tensor).size <= 8 else list(tensor.dims)}"
        for tensor in graph.initializer
    ]
    model = copy_of(case.model)
    del model.graph.initializer[:]
    return "\n".join([str(mismatch), f"options: {case.options}", to_text(model.graph), *constants])
