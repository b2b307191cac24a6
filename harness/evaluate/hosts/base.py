"""What Kettle asks of a machine, wherever it is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ParamSpec, TypeVar

from harness.evaluate.pool import Seat, SessionPool
from harness.findings import Code, Finding, Severity

P = ParamSpec("P")
T = TypeVar("T")

NO_HOST = Code(
    "no-host",
    Severity.UNCHECKED,
    "The host could not be reached or was lost, or this machine cannot run a submission itself.",
    "Mend the cause that is named and run the command again, or give another host with `--on`.",
)
NOT_STARTED = Code(
    "host-not-used",
    Severity.NOTE,
    "The file fails a check that needs no GPU, so no card was taken for it.",
    "Mend the fault. With `check_first: false` in hosts.yaml, only the upload rules come first.",
)


@dataclass(frozen=True)
class HostUse:
    """What one command had of a remote host."""

    label: str
    held_s: float
    warm_s: float
    """How much longer it is kept for the next command."""
    versions: dict[str, str]
    boards_versions: dict[str, str]
    """The board's version of each part in which the host differs from it."""


class HostLost(Exception):
    """The host cannot take this job, nor any later one. That is never the file's fault."""

    @property
    def finding(self) -> Finding:
        return NO_HOST(str(self))


class Host(ABC):
    label: str
    """What messages call it. It never holds a command's arguments, which may be secret."""
    is_remote = False

    def prepare(self) -> None:  # noqa: B027
        """Start what takes time but costs nothing, since a job is likely to follow."""

    def close(self) -> None:  # noqa: B027
        """End this command's jobs there, and stop holding the host."""

    def wants_check_first(self) -> bool:
        """Whether a job would start a card that a check at home could save."""
        return False

    def not_started(self) -> Finding:
        return NOT_STARTED(f"{self.label} was not used, since that fault shows without a GPU.")

    def use(self) -> HostUse | None:
        """Say what the command has had of the host so far. None for this machine, or if nothing."""
        return None

    @abstractmethod
    def run(self, job: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call a function there and return its result. `jobs.py` says what can travel."""

    @abstractmethod
    def pool(self, seats: Sequence[Seat]) -> SessionPool:
        """Open sessions there. A job for them is a `partial` that lacks only its session."""


def uses_of(hosts: Sequence[Host]) -> list[HostUse]:
    return [use for host in hosts if (use := host.use())]
