"""The built-in ops against the specification of ONNX's default domain, as `onnx.defs` gives it."""

import functools
import json
import re

import numpy as np
import onnx
import pytest
from onnx import helper

import ferrule
from onnx_cases import poisoned, shipped_cases
from support import assert_close, make_graph, make_model, node, run, run_command, run_node

OPSET = 29
ABSENT = {"ImageDecoder", "RegexFullMatch", "Constant"}  # Two are in plugins, and the reader makes a constant.
NAMES = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain} - ABSENT
DEFINED = [onnx.defs.get_schema(name, OPSET, "") for name in sorted(NAMES) if onnx.defs.has(name, OPSET, "")]
SCHEMAS = {schema.name: schema for schema in DEFINED if not schema.deprecated}
OPS = {op.op: op for op in ferrule.Context().ops()}
OPS |= {name: OPS[f"ferrule::{name}"] for name in SCHEMAS if f"ferrule::{name}" in OPS}  # The forms after opset 27.
OPTION = onnx.defs.OpSchema.FormalParameterOption
DTYPE_ATTRS = {"to", "dtype", "output_dtype", "output_datatype", "output_type"}


def allowed_dtypes(op, port):
    """Without complex numbers and 6-bit floats, which Ferrule lacks, or strings, which Col2Im would have to add."""
    names = {re.search(r"tensor\((\w+)\)", text)[1].upper() for text in port.types}
    names -= {"COMPLEX64", "COMPLEX128", "FLOAT6E2M3", "FLOAT6E3M2", *["STRING"] * (op == "Col2Im")}
    return [helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, name)) for name in sorted(names)]


def body(inputs, outputs):
    """A subgraph that passes on `outputs`, whatever their types."""
    nodes = [node("Identity", name, f"out{i}") for i, name in enumerate(outputs.split())]
    return make_graph(nodes, inputs, [n.output[0] for n in nodes])


X, ONE = np.float32([[1, 2, 3], [3, 0, 1]]), np.int64(1)
IMAGE = X.reshape(1, 1, 2, 3)

# Inputs, attributes and the number of outputs, where ONNX's backend suite has no case that suits every dtype.
SAMPLES = {
    "ConcatFromSequence": ([[X, X]], {"axis": 0}, 1),
    "GlobalLpPool": ([IMAGE], {}, 1),
    "GridSample": ([IMAGE, np.zeros((1, 1, 1, 2), "f4")], {"mode": "nearest"}, 1),
    "Loop": ([np.int64(2), np.True_, X], {"body": body("i c x", "c x x")}, 2),
    "HammingWindow": ([np.int32(10)], {}, 1),
    "MaxRoiPool": ([IMAGE, np.float32([[0, 0, 0, 2, 1]])], {"pooled_shape": [1, 2]}, 1),
    "Multinomial": ([X], {}, 1),
    "Optional": ([X], {}, 1),
    "OptionalHasElement": ([X], {}, 1),
    "RandomNormal": ([], {"shape": [2]}, 1),
    "RandomNormalLike": ([X], {"dtype": 1}, 1),
    "RandomUniform": ([], {"shape": [2]}, 1),
    "RandomUniformLike": ([X], {"dtype": 1}, 1),
    "Resize": ([X, np.float32([0, 0, 1, 1]), None, np.int64([3, 3])], {}, 1),
    "ScatterElements": ([X, np.int64([[1, 0, 1]]), X[:1]], {}, 1),
    "Scan": ([X[0], X], {"body": body("s x", "x s"), "num_scan_inputs": 1}, 2),
    "SequenceAt": ([[X, X], ONE], {}, 1),
    "SequenceConstruct": ([X, X], {}, 1),
    "SequenceEmpty": ([], {}, 1),
    "SequenceErase": ([[X, X], ONE], {}, 1),
    "SequenceInsert": ([[X, X], X, ONE], {}, 1),
    "SequenceLength": ([[X, X]], {}, 1),
    "SequenceMap": ([[X, X]], {"body": body("x", "x")}, 1),
    "Unpack": ([np.uint8([5]), np.int64(2)], {"bits": 3}, 1),
}


