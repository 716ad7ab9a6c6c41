"""Where the time of some runs went."""

import os
from typing import NamedTuple

from ferrule import _native
from ferrule._context import Path


class _Totals(NamedTuple):
    node: str  # The node's name.
    op: str
    plugin: str  # The plugin that provides the kernel.
    device: str  # Where the kernel ran.
    calls: int  # How many times the kernel ran.
    seconds: float  # The total time, not counting the kernels of the subgraphs that the node ran.
    operations: float  # Multiplications and additions, where the kernel states them.


class ProfileRow(_Totals):
    """The totals of one node."""

    remark: str = ""  # If the node is part of a decomposition that replaces a kernel, this says which op and why.


class Profile(_native.Profile):
    """Collects the time that each node takes. Pass it to runs as `profile=`, one run at a time."""

    __slots__ = ()

    @property
    def rows(self) -> list[ProfileRow]:
        """The totals of each node, in the order in which the nodes first finished."""
        rows = []
        for node, domain, op, plugin, device, calls, nanoseconds, operations, remark in self._rows():
            name = f"{domain}::{op}".removeprefix("::")
            rows.append(ProfileRow(node, name, plugin, device, calls, nanoseconds / 1e9, operations))
            rows[-1].remark = remark
        return rows

    @property
    def planning(self) -> ProfileRow:
        """The time spent making plans and changing between them, which is in none of `rows`."""
        calls, nanoseconds = self._planning()
        return ProfileRow("(planning)", "(planning)", "", "cpu", calls, nanoseconds / 1e9, 0)

    def save(self, path: Path) -> None:
        """Writes each kernel's run as JSON in the Trace Event format, which Perfetto opens."""
        self._save(os.fsencode(path))

    def __str__(self) -> str:
        """A table of the time in each op, and then one of the nodes. Each has the slowest first."""
        rows = sorted((row for row in [*self.rows, self.planning] if row.calls), key=lambda row: -row.seconds)
        total = sum(row.seconds for row in rows) or 1

        def line(group: list[ProfileRow], label: str) -> str:
            seconds = sum(row.seconds for row in group)
            return f"{seconds * 1e3:10.3f} {seconds / total:6.1%} {sum(row.calls for row in group):6}  {label}"

        by_op: dict[str, list[ProfileRow]] = {}
        for row in rows:
            by_op.setdefault(row.op, []).append(row)
        groups = sorted(by_op.values(), key=lambda group: -sum(row.seconds for row in group))
        heading = f"{'ms':>10} {'share':>6} {'calls':>6}"
        lines = [f"{heading}  op", *(line(group, group[0].op) for group in groups)]
        lines += ["", f"{heading}  node", *(line([row], f"{row.node} ({row.op})") for row in rows)]
        lines += sorted({f"{row.node}: {row.remark}" for row in rows if row.remark})
        return "\n".join(lines)
