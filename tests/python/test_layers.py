"""The folders, files and modules of the source depend on each other in one direction only."""

import ast
import re
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

from support import ROOT

SOURCE = ROOT / "src"


def includes():
    """Pairs of a file and a header of `src` that it names by its path from there."""
    for path in SOURCE.rglob("*.[ch]pp"):
        for name in re.findall(r'^#include "(.+)"', path.read_text(), re.M):
            if (SOURCE / name).exists():
                yield path.relative_to(SOURCE), (SOURCE / name).relative_to(SOURCE)


def test_no_folders_include_each_other():
    needs = defaultdict(set)
    for path, header in includes():
        needs[path.parent] |= {header.parent} - {path.parent}
    order = [str(folder) for folder in TopologicalSorter(needs).static_order()]
    layers = ["core", "graph", "runtime/context", "runtime/plan", "runtime/execute", "runtime/state", "c_api"]
    assert [folder for folder in order if folder in layers] == layers


def test_ops_passes_formats_and_the_command_see_nothing_of_the_host():
    outside, host = {"ops", "passes", "formats", "cli", "kernels"}, {"core", "graph", "runtime", "c_api"}
    assert [pair for pair in includes() if pair[0].parts[0] in outside and pair[1].parts[0] in host] == []


def test_only_the_platform_layer_includes_headers_that_posix_lacks():
    linux_only = r"#include <(elf\.h|link\.h|malloc\.h|asm/|linux/|sys/(auxv|prctl|syscall|sysinfo|xattr)\.h)"
    files = [path for folder in ("src", "plugins", "bindings") for path in (ROOT / folder).rglob("*.[ch]pp")]
    assert {path.parent for path in files if re.search(linux_only, path.read_text())} == {SOURCE / "platform"}


def find_cycle(needs):
    """Returns the names along one cycle, each of which needs the next, or an empty list if there is no cycle."""
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        return error.args[1][::-1]
    return []


def assert_no_cycle(needs):
    cycle = find_cycle(needs)
    assert not cycle, " -> ".join(cycle)


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


# Python


