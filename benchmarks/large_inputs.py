"""A workspace's files, in amounts that grow with one number."""

import random
from dataclasses import replace
from pathlib import Path

from harness.files import write_atomically
from harness.findings import Verdict
from harness.results.ledger import policy_of, target_fields
from harness.results.lines import line_of
from harness.results.runs import CaseRecord, Run
from harness.results.store import source_path
from harness.targets import resolve_target
from harness.workspace import Workspace

_KERNEL = """

@triton.jit
def kernel_{n}(x_ptr, out_ptr, columns, BLOCK: tl.constexpr):
    row = tl.program_id(0) * columns
    squares = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, columns, BLOCK):
        at = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row + at, mask=at < columns, other=0)
        squares += x * x
    scale = tl.rsqrt(tl.sum(squares) / columns)
    for start in range(0, columns, BLOCK):
        at = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row + at, mask=at < columns)
        tl.store(out_ptr + row + at, x * scale, at < columns)


def launch_{n}(x, out):
    rows, columns = x.shape
    kernel_{n}[(rows,)](x, out, columns, BLOCK={block}, num_warps={warps}, num_stages=2)
"""
_ENTRY = """

def custom_kernel(data):
    out = torch.empty_like(data)
    globals()[f"launch_{{data.shape[1] % {count}}}"](data, out)
    return out
"""
_REPORT = Path(__file__).parents[1] / "tests/data/reports/report_nbsp_rows.txt"


def write(folder: Path, scale: int, chance: random.Random, with_runs: bool) -> None:
    """Write for each step of the scale 45 kB of code, 10 variants, 10 reports and 1,000 runs."""
    kernels = [
        _KERNEL.format(n=n, block=chance.choice([512, 1024]), warps=chance.choice([4, 8]))
        for n in range(63 * scale)
    ]
    head = "import torch\nimport triton\nimport triton.language as tl\n"
    (folder / "long.py").write_text("".join([head, *kernels, _ENTRY.format(count=len(kernels))]))
    report = _REPORT.read_text("utf-8")
    for number in range(10 * scale):
        rule = f"{{when: {{m: {chance.choice([4, 16, 32, 64, 256])}}}, group_m: {number % 8 + 1}}}"
        parent = f"child-{number - 1}" if number % 10 else "v68"
        (folder / f"variants/child-{number}.yaml").write_text(
            f"extends: {parent}\nshapes: [{rule}]"
        )
        (folder / f"report-{number}.txt").write_text(report.replace("⏱ ", f"⏱ {number}"), "utf-8")
    if with_runs:
        _write_runs(Workspace(folder), 10 * scale, chance)


def _write_runs(workspace: Workspace, variants: int, chance: random.Random) -> None:
    runs = []
    for number in range(variants):
        target = resolve_target(f"child-{number}", workspace)
        write_atomically(source_path(workspace, target.sha256), target.source)
        run = Run(
            **target_fields(target),
            command="submit",
            device=target.gpu,
            mode="benchmark",
            verdict=Verdict.PASS,
        )
        cases = [
            CaseRecord(case=case, verdict=Verdict.PASS, policy=policy_of(target, case))
            for case in target.problem.ranked
        ]
        for _ in range(100):
            timed = [replace(case, mean_ns=chance.gauss(10_000, 100)) for case in cases]
            identity = f"{chance.getrandbits(64):016x}"
            runs.append(replace(run, id=identity, cases=timed, score_ns=timed[0].mean_ns))
    content = b"".join(line_of(run) + b"\n" for run in runs)
    write_atomically(workspace.results / "runs/2026-01-01.jsonl", content)
