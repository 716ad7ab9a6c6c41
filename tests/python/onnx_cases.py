"""The cases of ONNX's backend suite. The onnx package computes the node cases on import, and has files for the rest."""

import dataclasses
import functools
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

_READERS: dict[str, Any] = {
    "tensor_type": (onnx.TensorProto, numpy_helper.to_array),
    "sequence_type": (onnx.SequenceProto, numpy_helper.to_list),
    "optional_type": (onnx.OptionalProto, numpy_helper.to_optional),
}


@dataclasses.dataclass(frozen=True)
class Case:
    """A value is an array, a list of arrays for a sequence, or None for an empty optional."""

    kind: str
    name: str
    model: onnx.ModelProto
    inputs: list[Any]
    outputs: list[Any]
    rtol: float
    atol: float

    @property
    def opset(self) -> int:
        return max((entry.version for entry in self.model.opset_import if not entry.domain), default=0)

    @property
    def feeds(self) -> dict[str, Any]:
        return {value.name: given for value, given in zip(_fed_inputs(self.model), self.inputs, strict=True)}

    def write(self, parent: Path) -> Path:
        """Makes a folder for compare_devices, with the model and those inputs that are tensors."""
        folder = parent / self.name
        (folder / "test_data_set_0").mkdir(parents=True)
        onnx.save(self.model, folder / "model.onnx")
        for i, value in enumerate(self.inputs):
            if isinstance(value, np.ndarray):
                onnx.save_tensor(numpy_helper.from_array(value), folder / f"test_data_set_0/input_{i}.pb")
        return folder


@functools.cache
def shipped_cases() -> list[Case]:
    """Every case of the sets "node" and "simple", as the package has it."""
    with warnings.catch_warnings(action="ignore"):  # Some cases overflow on purpose.
        found = [case for kind in ("node", "simple") for case in load_model_tests(kind=kind)]
    return sorted(map(_converted, found), key=lambda case: (case.kind, case.name))


def poisoned(x: Any, value: float) -> Any:
    """A copy of an array with `value` for its first element, and for one in the middle."""
    x = x.copy()
    x.flat[:: x.size // 2 + 1] = value
    return x


def _fed_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    initialized = {tensor.name for tensor in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in initialized]


def _plain(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return None if value is None else np.asarray(value)


def _read_values(folder: Path, role: str, declared: Any) -> list[Any]:
    values = []
    for i, value in enumerate(declared):
        proto, convert = _READERS[value.type.WhichOneof("value")]
        values.append(convert(proto.FromString((folder / f"{role}_{i}.pb").read_bytes())))
    return values


def _converted(case: Any) -> Case:
    if case.model_dir is None:
        model, ((inputs, outputs),) = case.model, case.data_sets
    else:
        model = onnx.load(Path(case.model_dir) / "model.onnx")
        (folder,) = Path(case.model_dir).glob("test_data_set_*")
        inputs = _read_values(folder, "input", _fed_inputs(model))
        outputs = _read_values(folder, "output", model.graph.output)
    return Case(case.kind, case.name, model, _plain(list(inputs)), _plain(list(outputs)), case.rtol, case.atol)
