"""Find the compilers, run them, and keep what they build."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import torch
from filelock import FileLock

from harness import overtime
from harness.files import cache_dir, content_hash
from harness.offtarget import nvcc_wheels
from harness.offtarget.native.codes import not_compiled

T = TypeVar("T")
INCLUDE = Path(__file__).parents[1] / "include"
TORCH = Path(torch.__file__).parent
TORCH_VERSION = f"{TORCH} {torch.__version__}"
GCC_SYMBOLS = "-fclang-abi-compat=17"
"""Later clangs spell a template's constraints in its symbol. nvcc and torch's libraries do not."""
TORCH_INCLUDES = [
    f"-isystem{folder}"
    for folder in (
        TORCH / "include",
        TORCH / "include/torch/csrc/api/include",
        sysconfig.get_path("include"),
    )
]


class OwnCommand(list[Any]):
    """Our own compiler calls look like the submission's, and must not be answered."""


class ToolFailed(Exception):
    """Its text is all that the tool printed."""


def run_tool(*command: Any, folder: Path | None = None, text: str = "") -> str:
    """Run a tool, and return what it printed."""
    result = subprocess.run(
        OwnCommand(command),
        cwd=folder,
        input=text,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env={**os.environ, "LC_ALL": "C"},
        encoding="utf-8",
        errors="replace",
    )
    if result.returncode:
        raise ToolFailed(result.stdout)
    return result.stdout


def cached(key: object, make: Callable[[Path], object]) -> Path:
    """Return the folder that `make` has filled for this key, now or in an earlier run."""
    folder = cache_dir() / "native" / content_hash(repr(key).encode())[:24]
    if folder.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                draft = Path(scratch, "draft")
                draft.mkdir()
                make(draft)
                draft.rename(folder)
    return folder


def side_by_side(jobs: Sequence[Callable[[], T]]) -> list[T]:
    """Run builds at once, off the submission's clock. Of several errors, raise the first's."""
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        futures = [pool.submit(job) for job in jobs]
        while not all(future.done() for future in futures):
            started = time.monotonic()
            wait(futures, timeout=0.5)
            overtime.add(time.monotonic() - started)
    try:
        return [future.result() for future in futures]
    except (OSError, ToolFailed) as error:
        raise not_compiled(f"The build stops on this machine: {str(error)[-300:]}") from error


@cache
def folder_hash(folder: Path) -> str:
    return content_hash(b"".join(file.read_bytes() for file in sorted(folder.rglob("*.*"))))


@cache
def version_of(tool: Path) -> str:
    return f"{tool}\n{run_tool(tool, '--version')}"


def find_clang() -> Path | None:
    """Return ROCm's clang, or else the newest on the PATH, provided that it knows gfx950."""
    return _find_clang(tuple(os.get_exec_path()))


@cache
def _find_clang(folders: tuple[str, ...]) -> Path | None:
    found = [path for folder in folders for path in Path(folder).glob("clang++*")]
    found = [path for path in found if re.fullmatch(r"clang\+\+(-\d+)?", path.name)]
    found.sort(key=lambda path: path.name, reverse=True)
    hipccs = [path.resolve() for folder in folders for path in Path(folder).glob("hipcc")]
    for path in [*(hipcc.parents[1] / "llvm/bin/clang++" for hipcc in hipccs), *found]:
        # An old clang takes any -mcpu while it only preprocesses, so look for the GPU's macro.
        probe = ("-target", "amdgcn", "-mcpu=gfx950", "-nogpulib", "-dM", "-E", "-x", "c", "-")
        with suppress(OSError, ToolFailed):
            if "__gfx950__" in run_tool(path, *probe):
                return path
    return None


def clang() -> Path:
    if not (found := find_clang()):
        raise not_compiled("There is no clang 20 or later. Install one: `apt install clang-22`.")
    return found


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
    names = ("cu13", "cublas", "cusparse", "cusolver", "cufft", "curand", "cudnn", "cuda_nvrtc")
    folders = [Path(root, "nvidia", name, "include") for root in sys.path for name in names]
    return [folder for folder in folders if folder.is_dir()]
