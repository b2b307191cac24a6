"""Accesses outside a tensor, and whether a stray read reaches the result."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from harness import trace
from harness.emulate.checks.faults import FAR_READ, IF_USED, stray_code
from harness.findings import Finding
from harness.mxfp4 import POISON
from harness.offtarget import launch
from harness.offtarget.compat import pytree
from harness.offtarget.torch.poison import LARGE_POISON

_TILE = re.compile(r"(?:BLOCK_(?:SIZE_)?|TILE_|B)(\w)", re.IGNORECASE)

_garbage = POISON


def garbage(count: int, dtype: type) -> np.ndarray:
    """What a stray read gives. The memory itself is never touched."""
    return np.full(count * np.dtype(dtype).itemsize, _garbage, np.uint8).view(dtype)


def confirm_stray_reads(output: Any, call_again: Callable[[], Any]) -> None:
    """Turn the current trace's stray reads into errors if other garbage gives another output.

    NaN alone would not do: an fp4 code cannot hold it, and `tl.max` drops it.
    """
    global _garbage
    reads = [finding for finding in trace.current.findings if finding.code in IF_USED]
    if not reads or launch.was_skipped():
        return
    tensors = _tensors_in(output)
    saved, seen = [tensor.clone() for tensor in tensors], trace.current
    _garbage = LARGE_POISON
    try:
        with launch.recording():
            same = list(map(_bytes_of, _tensors_in(call_again()))) == list(map(_bytes_of, saved))
    finally:
        _garbage = POISON
    # The submission may return one buffer every time.
    for tensor, values in zip(tensors, saved, strict=True):
        tensor.copy_(values)
    if not same:
        seen.findings = [_used(f, len(reads)) if f in reads else f for f in seen.findings]


def _tensors_in(output: Any) -> list[torch.Tensor]:
    return [leaf.detach() for leaf in pytree.tree_leaves(output) if isinstance(leaf, torch.Tensor)]


def _bytes_of(tensor: torch.Tensor) -> bytes:
    return tensor.contiguous().flatten().view(torch.uint8).cpu().numpy().tobytes()


def _used(read: Finding, reads: int) -> Finding:
    subject = "What it reads" if reads == 1 else f"At least one of these {reads} reads"
    return IF_USED[read.code](f"{read.message} {subject} reaches the result.")


class Guard:
    """Reports each stray line of one launch once."""

    def __init__(
        self,
        kernel: str,
        arguments: dict[str, Any],
        where: Callable[[], str],
        is_compiled: Callable[[], bool],
    ) -> None:
        """`is_compiled` says whether the compiler has kept the line that is running."""
        self.kernel, self.arguments = kernel, arguments
        self.where, self.is_compiled = where, is_compiled
        self.reported: set[tuple[str, str, str]] = set()

    def report(self, name: str, tensor: torch.Tensor, offsets: np.ndarray, writing: bool) -> None:
        """Report accesses at these bytes from the tensor's start, all of which are outside it."""
        in_storage = offsets + tensor.storage_offset() * tensor.element_size()
        distances = np.maximum(-in_storage, in_storage - tensor.untyped_storage().nbytes())
        code = stray_code(writing, int(distances.max()) if self.is_compiled() else 0)
        where = self.where()
        if (where, name, code.name) in self.reported:
            return
        self.reported.add((where, name, code.name))
        offset = int(offsets[distances.argmax() if code is FAR_READ else 0])
        side = "before the start" if offset < 0 else "past the end"
        if code is FAR_READ:
            side = f"{distances.max() / 2**20:,.1f} MiB {side}"
        message = (
            f"{where}: {self.kernel} {'writes' if writing else 'reads'} outside {name}, {side}:"
            f" element {offset // tensor.element_size():,} of a {list(tensor.shape)} tensor."
        )
        trace.report(code(message + self._ragged_tiles()))

    def _ragged_tiles(self) -> str:
        """Name the tiles that do not divide their size, going by names such as BLOCK_K and K."""
        sizes = {name: size for name, size in self.arguments.items() if type(size) is int}
        return "".join(
            f" {tile}={step} does not divide {name}={size}."
            for tile, step in sizes.items()
            if step > 0 and (found := _TILE.fullmatch(tile))
            for name, size in sizes.items()
            if name.upper() == found[1].upper() and size % step
        )
