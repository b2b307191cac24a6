"""The results of an evaluation, as plain data."""

import math
import statistics
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from harness.cases import Case, format_spec
from harness.findings import Finding, Verdict, verdict_of, worst
from harness.trace import Launch, Trace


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


@dataclass(frozen=True)
class StopRule:
    """When to stop sampling. The defaults are the board's, but for a shorter wall time."""

    max_runs: int = 1000
    budget_ns: float = 50e9
    """Of summed samples."""
    wall_s: float = 10
    min_runs: int = 30
    """Before a small error may stop it. The board's 3 can agree by chance."""

    def is_met(self, samples_ns: list[float], elapsed_s: float) -> bool:
        runs, total = len(samples_ns), sum(samples_ns)
        if runs < min(3, self.max_runs):
            return False
        if runs >= self.max_runs or total > self.budget_ns or elapsed_s > self.wall_s:
            return True
        mean = total / runs
        variance = sum((sample - mean) ** 2 for sample in samples_ns) / (runs - 1)
        return runs >= self.min_runs and math.sqrt(variance / runs) < 0.001 * mean


@dataclass
class Call:
    """A runner's account of one import or one call of `custom_kernel`."""

    trace: Trace
    raised: Finding | None = None
    torch_calls: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)

    @property
    def work(self) -> Counter[str]:
        torch_names = [f"torch.{text.partition('(')[0]}" for text in self.torch_calls]
        return Counter([launch.name for launch in self.trace.launches] + torch_names)


@dataclass
class Rehearsal:
    """What further calls on the same tensors would do."""

    work: list[dict[str, int] | None]
    """Of each call; None for one that raised or met something that cannot run here."""
    keeps_tensors: bool


@dataclass
class Judgement:
    """The judge's account of one output."""

    findings: list[Finding]
    mismatched: int | None = None
    total: int | None = None
    max_error: float | None = None


@dataclass
class CaseResult:
    case: Case
    findings: list[Finding] = field(default_factory=list)
    launches: list[Launch] = field(default_factory=list)
    torch_calls: list[str] = field(default_factory=list)
    """The work that the submission gave to torch itself, such as `matmul(bfloat16[4, 64], ...)`."""
    env: dict[str, str] = field(default_factory=dict)
    """The environment variables that the submission set."""
    printed: str = ""
    """The end of what the submission wrote to stdout and stderr."""
    mismatched: int | None = None
    """Outputs outside the tolerance; None where none were compared."""
    total: int | None = None
    max_error: float | None = None
    emulated: bool = False
    """A CPU or a stand-in did part of the work, so there is nothing to time."""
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
