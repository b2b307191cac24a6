"""HIP source away from an AMD GPU.

A call of hipcc is answered here. The source is compiled for the target GPU, to find its errors
and figures, and built for this machine's CPU or NVIDIA GPU, where it really runs.
"""

import re
from pathlib import Path

from harness import trace
from harness.findings import Finding
from harness.gpus import GPUS
from harness.offtarget.hip import codes, commands, extensions, libraries
from harness.offtarget.hip.source import is_on_target, kernel_names

_TESTS_A_PATH = re.compile(r"\b(exists|is_?file|is_?dir|access)\(")
_LASTING = (codes.NOT_RUN.name, codes.COMPILE_ERROR.name)
_failures_by_file: dict[Path, list[Finding]] = {}
_files_that_built: set[Path] = set()


def install() -> None:
    if GPUS[trace.mode.gpu].vendor == "amd" or not is_on_target():
        commands.install()
    if not is_on_target():
        extensions.install()
        libraries.install()


def after_call(submission: Path) -> None:
    """Call this after the file's import, and after each call of it.

    Most files try their build once. Every later call that falls back must say so too.
    """
    is_import = submission not in _failures_by_file
    failures = _failures_by_file.setdefault(submission, [])
    for finding in trace.current.findings:
        if finding.code in _LASTING and finding not in failures:
            failures.append(finding)
    for finding in failures:
        trace.report(finding)
    if commands.builds:
        commands.builds.clear()
        _files_that_built.add(submission)
    if not (is_import or failures or submission in _files_that_built):
        _report_if_it_gave_up(submission)


def _report_if_it_gave_up(submission: Path) -> None:
    """A file that tests for ROCm before it builds falls back with no error that we could see."""
    if is_on_target() or GPUS[trace.mode.gpu].vendor != "amd":
        return
    text = submission.read_text("utf-8", errors="replace")
    tests_for_a_folder = "rocm" in text.lower() and _TESTS_A_PATH.search(text)
    if (tests_for_a_folder or "version.hip" in text) and (names := kernel_names(text)):
        trace.report(codes.not_run("the file looks for ROCm, which this machine lacks", names))
