"""The exceptions of `onnxruntime.capi.onnxruntime_pybind11_state`."""

__all__ = [
    "EPFail",
    "Fail",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "NoSuchFile",
    "NotImplemented",
    "RuntimeException",
]


class _Status(Exception):
    status = ""

    def __str__(self) -> str:
        return f"[ONNXRuntimeError] : {self.status} : {super().__str__()}"


class Fail(_Status):
    """A failure that fits no other class, or a run that was terminated."""

    status = "1 : FAIL"


class InvalidArgument(_Status):
    """An input has the wrong name, dtype or shape, or an output has the wrong name."""

    status = "2 : INVALID_ARGUMENT"


class NoSuchFile(_Status):
    """The model's path does not exist."""

    status = "3 : NO_SUCHFILE"


class RuntimeException(_Status):
    """Ferrule never raises this. It exists for code that catches it."""

    status = "6 : RUNTIME_EXCEPTION"


class InvalidProtobuf(_Status):
    """The model's file is damaged, or is not in the expected format."""

    status = "7 : INVALID_PROTOBUF"


class NotImplemented(_Status):
    """Ferrule does not support what the model or the option needs."""

    status = "9 : NOT_IMPLEMENTED"


class InvalidGraph(_Status):
    """The session needs an op, a plugin or a pass that was not found."""

    status = "10 : INVALID_GRAPH"


class EPFail(_Status):
    """Ferrule never raises this. It exists for code that catches it."""

    status = "11 : EP_FAIL"
