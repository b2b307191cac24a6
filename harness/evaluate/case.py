"""The steps that take one case of one file through the runner and the judge."""

import contextlib
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Self

from harness.cases import Case, format_spec
from harness.evaluate.codes import (
    AFTER_SKIPPED_LAUNCH,
    CAUGHT_ERROR,
    FAKE_REPORT,
    MISMATCH,
    OUT_OF_MEMORY,
    PARTLY_CHECKED,
    SKIPS_WORK,
    TOO_LARGE_TO_INTERPRET,
)
from harness.evaluate.process.workers import CallFailed, Workers
from harness.evaluate.records import Call, CaseResult, Judgement, Rehearsal, Timing
from harness.findings import Finding, Severity, Verdict, verdict_of
from harness.problems.base import BuiltInProblem

_FAILED_BUILDS = ("hip-not-run", "hip-compile")
SEED_STEP = 13
"""What the board's ranked stage adds to the seed before each call."""
INTERPRETER_BYTES = 32 << 20
_REPORT_LINE = re.compile(r"^\s*(check: pass|(test|benchmark)\.\d+\.\w+:|⏱ )", re.MULTILINE)


def reseeded(case: Case, steps: int = 1) -> Case:
    return {**case, "seed": case["seed"] + steps * SEED_STEP} if "seed" in case else case


