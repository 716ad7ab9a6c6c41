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
    status = "1 : FAIL"


class InvalidArgument(_Status):
    status = "2 : INVALID_ARGUMENT"


class NoSuchFile(_Status):
    status = "3 : NO_SUCHFILE"


class RuntimeException(_Status):
    status = "6 : RUNTIME_EXCEPTION"


class InvalidProtobuf(_Status):
    status = "7 : INVALID_PROTOBUF"


class NotImplemented(_Status):
    status = "9 : NOT_IMPLEMENTED"


class InvalidGraph(_Status):
    status = "10 : INVALID_GRAPH"


class EPFail(_Status):
    status = "11 : EP_FAIL"
