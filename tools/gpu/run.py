"""Tests and times the CUDA back end on this machine's GPU. It needs no network.

It needs an NVIDIA driver for CUDA 13, compute-sanitizer, and a Python with onnx, PyTorch, torchvision and Transformers.
NVRTC, cuBLASLt and cuDNN come from the system, or from PyTorch's packages. A step that fails does not stop the others.
"""

import argparse
import os
import shutil
import signal
import site
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from networks import NAMES

HERE = Path(__file__).resolve().parent
CORES = len(os.sched_getaffinity(0))
SHARDS = max(CORES // 4, 1)
OWN_CASES = sorted(HERE.glob("cases/own/*"))

Command = Sequence[str | Path]
COMPARE: Command = [HERE / "bin/compare_devices", "cuda"]


def set_up_environment(scratch: Path) -> None:
    wheels = [folder for root in site.getsitepackages() for folder in sorted(Path(root).glob("nvidia/*/lib"))]
    folders = [*wheels, *Path("/usr/local").glob("cuda/lib64"), *Path("/usr/local").glob("nvidia/lib64")]
    os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(
        filter(None, [*map(str, folders), os.environ.get("LD_LIBRARY_PATH")])
    )
    os.environ["PATH"] += os.pathsep + "/usr/local/cuda/bin"
    os.environ["FERRULE_TEST_DEVICE"] = str(HERE / "lib/ferrule/cuda.so")
    os.environ["HF_HUB_OFFLINE"] = "1"
    os.environ.setdefault("FERRULE_CUDA_CACHE", str(scratch / "kernels"))


def summary(outputs: list[str]) -> list[str]:
    """The last lines of each output, with the counts of compare_devices added up."""
    counts: Counter[str] = Counter()
    others = []
    for line in (line for output in outputs for line in output.splitlines()[-12:]):
        number, _, verdict = line.partition(" ")
        if number.isdigit() and verdict.startswith(("agree", "not run", "failed")):
            counts[verdict] += int(number)
        elif "FAILED" in line or any(word in line for word in ("PASSED", "SUMMARY", "checks passed", "ratio ")):
            others.append(line)
    return [*others, *(f"{count} {verdict}" for verdict, count in counts.items())]


class Steps:
    def __init__(self, log: Path, seconds: float, scratch: Path, names: Sequence[str]) -> None:
        self.log, self.models, self.names = log, scratch / "models", names
        self.start = time.monotonic()
        self.deadline = self.start + seconds
        self.slots = threading.Semaphore(CORES)
        self.failed: list[str] = []

    def call(self, command: Command, deadline: float) -> tuple[bool, str]:
        if shutil.which(command[0]) is None:
            return False, f"FAILED: there is no {command[0]}"
        with (
            self.slots,
            subprocess.Popen(
                command,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
                start_new_session=True,
            ) as process,
        ):
            try:
                output = process.communicate(timeout=max(deadline - time.monotonic(), 0))[0]
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                output = process.communicate()[0] + "\nFAILED: out of time"
            return process.returncode == 0, output

    def run(self, name: str, commands: list[Command], *, alone: bool = False) -> None:
        """Runs the commands side by side, or if `alone`, in turn. Only those may use the last third of the time."""
        deadline = self.deadline if alone else self.deadline - (self.deadline - self.start) / 3
        with ThreadPoolExecutor(1 if alone else len(commands)) as pool:
            results = list(pool.map(lambda command: self.call(command, deadline), commands))
        with self.log.open("a") as log:
            log.write("".join(f"==== {name}\n{output}\n" for _, output in results))
        failures = [output for passed, output in results if not passed]
        self.failed += [name] if failures else []
        lines = summary([output for _, output in results]) + (failures[0].splitlines()[-6:] if failures else [])
        heading = f"{name}: {'FAILED' if failures else 'ok'}, at {time.monotonic() - self.start:.0f} s"
        print("\n  ".join([heading, *(line[:200] for line in dict.fromkeys(lines))][:16]), flush=True)

    def device(self) -> None:
        self.run("device suite", [[HERE / "bin/device_tests", "--gtest_brief=1", "--gtest_filter=*Conformance.*"]])
        examples = ("deformable_attention", "noisy_relu", "softshrink")
        self.run("examples", [[HERE / "bin/ferrule", "check", name, "--device", "cuda"] for name in examples])

    def onnx(self) -> None:
        cases = sorted(HERE.glob("cases/onnx/*"))
        self.run("ONNX's cases", [[*COMPARE, *cases[i::SHARDS]] for i in range(SHARDS)])

    def kernels(self) -> None:
        self.run("kernel cases", [[*COMPARE, *OWN_CASES[i::SHARDS]] for i in range(SHARDS)])

    def sanitizer(self) -> None:
        sanitize = ["compute-sanitizer", "--error-exitcode", "1", "--report-api-errors", "no", "--tool"]
        self.run("memcheck", [[*sanitize, "memcheck", *COMPARE, *OWN_CASES[i::SHARDS]] for i in range(SHARDS)])
        # Those in which the plugin's own kernels use shared memory.
        words = ("transpose_by", "sum_of", "softmax", "norm", "maxima", "in_parts", "one_query")
        sharing = [case for case in OWN_CASES if any(word in case.name for word in words)]
        self.run(
            "racecheck and synccheck", [[*sanitize, tool, *COMPARE, *sharing] for tool in ("racecheck", "synccheck")]
        )

    def export(self, names: Sequence[str]) -> None:
        if missing := [name for name in names if not (self.models / name).exists()]:
            self.run("export", [[sys.executable, HERE / "networks.py", self.models, name] for name in missing])

    def networks(self) -> None:
        self.export(self.names)
        self.run("networks", [[*COMPARE, self.models / name] for name in self.names])

    def benchmark(self) -> None:
        timed = [name for name in ("bert.float16", "resnet50.float16") if name in self.names]
        self.export(timed)
        commands: list[Command] = [
            [sys.executable, HERE / "timing.py", self.models, name] for name in (*timed, "product")
        ]
        self.run("benchmark", commands, alone=True)


def main() -> None:
    checks = ("device", "onnx", "kernels", "sanitizer", "networks")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*checks, "benchmark"], default=[*checks, "benchmark"])
    parser.add_argument("--networks", nargs="+", choices=NAMES, default=NAMES, help="those to compare and to time")
    parser.add_argument("--log", type=Path, default=Path("ferrule-gpu.log"), help="gets all of the output")
    parser.add_argument("--seconds", type=float, default=470, help="after which whatever still runs is ended")
    arguments = parser.parse_args()
    arguments.log.write_text("")
    with tempfile.TemporaryDirectory() as scratch:
        set_up_environment(Path(scratch))
        steps = Steps(arguments.log, arguments.seconds, Path(scratch), arguments.networks)
        chosen: list[Callable[[], None]] = [getattr(steps, name) for name in checks if name in arguments.only]
        with ThreadPoolExecutor(len(checks)) as pool:
            list(pool.map(lambda check: check(), chosen))
        if "benchmark" in arguments.only:
            steps.benchmark()
    if steps.failed:
        sys.exit(f"failed: {', '.join(steps.failed)}; see {arguments.log}")
    print("all steps passed")


if __name__ == "__main__":
    main()
