"""Writes docs/cpp-reference.md from the headers of the C++ layer. Clang finds the declarations in them."""

import itertools
import json
import re
import shutil
import subprocess
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
INCLUDE = ROOT / "bindings" / "cpp" / "include"
HEADERS = INCLUDE / "ferrule"
PAGE = ROOT / "docs" / "cpp-reference.md"

# The order of reading: what an application needs, and then what a plugin needs. Any other header follows.
ORDER = ["api", "context", "dtype", "type", "array", "attr", "graph", "optimize", "cached_op", "run_op", "profile"]
ORDER += ["catalog", "editor", "axes", "option_text", "plugin", "op_builder", "rules", "kernel", "sample", "builder"]
ORDER += ["pass_builder", "format_builder", "host_kernels", "tile", "layout", "quantized", "traits"]

# Users name nothing in these. The last two are what `OpBuilder::formula` calls a formula with.
INNER_NAMESPACES = {"detail", "simd", "tracing"}

INTRODUCTION = """\
# C++ reference

The C++ layer is header-only, needs C++20, and is in the namespace `ferrule`. A function that fails throws
[`Error`](#error). Where a comment names something that starts with `frl_` or `FRL_`, the [C reference](c-reference.md)
has the full contract. A comment also covers the related declarations that follow it with no comment of their own.

| Include | For |
|---|---|
| `<ferrule/ferrule.hpp>` | A program that [runs models](running.md), and links against the library |
| `<ferrule/plugin.hpp>` | A [plugin](plugins.md), which links against nothing |
| `<ferrule/lowering.hpp>` | The lowering passes of a device's plugin |
| `<ferrule/cpp/option_text.hpp>` | Parsing passes and options from text, in addition to one of those |

This page leaves out the namespaces `detail`, `simd` and `tracing`, which your code has no need to name.
[Fast kernels](fast-kernels.md) lists what a formula may use. `./dev run python tools/generate_cpp_reference.py` writes
this page from [the headers](../bindings/cpp/include/ferrule).

| Header | Main names |
|---|---|
"""

FUNCTIONS = {"FunctionDecl", "CXXMethodDecl", "CXXConstructorDecl", "CXXConversionDecl"}
VARIABLES = {"VarDecl", "FieldDecl", "TypeAliasDecl"}
WRAPPERS = {"FriendDecl", "FunctionTemplateDecl", "ClassTemplateDecl", "VarTemplateDecl", "TypeAliasTemplateDecl"}
ENTITIES = {*FUNCTIONS, *VARIABLES, "CXXRecordDecl", "EnumDecl"}

Ast = dict[str, Any]  # A node, as `clang -ast-dump=json` prints it.


@dataclass
class Declaration:
    name: str
    kind: str
    header: Path
    line: int  # Of its first line, counted from 0.
    comment: str
    code: str  # Without a function's body, or a class's members.
    abi: int  # The least FRL_TARGET_ABI that shows it.
    members: list["Declaration"] = field(default_factory=list)
    parameters: list[str] = field(default_factory=list)  # Of a template.


def parse_headers() -> Iterator[Ast]:
    """Each block of the namespace `ferrule`."""
    clang = shutil.which("clang++")
    if clang is None:
        raise SystemExit("clang++ is not on PATH: run this with `./dev run`")
    folders = [INCLUDE, ROOT / "include" / "c_api", Path(clang).parents[1] / "include"]
    command = [clang, "-std=c++20", "-fsyntax-only", "-DFRL_TARGET_ABI=FRL_ABI_VERSION", *(f"-I{f}" for f in folders)]
    command += ["-Xclang=-skip-function-bodies", "-Xclang=-ast-dump=json", "-Xclang=-ast-dump-filter=ferrule"]
    unit = "".join(f'#include "{header}"\n' for header in sorted(HEADERS.rglob("*.hpp")))
    dump = subprocess.run([*command, "-xc++", "-"], input=unit, stdout=subprocess.PIPE, text=True, check=True).stdout
    file = ""

    def add_file(node: Ast) -> Ast:
        """Clang names a location's file only where it differs from that of the location before."""
        nonlocal file
        if "offset" in node:
            file = node.setdefault("file", file)
        return node

    for document in re.split(r"^(?=\{)", dump, flags=re.MULTILINE)[1:]:
        node = json.loads(document, object_hook=add_file)
        if (node["kind"], node.get("name")) == ("NamespaceDecl", "ferrule"):
            yield node


