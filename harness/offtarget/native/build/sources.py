"""Read a source file, and the headers that the submission brings along, into a `Unit`."""

import os
import re
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

from harness.offtarget import cutlass_headers, devices
from harness.offtarget.cutlass_headers import ON_THE_BOARD
from harness.offtarget.native.build import tools
from harness.offtarget.native.build.flags import is_for_linker, normalised, with_variables
from harness.offtarget.native.build.units import Unit

_INCLUDE = re.compile(r'(?:^\s*#\s*include|__has_include\s*\()\s*([<"]|\w)([^>"\n]*)', re.MULTILINE)
# Each build gets these headers anyway, and those of this machine may be of another version.
_TOOLKIT = re.compile(r"/usr/local/cuda[^/]*/.*|.*/nvidia/\w+/include(/.*)?")
_INSTALLED = re.compile(r"/(usr|opt)/(.*/)?include(/.*)?|.*/(site|dist)-packages/.*")


def read_unit(file: Path, is_for_gpu: bool, flags: Sequence[str], cwd: Path) -> Unit:
    """Keep no path of the submission's where that can be helped, so that the cache is found."""
    is_nvcc = is_for_gpu and devices.target().vendor == "nvidia"
    flags = normalised(with_variables(flags, is_nvcc) if is_for_gpu else flags, is_nvcc)
    folders = [Path(os.path.normpath(cwd.absolute() / x[2:])) for x in flags if x.startswith("-I")]
    folders = [folder for folder in folders if not _is_toolkits(folder)]
    installed = [folder for folder in folders if _INSTALLED.fullmatch(str(folder))]
    files = _Files([folder for folder in folders if folder not in installed])
    name = "kernel" + file.suffix if file.stem.startswith("tmp") else file.name
    files.add(name, file.absolute())
    kept = []
    for flag in flags:
        if flag.startswith("--include="):
            kept += ["-include", files.add_first(flag.removeprefix("--include="), cwd)]
        elif not (flag.startswith("-I") or is_for_linker(flag)):
            kept.append(flag)
    kept += [f"-I{folder}" for folder in dict.fromkeys([*files.still_needed, *installed])]
    text = files.texts.pop(name)
    return Unit(name, text, is_for_gpu, tuple(kept), tuple(files.texts.items()))


def _is_toolkits(folder: Path) -> bool:
    is_torchs = folder.is_relative_to(tools.TORCH) or folder == Path(sysconfig.get_path("include"))
    is_cutlass = any(folder.is_relative_to(x) for x in (cutlass_headers.folder(), ON_THE_BOARD))
    return is_torchs or is_cutlass or bool(_TOOLKIT.fullmatch(str(folder)))


class _Files:
    """Copies of files, by the name under which a compiler finds them in one folder."""

    def __init__(self, folders: list[Path]) -> None:
        self.texts: dict[str, str] = {}
        self.still_needed: list[Path] = []
        """The folders in which the compiler must look for a header that could not be copied."""
        self._folders = folders

    def add(self, name: str, file: Path) -> None:
        if name in self.texts:
            return
        self.texts[name] = file.read_text("utf-8-sig", errors="replace")
        if "/" not in name or name.startswith("/"):  # the board may have the others' library too
            sys.audit("kettle.compile", file)
        for opening, wanted in _INCLUDE.findall(self.texts[name]):
            places = [(os.path.dirname(name), file.parent)] if opening == '"' else []  # noqa: PTH120
            places += [("", folder) for folder in self._folders]
            copy, found = _find(wanted, places) if opening in '<"' else ("..", None)
            if copy.startswith(".."):
                self.still_needed += [file.parent, *self._folders]
            elif found:
                self.add(copy, found)

    def add_first(self, wanted: str, cwd: Path) -> str:
        """Add the header of an `-include`, and return its name here."""
        _, found = _find(wanted, [("", folder) for folder in (cwd.absolute(), *self._folders)])
        if not found or _INSTALLED.fullmatch(str(found.parent)):
            return wanted
        self.add(found.name, found)
        return found.name


def _find(wanted: str, places: list[tuple[str, Path]]) -> tuple[str, Path | None]:
    for prefix, folder in places:
        if os.path.isfile(folder / wanted):  # noqa: PTH113 (this one takes a name of any length)
            return os.path.normpath(Path(prefix, wanted)), folder / wanted
    return wanted if not wanted.startswith("..") else "", None
