"""Follow torch code through a large case without computing or touching its large tensors.

A large result gets the right shape, and memory that is never written, which costs nothing. That
tells what a case would need before it is run, and lets `kettle check` reach its launches.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from harness.offtarget import compat, launch
from harness.offtarget.compat import pytree
from harness.offtarget.torch.host_tensors import tensors_in

LARGE_BYTES = 8 << 20
_FACTORISATIONS = ("linalg_", "_linalg_", "geqrf", "cholesky", "ormqr")


@dataclass
class Tally:
    """What the operators that were left out would have taken."""

    operations: float = 0
    live_bytes: int = 0
    peak_bytes: int = 0


class _Allocation:
    """Counts a storage's bytes for as long as that holds on to it."""

    def __init__(self, tally: Tally, size: int) -> None:
        self._tally, self._size = tally, size
        tally.live_bytes += size
        tally.peak_bytes = max(tally.peak_bytes, tally.live_bytes)

    def __del__(self) -> None:
        self._tally.live_bytes -= self._size


_tally: Tally | None = None
_deterministic: Any = torch.utils.deterministic


@contextmanager
def skipping_large_work() -> Iterator[Tally]:
    global _tally
    _tally = Tally()
    # Many references ask for deterministic algorithms, under which torch fills each new tensor.
    fills = _deterministic.fill_uninitialized_memory
    _deterministic.fill_uninitialized_memory = False
    try:
        yield _tally
    finally:
        _tally, _deterministic.fill_uninitialized_memory = None, fills


def unset_result(operator: Any, args: tuple, kwargs: dict) -> Any:
    """Return an unset result for a large operation. None if it should really run."""
    if not _tally or operator.is_view or torch.Tag.inplace_view in operator.tags:
        return None
    operands = tensors_in((args, kwargs))
    reads_much = any(x.untyped_storage().nbytes() > LARGE_BYTES for x in operands)
    if not reads_much and _most_values(operands, args) * 4 <= LARGE_BYTES:
        return None
    name = operator.overloadpacket.__name__
    if reads_much and name.endswith("_") and isinstance(args[0], torch.Tensor):
        launch.note_skipped()
        return args[0]
    try:
        shapes = _on_meta(operator, args, kwargs)
    except (RuntimeError, TypeError, ValueError):
        return None  # The result's shape depends on values, or the real call will raise too.
    sizes = [x.nbytes for x in pytree.tree_leaves(shapes) if isinstance(x, torch.Tensor)]
    if not sizes or (not reads_much and max(sizes) <= LARGE_BYTES):
        return None
    if "empty" not in name:
        launch.note_skipped()
    _tally.operations += _operations(operator, args, kwargs, shapes)
    return kwargs.get("out", pytree.tree_map_only(torch.Tensor, _unset, shapes))


def _most_values(operands: list[torch.Tensor], args: tuple) -> float:
    """Bound the size of a result cheaply. Working it out takes longer than most small operators."""
    lists = [arg if isinstance(arg, list) else [arg] for arg in args]
    asked = [math.prod(abs(n) or 1 for n in sizes if type(n) is int) for sizes in lists]
    broadcast = math.prod(map(math.prod, {x.shape for x in operands}))
    return broadcast * max(asked, default=1)


def _on_meta(operator: Any, args: tuple, kwargs: dict) -> Any:
    def twin(x: torch.Tensor) -> torch.Tensor:
        return torch.ops.aten.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta")

    args, kwargs = pytree.tree_map_only(torch.Tensor, twin, (args, kwargs))
    on_meta = {"device": torch.device("meta"), "generator": None}
    return operator(*args, **{name: on_meta.get(name, x) for name, x in kwargs.items()})


def _unset(shape: torch.Tensor) -> torch.Tensor:
    assert _tally
    tensor = torch.ops.aten.empty_strided(shape.shape, shape.stride(), dtype=shape.dtype)
    if tensor.nbytes <= LARGE_BYTES:
        tensor.untyped_storage().fill_(0)
    vars(tensor.untyped_storage())["allocation"] = _Allocation(_tally, tensor.nbytes)
    return tensor


def _operations(operator: Any, args: tuple, kwargs: dict, result: Any) -> float:
    """Count by torch's own formulas. It has none for factorisations, which take about 4n³."""
    if formula := compat.flop_formulas.get(operator.overloadpacket):
        return formula(*args, **kwargs, out_val=result)
    name = operator.overloadpacket.__name__
    if name.startswith(_FACTORISATIONS) and "norm" not in name:
        return 4 * args[0].numel() * args[0].shape[-1]
    return 0
