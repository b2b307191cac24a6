"""Block pointers and tensor descriptors in a batch, where each program has its own offsets."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import triton.language as tl

from harness.emulate.tiles.batches.memory import NotBatchable
from harness.emulate.tiles.batches.values import Tile, spread
from harness.emulate.tiles.builder import Builder, size_at
from harness.emulate.tiles.floats import Handle


@dataclass(frozen=True)
class Layout:
    """A tensor that is accessed in blocks of one shape. Strides count elements."""

    builder: Builder
    base: Handle
    sizes: list[Handle]
    strides: list[Handle]
    block: tuple[int, ...]

    def block_at(self, offsets: Sequence[Handle], checked: Container[int]) -> tuple[Handle, Handle]:
        """Return a block's pointers, and which of them are inside the tensor on those axes."""
        builder = self.builder

        def wide(scalar: Handle) -> Tile:
            return spread(Handle(scalar.data.astype(np.int64), tl.int64), self.block)

        pointers: Handle = spread(self.base, self.block)
        mask: Handle = spread(builder.constant(1, tl.int1), self.block)
        for axis, lanes in enumerate(np.indices((1, *self.block), np.int64, sparse=True)[1:]):
            at = builder.create_add(wide(offsets[axis]), Tile([lanes], tl.int64, self.block, None))
            steps = builder.create_mul(at, wide(self.strides[axis]))
            pointers = builder.create_addptr(pointers, steps)
            if axis in checked:
                end = builder.create_maxsi(wide(self.sizes[axis]), wide(_ZERO))
                mask = builder.create_and(mask, builder.create_icmpULT(at, end))
        return pointers, mask


_ZERO = Handle(np.zeros(1, np.int64), tl.int64)


@dataclass(frozen=True)
class BlockPointer:
    layout: Layout
    offsets: list[Handle]

    def materialize_pointers(self, checked: list[int]) -> tuple[Handle, Handle]:
        return self.layout.block_at(self.offsets, checked)


@dataclass(frozen=True)
class Descriptor:
    """One that a GPU would refuse is left to the plain builder, which says why."""

    layout: Layout
    padding: Any

    def __post_init__(self) -> None:
        *outer, inner = self.layout.strides
        self._require_aligned(outer)
        if (inner.data != 1).any() or (self.layout.base.data % 16).any():
            raise NotBatchable

    def materialize_pointers(self, offsets: list[Handle]) -> tuple[Handle, Handle]:
        self._require_aligned(offsets[-1:])
        return self.layout.block_at(offsets, range(len(offsets)))

    def _require_aligned(self, counts: list[Handle]) -> None:
        if any((count.data * size_at(self.layout.base) % 16).any() for count in counts):
            raise NotBatchable
