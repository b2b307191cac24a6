"""This machine as a host."""

import sys
from collections.abc import Callable, Sequence
from importlib.util import find_spec

from harness.evaluate.hosts.base import Host, HostLost, P, T
from harness.evaluate.pool import Seat, SessionPool
from harness.evaluate.process import fork_server


class LocalHost(Host):
    label = "this machine"

    def prepare(self) -> None:
        if can_run_here():
            fork_server.start()

    def run(self, job: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        _require_torch()
        return job(*args, **kwargs)

    def pool(self, seats: Sequence[Seat]) -> SessionPool:
        _require_torch()
        return SessionPool([seat.open() for seat in seats])


HERE = LocalHost()


def can_run_here() -> bool:
    """Whether this machine can run a submission, if only on its CPU."""
    return sys.platform == "linux" and bool(find_spec("torch"))


def _require_torch() -> None:
    if not can_run_here():
        raise HostLost(
            "running a submission takes Linux and torch, which this machine lacks. "
            "Name a host with --on, such as `--on modal` or `--on ssh://user@box`."
        )
