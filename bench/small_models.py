"""Models of a few nodes with random weights, which the benchmarks make up."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper


class SmallModel:
    """Its inputs and its one output are float32."""

    def __init__(self) -> None:
        self.graph = helper.make_graph([], "small", [], [])
        self.rng = np.random.default_rng(0)

    def input(self, *dims: int | str) -> str:
        name = f"x{len(self.graph.input)}"
        self.graph.input.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, dims))
        return name

    def constant(self, value: Any) -> str:
        name = f"c{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def weights(self, *dims: int) -> str:
        """So small that a sum of products over all but the first axis keeps the size of its terms."""
        return self.constant((self.rng.standard_normal(dims) / np.sqrt(np.prod(dims[1:]))).astype(np.float32))

    def add(self, op: str, *inputs: str, **attrs: Any) -> str:
        domain, _, op_type = op.rpartition("::")
        name = f"v{len(self.graph.node)}"
        self.graph.node.append(helper.make_node(op_type, inputs, [name], domain=domain, **attrs))
        return name

    def save(self, path: Path) -> Path:
        """The last node gives the output."""
        output = self.graph.node[-1].output[0]
        self.graph.output.append(helper.make_tensor_value_info(output, onnx.TensorProto.FLOAT, None))
        domains = {node.domain for node in self.graph.node} - {""}
        imports = [helper.make_opsetid("", 21), *(helper.make_opsetid(domain, 1) for domain in domains)]
        onnx.save(helper.make_model(self.graph, opset_imports=imports, ir_version=10), path)
        return path
