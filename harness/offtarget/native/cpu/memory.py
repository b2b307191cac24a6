"""Which of this process's memory stands for the GPU's. A kernel only gets bare addresses."""

import weakref
from dataclasses import dataclass
from typing import Any

import torch

from harness.mxfp4 import POISON
from harness.offtarget.compat import DisableTorchFunction, TensorBase
from harness.offtarget.native.cpu import engine
from harness.offtarget.torch import host_tensors
from harness.offtarget.torch.host_tensors import Place

_MOST_HELD_BYTES = 1 << 30


@dataclass(frozen=True)
class Allocation:
    address: int
    bytes: int
    place: Place | None
    """None where both sides may reach it, or nothing says which."""
    name: str
    element_bytes: int


_known: dict[int, tuple[weakref.ref[torch.UntypedStorage], Allocation]] = {}
# A GPU's allocator leaves a freed tensor as it was, and `x.contiguous().data_ptr()` counts on it.
_held: dict[int, torch.UntypedStorage] = {}
_from_malloc: dict[int, torch.Tensor] = {}
_variables: dict[int, Allocation] = {}


def note(tensor: torch.Tensor, name: str = "") -> None:
    with DisableTorchFunction():
        if tensor.layout != torch.strided or not tensor.is_cpu or not tensor.numel():
            return
        storage, size = tensor.untyped_storage(), tensor.element_size()
        if storage.device.type == "meta":  # of a fake tensor
            return
        address = TensorBase.data_ptr(tensor) - tensor.storage_offset() * size
        is_whole = tensor.numel() * size == storage.nbytes()
        shape = list(tensor.shape) if is_whole else [storage.nbytes() // size]
        name = name or f"a {str(tensor.dtype).removeprefix('torch.')}{shape} tensor"
        place = host_tensors.place_of(tensor)
    _known[address] = weakref.ref(storage), Allocation(address, storage.nbytes(), place, name, size)
    _held[address] = storage


def note_variable(address: int, size: int, name: str) -> None:
    """Learn of a `__device__` variable whose address the host code has taken."""
    _variables[address] = Allocation(address, size, None, name, 1)


def allocate(size: int, place: Place | None, name: str) -> int:
    with DisableTorchFunction():
        tensor = torch.full((max(size, 1),), POISON, dtype=torch.uint8, device="cpu")
        host_tensors.mark(tensor, place)
        address = TensorBase.data_ptr(tensor)
    note(tensor, name)
    _from_malloc[address] = tensor
    return address


def free(address: int) -> bool:
    """Return whether `allocate` gave this address."""
    if _from_malloc.pop(address, None) is None:
        return False
    del _known[address]
    guard_from_host()
    return True


def allocations() -> list[Allocation]:
    """Return all that are alive, and keep them so until `release`."""
    for address, (reference, allocation) in list(_known.items()):
        storage: Any = reference()
        if storage is None or storage.nbytes() != allocation.bytes:
            del _known[address]
        else:
            _held[address] = storage
    return [*(allocation for _, allocation in _known.values()), *_variables.values()]


def holding(address: int) -> Allocation | None:
    return next((x for x in allocations() if 0 <= address - x.address < x.bytes), None)


def gpu_bytes_from(address: int) -> torch.Tensor | None:
    """Return the GPU's memory from an address to the end of its allocation."""
    allocation = holding(address)
    if not allocation or allocation.place == "host" or allocation.address not in _held:
        return None
    whole = torch.empty(0, dtype=torch.uint8, device="cpu").set_(_held[allocation.address])
    return whole[address - allocation.address :]


def guard_from_host() -> None:
    """Have the engine watch for host code that touches what is now the GPU's memory."""
    if sum(storage.nbytes() for storage in _held.values()) > _MOST_HELD_BYTES:
        release()
    engine.library().kettle_allow_host()
    for allocation in allocations():
        if allocation.place == "gpu":
            engine.library().kettle_keep_from_host(allocation.address, allocation.bytes)


def release() -> None:
    """Let go of the tensors, once the submission's call has ended."""
    if engine.library.cache_info().currsize:
        engine.library().kettle_allow_host()
    _held.clear()
    for address in [address for address, (alive, _) in _known.items() if alive() is None]:
        del _known[address]
