"""Tell the device of the tensors that host code can pass it, and watch what that code touches."""

import ctypes
from functools import wraps

import torch

from harness.emulate.threads import engine
from harness.emulate.threads.device import DEVICE
from harness.emulate.threads.memory import Allocation
from harness.offtarget.callers import passes_calls_on, sees_the_board
from harness.offtarget.compat import DisableTorchFunction, TensorBase, modes_are_on
from harness.offtarget.torch import alignment, allocator, host_tensors
from harness.trace import TensorType

passes_calls_on(__file__)


def install() -> None:
    """Learn of each tensor whose address a submission takes, to pass it to a library."""

    @wraps(TensorBase.data_ptr)
    def data_ptr(tensor: torch.Tensor) -> int:
        # Each mode calls this again, so it is left to the last.
        if not modes_are_on() and sees_the_board():
            note(tensor)
        return TensorBase.data_ptr(tensor)

    def storage_data_ptr(storage: torch.UntypedStorage) -> int:
        if sees_the_board():
            allocator.note_bare(storage)
            with DisableTorchFunction():
                note(torch.tensor([], dtype=torch.uint8).set_(storage))
        return storage_address(storage)

    storage_address = torch.UntypedStorage.data_ptr
    torch.Tensor.data_ptr = data_ptr  # type: ignore[method-assign,assignment]
    torch.UntypedStorage.data_ptr = storage_data_ptr  # type: ignore[method-assign,assignment]


def note(tensor: torch.Tensor) -> Allocation | None:
    with DisableTorchFunction():
        if tensor.layout != torch.strided or not tensor.is_cpu or not tensor.numel():
            return None
        storage, size = tensor.untyped_storage(), tensor.element_size()
        if storage.device.type == "meta":  # of a fake tensor
            return None
        alignment.align(tensor)
        address = TensorBase.data_ptr(tensor) - tensor.storage_offset() * size
        is_whole = tensor.numel() * size == storage.nbytes()
        type = TensorType.of(tensor)
        name = (
            f"a {type if is_whole else TensorType(type.dtype, (storage.nbytes() // size,))} tensor"
        )
        side = "both" if host_tensors.is_pinned(tensor) else host_tensors.place_of(tensor)
    DEVICE.memory.borrow(
        allocation := Allocation(address, storage.nbytes(), side, name, size), storage
    )
    return allocation


def gpu_bytes_from(address: int) -> torch.Tensor | None:
    """Return the GPU's memory from an address to the end of its allocation."""
    allocation = DEVICE.memory.holding(address)
    if not allocation or allocation.side == "host":
        return None
    rest = ctypes.c_ubyte * (allocation.address + allocation.bytes - address)
    whole = torch.frombuffer(rest.from_address(address), dtype=torch.uint8)
    host_tensors.mark(whole, allocation.side if allocation.side == "gpu" else None)
    return whole


def view_like(blob: torch.Tensor) -> torch.Tensor:
    """Return a tensor of the same memory that is a view of the whole allocation around it."""
    with DisableTorchFunction():
        address = TensorBase.data_ptr(blob)
        allocation = DEVICE.memory.holding(address)
        if not allocation or (whole := gpu_bytes_from(allocation.address)) is None:
            raise RuntimeError("The specified pointer resides on host memory.")
        host_tensors.notes_of(whole)["deleter"] = blob
        storage = DEVICE.memory.storage_of(allocation) or whole.untyped_storage()
        offset, rest = divmod(address - allocation.address, blob.element_size())
        if rest:
            raise NotImplementedError("from_blob at such an offset needs a GPU")
        return blob.new_empty(0).set_(storage).as_strided(blob.shape, blob.stride(), offset)


def guard() -> None:
    """Have the engine watch for host code that touches the GPU's memory, or memory in flight."""
    DEVICE.memory.release_if_large()
    if not engine.is_loaded():  # Then no host code that it could watch is loaded either.
        return
    library = engine.library()
    library.kettle_allow_host()
    for allocation in DEVICE.memory.allocations():
        if allocation.side == "gpu":
            library.kettle_keep_from_host(allocation.address, allocation.bytes, True)
    for use in set(DEVICE.timeline.in_flight()):
        library.kettle_keep_from_host(use.address, use.bytes, use.writes)


def after_call() -> None:
    DEVICE.after_call()
    if engine.is_loaded():
        engine.library().kettle_allow_host()
