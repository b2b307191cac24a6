"""What goes into a compiler, and what comes out for the GPU."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from harness.code.tools import write_sources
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

    @property
    def files(self) -> dict[str, str]:
        return {self.name: self.text, **dict(self.headers)}

    @property
    def includes(self) -> set[str]:
        return {name for text in self.files.values() for name in _INCLUDE.findall(text)}

    @property
    def library_includes(self) -> list[str]:
        """The headers that it includes and does not bring along, in their order."""
        names = (name for text in self.files.values() for name in _INCLUDE.findall(text))
        own = {Path(name).name for name in self.files}
        return [name for name in dict.fromkeys(names) if Path(name).name not in own]

    @property
    def includes_more_of_torch(self) -> bool:
        """Whether it includes a part of torch that torch/extension.h may leave out."""
        return any(re.match(r"(ATen|c10)/(?!ATen\.h)", name) for name in self.includes)

    @property
    def uses_torch(self) -> bool:
        return any(name.startswith(("torch/", "ATen/", "c10/")) for name in self.includes)

    @property
    def uses_cub(self) -> bool:
        return any(name.startswith(("cub/", "thrust/")) for name in self.includes)

    @property
    def uses_cutlass(self) -> bool:
        return any(name.startswith(("cutlass/", "cute/")) for name in self.includes)

    @property
    def is_of_an_extension(self) -> bool:
        return "-DTORCH_API_INCLUDE_EXTENSION_H" in self.flags

    @property
    def macros(self) -> list[str]:
        return [flag for flag in self.flags if flag.startswith(("-D", "-U"))]

    @property
    def header_flags(self) -> list[str]:
        """Its `-I` and `-include` flags."""
        pairs = zip(("", *self.flags), self.flags, strict=False)
        return [x for before, x in pairs if x.startswith("-I") or "-include" in (before, x)]

    def own_file(self, path: str) -> str | None:
        """Return the name of the unit's file that a compiler calls `path`, if it is one."""
        name = path.removeprefix("./").rpartition("/sources/")[2].removeprefix("./")
        return name if name in self.files else None

    def write(self, folder: Path) -> Path:
        """Write the files into a new folder under `folder`, and return it."""
        return write_sources(self.files, folder)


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
    compile_s: float = field(default=0, compare=False)
    """What nvcc took, when it first compiled this."""


def kernel_names(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(name for text in texts for name in _KERNEL.findall(text)))
