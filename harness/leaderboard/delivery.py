"""Get one file to the server at most once, and wait for its result."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from itertools import chain, repeat
from typing import TYPE_CHECKING, TypeVar

from harness.leaderboard.answer import BoardMode, plain_text
from harness.leaderboard.client import (
    RESULT_PATIENCE_S,
    Client,
    NoAnswer,
    NotSent,
    RateLimited,
    RequestRefused,
)
from harness.leaderboard.pending import Pending, PendingFile
from harness.leaderboard.recording import may_be_record_of
from harness.leaderboard.submissions import Job, Submission, answer_of
from harness.results.ledger import Run

if TYPE_CHECKING:
    from harness.targets import Target

T = TypeVar("T")

SETTLE_S = 15
"""How long an upload whose answer was lost may take to appear on the server."""
CONNECT_PATIENCE_S = 5
OUTAGE_PATIENCE_S = 120
SILENCE_PATIENCE_S = {"running": 120, "pending": 1800}
"""How old a job's heartbeat may be. A queued job has no beat, and waits for jobs of 30 minutes."""


class Unfinished(Exception):
    """The upload has no verdict yet. The same command takes up from here."""


@dataclass
class Delivery:
    client: Client
    target: Target
    mode: BoardMode
    note: PendingFile
    say: Callable[[str], None]

    def find(self, history: list[Run]) -> int | None:
        """The submission that an earlier, unfinished upload made, if it made one."""
        pending = self.note.read()
        if pending is None:
            return None
        if pending.submission_id is not None:
            return pending.submission_id
        # The server does not tell a submission's mode, so the same file may be there for another.
        others = self.note.claimed_ids()
        for _ in _ticks(min(SETTLE_S, pending.sent_at + SETTLE_S - time.time())):
            for number in sorted(self._latest_ids(OUTAGE_PATIENCE_S)):
                if number > pending.newest_before and number not in others:
                    if self._is_unrecorded_upload(self.look_up(number), history):
                        self.note.write(pending.model_copy(update={"submission_id": number}))
                        return number
                    others.add(number)
        return None

    def look_up(self, number: int, patience: float = OUTAGE_PATIENCE_S) -> Submission | None:
        """The submission, or None if the server has no such one for this identity."""
        try:
            return retried(lambda: self.client.submission(number), patience, self.say)
        except RequestRefused as refusal:
            if refusal.status in (403, 404):
                return None
            raise Unfinished(f"cannot read submission {number}: {refusal}") from None

    def newest(self) -> Iterator[Submission]:
        """The user's submissions to the board, from the newest back, up to a hundred."""
        return filter(None, map(self.look_up, self._latest_ids(CONNECT_PATIENCE_S)))

    def silence(self, submission: Submission) -> str | None:
        """If the job's heartbeat has stopped, as when the server was killed, words that say so."""
        job = submission.job or Job()
        if submission.done or not job.last_heartbeat or job.status not in SILENCE_PATIENCE_S:
            return None
        seconds = self.client.server_time.timestamp() - job.last_heartbeat.timestamp()
        if seconds <= SILENCE_PATIENCE_S[job.status]:
            return None
        return f"it is {job.status}, but its last heartbeat was {seconds // 60:.0f} minutes ago"

    def send(self, history: list[Run], wait: bool) -> int:
        return through_rate_limits(lambda: self._send_once(history), wait, self.say)

    def result(self, submission_id: int) -> Submission:
        status, was_done = None, False
        for _ in _ticks(RESULT_PATIENCE_S):
            if not (submission := self.look_up(submission_id)):
                self.note.remove()
                raise Unfinished(
                    f"submission {submission_id} was deleted. The same command uploads anew."
                )
            if silence := self.silence(submission):
                raise Unfinished(
                    f"submission {submission_id} seems lost: {silence}. "
                    "Run the same command: it looks once more, then uploads anew."
                )
            job = submission.job or Job()
            # The server sets `done` a moment before it stores the job's status and error.
            if job.has_ended or (submission.done and was_done):
                return submission.model_copy(update={"job": job})
            if job.status and job.status != status:
                self.say(f"submission {submission_id} is {plain_text(job.status)}")
            status, was_done = job.status, submission.done
        raise Unfinished(
            f"submission {submission_id} has no result after {RESULT_PATIENCE_S // 60} minutes. "
            f"Run the same command to wait on, or delete {self.note.path} to give it up."
        )

    def _send_once(self, history: list[Run]) -> int:
        target = self.target
        newest = max(self._latest_ids(CONNECT_PATIENCE_S), default=0)
        self.note.write(Pending(newest_before=newest, sent_at=time.time()))
        try:
            number = self.client.upload(
                target.problem.name, target.gpu, self.mode, target.path.name, target.source
            )
        except RequestRefused:
            self.note.remove()
            raise
        except NotSent as error:
            self.note.remove()
            raise Unfinished(f"{error}. Nothing was uploaded.") from None
        except NoAnswer as error:
            self.say(f"{error}; looking for the submission")
            self.note.write(Pending(newest_before=newest, sent_at=time.time()))
            if found := self.find(history):
                return found
            # Sending again now could race with a request that is still on its way.
            raise Unfinished(
                f"{error}, and the server does not list the upload. "
                "Run the same command: it looks once more, then uploads."
            ) from None
        self.note.write(Pending(newest_before=newest, sent_at=time.time(), submission_id=number))
        return number

    def _latest_ids(self, patience: float) -> list[int]:
        read = partial(self.client.own_submissions, self.target.problem.name)
        return [row.id for row in retried(read, patience, self.say)]

    def _is_unrecorded_upload(self, submission: Submission | None, history: list[Run]) -> bool:
        if not submission or submission.code != self.target.source.decode(errors="replace"):
            return False
        answer = answer_of(submission)
        return not any(may_be_record_of(run, answer) for run in history)


def retried(read: Callable[[], T], patience: float, say: Callable[[str], None]) -> T:
    """Read from the server, and ride out an outage of `patience` seconds."""
    reason = None
    for _ in _ticks(patience):
        try:
            return read()
        except (NoAnswer, RateLimited) as error:
            if reason is None:
                say(f"{error}; trying again")
            reason = str(error)
    raise Unfinished(f"{reason}. Run the same command to go on; it repeats nothing that is done.")


def through_rate_limits(send: Callable[[], T], wait: bool, say: Callable[[str], None]) -> T:
    """Send, and with `wait` send again whenever a rate limit has passed."""
    while True:
        try:
            return send()
        except RateLimited as limit:
            opens = datetime.now() + timedelta(seconds=limit.seconds)
            message = f"{limit} The next slot opens at {opens:%H:%M:%S}."
            if not wait:
                raise Unfinished(f"{message} Add --wait to wait for it.") from None
            say(f"{message} Waiting.")
            time.sleep(limit.seconds)


def _ticks(seconds: float) -> Iterator[None]:
    """Pace a polling loop: yield at once, then after pauses that grow to 5 s, until time is up."""
    deadline = time.monotonic() + seconds
    yield
    for pause in chain((0.25, 0.5, 1, 2), repeat(5)):
        if (left := deadline - time.monotonic()) <= 0:
            return
        time.sleep(min(pause, left))
        yield
