"""The stages of an upload: which cases each runs, how closely, and within what time."""

from dataclasses import dataclass
from typing import Literal

from harness.cases import Case
from harness.errors import UsageError
from harness.evaluate.codes import SLOW_COMPILING, TIMEOUT
from harness.evaluate.records import CaseResult
from harness.problems.base import Problem

UploadMode = Literal["test", "benchmark", "leaderboard"]
_FEWEST_SAMPLES = 3
_FASTER_COMPILER = 2
"""How many times as fast as this machine the board's may compile."""


@dataclass(frozen=True)
class Stage:
    """Cases that the board runs in one process."""

    name: str
    cases: list[Case]
    limit_s: int
    calls: int
    """Calls to judge on each case. After two, as many more as could go another way."""
    is_timed: bool = False
    is_ranked: bool = True
    """It is part of a ranked upload, which has a secret run and a timer of its own."""

    def enforce_limit(self, results: list[CaseResult]) -> None:
        """Give a finding to the case at which the file's time on the host passes the limit."""
        own_s = compile_s = 0.0
        limit = f"the board gives the whole {self.name} stage {self.limit_s} s"
        doubt = None
        for result in results:
            own_s += result.first_call_s
            own_s += _FEWEST_SAMPLES * result.later_call_s if self.name != "test" else 0
            compile_s += result.compile_s
            share = f", {compile_s:.0f} s of that in Triton's compiler" if compile_s >= 1 else ""
            message = f"it has taken {own_s + compile_s:.0f} s by here{share}, and {limit}."
            if own_s + compile_s / _FASTER_COMPILER > self.limit_s:
                result.findings.append(TIMEOUT(message))
                return
            if own_s + compile_s > self.limit_s:
                doubt = doubt or (result, SLOW_COMPILING(message))
        if doubt:
            doubt[0].findings.append(doubt[1])


def plan(problem: Problem, cases: list[Case] | None, mode: UploadMode | None = None) -> list[Stage]:
    """Return what an upload in this mode runs. With no mode, that is all of it."""
    test_s, benchmark_s, ranked_s = problem.stage_timeouts
    rules = problem.rules
    if mode == "test":
        if not (cases := cases or problem.tests):
            raise UsageError(f"{problem.name} has no tests. Use --mode benchmark.")
        return [Stage("test", cases, test_s, calls=1 + rules.captures_graph, is_ranked=False)]
    if mode == "benchmark":
        calls = 1 + (rules.captures_graph or rules.batch > 1)
        return [
            Stage(
                "benchmark",
                cases or problem.ranked,
                benchmark_s,
                calls,
                is_timed=True,
                is_ranked=False,
            )
        ]
    if cases:
        return [Stage("test", cases, test_s, calls=2, is_timed=True)]
    return [
        Stage("test", problem.tests, test_s, calls=2),
        Stage("benchmark", problem.ranked, min(benchmark_s, ranked_s), calls=2, is_timed=True),
    ]
