"""The steps that take one case of one file through the runner and the judge."""

import contextlib
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Self

from harness.cases import Case, format_spec, reseeded, with_secret_seed
from harness.evaluate import alternatives, codes
from harness.evaluate.judging import Judging
from harness.evaluate.later_calls import MOST_CALLS, LaterCalls
from harness.evaluate.process.workers import CallFailed, Workers
from harness.evaluate.records import MOST_OPERATIONS, Call, CaseResult, Rehearsal, SeedEffect
from harness.evaluate.trouble import excused
from harness.findings import FailKind, Finding, Severity, Verdict, fail_kind, verdict_of
from harness.trace import Alternative, Trace

_COMPILE_ERRORS = ("hip-compile", "cuda-compile")
NOT_RUN = ("hip-not-run", "cuda-not-run")
_DOUBTFUL_BUILDS = ("sought-on-board", "cuda-ptx-only", "build-needs-unknown")
_FAILED_BUILDS = (*NOT_RUN, *_DOUBTFUL_BUILDS, codes.FAILED_BUILD.name, *_COMPILE_ERRORS)
_ABOUT_SIZE = (codes.OUT_OF_MEMORY.name, codes.TOO_LARGE.name)
INTERPRETER_BYTES = 32 << 20
_SLOW_BLOCK_BYTES = 4 << 20
"""Of inputs. One block that factors such a matrix can take a CPU minutes."""
_TIMES_SMALLER = 64
_ENGINE_BYTES = 1 << 30
_REPORT_LINE = re.compile(r"^\s*(check: pass|(test|benchmark)\.\d+\.\w+:|⏱ )", re.MULTILINE)
_REHEARSAL_S = 60
_MOST_PRINTED = 4 << 20
_NO_MORE = "\n[what later calls printed is left out]\n"


class _Settled(Exception):
    """The case has its verdict, so the remaining steps are left out."""


