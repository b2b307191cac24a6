"""How long `make eval VARIANT=v68` takes on two cores with no GPU: cold, and after each edit.

python -m benchmarks.verdict_time [--against CHECKOUT] [--rounds N]

Each round has a copy of the checkout with its bytecode compiled, and starts with empty caches.
"""

import argparse
import compileall
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from harness.problems.mxfp4_mm import PROBLEM

ROOT = Path(__file__).parents[1]
EDIT = "  - when: {{m: {m}, n: {n}, k: {k}}}\n    group_m: 8\n"
"""It makes one shape compile and run again, with as much work as before."""


def evaluate(copy: Path) -> float:
    caches = {name: str(copy / name) for name in ("TRITON_CACHE_DIR", "XDG_CACHE_HOME")}
    env = os.environ | caches | {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": str(copy)}
    command = ["make", "eval", "VARIANT=v68", f"PYTHON={sys.executable}"]
    started = time.monotonic()
    ended = subprocess.run(command, cwd=copy, env=env, capture_output=True, text=True)
    if ended.returncode:
        sys.exit(ended.stdout + ended.stderr)
    return time.monotonic() - started


def times_of(checkout: Path) -> Iterator[tuple[str, float]]:
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder)
        shutil.copy(checkout / "Makefile", copy)
        for name in ("harness", "templates", "variants", "submissions"):
            shutil.copytree(checkout / name, copy / name)
        compileall.compile_dir(copy / "harness", quiet=1, force=True)
        yield "cold", evaluate(copy)
        yield "nothing changed", evaluate(copy)
        variant = copy / "variants/v68.yaml"
        text = variant.read_text()
        for case in PROBLEM.benchmarks:
            variant.write_text(text + EDIT.format(**case))
            yield "changed {m}, {n}, {k}".format(**case), evaluate(copy)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--against", type=Path, help="another checkout, whose cold time counts as 1"
    )
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    times = defaultdict(list)
    for _ in range(options.rounds):
        if options.against:
            times["the other, cold"].append(next(times_of(options.against))[1])
        for name, seconds in times_of(ROOT):
            times[name].append(seconds)
    unit = statistics.median(next(iter(times.values())))
    for name, runs in times.items():
        median, each = statistics.median(runs), ", ".join(f"{seconds:.1f}" for seconds in runs)
        print(f"{name:<23} {median:5.1f} s  {median / unit:.2f}  ({each})")


if __name__ == "__main__":
    main()
