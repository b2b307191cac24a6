"""Loads and stores, each judged against the tensor that its pointer came from.

A pointer carries its tensor's number in its top bits. That survives arithmetic, `tl.where` and
casts to integers, so an access that strays into another live tensor is still caught.
"""

import ctypes
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from harness.offtarget.triton import bounds

_TAG_SHIFT = 52


@dataclass
class Region:
    """The bytes from a tensor's first element to its last."""

    name: str
    tensor: torch.Tensor
    start: int
    size: int
    _views: dict[type, np.ndarray] = field(default_factory=dict)

    def view(self, dtype: type) -> np.ndarray:
        """Indexed by byte, so that a pointer may be of any type and alignment."""
        if dtype not in self._views:
            count = max(0, self.size - np.dtype(dtype).itemsize + 1)
            buffer = memoryview((ctypes.c_char * self.size).from_address(self.tensor.data_ptr()))
            self._views[dtype] = np.ndarray(count, dtype, buffer if count else None, strides=(1,))
        return self._views[dtype]


class Memory:
    def __init__(self, kernel: str, arguments: dict[str, Any], where: Callable[[], str]) -> None:
        self.guard = bounds.Guard(kernel, arguments, where)
        self.regions: list[Region] = []

    def admit(self, name: str, tensor: torch.Tensor) -> int:
        """The address at which the kernel sees this tensor."""
        last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
        size = (last + 1) * tensor.element_size() if tensor.numel() else 0
        start = ((len(self.regions) + 1) << _TAG_SHIFT) + tensor.data_ptr()
        self.regions.append(Region(name, tensor, start, size))
        return start

    def load(self, addresses: np.ndarray, dtype: type) -> np.ndarray:
        """Read the values at `addresses`, which is flat and not empty."""
        values = None
        for view, offsets, lanes in self.resolve(addresses, dtype, writing=False):
            if lanes is None:
                return view[offsets]
            if values is None:
                values = bounds.garbage(addresses.size, dtype)
            values[lanes] = view[offsets]
        return bounds.garbage(addresses.size, dtype) if values is None else values

    def store(self, addresses: np.ndarray, values: np.ndarray) -> None:
        for view, offsets, lanes in self.resolve(addresses, values.dtype.type, writing=True):
            view[offsets] = values if lanes is None else values[lanes]

    def update(
        self, addresses: np.ndarray, dtype: type, change: Callable[..., np.ndarray]
    ) -> np.ndarray:
        """Atomically replace each value by `change(old, lanes)`, and return the old ones."""
        before = bounds.garbage(addresses.size, dtype)
        for view, offsets, lanes in self.resolve(addresses, dtype, writing=True):
            waiting = np.arange(addresses.size) if lanes is None else lanes
            # Lanes that share an address take turns.
            while offsets.size:
                places, turn = np.unique(offsets, return_index=True)
                before[waiting[turn]] = old = view[places]
                view[places] = change(old, waiting[turn])
                offsets, waiting = np.delete(offsets, turn), np.delete(waiting, turn)
        return before

    def resolve(
        self, addresses: np.ndarray, dtype: type, writing: bool
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray | None]]:
        """A view, offsets into it and their lanes (None for all). Stray lanes are left out."""
        tag = int(addresses[0]) >> _TAG_SHIFT
        if 0 < tag <= len(self.regions):
            region = self.regions[tag - 1]
            view, offsets = region.view(dtype), addresses - region.start
            if offsets.view(np.uint64).max() < len(view):
                yield view, offsets, None
                return
        addresses = self._tagged(addresses)
        tags = _nearest_tag(addresses).clip(1, len(self.regions))
        for tag in np.unique(tags):
            region, lanes = self.regions[tag - 1], np.flatnonzero(tags == tag)
            view, offsets = region.view(dtype), addresses[lanes] - region.start
            inside = offsets.view(np.uint64) < len(view)
            if not inside.all():
                self.guard.report(region.name, region.tensor, int(offsets[~inside][0]), writing)
            yield view, offsets[inside], lanes[inside]

    def _tagged(self, addresses: np.ndarray) -> np.ndarray:
        """Tag the addresses that the host passed as numbers, by the tensor that they lie in."""
        for region in self.regions:
            offsets = addresses - region.tensor.data_ptr()
            inside = offsets.view(np.uint64) < region.size
            addresses = np.where(inside, offsets + region.start, addresses)
        if (_nearest_tag(addresses) == 0).any():
            raise NotImplementedError("an access through an address that is in no tensor argument")
        return addresses


def _nearest_tag(addresses: np.ndarray) -> np.ndarray:
    return (addresses + (1 << _TAG_SHIFT - 1)) >> _TAG_SHIFT
