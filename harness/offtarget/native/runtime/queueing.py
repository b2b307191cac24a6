"""The runtime's streams and events, and what it means to put work on one."""

from collections.abc import Sequence

from harness import trace
from harness.emulate.threads.device import DEVICE
from harness.emulate.threads.program import Unmodelled
from harness.emulate.threads.streams import Event, Stream, Use, Work
from harness.findings import Code, Severity
from harness.offtarget import launch
from harness.offtarget.callers import running_place
from harness.offtarget.native import codes
from harness.offtarget.native.runtime.signatures import Refused, Status, Unsigned, write
from harness.offtarget.torch import capture, streams

NOT_CAPTURED = Code(
    "not-captured",
    Severity.ERROR,
    "The board captures the call in a graph, and native code waits or uses the default stream.",
    "Do not synchronise, and launch where torch's own kernels go.",
)
_NON_BLOCKING = 1


def enqueue(name: str, uses: Sequence[Use], stream: Stream) -> None:
    """Put work on a stream, and report any other stream's work that may run into it."""
    place = running_place()
    if capture.is_active() and stream is DEVICE.timeline.default:
        missed = "goes to the default stream, so the board's graph does not replay it"
        trace.report(NOT_CAPTURED(f"{place}: {name} {missed}.", place))
    if stream is DEVICE.timeline.default:  # Every other stream that can be made here waits for it.
        on_gpu = {one.address for one in DEVICE.memory.allocations() if one.side == "gpu"}
        uses = [use for use in uses if use.address not in on_gpu]
    if not (clash := DEVICE.timeline.enqueue(Work(name, place, uses), stream)):
        return
    if clash.use.is_whole or clash.earlier_use.is_whole:
        trace.report(clash.finding(name, place))
    else:
        both = f"{name} and {clash.earlier.name} use {clash.use.name} from two streams at once"
        launch.abandon(codes.not_run(f"at {place} {both}", place=place))


def wait_for(awaited: Stream | Event | None) -> None:
    """Have the host wait for a stream, an event or the whole GPU."""
    if capture.is_active():
        place = running_place()
        finding = NOT_CAPTURED(
            f"{place}: host code waits for the GPU, which ends the capture.", place
        )
        trace.report(finding)
        raise Refused(Status.OPERATION_NOT_PERMITTED_WHEN_CAPTURING, finding)
    DEVICE.timeline.synchronise(awaited)


class StreamCalls:
    def on_device_synchronize(self) -> None:
        wait_for(None)

    on_ctx_synchronize = on_device_synchronize

    def on_torch_current_stream(self) -> int:
        """Answer queries.cpp, which stands in for torch's own C++."""
        return DEVICE.handle_of(streams.current().on_device)

    def on_stream_create(self, out: int) -> None:
        write("Q", out, DEVICE.handle_of(Stream()))

    def on_stream_create_with_flags(self, out: int, flags: Unsigned) -> None:
        if flags & _NON_BLOCKING:  # torch's operators run beside it, and no stream holds those.
            raise Unmodelled("a non-blocking stream")
        self.on_stream_create(out)

    def on_stream_synchronize(self, stream: int) -> None:
        wait_for(DEVICE.stream_at(stream))

    def on_stream_wait_event(self, stream: int, event: int) -> None:
        DEVICE.timeline.make_wait(DEVICE.stream_at(stream), _event_at(event))

    def on_event_create(self, out: int) -> None:
        write("Q", out, DEVICE.handle_of(Event()))

    def on_event_record(self, event: int, stream: int) -> None:
        DEVICE.timeline.record(_event_at(event), DEVICE.stream_at(stream))

    def on_event_synchronize(self, event: int) -> None:
        wait_for(_event_at(event))

    def on_event_destroy(self, handle: int) -> None:
        DEVICE.forget(handle)

    # A query says that the work has ended, which makes that so.
    on_stream_query, on_event_query = on_stream_synchronize, on_event_synchronize
    on_event_create_with_flags, on_event_record_with_flags = on_event_create, on_event_record
    on_stream_destroy = on_event_destroy


def _event_at(handle: int) -> Event:
    if not (event := DEVICE.find(handle, Event)):
        raise Refused(Status.INVALID_RESOURCE_HANDLE, codes.bad_call("an event was never created"))
    return event
