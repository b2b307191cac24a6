"""The one path of every launch, Triton, HIP, CUDA or aiter: record it, then run, emulate or skip.

A hook says what a launch is and what could run it here. This module decides, and keeps the trace.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NoReturn

from harness import trace
from harness.emulate.checks import limits, sampling
from harness.emulate.threads.device import DEVICE
from harness.findings import Finding, Place
from harness.offtarget import devices, work


class NotCovered(NotImplementedError):
    """A stand-in was asked for something that it cannot do, and has reported that."""


@dataclass(frozen=True)
class Request:
    """A launch as a hook hands it over."""

    launch: trace.Launch
    place: Place | None = None
    bounds: limits.Bounds | None = None
    """None where the shape is not known, or not to be trusted, so that no limit is checked."""


def start(
    describe: Callable[[], Request],
    *,
    on_card: Callable[[], object] | None = None,
    emulate: Callable[[], object] | None = None,
    gap: Finding | None = None,
    stream: int | None = None,
    parameters: object = None,
) -> limits.Refusal | None:
    """Check a launch against the GPU's limits, record it, and run it in the best way offered.

    Return why the GPU refuses it, if it does: the hook fails as its own library would. `gap` says
    why there is no way to run it. `describe` may report findings, and is not called while timing.

    With no GPU it goes to the stream with this handle, or else to torch's current one. If that is
    being captured, it is recorded and run at each replay, and its node has these `parameters`.
    """
    request = describe() if is_watched() else None
    if request and request.bounds:
        refusal = limits.refusal(devices.target(), request.launch, request.bounds, request.place)
        if refusal:
            trace.current.launches.append(request.launch)
            return refusal

    def carry_out() -> None:
        if not on_card:
            sampling.skip_the_rest_if_late()
        trace.current.launches += [request.launch] if request else []
        if not (run := runs_kernels() and (on_card or emulate)):
            trace.report(*[gap] if gap and runs_kernels() else [])
            note_skipped()
            return
        trace.current.emulated |= not on_card
        run()

    if request and devices.on_cpu():
        queue = None if stream is None else DEVICE.stream_at(stream)
        work.submit(request.launch.name, carry_out, queue, parameters)
    else:
        carry_out()
    return None


def refuse(reason: Finding, error: Exception, doubt: Finding | None = None) -> NoReturn:
    """Report a launch that the board refuses, and raise the error that it raises there.

    `doubt` says why the board may run the launch after all, and so never reach a fallback.
    """
    trace.report(reason)
    vars(error).update(refusal=reason, doubt=doubt)
    raise error from None


def forgive(error: BaseException) -> None:
    """Take back a refusal whose error the submission has caught: on the board it goes on."""
    if (reason := vars(error).get("refusal")) in trace.current.findings:
        trace.current.findings.remove(reason)
        trace.report(*filter(None, [vars(error)["doubt"]]))


def abandon(reason: Finding) -> None:
    """Note that work for the GPU was left undone, so that its output holds nothing."""
    trace.report(reason)
    note_skipped()


def note_skipped() -> None:
    """Note that work was left undone on purpose, as under `kettle check`."""
    trace.current.skipped = True


def substitute(reason: Finding) -> None:
    """Note that other code did the work that the board would give to a kernel."""
    trace.report(reason)
    trace.current.emulated = True


def runs_kernels() -> bool:
    """False under `kettle check`, which records and compiles each launch but runs none."""
    return trace.mode.execute


def is_watched() -> bool:
    """False while timing: nothing is recorded, compiled for the target, poisoned or checked."""
    return trace.mode.observe


def alternative() -> trace.Alternative:
    """The order of programs and the autotune configs that the current call is to run with."""
    return trace.mode.alternative


def was_skipped() -> bool:
    """Whether a launch of the current call has not run."""
    return trace.current.skipped


@contextmanager
def recording(execute: bool | None = None, observe: bool | None = None) -> Iterator[trace.Trace]:
    """Give the launches of a block a trace of their own, and perhaps another mode."""
    mode, outer = trace.mode, trace.collect()
    before = mode.execute, mode.observe
    mode.execute = mode.execute if execute is None else execute
    mode.observe = mode.observe if observe is None else observe
    try:
        yield trace.current
    finally:
        trace.current, (mode.execute, mode.observe) = outer, before
