"""The builder for a batch. A value's first axis has a row for each program, or one for all.

A scalar is a row of one lane, and a constant one may lack the axis. A tile is a `Tile`, on which an
operation is done once for the programs that share its operands.
"""

from functools import partial
from math import prod
from typing import Any, NoReturn

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import TensorHandle

from harness.emulate.tiles.arithmetic import Arithmetic, Operation, keeping_constants
from harness.emulate.tiles.batches.blocks import BlockPointer, Descriptor, Layout
from harness.emulate.tiles.batches.boxes import Boxes, boxes_of
from harness.emulate.tiles.batches.memory import BatchMemory, NotBatchable
from harness.emulate.tiles.batches.values import (
    Sharing,
    Tile,
    added,
    as_tile,
    joint,
    may_wrap,
    spread,
    unshared,
)
from harness.emulate.tiles.builder import Builder, size_at
from harness.emulate.tiles.floats import Handle, storage_of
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


def _lane_by_lane(method: Operation) -> Operation:
    """Apply an elementwise method to compact values, which numpy broadcasts."""

    def apply(builder: Builder, *arguments: Any) -> Handle:
        if Tile not in map(type, arguments):
            return method(builder, *arguments)
        tiles = {n: as_tile(x) for n, x in enumerate(arguments) if isinstance(x, TensorHandle)}
        sharing, operands = joint(tiles.values()), list(arguments)
        for place, tile in tiles.items():
            operands[place] = operand = Handle(tile.compact(sharing), tile.dtype)
            operand.is_constant = tile.is_constant
        values = method(builder, *operands)
        shape = next(x.shape for x in arguments if type(x) is Tile)
        result = Tile([values.data], values.dtype, shape, sharing)
        result.is_constant = getattr(values, "is_constant", False)
        return result

    return apply


def _on_shared_rows(method: Operation) -> Operation:
    """Apply a method to whole tiles, with one row for the programs that share them all."""

    def apply(builder: Builder, *arguments: Any) -> Any:
        tiles = {n: as_tile(x) for n, x in enumerate(arguments) if isinstance(x, TensorHandle)}
        sharing, operands = joint(tiles.values()), list(arguments)
        for place, tile in tiles.items():
            operands[place] = Handle(tile.whole(sharing), tile.dtype)

        def shared(value: Handle) -> Tile:
            return Tile([value.data], value.dtype, value.data.shape[1:], sharing)

        results = method(builder, *operands)
        if isinstance(results, list | tuple):
            return type(results)(map(shared, results))
        return None if results is None else shared(results)

    return apply


def _row_by_row(method: Operation) -> Operation:
    """Apply a method of the plain builder to each row in turn."""

    def row_of(value: Any, row: int) -> Any:
        if not isinstance(value, Handle):
            return value
        return Handle(value.data[row % len(value.data)], value.dtype)

    def apply(builder: Builder, *arguments: Any) -> Handle | None:
        rows = max(len(x.data) for x in arguments if isinstance(x, Handle))
        results = [method(builder, *(row_of(x, row) for x in arguments)) for row in range(rows)]
        if results[0] is None:
            return None
        return Handle(np.stack([x.data for x in results]), results[0].dtype)

    return _on_shared_rows(apply)


def _extents(shape: Any) -> tuple[int, ...]:
    return tuple(map(int, shape))


def _is_true(mask: Handle) -> bool:
    tile = as_tile(mask)
    return bool(tile.compact(tile.sharing).all())


