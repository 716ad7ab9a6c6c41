"""Holds Ferrule to ONNX Runtime on one case.

Outputs are first compared as they are, which nearly always settles it. Where they differ, two things may explain it,
and each is measured, not assumed. The graph may magnify rounding, which shows when the reference's inputs are shaken.
Or a quantizing node may have rounded a near tie the other way, which the nodes after it then magnify: so each such
node is judged alone, by a reference that goes on from the codes that Ferrule computed.
"""

import tempfile
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

import ferrule
from random_graphs.cases import CONTEXT
from random_graphs.reference import Refusal, Session, copy_of, runnable, set_nodes

QUANTIZING_OPS = {"QuantizeLinear", "DynamicQuantizeLinear", "QLinearConv", "QLinearMatMul"}
NEAR_TIE = 0.1  # In steps. A code may differ from the reference's only if moving the input this far would change it.
SHAKES = 4


@dataclass
class Mismatch:
    kind: str  # What went wrong, without the details that change as a case is cut down.
    run: object
    detail: str

    def __str__(self):
        return f"{self.kind}, {self.run.label if self.run else 'before any run'}: {self.detail}"


def difference(actual, expected, tolerance, *, slack=0.0, ignored=None):
    """Says how an array differs from the expected one, or returns None. `ignored` marks elements that may differ."""
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"is {actual.dtype}{list(actual.shape)}, not {expected.dtype}{list(expected.shape)}"
    if ignored is not None:
        actual = np.where(ignored, expected, actual)
    wrong = actual != expected
    if expected.dtype.kind == "f" and wrong.any():
        ordinary = np.isfinite(expected) if ignored is None else np.isfinite(expected) & ~ignored
        allowed = tolerance * float(np.abs(expected).max(initial=1, where=ordinary)) + slack
        with np.errstate(all="ignore"):
            wrong &= ~(np.abs(actual - expected) <= allowed) & ~(np.isnan(actual) & np.isnan(expected))
    if not wrong.any():
        return None
    first = tuple(np.argwhere(wrong)[0].tolist())
    example = f"at {list(first)} it is {actual[first]}, not {expected[first]}"
    return f"differs in {wrong.sum()} of {wrong.size} elements; {example}"


def reach_of(reference, run, expected):
    """For each output, the elements that depend on the run's outliers. There, overflow and cancellation may differ."""
    if run.probe is None:
        return [None] * len(expected)

    def results_with(number):
        return reference(
            {
                name: np.where(x != x, x.dtype.type(number), x) if x.dtype.kind == "f" else x
                for name, x in run.probe.items()
            }
        )

    # NaN shows in each float that it reaches, but a comparison hides it.
    numbers = [np.nan] if all(y.dtype.kind == "f" for y in expected) else [np.nan, 1000, -1000]
    return [
        np.any([y != calm for y in others], axis=0)
        for calm, *others in zip(results_with(0), expected, *map(results_with, numbers))
    ]


def sensitivity(reference, feeds, expected, ignored, rounding):
    """How far each output moves when the inputs move by a fraction of the rounding that is allowed."""
    rng, moves = np.random.default_rng(0), [0.0] * len(expected)
    for _ in range(SHAKES):
        shaken = {
            name: (x + rng.uniform(-rounding, rounding, x.shape) / 4).astype(x.dtype) if x.dtype.kind == "f" else x
            for name, x in feeds.items()
        }
        for i, (y, original) in enumerate(zip(reference(shaken), expected)):
            if y.dtype.kind == "f":
                with np.errstate(all="ignore"):
                    move = np.abs(y - original)
                counted = np.isfinite(move) if ignored[i] is None else np.isfinite(move) & ~ignored[i]
                moves[i] = max(moves[i], float(np.max(move, initial=0, where=counted)))
    return moves


def first_difference(names, actual, expected, tolerance, slacks=None, ignored=None):
    for i, name in enumerate(names):
        options = {"slack": slacks[i] if slacks else 0.0, "ignored": ignored[i] if ignored else None}
        if text := difference(actual[i], expected[i], tolerance, **options):
            return f"{name} {text}"
    return None


def widened(x):
    """The reference gives float32 for bfloat16."""
    return x.astype(np.float32) if x.dtype.name == "bfloat16" else x


def compile_model(model, options):
    op = ferrule.compile(
        ferrule.load(model.SerializeToString(), format="onnx", context=CONTEXT), **{"threads": 1} | options
    )
    return lambda feeds: [widened(output.numpy()) for output in op.run(feeds)]


