"""The runtime's calls that allocate, fill and copy memory."""

import ctypes

from harness import trace
from harness.emulate.checks import faults
from harness.emulate.threads.codes import WRONG_SIDE
from harness.emulate.threads.device import DEVICE
from harness.emulate.threads.memory import Side
from harness.emulate.threads.streams import Use
from harness.offtarget import devices, launch
from harness.offtarget.callers import running_place
from harness.offtarget.native import codes
from harness.offtarget.native.runtime import kernels
from harness.offtarget.native.runtime.queueing import enqueue, wait_for
from harness.offtarget.native.runtime.signatures import Int, Refused, Status, write

TO_DEVICE, FROM_DEVICE, ON_DEVICE = 1, 2, 3
_COPIED_UNDER_CHECK = 1 << 20


class MemoryCalls:
    def on_malloc(self, out: int, size: int) -> None:
        _allocate(out, size, "gpu")

    def on_malloc_host(self, out: int, size: int) -> None:
        _allocate(out, size, "both")

    def on_free(self, address: int) -> None:
        if address:
            wait_for(None)
            self.on_free_async(address)

    def on_free_async(self, address: int) -> None:
        if address and not DEVICE.memory.free(address):
            reason = "memory is freed that is not an allocation's start"
            raise Refused(Status.INVALID_ARGUMENT, codes.bad_call(reason))

    def on_host_get_device_pointer(self, out: int, address: int) -> None:
        write("Q", out, address)

    def on_memset(self, address: int, value: Int, size: int) -> None:
        self.on_memset_async(address, value, size, 0)

    def on_memset_async(self, address: int, value: Int, size: int, stream: int) -> None:
        if _moves_data(size):
            use = _use_of(address, size, "a memset", writes=True, on_device=True)
            enqueue("a memset", [use], DEVICE.stream_at(stream))
            ctypes.memset(address, value % 256, size)

    def on_memcpy(self, to: int, source: int, size: int, kind: Int) -> None:
        copy(to, source, size, kind, None)

    def on_memcpy_async(self, to: int, source: int, size: int, kind: Int, stream: int) -> None:
        copy(to, source, size, kind, stream)

    on_malloc_async = on_mem_alloc = on_malloc
    on_host_alloc = on_host_malloc = on_malloc_managed = on_malloc_host
    on_free_host = on_host_free = on_mem_free = on_free


def copy(to: int, source: int, size: int, kind: int, stream: int | None) -> None:
    """Copy memory. With no stream it is the blocking call."""
    if kind not in (TO_DEVICE, ON_DEVICE):
        kernels.note_read_back()
    if not _moves_data(size):
        return
    uses = [
        _use_of(to, size, "a copy", writes=True, on_device=kind in (TO_DEVICE, ON_DEVICE)),
        _use_of(source, size, "a copy", writes=False, on_device=kind in (FROM_DEVICE, ON_DEVICE)),
    ]
    to_side, source_side = _side_of(to), _side_of(source)
    queue = DEVICE.stream_at(stream or 0)
    # Pageable memory is staged before the call returns, so a copy from it is done with it.
    enqueue("a copy", uses[:1] if source_side == "host" else uses, queue)
    ctypes.memmove(to, source, size)
    stays_on_gpu = {to_side, source_side} <= {"gpu", None}
    if to_side == "host" or (stream is None and not stays_on_gpu):
        wait_for(queue)


def _allocate(out: int, size: int, side: Side) -> None:
    gpu = devices.target()
    if side == "gpu" and size > gpu.card.memory_bytes:
        reason = f"{size:,} bytes are asked for, which is more than the {gpu.name} has"
        raise Refused(Status.OUT_OF_MEMORY, codes.bad_call(reason))
    write("Q", out, DEVICE.memory.allocate(size, side))


def _side_of(address: int) -> Side | None:
    return allocation.side if (allocation := DEVICE.memory.holding(address)) else "host"


def _use_of(address: int, size: int, who: str, writes: bool, on_device: bool) -> Use:
    """Return a use of a range that lies in one allocation. The host's own is taken on trust."""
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
