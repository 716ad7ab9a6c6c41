"""Peak memory, each time in a new process."""

import multiprocessing
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pairs import Result, show_size


def peak_growth(work: Callable[..., object], *arguments: Any) -> float:
    """How far the resident memory of this process rises, from after its imports."""

    def kilobytes(field: str) -> int:
        return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])

    before = kilobytes("VmRSS")
    work(*arguments)
    return 1024.0 * (kilobytes("VmHWM") - before)


def compare_peaks(name: str, threads: int, work: Callable[..., object], *arguments: Any) -> Result:
    """`work` gets one more argument, which is whether to use Ferrule."""
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        sizes = pool.starmap(peak_growth, [(work, *arguments, ours) for ours in [True, False] * 2], chunksize=1)
    return Result(f"{name}: peak memory", threads, sizes[::2], sizes[1::2], show=show_size)
