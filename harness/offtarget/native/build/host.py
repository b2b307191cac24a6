"""Compile the host's side of a unit, against torch's real headers.

The object is what the board would link, but for a check at each of its loads and stores. clang
makes it quickly, from precompiled headers. The board's own compiler makes it slowly, and is right.
"""

import os
import re
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import ModuleType

from harness.code.tools import (
    ToolFailed,
    cached,
    cached_from_files,
    files_read,
    run_tool,
    version_of,
)
from harness.files import content_hash
from harness.offtarget import devices
from harness.offtarget.native.build import cuda, device_bodies, hip, tools
from harness.offtarget.native.build.errors import Rejected
from harness.offtarget.native.build.flags import changes_host_code
from harness.offtarget.native.build.units import Unit

_QUICK = (
    *("-std=c++20", "-O0", "-Wno-everything", *tools.WATCHED_BY_CLANG),
    *("-Werror=reorder-init-list", "-Werror=c99-designator"),  # g++ does not take these
)
_WATCHED_BY_GCC = (
    *("-fPIC", "-g1", "-gdwarf-4", "-fno-lto", "-fsanitize=kernel-address", "--param=asan-stack=0"),
    "-fno-gnu-unique",  # or a fresh import would share inline variables with the one before
    *("--param=asan-globals=0", "--param=asan-instrumentation-with-call-threshold=0"),
)
_EXTENSION, _TYPES = "torch/extension.h", "torch/types.h"
# Any other failure, such as a missing header or a full disk, may go away by itself.
_LASTING_FAILURE = re.compile(r"^\d+ errors? generated", re.MULTILINE)
_FATAL = re.compile("fatal error: (?!too many errors)")
_DEFINE = re.compile(r"^\s*#\s*define\s+(\w+)", re.MULTILINE)
# CUDA 13 raised this type's alignment to 128. g++ ignores a weaker one, and clang refuses it.
_WEAKER_ALIGNMENT = re.compile(r"\balignas\(64\)(?=\s*((static|const)\s+)*CUtensorMap\s+\w)")


def toolchain() -> ModuleType:
    return hip if devices.target().vendor == "amd" else cuda


def tag_of(unit: Unit) -> str:
    """Return what the object registers as its GPU binary. In a library it tells the unit."""
    return content_hash(repr(_for_host(unit)).encode())


def takes_short_cuts(unit: Unit) -> bool:
    """Whether torch's headers and the host code mean the same without the unit's own settings."""
    if changes_host_code(unit.flags):
        return False
    names = _early_macros(unit) if unit.uses_torch and tools.find_clang() else set()
    return not (names and names & words_of_torch(unit))


def compile_quickly(unit: Unit, with_device_code: bool = False) -> Path:
    """Compile with clang. `with_device_code` has it read the kernels too, for their errors."""
    if with_device_code:
        return _compile_with_clang(unit, unit)
    source = _for_host(unit)
    if unit.is_for_gpu and _EXTENSION in source.text and "PYBIND11" not in source.text:
        # Few need more than this part, and clang spends seconds on the rest in every compile.
        with suppress(Rejected):
            lighter = replace(source, text=source.text.replace(_EXTENSION, _TYPES))
            return _compile_with_clang(unit, lighter)
    return _compile_with_clang(unit, source)


def _compile_with_clang(unit: Unit, source: Unit) -> Path:
    common = _quick_command(unit)
    own = [flag for flag in unit.macros if flag not in common] + ["-I.", *unit.header_flags]
    own += ["-Werror=pre-c++20-compat"] if _standard(unit).endswith("17") else []
    own += _toolkit_headers() if not unit.is_for_gpu else []

    def compile_into(folder: Path) -> list[Path]:
        precompiled = _precompiled(source, common)
        command = [*common, *own, *precompiled, *_tag_flags(unit, folder)]
        try:
            return _run(unit, "clang", command, source.write(folder))
        except Rejected as rejection:
            if not _LASTING_FAILURE.search(rejection.log) or _FATAL.search(rejection.log):
                raise
            (folder / "refusal").write_text(rejection.log, "utf-8")
            return files_read(folder / "read")

    folder = cached_from_files((source, common, own, version_of(common[0])), compile_into)
    if (refusal := folder / "refusal").exists():
        raise toolchain().rejection(unit, "clang", refusal.read_text("utf-8"))
    return folder / "host.o"


def compile_exactly(unit: Unit) -> Path:
    """Compile as the board does: with its compiler, all of the unit's flags and no short cut."""
    if toolchain() is hip:
        name, command, uses_gcc = "clang", hip.host_command(unit), False
    elif unit.is_for_gpu:
        watched = [*_WATCHED_BY_GCC, f"-D__cudaRegisterFatBinary=kettle_{tag_of(unit)}"]
        name, command, uses_gcc = "nvcc", cuda.host_command(unit, watched), True
    else:
        headers = [*tools.TORCH_INCLUDES, *_toolkit_headers(), "-I."]
        name, uses_gcc, flags = "g++", True, tools.flags_for_torch(unit)
        command = [tools.gcc(), *headers, *tools.quiet(unit), *flags, *_WATCHED_BY_GCC]

    def compile_into(folder: Path) -> list[Path]:
        tag = [] if uses_gcc else _tag_flags(unit, folder)
        read = _run(unit, name, [*command, *tag], unit.write(folder))
        return [*read, _adapt_gcc_object(unit, folder)] if uses_gcc else read

    return cached_from_files((unit, command, version_of(command[0])), compile_into) / "host.o"


