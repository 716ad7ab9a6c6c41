"""Descriptions of what a context has loaded."""

from typing import Any, NamedTuple

from ferrule._types import DTYPE_NAMES, KINDS

ATTR_TYPES = ("int", "float", "string", "ints", "floats", "strings", "bytes", "array", "graph")  # Numbered from 1.


class PortInfo(NamedTuple):
    """An input or output of an op."""

    name: str
    doc: str
    dtypes: tuple[str, ...]  # The names of the dtypes that it accepts.
    kinds: tuple[str, ...]  # The kinds of array that it accepts, such as "dense".
    optional: bool  # Whether a node may leave it out.
    variadic: bool  # Whether it stands for several values.
    dtype_group: int = 0  # Ports with the same group, unless that is 0, have the same dtype.


class AttrInfo(NamedTuple):
    """An attribute of an op, or an option of a pass or a format."""

    name: str
    doc: str
    type: str  # "int", "float", "string", "ints", "floats", "strings", "bytes", "array" or "graph".
    required: bool  # Whether it must be given.
    default: Any  # None if it has no default.


class OpInfo(NamedTuple):
    """An op's schema."""

    domain: str  # Empty for ONNX's default domain.
    name: str
    version: int  # The first version of the domain that has this form of the op.
    doc: str
    plugin: str  # The plugin that provides it.
    inputs: tuple[PortInfo, ...]
    outputs: tuple[PortInfo, ...]
    attrs: tuple[AttrInfo, ...]
    pure: bool  # Whether equal inputs give equal outputs, and nothing else happens.
    has_gradient: bool  # Whether it has a gradient rule of its own.
    has_decomposition: bool  # Whether it has a definition by other ops.
    random: bool  # Whether it draws random numbers.
    stateful: bool  # Whether it keeps state between calls.

    @property
    def op(self) -> str:
        """The name as `run_op` and `Node.op` spell it, such as "Relu" or "com.example::Swish"."""
        return f"{self.domain}::{self.name}" if self.domain else self.name


class PassInfo(NamedTuple):
    """A graph pass, as `Context.passes` lists it."""

    name: str
    doc: str
    plugin: str  # The plugin that provides it.
    options: tuple[AttrInfo, ...]
    default: bool  # Whether it runs without being requested.


class FormatInfo(NamedTuple):
    """A file format, as `Context.formats` lists it."""

    name: str
    doc: str
    plugin: str  # The plugin that provides it.
    options: tuple[AttrInfo, ...]
    suffixes: tuple[str, ...]  # The endings of its file names, such as ".onnx".


class PluginInfo(NamedTuple):
    """A loaded plugin, as `Context.plugins` lists it."""

    name: str
    version: str
    path: str  # The library that it was loaded from, if any.


def port(name: str, doc: str, dtypes: int, kinds: int, flags: int, group: int) -> PortInfo:
    """From the fields of an `frl_port`."""
    dtype_names = tuple(dtype for code, dtype in DTYPE_NAMES.items() if dtypes >> code & 1)
    kind_names = tuple(kind for code, kind in enumerate(KINDS) if kinds >> code & 1)
    return PortInfo(name, doc, dtype_names, kind_names, bool(flags & 1), bool(flags & 2), group)


def attribute(name: str, doc: str, type_code: int, flags: int, default: Any) -> AttrInfo:
    """From the fields of an `frl_attr`."""
    return AttrInfo(name, doc, ATTR_TYPES[type_code - 1], required=bool(flags & 1), default=default)