class Stepwise:
    """Judges each quantizing node of a model alone. `prepare(model)` gives the function that runs a model."""

    def __init__(self, case, prepare):
        nodes = [node for node in case.model.graph.node if node.op_type in QUANTIZING_OPS]
        self.case, self.prepare, self.names = case, prepare, [output.name for output in case.model.graph.output]
        self.codes = [name for node in nodes for name in node.output[::2]]  # And the zero point of a dynamic one.

    @cached_property
    def exposed(self):
        model = copy_of(self.case.model)
        model.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in self.codes)
        return self.prepare(model)

    def guided_reference(self, codes):
        """Takes the codes as inputs. After the model's outputs, it gives the least and the greatest right codes."""
        model = runnable(self.case.model)
        graph, nodes = model.graph, []
        for node in graph.node:
            if node.output[0] not in codes:
                nodes.append(node)
            else:
                nodes += (self.bounds_of if node.op_type == "QuantizeLinear" else self.dynamic_bounds_of)(node)
        set_nodes(graph, nodes)
        for name, x in codes.items():
            graph.input.append(
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim)
            )
            graph.output.extend(helper.make_empty_tensor_value_info(f"{name}_{side}") for side in ("low", "high"))
        return Session(model)

    @staticmethod
    def bounds_of(node):
        (x, scale, *zero), name = node.input, node.output[0]
        nodes = [
            helper.make_node("Constant", [], [f"{name}_steps"], value_float=NEAR_TIE),
            helper.make_node("ReduceMin", [scale], [f"{name}_step"], keepdims=0),
            helper.make_node("Mul", [f"{name}_step", f"{name}_steps"], [f"{name}_margin"]),
        ]
        for side, op in (("low", "Sub"), ("high", "Add")):
            nodes.append(helper.make_node(op, [x, f"{name}_margin"], [f"{name}_{op}"]))
            nodes.append(helper.make_node("QuantizeLinear", [f"{name}_{op}", scale, *zero], [f"{name}_{side}"]))
            nodes[-1].attribute.extend(node.attribute)
        return nodes

    @classmethod
    def dynamic_bounds_of(cls, node):
        """The zero point is the code of 0 when the least input gets the code 0."""
        x, (codes, scale, zero) = node.input[0], node.output
        return [
            helper.make_node("DynamicQuantizeLinear", [x], [f"{codes}_own", scale, f"{zero}_own"]),
            helper.make_node("ReduceMin", [x], [f"{zero}_least"], keepdims=0),
            helper.make_node("Neg", [f"{zero}_least"], [f"{zero}_offset"]),
            *cls.bounds_of(helper.make_node("QuantizeLinear", [f"{zero}_offset", scale], [zero])),
            *cls.bounds_of(helper.make_node("QuantizeLinear", [x, scale, zero], [codes])),
        ]

    def difference(self, feeds, actual):
        results = self.exposed(feeds)
        codes = dict(zip(self.codes, results[len(self.names) :]))
        expected = self.guided_reference(codes)(feeds | codes)
        bounds = expected[len(self.names) :]
        for (name, x), low, high in zip(codes.items(), bounds[::2], bounds[1::2]):
            if text := difference(x, np.clip(x, low, high) if x.shape == low.shape else low, 0):
                return f"{name} {text}"
        return first_difference(self.names, actual, expected, self.case.rounding)


def compare_runs(case, reference, expectations):
    prepare = partial(compile_model, options=case.options)
    op, stepwise = prepare(case.model), Stepwise(case, prepare)
    for run, expected in zip(case.runs, expectations):
        try:
            actual = op(run.feeds)
        except ferrule.Error as error:
            if expected is None:
                continue
            return Mismatch("an error", run, str(error))
        if expected is None:
            continue
        ignored = reach_of(reference, run, expected)
        text = first_difference(stepwise.names, actual, expected, case.rounding, ignored=ignored)
        if text and stepwise.codes:
            text = stepwise.difference(run.feeds, actual)
        elif text:
            slacks = sensitivity(reference, run.feeds, expected, ignored, case.rounding)
            text = first_difference(stepwise.names, actual, expected, case.rounding, slacks, ignored)
        if text:
            return Mismatch("a wrong result", run, text)
    return None


def open_saved(model, case):
    """ONNX Runtime on the file that Ferrule saves."""
    graph = ferrule.load(model.SerializeToString(), format="onnx", context=CONTEXT)
    with tempfile.TemporaryDirectory() as folder:
        graph, path = graph.optimize() if case.saves_optimized else graph, Path(folder) / "saved.onnx"
        try:
            graph.save(path, opset=case.opset)
        except ferrule.UnsupportedError:  # The chosen opset is too old for the graph.
            graph.save(path)
        return Session(runnable(onnx.load_from_string(path.read_bytes())))


def compare_saved(case, expectations):
    """ONNX Runtime has other kernels for other opsets, so here too a tie may be rounded the other way."""
    run, stepwise = None, Stepwise(case, partial(open_saved, case=case))
    try:
        session = open_saved(case.model, case)
        for run, expected in zip(case.runs, expectations):
            if expected is None or run.planted:
                continue
            actual = session(run.feeds)
            text = first_difference(stepwise.names, actual, expected, case.rounding)
            if text and stepwise.codes:
                text = stepwise.difference(run.feeds, actual)
            if text:
                return Mismatch("a wrong result of the saved model", run, text)
    except Refusal as refusal:
        return Mismatch("ONNX Runtime refuses the saved model", run, str(refusal))
    return None


def expectation(reference, run):
    try:
        return reference(run.feeds)
    except Refusal:
        return None


def compare(case):
    """Returns a Mismatch or None, and how many runs were compared: ONNX Runtime refuses some sizes, such as a Reshape
    of no elements with a -1. Raises Refusal if it refuses the model itself."""
    reference = Session(runnable(case.model, strict_nan=any(run.planted for run in case.runs)))
    expectations = [expectation(reference, run) for run in case.runs]
    count = sum(expected is not None for expected in expectations)
    try:
        return compare_runs(case, reference, expectations) or compare_saved(case, expectations), count
    except ferrule.Error as error:
        return Mismatch("an error", None, str(error)) if count else None, count
