"""Writes docs/c-reference.md from the declarations and comments of the C headers."""

import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
HEADERS = ROOT / "include" / "c_api" / "ferrule"
PAGE = ROOT / "docs" / "c-reference.md"

# The order of reading: what an application needs, and then what a plugin needs. Any other header follows.
ORDER = ["base", "error", "context", "type", "array", "attr", "graph", "format", "run", "profile", "editor", "plugin"]
ORDER += ["op", "kernel", "pass", "elementwise", "cuda_expression", "device", "loader"]

INTRODUCTION = """\
# C reference

`#include <ferrule/ferrule.h>` declares all of this. A program [links against the library](running.md), and a
[plugin](plugins.md) calls `api->name` for each function `frl_name`. `./dev run python tools/generate_c_reference.py`
writes this page from [the headers](../include/c_api/ferrule).

| Header | Subject |
|---|---|
"""

COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)
GUARDED = re.compile(r"#if FRL_TARGET_ABI >= \d+(.*?)(\n#endif)?", re.DOTALL)
PLUMBING = re.compile(r"#include|#endif|#if defined|FRL_(BEGIN|END)_DECLS|/\* clang-format")
NAMED = re.compile(
    r"^FRL_EXPORT [^(]*?(\w+)\(|^typedef [^(\n]*\(\*(\w+)\)|^typedef [^(\n]*?(\w+);|^(?:typedef )?struct (\w+) {"
    r"|^#define (\w+)",
    re.MULTILINE,
)


def paragraphs(source: str) -> Iterator[str]:
    """Splits at the empty lines that are outside braces."""
    pending = ""
    for piece in source.strip().split("\n\n"):
        pending += piece
        code = COMMENT.sub("", pending)
        if code.count("{") == code.count("}"):
            yield pending
            pending = ""
        else:
            pending += "\n\n"


def without_guard(paragraph: str) -> str:
    """A whole declaration's comment names its ABI, so the guard around it would only hide its title."""
    guarded = GUARDED.fullmatch(paragraph)
    return guarded[1].strip() if guarded else paragraph


def split_comment(paragraph: str) -> tuple[str, str]:
    """The comment that it starts with, as Markdown, and the rest."""
    if not (comment := COMMENT.match(paragraph)):
        return "", paragraph
    first, *others = comment[0].lstrip("/*").removesuffix("*/").strip().splitlines()
    body = textwrap.dedent("\n".join(line.removeprefix(" *") for line in others))
    return f"{first}\n{body}".strip(), paragraph[comment.end() :].strip()


def title(code: str) -> str:
    code = COMMENT.sub("", code)
    if not code.startswith("enum"):
        return ", ".join(f"`{''.join(groups)}`" for groups in NAMED.findall(code))
    names = [f"`{name}`" for name in re.findall(r"(\w+) =", code)]
    return f"{names[0]} to {names[-1]}" if len(names) > 2 else ", ".join(names)


def section(header: Path) -> tuple[str, str]:
    """The header's subject, and its part of the page."""
    head, *rest = map(without_guard, paragraphs(header.read_text()))
    subject, _, overview = split_comment(head)[0].removeprefix("@file ").partition("\n\n")
    parts = [f"## {header.name}", subject, overview]
    for comment, code in (split_comment(paragraph) for paragraph in rest if not PLUMBING.match(paragraph)):
        if code.startswith("struct frl_api {"):  # It would repeat each function.
            parts.append(comment)
        elif code:
            parts += [f"### {title(code)}", comment, f"```c from={header.relative_to(ROOT)}\n{code}\n```"]
        else:
            parts.append(comment)
    return subject, "\n\n".join(filter(None, parts))


def render() -> str:
    others = sorted({path.stem for path in HEADERS.glob("*.h")} - {*ORDER, "ferrule"})
    sections = {name: section(HEADERS / f"{name}.h") for name in ORDER + others}
    contents = "".join(f"| [{name}.h](#{name}h) | {subject} |\n" for name, (subject, _) in sections.items())
    return INTRODUCTION + contents + "".join(f"\n{text}\n" for _, text in sections.values())


if __name__ == "__main__":
    PAGE.write_text(render())
