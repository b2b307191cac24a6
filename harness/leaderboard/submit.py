"""Upload a file unless that would be a waste, and record the answer."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from harness.errors import UsageError
from harness.evaluate.evaluation import check
from harness.evaluate.records import Evaluation
from harness.findings import Verdict, worst
from harness.leaderboard.answer import BoardMode, ledger_runs
from harness.leaderboard.client import Client, RequestRefused
from harness.leaderboard.delivery import Delivery, Unfinished
from harness.leaderboard.pending import PendingFile
from harness.leaderboard.submissions import answer_of
from harness.results import ledger
from harness.results.failures import describe_failure, standing_failure
from harness.results.ledger import Run
from harness.workspace import Workspace

if TYPE_CHECKING:
    from harness.targets import Target


@dataclass
class SubmitResult:
    status: Literal["finished", "already-known", "held-back", "refused", "unfinished"]
    verdict: Verdict
    message: str
    runs: list[Run] = field(default_factory=list)
    check: Evaluation | None = None


def require_uploadable(target: Target) -> None:
    if target.local_only:
        raise UsageError(
            f"{target.name} is local-only: {target.problem.name} has no {target.gpu}. "
            f"Set its gpu to one of: {', '.join(target.problem.gpus)}."
        )


@dataclass
class Submitter:
    client: Client
    workspace: Workspace
    mode: BoardMode
    say: Callable[[str], None]
    force: bool = False
    wait: bool = False

    def submit(self, target: Target) -> SubmitResult:
        require_uploadable(target)
        key = (str(self.client.url).rstrip("/"), target.problem.name, target.gpu, self.mode)
        note = PendingFile(self.workspace, *key, target.sha256)
        # A second command for the same upload waits here, and then finds the first one's result.
        with note.lock:
            try:
                return self._submit(Delivery(self.client, target, self.mode, note, self.say))
            except RequestRefused as refusal:
                return SubmitResult("refused", Verdict.FAIL, f"the server refused it: {refusal}")
            except Unfinished as reason:
                return SubmitResult("unfinished", Verdict.UNCHECKED, str(reason))

    def _submit(self, delivery: Delivery) -> SubmitResult:
        target = delivery.target
        history = self._history(target)
        recorded_ids = {run.submission_id for run in history if run.submission_id}
        evaluation = None
        if number := delivery.find(recorded_ids):
            self.say(f"resuming submission {number}, which is already uploaded")
        else:
            if not self.force:
                if known := self._known(target, history):
                    return known
                evaluation = check(target)
                if evaluation.verdict in (Verdict.FAIL, Verdict.ALTERS_REFERENCE):
                    message = "not uploaded: `kettle check` finds a fault. --force uploads it."
                    return SubmitResult("held-back", evaluation.verdict, message, check=evaluation)
            number = delivery.send(recorded_ids, self.wait)
            self.say(f"uploaded as submission {number}. After Ctrl-C, the same command resumes.")
        result = self._finish(delivery, number)
        result.check = evaluation
        return result

    def _history(self, target: Target) -> list[Run]:
        runs, skipped = ledger.read(
            self.workspace,
            lambda run: run.sha256 == target.sha256 and run.problem == target.problem.name,
        )
        for message in skipped:
            self.say(f"skipped {message}")
        return runs

    def _known(self, target: Target, history: list[Run]) -> SubmitResult | None:
        if failure := standing_failure(history):
            message = f"not uploaded: {describe_failure(failure)}\n--force uploads it."
            return SubmitResult("held-back", failure.verdict, message)
        if runs := _earlier_result(history, self.mode, target.gpu):
            message = (
                f"not uploaded: this source already has a {self.mode} result, from "
                f"{runs[0].time[:10]}. --force uploads it again."
            )
            return SubmitResult("already-known", Verdict.PASS, message, runs)
        return None

    def _finish(self, delivery: Delivery, number: int) -> SubmitResult:
        target = delivery.target
        answer = answer_of(delivery.result(number), self.mode, target.gpu)
        runs = ledger_runs(answer, "submit", target.name, target.problem, target)
        for run in runs:
            ledger.append(self.workspace, run, target.source)
        delivery.note.remove()
        verdict = worst(run.verdict for run in runs)
        if verdict == Verdict.UNCHECKED:
            message = f"submission {number} ended without a result. The same command uploads anew."
            return SubmitResult("finished", Verdict.FAIL, message, runs)
        word = "passed" if verdict == Verdict.PASS else "failed"
        return SubmitResult("finished", verdict, f"submission {number} {word}.", runs)


def _earlier_result(runs: list[Run], mode: BoardMode, gpu: str) -> list[Run]:
    """The passing runs that an upload in this mode would only repeat."""
    passed = [r for r in runs if (r.mode, r.device, r.verdict) == (mode, gpu, Verdict.PASS)]
    for public in reversed([run for run in passed if not run.secret]):
        if mode != "leaderboard":
            return [public]
        # The stages of one submission share their time.
        if secret := [run for run in passed if run.secret and run.time == public.time]:
            return [public, secret[0]]
    return []
