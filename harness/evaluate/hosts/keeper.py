"""The process at home that holds the line to one host, and so keeps it warm between commands.

Commands reach it through a socket file or a named pipe that only this user can open. A message
from it starts with `OWN` if it is the keeper's JSON, or with `RELAYED` if it is the host's bytes.

It stays in the process group of the command that started it, so that ssh can ask for a password.
"""

import itertools
import json
import os
import signal
import sys
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from multiprocessing.connection import Connection, Listener
from pathlib import Path
from queue import SimpleQueue
from threading import Event, RLock, Thread
from typing import Any

from harness.evaluate.hosts import boot, shipment
from harness.evaluate.hosts.frames import BEATS, HEARTBEAT, FrameReader, frame
from harness.evaluate.hosts.lines import CommandLine, Line
from harness.evaluate.hosts.spec import HostSpec
from harness.files import write_atomically

OWN, RELAYED = b"K", b"H"
_FIRST_COMMAND_S = 20
_TICK_S = 0.1


class _Keeper:
    def __init__(self, spec: HostSpec, record: Path) -> None:
        self._spec, self._record = spec, record
        self._lock, self._ended = RLock(), Event()
        self._commands: dict[int, Connection] = {}
        self._stoppers: list[Connection] = []
        self._channels = itertools.count(HEARTBEAT + 1)
        self._outbox: SimpleQueue[bytes] = SimpleQueue()
        self._last_words: deque[str] = deque(maxlen=4)
        self._line: Line | None = None
        self._versions: dict[str, str] | None = None
        """Known once the host is ready."""
        self._cause, self._is_alive = "", False
        self._started = time.time()
        self._ends_at: float | None = None
        self._idle_until = self._started + _FIRST_COMMAND_S
        self._heard: float | None = None

    def run(self, listener: Listener) -> None:
        Thread(target=self._accept, args=[listener], daemon=True).start()
        self._watch()
        with self._lock:
            self._tell_all(lost=self._cause)
        try:
            if self._line:
                self._line.close(self._is_alive)
        finally:
            self._record.unlink(missing_ok=True)

    def end(self, cause: str, is_alive: bool = True) -> None:
        if not self._cause:
            self._cause, self._is_alive = cause, is_alive and bool(self._versions)
        self._ended.set()

    def _watch(self) -> None:
        """Send heartbeats until there is a reason to end."""
        silence_s, last_beat = self._spec.silence_s, 0.0
        while not self._ended.wait(_TICK_S):
            now = time.time()
            if self._ends_at and now > self._ends_at:
                self.end(f"it reached its time limit of {self._spec.limit_s:g} s")
            if self._heard and now - self._heard > silence_s:
                self.end(f"it has not answered for {silence_s:g} s", is_alive=False)
            if not self._commands and now > self._idle_until:
                self.end("it was idle")
            if self._versions and now - last_beat > silence_s / BEATS:
                last_beat = now
                self._outbox.put(frame(HEARTBEAT))

    def _in_thread(self, work: Callable[[], None]) -> None:
        def guarded() -> None:
            try:
                work()
            except Exception as error:
                self.end(self._spec.without_secrets(str(error) or repr(error)), is_alive=False)

        Thread(target=guarded, daemon=True).start()

    def _listen_to_host(self) -> None:
        if self._spec.modal_gpu:
            if not find_spec("modal"):
                raise ImportError(
                    "Modal's client is missing. Run: pip install modal && modal setup"
                )
            from harness.evaluate.hosts.modal_line import ModalLine

            self._line = ModalLine(self._spec, self._note)
        else:
            self._line = CommandLine(self._spec.command, self._note)
        self._line.open()
        self._ends_at = time.time() + self._spec.limit_s if self._spec.modal_gpu else None
        self._in_thread(self._write_to_host)
        frames, received = FrameReader(), self._boot()
        while True:
            for channel, payload in frames.feed(received):
                if command := self._commands.get(channel):
                    if payload:
                        self._send(command, RELAYED + payload)
                    else:
                        self._tell(command, lost=self._with_last_words("its process there ended"))
            received = self._read()

    def _boot(self) -> bytes:
        """Start Kettle on the host, and return any bytes that follow its last report."""
        self._outbox.put(shipment.first_line(self._spec))
        unread = b""
        while True:
            while b"\n" not in unread:
                unread += self._read()
            line, _, unread = unread.partition(b"\n")
            _, is_report, text = line.decode(errors="replace").partition(boot.MARK + "{")
            if not is_report:
                continue
            # Until now it may have waited in a queue, or for a password.
            self._heard, report = time.time(), json.loads("{" + text)
            self._note(report.get("note", ""))
            if report.get("wants_code"):
                self._outbox.put(shipment.archive())
            if "versions" in report:
                with self._lock:
                    self._versions = report["versions"]
                    self._last_words.clear()
                    self._tell_all(versions=self._versions)
                return unread

    def _read(self) -> bytes:
        assert self._line
        if not (received := self._line.read()):
            raise ConnectionError(self._with_last_words("the line closed"))
        self._heard = self._heard and time.time()
        return received

    def _write_to_host(self) -> None:
        assert self._line
        with suppress(BrokenPipeError):  # The reader finds out why.
            while True:
                self._line.write(self._outbox.get())

    def _note(self, text: str) -> None:
        """Keep what the host or the way to it has said, and pass it on while connecting."""
        for line in filter(None, map(str.strip, text.splitlines())):
            with self._lock:
                self._last_words.append(line := self._spec.without_secrets(line)[:500])
                if not self._versions:
                    self._tell_all(note=line)

    def _with_last_words(self, cause: str) -> str:
        with self._lock:
            return "\n".join([cause, *self._last_words])

    def _accept(self, listener: Listener) -> None:
        while True:
            Thread(target=self._attend, args=[listener.accept()], daemon=True).start()

    def _attend(self, command: Connection) -> None:
        with suppress(EOFError, OSError):
            self._tell(command, **self._status())
            wish = command.recv_bytes()
            if wish == b"stop":
                self._stoppers.append(command)  # It closes when this process has ended.
                self.end("`kettle hosts stop` ended it")
                return
            if wish == b"join":
                self._relay(command)
        command.close()

    def _status(self) -> dict[str, Any]:
        now = time.time()
        return {
            "label": self._spec.label,
            "commands": len(self._commands),
            "up_s": now - self._started,
            "idle_left_s": None if self._commands else max(0, self._idle_until - now),
            "life_left_s": self._ends_at and self._ends_at - now,
            "is_ending": self._ended.is_set(),
        }

    def _relay(self, command: Connection) -> None:
        with self._lock:
            if self._ended.is_set():
                return self._tell(command, lost=self._cause)
            self._commands[channel := next(self._channels)] = command
            if channel == HEARTBEAT + 1:
                self._in_thread(self._listen_to_host)
            if self._versions:
                self._tell(command, versions=self._versions)
        try:
            while payload := command.recv_bytes():
                self._outbox.put(frame(channel, payload))
        finally:
            with self._lock:
                # A host that nobody waits for any longer is not worth starting.
                self._idle_until = time.time() + (self._spec.warm_s if self._versions else 0)
                del self._commands[channel]
                if self._versions:
                    self._outbox.put(frame(channel))

    def _tell_all(self, **message: Any) -> None:
        for command in list(self._commands.values()):
            self._tell(command, **message)

    def _tell(self, command: Connection, **message: Any) -> None:
        self._send(command, OWN + json.dumps(message).encode())

    def _send(self, command: Connection, message: bytes) -> None:
        with self._lock, suppress(OSError):
            command.send_bytes(message)


def main() -> None:
    """Read the host's spec, which may hold secrets, from stdin. Close stdout once listening."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the command. ssh inherits this.
    order = json.load(sys.stdin)
    keeper = _Keeper(HostSpec(**order["spec"]), record := Path(order["record"]))
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda *_: keeper.end("its keeper was ended"))
    with Listener() as listener:
        write_atomically(record, json.dumps(listener.address).encode())
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        keeper.run(listener)
