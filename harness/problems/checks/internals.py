"""What the checks take from inside torch, and from the worker that they run in."""

from collections.abc import Callable
from typing import Any

from torch.utils import _pytree as pytree

__all__ = ["is_on_host", "pytree", "use_placement"]

_placement: Callable[[Any], bool] = lambda tensor: False  # noqa: E731


def use_placement(is_on_host: Callable[[Any], bool]) -> None:
    """Say how to tell a host tensor. With no GPU, only a worker's hooks know that."""
    global _placement
    _placement = is_on_host


def is_on_host(tensor: Any) -> bool:
    return _placement(tensor)
