"""Upload a file unless that would be a waste, and record the answer."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

from harness.cases import format_spec, shape_of
from harness.errors import UsageError, shortlist
from harness.evaluate.codes import CANNOT_RUN
from harness.evaluate.evaluation import check
from harness.evaluate.records import Evaluation
from harness.evaluate.upload_rules import check_upload, too_large
from harness.findings import Finding, Verdict, worst
from harness.leaderboard.answer import BoardMode, is_same_code
from harness.leaderboard.client import Client, RequestRefused
from harness.leaderboard.delivery import CONNECT_PATIENCE_S, Delivery, Unfinished
from harness.leaderboard.holding_back import failure_for_board, verdict_for_board
from harness.leaderboard.pending import PendingFile
from harness.leaderboard.profiles import Profile, fetch_profile, saved_profile
from harness.leaderboard.recording import Origin, record, runs_of
from harness.leaderboard.submissions import Job, Submission, answer_of
from harness.results.checked import unchecked_ranked_cases
from harness.results.failures import FAULTS, describe_failure
from harness.results.ledger import Run
from harness.results.same_code import remember_launches
from harness.results.store import having, scan
from harness.workspace import Workspace

if TYPE_CHECKING:
    from harness.targets import Target


@dataclass
class Outcome:
    status: Literal["finished", "already-known", "held-back", "refused", "unfinished"]
    verdict: Verdict
    message: str
    runs: list[Run] = field(default_factory=list)
    check: Evaluation | None = None
    profile: Profile | None = None

    @property
    def findings(self) -> list[Finding]:
        """Those of the check before the upload, each once."""
        if not self.check:
            return []
        of_cases = [finding for case in self.check.cases for finding in case.findings]
        return list(dict.fromkeys(self.check.findings + of_cases))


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

    def submit(self, target: Target) -> Outcome:
        require_uploadable(target)
        if not self.force and (excess := too_large(target)):
            return _held_back_by_check(Verdict.FAIL, Evaluation(None, [excess], []))
        key = (target.problem.name, target.gpu, self.mode, target.sha256)
        note = PendingFile(self.workspace, self.client.account, *key)
        # A second command for the same upload waits here, and then finds the first one's result.
        with note.locked():
            try:
                delivery = Delivery(self.client, target, self.mode, note, self.say)
                return self._resume(delivery) or self._upload(delivery)
            except (RequestRefused, Unfinished) as error:
                return _stopped_by(error)

    def _resume(self, delivery: Delivery) -> Outcome | None:
        """Finish an earlier command's upload, if there is one and the server still works on it."""
        if not delivery.note.read():
            return None
        if not (number := delivery.find(self._history(delivery.target))):
            return None
        if not (submission := delivery.look_up(number)):
            self.say(f"submission {number} is no longer on the server")
        elif silence := delivery.silence(submission):
            self.say(f"giving up submission {number}: {silence}")
            lost = submission.model_copy(update={"job": Job(status="lost", error=silence)})
            self._record(delivery, lost)
        else:
            self.say(f"resuming submission {number}, which is already uploaded")
            return self._finish(delivery, number)
        delivery.note.remove()
        return None

    def _upload(self, delivery: Delivery) -> Outcome:
        target = delivery.target
        history = self._history(target)
        evaluation, caveat = None, ""
        if not self.force:
            if known := self._known(delivery, history):
                return known
            evaluation = _checked(target)
            verdict = verdict_for_board(evaluation, target.problem)
            if verdict in FAULTS:
                return _held_back_by_check(verdict, evaluation)
            if verdict == Verdict.UNCHECKED:
                self.say("uploading it unchecked: this machine could not check all of it")
                caveat = " It was uploaded unchecked."
        unseen = unchecked_ranked_cases(target.problem, history)
        unseen = unseen if self.mode == "leaderboard" else []
        if unseen:
            self.say(
                "warning: no run of this source has checked its result on the ranked "
                f"({shortlist(list(map(format_spec, map(shape_of, unseen))), '), (')}). "
                "The board will be the first to."
            )
            caveat += " Its ranked cases had not all been checked before."
        number = delivery.send(history, self.wait)
        self.say(
            f"uploaded as submission {number}, for the {target.gpu}."
            + (" After Ctrl-C, the same command resumes." if delivery.note.is_saved else "")
        )
        result = self._finish(delivery, number)
        remember_launches(target, evaluation.cases if evaluation else [])
        return replace(result, message=result.message + caveat, check=evaluation)

    def _history(self, target: Target) -> list[Run]:
        ledger = scan(self.workspace)
        entries = having(ledger.entries, "sha256", target.sha256)
        runs = list(ledger.load(having(entries, "problem", target.problem.name), samples=False))
        if ledger.skipped:
            self.say(f"lines of the ledger skipped: {len(ledger.skipped)}, as {ledger.skipped[0]}")
        return runs

    def _known(self, delivery: Delivery, history: list[Run]) -> Outcome | None:
        target = delivery.target
        if failure := failure_for_board(history, target.problem, self.client.host):
            message = f"not uploaded: {describe_failure(failure)}. --force uploads it."
            return Outcome("held-back", failure.verdict, message)
        for runs in _passes(history, self.mode, target.gpu):
            if self._is_on_server(delivery, runs[0].submission_id):
                message = (
                    f"not uploaded: this source already has a {self.mode} result, from "
                    f"{runs[0].time[:10]}. --force uploads it again."
                )
                return Outcome("already-known", Verdict.PASS, message, runs)
            self.say(
                f"the result of {runs[0].time[:10]} is not on this server under your identity, "
                "so it does not count"
            )
        return None

    def _is_on_server(self, delivery: Delivery, number: int | None) -> bool:
        """Whether the server has this source's pass. A text report gives no `number` to ask for."""
        target = delivery.target
        found = [delivery.look_up(number, CONNECT_PATIENCE_S)] if number else delivery.newest()
        return any(
            submission.board == target.problem.name
            and is_same_code(submission.code or "", target.source)
            and any(_passes(self._runs(target, submission), self.mode, target.gpu))
            for submission in filter(None, found)
        )

    def _finish(self, delivery: Delivery, number: int) -> Outcome:
        runs = self._record(delivery, delivery.result(number))
        verdict = worst(run.verdict for run in runs)
        if verdict == Verdict.UNCHECKED:
            message = f"submission {number} ended without a result. The same command uploads anew."
            return Outcome("finished", Verdict.FAIL, message, runs)
        word = "passed" if verdict == Verdict.PASS else "failed"
        return Outcome("finished", verdict, f"submission {number} {word}.", runs)

    def _record(self, delivery: Delivery, submission: Submission) -> list[Run]:
        target = delivery.target
        answer = answer_of(submission, self.mode, target.gpu)
        try:
            runs = record(self.workspace, answer, self._origin(target)).runs
        except OSError as error:  # The verdict stands, and the note stays for another try.
            self.say(f"warning: submission {submission.id} was not recorded: {error}")
            return self._runs(target, submission)
        delivery.note.remove()
        return runs

    def _runs(self, target: Target, submission: Submission) -> list[Run]:
        answer = answer_of(submission, self.mode, target.gpu)
        return runs_of(self.workspace, answer, self._origin(target))

    def _origin(self, target: Target) -> Origin:
        return Origin(target.name, target.problem, target, self.client.host)


