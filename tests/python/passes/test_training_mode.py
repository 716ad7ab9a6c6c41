"""Dropout and BatchNormalization are trained as such, wherever they are."""

import numpy as np
import pytest

import ferrule
from ferrule.training import SGD, MeanSquaredError, Trainer
from support import assert_close, load, make_graph, make_model, node, run, typed

COUNTERS = {"i": typed("int64"), "go": typed("bool")}
DOUBLES = typed("float64", ranked=False)


def in_if(layer, x, y):
    """`layer(x, y)` gives the node to wrap. This runs it once, and `in_loop` and `in_scan` twice in a row."""
    then_branch = make_graph([layer(x, f"{y}.then")], {}, {f"{y}.then": DOUBLES})
    else_branch = make_graph([node("Neg", x, f"{y}.else")], {}, {f"{y}.else": DOUBLES})
    return node("If", "flag", y, then_branch=then_branch, else_branch=else_branch)


def in_loop(layer, x, y):
    inputs = {f"{y}.{name}": value for name, value in (COUNTERS | {"v": DOUBLES}).items()}
    nodes = [layer(f"{y}.v", f"{y}.next"), node("Identity", f"{y}.go", f"{y}.again")]
    return node("Loop", ["two", "", x], y, body=make_graph(nodes, inputs, [f"{y}.again", f"{y}.next"]))


def in_scan(layer, x, y):
    body = make_graph([layer(f"{y}.v", f"{y}.next")], {f"{y}.v": DOUBLES, f"{y}.item": DOUBLES}, [f"{y}.next"])
    return node("Scan", [x, "pair"], y, body=body, num_scan_inputs=1)


def nested(outer, inner):
    return lambda layer, x, y: outer(lambda a, b: inner(layer, a, b), x, y)


PLACES = pytest.mark.parametrize(
    ("wrap", "times"),
    [(in_if, 1), (in_loop, 2), (in_scan, 2), (nested(in_loop, in_if), 2), (nested(in_scan, in_loop), 4)],
    ids=["If", "Loop", "Scan", "If in Loop", "Loop in Scan"],
)


def graph_of(nodes, constants, inputs=None):
    constants = constants | {"two": 2, "pair": np.zeros(2)}
    return load(make_model(nodes, {"flag": typed("bool")} | (inputs or {}), "y", constants))


def dropout(x, y):
    return node("Dropout", [x, "ratio"], y)


@PLACES
def test_dropout_in_a_subgraph_drops_the_same_elements_in_both_directions(wrap, times):
    model = graph_of([wrap(dropout, "w", "y")], {"w": np.ones(20_000), "ratio": 0.25})
    trainer = Trainer(model, ["w"], "y", SGD(1))
    kept = trainer.op(True, state=trainer.state, seed=1).numpy()
    assert_close(np.unique(kept), np.array([0, 0.75**-times]))
    assert np.mean(kept != 0) == pytest.approx(0.75**times, abs=0.015)  # So each iteration has a mask of its own.
    assert np.mean(kept[1:] * kept[:-1] != 0) == pytest.approx(0.75 ** (2 * times), abs=0.015)
    assert_close(run(trainer.model(), {"flag": np.array(True)}), [1 - kept])


@pytest.mark.parametrize("wrap", [in_if, lambda layer, x, y: layer(x, y)], ids=["If", "main graph"])
def test_each_step_has_a_new_mask_even_if_the_node_has_a_seed(wrap):
    seeded = wrap(lambda x, y: node("Dropout", x, y, seed=3), "w", "y")
    trainer = Trainer(graph_of([seeded], {"w": np.ones(1000)}), ["w"], "y", SGD(0))
    first, second, again = (trainer.op(True, state=trainer.state, seed=seed).numpy() for seed in (1, 2, 1))
    assert np.mean(first == second) == pytest.approx(0.5, abs=0.1)
    assert_close(again, first)


def test_the_caller_may_choose_the_mode_of_a_dropout_in_a_subgraph():
    nodes = [in_loop(lambda x, y: node("Dropout", [x, "ratio", "flag"], y), "w", "y")]
    trainer = Trainer(graph_of(nodes, {"w": np.ones(1000), "ratio": 0.5}), ["w"], "y", SGD(0))
    assert [set(trainer.op(flag, state=trainer.state).numpy()) for flag in (False, True)] == [{1}, {0, 4}]


