"""A call's gaps and its kernels' stray accesses, kept on disk in case the runner then dies."""

from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter

from harness.emulate.checks import faults
from harness.findings import Finding, Severity

_FILE = "gaps.jsonl"
_FAULTS = (faults.STRAY_WRITE.name, faults.FAR_READ.name)
"""The errors that are never taken back, and that a kernel outlives."""
_FINDING = TypeAdapter(Finding)


def note(folder: Path, finding: Finding) -> None:
    if finding.severity == Severity.UNCHECKED or finding.code in _FAULTS:
        with suppress(OSError), (folder / _FILE).open("ab") as file:
            file.write(_FINDING.dump_json(finding) + b"\n")


def clear(folder: Path) -> None:
    (folder / _FILE).unlink(missing_ok=True)


def read(folder: Path) -> list[Finding]:
    with suppress(OSError, ValueError):
        return list(map(_FINDING.validate_json, (folder / _FILE).read_bytes().splitlines()))
    return []
