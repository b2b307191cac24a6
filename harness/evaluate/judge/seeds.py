"""Find out whether the size of a seed shapes a problem's values, as where it is added to them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from harness.cases import Case, with_secret_seed
from harness.evaluate.records import SeedEffect
from harness.offtarget.compat import pytree

_OTHER_SCALE = 100


def effect_of_secret_seed(case: Case, draw: Callable[[Case], Any]) -> SeedEffect:
    with _filling_buffers():
        public = _magnitudes(draw(case))
        try:
            secret = _magnitudes(draw(with_secret_seed(case)))
        except (ValueError, OverflowError, RuntimeError):
            return SeedEffect.UNUSABLE
    are_alike = len(public) == len(secret) and all(
        max(pair) <= _OTHER_SCALE * min(pair) for pair in zip(public, secret, strict=True)
    )
    return SeedEffect.NONE if are_alike else SeedEffect.OTHER_VALUES


@contextmanager
def _filling_buffers() -> Iterator[None]:
    """Have torch fill unset tensors, whose leftovers would otherwise pass for other values."""
    before = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode("warn")
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(before)


def _magnitudes(data: Any) -> list[float]:
    """Return the largest magnitude of each input. Types of one byte have too little range."""
    sizes = []
    for leaf in pytree.tree_leaves(data):
        if isinstance(leaf, torch.Tensor) and leaf.itemsize > 1 and leaf.numel():
            sizes.append(float(leaf.abs().max().nan_to_num()))
        elif isinstance(leaf, int | float):
            sizes.append(abs(leaf))
    return sizes
