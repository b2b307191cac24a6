"""The program that Nsight Compute starts: a runner that makes one call, by its folder's order."""

import pickle
import sys
from pathlib import Path

from harness.evaluate.runner.service import Runner


def main() -> None:
    problem, gpu, path, case = pickle.loads(Path("order").read_bytes())
    runner = Runner(problem, gpu, {})
    if raised := runner.load(path, execute=True).raised:
        sys.exit(raised.message)
    runner.prepare(case)
    runner.call_for_nsight(path)
