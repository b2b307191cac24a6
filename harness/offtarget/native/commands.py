"""Answer a submission's calls of hipcc and nvcc, and name the compilers that cannot be answered."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness import trace
from harness.code.tools import OwnCommand
from harness.findings import Finding
from harness.offtarget import devices, missed_paths
from harness.offtarget.callers import passes_calls_on, sees_the_board
from harness.offtarget.devices import is_on_target
from harness.offtarget.native import libraries, on_card
from harness.offtarget.native.build import doubts, link, tools
from harness.offtarget.native.build.flags import with_variables
from harness.offtarget.native.build.sources import read_unit
from harness.offtarget.native.build.units import Unit, kernel_names
from harness.offtarget.native.codes import BuildError, not_run

_GPU_COMPILER = re.compile(
    r"\b(hip|nv)cc\b|\bamdclang|/opt/rocm[^/ ]*/(llvm/)?bin/|--offload-arch|-x hip\b"
)
_ROCMS_CLANG = re.compile(r"((.*/)?amd|/opt/rocm.*/)clang\+\+")
_SHELL_SYNTAX = re.compile(r"[;&|<>$`*\n]")
_SOURCE_SUFFIXES = (".hip", ".cpp", ".cc", ".cu")
_COMPILERS = {"amd": ("hipcc", "amdclang++", "amdclang"), "nvidia": ("nvcc",)}
_ONLY_DEVICE_CODE = {"-cubin", "--cubin", "-ptx", "--ptx"}


def install() -> None:
    passes_calls_on(__file__)
    start, system, which = subprocess.Popen.__init__, os.system, shutil.which

    def start_or_answer(self: Any, args: Any, *rest: Any, **options: Any) -> None:
        is_ours = isinstance(args, OwnCommand)
        is_line = isinstance(args, str | bytes | os.PathLike)
        args = args if is_line else list(args)
        line = os.fsdecode(args) if is_line else shlex.join(map(os.fsdecode, args))
        if _GPU_COMPILER.search(line) and not is_ours:
            folder = Path(os.fsdecode(options.get("cwd") or "."))
            if substitute := _answer(line, is_line, folder):
                options.update(shell=False, executable=None)
                start(self, substitute, *rest, **options)
                self.args = args  # for the text of a CalledProcessError
                return
        start(self, args, *rest, **options)

    def system_or_answer(command: Any) -> int:
        if not _GPU_COMPILER.search(os.fsdecode(command)):
            return system(command)
        return subprocess.call(command, shell=True) << 8

    def which_as_on_board(cmd: Any, *rest: Any, **options: Any) -> Any:
        # A compiler that is not found would never be called, and its fallback would go unseen.
        is_boards = cmd in _COMPILERS[devices.target().vendor] and sees_the_board()
        return which(cmd, *rest, **options) or (cmd if is_boards else None)

    subprocess.Popen.__init__ = start_or_answer  # type: ignore[method-assign]
    os.system = system_or_answer
    if not is_on_target():
        shutil.which = which_as_on_board


def _answer(line: str, through_shell: bool, folder: Path) -> list[str] | None:
    """Return a command that exits as the compiler would, or None to let the real one run."""
    line = line.replace("\\\n", " ").removesuffix("2>&1").strip()
    is_plain = not (through_shell and _SHELL_SYNTAX.search(line))
    words = shlex.split(line) if is_plain else line.split()
    compiler = _COMPILERS[devices.target().vendor][0]
    is_known = is_plain and (Path(words[0]).name == compiler or _is_clang_as_hipcc(words))
    units, output = _read(words[1:], folder)
    missed_paths.note_build()
    if is_known and units and not _ONLY_DEVICE_CODE & set(words):
        doubts.report_unknown(words)
        doubts.report_ptx_only(units)
    if is_on_target():
        finding = _check_on_card(units, words) if is_known and units else None
        return _failing(finding) if finding else None
    try:
        if not is_known:
            reason = f"it is built by {words[0]}, and only a plain call of {compiler} is answered"
            raise BuildError(not_run(reason, kernel_names(unit.text for unit in units)))
        return _build(units, words, output)
    except BuildError as error:
        return _failing(error.finding)


def _is_clang_as_hipcc(words: Sequence[str]) -> bool:
    """hipcc only runs ROCm's clang on its source as HIP, which a file may do itself."""
    is_hip = any(word in ("hip", "-xhip") or word.endswith(".hip") for word in words)
    return is_hip and devices.target().vendor == "amd" and bool(_ROCMS_CLANG.fullmatch(words[0]))


def _read(words: Sequence[str], folder: Path) -> tuple[list[Unit], Path | None]:
    """Return a command's source files with their flags, and its output."""
    flags, files, output = [], [], None
    for before, word in zip(["", *words], words, strict=False):
        if before == "-o":
            output = folder / word
        elif word.endswith(_SOURCE_SUFFIXES) and (folder / word).is_file():
            files.append(folder / word)
        elif word != "-o":
            flags.append(word)
    # hipcc takes any C++ as HIP. nvcc goes by the suffix, unless it is told.
    takes_all = devices.target().vendor == "amd" or "cu" in flags or "-x=cu" in flags
    return [read_unit(x, takes_all or x.suffix == ".cu", flags, folder) for x in files], output


def _check_on_card(units: list[Unit], words: Sequence[str]) -> Finding | None:
    # A cubin for another card is met again when it is loaded.
    if _ONLY_DEVICE_CODE & set(words):
        return None
    flags = with_variables(words, is_nvcc=True)
    return on_card.compile_for_target(units) or on_card.for_another_card(flags)


def _build(units: list[Unit], words: Sequence[str], output: Path | None) -> list[str]:
    has_objects = any(word.endswith((".o", ".a")) for word in words)
    if units and output and {"-shared", "--shared"} & set(words) and not has_objects:
        doubts.report_calls(libraries.build_for_cpu(units), words)
        link.check_position_independence(units)
        libraries.write_receipt(output, units)
        return ["/bin/sh", "-c", ":"]
    link.compile_devices(units)
    if devices.target().vendor == "nvidia" and {"--version", "-V", *_ONLY_DEVICE_CODE} & set(words):
        return [str(tools.nvcc()), *words[1:]]
    reason = f"only `{Path(words[0]).name} -shared FILE -o LIBRARY` can be run without its GPU"
    raise BuildError(not_run(reason, kernel_names(unit.text for unit in units)))


def _failing(finding: Finding) -> list[str]:
    trace.report(finding)
    return ["/bin/sh", "-c", 'printf "%s\\n" "$0" >&2; exit 1', finding.message]
