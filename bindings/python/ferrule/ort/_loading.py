"""From a session's arguments to its graph."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager

import ferrule
from ferrule._files import Source
from ferrule.ort import errors
from ferrule.ort._options import SessionOptions

_ERRORS: dict[type[ferrule.Error], type[Exception]] = {
    ferrule.CorruptError: errors.InvalidProtobuf,
    ferrule.NotFoundError: errors.InvalidGraph,
    ferrule.UnsupportedError: errors.NotImplemented,
}


@contextmanager
def translating_errors() -> Iterator[None]:
    try:
        yield
    except ferrule.Error as error:
        raise _ERRORS.get(type(error), errors.Fail)(str(error)) from error


def load_graph(source: Source, options: SessionOptions) -> ferrule.Graph:
    if not isinstance(source, str | os.PathLike | bytes):
        raise TypeError(f"Unable to load from type '{type(source)}'")
    if not isinstance(source, bytes) and not os.path.exists(source):  # noqa: PTH110
        raise errors.NoSuchFile(f"Load model from {os.fspath(source)} failed. File doesn't exist")
    is_native = not isinstance(source, bytes) and os.fspath(source).endswith(".ferrule")
    graph = ferrule.load(source, format="" if is_native else "onnx", context=_context_for(options))
    if options._initializers:
        graph = _with_initializers(graph, options)
    if options._sizes:
        shaped = (value for value in graph.inputs if value.shape)
        graph = graph.infer({x.name: [options._sizes.get(str(dim)) for dim in x.shape or ()] for x in shaped})
    return graph


def _context_for(options: SessionOptions) -> ferrule.Context:
    """Sessions share the default context and its plugins, unless they bring plugins or libraries of their own."""
    plugins = [name for name in options._entries.get("ferrule.plugins", "").split(":") if name]
    # Ferrule's own library would only bring those plugins back to where they are.
    libraries = [path for path in options._libraries if not path.endswith("/libferrule_onnxruntime.so")]
    if not plugins and not libraries:
        return ferrule.default_context()
    context = ferrule.Context(threads=options.intra_op_num_threads)
    for library in [*plugins, *["ort_ops"] * bool(libraries), *libraries]:
        context.load_plugin(library)
    return context


def _with_initializers(graph: ferrule.Graph, options: SessionOptions) -> ferrule.Graph:
    """As in ONNX Runtime, a name that the model does not have is passed over, since sessions share their options."""
    values = {x.name: options._initializers[x.name] for x in graph.constants if x.name in options._initializers}
    holder = ferrule.compile(graph, optimize=False, parameters=values)
    holder.set_parameters(values)
    return holder.export(graph)