@functools.cache
def suite_cases():
    """For each op, that case of ONNX's backend suite which has the most inputs."""
    found = {}
    for case in sorted(shipped_cases(), key=lambda case: case.name):
        only, *others = case.model.graph.node
        if others or only.domain or only.op_type not in SCHEMAS:
            continue
        current = case.opset >= SCHEMAS[only.op_type].since_version
        if current and all(value.type.HasField("tensor_type") for value in case.model.graph.input):
            found.setdefault(only.op_type, []).append(case)
    return {op: max(cases, key=lambda case: len(case.inputs)) for op, cases in found.items()}


def sample(op):
    if op in SAMPLES:
        return SAMPLES[op]
    case = suite_cases()[op]
    (only,) = case.model.graph.node
    inputs = [case.feeds[name] if name else None for name in only.input]
    return inputs, {a.name: helper.get_attribute_value(a) for a in only.attribute}, len(only.output)


def converted(x, dtype):
    if isinstance(x, list):
        return [converted(item, dtype) for item in x]
    if x.dtype == dtype:
        return x
    x = np.ones(x.shape) if x.dtype == object else np.asarray(x, float)
    if dtype.hasobject:
        return x.astype(str).astype(object)
    # Rounding up keeps divisors away from zero.
    with np.errstate(all="ignore"):
        return np.asarray(np.ceil(np.abs(x)) if dtype.kind in "iu" else x).astype(dtype)


def with_dtype(op, constraint, dtype):
    """The sample of `op` with `dtype` for a type constraint, or None if that follows from the other constraints."""
    schema, (inputs, attrs, outputs) = SCHEMAS[op], sample(op)
    ports = [schema.inputs[min(i, len(schema.inputs) - 1)].type_str for i in range(len(inputs))]
    chosen = [x is not None and port == constraint for x, port in zip(inputs, ports)]
    attr = next(iter(DTYPE_ATTRS & schema.attributes.keys()), None)
    if op == "BitCast":
        return [converted(X, dtype)], {"to": dtype}, 1
    if op == "ConstantOfShape" and not any(chosen):
        return inputs, {"value": converted(X[0, :1], dtype)}, 1
    if op == "SequenceInsert" and constraint != "I":
        chosen = [True, True, False]
    if op == "DequantizeLinear":
        attrs = attrs | {"output_dtype": np.float32}
    if op == "TfIdfVectorizer" and dtype.hasobject:
        attrs = attrs | {"pool_int64s": None, "pool_strings": [str(float(n)) for n in attrs["pool_int64s"]]}
    if any(chosen):
        return [converted(x, dtype) if change else x for x, change in zip(inputs, chosen)], attrs, outputs
    return (inputs, attrs | {attr: dtype}, outputs) if attr and schema.outputs[0].type_str == constraint else None


@pytest.mark.parametrize("op", SCHEMAS)
def test_the_schema_takes_all_that_the_specification_allows(op):
    ours, schema = OPS[op], SCHEMAS[op]
    assert {attr.name for attr in ours.attrs} >= schema.attributes.keys()
    for port, specified in zip(ours.inputs + ours.outputs, schema.inputs + schema.outputs, strict=True):
        assert port.name == specified.name
        assert port.optional or specified.option != OPTION.Optional, port.name
        assert port.variadic == (specified.option == OPTION.Variadic), port.name
        # A port that lists no dtypes takes numbers and bool.
        taken = {name.replace("string", "object") for name in port.dtypes or (*OPS["Abs"].inputs[0].dtypes, "bool")}
        assert {dtype.name for dtype in allowed_dtypes(op, specified)} <= taken, port.name


