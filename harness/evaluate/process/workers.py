"""The two workers of an evaluation: a runner for submissions, and a judge."""

import contextlib
import tempfile
import time
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, Self

from harness.evaluate.codes import CANNOT_RUN, CRASH, MACHINE_TROUBLE, TIMEOUT
from harness.evaluate.process import journal, terminal
from harness.evaluate.process.environment import worker_env
from harness.evaluate.process.interfaces import JobState, JudgeCalls, RunnerCalls, SubmissionCalls
from harness.evaluate.process.job_folder import JobFolder
from harness.evaluate.process.proxy import Request, proxy
from harness.evaluate.process.worker import (
    Converse,
    Worker,
    WorkerDied,
    WorkerError,
    WorkerKilled,
    WorkerTimedOut,
)
from harness.evaluate.records import Call, Habit, KeptCall, Machine, SeedEffect
from harness.evaluate.script_run import differs_as_a_script
from harness.evaluate.trouble import excused
from harness.findings import Finding
from harness.problems.base import Problem
from harness.runners import SCRIPT_LIMIT_S

Role = Literal["runner", "judge"]


class CallFailed(Exception):
    def __init__(self, finding: Finding, gaps: Sequence[Finding] = ()) -> None:
        super().__init__(finding.message)
        self.finding = finding
        self.gaps = gaps
        """The gaps and the kernels' faults that the call had met before its runner was lost."""


