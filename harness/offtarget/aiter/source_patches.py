"""Some submissions edit aiter's source as text and run it. The stand-in's text is not aiter's."""

import inspect
import re
import sys
import traceback
from functools import cache, wraps
from pathlib import Path
from typing import Any

from harness.offtarget.aiter.calls import report_uncovered
from harness.offtarget.callers import is_submissions

_RUNS_TEXT = re.compile(rb"\b(exec|exec_module|reload)\(")
_NO_SOURCE = "# The aiter stand-in does not have aiter's source.\n"
_SEARCH_ERRORS = (ValueError, IndexError, AttributeError, StopIteration)
"""What looking for some text raises when it is not there."""

_files_that_asked: set[str | None] = set()


@cache
def watch() -> None:
    """Let a submission print aiter's source, but report one that may also run it."""
    read_lines = inspect.getsourcelines

    @wraps(read_lines)
    def lines_of(target: Any) -> tuple[list[str], int]:
        if not _is_aiters(target) or not _is_asked_by_submission():
            return read_lines(target)
        file = getattr(sys.modules.get("submission"), "__file__", None)
        _files_that_asked.add(file)
        if not file or _RUNS_TEXT.search(Path(file).read_bytes()):
            report_uncovered("editing aiter's source as text")
        return [_NO_SOURCE], 1

    inspect.getsourcelines = lines_of  # type: ignore[assignment]


def may_explain(error: BaseException) -> bool:
    """Whether a submission that was not given aiter's source may have raised this for that."""
    frames = traceback.extract_tb(error.__traceback__)[-1:]
    return isinstance(error, _SEARCH_ERRORS) and any(
        frame.filename in _files_that_asked for frame in frames
    )


def _is_aiters(target: Any) -> bool:
    owner = target.__name__ if inspect.ismodule(target) else getattr(target, "__module__", "")
    return str(owner).startswith(("aiter", "torch.ops.aiter", "harness.offtarget.aiter"))


def _is_asked_by_submission() -> bool:
    """Triton reads the source of the stand-in's helpers too, and must get it."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals is vars(inspect):
        frame = frame.f_back
    return is_submissions(frame)
