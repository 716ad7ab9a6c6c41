"""Functions, their documentation and their stubs, from the schemas of ops."""

from __future__ import annotations

import keyword
import re
import textwrap
from collections.abc import Callable, Iterator
from inspect import Parameter, Signature
from typing import Any

from ferrule._apply import active_editor, apply
from ferrule._catalog import AttrInfo, OpInfo, PortInfo
from ferrule._context import default_context

_ANNOTATIONS = {"int": "int", "float": "float", "string": "str", "bytes": "bytes", "array": "Any", "graph": "Any"}
_ANNOTATIONS |= {"ints": "Sequence[int]", "floats": "Sequence[float]", "strings": "Sequence[str]"}


class _Text(str):
    """An annotation that prints as it is."""

    __repr__ = str.__str__


class Domain:
    """The ops of one domain in the default context, and the domains whose names go on from its own."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        context, op = default_context(), f"{self._name}::{name}".removeprefix("::")
        cache = context._record.functions
        if op not in cache:
            if schema := context.schema(op):
                cache[op] = function_for(schema)
            elif name in dir(self):
                cache[op] = Domain(f"{self._name}.{name}".removeprefix("."))
            else:
                similar = [schema.op for schema in context.ops() if schema.name.lower() == name.lower()]
                hint = f"; did you mean ops.{similar[0].replace('::', '.')}?" if similar else ""
                if name.islower() and not similar:  # Ops start with a capital, and domains do not.
                    domain = op.replace("::", ".")
                    hint = f" or the domain {domain}; call ferrule.load_plugin first, even for Ferrule's own plugins"
                raise AttributeError(f"no loaded plugin provides the op {op}{hint}")
        return cache[op]

    def __dir__(self) -> list[str]:
        prefix = f"{self._name}.".removeprefix(".")
        paths = (schema.op.replace("::", ".") for schema in default_context().ops())
        public = (path for path in paths if not path.startswith("ferrule.internal."))
        return sorted({path.removeprefix(prefix).partition(".")[0] for path in public if path.startswith(prefix)})

    def __repr__(self) -> str:
        return f"<the ops of {self._name}>"


def identifier(name: str) -> str:
    """A name as a Python parameter: "lambda" is "lambda_"."""
    name = re.sub(r"\W|^(?=\d)|^$", "_", name)
    return f"{name}_" if keyword.iskeyword(name) else name


def function_for(schema: OpInfo) -> Callable[..., Any]:
    signature = _signature(schema)
    names = list(signature.parameters)
    input_names, attr_names = names[: len(schema.inputs)], names[len(schema.inputs) :]

    def function(*args: Any, **kwargs: Any) -> Any:
        try:
            given = signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"{schema.name}{signature}: {error}") from None
        inputs: list[Any] = []
        for port, name in zip(schema.inputs, input_names):
            inputs += given.get(name, ()) if port.variadic else [given.get(name)]
        while inputs and inputs[-1] is None:
            inputs.pop()
        attrs = {attr.name: given[name] for attr, name in zip(schema.attrs, attr_names) if name in given}
        count = given.get("output_count") or _output_count(schema, inputs, attrs)
        seed = None if "seed" in attrs else given.get("seed")
        outputs = apply(schema.op, inputs, attrs, count, record=active_editor.get() is not None, seed=seed)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    function.__name__ = function.__qualname__ = schema.name
    function.__module__ = "ferrule.ops"
    function.__doc__ = _documentation(schema)
    function.__signature__ = signature  # type: ignore[attr-defined]
    return function


def stubs() -> str:
    """The text of `ops.pyi`, for what the default context has loaded."""
    head = "from collections.abc import Sequence\nfrom typing import Any\n\ndef __getattr__(name: str) -> Any: ...\n"
    return head + "".join(_declarations(Domain("")))


def _declarations(domain: Domain) -> Iterator[str]:
    for name in dir(domain):
        member = getattr(domain, name)
        if isinstance(member, Domain):
            yield f"\nclass {identifier(name)}:" + textwrap.indent("".join(_declarations(member)), "    ")
        else:
            doc = member.__doc__.replace("\\", "\\\\").replace('"', '\\"')
            body = textwrap.indent(f'"""{doc}\n"""\n', "    ")
            decorator = "@staticmethod\n" if domain._name else ""
            yield f"\n{decorator}def {identifier(name)}{member.__signature__}:\n{body}"


def _output_count(schema: OpInfo, inputs: list[Any], attrs: dict[str, Any]) -> int | None:
    """None if it follows from a subgraph."""
    if not schema.outputs[-1].variadic:
        return max(sum(not port.optional for port in schema.outputs), 1)
    if any(attr.type == "graph" for attr in schema.attrs):
        return None
    if schema.op == "Split":
        return attrs.get("num_outputs") or (len(inputs[1]) if len(inputs) > 1 else 1)
    return len(schema.outputs)


def _signature(schema: OpInfo) -> Signature:
    parameters: dict[str, Parameter] = {}

    def add(name: str, kind: Any, annotation: str, default: Any = Parameter.empty) -> None:
        name = identifier(name)
        while name in parameters:
            name += "_"
        annotation += " | None" if default is None and annotation != "Any" else ""
        parameters[name] = Parameter(name, kind, default=default, annotation=_Text(annotation))

    for i, port in enumerate(schema.inputs):
        kind = Parameter.VAR_POSITIONAL if port.variadic else Parameter.POSITIONAL_OR_KEYWORD
        may_be_omitted = (
            port.optional and not port.variadic and all(p.optional or p.variadic for p in schema.inputs[i:])
        )
        add(port.name, kind, "Any", None if may_be_omitted else Parameter.empty)
    for attr in schema.attrs:
        add(attr.name, Parameter.KEYWORD_ONLY, _ANNOTATIONS[attr.type], _default(attr))
    if any(port.optional or port.variadic for port in schema.outputs):
        add("output_count", Parameter.KEYWORD_ONLY, "int", None)
    if schema.random and "seed" not in parameters:
        add("seed", Parameter.KEYWORD_ONLY, "int", None)
    return Signature(list(parameters.values()), return_annotation=_Text("Any"))


def _default(attr: AttrInfo) -> Any:
    """As it is shown. What is not given is never passed, so the host applies the exact default."""
    if attr.required:
        return Parameter.empty
    if isinstance(attr.default, float):
        return float(f"{attr.default:.7g}") if abs(attr.default) < float("inf") else _Text("...")
    return _Text("...") if attr.type in ("array", "graph") and attr.default is not None else attr.default


def _documentation(schema: OpInfo) -> str:
    def port_line(port: PortInfo) -> str:
        notes = ["optional"] * port.optional + ["any number"] * port.variadic
        notes += [] if port.kinds == ("dense",) else [" or ".join(port.kinds)]
        notes.append(" or ".join(port.dtypes) if len(port.dtypes) <= 4 else f"{len(port.dtypes)} dtypes")
        return f"    {identifier(port.name)} ({'; '.join(notes)}){': ' * bool(port.doc)}{port.doc}"

    attr_lines = [f"    {identifier(a.name)} ({a.type}){': ' * bool(a.doc)}{a.doc}" for a in schema.attrs]
    lines = [schema.doc or schema.op, "", "Args:", *map(port_line, schema.inputs), *attr_lines]
    lines += ["", "Returns:", *map(port_line, schema.outputs)]
    return "\n".join([*lines, "", f"{schema.op}, version {schema.version}, from the plugin {schema.plugin}."])
