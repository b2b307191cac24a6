"""Start nvcc on an edited kernel while torch is still being imported.

Only running a file tells what it builds, and that takes torch. But after an edit it mostly builds
what it did before, with the edited strings in it. That guess only fills the cache, which goes by
content, so a wrong one changes no verdict.
"""

import ast
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from difflib import SequenceMatcher
from functools import partial
from pathlib import Path

from harness import cache
from harness.code import nvcc
from harness.code.tools import side_by_side
from harness.files import content_hash
from harness.parsing import parse_quietly

_PACKAGE_PARENT = Path(__file__).parents[2]
_START = (
    "import sys; sys.path.append(sys.argv.pop());"
    "from harness.code.compile_ahead import main; main(sys.argv.pop())"
)
_SHORTEST_SOURCE = 20
"""Characters. A shorter string may also occur in the source by chance."""


@contextmanager
def compiling_ahead(path: Path, source: bytes, env: Mapping[str, str]) -> Iterator[None]:
    """Compile the guesses for a file in another process, for as long as the block lasts."""
    entry = cache.section("native") / f"last-{content_hash(os.fsencode(path.absolute()))[:24]}"
    before = cache.read(entry)
    if is_edited_cuda := b"__global__" in source and source != before:
        cache.write(entry, source)
    if not (before and is_edited_cuda):
        yield
        return
    cache.write(_earlier(entry), before)
    with subprocess.Popen(
        [sys.executable, "-P", "-c", _START, entry, _PACKAGE_PARENT],
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as process:
        try:
            yield
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def guesses(before: bytes, after: bytes) -> list[nvcc.Job]:
    """Return the recent jobs that hold a string which has been edited, with the new one instead."""
    old, new = _strings_in(before), _strings_in(after)
    edits = [
        pair
        for tag, start, end, at, until in SequenceMatcher(None, old, new, False).get_opcodes()
        if tag == "replace"
        for pair in zip(old[start:end], new[at:until], strict=False)
    ]

    def edited(text: str) -> str:
        for pair in edits:
            text = text.replace(*pair)
        return text

    return [
        nvcc.Job(job.command, files)
        for job in nvcc.recent_jobs()
        if (files := {name: edited(text) for name, text in job.files.items()}) != job.files
    ]


def main(entry: str) -> None:
    before, after = (cache.read(file) or b"" for file in (_earlier(Path(entry)), Path(entry)))
    side_by_side([partial(nvcc.run, job) for job in guesses(before, after)[:2]])


def _earlier(entry: Path) -> Path:
    return entry.with_suffix(".before")


def _strings_in(source: bytes) -> list[str]:
    with suppress(SyntaxError, ValueError):
        values = (x.value for x in ast.walk(parse_quietly(source)) if isinstance(x, ast.Constant))
        return [x for x in values if isinstance(x, str) and len(x) >= _SHORTEST_SOURCE]
    return []
