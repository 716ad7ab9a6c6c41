"""Writes docs/op-table.md from the registry of the build, with the first-party plugins loaded in turn."""

import json
import re
import subprocess
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs" / "op-table.md"
WITHOUT_OPS = {"catcher", "ort_ops"}
OPTIONAL_PLUGINS = {"cuda", "images", "mpi", "regex"}  # Built only where their libraries are found.
PRIVATE_DOMAINS = {"ferrule.internal", "ferrule.cuda"}

Record = dict[str, Any]  # As `ferrule inspect --json` prints it.

INTRODUCTION = """\
# Op table

These are the ops that Ferrule and its own plugins register, apart from those that only passes make.
`ferrule inspect builtin`, or `ferrule inspect PLUGIN`, adds the dtypes, the defaults and the kernels.
[Operators](operators.md) has the coverage of ONNX and the details of behaviour.
`./dev run python tools/generate_op_table.py` writes this page from the registry.

| Notation | Meaning |
|---|---|
| `a?`, `a...` | An optional input or output, and any number of them |
| **axis** | A required attribute |
| gradient | It has a gradient rule |
| decomposition | It has a definition by other ops, which stands in for a kernel or a rule that it lacks |
| view | Its output is its input under another shape, with no copy |
| fused | It can join fused elementwise loops |
| random, state, not pure | Its nodes are never merged, folded or removed |
"""


def port(record: Record) -> str:
    return f"{record['name']}{'?' * ('optional' in record['flags'])}{'...' * ('variadic' in record['flags'])}"


def traits(op: Record) -> list[str]:
    listed = [name for name in ("gradient", "decomposition", "view", "random", "state") if name in op["traits"]]
    if any(name.startswith("ferrule.elementwise/") for name in op["interfaces"]):
        listed.append("fused")
    return listed if {"pure", "random", "state"} & set(op["traits"]) else [*listed, "not pure"]


def row(op: Record) -> str:
    inputs, outputs = (", ".join(map(port, op[side])) for side in ("inputs", "outputs"))
    attributes = (f"**{a['name']}**" if a["required"] else a["name"] for a in op["attributes"])
    doc = re.sub(r"`[^`]*`|([*<\[\\])", lambda m: f"\\{m[1]}" if m[1] else m[0], " ".join(op["doc"].split()))
    signature = f"`{inputs} → {outputs}`".replace("` ", "`")
    cells = [op["name"].rpartition("::")[2], signature, ", ".join(attributes), ", ".join(traits(op)), doc]
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |\n"


def section(plugin: str) -> str:
    result = subprocess.run(["ferrule", "inspect", plugin, "--json"], capture_output=True, text=True, check=False)
    if result.returncode != 0:
        if plugin not in OPTIONAL_PLUGINS:
            raise RuntimeError(result.stderr)
        return f"\n## {plugin}\n" + PAGE.read_text().split(f"\n## {plugin}\n")[1].split("\n## ")[0]

    owned: dict[str, list[Record]] = {}
    attached = []
    for op in json.loads(result.stdout)["ops"]:
        if (domain := op["name"].rpartition("::")[0]) in PRIVATE_DOMAINS:
            continue
        if op["plugin"] == plugin:
            owned.setdefault(domain, []).append(op)
        else:
            attached.append(op["name"])
    text = f"\n## {plugin}\n"
    for domain, ops in sorted(owned.items()):
        text += f"\n### {f'The domain `{domain}`' if domain else 'The default domain'}\n\n"
        text += "| Op | Inputs → outputs | Attributes | Traits | Does |\n|---|---|---|---|---|\n"
        text += "".join(map(row, ops))
    return text + (f"\nIt attaches kernels or interfaces to {', '.join(attached)}.\n" if attached else "")


def render() -> str:
    plugins = sorted({path.parent.name for path in ROOT.glob("plugins/*/CMakeLists.txt")} - WITHOUT_OPS)
    return INTRODUCTION + "".join(map(section, ["builtin", *plugins]))


if __name__ == "__main__":
    PAGE.write_text(render())
