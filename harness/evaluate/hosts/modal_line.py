"""A line into a Modal sandbox on the user's account."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from threading import Lock, Thread
from typing import Any

import modal

from harness.evaluate.hosts.lines import Line, Say
from harness.evaluate.hosts.modal_image import boards_image
from harness.evaluate.hosts.spec import HostSpec

APP, VOLUME, MOUNT = "kettle", "kettle-caches", "/kettle-caches"
_SAVING_S = 40
_LONGEST_S = 86400

# Modal counts a sandbox as busy while any command runs in it, so its own idle timeout cannot end
# an orphan. The sandbox's main program therefore waits for the line, and ends when that does.
_MAIN = """
for _ in $(seq "$1"); do [ -e ~/.kettle-line-open ] && break; sleep 1; done
flock ~/.kettle-line true
"""
# A volume is slow with many small files and has no locks, so the cache is kept there as one file.
_SHELL = """
exec 9>~/.kettle-line && flock 9 && touch ~/.kettle-line-open
export KETTLE_CACHE_DIR=~/.cache/kettle
mkdir -p "$KETTLE_CACHE_DIR"
[ -e "$2" ] && tar -xf "$2" -C "$KETTLE_CACHE_DIR"
read -r -t "$1" first_line || exit
(eval "$first_line") 9>&-
if [ -n "$3" ] && [ -n "$(find "$KETTLE_CACHE_DIR" -type f -newer ~/.kettle-line-open)" ]; then
    tar -cf "$2.$$" -C "$KETTLE_CACHE_DIR" . && mv "$2.$$" "$2"
    rm -f "$2.$$"
fi
"""


class ModalLine(Line):
    def __init__(self, spec: HostSpec, say: Say) -> None:
        self._spec, self._say = spec, say
        self._sandbox: modal.Sandbox | None = None
        self._process: Any = None
        self._output: Iterator[bytes] = iter(())
        self._writing = Lock()

    def open(self) -> None:
        spec, patience = self._spec, str(round(2 * self._spec.silence_s))
        self._say("The first start on an account builds the board's image, which takes minutes.")
        self._sandbox = modal.Sandbox.create(
            *("bash", "-c", _MAIN, "main", patience),
            app=modal.App.lookup(APP, create_if_missing=True),
            image=boards_image(),
            gpu=spec.modal_gpu,
            timeout=min(round(spec.limit_s) + _SAVING_S, _LONGEST_S),
            volumes={MOUNT: modal.Volume.from_name(VOLUME, create_if_missing=True)},
        )
        # Of the sandboxes that share a search, one is enough to save the cache.
        saves = "" if spec.copy else "saves"
        self._process = self._sandbox.exec(
            "bash", "-c", _SHELL, "line", patience, f"{MOUNT}/cache.tar", saves, text=False
        )
        self._output = iter(self._process.stdout)
        self._relay = Thread(target=self._relay_errors, daemon=True)
        self._relay.start()

    def read(self) -> bytes:
        if not (received := next(self._output, b"")):
            self._relay.join(1)  # Its last words give the cause.
        return received

    def write(self, data: bytes) -> None:
        with self._writing:
            self._process.stdin.write(data)
            self._process.stdin.drain()

    def close(self, is_alive: bool) -> None:
        if self._process and is_alive:
            _within(_SAVING_S, self._let_it_save)
        if self._sandbox:
            _within(self._spec.silence_s, self._sandbox.terminate)

    def _let_it_save(self) -> None:
        with self._writing:
            self._process.stdin.write_eof()
            self._process.stdin.drain()
        self._process.wait()

    def _relay_errors(self) -> None:
        with suppress(Exception):  # `read` reports the loss.
            for chunk in self._process.stderr:
                self._say(chunk.decode(errors="replace"))


def _within(seconds: float, step: Callable[[], object]) -> None:
    """Try a step for so long. The client would retry for ever if the network has gone."""

    def attempt() -> None:
        with suppress(Exception):  # The sandbox then ends by itself.
            step()

    (thread := Thread(target=attempt, daemon=True)).start()
    thread.join(seconds)
