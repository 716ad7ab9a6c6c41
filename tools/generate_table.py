"""Writes ferrule/table.h from the slot list and the headers' declarations, or checks that it is current."""

import argparse
import re
import subprocess
import sys
from itertools import groupby
from pathlib import Path

ABI = Path(__file__).resolve().parent.parent / "include" / "c_api"
TABLE = ABI / "ferrule" / "table.h"
DECLARATION = re.compile(r"^FRL_EXPORT ([^;(]+?) frl_(\w+)(\([^;]*\));", re.MULTILINE)
WITHOUT_SLOT = {"get_api", "plugin_init"}

TEMPLATE = """\
/** @file The function table through which plugins call the host. Generated from slots.txt. */
#ifndef FERRULE_TABLE_H
#define FERRULE_TABLE_H

#include <ferrule/context.h>
#include <ferrule/error.h>
#include <ferrule/host_kernels.h>
#include <ferrule/plugin.h>
#include <ferrule/profile.h>
#include <ferrule/run.h>

FRL_BEGIN_DECLS

/** `api->name` is the function `frl_name`. Slots are only ever appended. */
struct frl_api {{
  uint64_t struct_size;
{slots}}};

FRL_END_DECLS

#endif
"""


def render() -> str:
    declared = {
        name: f"{result} (*{name}){' '.join(parameters.split())};\n"
        for header in (ABI / "ferrule").glob("*.h")
        for result, name, parameters in DECLARATION.findall(header.read_text())
        if name not in WITHOUT_SLOT
    }
    slots = [line.split() for line in (ABI / "slots.txt").read_text().splitlines() if not line.startswith("#")]
    if unmatched := declared.keys() ^ {name for name, _ in slots}:
        sys.exit(f"the headers and slots.txt disagree on: {', '.join(sorted(unmatched))}")
    body = ""
    for abi, group in groupby(slots, key=lambda slot: slot[1]):
        fields = "".join(declared[name] for name, _ in group)
        body += fields if abi == "1" else f"#if FRL_TARGET_ABI >= {abi}\n{fields}#endif\n"
    command = ["clang-format", f"--assume-filename={TABLE}"]
    return subprocess.run(command, input=TEMPLATE.format(slots=body), capture_output=True, text=True, check=True).stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if table.h is out of date")
    if not parser.parse_args().check:
        TABLE.write_text(render())
    elif TABLE.read_text() != render():
        sys.exit("table.h is out of date: run tools/generate_table.py")


if __name__ == "__main__":
    main()
