"""A graph's copy as the driver describes it, in a `CUDA_MEMCPY3D`. Only one row is modelled."""

import torch

from harness.emulate.threads.device import DEVICE
from harness.emulate.threads.graphs import Copy
from harness.emulate.threads.program import Unmodelled
from harness.offtarget.compat import TensorBase
from harness.offtarget.native.runtime import host_memory
from harness.offtarget.native.runtime.signatures import read, write
from harness.offtarget.torch.host_tensors import unseen

_END = "4QI12xQ16x2Q"
"""An offset in bytes, a row, a layer, a level, the memory's type, its address, and two pitches."""
_LAYOUT = f"={_END}{_END}3Q"
"""The source, the target, and the width, height and depth."""
_ON_DEVICE = 2


def describe(copy: Copy, out: int) -> None:
    ends = [(0, 0, 0, 0, _ON_DEVICE, _address_of(end), 0, 0) for end in (copy.source, copy.to)]
    write(_LAYOUT, out, *ends[0], *ends[1], copy.bytes, 1, 1)


def described_at(address: int) -> tuple[int, int, int]:
    """Return a copy's target, its source and its size."""
    *fields, width, height, depth = read(_LAYOUT, address)
    source, to = fields[:8], fields[8:]
    if (height, depth) != (1, 1) or any(x[1:5] != [0, 0, 0, _ON_DEVICE] for x in (source, to)):
        raise Unmodelled("a copy's node of several rows, or of other memory than the GPU's")
    return to[5] + to[0], source[5] + source[0], width


def _address_of(end: int | torch.Tensor) -> int:
    if isinstance(end, torch.Tensor):
        with unseen():
            has_memory = end.untyped_storage().nbytes() and host_memory.note(end)
            end = TensorBase.data_ptr(end) if has_memory else 0
    if not (allocation := DEVICE.memory.holding(end)) or allocation.side != "gpu":
        raise Unmodelled("the parameters of a copy of the host's memory, or of a freed tensor")
    return end
