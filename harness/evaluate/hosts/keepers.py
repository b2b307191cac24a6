"""Find, start and stop the keepers of warm hosts."""

import json
import os
import socket
import subprocess
import sys
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from multiprocessing.connection import Client, Connection
from pathlib import Path
from threading import Thread

from filelock import FileLock

from harness.evaluate.hosts import shipment
from harness.evaluate.hosts.base import HostLost
from harness.evaluate.hosts.keeper import OWN
from harness.evaluate.hosts.spec import HostSpec
from harness.files import content_hash

_START = (
    "import sys; sys.path.insert(0, sys.argv.pop());"
    "from harness.evaluate.hosts.keeper import main; main()"
)
_ANSWER_S = 10


@dataclass(frozen=True)
class WarmHost:
    label: str
    commands: int
    """How many are using it now."""
    up_s: float
    idle_left_s: float | None
    """Until it ends, if no command is using it."""
    life_left_s: float | None
    """Until its time limit, if it has one."""
    is_ending: bool

    @property
    def names(self) -> set[str]:
        """Its label, and that of the `HOST*COUNT` which it belongs to."""
        return {self.label, self.label.partition(" #")[0]}


def find(spec: HostSpec, needs_s: float) -> Connection | None:
    """Connect to a keeper of this host, if there is one whose host will live long enough."""
    for keeper, host in _keepers(_key(spec)):
        if not host.is_ending and (host.life_left_s is None or host.life_left_s >= needs_s):
            return keeper
        keeper.close()
    return None


def find_or_start(spec: HostSpec, needs_s: float) -> Connection:
    with FileLock(_folder() / f"{_key(spec)}.lock"):
        if keeper := find(spec, needs_s):
            return keeper
        record = _folder() / f"{_key(spec)}-{uuid.uuid4().hex}.json"
        spec = replace(spec, limit_s=max(spec.limit_s, needs_s))
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START, shipment.PACKAGE.parent],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        # The keeper closes its output once it listens.
        assert process.stdin and process.stdout
        with process.stdin, process.stdout:
            process.stdin.write(json.dumps({"spec": asdict(spec), "record": str(record)}).encode())
            process.stdin.close()
            said = process.stdout.read().decode(errors="replace")
        Thread(target=process.wait, daemon=True).start()
        for keeper, _ in _keepers(record.stem):
            return keeper
        raise HostLost(f"the keeper of {spec.label} did not start: {said[-500:]}")


def running() -> list[WarmHost]:
    hosts = []
    for keeper, host in _keepers():
        keeper.close()
        hosts.append(host)
    return hosts


def stop(labels: list[str]) -> list[WarmHost]:
    """End the hosts with these labels, or all of them, and wait until they have ended."""
    chosen = []
    for keeper, host in _keepers():
        if labels and host.names.isdisjoint(labels):
            keeper.close()
            continue
        with suppress(OSError):
            keeper.send_bytes(b"stop")
        chosen.append((keeper, host))
    for keeper, _ in chosen:
        with keeper, suppress(EOFError, OSError):
            keeper.recv_bytes()
    return [host for _, host in chosen]


def _keepers(prefix: str = "") -> Iterator[tuple[Connection, WarmHost]]:
    for record in sorted(_folder().glob(f"{prefix}*.json")):
        try:
            keeper = Client(json.loads(record.read_bytes()))
            if keeper.poll(_ANSWER_S):  # A suspended one says nothing, and its host ends itself.
                yield keeper, WarmHost(**json.loads(keeper.recv_bytes().removeprefix(OWN)))
        except (EOFError, OSError, ValueError):
            record.unlink(missing_ok=True)  # Its keeper was killed.


def _key(spec: HostSpec) -> str:
    """Return what commands must agree on to share a host."""
    account = [os.environ.get(f"MODAL_{x}") for x in ("PROFILE", "ENVIRONMENT", "TOKEN_ID")]
    folder = [str(Path.cwd())] if any(word.startswith(".") for word in spec.command) else []
    return content_hash(repr((spec, account, folder, shipment.digest())).encode())[:16]


def _folder() -> Path:
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    # The login nodes of a cluster share a home.
    folder = state / "kettle" / f"keepers-{socket.gethostname()}"
    folder.mkdir(0o700, parents=True, exist_ok=True)
    return folder
