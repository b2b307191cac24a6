"""Compile the host's side of a unit with clang, against torch's real headers.

The object is what the board would link, but for a check at each of its loads and stores.
"""

import os
import re
import shutil
from pathlib import Path
from types import ModuleType

from harness.files import content_hash
from harness.offtarget import devices
from harness.offtarget.native.build import cuda, hip, tools
from harness.offtarget.native.build.errors import Rejected
from harness.offtarget.native.build.tools import INCLUDE, ToolFailed, cached, run_tool
from harness.offtarget.native.build.units import Unit

_FLAGS = (
    *("-std=c++20", "-fPIC", "-O0", "-Wno-everything", "-gline-tables-only", "-gdwarf-4"),
    *("-fsanitize-coverage=func,trace-loads,trace-stores", tools.GCC_SYMBOLS),
)
_EXTENSION = "torch/extension.h"


def toolchain() -> ModuleType:
    return hip if devices.target().vendor == "amd" else cuda


def tag_of(unit: Unit) -> str:
    """Return what the object registers as its GPU binary, which leads back to the unit."""
    return content_hash(repr(unit).encode())


def compile_host(unit: Unit) -> Path:
    if not unit.is_for_gpu:
        _check_flags(unit)
    try:
        return _compile(unit)
    except ToolFailed as failure:
        doubt = "The board's compiler takes it, but Kettle needs clang to run it."
        raise Rejected(unit, "clang", str(failure), doubt) from None


def _check_flags(unit: Unit) -> None:
    """Our own build leaves most flags out, so show them to the board's compiler on no source."""
    if compiler := tools.clang() if toolchain() is hip else shutil.which("g++"):
        try:
            run_tool(compiler, *unit.flags, "-E", "-x", "c++", os.devnull, "-o", os.devnull)
        except ToolFailed as failure:
            raise Rejected(unit, Path(compiler).name, str(failure)) from None


def _compile(unit: Unit) -> Path:
    clang = tools.clang()
    language = toolchain().host_flags(unit) if unit.is_for_gpu else ["-x", "c++"]
    # Only reserved names steer the headers, so the others need no precompiled header of their own.
    reserved = [x for x in unit.macros if x[2:].startswith(("_", "USE_ROCM", "HIP_", "NDEBUG"))]
    common = [clang, *language, *_FLAGS, *tools.TORCH_INCLUDES, *reserved]
    has_headers = not unit.is_for_gpu and (toolchain() is hip or tools.find_nvcc())
    own = [*(x for x in unit.macros if x not in reserved), "-I."]
    own += toolchain().header_flags() if has_headers else []
    uses_ours = unit.is_for_gpu and toolchain() is hip and tools.folder_hash(INCLUDE / "rocm")
    versions = tools.version_of(clang), tools.TORCH_VERSION, uses_ours

    def compile_into(folder: Path) -> None:
        extra = _precompiled(unit, common, versions)
        if unit.is_for_gpu:
            (folder / "tag").write_text(tag_of(unit) + "\0")
            extra += ["-Xclang", "-fcuda-include-gpubinary", "-Xclang", folder / "tag"]
        run_tool(
            *common, *own, *extra, "-c", unit.name, "-o", "../host.o", folder=unit.write(folder)
        )

    headers = has_headers and toolchain() is hip and tools.folder_hash(INCLUDE / "rocm")
    return cached((unit, common, own, versions, headers), compile_into) / "host.o"


def _precompiled(unit: Unit, command: list, versions: object) -> list:
    """Return the flags that bring in torch's headers, parsed once for all such units."""
    if not unit.includes & ({"torch/types.h", _EXTENSION} if unit.is_for_gpu else {_EXTENSION}):
        return []
    # Reading one, clang 20 takes a function's host and device overloads for the same function.
    if unit.is_for_gpu and re.search(r"clang version 2[01]\.", tools.version_of(tools.clang())):
        return []
    # One header serves all. A unit that uses more than it includes has failed its device pass.
    header = INCLUDE / "precompiled/extension.h"
    # clang's driver makes no precompiled header of GPU source, so its front end is told directly.
    options = ["-S", "-fpch-instantiate-templates", "-Xclang", "-emit-pch"]
    options += ["-Xclang", "-fno-pch-timestamp", "-DTORCH_API_INCLUDE_EXTENSION_H"]
    build = [*command, *options, header, "-o", "torch.pch"]
    folder = cached((build, versions), lambda folder: run_tool(*build, folder=folder))
    return ["-Xclang", "-include-pch", "-Xclang", folder / "torch.pch"]
