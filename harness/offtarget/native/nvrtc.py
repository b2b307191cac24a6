"""Watch NVRTC, which comes with torch: keep its PTX, and doubt the errors of an old version."""

import re
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from harness import overtime, trace
from harness.offtarget import compat, devices, nvcc_wheels
from harness.offtarget.native.build.units import Unit
from harness.offtarget.native.codes import not_compiled
from harness.offtarget.native.runtime import images
from harness.offtarget.native.runtime.kernels import UnitLines

LINE_INFO = "-lineinfo"
# A syntax error, or an undefined name that does not look like one of CUDA's.
_IN_EVERY_VERSION = re.compile(
    rb'error: (expected|identifier "(?!_|cu|CU|nv|\w+_\d\da")\w+" is undef)'
)


def install() -> None:
    compat.on_import("cuda.bindings.nvrtc", _watch)


class _ProgramLines(UnitLines):
    def own_file(self, path: str) -> str | None:
        """NVRTC puts the working folder before a program's name."""
        return self.unit.name if Path(path).name == Path(self.unit.name).name else None


def lines_of(name: str, source: str) -> UnitLines:
    return _ProgramLines(Unit(name, source, True, ()))


def doubt_if_older(log: bytes) -> None:
    """Report that the board may take a source that this NVRTC has refused."""
    _, major, minor = import_module("cuda.bindings.nvrtc").nvrtcVersion()
    if major < int(nvcc_wheels.RELEASE.partition(".")[0]) and not _IN_EVERY_VERSION.search(log):
        versions = f"NVRTC {major}.{minor} refuses the source, but the board has"
        advice = "A torch built for CUDA 13 brings a newer one."
        trace.report(not_compiled(f"{versions} {nvcc_wheels.RELEASE}. {advice}").finding)


def _watch(nvrtc: ModuleType) -> None:
    create_program, compile_program = nvrtc.nvrtcCreateProgram, nvrtc.nvrtcCompileProgram
    sources: dict[int, UnitLines] = {}

    def create_and_note(source: bytes, name: bytes, *headers: Any) -> tuple[Any, Any]:
        status, program = create_program(source, name, *headers)
        if not status:
            file, text = (x.decode(errors="replace") for x in (name or b"default_program", source))
            sources[int(program)] = lines_of(file, text)
        return status, program

    def compile_or_doubt(program: Any, count: int, options: Any) -> tuple[Any]:
        if devices.on_cpu() and count == len(options or ()):
            count, options = count + 1, [*(options or ()), LINE_INFO.encode()]
        with overtime.compiling():
            (status,) = compile_program(program, count, options)
        if status:
            doubt_if_older(_output(nvrtc, program, "ProgramLog"))
        elif lines := sources.get(int(program)):
            ptx = _output(nvrtc, program, "PTX")
            for image in (_output(nvrtc, program, "CUBIN"), ptx):
                images.remember(image, ptx, lines)
        return (status,)

    vars(nvrtc).update(nvrtcCreateProgram=create_and_note, nvrtcCompileProgram=compile_or_doubt)


def _output(nvrtc: ModuleType, program: Any, name: str) -> bytes:
    content = bytearray(getattr(nvrtc, f"nvrtcGet{name}Size")(program)[1] or 0)
    if content:
        getattr(nvrtc, f"nvrtcGet{name}")(program, content)
    return bytes(content)
