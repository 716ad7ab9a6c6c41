"""Making small models, running them in Ferrule and in a reference, and comparing.

check_op("Softmax", x, axis=0)                           # against ONNX Runtime, with optimisation on and off
check_op("Conv", x, const(w), None, reference="onnx")    # a constant, an input left out, and onnx.reference
check_op("ferrule::HStack", a, b, reference=[np.hstack([a, b])])
(y,) = run_node("Relu", x)
assert inferred("Concat", typed("float32", "n", 3), typed("float32", 5, 3), axis=0) == ["float32[n+5,3]"]
check(make_model([node("Exp", "x", "e"), node("Add", "e w", "y")], {"x": x}, "y", {"w": w}), {"x": x})
"""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import ferrule

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(ferrule._native.__file__).parents[2]
MODELS = ROOT.parent / "shared" / "models"
TWIN_OPS = BUILD / "tests" / "twin_ops.so"
SANITIZED = "asan" in os.environ.get("LD_PRELOAD", "")  # Runs are then several times slower.
OPSET = 25  # The default. A model with newer ops gets the opset that those need.


def model_path(folder, file="model.onnx"):
    """A file of one of the real models. Skips the test if they are absent."""
    if not MODELS.is_dir():
        pytest.skip(f"the real models are absent: there is no {MODELS}")
    return MODELS / folder / file


def read_tensor(path):
    """Reads a .pb file with the onnx package."""
    return numpy_helper.to_array(onnx.load_tensor(str(path)))


def run_command(*arguments, status=0, **options):
    """Runs `ferrule`, checks its exit status, and returns the completed process with its output as text."""
    result = subprocess.run(["ferrule", *map(str, arguments)], capture_output=True, text=True, **options)
    assert result.returncode == status, result.stdout + result.stderr
    return result


def normal(rng, *shape, scale=1.0):
    return (rng.normal(size=shape) * scale).astype(np.float32)


# Making models


@dataclass
class const:
    """Marks an input of a one-node model as an initializer."""

    value: object


def typed(dtype, *dims, ranked=True):
    """The type of an array. A dim is a number, a name or None."""
    return helper.make_tensor_type_proto(_element_type(dtype), dims if ranked else None)


def type_of(value):
    """The type of an array, or of a list of arrays as a sequence. A type stands for itself."""
    if isinstance(value, onnx.TypeProto):
        return value
    if isinstance(value, list):
        return helper.make_sequence_type_proto(typed(value[0].dtype if value else "float32", ranked=False))
    return typed(value.dtype, *value.shape)


def node(op, inputs, outputs, name=None, **attrs):
    """`op` is such as "Relu" or "com.example::Swish". Names come as a list, or in one string with spaces between."""
    domain, _, op_type = op.rpartition("::")
    made = helper.make_node(op_type, _names(inputs), _names(outputs), name=name, domain=domain)
    made.attribute.extend(_attribute(key, value) for key, value in attrs.items() if value is not None)
    return made


def make_graph(nodes, inputs, outputs, constants=None):
    """`inputs` maps names to arrays or types. `outputs` is names, or such a map. `constants` maps names to arrays."""
    initializers = [numpy_helper.from_array(np.asarray(value), name) for name, value in (constants or {}).items()]
    return helper.make_graph(nodes, "test", _value_infos(inputs), _value_infos(outputs), initializers)


def make_model(nodes, inputs, outputs, constants=None, *, opset=None):
    """A model of such a graph, which imports version 1 of every other domain that its nodes use."""
    every = list(_walk(nodes))
    opset = opset or max([OPSET, *(_first_opset(n.op_type) for n in every if not n.domain)])
    imports = [helper.make_opsetid("", opset)]
    imports += [helper.make_opsetid(domain, 1) for domain in sorted({n.domain for n in every} - {""})]
    ir_version = max(4, helper.find_min_ir_version_for(imports, ignore_unknown=True))
    return helper.make_model(
        make_graph(nodes, inputs, outputs, constants), opset_imports=imports, ir_version=ir_version
    )


