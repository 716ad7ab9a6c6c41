"""Freezes the newest ABI in tests/abi/vN: its headers, libabigail's baseline, the pins, and the built-in vocabulary.

Run it once, when that ABI is released, under `./dev run`. The tests then hold every later build to what it wrote.
"""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import ferrule
from ferrule._catalog import AttrInfo, PortInfo

ROOT = Path(__file__).resolve().parent.parent
RELEASES = ROOT / "tests" / "abi"
CC = os.environ.get("CC", "cc")
# What would tie the baseline to one machine, or to the spelling of the headers.
PORTABLE = ["architecture", "comp-dir-path", "corpus-path", "elf-needed", "parameter-names", "show-locs"]


def output_of(*command: str | Path, cwd: Path | None = None, stdin: str | None = None) -> str:
    return subprocess.run(command, cwd=cwd, input=stdin, stdout=subprocess.PIPE, text=True, check=True).stdout


@cache
def dlpack_flags() -> list[str]:
    """Of the package's include paths, the one that has DLPack's header."""
    folders = [Path(flag[2:]) for flag in shlex.split(output_of("pkg-config", "--cflags-only-I", "ferrule"))]
    return [f"-isystem{folder}" for folder in folders if (folder / "dlpack").is_dir()]


def split_declarator(declaration: str) -> tuple[str, str]:
    """The name in "int (*f)(void)", "int f(void)" or "int f[2]", and the type that is left without it."""
    found = re.fullmatch(r"([^(]*\(\*)(\w+)(\).*)", declaration) or re.fullmatch(
        r"([^(]*?)(\w+)([(\[].*|)", declaration
    )
    assert found, declaration
    return found[2], (found[1] + found[3]).strip()


@dataclass
class Headers:
    """A folder of the headers, as code with one FRL_TARGET_ABI sees them."""

    include: Path = ROOT / "include" / "c_api"
    target: int | str = "FRL_ABI_VERSION"

    @property
    def flags(self) -> list[str]:
        return [f"-I{self.include}", f"-DFRL_TARGET_ABI={self.target}", *dlpack_flags()]

    def preprocessed(self, *flags: str) -> str:
        return output_of(CC, "-E", "-P", *flags, *self.flags, "-xc", "-", stdin="#include <ferrule/ferrule.h>")

    @cached_property
    def text(self) -> str:
        return " ".join(self.preprocessed().split())

    @cached_property
    def macros(self) -> dict[str, str]:
        return dict(sorted(re.findall(r"^#define (FRL_\w+) (.*)", self.preprocessed("-dM"), re.MULTILINE)))

    @property
    def version(self) -> int:
        return int(self.macros["FRL_ABI_VERSION"])

    @property
    def functions(self) -> dict[str, str]:
        """The declaration of each."""
        declarations = re.findall(r'visibility\("default"\)\)\) ([^;]*\bfrl_[^;]*);', self.text)
        return {split_declarator(declaration)[0]: declaration for declaration in declarations}

    @property
    def structs(self) -> dict[str, dict[str, str]]:
        """The type of each field of each."""
        bodies = re.findall(r"struct (frl_\w+) \{ (.*?); \}", self.text)
        return {name: dict(map(split_declarator, body.split("; "))) for name, body in bodies}

    def evaluate(self, expressions: list[str]) -> list[int]:
        """As the compiler sees it."""
        prints = "".join(f'printf("%lld ", (long long)({expression}));\n' for expression in expressions)
        source = f"#include <ferrule/ferrule.h>\n#include <stdio.h>\nint main(void) {{\n{prints}}}\n"
        with tempfile.TemporaryDirectory() as folder:
            output_of(CC, *self.flags, "-xc", "-", "-o", f"{folder}/evaluate", stdin=source)
            return list(map(int, output_of(f"{folder}/evaluate").split()))

    def pins(self) -> Iterator[str]:
        """The lines that tests/abi/pins.c checks."""
        numbers = re.findall(r"\b(FRL_\w+) = ", self.text)
        for name, value in self.macros.items():
            if value.startswith('"'):
                yield f"STRING({name}, {value})"
            elif re.search(r"\d", value) and "ABI" not in name:
                numbers.append(name)
        for name, number in zip(numbers, self.evaluate(numbers), strict=True):
            yield f"NUMBER({name}, {number})"
        for name, type_name in map(split_declarator, re.findall(r"typedef ((?!struct|enum)[^;]*);", self.text)):
            if name.startswith("frl_"):
                yield f"TYPE({name}, {type_name})"

        fields = [(struct, *field) for struct, types in self.structs.items() for field in types.items()]
        offsets = self.evaluate([f"offsetof({struct}, {name})" for struct, name, _ in fields])
        for (struct, name, type_name), offset in zip(fields, offsets, strict=True):
            if struct == "frl_api" and name != "struct_size":
                yield f"SLOT({name}, {offset // 8 - 1}, {type_name})"
            else:
                yield f"FIELD({struct}, {name}, {offset}, {type_name})"
        for name, declaration in self.functions.items():
            if name.removeprefix("frl_") not in self.structs["frl_api"]:
                yield f"FUNCTION({name}, {split_declarator(declaration)[1]})"

    def baseline(self) -> str:
        """What libabigail reads from a library that has every function, and every struct as the type of a variable.

        The real library has no debug information. It is compiled from these declarations, so its types are theirs.
        """
        source = "#include <ferrule/ferrule.h>\n"
        source += "".join(f"{declaration} {{ __builtin_trap(); }}\n" for declaration in self.functions.values())
        source += "".join(f"{name} a_{name};\n" for name in self.structs)
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "abi.c").write_text(source)
            output_of(CC, "-std=c99", "-g", "-shared", "-fPIC", *self.flags, "abi.c", "-o", "abi.so", cwd=folder)
            return output_of("abidw", *(f"--no-{detail}" for detail in PORTABLE), "abi.so", cwd=folder)


def vocabulary() -> dict[str, list[str]]:
    """The built-in ops, passes and formats that a caller can name, each with the facts that it can rely on."""

    def ports(side: str, each: tuple[PortInfo, ...]) -> list[str]:
        return [
            f"{side}{index}={port.name}{'?' * port.optional}{'...' * port.variadic}" for index, port in enumerate(each)
        ]

    def attrs(each: tuple[AttrInfo, ...]) -> list[str]:
        return [f"{a.name}:{a.type}" + ("!" if a.required else f"={a.default!r}".replace(" ", "")) for a in each]

    context = ferrule.Context()
    facts = {
        f"op:{op.op}/{op.version}": [*ports("in", op.inputs), *ports("out", op.outputs), *attrs(op.attrs)]
        for op in context.ops()
        if op.domain != "ferrule.internal"
    }
    facts |= {f"pass:{each.name}": attrs(each.options) for each in context.passes() if not each.default}
    return facts | {f"format:{each.name}": [*each.suffixes, *attrs(each.options)] for each in context.formats()}


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    headers = Headers()
    release = RELEASES / f"v{headers.version}"
    shutil.rmtree(release / "include", ignore_errors=True)
    shutil.copytree(headers.include / "ferrule", release / "include" / "ferrule")
    (release / "baseline.abi").write_text(headers.baseline())
    (release / "pins.def").write_text("".join(f"{line}\n" for line in headers.pins()))
    (release / "vocabulary.txt").write_text("".join(f"{' '.join([k, *facts])}\n" for k, facts in vocabulary().items()))
    print(f"ABI {headers.version} is frozen in {release.relative_to(ROOT)}")


if __name__ == "__main__":
    main()
