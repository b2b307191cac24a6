"""CUTLASS's C++ headers, which the NVIDIA boards have in /opt/cutlass."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness.offtarget import nvcc_wheels

RELEASE = "4.5.2"
WHEEL = "nvidia-cutlass==4.2.0.0"
"""The last release that NVIDIA put on PyPI."""
ON_THE_BOARD, MATHDX_ON_THE_BOARD = "/opt/cutlass", "/opt/mathdx"
_REPOSITORY = "https://github.com/NVIDIA/cutlass"
_HEADERS = ("include", "tools/util/include")


def folder() -> Path:
    return nvcc_wheels.folder().with_name("cutlass")


def installed_release() -> str | None:
    file = folder() / "include/cutlass/version.h"
    text = file.read_text() if file.exists() else ""
    return ".".join(re.findall(r"#define CUTLASS_(?:MAJOR|MINOR|PATCH) (\d+)", text)) or None


def environment() -> dict[str, str]:
    """Return the board's variables for CUTLASS and MathDx.

    What this machine lacks keeps the board's path, so that a file's search for it is noticed.
    """
    if "CUTLASS_PATH" in os.environ:
        return {}
    home = folder() if folder().exists() else ON_THE_BOARD
    mathdx = os.environ.get("MATHDX_HOME", MATHDX_ON_THE_BOARD)
    paths = [os.environ.get("CPLUS_INCLUDE_PATH"), *(f"{home}/{name}" for name in _HEADERS)]
    includes = ":".join(filter(None, [*paths, f"{mathdx}/include"]))
    return {"CUTLASS_PATH": str(home), "MATHDX_HOME": mathdx, "CPLUS_INCLUDE_PATH": includes}


def install(from_pypi: bool) -> bool:
    """Download the headers, and return whether that worked. If not, those here stay."""
    folder().parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder().parent) as scratch:
        download, kept = Path(scratch, "download"), Path(scratch, "kept")
        if from_pypi:
            status = nvcc_wheels.pip_install(download, "--no-deps", WHEEL)
            download /= "cutlass_library/source"
        else:
            status = _clone(download)
        if status:
            return False
        for name in _HEADERS:
            shutil.copytree(download / name, kept / name)
        if folder().exists():
            folder().rename(Path(scratch, "replaced"))
        kept.rename(folder())
    return True


def _clone(target: Path) -> int:
    """Fetch only the headers, and return git's exit status."""
    clone = ["git", "-c", "advice.detachedHead=false", "clone", "--quiet", f"--branch=v{RELEASE}"]
    clone += ["--depth=1", "--filter=blob:none", "--sparse", _REPOSITORY, str(target)]
    choose = ["git", "-C", str(target), "sparse-checkout", "set", *_HEADERS]
    return subprocess.call(clone) or subprocess.call(choose)
