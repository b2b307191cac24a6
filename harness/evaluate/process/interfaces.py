"""The calls that cross from the command's process to a worker. Neither side needs the other's code.

Each worker's service inherits from its interface, and the command calls a proxy of the same type,
so mypy checks both ends. A reply is validated against the return annotation.
"""

from pathlib import Path
from typing import Protocol

from harness.cases import Case
from harness.evaluate.records import (
    Breakdown,
    Call,
    Machine,
    Rehearsal,
    SeedEffect,
    Size,
    StopRule,
    Timed,
)
from harness.findings import Finding
from harness.forms import Form
from harness.problems.judgement import Judgement
from harness.problems.timers import Timer
from harness.trace import Alternative

JobState = dict[str, dict[str, int]]


class RunnerCalls(Protocol):
    """What the runner does with Kettle's and the problem's code. A failure is this machine's."""

    def device(self) -> str:
        """Return `cpu` or `cuda`, without starting the GPU's runtime."""

    def machine(self) -> Machine:
        """Describe the device and the libraries."""

    def prepare(self, case: Case, outline: bool = False) -> None:
        """Make the inputs of the calls that follow. In an outline, large ones hold anything."""

    def release(self) -> None:
        """Free the inputs."""


class SubmissionCalls(Protocol):
    """What the runner does with the submission's code. A crash or a hang is the file's fault."""

    def load(self, path: Path, execute: bool) -> Call:
        """Import the file."""

    def run_as_script(self, path: Path, execute: bool) -> None:
        """Run the file as `__main__`, for what that leaves on disk. A failure is ignored."""

    def call(self, path: Path, output_file: Path, in_graph: bool) -> Call:
        """Call the submission while watching it, and save its output for the judge."""

    def vary(self, path: Path, alternative: Alternative, afresh: bool) -> None:
        """Make later calls run in another way, and perhaps on a new import of the file."""

    def restore(self, path: Path) -> None:
        """Undo `vary`, and go back to the first import."""

    def dry_run(self, path: Path) -> Call:
        """Call the submission with its launches skipped, and check its output's form."""

    def sample(self, path: Path) -> Call:
        """Call the submission for its kernels' faults alone: a long launch runs only a sample."""

    def rehearse(self, path: Path, calls: int, limit_s: float) -> Rehearsal:
        """Call again on the same tensors, to see whether later calls do other work."""

    def as_left(self, output_file: Path, left_file: Path) -> str | None:
        """Do the board's part in the state that the submission left. Return its error, if any."""

    def time(self, path: Path, case: Case, timer: Timer, rule: StopRule) -> Timed:
        """Take samples until the rule is met."""

    def race(self, paths: list[Path], case: Case, timer: Timer, rounds: int) -> Timed:
        """Sample several files in turn."""

    def time_gpu_alone(self, path: Path, case: Case, timer: Timer) -> float | None:
        """Return the kernels' own time in ns, on the inputs that `timer` would give them."""

    def profile(self, path: Path) -> str:
        """Return torch's profiler table for one call."""

    def break_down(self, path: Path) -> Breakdown:
        """Profile a few calls, for the time in each kernel."""

    def synchronise(self) -> None:
        """Wait for the GPU. Once that has faulted, this raises for good."""

    def job_state(self) -> JobState:
        """Return what the next stage's runner inherits."""


class JudgeCalls(Protocol):
    def machine(self) -> Machine:
        """Describe the device and the libraries."""

    def why_too_large(self, case: Case) -> Finding | None:
        """Say whether the case needs more memory or time than this machine has."""

    def size_of(self, case: Case) -> Size:
        """Describe the memory that the case's inputs take."""

    def effect_of_secret_seed(self, case: Case) -> SeedEffect:
        """Say whether a seed of the secret run's size gives inputs of another kind."""

    def forms(self, case: Case, with_result: bool = True) -> tuple[Form, Form]:
        """Describe the case's inputs and its result."""

    def expect(self, cases: list[Case]) -> None:
        """Work out the answers to these cases, and drop all others."""

    def judge(self, case: Case, output_file: Path) -> Judgement:
        """Judge an output by an untouched reference."""

    def judge_by_cublas_bits(self, case: Case, output_file: Path) -> Judgement | None:
        """Judge a product by the bits that an H100's cuBLAS gives, if those are known."""

    def judge_stored(self, case: Case, output_file: Path, tensors: list[int]) -> Judgement:
        """Judge only what a sample of a launch has stored in these leaves of an output."""

    def judge_as_left(
        self, case: Case, output_file: Path, left_file: Path, error: str | None
    ) -> Judgement:
        """Judge the last output again, now with what the runner's `as_left` gave."""

    def save(
        self, case: Case, output_file: Path | None, folder: Path, most_bytes: int | None
    ) -> Judgement:
        """Write the inputs, the output and the reference for the user, and map the errors."""

    def explain(self, case: Case, output_file: Path) -> Judgement:
        """Look for the mistake behind a wrong output."""
