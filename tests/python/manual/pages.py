"""The manual's pages and their code blocks. docs/testing.md says what the marks on a block mean."""

import contextlib
import io
import os
import re
import subprocess
import tempfile
import textwrap
from dataclasses import dataclass
from pathlib import Path

from support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^ *(?P<fence>```+|~~~+)(?P<info>.*)\n(?P<text>(?:.*\n)*?) *(?P=fence)$", re.MULTILINE)
IN_ENVIRONMENT = re.compile(r"(?<!\S)\./dev (run|languages) ")  # The tests are inside it already.


@dataclass
class Block:
    page: Path
    line: int
    language: str
    mark: str
    argument: str
    text: str

    def __str__(self):
        return f"{self.page.relative_to(ROOT)}:{self.line}"

    @property
    def is_run(self):
        return (self.language, self.mark) in {("python", ""), ("sh", ""), ("sh", "fails")}


def blocks_of(page):
    source, blocks = page.read_text(), []
    for match in FENCED.finditer(source):
        language, _, rest = match["info"].strip().partition(" ")
        mark, _, argument = rest.partition("=")
        line = source.count("\n", 0, match.start()) + 1
        blocks.append(Block(page, line, language, mark, argument, textwrap.dedent(match["text"])))
    return blocks


def prose_of(page):
    return FENCED.sub("", page.read_text())


def shows(expected, actual):
    """Whether `actual` has the text, apart from white space. "..." stands for anything."""
    pieces = (re.escape(" ".join(piece.split())) for piece in expected.split("..."))
    return re.search(".*".join(pieces), " ".join(actual.split())) is not None


class Reader:
    """Follows a page from its top, as someone with one shell and one Python prompt would."""

    def __init__(self, folder, names=None):
        self.folder, self.printed = folder, ""
        self.names = {"__name__": "__main__", **(names or {})}

    def follow(self, blocks):
        """Returns the variables of the Python blocks."""
        for block in blocks:
            if block.is_run:
                self.printed = self.python(block) if block.language == "python" else self.shell(block)
            elif block.mark == "file":
                (self.folder / block.argument).write_text(block.text)
            elif block.mark == "output":
                assert shows(block.text, self.printed), f"{block}: the block before it printed:\n{self.printed}"
        return self.names

    def python(self, block):
        code = compile("\n" * block.line + block.text, block.page, "exec")  # So that a traceback shows the page.
        with contextlib.chdir(self.folder), contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(code, self.names)
        return printed.getvalue()

    def shell(self, block):
        with tempfile.NamedTemporaryFile("r") as last_folder:
            # `set -e` alone passes over a failure to the left of `&&`.
            script = IN_ENVIRONMENT.sub("", block.text).replace(" && ", "; ")
            result = subprocess.run(
                ["bash", "-euo", "pipefail", "-c", f"trap 'pwd > {last_folder.name}' EXIT\n{script}"],
                cwd=self.folder,
                env=os.environ | {"TMPDIR": str(self.folder)},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            self.folder = Path(last_folder.read().rstrip("\n"))
        assert result.returncode == int(block.mark == "fails"), f"{block}: status {result.returncode}:\n{result.stdout}"
        return result.stdout


def run_python_of(name, folder):
    """Runs each Python block of a page, whatever it needs, and returns the variables for a closer look."""
    reader = Reader(folder)
    for block in blocks_of(ROOT / "docs" / name):
        if block.language == "python":
            reader.python(block)
    return reader.names
