"""Each line of operators.txt against MXNet: with open shapes, with given shapes, and converted for ONNX Runtime."""

import ctypes
import itertools
import json
import re
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest

import ferrule
from support import assert_close, run, run_onnxruntime


def expand(line):
    pieces = re.split(r"\{([^{}]*)\}", line)
    choices = [piece.split("|") if i % 2 else [piece] for i, piece in enumerate(pieces)]
    return ["".join(parts) for parts in itertools.product(*choices)]


LINES = Path(__file__).with_name("operators.txt").read_text().splitlines()
CASES = [case for line in LINES if line and not line.startswith("#") for case in expand(line)]


class Case:
    def __init__(self, text, rng):
        self.rng = rng
        self.numpy = "np." in text or "npx." in text or ("F." not in text and bool(re.search(r"\[|\) \* X", text)))
        self.inputs, self.weights, self.labels = {}, {}, {}
        names = {
            "F": mx.sym,
            "np": mx.sym.np,
            "npx": mx.sym.npx,
            "X": lambda *shape, **how: self.add(self.inputs, self.uniform(shape, **how)),
            "W": lambda *shape, **how: self.add(self.weights, self.uniform(shape, **how)),
            "L": lambda *shape: self.add(self.labels, self.uniform(shape)),
            "I": lambda *shape, **how: self.add(self.inputs, self.whole(shape, **how)),
            "A": lambda values: self.add(self.inputs, np.array(values, "float32")),
            "boxes": lambda *shape: self.add(self.inputs, self.boxes(shape)),
            "detections": lambda *shape: self.add(self.inputs, self.detections(shape)),
        }
        with mx.np_shape(self.numpy):
            made = eval(text, names)
            outputs = made if isinstance(made, list | tuple) else [made]
            self.symbol = mx.sym.Group([output.as_nd_ndarray() for output in outputs])
            self.json = self.symbol.tojson(remove_amp_cast=False)

    def uniform(self, shape, low=-2, high=2, dtype="float32"):
        return np.asarray(self.rng.uniform(low, high, shape), dtype)

    def whole(self, shape, low=0, high=9, dtype="float32"):
        return self.rng.integers(low, high, shape).astype(dtype)

    def boxes(self, shape):
        corner = self.uniform((*shape, 2), 0, 0.6)
        return np.concatenate([corner, corner + self.uniform((*shape, 2), 0.1, 0.5)], -1)

    def detections(self, shape):
        return np.concatenate(
            [self.whole((*shape, 1), 0, 3), self.uniform((*shape, 1), -0.2, 1), self.boxes(shape)], -1
        )

    def add(self, group, values):
        name = f"v{len(self.inputs) + len(self.weights) + len(self.labels)}"
        group[name] = values
        return mx.sym.var(name).as_np_ndarray() if self.numpy else mx.sym.var(name)

    def expected(self):
        with mx.np_shape(self.numpy):
            arrays = {k: mx.nd.array(v, dtype=v.dtype) for k, v in (self.inputs | self.weights | self.labels).items()}
            if re.search("_npx_nonzero|_npi_delete", self.json):  # An executor loses the shapes of these results.
                return [mx.nd.CachedOp(mx.sym.BlockGrad(self.symbol))(*arrays.values()).asnumpy()]
            executor = self.symbol.bind(mx.cpu(), arrays, grad_req="null", aux_states=arrays)
            return [output.asnumpy() for output in executor.forward()]

    def save(self, folder):
        (folder / "m-symbol.json").write_text(self.json)
        with mx.np_shape(self.numpy):
            mx.nd.save(str(folder / "m.params"), {k: mx.nd.array(v, dtype=v.dtype) for k, v in self.weights.items()})
        return folder / "m-symbol.json"


@pytest.mark.parametrize("text", CASES)
def test_operator_matches_mxnet(text, rng, context, tmp_path):
    case = Case(text, rng)
    path, expected = case.save(tmp_path), case.expected()
    dtypes = {name: values.dtype for name, values in case.inputs.items()}
    static = {name: values.shape for name, values in case.inputs.items()}
    for shapes in ({}, {name: (None,) * len(shape) for name, shape in static.items()}, static):
        graph = ferrule.load(path, context=context, dtypes=dtypes, shapes=shapes)
        assert [output.name for output in graph.outputs] == case.symbol.list_outputs()
        assert_close(run(graph, case.inputs), expected, where=f"with shapes={shapes}, outputs")
    if "no ONNX Runtime" not in text:
        graph.optimize().save(tmp_path / "m.onnx")
        assert_close(run_onnxruntime(tmp_path / "m.onnx", case.inputs), expected, where="ONNX Runtime's outputs")


