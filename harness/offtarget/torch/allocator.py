"""With no GPU, follow torch's caching allocator. Here no two tensors get one address, as there."""

import weakref
from collections.abc import Iterable
from typing import Any

from torch import Tensor, UntypedStorage

from harness.emulate.threads.device import DEVICE
from harness.emulate.threads.leases import Lease
from harness.offtarget import work
from harness.offtarget.compat import DisableTorchFunction, storage_users
from harness.offtarget.torch import graph_memory
from harness.offtarget.torch.host_tensors import tensors_in
from harness.trace import TensorType

_leases: weakref.WeakKeyDictionary[UntypedStorage, Lease] = weakref.WeakKeyDictionary()
_in_use: weakref.WeakSet[UntypedStorage] = weakref.WeakSet()
_bare: weakref.WeakSet[UntypedStorage] = weakref.WeakSet()


def note_new(tensors: Iterable[Tensor]) -> None:
    """Note that these tensors have just been given memory on the GPU."""
    capture = DEVICE.capture
    tenant = capture.graph.tenant if capture else None
    if capture or DEVICE.timeline.has_work_beside(DEVICE.stream):
        _end_leases_of_freed()
    for tensor in tensors:
        with DisableTorchFunction():
            storage, name = tensor.untyped_storage(), f"a {TensorType.of(tensor)} tensor"
        if storage.nbytes() and storage not in _leases:
            if not capture:
                _take_place_of_freed(storage)
            _leases[storage] = lease = Lease(name, storage.nbytes(), DEVICE.stream, tenant)
            _in_use.add(storage)
            weakref.finalize(storage, lease.end)
            if tenant:
                tenant.leases.append(lease)
        if capture:
            graph_memory.add_to_pool(capture, storage)


def _take_place_of_freed(new: UntypedStorage) -> None:
    """A tensor gets the memory of a freed one of its size, so an address of that one goes stale."""
    for address, old in DEVICE.memory.held():
        lease = _leases.get(old) if old.nbytes() == new.nbytes() and old not in _bare else None
        if lease and lease.stream is DEVICE.stream and not lease.tenant and storage_users(old) == 1:
            DEVICE.memory.disown(address)


def note_bare(storage: UntypedStorage) -> None:
    """Note that the file has the storage itself, which may then outlive its tensors."""
    _bare.add(storage)


def _end_leases_of_freed() -> None:
    """Find the tensors that the file has let go of, though a graph or the device keeps them."""
    for storage in [one for one in _in_use if graph_memory.is_freed(one)]:
        _in_use.remove(storage)
        _leases[storage].end()


def lease_of(storage: UntypedStorage | None) -> Lease | None:
    return None if storage is None else _leases.get(storage)


def record_stream(tensor: Tensor, stream: Any) -> None:
    for lease in _leases_in(tensor):
        lease.recorded.add(DEVICE.stream_at(stream.stream_id))


def note_returned(output: Any) -> None:
    """Note that the board is about to read a call's output."""
    for lease in _leases_in(output):
        work.check_not_overwritten("the board", lease)


def _leases_in(value: Any) -> list[Lease]:
    with DisableTorchFunction():
        return list(filter(None, (lease_of(x.untyped_storage()) for x in tensors_in(value))))
