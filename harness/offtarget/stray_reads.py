"""Whether a read of garbage, in either engine, reaches a call's result."""

from collections.abc import Callable
from typing import Any

import torch

from harness import trace
from harness.emulate.checks import garbage
from harness.emulate.checks.faults import IF_USED
from harness.findings import Finding
from harness.offtarget import launch
from harness.offtarget.compat import pytree

_ROUNDINGS = 8
"""Of the largest value."""


def confirm_stray_reads(output: Any, call_again: Callable[[], Any]) -> None:
    """Turn the current trace's stray reads into errors if other garbage gives another output.

    NaN alone would not do: an fp4 code cannot hold it, and `tl.max` drops it.
    """
    reads = [finding for finding in trace.current.findings if finding.code in IF_USED]
    if not reads or launch.was_skipped():
        return
    tensors = _tensors_in(output)
    saved, seen = [tensor.clone() for tensor in tensors], trace.current
    with garbage.other_garbage(), launch.recording():
        again = _tensors_in(call_again())
        same = len(again) == len(saved) and all(map(_are_alike, again, saved))
    # The submission may return one buffer every time.
    for tensor, values in zip(tensors, saved, strict=True):
        tensor.copy_(values)
    if not same:
        seen.findings = [_used(f, len(reads)) if f in reads else f for f in seen.findings]


def _tensors_in(output: Any) -> list[torch.Tensor]:
    return [leaf.detach() for leaf in pytree.tree_leaves(output) if isinstance(leaf, torch.Tensor)]


def _are_alike(one: torch.Tensor, other: torch.Tensor) -> bool:
    """Where threads take turns, two runs may add their atomics in different orders."""
    if _bytes_of(one) == _bytes_of(other):
        return True
    takes_turns = launch.alternative().order not in (trace.Order.FORWARD, trace.Order.LATE)
    if not (takes_turns and one.is_floating_point() and one.shape == other.shape):
        return False
    rounding = _ROUNDINGS * torch.finfo(one.dtype).eps
    one, other = one.double(), other.double()
    return bool((one - other).abs().max() <= rounding * min(one.abs().max(), other.abs().max()))


def _bytes_of(tensor: torch.Tensor) -> bytes:
    return tensor.contiguous().flatten().view(torch.uint8).cpu().numpy().tobytes()


def _used(read: Finding, reads: int) -> Finding:
    subject = "What it reads" if reads == 1 else f"At least one of these {reads} reads"
    return IF_USED[read.code](f"{read.message} {subject} reaches the result.", *read.places)
