"""Which of a board's ranked cases a source is known to pass."""

from collections.abc import Iterable

from harness.cases import Case, shape_of
from harness.findings import Verdict
from harness.problems.base import Problem
from harness.results.runs import Run


def unchecked_ranked_cases(problem: Problem, runs: Iterable[Run]) -> list[Case]:
    """Return the ranked cases whose shape has passed in none of one source's runs."""
    passed = [
        shape_of(record.case)
        for run in runs
        if run.problem == problem.name
        for record in run.cases
        if record.verdict == Verdict.PASS
    ]
    return [case for case in problem.ranked if shape_of(case) not in passed]
