"""Watch NVRTC, which comes with torch: keep its PTX, and doubt the errors of an old version."""

import re
from types import ModuleType
from typing import Any

from harness import trace
from harness.offtarget import compat, nvcc_wheels
from harness.offtarget.native.codes import not_compiled
from harness.offtarget.native.runtime import images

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
        is_older = major < int(nvcc_wheels.RELEASE.partition(".")[0])
        if not status:
            images.remember(_output(nvrtc, program, "CUBIN"), _output(nvrtc, program, "PTX"))
        elif is_older and not _IN_EVERY_VERSION.search(_output(nvrtc, program, "ProgramLog")):
            versions = f"NVRTC {major}.{minor} refuses the source, but the board has"
            advice = "A torch built for CUDA 13 brings a newer one."
            trace.report(not_compiled(f"{versions} {nvcc_wheels.RELEASE}. {advice}").finding)
        return (status,)

    vars(nvrtc)["nvrtcCompileProgram"] = compile_or_doubt


def _output(nvrtc: ModuleType, program: Any, name: str) -> bytes:
    content = bytearray(getattr(nvrtc, f"nvrtcGet{name}Size")(program)[1] or 0)
    if content:
        getattr(nvrtc, f"nvrtcGet{name}")(program, content)
    return bytes(content)
