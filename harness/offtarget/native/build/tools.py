"""Find nvcc and the headers that a submission is built with."""

import os
import re
import shutil
import sys
import sysconfig
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import TypeVar

import torch

from harness.code import tools
from harness.code.tools import ToolFailed, cached, find_clang, folder_hash, run_tool, version_of  # noqa: F401
from harness.offtarget import devices, nvcc_wheels
from harness.offtarget.native.build.flags import is_strict
from harness.offtarget.native.build.units import Unit
from harness.offtarget.native.codes import not_compiled

T = TypeVar("T")
INCLUDE = Path(__file__).parents[1] / "include"
TORCH = Path(torch.__file__).parent
TORCH_VERSION = f"{TORCH} {torch.__version__}"
GCC_SYMBOLS = "-fclang-abi-compat=17"
"""Later clangs spell a template's constraints in its symbol. nvcc and torch's libraries do not."""
WATCHED_BY_CLANG = (
    *("-fPIC", "-gline-tables-only", "-gdwarf-4", GCC_SYMBOLS),
    "-fsanitize-coverage=func,trace-loads,trace-stores",
)
_CHECKS_WITH_NO_GPU = torch.version.cuda and torch.__version__ < "2.14"
_NEEDS_CPP20 = torch.__version__ >= "2.13"
TORCH_INCLUDES = [
    f"-isystem{folder}"
    for folder in (
        *([] if _CHECKS_WITH_NO_GPU else [INCLUDE / "torch_checks"]),
        TORCH / "include",
        TORCH / "include/torch/csrc/api/include",
        sysconfig.get_path("include"),
    )
]


def side_by_side(jobs: Sequence[Callable[[], T]]) -> list[T]:
    """Run builds at once. One that this machine cannot make raises a `BuildError`."""
    try:
        return tools.side_by_side(jobs)
    except (OSError, ToolFailed) as error:
        raise not_compiled(f"The build stops on this machine: {str(error)[-300:]}") from error


def clang() -> Path:
    try:
        return tools.clang()
    except ToolFailed as error:
        raise not_compiled(str(error)) from None


def gcc() -> Path:
    if not (found := shutil.which("g++")):
        raise not_compiled("There is no g++. Install it: `apt install g++`.")
    return Path(found)


def quiet(unit: Unit) -> list[str]:
    """Return the flag that keeps warnings out of a log, unless they are errors for this unit."""
    return [] if is_strict(unit.flags) else ["-w"]


def flags_for_torch(unit: Unit) -> list[str]:
    """Return a unit's flags, with C++20 for C++17 if torch's headers need that here alone."""
    is_raised = unit.uses_torch and devices.on_cpu() and _NEEDS_CPP20
    return ["-std=c++20" if is_raised and x == "-std=c++17" else x for x in unit.flags]


def own_headers(name: str) -> Path:
    """Return a folder of include/, at a path that only its contents decide."""
    copy = partial(shutil.copytree, INCLUDE / name, dirs_exist_ok=True)
    return cached((name, folder_hash(INCLUDE / name)), copy)


def find_nvcc() -> Path | None:
    """Return the nvcc of `kettle install-nvcc`, or else the one on the PATH."""
    own = nvcc_wheels.nvcc()
    found = own if own.exists() else shutil.which("nvcc")
    return Path(found) if found and Path(found).is_absolute() else None


def nvcc() -> Path:
    if not (found := find_nvcc()):
        raise not_compiled("There is no nvcc. Get the board's with `kettle install-nvcc`.")
    return found


@cache
def cuda_home(compiler: Path) -> Path:
    """Return the toolkit's folder, as nvcc tells it: the one on the PATH may be a script."""
    steps = run_tool(compiler, "--dryrun", "-E", "-x", "cu", os.devnull)
    return Path(re.findall(r"\$ TOP=(.*)", steps)[0]).resolve()


def cuda_library_headers() -> list[Path]:
    """Return the headers of cuBLAS and its like, which come with torch and not with nvcc."""
    libraries = ("cublas", "cusparse", "cusolver", "cufft", "curand", "cudnn")
    names = ("cu13", *libraries, "cuda_nvrtc", "nvtx")
    folders = [Path(root, "nvidia", name, "include") for root in sys.path for name in names]
    return [folder for folder in folders if folder.is_dir()]
