"""A process that has imported torch and Triton, and that workers are forked from.

Those imports take seconds, and an evaluation starts at least three workers. The server never starts
a GPU's runtime or runs a submission, so each fork is as clean as a new process.
"""

import select
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

from harness.evaluate.process.environment import worker_env

_PACKAGE_PARENT = Path(__file__).parents[3]
_START = (
    "import sys; sys.path.append(sys.argv.pop());"
    "from harness.evaluate.process.serve import main; main(int(sys.argv.pop()))"
)
_READ_ON_IMPORT = (
    *("PYTHON", "PYTORCH", "TORCH", "TRITON", "HOME"),
    *("LD_", "MALLOC_", "OMP_", "OPENBLAS", "MKL", "THP_"),
)
"""A worker that differs in one of these variables needs a server of its own."""


class _Server:
    def __init__(self, env: dict[str, str]) -> None:
        self.settings = _settings_in(env)
        self.orders, far_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with far_end:
            self.process = subprocess.Popen(
                [sys.executable, "-u", "-P", "-c", _START, str(far_end.fileno()), _PACKAGE_PARENT],
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[far_end.fileno()],
                start_new_session=True,
            )

    @property
    def has_ended(self) -> bool:
        """Its socket tells, which also works in a fork of the process that started it."""
        return bool(select.select([self.orders], [], [], 0)[0])


_server: _Server | None = None
_lock = threading.Lock()


def start() -> None:
    """Let the imports begin, while this process still has its own to do."""
    with _lock:
        _server_for(worker_env())


def fork(env: dict[str, str], descriptors: Sequence[int]) -> None:
    """Have a worker started with these files. The server ends when this process does."""
    with _lock:
        socket.send_fds(_server_for(env).orders, [b"fork"], descriptors)


def _server_for(env: dict[str, str]) -> _Server:
    global _server
    if _server and (_server.settings != _settings_in(env) or _server.has_ended):
        _server.orders.close()  # It carries out the orders that it has, and ends.
        threading.Thread(target=_server.process.wait, daemon=True).start()
        _server = None
    _server = _server or _Server(env)
    return _server


def _settings_in(env: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if name.startswith(_READ_ON_IMPORT)}
