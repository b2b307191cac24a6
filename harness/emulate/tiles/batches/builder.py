"""The builder for a batch. A value's first axis has a row for each program, or one for all.

A scalar is a row of one lane, and a constant one may lack the axis. Elementwise operations need no
change, since numpy broadcasts that axis.
"""

from collections.abc import Callable
from math import prod
from typing import Any, NoReturn

import numpy as np
import triton.language as tl

from harness.emulate.tiles.arithmetic import keeping_constants
from harness.emulate.tiles.batches.memory import BatchMemory, NotBatchable
from harness.emulate.tiles.builder import Builder
from harness.emulate.tiles.floats import Handle
from harness.emulate.tiles.memory import Change
from harness.emulate.tiles.races import Access, Kind

_NO_MASK = Handle(np.ones(1, bool), tl.int1)


def _alike(*handles: Handle, rows: int = 1) -> list[Handle]:
    """Return the values in one shape, with at least this many rows."""
    shape = np.broadcast_shapes(*(x.data.shape for x in handles))
    shape = (max(rows, shape[0]), *(shape[1:] or [1]))
    return [
        x if x.data.shape == shape else Handle(np.broadcast_to(x.data, shape), x.dtype)
        for x in handles
    ]


def _row_by_row(method: Callable[..., Any]) -> Callable[..., Any]:
    """Apply a method of the plain builder to each program's values in turn."""

    def row_of(value: Any, row: int) -> Any:
        if not isinstance(value, Handle) or value.data.ndim == 1:
            return value
        return Handle(value.data[row % len(value.data)], value.dtype)

    def apply(builder: Builder, *arguments: Any) -> Handle | None:
        rows = max(len(x.data) for x in arguments if isinstance(x, Handle))
        results = [method(builder, *(row_of(x, row) for x in arguments)) for row in range(rows)]
        if results[0] is None:
            return None
        return Handle(np.stack([x.data for x in results]), results[0].dtype)

    return apply


class BatchBuilder(Builder):
    memory: BatchMemory
    leading_axes = 1
    largest_tile = 1
    """In lanes, of those seen so far."""

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise NotBatchable

    create_atomic_cas = create_print = _report_false = _refuse
    create_make_block_ptr = create_make_tensor_descriptor = _refuse

    create_cat = _row_by_row(Builder.create_cat)
    create_dot = _row_by_row(Builder.create_dot)
    create_dot_scaled = _row_by_row(Builder.create_dot_scaled)
    create_gather = _row_by_row(Builder.create_gather)
    create_hint = _row_by_row(Builder.create_hint)
    create_histogram = _row_by_row(Builder.create_histogram)

    def create_get_program_id(self, axis: int) -> Handle:
        ids = self.memory.programs // prod(self.grid_dim[:axis]) % self.grid_dim[axis]
        return Handle(ids.astype(np.int32)[:, None], tl.int32)

    def create_make_range(self, _: Any, start: int, stop: int) -> Handle:
        return self._spread(np.arange(start, stop, dtype=np.int32)[None], [stop - start], tl.int32)

    @keeping_constants
    def create_splat(self, wanted: tl.block_type, scalar: Handle) -> Handle:
        shape = wanted.shape.values
        if wanted.numel == len(shape) == 1:
            return super().create_splat(wanted, scalar)
        return self._spread(scalar.data.reshape(-1, *[1] * len(shape)), shape, scalar.dtype)

    @keeping_constants
    def create_broadcast(self, source: Handle, shape: Any) -> Handle:
        return self._spread(source.data, shape, source.dtype)

    def _spread(self, data: np.ndarray, shape: Any, dtype: tl.dtype) -> Handle:
        tile = tuple(map(int, shape))
        self.largest_tile = max(self.largest_tile, prod(tile))
        return Handle(np.broadcast_to(data, (len(data), *tile)), dtype)

    def create_expand_dims(self, source: Handle, axis: int) -> Handle:
        return super().create_expand_dims(source, axis + 1)

    def create_unsplat(self, source: Handle) -> Handle:
        return Handle(source.data.reshape(-1, 1), source.dtype)

    def create_reshape(self, source: Handle, shape: Any, _: bool) -> Handle:
        return Handle(source.data.reshape(-1, *(map(int, shape) if shape else [1])), source.dtype)

    def create_trans(self, source: Handle, axes: list[int]) -> Handle:
        return Handle(source.data.transpose(0, *(axis + 1 for axis in axes)), source.dtype)

    def create_join(self, lhs: Handle, rhs: Handle) -> Handle:
        return Handle(np.stack([x.data for x in _alike(lhs, rhs)], axis=-1), lhs.dtype)

    def create_split(self, source: Handle) -> tuple[Handle, ...]:
        shape = -1, *(source.data.shape[1:-1] or [1])
        return tuple(Handle(source.data[..., i].reshape(shape), source.dtype) for i in (0, 1))

    def create_assert(self, condition: Handle, message: str) -> None:
        if not condition:
            raise NotBatchable

    def create_load(self, pointers: Handle, cache: Any, evict: Any, volatile: bool) -> Handle:
        return self.create_masked_load(pointers, _NO_MASK, None, cache, evict, volatile)

    def create_masked_load(self, pointers: Handle, mask: Any, other: Any, *hints: Any) -> Handle:
        pointers, mask, *_ = _alike(pointers, mask, *[other] * (other is not None))
        self.memory.mask = mask.data
        return super().create_masked_load(pointers, mask, other, *hints)

    def create_store(self, pointers: Handle, values: Handle, *hints: Any) -> None:
        self.create_masked_store(pointers, values, _NO_MASK, *hints)

    def create_masked_store(self, pointers: Handle, values: Handle, mask: Any, *hints: Any) -> None:
        pointers, values, mask = _alike(pointers, values, mask, rows=len(self.memory.programs))
        self.memory.mask = mask.data
        super().create_masked_store(pointers, values, mask, *hints)

    def create_atomic_rmw(
        self, kind: Any, pointers: Handle, values: Handle, mask: Handle, order: Any, scope: Any
    ) -> Handle:
        if scope.name == "CTA":
            raise NotBatchable
        pointers, values, mask = _alike(pointers, values, mask, rows=len(self.memory.programs))
        self.memory.mask = mask.data
        return super().create_atomic_rmw(kind, pointers, values, mask, order, scope)

    def _atomic(
        self,
        operation: str,
        pointers: Handle,
        addresses: np.ndarray,
        dtype: type,
        change: Change,
        *_: str,
    ) -> np.ndarray:
        access = self._access(Kind.ATOMIC, pointers, addresses.size, operation=operation)
        access.returns = self.site.result_is_used
        return self.memory.update(addresses, dtype, change, access)

    def _release(self, access: Access, pointers: Handle) -> None:
        """Publish nothing: a batch gives way wherever one access relies on following another."""

    def _access(self, kind: Kind, pointers: Handle, active: int, **traits: Any) -> Access:
        access = super()._access(kind, pointers, active, **traits)
        self.memory.program.since_barrier.clear()  # nothing here looks back at its addresses
        return access
