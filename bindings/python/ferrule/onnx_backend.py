"""The `onnx.backend` API, with NumPy in and out. Keyword arguments go to `ferrule.compile`."""

from typing import Any

import numpy as np
import onnx
from onnx.backend import base

import ferrule

_NEWEST_OPSET = 29  # That the reader knows.


class BackendRep(base.BackendRep):
    """A compiled model, as `prepare` returns it."""

    def __init__(self, op: ferrule.CachedOp) -> None:
        self.op = op  # The cached op that runs the model.
        self._outputs = base.namedtupledict("Outputs", op.graph.output_names)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a list, a dict or one array. The result can be indexed by position or by name."""
        given = [inputs] if isinstance(inputs, np.ndarray | np.generic) else inputs
        return self._outputs(*(output.numpy() for output in self.op.run(given, **kwargs)))


class Backend(base.Backend):
    """Ferrule as a back end of the onnx package. The module also has its class methods as functions."""

    @classmethod
    def prepare(
        cls, model: onnx.ModelProto, device: str = "CPU", context: ferrule.Context | None = None, **kwargs: Any
    ) -> BackendRep:
        """Loads and compiles a model. Further keywords go to `ferrule.compile`."""
        graph = ferrule.load(model.SerializeToString(), format="onnx", context=context)
        return BackendRep(ferrule.compile(graph, device=device.lower(), **kwargs))

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """Runs the node at the keyword `opset_version`, or else in the newest form that Ferrule has."""
        names = [name for name in node.input if name]
        if not isinstance(inputs, dict):
            if len(inputs) != len(names):
                raise ferrule.InvalidArgumentError(f"{len(inputs)} arrays were given for the inputs {names}")
            inputs = dict(zip(names, inputs))
        untyped = onnx.helper.make_empty_tensor_value_info
        outputs = [untyped(name) for name in node.output if name]
        graph = onnx.helper.make_graph([node], node.op_type, [untyped(name) for name in inputs], outputs)
        version = kwargs.pop("opset_version", 1 if node.domain else min(onnx.defs.onnx_opset_version(), _NEWEST_OPSET))
        model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid(node.domain, version)])
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Returns whether the device is the CPU, or one that the default context has loaded."""
        return device.lower().partition(":")[0] in {"cpu", *ferrule.default_context().devices()}


is_compatible = Backend.is_compatible  # Inherited from the onnx package, whose version accepts every model.
prepare = Backend.prepare  # Loads and compiles a model.
run_model = Backend.run_model  # Prepares a model and runs it once.
run_node = Backend.run_node  # Runs one node.
supports_device = Backend.supports_device  # Whether a device is available.