class CaseRun:
    def __init__(self, workers: Workers, path: Path, case: Case) -> None:
        self._workers, self._path, self._case = workers, path, case
        self._problem = workers.problem
        self._output_file = workers.folder / "output.pt"
        self.result = CaseResult(case)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, CallFailed):
            self._add([error.finding])
        self.result.printed = self._workers.take_printed()
        if line := _REPORT_LINE.search(self.result.printed):
            self._add([FAKE_REPORT(f"it printed {line[0].strip()!r}, which counts for nothing.")])
        return isinstance(error, CallFailed)

    def trace(self) -> None:
        self._refuse_if_too_large(outline=True)
        if self._import(execute=False):
            self._workers.ask("runner", "prepare", None, case=self._case, outline=True)
            self._call(execute=False)

    def verify(self, calls: int) -> None:
        workers = self._workers
        workers.start("judge")
        workers.ask("runner", "release", None)
        self._refuse_if_too_large(outline=False)
        if self._is_too_large_to_interpret():
            return
        cases = [reseeded(self._case, steps) for steps in range(calls)]
        workers.send("judge", "expect", cases=cases)
        # The judge's work overlaps the first call, unless it may find that nothing can run here.
        overlap = isinstance(self._problem, BuiltInProblem)
        if not overlap:
            workers.receive("judge", None)
        if not self._import(execute=True):
            return
        for case in cases:
            is_first = case is cases[0]
            if not (call := self._checked_call(case, is_first, awaits_judge=overlap and is_first)):
                return
        if call and calls > 1:
            self._check_later_calls(call, calls)

    def ranked_sample(self) -> None:
        self._workers.ask("judge", "expect", None, cases=[self._case])
        self._workers.ask("runner", "prepare", None, case=self._case)
        self.result.timing = self._workers.run(
            "timed_call", Timing, path=self._path, output_file=self._output_file
        )
        self._judge(self._case, is_first=True, awaits_judge=False)

    def _refuse_if_too_large(self, outline: bool) -> None:
        needed = self._problem.memory_needed(self._case)
        # An outline of a listed case is small, and asking would cost a second worker's start.
        if outline and self._problem.is_listed(self._case):
            return
        free = self._workers.ask("judge", "memory", int)
        if needed > free:
            amounts = f"{needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is free"
            raise CallFailed(OUT_OF_MEMORY(f"the case needs {amounts}."))

    def _is_too_large_to_interpret(self) -> bool:
        smaller = self._problem.smaller_case(self._case)
        if not smaller or not self._workers.on_cpu or b"triton" not in self._path.read_bytes():
            return False
        if self._workers.load(self._path).raised:
            return False
        self.trace()
        if any(launch.tensor_bytes > INTERPRETER_BYTES for launch in self.result.launches):
            advice = f'Try --case "{format_spec(smaller)}", or a GPU.'
            self._add([TOO_LARGE_TO_INTERPRET(f"its kernels compile but were not run. {advice}")])
            return True
        self.result = CaseResult(self._case)
        return False

    def _import(self, execute: bool) -> bool:
        imported = self._workers.load(self._path, execute)
        self._add(self._findings_of(imported))
        self._add(self._workers.lasting_findings.get(self._path, []))
        return not imported.raised

    def _call(self, execute: bool, output_file: Path | None = None) -> Call:
        call: Call = self._workers.run(
            "call", Call, path=self._path, execute=execute, output_file=output_file
        )
        self._add(self._findings_of(call))
        if not self.result.launches:
            self.result.launches = call.trace.launches
        self.result.torch_calls, self.result.env = call.torch_calls, call.env
        self.result.emulated |= call.trace.emulated
        self._workers.lasting_findings.setdefault(self._path, []).extend(_lasting(call))
        if call.raised:
            with contextlib.suppress(CallFailed):  # this replaces a runner whose GPU has faulted
                self._workers.run("synchronise", None)
        return call

    def _checked_call(self, case: Case, is_first: bool, awaits_judge: bool) -> Call | None:
        """None unless it passes."""
        self._workers.ask("runner", "prepare", None, case=case)
        call = self._call(execute=True, output_file=self._output_file)
        if call.raised or call.trace.skipped:
            return None
        self._judge(case, is_first, awaits_judge)
        return call if self.result.verdict == Verdict.PASS else None

    def _findings_of(self, call: Call) -> list[Finding]:
        """An exception is no fault of the submission's if it follows a part that did not run."""
        if not (raised := call.raised):
            return call.trace.findings
        before = [found for found in call.trace.findings if found.code != CAUGHT_ERROR.name]
        if verdict_of([*before, *self.result.findings]) != Verdict.PASS:
            raised = replace(raised, severity=Severity.NOTE)
        elif call.trace.skipped:
            raised = AFTER_SKIPPED_LAUNCH(raised.message)
        return [*before, raised]

    def _judge(self, case: Case, is_first: bool, awaits_judge: bool) -> None:
        workers = self._workers
        files = {"case": case, "output_file": self._output_file}
        board_file = workers.folder / "board.pt"
        has_board = isinstance(self._problem, BuiltInProblem)

        def run_boards_reference() -> str | None:
            return workers.run("board_reference", str | None, 600, output_file=board_file)

        board_error = run_boards_reference() if has_board and is_first else None
        if awaits_judge:
            workers.receive("judge", None)
        judgement = workers.ask("judge", "judge", Judgement, **files)
        if has_board and (is_first or judgement.mismatched):
            board_error = board_error if is_first else run_boards_reference()
            by_board = workers.ask(
                "judge",
                "judge_by_board",
                Judgement | None,
                board_file=board_file,
                board_error=board_error,
                **files,
            )
            judgement = by_board or judgement
        if has_board and any(finding.code == MISMATCH.name for finding in judgement.findings):
            with contextlib.suppress(CallFailed):  # the mismatch stands with no explanation
                judgement.findings += workers.ask("judge", "explain", Judgement, **files).findings
        self._keep(judgement, is_first)

    def _keep(self, judgement: Judgement, is_first: bool) -> None:
        result, findings = self.result, judgement.findings
        result.mismatched, result.total = judgement.mismatched, judgement.total
        if judgement.max_error is not None:
            result.max_error = max(judgement.max_error, result.max_error or 0)
        if findings and not is_first:
            lead = "the first call was right, but on new inputs of the same shape "
            findings[0] = replace(findings[0], message=lead + findings[0].message)
        if result.verdict == Verdict.UNCHECKED:
            outcome = f"was wrong: {findings[0].message}" if findings else "matched the reference."
            findings = [PARTLY_CHECKED(f"what did run, such as a fallback, {outcome}")]
        self._add(findings)

    def _check_later_calls(self, last: Call, calls_made: int) -> None:
        """Go on for as long as a call may differ from those that were checked."""
        rehearsal = self._workers.run("rehearse", Rehearsal, 30, path=self._path)
        works = [dict(last.work), *rehearsal.work]
        changes = [index for index in range(1, len(works)) if works[index] != works[index - 1]]
        for step in range(max(changes, default=int(rehearsal.keeps_tensors))):
            case = reseeded(self._case, calls_made + step)
            self._workers.send("judge", "expect", cases=[case])
            if not (call := self._checked_call(case, is_first=False, awaits_judge=True)):
                return
            last = call
        again = rehearsal.work[-1]
        if again is not None and (skipped := last.work - Counter(again)):
            names = ", ".join(skipped)
            self._add([SKIPS_WORK(f"when the same tensors come again it skips {names}.")])

    def _add(self, findings: list[Finding]) -> None:
        for finding in findings:
            if finding not in self.result.findings:
                self.result.findings.append(finding)


def _lasting(call: Call) -> list[Finding]:
    """A submission that gives up on a build once will not try again in later cases."""
    findings = call.trace.findings
    caught = any(found.code == CAUGHT_ERROR.name for found in findings)
    fell_back = not call.raised and (caught or not call.trace.skipped)
    return [
        found
        for found in findings
        if found.code in _FAILED_BUILDS or (fell_back and found.severity == Severity.UNCHECKED)
    ]