@PLACES
def test_without_training_mode_nothing_is_dropped(wrap, times):
    model = graph_of([wrap(dropout, "w", "y")], {"w": np.ones(100), "ratio": 0.5})
    trainer = Trainer(model, ["w"], "y", SGD(0.25), training_mode=False)
    assert trainer.step(True) == 100
    assert_close(trainer.state["w"].numpy(), np.full(100, 0.75))


def batch_norm(x, y):
    return node("BatchNormalization", [x, "scale", "shift", "mean", "variance"], y, momentum=0.75)


def expected_batch_norm(x, constants, times):
    """The result, and the running statistics after it."""
    mean, variance = constants["mean"], constants["variance"]
    for _ in range(times):
        mean, variance = 0.75 * mean + 0.25 * x.mean(0), 0.75 * variance + 0.25 * x.var(0)
        x = (x - x.mean(0)) / np.sqrt(x.var(0) + 1e-5) * constants["scale"] + constants["shift"]
    return x, mean, variance


@PLACES
def test_batch_normalization_in_a_subgraph_uses_and_tracks_the_statistics_of_the_batch(wrap, times, rng):
    x, target = rng.normal(3, 2, (2, 8, 2))
    constants = dict(zip(["scale", "shift", "mean", "variance"], rng.uniform(0.5, 2, (4, 2))))
    model = graph_of([wrap(batch_norm, "x", "y")], constants, {"x": x})
    trainer = Trainer(model, ["scale"], MeanSquaredError(), SGD(1))

    def loss(scale):
        return np.mean((expected_batch_norm(x, constants | {"scale": scale}, times)[0] - target) ** 2)

    assert trainer.step(True, x, target) == pytest.approx(loss(constants["scale"]))
    slopes = [(loss(constants["scale"] + step) - loss(constants["scale"] - step)) / 2e-6 for step in np.eye(2) * 1e-6]
    trained = [trainer.model().value(name).constant.numpy() for name in ("scale", "mean", "variance")]
    assert_close(trained, [constants["scale"] - slopes, *expected_batch_norm(x, constants, times)[1:]])


def test_statistics_that_live_in_a_subgraph_are_saved_and_follow_the_branch(rng):
    x = rng.normal(3, 2, (8, 2))
    constants = dict(zip(["scale", "shift", "mean", "variance"], rng.uniform(0.5, 2, (4, 2))))
    model = graph_of([in_if(batch_norm, "x", "y")], constants, {"x": x}).optimize(parameters=["scale"])
    assert "mean" not in [constant.name for constant in model.constants]
    trainer = Trainer(model, ["scale"], MeanSquaredError(), SGD(0))
    for flag in (False, True, False):
        trainer.step(flag, x, x)
    _, mean, variance = expected_batch_norm(x, constants, 1)
    expected = (x - mean) / np.sqrt(variance + 1e-5) * constants["scale"] + constants["shift"]
    assert_close(run(trainer.model(), {"flag": np.array(True), "x": x}), [expected])


def test_a_layer_that_cannot_be_switched_is_refused():
    body = make_graph([dropout("item", "dropped")], {"item": DOUBLES}, "dropped")
    nodes = [node("SequenceMap", "items", "mapped", body=body), node("Neg", "w", "y")]
    model = load(make_model(nodes, {"items": [np.ones(2)]}, "y mapped", {"w": np.ones(2), "ratio": 0.5}))
    with pytest.raises(ferrule.UnsupportedError, match=r"training mode inside .*SequenceMap"):
        Trainer(model, ["w"], "y", SGD(1))


def test_a_weight_is_trained_inside_and_outside_a_subgraph():
    nodes = [in_if(lambda x, y: node("Mul", [x, "w"], y), "x", "h"), node("Add", "h w", "y")]
    model = graph_of(nodes, {"w": np.full(1, 2.0)}, {"x": typed("float64", 1)})
    trainer = Trainer(model, ["w"], MeanSquaredError(), SGD(1))
    trainer.step(True, [3.0], [0.0])  # The loss is (3w + w)^2.
    assert_close(trainer.state["w"].numpy(), np.array([2.0 - 64]))
    with pytest.raises(ferrule.UnsupportedError, match='its own copy of the parameter "w"'):
        Trainer(model.optimize(), ["w"], MeanSquaredError(), SGD(1))
