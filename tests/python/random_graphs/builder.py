"""Building a random graph that is valid at several sizes of its inputs."""

from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from onnx import helper, numpy_helper

OPSET = 22


@dataclass(eq=False)
class Value:
    """`shape` has a row for each axis and a column for each run, so `shape[0]` lists the sizes of the first axis."""

    name: str
    shape: np.ndarray
    dtype: np.dtype
    grid: object = None  # How the value was quantized, if it is the output of a DequantizeLinear.

    @property
    def rank(self):
        return len(self.shape)

    def fixed(self, axis):
        """The size of an axis if every run has the same, and otherwise 0."""
        sizes = self.shape[axis]
        return int(sizes[0]) if (sizes == sizes[0]).all() else 0

    def resized(self, axis, sizes):
        """The value's shape with other sizes along one axis."""
        shape = self.shape.copy()
        shape[axis] = sizes
        return shape

    def largest(self):
        """The number of elements in the largest run."""
        return int(self.shape.prod(axis=0).max())


class Builder:
    """Collects nodes, constants and the feeds of each run. The last run is the one in which a size is 0."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.runs = 1 if self.chance(0.3) else 4
        self.nodes, self.constants, self.inputs, self.outputs = [], [], [], []
        self.feeds = [{} for _ in range(self.runs)]
        self.usable = np.ones(self.runs, bool)  # False for each run that the reference would not survive.
        self.values = []  # The results of nodes, and the inputs, that are in scope.
        self.depth = 0
        self._count = 0

    # Chance

    def chance(self, probability):
        return self.rng.random() < probability

    def pick(self, *items):
        return items[int(self.rng.random() * len(items))]

    def between(self, low, high):
        """An integer from `low` to `high`, both included."""
        return low + int(self.rng.random() * (high - low + 1))

    def domain(self, x):
        """Sometimes that of a plugin whose ops are twins of some standard ones. See twin_ops.cpp."""
        return "twin" if x.dtype == np.float32 and self.chance(0.25) else ""

    def sizes(self, low, high, *, open=True, zero=False):
        """One size for each run. With `zero`, the last run's is 0."""
        if not open or self.runs == 1:
            return np.full(self.runs, self.between(low, high))
        sizes = self.rng.integers(low, high + 1, self.runs)
        sizes[-1] *= not zero
        return sizes

    def numbers(self, dims, spread=1.0, dtype=np.float32):
        """Uniform numbers around 0, with the standard deviation `spread`."""
        return np.asarray((self.rng.random(dims, np.float32) - 0.5) * np.float32(spread * 12**0.5)).astype(dtype)

    def partner(self, x, axis=None):
        """A value with the dtype and shape of `x`, apart from `axis`. It may be `x` itself."""
        axes = [i for i in range(x.rank) if i != axis]
        alike = [v for v in self.values[-24:] if v.dtype == x.dtype and v.rank == x.rank]
        return self.pick(x, *[v for v in alike if v is not x and (v.shape[axes] == x.shape[axes]).all()] * 3)

    # Values

    def name(self, prefix):
        self._count += 1
        return f"{prefix}{self._count}"

    def shape(self, *dims):
        """A shape from dims that are each a number, or one size for each run."""
        shape = np.empty((len(dims), self.runs), np.int64)
        for axis, dim in enumerate(dims):
            shape[axis] = dim
        return shape

    def input(self, *dims, dtype=np.float32, fill=None):
        """A new input of the model. `fill(dims)` makes its contents for one run."""
        value = Value(self.name("x"), self.shape(*dims), np.dtype(dtype))
        declared = [value.fixed(axis) or f"{value.name}_{axis}" for axis in range(value.rank)]
        self.inputs.append(declaration(value, declared))
        for feeds, sizes in zip(self.feeds, value.shape.T):
            feeds[value.name] = np.asarray((fill or self.numbers)(tuple(sizes))).astype(dtype)
        self.values.append(value)
        return value

    def constant(self, array):
        array = np.asarray(array)
        value = Value(self.name("c"), self.shape(*array.shape), array.dtype)
        self.constants.append(numpy_helper.from_array(array, value.name))
        return value

    def add(self, op, *inputs, shape=None, dtype=None, **attrs):
        """Adds a node whose result has, unless they are given, the shape and dtype of its first input that is a value.

        Any other input becomes a constant. A Python float gets that value's dtype, and None leaves an input out.
        """
        first = next(x for x in inputs if isinstance(x, Value))
        inputs = [np.asarray(x, first.dtype) if type(x) is float else x for x in inputs]
        result = (first.shape if shape is None else shape, first.dtype if dtype is None else dtype)
        return self.add_many(op, inputs, [result], **attrs)[0]

    def add_many(self, op, inputs, results, **attrs):
        """Adds a node with one output for each pair of a shape and a dtype in `results`."""
        names = ["" if x is None else (x if isinstance(x, Value) else self.constant(x)).name for x in inputs]
        outputs = [Value(self.name("v"), shape, np.dtype(dtype)) for shape, dtype in results]
        self.nodes.append(helper.make_node(op, names, [output.name for output in outputs], **attrs))
        self.values += outputs
        return outputs

    def either_way(self, op, a, b, **options):
        """A commutative op with its operands in a random order. The result is like `a`."""
        return self.add(op, *self.pick((a, b), (b, a)), **{"shape": a.shape, "dtype": a.dtype} | options)

    def cast(self, x, dtype):
        return self.add("Cast", x, dtype=dtype, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def transpose(self, x, order):
        return self.add("Transpose", x, shape=x.shape[list(order)], perm=[int(axis) for axis in order])

    def extent(self, x, axis):
        """The size of one axis as a vector of one element, in one of the ways that exporters spell it."""
        axis, one = axis % x.rank, self.shape(1)
        if self.chance(0.4):
            return self.add("Shape", x, shape=one, dtype=np.int64, start=axis, end=axis + 1)
        dims = self.add("Shape", x, shape=self.shape(x.rank), dtype=np.int64)
        if self.chance(0.5):
            return self.add("Slice", dims, [axis], [axis + 1], shape=one)
        return self.add("Unsqueeze", self.add("Gather", dims, axis, shape=self.shape()), [0], shape=one)

    def vector(self, *entries):
        """An int64 vector from numbers and vectors of one element."""
        if not any(isinstance(entry, Value) for entry in entries):
            return self.constant(np.array(entries, np.int64))
        parts = [entry if isinstance(entry, Value) else [entry] for entry in entries]
        return self.add("Concat", *parts, shape=self.shape(len(parts)), axis=0)

    # Graphs

    @contextmanager
    def subgraph(self):
        """Yields a graph that gets the nodes which are added meanwhile. The caller gives it inputs and outputs."""
        graph = helper.make_graph([], self.name("g"), [], [])
        outer = self.nodes, self.constants, self.values
        self.nodes, self.values = [], list(self.values)
        self.constants = [] if self.chance(0.5) else self.constants
        self.depth += 1
        yield graph
        self.depth -= 1
        graph.node.extend(self.nodes)
        graph.initializer.extend([] if self.constants is outer[1] else self.constants)
        self.nodes, self.constants, self.values = outer

    def model(self):
        outputs = [declaration(value, None) for value in dict.fromkeys(self.outputs)]
        graph = helper.make_graph(self.nodes, "random", self.inputs, outputs, self.constants)
        imports = [helper.make_opsetid("", OPSET), helper.make_opsetid("twin", 1)]
        return helper.make_model(graph, opset_imports=imports, ir_version=10)


def declaration(value, dims):
    """`dims` has a number, a name or None for each axis. It is None itself to leave the rank open."""
    element = helper.np_dtype_to_tensor_dtype(value.dtype)
    return helper.make_tensor_value_info(value.name, element, dims)
