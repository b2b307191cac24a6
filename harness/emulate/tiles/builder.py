"""Triton's interpreter builder, with checked memory, atomics and the matrix operations."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import TensorDescHandle

from harness import trace
from harness.emulate.tiles import matrices
from harness.emulate.tiles.arithmetic import (
    Arithmetic,
    keeping_constants,
    unsigned,
    without_repeats,
)
from harness.emulate.tiles.floats import Handle, storage_of
from harness.emulate.tiles.internals import ir
from harness.emulate.tiles.memory import Change, Memory
from harness.emulate.tiles.ordering import Lanes
from harness.emulate.tiles.races import Access, Kind
from harness.emulate.tiles.source import Site
from harness.emulate.tiles.waiting import Pause
from harness.findings import Code, Severity
from harness.trace import Order

FALSE_HINT = Code(
    "triton-false-hint",
    Severity.ERROR,
    "What `tl.assume`, `multiple_of`, `max_contiguous` or `max_constancy` tells the compiler is"
    " false, so the compiled kernel may compute anything.",
    "Remove the hint or correct it.",
    by_luck=True,
)
FAILED_ASSERTION = Code(
    "triton-assert",
    Severity.ERROR,
    "An assertion failed in a kernel that was launched with `debug=True`.",
    "Fix the cause that it names.",
)

_ATOMICS = {
    "ADD": "add",
    "FADD": "fadd",
    "MIN": "minsi",
    "MAX": "maxsi",
    "UMIN": "minui",
    "UMAX": "maxui",
    "AND": "and",
    "FMIN": "minnumf",
    "FMAX": "maxnumf",
    "OR": "or",
    "XOR": "xor",
}


class Builder(Arithmetic):
    memory: Memory
    pause: Pause
    wake_waiter: Callable[[], bool]
    site: Site
    leading_axes = 0
    """How many axes each value has before those of its tile."""

    def __init__(self, options: Any, module_map: dict[str, ModuleType]) -> None:
        super().__init__()
        self.options = options
        self.module_map = module_map
        self.amd = options.backend_name == "hip"
        self._starts_early = not self.amd and options.launch_pdl

    def create_step(self, step: Callable[..., list[Handle]], *inputs: Handle) -> list[Handle]:
        """Run what Triton has no method of the builder for, such that a recording sees it."""
        return step(*inputs)

    @keeping_constants
    def create_splat(self, wanted: tl.block_type, scalar: Handle) -> Handle:
        if wanted.numel == len(wanted.shape) == 1:  # In a combining function it holds many.
            return Handle(scalar.data, scalar.dtype)
        shape, data = wanted.shape.values, scalar.data.reshape(1).copy()
        return Handle(np.ndarray(shape, data.dtype, data, strides=[0] * len(shape)), scalar.dtype)

    @keeping_constants
    def create_broadcast(self, source: Handle, shape: Any) -> Handle:
        return Handle(np.broadcast_to(source.data, tuple(shape)), source.dtype)

    @keeping_constants
    def create_expand_dims(self, source: Handle, axis: int) -> Handle:
        return Handle(source.data[(slice(None),) * axis + (None,)], source.dtype)

    def create_unsplat(self, source: Handle) -> Handle:
        return Handle(source.data.reshape(1), source.dtype)

    def create_split(self, source: Handle) -> tuple[Handle, ...]:
        return tuple(Handle(np.atleast_1d(source.data[..., i]), source.dtype) for i in (0, 1))

    def create_histogram(self, values: Handle, bins: int, mask: Handle | None) -> Handle:
        counted = unsigned(values.data if mask is None else values.data[mask.data])
        counted = counted[counted < bins].astype(np.int64)
        return Handle(np.bincount(counted, minlength=bins).astype(np.int32), tl.int32)

    def create_dot(self, a: Handle, b: Handle, total: Handle, precision: Any, _: int) -> Handle:
        return matrices.dot(a, b, total, precision)

    def create_dot_scaled(self, *operands: Any) -> Handle:
        a, a_scales, _, b, b_scales, _, _, a_along_k, b_along_k, total = operands
        return matrices.dot_scaled((a, a_scales, a_along_k), (b, b_scales, b_along_k), total)

    def create_addptr(self, pointer: Handle, offset: Handle) -> Handle:
        size = size_at(pointer)
        steps = without_repeats(offset.data)
        return Handle(pointer.data + np.multiply(steps, size, dtype=np.int64), pointer.dtype)

    def create_barrier(self) -> None:
        self.memory.program.barrier()

    def create_launch_barrier(self) -> None:
        self.memory.program.has_awaited_launch = True

    def _require_earlier_launch_ended(self) -> None:
        """Launches run one after another here, which would hide a race between two."""
        if self._starts_early and not self.memory.program.has_awaited_launch:
            raise NotImplementedError("an access before `gdc_wait` in a launch with `launch_pdl`")

    def _access(self, kind: Kind, pointers: Handle, active: int, **traits: Any) -> Access:
        self._require_earlier_launch_ended()
        program, lanes = self.memory.program, Lanes(pointers.data, active)
        program.since_barrier.append(lanes)
        stretch = program.first_thread if self._is_one_warps(pointers) else program.all_threads
        return Access(kind, program, self.site.where, lanes, stretch, **traits)

    def _is_one_warps(self, pointers: Handle) -> bool:
        return bool(pointers.data.size <= self.memory.detector.wave)

    def _release(self, access: Access, pointers: Handle) -> None:
        if self.memory.watchlist.synchronises:
            access.published = access.program.release(scalar=self._is_one_warps(pointers))

    def _load(
        self, pointers: Handle, addresses: np.ndarray, cache_modifier: Any, volatile: bool
    ) -> np.ndarray:
        def describe() -> Access:
            if volatile:
                return self._access(Kind.POLL, pointers, addresses.size, returns=True)
            cached = getattr(cache_modifier, "name", None) not in ("CG", "CV")
            return self._access(Kind.LOAD, pointers, addresses.size, cached=cached)

        self._require_earlier_launch_ended()
        if volatile:
            self.memory.expect_synchronisation()
        values = self.memory.load(addresses, storage_of(pointers.dtype.element_ty), describe)
        if self.memory.program.loads_since_barrier:
            self._give_way(Order.INTERLEAVED)
        return values

    def _give_way(self, order: Order) -> None:
        if self.memory.order is order:
            self.pause(lambda: True, False)

    def create_load(self, pointers: Handle, cache: Any, _evict: Any, volatile: bool) -> Handle:
        return self._load_all(pointers, cache, volatile)

    def _load_all(self, pointers: Handle, cache: Any, volatile: bool) -> Handle:
        values = self._load(pointers, _addresses(pointers).ravel(), cache, volatile)
        return Handle(values.reshape(pointers.data.shape), pointers.dtype.element_ty)

    def create_masked_load(
        self,
        pointers: Handle,
        mask: Handle | np.ndarray,
        other: Handle | None,
        cache_modifier: Any,
        eviction_policy: Any,
        is_volatile: bool,
    ) -> Handle:
        lanes = _lanes(mask)
        if lanes.all():
            return self._load_all(pointers, cache_modifier, is_volatile)
        dtype = pointers.dtype.element_ty
        # Triton leaves lanes with no `other` undefined; both backends in fact give zero.
        values: np.ndarray = np.zeros(pointers.data.shape, storage_of(dtype))
        if other is not None:
            values[...] = other.data
        if lanes.any():
            addresses = _addresses(pointers)[lanes]
            values[lanes] = self._load(pointers, addresses, cache_modifier, is_volatile)
        return Handle(values, dtype)

    def create_store(self, pointers: Handle, values: Handle, *hints: Any) -> None:
        self.create_masked_store(pointers, values, np.ones(1, bool), *hints)

    def create_masked_store(
        self, pointers: Handle, values: Handle, mask: Handle | np.ndarray, cache: Any, _evict: Any
    ) -> None:
        lanes = _lanes(mask)
        if lanes.all():
            addresses, stored = _addresses(pointers).ravel(), values.data.ravel()
        elif lanes.any():
            addresses, stored = _addresses(pointers)[lanes], values.data[lanes]
        else:
            return
        access = self._access(Kind.STORE, pointers, addresses.size)
        # On AMD a `.wt` store goes past every cache, so it needs no release to be seen.
        if self.amd and getattr(cache, "name", None) == "WT":
            access.program.writes_through = True
            if pointers.data.size == 1:
                self._release(access, pointers)
        self.memory.store(addresses, stored, access)

    def create_atomic_rmw(
        self, kind: Any, pointers: Handle, values: Handle, mask: Handle, order: Any, scope: Any
    ) -> Handle:
        return self._modify(kind.name, pointers, values, mask.data, order.name, scope.name)

    def create_descriptor_reduce(
        self, kind: Any, descriptor: TensorDescHandle, values: Handle, indices: list[Handle]
    ) -> None:
        name = kind.name
        if values.dtype.is_floating():
            name = f"F{name}"
        elif descriptor.base.dtype.element_ty.is_int_unsigned() and name in ("MIN", "MAX"):
            name = f"U{name}"
        pointers, lanes = descriptor.materialize_pointers(indices)
        self._modify(name, pointers, values, lanes, "RELAXED", "GPU")

    def _modify(
        self, name: str, pointers: Handle, values: Handle, mask: np.ndarray, *ordering: str
    ) -> Handle:
        operands = values.data[mask]

        def change(old: np.ndarray, lanes: np.ndarray) -> np.ndarray:
            if name == "XCHG":
                return operands[lanes]
            combine = getattr(self, f"create_{_ATOMICS[name]}")
            return combine(Handle(old, values.dtype), Handle(operands[lanes], values.dtype)).data

        before = np.zeros_like(values.data)
        if operands.size:
            addresses, dtype = _addresses(pointers)[mask], operands.dtype.type
            before[mask] = self._atomic(name, pointers, addresses, dtype, change, *ordering)
        return Handle(before, values.dtype)

    def create_atomic_cas(
        self, pointers: Handle, expected: Handle, values: Handle, order: Any, scope: Any
    ) -> Handle:
        bits = np.dtype(f"i{values.data.itemsize}")
        old_bits, new_bits = (handle.data.ravel().view(bits) for handle in (expected, values))

        def change(old: np.ndarray, lanes: np.ndarray) -> np.ndarray:
            return np.where(old == old_bits[lanes], new_bits[lanes], old)

        addresses = _addresses(pointers).ravel()
        before = self._atomic("CAS", pointers, addresses, bits.type, change, order.name, scope.name)
        return Handle(before.view(values.data.dtype).reshape(values.data.shape), values.dtype)

    def _atomic(
        self,
        operation: str,
        pointers: Handle,
        addresses: np.ndarray,
        dtype: type,
        change: Change,
        order: str,
        scope: str,
    ) -> np.ndarray:
        memory, returns = self.memory, self.site.result_is_used
        if returns:
            memory.expect_synchronisation()
        access = self._access(
            Kind.ATOMIC, pointers, addresses.size, operation=operation, returns=returns
        )
        access.acquires, access.private = "ACQUIRE" in order, scope == "CTA"
        if ("RELEASE" in order or access.program.writes_through) and not access.private:
            self._release(access, pointers)
        before = memory.update(addresses, dtype, change, access)
        if returns and pointers.data.size == 1:
            access.program.barrier()  # the first thread hands the result to the others
        if returns and not access.program.has_ticket:
            access.program.has_ticket = True
            self._give_way(Order.OVERTAKING)
        # A flag that is set too soon shows only if its waiter goes on at once.
        if memory.order is Order.REVERSED and self.wake_waiter():
            self._give_way(Order.REVERSED)
        self._give_way(Order.INTERLEAVED)
        return before

    # Triton computes the addresses of block pointers and descriptors in unsigned arithmetic.
    # From 3.8 on, a block pointer never reaches the builder.

    def create_make_block_ptr(self, base: Handle, *layout: Any) -> Any:
        return super().create_make_block_ptr(Handle(base.data.view(np.uint64), base.dtype), *layout)

    def create_make_tensor_descriptor(self, base: Handle, *layout: Any) -> TensorDescHandle:
        base = Handle(base.data.view(np.uint64), base.dtype)
        return super().create_make_tensor_descriptor(base, *layout)

    def create_tensor_pointer_load(
        self, block: Any, checked: list[int], padding: Any, *hints: Any
    ) -> Handle:
        return self._padded_load(padding, *block.materialize_pointers(checked), *hints)

    def create_descriptor_load(
        self, descriptor: TensorDescHandle, indices: list[Handle], *hints: Any
    ) -> Handle:
        pointers, lanes = descriptor.materialize_pointers(indices)
        return self._padded_load(descriptor.padding, pointers, lanes, None, None, False)

    def _padded_load(
        self, padding: Any, pointers: Handle, lanes: np.ndarray, *hints: Any
    ) -> Handle:
        nan = padding is not None and padding == ir.PADDING_OPTION.PAD_NAN
        other = self.constant(np.nan, pointers.dtype.element_ty) if nan else None
        return self.create_masked_load(pointers, lanes, other, *hints)

    def create_assume(self, condition: Handle) -> None:
        if not condition:
            self._report_false("assume", "")

    def create_hint(self, contradiction: Callable, hinted: Handle, hint: list[int]) -> None:
        values, step = hinted.data.astype(np.int64), 1
        if hinted.dtype.is_ptr():
            values, step = self.memory.regions.as_aligned_on_a_gpu(values), size_at(hinted)
        if cause := contradiction(values, hint, step):
            self._report_false(contradiction.__name__, f": {cause}")

    def _report_false(self, hint: str, cause: str) -> None:
        guard = self.memory.guard
        where = guard.where()
        if (key := (where, hint, FALSE_HINT.name)) not in guard.reported:
            guard.reported.add(key)
            who = self.memory.detector.name_of(self.memory.program)
            trace.report(
                FALSE_HINT(f"{where}: tl.{hint} is false in {guard.kernel}, {who}{cause}.", where)
            )

    def create_assert(self, condition: Handle, message: str) -> None:
        if not condition:
            where, kernel = self.site.where, self.memory.detector.kernel
            trace.report(FAILED_ASSERTION(f"{where}: {kernel} asserts: {message}", where))


def size_at(pointers: Handle) -> int:
    return max(1, int(pointers.dtype.element_ty.primitive_bitwidth) // 8)


def _addresses(pointers: Handle) -> np.ndarray:
    return pointers.data.view(np.int64)


def _lanes(mask: Handle | np.ndarray) -> np.ndarray:
    return mask if isinstance(mask, np.ndarray) else mask.data
