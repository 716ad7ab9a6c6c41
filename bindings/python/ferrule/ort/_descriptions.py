"""A model's inputs, outputs and metadata, in ONNX Runtime's words."""

from __future__ import annotations

from dataclasses import dataclass

import ferrule
from ferrule._types import DTYPE_NAMES

_NO_VERSION = 2**63 - 1
_CONTAINERS = {"sequence": "seq({})", "optional": "optional({})", "optional_sequence": "optional(seq({}))"}


def tensor_type(dtype_code: int) -> str:
    name = DTYPE_NAMES.get(dtype_code, "undefined").replace("_", "")
    return f"tensor({ {'float32': 'float', 'float64': 'double'}.get(name, name) })"


@dataclass(frozen=True)
class NodeArg:
    """Describes an input or an output of a model."""

    name: str
    type: str  # In ONNX's notation, such as "tensor(float)".
    shape: list[int | str | None]  # A symbolic dim is its name, and an unknown dim is None.

    @staticmethod
    def of(value: ferrule.Value) -> NodeArg:
        """Describes a value of one of Ferrule's graphs. ONNX Runtime has no such method."""
        type = tensor_type(value.dtype_code)
        if value.kind.endswith("_map"):
            type = f"map({'int64' if value.kind == 'int_map' else 'string'},{type})"
            return NodeArg(value.name, f"seq({type})" if len(value.shape or ()) == 2 else type, [])
        shape = [None if isinstance(dim, str) and "?" in dim else dim for dim in value.shape or ()]
        return NodeArg(value.name, _CONTAINERS.get(value.kind, "{}").format(type), shape)


class ModelMetadata:
    """The descriptive fields of an ONNX model, as `InferenceSession.get_modelmeta` returns them."""

    def __init__(self, metadata: dict[str, str]) -> None:
        self.producer_name = metadata.get("onnx.producer_name", "")
        self.domain = metadata.get("onnx.domain", "")
        self.description = metadata.get("onnx.doc_string", "")
        self.graph_name = metadata.get("onnx.graph_name", "")
        self.graph_description = ""  # Ferrule does not read it.
        self.version = int(metadata.get("onnx.model_version", _NO_VERSION))
        own = ("producer_name", "producer_version", "domain", "doc_string", "graph_name", "model_version")
        hidden = ("onnx.output_type.", *(f"onnx.{key}" for key in own))
        self.custom_metadata_map = {key: text for key, text in metadata.items() if not key.startswith(hidden)}
