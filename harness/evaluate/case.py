"""The steps that take one case of one file through the runner and the judge."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Self

from harness.cases import Case, format_spec
from harness.evaluate import alternatives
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
from harness.evaluate.records import Call, CaseResult, Judgement
from harness.findings import Finding, Severity, Verdict, verdict_of
from harness.trace import Alternative, Trace

_FAILED_BUILDS = ("hip-not-run", "hip-compile")
SEED_STEP = 13
"""What the board's ranked stage adds to the seed before each call."""
INTERPRETER_BYTES = 32 << 20
_REPORT_LINE = re.compile(r"^\s*(check: pass|(test|benchmark)\.\d+\.\w+:|⏱ )", re.MULTILINE)
_REFERENCE_S, _REHEARSAL_S = 600, 30


def reseeded(case: Case, steps: int = 1) -> Case:
    return {**case, "seed": case["seed"] + steps * SEED_STEP} if "seed" in case else case


class _Settled(Exception):
    """The case has its verdict, so the remaining steps are left out."""


class CaseRun:
    """One case. Use it in a `with` block, which turns a step that fails into the result."""

    def __init__(self, workers: Workers, path: Path, case: Case) -> None:
        self._workers, self._path, self._case = workers, path, case
        self._problem = workers.problem
        self._output_file = workers.folder / "output.pt"
        self._calls_judged = 0
        self._traces: list[Trace] = []
        self.result = CaseResult(case)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, CallFailed):
            self._add([error.finding])
        self._add(alternatives.races_behind(self.result.findings, self._traces))
        self.result.printed = self._workers.take_printed()
        if line := _REPORT_LINE.search(self.result.printed):
            self._add([FAKE_REPORT(f"it printed {line[0].strip()!r}, which counts for nothing.")])
        return isinstance(error, CallFailed | _Settled)

    def trace(self) -> None:
        """Call the submission once, recording and compiling its launches but running none."""
        if not self._problem.is_listed(self._case):  # a listed case's outline is small
            self._require_memory()
        self._import(execute=False)
        self._workers.runner.prepare(self._case, outline=True)
        self._call(execute=False)

    def verify(self, calls: int) -> None:
        """Judge `calls` calls, each on new inputs, then any later ones that could differ."""
        self._workers.start("judge")
        self._workers.runner.release()
        self.result.emulated = self._workers.on_cpu
        self._require_memory()
        self._require_interpretable()
        cases = [reseeded(self._case, step) for step in range(calls)]
        self._workers.judge_meanwhile.expect(cases)
        self._import(execute=True)
        checked = [self._checked_call(case) for case in cases]
        if calls > 1:
            self._check_later_calls(checked[-1])
        self._add(alternatives.faults(self._traces, self._attempt))

    def ranked_sample(self) -> None:
        """Time one call on new inputs and judge it, as the board's ranked stage does."""
        self._workers.judge.expect([self._case])
        self._workers.runner.prepare(self._case)
        self.result.timing = self._workers.submission().timed_call(self._path, self._output_file)
        self._judge(self._case)

    def _require_memory(self) -> None:
        needed, free = self._problem.memory_needed(self._case), self._workers.judge.memory()
        if needed > free:
            amounts = f"{needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is free"
            raise CallFailed(OUT_OF_MEMORY(f"the case needs {amounts}."))

    def _require_interpretable(self) -> None:
        """Stop before the inputs are made, if the file's own kernels would take hours here."""
        smaller = self._problem.smaller_case(self._case)
        if not smaller or not self._workers.on_cpu:
            return
        imported = self._workers.load(self._path)
        if imported.raised or not imported.trace.defined_kernels:
            return
        before, self.result = self.result, CaseResult(self._case)
        self.trace()
        if any(launch.tensor_bytes > INTERPRETER_BYTES for launch in self.result.launches):
            advice = f'Try --case "{format_spec(smaller)}", or a GPU.'
            reason = f"its kernels compile but were not run. {advice}"
            raise CallFailed(TOO_LARGE_TO_INTERPRET(reason))
        self.result = before

    def _import(self, execute: bool) -> None:
        if self._path in self._workers.interrupted:
            # Its set-up may be half done and marked as done, so it starts again in a new runner.
            self._workers.next_stage()
        imported = self._workers.load(self._path, execute)
        self._traces.append(imported.trace)
        self._add(self._findings_of(imported))
        self._add(self._workers.lasting_findings.get(self._path, []))
        if imported.raised:
            raise _Settled

    def _checked_call(self, case: Case) -> Call:
        """Call the submission once on the inputs of `case`, and go on only if it is right."""
        self._workers.runner.prepare(case)
        call = self._call(execute=True)
        if call.raised or call.trace.skipped:
            raise _Settled
        self._judge(case)
        if self.result.verdict != Verdict.PASS:
            raise _Settled
        return call

    def _call(self, execute: bool) -> Call:
        submission = self._workers.submission()
        call = submission.call(self._path, execute, self._output_file if execute else None)
        if call.raised:
            with contextlib.suppress(CallFailed):  # this replaces a runner whose GPU has faulted
                submission.synchronise()
        if execute:
            self._workers.await_judge()  # If the problem cannot run here, the call proves nothing.
        self._add(self._findings_of(call))
        self._traces.append(call.trace)
        self.result.launches = self.result.launches or call.trace.launches
        self.result.torch_calls, self.result.env = call.torch_calls, call.env
        self.result.emulated |= call.trace.emulated
        self._workers.lasting_findings.setdefault(self._path, []).extend(_lasting(call))
        if call.raised and self.result.verdict == Verdict.UNCHECKED:
            self._workers.interrupted.add(self._path)
        return call

    def _findings_of(self, call: Call) -> list[Finding]:
        """Return a call's findings. An exception after a part that did not run is no fault."""
        if not (raised := call.raised):
            return call.trace.findings
        before = [found for found in call.trace.findings if found.code != CAUGHT_ERROR.name]
        if verdict_of([*before, *self.result.findings]) != Verdict.PASS:
            raised = replace(raised, severity=Severity.NOTE)
        elif call.trace.skipped:
            raised = AFTER_SKIPPED_LAUNCH(raised.message)
        return [*before, raised]

    def _judge(self, case: Case) -> None:
        judge = self._workers.judge
        judgement = judge.judge(case, self._output_file)
        in_doubt = not self._calls_judged or judgement.mismatched
        if in_doubt and self._problem.rules.reference_shares_state:
            judgement = self._judge_by_board(case) or judgement
        if any(finding.code == MISMATCH.name for finding in judgement.findings):
            with contextlib.suppress(CallFailed):  # the mismatch stands with no explanation
                judgement.findings += judge.explain(case, self._output_file).findings
        self._keep(judgement)
        self._calls_judged += 1

    def _judge_by_board(self, case: Case) -> Judgement | None:
        """Judge by the reference as the submission left it. None if it left it as it was."""
        board_file = self._workers.folder / "board.pt"
        error = self._workers.submission(_REFERENCE_S).board_reference(board_file)
        return self._workers.judge.judge_by_board(case, self._output_file, board_file, error)

    def _keep(self, judgement: Judgement) -> None:
        result, findings = self.result, judgement.findings
        result.mismatched, result.total = judgement.mismatched, judgement.total
        if judgement.max_error is not None:
            result.max_error = max(judgement.max_error, result.max_error or 0)
        if findings and self._calls_judged:
            lead = "the first call was right, but on new inputs of the same shape "
            findings[0] = replace(findings[0], message=lead + findings[0].message)
        if result.verdict == Verdict.UNCHECKED:
            outcome = f"was wrong: {findings[0].message}" if findings else "matched the reference."
            findings = [PARTLY_CHECKED(f"what did run, such as a fallback, {outcome}")]
        self._add(findings)

    def _check_later_calls(self, last: Call) -> None:
        """Judge further calls for as long as one may differ from those that were judged."""
        rehearsal = self._workers.submission(_REHEARSAL_S).rehearse(self._path)
        works = [dict(last.work), *rehearsal.work]
        changes = [index for index in range(1, len(works)) if works[index] != works[index - 1]]
        for _ in range(max(changes, default=int(rehearsal.keeps_tensors))):
            case = reseeded(self._case, self._calls_judged)
            self._workers.judge_meanwhile.expect([case])
            last = self._checked_call(case)
        again = rehearsal.work[-1]
        if again is not None and (skipped := last.work - Counter(again)):
            names = ", ".join(skipped)
            self._add([SKIPS_WORK(f"when the same tensors come again it skips {names}.")])

    def _attempt(self, ways: Iterable[Alternative], traces: list[Trace]) -> list[Finding]:
        """Judge a call in each of these ways, on a new import and on two inputs in turn."""
        cases = [self._case, reseeded(self._case)]
        self._workers.judge_meanwhile.expect(cases)
        with CaseRun(self._workers, self._path, self._case) as run:
            run._traces = traces
            for turn, way in enumerate(ways):
                self._workers.submission().vary(self._path, way, afresh=not turn)
                run._calls_judged = 0
                run._checked_call(cases[turn % 2])
        self._workers.submission().restore(self._path)
        return run.result.findings

    def _add(self, findings: list[Finding]) -> None:
        for finding in findings:
            if finding not in self.result.findings:
                self.result.findings.append(finding)


def _lasting(call: Call) -> list[Finding]:
    """Return the findings that hold for later cases too: a file gives up on a build only once."""
    findings = call.trace.findings
    caught = any(found.code == CAUGHT_ERROR.name for found in findings)
    fell_back = not call.raised and (caught or not call.trace.skipped)
    return [
        found
        for found in findings
        if found.code in _FAILED_BUILDS or (fell_back and found.severity == Severity.UNCHECKED)
    ]
