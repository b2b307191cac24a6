"""Kettle's score against that of the boards' own eval.py, on this GPU.

    python -m benchmarks.board_score REFERENCE_KERNELS [--runs 3] [--only PATTERN]

Each file is timed by Kettle, and in several processes by its board's eval.py in `leaderboard`
mode. All processes of a group start together, and then wait for their turn alone on the card. They
share one core by then, since cores differ in speed.
"""

import argparse
import json
import os
import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

import psutil

from benchmarks.score_files import GROUPS, File
from harness.cases import format_spec, shape_of
from harness.evaluate.records import Timing
from harness.evaluate.session import Session
from harness.findings import Verdict
from harness.problems.folder import FolderProblem
from harness.problems.rules import EVALUATORS, fingerprint
from harness.problems.timers import Clock, Flush

_WAIT_FOR_TURN = """

def _wait_for_turn():
    import time
    from reference import check_implementation, generate_input

    check_implementation(generate_input(**{case}), custom_kernel(generate_input(**{case})))
    torch.cuda.synchronize()
    time.sleep = lambda seconds: None  # One evaluator rests for 10 s after it has timed a case.
    print("ready", flush=True)
    with open("turn") as turn:
        turn.read()

_wait_for_turn()
"""


class BoardRun:
    """One process of a board's eval.py, held back once it has compiled the file."""

    def __init__(self, file: File, problem: FolderProblem, folder: Path) -> None:
        self._turn = folder / "turn"
        os.mkfifo(self._turn)
        problem.set_up(folder)
        (folder / "submission.py").write_text(file.source + _WAIT_FOR_TURN.format(case=file.case))
        (folder / "cases.txt").write_text(format_spec(file.case))
        self.process = subprocess.Popen(
            ["bash", "-c", f"exec {sys.executable} eval.py leaderboard cases.txt 3>&1"],
            cwd=folder,
            env=os.environ | {"POPCORN_FD": "3"},
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def wait_until_ready(self) -> None:
        if "ready\n" not in (self.process.stdout or ()):
            raise RuntimeError("the board's eval.py ended before its turn")

    def stop(self) -> None:
        """End the evaluator and its pool, and wait until they have freed the card's memory."""
        if self.process.returncode is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.communicate()

    def mean_ns(self) -> float:
        family = psutil.Process(self.process.pid).children(recursive=True)
        self._turn.write_text("")
        lines = list(takewhile(lambda line: "check: " not in line, self.process.stdout or ()))
        self.stop()
        # The driver takes a process apart after its pipes have closed, which slows the next run.
        psutil.wait_procs(family, timeout=0.3)
        keys = dict(line.split(": ", 1) for line in lines if ": " in line)
        if "benchmark.0.mean" not in keys:
            raise RuntimeError(f"the board's eval.py gave no time: {lines}")
        return float(keys["benchmark.0.mean"])


@dataclass
class Entry:
    file: File
    session: Session
    path: Path
    board_runs: list[BoardRun]

    def get_ready(self) -> None:
        result = self.session.verify(self.path, self.file.case)
        if result.verdict != Verdict.PASS:
            raise RuntimeError(f"Kettle's verdict is {result.verdict}: {result.findings}")
        for run in self.board_runs:
            run.wait_until_ready()

    def row(self) -> dict[str, object]:
        timing = self._timing()
        board = [run.mean_ns() for run in self.board_runs]
        self.session.close()
        return {
            "file": self.file.name,
            "folder": self.file.folder,
            "timer": timing.timer,
            "case": format_spec(shape_of(self.file.case)),
            "board_us": [round(mean / 1e3, 2) for mean in board],
            "kettle_us": round(timing.mean_ns / 1e3, 2),
            "samples": len(timing.samples_ns),
            "kernels_us": timing.gpu_ns and round(timing.gpu_ns / 1e3, 2),
            "host_bound": timing.is_host_bound,
            "ratio": round(timing.mean_ns / statistics.median(board), 3),
        }

    def _timing(self) -> Timing:
        repeats = 3 if len(self.board_runs) > 2 else 1
        timings = [self.session.time(self.path, self.file.case) for _ in range(repeats)]
        timing = sorted(timings, key=lambda one: one.mean_ns)[repeats // 2]
        gpu_ns = self.session.time_gpu_alone(self.path, self.file.case)
        return replace(timing, gpu_ns=gpu_ns)


def problem_of(file: File, problems: Path) -> FolderProblem:
    problem = FolderProblem(problems / file.folder)
    if file.evaluator:
        problem.files |= {
            name: problems / file.evaluator / name for name in ("eval.py", "utils.py")
        }
        problem.rules = EVALUATORS[fingerprint(problem.files["eval.py"].read_bytes())]
    return problem


def start(stack: ExitStack, file: File, problems: Path, gpu: str, runs: int) -> Entry:
    problem, board_runs = problem_of(file, problems), []
    timer = problem.rules.timer
    is_batched = problem.rules.batch > 1
    is_slow = is_batched or timer.clock is Clock.GRAPH or timer.flush is Flush.LONG_RANDOM
    for _ in range(min(runs, 2) if is_slow else runs):
        folder = Path(tempfile.mkdtemp())
        stack.callback(shutil.rmtree, folder)
        board_runs.append(BoardRun(file, problem, folder))
        stack.callback(board_runs[-1].stop)
    session = stack.enter_context(Session(problem, gpu))
    return Entry(file, session, session.snapshot(file.source.encode()), board_runs)


def keep_children_to(cores: list[int]) -> None:
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            process.cpu_affinity(cores)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--gpu", default="H100")
    parser.add_argument("--runs", type=int, default=3, help="of the board's eval.py, for each file")
    parser.add_argument("--only", default="", help="a pattern for the files' folders and names")
    options = parser.parse_args()
    problems = options.checkout.resolve() / "problems"
    for group in GROUPS:
        files = [file for file in group if re.search(options.only, f"{file.folder} {file.name}")]
        with ExitStack() as stack, ThreadPoolExecutor(len(group)) as threads:
            entries = [start(stack, file, problems, options.gpu, options.runs) for file in files]
            jobs = [threads.submit(entry.get_ready) for entry in entries]
            errors = [job.exception() for job in jobs]
            cores = sorted(os.sched_getaffinity(0))
            keep_children_to(cores[-1:])
            stack.callback(keep_children_to, cores)
            for entry, error in zip(entries, errors, strict=True):
                try:
                    row = {"file": entry.file.name, "error": str(error)} if error else entry.row()
                except Exception as failure:  # The other files are still worth their start.
                    row = {"file": entry.file.name, "error": str(failure)}
                print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
