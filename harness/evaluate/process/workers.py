"""The two workers of an evaluation: a runner for submissions, and a judge."""

import contextlib
import os
import tempfile
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

from harness.evaluate.codes import CANNOT_RUN, CRASH, TIMEOUT
from harness.evaluate.process.worker import Worker, WorkerDied, WorkerError, WorkerTimedOut
from harness.evaluate.records import Call, Machine
from harness.findings import Finding
from harness.problems.base import Problem


class CallFailed(Exception):
    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.message)
        self.finding = finding


class Workers:
    """Module state carries from case to case, as on the board, until a runner is lost."""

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
        self._gpu = gpu
        self._env = _worker_env(device, device_index)
        self._scratch = tempfile.TemporaryDirectory(prefix="kettle-", ignore_cleanup_errors=True)
        self.folder = Path(self._scratch.name).resolve()
        self._workers: dict[str, Worker] = {}
        self._starting: set[Worker] = set()
        self._busy: set[Worker] = set()
        self._aiter_builds: dict[str, int] = {}
        self._imports: dict[Path, Call] = {}
        self._failed_imports: dict[Path, CallFailed] = {}
        self.lasting_findings: dict[Path, list[Finding]] = {}
        """What an earlier call of each file ran into, and which may shape its later calls."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for worker in self._workers.values():
            worker.close()
        self._scratch.cleanup()

    def restart(self) -> None:
        """Give the next call a runner in which no submission has run."""
        if runner := self._workers.get("runner"):
            runner.close()

    def next_stage(self) -> None:
        """The board runs each stage in a new process. Only aiter's builds stay, on disk."""
        if (runner := self._workers.get("runner")) and runner.alive:
            with contextlib.suppress(CallFailed):
                self._aiter_builds = self.run("aiter_builds", dict[str, int])
        self.restart()

    @cached_property
    def machine(self) -> Machine:
        # Asking starts the GPU's runtime, which a runner should do only after an import.
        return self.ask("runner" if self._imports else "judge", "machine", Machine)

    @cached_property
    def on_cpu(self) -> bool:
        return self.ask("runner", "device", str) == "cpu"

    def snapshot(self, source: bytes) -> Path:
        """A private copy to run, so that an edit during the run cannot change what is judged."""
        path = Path(tempfile.mkdtemp(dir=self.folder)) / "submission.py"
        path.write_bytes(source)
        return path

    def load(self, path: Path, execute: bool = True) -> Call:
        """Import the file into the runner, once."""
        if path in self._failed_imports:
            raise self._failed_imports[path]
        self.start("runner")
        if path not in self._imports:
            try:
                self._imports[path] = self.run("load", Call, path=path, execute=execute)
            except CallFailed as failure:
                self._failed_imports[path] = failure
                raise
        return self._imports[path]

    def start(self, role: str) -> Worker:
        """The worker, started if need be. This does not wait until it is ready."""
        if role not in self._workers or not self._workers[role].alive:
            arguments: dict[str, Any] = {"problem": self.problem.address}
            if role == "runner":
                arguments |= {"gpu": self._gpu, "aiter_builds": self._aiter_builds}
                self._imports.clear()
                self.lasting_findings.clear()
            folder = Path(tempfile.mkdtemp(prefix=f"{role}-", dir=self.folder))
            served = f"harness.evaluate.{role}.service:{role.title()}"
            # A job on the board starts with an empty temporary folder too.
            env = self._env | {"TMPDIR": tempfile.mkdtemp(dir=self.folder)}
            self._workers[role] = Worker(served, folder, env, **arguments)
            self._starting.add(self._workers[role])
        return self._workers[role]

    def run(self, method: str, reply_type: Any, extra_s: float = 0, **arguments: Any) -> Any:
        """Have the runner do something that runs the submission's code."""
        runner = self._ready("runner")
        try:
            return runner.call(method, reply_type, self.timeout + extra_s, **arguments)
        except WorkerTimedOut:
            raise CallFailed(TIMEOUT(f"it did not finish within {self.timeout:g} s.")) from None
        except WorkerDied as error:
            raise CallFailed(CRASH(f"its process {error}.")) from None
        except WorkerError as error:
            runner.close()
            raise CallFailed(CRASH(f"it raised {error}")) from None

    def ask(self, role: str, method: str, reply_type: Any, **arguments: Any) -> Any:
        """Have a worker do something of the problem's own."""
        self.send(role, method, **arguments)
        return self.receive(role, reply_type)

    def send(self, role: str, method: str, **arguments: Any) -> None:
        worker = self._ready(role)
        worker.send(method, **arguments)
        self._busy.add(worker)

    def receive(self, role: str, reply_type: Any) -> Any:
        self._busy.discard(self._workers[role])
        try:
            return self._workers[role].receive(reply_type, None)
        except WorkerError as error:
            raise CallFailed(CANNOT_RUN(f"the {role} stopped: {error}")) from None

    def take_printed(self) -> str:
        return self._workers["runner"].take_printed() if "runner" in self._workers else ""

    def _ready(self, role: str) -> Worker:
        if self._workers.get(role) in self._busy:  # with a case that has since failed
            with contextlib.suppress(CallFailed):
                self.receive(role, Any)
        worker = self.start(role)
        if worker in self._starting:
            self._starting.remove(worker)
            try:
                self.receive(role, None)
            except CallFailed:
                worker.close()
                raise
            worker.take_printed()
        return worker


def _worker_env(device: str | None, device_index: int | None) -> dict[str, str]:
    # The judge must be clean of aiter's flags, and the board's runner starts with none.
    env = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("AITER_", "POPCORN_")) or name == "AITER_JIT_DIR"
    }
    env.pop("TRITON_INTERPRET", None)
    env.setdefault("OMP_NUM_THREADS", str(max(1, (os.cpu_count() or 2) // 2)))
    env.setdefault("OPENBLAS_NUM_THREADS", "1")  # the interpreter's products are tiny
    if device == "cpu":
        env |= {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""}
    elif device_index is not None:
        visible = env.get("CUDA_VISIBLE_DEVICES")
        chosen = visible.split(",")[device_index] if visible else str(device_index)
        env["CUDA_VISIBLE_DEVICES"] = chosen
    return env