@pytest.mark.parametrize("op", sorted(SCHEMAS.keys() - {"If"}))
def test_every_allowed_dtype_runs(op):
    schema, tried = SCHEMAS[op], 0
    for constraint, port in {port.type_str: port for port in schema.inputs + schema.outputs}.items():
        for dtype in allowed_dtypes(op, port):
            if case := with_dtype(op, constraint, dtype):
                inputs, attrs, outputs = case
                results = run_node(op, *inputs, outputs=outputs, opset=OPSET, **attrs)
                for result, output in zip(results, schema.outputs):
                    assert output.type_str != constraint or isinstance(result, list) or result.dtype == dtype
                tried += 1
    assert tried


def extreme_cases(op, inputs, attrs):
    """The sample, with each integer attribute or int64 input in turn at either end of the range."""
    cases = []
    for extreme in (2**63 - 1, -(2**63)):
        for attr in OPS[op].attrs:
            if attr.type in ("int", "ints"):
                value = extreme if attr.type == "int" else [extreme] * len(attrs.get(attr.name, [0, 0]))
                cases.append((inputs, attrs | {attr.name: value}))
        for i, x in enumerate(inputs):
            if getattr(x, "dtype", None) == "int64":
                cases.append(([*inputs[:i], np.full_like(x, extreme), *inputs[i + 1 :]], attrs))
    return cases


def test_extreme_integers_give_a_result_or_an_error_that_names_the_node():
    messages = []
    for op in sorted(SCHEMAS.keys() - {"If", "Loop"}):  # Such a Loop is valid, and never ends.
        inputs, attrs, outputs = sample(op)
        for changed_inputs, changed_attrs in extreme_cases(op, inputs, attrs):
            try:
                run_node(op, *changed_inputs, outputs=outputs, opset=OPSET, **changed_attrs)
            except ferrule.Error as error:
                messages.append(f"{op}: {error}")
    assert messages and [message for message in messages if "the_node" not in message] == []


def test_if_gives_every_allowed_dtype():
    choice = node("If", "c", "y", then_branch=body("", "x"), else_branch=body("", "x"))
    for dtype in allowed_dtypes("If", SCHEMAS["If"].outputs[0]):
        feeds = {"c": np.array(True), "x": converted(X, dtype)}
        assert run(make_model([choice], feeds, "y", opset=OPSET), feeds)[0].dtype == dtype


def test_every_op_has_examples():
    ops = json.loads(run_command("inspect", "builtin", "--json").stdout)["ops"]
    assert [op["name"] for op in ops if not op["examples"]] == []


def kinds_of_number(x):
    """0 for a finite element, and otherwise the element."""
    x = np.asarray(x, float)
    return np.where(np.isfinite(x), 0, x)


def outcome(op, inputs, attrs, outputs, optimize):
    try:
        results = run_node(op, *inputs, outputs=outputs, opset=OPSET, optimize=optimize, **attrs)
    except ferrule.InvalidArgumentError:
        return None
    return [kinds_of_number(result) for result in results]


TAKE_FLOATS = [op for op, schema in SCHEMAS.items() if schema.inputs and "tensor(float)" in schema.inputs[0].types]


@pytest.mark.parametrize("op", sorted(set(TAKE_FLOATS) - {"BitCast", "Clip", "Optional", "OptionalGetElement"}))
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_nan_and_infinity_reach_the_same_outputs_in_float32_and_float64(op, value):
    outcomes = []
    for dtype in {np.dtype("float32"), np.dtype("float64")} & set(allowed_dtypes(op, SCHEMAS[op].inputs[0])):
        (x, *rest), attrs, outputs = with_dtype(op, SCHEMAS[op].inputs[0].type_str, dtype)
        outcomes += [outcome(op, [poisoned(x, value), *rest], attrs, outputs, optimize) for optimize in (False, True)]
    for other in outcomes[1:]:
        assert_close(other, outcomes[0])
