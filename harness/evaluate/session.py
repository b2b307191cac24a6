"""All that can be done with a submission file and a case."""

from collections.abc import Sequence
from pathlib import Path

from harness.cases import Case
from harness.evaluate.case import CaseRun
from harness.evaluate.codes import CANNOT_RUN
from harness.evaluate.process.workers import CallFailed, Workers
from harness.evaluate.records import CaseResult, StopRule, Timing

__all__ = ["CallFailed", "Session", "StopRule"]


class Session(Workers):
    """A submission's faults are findings in a `CaseResult`. The other methods raise them."""

    def verify(self, path: Path, case: Case, calls: int = 2) -> CaseResult:
        """Run the case, then again on new inputs, and check each output."""
        with CaseRun(self, path.resolve(), case) as run:
            run.verify(calls)
        return run.result

    def trace(self, path: Path, case: Case) -> CaseResult:
        """Record and compile the case's launches, and run none."""
        with CaseRun(self, path.resolve(), case) as run:
            run.trace()
        return run.result

    def ranked_sample(self, path: Path, case: Case) -> CaseResult:
        """Time one call on new inputs and check it, as the board's ranked stage does."""
        with CaseRun(self, path.resolve(), case) as run:
            run.ranked_sample()
        return run.result

    def time(self, path: Path, case: Case, rule: StopRule | None = None) -> Timing:
        rule = rule or StopRule()
        self._prepare_timing([path], case)
        return self.run("time", Timing, rule.wall_s, path=path.resolve(), rule=rule)

    def race(self, paths: Sequence[Path], case: Case, rounds: int) -> list[Timing]:
        """Time several files in turn on the same inputs."""
        self._prepare_timing(paths, case)
        resolved = [path.resolve() for path in paths]
        allowance_s = rounds * len(paths) / 10
        return self.run("race", list[Timing], allowance_s, paths=resolved, rounds=rounds)

    def profile(self, path: Path, case: Case) -> str:
        self._prepare_timing([path], case)
        return self.run("profile", str, path=path.resolve())

    def _prepare_timing(self, paths: Sequence[Path], case: Case) -> None:
        if self.on_cpu:
            raise CallFailed(CANNOT_RUN("timing needs a GPU, and there is none."))
        for path in paths:
            if raised := self.load(path.resolve()).raised:
                raise CallFailed(raised)
        self.ask("runner", "release", None)
        self.ask("runner", "prepare", None, case=case)
