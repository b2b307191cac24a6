"""Run the commands of torch's ninja file on a card's machine, and keep each one's result.

nvcc needs half a minute for torch's headers, nearly all of it for host code. So after an edit that
changes only device code, that alone is compiled and put into the earlier object.
"""

import json
import os
import re
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from triton import knobs

from harness.code.tools import (
    NVCC_FLAGS_AT_START,
    ToolFailed,
    cached_from_files,
    files_read,
    run_tool,
    version_of,
)
from harness.offtarget.native.build import device_bodies, tools
from harness.offtarget.native.build.units import Unit

_EXTENSION_NAME = "TORCH_EXTENSION_NAME"
_PER_BUILD = re.compile(r"-MMD|--generate-dependencies-with-compile|-c")
_TAKES_A_PATH = ("-MF", "--dependency-output", "-o")


def build(folder: Path, units: Sequence[Unit]) -> str:
    """Make the library of `folder`'s build.ninja, whose sources are `units`. Return the log."""
    listed = json.loads(run_tool("ninja", "-t", "compdb", folder=folder))
    *compiles, link = listed
    steps = [_Compile.of(one, unit, folder) for one, unit in zip(compiles, units, strict=True)]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        made = list(pool.map(_Compile.made, steps))
    objects = {one["output"]: at / "unit.o" for one, at in zip(compiles, made, strict=True)}
    command = [objects.get(word, word) for word in _arguments(link["command"], folder)]

    def link_into(place: Path) -> list[Path]:
        outputs = ["-o", place / "library", f"-Wl,--dependency-file={place}/read"]
        run_tool(*command, *outputs, folder=folder)
        # The objects are part of the key, and the cache may touch them.
        return [file for file in files_read(place / "read") if file not in objects.values()]

    shutil.copy(cached_from_files(command, link_into) / "library", folder / link["output"])
    return "".join((at / "log").read_text("utf-8") for at in made)


@dataclass(frozen=True)
class _Compile:
    command: tuple[str, ...]
    """Without its source and its outputs."""
    source: Path
    unit: Unit
    folder: Path

    @classmethod
    def of(cls, listed: dict[str, str], unit: Unit, folder: Path) -> "_Compile":
        source = folder / listed["file"]
        words = [x for x in _arguments(listed["command"], folder) if x != listed["file"]]
        if not any(_EXTENSION_NAME in text for text in unit.files.values()):
            words = [word for word in words if _EXTENSION_NAME not in word]
            unit = replace(unit, flags=tuple(x for x in unit.flags if _EXTENSION_NAME not in x))
        if unit.is_for_gpu:
            # nvcc names an anonymous namespace after the source's path, which is new in each job.
            words += [f"-X{x}=--orig_src_path_name=/{unit.name}" for x in ("cicc", "cudafe")]
        return cls(tuple(words), source, unit, folder)

    def made(self) -> Path:
        """Return a folder with the object and the compiler's log."""
        if not self.unit.is_for_gpu:
            return cached_from_files(self._key(self.unit.files), self._compile)
        earlier = cached_from_files(self._key(_host_code(self.unit)), self._compile)
        if (earlier / "files").read_text() == ascii(self.unit.files):
            return earlier
        key = "edited", self._key(self.unit.files)
        return cached_from_files(key, partial(self._compile_edit, earlier / "unit.o"))

    def _key(self, files: dict[str, str]) -> object:
        # The unit has the headers of its own -I folders, whose paths are new in each job.
        words = [word for word in self.command if not word.startswith("-I")]
        return words, self.unit.flags, files, _version_of(self.command[0])

    def _compile(self, place: Path) -> list[Path]:
        (place / "files").write_text(ascii(self.unit.files))
        return self._run(place, "-c", "-o", place / "unit.o")

    def _compile_edit(self, earlier: Path, place: Path) -> list[Path]:
        fatbin, stubs = place / "unit.fatbin", f"-I{tools.own_headers('torch_stubs')}"
        with suppress(ToolFailed):  # The real headers then have the last word.
            read = self._run(place, stubs, "-fatbin", "-o", fatbin)
            # The object registers each kernel and variable by its symbol.
            if _symbols(fatbin) == _symbols(earlier):
                swap = f"--update-section=.nv_fatbin={fatbin}"
                run_tool("objcopy", swap, earlier, place / "unit.o")
                return read
        return self._compile(place)

    def _run(self, place: Path, *goal: object) -> list[Path]:
        own_flags = [f"{name}={os.environ.get(name, '')}" for name in NVCC_FLAGS_AT_START]
        command = ["env", *own_flags, *self.command, "-MD", "-MF", place / "read", *goal]
        (place / "log").write_text(run_tool(*command, self.source, folder=self.folder), "utf-8")
        own = {self.source.name, *(Path(name).name for name in self.unit.files)}
        return [
            file
            for file in files_read(place / "read")
            if file.name not in own or tools.TORCH in file.parents
        ]


def _arguments(line: str, folder: Path) -> list[str]:
    """Return the words of a shell's command line, but for those that say where to write."""
    words = run_tool("sh", "-c", f"printf '%s\\0' {line}", folder=folder).split("\0")[:-1]
    pairs = zip(["", *words], words, strict=False)
    return [
        word
        for before, word in pairs
        if not (before in _TAKES_A_PATH or word in _TAKES_A_PATH or _PER_BUILD.fullmatch(word))
    ]


def _host_code(unit: Unit) -> dict[str, str]:
    """Return what decides the host's side. A line that is added to a kernel leaves it the same."""
    files = device_bodies.emptied(unit.files)
    return {name: re.sub(r"\n\s*\n", "\n", text) for name, text in files.items()}


def _version_of(compiler: str) -> str:
    return f"{version_of(Path(compiler))} {tools.TORCH_VERSION}"


def _symbols(binary: Path) -> set[str]:
    listing = run_tool(knobs.nvidia.cuobjdump.path, "-symbols", binary)
    found = re.findall(r"^(?:STT_OBJECT|.* STO_ENTRY) .* (\S+)$", listing, re.MULTILINE)
    return {name for name in found if not name.startswith(("$", "."))}
