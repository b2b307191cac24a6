"""What each command costs with no GPU, on a small input and on one that is ten times as large.

python -m benchmarks.commands [--only NAME...] [--way command|api]

The command is a new process. The API's call is made in a process that has imported its module.
A cost is the CPU time of all processes, and the largest resident size of one. Caches start empty.
"""

import argparse
import os
import pkgutil
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir, suppress
from dataclasses import dataclass, field
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import psutil

from benchmarks import large_inputs
from harness import api

PROBLEM = "examples/row-norm"
_SAMPLING_S = 0.2
_READERS = ("history", "compare", "best", "report", "import")


@dataclass(frozen=True)
class Call:
    function: str
    arguments: list[str] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)

    def words(self, command: str) -> list[str]:
        words = [command, *self.arguments]
        for name, value in self.options.items():
            for one in value if isinstance(value, list) else [value]:
                words += [f"--{name.replace('cases', 'case')}", *([str(one)] * (one is not True))]
        return words


def calls_for(scale: int) -> dict[str, Call]:
    own = {"problem": PROBLEM}
    shapes = ["m: 32; n: 2880; k: 512"] if scale == 1 else []  # With none, all six are tuned.
    return {
        "boards": Call("boards", [], {"offline": True}),
        "new": Call("new", [PROBLEM], {"name": "fresh"}),
        "render": Call("render"),
        "explain": Call("explain", [f"child-{10 * scale - 1}"]),
        "check": Call("check", ["long.py"], own),
        "eval": Call("evaluate", ["long.py"], own),
        "diff": Call("diff", ["long.py", "long.py"], own),
        "adopt": Call("adopt", ["long.py"], own),
        "tune": Call("tune", ["v68"], {"batch": 2, "cases": shapes, "seed": 1}),
        "history": Call("history"),
        "compare": Call("compare", ["child-0", "child-1"], {"mode": "benchmark"}),
        "best": Call("best"),
        "report": Call("report"),
        "import": Call("import_reports", [f"report-{number}.txt" for number in range(10 * scale)]),
    }


def cost_of(process: psutil.Process, is_running: Callable[[], bool]) -> tuple[float, int]:
    """Return the CPU seconds and the peak size. Workers are never waited for, so it samples."""
    seconds: dict[int, float] = {}
    peak = 0
    while is_running():
        with suppress(psutil.Error):
            for one in [process, *process.children(recursive=True)]:
                times = one.cpu_times()
                seconds[one.pid] = times.user + times.system
                peak = max(peak, one.memory_info().rss)
        time.sleep(_SAMPLING_S)
    return sum(seconds.values()), peak


def as_command(name: str, call: Call) -> tuple[float, int]:
    command = [sys.executable, "-m", "harness", *call.words(name)]
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    cost = cost_of(process, lambda: process.poll() is None)
    return cost if process.returncode in (0, 3) else sys.exit(f"{command} failed")


def as_api(name: str, call: Call) -> tuple[float, int]:
    function = pkgutil.resolve_name(f"harness.api:{call.function}")
    fork = get_context("fork").Process(target=function, args=call.arguments, kwargs=call.options)
    fork.start()
    cost = cost_of(psutil.Process(fork.pid), fork.is_alive)
    return cost if fork.exitcode == 0 else sys.exit(f"api.{call.function} failed")


def measured(name: str, scale: int, way: str) -> str:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ |= {"KETTLE_CACHE_DIR": f"{folder}/cache", "CUDA_VISIBLE_DEVICES": ""}
        api.init(".")
        large_inputs.write(Path(folder), scale, random.Random(scale), with_runs=name in _READERS)
        seconds, peak = (as_api if way == "api" else as_command)(name, calls_for(scale)[name])
    return f"{seconds:6.1f} s {peak >> 20:5} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(calls_for(1)), default=list(calls_for(1)))
    parser.add_argument("--way", nargs="+", choices=["command", "api"], default=["command", "api"])
    parser.add_argument("--scale", nargs="+", type=int, default=[1, 10])
    options = parser.parse_args()
    columns = [(scale, way) for way in options.way for scale in options.scale]
    print(" " * 8, *(f"{f'{way} ×{scale}':>17}" for scale, way in columns))
    for name in options.only:
        print(f"{name:<8}", *(measured(name, *column) for column in columns), flush=True)


if __name__ == "__main__":
    main()
