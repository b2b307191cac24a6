"""`breakpoint()` in a submission: in its host code, and in a Triton kernel that a CPU runs.

The debugger writes where the submission does, and asks the command for each line of input.
"""

import inspect
import os
import pdb
import sys
from bdb import BdbQuit
from types import FrameType, ModuleType
from typing import Any

import triton
import triton.language as tl

from harness import overtime, trace
from harness.emulate.tiles.walker import Walker
from harness.evaluate.codes import BREAKPOINT
from harness.evaluate.process import terminal
from harness.findings import Place
from harness.offtarget import devices
from harness.offtarget.callers import running_place

_RUNNER = os.getpid()


def install(module: ModuleType) -> None:
    """Give a submission that is about to run a `breakpoint` that works here."""
    vars(module)["breakpoint"] = _breakpoint
    pdb.set_trace = sys.breakpointhook = _breakpoint
    Walker.uses_replays = False  # A replay hides the variables that it does not read.
    # Only the compiler sees a kernel's breakpoint on a GPU, so no cache may stand in for it.
    triton.knobs.compilation.always_compile = True


def _breakpoint(*_: Any, _semantic: Any = None, _generator: Any = None, **__: Any) -> None:
    if isinstance(_generator, Walker):
        _stop_in_kernel(_generator)
    elif _generator:
        advice = "" if devices.on_cpu() else " To stop there, set CUDA_VISIBLE_DEVICES= as well."
        _report(running_place(), "launches a kernel that calls", advice)
    else:
        _report(running_place(), "calls")
        if _can_stop() and (frame := inspect.currentframe()):
            _Debugger().set_trace(frame.f_back)


_breakpoint.__triton_builtin__ = True  # type: ignore[attr-defined]


def _report(place: Place | None, does: str, advice: str = "") -> None:
    message = f"{place or 'the file'} {does} breakpoint(), which raises on the board.{advice}"
    trace.report(BREAKPOINT(message, place))


def _can_stop() -> bool:
    return terminal.is_attached() and os.getpid() == _RUNNER and not _Debugger.has_quit


class _Debugger(pdb.Pdb):
    has_quit = False

    def __init__(self) -> None:
        super().__init__(stdin=self, stdout=sys.stdout, skip=["harness.*"], nosigint=True)  # type: ignore[arg-type]

    def readline(self) -> str:
        with overtime.excused():
            return terminal.read_line() + "\n"

    def set_quit(self) -> None:
        _Debugger.has_quit = True
        super().set_quit()


class _KernelDebugger(_Debugger):
    def stop_at(self, frame: FrameType) -> None:
        self.reset()
        self.botframe = frame
        self.interaction(frame, None)

    def do_step(self, _: str) -> None:
        self.message("A kernel cannot be stepped through. Add another breakpoint(), and continue.")

    do_s = do_n = do_next = do_r = do_return = do_unt = do_until = do_step  # type: ignore[assignment]


def _stop_in_kernel(walker: Walker) -> None:
    """Open the debugger on a frame that has the kernel's line, and its tiles as numpy arrays."""
    walker.recorder.give_up()
    if not _can_stop():
        return
    running, where = walker.frames[-1], walker.builder.site.where
    tiles = {name: _readable(value, walker) for name, value in running.locals.items()}
    print(f"program {walker.builder.grid_idx}")
    kernel = running.source.function.fn.__code__
    code = compile("\n" * (where.line - 1) + "__stop__(__frame__())", kernel.co_filename, "exec")
    helpers = {"__stop__": _KernelDebugger().stop_at, "__frame__": inspect.currentframe}
    exec(code.replace(co_name=kernel.co_name), running.source.globals | helpers | tiles, tiles)
    if _Debugger.has_quit:
        raise BdbQuit


def _readable(value: Any, walker: Walker) -> Any:
    if isinstance(value, tl.constexpr):
        return value.value
    if not isinstance(value, tl.tensor):
        return value
    if value.dtype.is_bf16() or value.dtype.is_fp8():  # numpy has only their bits
        value = walker.semantic.cast(value, tl.float32)
    values = value.handle.data.copy()
    return values if value.shape else values.item()
