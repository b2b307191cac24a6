"""All that can be done with a submission file and a case."""

import contextlib
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from harness.cases import Case
from harness.evaluate.case import CaseRun
from harness.evaluate.codes import CANNOT_RUN
from harness.evaluate.process import card_lock
from harness.evaluate.process.workers import CallFailed, Workers
from harness.evaluate.records import Breakdown, CaseResult, Habit, StopRule, Timed, Timing
from harness.findings import Finding, Place, Verdict

__all__ = ["CallFailed", "Session", "StopRule", "measured", "name_the_original"]

T = TypeVar("T")


class Session(Workers):
    """Runs files on cases. A `CaseResult` holds a file's faults; the other methods raise them."""

    def snapshot(self, source: bytes) -> Path:
        """Make a private copy to run, so that an edit meanwhile cannot change what is judged."""
        path = Path(tempfile.mkdtemp(dir=self.folder)) / "submission.py"
        path.write_bytes(source)
        return path

    def upload(self, source: bytes) -> Path:
        """Make a snapshot that is first run as a script, as the server does with an upload."""
        self.uploads.add(path := self.snapshot(source))
        return path

    def verify(self, path: Path, case: Case, calls: int = 2, ranked: bool = True) -> CaseResult:
        """Run the case, then again on new inputs, and check each output."""
        self.start("judge")
        with (
            self._card(alone=False),
            self._memory(case),
            CaseRun(self, path.resolve(), case) as run,
        ):
            run.verify(calls, ranked)
        return run.result

    def is_slow(self, case: Case) -> bool:
        """Whether the case is large, and there is only a CPU for it."""
        with contextlib.suppress(CallFailed):  # the step that follows meets it again
            return self.on_cpu and self.judge.size_of(case).is_large
        return False

    def has_covered(self, habit: Habit) -> bool:
        """Whether later calls with this habit have been followed to their end on some case."""
        return any(habit in habits for habits in self.covered_habits.values())

    def trace(self, path: Path, case: Case) -> CaseResult:
        """Record and compile the case's launches, and run none."""
        with self._card(alone=False), CaseRun(self, path.resolve(), case) as run:
            run.trace()
        return run.result

    def time(
        self, path: Path, case: Case, rule: StopRule | None = None, ranked: bool = True
    ) -> Timing:
        """Time the case as the board's ranked stage does, or else as its benchmark does."""
        rule, timer = rule or StopRule(), replace(self.problem.rules.timer, is_ranked=ranked)
        with self._measuring([path]):
            return _timings(self.submission(rule.wall_s).time(path.resolve(), case, timer, rule))[0]

    def race(
        self, paths: Sequence[Path], case: Case, rounds: int, ranked: bool = True
    ) -> list[Timing]:
        """Time several files in turn, as the board's ranked stage does, or else its benchmark."""
        files = [path.resolve() for path in paths]
        timer = replace(self.problem.rules.timer, is_ranked=ranked)
        with self._measuring(paths):
            return _timings(self.submission(rounds * len(paths)).race(files, case, timer, rounds))

    def time_gpu_alone(self, path: Path, case: Case, ranked: bool = True) -> float | None:
        """Return the kernels' own time in ns, or None if the call waits for the GPU."""
        timer = replace(self.problem.rules.timer, is_ranked=ranked)
        with self._measuring([path]):
            return self.submission().time_gpu_alone(path.resolve(), case, timer)

    def profile(self, path: Path, case: Case) -> str:
        with self._measuring([path]):
            self.runner.prepare(case)
            return self.submission().profile(path.resolve())

    def break_down(self, path: Path, case: Case) -> Breakdown:
        with self._measuring([path]):
            self.runner.prepare(case)
            return self.submission().break_down(path.resolve())

    @contextlib.contextmanager
    def _measuring(self, paths: Sequence[Path]) -> Iterator[None]:
        self._prepare_timing(paths)
        with self._card(alone=True):
            yield
        self.take_printed()  # Hundreds of calls have repeated what the judged ones printed.

    def _card(self, alone: bool) -> contextlib.AbstractContextManager[None]:
        with contextlib.suppress(CallFailed):  # the step that follows meets it again
            if not self.on_cpu:
                return card_lock.holding(card_lock.card_of(self._env), alone)
        return contextlib.nullcontext()

    @contextlib.contextmanager
    def _memory(self, case: Case) -> Iterator[None]:
        """Let large cases take turns on a CPU, since each counts on the memory that is free."""
        is_large = self.is_slow(case)
        with card_lock.holding("cpu", alone=True) if is_large else contextlib.nullcontext():
            yield
            if is_large:
                with contextlib.suppress(CallFailed):
                    self.runner.release()
                    self.judge.expect([])

    def _prepare_timing(self, paths: Sequence[Path]) -> None:
        if self.on_cpu:
            raise CallFailed(CANNOT_RUN("timing needs a GPU, and there is none."))
        for path in paths:
            if raised := self.load(path.resolve()).raised:
                raise CallFailed(raised)
        self.runner.release()


def _timings(timed: Timed) -> list[Timing]:
    if timed.fault:
        raise CallFailed(timed.fault)
    return timed.timings


def measured(
    result: CaseResult, measure: Callable[[], T], if_emulated: Finding | None = None
) -> T | None:
    """Take a measurement of a case, provided that it has passed on the GPU with its own code.

    Otherwise return None. The result then gains the measurement's fault, or `if_emulated`.
    """
    if result.verdict != Verdict.PASS:
        return None
    if result.emulated:
        result.findings += filter(None, [if_emulated])
        return None
    try:
        return measure()
    except CallFailed as failure:
        result.findings.append(failure.finding)
        return None


def add_breakdowns(session: Session, path: Path, results: Sequence[CaseResult]) -> None:
    """Profile the timed cases. A failure to do so changes no verdict.

    Call this after all timing: once it has run, the profiler slows every launch in its process.
    """
    with contextlib.suppress(CallFailed):
        for result in results:
            if result.timing:
                result.breakdown = session.break_down(path, result.case)


def name_the_original(result: CaseResult, snapshot: Path, original: Path) -> None:
    """Make a result point to the user's file instead of the copy that ran."""
    names = {str(snapshot): str(original), snapshot.name: original.name}

    def moved(place: Place) -> Place:
        return replace(place, file=names.get(place.file, place.file))

    result.findings = [
        replace(one, message=renamed(one.message, snapshot, original))
        for one in (finding.relocated(moved) for finding in result.findings)
    ]
    result.printed = renamed(result.printed, snapshot, original)


def renamed(text: str, snapshot: Path, original: Path) -> str:
    """Return text that Kettle did not write, such as a traceback, with the user's file in it."""
    text = text.replace(str(snapshot), str(original))
    return re.sub(rf"(?<![\w./-]){re.escape(snapshot.name)}(?=:)", lambda _: original.name, text)
