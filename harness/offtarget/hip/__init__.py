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
_failures_by_file: dict[Path, list[Finding]] = {}
_files_that_built: set[Path] = set()


def install() -> None:
    extensions.install()
    if GPUS[trace.mode.gpu].vendor == "amd":
        commands.install()
        if not is_on_target():
            libraries.install()


def after_call(submission: Path) -> None:
    """Most files try their build once. Every later call that falls back must say so too."""
    failures = _failures_by_file.setdefault(submission, [])
    failures += [
        finding
        for finding in trace.current.findings
        if finding.code in (codes.NOT_RUN.name, codes.COMPILE_ERROR.name)
        and finding not in failures
    ]
    for finding in failures:
        trace.report(finding)
    if commands.builds:
        commands.builds.clear()
        _files_that_built.add(submission)
    if failures or submission in _files_that_built:
        return
    if is_on_target() or GPUS[trace.mode.gpu].vendor != "amd":
        return
    text = submission.read_text("utf-8", errors="replace")
    looks_for_rocm = "version.hip" in text or (
        "rocm" in text.lower() and _TESTS_A_PATH.search(text)
    )
    if looks_for_rocm and (names := kernel_names(text)):
        trace.report(codes.not_run("the file looks for ROCm, which this machine lacks", names))
