"""HIP source on an NVIDIA GPU: nvcc builds it against include/on_nvidia."""

import ctypes
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import Any

import torch

from harness import trace
from harness.findings import Finding, Severity
from harness.offtarget import devices
from harness.offtarget.launch import Engine, admit
from harness.offtarget.native.build import tools
from harness.offtarget.native.build.link import compile_devices
from harness.offtarget.native.build.tools import INCLUDE, ToolFailed
from harness.offtarget.native.build.units import Kernel, Unit, kernel_names
from harness.offtarget.native.codes import BuildError, bad_launch, not_run

_CHEVRONS = re.compile(r"([\w:]+(?:\s*<[^<>;(){}]*>)?)\s*<<<(.*?)>>>", re.DOTALL)
_HEADERS = INCLUDE / "on_nvidia"
_Callback = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_uint), ctypes.c_char_p
)


class _Answer(IntEnum):
    """As in include/on_nvidia/hip/hip_runtime.h."""

    RUN = 0
    SKIP = 1
    REFUSE = 2


def build(units: Sequence[Unit]) -> Path:
    kernels = kernel_names(unit.text for unit in units)
    if devices.local_vendor() != "nvidia" or len(units) > 1:
        compile_devices(units)
        raise BuildError(not_run("it compiles, but this machine's GPU cannot run it", kernels))
    unit = units[0]
    _for_target(unit)
    if not (nvcc := tools.find_nvcc()):
        raise BuildError(not_run("nvcc is not on the PATH", kernels))
    arch = "-arch=sm_{}{}".format(*torch.cuda.get_device_capability())
    command = [nvcc, "-std=c++20", "-O2", "-w", "-Xlinker", "--no-undefined", arch, "-shared"]
    command += ["-Xcompiler=-fPIC", "-x", "cu", *unit.macros, f"-I{_HEADERS}", "-I.", unit.name]
    command += [f"-L{tools.cuda_home(nvcc) / 'lib'}", "-o", "../kernel.so"]
    as_cuda = replace(unit, text=_CHEVRONS.sub(r"KETTLE_LAUNCHER((\1), \2)", unit.text))

    def build_into(folder: Path) -> None:
        try:
            tools.run_tool(*command, folder=as_cuda.write(folder))
        except ToolFailed as failure:
            lines = str(failure).splitlines()
            cause = next((line for line in lines if "error" in line), str(failure)[-300:])
            reason = f"nvcc cannot build it for this machine ({cause.strip()})"
            raise BuildError(not_run(reason, kernels)) from None

    key = unit.files, command, tools.folder_hash(_HEADERS)
    return tools.side_by_side([lambda: tools.cached(key, build_into)])[0] / "kernel.so"


def watch(library: ctypes.CDLL, unit: Unit) -> None:
    address = ctypes.cast(_callback(unit), ctypes.c_void_p).value
    ctypes.c_void_p.in_dll(library, "kettle_on_launch").value = address


@cache
def _for_target(unit: Unit) -> tuple[dict[str, Kernel], Finding | None]:
    """Return the kernels as built for the AMD GPU, or why this machine cannot build them."""
    try:
        return compile_devices([unit])[0].kernels, None
    except BuildError as error:
        if error.finding.severity is Severity.ERROR:
            raise
        return {}, error.finding


@cache
def _callback(unit: Unit) -> Any:
    """Return the function that the library calls at each launch. It keeps only the address."""
    kernels, gap = _for_target(unit)

    def on_launch(name: bytes, sizes: Any, values: bytes) -> _Answer:
        if gap:
            trace.report(gap)
        return _on_launch(kernels, name.decode().strip("() "), sizes[:7], values.decode())

    return _Callback(on_launch)


def _on_launch(kernels: dict[str, Kernel], name: str, sizes: list[int], values: str) -> _Answer:
    grid, block, dynamic_lds = tuple(sizes[:3]), tuple(sizes[3:6]), sizes[6]
    # Of a template, the instance that takes the most registers.
    stem = name.partition("<")[0].rpartition(":")[2].strip()
    alike = [x for symbol, x in kernels.items() if symbol == stem or f"{len(stem)}{stem}" in symbol]
    compiled = max((x.figures for x in alike), key=lambda x: x.registers, default=None)
    most_threads = max((kernel.most_threads for kernel in alike), default=1024)
    arguments = {"block": str(block), "dynamic_lds": str(dynamic_lds), "values": values}

    engine: Engine | None = Engine.CARD
    lds, gpu = dynamic_lds + (compiled.shared_bytes if compiled else 0), devices.target()
    if 0 in grid + block or math.prod(block) > most_threads or lds > gpu.shared_bytes:
        engine = None
        trace.report(
            bad_launch(
                f"{name} is launched with grid {grid}, block {block} and {lds:,} bytes of LDS. "
                f"On the {gpu.name} it may have {most_threads:,} threads "
                f"and {gpu.shared_bytes:,} bytes."
            )
        )
    if admit(lambda: trace.Launch("hip", name, arguments, grid, compiled), engine):
        return _Answer.RUN
    return _Answer.SKIP if engine else _Answer.REFUSE
