"""Notice a file that looks for a GPU binary which only the board has, and so falls back here."""

import glob
import re
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

from harness import trace
from harness.offtarget.aiter import binaries
from harness.offtarget.callers import Caller, who_asks
from harness.offtarget.native import codes
from harness.offtarget.native.rocm_probes import PROBES

_BINARY = re.compile(r"/hsa(/|$)|\.(co|hsaco)$")

_sought: list[str] = []


def install() -> None:
    for owner, names in PROBES.items():
        for name in names:
            setattr(owner, name, _watching_probe(getattr(owner, name)))
    for owner, name in ((glob, "iglob"), (Path, "glob"), (Path, "rglob")):
        setattr(owner, name, _watching_search(getattr(owner, name)))


def after_call(submission: Path) -> None:
    text = submission.read_text("utf-8", errors="replace")
    if "hipModuleLaunchKernel" in text and (wanted := next(iter(_sought), _wanted_by(text))):
        trace.report(codes.not_run(f"the file looks for {wanted}, which only the board has"))
    _sought.clear()


def _wanted_by(text: str) -> str | None:
    """Name what a file gets in a way that no hook sees, such as by reading it in C++."""
    if re.search(r"""\.hsaco['"]""", text):
        return "a .hsaco file, such as those of Triton's cache"
    if re.search(r"""\.co['"]""", text) and "hipModuleLoadData" in text:
        return "the bytes of a .co file"
    return None if "hipModuleLoad" in text else "a kernel that a library has loaded"


def _watching_probe(probe: Callable[..., bool]) -> Callable[..., bool]:
    @wraps(probe)
    def watched(path: Any, *args: Any, **kwargs: Any) -> bool:
        found = probe(path, *args, **kwargs)
        if found or not _is_sought(str(path)) or binaries.is_missing(str(path)):
            return found
        if binaries.tile_in(str(path)):
            return "dir" not in probe.__name__
        _sought.append(str(path))
        return False

    return watched


def _watching_search(search: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(search)
    def watched(*args: Any, **kwargs: Any) -> Any:
        if _is_sought(pattern := "/".join(map(str, args))):
            _sought.append(pattern)
        return search(*args, **kwargs)

    return watched


def _is_sought(path: str) -> bool:
    return bool(_BINARY.search(path)) and who_asks(through_torch=True) is Caller.SUBMISSION
