"""What patterns find, and what a pass answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from ferrule._errors import InvalidArgumentError

V = TypeVar("V")
N = TypeVar("N")


class Match(Generic[V, N]):
    """One occurrence of a pattern, as `Graph.find` and `Editor.find` return it.

    `match["x"]` is the value with that name, or None if the name is in a part of the pattern that was not used.
    `values` is a dict of all the named values, `roots` has the value of each root, and `nodes` has the matched nodes.
    """

    def __init__(
        self, roots: Sequence[V], nodes: Sequence[N], names: Sequence[str], values: Sequence[V | None]
    ) -> None:
        self.roots, self.nodes, self.values = tuple(roots), tuple(nodes), dict(zip(names, values))

    @property
    def root(self) -> V:
        """The value of the pattern's first root."""
        return self.roots[0]

    def __getitem__(self, name: str) -> V | None:
        if name not in self.values:
            raise InvalidArgumentError(f'the pattern has no name "{name}"')
        return self.values[name]

    def __repr__(self) -> str:
        named = "".join(f", {name}={getattr(value, 'name', None)}" for name, value in self.values.items())
        return f"<Match of {len(self.nodes)} {'node' if len(self.nodes) == 1 else 'nodes'}{named}>"


@dataclass(frozen=True)
class Decline:
    """Return this from a rewrite, in place of a replacement, to leave a match as it is. `Graph.explain` shows why."""

    reason: str