def one_node(op, *inputs, outputs=1, opset=None, **attrs):
    """Returns a model and its feeds. An input is an array, a list of arrays, `const(array)`, a type, or None.

    The inputs are called x0, x1... and the outputs y0, y1..., unless `outputs` lists names, with "" for one left out.
    """
    named = {f"x{i}": value for i, value in enumerate(inputs)}
    constants = {name: value.value for name, value in named.items() if isinstance(value, const)}
    feeds = {
        name: value if isinstance(value, list | onnx.TypeProto | ferrule.Array) else np.asarray(value)
        for name, value in named.items()
        if value is not None and name not in constants
    }
    results = [f"y{i}" for i in range(outputs)] if isinstance(outputs, int) else outputs
    made = node(op, ["" if value is None else name for name, value in named.items()], results, "the_node", **attrs)
    return make_model([made], feeds, [name for name in results if name], constants, opset=opset), feeds


# Running


def load(model, context=None):
    """A Ferrule graph from a ModelProto or a path."""
    if isinstance(model, onnx.ModelProto):
        return ferrule.load(model.SerializeToString(), format="onnx", context=context)
    return ferrule.load(model, context=context)


def run(model, feeds, *, context=None, seed=None, **options):
    """The outputs of a ModelProto, a path or a Graph, in NumPy's terms. `options` go to `ferrule.compile`."""
    graph = model if isinstance(model, ferrule.Graph) else load(model, context)
    return [output.numpy() for output in ferrule.compile(graph, **options).run(feeds, seed=seed)]


def run_node(op, *inputs, context=None, optimize=True, **attrs):
    """The outputs of `one_node`."""
    return run(*one_node(op, *inputs, **attrs), context=context, optimize=optimize)


def inferred(op, *inputs, context=None, **attrs):
    """The types of the outputs of `one_node`, as text such as "float32[n,3]"."""
    return [output.type for output in load(one_node(op, *inputs, **attrs)[0], context).outputs]


def steps(model, feeds, context=None, **options):
    """The ops, without their domains, whose kernels a call runs."""
    profile = ferrule.Profile()
    ferrule.compile(load(model, context), **options).run(feeds, profile=profile)
    return [row.op.rpartition("::")[2] for row in profile.rows if row.plugin]


