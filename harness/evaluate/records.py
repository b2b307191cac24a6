"""The results of an evaluation, as plain data."""

import math
import statistics
from dataclasses import dataclass, field
from typing import Literal

from harness.cases import Case, format_spec
from harness.findings import Finding, Verdict, verdict_of, worst
from harness.trace import Launch


@dataclass(frozen=True)
class Machine:
    kind: Literal["cpu", "nvidia", "rocm"]
    device: str
    """`CPU`, or the card's own name."""
    gpu_count: int
    versions: dict[str, str]


@dataclass(frozen=True)
class Timing:
    device: str
    samples_ns: list[float]
    launch_ns: float
    """Median time that the host spent in the call. It is not part of the samples."""

    @property
    def mean_ns(self) -> float:
        return statistics.fmean(self.samples_ns)

    @property
    def std_ns(self) -> float:
        return statistics.stdev(self.samples_ns)

    @property
    def error_ns(self) -> float:
        return self.std_ns / math.sqrt(len(self.samples_ns))

    @property
    def best_ns(self) -> float:
        return min(self.samples_ns)


@dataclass
class CaseResult:
    case: Case
    findings: list[Finding] = field(default_factory=list)
    launches: list[Launch] = field(default_factory=list)
    mismatched: int | None = None
    """Outputs outside the tolerance; None where none were compared."""
    total: int | None = None
    max_error: float | None = None
    emulated: bool = False
    """The interpreter or the stand-in did part of the work, so there is nothing to time."""
    timing: Timing | None = None

    @property
    def spec(self) -> str:
        return format_spec(self.case)

    @property
    def verdict(self) -> Verdict:
        return verdict_of(self.findings)


@dataclass
class Evaluation:
    machine: Machine | None
    """None if no worker could start."""
    findings: list[Finding]
    """About the file as a whole. Each case has its own."""
    cases: list[CaseResult]
    geomean_ns: float | None = None
    """Over the timed cases, if every case that should be timed was, and the verdict is pass."""

    @property
    def verdict(self) -> Verdict:
        return worst([verdict_of(self.findings), *(case.verdict for case in self.cases)])
