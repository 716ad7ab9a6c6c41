"""Descriptions of what a context has loaded."""

from typing import Any, NamedTuple

from ferrule._types import DTYPE_NAMES, KINDS

ATTR_TYPES = ("int", "float", "string", "ints", "floats", "strings", "bytes", "array", "graph")  # Numbered from 1.


class PortInfo(NamedTuple):
    """An input or output of an op."""

    name: str
    doc: str
    dtypes: tuple[str, ...]
    kinds: tuple[str, ...]
    optional: bool
    variadic: bool
    dtype_group: int = 0  # Ports with the same group, unless that is 0, have the same dtype.


class AttrInfo(NamedTuple):
    """An attribute of an op, or an option of a pass or a format."""

    name: str
    doc: str
    type: str
    required: bool
    default: Any


class OpInfo(NamedTuple):
    """An op's schema."""

    domain: str
    name: str
    version: int
    doc: str
    plugin: str
    inputs: tuple[PortInfo, ...]
    outputs: tuple[PortInfo, ...]
    attrs: tuple[AttrInfo, ...]
    pure: bool
    has_gradient: bool
    has_decomposition: bool
    random: bool
    stateful: bool

    @property
    def op(self) -> str:
        """The name as `run_op` and `Node.op` spell it, such as "Relu" or "com.example::Swish"."""
        return f"{self.domain}::{self.name}" if self.domain else self.name


class PassInfo(NamedTuple):
    name: str
    doc: str
    plugin: str
    options: tuple[AttrInfo, ...]
    default: bool


class FormatInfo(NamedTuple):
    name: str
    doc: str
    plugin: str
    options: tuple[AttrInfo, ...]
    suffixes: tuple[str, ...]


class PluginInfo(NamedTuple):
    name: str
    version: str
    path: str


def port(name: str, doc: str, dtypes: int, kinds: int, flags: int, group: int) -> PortInfo:
    """From the fields of an `frl_port`."""
    dtype_names = tuple(dtype for code, dtype in DTYPE_NAMES.items() if dtypes >> code & 1)
    kind_names = tuple(kind for code, kind in enumerate(KINDS) if kinds >> code & 1)
    return PortInfo(name, doc, dtype_names, kind_names, bool(flags & 1), bool(flags & 2), group)


def attribute(name: str, doc: str, type_code: int, flags: int, default: Any) -> AttrInfo:
    """From the fields of an `frl_attr`."""
    return AttrInfo(name, doc, ATTR_TYPES[type_code - 1], required=bool(flags & 1), default=default)
