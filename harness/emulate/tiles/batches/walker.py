"""Take a batch through branches and loops, for as long as its programs go the same way."""

import ast
from collections.abc import Iterable
from typing import Any

import numpy as np
import triton.language as tl

from harness.emulate.tiles.batches.memory import NotBatchable
from harness.emulate.tiles.floats import Handle
from harness.emulate.tiles.waiting import are_as_before
from harness.emulate.tiles.walker import Walker

_MOST_ROUNDS = 2000
"""A longer `while` loop may wait for another program, as may one that changes no variable."""


class Diverged(Exception):
    def __init__(self, ways: np.ndarray) -> None:
        self.ways = ways
        """A value for each program, equal for those that go the same way."""


class BatchWalker(Walker):
    def _agreed(self, lanes: np.ndarray) -> Any:
        if (lanes == lanes.item(0)).all():
            return lanes.item(0)
        if lanes.shape != (len(self.builder.memory.programs), 1):
            raise NotBatchable
        raise Diverged(lanes.ravel())

    def visit_While(self, node: ast.While) -> None:
        self.recorder.give_up()
        frame = self.frames[-1]
        for _ in range(_MOST_ROUNDS):
            if not self._holds(self.visit(node.test)):
                return
            before = dict(frame.locals)
            self.visit_compound_statement(node.body)
            self._enter(frame, node)
            if are_as_before(frame.locals, before):
                break
        raise NotBatchable

    def _indices(self, start: Any, end: Any, step: Any) -> Iterable[Any]:
        if not any(isinstance(bound, tl.tensor) for bound in (start, end, step)):
            return super()._indices(start, end, step)
        first, last, stride = map(self._integers, (start, end, step))
        if isinstance(step, tl.tensor) and (stride <= 0).any():
            raise NotBatchable
        rounds = self._agreed(np.maximum(0, -((first - last) // stride)))
        return (first + turn * stride for turn in range(rounds))

    def _constant_like(self, value: Any, handle: Handle) -> Handle:
        if isinstance(value, np.ndarray):
            return Handle(value.astype(handle.data.dtype), handle.dtype)
        return super()._constant_like(value, handle)
