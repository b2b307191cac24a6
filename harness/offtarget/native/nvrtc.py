"""Doubt the errors of an NVRTC that is older than the board's. It comes with torch."""

import re
from types import ModuleType
from typing import Any

from harness import trace
from harness.offtarget import compat, nvcc_wheels
from harness.offtarget.native.codes import not_compiled

# A syntax error, or an undefined name that does not look like one of CUDA's.
_IN_EVERY_VERSION = re.compile(
    rb'error: (expected|identifier "(?!_|cu|CU|nv|\w+_\d\da")\w+" is undef)'
)


def install() -> None:
    compat.on_import("cuda.bindings.nvrtc", _watch)


def _watch(nvrtc: ModuleType) -> None:
    compile_program = nvrtc.nvrtcCompileProgram

    def compile_or_doubt(program: Any, *arguments: Any) -> tuple[Any]:
        (status,) = compile_program(program, *arguments)
        _, major, minor = nvrtc.nvrtcVersion()
        if status and major < int(nvcc_wheels.RELEASE.partition(".")[0]):
            log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
            nvrtc.nvrtcGetProgramLog(program, log)
            if not _IN_EVERY_VERSION.search(log):
                versions = f"NVRTC {major}.{minor} refuses the source, but the board has"
                advice = "A torch built for CUDA 13 brings a newer one."
                trace.report(not_compiled(f"{versions} {nvcc_wheels.RELEASE}. {advice}").finding)
        return (status,)

    vars(nvrtc)["nvrtcCompileProgram"] = compile_or_doubt
