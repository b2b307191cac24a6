"""Record how each program ends on an H100: `python -m tests.litmus.record`, with nvcc on the PATH.

Some are meant to hang, so each runs in a process of its own with a time limit.
"""

import json
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from tests.litmus import table
from tests.offtarget.native.sources import KERNELS

RECORD = table.HERE / "h100.json"
FILES = ("orders.cu", "pipelines.cu")
_LIMIT_S, _AT_ONCE = 8, 16


def outcome(program, case, folder, given):
    try:
        done = subprocess.run([program, case], cwd=folder, capture_output=True, timeout=_LIMIT_S)
    except subprocess.TimeoutExpired:
        return "hangs"
    if done.returncode:
        return "faults"
    return "right" if np.allclose(np.fromfile(folder / case, "f4"), given, atol=1e-5) else "wrong"


def main():
    given = np.random.default_rng(1).standard_normal(1024, "f4")
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(_AT_ONCE) as pool:
        folder = Path(name)
        given.tofile(folder / "input")

        def build(file):
            sources = [table.HERE / file, KERNELS / "main.cpp", "-o", folder / file]
            subprocess.run(
                ["nvcc", "-arch=sm_90a", "-std=c++17", f"-I{KERNELS}", *sources], check=True
            )

        list(pool.map(build, FILES))
        outcomes = {}
        # A program that hangs takes its share of the card, so those that must end go first.
        for hangs in (False, True):
            cases = {
                f"{name} {how}": folder / file
                for file in FILES
                for name, how, code in table.rows(table.FILES[file])
                if (code == table.HANG) == hangs
            }
            ends = pool.map(lambda x: outcome(x[1], x[0], folder, given), cases.items())
            outcomes.update(zip(cases, ends, strict=True))
    RECORD.write_text(json.dumps(outcomes, indent=1, sort_keys=True) + "\n")


if __name__ == "__main__":
    main()