RANDOM_CASES = [
    ("F.random.uniform(1, 3, (99, 99)) + X(99, 99) * 0", 2, 3**-0.5),
    ("F.random.normal(1, 3, (99, 99)) + X(99, 99) * 0", 1, 3),
    ("F.random.uniform_like(X(99, 99), 1, 3)", 2, 3**-0.5),
    ("F.random.normal_like(X(99, 99), 1, 3)", 1, 3),
    ("np.random.uniform(X(99, 99) * 0 + 1, 3)", 2, 3**-0.5),
    ("np.random.normal(1, 3, (99, 99)) + X(1) * 0", 1, 3),
    ("F.Dropout(X(99, 99) * 0 + 1, p=0.2, mode='always')", 1, 0.5),
]


@pytest.mark.parametrize(("text", "mean", "deviation"), RANDOM_CASES)
def test_random_operator_has_the_distribution_of_mxnet(text, mean, deviation, rng, context, tmp_path):
    case = Case(text, rng)
    mx.random.seed(1)
    for (draws,) in (case.expected(), run(ferrule.load(case.save(tmp_path), context=context), case.inputs, seed=1)):
        assert draws.shape == (99, 99)
        assert (draws.mean(), draws.std()) == pytest.approx((mean, deviation), abs=0.04 * deviation)


def test_hostile_attributes_and_inputs_give_an_error_or_a_graph(rng, tmp_path):
    context = ferrule.Context(memory_limit=2**24)
    context.load_plugin("mxnet")
    values = ["0", "-1", "()", "(0, 0)", "(9, -9, 9)", "None", "nan", "2147483647", "-2147483648", "(2147483647,)" * 3]
    seen, refused = set(), 0
    for text in CASES:
        case = Case(text, rng)
        case.save(tmp_path)
        document = json.loads(case.json)
        node = document["nodes"][document["heads"][0][0]]
        attrs, inputs = node.get("attrs", {}), node["inputs"]
        damages = [((key, value), {"attrs": attrs | {key: value}}) for key in attrs for value in values]
        damages += [(count, {"inputs": (inputs[::-1] * 3)[:count]}) for count in range(len(inputs) + 2)]
        for label, damage in damages:
            if (node["op"], label) in seen:
                continue
            seen.add((node["op"], label))
            node.update({"attrs": attrs, "inputs": inputs} | damage)
            used = {document["nodes"][entry[0]]["name"] for entry in node["inputs"]}
            shapes = {name: array.shape for name, array in case.inputs.items() if name in used}
            try:
                source = json.dumps(document).encode()
                ferrule.load(source, params=tmp_path / "m.params", shapes=shapes, context=context).optimize()
            except ferrule.Error:
                refused += 1
    assert refused > 1000


def written_name(alias):
    handle, name = ctypes.c_void_p(), ctypes.c_char_p()
    mx.base.check_call(mx.base._LIB.NNGetOpHandle(alias.encode(), ctypes.byref(handle)))
    mx.base.check_call(mx.base._LIB.MXSymbolGetAtomicSymbolName(handle, ctypes.byref(name)))
    return name.value.decode()


def test_every_operator_that_mxnet_writes_has_a_case(rng, context):
    deferred = next(op for op in context.ops() if op.op == "mxnet::Deferred")
    translated = next(attr for attr in deferred.attrs if attr.name == "op").doc.removeprefix("One of: ").split(", ")
    texts = CASES + [text for text, _, _ in RANDOM_CASES]
    tested = {node["op"] for text in texts for node in json.loads(Case(text, rng).json)["nodes"]}
    written = {written_name(name) for name in set(translated) & set(mx.operator.get_all_registered_operators())}
    assert sorted(written - set(translated)) == []
    assert sorted(written - tested) == []
