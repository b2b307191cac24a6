"""Triton's typing rules over real values: reductions, scans and hints."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.language.semantic import TritonSemantic

from harness.emulate.tiles import hints
from harness.emulate.tiles.floats import Handle
from harness.emulate.tiles.replay import Recorder, Replay

Columns = list[np.ndarray]
_LONG_ROW = 64


class _CombiningBlock:
    """Plays the builder, operation and block that `tl.reduce` writes its combining function into.

    The block's scalar arguments hold whole arrays, so one pass combines many pairs at once.
    """

    def __init__(self, arguments: list[Handle]) -> None:
        self.arg = arguments.__getitem__
        self.results: Sequence[Handle] = ()

    def create_reduce_ret(self, *results: Handle) -> None:
        self.results = results

    create_scan_ret = create_reduce_ret

    def _itself(self, *_: Any) -> "_CombiningBlock":
        return self

    get_region = create_block_with_parent = get_insertion_point = restore_insertion_point = _itself


class _Combiner:
    """A reduction's or a scan's combining function, over whole arrays."""

    def __init__(self, semantic: "Semantic", inputs: Sequence[tl.tensor], build: Callable) -> None:
        self._semantic, self._build = semantic, build
        self._dtypes = [x.handle.dtype for x in inputs] * 2
        self._replay: Replay | None = None

    def __call__(self, operands: Columns) -> Columns:
        handles = list(map(Handle, operands, self._dtypes))
        if self._replay:
            results = self._replay.on_handles(*handles)
        else:
            with self._semantic.recorder.set_aside():
                run = partial(self._walk, handles)
                tensors, self._replay = self._semantic.recorder.record(run, handles)
            results = tuple(tensor.handle for tensor in tensors)
        shape = operands[0].shape
        return [
            x.data if x.data.shape == shape else np.broadcast_to(x.data, shape) for x in results
        ]

    def _walk(self, handles: list[Handle]) -> list[tl.tensor]:
        region, recording = _CombiningBlock(handles), self._semantic.builder
        for name in _BLOCK_METHODS:
            for builder in (recording, recording.builder):
                setattr(builder, name, getattr(region, name))
        self._build(region)
        return [tl.tensor(result, result.dtype) for result in region.results]


def _reduce(combine: _Combiner, axis: int | None, lead: int, *inputs: Handle) -> list[Handle]:
    """Reduce in a tree of neighbours, rounding at every step as a GPU does."""
    columns = _arrays_of(inputs)
    if axis is None:
        columns = [column.reshape(*column.shape[:lead], -1) for column in columns]
    axis = lead + (axis or 0)
    # numpy is slow on short rows. The last axis joins the others in one row, and so does the first.
    if 1 < prod(columns[0].shape[axis + 1 :]) < _LONG_ROW:
        columns, axis = [np.moveaxis(column, axis, 0) for column in columns], 0
    columns = [np.ascontiguousarray(column) for column in columns]
    halves = [(slice(None),) * axis + (slice(start, None, 2),) for start in (0, 1)]
    while columns[0].shape[axis] > 1:
        columns = combine([column[half] for half in halves for column in columns])
    shape = columns[0].shape[:axis] + columns[0].shape[axis + 1 :]
    shape = shape if len(shape) > lead else (*shape, 1)
    return [Handle(c.reshape(shape), x.dtype) for x, c in zip(inputs, columns, strict=True)]


def _arrays_of(inputs: Sequence[Handle]) -> Columns:
    return list(np.broadcast_arrays(*(x.data for x in inputs))) if inputs[1:] else [inputs[0].data]


def _to_front(data: np.ndarray, axis: int) -> np.ndarray:
    return np.moveaxis(data, axis, 0) if axis else data


def _scan(combine: _Combiner, axis: int, reverse: bool, *inputs: Handle) -> list[Handle]:
    order = slice(None, None, -1 if reverse else 1)
    columns = [np.ascontiguousarray(_to_front(x, axis)[order]) for x in _arrays_of(inputs)]
    reach = 1
    while reach < len(columns[0]):
        tails = combine([c[:-reach] for c in columns] + [c[reach:] for c in columns])
        columns = [np.concatenate([c[:reach], t]) for c, t in zip(columns, tails, strict=True)]
        reach *= 2
    pairs = zip(inputs, columns, strict=True)
    return [Handle(np.moveaxis(column[order], 0, axis), x.dtype) for x, column in pairs]


class Semantic(TritonSemantic):
    def __init__(self, builder: Any) -> None:
        super().__init__(builder)
        self.recorder = Recorder(self)

    def pointer(self, name: str, value: Any, dtype: tl.pointer_type) -> tl.tensor:
        tensor = value if isinstance(value, torch.Tensor | int | None) else value.base
        is_tensor = isinstance(tensor, torch.Tensor)
        address = self.builder.memory.regions.admit(name, tensor) if is_tensor else tensor or 0
        return tl.tensor(Handle(np.array([address]), dtype.to_ir(self.builder)), dtype)

    def reduction(
        self, inputs: Sequence[tl.tensor], axis: int | None, build_region: Callable
    ) -> tuple[tl.tensor, ...]:
        lead = self.builder.leading_axes
        step = partial(_reduce, _Combiner(self, inputs, build_region), axis, lead)
        results = self.builder.create_step(step, *(x.handle for x in inputs))
        shape = [] if axis is None else np.delete(inputs[0].handle.data.shape[lead:], axis).tolist()
        pairs = zip(inputs, results, strict=True)
        return tuple(self.wrap_tensor(result, x.dtype, shape) for x, result in pairs)

    def associative_scan(
        self, inputs: Sequence[tl.tensor], axis: int, build_region: Callable, reverse: bool
    ) -> tuple[tl.tensor, ...]:
        axis = axis % len(inputs[0].shape) + self.builder.leading_axes
        step = partial(_scan, _Combiner(self, inputs, build_region), axis, reverse)
        results = self.builder.create_step(step, *(x.handle for x in inputs))
        return tuple(tl.tensor(result, x.type) for x, result in zip(inputs, results, strict=True))

    def multiple_of(self, x: tl.tensor, values: list[int]) -> tl.tensor:
        return self._hinted(hints.multiple_of, x, values)

    def max_contiguous(self, x: tl.tensor, values: list[int]) -> tl.tensor:
        return self._hinted(hints.max_contiguous, x, values)

    def max_constancy(self, x: tl.tensor, values: list[int]) -> tl.tensor:
        return self._hinted(hints.max_constancy, x, values)

    def _hinted(self, contradiction: Callable, x: tl.tensor, values: list[int]) -> tl.tensor:
        if hasattr(x.handle, "data") and not x.dtype.is_floating():
            self.builder.create_hint(contradiction, x.handle, values)
        return x


_BLOCK_METHODS = (
    "create_block_with_parent",
    "create_reduce_ret",
    "create_scan_ret",
    "get_insertion_point",
    "restore_insertion_point",
)
