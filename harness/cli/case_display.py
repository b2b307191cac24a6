"""What the terminal shows of an evaluation while it runs. All of it goes to stderr."""

from typing import Self

from rich.text import Text

from harness.cli.output import microseconds, printable, stderr, styled
from harness.evaluate.records import CaseResult

_FIRST_LINES, _LAST_LINES, _LINE_LENGTH = 150, 50, 2000


class CaseDisplay:
    def __init__(self) -> None:
        self._status = stderr.status("")
        self._lead = ""
        self._shown: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._status.stop()

    def begin(self, done: int, total: int, spec: str) -> None:
        self._lead = f"[{done + 1}/{total}] {spec}"
        if stderr.is_terminal:
            self._status.update(Text(printable(self._lead)))
            self._status.start()  # Any sooner, it would draw over ssh's questions.
        else:
            stderr.print(self._lead)

    def end(self, result: CaseResult) -> None:
        if result.printed in self._shown:
            stderr.print("The submission printed the same as on an earlier case.")
        elif result.printed:
            self._shown.add(result.printed)
            show_printed(result.printed)
        time = f", {microseconds(result.timing.mean_ns)} µs" if result.timing else ""
        lead = f"{self._lead}: " if stderr.is_terminal else "  "
        stderr.print(Text.assemble(lead, styled(result.verdict), time))

    def converse(self, text: str) -> str:
        """Show the debugger's text, and read its next command."""
        self._status.stop()
        *lines, prompt = text.split("\n")
        for line in lines:
            stderr.print(line)
        stderr.print(prompt, end="")
        try:
            return input()
        except EOFError:
            return "quit"


def show_printed(text: str) -> None:
    """Show it behind a bar, so that it cannot pass for a line of the report."""
    lines, whole = text.splitlines(), "`kettle eval --save DIR` keeps them"
    stderr.print("The submission printed:")
    excess = len(lines) - _FIRST_LINES - _LAST_LINES
    for number, line in enumerate(lines):
        if excess > 1 and _FIRST_LINES <= number < _FIRST_LINES + excess:
            if number == _FIRST_LINES:
                stderr.print(f"... {excess:,} lines are left out here; {whole}")
            continue
        stderr.print(f"| {line[:_LINE_LENGTH]}")
        if (more := len(line) - _LINE_LENGTH) > 0:
            stderr.print(f"... {more:,} characters of that line are left out; {whole}")
