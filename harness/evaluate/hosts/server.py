"""Kettle on a host. It speaks over its standard input and output, and ends when they fall silent.

Each command that connects gets a process of its own, so that all of its work can be ended at once.
They share one fork server, which is why a warm host answers without importing torch.
"""

import os
import platform
import re
import select
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from importlib import import_module, metadata

from harness.evaluate.hosts import boot, visit
from harness.evaluate.hosts.frames import BEATS, CHUNK_BYTES, HEARTBEAT, FrameReader, frame
from harness.evaluate.process import fork_server
from harness.evaluate.process.environment import STAYS_WARM

_IMPORTED_AHEAD = ("harness.evaluate.file_run", "harness.tuning.stations", "harness.tuning.trials")


class _Server:
    """It has one thread, which makes it safe to fork."""

    def __init__(self, silence_s: float) -> None:
        self._silence_s = silence_s
        self._input, self._output = os.dup(0), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self._visits: dict[int, socket.socket] = {}
        self._newest = HEARTBEAT

    def serve(self) -> None:
        frames, beat_s, last_beat = FrameReader(), self._silence_s / BEATS, 0.0
        self._note_life()
        while True:
            sources: list[int | socket.socket] = [self._input, *self._visits.values()]
            ready = select.select(sources, [], [], beat_s)[0]
            if self._input in ready:
                if not (received := os.read(self._input, CHUNK_BYTES)):
                    return
                self._note_life()
                for channel, payload in frames.feed(received):
                    self._pass_in(channel, payload)
            for channel, end in list(self._visits.items()):
                if end in ready:
                    self._pass_out(channel, end)
            if time.monotonic() - last_beat > beat_s:
                last_beat = time.monotonic()
                self._send(frame(HEARTBEAT))

    def _note_life(self) -> None:
        # The signal ends this process even while it waits to write into a line that was cut.
        signal.setitimer(signal.ITIMER_REAL, self._silence_s)

    def _pass_in(self, channel: int, payload: bytes) -> None:
        if channel > self._newest:
            self._newest = channel
            self._visits[channel] = self._fork_visit()
        if channel in self._visits and not payload:
            self._visits.pop(channel).close()
        elif channel in self._visits:
            with suppress(OSError):  # `_pass_out` reports its end
                self._visits[channel].sendall(payload)

    def _pass_out(self, channel: int, end: socket.socket) -> None:
        payload = b""
        with suppress(OSError):
            payload = end.recv(CHUNK_BYTES)
        self._send(frame(channel, payload))
        if not payload:
            self._visits.pop(channel).close()

    def _send(self, data: bytes) -> None:
        self._output.write(data)
        self._output.flush()

    def _fork_visit(self) -> socket.socket:
        near, far = socket.socketpair()
        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            os.close(self._input)
            self._output.close()
            for inherited in (near, *self._visits.values()):
                inherited.close()
            visit.serve(far)
        far.close()
        return near


def _versions() -> dict[str, str]:
    versions = {"Python": platform.python_version()}
    for name, package in (("torch", "torch"), ("Triton", "triton-rocm"), ("Triton", "triton")):
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(package)
    if shutil.which("nvcc"):
        said = subprocess.run(["nvcc", "--version"], capture_output=True, text=True).stdout
        if release := re.search(r"release ([\d.]+)", said):
            versions["CUDA"] = release[1]
    return versions


def main(silence_s: float) -> None:
    os.environ[STAYS_WARM] = "1"
    fork_server.start()
    for name in _IMPORTED_AHEAD:
        import_module(name)
    boot.report(versions=_versions())
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with suppress(BrokenPipeError):
        _Server(silence_s).serve()
    os._exit(0)


if __name__ == "__main__":
    main(float(sys.argv[1]))