def python_imports(package):
    """Maps each module of a package, stubs included, to the modules of the package that it imports anywhere.

    `from package import name` imports the submodule of that name if there is one, and otherwise the package itself.
    """
    files = {}
    for path in sorted([*package.rglob("*.py"), *package.rglob("*.pyi")]):
        files[path] = ".".join(path.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__")
    needs = {module: set() for module in files.values()}
    for path, module in files.items():
        parent = ".".join(path.parent.relative_to(package.parent).parts)
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                needs[module] |= {alias.name for alias in node.names} & needs.keys()
            elif isinstance(node, ast.ImportFrom):
                source = resolve_name("." * node.level + (node.module or ""), parent)
                names = (f"{source}.{alias.name}" for alias in node.names)
                needs[module] |= {name if name in needs else source for name in names} & needs.keys()
    return needs


def test_no_python_modules_import_each_other():
    needs = python_imports(ROOT / "bindings" / "python" / "ferrule")
    assert {"ferrule._native", "ferrule._symbols"} <= needs["ferrule._editor"]
    assert_no_cycle(needs)


@pytest.mark.parametrize(
    ("file", "text", "cycle"),
    [
        ("low.py", "import p.high", {"p.low", "p.high"}),
        ("low.py", "def f():\n    from p import high", {"p.low", "p.high"}),
        ("low.py", "if TYPE_CHECKING:\n    from .high import Name", {"p.low", "p.high"}),
        ("low.py", "from . import Name", {"p.low", "p", "p.high"}),
        ("low.pyi", "import p", {"p.low", "p", "p.high"}),
        ("low/__init__.py", "from ..high import Name", {"p.low", "p.high"}),
        ("low.py", "import high  # import p.high", set()),
    ],
)
def test_python_cycles_are_found(tmp_path, file, text, cycle):
    write_files(tmp_path / "p", {"__init__.py": "from p.high import Name", "high.py": "from p import low", file: text})
    assert set(find_cycle(python_imports(tmp_path / "p"))) == cycle


# Rust

RUST_COMMENT_OR_LITERAL = re.compile(
    r"""//[^\n]*|/\*.*?\*/|\b[bc]?r(\#*)".*?"\1|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'""", re.S
)


def expand_use(tree):
    """Yields the path and the local name of each item in a `use` tree, such as `a::{b, c::d as e}`."""
    tokens = iter([*re.findall(r"\w+|[*{},]", tree), ","])
    prefixes, path, alias = [()], (), None
    for token in tokens:
        if token == "{":
            prefixes.append(prefixes[-1] + path)
            path = ()
        elif token == "as":
            alias = next(tokens)
        elif token in ",}":
            if path:
                whole = prefixes[-1] + (() if path == ("self",) else path)
                yield whole, alias or whole[-1]
            path, alias = (), None
            if token == "}":
                prefixes.pop()
        else:
            path += (token,)


class Crate:
    """The modules of a Rust crate, one for each file. A module's key is its path, such as ("crate", "plugin")."""

    def __init__(self, folder):
        self.code, self.uses = {}, {}
        for file in sorted(folder.rglob("*.rs")):
            parts = file.relative_to(folder).with_suffix("").parts
            module = ("crate", *(parts[:-1] if parts == ("lib",) or parts[-1] == "mod" else parts))
            code = RUST_COMMENT_OR_LITERAL.sub(" ", file.read_text())
            use = re.compile(r"\buse\s+([^;]+);")
            self.uses[module] = [item for tree in use.findall(code) for item in expand_use(tree)]
            self.code[module] = use.sub(" ", code)

    def macro_owners(self, name):
        return {module for module, code in self.code.items() if re.search(rf"macro_rules!\s*{name}\b", code)}

    def resolve(self, module, path, seen=()):
        """Returns the modules that define what `path` means in `module`. It is empty for an item of another crate."""
        if (module, path) in seen:
            return set()
        if not path or path == ("*",):
            return {module}
        first, rest, seen = path[0], path[1:], (*seen, (module, path))
        target = {"crate": ("crate",), "self": module, "super": module[:-1]}.get(first, (*module, first))
        if target in self.code:
            return self.resolve(target, rest, seen)
        if re.search(rf"\b(struct|enum|union|trait|type|fn|const|static|mut|mod)\s+{first}\b", self.code[module]):
            return {module}
        if imported := [source for source, name in self.uses[module] if name == first]:
            return self.resolve(module, imported[0] + rest, seen)
        if module == ("crate",) and (owners := self.macro_owners(first)):  # `#[macro_export]` puts it in the root.
            return owners
        globs = (source[:-1] for source, name in self.uses[module] if name == "*")
        return {owner for source in globs for owner in self.resolve(module, source + path, seen)}

    def needs_of(self, module):
        """Returns the other modules that `module` refers to by a `use`, by a path in its code or by calling a macro."""
        code = self.code[module]
        paths = {path for path, _ in self.uses[module]}
        paths |= {tuple(path.split("::")) for path in re.findall(r"\b\w+(?:::\w+)+", code)}
        needs = {owner for path in paths for owner in self.resolve(module, path)}
        for macro in set(re.findall(r"\b(\w+)!\s*[(\[{]", code)):
            if module not in (owners := self.macro_owners(macro)):
                needs |= owners
        return needs - {module}


def rust_uses(folder):
    """Maps each module of a crate to the modules that define the names it uses. Re-exports are followed."""
    crate = Crate(folder)
    return {"::".join(module): {"::".join(other) for other in crate.needs_of(module)} for module in crate.code}


def test_no_rust_modules_use_each_other():
    needs = rust_uses(ROOT / "bindings" / "rust" / "src")
    assert {"crate::context", "crate::error", "crate::ffi"} <= needs["crate::array"]
    assert_no_cycle(needs)


@pytest.mark.parametrize(
    ("text", "cycle"),
    [
        ("use crate::high::High;", {"low", "high"}),
        ("use crate::{Low as Same, Renamed};", {"low", "high"}),
        ("use crate::{high::{self}, Low};", {"low", "high"}),
        ("use super::high::*;", {"low", "high"}),
        ("fn f() { crate::Renamed::new(); }", {"low", "high"}),
        ("fn f() { shout!(); }", {"low", "high"}),
        ("use crate::shout;", {"low", "high"}),
        ("use crate::nested::Inner;", {"low", "nested::inner"}),
        ("use crate::nested::Outer;", {"low", "nested", "nested::inner"}),
        ('/// [`crate::Renamed`]\nconst TEXT: &str = "crate::Renamed";\nuse std::fmt;', set()),
    ],
)
def test_rust_cycles_are_found(tmp_path, text, cycle):
    files = {
        "lib.rs": "mod high; mod low; mod nested; pub use high::High as Renamed; pub use low::Low;",
        "high.rs": "use crate::Low; pub struct High; impl Low {} #[macro_export] macro_rules! shout { () => {} }",
        "low.rs": f"pub struct Low;\n{text}",
        "nested/mod.rs": "mod inner; pub use inner::*; pub struct Outer;",
        "nested/inner.rs": "pub struct Inner(crate::Low);",
    }
    write_files(tmp_path, files)
    assert {name.removeprefix("crate::") for name in find_cycle(rust_uses(tmp_path))} == cycle


# C and C++


def file_includes(root):
    """Maps each C, C++ and CUDA file to the files of the project that it includes, under any condition.

    A quoted name is looked up beside the including file, and then in the folders above it. Any other name stands for
    every file whose path ends with it, so the check need not know each target's include path.

    A Highway source includes itself through the macro HWY_TARGET_INCLUDE, which one of Highway's headers expands. That
    is no `#include` line of the project, so it does not count.
    """
    folders = (root / name for name in ("src", "plugins", "include", "bindings"))
    suffixes = (".c", ".h", ".cpp", ".hpp", ".cu", ".cuh", ".inc")
    files = {path for folder in folders for path in folder.rglob("*") if path.suffix in suffixes}
    by_name = defaultdict(list)
    for path in files:
        by_name[path.name].append(path)

    def resolve(path, opening, name):
        for folder in path.relative_to(root).parents if opening == '"' else ():
            if (found := (root / folder / name).resolve()) in files:
                return [found]
        return [other for other in by_name[Path(name).name] if other.as_posix().endswith(f"/{name}")]

    needs = {}
    for path in sorted(files):
        lines = re.findall(r'^[ \t]*#[ \t]*include[ \t]*(["<])([^">]+)[">]', path.read_text(), re.M)
        headers = (header for opening, name in lines for header in resolve(path, opening, name))
        needs[str(path.relative_to(root))] = {str(header.relative_to(root)) for header in headers}
    return needs


def test_no_files_include_each_other():
    needs = file_includes(ROOT)
    assert "include/c_api/ferrule/base.h" in needs["include/c_api/ferrule/error.h"]
    assert_no_cycle(needs)


@pytest.mark.parametrize(
    ("text", "cycle"),
    [
        ('#include "high.hpp"', {"low.hpp", "high.hpp"}),
        ('#if A\n#  include "core/high.hpp"\n#endif', {"low.hpp", "high.hpp"}),
        ('#include "../core/high.hpp"', {"low.hpp", "high.hpp"}),
        ("#include <ferrule/api.h>", {"low.hpp", "api.h", "wrapper.hpp", "kernel.cuh"}),
        ('#include "low.hpp"', {"low.hpp"}),
        ('#define HWY_TARGET_INCLUDE "core/low.hpp"\n#include <hwy/foreach_target.h>', set()),
        ('// #include "high.hpp"', set()),
    ],
)
def test_include_cycles_are_found(tmp_path, text, cycle):
    files = {
        "src/core/low.hpp": text,
        "src/core/high.hpp": '#include "core/low.hpp"',
        "include/ferrule/api.h": "#include <ferrule/wrapper.hpp>",
        "bindings/cpp/include/ferrule/wrapper.hpp": '#include "kernel.cuh"',
        "plugins/cuda/kernel.cuh": '#include "core/low.hpp"',
    }
    write_files(tmp_path, files)
    assert {Path(name).name for name in find_cycle(file_includes(tmp_path))} == cycle
