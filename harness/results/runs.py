"""What the ledger keeps of one run. The fields are the stored format: see docs/results.md."""

import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import FiniteFloat

from harness.cases import Case
from harness.findings import Verdict

RunMode = Literal["local", "test", "benchmark", "leaderboard"]
"""How a run was made: `local` by Kettle itself, or else in that stage of the leaderboard."""


@dataclass(frozen=True, kw_only=True, slots=True)
class StoredPolicy:
    backend: str
    knobs: dict[str, Any]
    """Every knob's value, defaults included, so that the record outlives a change of defaults."""
    template: str | None = None
    """The hash of a user's template, since every one of those is the backend `template`."""


@dataclass(frozen=True, kw_only=True, slots=True)
class CaseRecord:
    case: Case
    verdict: Verdict
    policy: StoredPolicy | None = None
    """The variant's policy for this shape, or None for a hand-written file."""
    mean_ns: FiniteFloat | None = None
    error_ns: FiniteFloat | None = None
    """The standard error of the mean, within this run."""
    best_ns: FiniteFloat | None = None
    worst_ns: FiniteFloat | None = None
    samples_ns: list[FiniteFloat] = field(default_factory=list)
    """Each timed call. The leaderboard reports none."""
    errors: list[str] = field(default_factory=list)
    gpu_ns: FiniteFloat | None = None
    """The kernels' own time, without any wait for the host."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Summary:
    """The head of a run's line, which is read without parsing the rest."""

    id: str = field(default_factory=lambda: uuid.uuid4().hex[:16])
    """The run's identity: lines with the same id are one run."""
    time: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="milliseconds"))
    """When it ran, as ISO 8601 in UTC, so that the order of the text is the order in time."""
    command: str
    """The command that made the record: eval, compare, tune, submit or import."""
    target: str
    sha256: str | None = None
    """The source's hash, or None for an imported report that is tied to no source."""
    problem: str
    device: str
    """`CPU`, the local card's own name, or the leaderboard's name for its GPU."""
    mode: RunMode
    verdict: Verdict
    score_ns: FiniteFloat | None = None
    """The score by the board's rule, if the run passed and timed every ranked shape."""
    submission_id: int | None = None
    secret: bool = False
    timer: str | None = None
    """The name of the `Timer` of a local run. Kettle 0.2 wrote none, and timed only kernels."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Run(Summary):
    gpu: str | None = None
    """The GPU that the file was written for."""
    problem_address: str | None = None
    """What `find_problem` takes, where that is not the problem's name."""
    versions: dict[str, str] = field(default_factory=dict)
    server: str | None = None
    """The host that `submit` uploaded to."""
    source_confirmed: bool = False
    """Whether the server showed this source as the submission's code. `--target` only claims it."""
    parent: str | None = None
    notes: str = ""
    env: dict[str, str] = field(default_factory=dict)
    renderer: str | None = None
    """A hash of the templates and backends that turned a variant's policies into code."""
    errors: list[str] = field(default_factory=list)
    """What went wrong with the run as a whole. Each case has its own errors."""
    stderr: str = ""
    """What the board's evaluator wrote there, if it crashed."""
    cases: list[CaseRecord] = field(default_factory=list)

    @property
    def timed_cases(self) -> list[CaseRecord]:
        """The cases whose time counts: right, and in a run that passed."""
        if self.verdict != Verdict.PASS:
            return []
        return [case for case in self.cases if case.verdict == Verdict.PASS and case.mean_ns]
