"""Paired measurements: contenders take turns, and each round gives one ratio, so that drift cancels out."""

import statistics
import time
import timeit
from collections.abc import Callable, Sequence
from dataclasses import dataclass

TURN_SECONDS = 0.02


def take_turns(contenders: Sequence[Callable[[], object]], rounds: int) -> list[list[float]]:
    """For each contender, the seconds that one call took in each of its turns."""

    def turn(contender: Callable[[], object], calls: int) -> float:
        time.sleep(0.002)  # For the last contender's threads to go to sleep.
        return timeit.timeit(contender, number=calls) / calls

    def calls_per_turn(contender: Callable[[], object]) -> int:
        calls = 1
        while (seconds := turn(contender, calls)) * calls < TURN_SECONDS / 10:
            calls *= 10
        return max(1, round(TURN_SECONDS / seconds))

    counts = [calls_per_turn(contender) for contender in contenders]
    times = [[turn(*pair) for pair in zip(contenders, counts)] for _ in range(rounds)]
    return [list(column) for column in zip(*times)]


def show_time(seconds: float) -> str:
    scale, unit = (1e3, "ms") if seconds >= 1e-3 else (1e6, "us") if seconds >= 1e-6 else (1e9, "ns")
    return f"{seconds * scale:.4g} {unit}"


def show_size(size: float) -> str:
    return f"{size / 1e6:.1f} MB"


def against_fastest(name: str, threads: int, ours: list[float], peers: dict[str, list[float]]) -> "Result":
    fastest = min(peers, key=lambda peer: statistics.median(peers[peer]))
    return Result(name, threads, ours, peers[fastest], fastest)


def row(name: str, threads: object, ours: str, peers: str, ratio: str, remarks: str) -> str:
    return f"{name:<66}{threads:>8}{ours:>12}{peers:>14}{ratio:>8}  {remarks}"


@dataclass
class Result:
    """Both sides' figures, one pair for each round."""

    name: str
    threads: int
    ours: list[float]
    peers: list[float]
    note: str = ""
    show: Callable[[float], str] = show_time

    @property
    def quartiles(self) -> list[float]:
        """Of the ratio of our figure to the peer's."""
        return statistics.quantiles([a / b for a, b in zip(self.ours, self.peers)], n=4, method="inclusive")

    def __str__(self) -> str:
        low, median, high = self.quartiles
        ours, peers = (self.show(statistics.median(side)) for side in (self.ours, self.peers))
        return row(
            self.name, self.threads, ours, peers, f"{median:.3f}", f"{low:.3f} to {high:.3f}  {self.note}".strip()
        )
