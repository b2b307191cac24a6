"""See how near a check of its own making comes to its limits, as in `residual > allowed`."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_ORDERINGS = ("gt", "ge", "lt", "le")


class Margins(TorchFunctionMode):
    """Notes each comparison of a float with a limit on its right, and each `torch.allclose`."""

    def __init__(self, is_needed: Callable[[], bool]) -> None:
        super().__init__()
        self._is_needed = is_needed
        self._shares: list[float] = []

    @property
    def largest_share(self) -> float | None:
        """Of a check that passed. A value beyond its limit shows that it was no limit."""
        return max((max(0, share) for share in self._shares if share <= 1), default=None)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "").strip("_")
        if not self._is_needed():
            return result
        if name == "item" and isinstance(result, float):
            return _WatchedFloat(result, self)
        if name in _ORDERINGS and len(args) == 2:
            self.note(*args)
        elif name in ("allclose", "isclose"):
            self._note_closeness(*args, **(kwargs or {}))
        return result

    def note(self, value: Any, limit: Any) -> None:
        if isinstance(value, torch.Tensor) and value.is_floating_point() and value.numel():
            self._shares.append(float((value / limit).max()))
        elif isinstance(value, float) and isinstance(limit, int | float) and limit:
            self._shares.append(value / limit)

    def _note_closeness(
        self, input: Any, other: Any, rtol: float = 1e-5, atol: float = 1e-8, *_: Any, **__: Any
    ) -> None:
        if other.is_floating_point():
            self.note((input.double() - other).abs(), atol + rtol * other.double().abs())


class _WatchedFloat(float):
    """What `.item()` gives, since some checks compare in Python."""

    _margins: Margins

    def __new__(cls, value: float, margins: Margins) -> "_WatchedFloat":
        watched = super().__new__(cls, value)
        watched._margins = margins
        return watched

    def _noted(self, limit: Any) -> float:
        self._margins.note(float(self), limit)
        return float(self)

    def __gt__(self, limit: Any) -> bool:
        return self._noted(limit) > _plain(limit)

    def __ge__(self, limit: Any) -> bool:
        return self._noted(limit) >= _plain(limit)

    def __lt__(self, limit: Any) -> bool:
        return self._noted(limit) < _plain(limit)

    def __le__(self, limit: Any) -> bool:
        return self._noted(limit) <= _plain(limit)


def _plain(value: Any) -> Any:
    return float(value) if isinstance(value, _WatchedFloat) else value
