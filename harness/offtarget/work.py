"""With no GPU, the one way onto a stream: for a kernel, a copy, an operator or a library's call."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from harness import trace
from harness.emulate.threads.captures import NOT_CAPTURED
from harness.emulate.threads.device import DEVICE
from harness.emulate.threads.graphs import Executable, Step
from harness.emulate.threads.streams import Stream, Use, Work
from harness.findings import Code, Place, Severity
from harness.offtarget.callers import running_place

SIDE_BY_SIDE = Code(
    "streams-share-memory",
    Severity.UNCHECKED,
    "Work on two streams that nothing orders uses one tensor, perhaps in different parts of it.",
    "Make the one stream wait for the other, or give each kernel a view of its own part.",
)

_captured_at: Place | None = None


def submit(
    name: str, task: Callable[[], object], stream: Stream | None = None, parameters: Any = None
) -> None:
    """Do a task on a stream, by default the current one, or record it if that is being captured."""
    stream = stream or DEVICE.stream
    if DEVICE.captures.of(stream):
        task = partial(_as_of, running_place(), task)
    else:
        for capture in DEVICE.captures.active:
            place = running_place()
            which = "the default" if stream is DEVICE.timeline.default else "another"
            missed = f"{name} goes to {which} stream, so the graph does not replay it"
            capture.graph.missed.append(NOT_CAPTURED(f"{place}: {missed}.", place))
    DEVICE.submit(Step(task, parameters=parameters), stream)


def replay(graph: Executable, stream: Stream) -> None:
    trace.current.refusals += graph.graph.missed[:1]
    submit("a graph", lambda: DEVICE.launch(graph, DEVICE.stream), stream)


def enqueue(
    name: str,
    uses: Iterable[Use],
    in_hosts_reach: Sequence[Use] = (),
    settle: Callable[[], object] | None = None,
) -> None:
    """Note what a task uses, and report any other stream's work that may run into it."""
    if not (place := place_of_task()) and not in_hosts_reach:
        return  # It is the problem's own, and the board waits for that.
    clash = DEVICE.timeline.enqueue(Work(name, place, uses, in_hosts_reach, settle), DEVICE.stream)
    # Code that was not run here may have held the wait.
    if not clash or trace.current.skipped:
        return
    if clash.is_certain:
        finding = clash.finding(f"{name}, on another stream,", place)
    else:
        both = f"{name} and {clash.earlier.name} from {clash.earlier.place}"
        message = f"{place}: {both} may use {clash.use.name} at the same time."
        finding = SIDE_BY_SIDE(message, place, clash.earlier.place)
    if all(known.code != finding.code for known in trace.current.findings):
        trace.report(finding)


def place_of_task() -> Place | None:
    """Return the line that the running task comes from. In a replay, that is the capture's."""
    return _captured_at or running_place()


def _as_of(place: Place | None, task: Callable[[], object]) -> None:
    global _captured_at
    outer, _captured_at = _captured_at, place
    try:
        task()
    finally:
        _captured_at = outer
