"""Take a batch through branches and loops.

Its programs may part at an `if`, and meet again after it. Where they part in any other way, the
batch is undone and split.
"""

import ast
from collections.abc import Iterable
from functools import lru_cache, partial
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import TensorHandle

from harness.emulate.tiles.batches.memory import NotBatchable
from harness.emulate.tiles.batches.values import merged, part_of
from harness.emulate.tiles.floats import Handle
from harness.emulate.tiles.replay import NotReplayable, holding, key_of
from harness.emulate.tiles.source import names_read_by
from harness.emulate.tiles.waiting import are_as_before
from harness.emulate.tiles.walker import Walker

_MOST_ROUNDS = 2000
"""A longer `while` loop may wait for another program, as may one that changes no variable."""


class Diverged(Exception):
    def __init__(self, ways: np.ndarray) -> None:
        self.ways = ways
        """A value for each program, equal for those that go the same way."""


_names_in = lru_cache(256)(names_read_by)


def _handles_of(value: Any) -> list[Handle]:
    """Return all that differs between programs in a value, or raise if that is not just numbers."""
    handles: list[Handle] = []
    key_of(value, handles)
    if not all(isinstance(handle, TensorHandle) for handle in handles):
        raise NotReplayable
    return handles


def _either(taken: np.ndarray, if_taken: Any, otherwise: Any) -> Any:
    """Return a variable's value after an `if`."""
    others = _handles_of(otherwise)
    if key_of(if_taken, []) != key_of(otherwise, []):
        raise NotReplayable
    return holding(if_taken, lambda handle: merged(taken, handle, others.pop(0)))


class BatchWalker(Walker):
    def _agreed(self, lanes: np.ndarray) -> Any:
        if (lanes == lanes.item(0)).all():
            return lanes.item(0)
        if lanes.shape != (len(self.builder.memory.programs), 1):
            raise NotBatchable
        raise Diverged(lanes.ravel())

    def visit_If(self, node: ast.If) -> None:
        test = self.visit(node.test)
        try:
            taken = self._holds(test)
        except Diverged as diverged:
            try:
                self._visit_both_ways(node, diverged)
            except (Diverged, NotBatchable, NotReplayable):
                raise diverged from None
        else:
            self.visit_compound_statement(node.body if taken else node.orelse)

    def _visit_both_ways(self, node: ast.If, diverged: Diverged) -> None:
        frame, taken = self.frames[-1], diverged.ways
        variables = frame.locals
        given = {name: variables[name] for name in _names_in(node) if name in variables}
        _handles_of(list(given.values()))
        ends: dict[bool, dict[str, Any]] = {}
        changed: set[str] = set()
        for way in (bool(taken[0]), not taken[0]):  # later programs may wait for the first
            chosen = taken == way
            part = partial(part_of, chosen=chosen)
            start = {name: holding(value, part) for name, value in given.items()}
            frame.locals = ends[way] = dict(start)
            with self.builder.memory.only(chosen):
                self.visit_compound_statement(node.body if way else node.orelse)
            if frame.returned:
                raise diverged
            changed.update(x for x, value in ends[way].items() if value is not start.get(x, start))
        frame.locals = variables
        for name in changed & ends[True].keys() & ends[False].keys():
            variables[name] = _either(taken, ends[True][name], ends[False][name])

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