def check_flags(unit: Unit) -> None:
    """The quick way leaves most flags out, so show them to the board's compiler on no source."""
    if compiler := tools.clang() if toolchain() is hip else shutil.which("g++"):
        flags = [flag for flag in unit.flags if flag not in unit.header_flags]
        try:
            run_tool(compiler, *flags, "-E", "-x", "c++", os.devnull, "-o", os.devnull)
        except ToolFailed as failure:
            raise Rejected(unit, Path(compiler).name, str(failure)) from None


def words_of_torch(unit: Unit) -> set[str]:
    """Return each name that torch's headers use, and that of each macro after a `#`."""
    command = [*_quick_command(unit), "-E", "-dD", "-P", "-", "-o", "all"]

    def list_into(folder: Path) -> None:
        run_tool(*command, folder=folder, text=f"#include <{_EXTENSION}>")
        text = (folder / "all").read_text("utf-8", errors="replace")
        words = {*re.findall(r"[A-Za-z_]\w*", text), *(f"#{x}" for x in _DEFINE.findall(text))}
        (folder / "words").write_text(" ".join(words))
        (folder / "all").unlink()

    return set((cached((command, tools.TORCH_VERSION), list_into) / "words").read_text().split())


def _for_host(unit: Unit) -> Unit:
    if not unit.is_for_gpu:
        return unit
    files = device_bodies.emptied(unit.files)
    files = {name: _WEAKER_ALIGNMENT.sub("", text) for name, text in files.items()}
    return replace(unit, text=files.pop(unit.name), headers=tuple(files.items()))


def _early_macros(unit: Unit) -> set[str]:
    """Return the unit's macros that are defined before torch's headers, which they may break."""
    first = (text for name, text in unit.headers if name in unit.header_flags)
    includes = list(re.finditer(r'#\s*include\s*[<"]((?:torch|ATen|c10)/[^>"]+)', unit.text))
    last = next((x for x in includes if x[1] == _EXTENSION), includes[-1] if includes else None)
    names = _DEFINE.findall("\n".join([*first, unit.text[: last.start() if last else 0]]))
    names += [re.split(r"\W", flag[2:])[0] for flag in unit.macros if flag.startswith("-D")]
    return {name for name in names if not (_is_reserved(name) or name.startswith("TORCH_"))}


def _is_reserved(macro: str) -> bool:
    """Whether it is meant to steer headers, so that they are precompiled with it."""
    return macro.startswith(("_", "USE_ROCM", "HIP_", "NDEBUG"))


def _standard(unit: Unit) -> str:
    return [flag for flag in ("-std=c++17", *unit.flags) if flag.startswith("-std=")][-1]


def _quick_command(unit: Unit) -> list:
    language = toolchain().host_flags(unit) if unit.is_for_gpu else ["-x", "c++"]
    reserved = [flag for flag in unit.macros if _is_reserved(flag[2:])]
    return [tools.clang(), *language, *_QUICK, *tools.TORCH_INCLUDES, *reserved]


def _toolkit_headers() -> list[str]:
    return toolchain().header_flags() if toolchain() is hip or tools.find_nvcc() else []


def _tag_flags(unit: Unit, folder: Path) -> list:
    if not unit.is_for_gpu:
        return []
    (folder / "tag").write_text(tag_of(unit) + "\0")
    return ["-Xclang", "-fcuda-include-gpubinary", "-Xclang", folder / "tag"]


def _run(unit: Unit, name: str, command: list, sources: Path) -> list[Path]:
    try:
        run_tool(
            *command, "-MD", "-MF", "../read", "-c", unit.name, "-o", "../host.o", folder=sources
        )
    except ToolFailed as failure:
        raise toolchain().rejection(unit, name, str(failure)) from None
    return files_read(sources.parent / "read")


def _adapt_gcc_object(unit: Unit, folder: Path) -> Path:
    adapter, tag = tools.own_headers("gcc") / "adapter.c", tag_of(unit)
    macros = [f'-DTAG="{tag}"', f"-DREGISTER=kettle_{tag}"] if unit.is_for_gpu else []
    (folder / "host.o").rename(folder / "gcc.o")
    command = [tools.clang(), "-r", "-nostdlib", "-fPIC", "-O1", "-w", *macros]
    run_tool(*command, "gcc.o", "-x", "c", adapter, "-o", "host.o", folder=folder)
    (folder / "gcc.o").unlink()
    return adapter


def _precompiled(unit: Unit, command: list) -> list:
    """Return the flags that bring in torch's headers, parsed once for all such units."""
    names = sorted(x for x in unit.includes if x.startswith(("torch/", "ATen/", "c10/")))
    names = next(([name] for name in (_EXTENSION, _TYPES) if name in names), names)
    # Reading one, clang 20 takes a function's host and device overloads for the same function.
    is_too_old = unit.is_for_gpu and re.search(r"clang version 2[01]\.", version_of(command[0]))
    if is_too_old or not names:
        return []
    text = "".join(f"#include <{name}>\n" for name in names)
    # clang looks for the header again at each use, so it needs a lasting place of its own.
    header = cached(text, lambda folder: (folder / "torch.h").write_text(text)) / "torch.h"
    # clang's driver makes no precompiled header of GPU source, so its front end is told directly.
    options = ["-S", "-fpch-instantiate-templates", "-Xclang", "-emit-pch"]
    options += ["-Xclang", "-fno-pch-timestamp", "-DTORCH_API_INCLUDE_EXTENSION_H"]
    options += [] if unit.is_for_gpu or names == [_EXTENSION] else _toolkit_headers()
    build = [*command, *options, header, "-o", "torch.pch"]
    try:
        key = build, version_of(command[0]), tools.TORCH_VERSION
        folder = cached(key, lambda folder: run_tool(*build, folder=folder))
    except ToolFailed:
        return []  # these headers need something that the unit has before them
    return ["-Xclang", "-include-pch", "-Xclang", folder / "torch.pch"]
