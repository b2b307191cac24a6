"""The runtime's streams and events, and what it means to put work on one."""

from collections.abc import Callable, Sequence

from harness.emulate.threads.device import DEVICE
from harness.emulate.threads.leases import Lease
from harness.emulate.threads.program import Unmodelled
from harness.emulate.threads.streams import Event, Stream, Use
from harness.offtarget import work
from harness.offtarget.native import codes
from harness.offtarget.native.runtime.signatures import Refused, Status, Unsigned, write
from harness.offtarget.torch import allocator, own_timing

_NON_BLOCKING = 1
_LEAST_PRIORITY, _GREATEST_PRIORITY = 0, -5

_moments: dict[int, int] = {}
"""When each event was last recorded."""


def enqueue(name: str, uses: Sequence[Use], settle: Callable[[], object] | None = None) -> None:
    """Note what native code's work uses, of which the host can reach all but the GPU's own."""
    on_gpu = [one for one in DEVICE.memory.allocations() if one.side == "gpu"]
    in_hosts_reach, leases = [], dict[Lease, bool]()
    for use in uses:
        if not (home := next((x for x in on_gpu if 0 <= use.address - x.address < x.bytes), None)):
            in_hosts_reach.append(use)
        elif lease := allocator.lease_of(DEVICE.memory.storage_of(home)):
            leases[lease] = use.writes or leases.get(lease, False)
    work.enqueue(name, uses, in_hosts_reach, settle, leases)


def wait_for(awaited: Stream | Event | None) -> None:
    """Have the host wait for a stream, an event or the whole GPU."""
    DEVICE.synchronise("a call of the runtime", awaited)


class StreamCalls:
    def on_device_synchronize(self) -> None:
        wait_for(None)

    on_ctx_synchronize = on_device_synchronize

    # These two answer queries.cpp, which stands in for torch's own C++.
    def on_torch_current_stream(self) -> int:
        return DEVICE.handle_of(DEVICE.stream)

    def on_torch_set_stream(self, stream: int) -> None:
        DEVICE.stream = DEVICE.stream_at(stream)

    def on_stream_create(self, out: int) -> None:
        self.on_stream_create_with_flags(out, 0)

    def on_stream_create_with_flags(self, out: int, flags: Unsigned) -> None:
        write("Q", out, DEVICE.handle_of(Stream(follows_default=not flags & _NON_BLOCKING)))

    def on_device_get_stream_priority_range(self, least: int, greatest: int) -> None:
        for out, priority in ((least, _LEAST_PRIORITY), (greatest, _GREATEST_PRIORITY)):
            if out:
                write("i", out, priority)

    def on_stream_synchronize(self, stream: int) -> None:
        wait_for(DEVICE.stream_at(stream))

    def on_stream_wait_event(self, stream: int, event: int, flags: Unsigned) -> None:
        if flags:
            raise Unmodelled("a graph's wait for an outside event")
        DEVICE.make_wait(DEVICE.stream_at(stream), _event_at(event))

    def on_event_create(self, out: int) -> None:
        write("Q", out, DEVICE.handle_of(Event()))

    def on_event_record(self, event: int, stream: int) -> None:
        DEVICE.record(_event_at(event), DEVICE.stream_at(stream))
        _moments[event] = own_timing.now()

    def on_event_synchronize(self, event: int) -> None:
        wait_for(_event_at(event))

    def on_event_elapsed_time(self, out: int, start: int, end: int) -> None:
        if not {start, end} <= set(_moments):
            reason = "an event is timed that was never recorded"
            raise Refused(Status.INVALID_RESOURCE_HANDLE, codes.bad_call(reason))
        write("f", out, own_timing.elapsed_ms(_moments[start], _moments[end]))

    def on_event_destroy(self, handle: int) -> None:
        DEVICE.forget(handle)
        _moments.pop(handle, None)

    def on_stream_query(self, stream: int) -> Status:
        return _progress_of(DEVICE.stream_at(stream))

    def on_event_query(self, event: int) -> Status:
        return _progress_of(_event_at(event))

    on_event_create_with_flags, on_event_record_with_flags = on_event_create, on_event_record
    on_stream_create_with_priority = on_stream_create_with_flags
    on_stream_destroy = on_event_destroy


def _progress_of(asked: Stream | Event) -> Status:
    return Status.NO_ERROR if DEVICE.has_ended(asked) else Status.DEVICE_NOT_READY


def _event_at(handle: int) -> Event:
    if not (event := DEVICE.find(handle, Event)):
        raise Refused(Status.INVALID_RESOURCE_HANDLE, codes.bad_call("an event was never created"))
    return event
