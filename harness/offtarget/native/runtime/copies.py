"""The runtime's calls that allocate, fill and copy memory."""

import ctypes
from collections.abc import Callable
from functools import partial

from harness import trace
from harness.emulate.checks import faults
from harness.emulate.threads.codes import WRONG_SIDE
from harness.emulate.threads.device import DEVICE
from harness.emulate.threads.graphs import Copy
from harness.emulate.threads.memory import Allocation, Side
from harness.emulate.threads.program import Unmodelled
from harness.emulate.threads.streams import Use
from harness.offtarget import devices, launch, work
from harness.offtarget.callers import running_place
from harness.offtarget.native import codes
from harness.offtarget.native.runtime import kernels
from harness.offtarget.native.runtime.queueing import enqueue
from harness.offtarget.native.runtime.signatures import Int, Refused, Status, write
from harness.offtarget.torch import graph_memory

TO_DEVICE, FROM_DEVICE, ON_DEVICE = 1, 2, 3
_COPIED_UNDER_CHECK = 1 << 20
_PITCH_BYTES = 512
_MOST_ROWS = 1 << 15


class MemoryCalls:
    def on_malloc(self, out: int, size: int) -> None:
        DEVICE.captures.allow_unsafe_call("cudaMalloc")
        _allocate(out, size, "gpu")

    def on_malloc_async(self, out: int, size: int) -> None:
        _allocate(out, size, "gpu")

    def on_malloc_pitch(self, out: int, pitch: int, width: int, height: int) -> None:
        write("Q", pitch, padded := -(-width // _PITCH_BYTES) * _PITCH_BYTES)
        self.on_malloc(out, padded * height)

    def on_mem_get_info(self, free: int, total: int) -> None:
        for out in (free, total):
            write("Q", out, devices.target().card.memory_bytes)

    def on_pointer_get_attributes(self, out: int, address: int) -> None:
        if (side := _side_of(address)) == "both" or devices.target().vendor == "amd":
            raise Unmodelled("the attributes of a pointer to pinned, managed or HIP's memory")
        write("iiQQ", out, *((0, -2, 0, address) if side == "host" else (2, 0, address, 0)))

    def on_malloc_host(self, out: int, size: int) -> None:
        DEVICE.captures.allow_unsafe_call("allocating pinned or managed memory")
        _allocate(out, size, "both")

    def on_free(self, address: int) -> None:
        if address:
            DEVICE.captures.allow_unsafe_call("cudaFree")
            DEVICE.timeline.synchronise()
            _free(address)

    def on_free_async(self, address: int, stream: int) -> None:
        # A graph's own allocation has the same address in each replay.
        if address and not DEVICE.captures.of(queue := DEVICE.stream_at(stream)):
            allocation, buffer = _free(address)
            use = Use(address, allocation.bytes, True, allocation.name)
            # The buffer lives on, so that no other allocation gets the address meanwhile.
            work.submit("a free", partial(work.enqueue, "a free", [use], (), lambda: buffer), queue)

    def on_host_get_device_pointer(self, out: int, address: int) -> None:
        write("Q", out, address)

    def on_memset(self, address: int, value: Int, size: int) -> None:
        self.on_memset_async(address, value, size, 0)

    def on_memset_async(self, address: int, value: Int, size: int, stream: int) -> None:
        use = _use_of(address, size, "a memset", writes=True, on_device=True)

        def fill() -> None:
            if use and _moves_data(size):
                enqueue("a memset", [use])
                ctypes.memset(address, value % 256, size)

        _submit("a memset", fill, stream, address)

    def on_memcpy(self, to: int, source: int, size: int, kind: Int) -> None:
        copy(to, source, size, kind, None)

    def on_memcpy_async(self, to: int, source: int, size: int, kind: Int, stream: int) -> None:
        copy(to, source, size, kind, stream)

    def on_memset2_d(self, address: int, pitch: int, value: Int, width: int, height: int) -> None:
        self.on_memset2_d_async(address, pitch, value, width, height, 0)

    def on_memset2_d_async(
        self, address: int, pitch: int, value: Int, width: int, height: int, stream: int
    ) -> None:
        for row, size in _rows(width, height, pitch):
            self.on_memset_async(address + row * pitch, value, size, stream)

    def on_memcpy2_d(
        self, to: int, to_pitch: int, source: int, pitch: int, width: int, height: int, kind: Int
    ) -> None:
        for row, size in _rows(width, height, to_pitch, pitch):
            copy(to + row * to_pitch, source + row * pitch, size, kind, None)

    def on_memcpy2_d_async(
        self,
        to: int,
        to_pitch: int,
        source: int,
        pitch: int,
        width: int,
        height: int,
        kind: Int,
        stream: int,
    ) -> None:
        for row, size in _rows(width, height, to_pitch, pitch):
            copy(to + row * to_pitch, source + row * pitch, size, kind, stream)

    on_mem_alloc = on_malloc
    on_host_alloc = on_host_malloc = on_malloc_managed = on_malloc_host
    on_free_host = on_host_free = on_mem_free = on_free


def copy(to: int, source: int, size: int, kind: int, stream: int | None) -> None:
    """Copy memory. With no stream it is the blocking call."""
    if kind not in (TO_DEVICE, ON_DEVICE):
        kernels.note_read_back()
    uses = [
        _use_of(to, size, "a copy", writes=True, on_device=kind in (TO_DEVICE, ON_DEVICE)),
        _use_of(source, size, "a copy", writes=False, on_device=kind in (FROM_DEVICE, ON_DEVICE)),
    ]
    to_side, source_side = _side_of(to), _side_of(source)
    # Pageable memory is staged before the call returns, so a copy from it is done with it.
    in_flight = [use for use in (uses[:1] if source_side == "host" else uses) if use]

    def move() -> None:
        if in_flight and _moves_data(size):
            enqueue("a copy", in_flight)
            ctypes.memmove(to, source, size)

    _submit("a copy", move, stream or 0, to, source, as_node=Copy(to, source, size))
    queue, stays_on_gpu = DEVICE.stream_at(stream or 0), {to_side, source_side} <= {"gpu", None}
    waits = to_side == "host" or (stream is None and not stays_on_gpu)
    if waits and not DEVICE.captures.of(queue):
        DEVICE.timeline.synchronise(queue)


def _rows(width: int, height: int, *pitches: int) -> list[tuple[int, int]]:
    """Return the first row and the size of each piece of a matrix that has no gap."""
    if width > min(pitches):
        reason = f"rows of {width:,} bytes are given a pitch of {min(pitches):,}"
        raise Refused(Status.INVALID_PITCH_ARGUMENT, codes.bad_call(reason))
    if width == max(pitches):
        return [(0, width * height)]
    if height > _MOST_ROWS:
        raise Unmodelled(f"a copy or a memset of over {_MOST_ROWS:,} rows with gaps")
    return [(row, width) for row in range(height)]


def _submit(
    name: str, task: Callable[[], None], stream: int, *addresses: int, as_node: Copy | None = None
) -> None:
    queue = DEVICE.stream_at(stream)
    graph_memory.hold_addresses((x.to_bytes(8, "little") for x in addresses), queue)
    work.submit(name, task, queue, as_node)


def _free(address: int) -> tuple[Allocation, object]:
    if not (freed := DEVICE.memory.free(address)):
        reason = "memory is freed that is not an allocation's start"
        raise Refused(Status.INVALID_ARGUMENT, codes.bad_call(reason))
    return freed


def _allocate(out: int, size: int, side: Side) -> None:
    gpu = devices.target()
    if side == "gpu" and size > gpu.card.memory_bytes:
        reason = f"{size:,} bytes are asked for, which is more than the {gpu.name} has"
        raise Refused(Status.OUT_OF_MEMORY, codes.bad_call(reason))
    write("Q", out, DEVICE.memory.allocate(size, side))


def _side_of(address: int) -> Side | None:
    return allocation.side if (allocation := DEVICE.memory.holding(address)) else "host"


def _use_of(address: int, size: int, who: str, writes: bool, on_device: bool) -> Use | None:
    """Return a use of a range that lies in one allocation. The host's own is taken on trust."""
    if not _moves_data(size):
        return None
    allocation, place = DEVICE.memory.holding(address), running_place()
    action = f"{place}: {who} {'writes' if writes else 'reads'}"
    if on_device and _side_of(address) == "host":
        finding = WRONG_SIDE(f"{action} memory that is not the GPU's.", place)
    elif allocation and (excess := address + size - allocation.address - allocation.bytes) > 0:
        code = faults.STRAY_WRITE if writes else faults.STRAY_READ_USED
        finding = code(f"{action} {excess:,} bytes past the end of {allocation.name}.", place)
    else:
        return Use(address, size, writes, allocation.name if allocation else "memory")
    trace.report(finding)
    launch.note_skipped()
    raise Refused(Status.INVALID_ARGUMENT, finding)


def _moves_data(size: int) -> bool:
    """Under `check` tensors are only outlines, but a small copy may set a constant for later."""
    if launch.runs_kernels():
        return size > 0 and not launch.was_skipped()
    return 0 < size <= _COPIED_UNDER_CHECK
