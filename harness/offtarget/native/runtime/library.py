"""One copy of the vendor's runtime library, as the submission's host code calls it.

A method `on_some_name` answers `cudaSomeName`, `hipSomeName` and `cuSomeName`. cuBLAS and
cuSOLVER are in `blas`. Any other call is `unchecked` by name.
"""

import ctypes
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from harness import trace
from harness.code.symbols import qualified_name
from harness.emulate.threads.program import Unmodelled
from harness.offtarget import devices, launch
from harness.offtarget.native import blas, codes
from harness.offtarget.native.driver_queries import DRIVER_VERSION
from harness.offtarget.native.runtime import host_memory
from harness.offtarget.native.runtime.answers import as_the_runtime
from harness.offtarget.native.runtime.code_objects import CodeObjects
from harness.offtarget.native.runtime.copies import MemoryCalls
from harness.offtarget.native.runtime.graphs import GraphCalls
from harness.offtarget.native.runtime.hints import HintCalls
from harness.offtarget.native.runtime.hiprtc import Hiprtc
from harness.offtarget.native.runtime.kernels import LoadedCode
from harness.offtarget.native.runtime.launching import KernelCalls
from harness.offtarget.native.runtime.queueing import StreamCalls
from harness.offtarget.native.runtime.signatures import (
    Int,
    Refused,
    Status,
    c_type_of,
    read_text,
    write,
)
from harness.offtarget.native.runtime.tensor_maps import TensorMapCalls
from harness.runners import image_of

_CHANGES_NOTHING = re.compile(
    r"RegisterFatBinaryEnd|UnregisterFatBinary|(Func|Device)Set(CacheConfig|SharedMemConfig)"
    r"|Init|Profiler(Start|Stop)"
)
_ONLY_ASKS = re.compile(r"Register|Configuration|Error|GetDevice|Occupancy|Attribute")
_AS_THE_DRIVERS = (
    *("module_", "mem_", "ctx_", "event_", "tensor_map_"),
    *("stream_synchronize", "stream_wait_event"),
    *("stream_begin_capture", "stream_end_capture", "stream_is_capturing", "stream_destroy"),
    *("graph_create", "graph_destroy", "graph_exec_destroy", "graph_instantiate", "graph_launch"),
    *("graph_add_child_graph_node", "graph_add_empty_node", "graph_get_nodes", "graph_upload"),
    "graph_node_get_type",
)
"""The driver's calls that have the runtime's or HIP's arguments under the same name."""
_DRIVERS_NAMES = {
    "stream_create": "stream_create_with_flags",
    "launch_kernel": "module_launch_kernel",
    "func_set_attribute": "module_set_attribute",
    "graph_memcpy_node_get_params": "graph_read_drivers_copy",
    "graph_exec_memcpy_node_set_params": "graph_exec_set_drivers_copy",
    **dict.fromkeys(("get_error_string", "get_error_name"), "write_error_text"),
}
_TEXTS = {status.value: ctypes.create_string_buffer(status.text.encode()) for status in Status}
_hiprtc = Hiprtc()
_code_objects = CodeObjects(_hiprtc)


class LastError:
    """The error that a runtime keeps until it is read."""

    def __init__(self, is_torchs: bool) -> None:
        self.is_torchs = is_torchs
        self.refused: Refused | None = None

    @property
    def status(self) -> int:
        return self.refused.status if self.refused else Status.NO_ERROR

    def after_call(self) -> None:
        """Report an error that the call has left unread, if that is sure to matter."""
        refused = self.refused
        if not refused:
            return
        if self.is_torchs:
            self.refused, finding = None, refused.finding
            if finding.code == codes.HIP_BAD_MODULE.name:
                text = Status(refused.status).text
                reason = (
                    f"it leaves HIP's error `{text}` unread, which torch may raise on the board"
                )
                trace.report(codes.not_run(f"{reason}. Call hipGetLastError after a failed load"))
            elif finding not in trace.current.findings:
                trace.current.refusals = [x for x in trace.current.refusals if x != finding]
                raised = "Nothing reads the error, so torch raises it at its next launch."
                trace.report(replace(finding, message=f"{finding.message} {raised}"))
        elif not launch.runs_kernels() and not refused.is_harmless:
            self.refused = None
            # No result will show whether it mattered. An older one may be another file's.
            trace.report(*[x for x in trace.current.refusals if x == refused.finding][:1])


_TORCHS_ERROR = LastError(is_torchs=True)