class BatchBuilder(Builder):
    memory: BatchMemory
    leading_axes = 1

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise NotBatchable

    create_atomic_cas = create_print = _report_false = _refuse
    create_descriptor_gather = create_descriptor_scatter = create_descriptor_reduce = _refuse

    create_dot = _on_shared_rows(Builder.create_dot)
    create_step = _on_shared_rows(Builder.create_step)
    create_cat = _row_by_row(Builder.create_cat)
    create_dot_scaled = _row_by_row(Builder.create_dot_scaled)
    create_gather = _row_by_row(Builder.create_gather)
    create_hint = _row_by_row(Builder.create_hint)
    create_histogram = _row_by_row(Builder.create_histogram)

    def create_get_program_id(self, axis: int) -> Handle:
        ids = self.memory.programs // prod(self.grid_dim[:axis]) % self.grid_dim[axis]
        return Handle(ids.astype(np.int32)[:, None], tl.int32)

    def create_make_range(self, _: Any, start: int, stop: int) -> Handle:
        lanes = np.arange(start, stop, dtype=np.int32)[None]
        return Tile([lanes], tl.int32, (int(stop - start),), None)

    @keeping_constants
    def create_splat(self, wanted: tl.block_type, scalar: Handle) -> Handle:
        shape = _extents(wanted.shape.values)
        return super().create_splat(wanted, scalar) if shape == (1,) else spread(scalar, shape)

    @keeping_constants
    def create_broadcast(self, source: Handle, shape: Any) -> Handle:
        tile = as_tile(source)
        return Tile(tile.terms, tile.dtype, _extents(shape), tile.sharing)

    @keeping_constants
    def create_expand_dims(self, source: Handle, axis: int) -> Handle:
        tile, index = as_tile(source), (slice(None),) * (axis + 1) + (None,)
        shape = *tile.shape[:axis], 1, *tile.shape[axis:]
        return Tile([term[index] for term in tile.terms], tile.dtype, shape, tile.sharing)

    def create_unsplat(self, source: Handle) -> Handle:
        return Handle(source.data.reshape(-1, 1), source.dtype)

    @_on_shared_rows
    def create_reshape(self, source: Handle, shape: Any, _: bool) -> Handle:
        return Handle(source.data.reshape(-1, *(map(int, shape) if shape else [1])), source.dtype)

    def create_trans(self, source: Handle, axes: list[int]) -> Handle:
        tile, order = as_tile(source), [0, *(axis + 1 for axis in axes)]
        shape = tuple(tile.shape[axis] for axis in axes)
        return Tile([term.transpose(order) for term in tile.terms], tile.dtype, shape, tile.sharing)

    @_on_shared_rows
    def create_join(self, lhs: Handle, rhs: Handle) -> Handle:
        return Handle(np.stack([x.data for x in _alike(lhs, rhs)], axis=-1), lhs.dtype)

    @_on_shared_rows
    def create_split(self, source: Handle) -> tuple[Handle, ...]:
        shape = -1, *(source.data.shape[1:-1] or [1])
        return tuple(Handle(source.data[..., i].reshape(shape), source.dtype) for i in (0, 1))

    def create_extern_elementwise(
        self, library: str, path: str, symbol: str, args: list[Handle], result: Any, pure: bool
    ) -> Handle:
        call = partial(super().create_extern_elementwise, library, path, symbol)
        return _lane_by_lane(lambda _, *values: call(list(values), result, pure))(self, *args)

    def create_and(self, lhs: Handle, rhs: Handle) -> Handle:
        """Most masks let every lane through, and then the tile of both need not be made."""
        if type(lhs) is type(rhs) is Tile and lhs.dtype.is_bool():
            if _is_true(lhs):
                return Tile(rhs.terms, rhs.dtype, rhs.shape, rhs.sharing)
            if _is_true(rhs):
                return Tile(lhs.terms, lhs.dtype, lhs.shape, lhs.sharing)
        return _and(self, lhs, rhs)

    def create_add(self, lhs: Handle, rhs: Handle) -> Handle:
        if not (type(lhs) is type(rhs) is Tile and _are_added_alike(lhs, rhs)):
            return _add(self, lhs, rhs)
        sharing = joint([lhs, rhs])
        terms = added(lhs.terms_in(sharing), rhs.terms_in(sharing))
        return Tile(terms, lhs.dtype, lhs.shape, sharing)

    def create_addptr(self, pointer: Handle, offset: Handle) -> Handle:
        if Tile not in (type(pointer), type(offset)):
            return super().create_addptr(pointer, offset)
        base, steps = as_tile(pointer), as_tile(offset)
        sharing, size = joint([base, steps]), size_at(pointer)
        terms = [steps.compact(sharing)] if may_wrap(steps.terms) else steps.terms_in(sharing)
        terms = [np.multiply(term, size, dtype=np.int64) for term in terms]
        return Tile(added(base.terms_in(sharing), terms), base.dtype, base.shape, sharing)

    def create_assert(self, condition: Handle, message: str) -> None:
        if not condition:
            raise NotBatchable

    def create_load(self, pointers: Handle, cache: Any, evict: Any, volatile: bool) -> Handle:
        return self.create_masked_load(pointers, _NO_MASK, None, cache, evict, volatile)

    def create_masked_load(
        self, pointers: Handle, mask: Any, other: Any, cache: Any, evict: Any, volatile: bool
    ) -> Handle:
        tile = as_tile(pointers)
        if not volatile and (boxes := self._boxes(tile, tile.sharing)):
            dtype, is_whole = tile.dtype.element_ty, _is_true(mask)
            if is_whole or not boxes.region.span.shadow:
                values = self.memory.load_boxes(boxes, storage_of(dtype), tile.shape)
                loaded = Tile([values], dtype, tile.shape, tile.sharing)
                if is_whole:
                    return loaded
                # The other lanes are inside a tensor that is only read, so they do no harm.
                filler = self.constant(0, dtype) if other is None else other
                return self.create_select(mask, loaded, filler)
        pointers, mask, *_ = _alike(pointers, mask, *[other] * (other is not None))
        self.memory.mask = mask.data
        return super().create_masked_load(pointers, mask, other, cache, evict, volatile)

    def create_store(self, pointers: Handle, values: Handle, *hints: Any) -> None:
        self.create_masked_store(pointers, values, _NO_MASK, *hints)

    def create_masked_store(self, pointers: Handle, values: Handle, mask: Any, *hints: Any) -> None:
        tile, rows = as_tile(pointers), len(self.memory.programs)
        if _is_true(mask) and (boxes := self._boxes(tile, unshared(rows))):
            self.memory.store_boxes(boxes, as_tile(values).compact(unshared(rows)), tile.shape)
            return
        pointers, values, mask = _alike(pointers, values, mask, rows=rows)
        self.memory.mask = mask.data
        super().create_masked_store(pointers, values, mask, *hints)

    def _boxes(self, pointers: Tile, sharing: Sharing | None) -> Boxes | None:
        self._require_earlier_launch_ended()
        return boxes_of(pointers.terms_in(sharing), size_at(pointers), self.memory.regions)

    def create_make_block_ptr(self, base: Handle, *layout: Any) -> BlockPointer:
        sizes, strides, offsets, block, _ = layout
        return BlockPointer(Layout(self, base, sizes, strides, _extents(block)), offsets)

    def create_advance(self, pointer: BlockPointer, steps: list[Handle]) -> BlockPointer:
        return BlockPointer(pointer.layout, list(map(self.create_add, pointer.offsets, steps)))

    def create_make_tensor_descriptor(self, base: Handle, *layout: Any) -> Descriptor:
        sizes, strides, block, _, padding = layout
        return Descriptor(Layout(self, base, sizes, strides, _extents(block)), padding)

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


def _are_added_alike(lhs: Tile, rhs: Tile) -> bool:
    return bool(lhs.terms[0].dtype == rhs.terms[0].dtype != bool)


def _add_elementwise_methods() -> None:
    inherited = "create_fabs", "create_iabs"
    for name in (*vars(Arithmetic), *inherited):
        if name.startswith("create_") and name not in vars(BatchBuilder):
            setattr(BatchBuilder, name, _lane_by_lane(getattr(Builder, name)))


_add_elementwise_methods()
_add, _and = _lane_by_lane(Builder.create_add), _lane_by_lane(Builder.create_and)
