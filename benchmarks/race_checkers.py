"""Run Kettle's race check and ttsem's on the same files, and print what each finds.

python -m benchmarks.race_checkers PYTHON_WITH_TTSEM

ttsem needs another Python and another Triton, hence the argument. Each time is the CPU time of a
file's second run, in processes that have started and have compiled its kernels.
"""

import json
import subprocess
import sys
from pathlib import Path

import psutil

from harness.cases import Case
from harness.evaluate.session import Session
from harness.findings import Severity
from harness.problems import find_problem

ROOT = Path(__file__).parents[1]
SMALL: Case = {"rows": 33, "columns": 1000, "seed": 2}
LARGE: Case = {"rows": 1024, "columns": 8192, "seed": 2}
NAMES = (
    "split_rmw_race_bad",
    "overlapping_stores_bad",
    "split_zero_in_first_program_bad",
    "ticket_decides_row_bad",
    "false_max_contiguous_bad",
    "false_assume_bad",
    "far_stray_read_bad",
    "autotune_second_config_bad",
    "one_ok",
    "split_ok",
    "last_arriver_ok",
)
RUNS = [(name, SMALL) for name in NAMES] + [("one_ok", LARGE)]

CALLER = """
import json, runpy, sys, time, torch
from ttsem import sanitize

for file, rows, columns in json.loads(sys.argv[1]):
    for _ in range(2):
        started, found = time.process_time(), "nothing"
        with sanitize.session(90, file) as state:
            try:
                runpy.run_path(file)["custom_kernel"](torch.randn(rows, columns, device="cuda"))
            except sanitize.KernelFault as stop:
                found = stop.fault.kind
            except sanitize.Unjudged as stop:
                found = stop.verdict
        found += ", races unchecked" * bool(state.races_unchecked)
    print(f"{found} | {time.process_time() - started:.2f}")
"""


def file_of(name: str) -> Path:
    return ROOT / "tests/data/cases" / f"rn_{name}.py"


def cpu_s() -> float:
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(sum(process.cpu_times()[:4]) for process in processes)


def with_kettle(session: Session, name: str, case: Case) -> str:
    for _ in range(2):
        path, started = session.snapshot(file_of(name).read_bytes()), cpu_s()
        result = session.verify(path, case, calls=1)
    errors = [found.code for found in result.findings if found.severity == Severity.ERROR]
    return f"{errors[0] if errors else result.verdict} | {cpu_s() - started:.2f}"


def main(python: str) -> None:
    runs = [(str(file_of(name)), case["rows"], case["columns"]) for name, case in RUNS]
    theirs = subprocess.check_output([python, "-c", CALLER, json.dumps(runs)], text=True)
    print("| file | case | Kettle | s | ttsem | s |")
    with Session(find_problem(str(ROOT / "examples/row-norm")), "H100", device="cpu") as session:
        for (name, case), line in zip(RUNS, theirs.splitlines(), strict=True):
            size = f"{case['rows']} × {case['columns']}"
            print(f"| {name} | {size} | {with_kettle(session, name, case)} | {line} |")


if __name__ == "__main__":
    main(sys.argv[1])
