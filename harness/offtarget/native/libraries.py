"""Load the local build of a HIP library in place of hipcc's output, and record its launches."""

import ctypes
import json
import math
import os
import re
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import Any

from harness import trace
from harness.offtarget import devices
from harness.offtarget.launch import Engine, admit
from harness.offtarget.native.codes import BAD_LAUNCH, not_run
from harness.offtarget.native.local import build_locally
from harness.offtarget.native.source import Source
from harness.offtarget.native.target import TargetBuild, compile_for_target

_RECEIPT_MARK = b"kettle: this stands for a HIP library\n"
_ROCM_LIBRARY = re.compile(r"lib(amdhip64|hiprtc|hsa-runtime64|rocblas|hipblas\w*)\.so.*")
_MOST_THREADS = 1024
_Callback = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_uint), ctypes.c_char_p
)
_loaded: dict[Path, Source] = {}


class _Answer(IntEnum):
    """As in include/local/hip/hip_runtime.h."""

    RUN = 0
    SKIP = 1
    REFUSE = 2


def write_receipt(output: Path, source: Source) -> None:
    """Write a file in place of hipcc's output. The submission may rename it before loading it."""
    output.write_bytes(_RECEIPT_MARK + json.dumps([source.text, source.flags]).encode())


def install() -> None:
    load = ctypes.CDLL.__init__

    def load_for_this_machine(self: ctypes.CDLL, name: Any, *args: Any, **kwargs: Any) -> None:
        path = Path(os.fsdecode(name or "")).absolute()
        if _ROCM_LIBRARY.fullmatch(path.name):
            trace.report(not_run(f"it needs ROCm's {path.name}"))
        if not (source := _take_receipt(path)):
            return load(self, name, *args, **kwargs)
        load(self, str(build_locally(source)))
        ctypes.c_void_p.in_dll(self, "kettle_on_launch").value = ctypes.cast(
            _callback(source), ctypes.c_void_p
        ).value
        return None

    ctypes.CDLL.__init__ = load_for_this_machine  # type: ignore[method-assign]


def _take_receipt(path: Path) -> Source | None:
    """Return the source that a receipt stands for, and remove it: a job starts with no builds."""
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(_RECEIPT_MARK)) != _RECEIPT_MARK:
                return None
            text, flags = json.load(file)
        _loaded[path] = Source(text, tuple(flags))
        path.unlink(missing_ok=True)
    return _loaded.get(path)


@cache
def _callback(source: Source) -> Any:
    """Return the function that the library calls at each launch. It keeps only the address."""
    build = compile_for_target(source)
    return _Callback(
        lambda name, sizes, values: _on_launch(build, name.decode(), sizes[:7], values.decode())
    )


def _on_launch(build: TargetBuild, spelling: str, sizes: list[int], values: str) -> _Answer:
    grid, block, dynamic_lds = tuple(sizes[:3]), tuple(sizes[3:6]), sizes[6]
    name = spelling.strip("() ")
    compiled = build.kernel(name.partition("<")[0].rpartition(":")[2].strip())
    arguments = {"block": str(block), "dynamic_lds": str(dynamic_lds), "values": values}
    if build.finding:
        trace.report(build.finding)

    engine: Engine | None = Engine.EMULATION if devices.on_cpu() else Engine.CARD
    lds, gpu = dynamic_lds + (compiled.shared_bytes if compiled else 0), devices.target()
    if 0 in grid + block or math.prod(block) > _MOST_THREADS or lds > gpu.shared_bytes:
        engine = None
        trace.report(
            BAD_LAUNCH(
                f"{name} is launched with grid {grid}, block {block} and {lds:,} bytes of LDS. "
                f"The {gpu.name} allows {_MOST_THREADS:,} threads and {gpu.shared_bytes:,} bytes."
            )
        )
    if admit(lambda: trace.Launch("hip", name, arguments, grid, compiled), engine):
        return _Answer.RUN
    return _Answer.SKIP if engine else _Answer.REFUSE
