"""Ferrule on seeded random graphs. `search_graphs.py` runs any other seeds."""

import numpy as np
import pytest

import ferrule
from random_graphs.cases import CONTEXT, DEFAULT_PASSES, FAMILIES, family_of, make_case
from random_graphs.comparison import compare
from random_graphs.shrinking import describe, shrink
from support import SANITIZED, assert_close, load, run

BATCH = 100
CLEAN_UP = ["remove_identities", "fold_constants", "remove_dropout", "simplify", "merge_duplicates", "remove_dead_code"]


def seeds_of(*families, count):
    return [seed for seed in range(len(FAMILIES) * count) if family_of(seed) in families][:count]


@pytest.fixture(scope="module")
def hidden_weights():
    """A pass after which no kernel sees constant weights. It would pack those, and then add in another order."""
    plugin = ferrule.Plugin("hide_weights")

    @plugin.graph_pass
    def hide_weights(editor):
        for weights in editor.constants:
            if weights.ndim >= 2 and "float" in weights.dtype.name:
                editor.replace(weights, ferrule.ops.Neg(-weights))

    return CONTEXT.load_plugin(plugin)


@pytest.mark.parametrize("first", range(0, 600 if SANITIZED else 2400, BATCH))
def test_results_are_those_of_onnx_runtime(first):
    runs = compared = 0
    for seed in range(first, first + BATCH):
        case = make_case(seed)
        mismatch, count = compare(case)
        if mismatch:
            pytest.fail(f"seed {seed}: {describe(*shrink(case, mismatch))}", pytrace=False)
        runs, compared = runs + len(case.runs), compared + count
    assert compared > 0.9 * runs


@pytest.mark.skipif(SANITIZED, reason="it tests the graphs and not Ferrule, and is slow under sanitizers")
@pytest.mark.parametrize("name", DEFAULT_PASSES)
def test_the_graphs_give_each_pass_work(name):
    def is_changed(graph):
        return str(ferrule.compile(graph).graph) != str(ferrule.compile(graph, disabled_passes=[name]).graph)

    assert any(is_changed(load(make_case(seed).model, CONTEXT)) for seed in range(1000))


@pytest.mark.parametrize("seed", seeds_of("images", "transformers", "control", "quantized", count=30))
def test_no_clean_up_pass_changes_a_bit(seed, hidden_weights):
    case = make_case(seed)
    graph, feeds = load(case.model, CONTEXT), case.runs[0].feeds
    plain = run(graph, feeds, optimize=False, passes=[hidden_weights])
    for name in CLEAN_UP:
        cleaned = run(graph, feeds, optimize=False, passes=[name, hidden_weights])
        assert_close(cleaned, plain, rtol=0, atol=0, where=f"after {name}")


@pytest.mark.parametrize("seed", seeds_of("images", "transformers", count=30))
def test_mixed_precision_only_rounds(seed):
    case = make_case(seed)
    graph, feeds = load(case.model, CONTEXT), case.runs[0].feeds
    assert_close(run(graph, feeds, passes=["mixed_precision"]), run(graph, feeds), rtol=2e-2, atol=2e-2)


@pytest.mark.parametrize("seed", seeds_of("images", "transformers", "control", count=30))
def test_clean_up_does_not_change_a_gradient(seed, hidden_weights):
    case = make_case(seed)
    graph, feeds = load(case.model, CONTEXT), case.runs[0].feeds
    result = next(output.name for output in graph.outputs if output.dtype == np.float32)
    graph = ferrule.grad(graph, of=result, wrt=graph.input_names[:1])
    plain, cleaned = (run(g, feeds, optimize=False, passes=[hidden_weights]) for g in (graph, graph.optimize()))
    assert_close(cleaned, plain, rtol=0, atol=0)
