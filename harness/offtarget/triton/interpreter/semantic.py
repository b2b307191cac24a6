"""Triton's typing rules over real values: reductions, scans and hints."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.language.semantic import TritonSemantic
from triton.runtime.interpreter import TensorHandle

from harness.offtarget.triton.interpreter import hints

Columns = list[np.ndarray]


class _Region:
    """Plays the builder, operation and block that `tl.reduce` writes its combining function into.

    The block's scalar arguments hold whole arrays, so one pass combines many pairs at once.
    """

    def __init__(self, arguments: list[TensorHandle]) -> None:
        self.arg = arguments.__getitem__
        self.results: Sequence[TensorHandle] = ()

    def create_reduce_ret(self, *results: TensorHandle) -> None:
        self.results = results

    create_scan_ret = create_reduce_ret

    def _itself(self, *_: Any) -> "_Region":
        return self

    get_region = create_block_with_parent = get_insertion_point = restore_insertion_point = _itself


class Semantic(TritonSemantic):
    def pointer(self, name: str, value: Any, dtype: tl.pointer_type) -> tl.tensor:
        tensor = value if isinstance(value, torch.Tensor | int | None) else value.base
        is_tensor = isinstance(tensor, torch.Tensor)
        address = self.builder.memory.regions.admit(name, tensor) if is_tensor else tensor or 0
        return tl.tensor(TensorHandle(np.array([address]), dtype.to_ir(self.builder)), dtype)

    def reduction(
        self, inputs: Sequence[tl.tensor], axis: int | None, build_region: Callable
    ) -> tuple[tl.tensor, ...]:
        """Reduce in a tree of neighbours, rounding at every step as a GPU does."""
        columns = [
            x.handle.data.ravel() if axis is None else np.moveaxis(x.handle.data, axis, 0)
            for x in inputs
        ]
        # With the axis outermost, each step works on long rows.
        columns = [np.ascontiguousarray(column) for column in columns]
        while len(columns[0]) > 1:
            halves = [column[start::2] for start in (0, 1) for column in columns]
            columns = self._combine(inputs, halves, build_region)
        shape = list(columns[0].shape[1:])
        return tuple(
            self.wrap_tensor(
                TensorHandle(column.reshape(shape or 1), x.handle.dtype), x.dtype, shape
            )
            for x, column in zip(inputs, columns, strict=True)
        )

    def associative_scan(
        self, inputs: Sequence[tl.tensor], axis: int, build_region: Callable, reverse: bool
    ) -> tuple[tl.tensor, ...]:
        order = slice(None, None, -1 if reverse else 1)
        columns = [np.moveaxis(x.handle.data, axis, 0)[order] for x in inputs]
        reach = 1
        while reach < len(columns[0]):
            pairs = [c[:-reach] for c in columns] + [c[reach:] for c in columns]
            tails = self._combine(inputs, pairs, build_region)
            columns = [np.concatenate([c[:reach], t]) for c, t in zip(columns, tails, strict=True)]
            reach *= 2
        return tuple(
            tl.tensor(TensorHandle(np.moveaxis(column[order], 0, axis), x.handle.dtype), x.type)
            for x, column in zip(inputs, columns, strict=True)
        )

    def _combine(
        self, inputs: Sequence[tl.tensor], operands: Columns, build_region: Callable
    ) -> Columns:
        dtypes = [x.handle.dtype for x in inputs] * 2
        region = _Region([TensorHandle(*pair) for pair in zip(operands, dtypes, strict=True)])
        for name in _REGION_METHODS:
            setattr(self.builder, name, getattr(region, name))
        build_region(region)
        return [np.broadcast_to(result.data, operands[0].shape) for result in region.results]

    def multiple_of(self, x: tl.tensor, values: list[int]) -> tl.tensor:
        return self._hinted(hints.multiple_of, x, values)

    def max_contiguous(self, x: tl.tensor, values: list[int]) -> tl.tensor:
        return self._hinted(hints.max_contiguous, x, values)

    def max_constancy(self, x: tl.tensor, values: list[int]) -> tl.tensor:
        return self._hinted(hints.max_constancy, x, values)

    def _hinted(self, contradiction: Callable, x: tl.tensor, values: list[int]) -> tl.tensor:
        if type(x.handle) is TensorHandle and not x.dtype.is_floating():
            self.builder.create_hint(contradiction, x.handle, values)
        return x


_REGION_METHODS = (
    "create_block_with_parent",
    "create_reduce_ret",
    "create_scan_ret",
    "get_insertion_point",
    "restore_insertion_point",
)
