"""The job of `kettle profile`: one call of a file under Nsight Compute. It runs on the host."""

import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from harness.cases import Case
from harness.evaluate.codes import MISMATCH
from harness.evaluate.nsight import KernelProfile, read_kernels
from harness.evaluate.process import card_lock
from harness.evaluate.process.environment import worker_env
from harness.evaluate.records import CaseResult, Machine
from harness.evaluate.saving import send_file
from harness.evaluate.session import CallFailed, Session, name_the_original
from harness.findings import Code, Severity, Verdict
from harness.targets import Target

NOT_PROFILED = Code(
    "not-profiled",
    Severity.UNCHECKED,
    "Nsight Compute is missing, has no NVIDIA GPU, or may not read the GPU's counters.",
    "Mend the cause that is named, or give another host with `--on`.",
)
MANY_LAUNCHES = Code(
    "many-launches",
    Severity.NOTE,
    "Only a call's first launches are profiled, since each is replayed about forty times.",
    "Choose the kernel that you want with `--kernel`.",
)
MOST_LAUNCHES = 24
_LONGEST_S = 900
_PACKAGE_PARENT = str(Path(__file__).parents[2])
_START = (
    "import os, sys; sys.path[:0] = [os.getcwd(), sys.argv.pop()];"
    "from harness.evaluate.runner.profiled import main; main()"
)


@dataclass
class Profile:
    result: CaseResult
    """The verdict of one call, and any reason why there is no profile."""
    machine: Machine | None = None
    kernels: list[KernelProfile] = field(default_factory=list)


def profile(
    target: Target,
    case: Case,
    kernel: str | None,
    timeout: float | None,
    report: Callable[[bytes], None],
) -> Profile:
    """Judge one call, then profile another. `report` is given the report's file, piece by piece."""
    found = Profile(CaseResult(case))
    with Session(target.problem, target.gpu, timeout) as session:
        try:
            found.machine = session.machine
            ncu = _ncu_for(found.machine)
            path = session.upload(target.source)
            found.result = session.verify(path, case, calls=1)
            name_the_original(found.result, path, target.path)
            # A kernel that has been cut down to find its limit is wrong, and worth a profile.
            obstacles = [x for x in found.result.findings if x.severity.verdict != Verdict.PASS]
            if all(one.code == MISMATCH.name for one in obstacles):
                session.restart()
                file = _record(ncu, session, (target.problem, target.gpu, path, case), kernel)
                found.kernels = read_kernels(_page(ncu, file, "raw"), _page(ncu, file, "details"))
                send_file(file, report)
        except CallFailed as failure:
            found.result.add(failure.finding)
    if len(found.kernels) == MOST_LAUNCHES:
        found.result.add(MANY_LAUNCHES(f"only the first {MOST_LAUNCHES} launches were profiled."))
    return found


def _ncu_for(machine: Machine) -> str:
    if machine.kind != "nvidia":
        advice = "Name a host with --on, or use the board's own: `kettle submit --mode profile`."
        raise CallFailed(NOT_PROFILED(f"{machine.device} is no NVIDIA GPU. {advice}"))
    if not (ncu := shutil.which("ncu") or shutil.which("ncu", path="/usr/local/cuda/bin")):
        raise CallFailed(NOT_PROFILED("there is no `ncu`. It comes with the CUDA toolkit."))
    return ncu


def _record(ncu: str, session: Session, order: tuple, kernel: str | None) -> Path:
    folder = Path(tempfile.mkdtemp(prefix="profiled-", dir=session.folder))
    env, file = worker_env() | {"TMPDIR": str(folder)}, folder / "call.ncu-rep"
    # The boards leave the clocks alone, and locking them would disturb others on the card.
    options = ["--set=full", "--clock-control=none", "--profile-from-start=off"]
    options += ["--import-source=yes", f"--launch-count={MOST_LAUNCHES}", f"--export={file.name}"]
    options += [f"--kernel-name=regex:{kernel}"] if kernel else []
    command = [ncu, *options, sys.executable, "-P", "-c", _START, _PACKAGE_PARENT]
    (folder / "order").write_bytes(pickle.dumps(order))
    with card_lock.holding(card_lock.card_of(env), alone=True):
        said = _run_whole(command, folder, env)
    if not file.exists():
        errors = [line for line in said.splitlines() if line.startswith(("==ERROR", "==WARNING"))]
        cause = "\n".join(errors or said.splitlines()[-10:])
        raise CallFailed(NOT_PROFILED(f"Nsight Compute recorded no kernel:\n{cause}"))
    return file


def _run_whole(command: list[str], folder: Path, env: dict[str, str]) -> str:
    """Return what a command printed. If that takes too long, end all of its processes."""
    with (folder / "log").open("w+", errors="replace") as log:
        process = psutil.Popen(
            command, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
        try:
            process.wait(_LONGEST_S)
        except psutil.TimeoutExpired:
            raise CallFailed(NOT_PROFILED(f"Nsight Compute took over {_LONGEST_S} s.")) from None
        finally:
            with suppress(psutil.Error):
                for one in [*process.children(recursive=True), process]:
                    one.kill()
        log.seek(0)
        return log.read()


def _page(ncu: str, file: Path, page: str) -> str:
    command = [ncu, f"--import={file}", "--csv", f"--page={page}", "--print-units=base"]
    env = os.environ | {"LC_ALL": "C"}
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", env=env)
    if done.returncode:
        raise CallFailed(NOT_PROFILED(f"ncu cannot read its report: {done.stdout[-500:]}"))
    return done.stdout
