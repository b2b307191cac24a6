"""The results of an evaluation, as plain data."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import pairwise
from pathlib import Path
from typing import Literal

from harness.cases import Case, format_spec
from harness.files import content_hash
from harness.findings import Finding, Verdict, verdict_of, worst
from harness.problems.judgement import ErrorMap
from harness.trace import Argument, Launch, Trace

MOST_OPERATIONS = 1e12
"""Of one reference on a CPU: about half a minute, and a case takes several."""
LARGE_BYTES = 256 << 20
"""Of a case's inputs. A call on more takes a CPU many seconds."""
_EVENT_NOISE_NS = 2000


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
    """Median time that the host spent in the call. The board's timer decides how much counts."""
    timer: str | None = None
    """The name of the `Timer` that took the samples."""
    gpu_ns: float | None = None
    """The kernels' own time: with a cold cache, and the whole call queued before it starts.

    None if that was not measured, or cannot be because the call waits for the GPU.
    """

    @classmethod
    def joined(cls, timings: Sequence["Timing"]) -> "Timing":
        """Return several timings of one file on one case as one."""
        samples = [sample for timing in timings for sample in timing.samples_ns]
        launch_ns = statistics.median(timing.launch_ns for timing in timings)
        return replace(timings[0], samples_ns=samples, launch_ns=launch_ns)

    @property
    def is_host_bound(self) -> bool:
        """Whether the GPU's waiting for the host makes up over a tenth of the time."""
        if self.gpu_ns is None:
            return False
        lost_ns = self.mean_ns - self.gpu_ns
        return lost_ns > max(0.1 * self.mean_ns, _EVENT_NOISE_NS)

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
class Timed:
    """A runner's account of timing some files: a timing for each, or the fault that ended it."""

    timings: list[Timing]
    fault: Finding | None = None


@dataclass(frozen=True)
class Breakdown:
    """A profile of one call, taken apart from the timed samples."""

    kernels_ns: dict[str, float]
    """The time in each kernel or copy, over all its launches, by the driver's name for it."""
    tensor_bytes: int
    """Of the inputs and the output."""

    @property
    def shares(self) -> dict[str, float]:
        total = sum(self.kernels_ns.values())
        return {name: time / total for name, time in self.kernels_ns.items()}


@dataclass(frozen=True)
class StopRule:
    """When to stop sampling."""

    max_runs: int = 200
    budget_ns: float = 50e9
    """Of summed samples."""
    wall_s: float = 5
    min_runs: int = 30
    """Before a small error may stop it. The board's 3 can agree by chance."""
    error: float = 0.002
    """Of the mean, as a share of it. Two runs of one file differ by more than this."""

    def is_met(self, samples_ns: list[float], elapsed_s: float) -> bool:
        runs, total = len(samples_ns), sum(samples_ns)
        if runs < min(3, self.max_runs):
            return False
        if runs >= self.max_runs or total > self.budget_ns or elapsed_s > self.wall_s:
            return True
        mean = total / runs
        variance = sum((sample - mean) ** 2 for sample in samples_ns) / (runs - 1)
        return runs >= self.min_runs and math.sqrt(variance / runs) < self.error * mean


@dataclass
class State:
    """Digests of what a submission keeps between calls, each by the global that leads to it."""

    variables: dict[str, int] = field(default_factory=dict)
    memory: dict[str, int] = field(default_factory=dict)
    """The contents of its tensors."""

    def variables_changed_since(self, earlier: "State") -> list[str]:
        return [name for name, now in self.variables.items() if now != earlier.variables.get(name)]

    def memory_changed_since(self, earlier: "State") -> list[str]:
        return [name for name, now in self.memory.items() if now != earlier.memory.get(name)]


@dataclass(frozen=True)
class Size:
    """A case's inputs on a CPU."""

    bytes: int
    """0 if that is not known, as on a GPU."""
    spare_bytes: int
    """The memory that they would leave free. 0 if they cannot be made here."""

    @property
    def is_large(self) -> bool:
        return self.bytes >= LARGE_BYTES


class SeedEffect(StrEnum):
    """What a seed as large as the secret run's does to a problem's inputs."""

    NONE = "none"
    """They are one more draw of the same kind."""
    OTHER_VALUES = "other-values"
    UNUSABLE = "unusable"
    """The generator refuses it, so the board can have no such run."""


Habit = tuple[tuple[str, ...], tuple[str, ...]]
"""The globals of a file that change from call to call, and the kernels that run meanwhile."""


