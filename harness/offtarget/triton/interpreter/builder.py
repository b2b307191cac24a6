"""Triton's interpreter builder, with checked memory, atomics and the matrix operations."""

from types import ModuleType
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import BlockPointerHandle, TensorDescHandle

from harness import trace
from harness.findings import Code, Severity
from harness.offtarget.compat import ir
from harness.offtarget.triton.interpreter import matrices
from harness.offtarget.triton.interpreter.arithmetic import Arithmetic, Handle, unsigned
from harness.offtarget.triton.interpreter.floats import storage_of
from harness.offtarget.triton.interpreter.memory import Memory

FALSE_ASSUMPTION = Code(
    "triton-assume",
    Severity.WARNING,
    "A condition given to `tl.assume` is false, so the compiled kernel may compute anything.",
    "Remove the hint or correct it.",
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
    "OR": "or",
    "XOR": "xor",
}


class Builder(Arithmetic):
    memory: Memory

    def __init__(self, options: Any, module_map: dict[str, ModuleType]) -> None:
        super().__init__()
        self.options = options
        self.module_map = module_map
        self.amd = options.backend_name == "hip"
        self.stores = self.polls = 0
        """Counts that tell a loop which works from one which waits for another program."""

    def create_splat(self, wanted: tl.block_type, scalar: Handle) -> Handle:
        shape, data = wanted.shape.values, scalar.data.reshape(1).copy()
        return Handle(np.ndarray(shape, data.dtype, data, strides=[0] * len(shape)), scalar.dtype)

    def create_broadcast(self, source: Handle, shape: Any) -> Handle:
        return Handle(np.broadcast_to(source.data, tuple(shape)), source.dtype)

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
        size = max(1, pointer.dtype.element_ty.primitive_bitwidth // 8)
        steps = offset.data[tuple(slice(None if step else 1) for step in offset.data.strides)]
        return Handle(pointer.data + np.multiply(steps, size, dtype=np.int64), pointer.dtype)

    def create_load(self, pointers: Handle, _cache: Any, _evict: Any, volatile: bool) -> Handle:
        self.polls += volatile
        dtype = pointers.dtype.element_ty
        values = self.memory.load(_addresses(pointers).ravel(), storage_of(dtype))
        return Handle(values.reshape(pointers.data.shape), dtype)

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
            return self.create_load(pointers, cache_modifier, eviction_policy, is_volatile)
        dtype = pointers.dtype.element_ty
        # Triton leaves lanes with no `other` undefined; both backends in fact give zero.
        values = np.zeros(pointers.data.shape, storage_of(dtype))
        if other is not None:
            values[...] = other.data
        if lanes.any():
            values[lanes] = self.memory.load(_addresses(pointers)[lanes], storage_of(dtype))
        return Handle(values, dtype)

    def create_masked_store(
        self, pointers: Handle, values: Handle, mask: Handle | np.ndarray, *_hints: Any
    ) -> None:
        self.stores += 1
        lanes = _lanes(mask)
        if lanes.any():
            self.memory.store(_addresses(pointers)[lanes], values.data[lanes])

    def create_atomic_rmw(
        self, kind: Any, pointers: Handle, values: Handle, mask: Handle, *_ordering: Any
    ) -> Handle:
        operands = values.data[mask.data]

        def change(old: np.ndarray, lanes: np.ndarray) -> np.ndarray:
            if kind == ir.ATOMIC_OP.XCHG:
                return operands[lanes]
            combine = getattr(self, f"create_{_ATOMICS[kind.name]}")
            return combine(Handle(old, values.dtype), Handle(operands[lanes], values.dtype)).data

        before = np.zeros_like(values.data)
        if operands.size:
            addresses = _addresses(pointers)[mask.data]
            before[mask.data] = self.memory.update(addresses, operands.dtype.type, change)
        self.polls += 1
        return Handle(before, values.dtype)

    def create_atomic_cas(
        self, pointers: Handle, expected: Handle, values: Handle, *_ordering: Any
    ) -> Handle:
        bits = np.dtype(f"i{values.data.itemsize}")
        old_bits, new_bits = (handle.data.ravel().view(bits) for handle in (expected, values))
        before = self.memory.update(
            _addresses(pointers).ravel(),
            bits.type,
            lambda old, lanes: np.where(old == old_bits[lanes], new_bits[lanes], old),
        )
        self.polls += 1
        return Handle(before.view(values.data.dtype).reshape(values.data.shape), values.dtype)

    # Triton computes the addresses of block pointers and descriptors in unsigned arithmetic.

    def create_make_block_ptr(self, base: Handle, *layout: Any) -> BlockPointerHandle:
        return super().create_make_block_ptr(Handle(base.data.view(np.uint64), base.dtype), *layout)

    def create_make_tensor_descriptor(self, base: Handle, *layout: Any) -> TensorDescHandle:
        base = Handle(base.data.view(np.uint64), base.dtype)
        return super().create_make_tensor_descriptor(base, *layout)

    def create_tensor_pointer_load(
        self, block: BlockPointerHandle, checked: list[int], padding: Any, *hints: Any
    ) -> Handle:
        return self._padded_load(padding, *block.materialize_pointers(checked))

    def create_descriptor_load(
        self, descriptor: TensorDescHandle, indices: list[Handle], *hints: Any
    ) -> Handle:
        return self._padded_load(descriptor.padding, *descriptor.materialize_pointers(indices))

    def _padded_load(self, padding: Any, pointers: Handle, lanes: np.ndarray) -> Handle:
        nan = padding is not None and padding == ir.PADDING_OPTION.PAD_NAN
        other = self.constant(np.nan, pointers.dtype.element_ty) if nan else None
        return self.create_masked_load(pointers, lanes, other, None, None, False)

    def create_assume(self, condition: Handle) -> None:
        if not condition:
            guard = self.memory.guard
            trace.report(
                FALSE_ASSUMPTION(f"{guard.where()}: tl.assume is false in {guard.kernel}.")
            )

    def create_assert(self, condition: Handle, message: str) -> None:
        if not condition:
            guard = self.memory.guard
            trace.report(FAILED_ASSERTION(f"{guard.where()}: {guard.kernel} asserts: {message}"))


def _addresses(pointers: Handle) -> np.ndarray:
    return pointers.data.view(np.int64)


def _lanes(mask: Handle | np.ndarray) -> np.ndarray:
    return mask if isinstance(mask, np.ndarray) else mask.data