class CaseRun:
    """One case. Use it in a `with` block, which turns a step that fails into the result."""

    def __init__(self, workers: Workers, path: Path, case: Case) -> None:
        self._workers, self._path, self._case = workers, path, case
        self._problem = workers.problem
        self._traces: list[Trace] = []
        self._is_verifying = self._is_large = self._may_be_slow = False
        self.result = CaseResult(case)
        self._judging = Judging(workers, self.result)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, CallFailed):
            self._add_failure(error)
        self._explain_failure(may_run_again=isinstance(error, _Settled))
        self._take_printed()
        if line := _REPORT_LINE.search(self.result.printed):
            self.result.add(
                codes.FAKE_REPORT(f"it printed {line[0].strip()!r}, which counts for nothing.")
            )
        return isinstance(error, CallFailed | _Settled)

    def trace(self) -> Call:
        """Call the submission once, recording and compiling its launches but running none."""
        case, problem = self._case, self._problem
        # A built-in board's outline has real memory, which is little only on its own shapes.
        may_be_large = problem.memory_needed(case) and not problem.is_listed(case)
        if may_be_large and (excess := self._workers.judge.why_too_large(case)):
            raise CallFailed(excess)
        self._import(execute=False)
        self._workers.runner.prepare(self._case, outline=True)
        self._account_for(call := self._workers.submission().dry_run(self._path))
        return call

    def verify(self, calls: int, ranked: bool) -> None:
        """Judge `calls` calls, each on new inputs, then any later ones that could differ.

        For a ranked upload, one of them has a seed like those of the secret run.
        """
        self._is_verifying = True
        self._workers.runner.release()
        self.result.emulated = self._workers.on_cpu
        self._size = self._workers.judge.size_of(self._case)
        self._require_room()
        self._require_interpretable()
        calls = 1 if self._size.is_large and not self._workers.repeats_large_cases else calls
        cases = [reseeded(self._case, step) for step in range(calls)]
        self._workers.judge_meanwhile.expect(cases[:1])
        self._import(execute=True)
        self._is_large = self._size.is_large
        self._may_be_slow = self._size.bytes >= _SLOW_BLOCK_BYTES
        checked = [self._checked_call(cases[0])]
        if calls > 1:
            effect = self._effect_of_secret_seed() if ranked else SeedEffect.UNUSABLE
            if effect is SeedEffect.NONE:
                cases[-1] = with_secret_seed(self._case)
            self._workers.judge_meanwhile.expect(cases)
            checked += map(self._checked_call, cases[1:])
            self._check_later_calls(*checked[-2:])
            if effect is SeedEffect.OTHER_VALUES:
                self._check_secret_seed()
        self.result.add(*alternatives.faults(self._traces, self._attempt, self._on_smaller_case()))

    def _effect_of_secret_seed(self) -> SeedEffect:
        seed, workers = self._case.get("seed"), self._workers
        if not (self._problem.rules.pairs_seeds and isinstance(seed, int) and seed < 2**31):
            return SeedEffect.UNUSABLE
        case = self._problem.cases[0] if self._is_large else self._case
        workers.seed_effect = workers.seed_effect or workers.judge.effect_of_secret_seed(case)
        return workers.seed_effect

    def _check_secret_seed(self) -> None:
        case = with_secret_seed(self._case)
        self._workers.judge_meanwhile.expect([case])
        try:
            self._checked_call(case)
        finally:
            if self.result.verdict == Verdict.FAIL:
                cause = "a ranked upload is also run with seeds near 1e18, which give other values"
                self.result.add(codes.LIKELY_CAUSE(f'{cause}. Try --case "{format_spec(case)}".'))

    def _add_failure(self, failure: CallFailed) -> None:
        """Add a lost call. A crash or a hang after a part that did not run is no fault."""
        self.result.add(*failure.gaps)
        may_be_slow = (self._is_large or self._may_be_slow) and self.result.emulated
        if failure.finding.code == codes.TIMEOUT.name and may_be_slow:
            reason = "a CPU cannot tell a block that is slow at this size from one that hangs."
            self.result.add(codes.TOO_LARGE(f"{failure.finding.message[:-1]}, and {reason}"))
            return
        is_lost = failure.finding.code in (codes.CRASH.name, codes.TIMEOUT.name)
        if is_lost and any(map(_is_gap, self.result.findings)):
            self.result.add(replace(failure.finding, severity=Severity.NOTE))
        else:
            self.result.add(failure.finding)

    def _explain_failure(self, may_run_again: bool) -> None:
        can_attempt = may_run_again and self._is_verifying and self._workers.has_loaded(self._path)
        with contextlib.suppress(CallFailed):  # the failure stands with no explanation
            self.result.findings = alternatives.explained(
                self.result.findings, self._traces, self._attempt if can_attempt else None
            )

    def _require_room(self) -> None:
        """Stop before a case takes more than the machine has. Its launches are still checked."""
        if excess := self._workers.judge.why_too_large(self._case):
            self.result.add(excess)
            self._sample_if_possible(self.trace())
            raise _Settled

    def _sample_if_possible(self, dry: Call) -> None:
        """Look for faults in the kernels of a case that cannot be judged, if its inputs fit."""
        has_room = dry.torch_bytes + _ENGINE_BYTES < self._size.spare_bytes
        is_quick = dry.torch_operations < MOST_OPERATIONS / 10
        has_kernels = any(launch.compiled for launch in dry.trace.launches)
        if not (has_room and is_quick and has_kernels) or self.result.verdict == Verdict.FAIL:
            return
        self._is_large = True
        self._workers.runner.prepare(self._case)
        # The dry run has left garbage in whatever the file keeps.
        self._workers.submission().vary(self._path, Alternative(), afresh=True)
        self._account_for(self._workers.submission().sample(self._path))
        self._workers.submission().restore(self._path)
        self._workers.runner.release()

    def _require_interpretable(self) -> None:
        """Stop before the inputs are made, if the file's own kernels would take hours here."""
        smaller = self._problem.smaller_case(self._case)
        if not smaller or not self._workers.on_cpu:
            return
        imported = self._workers.load(self._path)
        if imported.raised or not imported.trace.defined_kernels:
            return
        with CaseRun(self._workers, self._path, self._case) as outline:
            outline.trace()
        if any(launch.tensor_bytes > INTERPRETER_BYTES for launch in outline.result.launches):
            self.result.launches = outline.result.launches
            self.result.add(*outline.result.findings)
            self._take_printed(text=outline.result.printed)
            advice = f'Try --case "{format_spec(smaller)}", or a GPU.'
            reason = f"its kernels compile but were not run. {advice}"
            raise CallFailed(codes.TOO_LARGE_TO_INTERPRET(reason))

    def _import(self, execute: bool) -> None:
        if self._path in self._workers.interrupted:
            # Its set-up may be half done and marked as done, so it starts again in a new runner.
            self._workers.next_stage()
        is_new = not self._workers.has_loaded(self._path)
        imported = self._workers.load(self._path, execute)
        self._traces.append(imported.trace)
        if is_new:
            self.result.first_call_s += imported.own_s
            self.result.reused_launches += len(imported.reused_s)
        self.result.add(*self._findings_of(imported))
        self.result.add(*self._workers.lasting_findings.get(self._path, []))
        if imported.raised:
            raise _Settled

    def _checked_call(self, case: Case, on_same_tensors: bool = False) -> Call:
        """Call the submission once on the inputs of `case`, and go on only if it is right."""
        started = self._workers.clock_s()
        if not on_same_tensors:
            self._workers.runner.prepare(case)
        in_graph = self._problem.rules.captures_graph and self._judging.calls > 0
        call = self._workers.submission().call(self._path, self._judging.output_file, in_graph)
        self._take_printed()
        self._workers.await_judge()  # If the problem cannot run here, the call proves nothing.
        if call.raised and self._judging.calls:
            when = self._judging.calls_so_far(on_same_tensors).capitalize()
            call.raised = replace(call.raised, message=f"{call.raised.message} ({when} it raised.)")
        self._account_for(call)
        if call.stored_outputs and not call.raised:
            self._judging.judge_stored(case, call)
        # To judge a large output takes long, and tells little once the call is known to be wrong.
        is_wrong = self._is_large and fail_kind(self.result.findings) == FailKind.WRONG
        if call.raised or call.trace.skipped or is_wrong:
            raise _Settled
        if call.reuses_output and self._is_batched():
            self.result.add(
                codes.REUSED_OUTPUT("two calls on different inputs returned the same memory.")
            )
        self._judging.judge(case, call, on_same_tensors)
        if self.result.verdict != Verdict.PASS:
            raise _Settled
        self._last, self._last_case = call, case
        # Later calls are planned by this time, and they may find nothing to reuse.
        self._last_s = self._workers.clock_s() - started + sum(call.reused_s)
        return call

    def _take_printed(self, heading: str = "", text: str | None = None) -> None:
        """Add to the result what has been printed, under a heading after the first call."""
        text = self._workers.take_printed() if text is None else text
        heading = heading or (f"call {self._judging.calls + 1}" if self._judging.calls else "")
        if text and len(self.result.printed) < _MOST_PRINTED:
            start = "" if self.result.printed[-1:] in "\n" else "\n"
            self.result.printed += (f"{start}[{heading}]\n" if heading else "") + text
        elif text and not self.result.printed.endswith(_NO_MORE):
            self.result.printed += _NO_MORE

    def _account_for(self, call: Call) -> None:
        result = self.result
        if call.raised:
            with contextlib.suppress(CallFailed):  # this replaces a runner whose GPU has faulted
                self._workers.submission().synchronise()
        self.result.add(*self._findings_of(call))
        self._traces.append(call.trace)
        result.launches = result.launches or call.trace.launches
        result.torch_calls, result.env = list(map(str, call.torch_calls)), call.env
        result.copies_without_waiting |= any(one.is_non_blocking for one in call.torch_calls)
        result.compile_s += call.compile_s
        result.emulated |= call.trace.emulated
        result.reused_launches += len(call.reused_s)
        if self._judging.calls:
            result.later_call_s = call.own_s
        else:
            result.first_call_s += call.own_s
        lasting = _lasting(call, _reported(call, self._workers.folder))
        self._workers.lasting_findings.setdefault(self._path, []).extend(lasting)
        if call.raised and self.result.verdict == Verdict.UNCHECKED:
            self._workers.interrupted.add(self._path)

    def _findings_of(self, call: Call) -> list[Finding]:
        """Return a call's findings. An exception after a part that did not run is no fault."""
        findings = _reported(call, self._workers.folder)
        if not call.raised:
            return findings
        raised = excused(call.raised, self._workers.folder)
        before = [found for found in findings if found.code != codes.CAUGHT_ERROR.name]
        # That the case is too large to run is no cause for an exception.
        earlier = [found for found in self.result.findings if found.code not in _ABOUT_SIZE]
        if verdict_of([*before, *earlier]) != Verdict.PASS:
            raised = replace(raised, severity=Severity.NOTE)
        elif call.trace.skipped:
            raised = codes.AFTER_SKIPPED_LAUNCH(raised.message, *raised.places)
        return [*before, raised]

    def _check_later_calls(self, first: Call, second: Call) -> None:
        covered = self._workers.covered_habits.setdefault(self._path, set())
        calls, workers = (self._on_new_inputs, self._on_same_inputs, self._rehearse), self._workers
        later = LaterCalls(*calls, workers.on_cpu, covered, workers.clock_s)
        must_repeat = second.changed_inputs and self._is_batched()
        self._captured = second.signature if self._problem.rules.captures_graph else None
        later.check(first, second, self._last_s, must_repeat)
        self.result.add(*later.findings)
        self.result.uncovered_habit = later.uncovered

    def _on_new_inputs(self) -> Call:
        case = reseeded(self._case, self._judging.calls)
        self._workers.judge_meanwhile.expect([case])
        return self._as_replay(self._checked_call(case))

    def _on_same_inputs(self) -> Call:
        """Repeat the last call. Changed inputs are restored, unless the board's would not be."""
        as_they_are = self._is_batched() or not self._last.changed_inputs
        return self._as_replay(self._checked_call(self._last_case, on_same_tensors=as_they_are))

    def _as_replay(self, call: Call) -> Call:
        """Where the board replays a graph, a call stands for that only if it does the same."""
        if self._captured not in (None, call.signature):
            raise CallFailed(codes.NOT_AS_CAPTURED("its launches change after the second call."))
        return call

    def _rehearse(self, limit_s: float) -> Rehearsal:
        submission = self._workers.submission(_REHEARSAL_S)
        return submission.rehearse(self._path, MOST_CALLS - self._judging.calls, limit_s)

    def _is_batched(self) -> bool:
        """Whether the board would call this case in batches. It does not do so with its tests."""
        case, problem = self._case, self._problem
        return problem.rules.batch > 1 and (case in problem.ranked or case not in problem.tests)

    def _on_smaller_case(self) -> alternatives.Attempt | None:
        """Return a way to try other orders at a fraction of a large case's cost."""
        if not (self._is_large and any(seen.suspects for seen in self._traces)):
            return None
        workers, path = self._workers, self._path
        sizes = ((workers.judge.size_of(case).bytes, case) for case in self._problem.cases)
        fitting = [pair for pair in sizes if pair[0] * _TIMES_SMALLER <= self._size.bytes]
        if not fitting:
            return None
        run = CaseRun(workers, path, max(fitting, key=lambda pair: pair[0])[1])

        def attempt(ways: Iterable[Alternative], traces: list[Trace]) -> list[Finding]:
            # The board may never run that case, so nothing that goes wrong in it may last.
            lasting = list(workers.lasting_findings.get(path, []))
            found = run._attempt(ways, traces)
            workers.load(path)
            workers.lasting_findings[path] = lasting
            return found

        return attempt

    def _attempt(self, ways: Iterable[Alternative], traces: list[Trace]) -> list[Finding]:
        """Judge a call in each of these ways, on a new import and on two inputs in turn."""
        cases = [self._case, reseeded(self._case)]
        self._workers.judge_meanwhile.expect(cases)
        with CaseRun(self._workers, self._path, self._case) as run:
            run._traces = traces
            for turn, way in enumerate(ways):
                self._workers.submission().vary(self._path, way, afresh=not turn)
                run._judging.calls = 0
                run._checked_call(cases[turn % 2])
        self._workers.submission().restore(self._path)
        self.result.reused_launches += run.result.reused_launches
        if run.result.verdict == Verdict.FAIL:
            self._take_printed("calls in another order, or with other configs", run.result.printed)
        return run.result.findings


def _is_gap(finding: Finding) -> bool:
    return finding.severity == Severity.UNCHECKED and finding.code not in _ABOUT_SIZE


def _reported(call: Call, job_folder: Path) -> list[Finding]:
    """Return the hooks' findings. A file that outlives a compile error does so on the board too."""
    findings = [excused(found, job_folder) for found in call.trace.findings]
    if call.raised and call.raised.severity == Severity.ERROR:
        return findings
    return [
        codes.FAILED_BUILD(x.message, *x.places) if x.code in _COMPILE_ERRORS else x
        for x in findings
    ]


def _lasting(call: Call, findings: list[Finding]) -> list[Finding]:
    """Return the findings that hold for later cases too: a file gives up on a build only once."""
    caught = any(found.code == codes.CAUGHT_ERROR.name for found in findings)
    fell_back = not call.raised and (caught or not call.trace.skipped)
    return [
        found
        for found in findings
        if found.code in _FAILED_BUILDS or (fell_back and found.severity == Severity.UNCHECKED)
    ]
