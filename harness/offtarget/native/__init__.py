"""HIP source away from an AMD GPU.

A call of hipcc is answered here. The source is compiled for the target GPU, to find its errors
and figures, and built for this machine's CPU or NVIDIA GPU, where it really runs.
"""

import re
from pathlib import Path

from harness import trace
from harness.gpus import GPUS
from harness.offtarget.native import codes, commands, extensions, libraries
from harness.offtarget.native.source import is_on_target, kernel_names

_TESTS_A_PATH = re.compile(r"\b(exists|is_?file|is_?dir|access)\(")
_files_that_tried: set[Path] = set()


def install() -> None:
    if GPUS[trace.mode.gpu].vendor == "amd" or not is_on_target():
        commands.install()
    if not is_on_target():
        extensions.install()
        libraries.install()


def after_call(submission: Path, is_import: bool) -> None:
    if commands.builds or any(found.code == codes.NOT_RUN.name for found in trace.current.findings):
        commands.builds.clear()
        _files_that_tried.add(submission)
    if not is_import and submission not in _files_that_tried:
        _report_if_it_gave_up(submission)


def _report_if_it_gave_up(submission: Path) -> None:
    """A file that tests for ROCm before it builds falls back with no error that we could see."""
    if is_on_target() or GPUS[trace.mode.gpu].vendor != "amd":
        return
    text = submission.read_text("utf-8", errors="replace")
    if "rocm" in text.lower() and _TESTS_A_PATH.search(text) and (names := kernel_names(text)):
        trace.report(codes.not_run("the file looks for ROCm, which this machine lacks", names))
