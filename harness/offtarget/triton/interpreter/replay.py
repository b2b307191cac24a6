"""Type-check each operation once.

What a builtin asks of the builder depends only on its arguments' types and constants, and working
that out costs far more than numpy's part. So the first call is recorded, and later calls with the
same types repeat its builder calls on their own values.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import triton.language as tl
from triton.runtime.interpreter import TensorHandle

_SHAPING = {"create_splat", "create_make_range", "create_broadcast", "create_expand_dims"}


@dataclass(frozen=True)
class _Step:
    method: Callable[..., Any]
    arguments: list[Any]
    slots: list[tuple[int, int]]
    """Which arguments to replace, and by which earlier value."""


class _Recording:
    """Stands in for the builder during a first call."""

    def __init__(self, builder: Any, inputs: list[TensorHandle]) -> None:
        self.builder = builder
        self.values = list(inputs)
        self.steps: list[_Step] = []
        self.repeatable = True

    def slot_of(self, value: Any) -> int | None:
        return next((i for i, known in enumerate(self.values) if known is value), None)

    def __getattr__(self, name: str) -> Any:
        method = getattr(self.builder, name)
        if not name.startswith("create_"):
            return method

        def record(*arguments: Any) -> Any:
            result = method(*arguments)
            found = (
                (i, self.slot_of(x)) for i, x in enumerate(arguments) if type(x) is TensorHandle
            )
            slots = [(i, slot) for i, slot in found if slot is not None]
            nested = any(type(x) is list and x and type(x[0]) is TensorHandle for x in arguments)
            if nested or not isinstance(result, TensorHandle | None):
                self.repeatable = False
            if slots or name not in _SHAPING:
                blanks = dict.fromkeys(position for position, _ in slots)
                fixed = [blanks.get(i, x) for i, x in enumerate(arguments)]
                self.steps.append(_Step(method, fixed, slots))
                self.values.append(result)
            return result

        return record


class Replayer:
    def __init__(self, semantic: Any) -> None:
        self.semantic = semantic
        self.known: dict[tuple, tuple[list[_Step], tl.tensor, int | None] | None] = {}

    def call(self, builtin: Callable, args: list, kwargs: dict[str, Any]) -> Any:
        parts: list[Any] = [builtin, *kwargs]
        values = []
        for argument in (*args, *kwargs.values()):
            if type(argument) is tl.tensor and type(argument.handle) is TensorHandle:
                parts.append(argument.type.name)
                values.append(argument.handle)
            elif (constant := _constant_key(argument)) is not None:
                parts.append(constant)
            else:
                return builtin(*args, **kwargs, _semantic=self.semantic)
        key = tuple(parts)
        if key not in self.known:
            return self._record(key, builtin, args, kwargs)
        if (known := self.known[key]) is None:
            return builtin(*args, **kwargs, _semantic=self.semantic)
        steps, first_result, result_slot = known
        for step in steps:
            arguments = step.arguments.copy()
            for position, slot in step.slots:
                arguments[position] = values[slot]
            values.append(step.method(*arguments))
        return first_result if result_slot is None else holding(first_result, values[result_slot])

    def _record(self, key: tuple, builtin: Callable, args: list, kwargs: dict[str, Any]) -> Any:
        # Fresh handles keep `x * x` from recording both operands as the first.
        args = [_fresh(value) for value in args]
        kwargs = {name: _fresh(value) for name, value in kwargs.items()}
        inputs = [x.handle for x in (*args, *kwargs.values()) if type(x) is tl.tensor]
        recording = _Recording(self.semantic.builder, inputs)
        result = builtin(*args, **kwargs, _semantic=type(self.semantic)(recording))
        self.known[key] = None
        if recording.repeatable and type(result) is tl.tensor:
            self.known[key] = recording.steps, result, recording.slot_of(result.handle)
        return result


def holding(template: tl.tensor, handle: TensorHandle) -> tl.tensor:
    """A tensor of the same type. The constructor would build its shape afresh."""
    tensor = object.__new__(tl.tensor)
    tensor.__dict__.update(template.__dict__)
    tensor.handle = handle
    return tensor


def _fresh(value: Any) -> Any:
    if type(value) is not tl.tensor:
        return value
    return holding(value, TensorHandle(value.handle.data, value.handle.dtype))


def _constant_key(value: Any) -> Any:
    """Return a key for a compile-time constant, else None. 1, 1.0, True and -0.0 all differ."""
    if type(value) is tl.constexpr:
        value = value.value
    if value is None or isinstance(value, int | float | str | tl.dtype | tl.PropagateNan):
        return type(value), str(value)
    if isinstance(value, tl.core.slice):
        return slice, *map(_constant_key, (value.start, value.stop, value.step))
    if isinstance(value, tl.tuple):
        keys = tuple(map(_constant_key, value.values))
        return None if None in keys else keys
    return None
