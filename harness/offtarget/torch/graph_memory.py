"""The tensors of a graph. On a GPU it has only their addresses, and keeps none of them alive.

Here it does keep them, so no other tensor gets such an address. A replay then sees what the tensor
last held, and can tell that the file has let go of it.
"""

import struct
import weakref
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, UntypedStorage

from harness import trace
from harness.emulate.threads.captures import Capture
from harness.emulate.threads.device import DEVICE
from harness.emulate.threads.streams import Stream
from harness.findings import Code, Severity
from harness.offtarget import compat
from harness.offtarget.callers import running_place
from harness.offtarget.compat import StorageBase, pytree
from harness.offtarget.torch.host_tensors import notes_of, place_of, tensors_in, unseen

FREED = Code(
    "graph-uses-freed",
    Severity.ERROR,
    "A graph is replayed after a tensor that it captured was freed. Any other may lie there now.",
    "Keep the captured tensors, and copy each call's inputs into them.",
    by_luck=True,
)

_HOLDS, _IN_POOL = "held_by_graphs", "in_a_graphs_pool"
_LARGE_BYTES = 1 << 20

_large: weakref.WeakKeyDictionary[Capture, list[UntypedStorage]] = weakref.WeakKeyDictionary()
"""The large storages that a capture has allocated, and that its code may still use."""


class _Hold:
    """One node's use of a tensor."""

    def __init__(self, tensor: Tensor) -> None:
        with unseen():
            self.alias, self._storage = tensor.data, tensor.untyped_storage()
            self._name = trace.describe_tensor(tensor)
        self._bytes, self._place = self._storage.nbytes(), running_place()
        notes = notes_of(tensor)
        self._may_be_freed = place_of(tensor) == "gpu" and _IN_POOL not in notes
        self.is_last = False
        """No later node needs the values, so their memory is given back until the next replay."""
        notes.setdefault(_HOLDS, []).append(weakref.ref(self))

    def __enter__(self) -> None:
        if self._storage.nbytes() < self._bytes:
            self._storage.resize_(self._bytes)
        if self._may_be_freed and is_freed(self._storage):
            self._may_be_freed, place = False, running_place()
            used = f"a {self._name} tensor that it captured at {self._place}"
            message = f"{place}: the graph uses {used}, which the file has not kept."
            trace.report(FREED(message, place, self._place))

    def __exit__(self, *_: object) -> None:
        if self.is_last:
            _give_back(self._storage)


def held(values: Any, stream: Stream) -> Any:
    """Return the arguments for the next work on a stream, as a capture of it would keep them."""
    if not (capture := DEVICE.captures.of(stream)):
        return values

    def hold(tensor: Tensor) -> Tensor:
        if not tensors_in(tensor):
            return tensor
        capture.holds.append(one := _Hold(tensor))
        return one.alias

    return pytree.tree_map_only(Tensor, hold, values)


def hold_addresses(values: Iterable[bytes], stream: Stream) -> None:
    """Do so for native code, any of whose arguments' words may point into a tensor."""
    if not DEVICE.captures.of(stream):
        return
    words = {word for x in values for (word,) in struct.iter_unpack("Q", x[: len(x) // 8 * 8])}
    for storage in (x for x in map(DEVICE.memory.storage_at, words) if x is not None):
        with unseen():
            whole = torch.tensor([], dtype=torch.uint8).set_(storage)
        held(whole, stream)


def add_to_pool(capture: Capture, storage: UntypedStorage) -> None:
    """Note that a capture has allocated this. Its address is the graph's for good."""
    vars(storage)[_IN_POOL] = True
    capture.graph.pool.append(storage)
    if storage.nbytes() > _LARGE_BYTES:
        give_back_dead(capture)
        _large.setdefault(capture, []).append(storage)


def give_back_dead(capture: Capture) -> None:
    """Free a capture's dead temporaries, whose memory a GPU would use again."""
    alive = []
    for storage in _large.get(capture, ()):
        if not is_freed(storage):
            alive.append(storage)
            continue
        for hold in _holds_of(storage)[-1:]:
            hold.is_last = True
        _give_back(storage)
    _large[capture] = alive


def _give_back(storage: UntypedStorage) -> None:
    if storage.resizable() and DEVICE.memory.storage_at(StorageBase.data_ptr(storage)) is None:
        StorageBase.resize_(storage, 0)


def _holds_of(storage: UntypedStorage) -> list[_Hold]:
    return [hold for reference in vars(storage).get(_HOLDS, ()) if (hold := reference())]


def is_freed(storage: UntypedStorage) -> bool:
    """Whether only graphs have tensors on it."""
    others = compat.storage_users(storage) - 1
    # The first test spares a long capture from going through all holds at each allocation.
    return others <= len(vars(storage).get(_HOLDS, ())) and others <= len(_holds_of(storage))