@dataclass
class Profiler:
    """Uploads in profile mode. The board then checks no result, so the ledger has no say."""

    client: Client
    say: Callable[[str], None]
    force: bool = False
    wait: bool = False

    def submit(self, target: Target) -> Outcome:
        require_uploadable(target)
        evaluation = None
        if not self.force:
            if saved := saved_profile(target, self.client):
                message = f"not uploaded: its profile is in {saved.folder}. --force gets a new one."
                return Outcome("already-known", Verdict.PASS, message, profile=saved)
            evaluation = _checked(target)
            if (verdict := verdict_for_board(evaluation, target.problem)) in FAULTS:
                return _held_back_by_check(verdict, evaluation)
        try:
            profile = fetch_profile(target, self.client, self.wait, self.say)
        except (RequestRefused, Unfinished) as error:
            return _stopped_by(error)
        done = sum(not case.error for case in profile.cases)
        message = f"the board profiled {done} of {len(profile.cases)} cases, and checked no result."
        return Outcome("finished", profile.verdict, message, [], evaluation, profile)


def _stopped_by(error: RequestRefused | Unfinished) -> Outcome:
    if isinstance(error, RequestRefused):
        return Outcome("refused", Verdict.FAIL, f"the server refused it: {error}")
    return Outcome("unfinished", Verdict.UNCHECKED, str(error))


def _checked(target: Target) -> Evaluation:
    """`kettle check`, or the upload rules alone if this machine's trouble stops it."""
    try:
        return check(target)
    except (OSError, MemoryError) as error:
        trouble = CANNOT_RUN(f"this machine could not run the check: {error!r}")
        return Evaluation(None, [*check_upload(target), trouble], [])


def _held_back_by_check(verdict: Verdict, evaluation: Evaluation) -> Outcome:
    message = "not uploaded: `kettle check` finds a fault. --force uploads it."
    return Outcome("held-back", verdict, message, check=evaluation)


def _passes(runs: list[Run], mode: BoardMode, gpu: str) -> Iterator[list[Run]]:
    """The passing runs that an upload in this mode would repeat, by submission, newest first."""
    passed = [r for r in runs if (r.mode, r.device, r.verdict) == (mode, gpu, Verdict.PASS)]
    for public in reversed([run for run in passed if not run.secret]):
        if mode != "leaderboard":
            yield [public]
        # The stages of one submission share their time.
        elif secret := [run for run in passed if run.secret and run.time == public.time]:
            yield [public, secret[0]]
