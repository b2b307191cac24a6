"""Load this machine's build of a library in place of the one that hipcc or nvcc would have made."""

import ctypes
import json
import os
import re
import tempfile
from collections.abc import Sequence
from dataclasses import astuple
from pathlib import Path
from typing import Any

from harness import trace
from harness.files import content_hash, write_atomically
from harness.offtarget import devices
from harness.offtarget.callers import Caller, passes_calls_on, running_place, who_asks
from harness.offtarget.native.build import link
from harness.offtarget.native.build.units import Unit, kernel_names
from harness.offtarget.native.codes import BuildError, not_run
from harness.offtarget.native.runtime import host_memory, loading

_RECEIPT_MARK = b"kettle: this stands for a GPU library\n"
_VENDORS_LIBRARY = re.compile(
    r"lib(amdhip64|hiprtc|hsa-runtime64|rocblas|hipblas\w*|cuda|cudart|cublas\w*|cusolver)\.so.*"
)
_ANSWERED = {
    "amd": re.compile(r"lib(amdhip64|hiprtc)\.so(\.7)?"),
    "nvidia": re.compile(r"lib(cuda|cudart|cublas|cublasLt|cusolver)\.so(\.1\d?)?"),
}
extension_files: set[Path] = set()
"""What torch's builder has handed to the submission, which may open it with ctypes."""


def build_for_cpu(units: Sequence[Unit]) -> link.Library:
    """Build source that no card here can run. A worker on a card can only compile it."""
    if devices.on_cpu():
        return link.build(units)
    link.compile_devices(units)
    kernels = kernel_names(unit.text for unit in units)
    raise BuildError(not_run("it runs on a CPU, or on its own vendor's GPU", kernels))


def write_receipt(output: Path, units: Sequence[Unit]) -> None:
    """Write a file in the place of a library. The submission may rename it."""
    output.write_bytes(_RECEIPT_MARK + json.dumps(list(map(astuple, units))).encode())


def install() -> None:
    passes_calls_on(__file__)
    load = ctypes.CDLL.__init__

    def load_for_this_machine(self: ctypes.CDLL, name: Any, *args: Any, **kwargs: Any) -> None:
        path = Path(os.fsdecode(name or "")).absolute()
        if _VENDORS_LIBRARY.fullmatch(path.name) and who_asks() is Caller.SUBMISSION:
            if devices.on_cpu() and _ANSWERED[devices.target().vendor].fullmatch(path.name):
                load(self, None)
                self._FuncPtr = _answering(self._FuncPtr)
                return
            trace.report(not_run(f"it needs {path.name}"))
        if not (units := _take_receipt(path)):
            load(self, name, *args, **kwargs)
            if path in extension_files:
                self._FuncPtr = _guarding(self._FuncPtr)
            return
        try:
            loading.load(link.build(units), lambda file: load(self, file))
        except BuildError as error:
            trace.report(error.finding)
            raise OSError(str(error)) from None
        self._FuncPtr = _guarding(self._FuncPtr)
        return

    ctypes.CDLL.__init__ = load_for_this_machine  # type: ignore[method-assign]


def _guarding(function_type: Any) -> type:
    """Return a type for a library's functions that tells the engine which memory is the GPU's."""

    class Function(function_type):
        _flags_, _restype_ = function_type._flags_, function_type._restype_

        def __call__(self, *args: Any) -> Any:
            host_memory.guard()
            return super().__call__(*args)

    return Function


def _answering(function_type: Any) -> Any:
    """Return what ctypes calls to look a function up, for a library that is the runtime itself."""

    def look_up(wanted: tuple[str, ctypes.CDLL]) -> Any:
        if not wanted[0].startswith("hip" if devices.target().vendor == "amd" else "cu"):
            raise AttributeError(f"undefined symbol: {wanted[0]}")
        return ctypes.cast(loading.runtime_function(wanted[0]), function_type)

    return look_up


def _take_receipt(path: Path) -> list[Unit] | None:
    """Return the source that a receipt stands for.

    The receipt moves to the job's folder, where only the same submission finds it again. Left in
    its place, it would pass for the build of an edited file.
    """
    place = running_place()
    key = content_hash(repr((path, place and place.file)).encode())
    taken = Path(tempfile.gettempdir(), f"kettle-receipt-{key}")
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(_RECEIPT_MARK)) != _RECEIPT_MARK:
                return None
            write_atomically(taken, file.read())
        path.unlink(missing_ok=True)
    elif not taken.exists():
        return None
    return [
        Unit(name, text, is_for_gpu, tuple(flags), tuple(map(tuple, headers)))
        for name, text, is_for_gpu, flags, headers in json.loads(taken.read_bytes())
    ]
