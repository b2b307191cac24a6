"""Find clang, run a compiler, and keep what it builds."""

import os
import re
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from harness import cache as disk
from harness import overtime
from harness.files import content_hash, write_atomically

T = TypeVar("T")
# Compilers obey these, so they are part of every key.
_STEERING = re.compile(
    r"CPATH|\w+_INCLUDE_PATH|(LIBRARY|COMPILER)_PATH|GCC_EXEC_PREFIX|CCC_OVERRIDE_OPTIONS"
    r"|NVCC_\w+|(CUDAFE|NVVM|OCG|PTXAS)_FLAGS|(SYSTEM_)?INCLUDES"
)
NVCC_FLAGS_AT_START = {
    name: os.environ.get(name, "") for name in ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
}
"""What this machine's nvcc needs. A submission's own values become flags of its source."""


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
        env=_environment(),
        encoding="utf-8",
        errors="replace",
    )
    if result.returncode:
        raise ToolFailed(result.stdout)
    return result.stdout


def cached(key: object, make: Callable[[Path], object]) -> Path:
    """Return the folder that `make` has filled for this key, now or in an earlier run."""
    return disk.folder(disk.section("native"), (key, _steering()), make)


def cached_from_files(key: object, make: Callable[[Path], Iterable[Path]]) -> Path:
    """As `cached`, where `make` returns the files that it read. If one changes, it runs again."""
    return disk.folder_from_files(disk.section("native"), (key, _steering()), make)


def write_sources(files: Mapping[str, str], folder: Path) -> Path:
    """Write the files into a new folder under `folder`, and return it."""
    for name, text in files.items():
        if not Path(name).is_absolute():
            write_atomically(folder / "sources" / name, text.encode())
    return folder / "sources"


def files_read(rule: Path) -> list[Path]:
    """Return the files outside its own folder that a compiler has listed with `-MD`."""
    words = re.findall(r"(?:\\[ #]|[^\s])+", os.fsdecode(rule.read_bytes()))
    names = (re.sub(r"\\(?=[ #])|\$(?=\$)", "", word) for word in words if word.startswith("/"))
    return [Path(name) for name in names]


def _environment() -> dict[str, str]:
    return {**os.environ, **NVCC_FLAGS_AT_START, "LC_ALL": "C"}


def _steering() -> list[tuple[str, str]]:
    return sorted(item for item in _environment().items() if _STEERING.fullmatch(item[0]))


def side_by_side(jobs: Sequence[Callable[[], T]]) -> list[T]:
    """Run builds at once, off the submission's clock. Of several errors, raise the first's."""
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        futures = [pool.submit(job) for job in jobs]
        while not all(future.done() for future in futures):
            started = time.monotonic()
            wait(futures, timeout=0.5)
            overtime.add(time.monotonic() - started)
    return [future.result() for future in futures]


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
        raise ToolFailed("There is no clang 20 or later. Install one: `apt install clang-22`.")
    return found
