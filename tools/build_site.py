"""Builds the manual into a static site in build/site. A broken link or anchor is an error.

The pages are written for GitHub, so this copies them into build/site-source in the form that Zensical reads. Each
source file or folder that they link to becomes a page too, so the site needs no public repository to refer to.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SETTINGS = Path(__file__).with_name("site.toml")
LARGEST_SOURCE = 100_000  # In bytes. The files above this size are generated, and nobody reads them.

FENCED = re.compile(r"^( *)(```+|~~~+)(\S*).*\n((?:.*\n)*?) *\2$", re.MULTILINE)
CODE_OR_LINK = re.compile(r"`[^`\n]*`|\]\((?![a-z]+:)(?P<path>[^)#]+)(?P<anchor>#[^)]*)?\)")
LANGUAGES = {".h": "c", ".hpp": "cpp", ".cuh": "cuda", ".cu": "cuda", ".txt": "text", ".yml": "yaml", "": "text"}
UNSEARCHED = "---\nsearch:\n  exclude: true\n---\n\n"

Navigation = list[str | dict[str, "str | Navigation"]]


class Stage:
    """The folder that Zensical reads. Paths are relative to the checkout, whose layout the folder repeats."""

    def __init__(self, root: Path, folder: Path) -> None:
        self.root, self.folder = root, folder
        self.pages = [Path("README.md"), Path("CHANGELOG.md"), Path("CONTRIBUTING.md")]
        self.pages += sorted(page.relative_to(root) for page in root.glob("docs/*.md"))
        self.broken_links: list[str] = []

    def add_pages(self) -> None:
        for page in self.pages:
            self._write(page, self._converted(page))

    def _converted(self, page: Path) -> str:
        """The page with the marks taken off its code blocks, and its links led to the staged files."""
        source, text, end = (self.root / page).read_text(), "", 0
        for block in FENCED.finditer(source):
            indent, fence, language, code = block.groups()
            text += self._prose(page, source[end : block.start()]) + f"{indent}{fence}{language}\n{code}{indent}{fence}"
            end = block.end()
        return text + self._prose(page, source[end:])

    def _prose(self, page: Path, text: str) -> str:
        def convert(match: re.Match[str]) -> str:
            if match["path"] is None:  # In a table, GitHub needs a bar in code escaped. Zensical would show the escape.
                is_in_table = text.startswith("|", text.rfind("\n", 0, match.start()) + 1)
                return match[0].replace(r"\|", "|") if is_in_table else match[0]
            target = Path(os.path.normpath(page.parent / match["path"]))
            if target.is_absolute() or ".." in target.parts or not (self.root / target).exists():
                self.broken_links.append(f"{page}: the checkout has no {match['path']}")
                return match[0]
            return f"]({os.path.relpath(self._add(target), page.parent)}{match['anchor'] or ''})"

        return CODE_OR_LINK.sub(convert, text)

    def _add(self, target: Path) -> Path:
        """Stages what a link leads to, and returns its place."""
        source = self.root / target
        if target in self.pages:
            return target
        if source.is_file() and not is_readable(source):
            (self.folder / target).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, self.folder / target)
            return target
        # Zensical passes over names that start with a dot.
        place = Path("source", *(part.replace(".", "_") for part in target.parts)).with_suffix(".md")
        if not (self.folder / place).exists():
            body = self._listing(target, place) if source.is_dir() else highlighted(source)
            self._write(place, f"{UNSEARCHED}# `{target}`\n\n{body}")
        return place

    def _listing(self, folder: Path, place: Path) -> str:
        lines = []
        for entry in sorted((self.root / folder).iterdir()):
            if entry.name.startswith(".") or entry.name in ("__pycache__", "build", "target"):  # Left by builds.
                continue
            name = f"`{entry.name}{'/' if entry.is_dir() else ''}`"
            if entry.is_dir() or is_readable(entry):
                name = f"[{name}]({os.path.relpath(self._add(folder / entry.name), place.parent)})"
            lines.append(f"- {name}\n")
        return "".join(lines)

    def _write(self, place: Path, text: str) -> None:
        (self.folder / place).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / place).write_text(text)


def is_readable(file: Path) -> bool:
    return file.stat().st_size <= LARGEST_SOURCE and b"\0" not in file.read_bytes()


def highlighted(file: Path) -> str:
    code = file.read_text(errors="replace").rstrip()
    language = "cmake" if file.name == "CMakeLists.txt" else LANGUAGES.get(file.suffix, file.suffix[1:])
    fence = "```" + max(re.findall("`+", code), key=len, default="")
    return f"{fence}{language}\n{code}\n{fence}\n"


def navigation(readme: str) -> Navigation:
    """The README's index: each `### Group` under `## Manual`, with the pages that its table links to, in order."""
    index = readme.partition("\n## Manual\n")[2].partition("\n## ")[0]
    entries: Navigation = [{"Home": "README.md"}]
    group, listed = entries, set()
    for line in index.splitlines():
        if line.startswith("### "):
            group = []
            entries.append({line.removeprefix("### "): group})
        for page in re.findall(r"\]\(([^):#]+\.md)[)#]", line) if line.startswith("|") else []:
            if page not in listed:
                listed.add(page)
                group.append(page)
    return entries + [page for page in ("CONTRIBUTING.md", "CHANGELOG.md") if page not in listed]


def as_toml(value: str | Navigation | dict[str, str | Navigation]) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{as_toml(key)} = {as_toml(item)}" for key, item in value.items()) + " }"
    return json.dumps(value) if isinstance(value, str) else f"[{', '.join(map(as_toml, value))}]"


def main() -> None:
    build = ROOT / "build"
    stage = Stage(ROOT, build / "site-source")
    for folder in (stage.folder, build / "site"):
        shutil.rmtree(folder, ignore_errors=True)
    stage.add_pages()
    if stage.broken_links:
        sys.exit("\n".join(stage.broken_links))
    entries = as_toml(navigation((ROOT / "README.md").read_text()))
    (build / "zensical.toml").write_text(SETTINGS.read_text().replace("[project]\n", f"[project]\nnav = {entries}\n"))
    if subprocess.run([sys.executable, "-m", "zensical", "build", "--clean", "--strict"], cwd=build).returncode != 0:
        sys.exit("The site did not build. Correct the pages in the checkout, not their copies in build/site-source.")
    print("To read and search it: python3 -m http.server --bind 127.0.0.1 --directory build/site")


if __name__ == "__main__":
    main()
