"""Which failures are a reason not to upload: only those that the board itself would meet."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from harness.cases import Case, shape_of
from harness.findings import Verdict, verdict_of, worst
from harness.preflight.upload import FILE_NAME
from harness.problems.base import Problem
from harness.results.failures import FAULTS, standing_failure
from harness.results.ledger import Run

if TYPE_CHECKING:
    from harness.evaluate.records import Evaluation


def verdict_for_board(evaluation: Evaluation, problem: Problem) -> Verdict:
    """The evaluation's verdict on the file and on the shapes that the board runs."""
    cases = [result for result in evaluation.cases if _is_run(result.case, problem)]
    return worst([verdict_of(evaluation.findings), *(result.verdict for result in cases)])


def failure_for_board(history: list[Run], problem: Problem, server: str) -> Run | None:
    """The source's standing failure on the board's shapes, here or on this server."""
    runs = (run for run in history if run.server in (None, server))
    return standing_failure(_for_board(run, problem) for run in runs)


def _is_run(case: Case, problem: Problem) -> bool:
    return shape_of(case) in map(shape_of, problem.tests + problem.ranked)


def _for_board(run: Run, problem: Problem) -> Run:
    """A local run less what does not bear on the upload: other shapes, and the file's old name."""
    if run.mode != "local" or run.verdict not in FAULTS:
        return run
    cases = [record for record in run.cases if _is_run(record.case, problem)]
    errors = [error for error in run.errors if not error.startswith(f"[{FILE_NAME.name}]")]
    if any(record.verdict in FAULTS for record in run.cases) or (run.errors and not errors):
        # A fault of the file as a whole is not lost by this: the check finds it again.
        verdict = worst([Verdict.UNCHECKED, *(record.verdict for record in cases)])
        return replace(run, verdict=verdict, cases=cases, errors=errors)
    return run
