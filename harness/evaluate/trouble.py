"""Tell this machine's trouble from a submission's fault: a full disk, or no memory left."""

import errno
import os
import re
import shutil
from pathlib import Path

from harness import cache
from harness.evaluate.codes import CRASH, EXCEPTION, MACHINE_TROUBLE, OUT_OF_MEMORY
from harness.findings import Finding, Severity

# Compilers and torch pass these on as text, inside errors of their own.
_NO_MEMORY = re.compile(
    r"MemoryError|out of memory|allocate memory|bad_alloc|_ALLOC_FAILED|failed to map segment",
    re.IGNORECASE,
)
_NO_ROOM = re.compile("|".join(map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG))))
_LEAST_FREE_BYTES = 1 << 20


def trouble_in(text: str, description: str) -> Finding | None:
    """Return an `unchecked` finding if an error's text shows that the machine ran out."""
    if _NO_MEMORY.search(text):
        return OUT_OF_MEMORY(description)
    return MACHINE_TROUBLE(description) if _NO_ROOM.search(text) else None


def excused(finding: Finding, job_folder: Path, last_words: str = "") -> Finding:
    """Return the finding, or an `unchecked` one for a crash that this machine may be behind."""
    could_be = finding.code in (CRASH.name, EXCEPTION.name) or finding.code.endswith("-compile")
    if not (could_be and finding.severity == Severity.ERROR):
        return finding
    if trouble := trouble_in(finding.message + last_words, finding.message):
        return trouble
    folders = job_folder, cache.root(), Path(cache.environment()["TRITON_CACHE_DIR"])
    if full := next(filter(_is_full, folders), None):
        return MACHINE_TROUBLE(f"the disk of {full} is full. {finding.message}")
    return finding


def _is_full(folder: Path) -> bool:
    return folder.is_dir() and shutil.disk_usage(folder).free < _LEAST_FREE_BYTES
