"""Fetch all of the user's past submissions, with their code, into the ledger."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cache, partial

from harness.errors import UsageError
from harness.leaderboard.answer import BoardAnswer, is_same_code
from harness.leaderboard.client import PAGE, Client, RequestRefused, ServerError
from harness.leaderboard.delivery import OUTAGE_PATIENCE_S, Unfinished, retried
from harness.leaderboard.importing import uploaded_name
from harness.leaderboard.recording import Origin, record, stamp
from harness.leaderboard.submissions import Job, Listed, Submission, answer_of, missing_stages
from harness.problems import known_problems
from harness.results.store import having, scan, source_path
from harness.targets import Target, variant_target
from harness.variants import load_variant
from harness.workspace import Workspace

_ABANDONED_AFTER = timedelta(days=1)
"""The server never marks a submission as done if it was stopped during the job."""


@dataclass
class FetchedHistory:
    listed: int = 0
    """How many submissions the server has."""
    imported: list[int] = field(default_factory=list)
    known: int = 0
    """How many the ledger had already, with their code."""
    running: list[int] = field(default_factory=list)
    obstacle: str | None = None
    """Why it stopped before the end. The same command takes up from there."""


def fetch_history(
    client: Client, workspace: Workspace, board: str | None, say: Callable[[str], None]
) -> FetchedHistory:
    fetched = FetchedHistory()
    problems = {problem.name: problem for problem in known_problems(workspace)}
    rendered = cache(partial(_rendered, workspace))
    try:
        # A submission that is made meanwhile moves the others on, so one can be listed twice.
        rows = {row.id: row for row in _listed(client, board, say)}
        known = _recorded(workspace)
        new = [row for row in rows.values() if (row.id, stamp(row.submission_time)) not in known]
        fetched.listed, fetched.known = len(rows), len(rows) - len(new)
        for count, row in enumerate(reversed(new), 1):
            if not (submission := _details(client, row.id, say)):
                fetched.listed -= 1
            elif _is_running(submission, client):
                fetched.running.append(row.id)
            else:
                answer = _whole_answer(submission)
                name = uploaded_name(answer) or f"submission-{row.id}"
                target = _earner(answer, rendered(name))
                record(workspace, answer, Origin(name, problems.get(submission.board), target))
                fetched.imported.append(row.id)
            if count % 50 == 0:
                say(f"fetched {count} of {len(new)} submissions")
    except (Unfinished, ServerError) as error:
        fetched.obstacle = str(error)
    return fetched


def _listed(client: Client, board: str | None, say: Callable[[str], None]) -> Iterator[Listed]:
    seen: set[int] = set()
    offset = 0
    while True:
        read = partial(client.own_submissions, board, offset)
        page = retried(read, OUTAGE_PATIENCE_S, say) if offset else read()
        yield from page
        if len(page) < PAGE or seen.issuperset(row.id for row in page):
            return
        seen.update(row.id for row in page)
        # Pages overlap, since a deletion meanwhile moves the later rows forward.
        offset += PAGE * 9 // 10


def _recorded(workspace: Workspace) -> set[tuple[int | None, str]]:
    """Return the id and the time of each submission that the ledger has from the server itself."""
    ledger = scan(workspace)
    local = {entry.id for entry in having(ledger.entries, "submission_id", None)}
    runs = ledger.load((x for x in ledger.entries if x.id not in local), samples=False)
    return {
        (run.submission_id, run.time)
        for run in runs
        if run.source_confirmed and run.sha256 and source_path(workspace, run.sha256).is_file()
    }


def _details(client: Client, number: int, say: Callable[[str], None]) -> Submission | None:
    try:
        return retried(partial(client.submission, number), OUTAGE_PATIENCE_S, say)
    except RequestRefused as refusal:
        if refusal.status == 404:  # It was deleted meanwhile.
            return None
        raise


def _is_running(submission: Submission, client: Client) -> bool:
    if submission.done or (submission.job and submission.job.has_ended):
        return False
    made = submission.submission_time or client.server_time
    return client.server_time.timestamp() - made.timestamp() < _ABANDONED_AFTER.total_seconds()


def _whole_answer(submission: Submission) -> BoardAnswer:
    """Return the answer, with one stage to hold the code of a submission that has no result.

    The server then tells neither its mode nor its GPU.
    """
    answer = answer_of(submission)
    if not answer.stages:
        job = submission.job or Job()
        if submission.runs:
            job = Job(status=job.status, error="it was only profiled")
        answer.stages = missing_stages([], "test", "unknown", job)
    return answer


def _rendered(workspace: Workspace, name: str) -> Target | None:
    with suppress(OSError, UsageError, ValueError):
        return variant_target(load_variant(name, workspace), workspace)
    return None


def _earner(answer: BoardAnswer, target: Target | None) -> Target | None:
    """Return the variant of the upload's name, if it still renders to the code that was sent."""
    if not target or (target.problem.name, target.gpu) != (answer.board, answer.stages[0].gpu):
        return None
    return target if is_same_code(answer.code or "", target.source) else None