@dataclass(frozen=True)
class TorchCall:
    """Work that a submission's own line gave to torch."""

    name: str
    arguments: tuple[Argument, ...]
    blas_flags: tuple[str, ...] = ()
    """The settings of torch at that moment which change the bits of a product."""
    is_non_blocking: bool = False

    def __str__(self) -> str:
        return f"{self.name}({', '.join(map(str, self.arguments))})"


@dataclass
class Call:
    """A runner's account of one import or one call of `custom_kernel`."""

    trace: Trace
    raised: Finding | None = None
    torch_calls: list[TorchCall] = field(default_factory=list)
    blas_flags: tuple[str, ...] = ()
    """As the call left them, and so as the board's reference finds them."""
    env: dict[str, str] = field(default_factory=dict)
    own_s: float = 0
    """Its time, but for compiling and for what a CPU did in place of the GPU."""
    compile_s: float = 0
    """What Triton would spend on its kernels with the board's cache, which starts empty."""
    left_files: bool = False
    """It may have changed the disk, where the file's next process would see that."""
    settings: str = ""
    """Of an import: torch's flags and the file's variables, as it has left them."""
    reused_s: list[float] = field(default_factory=list)
    """For each launch that did not have to be interpreted again, the time that this saved."""
    state: State = field(default_factory=State)
    changed_inputs: bool = False
    reuses_output: bool = False
    """It returned memory that an earlier output of the board's batch still lies in."""
    stored_outputs: list[int] = field(default_factory=list)
    """The leaves of its output that hold only what a sample of a launch stored there."""
    torch_bytes: int = 0
    torch_operations: float = 0
    """What the torch operators that a dry run left out would take."""

    @property
    def signature(self) -> str:
        """A digest of all the work that it asked for, with the arguments."""
        launches = [
            (x.name, x.grid, x.block, x.dynamic_shared, x.cluster, x.arguments, x.constants)
            for x in self.trace.launches
        ]
        return content_hash(repr((launches, self.torch_calls)).encode())

    @property
    def work(self) -> Counter[str]:
        torch_names = [f"torch.{call.name}" for call in self.torch_calls]
        return Counter([launch.name for launch in self.trace.launches] + torch_names)


@dataclass
class Rehearsal:
    """What further calls on the same tensors would do."""

    signatures: list[str | None]
    """Of each call. The last is None if that raised, or met something that cannot run here."""
    last_work: dict[str, int] | None = None
    buffers: list[int] = field(default_factory=list)
    """For each call, a digest of the kept tensors that it used."""

    def last_new_buffers(self) -> int:
        """Return the number of calls in which each choice of buffers is made and made again.

        That is 0 if all calls make the same choice.
        """
        made: Counter[int] = Counter()
        last = 0
        for number, choice in enumerate(self.buffers, 1):
            made[choice] += 1
            last = number if made[choice] <= 2 else last
        return last if len(made) > 1 else 0

    def last_change(self, signature_before: str) -> int:
        """Return the number of the last call whose work differs from its forerunner's, or 0."""
        pairs = enumerate(pairwise([signature_before, *self.signatures]), 1)
        return max((number for number, (a, b) in pairs if a != b), default=0)


@dataclass(frozen=True)
class KeptCall:
    """A call whose output is to be saved."""

    case: Case
    output_file: Path
    is_wrong: bool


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
    """What the submission wrote to stdout and stderr. A line says so where some is left out."""
    mismatched: int | None = None
    """Outputs outside the tolerance; None where none were compared."""
    total: int | None = None
    max_error: float | None = None
    tolerance_used: float | None = None
    """The largest error of any call, as a share of what the board allows."""
    error_map: ErrorMap | None = None
    """Where a wrong output differs. Only an evaluation that saves its tensors gives it."""
    emulated: bool = False
    """A CPU or a stand-in did part of the work, so there is nothing to time."""
    copies_without_waiting: bool = False
    """It gave torch a `non_blocking` copy, whose missing wait a GPU may hide."""
    reused_launches: int = 0
    """Of all its calls, the launches whose outcome was known from an identical one."""
    timing: Timing | None = None
    breakdown: Breakdown | None = None
    first_call_s: float = 0
    later_call_s: float = 0
    """The file's own time: in its import and first call, and in the last of any later calls."""
    compile_s: float = 0
    """Triton's time for the kernels that no earlier case of the upload has compiled."""
    uncovered_habit: Habit | None = None
    """What changes from call to call, if there was no time to follow that to the end."""

    @property
    def spec(self) -> str:
        return format_spec(self.case)

    def add(self, *findings: Finding) -> None:
        """Add those of the findings that the result does not have yet."""
        self.findings += [found for found in dict.fromkeys(findings) if found not in self.findings]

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
