"""Have the board run a file under its profiler, and keep the reports and traces."""

from __future__ import annotations

import base64
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, TypeAdapter

from harness.files import content_hash, write_atomically
from harness.findings import Verdict
from harness.leaderboard.client import Client, NoAnswer, NotSent
from harness.leaderboard.delivery import Unfinished, through_rate_limits

if TYPE_CHECKING:
    from harness.targets import Target

_INDEX = "index.json"


class _Process(BaseModel):
    success: bool = False
    stderr: str = ""
    exit_code: int | None = None
    result: dict[str, Any] = {}


class _Trace(BaseModel):
    profiler: str = ""
    trace: str | None = None
    """A zip archive, in base64."""
    download_url: str | None = None


class _Stage(BaseModel):
    compilation: _Process | None = None
    run: _Process | None = None
    profile: _Trace | None = None


class _Job(BaseModel):
    error: str | None = None
    runs: dict[str, _Stage] = {}


@dataclass
class CaseProfile:
    spec: str
    profiler: str = ""
    report: str = ""
    """The profiler's table."""
    report_file: str | None = None
    trace_file: str | None = None
    download_url: str | None = None
    """Where the board says that the whole trace is. Kettle does not fetch it."""
    error: str | None = None


@dataclass
class Profile:
    folder: Path
    cases: list[CaseProfile] = field(default_factory=list)

    @property
    def verdict(self) -> Verdict:
        """Whether every case was profiled. The board checks no result in this mode."""
        return Verdict.FAIL if any(case.error for case in self.cases) else Verdict.PASS


_CASES = TypeAdapter(list[CaseProfile])


def saved_profile(target: Target, client: Client) -> Profile | None:
    """The whole profile that this server has already given for this source."""
    folder = _folder(target, client)
    try:
        profile = Profile(folder, _CASES.validate_json((folder / _INDEX).read_bytes()))
    except (OSError, ValueError):
        return None
    return profile if profile.cases and profile.verdict == Verdict.PASS else None


def fetch_profile(
    target: Target, client: Client, wait: bool, say: Callable[[str], None]
) -> Profile:
    """Upload the file, wait for its profile and save that."""
    upload = (target.problem.name, target.gpu, target.path.name, target.source)
    say("uploading it to be profiled. Ctrl-C or a lost connection cancels the job.")
    try:
        job = _Job.model_validate(through_rate_limits(lambda: client.profile(*upload), wait, say))
    except NotSent as error:
        raise Unfinished(f"{error}. Nothing was uploaded.") from None
    except NoAnswer as error:
        raise Unfinished(f"{error}. A profile cannot be resumed: ask for it again.") from None
    except ValueError:
        raise Unfinished("the server's answer is not a profile.") from None
    if not job.runs:
        reason = client.redact(job.error or "it gives no reason")
        raise Unfinished(f"the board gave no profile: {reason}")
    profile, files = Profile(_folder(target, client)), {}
    # Files are numbered here, so that no text of the server's becomes part of a path.
    for number, stage in enumerate(job.runs.values(), 1):
        profile.cases.append(case := _case_of(stage, number, client))
        if case.report:
            case.report_file = f"case-{number}.txt"
            files[case.report_file] = f"{case.spec}\n\n{case.report}\n".encode()
        if trace := _decoded(stage.profile and stage.profile.trace):
            case.trace_file = f"case-{number}.zip"
            files[case.trace_file] = trace
    try:
        write_atomically(profile.folder.with_name(".gitignore"), b"*\n")
        for name, content in (files | {_INDEX: _CASES.dump_json(profile.cases, indent=1)}).items():
            write_atomically(profile.folder / name, content)
    except OSError as error:  # The upload is spent, so its reports are shown all the same.
        say(f"warning: the profile was not saved: {error}")
        for case in profile.cases:
            case.report_file = case.trace_file = None
    return profile


def _folder(target: Target, client: Client) -> Path:
    place = content_hash(f"{client.host} {target.problem.name} {target.gpu}".encode())
    return target.workspace.results / "profiles" / f"{target.sha256[:12]}-{place[:6]}"


def _case_of(stage: _Stage, number: int, client: Client) -> CaseProfile:
    """One run of the profiler. The board gives each benchmark a run of its own."""
    process, trace = stage.run or stage.compilation or _Process(), stage.profile or _Trace()
    report = _decoded(process.result.get("benchmark.0.report")).decode(errors="replace")
    case = CaseProfile(
        spec=client.redact(str(process.result.get("benchmark.0.spec", f"case {number}"))),
        profiler=client.redact(trace.profiler),
        report=client.redact(report).rstrip(),
        download_url=trace.download_url and client.redact(trace.download_url),
    )
    if not process.success or not (case.report or trace.trace or case.download_url):
        cause = f"{process.result.get('benchmark.0.error', '')}\n{process.stderr}".strip()
        ending = f"no profile: the evaluator ended with code {process.exit_code}"
        case.error = client.redact(f"{ending}\n{cause}".strip())
    return case


def _decoded(text: object) -> bytes:
    """Evaluators write base64 with `*` for `/`, and the runner the usual kind."""
    try:
        return base64.b64decode(text.replace("*", "/")) if isinstance(text, str) else b""
    except ValueError:
        return b""
