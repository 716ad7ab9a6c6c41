"""The search finds the faults that are put in its way, and only those."""

import numpy as np
import pytest
from onnx import helper

from random_graphs import comparison
from random_graphs.cases import Case, Run, family_of, make_case
from random_graphs.reference import copy_of, set_nodes
from random_graphs.shrinking import shrink
from support import make_model, node, typed


@pytest.fixture
def sabotage(monkeypatch):
    """Makes Ferrule run `change(node)`, a list of nodes, in the place of each node of one op."""
    compile_model = comparison.compile_model

    def install(op, change):
        def compile_changed(model, options):
            model = copy_of(model)
            set_nodes(model.graph, [new for n in model.graph.node for new in (change(n) if n.op_type == op else [n])])
            return compile_model(model, options)

        monkeypatch.setattr(comparison, "compile_model", compile_changed)

    return install


def biased_by(steps):
    """A QuantizeLinear that adds a fraction of a step before it rounds."""

    def change(original):
        (x, scale, *zero), (y,) = original.input, original.output
        rounding = helper.make_node("QuantizeLinear", [f"{y}.x", scale, *zero], [y])
        rounding.attribute.extend(original.attribute)
        return [
            node("Constant", [], [f"{y}.steps"], value_float=steps),
            node("ReduceMin", [scale], [f"{y}.step"], keepdims=0),
            node("Mul", [f"{y}.steps", f"{y}.step"], [f"{y}.bias"]),
            node("Add", [x, f"{y}.bias"], [f"{y}.x"]),
            rounding,
        ]

    return change


def quantized_mismatches():
    return [comparison.compare(make_case(seed))[0] for seed in range(120) if family_of(seed) == "quantized"]


def test_codes_that_round_the_other_way_at_near_ties_are_accepted(sabotage):
    sabotage("QuantizeLinear", biased_by(0.05))
    assert not any(quantized_mismatches())


def test_codes_that_are_rounded_down_are_found(sabotage):
    sabotage("QuantizeLinear", biased_by(-0.5))
    assert np.mean([mismatch is not None for mismatch in quantized_mismatches()]) > 0.9


def test_an_outlier_that_reaches_other_outputs_is_found(sabotage, rng):
    x = rng.normal(size=8).astype(np.float32)
    outlier, probe = ({"x": np.where(np.arange(8) == 3, np.float32(value), x)} for value in (1e20, np.nan))
    model = make_model([node("Neg", "x", "y")], {"x": typed("float32", 8)}, "y", opset=22)
    case = Case(model, [Run("plain", {"x": x}), Run("outlier", outlier, True, probe)], {}, 1e-4)
    assert comparison.compare(case) == (None, 2)
    by_way_of_the_largest = [node("ReduceMax", "x", "m"), node("Sub", "m x", "d"), node("Sub", "d m", "y")]
    sabotage("Neg", lambda original: by_way_of_the_largest)
    assert comparison.compare(case)[0].run.label == "outlier"


def test_a_failure_is_cut_down_to_the_node_at_fault(sabotage):
    sabotage("Erf", lambda original: [node("Tanh", original.input, original.output)])
    cases = (make_case(seed) for seed in range(200) if family_of(seed) == "transformers")
    case = next(case for case in cases if len(case.model.graph.node) > 15 and comparison.compare(case)[0])
    smallest, _ = shrink(case, comparison.compare(case)[0])
    assert [n.op_type for n in smallest.model.graph.node] == ["Erf"]
