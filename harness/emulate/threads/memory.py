"""Which of this process's memory stands for the GPU's. A kernel only gets bare addresses."""

import weakref
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from harness.emulate.checks.garbage import POISON

Side = Literal["gpu", "host", "both"]
"""Who can reach some memory. Both can if it is pinned or managed."""

_ALIGNMENT = 256
_MOST_HELD_BYTES = 1 << 30


@dataclass(frozen=True)
class Allocation:
    address: int
    bytes: int
    side: Side | None
    """None if nothing says which."""
    name: str
    element_bytes: int = 1


def aligned_bytes(size: int, filling: int) -> np.ndarray:
    """Return new memory that is aligned as `cudaMalloc`'s is."""
    whole = np.full(size + 2 * _ALIGNMENT, filling, np.uint8)
    return whole[-whole.ctypes.data % _ALIGNMENT :][:size]


class DeviceMemory:
    def __init__(self) -> None:
        self._lasting: dict[int, tuple[Allocation, np.ndarray | None]] = {}
        self._borrowed: dict[int, tuple[Allocation, weakref.ref[Any]]] = {}
        # A GPU's allocator leaves a freed tensor as it was, and `x.contiguous().data_ptr()`
        # counts on it.
        self._held: dict[int, Any] = {}

    def allocate(self, size: int, side: Side, filling: int = POISON) -> int:
        buffer = aligned_bytes(max(size, 1), filling)
        address = buffer.ctypes.data
        name = f"a {size:,}-byte allocation"
        self._lasting[address] = Allocation(address, len(buffer), side, name), buffer
        return address

    def free(self, address: int) -> tuple[Allocation, object] | None:
        """Return what `allocate` made at this address, and its buffer. None if it made nothing."""
        is_ours = self._lasting.get(address, (None, None))[1] is not None
        return self._lasting.pop(address) if is_ours else None

    def add_variable(self, allocation: Allocation) -> None:
        """Learn of a `__device__` variable whose address the host code has taken."""
        self._lasting[allocation.address] = allocation, None

    def borrow(self, allocation: Allocation, storage: Any) -> None:
        """Learn of a tensor's memory, for as long as its storage lives and keeps its size."""
        if allocation.address not in self._lasting:
            self._borrowed[allocation.address] = allocation, weakref.ref(storage)
            self._held[allocation.address] = storage

    def allocations(self) -> list[Allocation]:
        """Return all that are alive, and keep them so until `release`."""
        for address, (allocation, reference) in list(self._borrowed.items()):
            if (storage := reference()) is None or storage.nbytes() != allocation.bytes:
                del self._borrowed[address]
            else:
                self._held[address] = storage
        return [one for one, _ in (*self._borrowed.values(), *self._lasting.values())]

    def holding(self, address: int) -> Allocation | None:
        return next((x for x in self.allocations() if 0 <= address - x.address < x.bytes), None)

    def storage_at(self, address: int) -> Any:
        """Return the storage of the tensor that an address lies in, if host code knows of one."""
        allocation = self.holding(address)
        return self.storage_of(allocation) if allocation else None

    def storage_of(self, allocation: Allocation) -> Any:
        return self._held.get(allocation.address)

    def held(self) -> list[tuple[int, Any]]:
        """Return the address and the storage of each tensor that is being kept alive."""
        return list(self._held.items())

    def disown(self, address: int) -> None:
        """Put a freed tensor out of reach. It is still held, so nothing else gets its address."""
        self._borrowed.pop(address, None)

    def release_if_large(self) -> None:
        if sum(storage.nbytes() for storage in self._held.values()) > _MOST_HELD_BYTES:
            self.release()

    def release(self) -> None:
        """Let go of the tensors, once the submission's call has ended."""
        self._held.clear()
        self._borrowed = {at: x for at, x in self._borrowed.items() if x[1]() is not None}
