"""With no GPU, the one way onto a stream: for a kernel, a copy, an operator or a library's call."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any

from harness import trace
from harness.emulate.threads.captures import NOT_CAPTURED
from harness.emulate.threads.device import DEVICE
from harness.emulate.threads.graphs import Executable, Step
from harness.emulate.threads.leases import Lease, now
from harness.emulate.threads.streams import Stream, Use, Work
from harness.findings import Code, Finding, Place, Severity
from harness.offtarget.callers import running_place

SIDE_BY_SIDE = Code(
    "streams-share-memory",
    Severity.UNCHECKED,
    "Work on two streams that nothing orders uses one tensor, perhaps in different parts of it.",
    "Make the one stream wait for the other, or give each kernel a view of its own part.",
)
FREED_IN_FLIGHT = Code(
    "freed-in-flight",
    Severity.ERROR,
    "A tensor is freed while another stream may still use it, and a new one may get its memory.",
    "Keep the tensor until the streams have joined, or call its `record_stream`.",
    by_luck=True,
)
SHARED_POOL = Code(
    "graph-pool-overwritten",
    Severity.ERROR,
    "A graph's tensor is read after another graph of its pool has run, which may overwrite it.",
    "Replay the graphs in the order of their captures, clone the tensor first, or share no pool.",
    by_luck=True,
)

may_miss_records = False
"""The file's C++ calls torch's allocator itself, so a `recordStream` may have gone unseen."""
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
    graph.graph.tenant.replayed_at, graph.graph.tenant.replayed_by = now(), running_place()


def enqueue(
    name: str,
    uses: Iterable[Use],
    in_hosts_reach: Sequence[Use] = (),
    settle: Callable[[], object] | None = None,
    leases: Mapping[Lease, bool] | None = None,
) -> None:
    """Note what a task uses, and report any other stream's work that may run into it."""
    if not (place := place_of_task()) and not in_hosts_reach:
        return  # It is the problem's own, and the board waits for that.
    work = Work(name, place, uses, in_hosts_reach, settle, leases or getattr(uses, "leases", {}))
    clash = DEVICE.timeline.enqueue(work, DEVICE.stream)
    _check_leases(work)
    if not clash:
        return
    if clash.is_certain:
        finding = clash.finding(f"{name}, on another stream,", place)
    else:
        both = f"{name} and {clash.earlier.name} from {clash.earlier.place}"
        message = f"{place}: {both} may use {clash.use.name} at the same time."
        finding = SIDE_BY_SIDE(message, place, clash.earlier.place)
    _report_once(finding)


def _check_leases(work: Work) -> None:
    """Report work whose tensors may share their memory with others, on a GPU's allocator."""
    for lease, writes in work.leases.items():
        if writes:
            lease.written_at = now()
        else:
            check_not_overwritten(f"{work.place}: {work.name}", lease, work.place)
    for stream, earlier in DEVICE.timeline.beside(DEVICE.stream):
        for (own, writes), (other, wrote) in product(work.leases.items(), earlier.leases.items()):
            is_heir = other.may_pass_to(own) and stream not in other.recorded
            # Only a replay can use a tensor that was freed before the other was made.
            if (writes or wrote) and (is_heir or own.may_pass_to(other)):
                first = f"{earlier.name} from {earlier.place}, on another stream, may still use"
                message = (
                    f"{work.place}: {work.name} uses {own.name} while {first} {other.name}."
                    " One was freed before the other was made, so they may share memory."
                )
                code = SIDE_BY_SIDE if may_miss_records else FREED_IN_FLIGHT
                _report_once(code(message, work.place, earlier.place))
                return


def check_not_overwritten(reader: str, lease: Lease, place: Place | None = None) -> None:
    if other := lease.overwriter():
        cause = f"the replay at {other.replayed_by} may have overwritten"
        message = f"{reader} reads {lease.name} that {cause}, since the two graphs share a pool."
        _report_once(SHARED_POOL(message, place, other.replayed_by))


def _report_once(finding: Finding) -> None:
    # Code that was not run here may have held a wait, or written the tensor.
    if not trace.current.skipped and all(x.code != finding.code for x in trace.current.findings):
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
