"""A submission's inputs from one call to the next."""

import gc
import sys
import weakref
import zlib
from collections.abc import Callable, Container
from typing import Any

import torch
from torch import Tensor

from harness.evaluate.process.machine import SET_ASIDE_BYTES
from harness.evaluate.runner import pages
from harness.offtarget.compat import pytree, storage_id, storage_use_count
from harness.offtarget.torch.large_tensors import HUGE_BYTES

_ROW_WORDS = 4099


def checksums(data: Any) -> dict[str, int]:
    """Return a checksum of each tensor, by the submission's name for it, such as `data[0]`."""
    return {
        _name_of(path): checksum(leaf)
        for path, leaf in pytree.tree_leaves_with_path(data)
        if isinstance(leaf, Tensor)
    }


def _name_of(path: Any) -> str:
    return f"data{pytree.keystr(path)}"


def is_opaque(data: Any) -> bool:
    """Whether the inputs hold an object whose changes `checksums` would not see."""
    plain = Tensor | int | float | str | torch.dtype | None
    return not all(isinstance(leaf, plain) for leaf in pytree.tree_leaves(data))


def checksum(tensor: Tensor) -> int:
    raw = _bytes_of(tensor)
    if raw.is_cuda:
        # Sums by row and by column of an odd width, so that moved values show as well.
        whole = len(raw) - len(raw) % (8 * _ROW_WORDS)
        words = raw[:whole].view(torch.int64).view(-1, _ROW_WORDS)
        sums = torch.cat([words.sum(0), words.sum(1)])
        raw = torch.cat([sums.view(torch.uint8), raw[whole:]]).cpu()
    pieces = pages.touched_pieces(raw) if len(raw) >= HUGE_BYTES else [raw]
    return hash((tensor.shape, tensor.stride(), *(zlib.crc32(x.numpy().data) for x in pieces)))


def _bytes_of(tensor: Tensor) -> Tensor:
    empty = torch.tensor([], dtype=torch.uint8, device=tensor.device)
    return empty.set_(tensor.untyped_storage())


def _holders(tensor: Tensor) -> tuple[Any, ...]:
    """Every way in which a submission could know this tensor again, other than its address."""
    storage_users = storage_use_count(storage_id(tensor))
    return sys.getrefcount(tensor), weakref.getweakrefcount(tensor), storage_users, [*vars(tensor)]


class Inputs:
    """Holds the current inputs.

    New inputs are written at the old addresses, which the board's allocator may also reuse, unless
    the submission still holds the tensor. That fools a cache keyed by address or `id`.
    """

    def __init__(self, data: Any) -> None:
        self._leaves, self._structure = pytree.tree_flatten(data)
        self._holders_at_first: list[Any] | None = None
        self._data = None
        self._set_aside: list[int] = []
        self._draw_again: Callable[[], Any] = lambda: None

    @property
    def is_huge(self) -> bool:
        tensors = [x for x in self._leaves if isinstance(x, Tensor) and not x.is_cuda]
        return sum(x.nbytes for x in tensors) >= SET_ASIDE_BYTES

    def set_aside(self, unchanged: Container[str], draw_again: Callable[[], Any]) -> None:
        """Free the memory of the tensors with these names, until they are next handed out.

        One stays that shares its memory, or that the submission or the generator holds on to.
        """
        names = [_name_of(path) for path, _ in pytree.tree_leaves_with_path(self._data)]
        alone = Inputs(torch.empty(1))
        alone.hand_out()
        self._draw_again, unshared = draw_again, alone._count_holders()[0][:3]
        for index, holders in enumerate(self._count_holders()):
            if names[index] in unchanged and holders[:3] == unshared:
                self._set_aside.append(index)
                pages.give_back(_bytes_of(self._leaves[index]))

    def hand_out(self) -> Any:
        """Return the inputs: the same objects until the next `refill`."""
        if indices := self._set_aside:
            leaves, self._set_aside = pytree.tree_leaves(self._draw_again()), []
            for index in indices:
                pages.move(_bytes_of(self._leaves[index]), _bytes_of(leaves[index]))
        if self._holders_at_first is None:
            self._holders_at_first = self._count_holders()
            self._data = pytree.tree_unflatten(self._leaves, self._structure)
        return self._data

    def refill(self, data: Any) -> None:
        self._data, set_aside, self._set_aside = None, self._set_aside, []
        leaves, structure = pytree.tree_flatten(data)
        if structure == self._structure and self._holders_at_first is not None:
            gc.collect()
            holders = self._count_holders()
            for index, old in enumerate(self._leaves):
                let_go = holders[index] == self._holders_at_first[index]
                if let_go and _same_layout(old, leaves[index]):
                    put = pages.move if index in set_aside else Tensor.copy_
                    put(_bytes_of(old), _bytes_of(leaves[index]))
                    leaves[index] = old
        self._leaves, self._structure, self._holders_at_first = leaves, structure, None

    def _count_holders(self) -> list[Any]:
        return [_holders(leaf) if isinstance(leaf, Tensor) else None for leaf in self._leaves]


def _same_layout(old: Any, new: Any) -> bool:
    def layout(tensor: Tensor) -> tuple[Any, ...]:
        place = tensor.storage_offset(), tensor.untyped_storage().nbytes(), tensor.device
        return tensor.dtype, tensor.shape, tensor.stride(), place

    return isinstance(old, Tensor) and isinstance(new, Tensor) and layout(old) == layout(new)