@cache
def lines_of(header: Path) -> list[str]:
    return header.read_text().splitlines(keepends=True)


def comment_at(header: Path, line: int) -> str:
    """The `///` lines above a line, or else the `///<` comment at its end."""
    lines = lines_of(header)
    above = itertools.takewhile(lambda text: text.lstrip().startswith("///"), reversed(lines[:line]))
    comment = "\n".join(text.strip()[4:] for text in reversed(list(above)))
    return comment or lines[line].partition("///<")[2].strip()


def abi_at(header: Path, line: int) -> int:
    guards = re.findall(r"^#if FRL_TARGET_ABI >= (\d+)|^#endif", "".join(lines_of(header)[:line]), re.MULTILINE)
    return int(guards[-1] or 1) if guards else 1


def text_before(text: str, ending: str) -> str:
    """The text up to the first match of `ending` that is outside parentheses and braces."""
    depth = 0
    for token in re.finditer(rf"(?P<end>{ending})|[(){{}}]", text):
        if token["end"] and depth == 0:
            return text[: token.start()].rstrip()
        depth += {"(": 1, "{": 1, ")": -1, "}": -1}.get(token[0], 0)
    raise ValueError(f"this declaration has no end: {text[:80]}")


def code_of(kind: str, text: str) -> str:
    """The declaration that `text` starts with, without its definition."""
    if kind == "CXXRecordDecl":
        code = text_before(text, r"\{")
    elif kind in FUNCTIONS:
        code = text_before(text, r"[{;]|\s:\s") + ";"
    else:
        code = text_before(text, ";") + ";"
        name, _, value = code.partition(" = ")
        if kind == "VarDecl" and "\n" in value:
            code = name + ";"
    return textwrap.dedent(re.sub(r'\[\[gnu::visibility\("hidden"\)\]\] ', "", code))


def declaration_of(node: Ast) -> Declaration | None:
    """None for what is no public declaration of its own, such as a forward declaration or a later definition."""
    entity, parameters = node, []
    while entity["kind"] in WRAPPERS:
        inner = entity.get("inner", [])
        parameters += [child.get("name", "") for child in inner if re.search("Template.*ParmDecl", child["kind"])]
        entity = next((child for child in inner if child["kind"] in ENTITIES | WRAPPERS), {"kind": ""})
    kind = entity["kind"]
    if kind not in ENTITIES or entity.get("isImplicit") or "offset" not in node["range"]["begin"]:
        return None
    is_class = kind == "CXXRecordDecl"
    if not entity.get("completeDefinition") if is_class else "previousDecl" in entity:
        return None
    header = Path(node["range"]["begin"]["file"])
    line = header.read_bytes().count(b"\n", 0, node["range"]["begin"]["offset"])
    return Declaration(
        name=entity["name"],
        kind=kind,
        header=header,
        line=line,
        comment=comment_at(header, line),
        code=code_of(kind, "".join(lines_of(header)[line:])),
        abi=abi_at(header, line),
        members=public_members(entity) if is_class else [],
        parameters=parameters,
    )


def public_members(record: Ast) -> list[Declaration]:
    members: dict[int, Declaration] = {}  # By line, since one line may declare several fields.
    is_public = record["tagUsed"] == "struct"
    for node in record.get("inner", []):
        if node["kind"] == "AccessSpecDecl":
            is_public = node["access"] == "public"
        elif is_public and (member := declaration_of(node)):
            members.setdefault(member.line, member)
    return list(members.values())


def declarations_in(namespace: Ast, scope: str = "") -> Iterator[Declaration]:
    for node in namespace.get("inner", []):
        if node["kind"] == "NamespaceDecl":
            yield from declarations_in(node, f"{scope}{node['name']}::")
        elif declaration := declaration_of(node):
            yield replace(declaration, name=scope + declaration.name)


def macros_in(header: Path) -> Iterator[Declaration]:
    """Those that have a comment. The others are their helpers."""
    for line, text in enumerate(lines_of(header)):
        if (macro := re.match(r"#define (\w+)\(.*?\)", text)) and (comment := comment_at(header, line)):
            yield Declaration(macro[1], "Macro", header, line, comment, macro[0], abi_at(header, line))


