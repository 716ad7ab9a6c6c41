"""Runs a model through ctypes alone, on arrays from files, and writes its outputs to one file such as out.npz."""

import argparse
import ctypes
import os
import sys
from ctypes import POINTER, byref, c_char_p, c_int64, c_uint64, c_void_p
from typing import Any


class GraphInfo(ctypes.Structure):
    """The start of `frl_graph_info`, from <ferrule/graph.h>. The library fills in only `struct_size` bytes."""

    _fields_ = (
        ("struct_size", c_uint64),
        ("context", c_void_p),
        ("dim_table", c_void_p),
        ("inputs", c_void_p),
        ("input_count", c_int64),
        ("outputs", c_void_p),
        ("output_names", POINTER(c_char_p)),
        ("output_count", c_int64),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plugin", type=os.fsencode, action="append", default=[])
    parser.add_argument("model", type=os.fsencode)
    parser.add_argument("output", type=os.fsencode)
    parser.add_argument("inputs", type=os.fsencode, nargs="*", default=[])
    arguments = parser.parse_args()

    library = ctypes.CDLL(os.environ.get("FERRULE_LIBRARY", "libferrule.so.1"))
    library.frl_error_message.restype = c_char_p

    def call(name: str, *values: Any) -> None:
        """Every function that can fail returns an error, or NULL."""
        function = library[name]
        function.restype = c_void_p
        if error := c_void_p(function(*values)):
            message = library.frl_error_message(error).decode(errors="replace")
            library.frl_error_release(error)
            sys.exit(f"{parser.prog}: {message}")

    def new(name: str, *values: Any) -> c_void_p:
        """A new handle comes back through the last parameter."""
        call(name, *values, byref(handle := c_void_p()))
        return handle

    context = new("frl_context_create", None)
    for plugin in arguments.plugin:
        call("frl_context_load_plugin", context, plugin, None, None)
    graph = new("frl_graph_load", context, arguments.model, None)
    call("frl_graph_get_info", graph, byref(info := GraphInfo(struct_size=ctypes.sizeof(GraphInfo))))
    op = new("frl_graph_compile", graph, None)

    loaded = [new("frl_array_load", context, path, None, None) for path in arguments.inputs]
    inputs = (c_void_p * len(loaded))(*loaded)
    outputs = (c_void_p * info.output_count)()  # An output that starts as NULL receives a new array.
    call("frl_cached_op_run", op, None, inputs, c_int64(len(inputs)), outputs, c_int64(len(outputs)))
    call("frl_array_save", context, arguments.output, info.output_names, outputs, c_int64(len(outputs)), None)

    for array in (*inputs, *outputs):
        library.frl_array_release(c_void_p(array))
    library.frl_cached_op_release(op)
    library.frl_graph_release(graph)
    library.frl_context_release(context)


if __name__ == "__main__":
    main()
