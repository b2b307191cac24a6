"""All of a board's inputs or outputs but the contents of their tensors, as plain data."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

Key = int | str


@dataclass(frozen=True)
class Form:
    kind: Literal["tensor", "sequence", "mapping", "plain", "other"]
    name: str
    """A tensor's dtype, a plain value as Python source, or else the name of the type."""
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] | None = None
    """In elements. None if the tensor is contiguous."""
    parts: list[tuple[Key, "Form"]] = field(default_factory=list)

    @classmethod
    def of(cls, value: Any) -> "Form":
        from torch import Tensor

        name = type(value).__name__
        if isinstance(value, Tensor):
            strides = None if value.is_contiguous() else tuple(value.stride())
            dtype = str(value.dtype).removeprefix("torch.")
            return cls("tensor", dtype, tuple(value.shape), strides)
        if isinstance(value, tuple | list):
            return cls("sequence", name, parts=list(enumerate(map(cls.of, value))))
        if isinstance(value, dict) and all(isinstance(key, Key) for key in value):
            return cls("mapping", name, parts=[(key, cls.of(item)) for key, item in value.items()])
        is_plain = type(value) in (bool, int, float, str)
        return cls("plain", repr(value)) if is_plain else cls("other", name)

    def leaves(self, expression: str) -> Iterator[tuple[str, "Form"]]:
        """Yield what is no container, each with the Python that picks it out of `expression`."""
        if self.kind not in ("sequence", "mapping"):
            yield expression, self
        for key, part in self.parts:
            yield from part.leaves(f"{expression}[{key!r}]")

    def __str__(self) -> str:
        if self.kind == "tensor":
            strides = f" with strides {list(self.strides)}" if self.strides else ""
            return f"{self.name}{list(self.shape)}{strides}"
        if self.kind == "sequence":
            return f"({', '.join(str(part) for _, part in self.parts)})"
        if self.kind == "mapping":
            return f"{{{', '.join(f'{key!r}: {part}' for key, part in self.parts)}}}"
        return self.name
