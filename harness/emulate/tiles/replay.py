"""Walk and type-check each piece of a kernel once.

What code asks of the builder depends only on its variables' types and constants, unless it branches
on a value. Working that out costs far more than numpy's part. So the builder's calls are recorded
the first time, and become a Python function that later runs call on their own values.
"""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import triton.language as tl

_EFFECTS = ("load", "store", "atomic", "descriptor_", "barrier", "hint", "assume", "assert")
_VARIES = (*_EFFECTS, "print", "program", "step")
"""A builder's method with one of these in its name is no function of its arguments alone."""


class NotReplayable(Exception):
    """A value is of a kind whose type and constants cannot be told apart from its contents."""


@dataclass(frozen=True)
class _BuilderCall:
    method: Callable[..., Any]
    arguments: tuple
    results: Any
    site: Any


class _Recording:
    """Stands in for the builder during a first run."""

    def __init__(self, builder: Any, inputs: list[Any]) -> None:
        self.builder, self.inputs = builder, inputs
        self.steps: list[_BuilderCall] = []
        self.variables = {id(handle) for handle in inputs}

    def __getattr__(self, name: str) -> Any:
        method = getattr(self.builder, name)
        if not name.startswith("create_"):
            return method
        varies = any(word in name for word in _VARIES)

        def record(*arguments: Any) -> Any:
            site = self.builder.site if varies else None
            results = method(*arguments)
            if varies or any(id(leaf) in self.variables for leaf in _leaves(arguments)):
                self.steps.append(_BuilderCall(method, arguments, results, site))
                self.variables.update(id(leaf) for leaf in _leaves(results) if leaf is not None)
            return results

        return record

    def as_function(self, outputs: list[Any]) -> Callable[..., tuple]:
        """Return a function from handles like the inputs to handles like `outputs`."""
        scope: dict[str, Any] = {"builder": self.builder}

        def text(value: Any) -> str:
            if id(value) in self.variables:
                return f"v{id(value)}"
            if type(value) in (list, tuple) and self.variables & set(map(id, _leaves(value))):
                return f"[{', '.join(map(text, value))}]"
            scope[f"c{id(value)}"] = value
            return f"c{id(value)}"

        lines = [f"return ({''.join(f'{text(handle)}, ' for handle in outputs)})"]
        needed = set(map(id, outputs))
        for step in reversed(self.steps):
            # Freeing a tile at its last use keeps the next one in the cache.
            used = {id(leaf) for leaf in _leaves(step.arguments)} & self.variables
            lines += [f"del v{number}" for number in used - needed]
            needed |= used
            call = f"{text(step.method)}({', '.join(map(text, step.arguments))})"
            lines.append(call if step.results is None else f"{text(step.results)} = {call}")
            if step.site:
                lines.append(f"builder.site = {text(step.site)}")
        lines.append(f"def replay({', '.join(map(text, self.inputs))}):")
        exec("\n    ".join(reversed(lines)), scope)
        return scope["replay"]


class Recorder:
    """Decides whether the semantic's builder is the real one or a recording of it."""

    def __init__(self, semantic: Any) -> None:
        self._semantic, self._builder = semantic, semantic.builder

    @property
    def is_recording(self) -> bool:
        return self._semantic.builder is not self._builder

    def give_up(self) -> None:
        """Note that what comes next depends on a value, so this run cannot be repeated."""
        self._semantic.builder = self._builder

    @contextmanager
    def set_aside(self) -> Iterator[None]:
        builder, self._semantic.builder = self._semantic.builder, self._builder
        try:
            yield
        finally:
            self._semantic.builder = builder

    def record(self, run: Callable[[], Any], inputs: list[Any]) -> tuple[Any, "Replay | None"]:
        """Return what `run` does, and a way to repeat it if there is one. No input comes twice."""
        self._semantic.builder = recording = _Recording(self._builder, inputs)
        try:
            result = run()
            repeatable = self._semantic.builder is recording
        finally:
            self.give_up()
        outputs: list[Any] = []
        try:
            key_of(result, outputs)
        except NotReplayable:
            repeatable = False
        return result, Replay(recording.as_function(outputs), result) if repeatable else None


class Replay:
    def __init__(self, function: Callable[..., tuple], result: Any) -> None:
        self.on_handles = function
        self._template = holding(result, lambda _: None)

    def __call__(self, inputs: list[Any]) -> Any:
        outputs = iter(self.on_handles(*inputs))
        return holding(self._template, lambda _: next(outputs))


def key_of(value: Any, handles: list[Any]) -> Any:
    """Return what code can know of a value before it runs, and add the rest to `handles`."""
    kind = type(value)
    if kind is tl.tensor:
        handles.append(value.handle)
        return value.type.name
    if kind is tl.constexpr:
        return kind, key_of(value.value, handles)
    if kind is int or value is None:
        return value
    if kind is tuple or kind is list:
        return kind, *[key_of(item, handles) for item in value]
    if kind is tl.tuple:
        return kind, str(value.type.fields), key_of(value.values, handles)
    if isinstance(value, float | bool | str | tl.dtype | tl.PropagateNan):
        return kind, str(value)  # 1, 1.0, True and -0.0 all differ
    if kind is tl.core.slice:
        return kind, *[key_of(end, []) for end in (value.start, value.stop, value.step)]
    if _is_aggregate(kind):
        return kind, key_of(list(vars(value).values()), handles)
    if callable(value) and not hasattr(value, "__self__"):
        return value
    raise NotReplayable


def holding(value: Any, replace: Callable[[Any], Any]) -> Any:
    """Return a value of the same type, with each handle replaced in the order of `key_of`."""
    kind = type(value)
    if kind is tl.tensor:
        tensor = object.__new__(tl.tensor)  # the constructor would build its shape afresh
        tensor.__dict__ = {**value.__dict__, "handle": replace(value.handle)}
        return tensor
    if kind is tuple or kind is list:
        return kind([holding(item, replace) for item in value])
    if kind is tl.tuple:
        twin = object.__new__(tl.tuple)
        twin.__dict__.update(value.__dict__, values=holding(value.values, replace))
        return twin
    if _is_aggregate(kind):
        twin = object.__new__(kind)
        twin.__dict__.update({name: holding(x, replace) for name, x in vars(value).items()})
        return twin
    if kind is tl.constexpr and type(value.value) in (tl.tensor, tl.tuple, tuple, list):
        return tl.constexpr(holding(value.value, replace))
    return value


def _is_aggregate(kind: type) -> bool:
    """Whether it is a record of other values, as a block pointer is from Triton 3.8 on."""
    return hasattr(kind, "__triton_aggregate__")


def with_own_handles(value: Any) -> Any:
    """Return a copy in which no two tensors share a handle, as `x` and `y` do after `y = x`."""
    return holding(value, copy.copy)


def _leaves(value: Any) -> Iterator[Any]:
    if type(value) in (list, tuple):
        for item in value:
            yield from _leaves(item)
    else:
        yield value
