"""Which tensor an address belongs to.

A pointer carries its tensor's number in its top bits. That survives arithmetic, `tl.where` and
casts to integers, so an access that strays into another live tensor is still caught.
"""

import ctypes
from dataclasses import dataclass, field

import numpy as np
import torch

from harness.emulate.tiles.shadow import Shadow
from harness.offtarget.triton import bounds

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

    @property
    def data(self) -> np.ndarray:
        return np.ctypeslib.as_array((ctypes.c_uint8 * self.size).from_address(self.address))


@dataclass(eq=False)
class Region:
    """The bytes from a tensor's first element to its last."""

    name: str
    tensor: torch.Tensor
    start: int
    size: int
    span: Span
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
        return f"element {offset // self.tensor.element_size():,} of {self.name}"


Part = tuple[Region, np.ndarray, np.ndarray | None]
"""A region, byte offsets into it, and their lanes (None for all)."""


class Regions(list[Region]):
    def __init__(self, guard: bounds.Guard) -> None:
        self.guard = guard

    def admit(self, name: str, tensor: torch.Tensor) -> int:
        """Return the address at which the kernel sees this tensor."""
        last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
        size = (last + 1) * tensor.element_size() if tensor.numel() else 0
        low, high = tensor.data_ptr(), tensor.data_ptr() + size
        start = ((len(self) + 1) << _TAG_SHIFT) + low
        shared = [r for r in self if r.span.address < high and low < r.span.address + r.span.size]
        for region in shared:
            low = min(low, region.span.address)
            high = max(high, region.span.address + region.span.size)
        span = Span(low, high - low)
        for region in shared:
            region.span = span
        self.append(Region(name, tensor, start, size, span))
        return start

    def resolve(self, addresses: np.ndarray, dtype: type, writing: bool) -> list[Part]:
        """Split flat addresses by region. Stray lanes are reported and left out."""
        if region := self.holding(int(addresses[0])):
            offsets = addresses - region.start
            if offsets.view(np.uint64).max() < len(region.view(dtype)):
                return [(region, offsets, None)]
        addresses = self._tagged(addresses)
        tags = _nearest_tag(addresses).clip(1, len(self))
        parts: list[Part] = []
        for tag in np.unique(tags):
            region, lanes = self[tag - 1], np.flatnonzero(tags == tag)
            offsets = addresses[lanes] - region.start
            inside = offsets.view(np.uint64) < len(region.view(dtype))
            if not inside.all():
                self.guard.report(region.name, region.tensor, offsets[~inside], writing)
            if inside.any():
                parts.append((region, offsets[inside], lanes[inside]))
        return parts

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
        for region in self:
            offsets = addresses - region.tensor.data_ptr()
            inside = offsets.view(np.uint64) < region.size
            addresses = np.where(inside, offsets + region.start, addresses)
        if (_nearest_tag(addresses) == 0).any():
            raise NotImplementedError("an access through an address that is in no tensor argument")
        return addresses


def _nearest_tag(addresses: np.ndarray) -> np.ndarray:
    return (addresses + (1 << _TAG_SHIFT - 1)) >> _TAG_SHIFT
