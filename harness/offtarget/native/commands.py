"""Answer a submission's calls of hipcc, and name the GPU compilers that cannot be answered."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness import trace
from harness.findings import Finding, Severity
from harness.offtarget import devices
from harness.offtarget.devices import is_on_target
from harness.offtarget.native.codes import COMPILE_ERROR, not_run
from harness.offtarget.native.libraries import write_receipt
from harness.offtarget.native.local import LocalBuildError, build_locally
from harness.offtarget.native.source import OwnCommand, Source, kernel_names
from harness.offtarget.native.target import compile_for_target

_GPU_COMPILER = re.compile(
    r"\b(hip|nv)cc\b|\bamdclang|/opt/rocm[^/ ]*/(llvm/)?bin/|--offload-arch|-x hip\b"
)
_SHELL_SYNTAX = re.compile(r"[;&|<>$`*\n]")
_SOURCE_SUFFIXES = (".hip", ".cpp", ".cc", ".cu")
_CODE_FLAGS = re.compile(r"-[DU].+|-std=.+|-O.|-f(?!PIC|pic|gpu-rdc).+|-m(?!llvm).+")
_ARCH_FLAGS = ("--offload-arch=", "--amdgpu-target=")

builds: list[Source] = []


def install() -> None:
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

    def which_with_rocm(cmd: Any, *rest: Any, **options: Any) -> Any:
        # A compiler that is not found would never be called, and its fallback would go unseen.
        found = which(cmd, *rest, **options)
        return found or (cmd if cmd in ("hipcc", "amdclang++", "amdclang") else None)

    subprocess.Popen.__init__ = start_or_answer  # type: ignore[method-assign]
    if not is_on_target():
        os.system, shutil.which = system_or_answer, which_with_rocm


def _answer(line: str, through_shell: bool, folder: Path) -> list[str] | None:
    """A command that exits as the compiler would, or None to let the real one run."""
    line = line.replace("\\\n", " ").removesuffix("2>&1").strip()
    is_plain = not (through_shell and _SHELL_SYNTAX.search(line))
    words = shlex.split(line) if is_plain else line.split()
    files = [folder / word for word in words[1:] if word.endswith(_SOURCE_SUFFIXES)]
    texts = [file.read_text("utf-8", errors="replace") for file in files if file.is_file()]
    is_hipcc = Path(words[0]).name == "hipcc" and devices.target().vendor == "amd"
    if is_hipcc and is_plain and len(texts) == 1 and "-shared" in words and "-o" in words[:-1]:
        finding = _build(_source(texts[0], words), words, folder / words[words.index("-o") + 1])
    elif is_on_target():
        return None
    elif is_hipcc:
        reason = "only a plain `hipcc -shared FILE -o LIBRARY` can be answered without ROCm"
        finding = not_run(reason, kernel_names("\n".join(texts)))
    else:
        reason = f"it is built by {words[0]}, for a GPU that this machine lacks"
        finding = not_run(reason, kernel_names("\n".join(texts)))
    if finding:
        trace.report(finding)
    if is_on_target():
        return None
    if finding:
        return ["/bin/sh", "-c", 'printf "%s\\n" "$0" >&2; exit 1', finding.message]
    return ["/bin/sh", "-c", ":"]


def _source(text: str, words: Sequence[str]) -> Source:
    # `-D NAME` and `-DNAME` mean the same.
    joined = [
        word + following if word in ("-D", "-U") else word
        for word, following in zip(words, [*words[1:], ""], strict=True)
    ]
    return Source(text, tuple(word for word in joined if _CODE_FLAGS.fullmatch(word)))


def _build(source: Source, words: Sequence[str], output: Path) -> Finding | None:
    builds.append(source)
    arch = devices.target().arch
    asked = [word.partition("=")[2] for word in words if word.startswith(_ARCH_FLAGS)]
    if asked and not any(arch in names or names == "native" for names in asked):
        return COMPILE_ERROR(f"hipcc builds for {', '.join(asked)}, but the GPU is {arch}.")
    finding = compile_for_target(source).finding
    if is_on_target() or (finding and finding.severity is Severity.ERROR):
        return finding
    try:
        build_locally(source)
    except LocalBuildError as error:
        return not_run(str(error), kernel_names(source.text))
    write_receipt(output, source)
    return None
