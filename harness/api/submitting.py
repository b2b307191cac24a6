"""`submit`: check, upload, wait for the leaderboard's answer and record it."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from harness.errors import UsageError, suggest
from harness.findings import Verdict, worst
from harness.leaderboard import answer
from harness.leaderboard.client import Client
from harness.leaderboard.submit import Outcome, Profiler, Submitter, require_uploadable
from harness.targets import Target, resolve_target
from harness.workspace import Workspace

MODES = (*answer.MODES, "profile")


@dataclass(frozen=True)
class SubmitResult:
    submissions: list[tuple[Target, Outcome]]

    @property
    def verdict(self) -> Verdict:
        return worst(outcome.verdict for _, outcome in self.submissions)

    @property
    def exit_status(self) -> int:
        return self.verdict.exit_status

    def to_json(self) -> dict[str, Any]:
        return {"verdict": self.verdict, "submissions": [_json(*one) for one in self.submissions]}


def submit(
    *targets: str | Path,
    mode: str,
    problem: str | Path | None = None,
    wait: bool = False,
    force: bool = False,
    workspace: str | Path | None = None,
    progress: Callable[[str], None] | None = None,
    on_start: Callable[[Target], None] | None = None,
    on_outcome: Callable[[Target, Outcome], None] | None = None,
) -> SubmitResult:
    """Upload each target in turn, unless that would be a waste, and record the answers."""
    if mode not in MODES:
        raise UsageError(f"unknown mode '{mode}'. {suggest(mode, MODES)}")
    if not targets:
        raise UsageError("name a target to submit.")
    home, say = Workspace.at(workspace), progress or (lambda text: None)
    board = None if problem is None else str(problem)
    files = [resolve_target(name, home, board) for name in dict.fromkeys(map(str, targets))]
    for file in files:
        require_uploadable(file)
    submissions = []
    with closing(Client()) as client:
        submitter = (
            Submitter(client, home, mode, say, force, wait)
            if mode in answer.MODES
            else Profiler(client, say, force, wait)
        )
        for file in files:
            if on_start:
                on_start(file)
            submissions.append((file, submitter.submit(file)))
            if on_outcome:
                on_outcome(*submissions[-1])
    return SubmitResult(submissions)


def _json(target: Target, outcome: Outcome) -> dict[str, Any]:
    profile = outcome.profile
    return {
        "target": target.name,
        "path": str(target.path),
        "sha256": target.sha256,
        "status": outcome.status,
        "verdict": outcome.verdict,
        "message": outcome.message,
        "findings": [finding.to_json(target.path) for finding in outcome.findings],
        "runs": [answer.run_as_json(run, target.problem) for run in outcome.runs],
        "profile": profile and {**asdict(profile), "folder": str(profile.folder)},
    }
