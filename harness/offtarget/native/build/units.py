"""What goes into a compiler, and what comes out for the GPU."""

import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness.files import write_atomically
from harness.findings import Finding
from harness.trace import Compiled

_KERNEL = re.compile(r"__global__\b[^;{]*?\bvoid\s+(?:__\w+__\s*\(.*?\)\s*)*(\w+)\s*\(", re.DOTALL)
_INCLUDE = re.compile(r'^\s*#\s*include\s*[<"]([^>"]+)', re.MULTILINE)


@dataclass(frozen=True)
class Unit:
    """One source file, with all that decides its build."""

    name: str
    text: str
    is_for_gpu: bool
    flags: tuple[str, ...]
    headers: tuple[tuple[str, str], ...] = ()
    """The name and text of each header that the submission brings along."""

    @classmethod
    def read(cls, file: Path, is_for_gpu: bool, flags: Sequence[str], cwd: Path) -> "Unit":
        """Read a file and its own headers. No path is kept, so a temporary one finds the cache."""
        flags = _joined(flags)
        folders = [file.parent, *(cwd / flag[2:] for flag in flags if flag.startswith("-I"))]
        text = file.read_text("utf-8", errors="replace")
        sys.audit("kettle.compile", file)
        headers: dict[str, str] = {}
        wanted = _INCLUDE.findall(text)
        for name in wanted:
            found = [folder / name for folder in folders if (folder / name).is_file()]
            if found and name not in headers and ".." not in name:
                headers[name] = found[0].read_text("utf-8", errors="replace")
                if "/" not in name:  # the others are a library's, which the board may have too
                    sys.audit("kettle.compile", found[0])
                wanted += _INCLUDE.findall(headers[name])
        kept = tuple(flag for flag in flags if not flag.startswith(("-I", "-L", "-l")))
        name = "kernel" + file.suffix if file.stem.startswith("tmp") else file.name
        return cls(name, text, is_for_gpu, kept, tuple(headers.items()))

    @property
    def files(self) -> dict[str, str]:
        return {self.name: self.text, **dict(self.headers)}

    @property
    def includes(self) -> set[str]:
        return {name for text in self.files.values() for name in _INCLUDE.findall(text)}

    @property
    def uses_torch(self) -> bool:
        return any(name.startswith(("torch/", "ATen/", "c10/")) for name in self.includes)

    @property
    def uses_cub(self) -> bool:
        return any(name.startswith(("cub/", "thrust/")) for name in self.includes)

    @property
    def macros(self) -> list[str]:
        return [flag for flag in self.flags if flag.startswith(("-D", "-U"))]

    def own_file(self, path: str) -> str | None:
        """Return the name of the unit's file that a compiler calls `path`, if it is one."""
        name = path.removeprefix("./").rpartition("/sources/")[2].removeprefix("./")
        return name if name in self.files else None

    def write(self, folder: Path) -> Path:
        """Write the files into a new folder under `folder`, and return it."""
        for name, text in self.files.items():
            if not Path(name).is_absolute():
                write_atomically(folder / "sources" / name, text.encode())
        return folder / "sources"


@dataclass(frozen=True)
class Kernel:
    figures: Compiled
    """With its static shared memory only, and a hash of the code alone."""
    most_threads: int = 1024
    """From `__launch_bounds__`."""
    argument_places: tuple[tuple[int, int], ...] = ()
    """On an AMD GPU, the offset and size of each parameter in the block of arguments."""


@dataclass(frozen=True)
class DeviceCode:
    unit: Unit
    text: str
    """PTX, or LLVM's optimised IR for an AMD GPU."""
    kernels: dict[str, Kernel] = field(default_factory=dict)
    """By mangled name."""
    refusal: Finding | None = None
    """Why the target GPU cannot launch any of it."""


def kernel_names(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(name for text in texts for name in _KERNEL.findall(text)))


def _joined(flags: Sequence[str]) -> list[str]:
    """Spell `-D NAME` as `-DNAME`, and `-std c++17` as `-std=c++17`."""
    joined: list[str] = []
    for flag in flags:
        if joined and joined[-1] in ("-D", "-U", "-I", "-L", "-l", "-std="):
            joined[-1] += flag
        else:
            joined.append(re.sub(r"^--?std(=|$)", "-std=", re.sub("^-isystem", "-I", flag)))
    return joined
