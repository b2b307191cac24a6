"""Record how each program ends on an H100: `python -m tests.litmus.record`, with nvcc on the PATH.

Some are meant to hang, so each has a time limit.
"""

import json
import os
import signal
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from tests.litmus import table
from tests.offtarget.native.sources import KERNELS

RECORD = table.HERE / "h100.json"
FILES = ("orders.cu", "pipelines.cu")


def outcomes_of(file):
    given = np.random.default_rng(1).standard_normal(1024, "f4")
    left = [f"{name} {how}" for name, how, _ in table.rows(table.FILES[file])]
    outcomes = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        given.tofile(folder / "input")
        sources = [table.HERE / file, KERNELS / "main.cpp", f"-I{KERNELS}"]
        subprocess.run(["nvcc", "-arch=sm_90a", "-std=c++17", *sources], cwd=folder, check=True)
        while left:
            limited = os.environ | {"SECONDS_A_CASE": "1"}
            status = subprocess.call([folder / "a.out", *left], cwd=folder, env=limited)
            while left and (output := folder / left[0]).exists():
                is_right = np.allclose(np.fromfile(output, "f4"), given, atol=1e-5)
                outcomes[left.pop(0)] = "right" if is_right else "wrong"
            if left:
                outcomes[left.pop(0)] = "hangs" if status == -signal.SIGALRM else "faults"
    return outcomes


def main():
    with ThreadPoolExecutor() as pool:
        outcomes = {
            case: end for part in pool.map(outcomes_of, FILES) for case, end in part.items()
        }
    RECORD.write_text(json.dumps(outcomes, indent=1, sort_keys=True) + "\n")


if __name__ == "__main__":
    main()
