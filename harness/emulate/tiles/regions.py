"""Which tensor an address belongs to.

A pointer carries its tensor's number in its top bits. That survives arithmetic, `tl.where` and
casts to integers, so an access that strays into another live tensor is still caught.
"""

import ctypes
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch

from harness.emulate.tiles.shadow import Shadow

_TAG_SHIFT = 52


@dataclass(eq=False)
class Span:
    """The bytes of arguments that overlap, such as a tensor that is passed twice."""

    address: int
    size: int
    was_read: bool = False
    shadow: Shadow | None = None
    """Only a span that the kernel writes has one."""
    at_launch: np.ndarray | None = None
    earlier: np.ndarray | None = None
    """Each byte's value before it last changed, where stale loads are wanted."""

    @cached_property
    def data(self) -> np.ndarray:
        return np.ctypeslib.as_array((ctypes.c_uint8 * self.size).from_address(self.address))

    def elements(self, dtype: type) -> np.ndarray:
        return np.ndarray(self.size // np.dtype(dtype).itemsize, dtype, self.data)


@dataclass(eq=False)
class Region:
    """The bytes from a tensor's first element to its last, or all of its storage."""

    name: str
    tensor: torch.Tensor
    start: int
    size: int
    span: Span
    before_tensor: int
    """How many of its bytes lie before the tensor's first element."""
    _views: dict[type, np.ndarray] = field(default_factory=dict)

    @property
    def lead(self) -> int:
        """The bytes of its span that lie before it."""
        return (self.start & (1 << _TAG_SHIFT) - 1) - self.span.address

    def view(self, dtype: type) -> np.ndarray:
        if dtype not in self._views:
            self._views[dtype] = self.view_of(self.span.data, dtype)
        return self._views[dtype]

    def view_of(self, data: np.ndarray, dtype: type) -> np.ndarray:
        """View its part of a span's bytes, indexed by byte so that any alignment will do."""
        count = max(0, self.size - np.dtype(dtype).itemsize + 1)
        buffer = data[self.lead : self.lead + self.size] if count else None
        return np.ndarray(count, dtype, buffer, strides=(1,))

    def element(self, offset: int) -> str:
        index = (offset - self.before_tensor) // self.tensor.element_size()
        return f"element {index:,} of {self.name}"

    def storage_holds_any(self, offsets: np.ndarray, dtype: type) -> bool:
        low, high = _storage_of(self.tensor)
        addresses = offsets + self.span.address + self.lead
        return bool(((low <= addresses) & (addresses <= high - np.dtype(dtype).itemsize)).any())


Part = tuple[Region, np.ndarray, np.ndarray | None]
"""A region, byte offsets into it, and their lanes (None for all)."""
Stray = tuple[Region, np.ndarray]
"""A region, and byte offsets that lie outside it."""


class Regions(list[Region]):
    def __init__(self, whole_storages: bool) -> None:
        """A kernel may use all of a view's storage. Few do, and watching all of it costs more."""
        self._whole_storages = whole_storages

    def admit(self, name: str, tensor: torch.Tensor) -> int:
        """Return the address at which the kernel sees this tensor."""
        low, high = _storage_of(tensor) if self._whole_storages else _extent_of(tensor)
        tag = (len(self) + 1) << _TAG_SHIFT
        start, size, before_tensor = tag + low, high - low, tensor.data_ptr() - low
        shared = [r for r in self if r.span.address < high and low < r.span.address + r.span.size]
        for region in shared:
            low = min(low, region.span.address)
            high = max(high, region.span.address + region.span.size)
        span = Span(low, high - low)
        for region in shared:
            region.span = span
        self.append(Region(name, tensor, start, size, span, before_tensor))
        return start + before_tensor

    def resolve(self, addresses: np.ndarray, dtype: type) -> tuple[list[Part], list[Stray]]:
        """Split flat addresses by region, with those that lie outside theirs set apart."""
        if region := self.holding(int(addresses[0])):
            offsets = addresses - region.start
            if offsets.view(np.uint64).max() < len(region.view(dtype)):
                return [(region, offsets, None)], []
        addresses = self._tagged(addresses)
        tags = _nearest_tag(addresses).clip(1, len(self))
        parts: list[Part] = []
        strays: list[Stray] = []
        for tag in np.unique(tags):
            region, lanes = self[tag - 1], np.flatnonzero(tags == tag)
            offsets = addresses[lanes] - region.start
            inside = offsets.view(np.uint64) < len(region.view(dtype))
            if not inside.all():
                strays.append((region, offsets[~inside]))
            if inside.any():
                parts.append((region, offsets[inside], lanes[inside]))
        return parts, strays

    def holding(self, address: int) -> Region | None:
        tag = address >> _TAG_SHIFT
        return self[tag - 1] if 0 < tag <= len(self) else None

    def as_aligned_on_a_gpu(self, addresses: np.ndarray) -> np.ndarray:
        """Count addresses from their allocation's start, which a GPU aligns better than a CPU."""
        starts = [0] + [r.tensor.untyped_storage().data_ptr() for r in self]
        tags = _nearest_tag(addresses).clip(0, len(self))
        return addresses - np.array(starts)[tags]

    def _tagged(self, addresses: np.ndarray) -> np.ndarray:
        """Tag the addresses that the host passed as numbers, by the tensor that they lie in."""
        for bounds_of in (_extent_of, _storage_of):
            for number, region in enumerate(self, 1):
                low, high = bounds_of(region.tensor)
                inside = (low <= addresses) & (addresses < high)
                addresses = np.where(inside, addresses + (number << _TAG_SHIFT), addresses)
        if (_nearest_tag(addresses) == 0).any():
            raise NotImplementedError("an access through an address that is in no tensor argument")
        return addresses


def _extent_of(tensor: torch.Tensor) -> tuple[int, int]:
    """Return the address of a tensor's first element, and that after its last."""
    last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    size = (last + 1) * tensor.element_size() if tensor.numel() else 0
    return tensor.data_ptr(), tensor.data_ptr() + size


def _storage_of(tensor: torch.Tensor) -> tuple[int, int]:
    """Return the bounds of all that a pointer to a tensor can reach. An empty one is null."""
    if not tensor.data_ptr():
        return 0, 0
    low = tensor.data_ptr() - int(tensor.storage_offset()) * tensor.element_size()
    return low, low + tensor.untyped_storage().nbytes()


def _nearest_tag(addresses: np.ndarray) -> np.ndarray:
    return (addresses + (1 << _TAG_SHIFT - 1)) >> _TAG_SHIFT
