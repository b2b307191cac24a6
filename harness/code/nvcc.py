"""Run nvcc as far as PTX and ptxas's figures, and keep the outcome. This needs no torch."""

import json
import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from harness import cache
from harness.code.tools import ToolFailed, cached_from_files, run_tool, version_of, write_sources

_MOST_RECENT = 12
_LINE_MARKER = re.compile(rb'\n# 1 "(/(?:\\.|[^"\\\n])*)"')
# Any other failure may be this machine's, and go away by itself.
_LASTING_FAILURE = re.compile(r"^\d+ errors? detected in the|^ptxas .*line \d+; error", re.M)


@dataclass(frozen=True)
class Job:
    command: list[str]
    """It ends in the name of the file to compile."""
    files: dict[str, str]


@dataclass(frozen=True)
class Outcome:
    log: str
    ptx: str
    """Empty if nvcc did not get that far."""
    is_refused: bool
    seconds: float = 0
    files: Sequence[str] = ()
    """The PTX and the cubin, in the cache."""


class _MayPassLater(Exception):
    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


def run(job: Job) -> Outcome:
    def compile_into(folder: Path) -> list[Path]:
        sources, steps = write_sources(job.files, folder), folder / "steps"
        steps.mkdir()
        output = ["--keep", "--keep-dir", steps, "-o", steps / "output"]
        before = os.times()
        try:
            log, is_refused = run_tool(*job.command, *output, folder=sources), False
        except ToolFailed as failure:
            log, is_refused = str(failure), True
        ptx = "".join(file.read_text("utf-8", errors="replace") for file in steps.glob("*.ptx"))
        outcome = Outcome(log, ptx, is_refused, _seconds_since(before))
        if is_refused and not _LASTING_FAILURE.search(log):
            raise _MayPassLater(outcome)
        (folder / "outcome").write_text(json.dumps(asdict(outcome)))
        # `-MD` would list the same files, but runs the preprocessor a second time.
        names = {x for file in steps.glob("*.ii") for x in _LINE_MARKER.findall(file.read_bytes())}
        # The cubin is nvcc's output, or else one of its steps.
        for cubin in [*steps.glob("*.cubin"), *steps.glob("output")][:1]:
            cubin.rename(folder / "kernel.cubin")
        (folder / "kernel.ptx").write_text(ptx, "utf-8")
        shutil.rmtree(steps)
        return [Path(os.fsdecode(re.sub(rb"\\(.)", rb"\1", name))) for name in names]

    _note_as_recent(job)
    try:
        folder = cached_from_files((job, version_of(Path(job.command[0]))), compile_into)
    except _MayPassLater as failure:
        return failure.outcome
    outcome = Outcome(**json.loads((folder / "outcome").read_text()))
    return replace(outcome, files=list(map(str, folder.glob("kernel.*"))))


def _seconds_since(before: os.times_result) -> float:
    """A busy machine stretches the wall time, and other compilers add to the children's."""
    now = os.times()
    return min(now.elapsed - before.elapsed, sum(now[2:4]) - sum(before[2:4]))


def recent_jobs() -> list[Job]:
    """Return the last job of each of the commands that ran last, the newest first."""
    return [Job(**fields) for fields in json.loads(cache.read(_list_of_recent()) or "[]")]


def _note_as_recent(job: Job) -> None:
    if job not in (jobs := recent_jobs()):
        jobs = [job, *(other for other in jobs if other.command != job.command)][:_MOST_RECENT]
        cache.write(_list_of_recent(), json.dumps(list(map(asdict, jobs))).encode())


def _list_of_recent() -> Path:
    return cache.section("native") / "recent-jobs"