class Runtime:
    def __init__(self, device_code: dict[str, LoadedCode], is_torchs: bool) -> None:
        """`device_code` is the library's, by tag. `nvcc -shared` links a runtime of its own."""
        self._error = _TORCHS_ERROR if is_torchs else LastError(is_torchs=False)
        self._parts = (
            self,
            kernel_calls := KernelCalls(device_code),
            GraphCalls(kernel_calls),
            MemoryCalls(),
            HintCalls(),
            TensorMapCalls(),
            StreamCalls(),
            _code_objects,
            _hiprtc,
        )
        self._functions: dict[str, Any] = {}

    def function(self, symbol: str) -> Any:
        """Return the C function that answers a call, with that call's own signature."""
        if symbol not in self._functions:
            method = self._method(symbol)
            self._functions[symbol] = c_type_of(method)(
                lambda *words: self._answer(symbol, method, words)
            )
        return self._functions[symbol]

    def after_call(self) -> None:
        _hiprtc.has_just_failed = False
        self._error.after_call()

    def on_get_device(self, out: int) -> None:
        write("i", out, 0)

    def on_get_device_count(self, out: int) -> None:
        write("i", out, 1)

    def on_driver_get_version(self, out: int) -> None:
        if devices.target().vendor == "amd":
            raise Unmodelled("hipDriverGetVersion")
        write("i", out, DRIVER_VERSION)

    def on_runtime_get_version(self, out: int) -> None:
        if not (release := image_of(trace.mode.gpu).versions.get("cuda")):
            raise Unmodelled("hipRuntimeGetVersion")
        major, minor = map(int, release.split("."))
        write("i", out, 1000 * major + 10 * minor)

    def on_set_device(self, device: Int) -> None:
        if device:
            reason = f"device {device} is chosen, and the board has only device 0"
            raise Refused(Status.INVALID_DEVICE_ORDINAL, codes.bad_call(reason))

    def on_peek_at_last_error(self) -> int:
        return self._error.status

    def on_get_last_error(self) -> int:
        status, self._error.refused = self._error.status, None
        return status

    def on_get_error_string(self, status: Int) -> int:
        return ctypes.addressof(_TEXTS.get(status, _TEXTS[Status.INVALID_ARGUMENT]))

    on_get_error_name = on_get_error_string

    def on_write_error_text(self, status: Int, out: int) -> None:
        write("Q", out, self.on_get_error_string(status))

    def on_get_driver_entry_point(self, name: int, out: int, _flags: int, outcome: int) -> None:
        write("Q", out, ctypes.cast(self.function(read_text(name)), ctypes.c_void_p).value or 0)
        if outcome:
            write("i", outcome, 0)

    def on_get_driver_entry_point_by_version(
        self, name: int, out: int, _version: int, flags: int, outcome: int
    ) -> None:
        self.on_get_driver_entry_point(name, out, flags, outcome)

    def _method(self, symbol: str) -> Callable[..., int | None]:
        if of_a_library := blas.function_for(symbol):
            return of_a_library
        name = re.sub(r"^_*(cuda|hip|cu)(?=[A-Z])|(_v\d)?(_spt|_ptsz|_ptds)?$", "", symbol)
        if _CHANGES_NOTHING.fullmatch(name):
            return lambda: None
        name = re.sub("(?<=.)(?=[A-Z])", "_", name).lower()
        if re.match("cu[A-Z]", symbol):
            name = _DRIVERS_NAMES.get(name, name if name.startswith(_AS_THE_DRIVERS) else "")
        methods = (getattr(part, f"on_{name}", None) for part in self._parts)

        def unknown() -> None:
            raise Unmodelled(qualified_name(symbol) if symbol.startswith("_Z") else symbol)

        return next(filter(None, methods), unknown)

    def _answer(self, symbol: str, method: Callable[..., int | None], words: tuple) -> int:
        """No exception can pass through the host code, so it is told that all went well."""
        try:
            with as_the_runtime():
                return method(*words) or Status.NO_ERROR
        except Refused as refused:
            trace.current.refusals.append(refused.finding)
            if not re.match("cu(blas|solver)?[A-Z]", symbol):  # Only the runtime keeps an error.
                self._error.refused = refused
            return refused.status
        except Exception as error:
            launch.abandon(codes.not_run(f"Kettle failed in {symbol} with {error!r}"))
        finally:
            if not _ONLY_ASKS.search(symbol):
                host_memory.guard()
        return Status.NO_ERROR
