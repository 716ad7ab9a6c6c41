"""Writes docs/python-reference.md from the source of the package. It imports none of it, and so needs no build.

The compiled module is read from its stub. An attribute is described by the comment at the end of its line.
"""

import ast
import io
import re
import textwrap
import tokenize
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SOURCES = ROOT / "bindings" / "python"
PAGE = ROOT / "docs" / "python-reference.md"

ORDER = ["ferrule", "ferrule.ops", "ferrule.training", "ferrule.ort", "ferrule.ort.errors"]  # Any other module follows.

INTRODUCTION = """\
# Python reference

This page lists the public names of the package `ferrule`. To learn how they fit together, start with
[Python](python.md). The [last section](#type-aliases) explains the aliases that signatures use, such as `Path`.
`./dev run python tools/generate_python_reference.py` writes this page from [the source](../bindings/python/ferrule).

| Module | Subject |
|---|---|
"""


@dataclass(frozen=True)
class Definition:
    """A name, and the statement that defines it."""

    name: str
    module: str
    node: ast.stmt

    @property
    def doc(self) -> str:
        if isinstance(self.node, ast.ClassDef | ast.FunctionDef):
            return ast.get_docstring(self.node) or ""
        return comments_of(self.module).get(self.node.end_lineno or 0, "")

    @property
    def is_method(self) -> bool:
        return isinstance(self.node, ast.FunctionDef) and "property" not in map(ast.unparse, self.node.decorator_list)


def path_of(module: str) -> Path | None:
    stem = SOURCES.joinpath(*module.split("."))
    return next(filter(Path.exists, [stem / "__init__.py", stem.with_suffix(".py"), stem.with_suffix(".pyi")]), None)


@cache
def source_of(module: str) -> str:
    path = path_of(module)
    return path.read_text() if path else ""


@cache
def tree_of(module: str) -> ast.Module:
    return ast.parse(source_of(module))


@cache
def comments_of(module: str) -> dict[int, str]:
    tokens = tokenize.generate_tokens(io.StringIO(source_of(module)).readline)
    return {token.start[0]: token.string.lstrip("# ") for token in tokens if token.type == tokenize.COMMENT}