def onnxruntime_session(model, *, optimize=False):
    """With exact int8 arithmetic, one thread, and by default the graph as it is written."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.add_session_config_entry("session.x64quantprecision", "1")
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def run_onnxruntime(model, feeds):
    return onnxruntime_session(model).run(None, feeds)


def run_reference(model, feeds):
    """The outputs according to `onnx.reference`."""
    from onnx.reference import ReferenceEvaluator

    return ReferenceEvaluator(model if isinstance(model, onnx.ModelProto) else str(model)).run(None, feeds)


# Comparing


def assert_close(actual, expected, *, rtol=1e-4, atol=1e-5, exact_integers=True, where="result"):
    """Compares arrays, or lists of them, in shape, dtype and values. NaNs are equal."""
    if expected is None:
        assert actual is None, f"{where} should be empty"
    elif isinstance(expected, list | tuple):
        assert isinstance(actual, list | tuple), f"{where} should be a list"
        assert len(actual) == len(expected), f"{where} has the wrong length"
        for i, pair in enumerate(zip(actual, expected)):
            assert_close(*pair, rtol=rtol, atol=atol, exact_integers=exact_integers, where=f"{where}[{i}]")
    else:
        actual, expected = np.asarray(actual), np.asarray(expected)
        expected = expected.astype(object) if expected.dtype.kind in "UT" else expected
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), f"{where} has the wrong type"
        if expected.dtype == object or (exact_integers and expected.dtype.kind in "biu"):
            np.testing.assert_array_equal(actual, expected, where)
        else:
            np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol, atol, err_msg=where)


def assert_matches(outputs, expected, where="outputs"):
    """Each output is within 1e-4 of its largest magnitude."""
    for i, (output, reference) in enumerate(zip(outputs, expected, strict=True)):
        assert_close(output, reference, rtol=0, atol=1e-4 * np.abs(reference).max(), where=f"{where}[{i}]")


def assert_imports_work_together(modules):
    """In a new interpreter that imports `modules` in this order, each of them computes, and survives an exception."""
    code = f"""if True:
        import contextlib, tempfile, {modules}, numpy as np
        x = np.ones(2, np.float32)
        with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
            ferrule.trace(lambda x: x + x, x).save(file.name)
            onnx.checker.check_model(file.name)
            session, op = onnxruntime.InferenceSession(file.name), ferrule.compile(ferrule.load(file.name))
        calls = [op, lambda x: session.run(None, dict(x=x))[0]]
        calls += [lambda x: torch.from_dlpack(op(torch.tensor(x) + torch.zeros(2)))] * ("torch" in globals())
        for call in calls:
            with contextlib.suppress(Exception):
                call(np.ones(3, np.float32))
            assert call(x).tolist() == [2, 2]
    """
    subprocess.run([sys.executable, "-c", code], check=True)


def check(model, feeds, *, reference="onnxruntime", rtol=1e-4, atol=1e-5, **options):
    """Compares Ferrule, with optimisation off and on, with "onnxruntime", "onnx" or a list of expected outputs.

    Returns Ferrule's outputs. `options` go to `run`.
    """
    if isinstance(reference, str):
        reference = {"onnxruntime": run_onnxruntime, "onnx": run_reference}[reference](model, feeds)
    for optimize in (False, True):
        outputs = run(model, feeds, optimize=optimize, **options)
        assert_close(outputs, reference, rtol=rtol, atol=atol, where=f"with optimize={optimize}, outputs")
    return outputs


def check_op(op, *inputs, reference="onnxruntime", rtol=1e-4, atol=1e-5, context=None, **attrs):
    """`check` on `one_node`."""
    return check(*one_node(op, *inputs, **attrs), reference=reference, rtol=rtol, atol=atol, context=context)


def _names(names):
    return names.split() if isinstance(names, str) else list(names)


def _element_type(dtype):
    dtype = np.dtype(object if isinstance(dtype, str) and dtype == "string" else dtype)
    return onnx.TensorProto.STRING if dtype.kind in "OSTU" else helper.np_dtype_to_tensor_dtype(dtype.newbyteorder("="))


def _attribute(name, value):
    if isinstance(value, np.ndarray):
        value = numpy_helper.from_array(value)
    elif isinstance(value, np.dtype | type):
        value = _element_type(value)
    empty = isinstance(value, list | tuple) and not value
    return helper.make_attribute(name, value, attr_type=onnx.AttributeProto.INTS if empty else None)


def _value_infos(values):
    if isinstance(values, dict):
        return [helper.make_value_info(name, type_of(value)) for name, value in values.items()]
    return [helper.make_empty_tensor_value_info(name) for name in _names(values)]


def _walk(nodes):
    for outer in nodes:
        yield outer
        for attribute in outer.attribute:
            yield from _walk(attribute.g.node)


def _first_opset(op_type):
    versions = range(OPSET, onnx.defs.onnx_opset_version() + 1)
    return next((version for version in versions if onnx.defs.has(op_type, version, "")), OPSET)


def endless_model():
    """A Loop that negates the scalar `start` for ever."""
    scalar = {"i": typed("int64"), "go": typed("bool"), "x": typed("float32")}
    body = make_graph([node("Neg", "x", "next"), node("Identity", "go", "again")], scalar, "again next")
    loop = node("Loop", ["", "yes", "start"], "y", body=body)
    return make_model([loop], {"start": typed("float32")}, "y", {"yes": True})
