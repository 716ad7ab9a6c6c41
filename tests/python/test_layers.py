"""The folders of the source depend on each other in one direction only."""

import re
from collections import defaultdict
from graphlib import TopologicalSorter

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