class Workers:
    """Starts each worker when it is first called, and replaces one that is lost.

    A submission's module state carries from case to case, as on the board, while its runner lives.
    """

    def __init__(
        self,
        problem: Problem,
        gpu: str,
        timeout: float | None = None,
        device: Literal["cpu"] | None = None,
        device_index: int | None = None,
    ) -> None:
        self.problem = problem
        self.timeout = timeout or problem.stage_timeouts[0]
        self.runner: RunnerCalls = proxy(RunnerCalls, partial(self._ask, "runner"))
        self.judge: JudgeCalls = proxy(JudgeCalls, partial(self._ask, "judge"))
        self.judge_meanwhile: JudgeCalls = proxy(JudgeCalls, partial(self._post, "judge"))
        """Its calls return at once, with no result. `await_judge` waits for the last one."""
        self.lasting_findings: dict[Path, list[Finding]] = {}
        """What an earlier call of each file ran into, and which may shape its later calls."""
        self.interrupted: set[Path] = set()
        """Files with a call that stopped at something which cannot run here."""
        self.covered_habits: dict[Path, set[Habit]] = {}
        self.uploads: set[Path] = set()
        """Files to run as a script before their next import, as the server does."""
        self.seed_effect: SeedEffect | None = None
        self.repeats_large_cases = True
        """False to judge only the first call of a case that is large for a CPU."""
        self.keeps_calls = False
        self.kept_call: KeptCall | None = None
        self.converse: Converse | None = None
        """Lets a runner that starts from now on stop at a breakpoint."""
        self.gpu = gpu
        self._env = worker_env(device, device_index)
        self._job_folder = JobFolder()
        self.folder = self._job_folder.path
        self._workers: dict[Role, Worker] = {}
        self._job_state: JobState = {}
        self._kept_folder: Path | None = None
        self._imports: dict[Path, Call] = {}
        self._failed_imports: dict[Path, CallFailed] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for worker in self._workers.values():
            worker.begin_closing()
        for worker in self._workers.values():
            worker.close()
        self._job_folder.remove()

    def submission(self, extra_s: float = 0) -> SubmissionCalls:
        """The runner's calls of a submission's code, each allowed the timeout and `extra_s`."""
        return proxy(SubmissionCalls, partial(self._run, extra_s))

    def restart(self) -> None:
        """Give the next call a runner in which no submission has run."""
        if runner := self._workers.get("runner"):
            runner.close()

    def next_stage(self) -> None:
        """Start a new runner, as the board does for each stage. What is on disk stays."""
        if runner := self._workers.get("runner"):
            with contextlib.suppress(CallFailed):
                self._job_state = self.submission().job_state() if runner.alive else self._job_state
            self._kept_folder = runner.folder
        self.restart()

    @cached_property
    def machine(self) -> Machine:
        # Asking starts the GPU's runtime, which a runner should do only after an import.
        return self.runner.machine() if self._imports else self.judge.machine()

    @cached_property
    def on_cpu(self) -> bool:
        return self.runner.device() == "cpu"

    def clock_s(self) -> float:
        """Return a clock for the cost of calls. On a CPU it counts only the workers' CPU time."""
        return sum(x.cpu_s for x in self._workers.values()) if self.on_cpu else time.monotonic()

    def has_loaded(self, path: Path) -> bool:
        return path in self._imports and self._workers["runner"].alive

    def load(self, path: Path, execute: bool = True) -> Call:
        """Import the file into the runner, once."""
        if path in self._failed_imports:
            raise self._failed_imports[path]
        if path in self.uploads:
            self.uploads.remove(path)
            self._run_as_script(path, execute)
            return self.load(path, execute)
        self.start("runner")
        if path not in self._imports:
            try:
                self._imports[path] = self.submission().load(path, execute)
            except CallFailed as failure:
                self._failed_imports[path] = failure
                raise
        return self._imports[path]

    def start(self, role: Role) -> Worker:
        """Return the worker, started if need be. This does not wait until it is ready."""
        if role not in self._workers or not self._workers[role].alive:
            folder = None
            if role == "runner":
                folder, self._kept_folder = self._kept_folder, None
                self._imports.clear()
                self.lasting_findings.clear()
                self.interrupted.clear()
            folder = folder or Path(tempfile.mkdtemp(prefix=f"{role}-", dir=self.folder))
            # A job on the board starts with an empty temporary folder too.
            (temporary := folder.with_suffix(".tmp")).mkdir(exist_ok=True)
            env = self._env | {"TMPDIR": str(temporary)}
            env |= {terminal.ATTACHED: "1"} if self.converse else {}
            service = f"harness.evaluate.{role}.service:{role.title()}"
            arguments = self.problem, self.gpu, self._job_state
            self._workers[role] = Worker(service, arguments, folder, env, self.converse)
        return self._workers[role]

    def await_judge(self) -> None:
        """Wait for the last call of `judge_meanwhile`, and raise if it failed."""
        if self._workers["judge"].is_busy:
            self._receive("judge")

    def take_printed(self) -> str:
        return self._workers["runner"].take_printed() if "runner" in self._workers else ""

    def _run_as_script(self, path: Path, execute: bool) -> None:
        """Leave on disk what the server's first run of the file would."""
        if differs_as_a_script(path.read_bytes()):
            with contextlib.suppress(CallFailed):
                self.submission(min(0, SCRIPT_LIMIT_S - self.timeout)).run_as_script(path, execute)
            self.next_stage()
        # Otherwise an import does the same. One that has left nothing need not be repeated.
        elif self.load(path, execute).left_files:
            self.next_stage()

    def _run(self, extra_s: float, request: Request) -> Any:
        journal.clear(self.start("runner").folder)
        self._post("runner", request)
        runner = self._workers["runner"]
        try:
            return runner.receive(self.timeout + extra_s)
        except WorkerTimedOut:
            late = TIMEOUT(f"it did not finish within {self.timeout:g} s.")
            raise CallFailed(late, journal.read(runner.folder)) from None
        except WorkerKilled as error:
            raise CallFailed(MACHINE_TROUBLE(f"its process {error}.")) from None
        except WorkerDied as error:
            raise self._crash(f"its process {error}.") from None
        except WorkerError as error:
            runner.close()
            raise self._crash(f"it raised {error}") from None

    def _crash(self, message: str) -> CallFailed:
        runner = self._workers["runner"]
        crash = excused(CRASH(message), self.folder, runner.last_words)
        return CallFailed(crash, journal.read(runner.folder))

    def _ask(self, role: Role, request: Request) -> Any:
        self._post(role, request)
        return self._receive(role)

    def _post(self, role: Role, request: Request) -> None:
        worker = self._workers.get(role)
        if worker and worker.is_ready and worker.is_busy:  # with a case that has since failed
            with contextlib.suppress(CallFailed):
                self._receive(role)
        worker = self.start(role)
        if not worker.is_ready:
            self._receive(role)
            worker.take_printed()
        worker.send(request)

    def _receive(self, role: Role) -> Any:
        try:
            return self._workers[role].receive(None)
        except WorkerError as error:
            raise CallFailed(CANNOT_RUN(f"the {role} stopped: {error}")) from None
