"""Unoptimised ONNX Runtime, with the nodes that it cannot be trusted with spelt out in ops that it can."""

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

# ONNX Runtime skips a NaN in these ops, depending on its place, or lets it through a weight of 0.
CARELESS_WITH_NAN = {"MaxPool", "GlobalMaxPool", "ReduceMax", "Resize"}


class Refusal(Exception):
    """ONNX Runtime cannot load the model, or run it at this size."""


class Session:
    def __init__(self, model):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4
        options.enable_mem_pattern = options.enable_cpu_mem_arena = False
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            self._session = onnxruntime.InferenceSession(
                model.SerializeToString(), options, providers=["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:  # Its errors have no common base.
            raise Refusal(str(error)) from error

    def __call__(self, feeds):
        try:
            return self._session.run(None, feeds)
        except Exception as error:
            raise Refusal(str(error)) from error


def copy_of(model):
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy


def graphs_in(graph):
    """The graph and all of its subgraphs, the innermost first."""
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.type == attribute.GRAPH:
                yield from graphs_in(attribute.g)
    yield graph


def set_nodes(graph, nodes):
    holder = onnx.GraphProto(node=nodes)
    del graph.node[:]
    graph.node.extend(holder.node)


class Spelling:
    """The nodes that take the place of one."""

    def __init__(self, original):
        self.original, self.nodes = original, []

    def add(self, op, *inputs, **attrs):
        name = f"{self.original.output[0]}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], **attrs))
        return name

    def constant(self, value):
        return self.add("Constant", value=numpy_helper.from_array(np.asarray(value)))

    def like_original(self, op, *inputs):
        name = self.add(op, *inputs)
        self.nodes[-1].attribute.extend(self.original.attribute)
        return name

    def finish(self):
        self.nodes[-1].output[0] = self.original.output[0]
        return self.nodes


def spell_qlinear(s):
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, *bias = s.original.input
    op = s.original.op_type.removeprefix("QLinear")
    operands = [
        s.add("DequantizeLinear", x, x_scale, x_zero),
        s.add("DequantizeLinear", w, w_scale, w_zero, axis=0 if op == "Conv" else 1),
        *(s.add("DequantizeLinear", codes, s.add("Mul", x_scale, w_scale), axis=0) for codes in bias),
    ]
    s.add("QuantizeLinear", s.like_original(op, *operands), y_scale, y_zero)


def spell_integer(s):
    """The sums are far below 2^24, so float32 holds them exactly."""
    x, w, x_zero, w_zero = (s.add("Cast", name, to=TensorProto.FLOAT) for name in s.original.input)
    sums = s.like_original(s.original.op_type.removesuffix("Integer"), s.add("Sub", x, x_zero), s.add("Sub", w, w_zero))
    s.add("Cast", sums, to=TensorProto.INT32)


def spell_strict_nan(s):
    """An output is NaN exactly if it depends on one."""
    op, (x, *others) = s.original.op_type, s.original.input
    is_nan, zero = s.add("IsNaN", x), s.constant(np.float32(0))
    reached = s.add("Greater", s.like_original(op, s.add("Cast", is_nan, to=TensorProto.FLOAT), *others), zero)
    y = s.like_original(op, s.add("Where", is_nan, s.add("CastLike", zero, x), x), *others)
    s.add("Where", reached, s.add("CastLike", s.constant(np.float32(np.nan)), x), y)


# Without VNNI, ONNX Runtime's integer products saturate at 16 bits. It also lacks some mixes of int8 and uint8.
INTEGER_PRODUCTS = {
    "QLinearConv": spell_qlinear,
    "QLinearMatMul": spell_qlinear,
    "ConvInteger": spell_integer,
    "MatMulInteger": spell_integer,
}


def respell(graph, rules):
    nodes = []
    for node in graph.node:
        if node.op_type in rules:
            rules[node.op_type](spelling := Spelling(node))
            nodes += spelling.finish()
        else:
            nodes.append(node)
    if len(nodes) > len(graph.node):
        set_nodes(graph, nodes)


def widen_bfloat16(graph):
    """ONNX Runtime has no arithmetic in bfloat16."""
    for tensor in graph.initializer:
        if tensor.data_type == TensorProto.BFLOAT16:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))
    for node in graph.node:
        if node.op_type == "Cast" and node.attribute[0].i == TensorProto.BFLOAT16:
            node.attribute[0].i = TensorProto.FLOAT


def replace_twins(graph):
    for node in graph.node:
        if node.domain == "twin" and node.op_type == "MaxPool":
            node.attribute.extend(helper.make_attribute(name, [2, 2]) for name in ("kernel_shape", "strides"))
        node.domain = "" if node.domain == "twin" else node.domain


def runnable(model, *, strict_nan=False):
    """A model with the same meaning that ONNX Runtime computes correctly."""
    model = copy_of(model)
    rules = INTEGER_PRODUCTS | (dict.fromkeys(CARELESS_WITH_NAN, spell_strict_nan) if strict_nan else {})
    widen_bfloat16(model.graph)
    for graph in list(graphs_in(model.graph)):
        replace_twins(graph)
        respell(graph, rules)
    return model