def with_hidden_base(record: Declaration, every: dict[str, Declaration]) -> Declaration:
    """Shows the methods that a class inherits from a class template in `detail` as its own."""
    base = re.search(r"\s+: public (?:detail::)?(\w+)<([^<>]*)>(,\s+)?", record.code)
    if base is None or f"detail::{base[1]}" not in every:
        return record
    hidden = with_hidden_base(every[f"detail::{base[1]}"], every)
    arguments = dict(zip(hidden.parameters, re.split(r",\s+", base[2])))
    inherited = [
        replace(member, code=re.sub(r"\w+", lambda word: arguments.get(word[0], word[0]), member.code))
        for member in hidden.members
        if member.kind != "CXXConstructorDecl" and member.name != "operator="
    ]
    return replace(
        record, code=record.code.replace(base[0], " : " if base[3] else ""), members=record.members + inherited
    )


@cache
def all_declarations() -> list[Declaration]:
    return [declaration for namespace in parse_headers() for declaration in declarations_in(namespace)]


def public_declarations() -> list[Declaration]:
    every = {declaration.name: declaration for declaration in all_declarations()}
    public = [with_hidden_base(d, every) for d in all_declarations() if d.name.split("::")[0] not in INNER_NAMESPACES]
    return [*macros_in(HEADERS / "plugin.hpp"), *public]


def markdown(comment: str) -> str:
    """Escapes what Markdown would take for emphasis or for a tag."""
    return re.sub(r"`[^`]*`|[*<]", lambda part: {"*": r"\*", "<": "&lt;"}.get(part[0], part[0]), comment)


def synopsis(declaration: Declaration) -> str:
    """Its code. A class has its public members, each under its comment."""
    if declaration.kind != "CXXRecordDecl":
        return declaration.code
    lines = [declaration.code + " {", *[" public:"] * bool(re.search(r"^class ", declaration.code, re.MULTILINE))]
    for abi, members in itertools.groupby(declaration.members, lambda member: max(member.abi, declaration.abi)):
        text = "\n".join(textwrap.indent(commented(member), "  ") for member in members)
        lines += [text] if abi == declaration.abi else [f"#if FRL_TARGET_ABI >= {abi}", text, "#endif"]
    return "\n".join([*lines, "};"])


def commented(declaration: Declaration) -> str:
    return "".join(f"/// {line}\n" for line in declaration.comment.splitlines()) + synopsis(declaration)


def entries_of(declarations: list[Declaration]) -> list[list[Declaration]]:
    """A declaration with no comment shares the entry of the one before it, and so do overloads."""
    entries: list[list[Declaration]] = []
    for declaration in declarations:
        if entries and (not declaration.comment or {declaration.name} == {other.name for other in entries[-1]}):
            entries[-1].append(declaration)
        else:
            entries.append([declaration])
    return entries


def names_in(declarations: list[Declaration]) -> str:
    return ", ".join(f"`{name}`" for name in dict.fromkeys(declaration.name for declaration in declarations))


def entry_text(entry: list[Declaration]) -> str:
    first, *others = entry
    needs = f"Needs `FRL_TARGET_ABI` {first.abi} or later." if first.abi > 1 else ""
    code = "\n".join([synopsis(first), *map(commented, others)])
    parts = [f"### {names_in(entry)}", markdown(first.comment), needs, f"```cpp generated\n{code}\n```"]
    return "\n\n".join(filter(None, parts))


def render() -> str:
    by_header: dict[Path, list[Declaration]] = {}
    for declaration in public_declarations():
        by_header.setdefault(declaration.header, []).append(declaration)
    contents, sections = "", []
    for header in sorted(by_header, key=lambda h: (ORDER.index(h.stem) if h.stem in ORDER else len(ORDER), h)):
        title = header.relative_to(HEADERS).as_posix().removeprefix("cpp/")
        subject = markdown(comment_at(header, lines_of(header).index("#pragma once\n")))
        main = [entry for entry in by_header[header] if entry.kind in ("CXXRecordDecl", "EnumDecl", "Macro")]
        contents += f"| [{title}](#{re.sub(r'[./]', '', title)}) | {names_in(main or by_header[header])} |\n"
        sections += [f"## {title}", subject, *map(entry_text, entries_of(by_header[header]))]
    return INTRODUCTION + contents + "".join(f"\n{text}\n" for text in sections)


if __name__ == "__main__":
    PAGE.write_text(render())