def statements(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """The statements that a type checker sees."""
    for node in body:
        yield from node.body if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING" else [node]


def names_defined_by(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.ClassDef | ast.FunctionDef):
        return [node.name]
    targets = node.targets if isinstance(node, ast.Assign) else [node.target] if isinstance(node, ast.AnnAssign) else []
    return [name.id for target in targets for name in getattr(target, "elts", [target]) if isinstance(name, ast.Name)]


def resolve(module: str, name: str) -> Definition | None:
    """Follows imports to a definition in the package. `name` may be dotted. A module has no definition."""
    first, _, rest = name.partition(".")
    for node in statements(tree_of(module).body):
        if isinstance(node, ast.ImportFrom) and node.module:
            for imported in (alias.name for alias in node.names if (alias.asname or alias.name) == first):
                if path_of(submodule := f"{node.module}.{imported}"):
                    return resolve(submodule, rest)
                return resolve(node.module, imported)
        elif name in names_defined_by(node):
            return Definition(name, module, node)
    return None


@cache
def public_modules() -> list[str]:
    paths = (path.relative_to(SOURCES).with_suffix("") for path in (SOURCES / "ferrule").rglob("*.py"))
    names = (".".join(path.parts).removesuffix(".__init__") for path in paths)
    return ORDER + sorted(name for name in names if "._" not in name and name not in ORDER)


@cache
def exports_of(module: str) -> dict[str, Definition]:
    """What `__all__` lists, or else all that the module defines with no leading underscore."""
    listed = resolve(module, "__all__")
    if listed and isinstance(listed.node, ast.Assign):
        names = ast.literal_eval(listed.node.value)
    else:
        names = [name for node in tree_of(module).body for name in names_defined_by(node) if name[0] != "_"]
    return {name: found for name in sorted(names, key=str.lower) if (found := resolve(module, name))}


def is_exported(definition: Definition) -> bool:
    return any(definition in exports_of(module).values() for module in public_modules())


def bases_of(owner: Definition) -> Iterator[Definition | str]:
    """Its base classes and, through those that are private, theirs. A public or foreign one is given by its name."""
    for base in map(ast.unparse, getattr(owner.node, "bases", [])):
        found = resolve(owner.module, base)
        if found is None or is_exported(found):
            yield base
        else:
            yield from [found, *bases_of(found)]


def own_members(owner: Definition) -> Iterator[Definition]:
    for node in statements(getattr(owner.node, "body", [])):
        decorators = [ast.unparse(decorator) for decorator in getattr(node, "decorator_list", [])]
        is_unpacking = isinstance(node, ast.Assign) and isinstance(node.value, ast.Tuple)  # The class describes these.
        if "overload" not in decorators and not is_unpacking:
            yield from (Definition(name, owner.module, node) for name in names_defined_by(node))
        if isinstance(node, ast.FunctionDef) and node.name == "__init__":
            for statement in node.body:
                if attribute := re.match(r"self\.(\w+)(:| =)", ast.unparse(statement)):
                    yield Definition(attribute[1], owner.module, statement)


def members_of(owner: Definition) -> list[Definition]:
    """The public members, with those of private bases. A special method counts if it has a docstring."""
    members: dict[str, Definition] = {}
    for source in [owner, *(base for base in bases_of(owner) if isinstance(base, Definition))]:
        for member in own_members(source):
            if member.name not in members or not members[member.name].doc:
                members[member.name] = member if member.doc else members.get(member.name, member)
    return [m for m in members.values() if m.name[0] != "_" or (m.name.endswith("__") and m.is_method and m.doc)]


def markdown(doc: str) -> str:
    """A docstring, in which "Args:" becomes a list and an indented paragraph becomes a code block."""
    paragraphs = []
    for text in doc.split("\n\n"):
        if text.startswith("Args:\n"):
            text = re.sub(r"^(\w+):", r"- `\1`:", textwrap.dedent(text.removeprefix("Args:\n")), flags=re.MULTILINE)
        paragraphs.append(fenced(textwrap.dedent(text)) if text.startswith("    ") else text)
    return "\n\n".join(paragraphs)


def fenced(code: str) -> str:
    return f"```python generated\n{code}\n```"


def signature(function: Definition) -> str:
    """As it is in the source, without the body."""
    node = function.node
    assert isinstance(node, ast.FunctionDef)
    first = node.decorator_list[0].lineno if node.decorator_list else node.lineno
    text = textwrap.dedent("\n".join(source_of(function.module).splitlines()[first - 1 : node.body[0].lineno]))
    header = re.match(r".*?\) -> [^:]+", text, re.DOTALL)
    assert header, f"{function.name} has no return annotation"
    return header[0].replace("_native.", "")


def attribute_text(attribute: Definition) -> str:
    """Its name, and its annotation and default where the source has them."""
    node = attribute.node
    annotation = getattr(node, "returns", None) or getattr(node, "annotation", None)
    text = attribute.name + (f": {ast.unparse(annotation)}" if annotation else "")
    default = getattr(node, "value", None) if names_defined_by(node) else None  # Not what `__init__` assigns.
    return f"{text} = {ast.unparse(default)}" if default else text


def class_parts(title: str, owner: Definition) -> Iterator[str]:
    assert isinstance(owner.node, ast.ClassDef)
    bases = ", ".join(base for base in bases_of(owner) if isinstance(base, str))
    decorators = "".join(f"@{ast.unparse(decorator)}\n" for decorator in owner.node.decorator_list)
    yield fenced(f"{decorators}class {owner.name}" + (f"({bases})" if bases else ""))
    yield markdown(owner.doc)
    members = members_of(owner)
    if attributes := [member for member in members if not member.is_method]:
        yield "\n".join(
            f"- `{attribute_text(member)}`" + (f": {' '.join(member.doc.split())}" if member.doc else "")
            for member in attributes
        )
    for method in sorted((member for member in members if member.is_method), key=lambda m: m.name != "__init__"):
        yield from [f"#### `{title}.{method.name}`", fenced(signature(method)), markdown(method.doc)]


def module_parts(module: str) -> Iterator[str]:
    yield from [f"## `{module}`", markdown(ast.get_docstring(tree_of(module)) or "")]
    exports = exports_of(module)
    yield ", ".join(f"[`{name}`](#{(module + name).replace('.', '').lower()})" for name in exports)
    for name, definition in exports.items():
        yield f"### `{module}.{name}`"
        if isinstance(definition.node, ast.ClassDef):
            yield from class_parts(name, definition)
        elif definition.is_method:
            yield from [fenced(signature(definition)), markdown(definition.doc)]
        else:
            yield from [fenced(attribute_text(Definition(name, definition.module, definition.node))), definition.doc]


def public_definitions() -> Iterator[tuple[str, Definition]]:
    """All that the page lists, each with its full name."""
    for module in public_modules():
        for name, definition in exports_of(module).items():
            yield f"{module}.{name}", definition
            if isinstance(definition.node, ast.ClassDef):
                yield from ((f"{module}.{name}.{member.name}", member) for member in members_of(definition))


def type_aliases() -> list[str]:
    """The assignments that define the aliases in public signatures."""
    aliases = set()
    for _, function in public_definitions():
        for name in (
            re.findall(r"\b[A-Z]\w*", signature(function)) if isinstance(function.node, ast.FunctionDef) else []
        ):
            if (found := resolve(function.module, name)) and isinstance(found.node, ast.Assign):
                aliases.add(ast.unparse(found.node))
    return sorted(aliases)


def render() -> str:
    contents = ""
    parts: list[str] = []
    for module in public_modules():
        subject = (ast.get_docstring(tree_of(module)) or "").partition("\n\n")[0]
        contents += f"| [`{module}`](#{module.replace('.', '')}) | {subject} |\n"
        parts += module_parts(module)
    parts += ["## Type aliases", "The package does not export these.", fenced("\n".join(type_aliases()))]
    return INTRODUCTION + contents + "".join(f"\n{text}\n" for text in parts if text)


if __name__ == "__main__":
    PAGE.write_text(render())
